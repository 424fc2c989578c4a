//! What the analyses add to a memory access. A run with [`Analysis::None`] calls none of this.

use super::Machine;
use super::conflicts::{Accessor, Conflict, Location};
use super::races::AccessKind;
use crate::bounds::Bounds;
use crate::objects::Space;
use crate::options::Analysis;
use crate::program::Update;
use crate::taint::{Datum, INDETERMINATE, INPUT, ORDER};

/// Bytes that one invocation accesses.
#[derive(Clone, Copy)]
pub struct Target {
    pub lane: usize,
    pub space: Space,
    /// In the memory of `space`.
    pub offset: usize,
    pub length: usize,
}

impl Machine<'_> {
    pub(super) fn analyze_read(&mut self, target: Target, kind: AccessKind, value: Datum) -> Datum {
        let Some(location) = self.get_location(target) else { return value };
        match (self.options.analysis, target.space) {
            (Analysis::InputDependence, Space::Resource(_)) => {
                Datum { taint: value.taint | INPUT, ..value }
            }
            // The write of an atomic records its read too.
            (Analysis::Conflicts, _) if kind != AccessKind::Atomic => {
                let accessor = self.get_accessor(target.lane);
                self.outcome.conflicts.record_read(location, target.length, accessor);
                value
            }
            (Analysis::Bounds { .. }, space) => {
                let is_racing = kind != AccessKind::Atomic
                    && self
                        .conflicts
                        .is_some_and(|all| all.has_racing_load(location, target.length));
                let clobbered = match space {
                    Space::Resource(resource) => self.outcome.writes.get_clobber_taint(resource),
                    _ => 0,
                };
                value.selected_by(clobbered & INDETERMINATE | if is_racing { ORDER } else { 0 })
            }
            _ => value,
        }
    }

    /// `update` is given for an atomic. Returns the value to store.
    pub(super) fn analyze_write(
        &mut self,
        target: Target,
        update: Option<&Update>,
        value: Datum,
    ) -> Datum {
        let value = value.selected_by(self.control.taints[target.lane]);
        let Some(location) = self.get_location(target) else { return value };
        if self.options.analysis == Analysis::Conflicts {
            let (accessor, old) = (self.get_accessor(target.lane), self.load_target(target).bits);
            let mut kind = (AccessKind::Write, 0);
            if let Some(update) = update {
                kind = (AccessKind::Atomic, update.get_commutative_id());
                self.outcome.conflicts.record_atomic(
                    location,
                    old,
                    value.bits,
                    update.is_addition(),
                );
            }
            let changes_value = old != value.bits & crate::writes::span(target.length);
            self.outcome.conflicts.record_write(
                location,
                target.length,
                accessor,
                kind,
                changes_value,
            );
        }
        let is_racing = self
            .conflicts
            .is_some_and(|all| all.has_conflict(location, target.length, Conflict::Overwriting));
        value.selected_by(if is_racing { ORDER } else { 0 })
    }

    /// What an atomic with the operand `operand` returns, given the value that it found.
    pub(super) fn analyze_atomic_result(
        &self,
        target: Target,
        operand: &Datum,
        old: Datum,
    ) -> Datum {
        match self.conflicts.zip(self.get_location(target)) {
            Some((all, location))
                if all.has_conflict(location, target.length, Conflict::Commutative) =>
            {
                let bounds = match old.taint | operand.taint {
                    0 => all.bound_counter(location, operand.bits, 8 * target.length as u8),
                    _ => Bounds::Any,
                };
                Datum::new(old.bits, old.taint | ORDER, bounds)
            }
            _ => old,
        }
    }

    /// `None` for memory that only one invocation can write.
    fn get_location(&self, target: Target) -> Option<Location> {
        match target.space {
            Space::Resource(resource) => Some((resource as u64, target.offset)),
            Space::Shared => Some((!self.first, target.offset)),
            Space::Constant | Space::Private => None,
        }
    }

    fn get_accessor(&self, lane: usize) -> Accessor {
        let (index, size) = (self.first + lane as u64, self.workgroup as u64);
        Accessor {
            workgroup: (index / size) as u32 % (u32::MAX - 1) + 1,
            epoch: self.barrier_count,
            local_index: (index % size) as u16,
        }
    }
}

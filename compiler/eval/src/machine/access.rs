//! One invocation's loads and stores, checked against the bounds of what they are meant for.

use super::Machine;
use super::analysis::Target;
use super::races::{AccessKind, AccessRecord};
use crate::layout::byte_size;
use crate::number::{mask, signed};
use crate::objects::{Object, Robustness, Space};
use crate::options::Analysis;
use crate::outcome::{AppendedValue, Hazard, HazardKind};
use crate::program::{Access, Operation, Slot, Update};
use crate::taint::{
    BOUNDED, Datum, INPUT, ORDER, Taint, UNBOUNDED, UNCERTAIN, UNINITIALIZED, UNSET, UNSPECIFIED,
    drop_bounds,
};
use crate::writes::{Mark, span, word};

/// An access by one invocation.
#[derive(Clone, Copy)]
struct Reach<'a> {
    operation: &'a Operation,
    access: Option<&'a Access>,
    lane: usize,
    /// `None` if the address is in no object.
    target: Option<(&'a Object, i64)>,
    /// No index is past the end of its array.
    is_indexed_well: bool,
    address: Slot,
    /// The taint of `address`.
    taint: Taint,
}

impl<'a> Machine<'a> {
    #[inline(always)]
    pub(super) fn load(&mut self, operation: &'a Operation, access: &'a Access, lane: usize) {
        let reach = self.reach(operation, Some(access), operation.ins[0], lane);
        let length = byte_size(access.bits) as usize;
        let kind = if access.is_atomic { AccessKind::AtomicRead } else { AccessKind::Read };
        for (&offset, &out) in access.offsets.iter().zip(&operation.outs) {
            let mut value = self.read(&reach, offset.into(), length, kind);
            if access.bits == 1 {
                value = Datum::unbounded((value.bits != 0).into(), value.taint);
            }
            self.columns.store(out, lane, value.selected_by(reach.taint));
        }
    }

    #[inline(always)]
    pub(super) fn store(&mut self, operation: &'a Operation, access: &'a Access, lane: usize) {
        let reach = self.reach(operation, Some(access), operation.ins[0], lane);
        let length = byte_size(access.bits) as usize;
        for (&offset, &value) in
            access.offsets.iter().zip(&operation.ins[1 + access.indices.len()..])
        {
            self.write(&reach, offset.into(), length, self.columns.load(value, lane), None);
        }
    }

    pub(super) fn atomic(
        &mut self,
        operation: &'a Operation,
        access: &'a Access,
        update: &Update,
        lane: usize,
    ) {
        let reach = self.reach(operation, Some(access), operation.ins[0], lane);
        let (length, operands) =
            (byte_size(access.bits) as usize, &operation.ins[1 + access.indices.len()..]);
        let mut old = self.read(&reach, 0, length, AccessKind::Atomic);
        let new = self.apply_update(update, &old, operands, lane);
        self.write(&reach, 0, length, new, Some(update));
        self.races.record_atomic(lane);
        if let Some(target) = self.locate(&reach, 0, length) {
            old = self.analyze_atomic_result(target, &self.columns.load(operands[0], lane), old);
        }
        self.columns.store(operation.outs[0], lane, old.selected_by(reach.taint));
    }

    pub(super) fn apply_update(
        &self,
        update: &Update,
        old: &Datum,
        operands: &[Slot],
        lane: usize,
    ) -> Datum {
        let first = self.columns.load(operands[0], lane);
        match update {
            Update::Exchange => first,
            Update::Fold(fold) => fold.apply(old, &first),
            Update::Swap if old.bits == first.bits => {
                self.columns.load(operands[1], lane).selected_by(old.taint | first.taint)
            }
            Update::Swap => old.clone().selected_by(old.taint | first.taint),
        }
    }

    pub(super) fn transfer(&mut self, operation: &'a Operation, runs: &[[u64; 3]], lane: usize) {
        let [to, from] =
            [0, 1].map(|index| self.reach(operation, None, operation.ins[index], lane));
        let size = operation.ins.get(2).map(|&size| self.columns.get(size, lane));
        let selector = from.taint | size.map_or(0, |(_, taint)| taint);
        // One byte too many is enough to be caught.
        let limit = to.target.map_or(0, |(object, _)| object.size) + 1;
        for [start, source, length] in
            runs.iter().copied().chain(size.map(|(size, _)| [0, 0, size]))
        {
            // Whole words keep the bounds of the floats in them.
            let step = if self.options.tracks_bounds() && length % 4 == 0 { 4 } else { 1 };
            if size.is_some() {
                self.extra_work += 8 * length.min(limit);
            }
            for byte in (0..length.min(limit)).step_by(step) {
                let value = self.read(&from, source.wrapping_add(byte), step, AccessKind::Read);
                self.write(&to, start.wrapping_add(byte), step, value.selected_by(selector), None);
            }
        }
    }

    #[inline(always)]
    pub(super) fn load_target(&self, Target { space, offset, length, .. }: Target) -> Datum {
        match space {
            Space::Resource(resource) => {
                self.outcome.writes.load(self.resources, resource, offset, length)
            }
            Space::Constant => {
                Datum::unbounded(word(&self.program.objects.constants, offset) & span(length), 0)
            }
            Space::Private => self.private.load(offset, length),
            Space::Shared => self.shared.load(offset, length),
        }
    }

    /// `update` is given for an atomic.
    #[inline(always)]
    pub(super) fn store_target(
        &mut self,
        operation: &Operation,
        target: Target,
        update: Option<&Update>,
        mut value: Datum,
        mark: Mark,
    ) {
        if self.options.analysis != Analysis::None {
            value = self.analyze_write(target, update, value);
        }
        let Target { lane, space, offset, length } = target;
        match space {
            Space::Resource(resource) => {
                self.outcome.writes.store(self.resources, resource, offset, length, value, mark);
                let is_trapped = |(trapped, byte)| {
                    trapped == resource && (offset..offset + length).contains(&byte)
                };
                if self.options.trap.is_some_and(is_trapped) {
                    self.outcome.writer = Some((
                        self.environment.invocation_at(self.first + lane as u64),
                        operation.site,
                    ));
                }
            }
            Space::Private => self.private.store(offset, length, value),
            Space::Shared => self.shared.store(offset, length, value),
            Space::Constant => {}
        }
    }

    #[inline(always)]
    fn reach(
        &mut self,
        operation: &'a Operation,
        access: Option<&'a Access>,
        slot: Slot,
        lane: usize,
    ) -> Reach<'a> {
        let (address, taint) = self.columns.get(slot, lane);
        let indices =
            access.map_or(&[][..], |access| &access.indices).iter().zip(&operation.ins[1..]);
        let is_indexed_well = { indices }.all(|(&(_, length), &index)| {
            length.is_none_or(|length| self.columns.get(index, lane).0 < length.into())
        });
        let reach = Reach {
            operation,
            access,
            lane,
            target: self.program.objects.find(address),
            is_indexed_well,
            address: slot,
            taint,
        };
        if taint & UNINITIALIZED != 0 {
            self.report(HazardKind::UndefinedAddress, reach, 0, false, None);
        }
        reach
    }

    /// Where some bytes lie in the memory of their space.
    #[inline(always)]
    fn locate(&self, reach: &Reach, offset: u64, length: usize) -> Option<Target> {
        let (object, start) = reach.target.filter(|_| reach.is_indexed_well)?;
        let at = object.locate(start.wrapping_add_unsigned(offset), length as u64)?;
        let objects = &self.program.objects;
        let base = match object.space {
            Space::Shared => {
                usize::from(reach.lane as u16 / self.workgroup as u16)
                    * objects.shared_size as usize
            }
            Space::Private => reach.lane * objects.private_size as usize,
            Space::Resource(_) | Space::Constant => 0,
        };
        Some(Target { lane: reach.lane, space: object.space, offset: base + at, length })
    }

    #[inline(always)]
    fn read(&mut self, reach: &Reach<'a>, offset: u64, length: usize, kind: AccessKind) -> Datum {
        let Some(target) = self.locate(reach, offset, length) else {
            return self.read_out_of_bounds(*reach, offset, length);
        };
        if target.space == Space::Shared {
            self.check_race(reach, offset, target, kind);
        }
        let mut value = self.load_target(target);
        match self.options.analysis {
            Analysis::None => return value,
            Analysis::InputDependence
                if reach.target.is_some_and(|(object, _)| object.is_input) =>
            {
                value.taint |= INPUT
            }
            _ => {}
        }
        self.analyze_read(target, kind, value)
    }

    #[inline(always)]
    fn write(
        &mut self,
        reach: &Reach<'a>,
        offset: u64,
        length: usize,
        mut value: Datum,
        update: Option<&Update>,
    ) {
        if reach.taint & (UNCERTAIN | INPUT) != 0 {
            value = self.write_at_tainted_address(reach, offset, length, value, update.is_some());
        }
        let Some(target) =
            self.locate(reach, offset, length).filter(|target| target.space != Space::Constant)
        else {
            if reach.target.is_none_or(|(object, _)| object.robustness == Robustness::Forbidden) {
                self.report(HazardKind::WriteOutOfBounds, *reach, offset, true, None);
            }
            return;
        };
        if target.space == Space::Shared {
            let old = self.shared.load(target.offset, length);
            // A store that changes nothing can spoil nothing.
            if (old.bits, old.taint) != (value.bits & span(length), value.taint) {
                let is_atomic =
                    update.is_some() || reach.access.is_some_and(|access| access.is_atomic);
                let kind = if is_atomic { AccessKind::Atomic } else { AccessKind::Write };
                self.check_race(reach, offset, target, kind);
            }
        }
        let mark = reach.access.map_or(Mark::Bits, |access| access.mark);
        self.store_target(reach.operation, target, update, value, mark);
    }

    /// Taints the bytes that the store may write in another execution. Returns the value to store.
    #[cold]
    fn write_at_tainted_address(
        &mut self,
        reach: &Reach<'a>,
        offset: u64,
        length: usize,
        value: Datum,
        is_atomic: bool,
    ) -> Datum {
        let selector = drop_bounds(reach.taint) & (UNBOUNDED | INPUT);
        let Some((object, _)) = reach.target else { return value };
        let is_append = selector == ORDER && !is_atomic && self.control.taints[reach.lane] == 0;
        if let (true, Some(Target { space: Space::Resource(resource), offset: position, .. })) =
            (is_append, self.locate(reach, offset, length))
        {
            let appended = AppendedValue {
                length,
                value: value.clone(),
                store: (reach.operation.site, offset),
            };
            if self.outcome.appended.insert((resource, position), appended).is_some() {
                self.outcome.writes.clobber(resource, ORDER);
            }
            return value.selected_by(ORDER);
        }

        let address = self.columns.load(reach.address, reach.lane);
        let addresses =
            address.bounds.filter(|_| reach.taint & BOUNDED != 0).and_then(|all| all.list_values());
        let objects = &self.program.objects;
        let locate = |machine: &Self, target, offset, length| {
            machine.locate(&Reach { target, is_indexed_well: true, ..*reach }, offset, length)
        };
        let targets = match (addresses, object.space) {
            (Some(addresses), _) => Vec::from_iter(
                addresses
                    .iter()
                    .filter_map(|&address| locate(self, objects.find(address), offset, length)),
            ),
            (None, Space::Resource(resource)) => {
                self.outcome.writes.clobber(resource, selector);
                Vec::new()
            }
            (None, _) => Vec::from_iter(locate(self, Some((object, 0)), 0, object.size as usize)),
        };
        for Target { space, offset, length, .. } in targets {
            let bytes = offset..offset + length;
            self.extra_work += length as u64;
            match space {
                Space::Resource(resource) => {
                    self.outcome.writes.add_taint(self.resources, resource, bytes, selector)
                }
                Space::Private => self.private.add_taint(bytes, selector),
                Space::Shared => self.shared.add_taint(bytes, selector),
                Space::Constant => {}
            }
        }
        value.selected_by(selector)
    }

    #[inline(always)]
    fn check_race(&mut self, reach: &Reach<'a>, offset: u64, target: Target, kind: AccessKind) {
        if self.options.analysis == Analysis::InputDependence
            && (self.has_tainted_barrier
                || (reach.taint | self.control.taints[reach.lane]) & INPUT != 0)
        {
            return;
        }
        let bytes = target.offset..target.offset + target.length;
        if let Some(earlier) = self.races.touch(bytes, reach.lane, reach.operation.site, kind) {
            self.report(HazardKind::Race, *reach, offset, kind.is_write(), Some(earlier));
        }
    }

    #[cold]
    fn read_out_of_bounds(&mut self, reach: Reach<'a>, offset: u64, length: usize) -> Datum {
        // The size of a buffer is an input.
        let is_buffer =
            reach.target.is_none_or(|(object, _)| matches!(object.space, Space::Resource(_)));
        let input =
            if is_buffer && self.options.analysis == Analysis::InputDependence { INPUT } else { 0 };
        match reach.target.map_or(Robustness::Forbidden, |(object, _)| object.robustness) {
            Robustness::Zeros => Datum::unbounded(0, input),
            Robustness::Anything => Datum::unbounded(0, input | UNSPECIFIED),
            Robustness::Forbidden => {
                self.report(HazardKind::ReadOutOfBounds, reach, offset, false, None);
                Datum::unbounded(self.options.undefined_bits & span(length), UNSET)
                    .selected_by(input)
            }
        }
    }

    #[cold]
    fn report(
        &mut self,
        kind: HazardKind,
        reach: Reach<'a>,
        offset: u64,
        is_write: bool,
        rival: Option<AccessRecord>,
    ) {
        let is_in_resource =
            reach.target.is_none_or(|(object, _)| matches!(object.space, Space::Resource(_)));
        let depends_on_input = is_in_resource || reach.taint & INPUT != 0;
        if self.options.analysis == Analysis::InputDependence
            && depends_on_input
            && kind != HazardKind::UndefinedAddress
        {
            return;
        }
        self.hazard(
            kind,
            reach.operation.site.into(),
            reach.lane,
            |machine, hazard: &mut Hazard| {
                hazard.is_write = is_write;
                hazard.rival = rival.map(|own| {
                    (
                        machine.environment.invocation_at(machine.first + u64::from(own.lane)),
                        own.site.into(),
                        own.kind.is_write(),
                    )
                });
                hazard.object = reach.target.map(|(object, _)| (object.name.clone(), object.size));
                hazard.is_in_resource = is_in_resource;
                let mut path = reach.access.map(|access| access.path.clone()).unwrap_or_default();
                for (&(bits, _), &index) in reach
                    .access
                    .iter()
                    .flat_map(|access| &access.indices)
                    .zip(&reach.operation.ins[1..])
                {
                    path = path.replacen(
                        "{}",
                        &signed(machine.columns.get(index, reach.lane).0 & mask(bits), bits)
                            .to_string(),
                        1,
                    );
                }
                hazard.place = match reach.target {
                    None => format!(
                        "address {:#x}",
                        machine.columns.get(reach.operation.ins[0], reach.lane).0
                    ),
                    Some((object, _)) if path.starts_with('[') => {
                        format!("element {path} of {}", object.name)
                    }
                    Some((object, _)) if path.starts_with('.') => {
                        format!("{} in {}", &path[1..], object.name)
                    }
                    Some((object, start)) if path.is_empty() => {
                        format!("byte {} of {}", start.wrapping_add_unsigned(offset), object.name)
                    }
                    Some(_) => path,
                };
            },
        );
    }
}

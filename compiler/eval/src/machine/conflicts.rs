//! Finds the memory locations whose accesses may happen in another order in another execution.

use rustc_hash::FxHashMap;

use super::races::AccessKind;
use crate::bounds::{BitRange, Bounds};
use crate::{Error, Result};

const PAGE_CELLS: usize = 1024;
/// At 28 bytes for each cell, about 450 MiB.
const MAX_PAGES: usize = 16 << 10;

/// A resource's index, or for shared memory a number for the batch; then a byte offset.
pub type Location = (u64, usize);

#[derive(Default)]
pub struct Conflicts {
    pages: FxHashMap<Location, Box<[Cell; PAGE_CELLS]>>,
    /// The base 2 logarithm of a cell's size in bytes.
    granularity: u32,
    /// The least and greatest value of each location that atomic additions only increase.
    counters: FxHashMap<Location, Option<(u64, u64)>>,
    pub has_any: bool,
    is_incomplete: bool,
}

/// Who accesses a location, and when.
#[derive(Clone, Copy, Default)]
pub struct Accessor {
    /// Counted from one, so that zero means no access.
    pub workgroup: u32,
    /// Increases at each workgroup barrier.
    pub epoch: u32,
    pub local_index: u16,
}

const SEVERAL_WORKGROUPS: u32 = u32::MAX;
const SEVERAL_INVOCATIONS: u16 = u16::MAX;

#[derive(Clone, Copy, Default)]
struct Cell {
    reader: Accessor,
    writer: Accessor,
    /// The commutative operation of the latest write, or zero.
    operation: u8,
    has_changed: bool,
    has_racing_load: bool,
    conflict: Conflict,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Conflict {
    #[default]
    None,
    /// The final value is the same in every order, and the values that atomics return are not.
    Commutative,
    /// The final value depends on the order.
    Overwriting,
}

impl Accessor {
    fn is_concurrent_with(self, later: Self) -> bool {
        self.workgroup != 0
            && (self.workgroup != later.workgroup
                || self.epoch == later.epoch && self.local_index != later.local_index)
    }

    fn merge(&mut self, later: Self) {
        *self = match self.is_concurrent_with(later) {
            false => later,
            true if self.workgroup == later.workgroup => {
                Self { local_index: SEVERAL_INVOCATIONS, ..later }
            }
            true => Self { workgroup: SEVERAL_WORKGROUPS, ..later },
        };
    }
}

impl Conflicts {
    pub fn new(has_small_accesses: bool) -> Self {
        Self { granularity: if has_small_accesses { 0 } else { 2 }, ..Self::default() }
    }

    pub fn finish(self) -> Result<Self> {
        if self.is_incomplete {
            return Err(Error::Limit("it accesses over 16 million writable memory locations"));
        }
        Ok(self)
    }

    pub fn record_read(&mut self, location: Location, length: usize, accessor: Accessor) {
        self.update_cells(location, length, |cell| {
            cell.has_racing_load |= cell.writer.is_concurrent_with(accessor);
            cell.reader.merge(accessor);
        });
    }

    /// `operation` identifies a commutative atomic, and is zero for any other write.
    pub fn record_write(
        &mut self,
        location: Location,
        length: usize,
        accessor: Accessor,
        (kind, operation): (AccessKind, u8),
        changes_value: bool,
    ) {
        self.update_cells(location, length, |cell| {
            cell.has_racing_load |= cell.reader.is_concurrent_with(accessor);
            if cell.writer.is_concurrent_with(accessor) {
                let is_plain = kind != AccessKind::Atomic && cell.operation == 0;
                let conflict = match operation {
                    0 if is_plain && !changes_value => Conflict::None,
                    1.. if operation == cell.operation => Conflict::Commutative,
                    _ => Conflict::Overwriting,
                };
                if conflict > cell.conflict {
                    cell.conflict = conflict;
                }
            }
            cell.writer.merge(accessor);
            cell.operation = operation;
            cell.has_changed |= changes_value;
        });
    }

    pub fn record_atomic(&mut self, location: Location, old: u64, new: u64, is_addition: bool) {
        let counter = self.counters.entry(location).or_insert(Some((old, new)));
        *counter = counter
            .filter(|_| is_addition && new >= old)
            .map(|(least, greatest)| (least.min(old), greatest.max(new)));
    }

    /// What an atomic addition of `increment` may return in any order.
    pub fn bound_counter(&self, location: Location, increment: u64, bits: u8) -> Bounds {
        match self.counters.get(&location) {
            Some(&Some((least, greatest))) if greatest - least >= increment => {
                BitRange::between(least.into(), (greatest - increment).into(), bits).into()
            }
            _ => Bounds::Any,
        }
    }

    pub fn has_racing_load(&self, location: Location, length: usize) -> bool {
        self.get_cells(location, length).any(|cell| cell.has_racing_load && cell.has_changed)
    }

    pub fn has_conflict(&self, location: Location, length: usize, least: Conflict) -> bool {
        self.get_cells(location, length).any(|cell| cell.conflict >= least)
    }

    fn get_cells(&self, (space, offset): Location, length: usize) -> impl Iterator<Item = &Cell> {
        (offset >> self.granularity..=(offset + length - 1) >> self.granularity).filter_map(
            move |index| Some(&self.pages.get(&(space, index / PAGE_CELLS))?[index % PAGE_CELLS]),
        )
    }

    fn update_cells(
        &mut self,
        (space, offset): Location,
        length: usize,
        update: impl Fn(&mut Cell),
    ) {
        self.is_incomplete |= self.pages.len() > MAX_PAGES;
        if self.is_incomplete {
            return;
        }
        for index in offset >> self.granularity..=(offset + length - 1) >> self.granularity {
            let page = self.pages.entry((space, index / PAGE_CELLS));
            let cell =
                &mut page.or_insert_with(|| Box::new([Cell::default(); _]))[index % PAGE_CELLS];
            update(cell);
            self.has_any |=
                cell.conflict != Conflict::None || cell.has_racing_load && cell.has_changed;
        }
    }
}

//! Finds two invocations that touch the same shared memory with no barrier between them.

use std::ops::Range;

use nirscope_nir::Value;

use crate::environment::MAX_WORKGROUP;

pub struct Races {
    cells: Vec<Cell>,
    /// The logarithm of how many bytes a cell stands for.
    grain: u32,
    /// Goes up at every barrier of either kind.
    now: u32,
    latest_workgroup_barrier: u32,
    workgroup: usize,
    subgroup: usize,
    /// For each invocation, the value of `now` at its latest atomic.
    atomic_times: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: AccessRecord,
    /// The latest, and the latest by another invocation than that.
    reads: [AccessRecord; 2],
}

#[derive(Clone, Copy, Default)]
pub struct AccessRecord {
    time: u32,
    pub lane: u16,
    pub kind: AccessKind,
    pub site: Value,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum AccessKind {
    #[default]
    Read,
    Write,
    Atomic,
    AtomicRead,
}

impl AccessKind {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::Atomic)
    }

    fn is_atomic(self) -> bool {
        matches!(self, Self::Atomic | Self::AtomicRead)
    }
}

impl Races {
    pub fn new(size: usize, has_small_accesses: bool, workgroup: usize, subgroup: usize) -> Self {
        let grain = if has_small_accesses { 0 } else { 2 };
        Self {
            cells: vec![Cell::default(); (size >> grain) + 1],
            grain,
            now: 1,
            latest_workgroup_barrier: 1,
            workgroup,
            subgroup,
            atomic_times: vec![0; MAX_WORKGROUP],
        }
    }

    pub fn record_atomic(&mut self, lane: usize) {
        self.atomic_times[lane] = self.now;
    }

    pub fn subgroup_barrier(&mut self) {
        self.now = self.now.saturating_add(1);
    }

    pub fn workgroup_barrier(&mut self) {
        self.subgroup_barrier();
        self.latest_workgroup_barrier = self.now;
    }

    /// Returns an earlier access that this one races with.
    #[inline(always)]
    pub fn touch(
        &mut self,
        bytes: Range<usize>,
        lane: usize,
        site: Value,
        kind: AccessKind,
    ) -> Option<AccessRecord> {
        if kind.is_atomic() {
            self.record_atomic(lane);
        }
        let record = AccessRecord { time: self.now, lane: lane as u16, kind, site };
        let subgroup =
            |touch: &AccessRecord| usize::from(touch.lane) % self.workgroup / self.subgroup;
        // A memory barrier and then an atomic in both invocations may be a release and an acquire.
        let may_be_synchronized = |earlier: &AccessRecord| {
            [earlier.lane.into(), lane].iter().all(|&lane| self.atomic_times[lane] > earlier.time)
        };
        let races = |earlier: &AccessRecord| {
            earlier.time >= self.latest_workgroup_barrier
                && earlier.lane != record.lane
                && !(earlier.kind.is_atomic() && kind.is_atomic())
                && (earlier.time == record.time || subgroup(earlier) != subgroup(&record))
                && !may_be_synchronized(earlier)
        };
        let mut conflicting = None;
        for cell in &mut self.cells[bytes.start >> self.grain..=(bytes.end - 1) >> self.grain] {
            conflicting = conflicting.or(Some(cell.write).filter(races));
            if !kind.is_write() {
                cell.reads = [record, cell.reads[usize::from(cell.reads[0].lane == record.lane)]];
            } else {
                conflicting = conflicting.or(cell.reads.into_iter().find(races));
                cell.write = record;
            }
        }
        conflicting
    }
}

//! Control dependence: what an invocation writes after a tainted branch, until its sides merge.

use super::{Lanes, Machine};
use crate::options::Analysis;
use crate::program::Slot;
use crate::taint::{INDETERMINATE, INPUT, ORDER, Taint, UNCERTAIN, UNINITIALIZED, UNSPECIFIED};

pub struct Control {
    /// The taints of a condition that make a branch tainted in this run.
    pub tracked: Taint,
    /// The invocations that are inside the region of a tainted branch.
    pub lanes: Lanes,
    /// Zero outside such a region.
    pub taints: Vec<Taint>,
    /// The block of the outermost tainted branch, whose region contains those of the others.
    branches: Vec<usize>,
    /// The invocations for which no run executes the other side of some branch.
    unexplored: Lanes,
}

impl Control {
    pub fn new(analysis: Analysis, is_reference: bool, width: usize) -> Self {
        let tracked = match analysis {
            Analysis::None | Analysis::Conflicts => 0,
            Analysis::InputDependence => INPUT,
            // A pass that adds a branch on an uninitialized value must not be excused by it.
            Analysis::Bounds { .. } if is_reference => UNCERTAIN | UNSPECIFIED | UNINITIALIZED,
            Analysis::Bounds { .. } => UNCERTAIN | UNSPECIFIED,
        };
        Self {
            tracked,
            lanes: Lanes::default(),
            taints: vec![0; width],
            branches: vec![0; width],
            unexplored: Lanes::default(),
        }
    }

    pub fn reset(&mut self) {
        self.taints.fill(0);
        (self.lanes, self.unexplored) = Default::default();
    }
}

impl Machine<'_> {
    /// Returns the invocations that are to take the other side.
    pub(super) fn enter_region(&mut self, block: usize, condition: Slot, lanes: Lanes) -> Lanes {
        let tainted = self.columns.find_tainted(condition, lanes, self.control.tracked);
        if tainted.is_empty() {
            return tainted;
        }
        let (region, outermost) = (self.regions.get(block), tainted.without(self.control.lanes));
        let is_for_inputs = self.options.analysis == Analysis::InputDependence;
        for lane in tainted.iter() {
            self.control.taints[lane] |= match self.columns.get(condition, lane).1 & ORDER {
                _ if is_for_inputs => INPUT,
                0 => INDETERMINATE,
                _ => ORDER,
            };
            if outermost.contains(lane) {
                self.control.branches[lane] = block;
            }
        }
        self.control.lanes |= tainted;

        let unexplored = if is_for_inputs { tainted } else { tainted.without(outermost) };
        self.control.unexplored |= unexplored;
        if let Some(lane) = unexplored.iter().next().filter(|_| region.writes_resources) {
            self.outcome.unexplored_writes |= self.control.taints[lane];
        }
        self.outcome.has_skipped_writes |=
            region.writes_private || region.writes_shared || region.writes_resources;
        self.has_tainted_barrier |= region.has_barrier;
        match self.options.analysis {
            Analysis::Bounds { inverts_undecided: true } => outermost,
            _ => Lanes::default(),
        }
    }

    /// Taints whatever either side may have written, for those of `lanes` whose region ends at
    /// `block`. Returns the work done.
    pub(super) fn leave_region(&mut self, block: usize, lanes: Lanes) -> u64 {
        let (mut work, mut shared_taint) = (0, 0);
        let private_size = self.program.objects.private_size as usize;
        for lane in (lanes & self.control.lanes).iter() {
            let region = self.regions.get(self.control.branches[lane]);
            work += 2;
            if region.merge_block != block {
                continue;
            }
            let taint = std::mem::take(&mut self.control.taints[lane]);
            for &slot in &region.written_slots {
                self.columns.store(slot, lane, self.columns.load(slot, lane).selected_by(taint));
            }
            work += 4 * region.written_slots.len();
            if self.control.unexplored.contains(lane) {
                if region.writes_private {
                    self.private.add_taint(lane * private_size..(lane + 1) * private_size, taint);
                    work += private_size;
                }
                shared_taint |= if region.writes_shared { taint } else { 0 };
            }
            self.control.lanes.remove(lane);
            self.control.unexplored.remove(lane);
        }
        if shared_taint != 0 {
            self.shared.add_taint(0..self.shared.len(), shared_taint);
            work += self.shared.len();
        }
        work as u64
    }
}

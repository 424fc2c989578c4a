//! The limits of one run of a snapshot, and what the run tracks.

use std::time::{Duration, Instant};

use crate::Invocation;

#[derive(Clone, Copy)]
pub struct EvalOptions {
    /// In units of [`crate::Outcome::work`].
    pub(crate) work_limit: u64,
    pub(crate) deadline: Option<Instant>,
    /// The invocation whose values are recorded. Only the invocations that it needs are run.
    pub(crate) watch: Option<Invocation>,
    /// The resource and byte offset whose last writer is recorded.
    pub(crate) trap: Option<(usize, usize)>,
    /// The bits of uninitialized values. Memory is filled with the lowest byte.
    pub(crate) undefined_bits: u64,
    pub(crate) schedule: Schedule,
    pub(crate) analysis: Analysis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    Lockstep,
    /// Groups of this many invocations each run to their next barrier before the next group starts.
    Forward(usize),
    Backward(usize),
}

/// What a run computes besides concrete values.
#[derive(Clone, Copy, PartialEq)]
pub enum Analysis {
    None,
    /// Taints what depends on the dispatch's data, and reports only the hazards that do not.
    InputDependence,
    /// Finds the memory locations that invocations access concurrently.
    Conflicts,
    Bounds {
        /// Takes the other side of each undecided branch, to find what that side writes.
        inverts_undecided: bool,
    },
}

impl EvalOptions {
    /// A unit of work is about a nanosecond of one processor.
    pub fn with_work_limit(work_limit: u64) -> Self {
        Self {
            work_limit,
            deadline: None,
            watch: None,
            trap: None,
            undefined_bits: 0,
            schedule: Schedule::Lockstep,
            analysis: Analysis::None,
        }
    }

    /// The timeout starts now, and covers all runs with these options together.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { deadline: Instant::now().checked_add(timeout), ..Self::with_work_limit(u64::MAX) }
    }

    pub fn get_work_limit(&self) -> u64 {
        self.work_limit
    }

    pub fn limit_work(self, work: u64) -> Self {
        Self { work_limit: self.work_limit.min(work), ..self }
    }

    pub(crate) fn watching(self, invocation: Invocation) -> Self {
        Self { watch: Some(invocation), ..self }
    }

    pub(crate) fn trapping(self, resource: usize, offset: usize) -> Self {
        Self { trap: Some((resource, offset)), ..self }
    }

    pub(crate) fn tracks_bounds(&self) -> bool {
        matches!(self.analysis, Analysis::Bounds { .. })
    }
}

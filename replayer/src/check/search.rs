//! Finds the snapshot from which on a lineage's result is no longer that of its first.

use nirscope_eval::{
    Comparison, Discrepancy, Environment, Error, EvalOptions, Execution, UncomparedReason,
    Undefined, Writes,
};

use super::Check;
use super::lineage::Lineage;

/// All snapshots are run if that takes no more than about this many nanoseconds. Otherwise they are
/// bisected.
const BUDGET: u64 = 200_000_000;
/// Lowering can turn one instruction into hundreds. A snapshot that takes this many times the work
/// of the first is taken not to end.
const GROWTH: u64 = 2000;
const MIN_GROWTH: u64 = 16;
const MIN_WORK: u64 = 200_000_000;

pub enum State {
    /// With the differences that could not be judged.
    Agrees(Vec<(Discrepancy, UncomparedReason)>),
    Differs(Vec<Discrepancy>),
    Undefined(Undefined),
    Endless,
    Unevaluated(Error),
}

pub struct Search<'a> {
    pub lineage: &'a Lineage<'a>,
    pub states: Vec<Option<State>>,
    /// The result of the last snapshot.
    pub last: Option<Writes>,
    /// The device's result against the first snapshot, allowing for the rewrites in the last.
    pub device: Comparison,
    environment: &'a Environment,
    baseline: &'a Execution<'a>,
    options: EvalOptions,
}

impl<'a> Search<'a> {
    /// Runs the last snapshot.
    pub fn new(
        lineage: &'a Lineage,
        environment: &'a Environment,
        baseline: &'a Execution,
        options: EvalOptions,
        device: Option<&Writes>,
    ) -> Self {
        let options = options
            .limit_work(baseline.outcome.work.saturating_mul(GROWTH).saturating_add(MIN_WORK));
        let mut search = Self {
            lineage,
            states: Vec::from_iter((0..lineage.len()).map(|_| None)),
            last: None,
            device: Comparison::default(),
            environment,
            baseline,
            options,
        };
        let (state, last, comparison) = search.with_execution(lineage.len() - 1, |last| {
            let compiled = last.as_ref().ok();
            let comparison = device.map(|writes| baseline.compare_device(writes, compiled));
            (search.judge(&last), last.ok().map(|last| last.outcome.writes), comparison)
        });
        search.states[0] = Some(State::Agrees(Vec::new()));
        search.states[lineage.len() - 1] = Some(state);
        (search.last, search.device) = (last, comparison.unwrap_or_default());
        search
    }

    /// The differences that could not be judged: the device's, or else those of the latest snapshot
    /// that has some, with its index.
    pub fn get_uncompared(&self) -> (Option<usize>, &[(Discrepancy, UncomparedReason)]) {
        let snapshots =
            self.states.iter().enumerate().rev().filter_map(|(index, state)| match state {
                Some(State::Agrees(uncompared)) => Some((Some(index), uncompared.as_slice())),
                _ => None,
            });
        let mut all = [(None, self.device.uncompared.as_slice())].into_iter().chain(snapshots);
        all.find(|(_, uncompared)| !uncompared.is_empty()).unwrap_or_default()
    }

    pub fn ending(&self) -> &State {
        self.states.last().and_then(Option::as_ref).unwrap_or(&State::Endless)
    }

    /// The last snapshot that agrees and the next that does not, if none after those agrees again.
    pub fn culprit(&mut self, check: Check) -> Option<[usize; 2]> {
        let count = self.states.len();
        if check == Check::EverySnapshot
            || check == Check::Passes
                && self.baseline.outcome.work.saturating_mul(count as u64) <= BUDGET
        {
            self.fill(&Vec::from_iter(1..count - 1));
        }
        loop {
            let good = self
                .states
                .iter()
                .rposition(|state| matches!(state, Some(State::Agrees(_))))
                .unwrap_or(0);
            let bad = (good..count)
                .find(|&snapshot| self.states[snapshot].as_ref().is_some_and(State::is_wrong));
            let open = Vec::from_iter(
                (good..bad.unwrap_or(count)).filter(|&snapshot| self.states[snapshot].is_none()),
            );
            match open.get(open.len() / 2) {
                Some(&middle) => self.fill(&[middle]),
                None => return Some([good, bad?]),
            }
        }
    }

    /// How many were run to a result.
    pub fn evaluated(&self) -> usize {
        self.states.iter().flatten().filter(|state| !matches!(state, State::Unevaluated(_))).count()
    }

    /// The first of some snapshots that could not be run, and why.
    pub fn gap(&self, mut snapshots: std::ops::Range<usize>) -> Option<(usize, &Error)> {
        snapshots.find_map(|snapshot| {
            if let Some(State::Unevaluated(why)) = &self.states[snapshot] {
                Some((snapshot, why))
            } else {
                None
            }
        })
    }

    fn fill(&mut self, snapshots: &[usize]) {
        use rayon::prelude::*;
        let states: Vec<State> = snapshots
            .par_iter()
            .map(|&snapshot| self.with_execution(snapshot, |later| self.judge(&later)))
            .collect();
        for (&snapshot, state) in snapshots.iter().zip(states) {
            self.states[snapshot] = Some(state);
        }
    }

    fn with_execution<T>(
        &self,
        snapshot: usize,
        action: impl FnOnce(Result<Execution, Error>) -> T,
    ) -> T {
        let (shader, tables) =
            (self.lineage.shader(snapshot), &self.lineage.moment(snapshot).timeline.tables);
        let shader = shader.as_ref().ok_or(Error::Invalid);
        action(
            shader
                .and_then(|shader| Execution::new(self.environment, shader, tables, self.options)),
        )
    }

    fn judge(&self, later: &Result<Execution, Error>) -> State {
        let later = match later {
            Ok(later) => later,
            // The limit for generated inputs may leave too little room to call a snapshot endless.
            Err(Error::WorkLimitExceeded)
                if self.options.get_work_limit() / MIN_GROWTH > self.baseline.outcome.work =>
            {
                return State::Endless;
            }
            Err(error) => return State::Unevaluated(error.clone()),
        };
        match self.baseline.compare_snapshot(later) {
            Comparison { mismatches, .. } if !mismatches.is_empty() => State::Differs(mismatches),
            Comparison { uncompared, .. } => self
                .baseline
                .find_added_undefined(later)
                .map_or(State::Agrees(uncompared), State::Undefined),
        }
    }
}

impl State {
    pub fn is_wrong(&self) -> bool {
        matches!(self, State::Differs(_) | State::Undefined(_) | State::Endless)
    }
}

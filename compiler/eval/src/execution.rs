//! One snapshot's concrete result, and the analyses of it.
//!
//! Most results are bitwise equal to their reference, so each analysis is a further run that is
//! made only when a difference needs it.

use std::sync::OnceLock;

use nirscope_format::Resource;
use nirscope_nir::{Shader, Tables};

use crate::machine::Conflicts;
use crate::options::{Analysis, Schedule};
use crate::taint::UNDEFINED;
use crate::{Environment, EvalOptions, Outcome, Result, Writes};

/// Above this much work, other schedules run whole subgroups at a time and not single invocations.
const MAX_WORK_FOR_SINGLE_INVOCATIONS: u64 = 2_000_000;
/// An analysis may do this many times the work that a concrete run may.
const ANALYSIS_WORK_FACTOR: u64 = 4;

pub struct Execution<'a> {
    pub outcome: Outcome,
    pub(crate) environment: &'a Environment,
    pub(crate) shader: &'a Shader,
    pub(crate) tables: &'a Tables,
    /// For the analyses.
    pub(crate) options: EvalOptions,
    /// A relative error that is allowed for any float, besides what its bounds allow.
    pub(crate) tolerance: f64,
    bounded: OnceLock<Result<Outcome>>,
    inverted: OnceLock<Result<Option<Outcome>>>,
    reference: OnceLock<Result<ReferenceAnalysis>>,
    rescheduled: OnceLock<Vec<Writes>>,
}

/// The bounds of a reference's result over all orders of its invocations.
pub(crate) struct ReferenceAnalysis {
    pub has_conflicts: bool,
    pub bounded: Outcome,
    /// With the other side of each undecided branch taken, if a side writes memory.
    pub inverted: Option<Outcome>,
}

/// Unlike `OnceLock::get_or_init`, this is safe to reenter: a rayon thread that waits for its
/// batches takes on other jobs, which may need the same value.
fn get_or_compute<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> T) -> &T {
    if cell.get().is_none() {
        let _ = cell.set(compute());
    }
    cell.wait()
}

impl<'a> Execution<'a> {
    pub fn new(
        environment: &'a Environment,
        shader: &'a Shader,
        tables: &'a Tables,
        options: EvalOptions,
    ) -> Result<Self> {
        let outcome = environment.run(shader, tables, options)?;
        let work_limit = options.work_limit.saturating_mul(ANALYSIS_WORK_FACTOR);
        // A run that takes other paths may not end.
        let work_limit =
            work_limit.min(outcome.work.saturating_mul(200).saturating_add(20_000_000));
        Ok(Self {
            outcome,
            environment,
            shader,
            tables,
            options: EvalOptions { work_limit, ..options },
            tolerance: 0.0,
            bounded: OnceLock::new(),
            inverted: OnceLock::new(),
            reference: OnceLock::new(),
            rescheduled: OnceLock::new(),
        })
    }

    /// When this is the reference, floats may also differ from it by this relative error.
    pub fn with_tolerance(self, tolerance: Option<f64>) -> Self {
        Self { tolerance: tolerance.unwrap_or(0.0), ..self }
    }

    /// How many bytes of the result are undefined, so that any value is right for them.
    pub fn count_undefined_bytes(&self) -> usize {
        self.outcome.writes.tainted().filter(|(.., taint)| taint & UNDEFINED != 0).count()
    }

    /// Whether the shader stores something, and nothing that is defined.
    pub fn is_wholly_undefined(&self) -> bool {
        self.outcome.writes.tainted().next().is_some() && !self.outcome.writes.has_defined_store()
    }

    pub fn uses_subgroups(&self) -> bool {
        self.outcome.info.uses_subgroups
    }

    pub(crate) fn get_resources(&self) -> &'a [Resource] {
        &self.environment.dispatch.resources
    }

    /// The bounds of the result in the evaluator's own order of invocations.
    pub(crate) fn get_bounded(&self) -> Result<&Outcome> {
        get_or_compute(&self.bounded, || self.run_bounds(false, None))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// As [`Self::get_bounded`], with the other side of each undecided branch taken.
    pub(crate) fn get_inverted(&self) -> Result<Option<&Outcome>> {
        let compute = || self.run_inverted(self.get_bounded()?, None);
        get_or_compute(&self.inverted, compute).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    pub(crate) fn get_reference_analysis(&self) -> Result<&ReferenceAnalysis> {
        let compute = || {
            let conflicts = self.run_analysis(Analysis::Conflicts, None)?.conflicts.finish()?;
            let bounded = self.run_bounds(false, Some(&conflicts))?;
            let inverted = self.run_inverted(&bounded, Some(&conflicts))?;
            Ok(ReferenceAnalysis { has_conflicts: conflicts.has_any, bounded, inverted })
        };
        get_or_compute(&self.reference, compute).as_ref().map_err(Clone::clone)
    }

    /// The results in other orders of the invocations.
    pub(crate) fn get_rescheduled(&self) -> &[Writes] {
        get_or_compute(&self.rescheduled, || {
            let is_grouped =
                self.uses_subgroups() || self.outcome.work > MAX_WORK_FOR_SINGLE_INVOCATIONS;
            let size = if is_grouped { self.environment.subgroup_size.unwrap_or(32) } else { 1 };
            let schedules = [Schedule::Forward(size), Schedule::Backward(size)];
            self.run_variants(schedules.map(|schedule| EvalOptions { schedule, ..self.options }))
        })
    }

    /// Leaves out a variant that does not end, as a spin lock may not in another order.
    pub(crate) fn run_variants(
        &self,
        variants: impl IntoIterator<Item = EvalOptions>,
    ) -> Vec<Writes> {
        let run = |options| self.environment.run(self.shader, self.tables, options).ok();
        variants.into_iter().filter_map(run).map(|outcome| outcome.writes).collect()
    }

    pub(crate) fn run_analysis(
        &self,
        analysis: Analysis,
        conflicts: Option<&Conflicts>,
    ) -> Result<Outcome> {
        let options = EvalOptions { analysis, ..self.options };
        self.environment.run_with_conflicts(self.shader, self.tables, options, conflicts)
    }

    fn run_bounds(
        &self,
        inverts_undecided: bool,
        conflicts: Option<&Conflicts>,
    ) -> Result<Outcome> {
        self.run_analysis(Analysis::Bounds { inverts_undecided }, conflicts)
    }

    fn run_inverted(
        &self,
        bounded: &Outcome,
        conflicts: Option<&Conflicts>,
    ) -> Result<Option<Outcome>> {
        let is_needed = bounded.has_skipped_writes && bounded.unexplored_writes == 0;
        is_needed.then(|| self.run_bounds(true, conflicts)).transpose()
    }
}

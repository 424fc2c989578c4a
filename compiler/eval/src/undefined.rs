//! Undefined behaviour: a shader's own, and what a pass adds.

use crate::options::Analysis;
use crate::taint::{COMPUTED, UNDEFINED, UNINITIALIZED};
use crate::{EvalOptions, Execution, Hazard, HazardKind, Outcome, Writes};

/// Other values for uninitialized memory than the zeros of a first run.
const UNDEFINED_PATTERNS: [u64; 2] = [!0, 0x4242_4242_4242_4242];

/// A way in which a snapshot's result is not defined.
#[derive(Clone, Debug)]
pub enum Undefined {
    Hazard(Hazard),
    /// The byte at this offset of this resource depends on an uninitialized value.
    Result(usize, usize),
}

impl Execution<'_> {
    /// The use of an uninitialized value counts only if it changes the result.
    pub fn find_undefined(&self) -> Option<Undefined> {
        self.find_undefined_in(&self.outcome)
    }

    /// Undefined behaviour that occurs whatever the buffers, images and push constants hold, and
    /// whatever their sizes and the number of workgroups are.
    pub fn find_input_independent_undefined(&self) -> Option<Undefined> {
        self.find_undefined_in(&self.run_analysis(Analysis::InputDependence, None).ok()?)
    }

    /// Whether the result is the same whatever comes of `hazard`, and no pass could exploit it.
    pub fn is_harmless(&self, hazard: &Hazard) -> bool {
        let is_same = |other: &Writes| {
            self.outcome.writes.differing(other, self.get_resources()).next().is_none()
        };
        match hazard.kind {
            HazardKind::ReadOutOfBounds if hazard.is_in_resource => {
                self.vary_uninitialized().iter().all(is_same)
            }
            HazardKind::Race => self.get_rescheduled().iter().all(is_same),
            _ => false,
        }
    }

    /// How `later` leaves undefined what this snapshot defines. Its concrete result is taken to
    /// agree.
    pub fn find_added_undefined(&self, later: &Execution) -> Option<Undefined> {
        let find_new = |kinds: &[HazardKind]| {
            later.outcome.hazard(kinds).filter(|_| self.outcome.hazard(kinds).is_none()).cloned()
        };
        if let Some(hazard) = find_new(&[HazardKind::WriteOutOfBounds]) {
            return Some(Undefined::Hazard(hazard));
        }
        // A pass may load early, or branch on a value that both sides ignore. So these count only
        // if they can change the result.
        let find_change = |variants: &[Writes]| {
            variants.iter().find_map(|variant| {
                let mismatches = self.compare_device(variant, None).mismatches;
                // Rounding that the pass changed is no effect of the variation.
                let read = |writes: &Writes, at: &crate::Discrepancy| {
                    writes.read(self.get_resources(), at.resource, at.offset, at.scalar.len()).0
                };
                mismatches
                    .into_iter()
                    .find(|at| read(variant, at) != read(&later.outcome.writes, at))
            })
        };
        if let Some(race) =
            find_new(&[HazardKind::Race]).filter(|_| find_change(later.get_rescheduled()).is_some())
        {
            return Some(Undefined::Hazard(race));
        }
        let hazard = find_new(&[HazardKind::UndefinedBranch, HazardKind::UndefinedAddress]);
        let is_suspect = hazard.is_some()
            || later.outcome.writes.tainted().any(|(resource, offset, taint)| {
                taint & UNINITIALIZED != 0
                    && self.outcome.writes.read(self.get_resources(), resource, offset, 1).1 == 0
            });
        let first = is_suspect.then(|| find_change(&later.vary_uninitialized())).flatten()?;
        let hazard = find_new(&[HazardKind::ReadOutOfBounds]).or(hazard);
        Some(hazard.map_or(Undefined::Result(first.resource, first.offset), Undefined::Hazard))
    }

    fn find_undefined_in(&self, outcome: &Outcome) -> Option<Undefined> {
        if let Some(hazard) = outcome.hazard(&[
            HazardKind::WriteOutOfBounds,
            HazardKind::ReadOutOfBounds,
            HazardKind::Race,
            HazardKind::NonUniformIndex,
        ]) {
            return Some(Undefined::Hazard(hazard.clone()));
        }
        let hazard = outcome.hazard(&[HazardKind::UndefinedBranch, HazardKind::UndefinedAddress]);
        if hazard.is_none() && outcome.writes.tainted().all(|(.., taint)| taint & COMPUTED == 0) {
            return None;
        }
        let resources = self.get_resources();
        self.vary_uninitialized().iter().find_map(|variant| {
            outcome.writes.differing(variant, resources).find_map(
                |(resource, offset)| match outcome.writes.read(resources, resource, offset, 1).1
                    & UNDEFINED
                {
                    0 => hazard.cloned().map(Undefined::Hazard),
                    taint => (taint & COMPUTED != 0).then_some(Undefined::Result(resource, offset)),
                },
            )
        })
    }

    fn vary_uninitialized(&self) -> Vec<Writes> {
        self.run_variants(
            UNDEFINED_PATTERNS.map(|undefined_bits| EvalOptions { undefined_bits, ..self.options }),
        )
    }
}

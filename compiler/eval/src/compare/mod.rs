//! The comparator: whether a result differs from a reference by more than the API allows.
//!
//! Bitwise equal elements agree. Each other element passes through analyses of increasing cost,
//! each of which can only excuse it. It is a mismatch if none does.

mod appended;
mod distance;

use std::fmt;

use nirscope_format::{Scalar, ScalarKind};

use crate::bounds::Bounds;
use crate::taint::{Datum, ESTIMATED, ORDER, Taint, UNBOUNDED, UNDEFINED};
use crate::writes::Mark;
use crate::{Error, Execution, Outcome, Result, Writes};
use distance::Closeness;

/// An element whose bits differ.
#[derive(Clone, Copy, Debug)]
pub struct Discrepancy {
    pub resource: usize,
    pub offset: usize,
    /// The type with which it was stored.
    pub scalar: Scalar,
    pub expected: u64,
    pub actual: u64,
}

/// Both lists are sorted by resource and offset. The results agree if both are empty.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    pub mismatches: Vec<Discrepancy>,
    /// Differences that are neither proved wrong nor explained by rounding.
    pub uncompared: Vec<(Discrepancy, UncomparedReason)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UncomparedReason {
    Indeterminate,
    Order,
    /// The difference is within the bounds, and too large to put down to rounding.
    WideBounds,
    /// The shader writes outside the image, which a device need not ignore.
    ImageOverrun,
    AnalysisFailed(Error),
}

enum Verdict {
    Agrees,
    Uncompared(UncomparedReason),
    Mismatch,
}

/// What produced the result that is compared with the reference.
#[derive(Clone, Copy, PartialEq)]
enum Producer {
    Snapshot,
    Device,
}

impl fmt::Display for UncomparedReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Indeterminate => f.write_str(
                "the API does not bound the value, which depends on an overflow, a NaN, an \
                 undecided comparison or an argument outside a function's accurate range",
            ),
            Self::Order => f.write_str("the value depends on the order in which invocations run"),
            Self::WideBounds => {
                f.write_str("rounding errors may accumulate to a difference this large")
            }
            Self::ImageOverrun => {
                f.write_str("the shader writes outside this image, which a device need not ignore")
            }
            Self::AnalysisFailed(error) => write!(f, "the error bounds were not computed: {error}"),
        }
    }
}

impl UncomparedReason {
    fn from_taint(taint: Taint) -> Option<Self> {
        (taint & UNBOUNDED != 0).then_some(if taint & ORDER == 0 {
            Self::Indeterminate
        } else {
            Self::Order
        })
    }
}

impl Comparison {
    fn filter_mismatches(&mut self, mut judge: impl FnMut(&Discrepancy) -> Verdict) {
        self.mismatches.retain(|element| match judge(element) {
            Verdict::Mismatch => true,
            Verdict::Agrees => false,
            Verdict::Uncompared(reason) => {
                self.uncompared.push((*element, reason));
                false
            }
        });
    }

    /// Moves out the mismatches that `outcome` does not determine.
    fn filter_by_taint(&mut self, reference: &Execution, outcome: &Outcome) {
        self.filter_mismatches(|element| {
            let taint = reference.load_element(outcome, element).taint | outcome.unexplored_writes;
            let bounds = reference.load_element(outcome, element).bounds;
            let is_excluded = outcome.unexplored_writes == 0
                && bounds.is_some_and(|bounds| !bounds.contains(element.actual));
            UncomparedReason::from_taint(taint)
                .filter(|_| !is_excluded)
                .map_or(Verdict::Mismatch, Verdict::Uncompared)
        });
    }
}

impl Execution<'_> {
    /// Whether the result of `later` refines this one. Both must be of the same environment.
    pub fn compare_snapshot(&self, later: &Execution) -> Comparison {
        self.compare(&later.outcome.writes, Some(later), Producer::Snapshot)
    }

    /// Whether `writes` is a result that this snapshot allows. `compiled` is the snapshot that the
    /// back end was given: a valid rewrite may have changed how its result is rounded.
    pub fn compare_device(&self, writes: &Writes, compiled: Option<&Execution>) -> Comparison {
        self.compare(writes, compiled, Producer::Device)
    }

    /// Whether `a` has about the same values as `b` in most of the elements in `mismatches`, which
    /// are those of `b`.
    pub fn is_wrong_alike(&self, a: &Writes, mismatches: &[Discrepancy]) -> bool {
        let closeness = Closeness::new(self, None, &self.outcome);
        let is_shared = |&&element: &&Discrepancy| {
            let expected = a
                .read(self.get_resources(), element.resource, element.offset, element.scalar.len())
                .0;
            let is_float = element.scalar.kind == ScalarKind::Float;
            expected == element.actual
                || is_float && closeness.is_close_float(&Discrepancy { expected, ..element })
        };
        2 * mismatches.iter().filter(is_shared).count() > mismatches.len()
    }

    fn compare(
        &self,
        actual: &Writes,
        candidate: Option<&Execution>,
        producer: Producer,
    ) -> Comparison {
        let mut comparison =
            Comparison { mismatches: self.list_differences(actual), uncompared: Vec::new() };
        // No rewrite may change the rounding of a shader whose arithmetic is all exact.
        let candidate = candidate.filter(|candidate| {
            let info = candidate.outcome.info;
            info.uses_floats && self.outcome.info.is_inexact || info.has_relaxed_precision
        });
        if let Err(error) = self.excuse_differences(&mut comparison, actual, candidate, producer) {
            let reason = UncomparedReason::AnalysisFailed(error);
            comparison.filter_mismatches(|_| Verdict::Uncompared(reason.clone()));
        }
        comparison.mismatches.sort_by_key(|element| (element.resource, element.offset));
        comparison.uncompared.sort_by_key(|(element, _)| (element.resource, element.offset));
        comparison
    }

    fn excuse_differences(
        &self,
        comparison: &mut Comparison,
        actual: &Writes,
        candidate: Option<&Execution>,
        producer: Producer,
    ) -> Result<()> {
        if !comparison.mismatches.is_empty()
            && (self.outcome.info.uses_floats || candidate.is_some())
        {
            let bounded = self.get_bounded()?;
            let closeness = Closeness::new(self, candidate, bounded);
            comparison.filter_mismatches(|element| {
                closeness.judge(element, &self.load_element(bounded, element), None)
            });
            if let Some(candidate) = candidate.filter(|_| !comparison.mismatches.is_empty()) {
                let rewritten = candidate.get_bounded()?;
                comparison.filter_mismatches(|element| {
                    let [expected, allowed] =
                        [bounded, rewritten].map(|outcome| self.load_element(outcome, element));
                    closeness.judge(element, &expected, Some((&allowed, producer)))
                });
            }
            if producer == Producer::Device {
                comparison.filter_mismatches(|element| {
                    match self.load_element(bounded, element).taint & ESTIMATED {
                        0 => Verdict::Mismatch,
                        _ => Verdict::Uncompared(UncomparedReason::Indeterminate),
                    }
                });
            }
        }
        if producer == Producer::Device {
            comparison.filter_mismatches(|element| {
                match self.outcome.writes.overrun_images.contains(&element.resource) {
                    true => Verdict::Uncompared(UncomparedReason::ImageOverrun),
                    false => Verdict::Mismatch,
                }
            });
        }
        if comparison.mismatches.is_empty() {
            return Ok(());
        }

        let analysis = self.get_reference_analysis()?;
        let appended = self.compare_appended(&analysis.bounded, actual, comparison);
        for outcome in [&analysis.bounded].into_iter().chain(&analysis.inverted) {
            comparison.filter_by_taint(self, outcome);
        }
        if let Some(candidate) = candidate.filter(|_| !comparison.mismatches.is_empty()) {
            for outcome in [candidate.get_bounded()?].into_iter().chain(candidate.get_inverted()?) {
                comparison.filter_by_taint(self, outcome);
            }
        }
        if analysis.has_conflicts && !comparison.mismatches.is_empty() {
            // Conflicts were found in one order, and another order may access other locations.
            comparison.filter_mismatches(|element| {
                let read = |writes: &Writes| {
                    writes
                        .read(
                            self.get_resources(),
                            element.resource,
                            element.offset,
                            element.scalar.len(),
                        )
                        .0
                };
                match self
                    .get_rescheduled()
                    .iter()
                    .all(|writes| read(writes) == read(&self.outcome.writes))
                {
                    true => Verdict::Mismatch,
                    false => Verdict::Uncompared(UncomparedReason::Order),
                }
            });
        }
        comparison.mismatches.extend(appended);
        Ok(())
    }

    /// The elements in which a defined byte differs by more than the user's tolerance.
    fn list_differences(&self, actual: &Writes) -> Vec<Discrepancy> {
        let (expected, resources) = (&self.outcome.writes, self.get_resources());
        let is_defined =
            |resource, offset| expected.read(resources, resource, offset, 1).1 & UNDEFINED == 0;
        let mut elements = Vec::<Discrepancy>::new();
        for (resource, byte) in expected
            .differing(actual, resources)
            .filter(|&(resource, byte)| is_defined(resource, byte))
        {
            let mark = Some(expected.mark(resource, byte)).filter(|&mark| mark != Mark::Nothing);
            let scalar = mark.unwrap_or(actual.mark(resource, byte)).scalar();
            let offset = byte - byte % scalar.len();
            if elements
                .last()
                .is_some_and(|last| (last.resource, last.offset) == (resource, offset))
            {
                continue;
            }
            let [expected, actual] = [expected, actual]
                .map(|writes| writes.read(resources, resource, offset, scalar.len()).0);
            let defined = (0..scalar.len()).filter(|byte| is_defined(resource, offset + byte));
            let defined: u64 = defined.map(|byte| 0xff << (8 * byte)).sum();
            elements.push(Discrepancy {
                resource,
                offset,
                scalar,
                expected,
                actual: actual & defined | expected & !defined,
            });
        }
        elements.retain(|element| !self.is_within_tolerance(element));
        elements
    }

    fn is_within_tolerance(
        &self,
        &Discrepancy { scalar, expected, actual, .. }: &Discrepancy,
    ) -> bool {
        let [expected, actual] = [expected, actual].map(|bits| scalar.float(bits));
        scalar.kind == ScalarKind::Float
            && expected.is_finite()
            && (expected - actual).abs() < self.tolerance * expected.abs()
    }

    fn load_element(&self, outcome: &Outcome, element: &Discrepancy) -> Datum {
        let value = outcome.writes.load(
            self.get_resources(),
            element.resource,
            element.offset,
            element.scalar.len(),
        );
        value.selected_by(outcome.writes.get_clobber_taint(element.resource))
    }
}

impl Closeness<'_> {
    /// `rewritten` is the element in a later snapshot.
    fn judge(
        &self,
        element: &Discrepancy,
        expected: &Datum,
        rewritten: Option<(&Datum, Producer)>,
    ) -> Verdict {
        let (reference, width) = (expected.get_bounds(), 8 * element.scalar.size);
        let (bounds, taint) = rewritten
            .map_or((reference.clone(), 0), |(value, _)| (value.get_bounds(), value.taint));
        let is_allowed = match rewritten {
            None => bounds.contains(element.actual),
            Some((_, Producer::Snapshot)) => bounds.overlaps(&reference, width),
            Some((_, Producer::Device)) => {
                bounds.contains(element.actual) && bounds.overlaps(&reference, width)
            }
        };
        let bounds = if let Bounds::Exact(_) = bounds { &reference } else { &bounds };
        match UncomparedReason::from_taint(expected.taint | taint) {
            _ if !is_allowed => Verdict::Mismatch,
            Some(reason) => Verdict::Uncompared(reason),
            None if self.is_close(element, bounds) => Verdict::Agrees,
            None => Verdict::Uncompared(UncomparedReason::WideBounds),
        }
    }
}

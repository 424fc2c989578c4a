//! A result as the expected values of a test.

use nirscope_format::{Blob, Expectation, Terms};

use crate::bounds::Bounds;
use crate::taint::{BOUNDED, UNBOUNDED, UNDEFINED};
use crate::writes::Mark;
use crate::{Execution, Outcome, Writes};

/// As a fraction of a resource's largest float.
const MIN_TOLERANCE: f64 = 1e-4;

impl Execution<'_> {
    /// The bytes that every conforming implementation leaves, in each resource that this result or
    /// `other` changes. Floats get a tolerance where a resource holds nothing else.
    pub fn list_expectations(&self, other: Option<&Writes>) -> Vec<Expectation> {
        let Ok(analysis) = self.get_reference_analysis() else { return Vec::new() };
        let outcomes = Vec::from_iter([&analysis.bounded].into_iter().chain(&analysis.inverted));
        let is_changed = |&resource: &usize| {
            self.outcome.writes.touches(resource)
                || other.is_some_and(|other| other.touches(resource))
        };
        let is_determinate = |&resource: &usize| {
            outcomes.iter().all(|outcome| {
                outcome.unexplored_writes | outcome.writes.get_clobber_taint(resource) == 0
            })
        };
        let resources = (0..self.get_resources().len()).filter(is_changed).filter(is_determinate);
        resources
            .flat_map(|resource| self.list_resource_expectations(resource, &outcomes))
            .collect()
    }

    fn list_resource_expectations(
        &self,
        resource: usize,
        outcomes: &[&Outcome],
    ) -> Vec<Expectation> {
        let (resources, writes) = (self.get_resources(), &outcomes[0].writes);
        let (bytes, scalar) = (writes.bytes(resources, resource), Mark::Single.scalar());
        let words = (0..bytes.len() / 4)
            .map(|index| (4 * index, writes.load(resources, resource, 4 * index, 4)));
        let is_floats = writes.touches(resource)
            && words.clone().all(|(offset, value)| {
                matches!(writes.mark(resource, offset), Mark::Single | Mark::Nothing)
                    || matches!(value.bounds, Some(Bounds::Float(interval)) if interval.bits == 32)
            });
        let magnitudes = words.clone().map(|(_, value)| scalar.float(value.bits).abs());
        let largest = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
        let absolute = self.tolerance.max(MIN_TOLERANCE) * largest;
        let terms = is_floats.then_some(Terms {
            scalar,
            lanes: 1,
            stride: 1,
            absolute,
            relative: 0.0,
            ulps: None,
        });

        let is_tolerated = |offset: usize| {
            let value = writes.load(resources, resource, offset / 4 * 4, 4);
            let interval = value.get_bounds().to_interval(32);
            is_floats
                && !interval.may_be_nan
                && (interval.high - interval.low) / 2.0 <= 16.0 * absolute
        };
        let mut is_open = vec![false; bytes.len()];
        for (_, offset, taint) in outcomes
            .iter()
            .flat_map(|outcome| outcome.writes.tainted())
            .filter(|byte| byte.0 == resource)
        {
            is_open[offset] |= taint & (UNDEFINED | UNBOUNDED) != 0
                || taint & BOUNDED != 0 && !is_tolerated(offset);
        }
        let mut start = 0;
        let runs = is_open.chunk_by(PartialEq::eq).filter_map(|run| {
            let range = start..start + run.len();
            start = range.end;
            (!run[0]).then(|| Expectation {
                resource,
                offset: range.start as u64,
                bytes: Blob::new(&bytes[range]),
                terms,
            })
        });
        runs.collect()
    }
}

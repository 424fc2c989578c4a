//! Whether a difference that the bounds allow is small enough to put down to rounding.
//!
//! Interval arithmetic overestimates, without limit in a long computation. A large difference
//! within wide bounds may be a fault, so it is reported as not compared.

use std::cell::RefCell;

use nirscope_format::{Scalar, ScalarKind};
use rustc_hash::FxHashMap;

use super::Discrepancy;
use crate::bounds::Bounds;
use crate::{Execution, Outcome};

/// Relative differences, for results of 32-bit or wider arithmetic and for those of less precise.
const RELATIVE_LIMIT: f64 = 1.0 / 1024.0;
const LOW_PRECISION_RELATIVE_LIMIT: f64 = 1.0 / 32.0;
/// An integer or a packed field may differ by this much, whatever its value.
const INTEGER_LIMIT: u64 = 4;
/// The relative limit in ULP, for an integer that holds the bits of a 32-bit float.
const MAX_INTEGER_DISTANCE: u64 = 1 << 13;

pub struct Closeness<'a> {
    bounded: &'a Outcome,
    has_low_precision: bool,
    /// By resource: the median magnitude of its rounded floats. A sum that cancels is only as
    /// accurate as its terms, which are likely as large as that.
    scales: RefCell<FxHashMap<usize, f64>>,
}

impl<'a> Closeness<'a> {
    pub fn new(reference: &Execution, candidate: Option<&Execution>, bounded: &'a Outcome) -> Self {
        let has_low_precision =
            [Some(reference.outcome.info), candidate.map(|candidate| candidate.outcome.info)]
                .into_iter()
                .flatten()
                .any(|info| info.has_low_precision);
        Self { bounded, has_low_precision, scales: RefCell::default() }
    }

    pub fn is_close(&self, element: &Discrepancy, bounds: &Bounds) -> bool {
        let Discrepancy { expected, actual, scalar, .. } = *element;
        let distance = match bounds {
            _ if scalar.kind == ScalarKind::Float => return self.is_close_float(element),
            Bounds::Float(_) => {
                let scalar = Scalar { kind: ScalarKind::Float, ..scalar };
                return self.is_close_float(&Discrepancy { scalar, ..*element });
            }
            // A short list hides no fault: a wrong value is unlikely to be in it.
            Bounds::Set(_) => return true,
            Bounds::Bits(range) if range.contains(expected) && range.contains(actual) => {
                range.get_field_distance(expected, actual)
            }
            _ => expected.abs_diff(actual),
        };
        let relative = (expected as f64 * self.get_relative_limit(32)) as u64;
        distance <= relative.clamp(INTEGER_LIMIT, MAX_INTEGER_DISTANCE)
    }

    pub fn is_close_float(&self, element: &Discrepancy) -> bool {
        let [expected, actual] =
            [element.expected, element.actual].map(|bits| element.scalar.float(bits));
        let bits = 8 * element.scalar.size;
        let scale = expected.abs().max(self.get_scale(element.resource));
        let limit = (self.get_relative_limit(bits) * scale).max(crate::number::least_normal(bits));
        expected.is_nan() && actual.is_nan()
            || expected.is_finite() && (expected - actual).abs() <= limit
    }

    fn get_relative_limit(&self, bits: u8) -> f64 {
        if self.has_low_precision || bits == 16 {
            LOW_PRECISION_RELATIVE_LIMIT
        } else {
            RELATIVE_LIMIT
        }
    }

    fn get_scale(&self, resource: usize) -> f64 {
        *self.scales.borrow_mut().entry(resource).or_insert_with(|| {
            let entries = self
                .bounded
                .writes
                .get_shadow(resource)
                .into_iter()
                .flat_map(|shadow| shadow.iter());
            let mut magnitudes = Vec::from_iter(entries.filter_map(|bounds| match bounds {
                Bounds::Float(interval) => Some(interval.abs().low).filter(|low| low.is_normal()),
                _ => None,
            }));
            match magnitudes.len() {
                0 => 0.0,
                count => *magnitudes.select_nth_unstable_by(count / 2, f64::total_cmp).1,
            }
        })
    }
}

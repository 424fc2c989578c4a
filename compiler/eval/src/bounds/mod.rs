//! The set of values that a scalar may have in any conforming execution.
//!
//! A float's interval encloses both the real-number result and every result that the API's
//! precision rules allow. A rewrite that is valid over the reals therefore gives an overlapping
//! interval, and disjoint bounds prove a fault. NIR's values have no types, so each representation
//! converts to the others when a value is used as another type.

mod bit_range;
pub mod float_rules;
pub mod integer_rules;
mod interval;
mod real;

use std::sync::Arc;

pub use bit_range::BitRange;
pub use interval::Interval;
pub use real::Real;

use crate::number::mask;

/// The most values that are listed one by one.
pub const MAX_SET_SIZE: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Bounds {
    Exact(u64),
    Float(Interval),
    Bits(BitRange),
    /// Sorted. A list stays exact through hashing, where a range would cover every value.
    Set(Arc<[u64]>),
    Any,
}

/// Computes the bounds of an operation's result from those of its operands.
pub type Rule = Box<dyn Fn(&[Bounds]) -> Bounds + Send + Sync>;

impl Bounds {
    pub fn from_values(mut values: Vec<u64>, width: u8) -> Self {
        values.sort_unstable();
        values.dedup();
        match values[..] {
            [] => Self::Any,
            [only] => Self::Exact(only),
            _ if values.len() <= MAX_SET_SIZE => Self::Set(values.into()),
            _ => BitRange::enclose(&values, width).into(),
        }
    }

    /// `None` if there are over [`MAX_SET_SIZE`] values.
    pub fn list_values(&self) -> Option<Vec<u64>> {
        match self {
            Self::Exact(only) => Some(vec![*only]),
            Self::Set(values) => Some(values.to_vec()),
            Self::Float(interval) => interval.to_bit_range().list_values(),
            Self::Bits(range) => range.list_values(),
            Self::Any => None,
        }
    }

    pub fn to_bit_range(&self, width: u8) -> BitRange {
        match self {
            Self::Exact(only) => BitRange::point(*only, width),
            Self::Float(interval) => interval.to_bit_range().resize(width),
            Self::Bits(range) => range.resize(width),
            Self::Set(values) => BitRange::enclose(values, width),
            Self::Any => BitRange::full(width),
        }
    }

    #[inline(always)]
    pub fn to_interval(&self, bits: u8) -> Interval {
        match self {
            Self::Exact(only) => Interval::from_bits(*only, bits),
            Self::Float(interval) if interval.bits == bits => *interval,
            _ => self.convert_to_interval(bits),
        }
    }

    fn convert_to_interval(&self, bits: u8) -> Interval {
        match self {
            Self::Set(values) => values
                .iter()
                .map(|&value| Interval::from_bits(value, bits))
                .fold(Interval::nan(bits).without_nan(), Interval::join),
            _ => Interval::from_bit_range(self.to_bit_range(bits)),
        }
    }

    pub fn contains(&self, value: u64) -> bool {
        match self {
            Self::Exact(only) => *only == value,
            Self::Float(interval) => interval.contains(value),
            Self::Bits(range) => range.contains(value),
            Self::Set(values) => values.binary_search(&value).is_ok(),
            Self::Any => true,
        }
    }

    /// False only if the two are certain to share no value.
    pub fn overlaps(&self, other: &Self, width: u8) -> bool {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => true,
            (Self::Exact(only), bounds) | (bounds, Self::Exact(only)) => bounds.contains(*only),
            (Self::Float(a), Self::Float(b)) if a.bits == b.bits => a.overlaps(*b),
            (Self::Set(values), bounds) | (bounds, Self::Set(values)) => {
                values.iter().any(|&value| bounds.contains(value))
            }
            _ => self.to_bit_range(width).overlaps(other.to_bit_range(width)),
        }
    }

    pub fn join(&self, other: &Self, width: u8) -> Self {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => Self::Any,
            (Self::Float(interval), bounds) | (bounds, Self::Float(interval)) => {
                interval.join(bounds.to_interval(interval.bits)).into()
            }
            _ => match (self.list_values(), other.list_values()) {
                (Some(a), Some(b)) => Self::from_values([a, b].concat(), width),
                _ => self.to_bit_range(width).join(other.to_bit_range(width)).into(),
            },
        }
    }

    /// The `length` bits from bit `shift` on, of a value of `width` bits.
    pub fn extract(&self, width: u8, shift: u8, length: u8) -> Self {
        let extract = |value: u64| value >> shift & mask(length);
        match self {
            _ if (shift, length) == (0, width) => self.clone(),
            Self::Exact(only) => Self::Exact(extract(*only)),
            Self::Set(values) => {
                Self::from_values(values.iter().map(|&value| extract(value)).collect(), length)
            }
            _ => self.to_bit_range(width).shift_right(shift).resize(length).into(),
        }
    }

    /// Concatenates parts, each given with its shift and length, into a value of `width` bits.
    pub fn concatenate(parts: impl IntoIterator<Item = (Self, u8, u8)>, width: u8) -> Self {
        let mut whole = BitRange::point(0, width);
        for (part, shift, length) in parts {
            if length == width {
                return part;
            }
            whole = whole.add(part.to_bit_range(length).resize(width).shift_left(shift));
        }
        whole.into()
    }
}

impl From<BitRange> for Bounds {
    fn from(range: BitRange) -> Self {
        match range.get_point() {
            Some(only) => Self::Exact(only),
            None if range.is_full() => Self::Any,
            None => Self::Bits(range),
        }
    }
}

impl From<Interval> for Bounds {
    #[inline(always)]
    fn from(interval: Interval) -> Self {
        interval.get_point().map_or(Self::Float(interval), Self::Exact)
    }
}

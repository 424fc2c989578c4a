//! An interval of floats.

use super::{BitRange, Real};
use crate::number::{Rounding, decode, encode, mask};

/// The endpoints are real numbers and need not be representable in `bits` bits. -0.0 is below
/// +0.0. If `low` is above `high`, the value can only be NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    pub may_be_nan: bool,
    pub bits: u8,
}

#[inline(always)]
pub fn total_min(a: f64, b: f64) -> f64 {
    if a < b || a == b && a.is_sign_negative() { a } else { b }
}

#[inline(always)]
pub fn total_max(a: f64, b: f64) -> f64 {
    if a > b || a == b && b.is_sign_negative() { a } else { b }
}

impl Interval {
    #[inline(always)]
    pub fn new(low: f64, high: f64, bits: u8) -> Self {
        Self { low, high, may_be_nan: false, bits }
    }

    pub fn nan(bits: u8) -> Self {
        Self { low: f64::INFINITY, high: f64::NEG_INFINITY, may_be_nan: true, bits }
    }

    pub fn without_nan(self) -> Self {
        Self { may_be_nan: false, ..self }
    }

    #[inline(always)]
    pub fn from_bits(value: u64, bits: u8) -> Self {
        let value = decode(value, bits);
        if value.is_nan() { Self::nan(bits) } else { Self::new(value, value, bits) }
    }

    pub fn from_bit_range(range: BitRange) -> Self {
        let bits = range.width;
        let infinity = encode(f64::INFINITY, bits);
        let (least, greatest) = range.resize(bits.saturating_sub(1)).get_limits(false);
        if least > infinity.into() {
            return Self::nan(bits);
        }
        let [low, high] = [least, greatest].map(|limit| decode(infinity.min(limit as u64), bits));
        let (low, high) = match range.shift_right(bits.saturating_sub(1)).get_point() {
            Some(0) => (low, high),
            Some(_) => (-high, -low),
            None => (-high, high),
        };
        Self { low, high, may_be_nan: greatest > infinity.into(), bits }
    }

    pub fn to_bit_range(self) -> BitRange {
        let bits = self.bits;
        if self.may_be_nan {
            return BitRange::full(bits);
        }
        let [low, high] = [(self.low, Rounding::Down), (self.high, Rounding::Up)]
            .map(|(limit, rounding)| encode(Real::exact(limit).round(bits, rounding), bits));
        if self.low.is_sign_negative() == self.high.is_sign_negative() {
            return BitRange::between(low.min(high).into(), low.max(high).into(), bits);
        }
        let magnitude = mask(bits) >> 1;
        let sign = BitRange::between(0, 1, bits).shift_left(bits.saturating_sub(1));
        BitRange::between(0, (low & magnitude).max(high).into(), bits).add(sign)
    }

    #[inline(always)]
    pub fn get_point(self) -> Option<u64> {
        let is_point = self.low.to_bits() == self.high.to_bits() && !self.may_be_nan;
        is_point.then(|| encode(self.low, self.bits))
    }

    #[inline(always)]
    pub fn is_only_nan(self) -> bool {
        self.low > self.high
    }

    #[inline(always)]
    pub fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    pub fn includes_zero(self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }

    pub fn get_magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    pub fn contains(self, value: u64) -> bool {
        let value = Self::from_bits(value, self.bits);
        if value.may_be_nan { self.may_be_nan } else { self.overlaps(value) }
    }

    /// A NaN that both sides merely might produce is no common value: each side's numbers still
    /// enclose the real-number result.
    pub fn overlaps(self, other: Self) -> bool {
        if self.is_only_nan() || other.is_only_nan() {
            return self.may_be_nan && other.may_be_nan;
        }
        self.low.total_cmp(&other.high).is_le() && other.low.total_cmp(&self.high).is_le()
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            low: total_min(self.low, other.low),
            high: total_max(self.high, other.high),
            may_be_nan: self.may_be_nan || other.may_be_nan,
            bits: self.bits,
        }
    }

    pub fn negate(self) -> Self {
        Self { low: -self.high, high: -self.low, ..self }
    }

    pub fn abs(self) -> Self {
        match self {
            _ if self.is_only_nan() || self.low.is_sign_positive() => self,
            _ if self.high.is_sign_negative() => self.negate(),
            _ => Self { low: 0.0, high: self.get_magnitude(), ..self },
        }
    }

    /// Applies a function that is monotonic on the interval.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        if self.is_only_nan() {
            return self;
        }
        let [a, b] = [self.low, self.high].map(function);
        Self { low: total_min(a, b), high: total_max(a, b), ..self }
    }

    /// Widens each endpoint by its own error bound, and rounds outward.
    pub fn add_error(self, get_error: impl Fn(f64) -> f64) -> Self {
        let widen = |limit: f64, sign: f64, rounding| match limit.is_finite() {
            true => match get_error(limit) {
                0.0 => Real::exact(limit).round(self.bits, rounding),
                error => Real::sum(limit, sign * error).round(self.bits, rounding),
            },
            false => limit,
        };
        Self {
            low: widen(self.low, -1.0, Rounding::Down),
            high: widen(self.high, 1.0, Rounding::Up),
            ..self
        }
    }
}

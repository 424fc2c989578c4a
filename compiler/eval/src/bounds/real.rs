//! A real number, held precisely enough to round it correctly to any float size.

use crate::number::{Rounding, decode, encode_rounded};

#[derive(Clone, Copy)]
pub struct Real {
    /// The nearest `f64`.
    pub nearest: f64,
    /// Has the sign of the real number minus `nearest`.
    error: f64,
}

impl Real {
    #[inline(always)]
    pub fn exact(value: f64) -> Self {
        Self { nearest: value, error: 0.0 }
    }

    pub fn from_integer(value: i128) -> Self {
        let nearest = value as f64;
        Self { nearest, error: (value - nearest as i128) as f64 }
    }

    #[inline(always)]
    pub fn sum(a: f64, b: f64) -> Self {
        let nearest = a + b;
        let part = nearest - a;
        Self { nearest, error: (a - (nearest - part)) + (b - part) }.mark_overflow(a, b)
    }

    #[inline(always)]
    pub fn product(a: f64, b: f64) -> Self {
        let nearest = a * b;
        // Two significands of at most 26 bits have an exact product.
        let is_exact = (a.to_bits() | b.to_bits()).trailing_zeros() >= 27;
        let error = if is_exact { 0.0 } else { a.mul_add(b, -nearest) };
        Self { nearest, error }.mark_overflow(a, b)
    }

    #[inline(always)]
    fn mark_overflow(self, a: f64, b: f64) -> Self {
        match self.nearest.is_finite() {
            true => self,
            false if a.is_finite() && b.is_finite() => Self { error: -self.nearest, ..self },
            false => Self::exact(self.nearest),
        }
    }

    #[inline(always)]
    pub fn round(self, bits: u8, rounding: Rounding) -> f64 {
        let Self { nearest, error } = self;
        let is_down =
            rounding == Rounding::Down || rounding == Rounding::TowardZero && nearest > 0.0;
        let value = match rounding {
            Rounding::NearestEven => nearest,
            _ if is_down && error < 0.0 => nearest.next_down(),
            _ if !is_down && error > 0.0 => nearest.next_up(),
            _ => nearest,
        };
        match (bits, rounding) {
            (32, Rounding::Down | Rounding::Up) => {
                let single = value as f32;
                f64::from(match f64::from(single) {
                    rounded if is_down && rounded > value => single.next_down(),
                    rounded if !is_down && rounded < value => single.next_up(),
                    _ => single,
                })
            }
            (16 | 32, _) => decode(encode_rounded(value, bits, rounding), bits),
            _ => value,
        }
    }
}

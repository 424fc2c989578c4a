//! A scalar of any size, held in the low bits of a `u64` whose other bits are zero.

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    NearestEven,
    TowardZero,
    Up,
    Down,
}

#[inline(always)]
pub fn mask(bits: u8) -> u64 {
    !0 >> (64u32.wrapping_sub(bits.into()) & 63)
}

#[inline(always)]
pub fn signed(value: u64, bits: u8) -> i64 {
    let unused = 64u32.wrapping_sub(bits.into()) & 63;
    (value << unused) as i64 >> unused
}

/// The least and the greatest integer of a type.
pub fn range(bits: u8, is_signed: bool) -> (i128, i128) {
    let greatest = i128::from(mask(bits) >> u8::from(is_signed));
    (if is_signed { -greatest - 1 } else { 0 }, greatest)
}

pub fn integer(value: u64, bits: u8, is_signed: bool) -> i128 {
    if is_signed { signed(value, bits).into() } else { value.into() }
}

#[inline(always)]
pub fn decode(value: u64, bits: u8) -> f64 {
    match bits {
        16 => f16::from_bits(value as u16).to_f64(),
        32 => f32::from_bits(value as u32).into(),
        _ => f64::from_bits(value),
    }
}

#[inline(always)]
pub fn encode(value: f64, bits: u8) -> u64 {
    match bits {
        16 => {
            // Rounding to odd first keeps the second rounding from landing on a false tie.
            let single = value as f32;
            let is_inexact = f64::from(single) != value && single.is_finite();
            let truncated =
                single.to_bits() - u32::from(is_inexact && f64::from(single).abs() > value.abs());
            f16::from_f32(f32::from_bits(truncated | u32::from(is_inexact))).to_bits().into()
        }
        32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Corrects the nearest float to some number, given how it compares with that number.
pub fn round(
    nearest: u64,
    bits: u8,
    excess: Option<std::cmp::Ordering>,
    rounding: Rounding,
) -> u64 {
    let is_negative = signed(nearest, bits) < 0;
    let Some(is_above) = excess.filter(|excess| excess.is_ne()).map(|excess| excess.is_gt()) else {
        return nearest;
    };
    let is_too_large = is_above != is_negative;
    let must_move = match rounding {
        Rounding::NearestEven => false,
        Rounding::TowardZero => is_too_large,
        Rounding::Up => !is_above,
        Rounding::Down => is_above,
    };
    nearest.wrapping_add_signed(i64::from(must_move) * if is_too_large { -1 } else { 1 })
}

pub fn encode_rounded(value: f64, bits: u8, rounding: Rounding) -> u64 {
    let nearest = encode(value, bits);
    round(nearest, bits, decode(nearest, bits).partial_cmp(&value), rounding)
}

/// The distance from one to the next float.
pub fn epsilon(bits: u8) -> f64 {
    match bits {
        16 => f16::EPSILON.into(),
        32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

pub fn least_normal(bits: u8) -> f64 {
    match bits {
        16 => f16::MIN_POSITIVE.into(),
        32 => f32::MIN_POSITIVE.into(),
        _ => f64::MIN_POSITIVE,
    }
}

/// As C's `frexp` gives it.
pub fn exponent(value: f64) -> i32 {
    match value {
        _ if value.is_normal() => (value.to_bits() >> 52 & 0x7ff) as i32 - 1022,
        _ if value.is_subnormal() => exponent(scale(value, 64)) - 64,
        _ => 0,
    }
}

pub fn scale(value: f64, power: i32) -> f64 {
    let power = power.clamp(-2200, 2200);
    [power / 3, power / 3, power - 2 * (power / 3)]
        .iter()
        .fold(value, |value, &part| value * 2f64.powi(part))
}

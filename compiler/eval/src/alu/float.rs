//! The concrete results of operations on floats. Their error bounds are in `bounds::float_rules`.

use super::{Alu, Sizes};
use crate::bounds::Real;
use crate::number::{
    Rounding, decode, encode, encode_rounded, exponent, least_normal, mask, scale,
};

pub fn operation(name: &str, z: Sizes) -> Option<Alu> {
    let bits = z.bits;
    let (magnitude, value) = (mask(bits) >> 1, move |a| decode(a, bits));
    let is_not_finite = move |[a]: [u64; 1]| !value(a).is_finite();
    let truth = |holds: bool| f64::from(u8::from(holds));
    let rounds_to_zero = z.modes.get(bits).rounding == Some(Rounding::TowardZero);
    let truncate = move |result: Real| result.round(bits, Rounding::TowardZero);
    Some(match name {
        "fadd" if rounds_to_zero => z.real(move |[a, b]| truncate(Real::sum(a, b))),
        "fsub" if rounds_to_zero => z.real(move |[a, b]| truncate(Real::sum(a, -b))),
        "fmul" if rounds_to_zero => z.real(move |[a, b]| truncate(Real::product(a, b))),
        "fneg" => z.op(move |[a]| a ^ !magnitude),
        "fabs" => z.op(move |[a]| a & magnitude),
        "fadd" => z.real(|[a, b]| a + b),
        "fsub" => z.real(|[a, b]| a - b),
        "fmul" => z.real(|[a, b]| a * b),
        "fmulz" => z.real(|[a, b]| if a == 0.0 || b == 0.0 { 0.0 } else { a * b }),
        "ffma" | "ffma_weak" if bits == 64 => z.real(|[a, b, c]| a.mul_add(b, c)),
        "ffma" | "ffma_weak" => z.real(|[a, b, c]| sum_to_odd(a * b, c)),
        "fmad" => z.real(move |[a, b, c]| value(encode(a * b, bits)) + c),
        "ffmaz" => {
            z.real(|[a, b, c]| if a == 0.0 || b == 0.0 { 0.0 + c } else { sum_to_odd(a * b, c) })
        }
        "fdiv" => z.real(|[a, b]| a / b),
        "frcp" => z.real(|[a]| 1.0 / a),
        "fsqrt" => z.real(|[a]| a.sqrt()),
        "frsq" => z.real(|[a]| 1.0 / a.sqrt()),
        "fexp2" => z.real(|[a]| a.exp2()),
        "flog2" => z.real(|[a]| a.log2()),
        "fpow" => z
            .real(|[a, b]| a.powf(b))
            .unless(move |[a, b]| value(a) < 0.0 || value(a) == 0.0 && value(b) <= 0.0),
        "fsin" => z.real(|[a]| a.sin()),
        "fcos" => z.real(|[a]| a.cos()),
        "fcanonicalize" => z.real(|[a]| a),
        "ffloor" => z.real(|[a]| a.floor()),
        "fceil" => z.real(|[a]| a.ceil()),
        "ftrunc" => z.real(|[a]| a.trunc()),
        "fround_even" => z.real(|[a]| a.round_ties_even()),
        "ffract" => z.real(|[a]| a - a.floor()),
        "fsign" => z.real(|[a]| {
            if a.is_nan() {
                0.0
            } else if a == 0.0 {
                a
            } else {
                a.signum()
            }
        }),
        "fmin" => z.real(
            |[a, b]| {
                if a == b { f64::from_bits(a.to_bits() | b.to_bits()) } else { a.min(b) }
            },
        ),
        "fmax" => z.real(
            |[a, b]| {
                if a == b { f64::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) }
            },
        ),
        "fsat" => z.real(|[a]| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        "fquantize2f16" => z.real(|[a]| {
            if a.abs() < least_normal(16) { 0f64.copysign(a) } else { decode(encode(a, 16), 16) }
        }),
        "seq" => z.real(move |[a, b]| truth(a == b)),
        "sne" => z.real(move |[a, b]| truth(a != b)),
        "slt" => z.real(move |[a, b]| truth(a < b)),
        "sge" => z.real(move |[a, b]| truth(a >= b)),
        "fcsel" => z.real(|[c, a, b]| if c != 0.0 { a } else { b }),
        "fcsel_ge" => z.real(|[c, a, b]| if c >= 0.0 { a } else { b }),
        "fcsel_gt" => z.real(|[c, a, b]| if c > 0.0 { a } else { b }),
        "frexp_exp" => z.op(move |[a]| exponent(value(a)) as u64).unless(is_not_finite),
        "frexp_sig" => z
            .op(move |[a]| encode(scale(value(a), -exponent(value(a))), bits))
            .unless(is_not_finite),
        "ldexp" => {
            let scaled = move |[a, power]: [u64; 2]| scale(value(a), power as i32);
            // Mesa's versions differ on a result that is too large or too small.
            let is_normal = move |result: f64| {
                result.abs() >= least_normal(bits) && value(encode(result, bits)).is_finite()
            };
            z.op(move |operands| encode(scaled(operands), bits))
                .unless(move |[a, power]| value(a) != 0.0 && !is_normal(scaled([a, power])))
        }
        _ => return None,
    })
}

pub fn predicate(name: &str, z: Sizes) -> Option<Alu> {
    let is_unordered = |a: f64, b: f64| a.is_nan() || b.is_nan();
    Some(match name {
        "feq" => z.compare(|[a, b]| a == b),
        "fneu" => z.compare(|[a, b]| a != b),
        "flt" => z.compare(|[a, b]| a < b),
        "fge" => z.compare(|[a, b]| a >= b),
        "fequ" => z.compare(move |[a, b]| a == b || is_unordered(a, b)),
        "fneo" => z.compare(move |[a, b]| a != b && !is_unordered(a, b)),
        "fltu" => z.compare(move |[a, b]| a < b || is_unordered(a, b)),
        "fgeu" => z.compare(move |[a, b]| a >= b || is_unordered(a, b)),
        "ford" => z.compare(move |[a, b]| !is_unordered(a, b)),
        "funord" => z.compare(move |[a, b]| is_unordered(a, b)),
        "fisnormal" => z.compare(move |[a]| a.is_finite() && a.abs() >= least_normal(z.bits)),
        "fisfinite" => z.compare(|[a]| a.is_finite()),
        _ => return None,
    })
}

impl Sizes {
    /// A double holds the exact result of most operations on smaller floats, so rounding it once
    /// gives theirs.
    pub(super) fn real<const N: usize>(
        self,
        f: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Alu {
        let Self { bits, out, modes, .. } = self;
        let (operand_mode, result_mode) = (modes.get(bits), modes.get(out));
        let alu = if (bits, out) == (32, 32) && !result_mode.changes_results() {
            Alu {
                cost: 2,
                ..self.op(move |operands| encode(f(operands.map(|a| decode(a, 32))), 32))
            }
        } else {
            let rounding = result_mode.rounding.unwrap_or(Rounding::NearestEven);
            let alu = self.op(move |operands| {
                let result =
                    f(operands.map(|a| operand_mode.flush_denormal(decode(a, bits), bits)));
                let rounded = decode(encode_rounded(result, out, rounding), out);
                encode(result_mode.flush_denormal(rounded, out), out)
            });
            Alu { cost: 12, ..alu }
        };
        Alu { is_inexact: bits == out && !result_mode.is_exact, ..alu.on_floats() }
    }

    fn compare<const N: usize>(self, f: impl Fn([f64; N]) -> bool + Send + Sync + 'static) -> Alu {
        let (bits, mode) = (self.bits, self.modes.get(self.bits));
        if bits == 32 && !mode.changes_results() {
            self.test(move |operands| f(operands.map(|a| decode(a, 32))))
        } else {
            self.test(move |operands| {
                f(operands.map(|a| mode.flush_denormal(decode(a, bits), bits)))
            })
        }
    }
}

/// Rounded so that rounding it again to fewer bits is the same as rounding the true sum.
#[inline(always)]
fn sum_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let part = sum - a;
    let error = (a - (sum - part)) + (b - part);
    let is_inexact = error.abs() > 0.0;
    f64::from_bits(
        sum.to_bits().wrapping_sub((is_inexact && (error < 0.0) != (sum < 0.0)).into())
            | u64::from(is_inexact),
    )
}

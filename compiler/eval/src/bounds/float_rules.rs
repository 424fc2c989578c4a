//! Interval rules for float opcodes. The error bounds are those of the Vulkan specification's
//! "Precision of Individual Operations", which include OpenCL's for the same operations.

use nirscope_nir::DenormMode;

use super::interval::{total_max, total_min};
use super::{BitRange, Bounds, Interval, Real, Rule};
use crate::alu::Sizes;
use crate::float_mode::FloatMode;
use crate::number::{Rounding, epsilon, exponent, least_normal, mask, range, scale};

const DIVISION_ULPS: f64 = 2.5;
const RSQ_ULPS: f64 = 2.0;
/// Inherited from `1 / inversesqrt(x)`. An error of 2 ULP can double across a binade.
const SQRT_ULPS: f64 = 2.0 * RSQ_ULPS + DIVISION_ULPS;
/// Above this estimated error, a sine's bounds say nothing useful.
const MAX_SINE_ERROR: f64 = 1.0 / 16.0;

/// The arithmetic of one float size under one instruction's float controls.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    bits: u8,
    mode: FloatMode,
    least_normal: f64,
}

impl Arithmetic {
    pub fn new(bits: u8, mode: FloatMode) -> Self {
        Self { bits, mode, least_normal: least_normal(bits) }
    }

    /// An operand as the operation may see it. `None` if the API then guarantees nothing.
    #[inline(always)]
    fn read(self, operand: &Bounds) -> Option<Interval> {
        let interval = operand.to_interval(self.bits);
        let is_unbounded = matches!(operand, Bounds::Any) || interval.is_only_nan();
        (!is_unbounded || self.mode.preserves_nan).then(|| self.allow_flush(interval))
    }

    /// Extends an interval to zero where its denormals may be flushed.
    #[inline(always)]
    fn allow_flush(self, mut interval: Interval) -> Interval {
        if interval.low >= self.least_normal || interval.high <= -self.least_normal {
            return interval;
        }
        if self.mode.denorms != Some(DenormMode::Preserve) {
            interval.low = total_min(interval.low, 0.0);
            interval.high = total_max(interval.high, -0.0);
        }
        if !self.mode.preserves_signed_zero && interval.includes_zero() {
            interval.low = total_min(interval.low, -0.0);
            interval.high = total_max(interval.high, 0.0);
        }
        interval
    }

    /// The bounds of an operation that selects among its operands, so that infinities pass through.
    #[inline(always)]
    fn write_selected(self, result: Interval) -> Bounds {
        if result.is_only_nan() && !self.mode.preserves_nan {
            return Bounds::Any;
        }
        self.allow_flush(result).into()
    }

    #[inline(always)]
    pub fn write(self, result: Interval) -> Bounds {
        if result.is_finite() || self.mode.preserves_inf || result.is_only_nan() {
            self.write_selected(result)
        } else {
            Bounds::Any
        }
    }

    /// As [`Self::write`], for an operation that must flush its result in flush-to-zero mode.
    #[inline(always)]
    fn write_flushed(self, result: Interval) -> Bounds {
        if self.mode.denorms == Some(DenormMode::FlushToZero) {
            return self.write(result.map(|limit| self.mode.flush_denormal(limit, self.bits)));
        }
        self.write(result)
    }

    /// Encloses each permitted rounding of the real results from `low` to `high`.
    #[inline(always)]
    fn round(self, low: Real, high: Real, may_be_nan: bool) -> Interval {
        let bits = self.bits;
        let (low, high) = match (self.mode.rounding, self.mode.is_exact) {
            (None, false) => (low.round(bits, Rounding::Down), high.round(bits, Rounding::Up)),
            (rounding, true) => {
                let rounding = rounding.unwrap_or(Rounding::NearestEven);
                (low.round(bits, rounding), high.round(bits, rounding))
            }
            // A contracted operation is not rounded at all.
            (Some(rounding), false) => (
                total_min(low.round(bits, rounding), low.round(64, Rounding::Down)),
                total_max(high.round(bits, rounding), high.round(64, Rounding::Up)),
            ),
        };
        Interval { low, high, may_be_nan, bits }
    }

    #[inline(always)]
    fn add(self, a: Interval, b: Interval) -> Interval {
        let (mut low, mut high) = (Real::sum(a.low, b.low), Real::sum(a.high, b.high));
        let mut may_be_nan = a.may_be_nan || b.may_be_nan;
        if !a.is_finite() || !b.is_finite() {
            let is_nan = [low, high].map(|limit| limit.nearest.is_nan());
            if a.is_only_nan() || b.is_only_nan() || is_nan == [true; 2] {
                return Interval::nan(self.bits);
            }
            may_be_nan |= (a.low + b.high).is_nan() || (a.high + b.low).is_nan();
            (low, high) = (if is_nan[0] { high } else { low }, if is_nan[1] { low } else { high });
        }
        self.round(low, high, may_be_nan)
    }

    #[inline(always)]
    fn multiply(self, a: Interval, b: Interval) -> Interval {
        let mut may_be_nan = a.may_be_nan || b.may_be_nan;
        if a.low > 0.0 && b.low > 0.0 && a.is_finite() && b.is_finite() {
            return self.round(
                Real::product(a.low, b.low),
                Real::product(a.high, b.high),
                may_be_nan,
            );
        }
        may_be_nan |= a.includes_zero() && !b.is_finite() || b.includes_zero() && !a.is_finite();
        let products = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)]
            .map(|(a, b)| Real::product(a, b));
        let numbers = products.into_iter().filter(|product| !product.nearest.is_nan());
        let compare = |a: &Real, b: &Real| a.nearest.total_cmp(&b.nearest);
        match (numbers.clone().min_by(compare), numbers.max_by(compare)) {
            (Some(low), Some(high)) if !a.is_only_nan() && !b.is_only_nan() => {
                self.round(low, high, may_be_nan)
            }
            _ => Interval::nan(self.bits),
        }
    }

    /// Drivers may split even an exact `ffma`, so both forms are enclosed.
    #[inline(always)]
    fn multiply_add(self, a: Interval, b: Interval, c: Interval) -> Interval {
        let contracted = Self { mode: FloatMode { is_exact: false, ..self.mode }, ..self };
        self.add(self.allow_flush(contracted.multiply(a, b)), c)
    }

    fn get_ulp(self, value: f64) -> f64 {
        let is_single = self.bits == 64 && !self.mode.has_accurate_fp64;
        let binade = value.abs().max(self.least_normal).to_bits() & f64::INFINITY.to_bits();
        f64::from_bits(binade) * epsilon(if is_single { 32 } else { self.bits })
    }

    fn add_ulps(self, result: Interval, ulps: f64) -> Interval {
        result.add_error(|limit| if limit == 0.0 { 0.0 } else { ulps * self.get_ulp(limit) })
    }

    fn divide(self, a: Interval, b: Interval) -> Option<Interval> {
        if a.is_only_nan() || b.is_only_nan() {
            return Some(Interval::nan(self.bits));
        }
        // The reciprocal of a larger divisor is denormal, and no error bound applies to it.
        let is_large = b.is_finite() && b.get_magnitude() * self.least_normal > 1.0;
        let is_signed = b.low.is_sign_negative() == b.high.is_sign_negative();
        let quotients = [a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high];
        if is_large || !is_signed || quotients.iter().any(|quotient| quotient.is_nan()) {
            return None;
        }
        let result = Interval {
            low: quotients.into_iter().fold(f64::INFINITY, total_min),
            high: quotients.into_iter().fold(f64::NEG_INFINITY, total_max),
            may_be_nan: a.may_be_nan || b.may_be_nan || a.includes_zero() && b.includes_zero(),
            bits: self.bits,
        };
        Some(self.add_ulps(result, DIVISION_ULPS))
    }

    /// The part of an operand on which roots and logarithms are defined.
    fn clamp_to_nonnegative(self, a: Interval) -> Interval {
        match a {
            _ if a.high < 0.0 => Interval::nan(self.bits),
            _ if a.low < 0.0 => Interval { low: -0.0, may_be_nan: true, ..a },
            _ => a,
        }
    }

    fn exp2(self, a: Interval) -> Interval {
        let base_ulps = if self.bits == 16 { 1.0 } else { 3.0 };
        let get_ulps = |result: f64| base_ulps + 2.0 * result.log2().abs();
        let get_error =
            |result| if result == 0.0 { 0.0 } else { get_ulps(result) * self.get_ulp(result) };
        let result = a.map(f64::exp2).add_error(get_error);
        Interval { low: total_max(result.low, 0.0), ..result }
    }

    fn log2(self, a: Interval) -> Interval {
        let absolute = 0.5f64.powi(if self.bits == 16 { 7 } else { 21 });
        let get_error = |result: f64| absolute.max(3.0 * self.get_ulp(result));
        self.clamp_to_nonnegative(a).map(f64::log2).add_error(get_error)
    }

    /// Outside [-pi, pi] the API bounds nothing, and the error of range reduction is estimated.
    fn sine(self, a: Interval, function: fn(f64) -> f64) -> Option<Interval> {
        let reduction = a.get_magnitude() * epsilon(self.bits.min(32));
        let reduction = if is_in_sine_domain(a) { 0.0 } else { 8.0 * reduction };
        let radius = (a.high - a.low) / 2.0;
        // The derivative is at most 1.
        let error = 0.5f64.powi(if self.bits == 16 { 7 } else { 11 }) + reduction + radius;
        let centre = function(a.low + radius);
        (error <= MAX_SINE_ERROR)
            .then(|| Interval { low: centre, high: centre, ..a }.add_error(|_| error))
    }

    fn select_extreme(self, a: Interval, b: Interval, select: fn(f64, f64) -> f64) -> Interval {
        let both = match a.is_only_nan() || b.is_only_nan() {
            true => Interval::nan(self.bits).without_nan(),
            false => Interval::new(select(a.low, b.low), select(a.high, b.high), self.bits),
        };
        let result = if a.may_be_nan { both.join(b) } else { both };
        let result = if b.may_be_nan { result.join(a) } else { result };
        let may_be_nan = match self.mode.preserves_nan {
            true => a.may_be_nan && b.may_be_nan,
            false => a.may_be_nan || b.may_be_nan,
        };
        // minNum may return either of two zeros.
        let has_both_zeros = a.includes_zero() && b.includes_zero() && result.includes_zero();
        let zeros = Interval::new(-0.0, 0.0, self.bits);
        Interval { may_be_nan, ..if has_both_zeros { result.join(zeros) } else { result } }
    }

    /// For a function that maps NaN to zero.
    fn replace_nan(self, result: Interval) -> Interval {
        let zero = Interval::new(-0.0, 0.0, self.bits);
        let result = if result.may_be_nan { result.join(zero) } else { result };
        Interval { may_be_nan: result.may_be_nan && !self.mode.preserves_nan, ..result }
    }

    fn rule<const N: usize>(
        self,
        function: impl Fn(Self, [Interval; N]) -> Option<Bounds> + Send + Sync + 'static,
    ) -> Rule {
        Box::new(move |operands| {
            let mut intervals = [Interval::nan(self.bits); N];
            for (interval, operand) in intervals.iter_mut().zip(operands) {
                let Some(read) = self.read(operand) else { return Bounds::Any };
                *interval = read;
            }
            function(self, intervals).unwrap_or(Bounds::Any)
        })
    }

    fn monotonic_rule(self, function: fn(f64) -> f64) -> Rule {
        self.rule(move |math, [a]| Some(math.write(a.map(function))))
    }
}

pub fn is_in_sine_domain(argument: Interval) -> bool {
    argument.get_magnitude() <= std::f32::consts::PI.into()
}

pub fn find_rule(name: &str, sizes: Sizes) -> Option<Rule> {
    let (bits, math) = (sizes.bits, Arithmetic::new(sizes.bits, sizes.modes.get(sizes.bits)));
    Some(match name {
        "fneg" => math.rule(|math, [a]| Some(math.write_selected(a.negate()))),
        "fabs" => math.rule(|math, [a]| Some(math.write_selected(a.abs()))),
        "fcanonicalize" => math.rule(|math, [a]| Some(math.write_flushed(a))),
        "fadd" => math.rule(|math, [a, b]| Some(math.write_flushed(math.add(a, b)))),
        "fsub" => math.rule(|math, [a, b]| Some(math.write_flushed(math.add(a, b.negate())))),
        "fmul" => math.rule(|math, [a, b]| Some(math.write_flushed(math.multiply(a, b)))),
        "ffma" | "ffma_weak" | "fmad" => {
            math.rule(|math, [a, b, c]| Some(math.write_flushed(math.multiply_add(a, b, c))))
        }
        "fmulz" | "ffmaz" => {
            let multiply = find_rule(name.trim_end_matches('z'), sizes)?;
            let zero = Interval::new(0.0, 0.0, bits);
            Box::new(move |operands| {
                let factors =
                    [0, 1].map(|index| math.allow_flush(operands[index].to_interval(bits)));
                let has_zero = factors.iter().any(|factor| factor.includes_zero());
                let addend = operands.get(2).map_or(zero, |addend| addend.to_interval(bits));
                let product = multiply(operands);
                if has_zero {
                    product.join(&math.write(math.add(zero, addend)), bits)
                } else {
                    product
                }
            })
        }
        "fdiv" => math.rule(|math, [a, b]| Some(math.write(math.divide(a, b)?))),
        "frcp" => math.rule(move |math, [a]| {
            Some(math.write(math.divide(Interval::new(1.0, 1.0, bits), a)?))
        }),
        "fsqrt" => math.rule(|math, [a]| {
            let root = math.add_ulps(math.clamp_to_nonnegative(a).map(f64::sqrt), SQRT_ULPS);
            // The root of a negative number is undefined. Hardware gives NaN, zero or the root of
            // the magnitude.
            let may_be_negative = a.low < 0.0 && !root.is_only_nan() && !math.mode.preserves_nan;
            let mirrored = || math.add_ulps(a.abs().map(f64::sqrt), SQRT_ULPS);
            Some(math.write(if may_be_negative { root.join(mirrored()) } else { root }))
        }),
        "frsq" => math.rule(|math, [a]| {
            let root = math.clamp_to_nonnegative(a).map(|value| 1.0 / value.sqrt());
            (!a.includes_zero()).then(|| math.write(math.add_ulps(root, RSQ_ULPS)))
        }),
        "fexp2" => math.rule(|math, [a]| Some(math.write(math.exp2(a)))),
        "flog2" => math.rule(|math, [a]| Some(math.write(math.log2(a)))),
        "fpow" => math.rule(|math, [a, b]| {
            let math = Arithmetic { mode: FloatMode { is_exact: false, ..math.mode }, ..math };
            let is_defined = a.low > 0.0 || a.high >= 0.0 && b.low > 0.0;
            is_defined.then(|| math.write(math.exp2(math.multiply(math.log2(a), b))))
        }),
        "fsin" => math
            .rule(|math, [a]| Some(math.write(math.sine(a, f64::sin).filter(|_| a.is_finite())?))),
        "fcos" => math
            .rule(|math, [a]| Some(math.write(math.sine(a, f64::cos).filter(|_| a.is_finite())?))),
        "ffloor" => math.monotonic_rule(f64::floor),
        "fceil" => math.monotonic_rule(f64::ceil),
        "ftrunc" => math.monotonic_rule(f64::trunc),
        "fround_even" => math.monotonic_rule(f64::round_ties_even),
        "ffract" => math.rule(move |math, [a]| {
            let floor = a.map(|limit| -limit.floor());
            let fraction = match floor.low == floor.high {
                // Hardware clamps a fraction that rounds up to 1.
                true => Arithmetic::new(bits, FloatMode::default()).add(a, floor),
                false => Interval { low: -0.0, high: 1.0, ..a },
            };
            a.is_finite().then(|| math.write(fraction))
        }),
        "fsign" => math.rule(|math, [a]| {
            let sign = a.map(|limit| if limit == 0.0 { limit } else { limit.signum() });
            (!a.may_be_nan).then(|| math.write(sign))
        }),
        "fmin" => math
            .rule(|math, [a, b]| Some(math.write_selected(math.select_extreme(a, b, total_min)))),
        "fmax" => math
            .rule(|math, [a, b]| Some(math.write_selected(math.select_extreme(a, b, total_max)))),
        "fsat" => math.rule(|math, [a]| {
            let clamped = a.map(|limit| if limit > 0.0 { limit.min(1.0) } else { 0.0 });
            Some(math.write(math.replace_nan(clamped)))
        }),
        "fquantize2f16" => math.rule(move |math, [a]| {
            let half = Arithmetic::new(16, FloatMode { denorms: None, ..math.mode });
            let rounded = Interval { bits: 16, ..a }.add_error(|_| 0.0);
            Some(math.write_selected(Interval { bits, ..half.allow_flush(rounded) }))
        }),
        "frexp_exp" => math.rule(move |_, [a]| {
            let [least, greatest] = [a.abs().low, a.abs().high].map(|limit| exponent(limit).into());
            let is_defined = a.is_finite() && !a.may_be_nan;
            let is_monotonic = !a.includes_zero() || a.get_magnitude() == 0.0;
            (is_defined && is_monotonic)
                .then(|| BitRange::between(least, greatest, sizes.out).into())
        }),
        "frexp_sig" => math.rule(|math, [a]| {
            let is_monotonic = !a.includes_zero() || a.get_magnitude() == 0.0;
            (a.is_finite() && is_monotonic && exponent(a.low) == exponent(a.high))
                .then(|| math.write(a.map(|limit| scale(limit, -exponent(limit)))))
        }),
        "ldexp" => Box::new(move |operands| {
            let (least, greatest) = operands[1].to_bit_range(32).get_limits(true);
            math.read(&operands[0]).map_or(Bounds::Any, |a| {
                let [first, last] =
                    [least, greatest].map(|power| a.map(|limit| scale(limit, power as i32)));
                math.write(first.join(last).add_error(|_| 0.0))
            })
        }),
        _ => {
            return find_predicate_rule(
                name.trim_end_matches(|c: char| c.is_ascii_digit()),
                math,
                sizes.out,
            );
        }
    })
}

/// The relations that two floats can have, as a set.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn get_relations(a: Interval, b: Interval) -> u8 {
    let has_numbers = !a.is_only_nan() && !b.is_only_nan();
    u8::from(has_numbers && a.low < b.high) * LESS
        + u8::from(has_numbers && a.low <= b.high && b.low <= a.high) * EQUAL
        + u8::from(has_numbers && a.high > b.low) * GREATER
        + u8::from(a.may_be_nan || b.may_be_nan) * UNORDERED
}

pub fn make_boolean(may_be_false: bool, may_be_true: bool, bits: u8) -> Bounds {
    match (may_be_false, may_be_true) {
        (true, false) => Bounds::Exact(0),
        (false, true) => Bounds::Exact(mask(bits)),
        _ => Bounds::Bits(BitRange::between(-1, 0, bits)),
    }
}

fn find_predicate_rule(name: &str, math: Arithmetic, out: u8) -> Option<Rule> {
    let accepted = match name {
        "feq" => EQUAL,
        "fneu" => LESS | GREATER | UNORDERED,
        "flt" => LESS,
        "fge" => EQUAL | GREATER,
        "fequ" => EQUAL | UNORDERED,
        "fneo" => LESS | GREATER,
        "fltu" => LESS | UNORDERED,
        "fgeu" => EQUAL | GREATER | UNORDERED,
        "ford" => LESS | EQUAL | GREATER,
        "funord" => UNORDERED,
        "fisfinite" | "fisnormal" => {
            let least = if name == "fisnormal" { math.least_normal } else { 0.0 };
            return Some(math.rule(move |_, [a]| {
                let magnitude = a.abs();
                let may_be_false = a.may_be_nan || !a.is_finite() || magnitude.low < least;
                let may_be_true = magnitude.low.is_finite() && magnitude.high >= least;
                Some(make_boolean(may_be_false, may_be_true, out))
            }));
        }
        _ => return None,
    };
    Some(math.rule(move |math, [a, b]| {
        let relations = get_relations(a, b);
        // A driver that need not preserve NaN may invert a comparison.
        let is_open = relations & UNORDERED != 0 && !math.mode.preserves_nan;
        Some(make_boolean(
            is_open || relations & !accepted != 0,
            is_open || relations & accepted != 0,
            out,
        ))
    }))
}

/// The arithmetic of a conversion's result. With a rounding mode the result is one value.
fn get_conversion_arithmetic(sizes: Sizes, rounding: Option<Rounding>) -> Arithmetic {
    let mode = sizes.modes.get(sizes.out);
    let rounding = rounding.or(mode.rounding);
    Arithmetic::new(sizes.out, FloatMode { rounding, is_exact: rounding.is_some(), ..mode })
}

pub fn make_float_to_float_rule(sizes: Sizes, rounding: Option<Rounding>) -> Rule {
    let result = get_conversion_arithmetic(sizes, rounding);
    Arithmetic::new(sizes.bits, sizes.modes.get(sizes.bits)).rule(move |_, [a]| {
        let rounded = result.round(Real::exact(a.low), Real::exact(a.high), a.may_be_nan);
        // An infinite operand is no overflow.
        Some(if a.is_finite() {
            result.write_flushed(rounded)
        } else {
            result.write_selected(rounded)
        })
    })
}

pub fn make_integer_to_float_rule(
    sizes: Sizes,
    is_signed: bool,
    rounding: Option<Rounding>,
) -> Rule {
    let mut result = get_conversion_arithmetic(sizes, rounding);
    result.mode.preserves_signed_zero = true;
    Box::new(move |operands| {
        let (least, greatest) = operands[0].to_bit_range(sizes.bits).get_limits(is_signed);
        result.write(result.round(Real::from_integer(least), Real::from_integer(greatest), false))
    })
}

/// `round` is the conversion's monotonic map to whole numbers.
pub fn make_float_to_integer_rule(
    sizes: Sizes,
    is_signed: bool,
    saturates: bool,
    round: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Rule {
    let (least, greatest) = range(sizes.out, is_signed);
    Arithmetic::new(sizes.bits, sizes.modes.get(sizes.bits)).rule(move |_, [a]| {
        let [low, high] = [a.low, a.high].map(|limit| round(limit) as i128);
        // A NaN's conversion is unspecified, but the numbers that the operand may be are bounded.
        let is_defined = !a.is_only_nan() && (saturates || least <= low && high <= greatest);
        let [low, high] = [low, high].map(|limit| limit.clamp(least, greatest));
        (is_defined && !a.may_be_nan).then(|| BitRange::between(low, high, sizes.out).into())
    })
}

/// The bounds of `round(clamp(value) * greatest)`. `slack` is how far from the product the result
/// may be: 0.5 for rounding to nearest, and 1 if either neighbour is allowed.
pub fn bound_normalized(value: Interval, bits: u8, is_signed: bool, slack: f64) -> Bounds {
    if value.may_be_nan {
        return Bounds::Any;
    }
    let (least, greatest) = (if is_signed { -1.0 } else { 0.0 }, range(bits, is_signed).1 as f64);
    let scaled = Interval { bits: 32, ..value.map(|limit| limit.clamp(least, 1.0) * greatest) };
    let scaled = scaled.add_error(|_| 0.0);
    let (low, high) = match slack < 1.0 {
        true => ((scaled.low - slack).ceil(), (scaled.high + slack).floor()),
        false => ((scaled.low - slack + 1.0).floor(), (scaled.high + slack - 1.0).ceil()),
    };
    BitRange::between(low.max(least * greatest) as i128, high.min(greatest) as i128, bits).into()
}

/// The bounds of a 32-bit float that is an integer from `least` to `greatest`, divided by the
/// largest integer of its type.
pub fn bound_fraction((least, greatest): (i128, i128), bits: u8, is_signed: bool) -> Interval {
    let math = Arithmetic::new(32, FloatMode::default());
    let fraction = Interval::new(least as f64, greatest as f64, 32)
        .map(|limit| (limit / range(bits, is_signed).1 as f64).max(-1.0));
    // Zero and one convert exactly.
    fraction.add_error(
        |limit| if limit.fract() == 0.0 { 0.0 } else { DIVISION_ULPS * math.get_ulp(limit) },
    )
}

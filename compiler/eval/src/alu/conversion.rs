//! From one kind of number to another, and small floats in and out of words.

use super::{Alu, Sizes};
use crate::bounds::{Rule, float_rules, integer_rules};
use crate::number::{
    Rounding, decode, encode, encode_rounded, integer, mask, range, round, signed,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Float,
    Signed,
    Unsigned,
    Bool,
}

use Number::{Bool, Float, Signed};

/// `f2i32`, `f2f16_rtz`, and the parts that packing is made of.
pub fn operation(name: &str, z: Sizes) -> Option<Alu> {
    let Sizes { bits, out, .. } = z;
    let greatest = |size: u8, is_signed| range(size, is_signed).1 as f32;
    if let Some(kind) = name.strip_prefix("float_to_") {
        let least = if kind == "snorm" { -1.0 } else { 0.0 };
        let greatest = greatest(out, kind == "snorm");
        let alu = z.op(move |[a]| {
            ((decode(a, bits) as f32).clamp(least, 1.0) * greatest).round_ties_even() as i64 as u64
        });
        let is_signed = kind == "snorm";
        let rule: Rule = Box::new(move |operands| {
            float_rules::bound_normalized(operands[0].to_interval(bits), out, is_signed, 0.5)
        });
        return Some(
            alu.unless(move |[a]| decode(a, bits).is_nan()).with_rule(|| Some(rule)).on_floats(),
        );
    } else if let Some(kind) = name.strip_suffix("_to_float") {
        let (is_signed, greatest) = (kind == "snorm", greatest(bits, kind == "snorm"));
        let alu = z.op(move |[a]| {
            encode((integer(a, bits, is_signed) as f64 / f64::from(greatest)).max(-1.0), 32)
        });
        let rule: Rule = Box::new(move |operands| {
            let limits = operands[0].to_bit_range(bits).get_limits(is_signed);
            float_rules::bound_fraction(limits, bits, is_signed).into()
        });
        return Some(alu.with_rule(|| Some(rule)).on_floats());
    } else if let Some(name) = name.strip_suffix("mp").filter(|name| name.ends_with("2f")) {
        // A driver may keep the full precision of a `RelaxedPrecision` value.
        return operation(name, Sizes { modes: z.modes.without_shader_modes(), ..z });
    }

    let number = |letter| match letter {
        &b'f' => Some(Float),
        b'i' => Some(Signed),
        b'u' => Some(Number::Unsigned),
        b'b' => Some(Bool),
        _ => None,
    };
    let [from, b'2', to, rest @ ..] = name.as_bytes() else { return None };
    let rounding = match str::from_utf8(rest).ok()?.trim_start_matches(|c: char| c.is_ascii_digit())
    {
        "" | "mp" | "_sat" => None,
        "_rtne" => Some(Rounding::NearestEven),
        "_rtz" => Some(Rounding::TowardZero),
        "_ru" => Some(Rounding::Up),
        "_rd" => Some(Rounding::Down),
        _ => return None,
    };
    Some(convert(number(from)?, number(to)?, rounding, name.ends_with("_sat"), z))
}

pub fn convert(
    from: Number,
    to: Number,
    rounding: Option<Rounding>,
    saturates: bool,
    z: Sizes,
) -> Alu {
    let Sizes { bits, out, .. } = z;
    let (least, greatest) = range(out, to == Signed);
    let alu = match (from, to, rounding) {
        (Float, Bool, _) => z.test(move |[a]| decode(a, bits) != 0.0),
        (_, Bool, _) => z.test(|[a]| a != 0).handling(super::Handling::Moves),
        (Bool, Float, _) => z.op(move |[a]| encode(u8::from(a != 0).into(), out)),
        (Bool, ..) => z.moving(|[a]| (a != 0).into()),
        (Float, Float, None) => z.real(|[a]| a),
        (Float, Float, Some(rounding)) => z.op(move |[a]| {
            let operand = z.modes.get(bits).flush_denormal(decode(a, bits), bits);
            let rounded = decode(encode_rounded(operand, out, rounding), out);
            encode(z.modes.get(out).flush_denormal(rounded, out), out)
        }),
        (Float, ..) => {
            let whole = move |a| round_to_integer(decode(a, bits), rounding);
            let alu = match to == Signed {
                true => {
                    z.op(move |[a]| (whole(a) as i64).clamp(least as i64, greatest as i64) as u64)
                }
                false => z.op(move |[a]| (whole(a) as u64).min(greatest as u64)),
            };
            let fits = move |value: f64| {
                (value > (least - 1) as f64 || value == least as f64)
                    && value < (greatest + 1) as f64
            };
            if saturates { alu } else { alu.unless(move |[a]| !fits(whole(a))) }
        }
        (_, Float, None) if bits <= 32 && !z.modes.get(out).changes_results() => {
            z.op(move |[a]| {
                encode(if from == Signed { signed(a, bits) } else { a as i64 } as f64, out)
            })
        }
        (_, Float, _) => z.op(move |[a]| {
            let value = integer(a, bits, from == Signed);
            let nearest =
                if out == 32 { (value as f32).to_bits().into() } else { encode(value as f64, out) };
            round(
                nearest,
                out,
                Some((decode(nearest, out) as i128).cmp(&value)),
                rounding.or(z.modes.get(out).rounding).unwrap_or(Rounding::NearestEven),
            )
        }),
        _ if saturates => {
            z.op(move |[a]| integer(a, bits, from == Signed).clamp(least, greatest) as u64)
        }
        (Signed, ..) => z.moving(move |[a]| signed(a, bits) as u64),
        _ => z.moving(move |[a]| a & mask(bits)),
    };
    let is_float = to == Float && from != Bool;
    let alu = alu.with_rule(|| match (from, to) {
        (Bool, _) | (_, Bool) => None,
        (Float, Float) => Some(float_rules::make_float_to_float_rule(z, rounding)),
        (Float, _) => Some(float_rules::make_float_to_integer_rule(
            z,
            to == Signed,
            saturates,
            move |value| round_to_integer(value, rounding),
        )),
        (_, Float) => Some(float_rules::make_integer_to_float_rule(z, from == Signed, rounding)),
        _ => Some(integer_rules::make_rule([bits], move |[a]| {
            let (low, high) = a.get_limits(from == Signed);
            (!saturates || least <= low && high <= greatest).then(|| a.extend(out, from == Signed))
        })),
    });
    Alu { is_float, ..alu }
}

/// Without a rounding mode the value is returned as it is, for the cast to truncate.
fn round_to_integer(value: f64, rounding: Option<Rounding>) -> f64 {
    match rounding {
        Some(Rounding::NearestEven) => value.round_ties_even(),
        Some(Rounding::Up) => value.ceil(),
        Some(Rounding::Down) => value.floor(),
        _ => value,
    }
}

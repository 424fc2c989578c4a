//! Range rules for integer opcodes. An opcode with no rule is evaluated on each possible operand.

use super::float_rules::make_boolean;
use super::{BitRange, Bounds, Rule};
use crate::alu::Sizes;

type Limits = (i128, i128);

pub fn make_rule<const N: usize>(
    widths: [u8; N],
    function: impl Fn([BitRange; N]) -> Option<BitRange> + Send + Sync + 'static,
) -> Rule {
    Box::new(move |operands| {
        let ranges = std::array::from_fn(|index| operands[index].to_bit_range(widths[index]));
        function(ranges).map_or(Bounds::Any, Bounds::from)
    })
}

/// Whether an opcode's rule covers many more values than the opcode can produce.
pub fn is_imprecise(name: &str) -> bool {
    matches!(name, "imul" | "amul" | "iand" | "ior" | "ixor" | "umod")
}

pub fn find_rule(name: &str, Sizes { bits, out, .. }: Sizes) -> Option<Rule> {
    let get_shift = move |count: BitRange| Some(count.get_point()? as u8 & bits.wrapping_sub(1));
    // For a function that does not decrease in either operand.
    let monotonic = |is_signed, function: fn(i128, i128) -> i128| {
        make_rule([bits; 2], move |ranges| {
            let [a, b] = ranges.map(|range| range.get_limits(is_signed));
            Some(BitRange::between(function(a.0, b.0), function(a.1, b.1), bits))
        })
    };
    let compare = |is_signed, function: fn(Limits, Limits) -> [bool; 2]| -> Rule {
        Box::new(move |operands| {
            let [a, b] =
                [0, 1].map(|index| operands[index].to_bit_range(bits).get_limits(is_signed));
            let [may_be_false, may_be_true] = function(a, b);
            make_boolean(may_be_false, may_be_true, out)
        })
    };
    let extract = |length: u8, is_signed| {
        make_rule([bits; 2], move |[a, index]| {
            let shift = u8::try_from(index.get_point()?.checked_mul(length.into())?).ok()?;
            Some(a.shift_right(shift).resize(length).extend(bits, is_signed))
        })
    };
    Some(match name {
        "iadd" => make_rule([bits; 2], |[a, b]| Some(a.add(b))),
        "iadd3" => make_rule([bits; 3], |[a, b, c]| Some(a.add(b).add(c))),
        "isub" => make_rule([bits; 2], |[a, b]| Some(a.add(b.negate()))),
        "ineg" => make_rule([bits], |[a]| Some(a.negate())),
        "inot" => make_rule([bits], |[a]| Some(a.invert())),
        "iabs" => make_rule([bits], move |[a]| {
            let (least, greatest) = a.get_limits(true);
            Some(BitRange::between(least.max(-greatest).max(0), greatest.max(-least), bits))
        }),
        "imul" | "amul" => {
            make_rule([bits; 2], move |[a, b]| match (a.get_point(), b.get_point()) {
                (_, Some(factor)) => Some(a.multiply(factor)),
                (Some(factor), _) => Some(b.multiply(factor)),
                _ => {
                    let [a, b] = [a, b].map(|range| range.get_limits(true));
                    let products = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
                    Some(BitRange::between(*products.iter().min()?, *products.iter().max()?, bits))
                }
            })
        }
        "udiv" | "idiv" => {
            let is_signed = name == "idiv";
            make_rule([bits; 2], move |ranges| {
                let [a, b] = ranges.map(|range| range.get_limits(is_signed));
                (b.0 > 0).then(|| {
                    BitRange::between((a.0 / b.0).min(a.0 / b.1), (a.1 / b.0).max(a.1 / b.1), bits)
                })
            })
        }
        "umod" => make_rule([bits; 2], move |[a, b]| {
            let divisor = i128::from(b.get_point().filter(|&divisor| divisor != 0)?);
            Some(match a.get_limits(false) {
                (least, greatest) if least / divisor == greatest / divisor => {
                    BitRange::between(least % divisor, greatest % divisor, bits)
                }
                _ => BitRange::between(0, divisor - 1, bits),
            })
        }),
        "imin" => monotonic(true, i128::min),
        "imax" => monotonic(true, i128::max),
        "umin" => monotonic(false, i128::min),
        "umax" => monotonic(false, i128::max),
        "iand" => make_rule([bits; 2], |[a, b]| Some(a.and(b))),
        "ior" => make_rule([bits; 2], |[a, b]| Some(a.or(b))),
        "ixor" => make_rule([bits; 2], |[a, b]| Some(a.xor(b))),
        "bitfield_select" => {
            make_rule([bits; 3], |[select, a, b]| Some(select.and(a).or(select.invert().and(b))))
        }
        "ishl" => make_rule([bits, 32], move |[a, count]| Some(a.shift_left(get_shift(count)?))),
        "ushr" => make_rule([bits, 32], move |[a, count]| Some(a.shift_right(get_shift(count)?))),
        "ishr" => make_rule([bits, 32], move |[a, count]| {
            let shift = get_shift(count)?;
            Some(a.shift_right(shift).resize(bits - shift).extend(bits, true))
        }),
        "extract_u8" => extract(8, false),
        "extract_i8" => extract(8, true),
        "extract_u16" => extract(16, false),
        "extract_i16" => extract(16, true),
        "ubitfield_extract" | "ibitfield_extract" => {
            let is_signed = name.starts_with('i');
            make_rule([bits, 32, 32], move |[a, offset, count]| {
                let (offset, count) = (offset.get_point()?, count.get_point()?);
                (count > 0 && offset + count <= bits.into()).then(|| {
                    a.shift_right(offset as u8).resize(count as u8).extend(bits, is_signed)
                })
            })
        }
        "bitfield_insert" => {
            make_rule([bits, bits, 32, 32], move |[base, field, offset, count]| {
                let (offset, count) = (offset.get_point()?, count.get_point()?);
                (count > 0 && offset + count <= bits.into()).then(|| {
                    let kept = BitRange::point(!(crate::number::mask(count as u8) << offset), bits);
                    base.and(kept)
                        .add(field.resize(count as u8).resize(bits).shift_left(offset as u8))
                })
            })
        }
        _ => match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "ult" => compare(false, |a, b| [a.1 >= b.0, a.0 < b.1]),
            "ilt" => compare(true, |a, b| [a.1 >= b.0, a.0 < b.1]),
            "uge" => compare(false, |a, b| [a.0 < b.1, a.1 >= b.0]),
            "ige" => compare(true, |a, b| [a.0 < b.1, a.1 >= b.0]),
            name @ ("ieq" | "ine") => {
                let is_equality = name == "ieq";
                Box::new(move |operands| {
                    let may_be_equal = operands[0].overlaps(&operands[1], bits);
                    let may_differ =
                        !matches!(operands, [Bounds::Exact(a), Bounds::Exact(b)] if a == b);
                    match is_equality {
                        true => make_boolean(may_differ, may_be_equal, out),
                        false => make_boolean(may_be_equal, may_differ, out),
                    }
                })
            }
            _ => return None,
        },
    })
}

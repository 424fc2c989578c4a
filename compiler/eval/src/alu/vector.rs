//! Takes an ALU instruction apart into operations on scalars.

use nirscope_nir::{AluInfo, Shape};

use crate::bounds::{Bounds, Rule};
use crate::builder::Builder;
use crate::number::{encode, mask};
use crate::program::{Slot, Slots};
use crate::{Error, Result};

/// `operands` have their swizzles applied, and `bits` is the size of those that may have any.
pub fn lower(
    builder: &mut Builder,
    info: &AluInfo,
    operands: &[Slots],
    bits: u8,
    result: Shape,
) -> Result<Slots> {
    let (name, count) = (info.name.as_str(), usize::from(result.components));
    let flat = Slots::from_iter(operands.iter().flatten().copied());
    let each = |component: usize| {
        operands
            .iter()
            .map(|operand| operand.get(component).copied().ok_or(Error::Invalid))
            .collect::<Result<Slots>>()
    };
    if name.contains("pack_") {
        builder.modes = builder.modes.without_shader_modes();
    } else if info.output_size != 0 || matches!(name, "flrp" | "fmod" | "frem") {
        builder.modes = builder.modes.without_exactness();
    }
    builder.info.has_relaxed_precision |= name.ends_with("mp");
    let one = |slot: Slot| smallvec::from_elem(slot, count);
    if name == "mov" || name.strip_prefix("vec").is_some_and(|size| size.parse::<u8>().is_ok()) {
        Ok(flat)
    } else if let Some(packing) = name.strip_prefix("unpack_") {
        let parts = flat.iter().map(|&word| {
            unpack(builder, packing, (word, bits), result).map_err(|why| why.naming(name))
        });
        Ok(parts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    } else if let Some(packing) = name.strip_prefix("pack_") {
        let parts = if info.output_size == 0 {
            (0..count).map(each).collect::<Result<_>>()?
        } else {
            vec![flat]
        };
        parts
            .iter()
            .map(|parts| {
                pack(builder, packing, parts, bits, result.bits).map_err(|why| why.naming(name))
            })
            .collect()
    } else if info.output_size == 0 {
        (0..count)
            .map(|component| composite(builder, name, bits, result.bits, &each(component)?))
            .collect()
    } else {
        let columns = (0..operands.first().map_or(0, Slots::len)).map(each);
        reduce(builder, name, bits, result.bits, columns, &flat).map(one)
    }
}

/// Those that are several roundings, and not one.
fn composite(b: &mut Builder, name: &str, bits: u8, out: u8, ins: &[Slot]) -> Result<Slot> {
    let one = b.constant(encode(1.0, bits));
    let mut op = |name: &str, ins: &[Slot]| b.scalar(name, bits, out, ins);
    match (name, ins) {
        ("flrp", &[from, to, share]) => {
            let rest = op("fsub", &[one, share])?;
            let parts = [op("fmul", &[from, rest])?, op("fmul", &[to, share])?];
            op("fadd", &parts)
        }
        ("fmod" | "frem", &[dividend, divisor]) => {
            let quotient = op("fdiv", ins)?;
            let whole = op(if name == "fmod" { "ffloor" } else { "ftrunc" }, &[quotient])?;
            let product = op("fmul", &[divisor, whole])?;
            op("fsub", &[dividend, product])
        }
        _ => op(name, ins),
    }
}

fn reduce(
    b: &mut Builder,
    name: &str,
    bits: u8,
    out: u8,
    columns: impl Iterator<Item = Result<Slots>>,
    flat: &[Slot],
) -> Result<Slot> {
    let bare = name.replace(|c: char| c.is_ascii_digit(), "");
    let (first, then) = match bare.trim_end_matches("_replicated") {
        "fdot" | "fdph" => ("fmul", "fadd"),
        "fsum" => ("", "fadd"),
        "ball_iequal" => ("ieq", "iand"),
        "ball_fequal" => ("feq", "iand"),
        "bany_inequal" => ("ine", "ior"),
        "bany_fnequal" => ("fneu", "ior"),
        _ => return Err(Error::Unsupported(name.into())),
    };
    let term = |column: Result<Slots>| {
        if first.is_empty() { Ok(column?[0]) } else { b.scalar(first, bits, out, &column?) }
    };
    let mut terms = columns.map(term).collect::<Result<Slots>>()?;
    // Mesa adds from the last one back.
    if bare.starts_with("fdot") {
        terms.reverse();
    }
    terms.extend(flat.last().copied().filter(|_| bare.starts_with("fdph")));
    let (&start, rest) = terms.split_first().ok_or(Error::Invalid)?;
    rest.iter().try_fold(start, |sum, &term| b.scalar(then, out, out, &[sum, term]))
}

/// `half_2x16_split` gives `half`, 16 and `_split`.
fn parse(packing: &str) -> Result<(&str, u8, &str)> {
    let parsed = || {
        let (kind, rest) = packing.split_once('_')?;
        let (shape, _) = rest.split_once('_').unwrap_or((rest, ""));
        Some((
            kind,
            shape.split_once('x')?.1.parse().ok().filter(|size| [8, 16, 32].contains(size))?,
            &rest[shape.len()..],
        ))
    };
    parsed().ok_or_else(|| Error::Unsupported(packing.into()))
}

fn pack(b: &mut Builder, packing: &str, parts: &[Slot], bits: u8, out: u8) -> Result<Slot> {
    let (kind, size, manner) = match packing {
        "uvec2_to_uint" => ("32", 16, ""),
        "uvec4_to_uint" => ("bytes", 8, ""),
        _ => parse(packing)?,
    };
    let mut word = b.constant(0);
    for (&part, shift) in parts.iter().zip((0..64).step_by(size.into())) {
        let part = match (kind, manner) {
            ("32" | "64" | "bytes", "" | "_split") => part,
            ("half", "" | "_split") => b.scalar("f2f16", 32, 16, &[part])?,
            ("half", "_rtz_split") => b.scalar("f2f16_rtz", 32, 16, &[part])?,
            ("unorm" | "snorm", "") => {
                b.scalar(&format!("float_to_{kind}"), bits, size, &[part])?
            }
            _ => return Err(Error::Unsupported(packing.into())),
        };
        let insert = b
            .sizes(out, out)
            .moving(move |[word, part]| word | (part & mask(size)) << shift as u32)
            .with_rule(|| {
                let shift = shift as u8;
                Some(Box::new(move |operands| {
                    let part = operands[1].clone();
                    Bounds::concatenate(
                        [(operands[0].clone(), 0, shift.max(1)), (part, shift, size)],
                        out,
                    )
                }))
            });
        // Mesa's versions differ on what is too large for a byte.
        word = b.apply(
            if kind == "bytes" { insert.unless(|[_, part]| part > 0xff) } else { insert },
            &[word, part],
        )?;
    }
    Ok(word)
}

fn unpack(
    b: &mut Builder,
    packing: &str,
    (word, bits): (Slot, u8),
    result: Shape,
) -> Result<Slots> {
    let (kind, size, manner) = parse(packing)?;
    let part = |position: u8| {
        let shift = u32::from(position) * u32::from(size) % 64;
        let rule: Rule = Box::new(move |operands| operands[0].extract(bits, shift as u8, size));
        let extract = b.sizes(size, size).moving(move |[word]| word >> shift);
        let part = b.apply(extract.with_rule(|| Some(rule)), &[word])?;
        match kind {
            "32" | "64" => Ok(part),
            "half" => b.scalar("f2f32", 16, 32, &[part]),
            "unorm" | "snorm" => b.scalar(&format!("{kind}_to_float"), size, 32, &[part]),
            _ => Err(Error::Unsupported(packing.into())),
        }
    };
    let positions = match manner {
        "" => 0..result.components,
        "_split_x" => 0..1,
        "_split_y" => 1..2,
        _ => return Err(Error::Unsupported(packing.into())),
    };
    positions.map(part).collect()
}

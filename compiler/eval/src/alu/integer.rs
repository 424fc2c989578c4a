//! Operations on integers and bits.

use super::{Alu, Handling, Sizes};
use crate::number::{integer, mask, range, signed};

pub fn operation(name: &str, z: Sizes) -> Option<Alu> {
    let bits = z.bits;
    let s = move |value| signed(value, bits);
    let all = mask(bits);
    let last = u64::from(bits.wrapping_sub(1) & 63);
    let wide = move |value| integer(value, bits, true);
    let (least, greatest) = range(bits, true);
    let overflows = move |[a, b]: [u64; 2]| b == 0 || wide(a) == least && b == all;
    let is_outside = move |offset: u64, count: u64| offset > last + 1 || count > last + 1 - offset;
    // Addresses keep all 64 bits, whatever size NIR gives them.
    let select = || {
        Sizes { out: 64, ..z }
            .op(|[c, a, b]| if c != 0 { a } else { b })
            .handling(Handling::Selects)
    };
    Some(match name {
        "iadd" => z.op(|[a, b]| a.wrapping_add(b)),
        "iadd3" => z.op(|[a, b, c]| a.wrapping_add(b).wrapping_add(c)),
        "isub" => z.op(|[a, b]| a.wrapping_sub(b)),
        "ineg" => z.op(|[a]| a.wrapping_neg()),
        "iabs" => z.op(move |[a]| s(a).unsigned_abs()),
        "isign" => z.op(move |[a]| s(a).signum() as u64),
        "imul" | "amul" | "imul24_relaxed" | "umul24_relaxed" | "umul_2x32_64" if bits <= 32 => {
            z.op(|[a, b]| u64::from(a as u32) * u64::from(b as u32))
        }
        "imul" | "amul" => z.op(|[a, b]| a.wrapping_mul(b)),
        "imad" | "umad24_relaxed" => z.op(|[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        "imul_2x32_64" => z.op(|[a, b]| (signed(a, 32) * signed(b, 32)) as u64),
        "imul24" => z.op(|[a, b]| (signed(a, 24) * signed(b, 24)) as u64),
        "umul24" => z.op(|[a, b]| (a & mask(24)) * (b & mask(24))),
        "umad24" => z.op(|[a, b, c]| ((a & mask(24)) * (b & mask(24))).wrapping_add(c)),
        "imul_32x16" => z.op(|[a, b]| a.wrapping_mul(signed(b, 16) as u64)),
        "umul_16x16" => z.op(|[a, b]| (a & mask(16)) * (b & mask(16))),
        "umul_32x16" => z.op(|[a, b]| a.wrapping_mul(b & mask(16))),
        "imul_high" => z.op(move |[a, b]| ((wide(a) * wide(b)) >> (last + 1)) as u64),
        "umul_high" => z.op(move |[a, b]| ((u128::from(a) * u128::from(b)) >> (last + 1)) as u64),
        "udiv" => z.op(|[a, b]| a.checked_div(b).unwrap_or(0)).unless(|[_, b]| b == 0),
        "umod" => z.op(|[a, b]| a.checked_rem(b).unwrap_or(0)).unless(|[_, b]| b == 0),
        "udiv_aligned_4" => z.op(|[a]| a >> 2),
        "idiv" => z.op(move |[a, b]| s(a).checked_div(s(b)).unwrap_or(0) as u64).unless(overflows),
        "irem" => z.op(move |[a, b]| s(a).checked_rem(s(b)).unwrap_or(0) as u64).unless(overflows),
        "imod" => z
            .op(move |[a, b]| match s(a).checked_rem(s(b)).unwrap_or(0) {
                rest if rest != 0 && (rest < 0) != (s(b) < 0) => (rest + s(b)) as u64,
                rest => rest as u64,
            })
            .unless(overflows),
        "imin" => z.op(move |[a, b]| s(a).min(s(b)) as u64),
        "imax" => z.op(move |[a, b]| s(a).max(s(b)) as u64),
        "umin" => z.op(|[a, b]| a.min(b)),
        "umax" => z.op(|[a, b]| a.max(b)),
        "iadd_sat" => z.op(move |[a, b]| (wide(a) + wide(b)).clamp(least, greatest) as u64),
        "isub_sat" => z.op(move |[a, b]| (wide(a) - wide(b)).clamp(least, greatest) as u64),
        "uadd_sat" => z.op(move |[a, b]| a.saturating_add(b).min(all)),
        "usub_sat" => z.op(|[a, b]| a.saturating_sub(b)),
        "uadd_carry" => z.op(move |[a, b]| (a.wrapping_add(b) & all < a).into()),
        "usub_borrow" => z.op(|[a, b]| (a < b).into()),
        "ihadd" => z.op(move |[a, b]| ((wide(a) + wide(b)) >> 1) as u64),
        "irhadd" => z.op(move |[a, b]| ((wide(a) + wide(b) + 1) >> 1) as u64),
        "uhadd" => z.op(|[a, b]| a.midpoint(b)),
        "urhadd" => z.op(|[a, b]| a.midpoint(b) + ((a ^ b) & 1)),
        "uabs_isub" => z.op(move |[a, b]| s(a).abs_diff(s(b))),
        "uabs_usub" => z.op(|[a, b]| a.abs_diff(b)),

        "inot" => z.moving(|[a]| !a),
        "iand" => z.op(|[a, b]| a & b).handling(Handling::Absorbs(0)),
        "ior" => z.op(|[a, b]| a | b).handling(Handling::Absorbs(all)),
        "ixor" => z.op(|[a, b]| a ^ b),
        "ishl" => z.moving(move |[a, b]| a << (b & last)),
        "ushr" => z.moving(move |[a, b]| a >> (b & last)),
        "ishr" => z.moving(move |[a, b]| (s(a) >> (b & last)) as u64),
        "urol" => z.moving(move |[a, b]| a << (b & last) | a >> (b.wrapping_neg() & last)),
        "uror" => z.moving(move |[a, b]| a >> (b & last) | a << (b.wrapping_neg() & last)),
        "shfr" => z.moving(|[a, b, c]| (a << 32 | b) >> (c & 31)),
        "bit_count" => z.op(|[a]| a.count_ones().into()),
        "bitfield_reverse" => z.moving(move |[a]| a.reverse_bits() >> (63 - last)),
        "find_lsb" => z.op(|[a]| if a == 0 { !0 } else { a.trailing_zeros().into() }),
        "ufind_msb" => z.op(|[a]| highest_bit(a)),
        "ifind_msb" => z.op(move |[a]| highest_bit((s(a) ^ s(a) >> 63) as u64)),
        "uclz" => z.op(move |[a]| last.wrapping_sub(highest_bit(a))),
        "bitfield_select" => z.moving(|[m, a, b]| m & a | !m & b),
        "bfm" => z.op(|[count, offset]| ((1 << (count & 31)) - 1) << (offset & 31)),
        "bfi" => {
            z.moving(|[m, insert, base]| base & !m | insert.unbounded_shl(m.trailing_zeros()) & m)
        }
        "ubfe" => z.moving(|[a, offset, count]| a >> (offset & 31) & ((1 << (count & 31)) - 1)),
        "ibfe" => z.moving(move |[a, offset, count]| field(s(a) >> (offset & 31), count & 31)),
        "ubitfield_extract" => z
            .moving(|[a, offset, count]| a.unbounded_shr(offset as u32) & ones(count))
            .unless(move |[_, offset, count]| is_outside(offset, count)),
        "ibitfield_extract" => z
            .moving(move |[a, offset, count]| field(s(a).unbounded_shr(offset as u32), count))
            .unless(move |[_, offset, count]| is_outside(offset, count)),
        "bitfield_insert" => z
            .moving(|[base, insert, offset, count]| {
                base ^ ((base.unbounded_shr(offset as u32) ^ insert) & ones(count))
                    .unbounded_shl(offset as u32)
            })
            .unless(move |[_, _, offset, count]| is_outside(offset, count)),
        "extract_u8" | "extract_i8" | "extract_u16" | "extract_i16" | "insert_u8"
        | "insert_u16" => {
            let (size, is_signed) = (if name.ends_with('8') { 8 } else { 16 }, name.contains("_i"));
            let shift = move |n: u64| n.wrapping_mul(size.into()) & 63;
            let alu = match name.starts_with("insert") {
                true => z.moving(move |[a, n]| (a & mask(size)) << shift(n)),
                false => z.moving(move |[a, n]| {
                    integer(a >> shift(n) & mask(size), size, is_signed) as u64
                }),
            };
            alu.unless(move |[_, n]| n >= u64::from(bits / size))
        }

        "bcsel" | "b8csel" | "b16csel" | "b32csel" => select(),
        "icsel_eqz" => z.op(|[c, a, b]| if c == 0 { a } else { b }),
        "i32csel_ge" => z.op(move |[c, a, b]| if s(c) >= 0 { a } else { b }),
        "i32csel_gt" => z.op(move |[c, a, b]| if s(c) > 0 { a } else { b }),
        _ => return dot_product(name, z),
    })
}

pub fn predicate(name: &str, z: Sizes) -> Option<Alu> {
    let (s, last) = (move |value| signed(value, z.bits), u64::from(z.bits.wrapping_sub(1) & 63));
    Some(match name {
        "ieq" => z.test(|[a, b]| a == b),
        "ine" => z.test(|[a, b]| a != b),
        "ult" => z.test(|[a, b]| a < b),
        "uge" => z.test(|[a, b]| a >= b),
        "ilt" => z.test(move |[a, b]| s(a) < s(b)),
        "ige" => z.test(move |[a, b]| s(a) >= s(b)),
        "bitz" => z.test(move |[a, b]| a >> (b & last) & 1 == 0),
        "bitnz" => z.test(move |[a, b]| a >> (b & last) & 1 == 1),
        _ => return None,
    })
}

/// `sudot_4x8_iadd_sat` and its kin.
fn dot_product(name: &str, z: Sizes) -> Option<Alu> {
    let (signs, rest) = name.split_once("dot_")?;
    let size =
        if rest.starts_with("4x8_") { 8 } else { rest.starts_with("2x16_").then_some(16)? };
    let saturates = rest.ends_with("_sat");
    let (first, second) = (signs.starts_with('s'), signs.ends_with('s'));
    let (least, greatest) = range(32, first);
    Some(z.op(move |[a, b, c]| {
        let part =
            |value: u64, shift, is_signed| integer(value >> shift & mask(size), size, is_signed);
        let products = (0..32)
            .step_by(size.into())
            .map(|shift: u32| part(a, shift, first) * part(b, shift, second));
        let sum = products.sum::<i128>() + integer(c, 32, first);
        (if saturates { sum.clamp(least, greatest) } else { sum }) as u64
    }))
}

/// Minus one if there is none.
fn highest_bit(value: u64) -> u64 {
    value.checked_ilog2().map_or(!0, u64::from)
}

fn ones(count: u64) -> u64 {
    1u64.unbounded_shl(count as u32).wrapping_sub(1)
}

fn field(value: i64, count: u64) -> u64 {
    if count == 0 { 0 } else { signed(value as u64, count as u8) as u64 }
}

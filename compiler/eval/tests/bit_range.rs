//! Each operation on bit ranges encloses its result for every member of its operands.

// The modules are private to the crate, and compiling it again as a test takes far longer.
#[allow(dead_code)]
#[path = "../src/bounds/bit_range.rs"]
mod bit_range;
#[allow(dead_code)]
#[path = "../src/number.rs"]
mod number;

use bit_range::BitRange;

const MAX_SET_SIZE: usize = 64;

/// Ranges of 8 bits with one or two fields, some of which wrap around.
fn list_ranges() -> Vec<(BitRange, Vec<u8>)> {
    let mut ranges = Vec::new();
    for base in [0, 7, 0x3e, 0x7d, 0xa5, 0xfe] {
        for (low_span, high_span, shift) in
            [(0, 0, 0), (2, 0, 0), (5, 1, 3), (1, 2, 4), (3, 1, 7), (0, 3, 6)]
        {
            let high = BitRange::between(0, high_span, 8).shift_left(shift);
            let range = BitRange::between(base, base + low_span, 8).add(high);
            let members = (0..=high_span).flat_map(|high| {
                (0..=low_span).map(move |low| (base + low + (high << shift)) as u8)
            });
            ranges.push((range, members.collect()));
        }
    }
    ranges
}

#[test]
fn operations_enclose_their_results() {
    let (ranges, mut failures) = (list_ranges(), Vec::new());
    for (a, a_members) in &ranges {
        for (b, b_members) in &ranges {
            for (&x, &y) in a_members.iter().flat_map(|x| b_members.iter().map(move |y| (x, y))) {
                let shift = y % 8;
                let cases = [
                    ("add", a.add(*b), x.wrapping_add(y).into()),
                    ("negate", a.negate(), x.wrapping_neg().into()),
                    ("multiply", a.multiply(y.into()), x.wrapping_mul(y).into()),
                    ("and", a.and(*b), (x & y).into()),
                    ("or", a.or(*b), (x | y).into()),
                    ("xor", a.xor(*b), (x ^ y).into()),
                    ("shift_left", a.shift_left(shift), (x << shift).into()),
                    ("shift_right", a.shift_right(shift), (x >> shift).into()),
                    ("truncate", a.resize(shift + 1), u64::from(x) % (2 << shift)),
                    ("zero-extend", a.resize(16), x.into()),
                    ("sign-extend", a.extend(16, true), (x as i8 as u16).into()),
                    ("join", a.join(*b), y.into()),
                    ("enclose", BitRange::enclose(&[x.into(), y.into(), 0x80], 8), y.into()),
                ];
                let wrong = cases.into_iter().filter(|&(_, range, result)| !range.contains(result));
                failures.extend(wrong.map(|(name, range, _)| {
                    format!("{name} of {x:#x} in {a:x?}, {y:#x} in {b:x?}: {range:x?}")
                }));
                if x == y && !a.overlaps(*b) {
                    failures.push(format!("{a:x?} and {b:x?} share {x:#x}"));
                }
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{} failures: {:#?}",
        failures.len(),
        &failures[..failures.len().min(10)]
    );
}

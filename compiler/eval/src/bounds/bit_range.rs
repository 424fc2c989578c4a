//! A set of integers in which each bit field varies independently, as in a word of packed halves.

use super::MAX_SET_SIZE;
use crate::number::{mask, signed};

/// The values `base + offset` modulo `2^width`. A field is a maximal run of ones in `field_bits`.
/// `offset` has no bits outside the fields, and in each field it is at most `span`.
///
/// Since the fields apply to the offset, adding a constant loses no precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BitRange {
    base: u64,
    span: u64,
    field_bits: u64,
    pub width: u8,
}

/// The mask of each run of ones in `bits`, the lowest first.
fn split_runs(mut bits: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let run = bits & !bits.wrapping_add(bits.isolate_lowest_one());
        bits &= !run;
        (run != 0).then_some(run)
    })
}

/// Sets every bit below the highest set bit.
fn fill_below(value: u64) -> u64 {
    u64::MAX.unbounded_shr(value.leading_zeros())
}

impl BitRange {
    pub fn point(value: u64, width: u8) -> Self {
        Self { base: value & mask(width), span: 0, field_bits: 0, width }
    }

    pub fn full(width: u8) -> Self {
        Self::point(0, width).add_field(mask(width).into(), 0)
    }

    pub fn between(least: i128, greatest: i128, width: u8) -> Self {
        Self::point(least as u64, width).add_field(greatest.abs_diff(least), 0)
    }

    pub fn enclose(values: &[u64], width: u8) -> Self {
        let enclose_from = |base: Option<u64>| {
            let base = base.unwrap_or(0) & mask(width);
            let offsets = values.iter().map(|value| value.wrapping_sub(base) & mask(width));
            let field_bits = offsets.clone().fold(0, |bits, offset| bits | offset);
            let get_span = |run: u64| offsets.clone().map(|offset| offset & run).max().unwrap_or(0);
            Self { base, span: split_runs(field_bits).map(get_span).sum(), field_bits, width }
        };
        let bases = values.iter().copied();
        let unsigned = enclose_from(bases.clone().min());
        let signed = enclose_from(bases.min_by_key(|&value| signed(value, width)));
        if signed.count_values() < unsigned.count_values() { signed } else { unsigned }
    }

    pub fn get_point(self) -> Option<u64> {
        (self.span == 0).then_some(self.base)
    }

    pub fn is_full(self) -> bool {
        self.span == mask(self.width)
    }

    pub fn contains(self, value: u64) -> bool {
        let offset = value.wrapping_sub(self.base) & mask(self.width);
        offset & !self.field_bits == 0 && self.fields().all(|run| offset & run <= self.span & run)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.add(other.negate()).contains(0)
    }

    /// The largest difference between two members in any one field.
    pub fn get_field_distance(self, a: u64, b: u64) -> u64 {
        let [a, b] = [a, b].map(|value| value.wrapping_sub(self.base));
        let get_distance = |run: u64| (a & run).abs_diff(b & run) >> run.trailing_zeros();
        self.fields().map(get_distance).max().unwrap_or(0)
    }

    pub fn list_values(self) -> Option<Vec<u64>> {
        if self.count_values() > MAX_SET_SIZE as u128 {
            return None;
        }
        let mut values = vec![self.base];
        for run in self.fields() {
            let (shift, earlier) = (run.trailing_zeros(), std::mem::take(&mut values));
            for step in 0..=(self.span & run) >> shift {
                let add_step = |value: &u64| value.wrapping_add(step << shift) & mask(self.width);
                values.extend(earlier.iter().map(add_step));
            }
        }
        Some(values)
    }

    /// The least and the greatest member.
    pub fn get_limits(self, is_signed: bool) -> (i128, i128) {
        let (least, greatest) = crate::number::range(self.width, is_signed);
        let start = crate::number::integer(self.base, self.width, is_signed);
        let end = start + i128::from(self.span);
        if end <= greatest { (start, end) } else { (least, greatest) }
    }

    pub fn join(self, other: Self) -> Self {
        let join_as = |is_signed| {
            let [a, b] = [self, other].map(|range| range.get_limits(is_signed));
            Self::between(a.0.min(b.0), a.1.max(b.1), self.width)
        };
        std::cmp::min_by_key(join_as(false), join_as(true), |range| range.span)
    }

    /// Truncates, or extends with zeros.
    pub fn resize(self, width: u8) -> Self {
        self.extend(width, false)
    }

    pub fn extend(self, width: u8, is_signed: bool) -> Self {
        if width <= self.width {
            return Self::point(self.base, width).add_fields(self, 1);
        }
        let (least, greatest) = self.get_limits(is_signed);
        if least as u64 & mask(self.width) == self.base && greatest - least == self.span.into() {
            return Self { base: least as u64 & mask(width), width, ..self };
        }
        // The range wraps around, so only the bits that are constant are known.
        let varying = self.get_varying_bits();
        let known = Self::from_known_bits(self.base & !varying, varying, width);
        if is_signed { Self::between(least, greatest, width) } else { known }
    }

    pub fn add(self, other: Self) -> Self {
        let base = self.base.wrapping_add(other.base) & mask(self.width);
        Self { base, ..self }.add_fields(other, 1)
    }

    pub fn negate(self) -> Self {
        Self { base: self.base.wrapping_add(self.span).wrapping_neg() & mask(self.width), ..self }
    }

    pub fn invert(self) -> Self {
        self.negate().add(Self::point(!0, self.width))
    }

    pub fn multiply(self, factor: u64) -> Self {
        let magnitude = signed(factor, self.width).unsigned_abs();
        let product = Self::point(self.base.wrapping_mul(magnitude), self.width);
        let product = product.add_fields(self, magnitude);
        if signed(factor, self.width) < 0 { product.negate() } else { product }
    }

    pub fn shift_left(self, shift: u8) -> Self {
        let factor = 1u64.unbounded_shl(shift.into());
        Self::point(self.base.wrapping_mul(factor), self.width).add_fields(self, factor)
    }

    /// Shifts in zeros.
    pub fn shift_right(self, shift: u8) -> Self {
        if shift == 0 || shift >= self.width {
            return if shift == 0 { self } else { Self::point(0, self.width) };
        }
        // The fields that start below `shift` become one field, which includes their carry.
        let low_fields: u64 = self.fields().filter(|run| run & mask(shift) != 0).sum();
        let carry = u128::from(self.base & mask(shift)) + u128::from(self.span & low_fields);
        let high = Self {
            base: self.base >> shift,
            span: (self.span & !low_fields) >> shift,
            field_bits: (self.field_bits & !low_fields) >> shift,
            width: self.width - shift,
        };
        high.add_field(carry >> shift, 0).resize(self.width)
    }

    pub fn and(self, other: Self) -> Self {
        match (self.get_point(), other.get_point()) {
            (_, Some(constant)) => self.keep_bits(constant),
            (Some(constant), _) => other.keep_bits(constant),
            _ => {
                let ones = self.get_certain_ones() & other.get_certain_ones();
                let varying = self.get_possible_ones() & other.get_possible_ones() & !ones;
                Self::from_known_bits(ones, varying, self.width)
            }
        }
    }

    pub fn or(self, other: Self) -> Self {
        if self.get_possible_ones() & other.get_possible_ones() == 0 {
            self.add(other)
        } else {
            self.invert().and(other.invert()).invert()
        }
    }

    pub fn xor(self, other: Self) -> Self {
        match (self.get_point(), other.get_point()) {
            _ if self.get_possible_ones() & other.get_possible_ones() == 0 => self.add(other),
            (_, Some(constant)) => self.keep_bits(!constant).add(self.invert().keep_bits(constant)),
            (Some(_), _) => other.xor(self),
            _ => {
                let varying = self.get_varying_bits() | other.get_varying_bits();
                Self::from_known_bits((self.base ^ other.base) & !varying, varying, self.width)
            }
        }
    }

    fn keep_bits(self, kept: u64) -> Self {
        split_runs(kept & mask(self.width)).fold(Self::point(0, self.width), |sum, run| {
            let (shift, length) = (run.trailing_zeros() as u8, run.count_ones() as u8);
            sum.add(self.shift_right(shift).resize(length).resize(self.width).shift_left(shift))
        })
    }

    fn from_known_bits(ones: u64, varying: u64, width: u8) -> Self {
        Self { base: ones, span: varying, field_bits: varying, width }
    }

    fn get_varying_bits(self) -> u64 {
        let get_bits = |run: u64| {
            let greatest = u128::from(self.base) + u128::from(self.span & fill_below(run));
            let changed = u64::try_from(greatest ^ u128::from(self.base)).map_or(!0, fill_below);
            (changed | run) & !0 << run.trailing_zeros()
        };
        self.fields().map(get_bits).fold(0, |all, bits| all | bits) & mask(self.width)
    }

    fn get_possible_ones(self) -> u64 {
        self.base | self.get_varying_bits()
    }

    fn get_certain_ones(self) -> u64 {
        self.base & !self.get_varying_bits()
    }

    fn fields(self) -> impl Iterator<Item = u64> {
        split_runs(self.field_bits)
    }

    fn count_values(self) -> u128 {
        self.fields().map(|run| u128::from((self.span & run) >> run.trailing_zeros()) + 1).product()
    }

    fn add_fields(self, other: Self, factor: u64) -> Self {
        other.fields().fold(self, |sum, run| {
            let span = u128::from(other.span & run) * u128::from(factor);
            sum.add_field(span, run.trailing_zeros() + factor.trailing_zeros())
        })
    }

    /// Adds any multiple of `2^shift` from zero to `span`. Fields that touch are merged.
    fn add_field(mut self, mut span: u128, mut shift: u32) -> Self {
        if span == 0 || shift >= self.width.min(64).into() {
            return self;
        }
        loop {
            let limit = mask(self.width) & !0 << shift;
            let clamped = span.min(limit.into()) as u64;
            let run = fill_below(clamped) & limit;
            let Some(touching) = self.fields().find(|old| old & (run | run << 1 | run >> 1) != 0)
            else {
                return Self {
                    span: self.span | clamped,
                    field_bits: self.field_bits | run,
                    ..self
                };
            };
            span = u128::from(clamped) + u128::from(self.span & touching);
            shift = shift.min(touching.trailing_zeros());
            (self.span, self.field_bits) = (self.span & !touching, self.field_bits & !touching);
        }
    }
}

//! A set of the invocations of a batch.

use std::ops::{BitAnd, BitOrAssign, Range};

use crate::environment::MAX_WORKGROUP;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Lanes(pub [u64; MAX_WORKGROUP / 64]);

impl Lanes {
    pub fn span(range: Range<usize>) -> Self {
        let below =
            |end: usize, word: usize| !u64::MAX.unbounded_shl(end.saturating_sub(64 * word) as u32);
        Self(std::array::from_fn(|word| below(range.end, word) & !below(range.start, word)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    pub fn contains(&self, lane: usize) -> bool {
        self.0.get(lane / 64).is_some_and(|word| word >> (lane % 64) & 1 != 0)
    }

    pub fn remove(&mut self, lane: usize) {
        self.0[lane / 64] &= !(1 << (lane % 64));
    }

    pub fn insert(&mut self, lane: usize) {
        self.0[lane / 64] |= 1 << (lane % 64);
    }

    pub fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    /// From the first to the last.
    pub fn bounds(&self) -> Range<usize> {
        let (Some(first), Some(last)) =
            (self.0.iter().position(|&word| word != 0), self.0.iter().rposition(|&word| word != 0))
        else {
            return 0..0;
        };
        64 * first + self.0[first].trailing_zeros() as usize
            ..64 * (last + 1) - self.0[last].leading_zeros() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        self.bounds().filter(move |&lane| self.contains(lane))
    }
}

impl BitAnd for Lanes {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl BitOrAssign for Lanes {
    fn bitor_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
    }
}

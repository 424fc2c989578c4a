//! Where a member lies in its struct, and reading it from there.

use crate::{Fault, Memory};

/// The default is a member that this Mesa does not have. It reads as zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Field {
    offset: u64,
    /// The offset of a word that holds it, and which bits of that it is.
    word: u64,
    mask: u64,
    shift: u32,
    /// The size of the member, or of one element if it is an array.
    bits: u32,
    /// For an array of fixed size.
    pub length: u32,
}

impl Field {
    /// `position` is in bits.
    #[inline(always)]
    pub fn new(position: u64, bits: u32, length: u32) -> Self {
        let offset = position / 8;
        // An aligned word ends where its struct does at the latest.
        let word = if position % 64 + u64::from(bits) <= 64 { offset & !7 } else { offset };
        let shift = (position - 8 * word) as u32;
        Self { offset, word, mask: low_bits(bits) << shift, shift, bits, length }
    }

    pub fn exists(self) -> bool {
        self.bits != 0
    }

    #[inline(always)]
    pub fn address(self, base: u64) -> u64 {
        base.wrapping_add(self.offset)
    }

    /// The struct that holds the member at `address`.
    #[inline(always)]
    pub fn container(self, address: u64) -> u64 {
        address.wrapping_sub(self.offset)
    }

    #[inline(always)]
    pub fn element(self, index: usize) -> Self {
        let offset = self.offset.wrapping_add(index as u64 * u64::from(self.bits / 8));
        Self::new(offset.wrapping_mul(8), self.bits, 0)
    }

    /// The first `count` of an array of at least eight bytes, as one number.
    #[inline(always)]
    pub fn first_bytes(self, count: u32) -> Self {
        Self { word: self.offset, mask: low_bits(8 * count), shift: 0, ..self }
    }

    #[inline(always)]
    pub fn get(self, memory: &impl Memory, base: u64) -> Result<u64, Fault> {
        Self::get_all([self], memory, base).map(|[value]| value)
    }

    /// Neighbours that share a word take one load, and one place in a footprint.
    #[inline(always)]
    pub fn get_all<const N: usize>(
        fields: [Self; N],
        memory: &impl Memory,
        base: u64,
    ) -> Result<[u64; N], Fault> {
        let (mut values, mut offset, mut mask) = ([0; N], fields[0].word, 0);
        let mut word = fields[0].load(memory, base)?;
        for (value, field) in values.iter_mut().zip(&fields) {
            if field.word != offset && field.mask != 0 {
                memory.watch_bits(base.wrapping_add(offset), mask, word);
                (offset, mask, word) = (field.word, 0, field.load(memory, base)?);
            }
            mask |= field.mask;
            *value = (word & field.mask) >> field.shift;
        }
        memory.watch_bits(base.wrapping_add(offset), mask, word);
        Ok(values)
    }

    /// As [`Field::get`] and quicker, for a member that exists and fills its word.
    #[inline(always)]
    pub fn pointer(self, memory: &impl Memory, base: u64) -> Result<u64, Fault> {
        memory.watched_word(self.address(base))
    }

    /// For bookkeeping that changes without the IR changing, which a footprint should not watch.
    #[inline(always)]
    pub fn peek(self, memory: &impl Memory, base: u64) -> Result<u64, Fault> {
        Ok((self.load(memory, base)? & self.mask) >> self.shift)
    }

    #[inline(always)]
    pub fn peek_pointer(self, memory: &impl Memory, base: u64) -> Result<u64, Fault> {
        memory.word(self.address(base)).ok_or(Fault(self.address(base)))
    }

    #[inline(always)]
    pub fn flag(self, memory: &impl Memory, base: u64) -> Result<bool, Fault> {
        Ok(self.get(memory, base)? != 0)
    }

    /// For what Mesa validates and we do not model: a footprint must still notice it changing.
    pub fn watch(self, memory: &impl Memory, base: u64) {
        let start = self.address(base);
        for word in (start & !7..start.saturating_add(u64::from(self.bits.div_ceil(8)))).step_by(8)
        {
            let _ = memory.watched_word(word);
        }
    }

    pub fn string(self, memory: &impl Memory, base: u64) -> Result<Option<String>, Fault> {
        memory.optional_string(self.get(memory, base)?)
    }

    #[inline(always)]
    fn load(self, memory: &impl Memory, base: u64) -> Result<u64, Fault> {
        memory.word(base.wrapping_add(self.word)).ok_or(Fault(self.address(base)))
    }
}

#[inline(always)]
fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Footprint, Paged, Watching};

    /// Each byte is the low byte of its address, and only the first two pages exist.
    fn counting() -> impl Memory {
        Paged::new(|start, page: &mut [u8]| {
            page.iter_mut().zip(start..).for_each(|(byte, address)| *byte = address as u8);
            start < 8192
        })
    }

    #[test]
    fn a_member_may_cross_a_word_or_a_page() {
        assert_eq!(Field::new(48, 32, 0).get(&counting(), 0), Ok(0x0908_0706));
        assert_eq!(Field::new(48, 32, 0).get(&counting(), 4088), Ok(0x0100_fffe));
        assert_eq!(
            Field::new(16, 8, 16).first_bytes(8).get(&counting(), 0),
            Ok(0x0908_0706_0504_0302)
        );
    }

    #[test]
    fn the_last_member_of_a_mapping_can_be_read() {
        assert_eq!(Field::new(56, 8, 0).get(&counting(), 8184), Ok(0xff));
        assert_eq!(Field::new(64, 8, 0).get(&counting(), 8184), Err(Fault(8192)));
    }

    #[test]
    fn neighbours_are_watched_together_and_nothing_else_is() {
        let memory = counting();
        let watching = Watching::new(&memory, Footprint::default());
        let fields =
            [Field::new(72, 8, 0), Field::default(), Field::new(81, 3, 0), Field::new(128, 16, 0)];
        assert_eq!(Field::get_all(fields, &watching, 0), Ok([9, 0, 5, 0x1110]));
        let watched =
            Vec::from_iter(watching.finish().parts.iter().map(|own| (own.address, own.mask)));
        assert_eq!(watched, [(8, 0xe_ff00), (16, 0xffff)]);
    }
}

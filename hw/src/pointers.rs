//! Pointers in a dispatch's data, moved to where its resources are now and back again.

use nirscope_format::possible_pointers;

#[derive(Default)]
pub struct Moves(Vec<Move>);

struct Move {
    from: u64,
    to: u64,
    size: u64,
}

impl Moves {
    pub fn add(&mut self, from: u64, to: u64, size: u64) {
        self.0.push(Move { from, to, size });
    }

    pub fn reversed(&self) -> Self {
        Self(self.0.iter().map(|own| Move { from: own.to, to: own.from, ..*own }).collect())
    }

    pub fn apply(&self, bytes: &mut [u8]) {
        let moved = |(at, pointer): (usize, u64)| {
            // A pointer may be to the end of a resource, unless another starts there.
            let candidates = self.0.iter().filter(|own| pointer.wrapping_sub(own.from) <= own.size);
            candidates
                .max_by_key(|own| own.from)
                .map(|own| (at, own.to.wrapping_add(pointer.wrapping_sub(own.from))))
        };
        let found = Vec::from_iter(
            possible_pointers(if self.0.is_empty() { &[] } else { bytes }).filter_map(moved),
        );
        for (at, pointer) in found {
            bytes[at..at + 8].copy_from_slice(&pointer.to_le_bytes());
        }
    }
}

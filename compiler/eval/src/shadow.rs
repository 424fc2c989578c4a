//! The bounds of values in memory. Each byte with the `BOUNDED` taint is in exactly one entry.

use rustc_hash::FxHashMap;

use crate::bounds::Bounds;

/// By byte offset: a scalar's length in bytes, and its bounds.
#[derive(Clone, Default)]
pub struct ShadowMemory(FxHashMap<usize, (u8, Bounds)>);

impl ShadowMemory {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The offset, length and bounds of the entry that includes the byte at `offset`.
    pub fn find(&self, offset: usize) -> Option<(usize, usize, &Bounds)> {
        (offset.saturating_sub(7)..=offset).rev().find_map(|start| {
            let (length, bounds) = self.0.get(&start)?;
            (offset < start + usize::from(*length)).then_some((start, usize::from(*length), bounds))
        })
    }

    /// `get_plain_byte` gives the bounds of a byte that is in no entry.
    pub fn read(
        &self,
        offset: usize,
        length: usize,
        get_plain_byte: impl Fn(usize) -> Bounds,
    ) -> Bounds {
        let (mut position, end) = (offset, offset + length);
        let parts = std::iter::from_fn(|| {
            let start = Some(position).filter(|&start| start < end)?;
            let part = match self.find(start) {
                Some((entry_start, entry_length, bounds)) => {
                    position = end.min(entry_start + entry_length);
                    let [width, shift, length] =
                        [entry_length, start - entry_start, position - start].map(count_bits);
                    bounds.extract(width, shift, length)
                }
                None => {
                    position += 1;
                    get_plain_byte(start)
                }
            };
            Some((part, count_bits(start - offset), count_bits(position - start)))
        });
        Bounds::concatenate(parts, count_bits(length))
    }

    pub fn insert(&mut self, offset: usize, length: usize, bounds: Bounds) {
        self.0.insert(offset, (length as u8, bounds));
    }

    /// Removes some bytes from the entries that include them.
    pub fn erase(&mut self, offset: usize, length: usize) {
        let (mut position, end) = (offset, offset + length);
        while position < end {
            let Some((start, entry_length, bounds)) = self.find(position) else {
                position += 1;
                continue;
            };
            let bounds = bounds.clone();
            self.0.remove(&start);
            position = start + entry_length;
            for rest in [start..offset, end..position].into_iter().filter(|rest| !rest.is_empty()) {
                let [width, shift, length] =
                    [entry_length, rest.start - start, rest.len()].map(count_bits);
                self.insert(rest.start, rest.len(), bounds.extract(width, shift, length));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bounds> {
        self.0.values().map(|(_, bounds)| bounds)
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

fn count_bits(bytes: usize) -> u8 {
    8 * bytes as u8
}

//! Tells which instruction of one reading is which of the one before.

use bytemuck::{Pod, Zeroable};
use nirscope_nir::Identity;
use rustc_hash::FxHashMap;

/// An instruction as it was last seen.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Known {
    pub(super) address: u64,
    pub(super) identity: u32,
    /// Its kind and opcode.
    pub(super) operation: u32,
    /// Its value's number, or `NO_VALUE`.
    pub(super) number: u32,
    /// The function's `ssa_alloc`: values made since then have this number or a higher one.
    pub(super) next_number: u32,
}

const LOOK_AHEAD: usize = 24;

pub const NO_VALUE: u32 = u32::MAX;

#[derive(Default)]
pub struct Identities {
    previous: Vec<Known>,
    current: Vec<Known>,
    /// Most instructions keep their order, so we first look just past the last one found.
    cursor: usize,
    /// Into `previous`; built when the cursor first misses.
    by_address: FxHashMap<u64, u32>,
    next: u32,
    /// The highest `next_number` in `previous`.
    next_number: u32,
}

impl Identities {
    pub fn resume(previous: Vec<Known>) -> Self {
        // Well clear of those that came and went before.
        Self { previous, next: 1 << 30, next_number: u32::MAX, ..Self::default() }
    }

    pub fn known(&self) -> &[Known] {
        &self.previous
    }

    /// Ignores `seen.identity`.
    #[inline(always)]
    pub fn identify(&mut self, seen: Known) -> Identity {
        // Mesa hands a freed instruction's memory straight to the next one, so the address alone
        // proves nothing. A new number that is not a fresh one means that all were renumbered.
        let same = |old: &Known| match seen.number {
            NO_VALUE => old.operation == seen.operation,
            number => {
                number == old.number || number < old.next_number && old.operation == seen.operation
            }
        };
        let is_new = seen.number != NO_VALUE && seen.number >= self.next_number;
        let identity = (!is_new)
            .then(|| self.find(seen.address))
            .flatten()
            .filter(same)
            .map_or_else(|| self.fresh(), |old| Identity(old.identity));
        self.current.push(Known { identity: identity.0, ..seen });
        identity
    }

    /// For a value that is still used, but whose instruction is gone.
    pub fn of_removed(&mut self, address: u64) -> Identity {
        let in_use = self.current.iter().any(|known| known.address == address);
        self.find(address)
            .filter(|_| !in_use)
            .map_or_else(|| self.fresh(), |old| Identity(old.identity))
    }

    /// For a register of old NIR.
    pub fn of_register(&mut self, address: u64) -> Identity {
        self.identify(Known {
            address,
            identity: 0,
            operation: 0,
            number: NO_VALUE,
            next_number: 0,
        })
    }

    pub fn finish(&mut self) {
        std::mem::swap(&mut self.previous, &mut self.current);
        self.current.clear();
        self.by_address.clear();
        self.cursor = 0;
        self.next_number = self.previous.iter().map(|known| known.next_number).max().unwrap_or(0);
    }

    fn fresh(&mut self) -> Identity {
        self.next = self.next.wrapping_add(1);
        Identity(self.next)
    }

    #[inline]
    fn find(&mut self, address: u64) -> Option<Known> {
        let mut ahead = self.previous[self.cursor..].iter().take(LOOK_AHEAD);
        if let Some(removed) = ahead.position(|old| old.address == address) {
            self.cursor += removed;
        } else {
            if self.by_address.is_empty() {
                self.by_address
                    .extend(self.previous.iter().zip(0..).map(|(old, at)| (old.address, at)));
            }
            self.cursor = *self.by_address.get(&address)? as usize;
        }
        self.cursor += 1;
        Some(self.previous[self.cursor - 1])
    }
}

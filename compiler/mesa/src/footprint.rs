//! What a reading depended on. While none of that changes, reading again would give the same
//! result, and checking that is many times cheaper.

use std::cell::UnsafeCell;

use crate::Memory;

#[derive(Default)]
pub struct Footprint {
    pub words: Vec<WatchedWord>,
    pub parts: Vec<WatchedBits>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct WatchedWord {
    pub address: u64,
    pub value: u64,
}

/// Only the bits of `value` that are in `mask` count.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WatchedBits {
    pub address: u64,
    pub value: u64,
    pub mask: u64,
}

/// Takes the footprint of what is read through it.
pub struct Watching<'a, M> {
    memory: &'a M,
    footprint: UnsafeCell<Footprint>,
}

impl<'a, M: Memory> Watching<'a, M> {
    /// `storage` is only for its capacity.
    pub fn new(memory: &'a M, mut storage: Footprint) -> Self {
        storage.words.clear();
        storage.parts.clear();
        Self { memory, footprint: UnsafeCell::new(storage) }
    }

    pub fn finish(self) -> Footprint {
        self.footprint.into_inner()
    }

    #[inline(always)]
    fn add(&self, add: impl FnOnce(&mut Footprint)) {
        // SAFETY: the type is not `Sync`, and `add` only pushes, so this is the one reference.
        // A `RefCell` here costs a tenth of the whole walk.
        add(unsafe { &mut *self.footprint.get() })
    }
}

impl<M: Memory> Memory for Watching<'_, M> {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        self.memory.word(address)
    }

    #[inline(always)]
    fn watch_word(&self, address: u64, value: u64) {
        self.add(|own| own.words.push(WatchedWord { address, value }));
    }

    #[inline(always)]
    fn watch_bits(&self, address: u64, mask: u64, value: u64) {
        self.add(|own| own.parts.push(WatchedBits { address, value, mask }));
    }
}

//! Which compile a shader belongs to, where a driver's own thread works on it. That is settled
//! here, since the supervisor hears from threads in no particular order.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

pub type Key = [u8; 16];

pub struct Owners {
    under_way: Vec<Key>,
    /// With the origin that the shader there had.
    by_address: FxHashMap<u64, (u64, Key)>,
    by_origin: FxHashMap<u64, Key>,
}

struct Replaceable(UnsafeCell<Mutex<Owners>>);

// SAFETY: the cell is written only while the process has one thread.
unsafe impl Sync for Replaceable {}

static OWNERS: Replaceable = Replaceable(UnsafeCell::new(Mutex::new(Owners::NONE)));

impl Owners {
    const NONE: Self = Self {
        under_way: Vec::new(),
        by_address: FxHashMap::with_hasher(FxBuildHasher),
        by_origin: FxHashMap::with_hasher(FxBuildHasher),
    };

    pub fn lock() -> MutexGuard<'static, Self> {
        // SAFETY: see `Replaceable`.
        unsafe { &*OWNERS.0.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A child has none of its parent's compiles, nor the thread that may have held the lock.
    ///
    /// # Safety
    /// The process has just forked.
    pub unsafe fn start_over() {
        // SAFETY: there is no other thread, and this one does not fork while it holds the lock.
        unsafe { OWNERS.0.get().write(Mutex::new(Self::NONE)) };
    }

    pub fn compile_begins(&mut self, key: Key) {
        self.under_way.push(key);
    }

    pub fn compile_ends(&mut self, key: Key) {
        if let Some(position) = self.under_way.iter().position(|&each| each == key) {
            self.under_way.remove(position);
        }
    }

    pub fn only_compile(&self) -> Option<Key> {
        self.under_way.first().copied().filter(|_| self.under_way.len() == 1)
    }

    /// A thread with no compile of its `own` works on a shader, or a clone of one, that a compile
    /// left behind, or else helps with the one that is under way.
    pub fn assign(
        &mut self,
        own: Option<Key>,
        address: u64,
        origin: u64,
        cloned_from: u64,
    ) -> Option<Key> {
        let at = |address| self.by_address.get(&address).filter(|known| known.0 == origin);
        let key = own
            .or_else(|| Some(at(cloned_from).or(at(address))?.1))
            .or_else(|| self.by_origin.get(&origin).copied())
            .or_else(|| self.only_compile())?;
        self.by_address.insert(address, (origin, key));
        self.by_origin.insert(origin, key);
        Some(key)
    }
}

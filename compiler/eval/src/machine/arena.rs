//! Shared or private memory, for all of a batch.

use std::ops::Range;

use crate::bounds::Bounds;
use crate::shadow::ShadowMemory;
use crate::taint::{BOUNDED, Datum, Taint, UNBOUNDED, add_selector};
use crate::writes::{joined, put, span, spread, word};

pub struct Arena {
    bytes: Vec<u8>,
    taints: Vec<Taint>,
    shadow: ShadowMemory,
}

impl Arena {
    /// The padding lets any access be a whole word.
    pub fn new(size: usize) -> Self {
        Self {
            bytes: vec![0; size + 8],
            taints: vec![0; size + 8],
            shadow: ShadowMemory::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() - 8
    }

    pub fn fill(&mut self, (bits, taint): (u64, Taint)) {
        self.bytes.fill(bits as u8);
        self.taints.fill(taint);
        self.shadow.clear();
    }

    #[inline(always)]
    pub fn load(&self, offset: usize, length: usize) -> Datum {
        let bits = word(&self.bytes, offset) & span(length);
        let taint = joined(word(&self.taints, offset) & span(length));
        if taint & BOUNDED == 0 {
            return Datum { bits, taint, bounds: None };
        }
        let get_byte = |offset: usize| match self.taints[offset] & UNBOUNDED {
            0 => Bounds::Exact(self.bytes[offset].into()),
            _ => Bounds::Any,
        };
        Datum::new(bits, taint, self.shadow.read(offset, length, get_byte))
    }

    #[inline(always)]
    pub fn store(&mut self, offset: usize, length: usize, value: Datum) {
        if word(&self.taints, offset) & span(length) & spread(BOUNDED) != 0 {
            self.shadow.erase(offset, length);
        }
        put(&mut self.bytes, offset, length, value.bits);
        put(&mut self.taints, offset, length, spread(value.taint));
        if let Some(bounds) = value.bounds {
            self.shadow.insert(offset, length, bounds);
        }
    }

    /// For bytes that another execution may have overwritten.
    pub fn add_taint(&mut self, bytes: Range<usize>, selector: Taint) {
        for offset in bytes {
            let old = self.taints[offset];
            self.taints[offset] = add_selector(old, selector);
            if old & !self.taints[offset] & BOUNDED != 0 {
                self.shadow.erase(offset, 1);
            }
        }
    }
}

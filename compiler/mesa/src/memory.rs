//! The address space that we read, whoever's it is.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

pub const PAGE_SIZE: usize = 4096;

const MAX_STRING: usize = 1 << 16;

/// An address that could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read memory at {0:#x}")]
pub struct Fault(pub u64);

pub trait Memory {
    /// The eight bytes at an address.
    fn word(&self, address: u64) -> Option<u64>;

    /// The caller depends on this word, which it has just read.
    #[inline(always)]
    fn watch_word(&self, _address: u64, _value: u64) {}

    /// The caller depends on these bits of it alone.
    #[inline(always)]
    fn watch_bits(&self, _address: u64, _mask: u64, _value: u64) {}

    #[inline(always)]
    fn watched_word(&self, address: u64) -> Result<u64, Fault> {
        let value = self.word(address).ok_or(Fault(address))?;
        self.watch_word(address, value);
        Ok(value)
    }

    fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>, Fault> {
        let skipped = (address % 8) as usize;
        let mut bytes = Vec::new();
        while bytes.len() < skipped + length {
            let at = (address & !7).wrapping_add(bytes.len() as u64);
            bytes.extend(self.watched_word(at)?.to_le_bytes());
        }
        Ok(bytes[skipped..skipped + length].to_vec())
    }

    /// A C string, cut at 64 KiB.
    fn string(&self, address: u64) -> Result<String, Fault> {
        let mut bytes = Vec::with_capacity(32);
        let (mut at, mut skip) = (address & !7, (address % 8) as usize);
        while bytes.len() < MAX_STRING {
            let word = self.watched_word(at)?.to_le_bytes();
            let end = word[skip..].iter().position(|&byte| byte == 0);
            bytes.extend(&word[skip..end.map_or(8, |end| skip + end)]);
            if end.is_some() {
                break;
            }
            (at, skip) = (at.wrapping_add(8), 0);
        }
        Ok(String::from_utf8_lossy_owned(bytes))
    }

    fn optional_string(&self, address: u64) -> Result<Option<String>, Fault> {
        (address != 0).then(|| self.string(address)).transpose()
    }
}

/// Memory that is costly to ask for. Each page is fetched once, so it is good for one stop only.
pub struct Paged<F> {
    /// Fills the page at an address, and says whether it could.
    fetch: F,
    pages: RefCell<FxHashMap<u64, Option<Box<[u64; PAGE_SIZE / 8]>>>>,
}

impl<F: Fn(u64, &mut [u8]) -> bool> Paged<F> {
    pub fn new(fetch: F) -> Self {
        Self { fetch, pages: RefCell::default() }
    }

    fn aligned_word(&self, address: u64) -> Option<u64> {
        let start = address & !(PAGE_SIZE as u64 - 1);
        let mut pages = self.pages.borrow_mut();
        let page = pages.entry(start).or_insert_with(|| {
            let mut page = Box::new([0; PAGE_SIZE / 8]);
            (self.fetch)(start, bytemuck::cast_slice_mut(&mut page[..])).then_some(page)
        });
        Some(page.as_ref()?[(address - start) as usize / 8])
    }
}

impl<F: Fn(u64, &mut [u8]) -> bool> Memory for Paged<F> {
    fn word(&self, address: u64) -> Option<u64> {
        let low = self.aligned_word(address & !7)?;
        Some(match address % 8 * 8 {
            0 => low,
            shift => {
                low >> shift | self.aligned_word(address.checked_add(8)? & !7)? << (64 - shift)
            }
        })
    }
}

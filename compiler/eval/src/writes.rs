//! What a dispatch leaves in its resources, as the pages that it changed. So the cost follows the
//! work, not the buffers' size.

use nirscope_format::{Expectation, Resource, Results, Scalar, ScalarKind};
use nirscope_nir::{AluType, BaseType};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bounds::Bounds;
use crate::shadow::ShadowMemory;
use crate::taint::{BOUNDED, Datum, Taint, UNBOUNDED, UNDEFINED, add_selector};

const PAGE: usize = 4096;

#[derive(Clone, Default)]
pub struct Writes {
    /// For each resource, by page number.
    pages: Vec<Vec<Option<Box<Page>>>>,
    shadows: FxHashMap<usize, ShadowMemory>,
    /// The resources in which a store may hit any byte, with the taint of its address.
    clobbered: FxHashMap<usize, Taint>,
    /// The images to which a store or an atomic was out of bounds, and so was dropped.
    pub(crate) overrun_images: FxHashSet<usize>,
}

#[derive(Clone)]
struct Page {
    /// With room for a whole word at the last byte.
    bytes: [u8; PAGE + 8],
    marks: [Mark; PAGE],
    taints: [Taint; PAGE + 8],
}

/// What was last stored in a byte.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mark {
    Nothing,
    #[default]
    Bits,
    Half,
    Single,
    Double,
    /// A texel's channel that is a fraction.
    Unorm8,
    Unorm16,
    Snorm8,
    Snorm16,
}

/// Up to eight bytes from an offset on. Those that are not there are zero.
#[inline(always)]
pub fn word(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    rest.first_chunk().map_or_else(
        || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        |&whole| u64::from_le_bytes(whole),
    )
}

/// For memory that has room for a whole word at `at`.
#[inline(always)]
pub fn put(bytes: &mut [u8], at: usize, length: usize, value: u64) {
    let changed = span(length);
    let merged = word(bytes, at) & !changed | value & changed;
    bytes[at..at + 8].copy_from_slice(&merged.to_le_bytes());
}

/// The bits of so many bytes.
#[inline(always)]
pub fn span(length: usize) -> u64 {
    crate::number::mask(8 * length as u8)
}

/// Of some bytes together, given theirs as a word.
#[inline(always)]
pub fn joined(taints: u64) -> Taint {
    if taints == 0 { 0 } else { taints.to_le_bytes().iter().fold(0, |all, own| all | own) }
}

#[inline(always)]
pub fn spread(taint: Taint) -> u64 {
    u64::from_le_bytes([taint; 8])
}

pub fn contents(resource: &Resource) -> &[u8] {
    resource.contents.as_ref().map_or(&[], |contents| contents.bytes())
}

impl Writes {
    pub fn of_results(resources: &[Resource], results: &Results) -> Self {
        let mut writes = Self::default();
        for Expectation { resource, offset, bytes, .. } in &results.expected {
            let room =
                resources.get(*resource).map_or(0, |own| own.size.saturating_sub(*offset)) as usize;
            let mut at = *offset as usize;
            let mut rest = &bytes.bytes()[..room.min(bytes.bytes().len())];
            while let Some(part) =
                rest.split_off(..rest.len().min(PAGE - at % PAGE)).filter(|part| !part.is_empty())
            {
                writes.page_mut(resources, *resource, at / PAGE).bytes[at % PAGE..][..part.len()]
                    .copy_from_slice(part);
                at += part.len();
            }
        }
        writes
    }

    /// All of a resource as the dispatch leaves it.
    pub fn bytes(&self, resources: &[Resource], resource: usize) -> Vec<u8> {
        let mut bytes = resources[resource].bytes();
        for (number, stretch) in bytes.chunks_mut(PAGE).enumerate() {
            if let Some(page) = self.page(resource, number) {
                stretch.copy_from_slice(&page.bytes[..stretch.len()]);
            }
        }
        bytes
    }

    #[inline(always)]
    pub(crate) fn read(
        &self,
        resources: &[Resource],
        resource: usize,
        at: usize,
        length: usize,
    ) -> (u64, Taint) {
        let within = at % PAGE;
        match self.page(resource, at / PAGE) {
            _ if within + length > PAGE => self.read_across(resources, resource, at, length),
            Some(page) => (
                word(&page.bytes, within) & span(length),
                joined(word(&page.taints, within) & span(length)),
            ),
            None => (word(contents(&resources[resource]), at) & span(length), 0),
        }
    }

    #[inline(always)]
    pub(crate) fn load(
        &self,
        resources: &[Resource],
        resource: usize,
        at: usize,
        length: usize,
    ) -> Datum {
        let (bits, taint) = self.read(resources, resource, at, length);
        if taint & BOUNDED == 0 {
            return Datum { bits, taint, bounds: None };
        }
        let get_byte = |at| match self.read(resources, resource, at, 1) {
            (byte, taint) if taint & UNBOUNDED == 0 => Bounds::Exact(byte),
            _ => Bounds::Any,
        };
        let bounds = self.get_shadow(resource).map(|shadow| shadow.read(at, length, get_byte));
        Datum::new(bits, taint, bounds.unwrap_or(Bounds::Any))
    }

    pub(crate) fn get_shadow(&self, resource: usize) -> Option<&ShadowMemory> {
        self.shadows.get(&resource)
    }

    pub(crate) fn clobber(&mut self, resource: usize, taint: Taint) {
        *self.clobbered.entry(resource).or_default() |= taint & UNBOUNDED;
    }

    pub(crate) fn get_clobber_taint(&self, resource: usize) -> Taint {
        self.clobbered.get(&resource).copied().unwrap_or(0)
    }

    /// For bytes that another execution may have overwritten.
    pub(crate) fn add_taint(
        &mut self,
        resources: &[Resource],
        resource: usize,
        bytes: std::ops::Range<usize>,
        selector: Taint,
    ) {
        if let Some(shadow) = self.shadows.get_mut(&resource) {
            shadow.erase(bytes.start, bytes.len());
        }
        for at in bytes {
            let taint = &mut self.page_mut(resources, resource, at / PAGE).taints[at % PAGE];
            *taint = add_selector(*taint, selector);
        }
    }

    #[inline(always)]
    pub(crate) fn store(
        &mut self,
        resources: &[Resource],
        resource: usize,
        at: usize,
        length: usize,
        Datum { bits: value, taint, bounds }: Datum,
        mark: Mark,
    ) {
        if !self.shadows.is_empty() && self.read(resources, resource, at, length).1 & BOUNDED != 0 {
            self.shadows.entry(resource).or_default().erase(at, length);
        }
        if let Some(bounds) = bounds {
            self.shadows.entry(resource).or_default().insert(at, length, bounds);
        }
        let mut part = |at: usize, length: usize, value: u64| {
            let (page, within) = (self.page_mut(resources, resource, at / PAGE), at % PAGE);
            put(&mut page.bytes, within, length, value);
            put(&mut page.taints, within, length, spread(taint));
            page.marks[within..within + length].fill(mark);
        };
        let first = length.min(PAGE - at % PAGE);
        part(at, first, value);
        if first < length {
            part(at + first, length - first, value >> (8 * first));
        }
    }

    pub fn touches(&self, resource: usize) -> bool {
        self.pages.get(resource).is_some_and(|pages| !pages.is_empty())
    }

    pub(crate) fn mark(&self, resource: usize, at: usize) -> Mark {
        self.page(resource, at / PAGE).map_or(Mark::Nothing, |page| page.marks[at % PAGE])
    }

    /// Takes on what later workgroups wrote.
    pub(crate) fn absorb(&mut self, resources: &[Resource], later: Self) {
        for (resource, shadow) in later.shadows {
            self.shadows.entry(resource).or_default().extend(shadow);
        }
        self.overrun_images.extend(later.overrun_images);
        for (resource, taint) in later.clobbered {
            self.clobber(resource, taint);
        }
        for (resource, pages) in later.pages.into_iter().enumerate() {
            for (number, page) in
                pages.into_iter().enumerate().filter_map(|(number, page)| Some((number, page?)))
            {
                if self.page(resource, number).is_none() {
                    *self.entry(resource, number) = Some(page);
                    continue;
                }
                let earlier = self.page_mut(resources, resource, number);
                for at in 0..PAGE {
                    // A byte that a store might have hit keeps that taint.
                    let [old, new] = [
                        (earlier.marks[at], earlier.taints[at]),
                        (page.marks[at], page.taints[at]),
                    ]
                    .map(|(mark, taint)| if mark == Mark::Nothing { taint } else { 0 });
                    if page.marks[at] != Mark::Nothing {
                        (earlier.bytes[at], earlier.marks[at], earlier.taints[at]) =
                            (page.bytes[at], page.marks[at], page.taints[at]);
                    }
                    if old | new != 0 {
                        earlier.taints[at] = add_selector(earlier.taints[at], old | new);
                    }
                }
            }
        }
    }

    /// The resource and offset of each byte that differs, in order.
    pub fn differing<'a>(
        &'a self,
        other: &'a Self,
        resources: &'a [Resource],
    ) -> impl Iterator<Item = (usize, usize)> + 'a {
        let count = |writes: &Self, resource: usize| writes.pages.get(resource).map_or(0, Vec::len);
        let pages = (0..resources.len()).flat_map(move |resource| {
            (0..count(self, resource).max(count(other, resource)))
                .map(move |number| (resource, number))
        });
        let bytes = |writes: &'a Self, resource: usize, number: usize| {
            writes.page(resource, number).map(|page| &page.bytes)
        };
        let changed = pages.filter(move |&(resource, number)| {
            bytes(self, resource, number) != bytes(other, resource, number)
        });
        changed.flat_map(move |(resource, number)| {
            let byte = move |writes: &Self, at| writes.read(resources, resource, at, 1).0;
            (number * PAGE..(number + 1) * PAGE)
                .filter(move |&at| byte(self, at) != byte(other, at))
                .map(move |at| (resource, at))
        })
    }

    pub(crate) fn has_defined_store(&self) -> bool {
        self.pages.iter().flatten().flatten().any(|page| {
            (0..PAGE).any(|at| page.marks[at] != Mark::Nothing && page.taints[at] & UNDEFINED == 0)
        })
    }

    /// The resource, offset and taint of each byte that has a taint.
    pub(crate) fn tainted(&self) -> impl Iterator<Item = (usize, usize, Taint)> {
        let pages = self.pages.iter().enumerate().flat_map(|(resource, pages)| {
            pages
                .iter()
                .enumerate()
                .filter_map(move |(number, page)| Some((resource, number, page.as_ref()?)))
        });
        pages.filter(|(.., page)| page.taints != [0; PAGE + 8]).flat_map(
            |(resource, number, page)| {
                (0..PAGE)
                    .filter(|&at| page.taints[at] != 0)
                    .map(move |at| (resource, number * PAGE + at, page.taints[at]))
            },
        )
    }

    #[cold]
    fn read_across(
        &self,
        resources: &[Resource],
        resource: usize,
        at: usize,
        length: usize,
    ) -> (u64, Taint) {
        let bytes = (at..at + length).rev().map(|at| self.read(resources, resource, at, 1));
        bytes.fold((0, 0), |(value, taint), (byte, own)| (value << 8 | byte, taint | own))
    }

    #[inline(always)]
    fn page(&self, resource: usize, number: usize) -> Option<&Page> {
        self.pages.get(resource)?.get(number)?.as_deref()
    }

    #[inline(always)]
    fn entry(&mut self, resource: usize, number: usize) -> &mut Option<Box<Page>> {
        if self.pages.len() <= resource {
            self.pages.resize(resource + 1, Vec::new());
        }
        let pages = &mut self.pages[resource];
        if pages.len() <= number {
            pages.resize(number + 1, None);
        }
        &mut pages[number]
    }

    #[inline(always)]
    fn page_mut(&mut self, resources: &[Resource], resource: usize, number: usize) -> &mut Page {
        self.entry(resource, number).get_or_insert_with(|| {
            Page::copy(contents(&resources[resource]).chunks(PAGE).nth(number).unwrap_or_default())
        })
    }
}

impl Page {
    #[cold]
    fn copy(original: &[u8]) -> Box<Self> {
        let mut page = Box::new(Self { bytes: [0; _], marks: [Mark::Nothing; _], taints: [0; _] });
        page.bytes[..original.len()].copy_from_slice(original);
        page
    }
}

impl Mark {
    pub fn of(scalar: AluType) -> Self {
        match (scalar.base, scalar.bits) {
            (BaseType::Float, 16) => Self::Half,
            (BaseType::Float, 32) => Self::Single,
            (BaseType::Float, 64) => Self::Double,
            _ => Self::Bits,
        }
    }

    pub fn scalar(self) -> Scalar {
        let (kind, size) = match self {
            Self::Nothing | Self::Bits => return Scalar::WORD,
            Self::Half => (ScalarKind::Float, 2),
            Self::Single => (ScalarKind::Float, 4),
            Self::Double => (ScalarKind::Float, 8),
            Self::Unorm8 => (ScalarKind::Unorm, 1),
            Self::Unorm16 => (ScalarKind::Unorm, 2),
            Self::Snorm8 => (ScalarKind::Snorm, 1),
            Self::Snorm16 => (ScalarKind::Snorm, 2),
        };
        Scalar { kind, size }
    }
}

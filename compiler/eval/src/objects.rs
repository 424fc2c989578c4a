//! All that a shader can point at.
//!
//! An address of ours has its object's number in the high bits, so that an access out of bounds
//! still says what it was meant for. Any other address is one that the application's
//! pointers held.

use rustc_hash::FxHashMap;

use crate::image::{Sampler, Texture};
use crate::{Error, Result};

const OBJECT_SHIFT: u32 = 40;
/// The object numbers in a sixteenth of the address space.
const REGION_OBJECTS: u64 = 1 << 20;
/// Keeps an address just before an object's start within that object.
const BIAS: u64 = 1 << 39;

/// For each workgroup, each invocation, and all constants together.
const MAX_SHARED: u64 = 1 << 20;
const MAX_PRIVATE: u64 = 1 << 20;
const MAX_CONSTANT: u64 = 1 << 28;

#[derive(Default)]
pub struct Objects {
    all: Vec<Object>,
    /// The number in the address of the first object.
    first_number: u64,
    /// Those that have an address of the application's, with it.
    addressed: Vec<(u64, usize)>,
    pub constants: Vec<u8>,
    pub shared_size: u64,
    pub shared_is_zeroed: bool,
    pub private_size: u64,
    /// By their keys.
    pub descriptors: FxHashMap<u64, Descriptor>,
}

#[derive(Clone)]
pub struct Object {
    pub name: String,
    pub space: Space,
    /// Where it lies in its space.
    pub start: u64,
    pub size: u64,
    pub robustness: Robustness,
    /// The dispatch supplies its contents.
    pub is_input: bool,
    /// What the low half of its address is.
    origin: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Resource(usize),
    Constant,
    Shared,
    Private,
}

/// What the API says of reading past an object's end.
#[derive(Clone, Copy, PartialEq)]
pub enum Robustness {
    Forbidden,
    Anything,
    Zeros,
}

#[derive(Clone, Default)]
pub struct Descriptor {
    /// Zero if it is no buffer.
    pub address: u64,
    pub texture: Option<Result<Texture>>,
    pub sampler: Option<Result<Sampler>>,
}

/// The tables that a driver indexes with a small number. A key is that number with its table in the
/// high bits.
#[derive(Clone, Copy)]
pub enum Table {
    ConstantBuffers = 1,
    Textures,
    Images,
    Samplers,
    Variables,
}

impl Table {
    /// A handle that is a key already stays as it is.
    pub fn key(self, handle: u64) -> u64 {
        if handle >> 32 == 0 { (self as u64) << 56 | handle } else { handle }
    }
}

impl Objects {
    /// Places the objects in a part of the address space that none of `addresses` is in.
    pub fn avoiding(addresses: impl Iterator<Item = u64>) -> Result<Self> {
        let used = addresses.fold(0u16, |used, address| used | 1 << (address >> 60));
        // The first and the last region hold canonical addresses and what is computed from them.
        let region = (1..15).find(|region| used >> region & 1 == 0);
        let region = region.ok_or(Error::Limit("its buffers lie all over the address space"))?;
        Ok(Self { first_number: region * REGION_OBJECTS, ..Self::default() })
    }

    /// As [`Self::constant`], for push constants and kernel arguments.
    pub fn add_input(&mut self, name: String, bytes: &[u8]) -> Result<u64> {
        let address = self.constant(name, bytes)?;
        self.all.last_mut().into_iter().for_each(|object| object.is_input = true);
        Ok(address)
    }

    /// Each of these returns the new object's address.
    pub fn add(
        &mut self,
        name: String,
        space: Space,
        start: u64,
        size: u64,
        robustness: Robustness,
    ) -> u64 {
        // A kernel's local pointers must stay right when they are cut down to offsets.
        let origin = if space == Space::Shared { start } else { 0 };
        self.all.push(Object { name, space, start, size, robustness, is_input: false, origin });
        ((self.first_number + self.all.len() as u64 - 1) << OBJECT_SHIFT) + BIAS + origin
    }

    pub fn add_addressed(&mut self, resource: usize, address: u64, size: u64) {
        self.addressed.push((address, self.all.len()));
        self.addressed.sort_unstable();
        self.add(
            format!("the memory at {address:#x}"),
            Space::Resource(resource),
            0,
            size,
            Robustness::Forbidden,
        );
    }

    pub fn constant(&mut self, name: String, bytes: &[u8]) -> Result<u64> {
        let start = self.constants.len() as u64;
        check_constant_size(start + bytes.len() as u64)?;
        self.constants.extend(bytes);
        Ok(self.add(name, Space::Constant, start, bytes.len() as u64, Robustness::Forbidden))
    }

    /// Without a start, it goes after all the others.
    pub fn shared(&mut self, name: String, start: Option<u64>, size: u64) -> Result<u64> {
        let start = start.unwrap_or(self.shared_size.next_multiple_of(128));
        self.shared_size = self.shared_size.max(start.saturating_add(size));
        if self.shared_size > MAX_SHARED {
            return Err(Error::Limit("it has over 1 MiB of shared memory"));
        }
        Ok(self.add(name, Space::Shared, start, size, Robustness::Forbidden))
    }

    pub fn private(&mut self, name: String, size: u64) -> Result<u64> {
        let start = self.private_size;
        self.private_size = start.saturating_add(size);
        if self.private_size > MAX_PRIVATE {
            return Err(Error::Limit("it has over 1 MiB of variables for each invocation"));
        }
        Ok(self.add(name, Space::Private, start, size, Robustness::Forbidden))
    }

    /// The object that an address is meant for, and the offset in it.
    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<(&Object, i64)> {
        let number = (address >> OBJECT_SHIFT).wrapping_sub(self.first_number);
        let Some(object) = self.all.get(number as usize) else {
            let (start, number) = self.addressed
                [self.addressed.partition_point(|&(start, _)| start <= address).checked_sub(1)?];
            return Some((&self.all[number], (address - start) as i64));
        };
        Some((object, (address % (1 << OBJECT_SHIFT)).wrapping_sub(BIAS + object.origin) as i64))
    }
}

pub fn check_constant_size(size: u64) -> Result<()> {
    if size > MAX_CONSTANT { Err(Error::Limit("it has over 256 MiB of constants")) } else { Ok(()) }
}

impl Object {
    /// Where some bytes lie in its space, if they are within it.
    #[inline(always)]
    pub fn locate(&self, offset: i64, length: u64) -> Option<usize> {
        ((offset as u64).checked_add(length)? <= self.size)
            .then(|| (self.start + offset as u64) as usize)
    }
}

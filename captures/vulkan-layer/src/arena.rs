//! Hands out the memory that dispatches' data is copied into. A device allows few allocations, so
//! those of one command buffer share them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::vk;
use nirscope_recorder::{Head, Shelter, Staging, Wish};
use nirscope_vulkan::{Mapped, result_name};

use crate::device::Device;
use crate::plan::Problem;

/// Blocks double in size up to this.
const LARGEST_SHARED: u64 = 8 << 20;

/// The size of all blocks.
static TAKEN: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Arena {
    /// The latest, and how much of it is in use.
    block: Option<(Arc<Block>, u64)>,
}

/// One dispatch's part of a block.
pub struct Area {
    block: Arc<Block>,
    pub start: u64,
    size: u64,
}

struct Block {
    mapped: Mapped,
    /// Dropped second, since it may be that one's memory.
    _shelter: Option<Shelter>,
}

impl Arena {
    pub unsafe fn place(
        &mut self,
        device: &Device,
        staging: &Staging,
        wish: Wish,
    ) -> Result<Area, Problem> {
        let size = staging.size;
        let (block, used) = match self.block.take() {
            Some((block, used)) if used + size <= block.mapped.size => (block, used),
            full => {
                let grown = full.map_or(0, |(block, _)| LARGEST_SHARED.min(2 * block.mapped.size));
                (unsafe { Block::new(device, size.max(grown), wish) }?.into(), 0)
            }
        };
        let description = staging.description();
        unsafe { block.mapped.at(used).copy_from(description.as_ptr(), description.len()) };
        self.block = Some((block.clone(), used + size));
        Ok(Area { block, start: used, size })
    }
}

impl Area {
    pub fn buffer(&self) -> vk::Buffer {
        self.block.mapped.buffer
    }

    /// The device may be counting meanwhile.
    pub fn head(&self) -> Head {
        let head = unsafe { self.block.mapped.at(self.start).cast::<Head>().read_volatile() };
        std::sync::atomic::fence(Ordering::Acquire);
        head
    }

    /// `change` must leave alone what the device may be writing.
    pub unsafe fn change_head(&self, change: impl FnOnce(&mut Head)) {
        change(unsafe { &mut *self.block.mapped.at(self.start).cast() })
    }

    /// Only the copies that the head says are made may be read.
    pub unsafe fn bytes(&self) -> &[u8] {
        unsafe { self.block.mapped.bytes(self.start..self.start + self.size) }
    }
}

impl Block {
    unsafe fn new(device: &Device, size: u64, wish: Wish) -> Result<Self, Problem> {
        // Those that may never be wanted must leave room for those that are.
        let limit = nirscope_recorder::staging_limit() / if wish == Wish::Perhaps { 2 } else { 1 };
        if TAKEN.load(Ordering::Relaxed) + size > limit {
            return Err(format!(
                "{} MiB of copies were already waiting in command buffers; --size-limit allows \
                 more",
                TAKEN.load(Ordering::Relaxed) >> 20
            ));
        }
        let usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let sheltered = device.host_memory.as_ref().and_then(|functions| {
            let shelter = Shelter::new(size)?;
            let (types, memory) = (&device.memory_types, shelter.memory());
            let mapped = unsafe { Mapped::over(&device.next, functions, types, memory, usage) };
            Some((mapped.ok()?, Some(shelter)))
        });
        let plain =
            || unsafe { Ok((Mapped::new(&device.next, &device.memory_types, size, usage)?, None)) };
        let (mapped, _shelter) =
            sheltered.map_or_else(plain, Ok).map_err(|error: vk::Result| {
                format!("there was no room to copy it: {}", result_name(error.as_raw()))
            })?;
        TAKEN.fetch_add(mapped.size, Ordering::Relaxed);
        Ok(Self { mapped, _shelter })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.mapped.size, Ordering::Relaxed);
    }
}

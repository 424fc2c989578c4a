//! The device's queues, which decide what commands we may add to a command buffer.

use ash::vk;
use nirscope_vulkan::array;

use crate::hooks::{after, before};

/// By queue family index.
pub struct QueueFamilies(Vec<QueueFamily>);

struct QueueFamily {
    flags: vk::QueueFlags,
    /// How many of its queues the application created.
    queue_count: u32,
}

#[derive(Clone, Copy, Default)]
pub struct CommandPool {
    pub family_index: u32,
    pub is_protected: bool,
}

impl QueueFamilies {
    pub fn new(
        properties: &[vk::QueueFamilyProperties],
        created: &[vk::DeviceQueueCreateInfo],
    ) -> Self {
        let describe = |(index, properties): (u32, &vk::QueueFamilyProperties)| {
            let infos = created.iter().filter(|info| info.queue_family_index == index);
            let queue_count = infos.map(|info| info.queue_count).sum();
            QueueFamily { flags: properties.queue_flags, queue_count }
        };
        Self((0..).zip(properties).map(describe).collect())
    }

    pub fn supports_graphics(&self, family_index: u32) -> bool {
        let family = self.0.get(family_index as usize);
        family.is_some_and(|family| family.flags.contains(vk::QueueFlags::GRAPHICS))
    }

    pub fn count_queues(&self, family_indices: &[u32]) -> u32 {
        let families = family_indices.iter().filter_map(|&index| self.0.get(index as usize));
        families.map(|family| family.queue_count).sum()
    }
}

/// Returns the families that may use an image at once, or none if one family owns it at a time.
///
/// # Safety
/// `info` must be valid.
pub unsafe fn get_concurrent_families(info: &vk::ImageCreateInfo) -> Vec<u32> {
    if info.sharing_mode != vk::SharingMode::CONCURRENT {
        return Vec::new();
    }
    // SAFETY: the array is valid in this sharing mode.
    unsafe { array(info.p_queue_family_indices, info.queue_family_index_count) }.into()
}

after! {
    b"CreateCommandPool": fn create_command_pool(
        handle: vk::Device,
        info: *const vk::CommandPoolCreateInfo,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::CommandPool
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            let family_index = (*info).queue_family_index;
            let is_protected = (*info).flags.contains(vk::CommandPoolCreateFlags::PROTECTED);
            device.command_pools.lock().insert(*created, CommandPool { family_index, is_protected });
        }
    };
}

before! {
    b"DestroyCommandPool": fn destroy_command_pool(
        handle: vk::Device, pool: vk::CommandPool, allocator: *const vk::AllocationCallbacks
    )
    => v1_0, |device| {
        device.recordings.remove(pool, &device.recordings.members(pool));
        device.command_pools.lock().remove(&pool);
    };
}

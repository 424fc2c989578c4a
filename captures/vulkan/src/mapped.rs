//! A buffer that the host can read and write, and the barriers around copying to one.
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use crate::formats::mappable_type;

/// Its methods are unsafe as Vulkan's own are: the device must not be using it meanwhile.
pub struct Mapped {
    device: Arc<ash::Device>,
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    start: usize,
    pub size: u64,
}

impl Mapped {
    pub unsafe fn new(
        device: &Arc<ash::Device>,
        types: &vk::PhysicalDeviceMemoryProperties,
        size: u64,
        usage: vk::BufferUsageFlags,
    ) -> Result<Self, vk::Result> {
        let info = vk::BufferCreateInfo::default().size(size.max(1)).usage(usage);
        let mut addressed =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut allocation = vk::MemoryAllocateInfo::default();
        if usage.contains(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS) {
            allocation = allocation.push_next(&mut addressed);
        }
        unsafe { Self::create(device, size, &info, allocation, |own| mappable_type(types, own)) }
    }

    /// In whole pages of the host's own memory, which must outlive it.
    pub unsafe fn over(
        device: &Arc<ash::Device>,
        functions: &ash::ext::external_memory_host::DeviceFn,
        types: &vk::PhysicalDeviceMemoryProperties,
        memory: *mut [u8],
        usage: vk::BufferUsageFlags,
    ) -> Result<Self, vk::Result> {
        let kind = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
        let (start, size) = (memory.cast(), memory.len() as u64);
        let mut allowed = vk::MemoryHostPointerPropertiesEXT::default();
        let ask = functions.get_memory_host_pointer_properties_ext;
        unsafe { ask(device.handle(), kind, start, &mut allowed) }.result()?;

        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(kind);
        let info = vk::BufferCreateInfo::default().size(size).usage(usage).push_next(&mut external);
        let mut import =
            vk::ImportMemoryHostPointerInfoEXT::default().handle_type(kind).host_pointer(start);
        let allocation = vk::MemoryAllocateInfo::default().push_next(&mut import);
        let choose = |own| mappable_type(types, own & allowed.memory_type_bits);
        unsafe { Self::create(device, size, &info, allocation, choose) }
    }

    /// `choose` is given the memory types that the buffer allows, as bits.
    unsafe fn create(
        device: &Arc<ash::Device>,
        size: u64,
        info: &vk::BufferCreateInfo,
        allocation: vk::MemoryAllocateInfo,
        choose: impl FnOnce(u32) -> Option<u32>,
    ) -> Result<Self, vk::Result> {
        unsafe {
            let (buffer, memory) = (device.create_buffer(info, None)?, vk::DeviceMemory::null());
            let mut mapped = Self { device: device.clone(), buffer, memory, start: 0, size };
            let needs = device.get_buffer_memory_requirements(buffer);
            let ty = choose(needs.memory_type_bits).ok_or(vk::Result::ERROR_FEATURE_NOT_PRESENT)?;
            let allocation = allocation.allocation_size(needs.size).memory_type_index(ty);
            mapped.memory = device.allocate_memory(&allocation, None)?;
            device.bind_buffer_memory(buffer, mapped.memory, 0)?;
            let start = device.map_memory(mapped.memory, 0, vk::WHOLE_SIZE, Default::default())?;
            mapped.start = start as usize;
            Ok(mapped)
        }
    }

    pub fn at(&self, offset: u64) -> *mut u8 {
        (self.start + offset as usize) as *mut u8
    }

    pub unsafe fn bytes(&self, range: Range<u64>) -> &[u8] {
        &(unsafe { std::slice::from_raw_parts(self.start as *const u8, self.size as usize) })
            [range.start as usize..range.end as usize]
    }

    pub unsafe fn fill(&mut self, bytes: &[u8]) {
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.size as usize) }
            .copy_from_slice(bytes);
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        unsafe {
            self.device.destroy_buffer(self.buffer, None);
            self.device.free_memory(self.memory, None);
        }
    }
}

/// Orders all that comes before against all that comes after, the host included.
pub unsafe fn barrier(
    device: &ash::Device,
    commands: vk::CommandBuffer,
    transitions: &[vk::ImageMemoryBarrier<'static>],
) {
    use vk::{AccessFlags as Access, PipelineStageFlags as Stages};
    let (before, after) = (Access::MEMORY_WRITE, Access::MEMORY_READ | Access::MEMORY_WRITE);
    let memory = vk::MemoryBarrier::default()
        .src_access_mask(before)
        .dst_access_mask(after | Access::HOST_READ);
    let own = |image: &vk::ImageMemoryBarrier<'static>| {
        image
            .src_access_mask(before)
            .dst_access_mask(after)
            .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
            .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
    };
    let transitions = Vec::from_iter(transitions.iter().map(own));
    unsafe {
        device.cmd_pipeline_barrier(
            commands,
            Stages::ALL_COMMANDS,
            Stages::ALL_COMMANDS | Stages::HOST,
            Default::default(),
            &[memory],
            &[],
            &transitions,
        )
    }
}

pub fn transition(
    image: vk::Image,
    range: vk::ImageSubresourceRange,
    from: vk::ImageLayout,
    to: vk::ImageLayout,
) -> vk::ImageMemoryBarrier<'static> {
    vk::ImageMemoryBarrier::default()
        .image(image)
        .subresource_range(range)
        .old_layout(from)
        .new_layout(to)
}

//! Memory, buffers, images and their views.
//!
//! Each is destroyed when its last owner lets go. That is the application, unless commands of ours
//! still refer to it: we may copy a buffer that the application is free to destroy.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ash::vk::{self, Handle};
use nirscope_recorder::{guarded, locked};
use nirscope_vulkan::{array, links};

use crate::device::Device;
use crate::hooks::{after, finder};
use crate::loader::DEVICES;
use crate::queues::get_concurrent_families;
use crate::usage::{add_image_usage, allows_copies, with_buffer_usage};

/// Orders the creation of objects against the use of their handles. A driver reuses the handle of a
/// destroyed object, so an object that is newer than a descriptor or a view is not the one it names.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Generation(u64);

static OBJECT_COUNT: AtomicU64 = AtomicU64::new(0);

pub struct Owned<H: Destroy> {
    pub handle: H,
    pub generation: Generation,
    device: Arc<ash::Device>,
    /// Set once the application has asked, with its allocator.
    doom: Mutex<Option<Option<vk::AllocationCallbacks<'static>>>>,
}

// An allocator's callbacks may be called from any thread that is in a Vulkan call.
unsafe impl<H: Destroy> Send for Owned<H> {}
unsafe impl<H: Destroy> Sync for Owned<H> {}

pub struct Memory {
    pub owned: Owned<vk::DeviceMemory>,
    /// The application may take it away as soon as it has freed it.
    pub is_borrowed: bool,
}

pub struct Buffer {
    pub owned: Owned<vk::Buffer>,
    pub size: u64,
    pub is_copyable: bool,
    pub is_sparse: bool,
    pub memory: OnceLock<(Weak<Memory>, u64)>,
    pub address: OnceLock<u64>,
}

pub struct Image {
    pub owned: Owned<vk::Image>,
    pub description: nirscope_format::Image,
    pub is_copyable: bool,
    pub flags: vk::ImageCreateFlags,
    /// The host may read it while the device does.
    pub has_host_transfer: bool,
    /// Empty for exclusive sharing.
    pub concurrent_families: Vec<u32>,
    /// One for each plane of a disjoint image.
    pub memories: Mutex<Vec<Weak<Memory>>>,
}

#[derive(Clone, Copy)]
pub struct BufferView {
    pub generation: Generation,
    pub buffer: vk::Buffer,
    pub format: vk::Format,
    pub offset: u64,
    pub range: u64,
}

#[derive(Clone, Copy)]
pub struct ImageView {
    pub generation: Generation,
    pub image: vk::Image,
    pub kind: vk::ImageViewType,
    pub format: vk::Format,
    pub swizzle: vk::ComponentMapping,
    pub range: vk::ImageSubresourceRange,
}

pub trait Destroy: Copy {
    unsafe fn destroy(self, device: &ash::Device, allocator: Option<&vk::AllocationCallbacks>);
}

macro_rules! owned {
    ($($handle:ty, $table:ident, $destroy:ident;)*) => {$(
        impl Destroy for $handle {
            unsafe fn destroy(
                self, device: &ash::Device, allocator: Option<&vk::AllocationCallbacks>
            ) {
                unsafe { device.$destroy(self, allocator) }
            }
        }

        unsafe extern "system" fn $destroy(
            device: vk::Device, handle: $handle, allocator: *const vk::AllocationCallbacks<'static>
        ) {
            unsafe {
                let Some(device) = DEVICES.get(device) else { return };
                let known = device.$table.lock().remove(&handle);
                match known {
                    Some(known) => *locked(&known.owned.doom) = Some(allocator.as_ref().copied()),
                    None => handle.destroy(&device.next, allocator.as_ref()),
                }
            }
        }
    )*};
}

owned! {
    vk::DeviceMemory, memories, free_memory;
    vk::Buffer, buffers, destroy_buffer;
    vk::Image, images, destroy_image;
}

impl Generation {
    pub fn get_current() -> Self {
        Self(OBJECT_COUNT.load(Ordering::Relaxed))
    }

    fn allocate() -> Self {
        Self(OBJECT_COUNT.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

impl<H: Destroy> Owned<H> {
    fn new(device: &Device, handle: H) -> Self {
        Self {
            handle,
            generation: Generation::allocate(),
            device: device.next.clone(),
            doom: Mutex::default(),
        }
    }
}

impl<H: Destroy> Drop for Owned<H> {
    fn drop(&mut self) {
        if let Some(allocator) = *locked(&self.doom) {
            unsafe { self.handle.destroy(&self.device, allocator.as_ref()) }
        }
    }
}

impl Memory {
    /// Returns `None` once the application has freed it, even if commands of ours still hold it.
    fn upgrade_live(memory: &Weak<Self>) -> Option<Arc<Self>> {
        memory.upgrade().filter(|memory| locked(&memory.owned.doom).is_none())
    }
}

impl Image {
    /// Returns `None` if its memory is unbound or freed. A sparse image has none that we know of.
    pub fn get_memories(&self) -> Option<Vec<Arc<Memory>>> {
        let memories = locked(&self.memories);
        let is_sparse = self.flags.contains(vk::ImageCreateFlags::SPARSE_BINDING);
        (is_sparse || !memories.is_empty())
            .then(|| memories.iter().map(Memory::upgrade_live).collect())?
    }
}

impl Buffer {
    /// Returns `None` if its memory is unbound or freed, or if it is sparse.
    pub fn get_memory(&self) -> Option<Arc<Memory>> {
        Memory::upgrade_live(&self.memory.get()?.0)
    }

    /// What it shares memory with others in, and where in that it starts.
    pub fn place(&self) -> (u64, u64) {
        self.memory.get().map_or((self.owned.handle.as_raw(), 0), |(memory, offset)| {
            (memory.as_ptr() as u64, *offset)
        })
    }
}

finder!(function: b"CreateBuffer" create_buffer b"CreateImage" create_image b"FreeMemory" free_memory b"DestroyBuffer" destroy_buffer b"DestroyImage" destroy_image);

unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    created: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: the application passes valid arguments, to which only a valid usage is added.
    unsafe {
        let Some(device) = DEVICES.get(handle) else { return vk::Result::ERROR_UNKNOWN };
        let info = &*info;
        let (result, is_copyable) = with_buffer_usage(info, |info, is_copyable| {
            ((device.v1_0().create_buffer)(handle, info, allocator, created), is_copyable)
        });
        if result == vk::Result::SUCCESS {
            let is_sparse = info.flags.contains(vk::BufferCreateFlags::SPARSE_BINDING);
            let buffer = Buffer {
                owned: Owned::new(&device, *created),
                size: info.size,
                is_copyable,
                is_sparse,
                memory: OnceLock::new(),
                address: OnceLock::new(),
            };
            guarded(|| device.buffers.lock().insert(*created, buffer.into()));
        }
        result
    }
}

unsafe extern "system" fn create_image(
    handle: vk::Device,
    info: *const vk::ImageCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    created: *mut vk::Image,
) -> vk::Result {
    use vk::ImageUsageFlags as Usage;
    // SAFETY: the application passes valid arguments, to which only a supported usage is added.
    unsafe {
        let Some(device) = DEVICES.get(handle) else { return vk::Result::ERROR_UNKNOWN };
        let info = add_image_usage(&device, &*info);
        let result = (device.v1_0().create_image)(handle, &info, allocator, created);
        if result == vk::Result::SUCCESS {
            let vk::Extent3D { width, height, depth } = info.extent;
            let description = nirscope_format::Image {
                kind: info.image_type.as_raw() as u32,
                format: info.format.as_raw() as u32,
                channel_type: 0,
                extent: [width, height, depth],
                layers: info.array_layers,
                levels: info.mip_levels,
                samples: info.samples.as_raw(),
            };
            let image = Image {
                owned: Owned::new(&device, *created),
                description,
                is_copyable: info.usage.contains(Usage::TRANSFER_SRC) && allows_copies(&info),
                flags: info.flags,
                has_host_transfer: info.usage.contains(Usage::HOST_TRANSFER_EXT),
                concurrent_families: get_concurrent_families(&info),
                memories: Mutex::default(),
            };
            guarded(|| device.images.lock().insert(*created, image.into()));
        }
        result
    }
}

fn bind_image(device: &Device, image: vk::Image, memory: vk::DeviceMemory) {
    if let Some((image, memory)) = device.images.get(image).zip(device.memories.get(memory)) {
        locked(&image.memories).push(Arc::downgrade(&memory));
    }
}

fn bind_buffer(device: &Device, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64) {
    if let Some((buffer, memory)) = device.buffers.get(buffer).zip(device.memories.get(memory)) {
        buffer.memory.get_or_init(|| (Arc::downgrade(&memory), offset));
    }
}

after! {
    b"AllocateMemory": fn allocate_memory(
        handle: vk::Device,
        info: *const vk::MemoryAllocateInfo,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::DeviceMemory
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            let is_borrowed = links((*info).p_next)
                .any(|(ty, _)| ty == vk::StructureType::IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
            device.memories.lock().insert(
                *created,
                Memory { owned: Owned::new(device, *created), is_borrowed }.into(),
            );
        }
    };

    b"BindBufferMemory": fn bind_buffer_memory(
        handle: vk::Device, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            bind_buffer(device, buffer, memory, offset);
        }
    };

    b"BindBufferMemory2": fn bind_buffer_memory2(
        handle: vk::Device, count: u32, infos: *const vk::BindBufferMemoryInfo
    ) -> vk::Result
    => v1_1, |device, result| {
        for info in array(infos, count).iter().filter(|_| result == vk::Result::SUCCESS) {
            bind_buffer(device, info.buffer, info.memory, info.memory_offset);
        }
    };

    b"BindImageMemory": fn bind_image_memory(
        handle: vk::Device, image: vk::Image, memory: vk::DeviceMemory, offset: u64
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            bind_image(device, image, memory);
        }
    };

    b"BindImageMemory2": fn bind_image_memory2(
        handle: vk::Device, count: u32, infos: *const vk::BindImageMemoryInfo
    ) -> vk::Result
    => v1_1, |device, result| {
        for info in array(infos, count).iter().filter(|_| result == vk::Result::SUCCESS) {
            bind_image(device, info.image, info.memory);
        }
    };

    b"GetBufferDeviceAddress": fn get_buffer_device_address(
        handle: vk::Device, info: *const vk::BufferDeviceAddressInfo
    ) -> u64
    => v1_2, |device, address| {
        device.buffers.get((*info).buffer).map(|buffer| buffer.address.set(address))
    };

    b"CreateBufferView": fn create_buffer_view(
        handle: vk::Device,
        info: *const vk::BufferViewCreateInfo,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::BufferView
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            let vk::BufferViewCreateInfo { buffer, format, offset, range, .. } = *info;
            let generation = Generation::allocate();
            device
                .buffer_views
                .lock()
                .insert(*created, BufferView { generation, buffer, format, offset, range });
        }
    };

    b"CreateImageView": fn create_image_view(
        handle: vk::Device,
        info: *const vk::ImageViewCreateInfo,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::ImageView
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            let vk::ImageViewCreateInfo {
                image,
                view_type: kind,
                format,
                components: swizzle,
                subresource_range: range,
                ..
            } = *info;
            let generation = Generation::allocate();
            device
                .image_views
                .lock()
                .insert(*created, ImageView { generation, image, kind, format, swizzle, range });
        }
    };
}

crate::hooks::before! {
    b"DestroyBufferView": fn destroy_buffer_view(
        handle: vk::Device, view: vk::BufferView, allocator: *const vk::AllocationCallbacks
    )
    => v1_0, |device| device.buffer_views.lock().remove(&view);

    b"DestroyImageView": fn destroy_image_view(
        handle: vk::Device, view: vk::ImageView, allocator: *const vk::AllocationCallbacks
    )
    => v1_0, |device| device.image_views.lock().remove(&view);
}

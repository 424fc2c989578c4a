//! Adds `TRANSFER_SRC` to the usage of resources that a shader can read, so that they can be copied.
//!
//! Every call that takes a create info gets the same change. Otherwise an application could
//! allocate memory by one usage and bind a resource of another.

use ash::vk;
use nirscope_recorder::keeps_data;
use nirscope_vulkan::links;

use crate::device::Device;
use crate::hooks::finder;
use crate::loader::DEVICES;
use crate::pipelines::find;

/// Passes `call` the create info for the driver, and whether such a buffer can be copied.
///
/// # Safety
/// `info` must be valid.
pub unsafe fn with_buffer_usage<T>(
    info: &vk::BufferCreateInfo,
    call: impl FnOnce(&vk::BufferCreateInfo, bool) -> T,
) -> T {
    use vk::BufferUsageFlags as Usage;
    let shader_usage = Usage::STORAGE_BUFFER
        | Usage::UNIFORM_BUFFER
        | Usage::STORAGE_TEXEL_BUFFER
        | Usage::UNIFORM_TEXEL_BUFFER
        | Usage::INDIRECT_BUFFER
        | Usage::SHADER_DEVICE_ADDRESS;
    // SAFETY: by this function's contract.
    let (given, external) = unsafe {
        (
            find::<vk::BufferUsageFlags2CreateInfoKHR>(info.p_next),
            find::<vk::ExternalMemoryBufferCreateInfo>(info.p_next),
        )
    };
    // Whoever shares the memory must create a buffer with the same usage.
    let host_memory = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
    let is_shared = external.is_some_and(|external| !host_memory.contains(external.handle_types));
    let (mut info, mut wide) = (*info, given.copied().unwrap_or_default());
    let mut usage = given.map_or(info.usage, |wide| Usage::from_raw(wide.usage.as_raw() as u32));
    // We cannot alter a chain beyond its first link.
    if usage.intersects(shader_usage)
        && keeps_data()
        && !is_shared
        && given.is_none_or(|given| std::ptr::eq(given, info.p_next.cast()))
    {
        usage |= Usage::TRANSFER_SRC;
        wide.usage |= vk::BufferUsageFlags2KHR::TRANSFER_SRC;
        info.usage |= Usage::TRANSFER_SRC;
        info.p_next = given.map_or(info.p_next, |_| (&raw const wide).cast());
    }
    let is_protected = info.flags.contains(vk::BufferCreateFlags::PROTECTED);
    call(&info, usage.contains(Usage::TRANSFER_SRC) && !is_protected)
}

/// Returns the create info for the driver.
///
/// # Safety
/// `info` must be valid.
pub unsafe fn add_image_usage<'a>(
    device: &Device,
    info: &vk::ImageCreateInfo<'a>,
) -> vk::ImageCreateInfo<'a> {
    use vk::{ImageUsageFlags as Usage, StructureType as Type};
    let attachment_usage = Usage::COLOR_ATTACHMENT
        | Usage::DEPTH_STENCIL_ATTACHMENT
        | Usage::INPUT_ATTACHMENT
        | Usage::FRAGMENT_SHADING_RATE_ATTACHMENT_KHR
        | Usage::FRAGMENT_DENSITY_MAP_EXT;
    // SAFETY: by this function's contract.
    let (external, mut chain) =
        unsafe { (find::<vk::ExternalMemoryImageCreateInfo>(info.p_next), links(info.p_next)) };
    // The usage must be the one that a framebuffer, a swapchain or another process was told.
    let is_fixed = info.usage.intersects(attachment_usage)
        && device.description.has_feature("imagelessFramebuffer")
        || external.is_some_and(|external| !external.handle_types.is_empty())
        || info.tiling == vk::ImageTiling::DRM_FORMAT_MODIFIER_EXT
        || chain.any(|(ty, _)| {
            matches!(ty, Type::IMAGE_SWAPCHAIN_CREATE_INFO_KHR | Type::VIDEO_PROFILE_LIST_INFO_KHR)
        });
    let copyable = info.usage(info.usage | Usage::TRANSFER_SRC);
    let is_changed = info.usage.intersects(Usage::SAMPLED | Usage::STORAGE)
        && copyable.usage != info.usage
        && keeps_data()
        && !is_fixed
        && allows_copies(info)
        && device.supports_copyable_image(&copyable);
    if is_changed { copyable } else { *info }
}

/// Whether we could copy from an image like this, given the usage.
pub fn allows_copies(info: &vk::ImageCreateInfo) -> bool {
    let forbidding = vk::ImageCreateFlags::PROTECTED | vk::ImageCreateFlags::SUBSAMPLED_EXT;
    info.samples == vk::SampleCountFlags::TYPE_1 && !info.flags.intersects(forbidding)
}

unsafe extern "system" fn get_device_buffer_memory_requirements(
    handle: vk::Device,
    query: *const vk::DeviceBufferMemoryRequirements,
    requirements: *mut vk::MemoryRequirements2,
) {
    // SAFETY: the application passes valid arguments, and the copy differs only in a valid usage.
    unsafe {
        let Some(device) = DEVICES.get(handle) else { return };
        with_buffer_usage(&*(*query).p_create_info, |info, _| {
            let query = vk::DeviceBufferMemoryRequirements { p_create_info: info, ..*query };
            (device.v1_3().get_device_buffer_memory_requirements)(handle, &query, requirements)
        })
    }
}

/// Defines a function whose second argument points to an image's create info.
macro_rules! image_query {
    ($table:ident . $name:ident($query:ident $(, $argument:ident: $ty:ty)*)) => {
        unsafe extern "system" fn $name(
            handle: vk::Device, query: *const vk::$query $(, $argument: $ty)*
        ) {
            // SAFETY: the application passes valid arguments, and the copy differs only in a
            // supported usage.
            unsafe {
                let Some(device) = DEVICES.get(handle) else { return };
                let info = add_image_usage(&device, &*(*query).p_create_info);
                let query = vk::$query { p_create_info: &info, ..*query };
                (device.$table().$name)(handle, &query $(, $argument)*)
            }
        }
    };
}

image_query!(v1_3.get_device_image_memory_requirements(
    DeviceImageMemoryRequirements,
    requirements: *mut vk::MemoryRequirements2
));
image_query!(v1_3.get_device_image_sparse_memory_requirements(
    DeviceImageMemoryRequirements,
    count: *mut u32,
    requirements: *mut vk::SparseImageMemoryRequirements2
));
image_query!(maintenance5.get_device_image_subresource_layout_khr(
    DeviceImageSubresourceInfoKHR,
    layout: *mut vk::SubresourceLayout2KHR
));

finder!(function:
    b"GetDeviceBufferMemoryRequirements" get_device_buffer_memory_requirements
    b"GetDeviceImageMemoryRequirements" get_device_image_memory_requirements
    b"GetDeviceImageSparseMemoryRequirements" get_device_image_sparse_memory_requirements
    b"GetDeviceImageSubresourceLayout" get_device_image_subresource_layout_khr
);

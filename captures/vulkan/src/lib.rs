//! Vulkan's structure chains, read and written by tables generated from the registry, and the few
//! other things that the layer and the replayer both need.

mod chain;
mod formats;
mod mapped;
pub mod registry;

pub use chain::{Chain, NEXT, links, read_chain, read_structure};

pub use formats::{Level, format_info, levels};
pub use mapped::{Mapped, barrier, transition};

use ash::vk;
use nirscope_format::{DriverInfo, Pipeline, PipelineKind};

/// `VK_PIPELINE_CREATE_2_DESCRIPTOR_HEAP_BIT_EXT` and `VK_SHADER_CREATE_DESCRIPTOR_HEAP_BIT_EXT`.
pub const PIPELINE_HEAP_FLAG: u64 = 1 << 36;
const SHADER_HEAP_FLAG: u32 = 1 << 10;

/// The `VkPipelineCreateFlags2` of a pipeline, from its chain if that has them.
pub fn get_pipeline_flags(pipeline: &Pipeline) -> u64 {
    let mut chain = pipeline.chain.iter();
    let info = chain.find(|link| link.s_type == registry::VkPipelineCreateFlags2CreateInfo.s_type);
    info.map_or(pipeline.flags.into(), |info| info.scalar("flags"))
}

/// Such a pipeline has no layout.
pub fn uses_descriptor_heaps(pipeline: &Pipeline) -> bool {
    match pipeline.kind {
        PipelineKind::ShaderObject => {
            pipeline.stages.iter().any(|stage| stage.flags & SHADER_HEAP_FLAG != 0)
        }
        _ => get_pipeline_flags(pipeline) & PIPELINE_HEAP_FLAG != 0,
    }
}

/// Whether a descriptor takes an offset when its set is bound.
pub fn is_dynamic(ty: vk::DescriptorType) -> bool {
    matches!(
        ty,
        vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC | vk::DescriptorType::STORAGE_BUFFER_DYNAMIC
    )
}

/// `extended` says whether `vkGetPhysicalDeviceProperties2` may be called.
///
/// # Safety
/// `device` must belong to `instance`.
pub unsafe fn describe(
    instance: &ash::Instance,
    device: vk::PhysicalDevice,
    extended: bool,
) -> (DriverInfo, u32) {
    // SAFETY: by this function's contract.
    let properties = unsafe { instance.get_physical_device_properties(device) };
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    if extended && properties.api_version >= vk::API_VERSION_1_2 {
        // SAFETY: as above, and every 1.2 device knows this structure.
        unsafe {
            instance.get_physical_device_properties2(
                device,
                &mut vk::PhysicalDeviceProperties2::default().push_next(&mut driver),
            )
        };
    }
    let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy();
    let version = driver.driver_info_as_c_str().unwrap_or_default().to_string_lossy();
    (DriverInfo::new(&name, &version), properties.api_version)
}

/// As the specification spells it: `VK_ERROR_UNKNOWN`.
pub fn result_name(code: i32) -> String {
    format!("VK_{:?}", vk::Result::from_raw(code))
}

/// An array that an application passed, which may be null if it is empty.
///
/// # Safety
/// Unless it is null, `first` must point to `count` elements that outlive the result.
pub unsafe fn array<'a, T>(first: *const T, count: impl TryInto<usize>) -> &'a [T] {
    if first.is_null() {
        &[]
    } else {
        // SAFETY: by this function's contract.
        unsafe { std::slice::from_raw_parts(first, count.try_into().unwrap_or(0)) }
    }
}

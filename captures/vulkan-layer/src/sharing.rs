//! The extensions by which a device that is the CPU can copy into a [`Shelter`].

use std::ffi::{CStr, c_char};

use ash::{ext, khr, vk};
use nirscope_recorder::Shelter;
use nirscope_vulkan::array;

use crate::loader::Instance;

/// Vulkan 1.1 has these in its core. The loader passes each driver only those that it knows.
pub fn instance_extensions(api_version: u32) -> &'static [&'static CStr] {
    match Shelter::is_offered() && api_version < vk::API_VERSION_1_1 {
        true => {
            &[khr::get_physical_device_properties2::NAME, khr::external_memory_capabilities::NAME]
        }
        false => &[],
    }
}

/// None, unless the device needs them and has them.
pub unsafe fn device_extensions(
    instance: &Instance,
    physical: vk::PhysicalDevice,
) -> &'static [&'static CStr] {
    const NAMES: &[&CStr] = &[ext::external_memory_host::NAME, khr::external_memory::NAME];
    let kind = unsafe { instance.next.get_physical_device_properties(physical) }.device_type;
    if !Shelter::is_offered() || kind != vk::PhysicalDeviceType::CPU {
        return &[];
    }
    let offered = unsafe { instance.next.enumerate_device_extension_properties(physical) };
    let is_offered = |&name: &&CStr| {
        offered.iter().flatten().any(|own| own.extension_name_as_c_str() == Ok(name))
    };
    if NAMES.iter().all(is_offered) { NAMES } else { &[] }
}

/// The application's names, and those of ours that it lacks.
pub unsafe fn joined(
    names: *const *const c_char,
    count: u32,
    ours: &[&'static CStr],
) -> Vec<*const c_char> {
    let theirs = unsafe { array(names, count) };
    let is_new = |name: &&&CStr| theirs.iter().all(|&own| unsafe { CStr::from_ptr(own) } != **name);
    theirs.iter().copied().chain(ours.iter().filter(is_new).map(|name| name.as_ptr())).collect()
}

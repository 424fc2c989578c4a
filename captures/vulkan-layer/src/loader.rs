//! The loader's side of a layer: negotiation, the call chain, and looking functions up.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::sync::{Arc, PoisonError, RwLock};

use ash::vk::{self, Handle};
use nirscope_format::ApplicationInfo;

use crate::device::Device;
use crate::{commands, descriptors, objects, pipelines, queues, resources, sharing, usage};

const INTERFACE_VERSION: u32 = 2;
const LINK_INFO: u32 = 0;

pub struct Instance {
    pub next: ash::Instance,
    get_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    pub api_version: u32,
    pub application: ApplicationInfo,
}

/// State by the loader's dispatch table, which an instance shares with its physical devices.
pub struct ByDispatch<T>(RwLock<BTreeMap<usize, Arc<T>>>);

static INSTANCES: ByDispatch<Instance> = ByDispatch(RwLock::new(BTreeMap::new()));
pub static DEVICES: ByDispatch<Device> = ByDispatch(RwLock::new(BTreeMap::new()));

#[repr(C)]
pub struct Negotiation {
    s_type: u32,
    next: *mut c_void,
    version: u32,
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    get_device_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    get_physical_device_proc_addr: *const c_void,
}

/// `VkLayerInstanceCreateInfo` and `VkLayerDeviceCreateInfo`.
#[repr(C)]
struct LoaderInfo {
    s_type: vk::StructureType,
    next: *const c_void,
    function: u32,
    link: *const Link,
}

#[repr(C)]
struct Link {
    next: *const Link,
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    /// In a device's chain only.
    get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
}

impl<T> ByDispatch<T> {
    pub unsafe fn get(&self, handle: impl Handle) -> Option<Arc<T>> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&unsafe { dispatch_table(handle) }?)
            .cloned()
    }

    unsafe fn set(&self, handle: impl Handle, state: Option<T>) -> Option<Arc<T>> {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let key = unsafe { dispatch_table(handle) }?;
        match state {
            Some(state) => all.insert(key, Arc::new(state)),
            None => all.remove(&key),
        }
    }
}

unsafe fn dispatch_table(handle: impl Handle) -> Option<usize> {
    unsafe { (handle.as_raw() as *const usize).as_ref().copied() }
}

/// Our link of the chain. The next layer must find its own in the same place.
unsafe fn take_link<'a>(chain: *const c_void, ty: vk::StructureType) -> Option<&'a Link> {
    unsafe {
        let infos = nirscope_vulkan::links(chain).filter(|(each, _)| *each == ty);
        let info = infos
            .map(|(_, at)| at.cast::<LoaderInfo>().cast_mut())
            .find(|&info| (*info).function == LINK_INFO)?;
        let link = (*info).link.as_ref()?;
        (*info).link = link.next;
        Some(link)
    }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vkNegotiateLoaderLayerInterfaceVersion(
    interface: *mut Negotiation,
) -> vk::Result {
    unsafe {
        if (*interface).version < INTERFACE_VERSION {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        }
        (*interface).version = INTERFACE_VERSION;
        (&raw mut (*interface).get_instance_proc_addr).write(get_instance_proc_addr);
        (&raw mut (*interface).get_device_proc_addr).write(get_device_proc_addr);
        (*interface).get_physical_device_proc_addr = std::ptr::null();
    }
    vk::Result::SUCCESS
}

/// Picks our function by its Vulkan name, checking its signature against ash's.
macro_rules! functions {
    ($name:expr, { $($vulkan:literal: $ty:ident = $ours:path,)* }) => {
        match unsafe { CStr::from_ptr($name) }.to_bytes() {
            $($vulkan => Some(unsafe { transmute::<vk::$ty, unsafe extern "system" fn()>($ours) }),)*
            _ => None,
        }
    };
}

unsafe fn device_function(name: *const c_char) -> vk::PFN_vkVoidFunction {
    functions!(name, {
        b"vkGetDeviceProcAddr": PFN_vkGetDeviceProcAddr = get_device_proc_addr,
        b"vkDestroyDevice": PFN_vkDestroyDevice = destroy_device,
        b"vkCreateShaderModule": PFN_vkCreateShaderModule = objects::create_shader_module,
        b"vkDestroyShaderModule": PFN_vkDestroyShaderModule = objects::destroy_shader_module,
        b"vkCreateSampler": PFN_vkCreateSampler = objects::create_sampler,
        b"vkDestroySampler": PFN_vkDestroySampler = objects::destroy_sampler,
        b"vkCreateDescriptorSetLayout": PFN_vkCreateDescriptorSetLayout = objects::create_set_layout,
        b"vkDestroyDescriptorSetLayout": PFN_vkDestroyDescriptorSetLayout = objects::destroy_set_layout,
        b"vkCreatePipelineLayout": PFN_vkCreatePipelineLayout = objects::create_layout,
        b"vkDestroyPipelineLayout": PFN_vkDestroyPipelineLayout = objects::destroy_layout,
        b"vkCreateComputePipelines": PFN_vkCreateComputePipelines = pipelines::create_compute,
        b"vkCreateGraphicsPipelines": PFN_vkCreateGraphicsPipelines = pipelines::create_graphics,
        b"vkCreateRayTracingPipelinesKHR": PFN_vkCreateRayTracingPipelinesKHR = pipelines::create_ray_tracing,
        b"vkCreateShadersEXT": PFN_vkCreateShadersEXT = pipelines::create_shaders,
    })
    .or_else(|| {
        let name = unsafe { CStr::from_ptr(name) }.to_bytes().strip_prefix(b"vk")?;
        let finders = [
            commands::function, commands::observer, commands::forerunner,
            descriptors::observer, descriptors::forerunner,
            objects::observer, objects::forerunner, pipelines::forerunner,
            queues::observer, queues::forerunner, usage::function,
            resources::function, resources::observer, resources::forerunner,
        ];
        let core_name = name.trim_suffix(b"KHR");
        let ours = finders.into_iter().find_map(|finder| finder(core_name))?;
        Some(unsafe { transmute::<*const (), unsafe extern "system" fn()>(ours) })
    })
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    let ours = functions!(name, {
        b"vkGetInstanceProcAddr": PFN_vkGetInstanceProcAddr = get_instance_proc_addr,
        b"vkCreateInstance": PFN_vkCreateInstance = create_instance,
        b"vkDestroyInstance": PFN_vkDestroyInstance = destroy_instance,
        b"vkCreateDevice": PFN_vkCreateDevice = create_device,
    });
    ours.or_else(|| unsafe {
        let next = (INSTANCES.get(instance)?.get_proc_addr)(instance, name)?;
        device_function(name).or(Some(next))
    })
}

unsafe extern "system" fn get_device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    unsafe {
        let next = (DEVICES.get(device)?.get_proc_addr)(device, name)?;
        device_function(name).or(Some(next))
    }
}

unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    instance: *mut vk::Instance,
) -> vk::Result {
    let create = || unsafe {
        let get_proc_addr =
            take_link((*info).p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO)?
                .get_instance_proc_addr;
        let create = get_proc_addr(vk::Instance::null(), c"vkCreateInstance".as_ptr())?;
        let create = transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateInstance>(create);

        let info = &*info;
        let application = info.p_application_info.as_ref();
        let api_version = application.map_or(0, |own| own.api_version).max(vk::API_VERSION_1_0);
        let application = describe_application(&application.copied().unwrap_or_default());
        let added = sharing::instance_extensions(api_version);
        let names =
            sharing::joined(info.pp_enabled_extension_names, info.enabled_extension_count, added);
        let result = create(&info.enabled_extension_names(&names), allocator, instance);
        if result == vk::Result::SUCCESS {
            let entry = ash::StaticFn { get_instance_proc_addr: get_proc_addr };
            let next = ash::Instance::load(&entry, *instance);
            INSTANCES
                .set(*instance, Some(Instance { next, get_proc_addr, application, api_version }));
        }
        Some(result)
    };
    create().unwrap_or(vk::Result::ERROR_INITIALIZATION_FAILED)
}

/// # Safety
/// The names in `info` must be null or C strings.
unsafe fn describe_application(info: &vk::ApplicationInfo) -> ApplicationInfo {
    // SAFETY: by this function's contract.
    let names = unsafe { [info.application_name_as_c_str(), info.engine_name_as_c_str()] };
    let [name, engine_name] = names.map(|name| name.unwrap_or_default().to_string_lossy().into());
    ApplicationInfo {
        name,
        version: info.application_version,
        engine_name,
        engine_version: info.engine_version,
        executable: nirscope_recorder::get_executable_name(),
    }
}

unsafe extern "system" fn destroy_instance(
    instance: vk::Instance,
    allocator: *const vk::AllocationCallbacks,
) {
    unsafe {
        if let Some(state) = INSTANCES.set(instance, None) {
            (state.next.fp_v1_0().destroy_instance)(instance, allocator);
        }
    }
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    device: *mut vk::Device,
) -> vk::Result {
    let create = || unsafe {
        let instance = INSTANCES.get(physical)?;
        let link = take_link((*info).p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)?;
        let get_proc_addr = link.get_device_proc_addr?;
        let create =
            (link.get_instance_proc_addr)(instance.next.handle(), c"vkCreateDevice".as_ptr())?;
        let create = transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateDevice>(create);

        let info = &*info;
        let added = sharing::device_extensions(&instance, physical);
        let names =
            sharing::joined(info.pp_enabled_extension_names, info.enabled_extension_count, added);
        let result = create(physical, &info.enabled_extension_names(&names), allocator, device);
        if result == vk::Result::SUCCESS {
            let imports = !added.is_empty();
            let state = Device::new(instance, physical, info, *device, get_proc_addr, imports);
            DEVICES.set(*device, Some(state));
        }
        Some(result)
    };
    create().unwrap_or(vk::Result::ERROR_INITIALIZATION_FAILED)
}

unsafe extern "system" fn destroy_device(
    device: vk::Device,
    allocator: *const vk::AllocationCallbacks,
) {
    unsafe {
        if let Some(state) = DEVICES.set(device, None) {
            state.release();
            (state.v1_0().destroy_device)(device, allocator);
        }
    }
}

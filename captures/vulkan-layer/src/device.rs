//! What we keep for each device.

use std::ffi::{CStr, CString, c_void};
use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};

use ash::vk;
use nirscope_format::{self as format, Blob, Layout, SetLayout, Structure};
use nirscope_recorder::locked;
use nirscope_vulkan::{array, read_chain, registry};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::courier::Courier;
use crate::descriptors::{Set, Template};
use crate::loader::Instance;
use crate::queues::{CommandPool, QueueFamilies};
use crate::recording::Recording;
use crate::resources::{Buffer, BufferView, Image, ImageView, Memory};
use crate::shader::Shader;

pub struct Device {
    pub get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    pub next: Arc<ash::Device>,
    shader_object: ash::ext::shader_object::DeviceFn,
    ray_tracing: ash::khr::ray_tracing_pipeline::DeviceFn,
    conditional: ash::ext::conditional_rendering::DeviceFn,
    maintenance5: ash::khr::maintenance5::DeviceFn,
    maintenance6: ash::khr::maintenance6::DeviceFn,
    push_descriptor: ash::khr::push_descriptor::DeviceFn,
    physical: (Arc<Instance>, vk::PhysicalDevice),
    pub description: Arc<format::Device>,
    pub queue_families: QueueFamilies,
    pub memory_types: vk::PhysicalDeviceMemoryProperties,
    /// If we have enabled it.
    pub host_memory: Option<ash::ext::external_memory_host::DeviceFn>,
    tables: Tables,
}

#[derive(Default)]
pub struct Tables {
    pub modules: Objects<vk::ShaderModule, Blob>,
    pub samplers: Objects<vk::Sampler, Vec<Structure>>,
    pub set_layouts: Objects<vk::DescriptorSetLayout, Arc<SetLayout>>,
    pub layouts: Objects<vk::PipelineLayout, Arc<Layout>>,
    pub render_passes: Objects<vk::RenderPass, Vec<Structure>>,
    pub libraries: Objects<vk::Pipeline, format::Pipeline>,
    pub pipelines: Objects<vk::Pipeline, Arc<Shader>>,
    pub shaders: Objects<vk::ShaderEXT, Arc<Shader>>,
    pub memories: Objects<vk::DeviceMemory, Arc<Memory>>,
    pub buffers: Objects<vk::Buffer, Arc<Buffer>>,
    pub images: Objects<vk::Image, Arc<Image>>,
    pub buffer_views: Objects<vk::BufferView, BufferView>,
    pub image_views: Objects<vk::ImageView, ImageView>,
    pub templates: Objects<vk::DescriptorUpdateTemplate, Arc<Template>>,
    pub sets: Pooled<vk::DescriptorPool, vk::DescriptorSet, Mutex<Set>>,
    pub command_pools: Objects<vk::CommandPool, CommandPool>,
    pub recordings: Pooled<vk::CommandPool, vk::CommandBuffer, Mutex<Recording>>,
    /// Dispatches that have been recorded and not submitted, counted only when a range is wanted.
    pub unsubmitted: AtomicU64,
    pub courier: Courier,
}

/// Descriptions of live objects. A pipeline copies those that it uses, since the application may
/// destroy them at once.
pub struct Objects<H, T>(Mutex<FxHashMap<H, T>>);

/// Objects that go when their pool does.
pub struct Pooled<P, H, T> {
    objects: Objects<H, Arc<T>>,
    pools: Objects<P, FxHashSet<H>>,
}

/// Gives the next layer's functions by the names that the macros of `hooks` use.
macro_rules! function_tables {
    ($($name:ident: $ty:ty = |$own:ident| $table:expr;)*) => {
        $(pub fn $name(&self) -> &$ty {
            let $own = self;
            $table
        })*
    };
}

impl Device {
    pub unsafe fn new(
        instance: Arc<Instance>,
        physical: vk::PhysicalDevice,
        info: &vk::DeviceCreateInfo,
        device: vk::Device,
        get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
        imports_memory: bool,
    ) -> Self {
        // A promoted function may be there under either name.
        let load = |name: &CStr| {
            let bare = name.to_bytes().trim_suffix(b"KHR");
            let mut names = [&b""[..], b"KHR"]
                .into_iter()
                .filter_map(|suffix| CString::new([bare, suffix].concat()).ok());
            names
                .find_map(|name| unsafe { get_proc_addr(device, name.as_ptr()) })
                .map_or(std::ptr::null(), |f| f as *const c_void)
        };
        let description =
            nirscope_recorder::guarded(|| unsafe { describe(&instance, physical, info) });
        Self {
            get_proc_addr,
            next: unsafe { ash::Device::load_with(load, device) }.into(),
            shader_object: ash::ext::shader_object::DeviceFn::load(load),
            ray_tracing: ash::khr::ray_tracing_pipeline::DeviceFn::load(load),
            conditional: ash::ext::conditional_rendering::DeviceFn::load(load),
            // SAFETY: `physical` is of this instance, and the driver has accepted `info`.
            queue_families: unsafe {
                QueueFamilies::new(
                    &instance.next.get_physical_device_queue_family_properties(physical),
                    array(info.p_queue_create_infos, info.queue_create_info_count),
                )
            },
            maintenance5: ash::khr::maintenance5::DeviceFn::load(load),
            maintenance6: ash::khr::maintenance6::DeviceFn::load(load),
            push_descriptor: ash::khr::push_descriptor::DeviceFn::load(load),
            description: Arc::new(description.unwrap_or_default()),
            memory_types: unsafe { instance.next.get_physical_device_memory_properties(physical) },
            host_memory: imports_memory
                .then(|| ash::ext::external_memory_host::DeviceFn::load(load)),
            physical: (instance, physical),
            tables: Tables::default(),
        }
    }

    function_tables! {
        v1_0: ash::DeviceFnV1_0 = |own| own.next.fp_v1_0();
        v1_1: ash::DeviceFnV1_1 = |own| own.next.fp_v1_1();
        v1_2: ash::DeviceFnV1_2 = |own| own.next.fp_v1_2();
        v1_3: ash::DeviceFnV1_3 = |own| own.next.fp_v1_3();
        shader_object: ash::ext::shader_object::DeviceFn = |own| &own.shader_object;
        ray_tracing: ash::khr::ray_tracing_pipeline::DeviceFn = |own| &own.ray_tracing;
        conditional: ash::ext::conditional_rendering::DeviceFn = |own| &own.conditional;
        maintenance5: ash::khr::maintenance5::DeviceFn = |own| &own.maintenance5;
        maintenance6: ash::khr::maintenance6::DeviceFn = |own| &own.maintenance6;
        push_descriptor: ash::khr::push_descriptor::DeviceFn = |own| &own.push_descriptor;
    }

    /// Whether the device can create an image from `info`, whose usage has `TRANSFER_SRC`, and copy
    /// from it.
    pub fn supports_copyable_image(&self, info: &vk::ImageCreateInfo) -> bool {
        let (instance, physical) = (&self.physical.0.next, self.physical.1);
        let vk::ImageCreateInfo { format, image_type, tiling, usage, flags, extent, .. } = *info;
        // SAFETY: `physical` is of this instance, and the rest are plain values.
        let (properties, limits) = unsafe {
            (
                instance.get_physical_device_format_properties(physical, format),
                instance.get_physical_device_image_format_properties(
                    physical, format, image_type, tiling, usage, flags,
                ),
            )
        };
        let features = match tiling {
            vk::ImageTiling::LINEAR => properties.linear_tiling_features,
            _ => properties.optimal_tiling_features,
        };
        features.contains(vk::FormatFeatureFlags::TRANSFER_SRC)
            && limits.is_ok_and(|limits| {
                extent.width <= limits.max_extent.width
                    && extent.height <= limits.max_extent.height
                    && extent.depth <= limits.max_extent.depth
                    && info.mip_levels <= limits.max_mip_levels
                    && info.array_layers <= limits.max_array_layers
            })
    }

    /// Destroys all that is ours, while the device is still there.
    pub fn release(&self) {
        drop(std::mem::take(&mut *self.recordings.objects.lock()));
        self.courier.finish();
    }
}

impl std::ops::Deref for Device {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.tables
    }
}

unsafe fn describe(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo,
) -> format::Device {
    unsafe {
        let extended = instance.api_version >= vk::API_VERSION_1_1;
        let (driver, offered) = nirscope_vulkan::describe(&instance.next, physical, extended);
        let mut features = read_chain(info.p_next);
        if let Some(&core) = info.p_enabled_features.as_ref() {
            let core = vk::PhysicalDeviceFeatures2::default().features(core);
            features.extend(read_chain((&raw const core).cast()));
        }
        features.retain(|structure| {
            registry::find(structure.s_type).is_some_and(|info| info.belongs_to(registry::FEATURES))
        });
        let extensions =
            array(info.pp_enabled_extension_names, info.enabled_extension_count).iter();
        format::Device {
            driver,
            is_zinks: instance.application.engine_name == "mesa zink",
            application: instance.application.clone(),
            subgroup_size: (extended && offered >= vk::API_VERSION_1_1).then(|| {
                let mut subgroup = vk::PhysicalDeviceSubgroupProperties::default();
                let mut properties =
                    vk::PhysicalDeviceProperties2::default().push_next(&mut subgroup);
                instance.next.get_physical_device_properties2(physical, &mut properties);
                subgroup.subgroup_size
            }),
            api_version: instance.api_version.min(offered),
            extensions: extensions
                .map(|&name| CStr::from_ptr(name).to_string_lossy().into_owned())
                .collect(),
            features,
            complete: true,
        }
    }
}

impl<H, T> Default for Objects<H, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<H: Eq + Hash, T: Clone> Objects<H, T> {
    pub fn get(&self, handle: H) -> Option<T> {
        self.lock().get(&handle).cloned()
    }

    pub fn lock(&self) -> MutexGuard<'_, FxHashMap<H, T>> {
        locked(&self.0)
    }
}

impl<P, H, T> Default for Pooled<P, H, T> {
    fn default() -> Self {
        Self { objects: Objects::default(), pools: Objects::default() }
    }
}

impl<P: Copy + Eq + Hash, H: Copy + Eq + Hash, T> Pooled<P, H, T> {
    pub fn get(&self, handle: H) -> Option<Arc<T>> {
        self.objects.get(handle)
    }

    pub fn add(&self, pool: P, handle: H, object: T) {
        self.objects.lock().insert(handle, object.into());
        self.pools.lock().entry(pool).or_default().insert(handle);
    }

    pub fn members(&self, pool: P) -> Vec<H> {
        Vec::from_iter(self.pools.get(pool).unwrap_or_default())
    }

    pub fn remove(&self, pool: P, handles: &[H]) {
        let removed =
            Vec::from_iter(handles.iter().map(|handle| self.objects.lock().remove(handle)));
        let mut pools = self.pools.lock();
        let members = pools.entry(pool).or_default();
        handles.iter().for_each(|handle| _ = members.remove(handle));
        if members.is_empty() {
            pools.remove(&pool);
        }
        drop((pools, removed));
    }
}

//! A device as like the application's as the driver allows.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::Arc;

use ash::vk;
use nirscope_format::{self as format, DriverInfo, Structure};
use nirscope_vulkan::registry::{
    self, EXTENSIONS, FEATURES, PROPERTIES, STRUCTURES, StructureInfo,
};
use nirscope_vulkan::{Chain, read_chain, read_structure};

use super::listing;

/// Features that an extension brings, and that must be set where a version's structure stands for
/// it.
const IMPLIED: [(&str, &str); 8] = [
    ("VK_KHR_shader_draw_parameters", "shaderDrawParameters"),
    ("VK_KHR_draw_indirect_count", "drawIndirectCount"),
    ("VK_KHR_sampler_mirror_clamp_to_edge", "samplerMirrorClampToEdge"),
    ("VK_EXT_descriptor_indexing", "descriptorIndexing"),
    ("VK_EXT_sampler_filter_minmax", "samplerFilterMinmax"),
    ("VK_EXT_shader_viewport_index_layer", "shaderOutputViewportIndex"),
    ("VK_EXT_shader_viewport_index_layer", "shaderOutputLayer"),
    ("VK_KHR_push_descriptor", "pushDescriptor"),
];

pub struct Device {
    pub handle: Arc<ash::Device>,
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub enabled: format::Device,
    pub driver: DriverInfo,
    pub queue_family: u32,
    pub limits: vk::PhysicalDeviceLimits,
    properties: Vec<(&'static StructureInfo, Structure)>,
    /// All that the driver has, whether or not it is enabled.
    pub offered: format::Device,
}

impl Device {
    pub fn new(
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        version: u32,
        driver: DriverInfo,
        recorded: &format::Device,
    ) -> Result<Self, vk::Result> {
        if version < vk::API_VERSION_1_1 {
            return Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER);
        }
        let extensions = unsafe { instance.enumerate_device_extension_properties(physical) }?;
        let extensions = extensions.iter().filter_map(|each| {
            Some(each.extension_name_as_c_str().ok()?.to_str().ok()?.to_owned())
        });
        let mut offered = format::Device {
            api_version: version,
            extensions: extensions.collect(),
            ..Default::default()
        };
        offered.features = query_features(instance, physical, &offered);

        let enabled = select_features(&offered, recorded);
        let names: Vec<CString> =
            enabled.extensions.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
        let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let families = unsafe { instance.get_physical_device_queue_family_properties(physical) };
        let with = |flags| families.iter().position(|family| family.queue_flags.contains(flags));
        let queue_family = with(vk::QueueFlags::COMPUTE | vk::QueueFlags::GRAPHICS)
            .or(with(vk::QueueFlags::COMPUTE))
            .unwrap_or(0) as u32;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(queue_family)
            .queue_priorities(&[1.0])];
        let mut features = Chain::new(&enabled.features, FEATURES);
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&names);
        info.p_next = features.head();

        let handle = unsafe { instance.create_device(physical, &info, None) }?;
        let limits = unsafe { instance.get_physical_device_properties(physical) }.limits;
        let memory = unsafe { instance.get_physical_device_memory_properties(physical) };
        Ok(Self {
            handle: handle.into(),
            instance: instance.clone(),
            physical,
            memory,
            enabled,
            driver,
            queue_family,
            limits,
            properties: query_properties(instance, physical, &offered, &limits),
            offered,
        })
    }

    /// The values of a property or a limit, or `None` if the device reports no such member.
    pub fn find_property(&self, name: &str) -> Option<&[u64]> {
        let mut properties = self.properties.iter();
        let has_member = |info: &StructureInfo| info.members.iter().any(|each| each.name == name);
        properties.find(|(info, _)| has_member(info)).map(|(_, structure)| structure.values(name))
    }

    /// Zero if the device does not report it.
    pub fn get_property(&self, name: &str) -> u64 {
        self.find_property(name).and_then(<[_]>::first).copied().unwrap_or(0)
    }
}

fn query_properties(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    offered: &format::Device,
    limits: &vk::PhysicalDeviceLimits,
) -> Vec<(&'static StructureInfo, Structure)> {
    let query = |&info: &&'static StructureInfo| {
        let mut chain = Chain::rooted(info, &Structure::default(), &[]);
        let mut root = vk::PhysicalDeviceProperties2 { p_next: chain.head(), ..Default::default() };
        // SAFETY: `chain` owns one structure of this type, which the device knows.
        unsafe {
            instance.get_physical_device_properties2(physical, &mut root);
            Some((info, read_structure(info, chain.head())?))
        }
    };
    let info = &registry::VkPhysicalDeviceLimits;
    // SAFETY: `info` describes the type of `limits`.
    let limits = unsafe { read_structure(info, std::ptr::from_ref(limits).cast()) };
    let known = PROPERTIES.iter().filter(|info| is_provided(info.providers, offered));
    known.filter_map(query).chain(limits.map(|limits| (info, limits))).collect()
}

fn query_features(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    offered: &format::Device,
) -> Vec<Structure> {
    let known = STRUCTURES
        .iter()
        .filter(|info| info.extends.contains(&FEATURES) && is_provided(info.providers, offered));
    let blank: Vec<Structure> =
        known.map(|info| Structure { s_type: info.s_type, ..Structure::default() }).collect();
    let mut chain = Chain::new(&blank, FEATURES);
    let mut core = vk::PhysicalDeviceFeatures2 { p_next: chain.head(), ..Default::default() };
    unsafe {
        instance.get_physical_device_features2(physical, &mut core);
        read_chain((&raw const core).cast())
    }
}

/// Where the input does not say what was enabled, we enable all that a shader could use, except
/// what changes how it is compiled.
fn select_features(offered: &format::Device, recorded: &format::Device) -> format::Device {
    let for_recorded_feature = |name: &str| {
        let mut infos =
            recorded.features.iter().filter_map(|structure| registry::find(structure.s_type));
        infos.any(|info| info.providers.contains(&name))
    };
    let extensions =
        EXTENSIONS.iter().filter(|info| offered.has_extension(info.name)).filter(|info| {
            match recorded.complete {
                _ if info.name == listing::EXTENSION => true,
                true => recorded.has_extension(info.name),
                false => {
                    info.for_shaders
                        || recorded.has_extension(info.name)
                        || for_recorded_feature(info.name)
                }
            }
        });
    let extensions = extensions.map(|info| info.name.to_owned()).collect();
    let mut enabled =
        format::Device { api_version: offered.api_version, extensions, ..Default::default() };

    let is_harmless = |name: &str| {
        !name.starts_with("robust") && !name.contains("CaptureReplay") && name != "protectedMemory"
    };
    let mut features: Vec<_> = offered
        .features
        .iter()
        .filter_map(|each| Some((registry::find(each.s_type)?, each.clone())))
        .collect();
    // A version's own structure must not stand beside the older ones that it sums up.
    features.sort_by_key(|(info, _)| {
        info.name != FEATURES && !info.name.starts_with("VkPhysicalDeviceVulkan1")
    });
    let is_implied = |name: &str| {
        IMPLIED
            .iter()
            .any(|(extension, feature)| *feature == name && recorded.has_extension(extension))
    };
    let mut summed_up = BTreeSet::new();
    for (info, mut structure) in features {
        let is_repeat = info.members.iter().all(|member| summed_up.contains(member.name));
        structure.fields.retain(|field| {
            recorded.has_feature(&field.name)
                || is_implied(&field.name)
                || field.name == listing::FEATURE
                || !recorded.complete
                    && is_harmless(&field.name)
                    && !is_recorded_as_disabled(recorded, &field.name)
        });
        if is_provided(info.providers, &enabled) && !is_repeat && !structure.fields.is_empty() {
            summed_up.extend(info.members.iter().map(|member| member.name));
            enabled.features.push(structure);
        }
    }
    enabled
}

/// Whether `device` has one of the versions (`1.2`) or extensions.
pub fn is_provided(providers: &[&str], device: &format::Device) -> bool {
    providers.iter().any(|provider| match provider.strip_prefix("1.") {
        Some(minor) => {
            minor.parse().is_ok_and(|minor| vk::api_version_minor(device.api_version) >= minor)
        }
        None => device.has_extension(provider),
    })
}

/// An archive records a few feature structures whole, and of the core features only robustness.
fn is_recorded_as_disabled(recorded: &format::Device, feature: &str) -> bool {
    let mut structures = recorded.features.iter().filter_map(|each| registry::find(each.s_type));
    !recorded.has_feature(feature)
        && structures.any(|info| {
            info.name != FEATURES && info.members.iter().any(|member| member.name == feature)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_recorded_as_disabled_stay_disabled() {
        let mesh = |task| {
            let s_type = registry::VkPhysicalDeviceMeshShaderFeaturesEXT.s_type;
            Structure::new(s_type, &[("meshShader", 1), ("taskShader", task)])
        };
        let core = |members| Structure::new(registry::VkPhysicalDeviceFeatures2.s_type, members);
        let offered = format::Device {
            api_version: vk::API_VERSION_1_3,
            extensions: vec!["VK_EXT_mesh_shader".into()],
            features: vec![core(&[("shaderInt64", 1), ("robustBufferAccess", 1)]), mesh(1)],
            ..Default::default()
        };
        let enable = |features| {
            let enabled =
                select_features(&offered, &format::Device { features, ..Default::default() });
            ["shaderInt64", "robustBufferAccess", "meshShader", "taskShader"]
                .map(|name| enabled.has_feature(name))
        };
        assert_eq!(enable(Vec::new()), [true, false, true, true]);
        assert_eq!(
            enable(vec![core(&[("robustBufferAccess", 1)]), mesh(0)]),
            [true, true, true, false]
        );
    }
}

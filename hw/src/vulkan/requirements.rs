//! Decides whether a pipeline is legal on a device. If it is not, no failure is the driver's fault.

use ash::vk::{self, DescriptorType, FormatFeatureFlags};
use nirscope_format::{self as format, Layout, Need, Pipeline, PipelineKind, Stage};
use nirscope_spirv::{Capability, DescriptorKind, ExecutionMode, Module, Reflection};
use nirscope_vulkan::registry::{self, Enable, SPIRV_CAPABILITIES, SPIRV_EXTENSIONS};
use nirscope_vulkan::{format_info, get_pipeline_flags, uses_descriptor_heaps};

use super::Device;
use super::device::is_provided;
use crate::Job;

const PUSH_DESCRIPTOR: &str = "VK_KHR_push_descriptor";

/// What a pipeline needs and the device does not have.
#[derive(Debug)]
pub enum Lack {
    /// A feature, an extension, a property or a format.
    Unsupported(String),
    /// The driver supports it, and the recorded device did not enable it.
    Disabled(String),
    UnknownStructure(&'static str),
    /// No layout that reflection gives could match both variables.
    AliasedBinding {
        set: u32,
        binding: u32,
        kinds: [DescriptorKind; 2],
    },
    Limit {
        name: String,
        value: u64,
        maximum: u64,
    },
}

impl Lack {
    pub fn describe(&self, driver: &str) -> String {
        match self {
            Lack::Unsupported(name) => format!("it needs {name}, which {driver} does not have"),
            Lack::Disabled(name) => format!("it needs {name}, which its device did not enable"),
            Lack::UnknownStructure(name) => {
                format!("it has a {name}, which {driver} does not know")
            }
            Lack::AliasedBinding { set, binding, kinds: [first, second] } => format!(
                "it uses set {set}, binding {binding} as both {first:?} and {second:?}, which \
                 needs a layout with a mutable descriptor type"
            ),
            Lack::Limit { name, value, maximum } => {
                format!("it needs a {name} of {value}, and {driver} has {maximum}")
            }
        }
    }
}

pub fn check(device: &Device, pipeline: &Pipeline, job: &Job) -> Result<(), Lack> {
    let checker = Checker { device, has_recorded_features: pipeline.device.complete };
    for need in job.needs {
        if let Need::Named(name) = need {
            checker
                .require(|| name.clone(), |it| it.has_feature(name) || it.has_extension(name))?;
        }
    }
    for part in pipeline.parts() {
        checker.check_creation(part)?;
        checker.check_layout(part)?;
        part.stages.iter().try_for_each(|stage| checker.check_stage(stage, &part.layout))?;
    }
    let mut structures = pipeline.structures().filter_map(|each| registry::find(each.s_type));
    if let Some(info) = structures.find(|info| !is_provided(info.providers, &device.offered)) {
        return Err(Lack::UnknownStructure(info.name));
    }
    if job.has_generated_state { checker.check_generated_state(pipeline) } else { Ok(()) }
}

/// OpenGL numbers each kind of resource apart, so its shaders often share bindings.
fn check_aliasing(module: &Module, stage: &Stage, layout: &Layout) -> Result<(), Lack> {
    let Some(entry_point) = module.entry_points().into_iter().find(|each| {
        each.name == stage.entry_point
            && each.model.map(nirscope_spirv::stage_bit) == Some(stage.stage)
    }) else {
        return Ok(());
    };
    let mut descriptors = module.descriptors(&entry_point);
    descriptors.retain(|descriptor| descriptor.used);
    descriptors.sort_by_key(|descriptor| (descriptor.set, descriptor.binding));
    for [first, second] in descriptors.array_windows() {
        let (set, binding) = (first.set, first.binding);
        let mut bindings = layout.sets.get(set as usize).into_iter().flat_map(|set| &set.bindings);
        let mutable = DescriptorType::MUTABLE_EXT.as_raw() as u32;
        if (second.set, second.binding) == (set, binding)
            && first.kind.merge(second.kind).is_none()
            && bindings.any(|each| each.binding == binding && each.descriptor_type != mutable)
        {
            return Err(Lack::AliasedBinding { set, binding, kinds: [first.kind, second.kind] });
        }
    }
    Ok(())
}

struct Checker<'a> {
    device: &'a Device,
    /// The application chose the features. If it left one out, replay does what it did.
    has_recorded_features: bool,
}

impl Checker<'_> {
    fn require(
        &self,
        name: impl FnOnce() -> String,
        is_met: impl Fn(&format::Device) -> bool,
    ) -> Result<(), Lack> {
        if !is_met(&self.device.offered) {
            Err(Lack::Unsupported(name()))
        } else if !self.has_recorded_features && !is_met(&self.device.enabled) {
            Err(Lack::Disabled(name()))
        } else {
            Ok(())
        }
    }

    /// A limit of an extension that the device lacks is covered by that extension's capability.
    fn require_limit(&self, name: &str, index: Option<usize>, value: u64) -> Result<(), Lack> {
        let Some(limits) = self.device.find_property(name) else { return Ok(()) };
        let maximum = limits.get(index.unwrap_or(0)).copied().unwrap_or(0);
        let name = index.map_or_else(|| name.into(), |index| format!("{name}[{index}]"));
        if value > maximum { Err(Lack::Limit { name, value, maximum }) } else { Ok(()) }
    }

    fn check_creation(&self, pipeline: &Pipeline) -> Result<(), Lack> {
        let push_flag = vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR.as_raw();
        let buffer_flag = vk::PipelineCreateFlags::DESCRIPTOR_BUFFER_EXT.as_raw();
        let extensions = [
            (pipeline.kind == PipelineKind::ShaderObject, "VK_EXT_shader_object"),
            (pipeline.kind == PipelineKind::RayTracing, "VK_KHR_ray_tracing_pipeline"),
            (pipeline.layout.sets.iter().any(|set| set.flags & push_flag != 0), PUSH_DESCRIPTOR),
            (
                get_pipeline_flags(pipeline) & u64::from(buffer_flag) != 0,
                "VK_EXT_descriptor_buffer",
            ),
            (uses_descriptor_heaps(pipeline), "VK_EXT_descriptor_heap"),
        ];
        for (_, name) in extensions.into_iter().filter(|&(is_used, _)| is_used) {
            if !self.device.offered.has_extension(name) {
                return Err(Lack::Unsupported(name.into()));
            }
            // Its functions would be missing. Vulkan 1.4 has those for push descriptors.
            if name != PUSH_DESCRIPTOR && !self.device.enabled.has_extension(name) {
                return Err(Lack::Disabled(name.into()));
            }
        }
        let depth =
            pipeline.state.as_ref().map(|state| state.scalar("maxPipelineRayRecursionDepth"));
        self.require_limit("maxRayRecursionDepth", None, depth.unwrap_or(0))
    }

    fn check_layout(&self, pipeline: &Pipeline) -> Result<(), Lack> {
        use DescriptorType as Type;
        let layout = &pipeline.layout;
        self.require_limit("maxBoundDescriptorSets", None, layout.sets.len() as u64)?;
        // A range is cut to the limit, and the shaders' blocks are checked apart.
        for range in &layout.push_constants {
            self.require_limit("maxPushConstantsSize", None, u64::from(range.offset) + 4)?;
        }
        let limits: [(&str, &[Type]); 8] = [
            ("maxPerStageDescriptorSamplers", &[Type::SAMPLER, Type::COMBINED_IMAGE_SAMPLER]),
            ("maxPerStageDescriptorUniformBuffers", &[Type::UNIFORM_BUFFER]),
            ("maxPerStageDescriptorStorageBuffers", &[Type::STORAGE_BUFFER]),
            (
                "maxPerStageDescriptorSampledImages",
                &[Type::COMBINED_IMAGE_SAMPLER, Type::SAMPLED_IMAGE, Type::UNIFORM_TEXEL_BUFFER],
            ),
            (
                "maxPerStageDescriptorStorageImages",
                &[Type::STORAGE_IMAGE, Type::STORAGE_TEXEL_BUFFER],
            ),
            ("maxPerStageDescriptorInputAttachments", &[Type::INPUT_ATTACHMENT]),
            ("maxDescriptorSetUniformBuffersDynamic", &[Type::UNIFORM_BUFFER_DYNAMIC]),
            ("maxDescriptorSetStorageBuffersDynamic", &[Type::STORAGE_BUFFER_DYNAMIC]),
        ];
        // Sets that are updated after binding or lie in buffers have other, higher limits.
        let exempt_flags = vk::DescriptorSetLayoutCreateFlags::UPDATE_AFTER_BIND_POOL
            | vk::DescriptorSetLayoutCreateFlags::DESCRIPTOR_BUFFER_EXT;
        let sets = layout.sets.iter().filter(|set| set.flags & exempt_flags.as_raw() == 0);
        let bindings = Vec::from_iter(sets.flat_map(|set| &set.bindings));
        for stage in &pipeline.stages {
            for (limit, types) in limits {
                let counted = bindings.iter().filter(|binding| {
                    binding.stages & stage.stage != 0
                        && types.contains(&Type::from_raw(binding.descriptor_type as i32))
                });
                self.require_limit(limit, None, counted.map(|it| u64::from(it.count)).sum())?;
            }
        }
        Ok(())
    }

    fn check_stage(&self, stage: &Stage, layout: &Layout) -> Result<(), Lack> {
        let words = nirscope_spirv::words(stage.module.as_ref().map_or(&[], |it| it.bytes()));
        let module = Module::new(&words);
        self.check_declarations(&module)?;
        if !self.has_recorded_features {
            check_aliasing(&module, stage, layout)?;
        }
        // The validator reports a missing entry point.
        match Reflection::new(&module, &stage.entry_point, stage.stage, &stage.constants) {
            Some(reflection) => self.check_entry_point(&reflection, stage.stage),
            None => Ok(()),
        }
    }

    fn check_declarations(&self, module: &Module) -> Result<(), Lack> {
        let providers: &[_] = match module.version() {
            (1, 4) => &["1.2", "VK_KHR_spirv_1_4"],
            (1, 5) => &["1.2"],
            (1, 6) => &["1.3"],
            _ => &["1.0"],
        };
        if !is_provided(providers, &self.device.offered) {
            return Err(Lack::Unsupported(format!("SPIR-V 1.{}", module.version().1)));
        }
        for capability in module.declared_capabilities() {
            // The registry may list a capability under several of its names.
            let entries = SPIRV_CAPABILITIES.iter();
            let entries = entries.filter(|it| it.name.parse::<Capability>() == Ok(capability));
            let enables = Vec::from_iter(entries.flat_map(|entry| entry.enables));
            self.require_any(&format!("the capability {capability:?}"), &enables)?;
        }
        for extension in module.declared_extensions() {
            let entries = SPIRV_EXTENSIONS.iter().filter(|entry| entry.name == extension);
            let enables = Vec::from_iter(entries.flat_map(|entry| entry.enables));
            self.require_any(&format!("the SPIR-V extension {extension}"), &enables)?;
        }
        Ok(())
    }

    fn require_any(&self, subject: &str, enables: &[&Enable]) -> Result<(), Lack> {
        let describe = || {
            let mut names = Vec::from_iter(enables.iter().filter_map(|enable| {
                enable.member.or(enable.providers.iter().copied().find(|it| it.starts_with("VK_")))
            }));
            names.dedup();
            match names[..] {
                [] => subject.into(),
                _ => format!("{subject} ({})", names.join(" or ")),
            }
        };
        self.require(describe, |features| {
            enables.iter().any(|enable| {
                is_provided(enable.providers, features)
                    && enable.member.is_none_or(|name| self.has_member(features, name, enable.mask))
            })
        })
    }

    /// Whether a feature is set, or the bits of `mask` are in a property.
    fn has_member(&self, features: &format::Device, name: &str, mask: u64) -> bool {
        // The registry uses the name that this has in `VkPhysicalDeviceVulkan11Properties`.
        let name = if name == "subgroupSupportedOperations" { "supportedOperations" } else { name };
        features.has_feature(name) || self.device.get_property(name) & mask == mask
    }

    fn check_entry_point(&self, reflection: &Reflection, stage: u32) -> Result<(), Lack> {
        for used in reflection.collect_feature_uses() {
            self.require(
                || format!("{} for {}", used.feature, used.cause),
                |features| self.has_member(features, &used.feature, 1),
            )?;
        }
        if reflection.uses_subgroup_operations()
            && self.device.get_property("supportedStages") & u64::from(stage) == 0
        {
            let name = format!("subgroup operations in the {:?} stage", reflection.model);
            return Err(Lack::Unsupported(name));
        }
        self.check_float_independence(reflection)?;
        let limit_uses = reflection.collect_limit_uses();
        limit_uses
            .iter()
            .try_for_each(|used| self.require_limit(&used.limit, used.index, used.value))
    }

    /// Not every device lets floats of different sizes have opposite modes.
    fn check_float_independence(&self, reflection: &Reflection) -> Result<(), Lack> {
        use ExecutionMode::{DenormFlushToZero, DenormPreserve, RoundingModeRTE, RoundingModeRTZ};
        use vk::ShaderFloatControlsIndependence as Independence;
        for (property, modes) in [
            ("denormBehaviorIndependence", [DenormPreserve, DenormFlushToZero]),
            ("roundingModeIndependence", [RoundingModeRTE, RoundingModeRTZ]),
        ] {
            let independence = Independence::from_raw(self.device.get_property(property) as i32);
            let is_coupled = |&bit_size: &u32| {
                independence == Independence::NONE
                    || independence == Independence::TYPE_32_ONLY && bit_size != 32
            };
            if modes.iter().all(|&mode| reflection.collect_float_sizes(mode).iter().any(is_coupled))
            {
                let [first, second] = modes;
                return Err(Lack::Unsupported(format!("{property} for {first:?} with {second:?}")));
            }
        }
        Ok(())
    }

    /// Recorded state is compiled with any format, since archives come from other GPUs.
    fn check_generated_state(&self, pipeline: &Pipeline) -> Result<(), Lack> {
        let Device { instance, physical, .. } = self.device;
        for structure in pipeline.structures() {
            let number = structure.scalar("format") as u32;
            let Some(info) = format_info(number) else { continue };
            let format = vk::Format::from_raw(number as i32);
            // SAFETY: `physical` belongs to `instance`, and `format` is in the registry.
            let support =
                unsafe { instance.get_physical_device_format_properties(*physical, format) };
            let (usage, is_supported) = match structure.member.as_str() {
                "pVertexAttributeDescriptions" => (
                    "vertex attributes",
                    support.buffer_features.contains(FormatFeatureFlags::VERTEX_BUFFER),
                ),
                _ => (
                    "attachments",
                    support.optimal_tiling_features.intersects(
                        FormatFeatureFlags::COLOR_ATTACHMENT
                            | FormatFeatureFlags::DEPTH_STENCIL_ATTACHMENT,
                    ),
                ),
            };
            if !is_supported {
                return Err(Lack::Unsupported(format!("{usage} of VK_FORMAT_{}", info.name)));
            }
        }
        let is_set = |member| pipeline.structures().any(|each| each.scalar(member) != 0);
        let has_multiview = |flag: vk::ShaderStageFlags| {
            is_set("pViewMasks") && pipeline.stages.iter().any(|it| it.stage == flag.as_raw())
        };
        let features = [
            (is_set("blendEnable"), "dualSrcBlend"),
            (has_multiview(vk::ShaderStageFlags::GEOMETRY), "multiviewGeometryShader"),
            (
                has_multiview(vk::ShaderStageFlags::TESSELLATION_CONTROL),
                "multiviewTessellationShader",
            ),
            (has_multiview(vk::ShaderStageFlags::MESH_EXT), "multiviewMeshShader"),
        ];
        let mut used = features.into_iter().filter(|&(is_used, _)| is_used);
        used.try_for_each(|(_, name)| self.require(|| name.into(), |it| it.has_feature(name)))
    }
}

//! A recorded stage, in the form that Vulkan's calls take.

use std::ffi::CString;

use ash::vk;
use nirscope_format::{PipelineKind, Stage};
use nirscope_vulkan::Chain;

pub struct Prepared<'a> {
    recorded: &'a Stage,
    words: Vec<u32>,
    name: CString,
    /// What `specialization` points to.
    _constants: (Vec<u8>, Vec<vk::SpecializationMapEntry>),
    specialization: vk::SpecializationInfo<'static>,
    chain: Chain,
}

impl<'a> Prepared<'a> {
    pub fn new(recorded: &'a Stage, kind: PipelineKind) -> Self {
        let (mut data, mut entries) = (Vec::<u8>::new(), Vec::new());
        for constant in &recorded.constants {
            data.resize(data.len().next_multiple_of(8), 0);
            entries.push(vk::SpecializationMapEntry {
                constant_id: constant.id,
                offset: data.len() as u32,
                size: constant.value.len(),
            });
            data.extend(&constant.value);
        }
        Self {
            recorded,
            words: bytemuck::pod_collect_to_vec(
                recorded.module.as_ref().map_or(&[][..], |module| module.bytes()),
            ),
            name: CString::new(recorded.entry_point.as_str()).unwrap_or_default(),
            specialization: vk::SpecializationInfo {
                map_entry_count: entries.len() as u32,
                p_map_entries: entries.as_ptr(),
                data_size: data.len(),
                p_data: data.as_ptr().cast(),
                ..Default::default()
            },
            _constants: (data, entries),
            chain: Chain::new(
                &recorded.chain,
                if kind == PipelineKind::ShaderObject {
                    "VkShaderCreateInfoEXT"
                } else {
                    "VkPipelineShaderStageCreateInfo"
                },
            ),
        }
    }

    pub fn module_info(&self) -> vk::ShaderModuleCreateInfo<'_> {
        vk::ShaderModuleCreateInfo::default().code(&self.words)
    }

    pub fn stage_info(&mut self) -> vk::PipelineShaderStageCreateInfo<'_> {
        vk::PipelineShaderStageCreateInfo { p_next: self.chain.head(), ..Default::default() }
            .flags(vk::PipelineShaderStageCreateFlags::from_raw(self.recorded.flags))
            .stage(vk::ShaderStageFlags::from_raw(self.recorded.stage))
            .name(&self.name)
            .specialization_info(&self.specialization)
    }

    pub fn shader_info(&mut self) -> vk::ShaderCreateInfoEXT<'_> {
        vk::ShaderCreateInfoEXT { p_next: self.chain.head(), ..Default::default() }
            .flags(vk::ShaderCreateFlagsEXT::from_raw(self.recorded.flags))
            .stage(vk::ShaderStageFlags::from_raw(self.recorded.stage))
            .next_stage(vk::ShaderStageFlags::from_raw(self.recorded.next_stages))
            .code_type(vk::ShaderCodeTypeEXT::SPIRV)
            .code(bytemuck::cast_slice(&self.words))
            .name(&self.name)
            .specialization_info(&self.specialization)
    }
}

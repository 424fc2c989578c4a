//! Reconciles a pipeline's subgroup size with the sizes that the replay device has.

use ash::vk;
use nirscope_format::{Pipeline, PipelineKind, Stage, Structure};
use nirscope_spirv::{Module, Reflection};

use super::Device;

/// Why the pipeline's dispatches would not give the recorded results on this device.
#[derive(Clone, Copy)]
pub enum SubgroupMismatch {
    /// The pipeline requires this size, and is compiled without that requirement.
    Required(u64),
    /// The shader depends on the default size, which the recording device had differently.
    Recorded { recorded: u64, actual: u64 },
}

impl SubgroupMismatch {
    pub fn describe(self, driver: &str) -> String {
        match self {
            Self::Required(size) => {
                format!("it asks for subgroups of {size}, which {driver} does not have")
            }
            Self::Recorded { recorded, actual } => format!(
                "it depends on the subgroup size, which was {recorded} when it was recorded and is \
                 {actual} on {driver}"
            ),
        }
    }
}

/// Removes each `requiredSubgroupSize` that is illegal on `device`.
pub fn adapt_pipeline(device: &Device, pipeline: &mut Pipeline) -> Option<SubgroupMismatch> {
    let actual = device.get_property("subgroupSize");
    let recorded = pipeline.device.subgroup_size.map_or(actual, u64::from);
    let is_affected = recorded != actual && pipeline.stages.iter().any(depends_on_default_size);
    let removed_size = remove_unsupported_sizes(device, pipeline);
    (removed_size.map(SubgroupMismatch::Required))
        .or(is_affected.then_some(SubgroupMismatch::Recorded { recorded, actual }))
}

fn remove_unsupported_sizes(device: &Device, pipeline: &mut Pipeline) -> Option<u64> {
    let mut removed_size = None;
    for library in &mut pipeline.libraries {
        removed_size = remove_unsupported_sizes(device, library).or(removed_size);
    }
    let sizes = device.get_property("minSubgroupSize")..=device.get_property("maxSubgroupSize");
    let supported_stages = device.get_property("requiredSubgroupSizeStages");
    for stage in &mut pipeline.stages {
        let Some(size) = stage.chain.iter().find_map(find_required_size) else { continue };
        if !sizes.contains(&size) || supported_stages & u64::from(stage.stage) == 0 {
            removed_size = Some(size);
            stage.chain.retain(|structure| find_required_size(structure).is_none());
            stage.flags &= !match pipeline.kind {
                PipelineKind::ShaderObject => {
                    vk::ShaderCreateFlagsEXT::REQUIRE_FULL_SUBGROUPS.as_raw()
                }
                _ => vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS.as_raw(),
            };
        }
    }
    removed_size
}

fn find_required_size(structure: &Structure) -> Option<u64> {
    Some(structure.scalar("requiredSubgroupSize")).filter(|&size| size != 0)
}

fn depends_on_default_size(stage: &Stage) -> bool {
    let words = nirscope_spirv::words(stage.module.as_ref().map_or(&[], |module| module.bytes()));
    let module = Module::new(&words);
    stage.chain.iter().all(|structure| find_required_size(structure).is_none())
        && Reflection::new(&module, &stage.entry_point, stage.stage, &stage.constants)
            .is_some_and(|reflection| reflection.depends_on_subgroup_size())
}

//! Completes bare shaders to a valid pipeline, with generated stages and fixed-function state.

mod graphics;
mod ray_tracing;
mod state;

use nirscope_format::{Blob, Pipeline, PipelineKind, Stage, Structure};
use nirscope_spirv::{
    ExecutionModel, GENERATED_ENTRY_POINT, InterfaceError, Module, Reflection, stage_bit,
};
use nirscope_spirv_tools::{Environment, Relaxations, Verdict, validate};
use nirscope_vulkan::registry::StructureInfo;

#[derive(Debug, thiserror::Error)]
pub enum CompletionError {
    #[error("its neighbor stages cannot be generated: {0}")]
    Interface(#[from] InterfaceError),
    #[error("the {0:?} stage that was generated from its interface is not valid SPIR-V: {1}")]
    InvalidStage(ExecutionModel, String),
    #[error("it has no entry point {0} for its stage")]
    MissingEntryPoint(String),
    #[error("it uses attachment {0}, and at most {max} are generated", max = state::MAX_ATTACHMENTS)]
    TooManyAttachments(u32),
    #[error("no mesh stage is generated for a task shader of VK_NV_mesh_shader")]
    NvTaskShader,
}

/// The kind of pipeline that has a stage.
pub fn get_pipeline_kind(model: ExecutionModel) -> PipelineKind {
    match stage_bit(model) {
        crate::shader::COMPUTE_STAGE => PipelineKind::Compute,
        0x100.. => PipelineKind::RayTracing,
        _ => PipelineKind::Graphics,
    }
}

/// Leaves a recorded pipeline as it is, and any pipeline for which it returns an error.
pub fn complete_pipeline(pipeline: &mut Pipeline) -> Result<(), CompletionError> {
    let lacks_code = pipeline.stages.iter().any(|stage| stage.module.is_none());
    if pipeline.state.is_some() || pipeline.is_compute() || lacks_code {
        return Ok(());
    }
    *pipeline = with_reflections(&pipeline.stages, |reflections| {
        let mut completed = pipeline.clone();
        match pipeline.kind {
            PipelineKind::RayTracing => ray_tracing::complete(&mut completed, reflections)?,
            PipelineKind::Graphics => graphics::complete(&mut completed, reflections)?,
            PipelineKind::ShaderObject => graphics::complete_objects(&mut completed, reflections)?,
            PipelineKind::Compute => {}
        }
        Ok::<_, CompletionError>(completed)
    })??;
    Ok(())
}

/// Calls `action` with a reflection of each stage, in order.
pub fn with_reflections<T>(
    stages: &[Stage],
    action: impl FnOnce(&[Reflection]) -> T,
) -> Result<T, CompletionError> {
    let words = Vec::from_iter(stages.iter().map(|stage| {
        nirscope_spirv::words(stage.module.as_ref().map_or(&[], |module| module.bytes()))
    }));
    let modules = Vec::from_iter(words.iter().map(|words| Module::new(words)));
    let reflections = stages.iter().zip(&modules).map(|(stage, module)| {
        Reflection::new(module, &stage.entry_point, stage.stage, &stage.constants)
            .ok_or_else(|| CompletionError::MissingEntryPoint(stage.entry_point.clone()))
    });
    Ok(action(&reflections.collect::<Result<Vec<_>, _>>()?))
}

/// Validates generated code first, since it copies types from a module that may be invalid.
fn create_stage(model: ExecutionModel, words: &[u32]) -> Result<Stage, CompletionError> {
    let environment = Environment::Vulkan { minor: 2, relaxations: Relaxations::default() };
    if let Verdict::Invalid { message, .. } = validate(&Module::new(words), environment) {
        return Err(CompletionError::InvalidStage(model, message));
    }
    Ok(Stage {
        stage: stage_bit(model),
        module: Some(Blob::new(bytemuck::cast_slice(words))),
        entry_point: GENERATED_ENTRY_POINT.into(),
        ..Stage::default()
    })
}

/// A structure that its parent holds or points to through `member`.
fn create_child(member: &str, info: &StructureInfo, scalars: &[(&str, u64)]) -> Structure {
    Structure { member: member.into(), ..Structure::new(info.s_type, scalars) }
}

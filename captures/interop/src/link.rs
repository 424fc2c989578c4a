//! Joins bare shaders into one pipeline.

use nirscope_format::{Compile, Layout, Pipeline, PipelineKind, PushConstantRange, SetLayout};
use nirscope_spirv::{ExecutionModel, Reflection, StorageClass, Variable, stage_bit};

use crate::complete::{CompletionError, with_reflections};
use crate::{Input, Item};

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("a pipeline is made only from bare graphics or ray tracing shaders")]
    NotBareShader,
    #[error("graphics and ray tracing shaders cannot be in one pipeline")]
    MixedKinds,
    #[error("task and mesh shaders cannot be in one pipeline with a {0:?} shader")]
    MixedGeometry(ExecutionModel),
    #[error("a graphics pipeline has at most one {0:?} shader")]
    RepeatedStage(ExecutionModel),
    #[error("the shaders declare different descriptor types at set {set}, binding {binding}")]
    DescriptorConflict { set: usize, binding: u32 },
    #[error(
        "the {consumer:?} shader has an input at location {location}, component {component}, for \
         which the {producer:?} shader has no output of the same type"
    )]
    UnmatchedInput {
        producer: ExecutionModel,
        consumer: ExecutionModel,
        location: u32,
        component: u32,
    },
    #[error(transparent)]
    Reflection(#[from] CompletionError),
}

impl Input {
    /// Replaces the items, which must be bare shaders, with one pipeline that has them all.
    pub fn link_stages(&mut self) -> Result<(), LinkError> {
        let mut linked: Option<Pipeline> = None;
        for item in &self.items {
            let pipeline = match item.compile() {
                Ok(Compile::Pipeline(pipeline)) if is_bare(&pipeline) => pipeline,
                _ => return Err(LinkError::NotBareShader),
            };
            let linked = linked
                .get_or_insert_with(|| Pipeline { kind: pipeline.kind, ..Pipeline::default() });
            if linked.kind != pipeline.kind {
                return Err(LinkError::MixedKinds);
            }
            merge_layout(&mut linked.layout, pipeline.layout)?;
            if linked.chain.is_empty() {
                linked.chain = pipeline.chain;
            }
            linked.stages.extend(pipeline.stages);
        }
        let linked = linked.ok_or(LinkError::NotBareShader)?;
        if linked.kind == PipelineKind::Graphics {
            with_reflections(&linked.stages, check_stages)??;
        }
        self.items = vec![Item::new(Compile::Pipeline(linked))];
        Ok(())
    }
}

fn is_bare(pipeline: &Pipeline) -> bool {
    matches!(pipeline.kind, PipelineKind::Graphics | PipelineKind::RayTracing)
        && pipeline.state.is_none()
}

fn merge_layout(merged: &mut Layout, layout: Layout) -> Result<(), LinkError> {
    merged.sets.resize(merged.sets.len().max(layout.sets.len()), SetLayout::default());
    for (set, (merged_set, added_set)) in merged.sets.iter_mut().zip(layout.sets).enumerate() {
        for added in added_set.bindings {
            match merged_set.bindings.iter_mut().find(|each| each.binding == added.binding) {
                Some(shared) if shared.descriptor_type != added.descriptor_type => {
                    return Err(LinkError::DescriptorConflict { set, binding: added.binding });
                }
                Some(shared) => {
                    shared.stages |= added.stages;
                    shared.count = shared.count.max(added.count);
                }
                None => merged_set.bindings.push(added),
            }
        }
    }
    // Every bare shader's range covers all push constants.
    let ranges = merged.push_constants.drain(..).chain(layout.push_constants);
    let range = ranges.reduce(|a, b| PushConstantRange { stages: a.stages | b.stages, ..a });
    merged.push_constants.extend(range);
    Ok(())
}

/// A driver may assume what this checks, so a violation must not reach it.
fn check_stages(stages: &[Reflection]) -> Result<(), LinkError> {
    use ExecutionModel as Model;
    let mut ordered = Vec::from_iter(stages);
    ordered.sort_by_key(|stage| (stage.model == Model::Fragment, stage_bit(stage.model)));
    let is_mesh = |stage: &Reflection| stage_bit(stage.model) >= stage_bit(Model::TaskEXT);
    for &[producer, consumer] in ordered.array_windows() {
        match (producer.model, consumer.model) {
            (first, second) if stage_bit(first) == stage_bit(second) => {
                return Err(LinkError::RepeatedStage(first));
            }
            _ if is_mesh(consumer) && !is_mesh(producer) => {
                return Err(LinkError::MixedGeometry(producer.model));
            }
            // A generated stage stands between these.
            (Model::Vertex, Model::TessellationEvaluation)
            | (Model::TessellationControl, Model::Geometry | Model::Fragment)
            | (Model::TaskEXT | Model::TaskNV, _) => {}
            _ => check_interface(producer, consumer)?,
        }
    }
    Ok(())
}

fn check_interface(producer: &Reflection, consumer: &Reflection) -> Result<(), LinkError> {
    let collect_slots = |stage: &Reflection, class| {
        let variables = stage.collect_variables(class).map_err(CompletionError::from)?;
        let describe = |variable: &Variable| {
            let rate = (variable.is_per_vertex(), variable.is_per_primitive());
            Vec::from_iter(variable.collect_slots().into_iter().map(|slot| (slot, rate)))
        };
        Ok::<_, LinkError>(Vec::from_iter(variables.iter().flat_map(describe)))
    };
    let outputs = collect_slots(producer, StorageClass::Output)?;
    for (input, rate) in collect_slots(consumer, StorageClass::Input)? {
        let is_written = outputs.iter().any(|(output, output_rate)| {
            (output.location, output.component, output.scalar, *output_rate)
                == (input.location, input.component, input.scalar, rate)
                && output.component_count >= input.component_count
        });
        if !is_written {
            return Err(LinkError::UnmatchedInput {
                producer: producer.model,
                consumer: consumer.model,
                location: input.location,
                component: input.component,
            });
        }
    }
    Ok(())
}

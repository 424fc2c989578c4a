//! Chooses the ray tracing stages to generate, and groups them.

use ash::vk::{self, RayTracingShaderGroupTypeKHR as GroupType};
use nirscope_format::{Pipeline, Stage, Structure};
use nirscope_spirv::{
    ExecutionModel as Model, RayTracingStage, Reflection, ScalarType, StorageClass, Type, stage_bit,
};
use nirscope_vulkan::registry;

use super::{CompletionError, create_child, create_stage};

pub fn complete(pipeline: &mut Pipeline, given: &[Reflection]) -> Result<(), CompletionError> {
    let has = |model| given.iter().any(|stage| stage.model == model);
    let incoming_payloads = collect_types(given, StorageClass::IncomingRayPayloadKHR)?;
    let outgoing_payloads = collect_types(given, StorageClass::RayPayloadKHR)?;
    let incoming_data = collect_types(given, StorageClass::IncomingCallableDataKHR)?;
    let outgoing_data = collect_types(given, StorageClass::CallableDataKHR)?;
    let attributes = collect_types(given, StorageClass::HitAttributeKHR)?;
    let word = [Type::Vector(ScalarType::UINT, 1)];
    let or_word = |types: &[Type]| if types.is_empty() { &word[..] } else { types }.to_vec();
    let (payloads, callable_data) = (or_word(&incoming_payloads), or_word(&incoming_data));

    let mut generated = Vec::new();
    // A driver may drop the stages that nothing can invoke.
    if !has(Model::RayGenerationKHR) {
        let is_traced = given.iter().any(|stage| stage.model != Model::CallableKHR);
        generated.push(RayTracingStage::RayGeneration {
            payloads: if is_traced { &payloads } else { &[] },
            callable_data: if has(Model::CallableKHR) { &callable_data } else { &[] },
        });
    }
    // Without a callee, a payload is known to keep the value that its caller stored.
    let unreceived = outgoing_payloads.iter().filter(|ty| !incoming_payloads.contains(ty));
    generated.extend(unreceived.map(|payload| RayTracingStage::Miss { payload }));
    let unreceived = outgoing_data.iter().filter(|ty| !incoming_data.contains(ty));
    generated.extend(unreceived.map(|data| RayTracingStage::Callable { data }));
    if (has(Model::IntersectionKHR) || has(Model::AnyHitKHR)) && !has(Model::ClosestHitKHR) {
        let payload = &payloads[0];
        generated.push(RayTracingStage::ClosestHit { payload, attributes: attributes.first() });
    }
    // Triangles supply two barycentric coordinates.
    let barycentrics_size = Type::Vector(ScalarType::FLOAT, 2).packed_size();
    if let Some(attributes) = attributes.iter().find(|ty| ty.packed_size() > barycentrics_size)
        && !has(Model::IntersectionKHR)
    {
        generated.push(RayTracingStage::Intersection { attributes });
    }
    for stage in generated {
        pipeline.stages.push(create_stage(stage.model(), &stage.generate())?);
    }

    let mut callees = given.iter().filter(|stage| stage.model != Model::RayGenerationKHR);
    let is_recursive = callees.any(|stage| {
        stage.collect_variables(StorageClass::RayPayloadKHR).is_ok_and(|all| !all.is_empty())
    });
    let state = Structure::new(
        registry::VkRayTracingPipelineCreateInfoKHR.s_type,
        &[("maxPipelineRayRecursionDepth", 1 + u64::from(is_recursive))],
    );
    pipeline.state = Some(Structure { children: create_groups(&pipeline.stages), ..state });
    Ok(())
}

/// The distinct types of the variables of a class.
fn collect_types(stages: &[Reflection], class: StorageClass) -> Result<Vec<Type>, CompletionError> {
    let mut types = Vec::new();
    for stage in stages {
        for variable in stage.collect_variables(class)? {
            if !types.contains(&variable.ty) {
                types.push(variable.ty);
            }
        }
    }
    Ok(types)
}

/// Hit group `n` has the `n`th closest-hit, any-hit and intersection stages.
fn create_groups(stages: &[Stage]) -> Vec<Structure> {
    let find_indices = |model| {
        let indexed = (0u64..).zip(stages).filter(|(_, stage)| stage.stage == stage_bit(model));
        Vec::from_iter(indexed.map(|(index, _)| index))
    };
    let create_group = |ty: GroupType, indices: [Option<&u64>; 4]| {
        let roles = ["generalShader", "closestHitShader", "anyHitShader", "intersectionShader"];
        let indices = indices.map(|index| index.copied().unwrap_or(vk::SHADER_UNUSED_KHR.into()));
        let members = roles.into_iter().zip(indices).chain([("type", ty.as_raw() as u64)]);
        let info = &registry::VkRayTracingShaderGroupCreateInfoKHR;
        create_child("pGroups", info, &Vec::from_iter(members))
    };
    let general = [Model::RayGenerationKHR, Model::MissKHR, Model::CallableKHR].map(find_indices);
    let hit = [Model::ClosestHitKHR, Model::AnyHitKHR, Model::IntersectionKHR].map(find_indices);
    let general_groups = (general.iter().flatten())
        .map(|index| create_group(GroupType::GENERAL, [Some(index), None, None, None]));
    let hit_groups = (0..hit.iter().map(Vec::len).max().unwrap_or(0)).map(|group| {
        let [closest, any, intersection] = hit.each_ref().map(|indices| indices.get(group));
        let ty = match intersection {
            Some(_) => GroupType::PROCEDURAL_HIT_GROUP,
            None => GroupType::TRIANGLES_HIT_GROUP,
        };
        create_group(ty, [None, closest, any, intersection])
    });
    general_groups.chain(hit_groups).collect()
}

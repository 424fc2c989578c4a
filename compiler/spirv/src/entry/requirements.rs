//! What an entry point needs from a device beyond the capabilities that its module declares.
//!
//! These are the Vulkan specification's "Runtime SPIR-V Validation" rules. Features, properties and
//! limits are named as the members of Vulkan's structures are.

use std::collections::BTreeMap;

use rspirv::spirv::{
    BuiltIn, Decoration, ExecutionMode as Mode, ExecutionModel as Model, ImageOperands, Op, Scope,
    StorageClass,
};

use super::{Reflection, Type, Variable};
use crate::Instruction;

/// A feature or a boolean property that the shader depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct FeatureUse {
    pub feature: String,
    /// The instruction or execution mode that needs it.
    pub cause: String,
}

/// How much of a limited resource the shader takes.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitUse {
    pub limit: String,
    /// The element, for a limit that is an array.
    pub index: Option<usize>,
    pub value: u64,
}

const FLOAT_CONTROLS: [Mode; 5] = [
    Mode::DenormPreserve,
    Mode::DenormFlushToZero,
    Mode::SignedZeroInfNanPreserve,
    Mode::RoundingModeRTE,
    Mode::RoundingModeRTZ,
];

impl Reflection<'_> {
    /// Sorted by feature, each with its first cause.
    pub fn collect_feature_uses(&self) -> Vec<FeatureUse> {
        let mut causes = BTreeMap::new();
        let mut add = |feature: String, cause: String| _ = causes.entry(feature).or_insert(cause);
        for &instruction in &self.body {
            let store = self.find_store_feature(instruction).map(String::from);
            for feature in self.find_instruction_feature(instruction).into_iter().chain(store) {
                add(feature, instruction.name());
            }
        }
        for mode in FLOAT_CONTROLS {
            for bit_size in self.collect_float_sizes(mode) {
                add(format!("shader{mode:?}Float{bit_size}"), format!("{mode:?} {bit_size}"));
            }
        }
        if self.has_mode(Mode::LocalSizeId) {
            add("maintenance4".into(), "LocalSizeId".into());
        }
        if self.used_variables(StorageClass::Workgroup).any(|variable| variable.words.len() > 4) {
            add("shaderZeroInitializeWorkgroupMemory".into(), "a Workgroup initializer".into());
        }
        let stage_feature = match self.model {
            Model::TaskEXT => Some("taskShader"),
            Model::MeshEXT => Some("meshShader"),
            _ => None,
        };
        if let Some(feature) = stage_feature {
            add(feature.into(), format!("{:?}", self.model));
        }
        if self.model == Model::MeshEXT
            && self.accesses(StorageClass::Output, BuiltIn::PrimitiveShadingRateKHR)
        {
            add("primitiveFragmentShadingRateMeshShader".into(), "PrimitiveShadingRateKHR".into());
        }
        causes.into_iter().map(|(feature, cause)| FeatureUse { feature, cause }).collect()
    }

    /// The bit sizes for which a float control execution mode is declared.
    pub fn collect_float_sizes(&self, mode: Mode) -> Vec<u32> {
        self.mode_declarations(mode).map(|declaration| declaration.word(3)).collect()
    }

    pub fn uses_subgroup_operations(&self) -> bool {
        self.body.iter().any(|&instruction| is_subgroup_operation(instruction))
    }

    /// Whether the shader's results can change with the subgroup size.
    pub fn depends_on_subgroup_size(&self) -> bool {
        use BuiltIn::*;
        let built_ins = [
            SubgroupSize,
            NumSubgroups,
            SubgroupId,
            SubgroupLocalInvocationId,
            SubgroupEqMask,
            SubgroupGeMask,
            SubgroupGtMask,
            SubgroupLeMask,
            SubgroupLtMask,
        ];
        let is_subgroup_barrier = |instruction: &Instruction| {
            instruction.op() == Some(Op::ControlBarrier)
                && self.get_constant(instruction.word(1)) == Some(Scope::Subgroup as u32)
        };
        let inputs = self.collect_variables(StorageClass::Input).unwrap_or_default();
        self.uses_subgroup_operations()
            || self.body.iter().any(is_subgroup_barrier)
            || inputs.iter().flat_map(Variable::accessed_built_ins).any(|b| built_ins.contains(&b))
    }

    fn find_instruction_feature(&self, instruction: Instruction) -> Option<String> {
        let word = |index| instruction.word(index);
        let result_scalar = || self.find_scalar(self.module.definition(word(1))?);
        let feature = match instruction.op()? {
            Op::AtomicStore => return self.find_atomic_feature(word(1), "Atomics"),
            Op::AtomicFAddEXT => return self.find_atomic_feature(word(3), "AtomicAdd"),
            Op::AtomicFMinEXT | Op::AtomicFMaxEXT => {
                return self.find_atomic_feature(word(3), "AtomicMinMax");
            }
            op if is_integer_atomic(op) => return self.find_atomic_feature(word(3), "Atomics"),
            Op::BitCount
            | Op::BitReverse
            | Op::BitFieldInsert
            | Op::BitFieldSExtract
            | Op::BitFieldUExtract
                if self.find_scalar(self.find_type(word(3))?)?.word(2) != 32 =>
            {
                "maintenance9"
            }
            Op::ReadClockKHR if self.get_constant(word(3))? == Scope::Subgroup as u32 => {
                "shaderSubgroupClock"
            }
            Op::ReadClockKHR => "shaderDeviceClock",
            Op::GroupNonUniformQuadBroadcast | Op::GroupNonUniformQuadSwap
                if !matches!(self.model, Model::Fragment | Model::GLCompute) =>
            {
                "quadOperationsInAllStages"
            }
            _ if is_subgroup_operation(instruction) => match result_scalar()? {
                scalar if scalar.op() == Some(Op::TypeBool) || scalar.word(2) == 32 => return None,
                scalar if scalar.op() == Some(Op::TypeFloat) && scalar.word(2) == 64 => {
                    return None;
                }
                _ => "shaderSubgroupExtendedTypes",
            },
            op if word(find_image_operands(op)?) & ImageOperands::OFFSET.bits() != 0 => {
                "maintenance8"
            }
            _ => return None,
        };
        Some(feature.into())
    }

    /// `operation` ends the name of the feature for floats.
    fn find_atomic_feature(&self, pointer: u32, operation: &str) -> Option<String> {
        let memory = match StorageClass::from_u32(self.find_type(pointer)?.word(2))? {
            StorageClass::Workgroup | StorageClass::TaskPayloadWorkgroupEXT => "Shared",
            StorageClass::Image => "Image",
            _ => "Buffer",
        };
        let ty = self.find_pointee(pointer)?;
        match (ty.op()?, ty.word(2)) {
            (Op::TypeFloat, bit_size) => Some(format!("shader{memory}Float{bit_size}{operation}")),
            (Op::TypeInt, 64) => Some(format!("shader{memory}Int64Atomics")),
            _ => None,
        }
    }

    fn find_store_feature(&self, instruction: Instruction) -> Option<&'static str> {
        let feature = match self.model {
            Model::Fragment => "fragmentStoresAndAtomics",
            Model::Vertex
            | Model::TessellationControl
            | Model::TessellationEvaluation
            | Model::Geometry => "vertexPipelineStoresAndAtomics",
            _ => return None,
        };
        let pointer = match instruction.op()? {
            Op::ImageWrite => return Some(feature),
            Op::Store | Op::AtomicStore => instruction.word(1),
            op if is_integer_atomic(op) && op != Op::AtomicLoad => instruction.word(3),
            _ => return None,
        };
        let class = StorageClass::from_u32(self.find_type(pointer)?.word(2))?;
        matches!(class, StorageClass::StorageBuffer | StorageClass::Uniform | StorageClass::Image)
            .then_some(feature)
    }

    fn find_scalar<'a>(&'a self, ty: Instruction<'a>) -> Option<Instruction<'a>> {
        if ty.op()? == Op::TypeVector { self.module.definition(ty.word(2)) } else { Some(ty) }
    }

    /// The `WorkgroupSize` built-in overrides the execution modes.
    pub fn find_workgroup_size(&self) -> Option<Vec<u32>> {
        let is_workgroup_size = |id: &&u32| {
            self.find_decoration(**id, Decoration::BuiltIn) == Some(BuiltIn::WorkgroupSize as u32)
        };
        match self.constants.keys().find(is_workgroup_size) {
            Some(id) => self.constants[id].iter().map(|&size| size?.try_into().ok()).collect(),
            None => self.find_mode(Mode::LocalSizeId).or_else(|| self.find_mode(Mode::LocalSize)),
        }
    }

    pub fn collect_limit_uses(&self) -> Vec<LimitUse> {
        let mut uses = Vec::new();
        let mut add = |limit: &str, index, value: Option<u64>| {
            uses.extend(value.map(|value| LimitUse { limit: limit.into(), index, value }))
        };
        let mode_value = |mode| self.find_mode_value(mode).map(u64::from);
        let workgroup_stage = match self.model {
            Model::GLCompute => Some("Compute"),
            Model::TaskEXT => Some("Task"),
            Model::MeshEXT => Some("Mesh"),
            _ => None,
        };
        if let Some(stage) = workgroup_stage {
            let size = self.find_workgroup_size().unwrap_or_default();
            for (axis, &length) in size.iter().enumerate() {
                add(&format!("max{stage}WorkGroupSize"), Some(axis), Some(length.into()));
            }
            let invocation_count = size.into_iter().map(u64::from).reduce(u64::saturating_mul);
            add(&format!("max{stage}WorkGroupInvocations"), None, invocation_count);
            let shared_size = self.measure_memory(StorageClass::Workgroup);
            add(&format!("max{stage}SharedMemorySize"), None, shared_size);
        }
        add("maxPushConstantsSize", None, self.measure_memory(StorageClass::PushConstant));
        add("maxTaskPayloadSize", None, self.measure_memory(StorageClass::TaskPayloadWorkgroupEXT));
        let attribute_size = self.measure_memory(StorageClass::HitAttributeKHR);
        add("maxRayHitAttributeSize", None, attribute_size);

        let [inputs, outputs] = [StorageClass::Input, StorageClass::Output]
            .map(|class| self.collect_variables(class).unwrap_or_default());
        for (limit, built_in) in [
            ("maxClipDistances", BuiltIn::ClipDistance),
            ("maxCullDistances", BuiltIn::CullDistance),
        ] {
            let lengths = inputs.iter().chain(&outputs).map(|each| find_length(each, built_in));
            add(limit, None, lengths.flatten().max());
        }
        let count_locations = |variables: &[Variable], is_per_vertex| {
            let selected = variables.iter().filter(|each| each.is_per_vertex() == is_per_vertex);
            let slots = selected.flat_map(Variable::collect_slots);
            slots.map(|slot| u64::from(slot.location) + u64::from(slot.location_count())).max()
        };
        let [input_locations, output_locations] =
            [&inputs, &outputs].map(|variables| count_locations(variables, true));
        let [input_components, output_components] =
            [input_locations, output_locations].map(|count| count.map(|count| 4 * count));
        let stage_limits = match self.model {
            Model::Vertex => vec![
                ("maxVertexInputAttributes", input_locations),
                ("maxVertexOutputComponents", output_components),
            ],
            Model::TessellationControl => vec![
                ("maxTessellationControlPerVertexInputComponents", input_components),
                ("maxTessellationControlPerVertexOutputComponents", output_components),
                // Patch variables share the location space of the per-vertex ones.
                (
                    "maxTessellationControlPerVertexOutputComponents",
                    count_locations(&outputs, false).map(|count| 4 * count),
                ),
                ("maxTessellationPatchSize", mode_value(Mode::OutputVertices)),
            ],
            Model::TessellationEvaluation => vec![
                ("maxTessellationEvaluationInputComponents", input_components),
                ("maxTessellationEvaluationOutputComponents", output_components),
                ("maxTessellationPatchSize", mode_value(Mode::OutputVertices)),
            ],
            Model::Geometry => vec![
                ("maxGeometryInputComponents", input_components),
                ("maxGeometryOutputComponents", output_components),
                ("maxGeometryOutputVertices", mode_value(Mode::OutputVertices)),
                ("maxGeometryShaderInvocations", mode_value(Mode::Invocations)),
            ],
            Model::Fragment => vec![
                ("maxFragmentInputComponents", input_components),
                ("maxFragmentOutputAttachments", output_locations),
            ],
            Model::MeshEXT => vec![
                ("maxMeshOutputComponents", output_components),
                ("maxMeshOutputVertices", mode_value(Mode::OutputVertices)),
                ("maxMeshOutputPrimitives", mode_value(Mode::OutputPrimitivesEXT)),
            ],
            _ => Vec::new(),
        };
        stage_limits.into_iter().for_each(|(limit, value)| add(limit, None, value));
        if outputs.iter().any(|output| output.qualifiers.blend_index != 0) {
            add("maxFragmentDualSrcAttachments", None, output_locations);
        }
        let streams = outputs.iter().map(|output| u64::from(output.qualifiers.stream));
        let last_stream = streams.max().filter(|&stream| stream > 0);
        add("maxTransformFeedbackStreams", None, last_stream.map(|stream| stream + 1));
        uses
    }

    /// A lower bound on the bytes that the used variables of a class take. Blocks alias each other.
    fn measure_memory(&self, class: StorageClass) -> Option<u64> {
        let (mut largest_block, mut total) = (0, 0u64);
        for variable in self.used_variables(class) {
            let ty = self.find_pointee(variable.word(2))?;
            let size = self.measure_type(ty.word(1))?;
            match self.find_decoration(ty.word(1), Decoration::Block) {
                Some(_) => largest_block = size.max(largest_block),
                None => total = total.saturating_add(size),
            }
        }
        Some(total.saturating_add(largest_block)).filter(|&size| size > 0)
    }

    /// Takes account of the offsets and array strides of a block's direct members.
    fn measure_type(&self, id: u32) -> Option<u64> {
        let (ty, declaration) = (self.read_memory_type(id)?, self.module.definition(id)?);
        let measure_member = |(index, member): (u32, &super::Member)| {
            let offset = self.find_member_decoration(id, index, Decoration::Offset)?;
            let member_id = declaration.word(2 + index as usize);
            let size = match (&member.ty, self.find_decoration(member_id, Decoration::ArrayStride))
            {
                (Type::Array(element, length), Some(stride)) => (u64::from(length - 1)
                    * u64::from(stride))
                .saturating_add(element.packed_size()),
                (ty, _) => ty.packed_size(),
            };
            Some(size.saturating_add(offset.into()))
        };
        let explicit_size = (0..).zip(ty.members()).filter_map(measure_member).max();
        Some(ty.packed_size().max(explicit_size.unwrap_or(0)))
    }
}

/// The length of a built-in array, if `variable` is or holds it and the shader accesses it.
fn find_length(variable: &Variable, built_in: BuiltIn) -> Option<u64> {
    let members = variable.ty.members().iter().map(|member| (&member.ty, &member.qualifiers));
    members.chain([(&variable.ty, &variable.qualifiers)]).find_map(|(ty, qualifiers)| match ty {
        Type::Array(_, length)
            if qualifiers.built_in == Some(built_in) && !qualifiers.is_unused =>
        {
            Some(u64::from(*length))
        }
        _ => None,
    })
}

/// Includes loads and exchanges, which floats have too. Their pointer is word 3.
fn is_integer_atomic(op: Op) -> bool {
    (Op::AtomicLoad as u32..=Op::AtomicXor as u32).contains(&(op as u32)) && op != Op::AtomicStore
}

fn is_subgroup_operation(instruction: Instruction) -> bool {
    let opcode = instruction.word(0) & 0xffff;
    [
        Op::GroupNonUniformElect as u32..=Op::GroupNonUniformQuadSwap as u32,
        Op::SubgroupBallotKHR as u32..=Op::SubgroupReadInvocationKHR as u32,
        Op::GroupIAddNonUniformAMD as u32..=Op::GroupSMaxNonUniformAMD as u32,
        Op::CooperativeMatrixLoadKHR as u32..=Op::CooperativeMatrixLengthKHR as u32,
    ]
    .iter()
    .any(|range| range.contains(&opcode))
}

/// The word that holds the image operands of a sampling instruction other than a gather.
fn find_image_operands(op: Op) -> Option<usize> {
    match op {
        Op::ImageSampleImplicitLod
        | Op::ImageSampleExplicitLod
        | Op::ImageSampleProjImplicitLod
        | Op::ImageSampleProjExplicitLod
        | Op::ImageSparseSampleImplicitLod
        | Op::ImageSparseSampleExplicitLod
        | Op::ImageFetch
        | Op::ImageSparseFetch
        | Op::ImageRead => Some(5),
        Op::ImageSampleDrefImplicitLod
        | Op::ImageSampleDrefExplicitLod
        | Op::ImageSampleProjDrefImplicitLod
        | Op::ImageSampleProjDrefExplicitLod
        | Op::ImageSparseSampleDrefImplicitLod
        | Op::ImageSparseSampleDrefExplicitLod => Some(6),
        _ => None,
    }
}

//! What a module needs from a pipeline layout.

use rspirv::spirv::{Decoration, Dim, ExecutionModel, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Instruction, Module};

/// What an unsized array of descriptors gets.
const RUNTIME_ARRAY_COUNT: u32 = 16;
const MAX_ARRAY_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct EntryPoint {
    pub name: String,
    pub model: Option<ExecutionModel>,
    function: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Descriptor {
    pub set: u32,
    pub binding: u32,
    pub kind: DescriptorKind,
    pub count: u32,
    /// The entry point refers to it.
    pub used: bool,
    /// The id of its block's or its image's type.
    pub ty: u32,
}

/// Numbered as `VkDescriptorType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum DescriptorKind {
    Sampler = 0,
    CombinedImageSampler = 1,
    SampledImage = 2,
    StorageImage = 3,
    UniformTexelBuffer = 4,
    StorageTexelBuffer = 5,
    UniformBuffer = 6,
    StorageBuffer = 7,
    InputAttachment = 10,
    AccelerationStructure = 1_000_150_000,
}

impl DescriptorKind {
    /// The kind of descriptor that can serve variables of both kinds, if there is one.
    pub fn merge(self, other: Self) -> Option<Self> {
        let is_sampling =
            |kind| matches!(kind, Self::Sampler | Self::SampledImage | Self::CombinedImageSampler);
        match self == other {
            true => Some(self),
            false => {
                (is_sampling(self) && is_sampling(other)).then_some(Self::CombinedImageSampler)
            }
        }
    }
}

impl<'a> Module<'a> {
    pub fn entry_points(&self) -> Vec<EntryPoint> {
        let entry_point = |declaration: Instruction| EntryPoint {
            name: declaration.string(3),
            model: ExecutionModel::from_u32(declaration.word(1)),
            function: declaration.word(2),
        };
        self.all(Op::EntryPoint).map(entry_point).collect()
    }

    pub fn has_push_constants(&self) -> bool {
        self.all(Op::Variable).any(|variable| variable.word(3) == StorageClass::PushConstant as u32)
    }

    pub fn descriptors(&self, entry_point: &EntryPoint) -> Vec<Descriptor> {
        let decorations: FxHashMap<(u32, u32), u32> = self
            .all(Op::Decorate)
            .map(|decorate| ((decorate.word(1), decorate.word(2)), decorate.word(3)))
            .collect();
        let decoration =
            |id: u32, decoration: Decoration| decorations.get(&(id, decoration as u32)).copied();
        let used = collect_used_pointers(&self.collect_reachable(entry_point.function));

        let descriptor = |variable: Instruction| {
            let id = variable.word(2);
            let (ty, count) = self.without_arrays(self.definition(variable.word(1))?.word(3))?;
            let kind = match (StorageClass::from_u32(variable.word(3))?, ty.op()?) {
                (StorageClass::StorageBuffer, _) => DescriptorKind::StorageBuffer,
                (StorageClass::Uniform, _)
                    if decoration(ty.word(1), Decoration::BufferBlock).is_some() =>
                {
                    DescriptorKind::StorageBuffer
                }
                (StorageClass::Uniform, _) => DescriptorKind::UniformBuffer,
                (_, Op::TypeSampler) => DescriptorKind::Sampler,
                (_, Op::TypeImage) => image_kind(ty),
                (_, Op::TypeSampledImage) => match image_kind(self.definition(ty.word(2))?) {
                    DescriptorKind::SampledImage => DescriptorKind::CombinedImageSampler,
                    other => other,
                },
                (_, Op::TypeAccelerationStructureKHR) => DescriptorKind::AccelerationStructure,
                _ => return None,
            };
            let set = decoration(id, Decoration::DescriptorSet).unwrap_or(0);
            let binding = decoration(id, Decoration::Binding).unwrap_or(0);
            Some(Descriptor { set, binding, kind, count, used: used.contains(&id), ty: ty.word(1) })
        };
        let classes =
            [StorageClass::UniformConstant, StorageClass::Uniform, StorageClass::StorageBuffer];
        let resources = self
            .all(Op::Variable)
            .filter(|variable| classes.iter().any(|&class| class as u32 == variable.word(3)));
        resources.filter_map(descriptor).collect()
    }

    /// The element type of nested arrays, and how many elements they hold.
    fn without_arrays(&self, id: u32) -> Option<(Instruction<'a>, u32)> {
        let (mut ty, mut count) = (self.definition(id)?, 1u32);
        for _ in 0..MAX_ARRAY_DEPTH {
            let length = match ty.op() {
                Some(Op::TypeRuntimeArray) => None,
                Some(Op::TypeArray) => self
                    .definition(ty.word(3))
                    .filter(|length| length.op() != Some(Op::SpecConstantOp)),
                _ => break,
            };
            count =
                count.saturating_mul(length.map_or(RUNTIME_ARRAY_COUNT, |length| length.word(3)));
            ty = self.definition(ty.word(2))?;
        }
        Some((ty, count))
    }

    /// The instructions of a function and of every function that it can call.
    pub(crate) fn collect_reachable(&self, function: u32) -> Vec<Instruction<'a>> {
        let (mut reachable, mut visited) = (Vec::new(), FxHashSet::default());
        let mut pending = vec![function];
        while let Some(function) = pending.pop() {
            let Some(start) = self.definition(function).filter(|_| visited.insert(function)) else {
                continue;
            };
            let rest = &self.instructions
                [self.instructions.partition_point(|each| each.offset <= start.offset)..];
            for &instruction in rest
                .iter()
                .take_while(|each| !matches!(each.op(), Some(Op::FunctionEnd | Op::Function)))
            {
                if instruction.op() == Some(Op::FunctionCall) {
                    pending.push(instruction.word(3));
                }
                reachable.push(instruction);
            }
        }
        reachable
    }
}

/// The pointers that `instructions` load, store, index or pass on.
pub(crate) fn collect_used_pointers(instructions: &[Instruction]) -> FxHashSet<u32> {
    let mut used = FxHashSet::default();
    for instruction in instructions {
        let Some(op) = instruction.op() else { continue };
        let pointer_words = match op {
            Op::FunctionCall | Op::EmitMeshTasksEXT => 4..instruction.words.len(),
            // An extended instruction's operands follow its set and its number.
            Op::ExtInst => 5..instruction.words.len(),
            Op::CopyMemory => 1..3,
            Op::Select => 4..6,
            Op::Phi => 3..instruction.words.len(),
            Op::Store | Op::AtomicStore => 1..2,
            Op::Load
            | Op::AccessChain
            | Op::InBoundsAccessChain
            | Op::PtrAccessChain
            | Op::CopyObject
            | Op::ArrayLength
            | Op::ImageTexelPointer
            | Op::AtomicFAddEXT
            | Op::AtomicFMinEXT
            | Op::AtomicFMaxEXT => 3..4,
            _ if (Op::AtomicLoad as u32..=Op::AtomicXor as u32).contains(&(op as u32)) => 3..4,
            _ => continue,
        };
        used.extend(pointer_words.map(|index| instruction.word(index)));
    }
    used
}

fn image_kind(image: Instruction) -> DescriptorKind {
    let is_storage = image.word(7) == 2;
    match Dim::from_u32(image.word(3)) {
        Some(Dim::DimSubpassData) => DescriptorKind::InputAttachment,
        Some(Dim::DimBuffer) if is_storage => DescriptorKind::StorageTexelBuffer,
        Some(Dim::DimBuffer) => DescriptorKind::UniformTexelBuffer,
        _ if is_storage => DescriptorKind::StorageImage,
        _ => DescriptorKind::SampledImage,
    }
}

//! Reflection of one specialized entry point: execution modes, interface and device requirements.

mod constants;
mod interface;
mod requirements;

use nirscope_format::Constant;
use rspirv::spirv::{BuiltIn, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Instruction, Module};
pub use interface::{
    InterfaceError, Member, NumericType, Qualifiers, ScalarType, Slot, Type, Variable,
};
pub use requirements::{FeatureUse, LimitUse};

/// The member index under which a decoration of a whole object is stored.
const NO_MEMBER: u32 = u32::MAX;
/// Bounds the expansion of decoration groups, which is quadratic.
const MAX_DECORATIONS: usize = 1 << 20;

pub struct Reflection<'a> {
    pub module: &'a Module<'a>,
    pub model: ExecutionModel,
    declaration: Instruction<'a>,
    /// The instructions of every function that the entry point can reach.
    body: Vec<Instruction<'a>>,
    used_pointers: FxHashSet<u32>,
    /// The first operand of each decoration, by target id and member index.
    decorations: FxHashMap<(u32, u32), Vec<(u32, u32)>>,
    /// Integer and boolean constants after specialization, by id. A scalar has one component.
    constants: FxHashMap<u32, Vec<Option<u64>>>,
}

impl<'a> Reflection<'a> {
    /// Returns `None` if no entry point has that name and `VkShaderStageFlagBits` value.
    pub fn new(
        module: &'a Module<'a>,
        name: &str,
        stage: u32,
        specialization: &[Constant],
    ) -> Option<Self> {
        let (declaration, model) = module.all(Op::EntryPoint).find_map(|declaration| {
            let model = ExecutionModel::from_u32(declaration.word(1))?;
            (stage_bit(model) == stage && declaration.string(3) == name)
                .then_some((declaration, model))
        })?;
        let body = module.collect_reachable(declaration.word(2));
        let mut reflection = Self {
            module,
            model,
            declaration,
            used_pointers: crate::reflect::collect_used_pointers(&body),
            body,
            decorations: collect_decorations(module),
            constants: FxHashMap::default(),
        };
        reflection.evaluate_constants(specialization);
        Some(reflection)
    }

    /// The operands of an execution mode, with ids replaced by their values.
    pub fn find_mode(&self, mode: ExecutionMode) -> Option<Vec<u32>> {
        let declaration = self.mode_declarations(mode).next()?;
        let operands = declaration.words.iter().skip(3);
        match declaration.op()? {
            Op::ExecutionModeId => operands.map(|&id| self.get_constant(id)).collect(),
            _ => Some(operands.copied().collect()),
        }
    }

    pub fn has_mode(&self, mode: ExecutionMode) -> bool {
        self.mode_declarations(mode).next().is_some()
    }

    /// The first operand of an execution mode.
    pub fn find_mode_value(&self, mode: ExecutionMode) -> Option<u32> {
        self.find_mode(mode)?.first().copied()
    }

    /// Whether the entry point accesses a built-in, as a variable or as a member of a block.
    pub fn accesses(&self, class: StorageClass, built_in: BuiltIn) -> bool {
        let variables = self.collect_variables(class).unwrap_or_default();
        variables.iter().any(|variable| variable.accessed_built_ins().contains(&built_in))
    }

    /// The `InputAttachmentIndex`, array length and image type id of each input attachment.
    pub fn collect_input_attachments(&self) -> Vec<(u32, u32, u32)> {
        let describe = |variable: Instruction| {
            let index = self.find_decoration(variable.word(2), Decoration::InputAttachmentIndex)?;
            let ty = self.find_pointee(variable.word(2))?;
            Some(match ty.op()? {
                Op::TypeArray => (index, self.get_constant(ty.word(3))?, ty.word(2)),
                Op::TypeRuntimeArray => (index, 1, ty.word(2)),
                _ => (index, 1, ty.word(1)),
            })
        };
        self.used_variables(StorageClass::UniformConstant).filter_map(describe).collect()
    }

    /// Whether a task shader hands its payload to the mesh stage.
    pub fn passes_task_payload(&self) -> bool {
        let mut emits = self.body.iter().filter(|each| each.op() == Some(Op::EmitMeshTasksEXT));
        emits.any(|emit| emit.words.len() > 4)
    }

    /// Whether the shader's code depends on the framebuffer having several samples.
    pub fn uses_multisampling(&self) -> bool {
        let capabilities = crate::capabilities(self.module.words);
        let is_centroid = |&(decoration, _): &(u32, u32)| decoration == Decoration::Centroid as u32;
        capabilities
            .iter()
            .any(|name| name == "SampleRateShading" || name == "InterpolationFunction")
            || self.decorations.values().flatten().any(is_centroid)
            || self.accesses(StorageClass::Input, BuiltIn::SampleMask)
            || self.accesses(StorageClass::Output, BuiltIn::SampleMask)
    }

    fn mode_declarations(&self, mode: ExecutionMode) -> impl Iterator<Item = Instruction<'a>> {
        let instructions = self.module.instructions.iter().copied();
        instructions.take_while(|instruction| instruction.op() != Some(Op::Function)).filter(
            move |instruction| {
                matches!(instruction.op(), Some(Op::ExecutionMode | Op::ExecutionModeId))
                    && instruction.word(1) == self.declaration.word(2)
                    && instruction.word(2) == mode as u32
            },
        )
    }

    fn used_variables(&self, class: StorageClass) -> impl Iterator<Item = Instruction<'a>> {
        self.module.all(Op::Variable).filter(move |variable| {
            variable.word(3) == class as u32 && self.used_pointers.contains(&variable.word(2))
        })
    }

    fn find_decoration(&self, id: u32, decoration: Decoration) -> Option<u32> {
        self.find_member_decoration(id, NO_MEMBER, decoration)
    }

    fn find_member_decoration(&self, id: u32, member: u32, decoration: Decoration) -> Option<u32> {
        let mut decorations = self.decorations.get(&(id, member))?.iter();
        decorations.find(|(kind, _)| *kind == decoration as u32).map(|&(_, operand)| operand)
    }

    /// The declaration of a value's type.
    fn find_type(&self, value: u32) -> Option<Instruction<'a>> {
        self.module.definition(self.module.definition(value)?.word(1))
    }

    fn find_pointee(&self, pointer: u32) -> Option<Instruction<'a>> {
        self.module.definition(self.find_type(pointer)?.word(3))
    }
}

/// The `VkShaderStageFlagBits` value of an execution model.
pub fn stage_bit(model: ExecutionModel) -> u32 {
    use ExecutionModel as Model;
    match model {
        Model::Vertex => 0x1,
        Model::TessellationControl => 0x2,
        Model::TessellationEvaluation => 0x4,
        Model::Geometry => 0x8,
        Model::Fragment => 0x10,
        Model::GLCompute | Model::Kernel => 0x20,
        Model::TaskEXT | Model::TaskNV => 0x40,
        Model::MeshEXT | Model::MeshNV => 0x80,
        Model::RayGenerationKHR => 0x100,
        Model::AnyHitKHR => 0x200,
        Model::ClosestHitKHR => 0x400,
        Model::MissKHR => 0x800,
        Model::IntersectionKHR => 0x1000,
        Model::CallableKHR => 0x2000,
    }
}

fn collect_decorations(module: &Module) -> FxHashMap<(u32, u32), Vec<(u32, u32)>> {
    let mut decorations = FxHashMap::<_, Vec<_>>::default();
    let mut copy_count = 0;
    for instruction in module.instructions.iter().take_while(|each| each.op() != Some(Op::Function))
    {
        let word = |index| instruction.word(index);
        let targets = instruction.words.get(2..).unwrap_or_default();
        let group_targets = match instruction.op() {
            Some(Op::Decorate) => {
                decorations.entry((word(1), NO_MEMBER)).or_default().push((word(2), word(3)));
                continue;
            }
            Some(Op::MemberDecorate) => {
                decorations.entry((word(1), word(2))).or_default().push((word(3), word(4)));
                continue;
            }
            Some(Op::GroupDecorate) => Vec::from_iter(targets.iter().map(|&id| (id, NO_MEMBER))),
            Some(Op::GroupMemberDecorate) => {
                targets.as_chunks().0.iter().map(|&[id, member]| (id, member)).collect()
            }
            _ => continue,
        };
        let group = decorations.get(&(word(1), NO_MEMBER)).cloned().unwrap_or_default();
        copy_count += group.len() * group_targets.len();
        if copy_count > MAX_DECORATIONS {
            break;
        }
        for target in group_targets {
            decorations.entry(target).or_default().extend(&group);
        }
    }
    decorations
}

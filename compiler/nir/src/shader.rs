//! A shader: its variables, functions and control flow.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{BlockId, Def, Finding, FunctionId, Identity, Instr, InstrId, Op, Shape, Span, Src};
use crate::{Type, TypeId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shader {
    /// As Mesa prints it: `MESA_SHADER_COMPUTE`.
    pub stage: String,
    pub name: Option<String>,
    /// The driver marked the shader as its own.
    pub internal: bool,
    pub workgroup_size: [u32; 3],
    pub shared_size: u32,
    /// Its shared variables all start at the same byte.
    pub shared_is_aliased: bool,
    /// The driver is to clear shared memory before each workgroup.
    pub shared_is_zeroed: bool,
    pub scratch_size: u32,
    /// `float_controls_execution_mode`, which [`crate::FloatControls`] decodes.
    pub float_controls: u32,
    pub constant_data: Arc<[u8]>,
    pub types: Arc<Vec<Type>>,
    /// Globals and every function's locals.
    pub variables: Vec<Variable>,
    pub functions: Vec<Function>,
    /// What the reader found wrong that the model cannot express: wild pointers, broken lists.
    pub defects: Vec<Finding>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variable {
    pub name: Option<String>,
    pub ty: Option<TypeId>,
    /// `nir_variable_mode` bits.
    pub mode: u32,
    /// The function whose local it is.
    pub owner: Option<FunctionId>,
    /// A deref names it, but it is in none of the shader's lists.
    pub undeclared: bool,
    pub descriptor_set: u32,
    pub binding: u32,
    pub location: i32,
    pub driver_location: u32,
    /// The initializer's scalars, in the order of the type's elements.
    pub initializer: Option<Arc<[u64]>>,
    pub inline_sampler: Option<InlineSampler>,
    pub flags: VariableFlags,
    /// An image's `pipe_format`, if it is known.
    pub image_format: Option<u32>,
}

/// The flags of `nir_variable_data` that restrict a variable's type or stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VariableFlags {
    pub bindless: bool,
    pub compact: bool,
    pub patch: bool,
    pub per_primitive: bool,
    pub per_vertex: bool,
    pub per_view: bool,
}

/// A sampler that an OpenCL kernel declares itself.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct InlineSampler {
    /// A `cl_sampler_addressing_mode`.
    pub addressing: u8,
    pub normalized: bool,
    pub linear: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: String,
    pub params: Vec<Param>,
    pub is_entrypoint: bool,
    pub body: Option<Body>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Param {
    pub name: Option<String>,
    pub shape: Shape,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    pub structured: bool,
    pub metadata: Metadata,
    /// The control-flow tree in source order, flattened so that nothing has to recurse.
    pub flow: Vec<Flow>,
    /// In source order. The last is the end block, which is not in `flow`.
    pub blocks: Vec<Block>,
    /// Every block's instructions in order, then those that are in no block.
    pub instrs: Vec<Instr>,
    pub srcs: Vec<Src>,
    pub immediates: Vec<u64>,
    /// For a body that was parsed.
    pub written: Option<Box<Written>>,
}

/// The text that a body came from, so that we can show it as its reader knows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    /// Values are `ssa_5` and blocks `block_5`, as before Mesa 23.2.
    pub is_legacy: bool,
    /// The number in each block's label.
    pub labels: Vec<u32>,
    pub text: Arc<str>,
    /// Where in it each instruction stands.
    pub instrs: Vec<Span>,
    pub trust: Trust,
}

/// How much of a function a text holds. The verifier leaves out what missing lines could cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// A fragment: only each instruction on its own can be judged.
    Instructions,
    /// Its start is there, but some lines may not be.
    Partial,
    #[default]
    Whole,
}

/// What `valid_metadata` claims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub dominance: bool,
    /// Set by `NIR_PASS` before a pass, which must clear it if it makes progress.
    pub not_properly_reset: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Block(BlockId),
    /// `after` is the block that the `if` follows, where its condition is read.
    If {
        condition: InstrId,
        after: BlockId,
    },
    Else,
    EndIf,
    Loop,
    Continue,
    EndLoop,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub instrs: Span,
    /// As the IR records them, which may disagree with its structure.
    pub successors: [Option<BlockId>; 2],
    /// Sorted.
    pub predecessors: SmallVec<BlockId, 4>,
    /// `imm_dom`, if the function claims that it is valid.
    pub stored_dominator: Option<BlockId>,
}

impl Shader {
    pub fn bodies(&self) -> impl Iterator<Item = (FunctionId, &Body)> {
        let functions = self.functions.iter().enumerate();
        functions.filter_map(|(id, function)| Some((FunctionId::new(id), function.body.as_ref()?)))
    }

    /// Its own name, or else its entry point's, which is all that an OpenCL kernel has.
    pub fn title(&self) -> Option<&str> {
        let entry_point =
            || Some(self.functions.iter().find(|function| function.is_entrypoint)?.name.as_str());
        self.name.as_deref().or_else(entry_point).map(|name| name.trim_start_matches("__wrapped_"))
    }

    /// The stage without its prefix, such as `COMPUTE`; `None` if it is unknown.
    pub fn get_stage_name(&self) -> Option<&str> {
        self.stage.strip_prefix("MESA_SHADER_").filter(|&name| name != "NONE")
    }

    pub fn instruction_count(&self) -> usize {
        self.bodies().map(|(_, body)| body.attached().len()).sum()
    }

    /// Where the instruction with this identity is, if it is in a block.
    pub fn find(&self, identity: Identity) -> Option<(FunctionId, InstrId)> {
        self.bodies().find_map(|(function, body)| {
            let position = body.attached().iter().position(|instr| instr.identity == identity)?;
            Some((function, InstrId::new(position)))
        })
    }
}

impl Body {
    pub fn srcs(&self, instr: &Instr) -> &[Src] {
        &self.srcs[instr.srcs.range()]
    }

    pub fn immediates(&self, instr: &Instr) -> &[u64] {
        &self.immediates[instr.immediates.range()]
    }

    pub fn end_block(&self) -> BlockId {
        BlockId::new(self.blocks.len().saturating_sub(1))
    }

    pub fn block_ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        (0..self.blocks.len()).map(BlockId::new)
    }

    pub fn instr_ids(&self, block: BlockId) -> impl Iterator<Item = InstrId> + use<> {
        self[block].instrs.range().map(InstrId::new)
    }

    /// The instructions that are in a block.
    pub fn attached(&self) -> &[Instr] {
        &self.instrs[..self.blocks.last().map_or(0, |end| end.instrs.end as usize)]
    }

    pub fn block_of(&self, id: InstrId) -> Option<BlockId> {
        let position = self.blocks.partition_point(|block| block.instrs.end <= id.0);
        (position < self.blocks.len()).then(|| BlockId::new(position))
    }

    /// The shape of a value, unless it has none or it is unknown.
    pub fn shape(&self, value: InstrId) -> Option<Shape> {
        self[value].def.map(|def| def.shape).filter(|&shape| shape != Shape::default())
    }

    /// A value as Mesa names it: `%5`.
    pub fn value_name(&self, value: InstrId) -> String {
        match self[value].def {
            None => "%?".into(),
            Some(def) if def.number & Def::REGISTER != 0 => {
                format!("r{}", def.number & !Def::REGISTER)
            }
            Some(def) if self.is_legacy() => format!("ssa_{}", def.number),
            Some(def) => format!("%{}", def.number),
        }
    }

    pub fn block_name(&self, block: BlockId) -> String {
        let label = self.written.as_ref().and_then(|written| written.labels.get(block.index()));
        format!("{}{}", if self.is_legacy() { "block_" } else { "b" }, label.unwrap_or(&block.0))
    }

    pub fn block_list(&self, blocks: impl IntoIterator<Item = BlockId>) -> String {
        let names: Vec<String> = blocks.into_iter().map(|block| self.block_name(block)).collect();
        if names.is_empty() { "no block".into() } else { names.join(", ") }
    }

    /// An instruction as the text had it, on one line.
    pub fn written(&self, id: InstrId) -> Option<String> {
        let written = self.written.as_ref()?;
        let text = written.text.get(written.instrs.get(id.index())?.range())?;
        Some(text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
    }

    pub fn get_trust(&self) -> Trust {
        self.written.as_ref().map_or(Trust::Whole, |written| written.trust)
    }

    pub(crate) fn is_legacy(&self) -> bool {
        self.written.as_ref().is_some_and(|written| written.is_legacy)
    }

    /// The components of a value that is a constant.
    pub fn constant(&self, value: InstrId) -> Option<&[u64]> {
        (self[value].op == Op::Const).then(|| self.immediates(&self[value]))
    }
}

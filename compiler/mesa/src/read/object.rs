//! From a pointer to any part of a shader, to that part of the model.

use nirscope_nir::{Block, Function, FunctionId, InstrId, Shader, Site, Type, Value};

use super::body::BodyWalk;
use super::{Reader, Walk};
use crate::{Memory, Nir};

const MAX_NESTING: usize = 1 << 16;

/// What a pointer points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    Shader,
    Function,
    Body,
    /// A block, an `if` or a loop.
    Flow,
    Instr,
    Def,
    Src,
    AluSrc,
    Variable,
}

/// A shader, and where in memory its values are.
pub struct Located {
    pub shader: Shader,
    /// What the pointer was to.
    pub site: Site,
    defs: Vec<(FunctionId, Vec<(u64, u64)>)>,
}

impl Object {
    /// By the name of its C type.
    pub fn of(ty: &str) -> Option<Self> {
        Some(match ty {
            "nir_shader" => Self::Shader,
            "nir_function" => Self::Function,
            "nir_function_impl" => Self::Body,
            "nir_block" | "nir_if" | "nir_loop" | "nir_cf_node" => Self::Flow,
            "nir_def" | "nir_ssa_def" => Self::Def,
            "nir_src" => Self::Src,
            "nir_alu_src" => Self::AluSrc,
            "nir_variable" => Self::Variable,
            _ if ty.starts_with("nir_") && ty.ends_with("_instr") => Self::Instr,
            _ => return None,
        })
    }
}

impl Located {
    /// The address of a value's `nir_def`.
    pub fn def(&self, (function, instr): Value) -> Option<u64> {
        let (_, own) = self.defs.iter().find(|(each, _)| *each == function)?;
        own.get(instr.index()).map(|&(_, def)| def).filter(|&def| def != 0)
    }
}

impl Nir {
    /// The shader that an object is part of. A variable does not know.
    pub fn owner(&self, memory: &impl Memory, object: Object, at: u64) -> Option<u64> {
        let layout = &self.layout;
        let (mut object, mut at) = self.holder(memory, object, at)?;
        for _ in 0..MAX_NESTING {
            (object, at) = match object {
                Object::Shader => return self.is_shader(memory, at).then_some(at),
                Object::Function => (Object::Shader, layout.function.shader.get(memory, at).ok()?),
                Object::Body => (Object::Function, layout.body.function.get(memory, at).ok()?),
                Object::Instr => (Object::Flow, layout.instr.block.get(memory, at).ok()?),
                Object::Flow => {
                    match layout.cf_kinds.get(layout.cf_node.kind.get(memory, at).ok()?)? {
                        "function" => (Object::Body, layout.body.cf_node.container(at)),
                        _ => (Object::Flow, layout.cf_node.parent.get(memory, at).ok()?),
                    }
                }
                Object::Def | Object::Src | Object::AluSrc | Object::Variable => return None,
            };
        }
        None
    }

    /// Reads the shader that an object is part of, or else `nearby`. An instruction or a variable
    /// that is in neither is read on its own.
    pub fn locate(
        &self,
        memory: &impl Memory,
        object: Object,
        at: u64,
        nearby: impl FnOnce() -> Option<u64>,
    ) -> Option<Located> {
        let owner = self.owner(memory, object, at);
        let (object, at) = self.holder(memory, object, at)?;
        let is_loose = object == Object::Variable
            || object == Object::Instr && self.layout.instr.block.get(memory, at).ok()? == 0;
        let mut reader = Reader::default();
        let mut walk = match owner.or_else(|| is_loose.then(nearby)?) {
            Some(shader) => reader.walk(self, memory, shader, true),
            None if is_loose => reader.empty_walk(self, memory, true),
            None => return None,
        };
        let site = match object {
            Object::Shader => Site::Shader,
            Object::Function => Site::Function(*walk.functions.get(&at)?),
            Object::Body => Site::Function(
                *walk.functions.get(&self.layout.body.function.get(memory, at).ok()?)?,
            ),
            Object::Variable => Site::Variable(walk.variable(at).ok()?),
            Object::Flow => {
                walk.site_at(at).or_else(|| walk.site_at(self.first_block(memory, at)?))?
            }
            _ => walk.adopt(at).or_else(|| walk.lone(at))?.into(),
        };
        let defs = walk
            .bodies
            .iter_mut()
            .map(|body| (body.function, std::mem::take(&mut body.instrs)))
            .collect();
        Some(Located { defs, site, shader: walk.finish() })
    }

    pub fn glsl_type(&self, memory: &impl Memory, at: u64) -> Option<Type> {
        Reader::default().empty_walk(self, memory, false).glsl_type(at).cloned()
    }

    /// For a value or an operand, the instruction that defines it.
    fn holder(&self, memory: &impl Memory, object: Object, at: u64) -> Option<(Object, u64)> {
        let fields = &self.layout.src;
        let is_ssa = |src| !fields.is_ssa.exists() || fields.is_ssa.flag(memory, src) == Ok(true);
        let ssa = |src| fields.ssa.get(memory, src).ok().filter(|_| is_ssa(src));
        let def = match object {
            Object::AluSrc => ssa(self.layout.alu_src.src.address(at))?,
            Object::Src => ssa(at)?,
            Object::Def => at,
            _ => return Some((object, at)),
        };
        Some((Object::Instr, self.instr_of_def(memory, def)?))
    }

    /// A loop is known by its header.
    fn first_block(&self, memory: &impl Memory, repeat: u64) -> Option<u64> {
        let first = super::List::new(&self.layout, self.layout.repeat.body.address(repeat))
            .next(&self.layout, memory);
        Some(self.layout.cf_node.node.container(first.ok()??))
    }
}

impl<M: Memory> Walk<'_, M> {
    /// Gives an instruction a function of its own.
    fn lone(&mut self, at: u64) -> Option<Value> {
        let mut walk = BodyWalk::new(FunctionId::new(self.shader.functions.len()));
        self.instr(&mut walk, at).ok()?;
        self.shader.functions.push(Function { name: "(none)".into(), ..Function::default() });
        self.resolve_operands(&mut walk, 0);
        walk.body.blocks.push(Block::default());
        let function = walk.function;
        self.bodies.push(walk);
        Some((function, InstrId(0)))
    }
}

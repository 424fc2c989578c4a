//! Walks a `nir_shader` into the model.
//!
//! Every pointer may be wild and every list circular. What cannot be read becomes a finding in the
//! shader's `defects`, and the walk goes on with the next thing.

mod body;
mod identity;
mod instr;
mod invariants;
mod legacy;
mod list;
mod object;
mod types;
mod uses;
mod variables;

use std::sync::Arc;

use nirscope_nir::{
    Finding, Function, FunctionId, InstrId, Param, Rule, Shader, Shape, Site, TypeId, VarId,
};
use rustc_hash::FxHashMap;

use crate::layout::Layout;
use crate::{Fault, Memory, Nir};
use body::BodyWalk;
use identity::Identities;
pub use identity::Known;
use list::List;
pub use object::{Located, Object};

const MAX_PARAMS: u64 = 1 << 16;
const MAX_CONSTANT_DATA: u64 = 1 << 28;
const MAX_WATCHED_CONSTANT_DATA: u64 = 1 << 12;

/// Reads one shader again and again, so that its instructions keep their identities.
#[derive(Default)]
pub struct Reader {
    identities: Identities,
    types: types::TypeCache,
    /// Large initializers and constant data do not change in place, so they are read once.
    initializers: FxHashMap<(u64, u64, TypeId), variables::Initializer>,
    constant_data: ((u64, u64), Arc<[u8]>),
    /// The addresses of the functions' bodies.
    bodies: Vec<u64>,
}

/// Why part of a shader could not be read.
enum Corrupt {
    Unreadable(u64),
    Nonsense(&'static str),
}

type Result<T> = std::result::Result<T, Corrupt>;

/// One reading of a shader, which still knows where in memory everything was.
pub(crate) struct Walk<'a, M> {
    nir: &'a Nir,
    layout: &'a Layout,
    memory: &'a M,
    reader: &'a mut Reader,
    with_metadata: bool,
    shader: Shader,
    variables: FxHashMap<u64, VarId>,
    functions: FxHashMap<u64, FunctionId>,
    bodies: Vec<BodyWalk>,
}

impl Reader {
    /// Goes on from where another reader of the same shader stands.
    pub fn resume(known: Vec<Known>) -> Self {
        Self { identities: Identities::resume(known), ..Self::default() }
    }

    /// The instructions of the last reading.
    pub fn known(&self) -> &[Known] {
        self.identities.known()
    }

    /// For each function of the last reading, the metadata that it now claims is valid.
    pub fn metadata_claims(&self, nir: &Nir, memory: &impl Memory) -> Vec<u64> {
        let claims = |&body: &u64| nir.layout.body.valid_metadata.peek(memory, body).unwrap_or(!0);
        self.bodies.iter().map(|body| claims(body) & !nir.layout.not_properly_reset).collect()
    }

    /// Metadata need only be right where Mesa validates, so elsewhere it is better left unread.
    pub fn read(
        &mut self,
        nir: &Nir,
        memory: &impl Memory,
        address: u64,
        with_metadata: bool,
    ) -> Shader {
        self.walk(nir, memory, address, with_metadata).finish()
    }

    pub(crate) fn walk<'a, M: Memory>(
        &'a mut self,
        nir: &'a Nir,
        memory: &'a M,
        address: u64,
        with_metadata: bool,
    ) -> Walk<'a, M> {
        let mut walk = self.empty_walk(nir, memory, with_metadata);
        if let Err(corrupt) = walk.shader(address) {
            walk.corrupt(Site::Shader, "the shader", corrupt);
        }
        walk
    }

    fn empty_walk<'a, M: Memory>(
        &'a mut self,
        nir: &'a Nir,
        memory: &'a M,
        with_metadata: bool,
    ) -> Walk<'a, M> {
        Walk {
            nir,
            layout: &nir.layout,
            memory,
            reader: self,
            with_metadata,
            shader: Shader::default(),
            variables: FxHashMap::default(),
            functions: FxHashMap::default(),
            bodies: Vec::new(),
        }
    }
}

impl Nir {
    /// Whether two well-formed lists stand where a `nir_shader` has them.
    pub fn is_shader(&self, memory: &impl Memory, address: u64) -> bool {
        let shader = &self.layout.shader;
        let sound = |list: u64| List::is_sound(&self.layout, memory, list);
        // Small numbers are the usual wrong guess, and a fault is slow.
        address >> 16 != 0
            && address >> 47 == 0
            && sound(shader.functions.address(address))
            && sound(shader.variables.address(address))
    }

    /// The same for a shader and its clones, and different for most other shaders.
    pub fn origin(&self, memory: &impl Memory, address: u64) -> u64 {
        use std::hash::BuildHasher;
        let shader = &self.layout.shader;
        let source = self.source_hash(memory, address);
        let name = shader.name.string(memory, address).ok();
        rustc_hash::FxBuildHasher.hash_one((source, name, shader.stage.get(memory, address).ok()))
    }

    /// The start of the hash of a shader's source.
    pub fn source_hash(&self, memory: &impl Memory, address: u64) -> [u8; 8] {
        std::array::from_fn(|byte| {
            self.layout.shader.source_hash.element(byte).get(memory, address).unwrap_or(0) as u8
        })
    }

    /// Whether a shader is the driver's own: marked so, made from no source, or made from TGSI, as
    /// Gallium's helpers are.
    pub fn is_internal(&self, memory: &impl Memory, address: u64) -> bool {
        let shader = &self.layout.shader;
        shader.internal.flag(memory, address).unwrap_or(false)
            || shader.hash_of_any_source.exists() && self.source_hash(memory, address) == [0; 8]
            || shader
                .name
                .string(memory, address)
                .is_ok_and(|name| name.is_some_and(|name| name.starts_with("TTN")))
    }

    /// The instruction that holds a `nir_def`.
    pub(crate) fn instr_of_def(&self, memory: &impl Memory, def: u64) -> Option<u64> {
        // Without a pointer to it, every kind of instruction has its def in the same place.
        let parent = self.layout.def.parent;
        if parent.exists() {
            parent.peek(memory, def).ok()
        } else {
            Some(self.layout.alu.def.container(def))
        }
    }
}

impl From<Fault> for Corrupt {
    fn from(fault: Fault) -> Self {
        Self::Unreadable(fault.0)
    }
}

impl<M: Memory> Walk<'_, M> {
    pub fn finish(mut self) -> Shader {
        for walk in self.bodies {
            self.shader.functions[walk.function.index()].body = Some(walk.body);
        }
        self.shader.types = self.reader.types.all();
        self.reader.identities.finish();
        self.shader
    }

    /// What stands at an address: a variable, an instruction, a block or an `if`.
    pub fn site_at(&self, address: u64) -> Option<Site> {
        let variable = self.variables.get(&address).map(|&variable| Site::Variable(variable));
        variable.or_else(|| self.bodies.iter().find_map(|walk| walk.site_at(address)))
    }

    /// The instruction at an address. One that is in no block is added to the function that its
    /// operands come from.
    pub fn adopt(&mut self, address: u64) -> Option<(FunctionId, InstrId)> {
        if let Some(Site::Instr(function, instr)) = self.site_at(address) {
            return Some((function, instr));
        }
        let mut trial = BodyWalk::new(FunctionId(0));
        let defects = self.shader.defects.len();
        self.instr(&mut trial, address).ok()?;
        let defines = |walk: &BodyWalk| {
            trial
                .operands
                .iter()
                .any(|operand| walk.instrs.iter().any(|&(_, def)| def != 0 && def == operand.def))
        };
        let position = self.bodies.iter().position(defines)?;

        let mut walk = self.bodies.remove(position);
        let adopted = (walk.function, InstrId::new(walk.body.instrs.len()));
        let resolved = walk.operands.len();
        let read = self.instr(&mut walk, address);
        self.resolve_operands(&mut walk, resolved);
        self.bodies.insert(position, walk);
        self.shader.defects.truncate(defects);
        read.ok().map(|()| adopted)
    }

    fn shader(&mut self, at: u64) -> Result<()> {
        let (fields, memory) = (&self.layout.shader, self.memory);
        let stage = self.layout.stages.get(fields.stage.get(memory, at)?);
        self.shader.stage = stage.unwrap_or("MESA_SHADER_NONE").into();
        self.shader.name = fields.name.string(memory, at)?.filter(|name| !name.is_empty());
        self.shader.internal = fields.internal.flag(memory, at)?;
        for (axis, size) in self.shader.workgroup_size.iter_mut().enumerate() {
            *size = fields.workgroup_size.element(axis).get(memory, at)? as u32;
        }
        self.shader.shared_size = fields.shared_size.get(memory, at)? as u32;
        self.shader.shared_is_aliased = fields.shared_is_aliased.flag(memory, at)?;
        self.shader.shared_is_zeroed = fields.shared_is_zeroed.flag(memory, at)?;
        self.check_xfb_info(at)?;
        self.check_subgroup_sizes(at)?;
        self.shader.scratch_size = fields.scratch_size.get(memory, at)? as u32;
        self.shader.float_controls = fields.float_controls.get(memory, at)? as u32;

        let data =
            (fields.constant_data.get(memory, at)?, fields.constant_data_size.get(memory, at)?);
        let data = if data.0 == 0 { (0, 0) } else { (data.0, data.1.min(MAX_CONSTANT_DATA)) };
        if self.reader.constant_data.0 != data || (1..=MAX_WATCHED_CONSTANT_DATA).contains(&data.1)
        {
            self.reader.constant_data = (data, memory.bytes(data.0, data.1 as usize)?.into());
        }
        self.shader.constant_data = self.reader.constant_data.1.clone();

        self.declare_variables(fields.variables.address(at), None)?;
        let mut bodies = Vec::new();
        let mut functions = List::new(self.layout, fields.functions.address(at));
        while let Some(node) = functions.next(self.layout, memory)? {
            bodies.extend(self.function(self.layout.function.node.container(node))?);
        }
        self.reader.bodies = bodies.iter().map(|&(_, body)| body).collect();
        // Only now can every call be resolved.
        for &(function, body) in &bodies {
            self.declare_variables(self.layout.body.locals.address(body), Some(function))?;
        }
        for (function, body) in bodies {
            let walk = self.body(function, body);
            self.bodies.push(walk);
        }
        Ok(())
    }

    /// Declares a function, and returns the address of its body if it has one.
    fn function(&mut self, at: u64) -> Result<Option<(FunctionId, u64)>> {
        let (fields, memory) = (&self.layout.function, self.memory);
        let (count, first) = (fields.param_count.get(memory, at)?, fields.params.get(memory, at)?);
        if count > MAX_PARAMS {
            return Err(Corrupt::Nonsense("a function has an impossible number of parameters"));
        }
        let (param, size) = &self.layout.parameter;
        let params = (0..count).map(|index| first.wrapping_add(index * size)).map(|at| {
            let shape = Shape {
                components: param.components.get(memory, at)? as u8,
                bits: param.bits.get(memory, at)? as u8,
            };
            // Mesa leaves the name unset in some of the functions that it makes.
            Ok(Param { name: param.name.string(memory, at).unwrap_or(None), shape })
        });
        let id = FunctionId::new(self.shader.functions.len());
        self.shader.functions.push(Function {
            name: fields.name.string(memory, at)?.unwrap_or_else(|| "(null)".into()),
            params: params.collect::<Result<_>>()?,
            is_entrypoint: fields.is_entrypoint.flag(memory, at)?,
            body: None,
        });
        self.functions.insert(at, id);
        let body = fields.body.get(memory, at)?;
        if body != 0 {
            // An unreadable body is reported when it is walked.
            _ = self.check_function(id, at, body);
        }
        Ok((body != 0).then_some((id, body)))
    }

    #[cold]
    fn corrupt(&mut self, site: Site, what: &str, corrupt: Corrupt) -> &mut Finding {
        let actual = match corrupt {
            Corrupt::Unreadable(0..4096) => "a null pointer".into(),
            Corrupt::Unreadable(address) => format!("a wild pointer, {address:#x}"),
            Corrupt::Nonsense(what) => what.into(),
        };
        self.defect(Rule::CorruptMemory, site, format!("{what} is corrupt: {actual}"))
            .expected("well-formed IR", actual)
    }

    #[cold]
    fn defect(&mut self, rule: Rule, site: Site, message: String) -> &mut Finding {
        let position = self.shader.defects.len();
        self.shader.defects.push(Finding::new(rule, site, message));
        &mut self.shader.defects[position]
    }
}

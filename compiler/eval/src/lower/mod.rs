//! From a snapshot to a program.

mod deref;
mod flow;
mod image;
mod intrinsic;
mod memory;
mod subgroup;
mod system;
mod variables;

use nirscope_nir::print::op_name;
use nirscope_nir::{
    Body, FunctionId, Instr, InstrId, Op, Role, Shader, Shape, Tables, Value, VarId,
};
use rustc_hash::FxHashMap;

use crate::adapters::{self, Bindings};
use crate::builder::Builder;
use crate::float_mode::ShaderFloatControls;
use crate::layout::Layouts;
use crate::number::mask;
use crate::objects::Objects;
use crate::program::Storage;
use crate::program::{Kind, Preset, Program, Slot, Slots, Terminator};
use crate::{Environment, Error, EvalOptions, Result, alu, unsupported};

const MAX_OPERATIONS: usize = 4_000_000;
const MAX_CALL_DEPTH: usize = 64;

struct Lowering<'a> {
    environment: &'a Environment,
    tables: &'a Tables,
    own: &'a Unit<'a>,
    library: Option<&'a Unit<'a>>,
    builder: Builder,
    objects: Objects,
    bindings: Bindings,
    blocks: Blocks,
    float_controls: ShaderFloatControls,
    /// By whether they are the library's.
    globals: FxHashMap<(bool, VarId), u64>,
    is_watched: bool,
}

/// The addresses of the memory that lowered code indexes.
struct Blocks {
    shared: u64,
    scratch: u64,
    constant_data: u64,
}

struct Unit<'a> {
    shader: &'a Shader,
    layouts: Layouts<'a>,
}

/// One call of a function.
struct Frame<'a> {
    unit: &'a Unit<'a>,
    function: FunctionId,
    body: &'a Body,
    parameters: Vec<Slots>,
    values: Vec<Option<Slots>>,
    locals: FxHashMap<VarId, u64>,
    /// Locals whose addresses are never taken.
    registers: FxHashMap<VarId, Slots>,
    /// In a function of the library: the shader's own call that led here.
    caller: Option<Value>,
    depth: usize,
}

pub fn lower(
    environment: &Environment,
    shader: &Shader,
    tables: &Tables,
    options: &EvalOptions,
) -> Result<Program> {
    let entry = shader
        .bodies()
        .map(|(id, _)| id)
        .find(|&id| shader[id].is_entrypoint)
        .filter(|_| shader.defects.is_empty())
        .ok_or(Error::Invalid)?;
    // Until then, NIR had registers of another kind, and drivers addressed resources in other ways.
    if !tables.intrinsics.iter().rev().any(|intrinsic| intrinsic.name == "store_reg") {
        return unsupported("NIR from before Mesa 23.2");
    }
    let (own, library) = (Unit::new(shader), environment.library.as_ref().map(Unit::new));
    let mut objects =
        Objects::avoiding(environment.dispatch.resources.iter().map(|resource| resource.address))?;
    objects.shared_is_zeroed = shader.shared_is_zeroed;
    let block = objects.shared("shared memory".into(), Some(0), shader.shared_size.into())?;
    let scratch = objects.private("scratch memory".into(), shader.scratch_size.into())?;
    let constant_data = objects.constant("the constant data".into(), &shader.constant_data)?;
    let bindings = adapters::bind(environment, shader, &own.layouts, &mut objects, constant_data)?;
    // Once lowered, a kernel's local arguments are reached through the same block as its variables.
    let shared = if objects.shared_size > shader.shared_size.into() {
        objects.shared("shared memory".into(), Some(0), objects.shared_size)?
    } else {
        block
    };
    let mut lowering = Lowering {
        environment,
        tables,
        own: &own,
        library: library.as_ref(),
        builder: Builder::new(options.tracks_bounds()),
        float_controls: ShaderFloatControls::new(shader, tables, environment.float_rules)?,
        objects,
        bindings,
        blocks: Blocks { shared, scratch, constant_data },
        globals: FxHashMap::default(),
        is_watched: options.watch.is_some(),
    };
    let mut frame = Frame::new(&own, entry, Vec::new());
    lowering.initialize_globals(&mut frame)?;
    lowering.function(frame)?;
    lowering.builder.end(Terminator::Halt);
    Ok(lowering.builder.finish(lowering.objects))
}

impl<'a> Unit<'a> {
    fn new(shader: &'a Shader) -> Self {
        Self { shader, layouts: Layouts::new(&shader.types) }
    }
}

impl<'a> Frame<'a> {
    fn new(unit: &'a Unit<'a>, function: FunctionId, parameters: Vec<Slots>) -> Self {
        let body = unit.shader.body(function);
        Self {
            unit,
            function,
            body,
            parameters,
            values: vec![None; body.instrs.len()],
            locals: FxHashMap::default(),
            registers: FxHashMap::default(),
            caller: None,
            depth: 0,
        }
    }

    fn slots(&self, value: InstrId) -> Result<&Slots> {
        self.values[value.index()].as_ref().ok_or(Error::Invalid)
    }

    fn source(&self, instr: &Instr, position: usize) -> Result<InstrId> {
        Ok(self.body.srcs(instr).get(position).ok_or(Error::Invalid)?.value)
    }

    fn operand(&self, instr: &Instr, position: usize) -> Result<&Slots> {
        self.slots(self.source(instr, position)?)
    }

    /// The first component.
    fn scalar(&self, instr: &Instr, position: usize) -> Result<Slot> {
        self.operand(instr, position)?.first().copied().ok_or(Error::Invalid)
    }

    fn bits(&self, instr: &Instr, position: usize) -> Result<u8> {
        Ok(self.body.shape(self.source(instr, position)?).ok_or(Error::Invalid)?.bits)
    }

    fn operands(&self, instr: &Instr) -> Result<Vec<Slots>> {
        self.body.srcs(instr).iter().map(|src| self.slots(src.value).cloned()).collect()
    }
}

fn shape(instr: &Instr) -> Shape {
    instr.def.map(|def| def.shape).unwrap_or_default()
}

fn single(slot: Slot) -> Slots {
    Slots::from([slot])
}

impl<'a> Lowering<'a> {
    fn instruction(&mut self, frame: &mut Frame<'a>, id: InstrId) -> Result<()> {
        let (body, site) = (frame.body, frame.caller.unwrap_or((frame.function, id)));
        let (instr, Shape { components, bits }) = (&body[id], shape(&body[id]));
        (self.builder.site, self.builder.modes) = (site, self.float_controls.defaults);
        self.builder.storage = Storage::Resource;
        self.builder.size += 1;
        if self.builder.size > MAX_OPERATIONS {
            return Err(Error::Limit(
                "it has over four million operations once its calls are inlined",
            ));
        }
        let result = match &instr.op {
            Op::Const => body
                .immediates(instr)
                .iter()
                .map(|value| self.builder.constant(value & mask(bits)))
                .collect(),
            Op::Undef => smallvec::from_elem(
                self.builder.preset(Preset::Undefined(mask(bits))),
                components.into(),
            ),
            Op::Phi => frame.slots(id)?.clone(),
            &Op::Alu { opcode, flags } => {
                self.builder.modes = self.float_controls.get_instruction_modes(flags);
                self.alu(frame, instr, opcode)?
            }
            Op::Deref(deref) => self.deref(frame, instr, deref)?,
            &Op::Intrinsic { opcode, .. } => self.intrinsic(frame, instr, opcode)?,
            Op::Tex(tex) => self.texture(frame, instr, tex)?,
            &Op::Call { callee: Some(callee), indirect: false } => {
                self.call(frame, instr, callee).map(|()| Slots::new())?
            }
            Op::Jump(_) => Slots::new(),
            Op::Other(kind) if &**kind == "debug_info" => return Ok(()),
            Op::Missing => return Err(Error::Invalid),
            op => return unsupported(op_name(self.tables, op)),
        };
        if !matches!(instr.op, Op::Deref(_))
            && !self.declares_register(instr)
            && result.len() != usize::from(components)
        {
            return Err(Error::Invalid);
        }
        if self.is_watched && frame.caller.is_none() && !self.declares_register(instr) {
            self.builder.site = site;
            self.builder.emit(Kind::Observe, &result, 0);
        }
        frame.values[id.index()] = Some(result);
        Ok(())
    }

    fn declares_register(&self, instr: &Instr) -> bool {
        op_name(self.tables, &instr.op) == "decl_reg"
    }

    fn alu(&mut self, frame: &Frame, instr: &Instr, opcode: u16) -> Result<Slots> {
        let info = self.tables.alu.get(usize::from(opcode)).ok_or(Error::Invalid)?;
        let swizzled = |(position, src): (usize, &nirscope_nir::Src)| {
            let (Role::Swizzle(swizzle), slots) = (src.role, frame.slots(src.value)?) else {
                return Err(Error::Invalid);
            };
            swizzle[..info.channels(position, instr)]
                .iter()
                .map(|&channel| slots.get(usize::from(channel)).copied().ok_or(Error::Invalid))
                .collect()
        };
        let operands = frame
            .body
            .srcs(instr)
            .iter()
            .enumerate()
            .map(swizzled)
            .collect::<Result<Vec<Slots>>>()?;
        let bits = frame
            .bits(instr, info.inputs.iter().position(|input| input.ty.bits == 0).unwrap_or(0))?;
        alu::lower(&mut self.builder, info, &operands, bits, shape(instr))
    }

    fn call(&mut self, frame: &Frame<'a>, instr: &Instr, callee: FunctionId) -> Result<()> {
        let (declared, parameters) = (&frame.unit.shader[callee], frame.operands(instr)?);
        let linked = |library: &'a Unit<'a>| {
            Some((
                library,
                library
                    .shader
                    .bodies()
                    .find(|&(id, _)| library.shader[id].name == declared.name)?
                    .0,
            ))
        };
        let inner = match self.library.filter(|_| declared.body.is_none()).and_then(linked) {
            _ if frame.depth == MAX_CALL_DEPTH => {
                return Err(Error::Limit("its calls nest over 64 deep"));
            }
            Some((library, function)) => Frame {
                caller: Some(self.builder.site),
                ..Frame::new(library, function, parameters)
            },
            None if declared.body.is_none() => {
                return unsupported(format!("a call of {}, which has no body", declared.name));
            }
            None => Frame { caller: frame.caller, ..Frame::new(frame.unit, callee, parameters) },
        };
        self.function(Frame { depth: frame.depth + 1, ..inner })
    }
}

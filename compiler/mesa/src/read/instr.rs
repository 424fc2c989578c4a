//! Each kind of instruction.

use nirscope_nir::{
    AluFlags, AluType, Def, Deref, DerefKind, Instr, InstrId, Jump, Op, Role, Shape, Span, Src, Tex,
};

use nirscope_nir::print::op_name;
use nirscope_nir::{Rule, Site, Tables};

use super::body::{BodyWalk, Operand, Reference, Slot};
use super::identity::{Known, NO_VALUE};
use super::{Corrupt, List, MAX_PARAMS, Result, Walk};
use crate::Memory;
use crate::field::Field;
use crate::layout::InstrKind;

/// An instruction whose operation has been pushed.
struct Begun {
    /// The address of its def, or zero.
    def: u64,
    /// A number for its kind and opcode.
    operation: u32,
}

type Read = Result<Begun>;

impl<M: Memory> Walk<'_, M> {
    /// Appends the instruction at an address. If that fails, nothing of it is left behind.
    pub(super) fn instr(&mut self, walk: &mut BodyWalk, at: u64) -> Result<()> {
        let kind = self.layout.instr_kinds.get(self.layout.instr.kind.get(self.memory, at)?);
        let kind = kind.ok_or(Corrupt::Nonsense("an instruction is of no kind that NIR has"))?;
        if kind == InstrKind::ParallelCopy && self.layout.copy_entry.def.exists() {
            return self.parallel_copy(walk, at);
        }
        self.append(walk, at, |this, walk| match kind {
            InstrKind::Alu => this.alu(walk, at),
            InstrKind::Deref => this.deref(walk, at),
            InstrKind::Call => this.call(walk, at),
            InstrKind::Tex => this.tex(walk, at),
            InstrKind::Intrinsic => this.intrinsic(walk, at),
            InstrKind::LoadConst => this.load_const(walk, at),
            InstrKind::Jump => this.jump(walk, at),
            InstrKind::Phi => this.phi(walk, at),
            InstrKind::Undef => walk.begin(Op::Undef, this.layout.undef.def.address(at)),
            InstrKind::DebugInfo => this.debug_info(walk, at),
            InstrKind::CmatCall => {
                let fields = &this.layout.cmat_call;
                this.params(walk, at, fields.count, fields.params)?;
                walk.begin(Op::Other("cmat_call".into()), 0)
            }
            InstrKind::Unknown(name) => unknown(walk, name),
            InstrKind::ParallelCopy => unknown(walk, "parallel_copy"),
        })
    }

    #[inline(always)]
    fn append(
        &mut self,
        walk: &mut BodyWalk,
        at: u64,
        read: impl FnOnce(&mut Self, &mut BodyWalk) -> Read,
    ) -> Result<()> {
        let (srcs, immediates) = (walk.body.srcs.len(), walk.body.immediates.len());
        let (operands, references) = (walk.operands.len(), walk.block_references.len());
        let (position, defects) = (walk.instrs.len(), self.shader.defects.len());
        walk.body.instrs.push(Instr::MISSING);
        let whole = read(self, walk).and_then(|begun| match self.layout.src.is_ssa.exists() {
            true => Ok((begun.operation, self.finish_legacy(walk, at, operands, begun.def)?)),
            false => Ok((begun.operation, (begun.def, self.def(begun.def)?))),
        });
        let (operation, (def_at, def)) = whole.inspect_err(|_| {
            self.shader.defects.truncate(defects);
            walk.body.instrs.truncate(position);
            walk.body.srcs.truncate(srcs);
            walk.operands.truncate(operands);
            walk.block_references.truncate(references);
        })?;

        let identity = self.reader.identities.identify(Known {
            address: at,
            identity: 0,
            operation,
            number: def.filter(|_| def_at != 0).map_or(NO_VALUE, |def| def.number),
            next_number: walk.next_number,
        });
        if let Some(guess) = def.and_then(|def| walk.by_number.get_mut(def.number as usize)) {
            *guess = InstrId::new(position);
        }
        walk.instrs.push((at, def_at));
        let instr = &mut walk.body.instrs[position];
        (instr.identity, instr.def) = (identity, def);
        instr.srcs = Span::new(srcs, walk.body.srcs.len());
        instr.immediates = Span::new(immediates, walk.body.immediates.len());
        Ok(())
    }

    /// `None` also for an instruction that is being built and has no def yet.
    #[inline(always)]
    pub(super) fn def(&self, at: u64) -> Result<Option<Def>> {
        if at == 0 {
            return Ok(None);
        }
        let (fields, memory) = (&self.layout.def, self.memory);
        let [number, components, bits] =
            Field::get_all([fields.index, fields.components, fields.bits], memory, at)?;
        let shape = Shape { components: components as u8, bits: bits as u8 };
        Ok((shape != Shape::default()).then_some(Def { number: number as u32, shape }))
    }

    #[inline(always)]
    pub(super) fn operand(&self, address: u64, slot: Slot, owner: u64) -> Result<Operand> {
        let (fields, memory) = (&self.layout.src, self.memory);
        let is_register = fields.is_ssa.exists() && !fields.is_ssa.flag(memory, address)?;
        let def =
            if is_register { fields.register } else { fields.ssa }.pointer(memory, address)?;
        Ok(Operand { address, def, is_register, slot, owner })
    }

    #[inline(always)]
    pub(super) fn src(
        &self,
        walk: &mut BodyWalk,
        owner: u64,
        address: u64,
        role: Role,
    ) -> Result<()> {
        let slot = Slot::Src(InstrId::new(walk.instrs.len()), walk.body.srcs.len() as u32);
        walk.operands.push(self.operand(address, slot, owner)?);
        walk.body.srcs.push(Src { value: InstrId(0), role });
        Ok(())
    }

    fn alu(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.alu, self.memory);
        let header = [
            fields.op,
            fields.exact,
            fields.no_signed_wrap,
            fields.no_unsigned_wrap,
            fields.float_controls,
        ];
        let [opcode, exact, signed, unsigned, controls] = Field::get_all(header, memory, at)?;
        let flags = AluFlags {
            exact: exact != 0,
            no_signed_wrap: signed != 0,
            no_unsigned_wrap: unsigned != 0,
            float_controls: controls as u16,
        };
        let info = self
            .nir
            .tables
            .alu
            .get(opcode as usize)
            .ok_or(Corrupt::Nonsense("an ALU opcode that does not exist"))?;
        let def = fields.def.address(at);
        let components = match self.writes_register(None, def)? {
            true => (u64::BITS - fields.write_mask.get(memory, at)?.leading_zeros()) as u8,
            false => self.layout.def.components.peek(memory, def)? as u8,
        };
        for (index, input) in info.inputs.iter().enumerate() {
            let src = fields.srcs.element(index).address(at);
            let channels = u32::from(if input.size == 0 { components } else { input.size }).min(16);
            let first = self.layout.alu_src.swizzle;
            let low = first.first_bytes(channels.min(8)).get(memory, src)?;
            let high = match channels {
                ..=8 => 0,
                _ => first.element(8).first_bytes(channels - 8).get(memory, src)?,
            };
            let swizzle = bytemuck::cast([low, high]);
            self.src(walk, at, self.layout.alu_src.src.address(src), Role::Swizzle(swizzle))?;
        }
        walk.begin(Op::Alu { opcode: opcode as u16, flags }, def)
    }

    fn deref(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.deref, self.memory);
        let get = |field: Field| field.get(memory, at).map(|value| value as u32);
        let [kind, modes] = Field::get_all([fields.kind, fields.modes], memory, at)?;
        let kind = match self.layout.deref_kinds.get(kind) {
            Some("var") => DerefKind::Var(self.variable(fields.var.pointer(memory, at)?)?),
            Some("array") => DerefKind::Array,
            Some("array_wildcard") => DerefKind::ArrayWildcard,
            Some("ptr_as_array") => DerefKind::PtrAsArray,
            Some("struct") => DerefKind::Struct(get(fields.member)?),
            Some("cast") => DerefKind::Cast {
                ptr_stride: get(fields.ptr_stride)?,
                align_mul: get(fields.align_mul)?,
                align_offset: get(fields.align_offset)?,
            },
            Some(name) => {
                walk.has_unknown = true;
                return walk
                    .begin(Op::Other(format!("deref_{name}").into()), fields.def.address(at));
            }
            None => return Err(Corrupt::Nonsense("a deref is of no kind that NIR has")),
        };
        if !matches!(kind, DerefKind::Var(_)) {
            self.src(walk, at, fields.parent.address(at), Role::Plain)?;
        }
        if let DerefKind::Array | DerefKind::PtrAsArray = kind {
            self.src(walk, at, fields.index.address(at), Role::Plain)?;
        }
        let ty = Some(self.ty(fields.ty.pointer(memory, at)?)?);
        walk.begin(Op::Deref(Deref { kind, modes: modes as u32, ty }), fields.def.address(at))
    }

    #[inline(never)]
    fn call(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.call, self.memory);
        let callee = self.functions.get(&fields.callee.get(memory, at)?).copied();
        self.params(walk, at, fields.count, fields.params)?;
        let target = fields.indirect.address(at);
        let indirect = fields.indirect.exists() && self.layout.src.ssa.flag(memory, target)?;
        if indirect {
            self.src(walk, at, target, Role::Plain)?;
        }
        walk.begin(Op::Call { callee, indirect }, 0)
    }

    fn params(&mut self, walk: &mut BodyWalk, at: u64, count: Field, params: Field) -> Result<()> {
        walk.has_unknown |= !count.exists();
        match count.get(self.memory, at)? {
            MAX_PARAMS.. => Err(Corrupt::Nonsense("a call has an impossible number of arguments")),
            count => (0..count as usize).try_for_each(|index| {
                self.src(walk, at, params.element(index).address(at), Role::Plain)
            }),
        }
    }

    fn intrinsic(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.intrinsic, self.memory);
        let opcode = fields.op.get(memory, at)?;
        let info = self
            .nir
            .tables
            .intrinsics
            .get(opcode as usize)
            .ok_or(Corrupt::Nonsense("an intrinsic that does not exist"))?;
        let components = fields.components.get(memory, at)? as u8;
        for slot in 0..info.slot_count() {
            walk.body.immediates.push(fields.indices.element(slot).get(memory, at)?);
        }
        for index in 0..info.src_components.len() {
            self.src(walk, at, fields.srcs.element(index).address(at), Role::Plain)?;
        }
        let def = if info.has_dest { fields.def.address(at) } else { 0 };
        walk.begin(Op::Intrinsic { opcode: opcode as u16, components }, def)
    }

    #[inline(never)]
    fn tex(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.tex, self.memory);
        let (first, (src, size)) = (fields.srcs.get(memory, at)?, &self.layout.tex_src);
        let count = fields.count.get(memory, at)?;
        if count > u8::MAX.into() {
            return Err(Corrupt::Nonsense(
                "a texture instruction has an impossible number of operands",
            ));
        }
        for entry in (0..count).map(|index| first.wrapping_add(index * size)) {
            self.src(
                walk,
                at,
                src.src.address(entry),
                Role::Tex(src.kind.get(memory, entry)? as u8),
            )?;
        }
        let mut gather_offsets = [0; 8];
        for (index, offset) in gather_offsets.iter_mut().enumerate() {
            *offset = fields.tg4_offsets.element(index).get(memory, at)? as i8;
        }
        let tex = Tex {
            opcode: fields.op.get(memory, at)? as u8,
            dim: fields.dim.get(memory, at)? as u8,
            dest_type: AluType::from_raw(fields.dest_type.get(memory, at)? as u8),
            coord_components: fields.coord_components.get(memory, at)? as u8,
            is_array: fields.is_array.flag(memory, at)?,
            is_shadow: fields.is_shadow.flag(memory, at)?,
            is_new_style_shadow: fields.is_new_style_shadow.flag(memory, at)?,
            is_sparse: fields.is_sparse.flag(memory, at)?,
            array_is_lowered_cube: fields.array_is_lowered_cube.flag(memory, at)?,
            texture_non_uniform: fields.texture_non_uniform.flag(memory, at)?,
            sampler_non_uniform: fields.sampler_non_uniform.flag(memory, at)?,
            gather_component: fields.component.get(memory, at)? as u8,
            gather_offsets,
            texture_index: fields.texture_index.get(memory, at)? as u32,
            sampler_index: fields.sampler_index.get(memory, at)? as u32,
        };
        let op = self.nir.tables.enumeration(Tables::TEX_OPS).name(tex.opcode.into());
        if fields.implicit_lod.flag(memory, at)?
            && let Some(op) = op.filter(|&op| op != "tg4")
        {
            let site = Site::Instr(walk.function, InstrId::new(walk.instrs.len()));
            self.defect(Rule::TextureType, site, format!("{op} has is_gather_implicit_lod"))
                .expected("tg4", op);
        }
        walk.begin(Op::Tex(Box::new(tex)), fields.def.address(at))
    }

    fn load_const(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let fields = &self.layout.load_const;
        let def = fields.def.address(at);
        for component in 0..self.layout.def.components.peek(self.memory, def)?.min(16) {
            walk.body
                .immediates
                .push(fields.values.element(component as usize).pointer(self.memory, at)?);
        }
        walk.begin(Op::Const, def)
    }

    #[inline(never)]
    fn jump(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.jump, self.memory);
        let jump = match self.layout.jump_kinds.get(fields.kind.get(memory, at)?) {
            Some("return") => Jump::Return,
            Some("halt") => Jump::Halt,
            Some("abort") => Jump::Abort,
            Some("break") => Jump::Break,
            Some("continue") => Jump::Continue,
            Some("goto") => Jump::Goto(None),
            Some("goto_if") => Jump::GotoIf(None, None),
            Some(name) => return unknown(walk, &format!("{}{name}", Op::JUMP_PREFIX)),
            None => return Err(Corrupt::Nonsense("a jump is of no kind that NIR has")),
        };
        let id = InstrId::new(walk.instrs.len());
        let unused_targets: &[Field] = match jump {
            Jump::GotoIf(..) => &[],
            Jump::Goto(_) => &[fields.else_target],
            _ => &[fields.target, fields.else_target],
        };
        if unused_targets.iter().any(|target| target.flag(memory, at) == Ok(true)) {
            let name = op_name(&self.nir.tables, &Op::Jump(jump)).into_owned();
            let message = format!("{name} has a target that it cannot take");
            self.defect(Rule::ControlFlow, Site::Instr(walk.function, id), message)
                .expected("a null target", "a block");
        }
        if let Jump::Goto(_) | Jump::GotoIf(..) = jump {
            walk.block_references.push((Reference::Target(id), fields.target.get(memory, at)?));
        }
        if let Jump::GotoIf(..) = jump {
            walk.block_references
                .push((Reference::ElseTarget(id), fields.else_target.get(memory, at)?));
            self.src(walk, at, fields.condition.address(at), Role::Plain)?;
        }
        walk.begin(Op::Jump(jump), 0)
    }

    fn phi(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (layout, memory) = (self.layout, self.memory);
        let mut sources = List::new(layout, layout.phi.srcs.address(at));
        while let Some(node) = sources.next(layout, memory)? {
            let source = layout.phi_src.node.container(node);
            let from = layout.phi_src.pred.pointer(memory, source)?;
            walk.block_references.push((Reference::PhiSource(walk.body.srcs.len()), from));
            self.src(walk, at, layout.phi_src.src.address(source), Role::Phi(None))?;
        }
        walk.begin(Op::Phi, layout.phi.def.address(at))
    }

    #[inline(never)]
    fn debug_info(&mut self, walk: &mut BodyWalk, at: u64) -> Read {
        let (fields, memory) = (&self.layout.debug_info, self.memory);
        let is_string =
            self.layout.debug_info_kinds.get(fields.kind.get(memory, at)?) == Some("string");
        walk.has_unknown |= !fields.def.exists();
        if !is_string && fields.line.flag(memory, at)? {
            self.src(walk, at, fields.filename.address(at), Role::Plain)?;
        }
        walk.begin(
            Op::Other("debug_info".into()),
            if is_string { fields.def.address(at) } else { 0 },
        )
    }

    /// Each entry becomes an instruction, since the model's have one value at most.
    #[inline(never)]
    fn parallel_copy(&mut self, walk: &mut BodyWalk, at: u64) -> Result<()> {
        let (layout, memory) = (self.layout, self.memory);
        let fields = &layout.copy_entry;
        let mut entries = List::new(layout, layout.parallel_copy.entries.address(at));
        while let Some(node) = entries.next(layout, memory)? {
            let entry = fields.node.container(node);
            self.append(walk, entry, |this, walk| {
                this.src(walk, at, fields.src.address(entry), Role::Plain)?;
                let to_register = fields.dest_is_reg.flag(memory, entry)?;
                if to_register {
                    this.src(walk, at, fields.reg.address(entry), Role::Plain)?;
                }
                walk.begin(
                    Op::Other("parallel_copy".into()),
                    if to_register { 0 } else { fields.def.address(entry) },
                )
            })?;
        }
        Ok(())
    }
}

impl BodyWalk {
    /// Building the instruction in its place saves a copy that the processor would have to wait for.
    #[inline(always)]
    fn begin(&mut self, op: Op, def: u64) -> Read {
        let begun = Begun { def, operation: operation(&op) };
        match self.body.instrs.last_mut() {
            // There is nothing to drop, and a call to find that out would cost that copy.
            Some(instr) => std::mem::forget(std::mem::replace(&mut instr.op, op)),
            None => std::mem::forget(op),
        }
        Ok(begun)
    }
}

fn unknown(walk: &mut BodyWalk, name: &str) -> Read {
    walk.has_unknown = true;
    walk.begin(Op::Other(name.into()), 0)
}

#[inline(always)]
fn operation(op: &Op) -> u32 {
    match op {
        Op::Alu { opcode, .. } => 1 << 16 | u32::from(*opcode),
        Op::Intrinsic { opcode, .. } => 2 << 16 | u32::from(*opcode),
        Op::Deref(_) => 1,
        Op::Call { .. } => 2,
        Op::Tex(_) => 3,
        Op::Const => 4,
        Op::Jump(_) => 5,
        Op::Undef => 6,
        Op::Phi => 7,
        Op::Other(_) | Op::Missing => 8,
    }
}

//! Loads, stores and atomics, in every space and at every stage of lowering.

use nirscope_nir::{InstrId, Op};

use super::intrinsic::Intrinsic;
use super::{Frame, Lowering, single};
use crate::program::{Access, Kind, Slot, Slots, Storage, Update};
use crate::{Error, Result, unsupported};

/// Each component of an array of registers takes a whole word.
const CELL: u64 = 8;

enum Place {
    Registers(Slots),
    Memory(Slots, Access),
}

impl Lowering<'_> {
    /// `None` for any other intrinsic.
    pub(super) fn memory(&mut self, frame: &Frame, own: Intrinsic) -> Result<Option<Slots>> {
        let (instr, components) = (own.instr, usize::from(own.result.components));
        self.builder.storage = self.find_storage(frame, own);
        let result = if let Some(space) = own.name.strip_prefix("load_") {
            if let Some(value) = self.system_variable(frame, own)? {
                return Ok(Some(value));
            }
            match self.place(frame, own, space, 0, own.result.bits, components)? {
                Place::Registers(registers) => self.builder.copies(&registers),
                Place::Memory(ins, mut access) => {
                    access.is_atomic =
                        self.may_be_atomic(own, self.environment.unmarked_atomics.loads);
                    self.builder.emit(Kind::Load(access), &ins, components)
                }
            }
        } else if let Some(space) = own.name.strip_prefix("store_") {
            self.store(frame, own, space).map(|()| Slots::new())?
        } else if let Some(space) = own.name.trim_end_matches("_swap").strip_suffix("_atomic") {
            let Place::Memory(mut ins, access) =
                self.place(frame, own, space, 0, own.result.bits, 1)?
            else {
                return Err(Error::Invalid);
            };
            self.builder.info.communicates |= self.builder.storage != Storage::Shared;
            let (update, operands) = self.update(frame, own)?;
            ins.extend(operands);
            self.builder.emit(Kind::Atomic(access, update), &ins, 1)
        } else {
            match own.name {
                "decl_reg" => match (own.index("num_components"), own.index("num_array_elems")) {
                    (components, 0) => {
                        self.builder.registers(components as u8, own.index("bit_size") as u8)
                    }
                    (components, length) => single(
                        self.objects
                            .private(
                                "an array of registers".into(),
                                (CELL * components).saturating_mul(length),
                            )
                            .map(|address| self.builder.constant(address))?,
                    ),
                },
                "copy_deref" => self.copy(frame, instr).map(|()| Slots::new())?,
                "memcpy_deref" => {
                    let ins = [
                        self.address(frame.operand(instr, 0)?)?,
                        self.address(frame.operand(instr, 1)?)?,
                        frame.scalar(instr, 2)?,
                    ];
                    self.builder.emit(Kind::Transfer(Vec::new()), &ins, 0)
                }
                "get_ssbo_size" => {
                    let start = self.builder.constant(0);
                    self.in_buffer(frame.operand(instr, 0)?, start)
                        .map(|address| self.builder.emit(Kind::Remaining, &[address], 1))?
                }
                "deref_buffer_array_length" => {
                    let stride =
                        frame.unit.layouts.stride(frame.pointee(frame.source(instr, 0)?)?).max(1);
                    let bytes = self
                        .address(frame.operand(instr, 0)?)
                        .map(|address| self.builder.emit(Kind::Remaining, &[address], 1))?;
                    single(
                        self.builder
                            .compute(own.result.bits, [bytes[0]], move |[bytes]| bytes / stride)?,
                    )
                }
                _ => return Ok(None),
            }
        };
        Ok(Some(result))
    }

    /// The kind of memory that an intrinsic's name or first operand refers to.
    fn find_storage(&self, frame: &Frame, intrinsic: Intrinsic) -> Storage {
        let deref =
            frame.source(intrinsic.instr, 0).ok().and_then(|first| frame.chain(first).next());
        let name = match deref {
            Some((_, deref)) if intrinsic.name.contains("deref") => self.mode(deref.modes),
            _ => intrinsic.name,
        };
        let has_word = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
        match () {
            () if has_word(&["temp", "scratch", "reg"]) => Storage::Private,
            () if has_word(&["shared"]) => Storage::Shared,
            () if has_word(&["ssbo", "global"]) => Storage::Resource,
            () => Storage::Generic,
        }
    }

    /// `is_in_source` says whether the shader's source has atomic accesses of this direction. NIR
    /// without `ACCESS_ATOMIC` does not tell those from plain ones.
    fn may_be_atomic(&self, intrinsic: Intrinsic, is_in_source: bool) -> bool {
        let flag = self.tables.enumeration("gl_access_qualifier").value("ATOMIC");
        flag.map_or(is_in_source, |flag| intrinsic.index("access") & flag != 0)
    }

    /// What an atomic does, and the operands that it ends in.
    pub(super) fn update(&mut self, frame: &Frame, own: Intrinsic) -> Result<(Update, Slots)> {
        let (count, bits) = (frame.body.srcs(own.instr).len(), own.result.bits);
        let last = |back: usize| frame.scalar(own.instr, count.wrapping_sub(back));
        let fold = match self.enumerator("nir_atomic_op", own.index("atomic_op")) {
            "cmpxchg" => return Ok((Update::Swap, [last(2)?, last(1)?][..].into())),
            "xchg" => return Ok((Update::Exchange, single(last(1)?))),
            name => self
                .builder
                .fold(name, bits)
                .map_err(|why| why.naming(&format!("an atomic {name}")))?,
        };
        Ok((Update::Fold(fold), single(last(1)?)))
    }

    fn store(&mut self, frame: &Frame, own: Intrinsic, space: &str) -> Result<()> {
        let (stored, first) = if space == "deref" { (1, 0) } else { (0, 1) };
        let (values, bits) = (frame.operand(own.instr, stored)?, frame.bits(own.instr, stored)?);
        let written = (0..values.len())
            .filter(|component| own.index("write_mask").unbounded_shr(*component as u32) & 1 != 0);
        match self.place(frame, own, space, first, bits, values.len())? {
            Place::Registers(registers) => registers
                .iter()
                .zip(values)
                .enumerate()
                .filter(|(component, _)| written.clone().any(|own| own == *component))
                .for_each(|(_, (&to, &from))| self.builder.assign(to, from)),
            // Our addresses do not fit in the 32 bits that Vulkan's pointers to variables have.
            Place::Memory(..)
                if bits == 32
                    && values.len() == 1
                    && matches!(frame.body[frame.source(own.instr, stored)?].op, Op::Deref(_)) =>
            {
                return unsupported("a pointer to a variable that is kept in memory");
            }
            Place::Memory(mut ins, mut access) => {
                ins.extend(written.clone().map(|component| values[component]));
                access.offsets = written.map(|component| access.offsets[component]).collect();
                access.is_atomic =
                    self.may_be_atomic(own, self.environment.unmarked_atomics.stores);
                self.builder.emit(Kind::Store(access), &ins, 0);
            }
        }
        Ok(())
    }

    /// Where the operands from `first` on point.
    fn place(
        &mut self,
        frame: &Frame,
        own: Intrinsic,
        space: &str,
        first: usize,
        bits: u8,
        components: usize,
    ) -> Result<Place> {
        let (instr, base) = (own.instr, own.index("base"));
        let mut within = |block: u64| {
            self.builder.compute(64, [frame.scalar(instr, first)?], move |[offset]| {
                block + u64::from(offset.wrapping_add(base) as u32)
            })
        };
        let address = match space {
            "deref" => {
                let deref = frame.source(instr, first)?;
                return match frame
                    .variable(deref)
                    .and_then(|variable| frame.registers.get(&variable))
                {
                    Some(registers) => Ok(Place::Registers(registers.clone())),
                    None => self
                        .through(frame, deref, bits, components)
                        .map(|(ins, access)| Place::Memory(ins, access)),
                };
            }
            "reg" | "reg_indirect" => {
                return self.register(
                    frame,
                    own,
                    frame.source(instr, first)?,
                    frame.scalar(instr, first + 1).ok(),
                    components,
                );
            }
            "shared" => within(self.blocks.shared)?,
            "scratch" => within(self.blocks.scratch)?,
            "constant" => within(self.blocks.constant_data)?,
            "push_constant" | "kernel_input" => within(self.bindings.input)?,
            "global" | "global_constant" if frame.bits(instr, first)? == 64 => {
                frame.scalar(instr, first)?
            }
            "ubo" | "ssbo" if own.index("offset_shift") == 0 => {
                self.in_buffer(frame.operand(instr, first)?, frame.scalar(instr, first + 1)?)?
            }
            _ => return own.unsupported(),
        };
        Ok(Place::Memory(single(address), Access::contiguous(bits, components)))
    }

    fn register(
        &mut self,
        frame: &Frame,
        own: Intrinsic,
        declaration: InstrId,
        index: Option<Slot>,
        components: usize,
    ) -> Result<Place> {
        let (slots, instr) = (frame.slots(declaration)?, &frame.body[declaration]);
        let Op::Intrinsic { opcode, .. } = instr.op else { return Err(Error::Invalid) };
        let length = self
            .tables
            .intrinsics
            .get(usize::from(opcode))
            .and_then(|info| info.index("num_array_elems", frame.body.immediates(instr)));
        let (Some(1..), &[start]) = (length, slots.as_slice()) else {
            return Ok(Place::Registers(slots.clone()));
        };
        let index = index.unwrap_or_else(|| self.builder.constant(0));
        let base = own.index("base");
        let stride = CELL * components as u64;
        let address = self.builder.compute(64, [start, index], move |[start, index]| {
            start.wrapping_add(u64::from(index.wrapping_add(base) as u32) * stride)
        })?;
        let bits = if own.result.bits == 0 { frame.bits(own.instr, 0)? } else { own.result.bits };
        Ok(Place::Memory(single(address), Access { bits, ..Access::contiguous(64, components) }))
    }
}

//! Derefs. One is an address, or else a descriptor's handle followed by an offset.

use nirscope_nir::print::variable_name;
use nirscope_nir::{Deref, DerefKind, Instr, InstrId, Op, Opaque, TypeId, TypeKind, VarId};

use super::{Frame, Lowering, single};
use crate::layout::byte_size;
use crate::number::signed;
use crate::objects::Table;
use crate::program::{Access, Kind, Slot, Slots};
use crate::writes::Mark;
use crate::{Error, Result, unsupported};

/// No sound chain is nearly as long.
const MAX_CHAIN: usize = 256;

impl<'a> Frame<'a> {
    /// A deref, and then its parents for as long as they are derefs.
    pub(super) fn chain(
        &self,
        start: InstrId,
    ) -> impl Iterator<Item = (&'a Instr, Deref)> + use<'a> {
        let body = self.body;
        let instrs = std::iter::successors(Some(&body[start]), move |instr| {
            Some(&body[body.srcs(instr).first()?.value])
        });
        instrs
            .map_while(
                |instr| if let Op::Deref(deref) = instr.op { Some((instr, deref)) } else { None },
            )
            .take(MAX_CHAIN)
    }

    pub(super) fn variable(&self, deref: InstrId) -> Option<VarId> {
        if let DerefKind::Var(variable) = self.chain(deref).next()?.1.kind {
            Some(variable)
        } else {
            None
        }
    }

    pub(super) fn pointee(&self, deref: InstrId) -> Result<TypeId> {
        self.chain(deref).next().and_then(|(_, deref)| deref.ty).ok_or(Error::Invalid)
    }

    fn parent_type(&self, instr: &Instr) -> Result<TypeId> {
        self.pointee(self.source(instr, 0)?)
    }

    /// For a `ptr_as_array`.
    fn pointer_stride(&self, instr: &Instr) -> Result<u64> {
        let layouts = &self.unit.layouts;
        match self
            .chain(self.source(instr, 0)?)
            .find(|(_, deref)| deref.kind != DerefKind::PtrAsArray)
        {
            Some((_, Deref { kind: DerefKind::Cast { ptr_stride: stride @ 1.., .. }, .. })) => {
                Ok(stride.into())
            }
            Some((array, Deref { kind: DerefKind::Array, .. })) => {
                Ok(layouts.stride(self.parent_type(array)?))
            }
            _ => Ok(layouts.size(self.parent_type(instr)?)),
        }
    }

    /// The offset of each scalar that a copy touches, with its size.
    fn cells(&self, deref: InstrId) -> Result<Vec<(u64, u64)>> {
        let layouts = &self.unit.layouts;
        let mut cells = Vec::from_iter(
            layouts
                .scalars(self.pointee(deref)?)?
                .into_iter()
                .map(|(offset, scalar)| (offset, byte_size(scalar.bits))),
        );
        for (wildcard, _) in
            self.chain(deref).filter(|(_, deref)| deref.kind == DerefKind::ArrayWildcard)
        {
            let array = self.parent_type(wildcard)?;
            let length = layouts
                .length(array)
                .filter(|&length| (cells.len() * length as usize) >> 22 == 0)
                .ok_or(Error::Invalid)?;
            let element = |index: u64| {
                cells.iter().map(move |&(offset, size)| {
                    (offset.wrapping_add(index.wrapping_mul(layouts.stride(array))), size)
                })
            };
            cells = (0..length.into()).flat_map(element).collect();
        }
        Ok(cells)
    }
}

impl Lowering<'_> {
    pub(super) fn deref(
        &mut self,
        frame: &mut Frame,
        instr: &Instr,
        deref: &Deref,
    ) -> Result<Slots> {
        let (layouts, mode) = (&frame.unit.layouts, self.mode(deref.modes));
        let (index, bits, stride) = match deref.kind {
            _ if mode == "system_value" => return Ok(Slots::new()),
            DerefKind::Var(variable) if frame.registers.contains_key(&variable) => {
                return Ok(Slots::new());
            }
            DerefKind::Var(variable) => {
                return self
                    .address_of(frame, variable)
                    .map(|address| single(self.builder.constant(address)));
            }
            DerefKind::Cast { .. } | DerefKind::ArrayWildcard => {
                return frame.operand(instr, 0).cloned();
            }
            DerefKind::Struct(member) => (
                self.builder.constant(1),
                64,
                layouts.member_offset(frame.parent_type(instr)?, member)?,
            ),
            DerefKind::PtrAsArray => {
                (frame.scalar(instr, 1)?, frame.bits(instr, 1)?, frame.pointer_stride(instr)?)
            }
            DerefKind::Array => {
                let array = frame.parent_type(instr)?;
                let descriptors = self.descriptor_count(frame, deref.ty.ok_or(Error::Invalid)?);
                (
                    frame.scalar(instr, 1)?,
                    frame.bits(instr, 1)?,
                    descriptors.unwrap_or(layouts.stride(array)),
                )
            }
        };
        let mut slots = frame.operand(instr, 0)?.clone();
        let size = if slots.len() > 1 { 32 } else { 64 };
        let last = slots.last_mut().ok_or(Error::Invalid)?;
        *last = self.builder.compute(size, [*last, index], move |[base, index]| {
            base.wrapping_add((signed(index, bits) as u64).wrapping_mul(stride))
        })?;
        Ok(slots)
    }

    pub(super) fn address(&mut self, deref: &[Slot]) -> Result<Slot> {
        match deref {
            [] => unsupported("this use of a system value"),
            [address] => Ok(*address),
            [handle @ .., offset] => self.in_buffer(handle, *offset),
        }
    }

    pub(super) fn in_buffer(&mut self, handle: &[Slot], offset: Slot) -> Result<Slot> {
        let key = self.key(handle, Table::ConstantBuffers)?;
        let start = self.builder.emit(Kind::Resolve, &[key], 1)[0];
        self.builder.scalar("iadd", 64, 64, &[start, offset])
    }

    pub(super) fn key(&mut self, handle: &[Slot], table: Table) -> Result<Slot> {
        crate::adapters::lavapipe::key(self.environment, &mut self.builder, handle, table)
    }

    /// The inputs and the description of an access through a deref.
    pub(super) fn through(
        &mut self,
        frame: &Frame,
        deref: InstrId,
        bits: u8,
        components: usize,
    ) -> Result<(Slots, Access)> {
        let (shader, layouts, ty) = (frame.unit.shader, &frame.unit.layouts, frame.pointee(deref)?);
        let mut ins = single(self.address(frame.slots(deref)?)?);
        let mut access = Access::contiguous(bits, components);
        if let TypeKind::Numeric { scalar, columns: 1, .. } = shader[ty].kind {
            access.mark = Mark::of(scalar);
            if scalar.bits == bits {
                access.offsets = (0..components as u32)
                    .map(|component| component.wrapping_mul(layouts.stride(ty) as u32))
                    .collect();
            }
        }
        // C lets a pointer walk on from one inner array into the next, and a buffer is bounded by
        // its range.
        let is_strict = !self.environment.is_kernel()
            && frame.chain(deref).all(|(_, link)| {
                !matches!(link.kind, DerefKind::Cast { .. } | DerefKind::PtrAsArray)
            });
        for (instr, link) in Vec::from_iter(frame.chain(deref)).into_iter().rev() {
            match link.kind {
                DerefKind::Var(variable) => {
                    access.path = variable_name(shader, variable).replace("{}", "")
                }
                DerefKind::Struct(member) => {
                    let TypeKind::Struct(members) = &shader[frame.parent_type(instr)?].kind else {
                        return Err(Error::Invalid);
                    };
                    access.path += &format!(
                        ".{}",
                        members.get(member as usize).ok_or(Error::Invalid)?.name.replace("{}", "")
                    );
                }
                DerefKind::PtrAsArray
                    if frame.body.constant(frame.source(instr, 1)?) == Some(&[0])
                        && !access.path.is_empty() => {}
                DerefKind::Array | DerefKind::PtrAsArray => {
                    let length = layouts.length(frame.parent_type(instr)?).filter(|_| is_strict);
                    access.path += "[{}]";
                    access.indices.push((frame.bits(instr, 1)?, length));
                    ins.push(frame.scalar(instr, 1)?);
                }
                DerefKind::Cast { .. } | DerefKind::ArrayWildcard => {}
            }
        }
        Ok((ins, access))
    }

    pub(super) fn copy(&mut self, frame: &Frame, instr: &Instr) -> Result<()> {
        let mut runs: Vec<[u64; 3]> = Vec::new();
        for ((to, size), (from, _)) in frame
            .cells(frame.source(instr, 0)?)?
            .into_iter()
            .zip(frame.cells(frame.source(instr, 1)?)?)
        {
            match runs.last_mut() {
                Some([start, source, length])
                    if [to, from] == [*start, *source].map(|at| at.wrapping_add(*length)) =>
                {
                    *length += size
                }
                _ => runs.push([to, from, size]),
            }
        }
        let addresses =
            [self.address(frame.operand(instr, 0)?)?, self.address(frame.operand(instr, 1)?)?];
        self.builder.emit(Kind::Transfer(runs), &addresses, 0);
        Ok(())
    }

    /// For an image or a sampler, or arrays of them.
    fn descriptor_count(&self, frame: &Frame, mut ty: TypeId) -> Option<u64> {
        let mut count = 1u64;
        loop {
            match frame.unit.shader[ty].kind {
                TypeKind::Array { element, length } => {
                    (ty, count) = (element, count.wrapping_mul(length.into()))
                }
                TypeKind::Opaque(Opaque::Image | Opaque::Sampler | Opaque::Texture) => {
                    return Some(count);
                }
                _ => return None,
            }
        }
    }
}

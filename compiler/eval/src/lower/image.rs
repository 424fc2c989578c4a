//! Texture instructions and image intrinsics, brought to one form.

use nirscope_nir::{AluType, BaseType, Instr, Role, Shape, Tables, Tex};

use super::intrinsic::Intrinsic;
use super::{Frame, Lowering, shape, single};
use crate::image::{ImageOp, input};
use crate::objects::Table;
use crate::program::{Kind, Slot, Slots};
use crate::{Error, Result, unsupported};

/// What OpenCL's channel types and orders count from.
const FIRST_CHANNEL_TYPE: u64 = 0x10d0;
const FIRST_CHANNEL_ORDER: u64 = 0x10b0;

#[derive(Clone, Copy)]
struct Geometry {
    dimensions: usize,
    is_array: bool,
}

impl Lowering<'_> {
    pub(super) fn texture(&mut self, frame: &Frame, instr: &Instr, tex: &Tex) -> Result<Slots> {
        let name = self.enumerator(Tables::TEX_OPS, tex.opcode.into());
        let geometry = self.geometry(tex.dim.into(), tex.is_array)?;
        let op = match name {
            _ if tex.is_shadow || tex.is_sparse || name == "tg4" && tex.has_gather_offsets() => {
                return unsupported(format!(
                    "{name} with a comparison, residency or several offsets"
                ));
            }
            "tex" | "txl" => ImageOp::Sample(geometry.dimensions),
            "tg4" => ImageOp::Gather(usize::from(tex.gather_component & 3)),
            "txf" => ImageOp::Fetch,
            "txs" | "query_levels" => ImageOp::Describe,
            _ => return unsupported(name),
        };
        let base = if matches!(op, ImageOp::Sample(_) | ImageOp::Gather(_)) {
            BaseType::Float
        } else {
            BaseType::Int
        };
        let mut ins: Slots = smallvec::from_elem(self.builder.constant(0), input::VALUES);
        let mut handles = [tex.texture_index, tex.sampler_index]
            .map(|index| single(self.builder.constant(index.into())));
        for (position, src) in frame.body.srcs(instr).iter().enumerate() {
            let Role::Tex(kind) = src.role else { return Err(Error::Invalid) };
            let (slots, bits) = (frame.slots(src.value)?, frame.bits(instr, position)?);
            match self.enumerator(Tables::TEX_SRCS, kind.into()) {
                "texture_deref" | "texture_handle" => handles[0] = slots.clone(),
                "sampler_deref" | "sampler_handle" => handles[1] = slots.clone(),
                kind @ ("texture_offset" | "sampler_offset") => {
                    let handle = &mut handles[usize::from(kind == "sampler_offset")];
                    *handle = single(self.builder.scalar(
                        "iadd",
                        32,
                        32,
                        &[handle[0], frame.scalar(instr, position)?],
                    )?);
                }
                "coord" => self.coordinates(&mut ins, geometry, slots, AluType { base, bits })?,
                "lod" => {
                    ins[input::LEVEL] =
                        self.resized(frame.scalar(instr, position)?, base, bits, 32)?
                }
                "offset" => {
                    for (axis, &offset) in slots.iter().enumerate().take(3) {
                        ins[input::OFFSETS + axis] =
                            self.resized(offset, BaseType::Int, bits, 32)?;
                    }
                }
                "plane" if frame.body.constant(src.value) == Some(&[0]) => {}
                other => return unsupported(format!("{name} with a {other}")),
            }
        }
        ins[input::TEXTURE] = self.key(&handles[0], Table::Textures)?;
        ins[input::SAMPLER] = self.key(&handles[1], Table::Samplers)?;
        match name {
            "txs" => self.extent(&ins, geometry, shape(instr)),
            "query_levels" => Ok(single(self.describe(&ins)[4])),
            _ => self.texel(op, &ins, tex.dest_type.base, shape(instr)),
        }
    }

    pub(super) fn image(&mut self, frame: &Frame, own: Intrinsic) -> Result<Slots> {
        let instr = own.instr;
        let name = own
            .name
            .trim_start_matches("bindless_")
            .trim_start_matches("image_")
            .trim_start_matches("deref_");
        let is_read_only = self
            .tables
            .enumeration("gl_access_qualifier")
            .value("NON_WRITEABLE")
            .is_some_and(|flag| own.index("access") & flag != 0);
        let table = if is_read_only && matches!(name, "format" | "order") {
            Table::Textures
        } else {
            Table::Images
        };
        let mut ins: Slots = smallvec::from_elem(self.builder.constant(0), input::VALUES);
        ins[input::TEXTURE] = self.key(frame.operand(instr, 0)?, table)?;
        let geometry = self.geometry(own.index("image_dim"), own.index("image_array") != 0)?;
        let level = match name {
            "size" => Some(1),
            "load" => Some(3),
            "store" => Some(4),
            _ => None,
        };
        if let Some(level) = level {
            ins[input::LEVEL] = self.resized(
                frame.scalar(instr, level)?,
                BaseType::Int,
                frame.bits(instr, level)?,
                32,
            )?;
        }
        if matches!(name, "load" | "store" | "atomic" | "atomic_swap") {
            self.coordinates(
                &mut ins,
                geometry,
                frame.operand(instr, 1)?,
                AluType { base: BaseType::Int, bits: frame.bits(instr, 1)? },
            )?;
        }
        let base = |index| AluType::from_raw(own.index(index) as u8).base;
        match name {
            "size" => self.extent(&ins, geometry, own.result),
            "format" | "order" => {
                let (position, first) = if name == "format" {
                    (5, FIRST_CHANNEL_TYPE)
                } else {
                    (6, FIRST_CHANNEL_ORDER)
                };
                let number = self.describe(&ins)[position];
                self.builder
                    .compute(own.result.bits, [number], move |[number]| number.wrapping_sub(first))
                    .map(single)
            }
            "load" => self.texel(ImageOp::Fetch, &ins, base("dest_type"), own.result),
            "store" => {
                let bits = frame.bits(instr, 3)?;
                for &value in frame.operand(instr, 3)? {
                    ins.push(self.resized(value, base("src_type"), bits, bits.max(32))?);
                }
                ins.resize(input::VALUES + 4, self.builder.constant(0));
                Ok(self.builder.emit(Kind::Image(ImageOp::Store), &ins, 0))
            }
            "atomic" | "atomic_swap" => {
                let (update, operands) = self.update(frame, own)?;
                ins.extend(operands);
                self.builder.info.communicates = true;
                Ok(self.builder.emit(Kind::Image(ImageOp::Atomic(update)), &ins, 1))
            }
            _ => own.unsupported(),
        }
    }

    fn geometry(&mut self, dim: u64, is_array: bool) -> Result<Geometry> {
        self.builder.info.uses_floats = true;
        let dimensions = match self.enumerator(Tables::SAMPLER_DIMS, dim) {
            "1D" | "BUF" => 1,
            "2D" | "RECT" => 2,
            "3D" => 3,
            other => return unsupported(format!("images of the kind {other}")),
        };
        Ok(Geometry { dimensions, is_array })
    }

    fn coordinates(
        &mut self,
        ins: &mut [Slot],
        geometry: Geometry,
        given: &[Slot],
        ty: AluType,
    ) -> Result<()> {
        for (axis, &coordinate) in geometry.axes().zip(given) {
            ins[input::COORDINATES + axis] = self.resized(coordinate, ty.base, ty.bits, 32)?;
        }
        Ok(())
    }

    fn texel(
        &mut self,
        op: ImageOp,
        ins: &[Slot],
        base: BaseType,
        Shape { components, bits }: Shape,
    ) -> Result<Slots> {
        let texel = self.builder.emit(Kind::Image(op), ins, 4);
        texel
            .iter()
            .take(components.into())
            .map(|&value| self.resized(value, base, bits.max(32), bits))
            .collect()
    }

    fn describe(&mut self, ins: &[Slot]) -> Slots {
        self.builder.emit(Kind::Image(ImageOp::Describe), ins, 7)
    }

    fn extent(&mut self, ins: &[Slot], geometry: Geometry, result: Shape) -> Result<Slots> {
        let description = self.describe(ins);
        geometry
            .axes()
            .take(result.components.into())
            .map(|axis| self.resized(description[axis], BaseType::Uint, 32, result.bits))
            .collect()
    }

    fn resized(&mut self, value: Slot, base: BaseType, from: u8, to: u8) -> Result<Slot> {
        let name = match base {
            _ if from == to => return Ok(value),
            BaseType::Float => "f2f",
            BaseType::Int => "i2i",
            _ => "u2u",
        };
        self.builder.scalar(name, from, to, &[value])
    }
}

impl Geometry {
    /// The layer is the fourth.
    fn axes(self) -> impl Iterator<Item = usize> {
        (0..self.dimensions).chain(self.is_array.then_some(3))
    }
}

//! Sorts intrinsics into their families, and lowers those that have none.

use nirscope_nir::{AluType, BaseType, Instr, IntrinsicInfo, Shape};

use super::{Frame, Lowering, shape, single};
use crate::alu::{Number, convert};
use crate::number::Rounding;
use crate::program::{Kind, Slots};
use crate::{Error, Result, adapters, unsupported};

#[derive(Clone, Copy)]
pub struct Intrinsic<'a> {
    pub name: &'a str,
    pub instr: &'a Instr,
    pub result: Shape,
    info: &'a IntrinsicInfo,
    indices: &'a [u64],
}

impl Intrinsic<'_> {
    /// Zero if it has no such index.
    pub fn index(&self, name: &str) -> u64 {
        self.info.index(name, self.indices).unwrap_or(0) & 0xffff_ffff
    }

    pub fn unsupported<T>(&self) -> Result<T> {
        unsupported(format!("@{}", self.name))
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn intrinsic(
        &mut self,
        frame: &mut Frame,
        instr: &Instr,
        opcode: u16,
    ) -> Result<Slots> {
        let info = self.tables.intrinsics.get(usize::from(opcode)).ok_or(Error::Invalid)?;
        let own = Intrinsic {
            name: &info.name,
            instr,
            result: shape(instr),
            info,
            indices: frame.body.immediates(instr),
        };
        let operands = frame.operands(instr)?;
        if let Some(result) = adapters::lavapipe::intrinsic(
            self.environment,
            &mut self.builder,
            own.name,
            &operands,
            own.result.components,
            &|name| own.index(name),
        ) {
            return result;
        }
        match own.name {
            "nop" | "use" => {}
            "load_param" => {
                return frame
                    .parameters
                    .get(own.index("param_idx") as usize)
                    .cloned()
                    .ok_or(Error::Invalid);
            }
            "convert_alu_types" => return self.conversion(frame, own),
            "barrier" => match self.enumerator("mesa_scope", own.index("execution_scope")) {
                "NONE" | "INVOCATION" | "SUBGROUP" => {
                    _ = self.builder.emit(Kind::SubgroupBarrier, &[], 0)
                }
                _ => self.builder.barrier(),
            },
            "load_constant_base_ptr" => {
                return Ok(single(self.builder.constant(self.blocks.constant_data)));
            }
            name if name.starts_with("image_") || name.starts_with("bindless_image_") => {
                return self.image(frame, own);
            }
            name => {
                let system = name.strip_prefix("load_").filter(|_| operands.is_empty());
                let found = match system {
                    Some(value) => self.system_value(value, own.result)?,
                    None => self.memory(frame, own)?,
                };
                return found.map_or_else(|| self.subgroup(frame, own), Ok);
            }
        }
        Ok(Slots::new())
    }

    pub(super) fn enumerator(&self, enumeration: &str, value: u64) -> &'a str {
        self.tables.enumeration(enumeration).name(value).unwrap_or("?")
    }

    fn conversion(&mut self, frame: &Frame, own: Intrinsic) -> Result<Slots> {
        let [from, to] = ["src_type", "dest_type"].map(|name| {
            match AluType::from_raw(own.index(name) as u8).base {
                BaseType::Float => Number::Float,
                BaseType::Int => Number::Signed,
                BaseType::Bool => Number::Bool,
                _ => Number::Unsigned,
            }
        });
        let rounding = match self.enumerator("nir_rounding_mode", own.index("rounding_mode")) {
            "rtne" => Some(Rounding::NearestEven),
            "rtz" => Some(Rounding::TowardZero),
            "ru" => Some(Rounding::Up),
            "rd" => Some(Rounding::Down),
            _ => None,
        };
        let sizes = self.builder.sizes(frame.bits(own.instr, 0)?, own.result.bits);
        frame
            .operand(own.instr, 0)?
            .iter()
            .map(|&slot| {
                self.builder
                    .apply(convert(from, to, rounding, own.index("saturate") != 0, sizes), &[slot])
            })
            .collect()
    }
}

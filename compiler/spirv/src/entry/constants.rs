//! Evaluates the integer constants that array lengths and workgroup sizes are made of.

use nirscope_format::Constant;
use rspirv::spirv::{Decoration, Op};

use super::Reflection;
use crate::Instruction;

impl Reflection<'_> {
    /// Returns `None` for what is not a scalar constant of 32 bits, or cannot be evaluated.
    pub(super) fn get_constant(&self, id: u32) -> Option<u32> {
        self.get_scalar(id)?.try_into().ok()
    }

    fn get_scalar(&self, id: u32) -> Option<u64> {
        if let [value] = self.constants.get(&id)?[..] { value } else { None }
    }

    /// Constants are declared before their uses, so one pass suffices.
    pub(super) fn evaluate_constants(&mut self, specialization: &[Constant]) {
        let instructions = self.module.instructions.iter().copied();
        for instruction in instructions.take_while(|each| each.op() != Some(Op::Function)) {
            let specialized = || {
                let id = self.find_decoration(instruction.word(2), Decoration::SpecId)?;
                let bytes = &specialization.iter().find(|constant| constant.id == id)?.value;
                Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
            };
            let literal = u64::from(instruction.word(3)) | u64::from(instruction.word(4)) << 32;
            let boolean = |default| specialized().map_or(default, |value| u64::from(value != 0));
            let value = match instruction.op() {
                Some(Op::Constant) => Some(literal),
                Some(Op::ConstantTrue) => Some(1),
                Some(Op::ConstantFalse | Op::ConstantNull) => Some(0),
                Some(Op::SpecConstant) => specialized().or(Some(literal)),
                Some(Op::SpecConstantTrue) => Some(boolean(1)),
                Some(Op::SpecConstantFalse) => Some(boolean(0)),
                Some(Op::SpecConstantOp) => self.evaluate_operation(instruction),
                Some(Op::ConstantComposite | Op::SpecConstantComposite) => {
                    let components = instruction.words.iter().skip(3);
                    let components = components.map(|&id| self.get_scalar(id)).collect();
                    self.constants.insert(instruction.word(2), components);
                    continue;
                }
                _ => continue,
            };
            let mask = u64::MAX >> (64 - self.get_bit_size(instruction.word(2)));
            self.constants.insert(instruction.word(2), vec![value.map(|value| value & mask)]);
        }
    }

    fn get_bit_size(&self, value: u32) -> u32 {
        let ty = self.find_type(value).filter(|ty| ty.op() == Some(Op::TypeInt));
        ty.map_or(64, |ty| ty.word(2).clamp(1, 64))
    }

    fn evaluate_operation(&self, instruction: Instruction) -> Option<u64> {
        let operand = |index: usize| instruction.word(4 + index);
        let unsigned = |index| self.get_scalar(operand(index));
        let signed = |index| {
            let unused_bits = 64 - self.get_bit_size(operand(index));
            Some((unsigned(index)? << unused_bits) as i64 >> unused_bits)
        };
        let shift = || u32::try_from(unsigned(1)?).ok();
        Some(match Op::from_u32(instruction.word(3))? {
            Op::CompositeExtract => (*self.constants.get(&operand(0))?.get(operand(1) as usize)?)?,
            Op::Select => unsigned(if unsigned(0)? != 0 { 1 } else { 2 })?,
            Op::UConvert => unsigned(0)?,
            Op::SConvert => signed(0)? as u64,
            Op::SNegate => unsigned(0)?.wrapping_neg(),
            Op::Not => !unsigned(0)?,
            Op::IAdd => unsigned(0)?.wrapping_add(unsigned(1)?),
            Op::ISub => unsigned(0)?.wrapping_sub(unsigned(1)?),
            Op::IMul => unsigned(0)?.wrapping_mul(unsigned(1)?),
            Op::UDiv => unsigned(0)?.checked_div(unsigned(1)?)?,
            Op::UMod => unsigned(0)?.checked_rem(unsigned(1)?)?,
            Op::SDiv => signed(0)?.checked_div(signed(1)?)? as u64,
            Op::SRem => signed(0)?.checked_rem(signed(1)?)? as u64,
            Op::SMod if signed(1)? > 0 => signed(0)?.rem_euclid(signed(1)?) as u64,
            Op::ShiftLeftLogical => unsigned(0)?.checked_shl(shift()?)?,
            Op::ShiftRightLogical => unsigned(0)?.checked_shr(shift()?)?,
            Op::ShiftRightArithmetic => signed(0)?.checked_shr(shift()?)? as u64,
            Op::BitwiseAnd | Op::LogicalAnd => unsigned(0)? & unsigned(1)?,
            Op::BitwiseOr | Op::LogicalOr => unsigned(0)? | unsigned(1)?,
            Op::BitwiseXor => unsigned(0)? ^ unsigned(1)?,
            Op::LogicalNot => (unsigned(0)? == 0).into(),
            Op::IEqual | Op::LogicalEqual => (unsigned(0)? == unsigned(1)?).into(),
            Op::INotEqual | Op::LogicalNotEqual => (unsigned(0)? != unsigned(1)?).into(),
            Op::ULessThan => (unsigned(0)? < unsigned(1)?).into(),
            Op::ULessThanEqual => (unsigned(0)? <= unsigned(1)?).into(),
            Op::UGreaterThan => (unsigned(0)? > unsigned(1)?).into(),
            Op::UGreaterThanEqual => (unsigned(0)? >= unsigned(1)?).into(),
            Op::SLessThan => (signed(0)? < signed(1)?).into(),
            Op::SLessThanEqual => (signed(0)? <= signed(1)?).into(),
            Op::SGreaterThan => (signed(0)? > signed(1)?).into(),
            Op::SGreaterThanEqual => (signed(0)? >= signed(1)?).into(),
            _ => return None,
        })
    }
}

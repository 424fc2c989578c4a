//! ALU instructions against the driver's opcode table, and constants.

use super::{Check, Part, bits, components};
use crate::print::channel_name;
use crate::{AluFlags, AluInfo, AluType, BaseType, InstrId, Role, Rule, Tables};

const FLOAT_SIZES: u8 = 16 | 32 | 64;

/// The first operand of no fixed size, which sets the size of every other such operand.
type Leader = Option<(usize, u8)>;

impl Check<'_> {
    pub(super) fn alu(&mut self, id: InstrId, opcode: u16, flags: AluFlags) {
        let instr = &self.body[id];
        let Some(info) = self.verifier.tables.alu.get(usize::from(opcode)) else {
            self.report_instr(Rule::Opcode, id, format!("{opcode} is not an ALU opcode"));
            return;
        };
        let srcs = self.body.srcs(instr);
        if srcs.len() != info.inputs.len() {
            let (expected, actual) = (info.inputs.len(), srcs.len());
            let message = format!("{} has {actual} operands, but takes {expected}", info.name);
            self.report_instr(Rule::Opcode, id, message).expected(expected, actual);
            return;
        }

        let mut leader = None;
        for (operand, (src, input)) in srcs.iter().zip(&info.inputs).enumerate() {
            let Some(shape) = self.body.shape(src.value) else { continue };
            self.alu_size(id, Part::Operand(operand), input.ty, shape.bits, leader);
            if input.ty.bits == 0 {
                leader.get_or_insert((operand, shape.bits));
            }
            if let Role::Swizzle(swizzle) = &src.role {
                let read = &swizzle[..info.channels(operand, instr)];
                if let Some(&channel) = read.iter().find(|&&channel| channel >= shape.components) {
                    self.bad_swizzle(id, operand, channel, shape.components);
                }
            }
        }

        if let Some(shape) = self.body.shape(id) {
            self.alu_size(id, Part::Result, info.output_type, shape.bits, leader);
            if info.output_size != 0 {
                self.expect_components(id, Part::Result, info.output_size, "");
            }
        }
        match info.name.as_str() {
            "ufind_msb" | "ufind_msb_rev" if self.has_mesa_25_checks() => {
                self.expect_bits(id, Part::Operand(0), 32 | 64, "for this opcode");
            }
            "i2i8" | "i2i16" | "i2i32" if self.verifier.has_mesa_26_checks => {
                let at_most = 0x79 & (2 * info.output_type.bits.min(64)).saturating_sub(1);
                self.expect_bits(id, Part::Operand(0), at_most, "since only u2u narrows");
            }
            _ => {}
        }
        if flags.float_controls != 0 && self.verifier.has_mesa_26_checks {
            self.check_fp_math(id, info, flags.float_controls.into());
        }
    }

    fn check_fp_math(&mut self, id: InstrId, info: &AluInfo, flags: u64) {
        let controls = self.verifier.tables.enumeration(Tables::FP_MATH_CONTROL);
        let is_set = |name| controls.value(name).is_some_and(|mask| flags & mask != 0);
        let expected = match info.valid_fp_math.map(u64::from) {
            Some(valid) if flags & !valid != 0 => format!("only bits of {valid:#x}"),
            _ if (is_set("no_contract") || is_set("no_reassoc")) && !is_set("no_transform") => {
                "no_transform with no_contract or no_reassoc".into()
            }
            _ => return,
        };
        let actual = format!("fp_math_ctrl={flags:#x}");
        let message = format!("{} has {actual}, but must have {expected}", info.name);
        self.report_instr(Rule::FpMath, id, message).expected(expected, actual);
    }

    fn alu_size(&mut self, id: InstrId, part: Part, ty: AluType, actual: u8, leader: Leader) {
        match leader {
            _ if ty.bits != 0 => self.expect_bits(id, part, ty.bits, "for this opcode"),
            Some((operand, size)) if size != actual => {
                let value = self.body.srcs(&self.body[id])[operand].value;
                let why = format!("like operand {operand}, {}", self.body.value_name(value));
                self.mismatch(Rule::BitSize, id, part, bits(size), bits(actual), &why).value(value);
            }
            None if ty.base == BaseType::Float => {
                self.expect_bits(id, part, FLOAT_SIZES, "to be a float");
            }
            _ => {}
        }
    }

    #[cold]
    fn bad_swizzle(&mut self, id: InstrId, operand: usize, channel: u8, available: u8) {
        let name = channel_name(channel, channel.saturating_add(1));
        let predicate = format!("has {}, but its swizzle reads .{name}", components(available));
        self.report_part(Rule::Swizzle, id, Part::Operand(operand), &predicate)
            .expected(format!("a channel below {available}"), format!("channel {channel}"));
    }

    pub(super) fn constant(&mut self, id: InstrId) {
        let Some(shape) = self.body.shape(id) else { return };
        let too_wide = |value: &&u64| value.checked_shr(shape.bits.into()).is_some_and(|v| v != 0);
        if let Some(value) = self.body.immediates(&self.body[id]).iter().find(too_wide) {
            let predicate = format!("holds {value:#x}, which does not fit in {}", bits(shape.bits));
            self.report_part(Rule::Constant, id, Part::Result, &predicate)
                .expected("unused bits zero", format!("{value:#x}"));
        }
    }
}

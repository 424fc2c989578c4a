//! Image atomics against the image's format.

use super::intrinsic::Intrinsic;
use super::{Check, Part};
use crate::{DerefKind, InstrId, Op, Rule, Tables};

/// Bounds the walk along a deref chain, which in invalid IR may be a cycle.
const MAX_CHAIN: usize = 64;

impl Check<'_> {
    pub(super) fn check_image_atomic(&mut self, intrinsic: Intrinsic) {
        let (Intrinsic { id, info, .. }, tables) = (intrinsic, self.verifier.tables);
        let formats = tables.enumeration(Tables::FORMATS);
        let mut format = intrinsic.get_index("format").and_then(|format| formats.name(format));
        if format == Some("NONE") && info.src_components.first() == Some(&-1) {
            format = self.find_variable_format(id).and_then(|format| formats.name(format.into()));
        }
        let operations = tables.enumeration(Tables::ATOMIC_OPS);
        let operation = intrinsic.get_index("atomic_op").and_then(|op| operations.name(op));
        let (Some(format), Some(operation)) = (format, operation) else { return };

        let is_float = matches!(operation, "fadd" | "fmin" | "fmax" | "fcmpxchg");
        let is_float_or_xchg = is_float || operation == "xchg";
        let (is_allowed, bits) = match format {
            "R32_FLOAT" => (is_float_or_xchg, 32),
            "R16G16_FLOAT" | "R16G16B16A16_FLOAT" => {
                (is_float_or_xchg && !self.verifier.is_mesa_25_0, 16)
            }
            "R16_FLOAT" => (matches!(operation, "fmin" | "fmax"), 16),
            "R64_FLOAT" => (matches!(operation, "fmin" | "fmax"), 64),
            "R32_UINT" | "R32_SINT" => (!is_float, 32),
            "R64_UINT" | "R64_SINT" => (!is_float, 64),
            _ => (false, 0),
        };
        let format = format.to_lowercase();
        if !is_allowed {
            let message = format!("{} cannot apply {operation} to format {format}", info.name);
            self.report_instr(Rule::ImageAtomic, id, message)
                .expected(format!("a format that supports {operation}"), format);
        } else if let Some(shape) = self.body.shape(id)
            && (shape.bits != bits || shape.components > 4)
        {
            let expected = format!("at most 4 components of {bits} bits");
            let why = format!("for format {format}");
            self.mismatch(Rule::ImageAtomic, id, Part::Result, expected, shape, &why);
        }
    }

    /// Returns the format of the variable that operand 0 leads to, unless a cast intervenes.
    fn find_variable_format(&self, mut id: InstrId) -> Option<u32> {
        for _ in 0..MAX_CHAIN {
            id = self.value(id, Part::Operand(0))?;
            let Op::Deref(deref) = self.body[id].op else { return None };
            match deref.kind {
                DerefKind::Var(variable) => return self.shader[variable].image_format,
                DerefKind::Cast { .. } => return None,
                _ => {}
            }
        }
        None
    }
}

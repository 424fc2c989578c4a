//! The constant indices of particular intrinsics.

use std::fmt::Display;

use super::intrinsic::Intrinsic;
use super::io::IoAccess;
use super::{Check, Part};
use crate::{AluType, BaseType, BlockId, Rule, Tables, Trust};

const BYTE_SIZES: u8 = 8 | 16 | 32 | 64;

impl Check<'_> {
    pub(super) fn check_indices(&mut self, intrinsic: Intrinsic) {
        let Intrinsic { id, info, components, .. } = intrinsic;
        if components != 0 && info.dest_components != 0 && !info.src_components.contains(&0) {
            self.report_index(
                intrinsic,
                "num_components",
                components,
                "0, as it is not vectorized",
            );
        }
        match info.name.as_str() {
            "load_ubo" if intrinsic.get_index("range") == Some(0) => {
                self.report_index(
                    intrinsic,
                    "range",
                    0,
                    "a size in bytes, or ~0 if that is unknown",
                );
            }
            "load_ubo_vec4" => self.check_vec4_bounds(intrinsic),
            "load_uniform" | "load_push_constant" | "load_attribute_pan" | "load_attr_pan" => {
                self.expect_bits(id, Part::Result, BYTE_SIZES, "to be in memory");
            }
            "load_input"
            | "load_per_primitive_input"
            | "load_per_vertex_input"
            | "load_interpolated_input" => {
                self.expect_bits(id, Part::Result, BYTE_SIZES, "to be an input");
                self.check_io(intrinsic, IoAccess::LoadInput);
            }
            "load_input_vertex" => self.check_io(intrinsic, IoAccess::LoadInput),
            "load_output"
            | "load_per_vertex_output"
            | "load_per_view_output"
            | "load_per_primitive_output" => {
                self.expect_bits(id, Part::Result, BYTE_SIZES, "to be an output");
                self.check_io(intrinsic, IoAccess::LoadOutput);
            }
            "store_output" | "store_per_vertex_output" | "store_per_view_output" => {
                self.check_output_type(intrinsic);
                self.check_io(intrinsic, IoAccess::StoreOutput);
            }
            "store_per_primitive_output" => self.check_io(intrinsic, IoAccess::StoreOutput),
            "load_barycentric_pixel"
            | "load_barycentric_centroid"
            | "load_barycentric_sample"
            | "load_barycentric_at_offset"
            | "load_barycentric_at_sample" => self.check_interp_mode(intrinsic),
            "deref_mode_is" | "addr_mode_is" => self.check_single_mode(intrinsic),
            "image_atomic"
            | "image_atomic_swap"
            | "image_deref_atomic"
            | "image_deref_atomic_swap"
            | "image_heap_atomic"
            | "image_heap_atomic_swap"
            | "bindless_image_atomic"
            | "bindless_image_atomic_swap" => self.check_image_atomic(intrinsic),
            "decl_reg" => self.check_register_block(intrinsic),
            "store_buffer_amd" => self.check_formatted_store(intrinsic),
            _ => {}
        }
        if self.verifier.has_mesa_26_checks {
            self.check_offset_shift(intrinsic);
            match info.name.as_str() {
                "barrier" => self.check_split_barrier(intrinsic),
                "load_buffer_amd" => self.check_formatted_load(intrinsic),
                "load_deref_transpose_amd" | "load_global_transpose_amd" | "load_global_tr_amd" => {
                    self.check_transposing_load(intrinsic);
                }
                name => {
                    if let Some(name) = name.strip_suffix("_nv") {
                        self.check_nvidia_address(intrinsic, name);
                    }
                }
            }
        }
    }

    /// Reports "load_ubo has range=0, but must have `expected`".
    #[cold]
    fn report_index(
        &mut self,
        intrinsic: Intrinsic,
        name: &str,
        value: impl Display,
        expected: &str,
    ) {
        let message =
            format!("{} has {name}={value}, but must have {expected}", intrinsic.info.name);
        self.report_instr(Rule::IntrinsicIndex, intrinsic.id, message)
            .expected(expected, format!("{name}={value}"));
    }

    /// Whether the flags in index `index` include enumerator `flag`.
    fn has_flag(&self, intrinsic: Intrinsic, index: &str, enumeration: &str, flag: &str) -> bool {
        let mask = self.verifier.tables.enumeration(enumeration).value(flag).unwrap_or(0);
        intrinsic.get_index(index).is_some_and(|flags| flags & mask != 0)
    }

    fn check_vec4_bounds(&mut self, intrinsic: Intrinsic) {
        self.expect_bits(intrinsic.id, Part::Result, BYTE_SIZES, "to be in memory");
        if let (Some(shape), Some(first)) =
            (self.body.shape(intrinsic.id), intrinsic.get_index("component"))
            && (first + u64::from(shape.components)) * u64::from(shape.bits / 8) > 16
        {
            self.report_index(intrinsic, "component", first, "its result within one 16-byte slot");
        }
    }

    fn check_interp_mode(&mut self, intrinsic: Intrinsic) {
        let modes = self.verifier.tables.enumeration(Tables::INTERP_MODES);
        let mode = intrinsic.get_index("interp_mode").and_then(|mode| modes.name(mode));
        if let Some(mode @ ("FLAT" | "EXPLICIT")) = mode {
            self.report_index(intrinsic, "interp_mode", mode, "NONE, SMOOTH or NOPERSPECTIVE");
        }
    }

    fn check_single_mode(&mut self, intrinsic: Intrinsic) {
        if let Some(modes) = intrinsic.get_index("memory_modes").filter(|m| !m.is_power_of_two()) {
            let names = crate::print::mode_names(self.verifier.tables, modes as u32);
            self.report_index(intrinsic, "mem_modes", names, "exactly one mode");
        }
    }

    fn check_register_block(&mut self, intrinsic: Intrinsic) {
        if let Some(block) = self.body.block_of(intrinsic.id).filter(|&block| block != BlockId(0))
            && self.body.get_trust() == Trust::Whole
        {
            let actual = self.body.block_name(block);
            let message = format!("decl_reg is in {actual}, but must be in the start block");
            self.report_instr(Rule::IntrinsicIndex, intrinsic.id, message)
                .expected("the start block", actual);
        }
    }

    fn check_formatted_store(&mut self, intrinsic: Intrinsic) {
        let all = !u64::MAX.unbounded_shl(intrinsic.components.into());
        if self.has_flag(intrinsic, "access", Tables::ACCESS, "USES_FORMAT_AMD")
            && let Some(mask) = intrinsic.get_index("write_mask").filter(|&mask| mask != all)
        {
            let expected = "every component written, as it uses a format";
            self.report_index(intrinsic, "wrmask", format!("{mask:#b}"), expected);
        }
    }

    fn check_formatted_load(&mut self, intrinsic: Intrinsic) {
        if self.has_flag(intrinsic, "access", Tables::ACCESS, "USES_FORMAT_AMD")
            && let Some(ty) = intrinsic.get_index("dest_type").map(|ty| AluType::from_raw(ty as u8))
            && let Some(shape) = self.body.shape(intrinsic.id)
            && (ty.base == BaseType::Invalid || ty.bits != shape.bits)
        {
            let expected = format!("a type of {} bits, as it uses a format", shape.bits);
            self.report_index(intrinsic, "dest_type", ty, &expected);
        }
    }

    fn check_transposing_load(&mut self, intrinsic: Intrinsic) {
        let id = intrinsic.id;
        for flag in ["ATOMIC", "SKIP_HELPERS", "SMEM_AMD"] {
            if self.has_flag(intrinsic, "access", Tables::ACCESS, flag) {
                let flag = crate::print::access_spelling(flag);
                self.report_index(intrinsic, "access", &flag, &format!("no {flag}"));
            }
        }
        if !matches!(intrinsic.components, 4 | 8) {
            self.report_index(intrinsic, "num_components", intrinsic.components, "4 or 8");
        }
        self.expect_bits(id, Part::Operand(0), 64, "to be an address");
        self.expect_bits(id, Part::Operand(1), 32, "to be an offset");
        if intrinsic.info.name == "load_deref_transpose_amd"
            && let Some(ty) = self.expect_deref(id, 0).and_then(|deref| deref.ty)
        {
            let ty = &self.shader[ty];
            match ty.shape().filter(|shape| shape.components == 1) {
                Some(shape) => self.expect_bits(id, Part::Result, shape.bits, "for its type"),
                None => {
                    let predicate = format!("points to {}, but must point to a scalar", ty.name);
                    self.report_part(Rule::DerefType, id, Part::Operand(0), &predicate)
                        .expected("a scalar", &ty.name);
                }
            }
        }
    }

    /// `base` becomes an immediate of the machine instruction. It is unsigned only if nothing is
    /// added to it.
    fn check_nvidia_address(&mut self, intrinsic: Intrinsic, name: &str) {
        let id = intrinsic.id;
        // The width of the immediate, the offset operand, and whether a uniform offset follows.
        let (width, operand, has_uniform) = match name {
            "global_atomic" => (23, 0, true),
            "load_global" | "load_scratch" | "load_shared" | "shared_atomic" => (24, 0, true),
            "global_atomic_swap" | "shared_atomic_swap" => (24, 0, false),
            "store_global" | "store_scratch" | "store_shared" => (24, 1, true),
            "store_shared_unlock" => (24, 1, false),
            "ldc" | "ldcx" => (16, 1, false),
            "vild" => (8, 0, false),
            _ => return,
        };
        let (offset, uniform) = (Part::Operand(operand), Part::Operand(operand + 1));
        let is_zero = |part| {
            self.value(id, part).and_then(|value| self.body.constant(value)) == Some(&[0][..])
        };
        let range = match is_zero(offset) && (!has_uniform || is_zero(uniform)) {
            true => 0..(1 << width) - 1,
            false => -(1 << (width - 1))..(1 << (width - 1)) - 1,
        };
        if let Some(base) = intrinsic.get_index("base").map(|base| base as i32)
            && !range.contains(&base)
        {
            let expected = format!("a base from {} to {}", range.start, range.end - 1);
            self.report_index(intrinsic, "base", base, &expected);
        }
        if has_uniform && let Some(shape) = self.shape(id, offset) {
            let at_least = BYTE_SIZES & !shape.bits.saturating_sub(1);
            self.expect_bits(id, uniform, at_least, "to be as wide as the offset");
        }
        if name == "load_global" {
            self.expect_bits(id, Part::Operand(2), 1, "to be a predicate");
        }
    }

    fn check_offset_shift(&mut self, intrinsic: Intrinsic) {
        if let Some(shift) = intrinsic.get_index("offset_shift").filter(|&shift| shift != 0)
            && let Some(multiple) = intrinsic.get_index("align_mul")
            && let Some(offset) = intrinsic.get_index("align_offset")
            && u64::from((multiple | offset).trailing_zeros()) < shift
        {
            self.report_index(intrinsic, "offset_shift", shift, "a shift within its alignment");
        }
        if let Some(shift @ (1 | 5..)) = intrinsic.get_index("offset_shift_nv") {
            self.report_index(intrinsic, "offset_shift_nv", shift, "0, 2, 3 or 4");
        }
    }

    fn check_split_barrier(&mut self, intrinsic: Intrinsic) {
        let [arrives, waits, acquires, releases] =
            ["CONTROL_ARRIVE", "CONTROL_WAIT", "ACQUIRE", "RELEASE"].map(|flag| {
                self.has_flag(intrinsic, "memory_semantics", Tables::MEMORY_SEMANTICS, flag)
            });
        let no_scope = self.verifier.tables.enumeration(Tables::SCOPES).value("NONE");
        let has_no_scope = no_scope.is_some() && intrinsic.get_index("execution_scope") == no_scope;
        let (actual, expected) = match (arrives, waits) {
            (true, _) if has_no_scope => ("ARRIVE", "an execution scope for that"),
            (_, true) if has_no_scope => ("WAIT", "an execution scope for that"),
            (true, false) if acquires => ("ACQ|ARRIVE", "WAIT in order to acquire"),
            (false, true) if releases => ("REL|WAIT", "ARRIVE in order to release"),
            _ => return,
        };
        self.report_index(intrinsic, "mem_semantics", actual, expected);
    }
}

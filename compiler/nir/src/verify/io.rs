//! Lowered inputs and outputs: `nir_io_semantics` and transform feedback.

use super::intrinsic::Intrinsic;
use super::{Check, Part};
use crate::{AluType, Op, Rule, Tables};

/// The slots that no shader can read, and which so have an effect only as system values.
const SYSVAL_ONLY_SLOTS: &[&str] =
    &["PSIZ", "EDGE", "FACE", "BOUNDING_BOX0", "BOUNDING_BOX1", "VIEWPORT_MASK"];

/// The same for slots that fixed-function hardware does not read, apart from `VAR0` and above.
const VARYING_ONLY_SLOTS: &[&str] = &[
    "COL0",
    "COL1",
    "BFC0",
    "BFC1",
    "FOGC",
    "PNTC",
    "PRIMITIVE_ID",
    "TEX0",
    "TEX1",
    "TEX2",
    "TEX3",
    "TEX4",
    "TEX5",
    "TEX6",
    "TEX7",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum IoAccess {
    LoadInput,
    LoadOutput,
    StoreOutput,
}

/// A `nir_io_semantics`. A member that the tables lack reads as zero.
#[derive(Clone, Copy)]
struct Semantics<'a> {
    tables: &'a Tables,
    bits: u64,
}

impl Semantics<'_> {
    fn get(self, member: &str) -> u64 {
        let mask = self.tables.enumeration(Tables::IO_SEMANTICS).value(member).unwrap_or(0);
        (self.bits & mask).unbounded_shr(mask.trailing_zeros())
    }

    fn has(self, member: &str) -> bool {
        self.get(member) != 0
    }
}

impl Check<'_> {
    pub(super) fn check_io(&mut self, intrinsic: Intrinsic, access: IoAccess) {
        if access == IoAccess::StoreOutput {
            self.check_xfb_overlap(intrinsic);
        }
        let Some(bits) = intrinsic.get_index("io_semantics") else { return };
        let semantics = Semantics { tables: self.verifier.tables, bits };
        let is_checked = access == IoAccess::StoreOutput || self.verifier.has_mesa_26_checks;
        if !is_checked || semantics.has("no_validate") {
            return;
        }
        self.check_io_flags(intrinsic, access, semantics);
        if access != IoAccess::LoadInput {
            self.check_output_effect(intrinsic, semantics);
        }
        if self.verifier.has_mesa_26_checks {
            self.check_slot_bounds(intrinsic, semantics);
        }
    }

    pub(super) fn check_output_type(&mut self, intrinsic: Intrinsic) {
        let (id, value) = (intrinsic.id, Part::Operand(0));
        let stage = self.shader.get_stage_name();
        if self.verifier.is_mesa_25_0 && stage.is_some_and(|stage| stage != "FRAGMENT") {
            self.expect_bits(id, value, 16 | 32 | 64, "to be an output of this stage");
        } else {
            self.expect_bits(id, value, 8 | 16 | 32 | 64, "to be an output");
        }
        if let Some(ty) = intrinsic.get_index("src_type") {
            self.expect_bits(id, value, AluType::from_raw(ty as u8).bits, "for its src_type");
        }
    }

    fn check_io_flags(&mut self, intrinsic: Intrinsic, access: IoAccess, semantics: Semantics) {
        let is_input = access == IoAccess::LoadInput;
        let is_stage = |name| self.shader.get_stage_name().is_none_or(|stage| stage == name);
        let fragment_output = (!is_input && is_stage("FRAGMENT"), "a fragment shader's output");
        let is_input_vertex = intrinsic.info.name == "load_input_vertex" && is_stage("FRAGMENT");
        let restrictions = [
            ("no_sysval_output", (!is_input, "an output")),
            ("no_varying", (!is_input, "an output")),
            ("gs_streams", (!is_input && is_stage("GEOMETRY"), "a geometry shader's output")),
            ("dual_source_blend_index", fragment_output),
            ("fb_fetch_output", fragment_output),
            ("fb_fetch_output_coherent", fragment_output),
            ("high_dvec2", (is_input && is_stage("VERTEX"), "a vertex shader's input")),
            ("interp_explicit_strict", (is_input_vertex, "a fragment shader's load_input_vertex")),
        ];
        for (member, (is_allowed, user)) in restrictions {
            if !is_allowed && semantics.has(member) {
                let message =
                    format!("{} has {member}, which only {user} can", intrinsic.info.name);
                self.report_instr(Rule::IoSemantics, intrinsic.id, message)
                    .expected(format!("no {member}"), member);
            }
        }
    }

    /// A tessellation control shader may write an output only to read it back.
    fn check_output_effect(&mut self, intrinsic: Intrinsic, semantics: Semantics) {
        let (no_varying, no_sysval) =
            (semantics.has("no_varying"), semantics.has("no_sysval_output"));
        if !(no_varying || no_sysval)
            || self.shader.get_stage_name().is_none_or(|stage| stage == "TESS_CTRL")
        {
            return;
        }
        let slots = self.verifier.tables.enumeration(Tables::VARYING_SLOTS);
        let location = semantics.get("location");
        let is_among =
            |names: &[&str]| names.iter().any(|name| slots.value(name) == Some(location));
        let is_generic = slots.value("VAR0").is_some_and(|first| location >= first);
        let is_varying = !no_varying && !is_among(SYSVAL_ONLY_SLOTS);
        let is_sysval = !no_sysval && !is_generic && !is_among(VARYING_ONLY_SLOTS);
        if is_varying || is_sysval || writes_xfb(intrinsic) != Some(false) {
            return;
        }
        let message = format!(
            "{} has no effect: its slot is not a varying, a system value or captured by \
             transform feedback",
            intrinsic.info.name
        );
        let actual = if no_varying { "no_varying" } else { "no_sysval_output" };
        self.report_instr(Rule::IoSemantics, intrinsic.id, message)
            .expected("an output that something reads", actual);
    }

    fn check_slot_bounds(&mut self, intrinsic: Intrinsic, semantics: Semantics) {
        let Intrinsic { id, info, .. } = intrinsic;
        // radv counts the components of a slot's high halves from 4.
        let limit = if semantics.has("high_16bits") { 8 } else { 4 };
        let end = intrinsic.get_index("component").unwrap_or(0) + u64::from(intrinsic.components);
        if end > limit {
            let message = format!("{} accesses {end} components of a slot of {limit}", info.name);
            self.report_instr(Rule::IoSemantics, id, message)
                .expected(format!("component + num_components of at most {limit}"), end);
        }
        let offset = Part::Operand(info.src_components.len().saturating_sub(1));
        if let Some(value) = self.value(id, offset)
            && semantics.get("num_slots") == 1
            && !matches!(self.body[value].op, Op::Const | Op::Phi | Op::Missing)
        {
            self.report_part(Rule::IoSemantics, id, offset, "is an indirect offset into one slot")
                .expected("a constant", "an indirect offset");
        }
    }

    fn check_xfb_overlap(&mut self, intrinsic: Intrinsic) {
        let mut captured = 0;
        for mask in get_xfb_masks(intrinsic).into_iter().flatten() {
            if captured & mask != 0 {
                let component = (captured & mask).trailing_zeros();
                let message = format!("transform feedback captures component {component} twice");
                self.report_instr(Rule::IoSemantics, intrinsic.id, message)
                    .expected("disjoint ranges", "overlapping ranges");
                return;
            }
            captured |= mask;
        }
    }
}

/// For each component, the mask of those that its `nir_io_xfb` entry captures.
fn get_xfb_masks(intrinsic: Intrinsic) -> Option<[u64; 4]> {
    let mut entries = 0;
    for index in &intrinsic.info.indices {
        match index.name.as_str() {
            "io_xfb" => entries |= index.get_value(intrinsic.slots)?,
            "io_xfb2" => entries |= index.get_value(intrinsic.slots)? << 32,
            _ => {}
        }
    }
    // An entry has 16 bits, of which the lowest four count its components.
    Some(std::array::from_fn(|first| ((1 << (entries >> (16 * first) & 0xf)) - 1) << first))
}

fn writes_xfb(intrinsic: Intrinsic) -> Option<bool> {
    let masks = get_xfb_masks(intrinsic)?;
    if masks == [0; 4] {
        return Some(false);
    }
    let written = intrinsic.get_index("write_mask")? << intrinsic.get_index("component")?.min(8);
    Some((0..4).any(|first| written >> first & 1 != 0 && masks[first] != 0))
}

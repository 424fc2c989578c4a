//! Texture instructions. Operations and operands that we do not know are left to Mesa.

use super::{Check, Part};
use crate::{BaseType, InstrId, Op, Opaque, Role, Rule, Tables, Tex, TypeKind};

impl Check<'_> {
    pub(super) fn tex(&mut self, id: InstrId, tex: &Tex) {
        let tables = self.verifier.tables;
        let op = tables.enumeration(Tables::TEX_OPS).name(tex.opcode.into()).unwrap_or_default();
        let dim = tables.enumeration(Tables::SAMPLER_DIMS).name(tex.dim.into());
        // Text omits `coord_components`, `is_array` and `is_new_style_shadow`.
        let is_complete = dim.is_some() && self.body.written.is_none();
        let srcs = self.body.srcs(&self.body[id]);

        for (operand, src) in srcs.iter().enumerate() {
            let Role::Tex(kind) = src.role else { continue };
            let name = tables.enumeration(Tables::TEX_SRCS).name(kind.into()).unwrap_or_default();
            let part = Part::Operand(operand);
            if srcs[..operand].iter().any(|earlier| earlier.role == src.role) {
                self.report_part(Rule::Texture, id, part, &format!("is a second {name}"))
                    .expected(format!("one {name}"), "two");
            }
            if let Some(count) = get_operand_components(tex, name, is_complete) {
                self.expect_components(id, part, count, "for this kind of operand");
            }
            if !accepts_operand(tex, op, name) {
                let article = if name == "offset" { "an" } else { "a" };
                let predicate = format!("is {article} {name}, which this {op} cannot take");
                self.report_part(Rule::Texture, id, part, &predicate)
                    .expected(format!("no {name}"), format!("{article} {name}"));
            }
            match name {
                "texture_deref" | "texture_2_deref" | "sampler_deref" | "sampler_2_deref" => {
                    self.expect_deref(id, operand);
                    self.check_resource(id, tex, op, operand, name, src.value);
                }
                "texture_deref_intrinsic" | "sampler_deref_intrinsic" => {
                    if let Some(deref) = self.value(src.value, Part::Operand(0)) {
                        self.check_resource(id, tex, op, operand, name, deref);
                    }
                }
                _ => {}
            }
        }

        if let Some(count) =
            dim.filter(|_| is_complete).and_then(|dim| get_result_components(tex, op, dim))
        {
            self.expect_components(id, Part::Result, count + u8::from(tex.is_sparse), "");
        }
        if is_complete || tex.dest_type.bits != 0 {
            let size = if tex.dest_type.bits == 0 { 32 } else { tex.dest_type.bits };
            self.expect_bits(id, Part::Result, size, "for its dest_type");
        }
        if self.has_mesa_25_checks() {
            self.check_tex_fields(id, tex, op, dim);
        }
    }

    fn check_tex_fields(&mut self, id: InstrId, tex: &Tex, op: &str, dim: Option<&str>) {
        let is_multisampled = dim.map(|dim| matches!(dim, "MS" | "SUBPASS_MS"));
        let (actual, expected) = match (op, is_multisampled) {
            ("txf", Some(true)) => ("a multisampled texture", "a single-sampled one"),
            ("txf_ms", Some(false)) => ("a single-sampled texture", "a multisampled one"),
            ("tg4" | "", _) => return,
            _ if tex.gather_component != 0 => ("a gather component", "none, as it is not tg4"),
            _ => return,
        };
        let message = format!("{op} has {actual}, but must have {expected}");
        self.report_instr(Rule::TextureType, id, message).expected(expected, actual);
    }

    /// Checks the type of `deref`, which operand `operand` of kind `kind` leads to.
    fn check_resource(
        &mut self,
        id: InstrId,
        tex: &Tex,
        op: &str,
        operand: usize,
        kind: &str,
        deref: InstrId,
    ) {
        let Op::Deref(deref) = self.body[deref].op else { return };
        let Some(ty) = deref.ty.map(|ty| &self.shader[ty]) else { return };
        let is_sampler = kind.starts_with("sampler");
        let fits = match ty.kind {
            TypeKind::Opaque(Opaque::Sampler | Opaque::Other) => true,
            TypeKind::Opaque(Opaque::Texture | Opaque::Image) => !is_sampler,
            _ => false,
        };
        if !fits {
            let expected = if is_sampler { "a sampler" } else { "a texture" };
            let predicate = format!("points to {}, but must point to {expected}", ty.name);
            self.report_part(Rule::Texture, id, Part::Operand(operand), &predicate)
                .expected(expected, &ty.name);
        } else if !is_sampler
            && self.has_mesa_25_checks()
            && let Some(expected) = find_dest_type_violation(tex, op, &ty.name)
        {
            let actual = format!("dest_type {}", tex.dest_type);
            let message = format!("{op} of a {} has {actual}, but must have {expected}", ty.name);
            self.report_instr(Rule::TextureType, id, message).expected(expected, actual);
        }
    }
}

/// Returns the `dest_type` that `op` must have on a texture of type `type_name`, if `tex` lacks it.
fn find_dest_type_violation(tex: &Tex, op: &str, type_name: &str) -> Option<&'static str> {
    let base = tex.dest_type.base;
    let is_integer = matches!(base, BaseType::Int | BaseType::Uint);
    let (fits, expected) = match op {
        "lod" | "lod_bias" | "lod_bias_agx" => (base == BaseType::Float, "a float type"),
        "image_min_lod_agx" => (
            tex.dest_type.bits == 16 && matches!(base, BaseType::Float | BaseType::Uint),
            "float16 or uint16",
        ),
        "samples_identical" | "has_custom_border_color_agx" => {
            (base == BaseType::Bool, "a bool type")
        }
        "txs"
        | "texture_samples"
        | "query_levels"
        | "fragment_mask_fetch_amd"
        | "txf_ms_mcs_intel"
        | "txs_lod0_intel"
        | "resinfo_intel" => (is_integer, "an integer type"),
        "tex" | "txb" | "txl" | "txd" | "txf" | "txf_ms" | "txf_ms_fb" | "tg4" | "tex_prefetch"
        | "fragment_fetch_amd" => match Opaque::parse_name(type_name)?.1 {
            BaseType::Float => (!is_integer, "a float type"),
            BaseType::Int | BaseType::Uint => (is_integer, "an integer type"),
            _ => return None,
        },
        _ => return None,
    };
    (!fits).then_some(expected)
}

/// Vendors add operations that take these operands, so only the common ones are refused.
fn accepts_operand(tex: &Tex, op: &str, kind: &str) -> bool {
    let is_common = matches!(
        op,
        "tex"
            | "txb"
            | "txl"
            | "txd"
            | "txf"
            | "txf_ms"
            | "txs"
            | "lod"
            | "tg4"
            | "query_levels"
            | "texture_samples"
            | "samples_identical"
    );
    match kind {
        "comparator" => tex.is_shadow,
        "bias" => !is_common || matches!(op, "txb" | "tg4" | "lod"),
        "lod" => !matches!(op, "tex" | "txb" | "txd" | "lod"),
        "ddx" | "ddy" => !is_common || op == "txd",
        "block_size" | "box_size" => !is_common,
        "offset" => op != "tg4" || !tex.has_gather_offsets(),
        _ => true,
    }
}

fn get_operand_components(tex: &Tex, kind: &str, is_complete: bool) -> Option<u8> {
    let without_layer = |has_layer: bool| tex.coord_components.checked_sub(has_layer.into());
    match kind {
        "projector" | "comparator" | "bias" | "lod" | "min_lod" | "ms_index" | "plane"
        | "texture_offset" | "sampler_offset" | "texture_deref" | "sampler_deref" => Some(1),
        "box_size" => Some(2),
        "ms_mcs_intel" => Some(4),
        _ if !is_complete => None,
        "coord" => Some(tex.coord_components),
        "ddx" | "ddy" => without_layer(tex.is_array && !tex.array_is_lowered_cube),
        "offset" => without_layer(tex.is_array),
        _ => None,
    }
    .filter(|&count| count != 0)
}

fn get_result_components(tex: &Tex, op: &str, dim: &str) -> Option<u8> {
    match op {
        "txs" | "txs_lod0_intel" => {
            let extent = match dim {
                "1D" | "BUF" => 1,
                "3D" => 3,
                _ => 2,
            };
            Some(extent + u8::from(tex.is_array))
        }
        "lod" => Some(2),
        "texture_samples"
        | "query_levels"
        | "samples_identical"
        | "lod_bias"
        | "fragment_mask_fetch_amd" => Some(1),
        "descriptor_amd" => Some(if dim == "BUF" { 4 } else { 8 }),
        "sampler_descriptor_amd" => Some(4),
        "tex" | "txb" | "txl" | "txd" | "txf" | "txf_ms" | "tg4" => {
            Some(if tex.is_shadow && tex.is_new_style_shadow { 1 } else { 4 })
        }
        _ => None,
    }
}

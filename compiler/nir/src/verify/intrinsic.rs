//! Intrinsics against the driver's table and against what they point to; calls.

use super::{Check, Part};
use crate::print::mode_names;
use crate::{
    AluType, BaseType, FunctionId, InstrId, IntrinsicInfo, Op, Opaque, Rule, Shape, TypeKind,
};

/// An intrinsic instruction, with its table entry.
#[derive(Clone, Copy)]
pub(super) struct Intrinsic<'a> {
    pub id: InstrId,
    pub info: &'a IntrinsicInfo,
    pub slots: &'a [u64],
    /// `num_components`.
    pub components: u8,
}

impl Intrinsic<'_> {
    pub fn get_index(self, name: &str) -> Option<u64> {
        self.info.index(name, self.slots)
    }
}

impl Check<'_> {
    pub(super) fn intrinsic(&mut self, id: InstrId, opcode: u16, components: u8) {
        let Some(info) = self.verifier.tables.intrinsics.get(usize::from(opcode)) else {
            self.report_instr(Rule::Opcode, id, format!("{opcode} is not an intrinsic"));
            return;
        };
        for (operand, &count) in info.src_components.iter().enumerate() {
            match count {
                0 => self.expect_components(
                    id,
                    Part::Operand(operand),
                    components,
                    "as num_components says",
                ),
                1.. => self.expect_components(id, Part::Operand(operand), count as u8, ""),
                _ => {}
            }
        }
        if info.has_dest {
            self.intrinsic_result(id, info, components);
        }

        let slots = self.body.immediates(&self.body[id]);
        if let Some(mask) = info.index("write_mask", slots)
            && mask.checked_shr(components.into()).is_some_and(|beyond| beyond != 0)
        {
            let message =
                format!("{} has write mask {mask:#b}, but only {components} components", info.name);
            self.report_instr(Rule::Intrinsic, id, message)
                .expected(format!("a mask of {components} bits"), format!("{mask:#b}"));
        }
        self.particular_rules(id, info, slots);
        if self.has_mesa_25_checks() {
            self.check_indices(Intrinsic { id, info, slots, components });
        }
    }

    fn intrinsic_result(&mut self, id: InstrId, info: &IntrinsicInfo, components: u8) {
        match info.dest_components {
            0 => self.expect_components(id, Part::Result, components, "as num_components says"),
            count => self.expect_components(id, Part::Result, count, ""),
        }
        if info.dest_bit_sizes != 0 {
            self.expect_bits(id, Part::Result, info.dest_bit_sizes, "");
        } else if let Ok(operand) = usize::try_from(info.bit_size_src)
            && let Some(shape) = self.shape(id, Part::Operand(operand))
        {
            self.expect_bits(id, Part::Result, shape.bits, "like its operand");
        }
    }

    fn particular_rules(&mut self, id: InstrId, info: &IntrinsicInfo, slots: &[u64]) {
        match info.name.as_str() {
            "load_deref" => self.access(id, Part::Result),
            "store_deref" => {
                self.access(id, Part::Operand(1));
                self.writable(id);
            }
            "copy_deref" => {
                self.copy(id);
                self.writable(id);
            }
            "load_ubo"
            | "load_ssbo"
            | "load_shared"
            | "load_global"
            | "load_global_constant"
            | "load_scratch"
            | "load_constant" => self.memory(id, Part::Result, info, slots),
            "store_ssbo" | "store_shared" | "store_global" | "store_scratch" => {
                self.memory(id, Part::Operand(0), info, slots);
            }
            "load_reg" | "load_reg_indirect" => self.register(id, 0, Part::Result),
            "store_reg" | "store_reg_indirect" => self.register(id, 1, Part::Operand(0)),
            "load_param" => self.load_param(id, info.index("param_idx", slots)),
            "convert_alu_types" => {
                for (index, part) in [("src_type", Part::Operand(0)), ("dest_type", Part::Result)] {
                    if let Some(ty) = info.index(index, slots) {
                        self.expect_bits(
                            id,
                            part,
                            AluType::from_raw(ty as u8).bits,
                            "for its type",
                        );
                    }
                }
            }
            _ => {}
        }
    }

    /// The value that is loaded or stored, against the type that the deref points to.
    fn access(&mut self, id: InstrId, value: Part) {
        let Some(ty) = self.expect_deref(id, 0).and_then(|deref| deref.ty) else { return };
        let ty = &self.shader[ty];
        match ty.kind {
            TypeKind::Numeric { scalar, rows, columns: 1 } => {
                // A boolean in memory may be read as 32 bits.
                let sizes = scalar.bits | if scalar.base == BaseType::Bool { 32 } else { 0 };
                let fits = |shape: Shape| shape.components == rows && shape.bits & sizes != 0;
                if !self.shape(id, value).is_none_or(fits) {
                    let why = format!("for type {}", ty.name);
                    self.expect_components(id, value, rows, &why);
                    self.expect_bits(id, value, sizes, &why);
                }
            }
            TypeKind::Numeric { .. } | TypeKind::Array { .. } | TypeKind::Struct(_) => {
                let predicate =
                    format!("points to {}, but must point to a scalar or a vector", ty.name);
                self.report_part(Rule::DerefType, id, Part::Operand(0), &predicate)
                    .expected("a scalar or a vector", &ty.name);
            }
            // Bindless handles load as scalars.
            TypeKind::Opaque(Opaque::Sampler | Opaque::Texture | Opaque::Image | Opaque::Other) => {
            }
        }
    }

    fn writable(&mut self, id: InstrId) {
        let target = self.value(id, Part::Operand(0)).map(|value| &self.body[value].op);
        if let Some(Op::Deref(deref)) = target
            && deref.modes & self.verifier.modes.read_only != 0
        {
            let modes = mode_names(self.verifier.tables, deref.modes);
            let predicate = format!("is written, but its mode, {modes}, is read-only");
            self.report_part(Rule::DerefMode, id, Part::Operand(0), &predicate)
                .expected("a writable mode", modes);
        }
    }

    fn copy(&mut self, id: InstrId) {
        let [to, from] =
            [0, 1].map(|operand| self.expect_deref(id, operand).and_then(|deref| deref.ty));
        if let (Some(to), Some(from)) = (to, from)
            && !self.shader.same_bare_type(to, from)
        {
            let [expected, actual] = [to, from].map(|ty| format!("type {}", self.shader[ty].name));
            self.mismatch(
                Rule::DerefType,
                id,
                Part::Operand(1),
                expected,
                actual,
                "like the destination",
            );
        }
    }

    fn memory(&mut self, id: InstrId, value: Part, info: &IntrinsicInfo, slots: &[u64]) {
        self.expect_bits(id, value, 8 | 16 | 32 | 64, "to be in memory");
        if let (Some(multiple), Some(offset)) =
            (info.index("align_mul", slots), info.index("align_offset", slots))
        {
            self.alignment(Rule::Intrinsic, id, multiple, offset);
        }
    }

    fn register(&mut self, id: InstrId, handle: usize, value: Part) {
        let Some(declaration) = self.value(id, Part::Operand(handle)) else { return };
        let info = match self.body[declaration].op {
            Op::Missing => return,
            Op::Intrinsic { opcode, .. } => {
                self.verifier.tables.intrinsics.get(usize::from(opcode))
            }
            _ => None,
        };
        let Some(info) = info.filter(|info| info.name == "decl_reg") else {
            let actual = self.op_name(declaration);
            let predicate = format!("comes from {actual}, but must come from decl_reg");
            self.report_part(Rule::Intrinsic, id, Part::Operand(handle), &predicate)
                .expected("decl_reg", actual);
            return;
        };
        let slots = self.body.immediates(&self.body[declaration]);
        if let (Some(components), Some(bits)) =
            (info.index("num_components", slots), info.index("bit_size", slots))
        {
            let shape = Shape { components: components as u8, bits: bits as u8 };
            self.expect_shape(id, value, shape, "like the register");
        }
    }

    fn load_param(&mut self, id: InstrId, index: Option<u64>) {
        let (Some(index), function) = (index, &self.shader[self.function]) else { return };
        match function.params.get(index as usize) {
            Some(param) if param.shape == Shape::default() => {}
            Some(param) => self.expect_shape(id, Part::Result, param.shape, "like the parameter"),
            None => {
                let count = function.params.len();
                let message = format!(
                    "load_param reads parameter {index}, but {} has {count}",
                    function.name
                );
                self.report_instr(Rule::Call, id, message)
                    .expected(format!("an index below {count}"), index);
            }
        }
    }

    pub(super) fn call(&mut self, id: InstrId, callee: Option<FunctionId>, indirect: bool) {
        let Some(callee) = callee else {
            // Mesa links against functions of other shaders and only later pulls them in.
            return;
        };
        let callee = &self.shader[callee];
        if indirect && callee.body.is_some() {
            let message = format!("an indirect call names {}, which has a body", callee.name);
            self.report_instr(Rule::Call, id, message).expected("a declaration", "a definition");
        }
        let given = self.body[id].srcs.len().saturating_sub(indirect.into());
        if given != callee.params.len() {
            let takes = callee.params.len();
            let message =
                format!("{} is called with {given} arguments, but takes {takes}", callee.name);
            self.report_instr(Rule::Call, id, message).expected(takes, given);
            return;
        }
        for (operand, param) in callee.params.iter().enumerate() {
            if param.shape != Shape::default() {
                self.expect_shape(id, Part::Operand(operand), param.shape, "like the parameter");
            }
        }
    }
}

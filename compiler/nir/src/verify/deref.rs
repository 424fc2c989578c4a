//! Deref chains.

use super::{Check, Part};
use crate::print::{mode_names, variable_name};
use crate::{Deref, DerefKind, InstrId, Op, Opaque, Rule, Tables, TypeId, TypeKind, VarId};

/// Sets of modes in this driver's numbering; empty where it has no such mode.
pub(super) struct Modes {
    pub function_temp: u32,
    pub image: u32,
    pub read_only: u32,
    pub shader_in: u32,
    pub shader_out: u32,
    all: u32,
    buffers: u32,
    generic: u32,
    resource_heap: u32,
    sampler_heap: u32,
    uniform: u32,
    vec_indexable: u32,
}

impl Modes {
    pub fn new(tables: &Tables) -> Self {
        let modes = tables.enumeration(Tables::MODES);
        let get_mode = |name| modes.value(name).unwrap_or(0) as u32;
        Self {
            function_temp: get_mode("function_temp"),
            image: get_mode("image"),
            read_only: get_mode("read_only_modes"),
            shader_in: get_mode("shader_in"),
            shader_out: get_mode("shader_out"),
            all: get_mode("all"),
            buffers: get_mode("mem_ubo") | get_mode("mem_ssbo"),
            generic: get_mode("mem_generic"),
            resource_heap: get_mode("resource_heap"),
            sampler_heap: get_mode("sampler_heap"),
            uniform: get_mode("uniform"),
            vec_indexable: get_mode("vec_indexable_modes"),
        }
    }

    /// The modes that a cast from `parent` may have at least one of.
    fn get_cast_targets(&self, parent: u32) -> u32 {
        if parent & self.resource_heap != 0 {
            self.resource_heap | self.image | self.uniform | self.buffers
        } else if parent & self.sampler_heap != 0 {
            self.sampler_heap | self.uniform
        } else if parent & !self.all != 0 {
            // Text may name a mode that the tables lack.
            u32::MAX
        } else {
            parent
        }
    }
}

impl<'a> Check<'a> {
    pub(super) fn deref(&mut self, id: InstrId, deref: &Deref) {
        match deref.kind {
            DerefKind::Var(variable) => self.deref_var(id, deref, variable),
            DerefKind::Cast { align_mul, align_offset, .. } => {
                self.deref_cast(id, deref);
                if align_mul != 0 || align_offset != 0 {
                    self.alignment(Rule::DerefType, id, align_mul.into(), align_offset.into());
                }
            }
            _ => self.deref_link(id, deref),
        }
    }

    /// The deref that an operand is. Anything else that is known is reported.
    pub(super) fn expect_deref(&mut self, id: InstrId, operand: usize) -> Option<&'a Deref> {
        let (body, part) = (self.body, Part::Operand(operand));
        let value = self.value(id, part)?;
        match &body[value].op {
            Op::Deref(deref) => return Some(deref),
            Op::Missing | Op::Other(_) => {}
            _ => {
                let actual = self.op_name(value);
                let predicate = format!("comes from {actual}, but must be a deref");
                self.report_part(Rule::DerefType, id, part, &predicate).expected("a deref", actual);
            }
        }
        None
    }

    pub(super) fn alignment(&mut self, rule: Rule, id: InstrId, multiple: u64, offset: u64) {
        if !multiple.is_power_of_two() || offset >= multiple {
            let actual = format!("align_mul={multiple}, align_offset={offset}");
            let message = format!("{} has an impossible alignment, {actual}", self.op_name(id));
            self.report_instr(rule, id, message)
                .expected("a power of two, and an offset below it", actual);
        }
    }

    /// Passes follow the chains of these modes back to their variables, so no phi may hide one.
    pub(super) fn check_phi_derefs(&mut self, id: InstrId) {
        let modes = &self.verifier.modes;
        let forbidden = modes.shader_in | modes.shader_out | modes.uniform;
        for (operand, src) in self.body.srcs(&self.body[id]).iter().enumerate() {
            if let Op::Deref(deref) = self.body[src.value].op
                && deref.modes & forbidden != 0
                && self.has_mesa_25_checks()
            {
                let actual = mode_names(self.verifier.tables, deref.modes);
                let predicate = format!("is a deref of mode {actual}, which no phi can select");
                self.report_part(Rule::DerefMode, id, Part::Operand(operand), &predicate)
                    .expected("a mode other than shader_in, shader_out and uniform", actual);
            }
        }
    }

    /// Whether an array deref of mode `modes` may select a vector's component.
    fn can_index_vector(&self, modes: u32) -> bool {
        let Modes { all, vec_indexable, .. } = self.verifier.modes;
        modes & (vec_indexable | !all) != 0 || vec_indexable == 0 || !self.has_mesa_25_checks()
    }

    fn deref_var(&mut self, id: InstrId, deref: &Deref, var: VarId) {
        let variable = &self.shader[var];
        if variable.undeclared || variable.owner.is_some_and(|owner| owner != self.function) {
            let actual = match variable.owner {
                Some(owner) => format!("a local of {}", self.shader[owner].name),
                None => "not declared in the shader".into(),
            };
            let predicate = format!("names {}, which is {actual}", variable_name(self.shader, var));
            self.report_part(Rule::Variable, id, Part::Result, &predicate)
                .expected("a global, or a local of this function", actual);
            return;
        }
        self.expect_modes(id, deref, variable.mode, "like its variable");
        self.expect_type(id, deref, variable.ty, "like its variable");
    }

    fn deref_cast(&mut self, id: InstrId, deref: &Deref) {
        let modes = &self.verifier.modes;
        let parent = self.value(id, Part::Operand(0)).map(|parent| &self.body[parent].op);
        if let Some(Op::Deref(parent)) = parent
            && deref.modes & modes.get_cast_targets(parent.modes) == 0
        {
            self.expect_modes(id, deref, parent.modes, "like its parent");
        } else if deref.modes == 0
            || deref.modes & !modes.generic != 0 && !deref.modes.is_power_of_two()
        {
            let actual = format!("mode {}", mode_names(self.verifier.tables, deref.modes));
            self.mismatch(
                Rule::DerefMode,
                id,
                Part::Result,
                "one mode, or generic ones",
                actual,
                "",
            );
        }
    }

    fn deref_link(&mut self, id: InstrId, deref: &Deref) {
        if let Some(shape) = self.body.shape(id) {
            self.expect_shape(id, Part::Operand(0), shape, "like the deref itself");
            self.expect_components(id, Part::Operand(1), 1, "to be an index");
            self.expect_bits(id, Part::Operand(1), shape.bits, "like the deref itself");
        }
        let Some(parent) = self.expect_deref(id, 0) else { return };
        self.expect_modes(id, deref, parent.modes, "like its parent");
        let Some(parent_type) = parent.ty else { return };

        let expected = match (deref.kind, &self.shader[parent_type].kind) {
            (DerefKind::PtrAsArray, _) => match parent.kind {
                DerefKind::Array | DerefKind::PtrAsArray | DerefKind::Cast { .. } => return,
                _ => "an array element or a cast",
            },
            (_, TypeKind::Opaque(Opaque::Other)) => return,
            (DerefKind::Struct(member), TypeKind::Struct(members)) => {
                match members.get(member as usize) {
                    Some(member) => {
                        return self.expect_type(id, deref, Some(member.ty), "like the member");
                    }
                    None => "a struct with that member",
                }
            }
            (DerefKind::Struct(_), _) => "a struct",
            (_, TypeKind::Array { element, .. }) => {
                return self.expect_type(id, deref, Some(*element), "like the array's elements");
            }
            (_, &TypeKind::Numeric { columns: 1, .. }) if !self.can_index_vector(deref.modes) => {
                "an array or a matrix, in this mode"
            }
            (_, &TypeKind::Numeric { scalar, rows, columns }) if rows > 1 => {
                let element = TypeKind::Numeric {
                    scalar,
                    rows: if columns > 1 { rows } else { 1 },
                    columns: 1,
                };
                let kind = deref.ty.map(|ty| &self.shader[ty].kind);
                if kind.is_some_and(|kind| {
                    *kind != element && *kind != TypeKind::Opaque(Opaque::Other)
                }) {
                    let expected = format!("an element of {}", self.shader[parent_type].name);
                    let actual = format!("type {}", self.shader.type_name(deref.ty));
                    self.mismatch(Rule::DerefType, id, Part::Result, expected, actual, "");
                }
                return;
            }
            _ => "an array, a matrix or a vector",
        };
        let actual = &self.shader[parent_type].name;
        let predicate = format!("points to {actual}, but must point to {expected}");
        self.report_part(Rule::DerefType, id, Part::Operand(0), &predicate)
            .expected(expected, actual);
    }

    fn expect_modes(&mut self, id: InstrId, deref: &Deref, modes: u32, why: &str) {
        if deref.modes != modes {
            let [expected, actual] = [modes, deref.modes]
                .map(|modes| format!("mode {}", mode_names(self.verifier.tables, modes)));
            self.mismatch(Rule::DerefMode, id, Part::Result, expected, actual, why);
        }
    }

    fn expect_type(&mut self, id: InstrId, deref: &Deref, ty: Option<TypeId>, why: &str) {
        if ty.is_some() && deref.ty.is_some() && deref.ty != ty {
            let [expected, mut actual] =
                [ty, deref.ty].map(|ty| format!("type {}", self.shader.type_name(ty)));
            if expected == actual {
                actual += " with another layout";
            }
            self.mismatch(Rule::DerefType, id, Part::Result, expected, actual, why);
        }
    }
}

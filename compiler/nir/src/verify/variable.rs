//! Variable declarations.

use super::Verifier;
use crate::print::{mode_names, variable_name};
use crate::{Finding, Opaque, Rule, Shader, Site, Tables, TypeId, TypeKind, VarId, Variable};

/// The modes that only some stages may declare.
const STAGE_MODES: &[(&str, &[&str])] = &[
    ("shader_call_data", &["ANY_HIT", "CLOSEST_HIT", "MISS", "INTERSECTION", "CALLABLE"]),
    ("ray_hit_attrib", &["ANY_HIT", "CLOSEST_HIT", "INTERSECTION"]),
    ("mem_task_payload", &["TASK", "MESH"]),
    ("mem_node_payload", &["COMPUTE"]),
    ("mem_node_payload_in", &["COMPUTE"]),
    ("function_in", &[]),
    ("function_out", &[]),
    ("function_inout", &[]),
];

/// What a variable has, and what it must have.
type Violation = (String, &'static str);

impl Verifier<'_> {
    pub(super) fn check_variables(&self, shader: &Shader, findings: &mut Vec<Finding>) {
        let has_mesa_25_checks = self.has_mesa_25_checks(shader);
        for (index, variable) in shader.variables.iter().enumerate() {
            let mut violation = self.check_mode(variable);
            if has_mesa_25_checks {
                violation = violation
                    .or_else(|| self.check_stage(shader, variable))
                    .or_else(|| self.check_variable_type(shader, variable));
            }
            let Some((actual, expected)) = violation.filter(|_| !variable.undeclared) else {
                continue;
            };
            let id = VarId::new(index);
            let name = variable_name(shader, id);
            let message = format!("variable {name} has {actual}, but must have {expected}");
            let mut finding = Finding::new(Rule::Variable, Site::Variable(id), message);
            finding.expected(expected, actual.trim_prefix("mode "));
            findings.push(finding);
        }
    }

    fn describe_mode(&self, variable: &Variable) -> String {
        format!("mode {}", mode_names(self.tables, variable.mode))
    }

    fn check_mode(&self, variable: &Variable) -> Option<Violation> {
        let is_local = variable.mode == self.modes.function_temp;
        let expected = match variable.owner {
            _ if !variable.mode.is_power_of_two() => "exactly one mode",
            Some(_) if !is_local => "function_temp, as a function's local",
            None if is_local => "another mode, as a global",
            _ => return None,
        };
        Some((self.describe_mode(variable), expected))
    }

    fn check_stage(&self, shader: &Shader, variable: &Variable) -> Option<Violation> {
        let stage = shader.get_stage_name()?;
        if variable.flags.per_vertex && stage != "FRAGMENT" {
            return Some(("per_vertex".into(), "that only in a fragment shader"));
        }
        if variable.owner.is_some() {
            return None;
        }
        let mode = self.tables.enumeration(Tables::MODES).name(variable.mode.into())?;
        let (_, stages) = STAGE_MODES.iter().find(|&&(name, _)| name == mode)?;
        (!stages.contains(&stage))
            .then(|| (self.describe_mode(variable), "a mode that this stage can declare"))
    }

    fn check_variable_type(&self, shader: &Shader, variable: &Variable) -> Option<Violation> {
        let (ty, flags) = (variable.ty?, variable.flags);
        let is_image_mode = variable.mode == self.modes.image;
        let expected = match shader.without_array(ty).kind {
            _ if is_image_mode && flags.bindless => {
                return Some(("mode image".into(), "another mode, as it is bindless"));
            }
            TypeKind::Opaque(Opaque::Other) => return None,
            ref kind if is_image_mode && *kind != TypeKind::Opaque(Opaque::Image) => {
                "an image type, for mode image"
            }
            _ if flags.per_view && get_element(shader, ty).is_none() => {
                "an array type, as it is per_view"
            }
            _ if flags.compact => self.check_compact_type(shader, variable, ty)?,
            _ => return None,
        };
        Some((format!("type {}", shader[ty].name), expected))
    }

    /// Arrayed I/O has an outer array, over vertices or views, around the compact one. Returns the
    /// expected type if `ty` is not that.
    fn check_compact_type(
        &self,
        shader: &Shader,
        variable: &Variable,
        ty: TypeId,
    ) -> Option<&'static str> {
        let is_scalar_array = |ty| {
            let element = get_element(shader, ty).and_then(|element| shader[element].shape());
            element.is_some_and(|shape| shape.components == 1)
        };
        let is_flat = is_scalar_array(ty);
        let is_nested = get_element(shader, ty).is_some_and(is_scalar_array);
        let is_input = variable.mode == self.modes.shader_in;
        let is_output = variable.mode == self.modes.shader_out;
        let is_arrayed = match shader.get_stage_name() {
            _ if variable.flags.patch => false,
            _ if variable.flags.per_view || variable.flags.per_vertex && is_input => true,
            None | Some("MESH") => is_nested,
            Some("TESS_CTRL") => is_input || is_output,
            Some("TESS_EVAL" | "GEOMETRY") => is_input,
            Some(_) => false,
        };
        match is_arrayed {
            true => (!is_nested)
                .then_some("an array of arrays of scalars, as it is compact and arrayed"),
            false => (!is_flat).then_some("an array of scalars, as it is compact"),
        }
    }
}

fn get_element(shader: &Shader, ty: TypeId) -> Option<TypeId> {
    match shader[ty].kind {
        TypeKind::Array { element, .. } => Some(element),
        _ => None,
    }
}

//! The SPIR-V translator's own types and values.

use crate::dwarf::Types;
use crate::field::Field;
use crate::layout::layouts;
use crate::{Image, Memory, Nir, Result, TypeInfo};

layouts! {
    Value = "vtn_value" { kind: "value_type", name: "name", ty: "type", ssa: "ssa" }
    Type = "vtn_type" { kind: "base_type", glsl: "type", id: "id", pointee: "pointed|deref" }
    SsaValue = "vtn_ssa_value" { def: "def", ty: "type" }
}

pub struct Vtn {
    pub(crate) value: Value,
    pub(crate) value_size: u64,
    pub(crate) ty: Type,
    pub(crate) ssa: SsaValue,
    value_kinds: Vec<(&'static str, u64)>,
    type_kinds: Vec<(&'static str, u64)>,
}

/// One of the translator's objects in words, and the `nir_def` that it stands for, if any.
pub struct Told {
    pub text: String,
    pub def: Option<u64>,
}

impl Vtn {
    pub const TYPES: [&str; 3] = ["vtn_type", "vtn_value", "vtn_ssa_value"];

    pub fn load(image: &Image) -> Result<Self> {
        Self::new(&Types::new(image, &["_vtn_fail"])?)
    }

    pub(crate) fn new(types: &Types) -> Result<Self> {
        Ok(Self {
            value: Value::new(types)?,
            value_size: types.size("vtn_value")?,
            ty: Type::new(types)?,
            ssa: SsaValue::new(types)?,
            value_kinds: types.enumerators("vtn_value_type"),
            type_kinds: types.enumerators("vtn_base_type"),
        })
    }

    /// `ty` is one of [`Vtn::TYPES`].
    pub fn tell(&self, nir: &Nir, memory: &impl Memory, ty: &str, at: u64) -> Option<Told> {
        match ty {
            "vtn_type" => {
                let id = self.ty.id.get(memory, at).ok()?;
                Some(Told {
                    text: format!("{} (SPIR-V id {id})", self.type_name(nir, memory, at, true)?),
                    def: None,
                })
            }
            "vtn_ssa_value" => {
                let ty = nir.glsl_type(memory, self.ssa.ty.get(memory, at).ok()?)?;
                Some(Told { def: ty.shape().and(self.ssa.def.get(memory, at).ok()), text: ty.name })
            }
            _ => {
                let kind = kind(&self.value_kinds, "vtn_value_type_", self.value.kind, memory, at)?;
                // Results have their names and types before the translator gets to them.
                let kind = if kind == "invalid" { "untranslated" } else { kind };
                let name = self.value.name.string(memory, at).ok()?.map(|name| format!(" {name}"));
                let ty = self
                    .type_name(nir, memory, self.value.ty.get(memory, at).ok()?, true)
                    .map(|ty| format!(": {ty}"));
                let ssa = self
                    .ssa_value(memory, at)
                    .and_then(|ssa| self.tell(nir, memory, "vtn_ssa_value", ssa));
                let text = format!("{kind}{}{}", name.unwrap_or_default(), ty.unwrap_or_default());
                Some(Told { text, def: ssa.and_then(|ssa| ssa.def) })
            }
        }
    }

    pub(crate) fn ssa_value(&self, memory: &impl Memory, value: u64) -> Option<u64> {
        kind(&self.value_kinds, "vtn_value_type_", self.value.kind, memory, value)
            .filter(|&kind| kind == "ssa")?;
        self.value.ssa.get(memory, value).ok()
    }

    fn type_name(
        &self,
        nir: &Nir,
        memory: &impl Memory,
        at: u64,
        with_pointee: bool,
    ) -> Option<String> {
        let glsl = nir.glsl_type(memory, self.ty.glsl.get(memory, at).ok()?).map(|ty| ty.name);
        Some(match (kind(&self.type_kinds, "vtn_base_type_", self.ty.kind, memory, at)?, glsl) {
            ("pointer", _) if with_pointee => {
                let pointee =
                    self.type_name(nir, memory, self.ty.pointee.get(memory, at).ok()?, false);
                format!("pointer to {}", pointee.as_deref().unwrap_or("no type"))
            }
            ("scalar" | "vector" | "matrix" | "array" | "struct", Some(name)) => name,
            (kind, _) => kind.replace('_', " "),
        })
    }
}

fn kind(
    names: &[(&'static str, u64)],
    prefix: &str,
    field: Field,
    memory: &impl Memory,
    at: u64,
) -> Option<&'static str> {
    let value = field.get(memory, at).ok()?;
    names.iter().find(|(_, each)| *each == value)?.0.strip_prefix(prefix)
}

//! The state of `spirv_to_nir`.

use nirscope_evidence::{TranslatedResult, Translator};

use super::Driver;
use crate::dwarf::Types;
use crate::layout::layouts;
use crate::read::Walk;
use crate::{Image, Memory, Result, TypeInfo, Vtn};

const MAX_WORDS: u64 = 1 << 26;

layouts! {
    Builder = "vtn_builder" {
        words: "spirv", word_count: "spirv_word_count", offset: "spirv_offset", shader: "shader",
        entry_point: "entry_point_name", values: "values", value_count: "value_id_bound",
        enabled: "?enabled_capabilities", supported: "?supported_capabilities",
    }
}

pub struct State {
    types: Types,
    fields: Builder,
    vtn: Vtn,
    at: u64,
}

impl State {
    pub fn new(image: &Image, builder: u64) -> Option<Self> {
        let types = Types::new(image, &["_vtn_fail"]).ok()?;
        Some(Self {
            fields: Builder::new(&types).ok()?,
            vtn: Vtn::new(&types).ok()?,
            types,
            at: builder,
        })
    }

    pub fn shader(&self, memory: &impl Memory) -> Option<u64> {
        self.fields.shader.get(memory, self.at).ok().filter(|&shader| shader != 0)
    }

    pub fn read(&self, memory: &impl Memory) -> Result<Translator> {
        let (fields, at) = (&self.fields, self.at);
        let size = 4 * fields.word_count.get(memory, at)?.min(MAX_WORDS) as usize;
        Ok(Translator {
            words: bytemuck::pod_collect_to_vec(
                &memory.bytes(fields.words.get(memory, at)?, size)?,
            ),
            offset: Some(fields.offset.get(memory, at)? as usize).filter(|&offset| offset != 0),
            entry_point: fields.entry_point.string(memory, at)?,
            result: None,
            unsupported_capabilities: self.unsupported_capabilities(memory).unwrap_or_default(),
        })
    }

    /// Looks for a frame that holds both a SPIR-V id and the NIR value meant for it.
    pub fn result<M: Memory>(
        &self,
        driver: &Driver<M>,
        walk: &mut Walk<M>,
    ) -> Option<TranslatedResult> {
        let memory = driver.memory;
        let (frame, id) =
            driver.stack.variables().find(|(_, variable)| variable.name == "value_id")?;
        let mut beside = driver.stack.variables().filter(|(other, _)| *other == frame);
        let def = beside.find_map(|(_, variable)| match variable.points_to? {
            "nir_def" | "nir_ssa_def" => Some(variable.value),
            "vtn_ssa_value" => {
                let value = &self.vtn.ssa;
                walk.glsl_type(value.ty.get(memory, variable.value).ok()?)?.shape()?;
                value.def.get(memory, variable.value).ok()
            }
            _ => None,
        })?;
        let built = walk.adopt(driver.nir.instr_of_def(memory, def)?)?;
        let expected = walk.glsl_type(self.type_of(memory, id.value)?)?.shape()?;
        Some(TranslatedResult { id: id.value as u32, expected, built })
    }

    /// The `nir_def` that stands for a SPIR-V id.
    pub fn def_of(&self, memory: &impl Memory, id: u64) -> Option<u64> {
        let ssa = self.vtn.ssa_value(memory, self.value(memory, id)?)?;
        self.vtn.ssa.def.get(memory, ssa).ok()
    }

    /// The `glsl_type` of a SPIR-V result.
    fn type_of(&self, memory: &impl Memory, id: u64) -> Option<u64> {
        let ty = self.vtn.value.ty.get(memory, self.value(memory, id)?).ok()?;
        self.vtn.ty.glsl.get(memory, ty).ok()
    }

    fn value(&self, memory: &impl Memory, id: u64) -> Option<u64> {
        let values = self.fields.values.get(memory, self.at).ok()?;
        (id < self.fields.value_count.get(memory, self.at).ok()?)
            .then(|| values.wrapping_add(id * self.vtn.value_size))
    }

    fn unsupported_capabilities(&self, memory: &impl Memory) -> Option<Vec<String>> {
        let size = self.types.size("spirv_capabilities").ok()? as usize;
        let flags = |field: crate::field::Field| {
            memory.bytes(field.address(self.at), size).ok().filter(|_| field.exists())
        };
        let (enabled, supported) = (flags(self.fields.enabled)?, flags(self.fields.supported)?);
        let lacking = |offset: u64| {
            enabled.get(offset as usize) == Some(&1) && supported.get(offset as usize) == Some(&0)
        };
        let members = self.types.members("spirv_capabilities").into_iter();
        Some(members.filter(|&(_, offset)| lacking(offset)).map(|(name, _)| name.into()).collect())
    }
}

//! C types with Mesa's names and synthetic layouts.

use std::cell::RefCell;

use nirscope_mesa::{Field, TypeInfo};

/// Members that the reader can use and the synthetic Mesa lacks. It is like 25.0 with the
/// additions of 26.3.
const ABSENT_MEMBERS: &[(&str, &str)] = &[
    ("glsl_type", "has_builtin_name"),
    ("nir_block", "predecessors.table"),
    ("nir_def", "if_uses"),
    ("nir_dest", "is_ssa"),
    ("nir_parallel_copy_entry", "dest.def"),
    ("nir_parallel_copy_entry", "dest.ssa"),
    ("nir_src", "is_ssa"),
];

/// Each enum, its prefix, and its enumerators from zero. `future` is one that the reader does not
/// know.
const ENUMS: &[(&str, &str, &str)] = &[
    ("glsl_base_type", "GLSL_TYPE_", "UINT INT FLOAT BOOL ARRAY STRUCT SAMPLER TEXTURE IMAGE"),
    ("mesa_shader_stage", "MESA_SHADER_", "VERTEX FRAGMENT COMPUTE"),
    ("nir_cf_node_type", "nir_cf_node_", "block if loop function"),
    ("nir_deref_type", "nir_deref_type_", "var array struct cast future"),
    (
        "nir_instr_type",
        "nir_instr_type_",
        "alu deref tex intrinsic load_const jump undef phi future",
    ),
    ("nir_jump_type", "nir_jump_", "return halt abort break continue future"),
];

const METADATA: [&str; 4] = ["block_index", "dominance", "instr_index", "not_properly_reset"];

/// The size of an array element that is a struct.
pub const ELEMENT_SIZE: u64 = 1 << 16;

/// Every member gets a range of its own, in the order of first use. The ranges are large enough
/// for any struct of a lower level, so that embedding needs no description.
#[derive(Default)]
pub struct SyntheticTypes {
    members: RefCell<Vec<(String, String)>>,
}

impl SyntheticTypes {
    pub fn get_field(&self, ty: &str, path: &str) -> Field {
        self.find_field(ty, path).unwrap_or_else(|| panic!("{ty}.{path} is absent"))
    }

    /// Returns the value of enumerator `name`, which has no prefix, of enum `ty`.
    pub fn get_enumerator(&self, ty: &str, name: &str) -> u64 {
        let (.., names) = ENUMS.iter().find(|entry| entry.0 == ty).expect("a known enum");
        let index = names.split(' ').position(|enumerator| enumerator == name);
        index.unwrap_or_else(|| panic!("{ty} has no {name}")) as u64
    }

    /// Returns the value of the enumerator whose full name is `name`.
    pub fn find_enumerator(&self, name: &str) -> Option<u64> {
        let enums = ENUMS.iter().map(|entry| entry.0).chain(["nir_metadata"]);
        enums.flat_map(|ty| self.enumerators(ty)).find(|entry| entry.0 == name).map(|entry| entry.1)
    }
}

impl TypeInfo for SyntheticTypes {
    fn find_field(&self, ty: &str, path: &str) -> Option<Field> {
        if ABSENT_MEMBERS.contains(&(ty, path)) {
            return None;
        }
        if path == "cf_node" {
            return Some(Field::new(0, 64, 0));
        }
        let mut members = self.members.borrow_mut();
        let key = (ty.to_owned(), path.to_owned());
        if !members.contains(&key) {
            members.push(key.clone());
        }
        let stride = get_stride(ty);
        let mut peers = members.iter().filter(|(ty, _)| get_stride(ty) == stride);
        let offset = stride * (1 + peers.position(|member| *member == key)? as u64);
        let (bits, length) = match (ty, path) {
            ("nir_alu_instr" | "nir_intrinsic_instr", "src") => (8 * ELEMENT_SIZE as u32, 0),
            ("nir_alu_src", "swizzle") => (8, 16),
            ("nir_constant", "values") => (64, 16),
            _ => (64, 0),
        };
        Some(Field::new(8 * offset, bits, length))
    }

    fn find_size(&self, _: &str) -> Option<u64> {
        Some(ELEMENT_SIZE)
    }

    fn enumerators(&self, ty: &str) -> Vec<(&'static str, u64)> {
        let leak = |prefix, name| &*format!("{prefix}{name}").leak();
        if ty == "nir_metadata" {
            let flags = METADATA.iter().zip(0..);
            return flags.map(|(name, bit)| (leak("nir_metadata_", *name), 1 << bit)).collect();
        }
        let Some((_, prefix, names)) = ENUMS.iter().find(|entry| entry.0 == ty) else {
            return Vec::new();
        };
        names.split(' ').map(|name| leak(prefix, name)).zip(0..).collect()
    }
}

/// The distance between members of `ty`. Types of one stride share one sequence of offsets.
fn get_stride(ty: &str) -> u64 {
    match ty {
        "exec_node" | "list_head" => 8,
        "exec_list" | "nir_src" => 1 << 6,
        "nir_def" | "nir_alu_src" | "nir_tex_src" | "nir_parameter" | "glsl_struct_field" => {
            1 << 10
        }
        _ => 1 << 20,
    }
}

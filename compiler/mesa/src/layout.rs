//! Every member of Mesa's structs that the reader touches.

use nirscope_nir::{AluType, BaseType, Opaque};

use crate::field::Field;
use crate::{Error, Result};

/// The C types of a driver, which normally come from its DWARF.
pub trait TypeInfo {
    /// Finds a member of struct `ty` by its dotted path.
    fn find_field(&self, ty: &str, path: &str) -> Option<Field>;

    fn find_size(&self, ty: &str) -> Option<u64>;

    /// Empty if there is no such enum.
    fn enumerators(&self, ty: &str) -> Vec<(&'static str, u64)>;

    /// `names` are the type's and `paths` a member's dotted names in different versions of Mesa,
    /// separated by `|`. With a leading `?`, the member need not exist.
    fn field(&self, names: &str, paths: &str) -> Result<Field> {
        let ty = names.split('|').find(|name| self.find_size(name).is_some()).unwrap_or(names);
        let found = paths.trim_prefix('?').split('|').find_map(|path| self.find_field(ty, path));
        let absent = || paths.starts_with('?').then(Field::default);
        found.or_else(absent).ok_or_else(|| Error::NoLayout(format!("{ty}.{paths}")))
    }

    fn size(&self, ty: &str) -> Result<u64> {
        self.find_size(ty).ok_or_else(|| Error::NoLayout(ty.into()))
    }
}

/// Declares a struct of [`Field`]s, found by [`TypeInfo::field`] in a C struct.
macro_rules! layouts {
    ($($name:ident = $c_type:literal { $($field:ident: $paths:literal),* $(,)? })*) => {$(
        pub struct $name {
            $(pub $field: $crate::field::Field,)*
        }

        impl $name {
            pub fn new(types: &dyn $crate::TypeInfo) -> $crate::Result<Self> {
                Ok(Self { $($field: types.field($c_type, $paths)?,)* })
            }
        }
    )*};
}
pub(crate) use layouts;

layouts! {
    ExecList = "exec_list" { head: "head_sentinel", tail: "tail_sentinel" }
    ExecNode = "exec_node" { next: "next", prev: "prev" }
    ListHead = "list_head" { next: "next", prev: "prev" }
    Set = "set" { table: "table", size: "size", entries: "entries" }
    Shader = "nir_shader" {
        variables: "variables", functions: "functions", stage: "info.stage", name: "info.name",
        internal: "info.internal", workgroup_size: "info.workgroup_size",
        shared_size: "info.shared_size",
        shared_is_aliased: "?info.shared_memory_explicit_layout",
        shared_is_zeroed: "?info.zero_initialize_shared_memory",
        source_hash: "?info.source_blake3|info.source_sha1",
        hash_of_any_source: "?info.source_blake3",
        scratch_size: "scratch_size", float_controls: "?info.float_controls_execution_mode",
        transform_feedback: "?xfb_info", constant_data: "constant_data",
        constant_data_size: "constant_data_size", api_subgroup_size: "?info.api_subgroup_size",
        min_subgroup_size: "?info.min_subgroup_size", max_subgroup_size: "?info.max_subgroup_size",
    }
    XfbInfo = "nir_xfb_info" {
        buffers_written: "?buffers_written", streams_written: "?streams_written",
        output_count: "?output_count",
    }
    Variable = "nir_variable" {
        node: "node", ty: "type", name: "name", mode: "data.mode",
        descriptor_set: "data.descriptor_set",
        binding: "data.binding", location: "data.location", driver_location: "data.driver_location",
        initializer: "constant_initializer", data: "data", member_count: "num_members",
        members: "members", image_format: "?data.image.format", bindless: "?data.bindless",
        compact: "?data.compact", patch: "?data.patch", per_primitive: "?data.per_primitive",
        per_vertex: "?data.per_vertex", per_view: "?data.per_view",
        is_inline_sampler: "?data.sampler.is_inline_sampler",
        addressing: "?data.sampler.addressing_mode",
        normalized: "?data.sampler.normalized_coordinates", linear: "?data.sampler.filter_mode",
    }
    Constant = "nir_constant" {
        values: "values", count: "num_elements", elements: "elements", is_null: "?is_null_constant"
    }
    GlslType = "glsl_type" {
        base: "base_type", rows: "vector_elements", columns: "matrix_columns", length: "length",
        name: "name_id|name", has_builtin_name: "?has_builtin_name",
        explicit_stride: "explicit_stride",
        element: "fields.array", members: "fields.structure", row_major: "interface_row_major",
        packed: "packed",
    }
    StructField = "glsl_struct_field" { ty: "type", name: "name", offset: "offset" }
    Function = "nir_function" {
        node: "node", name: "name", shader: "shader", param_count: "num_params", params: "params",
        body: "impl", is_entrypoint: "is_entrypoint", is_preamble: "?is_preamble",
    }
    Parameter = "nir_parameter" { components: "num_components", bits: "bit_size", name: "?name" }
    Impl = "nir_function_impl" {
        cf_node: "cf_node", function: "function", body: "body", end_block: "end_block",
        locals: "locals", preamble: "?preamble", block_count: "num_blocks",
        ssa_alloc: "ssa_alloc", structured: "structured", valid_metadata: "valid_metadata",
    }
    CfNode = "nir_cf_node" { node: "node", kind: "type", parent: "parent" }
    Block = "nir_block" {
        cf_node: "cf_node", instrs: "instr_list", index: "index", successors: "successors",
        imm_dom: "imm_dom", dom_child_count: "num_dom_children", body: "?impl",
        start_ip: "?start_ip", end_ip: "?end_ip",
        predecessors: "predecessors", own_set: "?predecessors.table", array: "?predecessors.data",
        array_size: "?predecessors.size",
    }
    If = "nir_if" {
        cf_node: "cf_node", condition: "condition", then_list: "then_list", else_list: "else_list"
    }
    Loop = "nir_loop" { cf_node: "cf_node", body: "body", continue_list: "?continue_list" }
    Instr = "nir_instr" { node: "node", block: "block", kind: "type", index: "index" }
    Def = "nir_def|nir_ssa_def" {
        parent: "?parent_instr", uses: "uses", if_uses: "?if_uses", index: "index",
        components: "num_components", bits: "bit_size",
    }
    Src = "nir_src" {
        parent: "_parent|parent_instr", tagged_parent: "?_parent", use_link: "use_link", ssa: "ssa",
        is_ssa: "?is_ssa", register: "?reg.reg", index: "?reg.indirect", base: "?reg.base_offset",
    }
    Dest = "nir_dest" {
        is_ssa: "?is_ssa", register: "?reg.reg", index: "?reg.indirect", base: "?reg.base_offset"
    }
    Register = "nir_register" {
        index: "?index", components: "?num_components", bits: "?bit_size",
        length: "?num_array_elems",
    }
    Alu = "nir_alu_instr" {
        op: "op", def: "def|dest.dest.ssa", srcs: "src", exact: "?exact",
        no_signed_wrap: "no_signed_wrap",
        no_unsigned_wrap: "no_unsigned_wrap", float_controls: "?fp_math_ctrl|fp_fast_math",
        saturate: "?dest.saturate", write_mask: "?dest.write_mask",
    }
    AluSrc = "nir_alu_src" { src: "src", swizzle: "swizzle", negate: "?negate", abs: "?abs" }
    Deref = "nir_deref_instr" {
        def: "def|dest.ssa", kind: "deref_type", modes: "modes", ty: "type", var: "var",
        parent: "parent",
        index: "arr.index", member: "strct.index", ptr_stride: "cast.ptr_stride",
        align_mul: "cast.align_mul", align_offset: "cast.align_offset",
    }
    Call = "nir_call_instr" {
        callee: "callee", indirect: "?indirect_callee", count: "num_params", params: "params"
    }
    CmatCall = "nir_cmat_call_instr" { count: "?num_params", params: "?params" }
    Intrinsic = "nir_intrinsic_instr" {
        op: "intrinsic", def: "def|dest.ssa", components: "num_components", indices: "const_index",
        srcs: "src",
    }
    Tex = "nir_tex_instr" {
        def: "def|dest.ssa", op: "op", dim: "sampler_dim", dest_type: "dest_type", srcs: "src",
        count: "num_srcs",
        coord_components: "coord_components", is_array: "is_array", is_shadow: "is_shadow",
        is_new_style_shadow: "is_new_style_shadow", is_sparse: "is_sparse", component: "component",
        array_is_lowered_cube: "array_is_lowered_cube", tg4_offsets: "tg4_offsets",
        texture_non_uniform: "texture_non_uniform", sampler_non_uniform: "sampler_non_uniform",
        implicit_lod: "?is_gather_implicit_lod", texture_index: "texture_index",
        sampler_index: "sampler_index",
    }
    TexSrc = "nir_tex_src" { src: "src", kind: "src_type" }
    LoadConst = "nir_load_const_instr" { def: "def", values: "value" }
    Undef = "nir_undef_instr|nir_ssa_undef_instr" { def: "def" }
    Jump = "nir_jump_instr" {
        kind: "type", condition: "condition", target: "target", else_target: "else_target"
    }
    Phi = "nir_phi_instr" { def: "def|dest.ssa", srcs: "srcs" }
    PhiSrc = "nir_phi_src" { node: "node", pred: "pred", src: "src" }
    ParallelCopy = "nir_parallel_copy_instr" { entries: "?entries" }
    CopyEntry = "nir_parallel_copy_entry" {
        node: "?node", src: "?src", dest_is_reg: "?dest_is_reg", def: "?dest.def|dest.ssa",
        reg: "?dest.reg",
    }
    DebugInfo = "nir_debug_info_instr" {
        kind: "?type", def: "?def", filename: "?src_loc.filename", line: "?src_loc.line"
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InstrKind {
    Alu,
    Deref,
    Call,
    Tex,
    Intrinsic,
    LoadConst,
    Jump,
    Undef,
    Phi,
    ParallelCopy,
    DebugInfo,
    CmatCall,
    Unknown(&'static str),
}

#[derive(Clone, Copy)]
pub enum BaseKind {
    Numeric(AluType),
    Array,
    Struct,
    Opaque(Opaque),
}

/// A small enum's enumerators, without their prefix, by value.
pub struct ByValue<T>(Vec<Option<T>>);

pub struct Layout {
    pub exec_list: ExecList,
    pub exec_node: ExecNode,
    pub list_head: ListHead,
    pub set: Set,
    /// `set_entry.key`, as an array of entries.
    pub set_key: (Field, u64),
    pub shader: Shader,
    pub xfb_info: XfbInfo,
    pub variable: Variable,
    pub constant: Constant,
    pub glsl_type: GlslType,
    pub struct_field: (StructField, u64),
    pub function: Function,
    pub parameter: (Parameter, u64),
    pub body: Impl,
    pub cf_node: CfNode,
    pub block: Block,
    pub branch: If,
    pub repeat: Loop,
    pub instr: Instr,
    pub def: Def,
    pub src: Src,
    pub dest: Dest,
    pub register: Register,
    pub alu: Alu,
    pub alu_src: AluSrc,
    pub deref: Deref,
    pub call: Call,
    pub cmat_call: CmatCall,
    pub intrinsic: Intrinsic,
    pub tex: Tex,
    pub tex_src: (TexSrc, u64),
    pub load_const: LoadConst,
    pub undef: Undef,
    pub jump: Jump,
    pub phi: Phi,
    pub phi_src: PhiSrc,
    pub parallel_copy: ParallelCopy,
    pub copy_entry: CopyEntry,
    pub debug_info: DebugInfo,

    pub instr_kinds: ByValue<InstrKind>,
    pub base_kinds: ByValue<BaseKind>,
    pub cf_kinds: ByValue<&'static str>,
    pub deref_kinds: ByValue<&'static str>,
    pub jump_kinds: ByValue<&'static str>,
    pub debug_info_kinds: ByValue<&'static str>,
    pub stages: ByValue<&'static str>,
    pub block_index_valid: u64,
    pub instr_index_valid: u64,
    pub dominance_valid: u64,
    pub not_properly_reset: u64,
}

impl Layout {
    pub fn new(types: &dyn TypeInfo) -> Result<Self> {
        let names = |ty: &str, prefix: &str| ByValue::new(types, ty, prefix, |name| name);
        let metadata = types.enumerators("nir_metadata");
        let metadata = |name: &str| {
            let flag = metadata.iter().find(|(each, _)| *each == name);
            flag.map(|&(_, value)| value).ok_or_else(|| Error::NoLayout(name.into()))
        };
        // The walk cannot step over such a node, so it would call valid IR corrupt.
        let is_known = |name: &str| {
            matches!(name.trim_prefix("nir_cf_node_"), "block" | "if" | "loop" | "function")
        };
        if let Some((name, _)) =
            types.enumerators("nir_cf_node_type").iter().find(|(name, _)| !is_known(name))
        {
            return Err(Error::UnknownControlFlow(name));
        }
        Ok(Self {
            exec_list: ExecList::new(types)?,
            exec_node: ExecNode::new(types)?,
            list_head: ListHead::new(types)?,
            set: Set::new(types)?,
            set_key: (types.field("set_entry", "key")?, types.size("set_entry")?),
            shader: Shader::new(types)?,
            xfb_info: XfbInfo::new(types)?,
            variable: Variable::new(types)?,
            constant: Constant::new(types)?,
            glsl_type: GlslType::new(types)?,
            struct_field: (StructField::new(types)?, types.size("glsl_struct_field")?),
            function: Function::new(types)?,
            parameter: (Parameter::new(types)?, types.size("nir_parameter")?),
            body: Impl::new(types)?,
            cf_node: CfNode::new(types)?,
            block: Block::new(types)?,
            branch: If::new(types)?,
            repeat: Loop::new(types)?,
            instr: Instr::new(types)?,
            def: Def::new(types)?,
            src: Src::new(types)?,
            dest: Dest::new(types)?,
            register: Register::new(types)?,
            alu: Alu::new(types)?,
            alu_src: AluSrc::new(types)?,
            deref: Deref::new(types)?,
            call: Call::new(types)?,
            cmat_call: CmatCall::new(types)?,
            intrinsic: Intrinsic::new(types)?,
            tex: Tex::new(types)?,
            tex_src: (TexSrc::new(types)?, types.size("nir_tex_src")?),
            load_const: LoadConst::new(types)?,
            undef: Undef::new(types)?,
            jump: Jump::new(types)?,
            phi: Phi::new(types)?,
            phi_src: PhiSrc::new(types)?,
            parallel_copy: ParallelCopy::new(types)?,
            copy_entry: CopyEntry::new(types)?,
            debug_info: DebugInfo::new(types)?,

            instr_kinds: ByValue::new(types, "nir_instr_type", "nir_instr_type_", instr_kind)?,
            base_kinds: ByValue::new(types, "glsl_base_type", "GLSL_TYPE_", base_kind)?,
            cf_kinds: names("nir_cf_node_type", "nir_cf_node_")?,
            deref_kinds: names("nir_deref_type", "nir_deref_type_")?,
            jump_kinds: names("nir_jump_type", "nir_jump_")?,
            debug_info_kinds: names("nir_debug_info_type", "nir_debug_info_")
                .unwrap_or(ByValue(Vec::new())),
            stages: names("mesa_shader_stage", "").or_else(|_| names("gl_shader_stage", ""))?,
            block_index_valid: metadata("nir_metadata_block_index")?,
            instr_index_valid: metadata("nir_metadata_instr_index").unwrap_or(0),
            dominance_valid: metadata("nir_metadata_dominance")?,
            not_properly_reset: metadata("nir_metadata_not_properly_reset")?,
        })
    }
}

impl<T: Copy> ByValue<T> {
    fn new(
        types: &dyn TypeInfo,
        ty: &str,
        prefix: &str,
        meaning: impl Fn(&'static str) -> T,
    ) -> Result<Self> {
        let enumerators = types.enumerators(ty);
        if enumerators.is_empty() {
            return Err(Error::NoLayout(ty.into()));
        }
        let mut by_value = vec![None; 256];
        for (name, value) in enumerators {
            if let Some(slot @ None) = by_value.get_mut(value as usize) {
                *slot = name.strip_prefix(prefix).map(&meaning);
            }
        }
        Ok(Self(by_value))
    }

    #[inline]
    pub fn get(&self, value: u64) -> Option<T> {
        *self.0.get(value as usize)?
    }
}

fn instr_kind(name: &'static str) -> InstrKind {
    match name {
        "alu" => InstrKind::Alu,
        "deref" => InstrKind::Deref,
        "call" => InstrKind::Call,
        "tex" => InstrKind::Tex,
        "intrinsic" => InstrKind::Intrinsic,
        "load_const" => InstrKind::LoadConst,
        "jump" => InstrKind::Jump,
        "undef" | "ssa_undef" => InstrKind::Undef,
        "phi" => InstrKind::Phi,
        "parallel_copy" => InstrKind::ParallelCopy,
        "debug_info" => InstrKind::DebugInfo,
        "cmat_call" => InstrKind::CmatCall,
        other => InstrKind::Unknown(other),
    }
}

fn base_kind(name: &str) -> BaseKind {
    let numeric = |base, bits| BaseKind::Numeric(AluType { base, bits });
    let sized = |base, digits: &str| numeric(base, digits.parse().unwrap_or(32));
    match name {
        "BOOL" => numeric(BaseType::Bool, 1),
        "DOUBLE" => numeric(BaseType::Float, 64),
        "FLOAT" | "FLOAT16" => sized(BaseType::Float, &name[5..]),
        "INT" | "INT8" | "INT16" | "INT64" => sized(BaseType::Int, &name[3..]),
        "UINT" | "UINT8" | "UINT16" | "UINT64" => sized(BaseType::Uint, &name[4..]),
        "ARRAY" => BaseKind::Array,
        "STRUCT" | "INTERFACE" => BaseKind::Struct,
        "SAMPLER" => BaseKind::Opaque(Opaque::Sampler),
        "TEXTURE" => BaseKind::Opaque(Opaque::Texture),
        "IMAGE" => BaseKind::Opaque(Opaque::Image),
        _ => BaseKind::Opaque(Opaque::Other),
    }
}

//! What a driver's opcode and enum numbers mean.

mod merge;
mod text;

use std::collections::BTreeMap;
use std::fmt;

use crate::{Instr, Shape};
pub use text::InvalidTableEntry;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tables {
    /// `nir_op_infos`.
    pub alu: Vec<AluInfo>,
    /// `nir_intrinsic_infos`.
    pub intrinsics: Vec<IntrinsicInfo>,
    /// By the C type's name.
    pub enums: BTreeMap<String, Enum>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AluInfo {
    pub name: String,
    /// Zero if the operation works on each component.
    pub output_size: u8,
    pub output_type: AluType,
    pub inputs: Vec<AluInput>,
    /// The `nir_fp_math_control` bits that the operation accepts; `None` before Mesa 26.
    pub valid_fp_math: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AluInput {
    /// Zero for as many components as the result has.
    pub size: u8,
    pub ty: AluType,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IntrinsicInfo {
    pub name: String,
    /// For each operand: a count, zero for the instruction's own, or negative for any.
    pub src_components: Vec<i8>,
    pub has_dest: bool,
    /// Zero for the instruction's own count.
    pub dest_components: u8,
    /// The allowed sizes, or-ed together; zero for any.
    pub dest_bit_sizes: u8,
    /// The operand whose size the result takes, or negative.
    pub bit_size_src: i8,
    /// In slot order.
    pub indices: Vec<IndexInfo>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IndexInfo {
    /// Mesa's name in lower case: `align_mul`.
    pub name: String,
    pub slot: u8,
    pub slots: u8,
}

/// A version of Mesa. `26.3.0-devel` comes before every 26.3 release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub is_release: bool,
}

impl Version {
    pub const MESA_25_0: Self = Self { major: 25, minor: 0, is_release: true };
    pub const MESA_26_3: Self = Self { major: 26, minor: 3, is_release: true };
}

/// Enumerators in the order declared, without their common prefix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Enum(pub Vec<(String, u64)>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AluType {
    pub base: BaseType,
    /// Zero if the operation takes any size.
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum BaseType {
    #[default]
    Invalid,
    Int,
    Uint,
    Bool,
    Float,
}

impl Tables {
    pub const MODES: &str = "nir_variable_mode";
    pub const TEX_OPS: &str = "nir_texop";
    pub const TEX_SRCS: &str = "nir_tex_src_type";
    pub const SAMPLER_DIMS: &str = "glsl_sampler_dim";
    pub const ACCESS: &str = "gl_access_qualifier";
    pub const ATOMIC_OPS: &str = "nir_atomic_op";
    pub const FORMATS: &str = "pipe_format";
    pub const INTERP_MODES: &str = "glsl_interp_mode";
    pub const MEMORY_SEMANTICS: &str = "nir_memory_semantics";
    pub const SCOPES: &str = "mesa_scope";
    pub const VARYING_SLOTS: &str = "gl_varying_slot";
    pub const FLOAT_CONTROLS: &str = "float_controls";
    pub const FP_MATH_CONTROL: &str = "nir_fp_math_control";

    /// A struct, not an enum: each of its bit fields has its mask as its value.
    pub const IO_SEMANTICS: &str = "nir_io_semantics";

    /// Not an enum of Mesa's: it holds `major`, `minor` and `devel` for [`Tables::get_version`].
    pub const VERSION: &str = "version";

    /// No enum of Mesa's: it holds the size of each of [`Tables::DESCRIPTORS`].
    pub const SIZES: &str = "sizeof";
    pub const DESCRIPTORS: [&str; 4] = [
        "lp_buffer_descriptor",
        "lp_image_descriptor",
        "lp_sampler_descriptor",
        "lvp_image_sampler_descriptor",
    ];

    /// The enums that give operands and indices their meaning, each with its enumerators' prefix.
    pub const ENUMS: &[(&str, &str)] = &[
        (Self::MODES, "nir_var_"),
        (Self::TEX_OPS, "nir_texop_"),
        (Self::TEX_SRCS, "nir_tex_src_"),
        (Self::SAMPLER_DIMS, "GLSL_SAMPLER_DIM_"),
        (Self::FLOAT_CONTROLS, "FLOAT_CONTROLS_"),
        (Self::FP_MATH_CONTROL, "nir_fp_"),
        (Self::ACCESS, "ACCESS_"),
        (Self::INTERP_MODES, "INTERP_MODE_"),
        (Self::VARYING_SLOTS, "VARYING_SLOT_"),
        ("gl_system_value", "SYSTEM_VALUE_"),
        (Self::SCOPES, "SCOPE_"),
        (Self::ATOMIC_OPS, "nir_atomic_op_"),
        ("nir_descriptor_type", "nir_descriptor_type_"),
        (Self::MEMORY_SEMANTICS, "NIR_MEMORY_"),
        ("nir_resource_type", "nir_resource_type_"),
        ("nir_rounding_mode", "nir_rounding_mode_"),
        (Self::FORMATS, "PIPE_FORMAT_"),
    ];

    /// `None` for text, and for a driver or a trace that does not state it.
    pub fn get_version(&self) -> Option<Version> {
        let fields = self.enums.get(Self::VERSION)?;
        Some(Version {
            major: fields.value("major")? as u16,
            minor: fields.value("minor")? as u16,
            is_release: fields.value("devel").is_none_or(|devel| devel == 0),
        })
    }

    /// Whether this driver's validator has the checks of Mesa `version`. If its own version is
    /// unknown, those of 25.0 are assumed unless it predates the register intrinsics of 23.2.
    pub fn has_checks_of(&self, version: Version) -> bool {
        let is_recent = || self.intrinsics.iter().any(|info| info.name == "decl_reg");
        self.get_version().map_or_else(
            || version <= Version::MESA_25_0 && is_recent(),
            |actual| actual >= version,
        )
    }

    /// Empty if the driver has no such enum.
    pub fn enumeration(&self, name: &str) -> &Enum {
        static EMPTY: Enum = Enum(Vec::new());
        self.enums.get(name).unwrap_or(&EMPTY)
    }
}

impl AluInfo {
    /// How many channels of an operand the instruction reads.
    pub fn channels(&self, operand: usize, instr: &Instr) -> usize {
        let own = instr.def.map_or(Shape::default(), |def| def.shape).components;
        let fixed = self.inputs.get(operand).map_or(0, |input| input.size);
        usize::from(if fixed == 0 { own } else { fixed }).min(16)
    }
}

impl IndexInfo {
    /// Fills the slots of an index that a text omits, or spells in a way that the tables lack.
    pub const UNKNOWN: u64 = 1 << 32;

    /// Returns the first two slots as one number, or `None` if the value is unknown.
    pub fn get_value(&self, slots: &[u64]) -> Option<u64> {
        let get_slot = |index: usize| slots.get(index).copied().filter(|&v| v != Self::UNKNOWN);
        let first = usize::from(self.slot);
        Some(get_slot(first)? | if self.slots > 1 { get_slot(first + 1)? << 32 } else { 0 })
    }
}

impl IntrinsicInfo {
    pub fn index(&self, name: &str, slots: &[u64]) -> Option<u64> {
        self.indices.iter().find(|index| index.name == name)?.get_value(slots)
    }

    pub fn slot_count(&self) -> usize {
        self.indices.last().map_or(0, |last| usize::from(last.slot) + usize::from(last.slots))
    }
}

impl Enum {
    pub fn name(&self, value: u64) -> Option<&str> {
        self.0.iter().find(|(_, each)| *each == value).map(|(name, _)| name.as_str())
    }

    pub fn value(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|(each, _)| each == name).map(|&(_, value)| value)
    }
}

impl AluType {
    const SIZE_MASK: u8 = 0x79;

    /// Decodes a `nir_alu_type`, whose bits have been the same since 2016.
    pub fn from_raw(raw: u8) -> Self {
        let base = match raw & !Self::SIZE_MASK {
            2 => BaseType::Int,
            4 => BaseType::Uint,
            6 => BaseType::Bool,
            128 => BaseType::Float,
            _ => BaseType::Invalid,
        };
        Self { base, bits: raw & Self::SIZE_MASK }
    }

    /// Parses `float32` or `uint`. An unknown name gives [`BaseType::Invalid`].
    pub fn from_name(name: &str) -> Self {
        let digits = name.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let base = match &name[..name.len() - digits.len()] {
            "float" => BaseType::Float,
            "int" => BaseType::Int,
            "uint" => BaseType::Uint,
            "bool" => BaseType::Bool,
            _ => BaseType::Invalid,
        };
        Self { base, bits: digits.parse().unwrap_or(0) }
    }

    pub fn raw(self) -> u8 {
        let base = match self.base {
            BaseType::Invalid => 0,
            BaseType::Int => 2,
            BaseType::Uint => 4,
            BaseType::Bool => 6,
            BaseType::Float => 128,
        };
        base | self.bits & Self::SIZE_MASK
    }
}

impl fmt::Display for AluType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.base {
            BaseType::Invalid => "invalid",
            BaseType::Int => "int",
            BaseType::Uint => "uint",
            BaseType::Bool => "bool",
            BaseType::Float => "float",
        })?;
        if self.bits == 0 { Ok(()) } else { write!(f, "{}", self.bits) }
    }
}

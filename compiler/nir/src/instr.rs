//! Instructions and their operands.

use std::fmt;

use crate::{AluType, BlockId, FunctionId, InstrId, Span, TypeId, VarId};

#[derive(Clone, Debug, PartialEq)]
pub struct Instr {
    pub identity: Identity,
    pub def: Option<Def>,
    pub op: Op,
    pub srcs: Span,
    /// A constant's components, or an intrinsic's index slots.
    pub immediates: Span,
}

impl Instr {
    /// Nothing is known of it.
    pub const MISSING: Self = Self {
        identity: Identity(0),
        def: None,
        op: Op::Missing,
        srcs: Span { start: 0, end: 0 },
        immediates: Span { start: 0, end: 0 },
    };
}

/// Stays with an instruction from pass to pass, however Mesa renumbers it. Later instructions
/// get higher identities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Def {
    /// Mesa's own index: the 5 of `%5`.
    pub number: u32,
    pub shape: Shape,
}

impl Def {
    /// Set in the number of a register of old NIR, which we model as a value declared elsewhere.
    pub const REGISTER: u32 = 1 << 31;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub components: u8,
    pub bits: u8,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} x {} bit{}",
            self.components,
            self.bits,
            if self.bits == 1 { "" } else { "s" }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Src {
    pub value: InstrId,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Plain,
    /// An ALU operand's swizzle. Channels that the instruction does not read are zero.
    Swizzle([u8; 16]),
    /// The predecessor that a phi source comes from; `None` if it is no block of this function.
    Phi(Option<BlockId>),
    /// A `nir_tex_src_type`.
    Tex(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Alu {
        opcode: u16,
        flags: AluFlags,
    },
    /// Operands are the parent, then the array index.
    Deref(Deref),
    /// An indirect call's target is its last operand.
    Call {
        callee: Option<FunctionId>,
        indirect: bool,
    },
    Tex(Box<Tex>),
    Intrinsic {
        opcode: u16,
        components: u8,
    },
    Const,
    Jump(Jump),
    Undef,
    Phi,
    /// A kind with no rules of ours, by Mesa's name: `parallel_copy`, `debug_info`, `cmat_call`.
    /// From text, also any opcode that the tables lack.
    Other(Box<str>),
    /// Stands for a value that is used, but that no instruction of the function defines.
    Missing,
}

impl Op {
    /// Starts the name of an [`Op::Other`] that is a jump of an unknown kind.
    pub const JUMP_PREFIX: &str = "jump_";

    pub fn is_unknown_jump(&self) -> bool {
        matches!(self, Op::Other(name) if name.starts_with(Self::JUMP_PREFIX))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AluFlags {
    pub exact: bool,
    pub no_signed_wrap: bool,
    pub no_unsigned_wrap: bool,
    /// The driver's raw `fp_fast_math` or `fp_math_ctrl` bits.
    pub float_controls: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Deref {
    pub kind: DerefKind,
    /// `nir_variable_mode` bits.
    pub modes: u32,
    pub ty: Option<TypeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DerefKind {
    Var(VarId),
    Array,
    ArrayWildcard,
    PtrAsArray,
    Struct(u32),
    Cast { ptr_stride: u32, align_mul: u32, align_offset: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tex {
    /// A `nir_texop`.
    pub opcode: u8,
    /// A `glsl_sampler_dim`.
    pub dim: u8,
    pub dest_type: AluType,
    pub coord_components: u8,
    pub is_array: bool,
    pub is_shadow: bool,
    pub is_new_style_shadow: bool,
    pub is_sparse: bool,
    pub array_is_lowered_cube: bool,
    pub texture_non_uniform: bool,
    pub sampler_non_uniform: bool,
    pub gather_component: u8,
    pub gather_offsets: [i8; 8],
    pub texture_index: u32,
    pub sampler_index: u32,
}

impl Tex {
    pub const DEFAULT_GATHER_OFFSETS: [i8; 8] = [0, 1, 1, 1, 1, 0, 0, 0];

    /// Whether a gather takes other texels than the usual four.
    pub fn has_gather_offsets(&self) -> bool {
        self.gather_offsets != Self::DEFAULT_GATHER_OFFSETS
    }
}

/// A target is `None` if it is no block of this function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Jump {
    Return,
    Halt,
    /// Since Mesa 26.
    Abort,
    Break,
    Continue,
    Goto(Option<BlockId>),
    GotoIf(Option<BlockId>, Option<BlockId>),
}

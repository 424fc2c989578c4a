//! The one model of NIR that the rest of nirscope sees, with its parser, printer, verifier and
//! diff.
//!
//! The model can hold broken IR, since that is what we are here for. It guarantees only that its
//! own indices are in range: whoever builds one from untrusted data calls
//! [`Shader::check_indices`], and everything else indexes freely. Opcodes are the driver's own
//! numbers and mean nothing without its [`Tables`].

#![forbid(unsafe_code)]

pub mod compare;
mod dominance;
mod finding;
mod fingerprint;
mod float_controls;
mod indices;
mod instr;
pub mod parse;
pub mod print;
mod shader;
mod structure;
mod tables;
mod types;
mod values;
mod verify;

pub use dominance::Dominance;
pub use finding::{Finding, Rule, Site};
pub use float_controls::{DenormMode, FloatControls, FloatMode, MathFlags, RoundingMode};
pub use indices::{BlockId, FunctionId, InstrId, OutOfRange, Span, TypeId, VarId};
pub use instr::{
    AluFlags, Def, Deref, DerefKind, Identity, Instr, Jump, Op, Role, Shape, Src, Tex,
};
pub use shader::{Block, Body, Flow, Function, InlineSampler, Metadata, Param, Shader};
pub use shader::{Trust, Variable, VariableFlags, Written};
pub use tables::{AluInfo, AluInput, AluType, BaseType, Enum, IndexInfo, IntrinsicInfo, Tables};
pub use tables::{InvalidTableEntry, Version};
pub use types::{Member, Opaque, Type, TypeKind};
pub use values::{Use, Value};
pub use verify::Verifier;

//! SPIR-V: parsing, reflection, shrinking and the generation of neighbor stages.
//!
//! The modules that we get are often invalid, so this crate takes what it can from a
//! module and never refuses it for breaking a rule.

mod contents;
mod entry;
mod explicit_layout;
mod generate;
mod module;
mod reflect;
mod shrink;
mod source;
mod transform_feedback;

pub use contents::{Contents, ImageType};
pub use entry::{
    FeatureUse, InterfaceError, LimitUse, Member, NumericType, Qualifiers, Reflection, ScalarType,
    Slot, Type, Variable, stage_bit,
};
pub use generate::{GENERATED_ENTRY_POINT, GraphicsStage, MAX_PATCH_SIZE, RayTracingStage};
pub use module::{HEADER_WORDS, Instruction, Module, capabilities, is_kernel, is_spirv, words};
pub use reflect::{Descriptor, DescriptorKind, EntryPoint};
pub use rspirv::spirv::{BuiltIn, Capability, ExecutionMode, ExecutionModel, StorageClass};
pub use shrink::{Shrinker, Shrinking};
pub use source::{COMPILED_SOURCE_NAME, Source};

//! Generates the stages that a shader needs around it to form a valid pipeline.
//!
//! A generated stage reads every output of the stage before it and writes every input of the stage
//! after it. Each value that it writes is distinct and depends on a system value, so a driver that
//! optimizes across stages can neither fold an input nor remove an output.

mod builder;
mod graphics;
mod hash;
mod ray_tracing;

pub use graphics::{GraphicsStage, MAX_PATCH_SIZE};
pub use ray_tracing::RayTracingStage;

/// Marks generated stages in diagnoses and in a driver's dumps.
pub const GENERATED_ENTRY_POINT: &str = "generated_by_nirscope";

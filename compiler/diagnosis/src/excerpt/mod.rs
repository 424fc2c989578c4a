//! Picks the few lines that explain a failure.

pub mod nir;
pub mod spirv;

//! Drivers: finding and building them, pointing a process at one, and asking one to compile.
//!
//! [`Compiler`] loads a driver into the calling process, so only a worker may use it.

mod build_tree;
mod compiler;
mod driconf;
mod driver;
mod environment;
mod loaders;
mod opencl;
mod opengl;
mod pointers;
mod shader_cache;
mod target;
mod vulkan;

pub use build_tree::{BisectBuildTree, rebuild};
pub use compiler::{Compiled, Compiler, Job, Listing, Parameter, Progress, Runner};
pub use driver::Driver;
pub use environment::Environment;
pub use loaders::{LayerlessLoader, library_copies};
pub use nirscope_mesa_build::{self as build, get_cache_directory};
pub use shader_cache::ShaderCache;
pub use target::{Family, Target};

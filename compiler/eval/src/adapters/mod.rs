//! How drivers address a dispatch's resources, before and after they lower them.

pub mod lavapipe;
pub mod rusticl;

use std::sync::Arc;

use nirscope_format::{Compile, Pipeline, Program};
use nirscope_nir::{Shader, VarId};
use rustc_hash::FxHashMap;

use crate::float_mode::FloatRules;
use crate::layout::Layouts;
use crate::objects::{Descriptor, Objects, Robustness, Space, Table};
use crate::{Environment, Result};

#[derive(Clone)]
pub enum ResourceAbi {
    /// A buffer's handle is its index among the resources.
    Indexed,
    Lavapipe(Arc<Pipeline>),
    Rusticl,
}

/// Whether a shader's source has atomic loads or stores. Mesa 25 makes plain ones of them.
#[derive(Clone, Copy, Default)]
pub struct UnmarkedAtomics {
    pub loads: bool,
    pub stores: bool,
}

impl ResourceAbi {
    pub fn new(compile: &Compile) -> Result<Self> {
        match compile {
            Compile::Pipeline(pipeline) => Ok(Self::Lavapipe(Pipeline::clone(pipeline).into())),
            Compile::Program(_) => Ok(Self::Rusticl),
            Compile::Glsl(_) => crate::unsupported("OpenGL's resources"),
        }
    }
}

impl UnmarkedAtomics {
    pub fn find(compile: &Compile) -> Self {
        const OP_ATOMIC_LOAD: u16 = 227;
        const OP_ATOMIC_STORE: u16 = 228;
        let has_operation = |opcode: u16, function: &str| match compile {
            Compile::Pipeline(pipeline) => {
                let mut modules = pipeline.stages.iter().filter_map(|stage| stage.module.as_ref());
                modules.any(|module| has_spirv_opcode(module.bytes(), opcode))
            }
            Compile::Program(program) => any_program(program, &|program| {
                let code = program.code.bytes();
                has_spirv_opcode(code, opcode) || String::from_utf8_lossy(code).contains(function)
            }),
            Compile::Glsl(_) => false,
        };
        Self {
            loads: has_operation(OP_ATOMIC_LOAD, "atomic_load"),
            stores: has_operation(OP_ATOMIC_STORE, "atomic_store"),
        }
    }
}

fn has_spirv_opcode(module: &[u8], opcode: u16) -> bool {
    let words = module.as_chunks::<4>().0;
    let get_word = |index: usize| words.get(index).map(|&word| u32::from_le_bytes(word));
    let starts = std::iter::successors(Some(5), |&start| {
        Some(start + (get_word(start)? >> 16).max(1) as usize)
    });
    get_word(0) == Some(0x0723_0203)
        && starts.filter_map(get_word).any(|word| word as u16 == opcode)
}

fn any_program(program: &Program, predicate: &dyn Fn(&Program) -> bool) -> bool {
    predicate(program) || program.inputs.iter().any(|input| any_program(input, predicate))
}

pub fn get_float_rules(compile: &Compile) -> FloatRules {
    const RELAXING_OPTIONS: [&str; 4] = [
        "-cl-fast-relaxed-math",
        "-cl-finite-math-only",
        "-cl-no-signed-zeros",
        "-cl-unsafe-math-optimizations",
    ];
    let Compile::Program(program) = compile else { return FloatRules::default() };
    let is_relaxed = any_program(program, &|program| {
        program.options.split_whitespace().any(|option| RELAXING_OPTIONS.contains(&option))
    });
    FloatRules {
        preserves_special_values: !is_relaxed,
        rounds_to_nearest: true,
        has_optional_flush: true,
        has_accurate_fp64: !is_relaxed,
    }
}

#[derive(Default)]
pub struct Bindings {
    /// The address of each variable that the API fills, or the key of its descriptor.
    pub variables: FxHashMap<VarId, u64>,
    /// The address of the push constants, or of a kernel's arguments.
    pub input: u64,
}

/// `constant_data` is the address of the shader's own.
pub fn bind(
    environment: &Environment,
    shader: &Shader,
    layouts: &Layouts,
    objects: &mut Objects,
    constant_data: u64,
) -> Result<Bindings> {
    for (position, resource) in environment
        .dispatch
        .resources
        .iter()
        .enumerate()
        .filter(|(_, resource)| resource.address != 0)
    {
        objects.add_addressed(position, resource.address, resource.size);
    }
    match &environment.abi {
        ResourceAbi::Lavapipe(pipeline) => lavapipe::bind(environment, pipeline, shader, objects),
        ResourceAbi::Rusticl => rusticl::bind(environment, shader, layouts, objects, constant_data),
        ResourceAbi::Indexed => {
            for (index, resource) in environment.dispatch.resources.iter().enumerate() {
                let (name, space) = (format!("buffer {index}"), Space::Resource(index));
                let address = objects.add(name, space, 0, resource.size, Robustness::Forbidden);
                let descriptor = Descriptor { address, ..Descriptor::default() };
                objects.descriptors.insert(Table::ConstantBuffers.key(index as u64), descriptor);
            }
            let input = objects
                .add_input("the push constants".into(), &environment.dispatch.push_constants)?;
            Ok(Bindings { input, ..Bindings::default() })
        }
    }
}

/// llvmpipe runs as many invocations at once as its vectors hold words: `llvmpipe (LLVM 15.0.6, 256
/// bits)`.
pub fn subgroup_size(device: &str) -> Option<usize> {
    let bits: usize = device
        .strip_prefix("llvmpipe")?
        .strip_suffix(" bits)")?
        .rsplit(' ')
        .next()?
        .parse()
        .ok()?;
    Some(bits / 32).filter(|size| size.is_power_of_two() && *size <= 32)
}

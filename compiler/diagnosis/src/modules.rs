//! Validates each module for the environment that it was used in.

use std::sync::{Mutex, PoisonError};

use nirscope_format::{Blob, Compile, Device, Key};
use nirscope_spirv::Module;
use nirscope_spirv_tools::{Environment, Listing, Relaxations, Verdict, validate};
use rustc_hash::FxHashMap;

use crate::{Case, SpirvSummary};

const NEWEST_VULKAN: u32 = 4;

#[derive(Clone)]
pub struct CheckedModule {
    pub words: Vec<u32>,
    pub entry_point: Option<String>,
    pub environment: Environment,
    pub verdict: Verdict,
    /// The driver made it from source.
    pub generated: bool,
    /// Among those of its compile.
    pub position: usize,
    /// As Mesa names it: `FRAGMENT`. Empty if that is not known.
    pub stage: &'static str,
}

/// In the order of Vulkan's bits.
const STAGES: [&str; 14] = [
    "VERTEX",
    "TESS_CTRL",
    "TESS_EVAL",
    "GEOMETRY",
    "FRAGMENT",
    "COMPUTE",
    "TASK",
    "MESH",
    "RAYGEN",
    "ANY_HIT",
    "CLOSEST_HIT",
    "MISS",
    "INTERSECTION",
    "CALLABLE",
];

/// Many pipelines share a module, and each is validated once.
#[derive(Default)]
pub struct ModuleChecker(Mutex<FxHashMap<(Key, Environment), Verdict>>);

impl ModuleChecker {
    pub fn check(&self, compile: &Compile) -> Vec<CheckedModule> {
        let pipeline =
            if let Compile::Pipeline(pipeline) = compile { Some(pipeline) } else { None };
        let environment =
            pipeline.map_or(Environment::Universal, |own| vulkan_environment(&own.device));
        let stages = Vec::from_iter(
            pipeline
                .into_iter()
                .flat_map(|own| own.all_stages())
                .filter(|own| own.module.is_some()),
        );
        let check = |(position, (module, entry_point)): (usize, (&Blob, Option<&str>))| {
            let words = nirscope_spirv::words(module.bytes());
            let verdicts = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let known = verdicts().get(&(module.key(), environment)).cloned();
            let verdict =
                known.unwrap_or_else(|| validate_input(&Module::new(&words), environment));
            verdicts().insert((module.key(), environment), verdict.clone());
            CheckedModule {
                words,
                entry_point: entry_point.map(Into::into),
                environment,
                verdict,
                generated: pipeline.is_some_and(|own| own.device.is_zinks),
                position,
                stage: stages
                    .get(position)
                    .and_then(|own| STAGES.get(own.stage.trailing_zeros() as usize))
                    .unwrap_or(&""),
            }
        };
        compile.modules().into_iter().enumerate().map(check).collect()
    }
}

/// Adds a rule of Vulkan's that the validator lacks and that Mesa asserts.
fn validate_input(module: &Module, environment: Environment) -> Verdict {
    match (validate(module, environment), module.find_narrow_captured_output()) {
        (Verdict::Valid, Some(offset)) => Verdict::Invalid {
            message:
                "[VUID-StandaloneSpirv-Offset-04692] An output with an Offset decoration must \
                      have components of 32 or 64 bits"
                    .into(),
            offset: Some(offset),
            depends_on_version: false,
        },
        (verdict, _) => verdict,
    }
}

/// The module that the driver made from the application's source, if it got that far.
pub(crate) fn generated(case: &Case) -> Option<CheckedModule> {
    let Compile::Program(program) = case.compile? else { return None };
    let stopped = case.stop.and_then(|stop| Some(stop.translator.as_ref()?.words.clone()));
    let words = stopped
        .or(case.translated.map(nirscope_spirv::words))
        .filter(|_| program.parts().iter().all(|part| !part.is_il()))?;
    let verdict = validate(&Module::new(&words), Environment::Universal);
    Some(CheckedModule {
        words,
        entry_point: None,
        environment: Environment::Universal,
        verdict,
        generated: true,
        position: 0,
        stage: "",
    })
}

/// Where the input does not say what was enabled, the module gets the benefit of the doubt.
pub(crate) fn vulkan_environment(device: &Device) -> Environment {
    let feature = |name| !device.complete || device.has_feature(name);
    let extension = |name| !device.complete || device.has_extension(name);
    let relaxations = Relaxations {
        spirv_1_4: extension("VK_KHR_spirv_1_4"),
        relaxed_block_layout: extension("VK_KHR_relaxed_block_layout"),
        uniform_buffer_standard_layout: feature("uniformBufferStandardLayout"),
        scalar_block_layout: feature("scalarBlockLayout"),
        workgroup_scalar_block_layout: feature("workgroupMemoryExplicitLayoutScalarBlockLayout"),
        local_size_id: feature("maintenance4"),
        offset_texture_operand: feature("maintenance8"),
        any_size_bitwise: feature("maintenance9"),
    };
    let minor =
        if device.api_version == 0 { NEWEST_VULKAN } else { device.api_version >> 12 & 0x3ff };
    Environment::Vulkan { minor, relaxations }
}

impl CheckedModule {
    /// Why the validator could not judge it, if it could not.
    pub fn unchecked(&self) -> Option<&str> {
        if let Verdict::Unchecked(reason) = &self.verdict { Some(reason) } else { None }
    }

    pub(crate) fn version(&self) -> String {
        let (major, minor) = Module::new(&self.words[..self.words.len().min(2)]).version();
        format!("{major}.{minor}")
    }

    pub(crate) fn producer(&self) -> Option<String> {
        Listing::new(&Module::new(self.words.get(..5)?)).generator
    }

    pub(crate) fn summary(&self, offset: Option<usize>) -> SpirvSummary {
        let verdict = match self.verdict {
            Verdict::Valid => "valid",
            Verdict::Invalid { .. } => "invalid",
            Verdict::Unchecked(_) => "unchecked",
        };
        let instruction = offset.and_then(|offset| {
            let mut listing = Listing::new(&Module::new(&self.words));
            Some(listing.instructions.swap_remove(listing.position(offset)?).text)
        });
        SpirvSummary {
            position: self.position,
            verdict: verdict.into(),
            version: self.version(),
            environment: self.environment.to_string(),
            offset,
            instruction,
        }
    }
}

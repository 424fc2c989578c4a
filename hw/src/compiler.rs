//! Hands recorded compiles to the driver that this process has loaded.

use nirscope_format::{Compile, Dispatch, DriverInfo, Glsl, Need, Pipeline};
use serde::{Deserialize, Serialize};

use crate::{opencl, opengl, vulkan};

pub struct Job<'a> {
    pub compile: &'a Compile,
    /// The input is bare shaders, and the pipeline's other stages and its state are generated.
    pub has_generated_state: bool,
    /// Why they could not be generated. The compile is then skipped.
    pub generation_error: Option<&'a str>,
    pub needs: &'a [Need],
    /// Ask for its machine code.
    pub lists: bool,
    /// A folder for files that the driver must read.
    pub scratch: &'a std::path::Path,
    /// Also make a driver that compiles at the first launch run its back end.
    pub reach_backend: bool,
    /// False on a shim.
    pub executes: bool,
    /// Makes up a dispatch of no workgroups, to reach the back end.
    pub idle: &'a dyn Fn(&Pipeline) -> Option<Dispatch>,
}

/// What a compile tells whoever is watching for a hang or a crash.
pub trait Progress {
    fn driver(&mut self, driver: &DriverInfo);
    /// A driver call that is no part of the compile is about to be made.
    fn preparing(&mut self);
    /// Makes a driver call that is part of it.
    fn compiling<T>(&mut self, work: impl FnOnce() -> T) -> T;
    /// The compile has been accepted, and its dispatches can be run.
    fn built(&mut self, runner: &mut dyn Runner);
    /// A kernel is about to be launched on zeros, only so that the back end runs.
    fn improvising(&mut self);
    fn listed(&mut self, listing: Listing);
}

/// A pipeline or a program that has been built.
pub trait Runner {
    /// Takes each resource's contents, and returns what the dispatch leaves in each. Those that have
    /// an address lie elsewhere than in the run before, so that what depends on one is seen to vary.
    fn run(
        &mut self,
        dispatch: &Dispatch,
        contents: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Compiled>;

    /// For as far as the driver tells.
    fn parameters(&self, _kernel: &str) -> Vec<Parameter> {
        Vec::new()
    }
}

/// What a driver tells of a pipeline's machine code.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    /// All of it: each shader's statistics, and each form that its back end gave it.
    pub text: String,
    /// Only the last of those forms.
    pub assembly: String,
    /// Summed over its shaders.
    pub statistics: std::collections::BTreeMap<String, f64>,
}

/// Of an OpenCL kernel.
#[derive(Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub type_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Compiled {
    Accepted {
        /// How what was compiled differs from what was recorded, if it does.
        state_unchecked: Option<String>,
        /// Why the back end did not run, if it did not.
        backend_unchecked: Option<String>,
    },
    Refused {
        call: String,
        error: String,
        log: String,
    },
    Skipped(String),
}

#[derive(Default)]
pub struct Compiler {
    vulkan: Option<Result<vulkan::Vulkan, String>>,
    opencl: Option<Result<opencl::OpenCl, String>>,
    opengl: Option<Result<opengl::OpenGl, String>>,
}

impl Compiled {
    /// Just as it was recorded.
    pub fn accepted(backend_unchecked: Option<String>) -> Self {
        Self::Accepted { state_unchecked: None, backend_unchecked }
    }
}

impl Compiler {
    /// Why no driver can replay a compile, if none can.
    pub fn unsupported(compile: &Compile) -> Option<String> {
        match compile {
            Compile::Pipeline(pipeline) => {
                let is_lost = pipeline.all_stages().any(|stage| stage.module.is_none());
                is_lost.then(|| {
                    "its code is not recorded; the application gave only an identifier or a binary"
                        .into()
                })
            }
            Compile::Program(program) => program.parts().into_iter().find_map(opencl::unsupported),
            Compile::Glsl(glsl) => {
                let is_lost = glsl.shaders.iter().any(|(_, source)| source.bytes().is_empty());
                is_lost
                    .then(|| "a shader of it has no GLSL; it may have been given as SPIR-V".into())
            }
        }
    }

    pub fn compile(&mut self, job: &Job, progress: &mut impl Progress) -> Compiled {
        if let Some(reason) = Self::unsupported(job.compile) {
            return Compiled::Skipped(reason);
        }
        let compiled = match job.compile {
            Compile::Pipeline(pipeline) => {
                self.vulkan(progress).and_then(|vulkan| vulkan.compile(pipeline, job, progress))
            }
            Compile::Program(program) => {
                self.opencl(progress).map(|opencl| opencl.compile(program, job, progress))
            }
            Compile::Glsl(glsl) => {
                self.opengl(glsl, progress).and_then(|opengl| opengl.compile(glsl, job, progress))
            }
        };
        compiled.unwrap_or_else(Compiled::Skipped)
    }

    /// Does what need be done only once for compiles like this one. If that fails, the compile will
    /// say why.
    pub fn prepare(&mut self, compile: &Compile, progress: &mut impl Progress) {
        match compile {
            Compile::Pipeline(pipeline) => {
                _ = self.vulkan(progress).and_then(|vulkan| vulkan.device(pipeline, progress))
            }
            Compile::Program(program) => {
                _ = self.opencl(progress).map(|opencl| opencl.prepare(program, progress))
            }
            Compile::Glsl(glsl) => {
                _ = self.opengl(glsl, progress).and_then(|opengl| opengl.enter(glsl, progress))
            }
        }
    }

    fn vulkan(&mut self, progress: &mut impl Progress) -> Result<&mut vulkan::Vulkan, String> {
        self.vulkan
            .get_or_insert_with(|| vulkan::Vulkan::load(progress))
            .as_mut()
            .map_err(|why| why.clone())
    }

    fn opengl(
        &mut self,
        glsl: &Glsl,
        progress: &mut impl Progress,
    ) -> Result<&mut opengl::OpenGl, String> {
        self.opengl
            .get_or_insert_with(|| opengl::OpenGl::load(&glsl.executable, progress))
            .as_mut()
            .map_err(|why| why.clone())
    }

    fn opencl(&mut self, progress: &mut impl Progress) -> Result<&mut opencl::OpenCl, String> {
        self.opencl
            .get_or_insert_with(|| opencl::OpenCl::load(progress))
            .as_mut()
            .map_err(|why| why.clone())
    }

    /// Starts the OpenCL driver and no more.
    pub fn load_opencl(progress: &mut impl Progress) -> Result<(), String> {
        opencl::OpenCl::load(progress).map(drop)
    }
}

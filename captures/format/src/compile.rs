//! What an application asked a driver to compile. Numbers are the API's own.

use std::sync::Arc;

use crate::{Blob, Glsl, Key};

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant)]
pub enum Compile {
    Pipeline(Pipeline),
    Program(Program),
    Glsl(Glsl),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Api {
    Vulkan,
    OpenCl,
    OpenGl,
}

/// The command that a capture was recorded from, for people to read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub command: Vec<String>,
    /// `NAME=value`, for the variables that steer Mesa.
    pub environment: Vec<String>,
    /// Why OpenCL calls could not have been recorded, if that is so.
    pub opencl_unseen: Option<String>,
}

/// A driver as it describes itself. Empty for an input that no driver has seen.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct DriverInfo {
    pub name: String,
    pub version: String,
    pub device: String,
}

/// What the driver returned.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub compile: Key,
    /// A `VkResult` or a `cl_int`: negative for an error.
    pub code: i32,
    pub log: String,
    /// Of an OpenCL binary that the application then took.
    pub binary: Option<Key>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pipeline {
    pub kind: PipelineKind,
    pub device: Arc<Device>,
    pub flags: u32,
    pub chain: Vec<Structure>,
    pub stages: Vec<Stage>,
    pub layout: Layout,
    /// The rest of a graphics or ray tracing create info. A bare shader has none.
    pub state: Option<Structure>,
    /// Its create info, then that one's chain.
    pub render_pass: Vec<Structure>,
    pub libraries: Vec<Pipeline>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PipelineKind {
    #[default]
    Compute,
    Graphics,
    ShaderObject,
    RayTracing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub driver: DriverInfo,
    /// The lower of what the application asked for and what the device offered.
    pub api_version: u32,
    pub extensions: Vec<String>,
    pub features: Vec<Structure>,
    /// False if features and extensions other than these may have been enabled.
    pub complete: bool,
    /// Mesa made the modules itself, from the application's GLSL.
    pub is_zinks: bool,
    pub application: ApplicationInfo,
    /// The recording device's `subgroupSize`, if it is known.
    pub subgroup_size: Option<u32>,
}

/// What driconf matches on. A name that is unknown is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ApplicationInfo {
    pub name: String,
    pub version: u32,
    pub engine_name: String,
    pub engine_version: u32,
    /// A value for `MESA_DRICONF_EXECUTABLE_OVERRIDE`.
    pub executable: String,
}

/// A structure of the Vulkan registry. Absent members are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Structure {
    pub s_type: u32,
    pub fields: Vec<Field>,
    /// The application passed it, but we could not read it.
    pub unrecorded: bool,
    /// Those that it holds or points to, in order.
    pub children: Vec<Structure>,
    /// In a child: the parent's member that it is under, `pNext` for a chain.
    pub member: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// One for a scalar, and any number for an array.
    pub values: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    pub stage: u32,
    pub flags: u32,
    pub chain: Vec<Structure>,
    /// `None` if the application named the module by an identifier.
    pub module: Option<Blob>,
    pub entry_point: String,
    pub constants: Vec<Constant>,
    /// Of a shader object.
    pub next_stages: u32,
}

/// A specialization constant.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    pub id: u32,
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub flags: u32,
    pub sets: Vec<SetLayout>,
    pub push_constants: Vec<PushConstantRange>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetLayout {
    pub flags: u32,
    pub chain: Vec<Structure>,
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Binding {
    pub binding: u32,
    pub descriptor_type: u32,
    pub count: u32,
    pub stages: u32,
    /// Immutable samplers: each a `VkSamplerCreateInfo`, then its chain.
    pub samplers: Vec<Vec<Structure>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PushConstantRange {
    pub stages: u32,
    pub offset: u32,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub kind: ProgramKind,
    pub driver: DriverInfo,
    pub code: Blob,
    pub options: String,
    pub constants: Vec<Constant>,
    /// By the names that they are included under.
    pub headers: Vec<(String, Blob)>,
    /// Of a link.
    pub inputs: Vec<Program>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramKind {
    Source,
    Il,
    /// One that we did not see built. Its code is only the binary's key.
    Binary,
    /// Source or IL given to `clCompileProgram`.
    Object,
    /// It has inputs, and no code.
    Link,
}

/// The first bytes of a SPIR-V module.
const SPIRV_MAGIC: [u8; 4] = 0x0723_0203u32.to_le_bytes();

impl DriverInfo {
    /// From a device's name, `llvmpipe (LLVM 15.0.6, 256 bits)`, and a version, `Mesa 25.0.7
    /// (LLVM)`.
    pub fn new(device: &str, version: &str) -> Self {
        let first_part = |text: &str| text.split(" (").next().unwrap_or(text).to_owned();
        Self {
            name: first_part(device),
            version: first_part(version.trim_start_matches("Mesa ")),
            device: device.into(),
        }
    }

    /// It runs its last passes and its back end only when a shader is first dispatched or drawn
    /// with.
    pub fn compiles_at_first_use(&self) -> bool {
        self.name == "llvmpipe"
    }
}

impl Compile {
    pub fn driver(&self) -> &DriverInfo {
        match self {
            Compile::Pipeline(pipeline) => &pipeline.device.driver,
            Compile::Program(program) => &program.driver,
            Compile::Glsl(glsl) => &glsl.driver,
        }
    }

    pub fn api(&self) -> Api {
        match self {
            Compile::Pipeline(_) => Api::Vulkan,
            Compile::Program(_) => Api::OpenCl,
            Compile::Glsl(_) => Api::OpenGl,
        }
    }

    pub fn call(&self) -> &'static str {
        match self {
            Compile::Pipeline(pipeline) => pipeline.kind.call(),
            Compile::Program(program) => program.kind.call(),
            Compile::Glsl(glsl) if glsl.links => "glLinkProgram",
            Compile::Glsl(_) => "glCompileShader",
        }
    }

    /// Of all its code, in bytes.
    pub fn size(&self) -> usize {
        let code = match self {
            Compile::Pipeline(_) => {
                Vec::from_iter(self.modules().into_iter().map(|(module, _)| module))
            }
            Compile::Program(program) => {
                program.parts().into_iter().map(|part| &part.code).collect()
            }
            Compile::Glsl(glsl) => glsl.shaders.iter().map(|(_, source)| source).collect(),
        };
        code.iter().map(|blob| blob.bytes().len()).sum()
    }

    /// The SPIR-V that the application handed over, with each module's entry point if it has one.
    pub fn modules(&self) -> Vec<(&Blob, Option<&str>)> {
        match self {
            Compile::Pipeline(pipeline) => (pipeline.all_stages())
                .filter_map(|stage| {
                    Some((stage.module.as_ref()?, Some(stage.entry_point.as_str())))
                })
                .collect(),
            Compile::Program(program) => program
                .parts()
                .into_iter()
                .filter(|part| part.is_il())
                .map(|part| (&part.code, None))
                .collect(),
            Compile::Glsl(_) => Vec::new(),
        }
    }

    /// Its OpenCL C or GLSL.
    pub fn sources_mut(&mut self) -> Vec<&mut Blob> {
        fn of_program(own: &mut Program) -> Vec<&mut Blob> {
            let source = own.is_source().then_some(&mut own.code);
            source.into_iter().chain(own.inputs.iter_mut().flat_map(of_program)).collect()
        }
        match self {
            Compile::Pipeline(_) => Vec::new(),
            Compile::Program(program) => of_program(program),
            Compile::Glsl(glsl) => glsl.shaders.iter_mut().map(|(_, source)| source).collect(),
        }
    }

    /// In the order of [`Compile::modules`].
    pub fn modules_mut(&mut self) -> Vec<&mut Blob> {
        fn of_pipeline(own: &mut Pipeline) -> Vec<&mut Blob> {
            let modules = own.stages.iter_mut().filter_map(|stage| stage.module.as_mut());
            modules.chain(own.libraries.iter_mut().flat_map(of_pipeline)).collect()
        }
        fn of_program(own: &mut Program) -> Vec<&mut Blob> {
            let module = own.is_il().then_some(&mut own.code);
            module.into_iter().chain(own.inputs.iter_mut().flat_map(of_program)).collect()
        }
        match self {
            Compile::Pipeline(pipeline) => of_pipeline(pipeline),
            Compile::Program(program) => of_program(program),
            Compile::Glsl(_) => Vec::new(),
        }
    }
}

impl PipelineKind {
    pub fn call(self) -> &'static str {
        match self {
            PipelineKind::Compute => "vkCreateComputePipelines",
            PipelineKind::Graphics => "vkCreateGraphicsPipelines",
            PipelineKind::ShaderObject => "vkCreateShadersEXT",
            PipelineKind::RayTracing => "vkCreateRayTracingPipelinesKHR",
        }
    }
}

impl Program {
    pub fn new(kind: ProgramKind, code: Blob, options: String) -> Self {
        Self {
            kind,
            driver: DriverInfo::default(),
            code,
            options,
            constants: Vec::new(),
            headers: Vec::new(),
            inputs: Vec::new(),
        }
    }

    /// PoCL takes no quotes, so they are there only if they have to be.
    pub fn include_option(folder: &std::path::Path) -> String {
        let folder = folder.display().to_string();
        if folder.contains(char::is_whitespace) {
            format!("-I \"{folder}\"")
        } else {
            format!("-I {folder}")
        }
    }

    pub fn is_il(&self) -> bool {
        self.kind == ProgramKind::Il
            || self.kind == ProgramKind::Object && self.code.bytes().starts_with(&SPIRV_MAGIC)
    }

    pub fn is_source(&self) -> bool {
        matches!(self.kind, ProgramKind::Source | ProgramKind::Object) && !self.is_il()
    }

    /// Itself, and then all that is linked into it.
    pub fn parts(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.inputs.iter().flat_map(Self::parts)).collect()
    }
}

impl ProgramKind {
    pub fn call(self) -> &'static str {
        match self {
            ProgramKind::Source | ProgramKind::Il | ProgramKind::Binary => "clBuildProgram",
            ProgramKind::Object => "clCompileProgram",
            ProgramKind::Link => "clLinkProgram",
        }
    }
}

impl Pipeline {
    /// Itself, and then the libraries that it is linked from.
    pub fn parts(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.libraries.iter().flat_map(Self::parts)).collect()
    }

    pub fn all_stages(&self) -> impl Iterator<Item = &Stage> {
        self.parts().into_iter().flat_map(|part| &part.stages)
    }

    /// All that it was made with, apart from the device's.
    pub fn structures(&self) -> impl Iterator<Item = &Structure> {
        self.parts().into_iter().flat_map(|own| {
            let sets = &own.layout.sets;
            let samplers =
                sets.iter().flat_map(|set| &set.bindings).flat_map(|binding| &binding.samplers);
            let chains = [&own.chain, &own.render_pass]
                .into_iter()
                .chain(own.stages.iter().map(|stage| &stage.chain));
            chains
                .chain(sets.iter().map(|set| &set.chain))
                .chain(samplers)
                .flatten()
                .chain(&own.state)
                .flat_map(Structure::tree)
        })
    }

    /// The types of the structures that the application passed and we could not record.
    pub fn unrecorded(&self) -> Vec<u32> {
        self.structures()
            .filter(|structure| structure.unrecorded)
            .map(|structure| structure.s_type)
            .collect()
    }

    pub fn is_library(&self) -> bool {
        const LIBRARY: u64 = 0x800;
        const WIDE_FLAGS: u32 = 1_000_470_005;
        let wide = self
            .chain
            .iter()
            .find(|link| link.s_type == WIDE_FLAGS)
            .map(|link| link.scalar("flags"));
        self.kind != PipelineKind::ShaderObject && wide.unwrap_or(self.flags.into()) & LIBRARY != 0
    }

    pub fn is_compute(&self) -> bool {
        matches!(self.stages.as_slice(), [Stage { stage: 0x20, .. }])
    }
}

impl Device {
    pub fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|structure| structure.scalar(name) != 0)
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions.iter().any(|extension| extension == name)
    }
}

impl Structure {
    pub fn new(s_type: u32, scalars: &[(&str, u64)]) -> Self {
        let fields =
            scalars.iter().map(|&(name, value)| Field { name: name.into(), values: vec![value] });
        Self { s_type, fields: fields.collect(), ..Self::default() }
    }

    pub fn under<'a>(&'a self, member: &'a str) -> impl Iterator<Item = &'a Self> + Clone {
        self.children.iter().filter(move |child| child.member == member)
    }

    /// Itself, and all that is under it.
    pub fn tree(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children.iter().flat_map(Self::tree)).collect()
    }

    pub fn values(&self, name: &str) -> &[u64] {
        self.fields.iter().find(|field| field.name == name).map_or(&[], |field| &field.values)
    }

    pub fn scalar(&self, name: &str) -> u64 {
        self.values(name).first().copied().unwrap_or(0)
    }
}

//! A bare shader or kernel, with the layout that it asks for.

use std::path::Path;
use std::sync::Arc;

use nirscope_format::{Binding, Blob, Compile, Layout, Pipeline, Program, ProgramKind};
use nirscope_format::{PushConstantRange, SetLayout, Source, Stage, Structure};
use nirscope_spirv::{Capability, Descriptor, EntryPoint, ExecutionModel, Module};
use nirscope_vulkan::{PIPELINE_HEAP_FLAG, registry};

use crate::script::Script;
use crate::{Assembly, Error, Input, Item, amber, complete, glsl, piglit, seeds, shader_test};

pub const COMPUTE_STAGE: u32 = 0x20;
pub const MAX_SETS: u32 = 64;

/// The replayer cuts this down to what the device offers.
const ALL_PUSH_CONSTANTS: u32 = 4096;

pub fn read(path: &Path, bytes: &[u8]) -> Result<Input, Error> {
    let unusable = |why: &str| Err(Error::Unusable(why.into()));
    if nirscope_spirv::is_spirv(bytes) {
        return match bytes.len() {
            ..24 => unusable("this SPIR-V is cut off before its first instruction"),
            length if !length.is_multiple_of(4) => {
                unusable("this SPIR-V is cut off in the middle of a word")
            }
            _ => from_spirv(&nirscope_spirv::words(bytes), None),
        };
    }

    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    let lines = nirscope_spirv_tools::instruction_lines(&text);
    let has_line = |start: &str| text.lines().any(|line| line.trim_start().starts_with(start));
    if text.trim().is_empty() {
        unusable("it is empty")
    } else if text.contains('\0') {
        unusable(UNKNOWN)
    } else if amber::is_script(&text) || extension == "amber" {
        amber::read(path, &text)
    } else if extension == "shader_test" || shader_test::is_test(&text) {
        shader_test::read(&text)
    } else if let Some(lines) = piglit::description(&text) {
        piglit::read(path, &text, lines)
    } else if has_line("OpCapability") || has_line("OpMemoryModel") {
        let words = nirscope_spirv_tools::assemble(&text).map_err(Error::Unusable)?;
        let lines = lines.into_iter().map(|(number, line)| (number, line.to_owned())).collect();
        let assembly = Assembly { file: path.display().to_string(), lines };
        let matches = assembly.lines.len() == Module::new(&words).instructions.len();
        from_spirv(&words, matches.then(|| Arc::new(assembly)))
    } else if has_line("#version") {
        from_spirv(&glsl::compile(path, &text, "vulkan1.2")?, None)
    } else if extension == "cl" || declares_kernel(&text) {
        Ok(Input { items: vec![Item::new(source_program(path, &text, ""))], ..Input::default() })
    } else {
        unusable(UNKNOWN)
    }
}

const UNKNOWN: &str = "it is not a capture, a Fossilize archive, SPIR-V, GLSL with a #version, \
                       OpenCL C, a shader test or an Amber script";

fn declares_kernel(text: &str) -> bool {
    let words: Vec<&str> = text
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    words.windows(2).any(|pair| {
        matches!(
            pair,
            ["kernel" | "__kernel", "void" | "__attribute__"] | ["void", "kernel" | "__kernel"]
        )
    })
}

pub fn source_program(path: &Path, source: &str, options: &str) -> Compile {
    let include = std::path::absolute(path)
        .ok()
        .filter(|_| source.contains("include"))
        .and_then(|path| Some(Program::include_option(path.parent()?)));
    program(
        ProgramKind::Source,
        source.as_bytes(),
        format!("{options} {}", include.unwrap_or_default()).trim().into(),
    )
}

fn program(kind: ProgramKind, code: &[u8], options: String) -> Compile {
    Compile::Program(Program::new(kind, Blob::new(code), options))
}

/// A compile for each entry point, or one for all of an OpenCL module.
fn from_spirv(words: &[u32], assembly: Option<Arc<Assembly>>) -> Result<Input, Error> {
    let module = Module::new(words);
    let code = Blob::new(bytemuck::cast_slice(words));
    let mut entry_points: Vec<_> = module.entry_points().into_iter().map(Some).collect();
    if entry_points.is_empty() {
        entry_points.push(None);
    }
    let compiles = if nirscope_spirv::is_kernel(words) {
        vec![program(ProgramKind::Il, code.bytes(), String::new())]
    } else {
        entry_points
            .iter()
            .map(|entry_point| pipeline(&module, &code, entry_point.as_ref()))
            .collect()
    };
    let mut script = Script::new();
    for (compile, entry_point) in compiles.iter().zip(&entry_points) {
        let key = script.compile(compile)?;
        if let Some(entry_point) =
            entry_point.as_ref().filter(|own| own.model == Some(ExecutionModel::GLCompute))
        {
            script.dispatch(
                seeds::dispatch(&module, entry_point, key),
                Source::Seeds,
                Vec::new(),
            )?;
        }
    }
    let mut input = script.finish()?;
    input.items.iter_mut().for_each(|item| item.assembly.clone_from(&assembly));
    Ok(input)
}

fn pipeline(module: &Module, code: &Blob, entry_point: Option<&EntryPoint>) -> Compile {
    let model = entry_point.and_then(|it| it.model).unwrap_or(ExecutionModel::GLCompute);
    let (stage, kind) = (nirscope_spirv::stage_bit(model), complete::get_pipeline_kind(model));
    let mut layout = Layout::default();
    let mut descriptors =
        entry_point.map_or(Vec::new(), |entry_point| module.descriptors(entry_point));
    descriptors.retain(|descriptor| descriptor.set < MAX_SETS);
    // Variables may share a binding. Those in use come first, and decide its type.
    descriptors.sort_by_key(|descriptor| (descriptor.set, descriptor.binding, !descriptor.used));
    for aliases in descriptors.chunk_by(|a, b| (a.set, a.binding) == (b.set, b.binding)) {
        let Descriptor { set, binding, kind, count, .. } = aliases[0];
        let used = aliases.iter().filter(|alias| alias.used);
        let kind = used.clone().fold(kind, |kind, alias| kind.merge(alias.kind).unwrap_or(kind));
        layout.sets.resize(set as usize + 1, SetLayout::default());
        layout.sets[set as usize].bindings.push(Binding {
            binding,
            descriptor_type: kind as u32,
            count: used.map(|alias| alias.count).fold(count, u32::max),
            stages: stage,
            samplers: Vec::new(),
        });
    }
    if module.has_push_constants() {
        layout.push_constants.push(PushConstantRange {
            stages: stage,
            offset: 0,
            size: ALL_PUSH_CONSTANTS,
        });
    }
    let entry_point = entry_point.map_or("main", |entry_point| &entry_point.name).into();
    let mut pipeline = Pipeline {
        kind,
        stages: vec![Stage { stage, module: Some(code.clone()), entry_point, ..Stage::default() }],
        layout,
        ..Pipeline::default()
    };
    if module.declared_capabilities().any(|it| it == Capability::DescriptorHeapEXT) {
        replace_layout_with_heap(&mut pipeline);
    }
    Compile::Pipeline(pipeline)
}

/// Maps every binding to the start of the heap, which suffices for a compile.
fn replace_layout_with_heap(pipeline: &mut Pipeline) {
    const ALL_RESOURCE_TYPES: u64 = 0x7fff_ffff;
    let sets = (0..).zip(std::mem::take(&mut pipeline.layout).sets);
    let bindings = sets.flat_map(|(set, layout)| {
        layout.bindings.into_iter().map(move |binding| (set, binding.binding.into()))
    });
    let create_mapping = |(set, binding)| Structure {
        member: "pMappings".into(),
        ..Structure::new(
            registry::VkDescriptorSetAndBindingMappingEXT.s_type,
            &[
                ("descriptorSet", set),
                ("firstBinding", binding),
                ("bindingCount", 1),
                ("resourceMask", ALL_RESOURCE_TYPES),
            ],
        )
    };
    pipeline.stages[0].chain.push(Structure {
        children: bindings.map(create_mapping).collect(),
        ..Structure::new(registry::VkShaderDescriptorSetAndBindingMappingInfoEXT.s_type, &[])
    });
    let flags = [("flags", PIPELINE_HEAP_FLAG)];
    pipeline.chain.push(Structure::new(registry::VkPipelineCreateFlags2CreateInfo.s_type, &flags));
}

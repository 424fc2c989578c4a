//! The records of a capture.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use capnp::struct_list;
use rustc_hash::FxHashMap;

use super::{
    Message, bytes, each, fill, key, message, optional_key, optional_text, set_texts, text, texts,
};
use crate::capture_capnp as schema;
use crate::{
    Api, Binding, Blob, Compile, Constant, Device, DriverInfo, Field, Key, Layout, Outcome,
    Pipeline,
};
use crate::{ApplicationInfo, Stage, Structure};
use crate::{PipelineKind, Program, ProgramKind, PushConstantRange, Result, Run, SetLayout};

pub(super) type Load<'a> = &'a dyn Fn(Key) -> Result<Blob>;

pub fn encode_run(run: &Run) -> Vec<u8> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::run::Builder>();
    run.opencl_unseen.iter().for_each(|why| out.set_opencl_unseen(why));
    set_texts(
        out.reborrow().init_command(run.command.len() as u32),
        run.command.iter().map(|s| &**s),
    );
    set_texts(
        out.init_environment(run.environment.len() as u32),
        run.environment.iter().map(|s| &**s),
    );
    bytes(&message)
}

pub fn decode_run(payload: &[u8]) -> Result<Run> {
    let message = message(payload)?;
    let run = message.get_root::<schema::run::Reader>()?;
    Ok(Run {
        command: texts(run.get_command())?,
        environment: texts(run.get_environment())?,
        opencl_unseen: optional_text(run.get_opencl_unseen())?,
    })
}

pub fn encode_exit(wait_status: i32) -> Vec<u8> {
    let mut message = Message::new_default();
    message.init_root::<schema::exit::Builder>().set_wait_status(wait_status);
    bytes(&message)
}

pub fn encode_outcome(outcome: &Outcome) -> Vec<u8> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::outcome::Builder>();
    out.set_compile(&outcome.compile.0);
    out.set_code(outcome.code);
    out.set_log(&outcome.log);
    outcome.binary.iter().for_each(|binary| out.set_binary(&binary.0));
    bytes(&message)
}

pub fn decode_outcome(payload: &[u8]) -> Result<Outcome> {
    let message = message(payload)?;
    let outcome = message.get_root::<schema::outcome::Reader>()?;
    Ok(Outcome {
        compile: key(outcome.get_compile())?,
        code: outcome.get_code(),
        log: text(outcome.get_log())?,
        binary: optional_key(outcome.get_binary())?,
    })
}

/// The payload, and the blobs that it refers to.
pub fn encode_compile(compile: &Compile) -> Result<(Vec<u8>, Vec<Blob>)> {
    let mut message = Message::new_default();
    let out = message.init_root::<schema::compile::Builder>();
    let blobs = match compile {
        Compile::Pipeline(pipeline) => write_pipeline(out.init_vulkan(), pipeline)?,
        Compile::Program(program) => write_program(out.init_opencl(), program),
        Compile::Glsl(glsl) => super::glsl::write(out.init_opengl(), glsl),
    };
    Ok((bytes(&message), blobs))
}

pub fn decode_compile(payload: &[u8], load: Load) -> Result<Compile> {
    // Many stages may name one module, and must not each unpack it.
    let loaded = RefCell::new(FxHashMap::default());
    let load: Load = &|key| match loaded.borrow_mut().entry(key) {
        Entry::Occupied(known) => Ok(Blob::clone(known.get())),
        Entry::Vacant(new) => Ok(new.insert(load(key)?).clone()),
    };
    let message = message(payload)?;
    Ok(match message.get_root::<schema::compile::Reader>()?.which()? {
        schema::compile::Vulkan(pipeline) => Compile::Pipeline(read_pipeline(pipeline?, load)?),
        schema::compile::Opencl(program) => Compile::Program(read_program(program?, load)?),
        schema::compile::Opengl(glsl) => Compile::Glsl(super::glsl::read(glsl?, load)?),
    })
}

pub fn decode_api(payload: &[u8]) -> Result<Api> {
    Ok(match message(payload)?.get_root::<schema::compile::Reader>()?.which()? {
        schema::compile::Vulkan(_) => Api::Vulkan,
        schema::compile::Opencl(_) => Api::OpenCl,
        schema::compile::Opengl(_) => Api::OpenGl,
    })
}

fn write_program(mut out: schema::program::Builder, program: &Program) -> Vec<Blob> {
    use schema::program::Kind;
    out.set_kind(match program.kind {
        ProgramKind::Source => Kind::Source,
        ProgramKind::Il => Kind::Il,
        ProgramKind::Binary => Kind::Binary,
        ProgramKind::Object => Kind::Object,
        ProgramKind::Link => Kind::Link,
    });
    write_driver(out.reborrow().init_driver(), &program.driver);
    out.set_code(&program.code.key().0);
    out.set_options(&program.options);
    write_constants(
        out.reborrow().init_constants(program.constants.len() as u32),
        &program.constants,
    );
    let mut blobs = vec![program.code.clone()];
    fill!(out.init_headers, &program.headers, |out, header| {
        out.set_name(&header.0);
        out.set_code(&header.1.key().0);
        blobs.push(header.1.clone());
    });
    fill!(out.init_inputs, &program.inputs, |out, input| {
        blobs.extend(write_program(out.reborrow(), input));
    });
    blobs
}

fn read_program(program: schema::program::Reader, load: Load) -> Result<Program> {
    use schema::program::Kind;
    Ok(Program {
        kind: match program.get_kind()? {
            Kind::Source => ProgramKind::Source,
            Kind::Il => ProgramKind::Il,
            Kind::Binary => ProgramKind::Binary,
            Kind::Object => ProgramKind::Object,
            Kind::Link => ProgramKind::Link,
        },
        driver: read_driver(program.get_driver()?)?,
        code: load(key(program.get_code())?)?,
        options: text(program.get_options())?,
        constants: each(program.get_constants(), read_constant)?,
        headers: each(program.get_headers(), |header| {
            Ok((text(header.get_name())?, load(key(header.get_code())?)?))
        })?,
        inputs: each(program.get_inputs(), |input| read_program(input, load))?,
    })
}

fn write_pipeline(
    mut out: schema::vulkan_pipeline::Builder,
    pipeline: &Pipeline,
) -> Result<Vec<Blob>> {
    use schema::vulkan_pipeline::Kind;
    let mut blobs = vec![Blob::new(encode_device(&pipeline.device)?)];
    out.set_kind(match pipeline.kind {
        PipelineKind::Compute => Kind::Compute,
        PipelineKind::Graphics => Kind::Graphics,
        PipelineKind::ShaderObject => Kind::ShaderObject,
        PipelineKind::RayTracing => Kind::RayTracing,
    });
    out.set_device(&blobs[0].key().0);
    out.set_flags(pipeline.flags);
    write_chain(out.reborrow().init_chain(pipeline.chain.len() as u32), &pipeline.chain)?;
    fill!(out.init_stages, &pipeline.stages, |out, stage| {
        out.set_stage(stage.stage);
        out.set_flags(stage.flags);
        write_chain(out.reborrow().init_chain(stage.chain.len() as u32), &stage.chain)?;
        if let Some(module) = &stage.module {
            out.set_module(&module.key().0);
            blobs.push(module.clone());
        }
        out.set_next_stages(stage.next_stages);
        out.set_entry_point(&stage.entry_point);
        write_constants(out.init_constants(stage.constants.len() as u32), &stage.constants);
    });
    write_layout(out.reborrow().init_layout(), &pipeline.layout)?;
    pipeline
        .state
        .iter()
        .try_for_each(|state| write_structure(out.reborrow().init_state(), state))?;
    write_chain(
        out.reborrow().init_render_pass(pipeline.render_pass.len() as u32),
        &pipeline.render_pass,
    )?;
    fill!(out.init_libraries, &pipeline.libraries, |out, library| {
        blobs.extend(write_pipeline(out.reborrow(), library)?);
    });
    Ok(blobs)
}

fn read_pipeline(pipeline: schema::vulkan_pipeline::Reader, load: Load) -> Result<Pipeline> {
    use schema::vulkan_pipeline::Kind;
    const MAX_STAGES: u32 = 16_384;
    let stages = pipeline.get_stages()?;
    if stages.len() > MAX_STAGES {
        return Err(crate::Error::Malformed(format!("a pipeline of over {MAX_STAGES} stages")));
    }
    Ok(Pipeline {
        kind: match pipeline.get_kind()? {
            Kind::Compute => PipelineKind::Compute,
            Kind::Graphics => PipelineKind::Graphics,
            Kind::ShaderObject => PipelineKind::ShaderObject,
            Kind::RayTracing => PipelineKind::RayTracing,
        },
        device: Arc::new(decode_device(load(key(pipeline.get_device())?)?.bytes())?),
        flags: pipeline.get_flags(),
        chain: each(pipeline.get_chain(), read_structure)?,
        stages: each(Ok(stages), |stage| {
            Ok(Stage {
                stage: stage.get_stage(),
                flags: stage.get_flags(),
                chain: each(stage.get_chain(), read_structure)?,
                module: optional_key(stage.get_module())?.map(load).transpose()?,
                entry_point: text(stage.get_entry_point())?,
                constants: each(stage.get_constants(), read_constant)?,
                next_stages: stage.get_next_stages(),
            })
        })?,
        layout: read_layout(pipeline.get_layout()?)?,
        state: pipeline.has_state().then(|| read_structure(pipeline.get_state()?)).transpose()?,
        render_pass: each(pipeline.get_render_pass(), read_structure)?,
        libraries: each(pipeline.get_libraries(), |library| read_pipeline(library, load))?,
    })
}

fn encode_device(device: &Device) -> Result<Vec<u8>> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::device::Builder>();
    write_driver(out.reborrow().init_driver(), &device.driver);
    out.set_api_version(device.api_version);
    out.set_complete(device.complete);
    out.set_is_zinks(device.is_zinks);
    out.set_subgroup_size(device.subgroup_size.unwrap_or(0));
    let mut application = out.reborrow().init_application();
    application.set_name(&device.application.name);
    application.set_version(device.application.version);
    application.set_engine_name(&device.application.engine_name);
    application.set_engine_version(device.application.engine_version);
    application.set_executable(&device.application.executable);
    set_texts(
        out.reborrow().init_extensions(device.extensions.len() as u32),
        device.extensions.iter().map(|s| &**s),
    );
    write_chain(out.init_features(device.features.len() as u32), &device.features)?;
    Ok(bytes(&message))
}

fn decode_device(payload: &[u8]) -> Result<Device> {
    let message = message(payload)?;
    let device = message.get_root::<schema::device::Reader>()?;
    let application = device.get_application()?;
    Ok(Device {
        application: ApplicationInfo {
            name: text(application.get_name())?,
            version: application.get_version(),
            engine_name: text(application.get_engine_name())?,
            engine_version: application.get_engine_version(),
            executable: text(application.get_executable())?,
        },
        subgroup_size: Some(device.get_subgroup_size()).filter(|&size| size != 0),
        driver: read_driver(device.get_driver()?)?,
        api_version: device.get_api_version(),
        extensions: texts(device.get_extensions())?,
        features: each(device.get_features(), read_structure)?,
        complete: device.get_complete(),
        is_zinks: device.get_is_zinks(),
    })
}

pub(super) fn write_driver(mut out: schema::driver::Builder, driver: &DriverInfo) {
    out.set_name(&driver.name);
    out.set_version(&driver.version);
    out.set_device(&driver.device);
}

pub(super) fn read_driver(driver: schema::driver::Reader) -> Result<DriverInfo> {
    Ok(DriverInfo {
        name: text(driver.get_name())?,
        version: text(driver.get_version())?,
        device: text(driver.get_device())?,
    })
}

fn write_layout(mut out: schema::layout::Builder, layout: &Layout) -> Result<()> {
    out.set_flags(layout.flags);
    fill!(out.init_sets, &layout.sets, |out, set| {
        out.set_flags(set.flags);
        write_chain(out.reborrow().init_chain(set.chain.len() as u32), &set.chain)?;
        fill!(out.init_bindings, &set.bindings, |out, binding| {
            out.set_binding(binding.binding);
            out.set_type(binding.descriptor_type);
            out.set_count(binding.count);
            out.set_stages(binding.stages);
            let mut samplers = out.init_samplers(binding.samplers.len() as u32);
            for (at, sampler) in binding.samplers.iter().enumerate() {
                write_chain(samplers.reborrow().init(at as u32, sampler.len() as u32), sampler)?;
            }
        });
    });
    fill!(out.init_push_constants, &layout.push_constants, |out, range| {
        out.set_stages(range.stages);
        out.set_offset(range.offset);
        out.set_size(range.size);
    });
    Ok(())
}

fn read_layout(layout: schema::layout::Reader) -> Result<Layout> {
    let read_binding = |binding: schema::binding::Reader| {
        Ok(Binding {
            binding: binding.get_binding(),
            descriptor_type: binding.get_type(),
            count: binding.get_count(),
            stages: binding.get_stages(),
            samplers: each(binding.get_samplers(), |sampler| each(sampler, read_structure))?,
        })
    };
    Ok(Layout {
        flags: layout.get_flags(),
        sets: each(layout.get_sets(), |set| {
            Ok(SetLayout {
                flags: set.get_flags(),
                chain: each(set.get_chain(), read_structure)?,
                bindings: each(set.get_bindings(), read_binding)?,
            })
        })?,
        push_constants: each(layout.get_push_constants(), |range| {
            Ok(PushConstantRange {
                stages: range.get_stages(),
                offset: range.get_offset(),
                size: range.get_size(),
            })
        })?,
    })
}

pub(super) fn write_chain(
    mut list: struct_list::Builder<schema::structure::Owned>,
    chain: &[Structure],
) -> Result<()> {
    (0..)
        .zip(chain)
        .try_for_each(|(at, structure)| write_structure(list.reborrow().get(at), structure))
}

fn write_structure(mut out: schema::structure::Builder, structure: &Structure) -> Result<()> {
    out.set_type(structure.s_type);
    out.set_unrecorded(structure.unrecorded);
    out.set_member(&structure.member);
    fill!(out.init_fields, &structure.fields, |out, field| {
        out.set_name(&field.name);
        out.set_values(field.values.as_slice())?;
    });
    write_chain(out.init_children(structure.children.len() as u32), &structure.children)
}

pub(super) fn read_structure(structure: schema::structure::Reader) -> Result<Structure> {
    Ok(Structure {
        s_type: structure.get_type(),
        unrecorded: structure.get_unrecorded(),
        children: each(structure.get_children(), read_structure)?,
        member: text(structure.get_member())?,
        fields: each(structure.get_fields(), |field| {
            Ok(Field { name: text(field.get_name())?, values: each(field.get_values(), Ok)? })
        })?,
    })
}

fn write_constants(
    mut list: struct_list::Builder<schema::constant::Owned>,
    constants: &[Constant],
) {
    for (at, constant) in constants.iter().enumerate() {
        let mut out = list.reborrow().get(at as u32);
        out.set_id(constant.id);
        out.set_value(&constant.value);
    }
}

fn read_constant(constant: schema::constant::Reader) -> Result<Constant> {
    Ok(Constant { id: constant.get_id(), value: constant.get_value()?.to_vec() })
}

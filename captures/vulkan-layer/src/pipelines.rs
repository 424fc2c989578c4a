//! The calls that compile.

use std::ffi::{CStr, c_char};

use std::sync::Arc;

use ash::vk;
use nirscope_format::{Blob, Compile, Constant, Key, Pipeline, PipelineKind, Stage};
use nirscope_recorder::{self as recorder, Kernel};
use nirscope_vulkan::{array, links, read_chain};

use crate::device::Device;
use crate::hooks::before;
use crate::loader::DEVICES;
use crate::objects;
use crate::shader::{Shader, uses_descriptor_sets};

/// What the create infos of all pipelines have in common.
trait PipelineInfo: Copy {
    unsafe fn describe(&self, device: &Device) -> Pipeline;
    fn base(&mut self) -> (&mut i32, &mut vk::Pipeline);
}

macro_rules! pipeline_info {
    ($info:ident, $kind:ident, |$own:ident, $device:ident| $particular:expr) => {
        impl PipelineInfo for vk::$info<'_> {
            unsafe fn describe(&self, $device: &Device) -> Pipeline {
                let $own = self;
                Pipeline {
                    kind: PipelineKind::$kind,
                    device: $device.description.clone(),
                    flags: self.flags.as_raw(),
                    chain: unsafe { read_chain(self.p_next) },
                    layout: Arc::unwrap_or_clone(
                        $device.layouts.get(self.layout).unwrap_or_default(),
                    ),
                    ..unsafe { $particular }
                }
            }

            fn base(&mut self) -> (&mut i32, &mut vk::Pipeline) {
                (&mut self.base_pipeline_index, &mut self.base_pipeline_handle)
            }
        }
    };
}

pipeline_info!(ComputePipelineCreateInfo, Compute, |own, device| Pipeline {
    stages: vec![stage(device, &own.stage)],
    ..Pipeline::default()
});

pipeline_info!(GraphicsPipelineCreateInfo, Graphics, |own, device| {
    use vk::GraphicsPipelineLibraryFlagsEXT as Part;
    // One that has no shaders of its own need not have a valid array of stages.
    let libraries = find(own.p_next);
    let shaders = Part::PRE_RASTERIZATION_SHADERS | Part::FRAGMENT_SHADER;
    let parts = find::<vk::GraphicsPipelineLibraryCreateInfoEXT>(own.p_next);
    let is_whole =
        libraries.is_none_or(|own: &vk::PipelineLibraryCreateInfoKHR| own.library_count == 0);
    let stages = match parts.map_or(is_whole, |parts| parts.flags.intersects(shaders)) {
        true => array(own.p_stages, own.stage_count),
        false => &[],
    };
    Pipeline {
        render_pass: device.render_passes.get(own.render_pass).unwrap_or_default(),
        ..with_state(device, own, stages, libraries)
    }
});

pipeline_info!(RayTracingPipelineCreateInfoKHR, RayTracing, |own, device| with_state(
    device,
    own,
    array(own.p_stages, own.stage_count),
    own.p_library_info.as_ref()
));

unsafe fn with_state<Info>(
    device: &Device,
    info: &Info,
    stages: &[vk::PipelineShaderStageCreateInfo],
    linked: Option<&vk::PipelineLibraryCreateInfoKHR>,
) -> Pipeline {
    let handles =
        linked.map_or(&[][..], |own| unsafe { array(own.p_libraries, own.library_count) });
    let unknown = || Pipeline { stages: vec![Stage::default()], ..Pipeline::default() };
    Pipeline {
        stages: stages.iter().map(|info| unsafe { stage(device, info) }).collect(),
        state: unsafe { read_chain(std::ptr::from_ref(info).cast()) }.into_iter().next(),
        libraries: handles
            .iter()
            .map(|&handle| device.libraries.get(handle).unwrap_or_else(unknown))
            .collect(),
        ..Pipeline::default()
    }
}

macro_rules! create_pipelines {
    ($name:ident, $info:ty, $table:ident.$next:ident $(, $deferred:ident)?) => {
        pub unsafe extern "system" fn $name(
            device: vk::Device,
            $($deferred: vk::DeferredOperationKHR,)?
            cache: vk::PipelineCache,
            count: u32,
            infos: *const $info,
            allocator: *const vk::AllocationCallbacks,
            created: *mut vk::Pipeline,
        ) -> vk::Result {
            unsafe {
                let Some(state) = DEVICES.get(device) else { return vk::Result::ERROR_UNKNOWN };
                let next = |cache, infos: &[$info], created| (state.$table().$next)(
                    device,
                    $($deferred,)? cache,
                    infos.len() as u32,
                    infos.as_ptr(),
                    allocator,
                    created
                );
                let is_deferred = false $(|| $deferred != vk::DeferredOperationKHR::null())?;
                create(&state, next, is_deferred, cache, array(infos, count), created)
            }
        }
    };
}

create_pipelines!(create_compute, vk::ComputePipelineCreateInfo, v1_0.create_compute_pipelines);
create_pipelines!(create_graphics, vk::GraphicsPipelineCreateInfo, v1_0.create_graphics_pipelines);
create_pipelines!(
    create_ray_tracing,
    vk::RayTracingPipelineCreateInfoKHR,
    ray_tracing.create_ray_tracing_pipelines_khr,
    deferred
);

/// A deferred call reads the application's own infos later, so it cannot be split.
unsafe fn create<Info: PipelineInfo>(
    state: &Device,
    next: impl Fn(vk::PipelineCache, &[Info], *mut vk::Pipeline) -> vk::Result,
    is_deferred: bool,
    cache: vk::PipelineCache,
    infos: &[Info],
    created: *mut vk::Pipeline,
) -> vk::Result {
    let recorded =
        Vec::from_iter(infos.iter().map(|info| record(|| unsafe { info.describe(state) })));
    let finish = |recorded: Recorded, result, pipeline: vk::Pipeline| {
        finish(recorded.key, result);
        if pipeline != vk::Pipeline::null() {
            state.pipelines.lock().extend(recorded.shader.map(|shader| (pipeline, shader)));
            state.libraries.lock().extend(recorded.library.map(|library| (pipeline, library)));
        }
    };
    if !recorder::is_probed() || is_deferred {
        let result = next(cache, infos, created);
        for (recorded, &pipeline) in
            recorded.into_iter().zip(unsafe { array(created, infos.len()) })
        {
            finish(
                recorded,
                if pipeline == vk::Pipeline::null() { result } else { vk::Result::SUCCESS },
                pipeline,
            );
        }
        return result;
    }

    // One at a time, so that a failure lands on the right one, and without the application's
    // cache, which would hide the passes.
    let mut overall = vk::Result::SUCCESS;
    for (position, (mut info, recorded)) in infos.iter().copied().zip(recorded).enumerate() {
        let (index, handle) = info.base();
        if let Some(&base) = unsafe { array(created, position) }.get(*index as usize) {
            (*index, *handle) = (-1, base);
        }
        let call = || next(vk::PipelineCache::null(), &[info], unsafe { created.add(position) });
        let result = recorder::compiling(recorded.key, call);
        finish(recorded, result, unsafe { *created.add(position) });
        if overall.as_raw() >= 0 && result != vk::Result::SUCCESS {
            overall = result;
        }
    }
    overall
}

/// Shaders that are linked are one compile.
pub unsafe extern "system" fn create_shaders(
    device: vk::Device,
    count: u32,
    infos: *const vk::ShaderCreateInfoEXT,
    allocator: *const vk::AllocationCallbacks,
    created: *mut vk::ShaderEXT,
) -> vk::Result {
    let Some(state) = (unsafe { DEVICES.get(device) }) else { return vk::Result::ERROR_UNKNOWN };
    let all = unsafe { array(infos, count) };
    if all.len() > 1
        && !all.iter().any(|info| info.flags.contains(vk::ShaderCreateFlagsEXT::LINK_STAGE))
    {
        let each = all.iter().enumerate().map(|(position, info)| unsafe {
            create_shaders(device, 1, info, allocator, created.add(position))
        });
        return each.fold(vk::Result::SUCCESS, |first, result| {
            if first == vk::Result::SUCCESS { result } else { first }
        });
    }
    let Recorded { key, shader, .. } = record(|| unsafe {
        let infos = all;
        let layout = infos.first().map(|info| {
            let info = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(array(info.p_set_layouts, info.set_layout_count))
                .push_constant_ranges(array(
                    info.p_push_constant_ranges,
                    info.push_constant_range_count,
                ));
            objects::layout(&state, &info)
        });
        let stages = infos.iter().map(|info| Stage {
            stage: info.stage.as_raw(),
            flags: info.flags.as_raw(),
            chain: read_chain(info.p_next),
            module: (info.code_type == vk::ShaderCodeTypeEXT::SPIRV)
                .then(|| Blob::new(array(info.p_code.cast::<u8>(), info.code_size))),
            entry_point: text(info.p_name),
            constants: constants(info.p_specialization_info),
            next_stages: info.next_stage.as_raw(),
        });
        Pipeline {
            kind: PipelineKind::ShaderObject,
            device: state.description.clone(),
            stages: stages.collect(),
            layout: layout.unwrap_or_default(),
            ..Pipeline::default()
        }
    });
    let call = || unsafe {
        (state.shader_object().create_shaders_ext)(device, count, infos, allocator, created)
    };
    let result = recorder::compiling(key, call);
    finish(key, result);
    state.shaders.lock().extend(
        shader
            .filter(|_| result == vk::Result::SUCCESS)
            .map(|shader| (unsafe { *created }, shader)),
    );
    result
}

before! {
    b"DestroyPipeline": fn destroy_pipeline(
        handle: vk::Device, pipeline: vk::Pipeline, allocator: *const vk::AllocationCallbacks
    )
    => v1_0, |device| {
        (device.pipelines.lock().remove(&pipeline), device.libraries.lock().remove(&pipeline))
    };

    b"DestroyShaderEXT": fn destroy_shader_ext(
        handle: vk::Device, shader: vk::ShaderEXT, allocator: *const vk::AllocationCallbacks
    )
    => shader_object, |device| device.shaders.lock().remove(&shader);
}

#[derive(Default)]
struct Recorded {
    key: Option<Key>,
    /// What dispatches will need to know, if it is a compute shader.
    shader: Option<Arc<Shader>>,
    /// What pipelines that are linked from it will.
    library: Option<Pipeline>,
}

fn record(describe: impl FnOnce() -> Pipeline) -> Recorded {
    let Some(pipeline) = recorder::guarded(describe) else { return Recorded::default() };
    let compute = pipeline
        .is_compute()
        .then(|| (pipeline.stages[0].entry_point.clone(), pipeline.stages[0].module.clone()));
    let uses_sets = uses_descriptor_sets(&pipeline);
    let library = pipeline.is_library().then(|| pipeline.clone());
    let key = recorder::record(|| Compile::Pipeline(pipeline));
    let shader = key
        .zip(compute)
        .map(|(key, (name, module))| Shader::new(Kernel::get(key, name), module, uses_sets).into());
    Recorded { key, shader, library }
}

fn finish(key: Option<Key>, result: vk::Result) {
    if let Some(key) = key {
        recorder::record_outcome(key, result.as_raw(), String::new());
    }
}

unsafe fn stage(device: &Device, info: &vk::PipelineShaderStageCreateInfo) -> Stage {
    unsafe {
        let inline = || Some(objects::module(device, find(info.p_next)?));
        Stage {
            stage: info.stage.as_raw(),
            flags: info.flags.as_raw(),
            chain: read_chain(info.p_next),
            module: device.modules.get(info.module).or_else(inline),
            entry_point: text(info.p_name),
            constants: constants(info.p_specialization_info),
            next_stages: 0,
        }
    }
}

unsafe fn constants(info: *const vk::SpecializationInfo) -> Vec<Constant> {
    let Some(info) = (unsafe { info.as_ref() }) else { return Vec::new() };
    let data = unsafe { array(info.p_data.cast::<u8>(), info.data_size) };
    let constant = |entry: &vk::SpecializationMapEntry| {
        let value = data.get(entry.offset as usize..)?.get(..entry.size)?;
        Some(Constant { id: entry.constant_id, value: value.into() })
    };
    unsafe { array(info.p_map_entries, info.map_entry_count) }.iter().filter_map(constant).collect()
}

pub unsafe fn find<'a, T: vk::TaggedStructure>(chain: *const std::ffi::c_void) -> Option<&'a T> {
    unsafe { links(chain).find(|(ty, _)| *ty == T::STRUCTURE_TYPE)?.1.cast::<T>().as_ref() }
}

unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
    }
}

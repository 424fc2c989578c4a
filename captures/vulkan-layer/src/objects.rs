//! The objects that pipelines are made from.

use ash::vk;
use nirscope_format::{Binding, Blob, Layout, PushConstantRange, SetLayout, Structure};
use nirscope_vulkan::{array, read_chain};

use crate::device::Device;
use crate::hooks::{after, before};
use crate::loader::DEVICES;

/// Defines an object's create and destroy functions, which keep its description in a table.
macro_rules! tracked {
    (
        $table:ident,
        $handle:ty,
        $info:ty,
        $describe:ident,
        $create:ident => $next_create:ident,
        $destroy:ident => $next_destroy:ident
    ) => {
        pub unsafe extern "system" fn $create(
            device: vk::Device,
            info: *const $info,
            allocator: *const vk::AllocationCallbacks,
            created: *mut $handle,
        ) -> vk::Result {
            unsafe {
                let Some(state) = DEVICES.get(device) else { return vk::Result::ERROR_UNKNOWN };
                let result = (state.v1_0().$next_create)(device, info, allocator, created);
                if result == vk::Result::SUCCESS
                    && let Some(description) =
                        nirscope_recorder::guarded(|| $describe(&state, &*info))
                {
                    state.$table.lock().insert(*created, description.into());
                }
                result
            }
        }

        pub unsafe extern "system" fn $destroy(
            device: vk::Device,
            handle: $handle,
            allocator: *const vk::AllocationCallbacks,
        ) {
            unsafe {
                if let Some(state) = DEVICES.get(device) {
                    state.$table.lock().remove(&handle);
                    (state.v1_0().$next_destroy)(device, handle, allocator);
                }
            }
        }
    };
}

tracked!(modules, vk::ShaderModule, vk::ShaderModuleCreateInfo, module,
    create_shader_module => create_shader_module, destroy_shader_module => destroy_shader_module);
tracked!(samplers, vk::Sampler, vk::SamplerCreateInfo, sampler,
    create_sampler => create_sampler, destroy_sampler => destroy_sampler);
tracked!(set_layouts, vk::DescriptorSetLayout, vk::DescriptorSetLayoutCreateInfo, set_layout,
    create_set_layout => create_descriptor_set_layout, destroy_set_layout => destroy_descriptor_set_layout);
tracked!(layouts, vk::PipelineLayout, vk::PipelineLayoutCreateInfo, layout,
    create_layout => create_pipeline_layout, destroy_layout => destroy_pipeline_layout);

after! {
    b"CreateRenderPass": fn create_render_pass(
        handle: vk::Device,
        info: *const vk::RenderPassCreateInfo,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::RenderPass
    )
    -> vk::Result => v1_0, |device, result| add_render_pass(device, result, info.cast(), created);

    b"CreateRenderPass2": fn create_render_pass2(
        handle: vk::Device,
        info: *const vk::RenderPassCreateInfo2,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::RenderPass
    )
    -> vk::Result => v1_2, |device, result| add_render_pass(device, result, info.cast(), created);
}

before! {
    b"DestroyRenderPass": fn destroy_render_pass(
        handle: vk::Device, pass: vk::RenderPass, allocator: *const vk::AllocationCallbacks
    )
    => v1_0, |device| device.render_passes.lock().remove(&pass);
}

unsafe fn add_render_pass(
    device: &Device,
    result: vk::Result,
    info: *const std::ffi::c_void,
    created: *const vk::RenderPass,
) {
    if result == vk::Result::SUCCESS {
        unsafe { device.render_passes.lock().insert(*created, read_chain(info)) };
    }
}

pub unsafe fn module(_: &Device, info: &vk::ShaderModuleCreateInfo) -> Blob {
    Blob::new(unsafe { array(info.p_code.cast::<u8>(), info.code_size) })
}

unsafe fn sampler(_: &Device, info: &vk::SamplerCreateInfo) -> Vec<Structure> {
    unsafe { read_chain(std::ptr::from_ref(info).cast()) }
}

unsafe fn set_layout(device: &Device, info: &vk::DescriptorSetLayoutCreateInfo) -> SetLayout {
    let binding = |binding: &vk::DescriptorSetLayoutBinding| {
        // For any other type, the pointer may be garbage.
        let has_samplers = matches!(
            binding.descriptor_type,
            vk::DescriptorType::SAMPLER | vk::DescriptorType::COMBINED_IMAGE_SAMPLER
        );
        let samplers = if has_samplers {
            unsafe { array(binding.p_immutable_samplers, binding.descriptor_count) }
        } else {
            &[]
        };
        Binding {
            binding: binding.binding,
            descriptor_type: binding.descriptor_type.as_raw() as u32,
            count: binding.descriptor_count,
            stages: binding.stage_flags.as_raw(),
            samplers: samplers.iter().filter_map(|&sampler| device.samplers.get(sampler)).collect(),
        }
    };
    SetLayout {
        flags: info.flags.as_raw(),
        chain: unsafe { read_chain(info.p_next) },
        bindings: unsafe { array(info.p_bindings, info.binding_count) }
            .iter()
            .map(binding)
            .collect(),
    }
}

pub unsafe fn layout(device: &Device, info: &vk::PipelineLayoutCreateInfo) -> Layout {
    let sets = unsafe { array(info.p_set_layouts, info.set_layout_count) }.iter();
    let ranges =
        unsafe { array(info.p_push_constant_ranges, info.push_constant_range_count) }.iter();
    Layout {
        flags: info.flags.as_raw(),
        sets: sets
            .map(|&set| {
                std::sync::Arc::unwrap_or_clone(device.set_layouts.get(set).unwrap_or_default())
            })
            .collect(),
        push_constants: ranges
            .map(|range| PushConstantRange {
                stages: range.stage_flags.as_raw(),
                offset: range.offset,
                size: range.size,
            })
            .collect(),
    }
}

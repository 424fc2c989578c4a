//! The calls that record and submit command buffers.

use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use ash::vk;
use indexmap::IndexMap;
use nirscope_format::Serial;
use nirscope_recorder::{self as recorder, guarded, locked};
use nirscope_vulkan::array;
use rustc_hash::FxBuildHasher;

use crate::device::Device;
use crate::hooks::{after, before, finder};
use crate::loader::DEVICES;
use crate::recording::{Groups, Recording};
use crate::snapshot::Snapshot;

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;
const COMPUTE_STAGE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;

impl Device {
    fn with<T>(
        &self,
        commands: vk::CommandBuffer,
        work: impl FnOnce(&mut Recording) -> T,
    ) -> Option<T> {
        self.recordings.get(commands).map(|recording| work(&mut locked(&recording)))
    }

    fn reset(&self, commands: vk::CommandBuffer, usage: vk::CommandBufferUsageFlags) {
        self.with(commands, |recording| {
            *recording = Recording { usage, pool: recording.pool, ..Recording::default() }
        });
    }

    unsafe fn push(
        &self,
        commands: vk::CommandBuffer,
        layout: vk::PipelineLayout,
        set: u32,
        writes: &[vk::WriteDescriptorSet],
    ) {
        self.with(commands, |recording| {
            recording
                .pushed(self, layout, set)
                .map(|set| writes.iter().for_each(|write| unsafe { set.write(write) }))
        });
    }

    unsafe fn push_by_template(
        &self,
        commands: vk::CommandBuffer,
        template: vk::DescriptorUpdateTemplate,
        layout: vk::PipelineLayout,
        set: u32,
        data: *const c_void,
    ) {
        if let Some(template) =
            self.templates.get(template).filter(|template| template.is_for_compute)
        {
            self.with(commands, |recording| {
                recording.pushed(self, layout, set).map(|set| unsafe { set.apply(&template, data) })
            });
        }
    }

    /// Lists the dispatches of a submission, and gets ready to take the data of those that keep it.
    unsafe fn submit(&self, commands: impl Iterator<Item = vk::CommandBuffer>) {
        recorder::count_submission();
        let mut runs = IndexMap::<_, (Arc<Snapshot>, Vec<Serial>), FxBuildHasher>::default();
        for recording in commands.filter_map(|commands| self.recordings.get(commands)) {
            let recording = locked(&recording);
            if recording.count == 0 {
                continue;
            }
            recorder::list(&recording.runs, |first| {
                let mut is_any_wanted = false;
                for (position, snapshot) in &recording.snapshots {
                    let serial = Serial { ordinal: first.ordinal + position, ..first };
                    let own = runs.entry(Arc::as_ptr(snapshot));
                    own.or_insert_with(|| (snapshot.clone(), Vec::new())).1.push(serial);
                    is_any_wanted |= snapshot.is_wanted_as(serial);
                }
                is_any_wanted
            });
            let _ = self.unsubmitted.try_update(Ordering::Relaxed, Ordering::Relaxed, |waiting| {
                Some(waiting.saturating_sub(recording.count))
            });
        }
        let armed = runs.values().filter(|(snapshot, serials)| unsafe { snapshot.arm(serials) });
        self.courier.expect(armed.map(|(snapshot, _)| Arc::downgrade(snapshot)).collect());
    }
}

unsafe fn dispatch(commands: vk::CommandBuffer, groups: Groups, call: impl FnOnce(&Device)) {
    let Some(device) = (unsafe { DEVICES.get(commands) }) else { return };
    let snapshot = guarded(|| {
        device.with(commands, |recording| unsafe { recording.dispatch(&device, commands, groups) })
    });
    call(&device);
    if let Some(snapshot) = snapshot.flatten().flatten() {
        guarded(|| unsafe { snapshot.end(commands) });
    }
}

unsafe extern "system" fn direct(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    unsafe {
        dispatch(commands, Groups::Direct { base: [0; 3], count: [x, y, z] }, |device| {
            device.next.cmd_dispatch(commands, x, y, z)
        })
    }
}

unsafe extern "system" fn based(
    commands: vk::CommandBuffer,
    base_x: u32,
    base_y: u32,
    base_z: u32,
    x: u32,
    y: u32,
    z: u32,
) {
    let groups = Groups::Direct { base: [base_x, base_y, base_z], count: [x, y, z] };
    unsafe {
        dispatch(commands, groups, |device| {
            device.next.cmd_dispatch_base(commands, base_x, base_y, base_z, x, y, z)
        })
    }
}

unsafe extern "system" fn indirect(commands: vk::CommandBuffer, buffer: vk::Buffer, offset: u64) {
    unsafe {
        dispatch(commands, Groups::Indirect(buffer, offset), |device| {
            device.next.cmd_dispatch_indirect(commands, buffer, offset)
        })
    }
}

finder!(function: b"CmdDispatch" direct b"CmdDispatchBase" based b"CmdDispatchIndirect" indirect);

// Our copies may go only once the driver has let go of the commands that use them.
after! {
    b"AllocateCommandBuffers": fn allocate_command_buffers(
        handle: vk::Device,
        info: *const vk::CommandBufferAllocateInfo,
        created: *mut vk::CommandBuffer
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            let pool = device.command_pools.get((*info).command_pool).unwrap_or_default();
            for &commands in array(created, (*info).command_buffer_count) {
                let recording = Recording { pool, ..Recording::default() };
                device.recordings.add((*info).command_pool, commands, Mutex::new(recording));
            }
        }
    };

    b"BeginCommandBuffer": fn begin_command_buffer(
        commands: vk::CommandBuffer, info: *const vk::CommandBufferBeginInfo
    ) -> vk::Result
    => v1_0, |device, _| device.reset(commands, (*info).flags);

    b"ResetCommandBuffer": fn reset_command_buffer(
        commands: vk::CommandBuffer, flags: vk::CommandBufferResetFlags
    ) -> vk::Result
    => v1_0, |device, _| device.reset(commands, Default::default());

    b"ResetCommandPool": fn reset_command_pool(
        handle: vk::Device, pool: vk::CommandPool, flags: vk::CommandPoolResetFlags
    ) -> vk::Result
    => v1_0, |device, _| {
        for commands in device.recordings.members(pool) {
            device.reset(commands, Default::default());
        }
    };
}

// A handle may be another thread's as soon as it is freed.
before! {
    b"FreeCommandBuffers": fn free_command_buffers(
        handle: vk::Device, pool: vk::CommandPool, count: u32, freed: *const vk::CommandBuffer
    )
    => v1_0, |device| device.recordings.remove(pool, array(freed, count));

    b"CmdBindPipeline": fn cmd_bind_pipeline(
        commands: vk::CommandBuffer, point: vk::PipelineBindPoint, pipeline: vk::Pipeline
    )
    => v1_0, |device| {
        if point == COMPUTE {
            device.with(commands, |recording| recording.shader = device.pipelines.get(pipeline));
        }
    };

    b"CmdBindShadersEXT": fn cmd_bind_shaders_ext(
        commands: vk::CommandBuffer,
        count: u32,
        stages: *const vk::ShaderStageFlags,
        shaders: *const vk::ShaderEXT
    )
    => shader_object, |device| {
        if let Some(position) =
            array(stages, count).iter().position(|&stage| stage == COMPUTE_STAGE)
        {
            device.with(commands, |recording| {
                recording.shader = array(shaders, count)
                    .get(position)
                    .and_then(|&shader| device.shaders.get(shader))
            });
        }
    };

    b"CmdBindDescriptorSets": fn cmd_bind_descriptor_sets(
        commands: vk::CommandBuffer,
        point: vk::PipelineBindPoint,
        layout: vk::PipelineLayout,
        first: u32,
        count: u32,
        sets: *const vk::DescriptorSet,
        offset_count: u32,
        offsets: *const u32
    )
    => v1_0, |device| {
        if point == COMPUTE {
            device.with(commands, |recording| {
                recording.bind(
                    device,
                    layout,
                    first,
                    array(sets, count),
                    array(offsets, offset_count),
                )
            });
        }
    };

    b"CmdBindDescriptorSets2": fn cmd_bind_descriptor_sets2_khr(
        commands: vk::CommandBuffer, info: *const vk::BindDescriptorSetsInfoKHR
    )
    => maintenance6, |device| {
        if let Some(info) = info.as_ref().filter(|info| info.stage_flags.contains(COMPUTE_STAGE)) {
            let sets = array(info.p_descriptor_sets, info.descriptor_set_count);
            let offsets = array(info.p_dynamic_offsets, info.dynamic_offset_count);
            device.with(commands, |recording| {
                recording.bind(device, info.layout, info.first_set, sets, offsets)
            });
        }
    };

    b"CmdPushConstants": fn cmd_push_constants(
        commands: vk::CommandBuffer,
        layout: vk::PipelineLayout,
        stages: vk::ShaderStageFlags,
        offset: u32,
        size: u32,
        values: *const c_void
    )
    => v1_0, |device| {
        device.with(commands, |recording| {
            recording.push_constants(stages, offset, array(values.cast(), size))
        })
    };

    b"CmdPushConstants2": fn cmd_push_constants2_khr(
        commands: vk::CommandBuffer, info: *const vk::PushConstantsInfoKHR
    )
    => maintenance6, |device| {
        device.with(commands, |recording| {
            recording.push_constants(
                (*info).stage_flags,
                (*info).offset,
                array((*info).p_values.cast(), (*info).size),
            )
        })
    };

    b"CmdPushDescriptorSet": fn cmd_push_descriptor_set_khr(
        commands: vk::CommandBuffer,
        point: vk::PipelineBindPoint,
        layout: vk::PipelineLayout,
        set: u32,
        count: u32,
        writes: *const vk::WriteDescriptorSet
    )
    => push_descriptor, |device| {
        if point == COMPUTE {
            device.push(commands, layout, set, array(writes, count));
        }
    };

    b"CmdPushDescriptorSet2": fn cmd_push_descriptor_set2_khr(
        commands: vk::CommandBuffer, info: *const vk::PushDescriptorSetInfoKHR
    )
    => maintenance6, |device| {
        if let Some(info) = info.as_ref().filter(|info| info.stage_flags.contains(COMPUTE_STAGE)) {
            device.push(
                commands,
                info.layout,
                info.set,
                array(info.p_descriptor_writes, info.descriptor_write_count),
            );
        }
    };

    b"CmdPushDescriptorSetWithTemplate": fn cmd_push_descriptor_set_with_template_khr(
        commands: vk::CommandBuffer,
        template: vk::DescriptorUpdateTemplate,
        layout: vk::PipelineLayout,
        set: u32,
        data: *const c_void
    )
    => push_descriptor, |device| device.push_by_template(commands, template, layout, set, data);

    b"CmdPushDescriptorSetWithTemplate2": fn cmd_push_descriptor_set_with_template2_khr(
        commands: vk::CommandBuffer, info: *const vk::PushDescriptorSetWithTemplateInfoKHR
    )
    => maintenance6, |device| {
        device.push_by_template(
            commands,
            (*info).descriptor_update_template,
            (*info).layout,
            (*info).set,
            (*info).p_data,
        )
    };

    b"CmdBeginConditionalRenderingEXT": fn cmd_begin_conditional_rendering_ext(
        commands: vk::CommandBuffer, info: *const vk::ConditionalRenderingBeginInfoEXT
    )
    => conditional, |device| device.with(commands, |recording| recording.is_conditional = true);

    b"CmdEndConditionalRenderingEXT": fn cmd_end_conditional_rendering_ext(
        commands: vk::CommandBuffer
    )
    => conditional, |device| device.with(commands, |recording| recording.is_conditional = false);

    b"CmdExecuteCommands": fn cmd_execute_commands(
        commands: vk::CommandBuffer, count: u32, secondaries: *const vk::CommandBuffer
    )
    => v1_0, |device| {
        for &secondary in array(secondaries, count) {
            device.with(commands, |primary| {
                device.with(secondary, |secondary| primary.execute(secondary))
            });
        }
    };

    b"QueueSubmit": fn queue_submit(
        queue: vk::Queue, count: u32, submits: *const vk::SubmitInfo, fence: vk::Fence
    ) -> vk::Result
    => v1_0, |device| {
        device.submit(
            array(submits, count)
                .iter()
                .flat_map(|submit| array(submit.p_command_buffers, submit.command_buffer_count))
                .copied(),
        )
    };

    b"QueueSubmit2": fn queue_submit2(
        queue: vk::Queue, count: u32, submits: *const vk::SubmitInfo2, fence: vk::Fence
    ) -> vk::Result
    => v1_3, |device| {
        let infos = array(submits, count).iter().flat_map(|submit| {
            array(submit.p_command_buffer_infos, submit.command_buffer_info_count)
        });
        device.submit(infos.map(|info| info.command_buffer));
    };
}

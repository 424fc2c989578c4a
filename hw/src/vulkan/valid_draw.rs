//! Has lavapipe run its back end on a pipeline with generated state, with a valid draw of one vertex.

use ash::vk;
use nirscope_format::{Field, Layout, PipelineKind, Structure};
use nirscope_vulkan::{Mapped, registry};

use super::Device;
use super::dispatch::Sets;
use super::draw::Attachment;
use super::pipeline::Objects;
use crate::Progress;

/// Holds one vertex of any layout, or one shader group handle at any alignment.
const BUFFER_SIZE: u64 = 4096;

/// Then descriptors need no contents as long as no invocation reads them. It does not change how
/// lavapipe compiles.
pub fn allow_unwritten_descriptors(device: &Device, layout: &mut Layout) {
    if !device.enabled.has_feature("descriptorBindingPartiallyBound") {
        return;
    }
    for set in &mut layout.sets {
        let flag = vk::DescriptorBindingFlags::PARTIALLY_BOUND.as_raw().into();
        let flags = Field { name: "pBindingFlags".into(), values: vec![flag; set.bindings.len()] };
        let s_type = registry::VkDescriptorSetLayoutBindingFlagsCreateInfo.s_type;
        set.chain.push(Structure { fields: vec![flags], ..Structure::new(s_type, &[]) });
    }
}

impl Objects<'_> {
    pub fn submit_valid_draw(&self, progress: &mut impl Progress) -> Result<(), vk::Result> {
        let sets = Sets::new(self)?;
        if self.recorded.kind == PipelineKind::RayTracing {
            return self.trace_no_rays(&sets, progress);
        }
        let device = &self.device.handle;
        let view_mask = self.recorded.render_pass.iter().map(|it| it.scalar("pViewMasks")).max();
        let layer_count = view_mask.unwrap_or(0).bit_width().max(1);
        // For this usage llvmpipe compiles image functions, which the input may have no need of.
        let mut subpasses =
            self.recorded.render_pass.iter().flat_map(|pass| pass.under("pSubpasses"));
        let usage =
            match subpasses.any(|subpass| subpass.under("pInputAttachments").next().is_some()) {
                true => vk::ImageUsageFlags::INPUT_ATTACHMENT,
                false => vk::ImageUsageFlags::empty(),
            };
        let create_attachment = |description: &Structure| {
            let samples = vk::SampleCountFlags::from_raw(description.scalar("samples") as u32);
            Attachment::new(
                self.device,
                description.scalar("format") as u32,
                samples,
                layer_count,
                usage,
            )
        };
        let descriptions = self.recorded.render_pass.iter().flat_map(|it| it.under("pAttachments"));
        let attachments = descriptions.map(create_attachment).collect::<Result<Vec<_>, _>>()?;
        let views = Vec::from_iter(attachments.iter().map(|attachment| attachment.view));
        let vertices = self.create_zeroed_buffer(vk::BufferUsageFlags::VERTEX_BUFFER)?;
        let info = vk::FramebufferCreateInfo::default()
            .render_pass(self.render_pass)
            .attachments(&views)
            .width(1)
            .height(1)
            .layers(1);
        // SAFETY: the views match the render pass's attachments, and outlive the framebuffer.
        let framebuffer = unsafe { device.create_framebuffer(&info, None) }?;
        let pass = vk::RenderPassBeginInfo::default()
            .render_pass(self.render_pass)
            .framebuffer(framebuffer)
            .render_area(vk::Extent2D { width: 1, height: 1 }.into());
        let mut stages = self.recorded.stages.iter();
        let has_mesh = stages.any(|stage| stage.stage == vk::ShaderStageFlags::MESH_EXT.as_raw());
        // SAFETY: `commands` is recording, and every handle lives until the queue is idle.
        let draw = |commands| unsafe {
            device.cmd_begin_render_pass(commands, &pass, vk::SubpassContents::INLINE);
            // A subpass with several views begins with nothing bound.
            device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::GRAPHICS, self.pipeline);
            self.bind_resources(commands, vk::PipelineBindPoint::GRAPHICS, &sets);
            if has_mesh {
                ash::ext::mesh_shader::Device::new(&self.device.instance, device)
                    .cmd_draw_mesh_tasks(commands, 0, 0, 0);
            } else {
                device.cmd_bind_vertex_buffers(commands, 0, &[vertices.buffer], &[0]);
                device.cmd_draw(commands, 1, 1, 0, 0);
            }
            device.cmd_end_render_pass(commands);
        };
        // One vertex is a whole primitive only if that is a point, and then the shaders run.
        progress.improvising();
        let result = progress.compiling(|| self.submit(draw));
        // SAFETY: the queue is idle.
        unsafe { device.destroy_framebuffer(framebuffer, None) };
        result
    }

    fn trace_no_rays(&self, sets: &Sets, progress: &mut impl Progress) -> Result<(), vk::Result> {
        use vk::BufferUsageFlags as Usage;
        let table = self
            .create_zeroed_buffer(Usage::SHADER_BINDING_TABLE_KHR | Usage::SHADER_DEVICE_ADDRESS)?;
        let alignment = self.device.get_property("shaderGroupBaseAlignment").max(1);
        let size = self.device.get_property("shaderGroupHandleSize").next_multiple_of(alignment);
        let device_address = self.address(table.buffer).next_multiple_of(alignment);
        let generation = vk::StridedDeviceAddressRegionKHR { device_address, stride: size, size };
        let empty = vk::StridedDeviceAddressRegionKHR::default();
        // SAFETY: `commands` is recording, and `table` lives until the queue is idle.
        let trace = |commands| unsafe {
            self.bind_resources(commands, vk::PipelineBindPoint::RAY_TRACING_KHR, sets);
            self.ray_tracing().cmd_trace_rays(
                commands,
                &generation,
                &empty,
                &empty,
                &empty,
                0,
                0,
                0,
            )
        };
        progress.compiling(|| self.submit(trace))
    }

    fn create_zeroed_buffer(&self, usage: vk::BufferUsageFlags) -> Result<Mapped, vk::Result> {
        let Device { handle, memory, .. } = self.device;
        // SAFETY: `memory` describes the device, which does not use the new buffer yet.
        unsafe {
            let mut buffer = Mapped::new(handle, memory, BUFFER_SIZE, usage)?;
            buffer.fill(&[0; BUFFER_SIZE as usize]);
            Ok(buffer)
        }
    }

    /// # Safety
    /// `commands` must be recording, and `sets` must have been allocated for this layout.
    unsafe fn bind_resources(
        &self,
        commands: vk::CommandBuffer,
        bind_point: vk::PipelineBindPoint,
        sets: &Sets,
    ) {
        let device = &self.device.handle;
        let sets = Vec::from_iter(sets.sets.iter().flatten().copied());
        if !sets.is_empty() {
            // SAFETY: by this function's contract. A reflected layout has no dynamic buffers.
            unsafe {
                device.cmd_bind_descriptor_sets(commands, bind_point, self.layout, 0, &sets, &[])
            };
        }
        for &vk::PushConstantRange { stage_flags, offset, size } in &self.push_constants {
            let zeros = vec![0; size as usize];
            // SAFETY: by this function's contract. The range is the layout's only one.
            unsafe {
                device.cmd_push_constants(commands, self.layout, stage_flags, offset, &zeros)
            };
        }
    }
}

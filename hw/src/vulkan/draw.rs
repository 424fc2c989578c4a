//! Has lavapipe run its back end on a recorded pipeline, with a draw that runs none of its shaders.
//!
//! One vertex makes no line, triangle or patch, so nothing needs binding. That is not valid Vulkan,
//! and no other driver is given it.

use ash::vk::{self, FormatFeatureFlags as Features, ImageUsageFlags as Usage};
use nirscope_format::{Pipeline, PipelineKind, Structure};
use nirscope_vulkan::{format_info, registry};

use super::Device;
use super::pipeline::Objects;
use crate::Progress;

/// A texel to draw into. The back end blends, so the format is part of what it compiles.
pub struct Attachment<'a> {
    device: &'a Device,
    image: vk::Image,
    memory: vk::DeviceMemory,
    pub view: vk::ImageView,
}

impl Objects<'_> {
    /// Returns why the back end has not run, if it has not.
    pub fn draw_nothing(&self, progress: &mut impl Progress) -> Result<Option<String>, vk::Result> {
        let (recorded, device) = (self.recorded, &self.device.handle);
        if recorded.kind == PipelineKind::RayTracing {
            let none = vk::StridedDeviceAddressRegionKHR::default();
            let trace = |commands| unsafe {
                self.ray_tracing().cmd_trace_rays(commands, &none, &none, &none, &none, 0, 0, 0)
            };
            return progress.compiling(|| self.submit(trace)).map(|()| None);
        }
        let has = |stage: vk::ShaderStageFlags| {
            recorded.all_stages().any(|own| own.stage == stage.as_raw())
        };
        let stated = |name: &str| {
            recorded.structures().map(|own| own.scalar(name)).find(|&value| value != 0)
        };
        let samples =
            vk::SampleCountFlags::from_raw(stated("rasterizationSamples").unwrap_or(1) as u32);
        let (colours, depth) = formats(recorded);
        let attributes = recorded
            .structures()
            .flat_map(|own| own.under("pVertexAttributeDescriptions"))
            .map(|own| own.scalar("format"));
        let features = |format: u64| unsafe {
            self.device.instance.get_physical_device_format_properties(
                self.device.physical,
                vk::Format::from_raw(format as i32),
            )
        };
        let is_attachable = |&format: &u64| {
            format == 0
                || features(format)
                    .optimal_tiling_features
                    .intersects(Features::COLOR_ATTACHMENT | Features::DEPTH_STENCIL_ATTACHMENT)
        };
        if !colours.iter().chain([&depth]).all(is_attachable)
            || !{ attributes }
                .all(|format| features(format).buffer_features.contains(Features::VERTEX_BUFFER))
            || !self.device.limits.framebuffer_color_sample_counts.contains(samples)
            || colours.len() > self.device.limits.max_color_attachments as usize
        {
            return Ok(Some(
                "lavapipe runs its back end at the first draw, and lacks a format or the sample \
                 count for that"
                    .into(),
            ));
        }

        let made =
            |&format: &u64| Attachment::new(self.device, format as u32, samples, 1, Usage::empty());
        let colours = colours.iter().map(made).collect::<Result<Vec<_>, _>>()?;
        let depth = made(&depth)?;
        let info = |own: &Attachment| {
            vk::RenderingAttachmentInfo::default()
                .image_view(own.view)
                .image_layout(vk::ImageLayout::GENERAL)
        };
        let (colour_infos, depth_info) = (Vec::from_iter(colours.iter().map(info)), info(&depth));
        let area = vk::Extent2D { width: 1, height: 1 }.into();
        let rendering = vk::RenderingInfo::default()
            .render_area(area)
            .layer_count(1)
            .color_attachments(&colour_infos)
            .depth_attachment(&depth_info)
            .stencil_attachment(&depth_info);
        let instance = &self.device.instance;
        let has_patches = has(vk::ShaderStageFlags::TESSELLATION_EVALUATION);
        let can_set = |extension| {
            self.device.enabled.has_extension(extension)
                || recorded.kind == PipelineKind::ShaderObject
        };
        let has_attributes =
            recorded.structures().any(|own| own.member == "pVertexAttributeDescriptions");
        let draw = |commands| unsafe {
            device.cmd_begin_rendering(commands, &rendering);
            if has(vk::ShaderStageFlags::MESH_EXT) {
                ash::ext::mesh_shader::Device::new(instance, device)
                    .cmd_draw_mesh_tasks(commands, 0, 0, 0);
            } else {
                if has_patches {
                    device.cmd_set_primitive_topology(commands, vk::PrimitiveTopology::PATCH_LIST);
                    if can_set("VK_EXT_extended_dynamic_state2") {
                        let points = stated("patchControlPoints").unwrap_or(3).max(2) as u32;
                        ash::ext::extended_dynamic_state2::Device::new(instance, device)
                            .cmd_set_patch_control_points(commands, points);
                    }
                } else {
                    let topology = stated("topology")
                        .map_or(vk::PrimitiveTopology::LINE_LIST, |own| {
                            vk::PrimitiveTopology::from_raw(own as i32)
                        });
                    device.cmd_set_primitive_topology(commands, topology);
                }
                if !has_attributes && can_set("VK_EXT_vertex_input_dynamic_state") {
                    // It draws nothing with fewer attributes than the shader has.
                    let binding = vk::VertexInputBindingDescription2EXT::default().divisor(1);
                    let attribute = |location| {
                        vk::VertexInputAttributeDescription2EXT::default()
                            .location(location)
                            .format(vk::Format::R32G32B32A32_SFLOAT)
                    };
                    let all = Vec::from_iter(
                        (0..self.device.limits.max_vertex_input_attributes).map(attribute),
                    );
                    (ash::ext::vertex_input_dynamic_state::Device::new(instance, device)
                        .fp()
                        .cmd_set_vertex_input_ext)(
                        commands,
                        1,
                        &binding,
                        all.len() as u32,
                        all.as_ptr(),
                    );
                }
                device.cmd_draw(commands, 1, 1, 0, 0);
            }
            device.cmd_end_rendering(commands);
        };
        // A patch of one point is run after all.
        progress.improvising();
        progress.compiling(|| self.submit(draw)).map(|()| None)
    }
}

/// Of its colour attachments, and of depth and stencil. Zero is none.
fn formats(pipeline: &Pipeline) -> (Vec<u64>, u64) {
    let of_pass = |part: &&Pipeline| {
        let pass = part.render_pass.first()?;
        let subpass =
            pass.under("pSubpasses").nth(part.state.as_ref()?.scalar("subpass") as usize)?;
        let format = |reference: &Structure| {
            pass.under("pAttachments")
                .nth(reference.scalar("attachment") as usize)
                .map_or(0, |own| own.scalar("format"))
        };
        Some((
            subpass.under("pColorAttachments").map(format).collect(),
            subpass.under("pDepthStencilAttachment").next().map_or(0, format),
        ))
    };
    let stated = pipeline
        .structures()
        .filter(|own| own.s_type == registry::VkPipelineRenderingCreateInfo.s_type);
    let stated = stated.map(|own| {
        (
            own.values("pColorAttachmentFormats").to_vec(),
            own.scalar("depthAttachmentFormat").max(own.scalar("stencilAttachmentFormat")),
        )
    });
    // Nothing is stated for shader objects.
    let plain = (vec![vk::Format::R8G8B8A8_UNORM.as_raw() as u64], 0);
    pipeline.parts().iter().find_map(of_pass).or_else(|| stated.max()).unwrap_or(plain)
}

impl<'a> Attachment<'a> {
    /// Null for no format.
    pub fn new(
        device: &'a Device,
        format: u32,
        samples: vk::SampleCountFlags,
        layer_count: u32,
        extra_usage: Usage,
    ) -> Result<Self, vk::Result> {
        let mut own = Self {
            device,
            image: vk::Image::null(),
            memory: vk::DeviceMemory::null(),
            view: vk::ImageView::null(),
        };
        let Some(aspect) = format_info(format).map(|info| info.aspect()) else { return Ok(own) };
        let (device, format) = (&device.handle, vk::Format::from_raw(format as i32));
        let usage = if aspect == vk::ImageAspectFlags::COLOR {
            Usage::COLOR_ATTACHMENT
        } else {
            Usage::DEPTH_STENCIL_ATTACHMENT
        };
        let image = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(format)
            .extent(vk::Extent3D { width: 1, height: 1, depth: 1 })
            .mip_levels(1)
            .array_layers(layer_count)
            .samples(samples)
            .usage(usage | extra_usage);
        unsafe {
            own.image = device.create_image(&image, None)?;
            let needs = device.get_image_memory_requirements(own.image);
            own.memory = device.allocate_memory(
                &vk::MemoryAllocateInfo::default()
                    .allocation_size(needs.size)
                    .memory_type_index(needs.memory_type_bits.trailing_zeros()),
                None,
            )?;
            device.bind_image_memory(own.image, own.memory, 0)?;
            let range = vk::ImageSubresourceRange::default()
                .aspect_mask(aspect)
                .level_count(1)
                .layer_count(layer_count);
            own.view = device.create_image_view(
                &vk::ImageViewCreateInfo::default()
                    .image(own.image)
                    .view_type(vk::ImageViewType::TYPE_2D_ARRAY)
                    .format(format)
                    .subresource_range(range),
                None,
            )?;
        }
        Ok(own)
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        unsafe {
            self.device.handle.destroy_image_view(self.view, None);
            self.device.handle.destroy_image(self.image, None);
            self.device.handle.free_memory(self.memory, None);
        }
    }
}

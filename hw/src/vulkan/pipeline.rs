//! One pipeline, and the objects that it is made from.

use ash::vk;
use nirscope_format::{Dispatch, Layout, Pipeline, PipelineKind, Resource, SetLayout, Structure};
use nirscope_vulkan::{Chain, Mapped, registry, result_name, uses_descriptor_heaps};

use super::stage::Prepared;
use super::subgroups::{self, SubgroupMismatch};
use super::{Device, listing, messages, valid_draw};
use crate::{Compiled, Job, Progress, Runner};

/// Would have the driver skip the compile, or look for a base pipeline that we do not have.
const DROPPED_FLAGS: u32 = vk::PipelineCreateFlags::FAIL_ON_PIPELINE_COMPILE_REQUIRED.as_raw()
    | vk::PipelineCreateFlags::DERIVATIVE.as_raw();

/// Destroys what it has made when it is dropped.
pub struct Objects<'a> {
    pub device: &'a Device,
    pub recorded: &'a Pipeline,
    pub push_constants: Vec<vk::PushConstantRange>,
    shaders: Vec<vk::ShaderEXT>,
    samplers: Vec<vk::Sampler>,
    pub set_layouts: Vec<vk::DescriptorSetLayout>,
    pub layout: vk::PipelineLayout,
    pub render_pass: vk::RenderPass,
    modules: Vec<vk::ShaderModule>,
    libraries: Vec<Objects<'a>>,
    pub pipeline: vk::Pipeline,
    /// The latest run's buffers with an address, which keep the next run's from getting the same.
    pub occupied: Vec<Mapped>,
}

pub fn compile(
    device: &Device,
    recorded: &Pipeline,
    job: &Job,
    progress: &mut impl Progress,
) -> Compiled {
    progress.preparing();
    let mut adapted = recorded.clone();
    let subgroup_mismatch = subgroups::adapt_pipeline(device, &mut adapted);
    let has_valid_draw = job.has_generated_state && job.reach_backend;
    if has_valid_draw && device.driver.compiles_at_first_use() {
        valid_draw::allow_unwritten_descriptors(device, &mut adapted.layout);
    }
    let recorded = &adapted;
    let mut objects = match Objects::new(device, recorded) {
        Ok(objects) => objects,
        Err(error) => {
            return Compiled::Skipped(format!(
                "its layout or render pass cannot be made on this device: {}",
                result_name(error.as_raw())
            ));
        }
    };
    let refused = |call: &str, error: vk::Result| Compiled::Refused {
        call: call.into(),
        error: result_name(error.as_raw()),
        log: messages::take(),
    };
    let lists = job.lists && device.enabled.has_feature(listing::FEATURE);
    messages::take();
    if let Err(error) =
        progress.compiling(|| objects.create(if lists { listing::FLAGS } else { 0 }))
    {
        return refused(recorded.kind.call(), error);
    }

    if lists
        && recorded.kind != PipelineKind::ShaderObject
        && !recorded.is_library()
        && let Ok(own) = listing::read(device, objects.pipeline)
    {
        progress.listed(own);
    }
    let backend_unchecked = match () {
        () if !device.driver.compiles_at_first_use() || recorded.all_stages().next().is_none() => {
            None
        }
        () if recorded.is_library() => Some(
            "it is a library, whose back end runs for the pipelines that are linked from it".into(),
        ),
        () if !job.reach_backend => Some(
            "lavapipe runs its back end at the first dispatch or draw, and there was none; \
             `--backend always` adds one"
                .into(),
        ),
        () => {
            let used = match recorded.is_compute() {
                true => progress
                    .compiling(|| objects.dispatch_nothing((job.idle)(recorded)))
                    .map(|()| None),
                false if has_valid_draw => objects.submit_valid_draw(progress).map(|()| None),
                false => objects.draw_nothing(progress),
            };
            match used {
                Ok(unchecked) => unchecked,
                Err(error) => return refused("vkQueueSubmit", error),
            }
        }
    };
    match &subgroup_mismatch {
        Some(mismatch) => progress.built(&mut Unfit(&mismatch.describe(&device.driver.name))),
        None => progress.built(&mut objects),
    }
    let state_unchecked = subgroup_mismatch
        .filter(|mismatch| matches!(mismatch, SubgroupMismatch::Required(_)))
        .map(|mismatch| {
            format!("{}, so it was compiled without that", mismatch.describe(&device.driver.name))
        });
    Compiled::Accepted { state_unchecked, backend_unchecked }
}

/// A pipeline that would not give the recorded results, and why.
struct Unfit<'a>(&'a str);

impl crate::Runner for Unfit<'_> {
    fn run(
        &mut self,
        _: &nirscope_format::Dispatch,
        _: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Compiled> {
        Err(Compiled::Skipped(self.0.into()))
    }
}

impl<'a> Objects<'a> {
    /// All but what has to be compiled.
    fn new(device: &'a Device, recorded: &'a Pipeline) -> Result<Self, vk::Result> {
        let mut objects = Objects {
            device,
            recorded,
            push_constants: Vec::new(),
            shaders: Vec::new(),
            samplers: Vec::new(),
            set_layouts: Vec::new(),
            layout: vk::PipelineLayout::null(),
            render_pass: vk::RenderPass::null(),
            modules: Vec::new(),
            occupied: Vec::new(),
            libraries: recorded
                .libraries
                .iter()
                .map(|library| Self::new(device, library))
                .collect::<Result<_, _>>()?,
            pipeline: vk::Pipeline::null(),
        };
        // One that is linked may leave its layout to its libraries.
        let needs_layout = recorded.libraries.is_empty()
            || recorded.layout != Layout::default()
            || recorded.kind == PipelineKind::RayTracing;
        if needs_layout && !uses_descriptor_heaps(recorded) {
            objects.create_layout(&recorded.layout)?;
        }
        if let Some((info, links)) = recorded.render_pass.split_first() {
            let second = &registry::VkRenderPassCreateInfo2;
            objects.render_pass = match info.s_type == second.s_type {
                true => unsafe {
                    device.handle.create_render_pass2(
                        &*Chain::rooted(second, info, links).head().cast(),
                        None,
                    )
                },
                false => unsafe {
                    device.handle.create_render_pass(
                        &*Chain::rooted(&registry::VkRenderPassCreateInfo, info, links)
                            .head()
                            .cast(),
                        None,
                    )
                },
            }?;
        }
        Ok(objects)
    }

    fn create_layout(&mut self, layout: &Layout) -> Result<(), vk::Result> {
        let is_independent =
            layout.flags & vk::PipelineLayoutCreateFlags::INDEPENDENT_SETS_EXT.as_raw() != 0
                && self.recorded.kind == PipelineKind::Graphics;
        for set in &layout.sets {
            // A library has null for a set that another one gives.
            let created = if is_independent && *set == SetLayout::default() {
                vk::DescriptorSetLayout::null()
            } else {
                self.create_set_layout(set)?
            };
            self.set_layouts.push(created);
        }
        let room = self.device.limits.max_push_constants_size;
        let ranges = layout.push_constants.iter().map(|range| vk::PushConstantRange {
            stage_flags: vk::ShaderStageFlags::from_raw(range.stages),
            offset: range.offset,
            size: range.size.min(room.saturating_sub(range.offset)),
        });
        self.push_constants = ranges.collect();
        let info = vk::PipelineLayoutCreateInfo::default()
            .flags(vk::PipelineLayoutCreateFlags::from_raw(layout.flags))
            .set_layouts(&self.set_layouts)
            .push_constant_ranges(&self.push_constants);
        self.layout = unsafe { self.device.handle.create_pipeline_layout(&info, None) }?;
        Ok(())
    }

    fn create_set_layout(
        &mut self,
        set: &SetLayout,
    ) -> Result<vk::DescriptorSetLayout, vk::Result> {
        let mut samplers = Vec::new();
        for binding in &set.bindings {
            let own = binding.samplers.iter().map(|sampler| {
                create_sampler(self.device, sampler).inspect(|&made| self.samplers.push(made))
            });
            samplers.push(own.collect::<Result<Vec<_>, _>>()?);
        }
        let bindings = set.bindings.iter().zip(&samplers).map(|(binding, samplers)| {
            vk::DescriptorSetLayoutBinding {
                binding: binding.binding,
                descriptor_type: vk::DescriptorType::from_raw(binding.descriptor_type as i32),
                descriptor_count: binding.count,
                stage_flags: vk::ShaderStageFlags::from_raw(binding.stages),
                p_immutable_samplers: if !samplers.is_empty()
                    && samplers.len() == binding.count as usize
                {
                    samplers.as_ptr()
                } else {
                    std::ptr::null()
                },
                ..Default::default()
            }
        });
        let bindings: Vec<_> = bindings.collect();
        let mut chain = Chain::new(&set.chain, "VkDescriptorSetLayoutCreateInfo");
        let mut info = vk::DescriptorSetLayoutCreateInfo::default()
            .flags(vk::DescriptorSetLayoutCreateFlags::from_raw(set.flags))
            .bindings(&bindings);
        info.p_next = chain.head();
        unsafe { self.device.handle.create_descriptor_set_layout(&info, None) }
    }

    fn create(&mut self, more_flags: u32) -> Result<(), vk::Result> {
        self.libraries.iter_mut().try_for_each(|library| library.create(more_flags))?;
        let device = &self.device.handle;
        let recorded = self.recorded;
        let cache = vk::PipelineCache::null();
        let mut prepared =
            Vec::from_iter(recorded.stages.iter().map(|stage| Prepared::new(stage, recorded.kind)));
        if recorded.kind == PipelineKind::ShaderObject {
            let infos = Vec::from_iter(prepared.iter_mut().map(|own| {
                own.shader_info()
                    .set_layouts(&self.set_layouts)
                    .push_constant_ranges(&self.push_constants)
            }));
            self.shaders = unsafe { self.shader_objects().create_shaders(&infos, None) }
                .map_err(|(_, error)| error)?;
            return Ok(());
        }
        let mut stages = Vec::new();
        for own in &mut prepared {
            let module = unsafe { device.create_shader_module(&own.module_info(), None) }?;
            self.modules.push(module);
            stages.push(own.stage_info().module(module));
        }

        let mut links = recorded.chain.clone();
        let wide_flags = links
            .iter_mut()
            .filter(|link| link.s_type == registry::VkPipelineCreateFlags2CreateInfo.s_type)
            .flat_map(|link| &mut link.fields);
        for flags in wide_flags.flat_map(|field| &mut field.values) {
            *flags = *flags & !u64::from(DROPPED_FLAGS) | u64::from(more_flags);
        }
        let flags = vk::PipelineCreateFlags::from_raw(recorded.flags & !DROPPED_FLAGS | more_flags);
        let state = recorded.state.clone().unwrap_or_default();
        let libraries = Vec::from_iter(self.libraries.iter().map(|library| library.pipeline));
        let mut linked = vk::PipelineLibraryCreateInfoKHR::default().libraries(&libraries);
        let created = match recorded.kind {
            PipelineKind::Graphics => {
                let mut chain =
                    Chain::rooted(&registry::VkGraphicsPipelineCreateInfo, &state, &links);
                let info: vk::GraphicsPipelineCreateInfo = unsafe { *chain.head().cast() };
                let info = info
                    .flags(flags)
                    .stages(&stages)
                    .layout(self.layout)
                    .render_pass(self.render_pass)
                    .base_pipeline_index(-1);
                unsafe {
                    device.create_graphics_pipelines(
                        cache,
                        &[if libraries.is_empty() { info } else { info.push_next(&mut linked) }],
                        None,
                    )
                }
            }
            PipelineKind::RayTracing => {
                let mut chain =
                    Chain::rooted(&registry::VkRayTracingPipelineCreateInfoKHR, &state, &links);
                let info: vk::RayTracingPipelineCreateInfoKHR = unsafe { *chain.head().cast() };
                let info =
                    info.flags(flags).stages(&stages).layout(self.layout).base_pipeline_index(-1);
                let info = if libraries.is_empty() { info } else { info.library_info(&linked) };
                unsafe {
                    self.ray_tracing().create_ray_tracing_pipelines(
                        vk::DeferredOperationKHR::null(),
                        cache,
                        &[info],
                        None,
                    )
                }
            }
            PipelineKind::Compute | PipelineKind::ShaderObject => {
                let mut chain = Chain::new(&links, "VkComputePipelineCreateInfo");
                let stage = *stages.first().ok_or(vk::Result::ERROR_UNKNOWN)?;
                let mut info = vk::ComputePipelineCreateInfo::default()
                    .flags(flags)
                    .stage(stage)
                    .layout(self.layout)
                    .base_pipeline_index(-1);
                info.p_next = chain.head();
                unsafe { device.create_compute_pipelines(cache, &[info], None) }
            }
        };
        self.pipeline = created.map_err(|(_, error)| error)?[0];
        Ok(())
    }

    /// A dispatch of no workgroups compiles the shader and runs none of it, so lavapipe takes it
    /// even where we cannot make up what Vulkan wants bound.
    fn dispatch_nothing(&mut self, idle: Option<Dispatch>) -> Result<(), vk::Result> {
        if idle.is_some_and(|idle| {
            self.run(&idle, idle.resources.iter().map(Resource::bytes).collect()).is_ok()
        }) {
            return Ok(());
        }
        self.submit(|commands| unsafe { self.device.handle.cmd_dispatch(commands, 0, 0, 0) })
    }

    /// Runs some commands with the shader bound, and waits for them.
    pub fn submit(&self, record: impl FnOnce(vk::CommandBuffer)) -> Result<(), vk::Result> {
        let device = &self.device.handle;
        let pool = unsafe {
            device.create_command_pool(
                &vk::CommandPoolCreateInfo::default().queue_family_index(self.device.queue_family),
                None,
            )
        }?;
        let run = || unsafe {
            let allocation =
                vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let buffers = device.allocate_command_buffers(&allocation)?;
            device.begin_command_buffer(buffers[0], &vk::CommandBufferBeginInfo::default())?;
            let bind = |point| device.cmd_bind_pipeline(buffers[0], point, self.pipeline);
            match self.recorded.kind {
                PipelineKind::Compute => bind(vk::PipelineBindPoint::COMPUTE),
                PipelineKind::Graphics => bind(vk::PipelineBindPoint::GRAPHICS),
                PipelineKind::RayTracing => bind(vk::PipelineBindPoint::RAY_TRACING_KHR),
                PipelineKind::ShaderObject => {
                    let stages = Vec::from_iter(
                        self.recorded
                            .stages
                            .iter()
                            .map(|own| vk::ShaderStageFlags::from_raw(own.stage)),
                    );
                    self.shader_objects().cmd_bind_shaders(buffers[0], &stages, &self.shaders)
                }
            }
            record(buffers[0]);
            device.end_command_buffer(buffers[0])?;
            let queue = device.get_device_queue(self.device.queue_family, 0);
            device.queue_submit(
                queue,
                &[vk::SubmitInfo::default().command_buffers(&buffers)],
                vk::Fence::null(),
            )?;
            device.queue_wait_idle(queue)
        };
        let result = run();
        unsafe { device.destroy_command_pool(pool, None) };
        result
    }

    pub fn ray_tracing(&self) -> ash::khr::ray_tracing_pipeline::Device {
        ash::khr::ray_tracing_pipeline::Device::new(&self.device.instance, &self.device.handle)
    }

    fn shader_objects(&self) -> ash::ext::shader_object::Device {
        ash::ext::shader_object::Device::new(&self.device.instance, &self.device.handle)
    }
}

pub fn create_sampler(device: &Device, recorded: &[Structure]) -> Result<vk::Sampler, vk::Result> {
    let mut chain = Chain::new(recorded, "VkSamplerCreateInfo");
    let first = unsafe { nirscope_vulkan::links(chain.head()) }.next();
    let (_, info) = first
        .filter(|(ty, _)| *ty == vk::StructureType::SAMPLER_CREATE_INFO)
        .ok_or(vk::Result::ERROR_UNKNOWN)?;
    unsafe { device.handle.create_sampler(&*info.cast(), None) }
}

impl Drop for Objects<'_> {
    fn drop(&mut self) {
        let device = &self.device.handle;
        unsafe {
            for &shader in &self.shaders {
                self.shader_objects().destroy_shader(shader, None);
            }
            device.destroy_pipeline(self.pipeline, None);
            self.modules.iter().for_each(|&module| device.destroy_shader_module(module, None));
            device.destroy_render_pass(self.render_pass, None);
            device.destroy_pipeline_layout(self.layout, None);
            for &layout in &self.set_layouts {
                device.destroy_descriptor_set_layout(layout, None);
            }
            self.samplers.iter().for_each(|&sampler| device.destroy_sampler(sampler, None));
        }
    }
}

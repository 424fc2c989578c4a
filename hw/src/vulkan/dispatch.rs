//! Runs one dispatch of a pipeline.

use ash::vk::{
    self, DescriptorSetLayoutCreateFlags as SetFlags, DescriptorType as Type, ImageLayout,
};
use nirscope_format::{Dispatch, SetLayout};
use nirscope_vulkan::{barrier, is_dynamic, result_name, transition, uses_descriptor_heaps};

use super::pipeline::Objects;
use super::resources::{Descriptor, Lack, Resources, descriptor_type, unmade};
use crate::pointers::Moves;
use crate::{Compiled, Runner};

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;

/// A descriptor pool, and a set from it for each of the layout's that is not pushed.
pub struct Sets<'a> {
    device: &'a ash::Device,
    pool: vk::DescriptorPool,
    pub sets: Vec<Option<vk::DescriptorSet>>,
}

impl Runner for Objects<'_> {
    fn run(
        &mut self,
        dispatch: &Dispatch,
        mut contents: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Compiled> {
        let device = &self.device.handle;
        self.check(dispatch).map_err(Compiled::Skipped)?;
        let mut resources = Resources::new(self.device, dispatch).map_err(Compiled::Skipped)?;
        let descriptors: Result<Vec<_>, _> =
            dispatch.arguments.iter().map(|argument| resources.descriptor(argument)).collect();
        let descriptors = descriptors.map_err(Compiled::Skipped)?;
        let sets = Sets::new(self).map_err(|error| Compiled::Skipped(unmade(error)))?;

        let mut moves = Moves::default();
        for (resource, mapped) in dispatch
            .resources
            .iter()
            .zip(&resources.buffers)
            .filter(|(resource, _)| resource.address != 0)
        {
            moves.add(resource.address, self.address(mapped.buffer), resource.size);
        }
        let mut push_constants = dispatch.push_constants.clone();
        contents.iter_mut().chain([&mut push_constants]).for_each(|bytes| moves.apply(bytes));
        for (mapped, bytes) in resources.buffers.iter_mut().zip(&contents) {
            unsafe { mapped.fill(bytes) }
        }

        let submitted = self.submit(|commands| unsafe {
            let pictures = || {
                resources
                    .images
                    .iter()
                    .map(|picture| (picture, resources.buffers[picture.resource].buffer))
            };
            barrier(
                device,
                commands,
                &Vec::from_iter(pictures().map(|(picture, _)| {
                    transition(
                        picture.image,
                        picture.range,
                        ImageLayout::UNDEFINED,
                        ImageLayout::GENERAL,
                    )
                })),
            );
            for (picture, buffer) in pictures() {
                match picture.copies.as_slice() {
                    [] => device.cmd_clear_color_image(
                        commands,
                        picture.image,
                        ImageLayout::GENERAL,
                        &Default::default(),
                        &[picture.range],
                    ),
                    copies => device.cmd_copy_buffer_to_image(
                        commands,
                        buffer,
                        picture.image,
                        ImageLayout::GENERAL,
                        copies,
                    ),
                }
            }
            barrier(device, commands, &[]);
            self.bind(commands, dispatch, &descriptors, &sets);
            self.push(commands, &push_constants);
            match [dispatch.launch.grid.offset, dispatch.launch.grid.size]
                .map(|axes| axes.map(|count| count as u32))
            {
                [[0, 0, 0], [x, y, z]] => device.cmd_dispatch(commands, x, y, z),
                [[base_x, base_y, base_z], [x, y, z]] => {
                    device.cmd_dispatch_base(commands, base_x, base_y, base_z, x, y, z)
                }
            }
            barrier(device, commands, &[]);
            for (picture, buffer) in pictures().filter(|(picture, _)| !picture.copies.is_empty()) {
                device.cmd_copy_image_to_buffer(
                    commands,
                    picture.image,
                    ImageLayout::GENERAL,
                    buffer,
                    &picture.copies,
                );
            }
            barrier(device, commands, &[]);
        });
        submitted.map_err(|error| Compiled::Refused {
            call: "vkQueueSubmit".into(),
            error: result_name(error.as_raw()),
            log: String::new(),
        })?;

        let back = moves.reversed();
        for (mapped, bytes) in resources.buffers.iter().zip(&mut contents) {
            bytes.copy_from_slice(unsafe { mapped.bytes(0..mapped.size) });
            back.apply(bytes);
        }
        let buffers = std::mem::take(&mut resources.buffers).into_iter().zip(&dispatch.resources);
        // Views go before their buffers do.
        drop(resources);
        self.occupied = buffers.filter(|(_, own)| own.address != 0).map(|(kept, _)| kept).collect();
        Ok(contents)
    }
}

impl Objects<'_> {
    fn check(&self, dispatch: &Dispatch) -> Result<(), Lack> {
        let (grid, sets) = (dispatch.launch.grid, &self.recorded.layout.sets);
        let most = self.device.limits.max_compute_work_group_count;
        let is_declared = dispatch.arguments.iter().all(|argument| {
            let mut bindings =
                sets.get(argument.set as usize).into_iter().flat_map(|set| &set.bindings);
            bindings.any(|own| {
                own.binding == argument.binding
                    && own.descriptor_type == argument.descriptor_type
                    && argument.element < own.count
            })
        });
        match () {
            () if (0..3).any(|axis| {
                grid.size[axis].saturating_add(grid.offset[axis]) > most[axis].into()
            }) =>
            {
                Err(format!("{} cannot run {grid} workgroups", self.device.driver.name))
            }
            () if sets.iter().any(|set| has(set, SetFlags::DESCRIPTOR_BUFFER_EXT)) => {
                Err("descriptor buffers are not replayed".into())
            }
            () if uses_descriptor_heaps(self.recorded) => {
                Err("dispatches that use descriptor heaps are not replayed".into())
            }
            () if !is_declared => Err("it binds a descriptor that its layout does not have".into()),
            () => Ok(()),
        }
    }

    pub fn address(&self, buffer: vk::Buffer) -> u64 {
        let (device, info) = (self.device, vk::BufferDeviceAddressInfo::default().buffer(buffer));
        match device.enabled.has_extension("VK_KHR_buffer_device_address") {
            true => unsafe {
                ash::khr::buffer_device_address::Device::new(&device.instance, &device.handle)
                    .get_buffer_device_address(&info)
            },
            false => unsafe { device.handle.get_buffer_device_address(&info) },
        }
    }

    unsafe fn bind(
        &self,
        commands: vk::CommandBuffer,
        dispatch: &Dispatch,
        descriptors: &[Descriptor],
        sets: &Sets,
    ) {
        let device = &self.device.handle;
        for (number, (layout, set)) in (0..).zip(self.recorded.layout.sets.iter().zip(&sets.sets)) {
            let own = dispatch
                .arguments
                .iter()
                .zip(descriptors)
                .filter(|(argument, _)| argument.set == number);
            // An immutable sampler is not written.
            let own = own.filter(|(argument, _)| {
                descriptor_type(argument) != Type::SAMPLER || !argument.sampler.is_empty()
            });
            let writes = Vec::from_iter(own.map(|(argument, descriptor)| vk::WriteDescriptorSet {
                dst_set: set.unwrap_or_default(),
                dst_binding: argument.binding,
                dst_array_element: argument.element,
                descriptor_count: 1,
                descriptor_type: descriptor_type(argument),
                p_image_info: &descriptor.image,
                p_buffer_info: &descriptor.buffer,
                p_texel_buffer_view: &descriptor.texels,
                ..Default::default()
            }));
            let dynamic: usize = layout
                .bindings
                .iter()
                .filter(|binding| is_dynamic(Type::from_raw(binding.descriptor_type as i32)))
                .map(|binding| binding.count as usize)
                .sum();
            match set {
                Some(set) => unsafe {
                    device.update_descriptor_sets(&writes, &[]);
                    device.cmd_bind_descriptor_sets(
                        commands,
                        COMPUTE,
                        self.layout,
                        number,
                        &[*set],
                        &vec![0; dynamic],
                    );
                },
                None if writes.is_empty() => {}
                None => unsafe {
                    ash::khr::push_descriptor::Device::new(&self.device.instance, device)
                        .cmd_push_descriptor_set(commands, COMPUTE, self.layout, number, &writes)
                },
            }
        }
    }

    /// Each word is pushed for every stage whose range holds it, as Vulkan demands.
    unsafe fn push(&self, commands: vk::CommandBuffer, bytes: &[u8]) {
        let own = self
            .push_constants
            .iter()
            .filter(|range| range.stage_flags.contains(vk::ShaderStageFlags::COMPUTE));
        for offset in own.flat_map(|range| (range.offset..range.offset + range.size).step_by(4)) {
            let holding = self
                .push_constants
                .iter()
                .filter(|range| offset.wrapping_sub(range.offset) < range.size);
            let stages = holding
                .fold(vk::ShaderStageFlags::empty(), |stages, range| stages | range.stage_flags);
            let word: [u8; 4] =
                std::array::from_fn(|byte| bytes.get(offset as usize + byte).copied().unwrap_or(0));
            unsafe {
                self.device.handle.cmd_push_constants(commands, self.layout, stages, offset, &word)
            };
        }
    }
}

fn has(set: &SetLayout, flags: SetFlags) -> bool {
    set.flags & flags.as_raw() != 0
}

impl<'a> Sets<'a> {
    pub fn new(objects: &Objects<'a>) -> Result<Self, vk::Result> {
        let (device, layouts) = (&*objects.device.handle, &objects.recorded.layout.sets);
        let bindings =
            layouts.iter().flat_map(|set| &set.bindings).filter(|binding| binding.count > 0);
        let sizes = bindings.map(|binding| vk::DescriptorPoolSize {
            ty: Type::from_raw(binding.descriptor_type as i32),
            descriptor_count: binding.count,
        });
        let sizes = Vec::from_iter(
            sizes.chain([vk::DescriptorPoolSize { ty: Type::SAMPLER, descriptor_count: 1 }]),
        );
        let mut info = vk::DescriptorPoolCreateInfo::default()
            .max_sets(layouts.len() as u32 + 1)
            .pool_sizes(&sizes);
        if layouts.iter().any(|set| has(set, SetFlags::UPDATE_AFTER_BIND_POOL)) {
            info.flags = vk::DescriptorPoolCreateFlags::UPDATE_AFTER_BIND;
        }
        let mut made = Self {
            device,
            pool: unsafe { device.create_descriptor_pool(&info, None) }?,
            sets: Vec::new(),
        };
        for (layout, handle) in layouts.iter().zip(&objects.set_layouts) {
            let count = [layout
                .bindings
                .iter()
                .max_by_key(|binding| binding.binding)
                .map_or(0, |last| last.count)];
            let mut counts = vk::DescriptorSetVariableDescriptorCountAllocateInfo::default()
                .descriptor_counts(&count);
            let mut info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(made.pool)
                .set_layouts(std::slice::from_ref(handle));
            if objects.device.enabled.has_feature("descriptorBindingVariableDescriptorCount") {
                info = info.push_next(&mut counts);
            }
            let set = (!has(layout, SetFlags::PUSH_DESCRIPTOR_KHR))
                .then(|| unsafe { device.allocate_descriptor_sets(&info) });
            made.sets.push(set.transpose()?.map(|sets| sets[0]));
        }
        Ok(made)
    }
}

impl Drop for Sets<'_> {
    fn drop(&mut self) {
        unsafe { self.device.destroy_descriptor_pool(self.pool, None) };
    }
}

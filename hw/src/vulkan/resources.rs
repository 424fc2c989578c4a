//! The buffers, images and views of one dispatch.

use ash::vk::{
    self, BufferUsageFlags as BufferUsage, DescriptorType as Type, ImageUsageFlags as ImageUsage,
};
use nirscope_format::{Argument, Bound, Dispatch, Image, Resource, View};
use nirscope_vulkan::{Mapped, format_info, levels, result_name};

use super::Device;
use super::pipeline::create_sampler;

/// Destroys what it has made when it is dropped.
pub struct Resources<'a> {
    device: &'a Device,
    /// One for each resource. An image is copied to and from its own.
    pub buffers: Vec<Mapped>,
    pub images: Vec<Picture>,
    memories: Vec<vk::DeviceMemory>,
    image_views: Vec<vk::ImageView>,
    buffer_views: Vec<vk::BufferView>,
    samplers: Vec<vk::Sampler>,
}

pub struct Picture {
    pub resource: usize,
    pub image: vk::Image,
    pub range: vk::ImageSubresourceRange,
    /// None if it is multisampled.
    pub copies: Vec<vk::BufferImageCopy>,
}

/// Whichever of them a descriptor's type takes.
#[derive(Default)]
pub struct Descriptor {
    pub buffer: vk::DescriptorBufferInfo,
    pub image: vk::DescriptorImageInfo,
    pub texels: vk::BufferView,
}

/// Why this device cannot be given the dispatch.
pub type Lack = String;

pub fn unmade(error: vk::Result) -> Lack {
    format!("its resources cannot be made on this device: {}", result_name(error.as_raw()))
}

fn format(number: u32) -> vk::Format {
    vk::Format::from_raw(number as i32)
}

pub fn descriptor_type(argument: &Argument) -> Type {
    Type::from_raw(argument.descriptor_type as i32)
}

fn image_usage(argument: &Argument) -> ImageUsage {
    if descriptor_type(argument) == Type::STORAGE_IMAGE {
        ImageUsage::STORAGE
    } else {
        ImageUsage::SAMPLED
    }
}

impl<'a> Resources<'a> {
    pub fn new(device: &'a Device, dispatch: &Dispatch) -> Result<Self, Lack> {
        let mut made = Self {
            device,
            buffers: Vec::new(),
            images: Vec::new(),
            memories: Vec::new(),
            image_views: Vec::new(),
            buffer_views: Vec::new(),
            samplers: Vec::new(),
        };
        for (position, resource) in dispatch.resources.iter().enumerate() {
            let uses =
                Vec::from_iter(dispatch.arguments.iter().filter(|argument| {
                    argument.bound.has_resource() && argument.resource == position
                }));
            made.add_buffer(resource, &uses)?;
            if let Some(image) = resource.image.filter(|_| !uses.is_empty()) {
                made.add_image(position, &image, resource.size, &uses)?;
            }
        }
        Ok(made)
    }

    fn add_buffer(&mut self, resource: &Resource, uses: &[&Argument]) -> Result<(), Lack> {
        let mut usage = BufferUsage::TRANSFER_SRC
            | BufferUsage::TRANSFER_DST
            | BufferUsage::STORAGE_BUFFER
            | BufferUsage::UNIFORM_BUFFER;
        if uses.iter().any(|argument| matches!(argument.bound, Bound::Texels(_))) {
            usage |= BufferUsage::STORAGE_TEXEL_BUFFER | BufferUsage::UNIFORM_TEXEL_BUFFER;
        }
        if resource.address != 0 {
            self.device
                .enabled
                .has_feature("bufferDeviceAddress")
                .ok_or("it needs bufferDeviceAddress")?;
            usage |= BufferUsage::SHADER_DEVICE_ADDRESS;
        }
        self.buffers.push(
            unsafe { Mapped::new(&self.device.handle, &self.device.memory, resource.size, usage) }
                .map_err(unmade)?,
        );
        Ok(())
    }

    fn add_image(
        &mut self,
        resource: usize,
        image: &Image,
        size: u64,
        uses: &[&Argument],
    ) -> Result<(), Lack> {
        let (device, handle) = (self.device, &self.device.handle);
        let (levels, _) = levels(image)
            .filter(|(_, packed)| *packed == size)
            .ok_or("an image's contents are not of its size")?;
        let mut usage = ImageUsage::TRANSFER_SRC | ImageUsage::TRANSFER_DST;
        let mut flags = vk::ImageCreateFlags::empty();
        for argument in uses {
            let Bound::Image(view) = argument.bound else { continue };
            usage |= image_usage(argument);
            if view.format != image.format {
                flags |=
                    vk::ImageCreateFlags::MUTABLE_FORMAT | vk::ImageCreateFlags::EXTENDED_USAGE;
            }
            if matches!(
                vk::ImageViewType::from_raw(view.kind as i32),
                vk::ImageViewType::CUBE | vk::ImageViewType::CUBE_ARRAY
            ) {
                flags |= vk::ImageCreateFlags::CUBE_COMPATIBLE;
            }
        }
        let kind = vk::ImageType::from_raw(image.kind.min(2) as i32);
        let samples = vk::SampleCountFlags::from_raw(image.samples);
        let most = unsafe {
            device.instance.get_physical_device_image_format_properties(
                device.physical,
                format(image.format),
                kind,
                vk::ImageTiling::OPTIMAL,
                usage,
                flags,
            )
        };
        let fits = most.is_ok_and(|most| {
            let limits = [
                most.max_extent.width,
                most.max_extent.height,
                most.max_extent.depth,
                most.max_array_layers,
                most.max_mip_levels,
            ];
            image
                .extent
                .iter()
                .chain([&image.layers, &image.levels])
                .zip(limits)
                .all(|(&own, limit)| own <= limit)
                && most.sample_counts.contains(samples)
        });
        if !fits {
            return Err(format!(
                "{} has no {:?} image of this shape, with {} sample(s), for {usage:?}",
                device.driver.name,
                format(image.format),
                image.samples
            ));
        }
        let info = vk::ImageCreateInfo::default()
            .flags(flags)
            .image_type(kind)
            .format(format(image.format))
            .extent(levels[0].extent)
            .mip_levels(image.levels)
            .array_layers(image.layers)
            .samples(samples)
            .usage(usage);
        let aspect_mask = format_info(image.format).map(|info| info.aspect()).unwrap_or_default();
        let copies = (0..).zip(&levels).filter(|_| image.samples == 1).map(|(mip_level, level)| {
            let layers = vk::ImageSubresourceLayers {
                aspect_mask,
                mip_level,
                base_array_layer: 0,
                layer_count: image.layers,
            };
            vk::BufferImageCopy::default()
                .buffer_offset(level.offset)
                .image_subresource(layers)
                .image_extent(level.extent)
        });
        let range = vk::ImageSubresourceRange::default()
            .aspect_mask(aspect_mask)
            .level_count(image.levels)
            .layer_count(image.layers);
        let image = unsafe { handle.create_image(&info, None) }.map_err(unmade)?;
        self.images.push(Picture { resource, image, range, copies: copies.collect() });
        let needs = unsafe { handle.get_image_memory_requirements(image) };
        let allocation = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(needs.memory_type_bits.trailing_zeros());
        let memory = unsafe { handle.allocate_memory(&allocation, None) }.map_err(unmade)?;
        self.memories.push(memory);
        unsafe { handle.bind_image_memory(image, memory, 0) }.map_err(unmade)
    }

    pub fn descriptor(&mut self, argument: &Argument) -> Result<Descriptor, Lack> {
        let (device, mut descriptor) = (self.device, Descriptor::default());
        descriptor.buffer.range = vk::WHOLE_SIZE;
        if !argument.sampler.is_empty() {
            descriptor.image.sampler = create_sampler(device, &argument.sampler).map_err(unmade)?;
            self.samplers.push(descriptor.image.sampler);
        }
        let (limits, ty) = (&device.limits, descriptor_type(argument));
        let (alignment, most) = match ty {
            Type::UNIFORM_BUFFER | Type::UNIFORM_BUFFER_DYNAMIC => {
                (limits.min_uniform_buffer_offset_alignment, limits.max_uniform_buffer_range.into())
            }
            Type::STORAGE_BUFFER | Type::STORAGE_BUFFER_DYNAMIC => {
                (limits.min_storage_buffer_offset_alignment, limits.max_storage_buffer_range.into())
            }
            _ => (limits.min_texel_buffer_offset_alignment, u64::MAX),
        };
        if !argument.offset.is_multiple_of(alignment) || argument.size > most {
            return Err(format!(
                "{} cannot bind {} bytes at offset {}",
                device.driver.name, argument.size, argument.offset
            ));
        }
        match argument.bound {
            Bound::Buffer => {
                descriptor.buffer = vk::DescriptorBufferInfo {
                    buffer: self.buffers[argument.resource].buffer,
                    offset: argument.offset,
                    range: argument.size,
                }
            }
            Bound::Texels(texel) => descriptor.texels = self.texel_view(argument, texel)?,
            Bound::Image(view) => {
                (descriptor.image.image_view, descriptor.image.image_layout) =
                    (self.image_view(argument, view)?, vk::ImageLayout::GENERAL)
            }
            _ if ty != Type::SAMPLER && !device.enabled.has_feature("nullDescriptor") => {
                return Err("it needs nullDescriptor".into());
            }
            _ => {}
        }
        Ok(descriptor)
    }

    fn texel_view(&mut self, argument: &Argument, texel: u32) -> Result<vk::BufferView, Lack> {
        use vk::FormatFeatureFlags as Features;
        let device = self.device;
        let size = format_info(texel).ok_or("a texel buffer's format is not known")?.size;
        let needed = if descriptor_type(argument) == Type::STORAGE_TEXEL_BUFFER {
            Features::STORAGE_TEXEL_BUFFER
        } else {
            Features::UNIFORM_TEXEL_BUFFER
        };
        if !unsafe {
            device.instance.get_physical_device_format_properties(device.physical, format(texel))
        }
        .buffer_features
        .contains(needed)
        {
            return Err(format!("{} has no {needed:?} of {:?}", device.driver.name, format(texel)));
        }
        let info = vk::BufferViewCreateInfo::default()
            .buffer(self.buffers[argument.resource].buffer)
            .format(format(texel))
            .offset(argument.offset)
            .range(argument.size - argument.size % u64::from(size));
        unsafe { device.handle.create_buffer_view(&info, None) }
            .map_err(unmade)
            .inspect(|&view| self.buffer_views.push(view))
    }

    fn image_view(&mut self, argument: &Argument, view: View) -> Result<vk::ImageView, Lack> {
        let is_within =
            |[first, count]: [u32; 2], all: u32| count > 0 && first.saturating_add(count) <= all;
        let picture = self.images.iter().find(|picture| picture.resource == argument.resource);
        let picture = picture
            .filter(|picture| {
                is_within(view.levels, picture.range.level_count)
                    && is_within(view.layers, picture.range.layer_count)
            })
            .ok_or("a view lies outside its image")?;
        let [r, g, b, a] =
            view.swizzle.map(|channel| vk::ComponentSwizzle::from_raw(channel as i32));
        let range = picture
            .range
            .base_mip_level(view.levels[0])
            .level_count(view.levels[1])
            .base_array_layer(view.layers[0])
            .layer_count(view.layers[1]);
        let mut usage = vk::ImageViewUsageCreateInfo::default().usage(image_usage(argument));
        let info = vk::ImageViewCreateInfo::default()
            .image(picture.image)
            .view_type(vk::ImageViewType::from_raw(view.kind as i32))
            .format(format(view.format))
            .components(vk::ComponentMapping { r, g, b, a })
            .subresource_range(range)
            .push_next(&mut usage);
        unsafe { self.device.handle.create_image_view(&info, None) }
            .map_err(unmade)
            .inspect(|&view| self.image_views.push(view))
    }
}

impl Drop for Resources<'_> {
    fn drop(&mut self) {
        let device = &self.device.handle;
        unsafe {
            self.samplers.iter().for_each(|&sampler| device.destroy_sampler(sampler, None));
            self.buffer_views.iter().for_each(|&view| device.destroy_buffer_view(view, None));
            self.image_views.iter().for_each(|&view| device.destroy_image_view(view, None));
            self.images.iter().for_each(|picture| device.destroy_image(picture.image, None));
            self.memories.iter().for_each(|&memory| device.free_memory(memory, None));
        }
    }
}

//! Works out, from what is bound, which memory a dispatch can touch and how it is bound.
//!
//! A resource is planned only if copying it is valid usage. Vulkan requires every descriptor of a
//! binding that a shader uses to be valid, unless the binding is partially bound or updated after
//! bind. For those, a buffer is safe to copy if we can keep its memory alive. An image is not, since
//! it may be in any layout.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ash::vk::{self, DescriptorBindingFlags as Flags, DescriptorType as Type, Handle};
use nirscope_format::{
    self as format, Argument, Binding, Bound, Resource, View, possible_pointers,
};
use nirscope_recorder::{Extent, MAX_KEPT, locked, merge};
use nirscope_vulkan::{format_info, is_dynamic, levels};

use crate::descriptors::{Descriptor, Entry, Set, Slots};
use crate::device::Device;
use crate::queues::CommandPool;
use crate::recording::{BoundSet, Recording};
use crate::resources::{Buffer, Generation, Image, Memory};
use crate::shader::Shader;

/// Why a dispatch cannot be kept.
pub type Problem = String;

/// Why a descriptor's resource is not copied.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    Destroyed,
    Swapchain,
    Uncopyable,
    SliceOfVolume,
    UnprovenImage,
    UnprovenMemory,
    DepthWithoutGraphics,
    ConcurrentTransition,
}

#[derive(Default)]
pub struct Plan {
    /// With no contents yet.
    pub resources: Vec<Resource>,
    pub arguments: Vec<Argument>,
    pub pieces: Vec<Piece>,
    /// The sets that it was made from, as they were.
    sets: Vec<(Arc<Mutex<Set>>, Slots)>,
    buffers: Vec<BufferUse>,
    images: Vec<ImageUse>,
}

/// One copy: a part of a resource, and where it comes from.
pub struct Piece {
    pub resource: usize,
    pub bytes: Range<u64>,
    pub is_writable: bool,
    pub origin: Origin,
}

pub enum Origin {
    /// The memory is only held, so that it outlives our commands.
    Buffer { buffer: Arc<Buffer>, offset: u64, _memory: Option<Arc<Memory>> },
    Image {
        image: Arc<Image>,
        layout: vk::ImageLayout,
        layers: vk::ImageSubresourceLayers,
        extent: vk::Extent3D,
        _memories: Vec<Arc<Memory>>,
    },
}

struct BufferUse {
    /// `None` for one that is reached by its address.
    argument: Option<usize>,
    buffer: Arc<Buffer>,
    memory: Option<Arc<Memory>>,
    bytes: Range<u64>,
    is_writable: bool,
}

struct ImageUse {
    argument: usize,
    image: Arc<Image>,
    memories: Vec<Arc<Memory>>,
    aspect: vk::ImageAspectFlags,
    layout: vk::ImageLayout,
    view: View,
    is_writable: bool,
}

impl Plan {
    pub fn new(device: &Device, shader: &Shader, recording: &Recording) -> Result<Self, Problem> {
        if recording.is_conditional {
            return Err("it runs under conditional rendering".into());
        }
        if recording.pool.is_protected {
            return Err("its command buffer is protected".into());
        }
        let (mut plan, needs) = (Self::default(), shader.needs()?);
        for &(set, binding) in &needs.bindings {
            let unbound = || {
                format!(
                    "set {set} is not bound as a descriptor set; descriptor buffers are not \
                     recorded"
                )
            };
            let bound = recording.sets.get(set as usize).filter(|_| shader.uses_descriptor_sets);
            match bound.ok_or_else(unbound)? {
                BoundSet::None => return Err(unbound()),
                BoundSet::Pushed(own) => {
                    plan.add_binding(device, own, [set, binding], &[]).map(drop)?
                }
                BoundSet::Set(handle, offsets) => {
                    let own = device.sets.get(*handle).ok_or_else(unbound)?;
                    let seen = plan.add_binding(device, &locked(&own), [set, binding], offsets)?;
                    plan.sets.push((own, seen));
                }
            }
        }
        if needs.uses_addresses {
            plan.add_addressed(device, &recording.push_constants, needs.loads_addresses)?;
        }
        for image in &plan.images {
            image.check_queues(device, recording.pool).map_err(|obstacle| {
                let Argument { set, binding, .. } = plan.arguments[image.argument];
                format!("set {set}, binding {binding} {obstacle}")
            })?;
        }
        plan.place_buffers();
        plan.place_images()?;
        match plan.resources.iter().map(|resource| resource.size).sum::<u64>() {
            ..=MAX_KEPT => Ok(plan),
            size => Err(format!(
                "it binds {} MiB, and at most {} are kept of one dispatch",
                size >> 20,
                MAX_KEPT >> 20
            )),
        }
    }

    /// Whether a descriptor has been updated since.
    pub fn is_outdated(&self) -> bool {
        self.sets.iter().any(|(set, seen)| {
            seen.first().is_some_and(|&((binding, _), _)| locked(set).binding(binding) != *seen)
        })
    }

    /// Returns the descriptors that it found.
    fn add_binding(
        &mut self,
        device: &Device,
        own: &Set,
        [set, binding]: [u32; 2],
        offsets: &[u32],
    ) -> Result<Slots, Problem> {
        let (index, declared) = own
            .layout
            .bindings
            .iter()
            .enumerate()
            .find(|(_, each)| each.binding == binding)
            .ok_or_else(|| format!("set {set} has no binding {binding}"))?;
        let ty = |binding: &Binding| Type::from_raw(binding.descriptor_type as i32);
        if declared.descriptor_type > Type::STORAGE_BUFFER_DYNAMIC.as_raw() as u32 {
            return Err(format!("descriptors of type {:?} are not recorded", ty(declared)));
        }
        let earlier = own
            .layout
            .bindings
            .iter()
            .filter(|each| each.binding < binding && is_dynamic(ty(each)));
        let offsets = offsets
            .get(earlier.map(|each| each.count as usize).sum::<usize>()..)
            .filter(|_| is_dynamic(ty(declared)));
        let found = own.binding(binding);
        if found.is_empty() && (ty(declared) != Type::SAMPLER || declared.samplers.is_empty()) {
            return Err(format!(
                "set {set}, binding {binding} had not been written when the dispatch was recorded"
            ));
        }
        let (flags, first_image) = (own.get_binding_flags(index), self.images.len());
        let first_buffer = self.buffers.len();
        // An array with gaps is used as if it were partially bound, whatever its flags say.
        let mut is_proven = !flags.intersects(Flags::PARTIALLY_BOUND | Flags::UPDATE_AFTER_BIND)
            && (found.len() == declared.count as usize
                || flags.contains(Flags::VARIABLE_DESCRIPTOR_COUNT));
        for &((_, element), descriptor) in &found {
            let argument = Argument {
                set,
                binding,
                element,
                descriptor_type: declared.descriptor_type,
                ..Argument::default()
            };
            let shift = offsets
                .and_then(|offsets| offsets.get(element as usize))
                .map_or(0, |&shift| u64::from(shift));
            let added = self.add_descriptor(
                device,
                argument,
                descriptor,
                shift,
                declared.samplers.is_empty(),
            );
            // An array may hold what has been destroyed, if the shader leaves that alone.
            match added {
                Err(Obstacle::Destroyed) if declared.count > 1 => is_proven = false,
                Err(obstacle) => return Err(format!("set {set}, binding {binding} {obstacle}")),
                Ok(()) => {}
            }
        }
        let obstacle = if self.images.len() > first_image {
            Some(Obstacle::UnprovenImage)
        } else {
            let buffers = &self.buffers[first_buffer..];
            (!buffers.iter().all(BufferUse::holds_memory)).then_some(Obstacle::UnprovenMemory)
        };
        if let Some(obstacle) = obstacle.filter(|_| !is_proven) {
            return Err(format!("set {set}, binding {binding} {obstacle}"));
        }
        Ok(found)
    }

    fn add_descriptor(
        &mut self,
        device: &Device,
        mut argument: Argument,
        entry: Entry,
        shift: u64,
        takes_sampler: bool,
    ) -> Result<(), Obstacle> {
        let ty = Type::from_raw(argument.descriptor_type as i32);
        let position = self.arguments.len();
        let is_writable = matches!(
            ty,
            Type::STORAGE_BUFFER
                | Type::STORAGE_BUFFER_DYNAMIC
                | Type::STORAGE_TEXEL_BUFFER
                | Type::STORAGE_IMAGE
        );
        let buffer_use = |buffer, named_at: Generation, offset: u64, range: u64| {
            let buffer = device.buffers.get(buffer);
            let buffer = buffer
                .filter(|buffer| buffer.owned.generation <= named_at)
                .ok_or(Obstacle::Destroyed)?;
            let memory = buffer.get_memory();
            if memory.is_none() && !buffer.is_sparse {
                return Err(Obstacle::Destroyed);
            }
            let size =
                if range == vk::WHOLE_SIZE { buffer.size.saturating_sub(offset) } else { range };
            let bytes = (offset + shift).min(buffer.size)
                ..(offset + shift).saturating_add(size).min(buffer.size);
            buffer
                .is_copyable
                .then_some(BufferUse {
                    argument: Some(position),
                    buffer,
                    memory,
                    bytes,
                    is_writable,
                })
                .ok_or(Obstacle::Uncopyable)
        };
        match entry.descriptor {
            Descriptor::Buffer(buffer, offset, range) if !buffer.is_null() => {
                self.buffers.push(buffer_use(buffer, entry.generation, offset, range)?);
                argument.bound = Bound::Buffer;
            }
            Descriptor::Texels(view) if !view.is_null() => {
                let view = device.buffer_views.get(view);
                let view = view
                    .filter(|view| view.generation <= entry.generation)
                    .ok_or(Obstacle::Destroyed)?;
                self.buffers.push(buffer_use(
                    view.buffer,
                    view.generation,
                    view.offset,
                    view.range,
                )?);
                argument.bound = Bound::Texels(view.format.as_raw() as u32);
            }
            Descriptor::Image(view, layout, sampler) => {
                if takes_sampler && matches!(ty, Type::SAMPLER | Type::COMBINED_IMAGE_SAMPLER) {
                    argument.sampler = device.samplers.get(sampler).ok_or(Obstacle::Destroyed)?;
                }
                if ty != Type::SAMPLER && !view.is_null() {
                    let own = device.image_views.get(view);
                    let own = own
                        .filter(|view| view.generation <= entry.generation)
                        .ok_or(Obstacle::Destroyed)?;
                    let image = device.images.get(own.image).ok_or(Obstacle::Swapchain)?;
                    let memories = image.get_memories();
                    let memories = memories
                        .filter(|_| image.owned.generation <= own.generation)
                        .ok_or(Obstacle::Destroyed)?;
                    if !image.is_copyable {
                        return Err(Obstacle::Uncopyable);
                    }
                    let (range, whole) = (own.range, image.description);
                    let span = |first: u32, count: u32, all: u32| {
                        [first, count.min(all.saturating_sub(first))]
                    };
                    let view = View {
                        kind: own.kind.as_raw() as u32,
                        format: own.format.as_raw() as u32,
                        swizzle: [own.swizzle.r, own.swizzle.g, own.swizzle.b, own.swizzle.a]
                            .map(|channel| channel.as_raw() as u32),
                        levels: span(range.base_mip_level, range.level_count, whole.levels),
                        layers: span(range.base_array_layer, range.layer_count, whole.layers),
                    };
                    if whole.extent[2] > 1 && own.kind != vk::ImageViewType::TYPE_3D {
                        return Err(Obstacle::SliceOfVolume);
                    }
                    self.images.push(ImageUse {
                        argument: position,
                        image,
                        memories,
                        aspect: range.aspect_mask,
                        layout,
                        view,
                        is_writable,
                    });
                }
            }
            _ => {}
        }
        self.arguments.push(argument);
        Ok(())
    }

    /// A pointer that is in memory is not known until the dispatch runs, so then we take all that
    /// one could lead to, and later drop what none did.
    fn add_addressed(
        &mut self,
        device: &Device,
        push_constants: &[u8],
        takes_all: bool,
    ) -> Result<(), Problem> {
        let mut addressed = Vec::from_iter(
            device
                .buffers
                .lock()
                .values()
                .filter_map(|buffer| Some((*buffer.address.get()?, buffer.clone()))),
        );
        addressed.sort_by_key(|(address, _)| *address);
        for (address, buffer) in addressed {
            let is_pushed = possible_pointers(push_constants)
                .any(|(_, pointer)| pointer.wrapping_sub(address) < buffer.size);
            let (memory, bytes) = (buffer.get_memory(), 0..buffer.size);
            // Its memory has been freed, so a pointer to it is not one that the shader follows.
            if memory.is_none() && !buffer.is_sparse {
                continue;
            }
            let candidate = BufferUse { argument: None, buffer, memory, bytes, is_writable: true };
            let obstacle = match candidate.buffer.is_copyable {
                true => (!candidate.holds_memory()).then_some(Obstacle::UnprovenMemory),
                false => Some(Obstacle::Uncopyable),
            };
            match obstacle {
                Some(obstacle) if is_pushed => {
                    return Err(format!("what a push constant points to {obstacle}"));
                }
                None if is_pushed || takes_all => self.buffers.push(candidate),
                _ => {}
            }
        }
        Ok(())
    }

    fn place_buffers(&mut self) {
        let extent = |own: &BufferUse| {
            let (allocation, start) = own.buffer.place();
            Extent { allocation, bytes: start + own.bytes.start..start + own.bytes.end }
        };
        let (unions, places) = merge(&Vec::from_iter(self.buffers.iter().map(extent)));
        self.resources.extend(unions.iter().map(|union| Resource {
            size: union.bytes.end - union.bytes.start,
            ..Resource::default()
        }));
        for (own, (resource, offset)) in std::mem::take(&mut self.buffers).into_iter().zip(places) {
            let size = own.bytes.end - own.bytes.start;
            match (own.argument, own.buffer.address.get()) {
                (Some(position), _) => {
                    let argument = &mut self.arguments[position];
                    (argument.resource, argument.offset, argument.size) = (resource, offset, size);
                }
                (None, address) => {
                    self.resources[resource].address =
                        address.map_or(0, |address| address.wrapping_sub(offset))
                }
            }
            let origin =
                Origin::Buffer { buffer: own.buffer, offset: own.bytes.start, _memory: own.memory };
            self.pieces.extend((size > 0).then_some(Piece {
                resource,
                bytes: offset..offset + size,
                is_writable: own.is_writable,
                origin,
            }));
        }
    }

    /// Each plane of an image is one resource, of the levels and layers that its views span.
    fn place_images(&mut self) -> Result<(), Problem> {
        let mut rest = std::mem::take(&mut self.images);
        while let Some(first) = rest.first().map(|first| (first.image.clone(), first.aspect)) {
            let uses =
                Vec::from_iter(rest.extract_if(.., |own| {
                    Arc::ptr_eq(&own.image, &first.0) && own.aspect == first.1
                }));
            let spanned = |part: fn(&View) -> [u32; 2]| {
                let start = uses.iter().map(|own| part(&own.view)[0]).min().unwrap_or(0);
                [
                    start,
                    uses.iter().map(|own| part(&own.view).iter().sum::<u32>()).max().unwrap_or(0)
                        - start,
                ]
            };
            let [first_level, level_count] = spanned(|view| view.levels);
            let [first_layer, layers] = spanned(|view| view.layers);
            let whole = plane(first.0.description, first.1);
            let image = format::Image {
                extent: whole.extent.map(|size| (size >> first_level).max(1)),
                levels: level_count,
                layers,
                ..whole
            };
            let (levels, size) = levels(&image).ok_or_else(|| {
                format!(
                    "images of format {:?} are not recorded",
                    vk::Format::from_raw(image.format as i32)
                )
            })?;
            let resource = self.resources.len();
            self.resources.push(Resource { size, image: Some(image), ..Resource::default() });
            for own in uses {
                let ([level, count], [layer, layer_count]) = (own.view.levels, own.view.layers);
                let argument = &mut self.arguments[own.argument];
                argument.bound = Bound::Image(View {
                    levels: [level - first_level, count],
                    layers: [layer - first_layer, layer_count],
                    ..own.view
                });
                (argument.resource, argument.size) = (resource, size);
                for (mip_level, place) in
                    (level..level + count).zip(&levels[(level - first_level) as usize..])
                {
                    let start = place.offset + place.layer_size * u64::from(layer - first_layer);
                    let layers = vk::ImageSubresourceLayers {
                        aspect_mask: own.aspect,
                        mip_level,
                        base_array_layer: layer,
                        layer_count,
                    };
                    let origin = Origin::Image {
                        image: own.image.clone(),
                        layout: own.layout,
                        layers,
                        extent: place.extent,
                        _memories: own.memories.clone(),
                    };
                    self.pieces.push(Piece {
                        resource,
                        bytes: start..start + place.layer_size * u64::from(layer_count),
                        is_writable: own.is_writable,
                        origin,
                    });
                }
            }
        }
        Ok(())
    }
}

impl BufferUse {
    /// Whether the memory stays valid for as long as we hold it, whatever the application does.
    fn holds_memory(&self) -> bool {
        self.memory.as_ref().is_some_and(|memory| !memory.is_borrowed)
    }
}

impl ImageUse {
    fn check_queues(&self, device: &Device, pool: CommandPool) -> Result<(), Obstacle> {
        use vk::ImageAspectFlags as Aspect;
        let families = match self.image.concurrent_families.as_slice() {
            [] => &[pool.family_index],
            families => families,
        };
        let may_have_other_reader =
            device.queue_families.count_queues(families) > 1 || self.image.has_host_transfer;
        if self.aspect.intersects(Aspect::DEPTH | Aspect::STENCIL)
            && !device.queue_families.supports_graphics(pool.family_index)
        {
            Err(Obstacle::DepthWithoutGraphics)
        } else if self.layout != vk::ImageLayout::GENERAL && may_have_other_reader {
            // A layout transition is a write.
            Err(Obstacle::ConcurrentTransition)
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Destroyed => "has been destroyed, or has no memory",
            Self::Swapchain => "is a swapchain's image",
            Self::Uncopyable => "cannot be copied: it is multisampled, protected or shared",
            Self::SliceOfVolume => "is a 2D view of a 3D image",
            Self::UnprovenImage => {
                "is partially bound or updated after bind, so its images may be in any layout"
            }
            Self::UnprovenMemory => {
                "is sparse or in imported host memory, which may be gone if the shader does not \
                 use it"
            }
            Self::DepthWithoutGraphics => "is a depth image, which only a graphics queue may copy",
            Self::ConcurrentTransition => {
                "needs a layout transition to be copied, and another queue or the host may be \
                 reading it"
            }
        })
    }
}

/// A plane of a YCbCr image, as an image of its own. Any other is as it is.
fn plane(image: format::Image, aspect: vk::ImageAspectFlags) -> format::Image {
    let planes = [
        vk::ImageAspectFlags::PLANE_0,
        vk::ImageAspectFlags::PLANE_1,
        vk::ImageAspectFlags::PLANE_2,
    ];
    let own = planes
        .iter()
        .position(|&plane| plane == aspect)
        .and_then(|plane| format_info(image.format)?.planes.get(plane));
    let [width, height, depth] = image.extent;
    own.map_or(image, |&[format, across, down]| format::Image {
        format,
        extent: [width.div_ceil(across), height.div_ceil(down), depth],
        ..image
    })
}

//! What each descriptor set holds.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use ash::vk::{self, DescriptorType as Type};
use nirscope_format::SetLayout;
use nirscope_recorder::locked;
use nirscope_vulkan::{array, is_dynamic};

use crate::device::Device;
use crate::hooks::{after, before};
use crate::resources::Generation;

/// As the application gave it. What does not go with its type may be garbage.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Descriptor {
    Buffer(vk::Buffer, u64, u64),
    Texels(vk::BufferView),
    Image(vk::ImageView, vk::ImageLayout, vk::Sampler),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    pub descriptor: Descriptor,
    /// When its handles were given.
    pub generation: Generation,
}

/// Descriptors, each with its binding and its element.
pub type Slots = Vec<((u32, u32), Entry)>;

#[derive(Clone)]
pub struct Set {
    pub layout: Arc<SetLayout>,
    /// By binding and element.
    pub descriptors: BTreeMap<(u32, u32), Entry>,
}

pub struct Template {
    entries: Vec<vk::DescriptorUpdateTemplateEntry>,
    pub is_for_compute: bool,
}

impl Set {
    pub fn new(layout: Arc<SetLayout>) -> Self {
        Self { layout, descriptors: BTreeMap::new() }
    }

    pub fn binding(&self, binding: u32) -> Slots {
        let own = self.descriptors.range((binding, 0)..=(binding, u32::MAX));
        own.map(|(&slot, &descriptor)| (slot, descriptor)).collect()
    }

    /// Returns the flags of the layout's binding at `index` in its list.
    pub fn get_binding_flags(&self, index: usize) -> vk::DescriptorBindingFlags {
        let ty = vk::StructureType::DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO.as_raw() as u32;
        let info = self.layout.chain.iter().find(|link| link.s_type == ty);
        let flags = info.and_then(|info| info.values("pBindingFlags").get(index));
        vk::DescriptorBindingFlags::from_raw(flags.map_or(0, |&flags| flags as u32))
    }

    pub unsafe fn write(&mut self, write: &vk::WriteDescriptorSet) {
        let (first, stride): (*const c_void, _) = match write.descriptor_type {
            Type::UNIFORM_TEXEL_BUFFER | Type::STORAGE_TEXEL_BUFFER => {
                (write.p_texel_buffer_view.cast(), size_of::<vk::BufferView>())
            }
            ty if is_buffer(ty) => {
                (write.p_buffer_info.cast(), size_of::<vk::DescriptorBufferInfo>())
            }
            _ => (write.p_image_info.cast(), size_of::<vk::DescriptorImageInfo>()),
        };
        let vk::WriteDescriptorSet {
            dst_binding,
            dst_array_element,
            descriptor_count,
            descriptor_type,
            ..
        } = *write;
        unsafe {
            self.update(
                &vk::DescriptorUpdateTemplateEntry {
                    dst_binding,
                    dst_array_element,
                    descriptor_count,
                    descriptor_type,
                    offset: 0,
                    stride,
                },
                first,
            )
        }
    }

    pub unsafe fn apply(&mut self, template: &Template, data: *const c_void) {
        template.entries.iter().for_each(|entry| unsafe { self.update(entry, data) });
    }

    unsafe fn update(&mut self, entry: &vk::DescriptorUpdateTemplateEntry, data: *const c_void) {
        let read = |at: *const c_void| unsafe {
            Some(match entry.descriptor_type {
                Type::UNIFORM_TEXEL_BUFFER | Type::STORAGE_TEXEL_BUFFER => {
                    Descriptor::Texels(at.cast::<vk::BufferView>().read_unaligned())
                }
                Type::SAMPLER
                | Type::COMBINED_IMAGE_SAMPLER
                | Type::SAMPLED_IMAGE
                | Type::STORAGE_IMAGE => {
                    let info = at.cast::<vk::DescriptorImageInfo>().read_unaligned();
                    Descriptor::Image(info.image_view, info.image_layout, info.sampler)
                }
                ty => {
                    let info = is_buffer(ty)
                        .then(|| at.cast::<vk::DescriptorBufferInfo>().read_unaligned())?;
                    Descriptor::Buffer(info.buffer, info.offset, info.range)
                }
            })
        };
        let own = slots(&self.layout, entry.dst_binding, entry.dst_array_element)
            .take(entry.descriptor_count as usize)
            .enumerate();
        let (own, generation) = (own.filter(|_| !data.is_null()), Generation::get_current());
        self.descriptors.extend(own.map_while(|(position, slot)| {
            let descriptor = read(data.wrapping_byte_add(entry.offset + position * entry.stride))?;
            Some((slot, Entry { descriptor, generation }))
        }));
    }
}

pub fn is_buffer(ty: Type) -> bool {
    matches!(ty, Type::UNIFORM_BUFFER | Type::STORAGE_BUFFER) || is_dynamic(ty)
}

/// An update that runs past the end of a binding goes on with the next.
fn slots(layout: &SetLayout, binding: u32, element: u32) -> impl Iterator<Item = (u32, u32)> {
    let next = |&own: &u32| {
        layout.bindings.iter().map(|each| each.binding).filter(|&other| other > own).min()
    };
    let count = |binding| {
        layout.bindings.iter().find(|each| each.binding == binding).map_or(0, |each| each.count)
    };
    let bindings = std::iter::successors(Some(binding), next);
    bindings
        .flat_map(move |binding| (0..count(binding)).map(move |element| (binding, element)))
        .skip(element as usize)
}

fn copy(device: &Device, copy: &vk::CopyDescriptorSet) -> Option<()> {
    let (source, target) = (device.sets.get(copy.src_set)?, device.sets.get(copy.dst_set)?);
    let copied = {
        let source = locked(&source);
        let own = slots(&source.layout, copy.src_binding, copy.src_array_element)
            .take(copy.descriptor_count as usize);
        Vec::from_iter(own.map(|slot| source.descriptors.get(&slot).copied()))
    };
    let Set { layout, descriptors } = &mut *locked(&target);
    for (slot, entry) in slots(layout, copy.dst_binding, copy.dst_array_element).zip(copied) {
        match entry {
            Some(entry) => descriptors.insert(slot, entry),
            None => descriptors.remove(&slot),
        };
    }
    Some(())
}

after! {
    b"AllocateDescriptorSets": fn allocate_descriptor_sets(
        handle: vk::Device,
        info: *const vk::DescriptorSetAllocateInfo,
        created: *mut vk::DescriptorSet
    ) -> vk::Result
    => v1_0, |device, result| {
        if result == vk::Result::SUCCESS {
            let count = (*info).descriptor_set_count;
            for (&set, &layout) in
                array(created, count).iter().zip(array((*info).p_set_layouts, count))
            {
                device.sets.add(
                    (*info).descriptor_pool,
                    set,
                    Mutex::new(Set::new(device.set_layouts.get(layout).unwrap_or_default())),
                );
            }
        }
    };

    b"CreateDescriptorUpdateTemplate": fn create_descriptor_update_template(
        handle: vk::Device,
        info: *const vk::DescriptorUpdateTemplateCreateInfo,
        allocator: *const vk::AllocationCallbacks,
        created: *mut vk::DescriptorUpdateTemplate
    ) -> vk::Result
    => v1_1, |device, result| {
        if result == vk::Result::SUCCESS {
            let entries =
                array((*info).p_descriptor_update_entries, (*info).descriptor_update_entry_count)
                    .into();
            device.templates.lock().insert(
                *created,
                Template {
                    entries,
                    is_for_compute: (*info).pipeline_bind_point == vk::PipelineBindPoint::COMPUTE,
                }
                .into(),
            );
        }
    };
}

before! {
    b"FreeDescriptorSets": fn free_descriptor_sets(
        handle: vk::Device, pool: vk::DescriptorPool, count: u32, sets: *const vk::DescriptorSet
    ) -> vk::Result
    => v1_0, |device| device.sets.remove(pool, array(sets, count));

    b"ResetDescriptorPool": fn reset_descriptor_pool(
        handle: vk::Device, pool: vk::DescriptorPool, flags: vk::DescriptorPoolResetFlags
    ) -> vk::Result
    => v1_0, |device| device.sets.remove(pool, &device.sets.members(pool));

    b"DestroyDescriptorPool": fn destroy_descriptor_pool(
        handle: vk::Device, pool: vk::DescriptorPool, allocator: *const vk::AllocationCallbacks
    )
    => v1_0, |device| device.sets.remove(pool, &device.sets.members(pool));

    b"DestroyDescriptorUpdateTemplate": fn destroy_descriptor_update_template(
        handle: vk::Device,
        template: vk::DescriptorUpdateTemplate,
        allocator: *const vk::AllocationCallbacks
    )
    => v1_1, |device| device.templates.lock().remove(&template);

    b"UpdateDescriptorSets": fn update_descriptor_sets(
        handle: vk::Device,
        write_count: u32,
        writes: *const vk::WriteDescriptorSet,
        copy_count: u32,
        copies: *const vk::CopyDescriptorSet
    )
    => v1_0, |device| {
        for write in array(writes, write_count).iter() {
            device.sets.get(write.dst_set).iter().for_each(|set| locked(set).write(write));
        }
        array(copies, copy_count).iter().for_each(|each| _ = copy(device, each));
    };

    b"UpdateDescriptorSetWithTemplate": fn update_descriptor_set_with_template(
        handle: vk::Device,
        set: vk::DescriptorSet,
        template: vk::DescriptorUpdateTemplate,
        data: *const c_void
    )
    => v1_1, |device| {
        device
            .sets
            .get(set)
            .zip(device.templates.get(template))
            .map(|(set, template)| locked(&set).apply(&template, data))
    };
}

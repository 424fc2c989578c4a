//! Between a `pNext` chain in memory and recorded structures.

use std::ffi::c_void;
use std::io::IoSliceMut;

use ash::vk;
use nirscope_format::{Field, Structure};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use crate::registry::{self, Element, Member, Place, StructureInfo};

/// What a nested structure's chain is under.
pub const NEXT: &str = "pNext";

/// No valid array or chain is as long, but a pointer that Vulkan says to ignore may lead anywhere.
const MAX_ELEMENTS: usize = 1 << 16;
const MAX_LINKS: usize = 512;
const MAX_DEPTH: usize = 8;

/// Structures laid out as the driver expects them, each pointing to the next.
#[derive(Default)]
pub struct Chain {
    head: u64,
    blocks: Vec<Vec<u64>>,
}

/// The type and address of each structure in a chain.
///
/// # Safety
/// `first` must be null or a valid chain, for as long as the iterator is used.
pub unsafe fn links(
    first: *const c_void,
) -> impl Iterator<Item = (vk::StructureType, *const c_void)> {
    // SAFETY: by this function's contract.
    let header = |at: *const vk::BaseInStructure<'static>| unsafe { at.as_ref() };
    std::iter::successors(header(first.cast()), move |link| header(link.p_next))
        .map(|link| (link.s_type, std::ptr::from_ref(link).cast()))
}

/// # Safety
/// `first` must be null or a valid chain. What its structures point to need not be.
pub unsafe fn read_chain(first: *const c_void) -> Vec<Structure> {
    read_links(first as u64, 0)
}

/// Reads a structure without its chain.
///
/// # Safety
/// `address` must point to a structure of the type that `info` describes.
pub unsafe fn read_structure(info: &StructureInfo, address: *const c_void) -> Option<Structure> {
    Some(read(info, &peek(address as u64, info.size)?, 0))
}

fn read_links(first: u64, depth: usize) -> Vec<Structure> {
    use vk::StructureType as Type;
    // These ask for something back, name an object, or are recorded in another way.
    const IGNORED: [Type; 7] = [
        Type::PIPELINE_CREATION_FEEDBACK_CREATE_INFO,
        Type::RENDER_PASS_CREATION_FEEDBACK_CREATE_INFO_EXT,
        Type::RENDER_PASS_SUBPASS_FEEDBACK_CREATE_INFO_EXT,
        Type::DEBUG_UTILS_OBJECT_NAME_INFO_EXT,
        Type::PIPELINE_LIBRARY_CREATE_INFO_KHR,
        Type::SHADER_MODULE_CREATE_INFO,
        Type::SHADER_MODULE_VALIDATION_CACHE_CREATE_INFO_EXT,
    ];
    let link = |at: u64| {
        peek(at, 16).map(|header| (at, number(&header[..4]) as u32, number(&header[8..])))
    };
    let links = std::iter::successors(link(first), |&(.., next)| link(next)).take(MAX_LINKS);
    let read = |(at, s_type, _)| {
        let known =
            registry::find(s_type).and_then(|info| Some(read(info, &peek(at, info.size)?, depth)));
        known.unwrap_or(Structure { s_type, unrecorded: true, ..Structure::default() })
    };
    links
        .filter(|&(_, s_type, _)| !IGNORED.contains(&Type::from_raw(s_type as i32)))
        .map(read)
        .collect()
}

fn read(info: &StructureInfo, bytes: &[u8], depth: usize) -> Structure {
    let mut structure = Structure { s_type: info.s_type, ..Structure::default() };
    for member in info.members.iter().filter(|_| depth < MAX_DEPTH) {
        // A selector precedes its union, so it has been read.
        if !member.is_present_in(&structure) {
            continue;
        }
        let (own, size) = (&bytes[member.offset..], member.element.size());
        let elements = match member.place {
            Place::Inline(length) => Some(own[..length * size].to_vec()),
            Place::Pointer { .. } => {
                let count = counter(info, member)
                    .map_or(1, |counter| number(&bytes[counter.offset..][..4]) as usize);
                peek(number(&own[..8]), count * size).filter(|_| count <= MAX_ELEMENTS)
            }
        };
        let elements = elements.iter().flat_map(|all| all.chunks(size));
        if let Element::Nested(nested) = member.element {
            let under = |member: &str, child| Structure { member: member.into(), ..child };
            for element in elements
                .filter(|own| nested.s_type == 0 || number(&own[..4]) == nested.s_type.into())
            {
                let mut child = read(nested, element, depth + 1);
                let chain =
                    (nested.s_type != 0).then(|| read_links(number(&element[8..16]), depth + 1));
                child.children.extend(chain.into_iter().flatten().map(|link| under(NEXT, link)));
                structure.children.push(under(member.name, child));
            }
        } else {
            let values = Vec::from_iter(elements.map(number));
            let is_set = matches!(member.place, Place::Pointer { .. }) && !values.is_empty()
                || values.iter().any(|&value| value != 0);
            structure.fields.extend(is_set.then(|| Field { name: member.name.into(), values }));
        }
    }
    structure
}

/// Our own memory, through the kernel. In dozens of cases Vulkan lets a pointer in a pipeline's
/// state be garbage.
fn peek(address: u64, size: usize) -> Option<Vec<u8>> {
    if address == 0 || size > 256 * MAX_ELEMENTS {
        return None;
    }
    let (mut bytes, remote) = (vec![0; size], RemoteIoVec { base: address as usize, len: size });
    match process_vm_readv(nix::unistd::getpid(), &mut [IoSliceMut::new(&mut bytes)], &[remote]) {
        Ok(read) => (read == size).then_some(bytes),
        Err(Errno::EFAULT) => None,
        // SAFETY: a sandbox forbids the call, so the application has to be taken at its word.
        Err(_) => Some(unsafe { crate::array(address as *const u8, size) }.into()),
    }
}

impl Chain {
    /// Leaves out whatever does not belong to `parent`. Every pointer is our own and every count is
    /// true, so nothing in a capture can make the driver read where it chooses.
    pub fn new(structures: &[Structure], parent: &str) -> Self {
        let mut chain = Self::default();
        chain.head = chain.link(structures.iter(), parent);
        chain
    }

    /// A structure of this type whatever it says of itself, and then its chain.
    pub fn rooted(info: &StructureInfo, root: &Structure, links: &[Structure]) -> Self {
        let mut chain = Self::new(links, info.name);
        let mut bytes = chain.lay_out(root, info);
        put(&mut bytes[8..16], chain.head);
        chain.head = chain.keep(bytes);
        chain
    }

    /// Null if the chain is empty.
    pub fn head(&mut self) -> *mut c_void {
        self.head as _
    }

    fn link<'a>(
        &mut self,
        structures: impl DoubleEndedIterator<Item = &'a Structure>,
        parent: &str,
    ) -> u64 {
        let known = structures
            .filter(|own| !own.unrecorded)
            .filter_map(|own| Some((own, registry::find(own.s_type)?)));
        known.filter(|(_, info)| info.belongs_to(parent)).rfold(0, |next, (structure, info)| {
            let mut bytes = self.lay_out(structure, info);
            put(&mut bytes[8..16], next);
            self.keep(bytes)
        })
    }

    fn lay_out(&mut self, structure: &Structure, info: &StructureInfo) -> Vec<u8> {
        let mut bytes = vec![0; info.size];
        if info.s_type != 0 {
            put(&mut bytes[..4], info.s_type.into());
            let chain = self.link(Vec::from_iter(structure.under(NEXT)).into_iter(), info.name);
            put(&mut bytes[8..16], chain);
        }
        let length = |member: &Member| {
            structure.values(member.name).len().max(structure.under(member.name).count())
        };
        let mut counts = Vec::new();
        for member in info.members.iter().filter(|member| member.is_present_in(structure)) {
            let size = member.element.size();
            let mut elements = Vec::from_iter(
                match member.element {
                    Element::Nested(nested) => Vec::from_iter(
                        structure.under(member.name).map(|child| self.lay_out(child, nested)),
                    ),
                    _ => structure
                        .values(member.name)
                        .iter()
                        .map(|value| value.to_le_bytes()[..size].into())
                        .collect(),
                }
                .concat(),
            );
            match (member.place, counter(info, member)) {
                (Place::Inline(length), _) => elements.resize(length * size, 0),
                (Place::Pointer { is_optional, .. }, Some(counter)) => {
                    let sharing = info.members.iter().filter(|other| {
                        self::counter(info, other).is_some_and(|own| own.name == counter.name)
                    });
                    let stated = structure.scalar(counter.name).min(MAX_ELEMENTS as u64) as usize;
                    let count = sharing.map(length).fold(stated, usize::max);
                    counts.push((counter.offset, count));
                    if !(is_optional && elements.is_empty()) {
                        elements.resize(count * size, 0);
                    }
                    elements = self.keep(elements).to_le_bytes().into();
                }
                (Place::Pointer { .. }, None) => {
                    elements = self.keep(elements).to_le_bytes().into()
                }
            }
            bytes[member.offset..][..elements.len()].copy_from_slice(&elements);
        }
        for (offset, count) in counts {
            put(&mut bytes[offset..][..4], count as u64);
        }
        bytes
    }

    /// Returns their address, or null if there are none.
    fn keep(&mut self, bytes: Vec<u8>) -> u64 {
        self.blocks.push(bytemuck::pod_collect_to_vec(&bytes));
        self.blocks
            .last_mut()
            .filter(|block| !block.is_empty())
            .map_or(0, |block| block.as_mut_ptr() as u64)
    }
}

fn counter(info: &StructureInfo, array: &Member) -> Option<&'static Member> {
    let Place::Pointer { counted_by, .. } = array.place else { return None };
    info.members.iter().find(|member| Some(member.name) == counted_by)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn put(bytes: &mut [u8], value: u64) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_survives_reading_and_writing() {
        let flags =
            [vk::DescriptorBindingFlags::empty(), vk::DescriptorBindingFlags::PARTIALLY_BOUND];
        let mut unknown = vk::BaseOutStructure {
            s_type: vk::StructureType::from_raw(7777),
            ..Default::default()
        };
        let mut original =
            vk::DescriptorSetLayoutBindingFlagsCreateInfo::default().binding_flags(&flags);
        original.p_next = (&raw mut unknown).cast();

        // SAFETY: the chain above is valid.
        let recorded = unsafe { read_chain((&raw const original).cast()) };
        assert_eq!(recorded[0].values("pBindingFlags"), [0, 4]);
        assert!(recorded[1].unrecorded);

        let mut chain = Chain::new(&recorded, "VkDescriptorSetLayoutCreateInfo");
        // SAFETY: `chain` owns all that it points to.
        assert_eq!(unsafe { read_chain(chain.head()) }, recorded[..1]);
        assert!(Chain::new(&recorded, "VkSamplerCreateInfo").head().is_null());
    }

    #[test]
    fn nested_state_survives_and_garbage_pointers_are_left_out() {
        let scissors = [vk::Rect2D::default(), vk::Extent2D { width: 3, height: 4 }.into()];
        let mut clip =
            vk::PipelineViewportDepthClipControlCreateInfoEXT::default().negative_one_to_one(true);
        let mut viewport = vk::PipelineViewportStateCreateInfo::default()
            .scissors(&scissors)
            .viewport_count(2)
            .push_next(&mut clip);
        viewport.p_viewports = 0x10 as _;
        let mut info =
            vk::GraphicsPipelineCreateInfo::default().viewport_state(&viewport).subpass(2);
        info.p_tessellation_state = 0xdead_0000usize as _;
        info.p_color_blend_state = scissors.as_ptr().cast();

        // SAFETY: the chain itself is valid.
        let recorded = unsafe { read_chain((&raw const info).cast()) };
        let mut chain = Chain::rooted(&registry::VkGraphicsPipelineCreateInfo, &recorded[0], &[]);
        // SAFETY: `chain` owns all that it points to.
        unsafe {
            let made = &*chain.head().cast::<vk::GraphicsPipelineCreateInfo>();
            let viewport = &*made.p_viewport_state;
            assert!(
                made.p_tessellation_state.is_null()
                    && made.p_color_blend_state.is_null()
                    && viewport.p_viewports.is_null()
            );
            assert_eq!((made.subpass, viewport.viewport_count), (2, 2));
            assert_eq!(crate::array(viewport.p_scissors, viewport.scissor_count), scissors);
            assert_eq!(read_chain(viewport.p_next)[0].scalar("negativeOneToOne"), 1);
        }
    }

    #[test]
    fn generated_layouts_agree_with_ash() {
        let size = |ty: vk::StructureType| registry::find(ty.as_raw() as u32).map(|info| info.size);
        assert_eq!(
            size(vk::StructureType::SAMPLER_CREATE_INFO),
            Some(size_of::<vk::SamplerCreateInfo>())
        );
        assert_eq!(
            size(vk::StructureType::PHYSICAL_DEVICE_FEATURES_2),
            Some(size_of::<vk::PhysicalDeviceFeatures2>())
        );

        assert_eq!(
            registry::VkGraphicsPipelineCreateInfo.size,
            size_of::<vk::GraphicsPipelineCreateInfo>()
        );
        assert_eq!(
            registry::VkRayTracingPipelineCreateInfoKHR.size,
            size_of::<vk::RayTracingPipelineCreateInfoKHR>()
        );
        assert_eq!(
            registry::VkPipelineDepthStencilStateCreateInfo.size,
            size_of::<vk::PipelineDepthStencilStateCreateInfo>()
        );

        let features = vk::PhysicalDeviceVulkan12Features::default().scalar_block_layout(true);
        // SAFETY: a valid structure with no chain.
        let recorded = unsafe { read_chain((&raw const features).cast()) };
        assert_eq!(
            recorded[0].fields,
            [Field { name: "scalarBlockLayout".into(), values: vec![1] }]
        );
    }
}

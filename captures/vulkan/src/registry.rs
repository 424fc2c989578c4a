//! What the Vulkan registry says about the structures that affect a compile, and about formats.

#![allow(non_upper_case_globals)]

use nirscope_format::Structure;

use Element::{Float, Integer, Nested};

/// A structure of numbers and of other such structures.
pub struct StructureInfo {
    /// Zero if it has no type, and so no chain.
    pub s_type: u32,
    pub name: &'static str,
    pub size: usize,
    pub extends: &'static [&'static str],
    /// Versions (`1.2`) and extensions, any of which brings it.
    pub providers: &'static [&'static str],
    /// The core features count as members of the structure that holds them.
    pub members: &'static [Member],
}

pub struct Member {
    pub name: &'static str,
    pub offset: usize,
    pub element: Element,
    pub place: Place,
    /// For an alternative of a union, which counts as a member of the union's parent.
    pub selection: Option<Selection>,
}

#[derive(Clone, Copy)]
pub struct Selection {
    /// The parent's member that holds the union.
    pub union_name: &'static str,
    /// The parent's member whose value tells which alternative is present.
    pub selector: &'static str,
    pub value: u64,
}

#[derive(Clone, Copy)]
pub enum Element {
    /// Of this many bytes.
    Integer(usize),
    Float,
    Nested(&'static StructureInfo),
}

#[derive(Clone, Copy)]
pub enum Place {
    /// This many elements.
    Inline(usize),
    /// To as many as another member counts, or else to one.
    Pointer { counted_by: Option<&'static str>, is_optional: bool },
}

/// A device extension that a replay can enable.
pub struct ExtensionInfo {
    pub name: &'static str,
    /// Some shader or layout could need it.
    pub for_shaders: bool,
}

/// A SPIR-V capability or extension, which a device supports if it meets any of `enables`.
pub struct SpirvRequirement {
    pub name: &'static str,
    pub enables: &'static [Enable],
}

pub struct Enable {
    /// Versions (`1.2`) and extensions, of which the device needs one.
    pub providers: &'static [&'static str],
    /// A feature or a property, in which the bits of `mask` must be set too.
    pub member: Option<&'static str>,
    pub mask: u64,
}

pub struct FormatInfo {
    pub number: u32,
    /// Without its `VK_FORMAT_`.
    pub name: &'static str,
    /// Of a texel, or of a block of `block` texels.
    pub size: u32,
    pub block: [u32; 2],
    /// `RGBA`.
    pub components: &'static str,
    /// Of each component; zero if they are packed, compressed or unlike each other.
    pub bits: u32,
    /// `UNORM`.
    pub numeric: &'static str,
    /// For each plane: its own format, and what divides the image's width and height.
    pub planes: &'static [[u32; 3]],
    /// Its name as a SPIR-V image format, or empty.
    pub spirv: &'static str,
}

pub const FEATURES: &str = "VkPhysicalDeviceFeatures2";

include!("generated/registry.rs");

pub fn find(s_type: u32) -> Option<&'static StructureInfo> {
    STRUCTURES
        .binary_search_by_key(&s_type, |info| info.s_type)
        .ok()
        .map(|position| STRUCTURES[position])
}

impl StructureInfo {
    /// Whether it is `parent` itself or may stand in its chain.
    pub fn belongs_to(&self, parent: &str) -> bool {
        self.name == parent || self.extends.contains(&parent)
    }
}

impl Member {
    /// False for an alternative of a union that `parent` does not select.
    pub fn is_present_in(&self, parent: &Structure) -> bool {
        self.selection.is_none_or(|selection| parent.scalar(selection.selector) == selection.value)
    }
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Integer(size) => size,
            Float => 4,
            Nested(info) => info.size,
        }
    }
}

type Names = &'static [&'static str];

const fn structure(
    s_type: u32,
    name: &'static str,
    size: usize,
    extends: Names,
    providers: Names,
    members: &'static [Member],
) -> StructureInfo {
    StructureInfo { s_type, name, size, extends, providers, members }
}

const fn inline(name: &'static str, offset: usize, element: Element, length: usize) -> Member {
    Member { name, offset, element, place: Place::Inline(length), selection: None }
}

const fn alternative(
    name: &'static str,
    offset: usize,
    element: Element,
    union_name: &'static str,
    selector: &'static str,
    value: u64,
) -> Member {
    let selection = Some(Selection { union_name, selector, value });
    Member { selection, ..inline(name, offset, element, 1) }
}

const fn pointer(
    name: &'static str,
    offset: usize,
    element: Element,
    counted_by: Option<&'static str>,
    is_optional: bool,
) -> Member {
    Member {
        name,
        offset,
        element,
        place: Place::Pointer { counted_by, is_optional },
        selection: None,
    }
}

const fn extension(name: &'static str, for_shaders: bool) -> ExtensionInfo {
    ExtensionInfo { name, for_shaders }
}

const fn enable(providers: Names, member: Option<&'static str>, mask: u64) -> Enable {
    Enable { providers, member, mask }
}

//! How much memory an image takes, and what its texels hold.

use ash::vk;
use nirscope_format::{Image, Scalar, ScalarKind};

use crate::registry::{FORMATS, FormatInfo};

/// One level of an image, with all of its layers.
pub struct Level {
    pub offset: u64,
    pub layer_size: u64,
    pub extent: vk::Extent3D,
}

pub fn format_info(format: u32) -> Option<&'static FormatInfo> {
    FORMATS.iter().find(|info| info.number == format)
}

impl FormatInfo {
    /// `None` if its components are packed, compressed or unlike each other.
    pub fn scalar(&self) -> Option<Scalar> {
        let kind = match self.numeric {
            "SFLOAT" => ScalarKind::Float,
            "SINT" | "SSCALED" => ScalarKind::Int,
            "UINT" | "USCALED" => ScalarKind::Uint,
            "UNORM" | "SRGB" => ScalarKind::Unorm,
            "SNORM" => ScalarKind::Snorm,
            _ => return None,
        };
        Scalar::new(kind, self.bits)
    }

    pub fn aspect(&self) -> vk::ImageAspectFlags {
        if self.components.contains('D') {
            vk::ImageAspectFlags::DEPTH
        } else {
            vk::ImageAspectFlags::COLOR
        }
    }
}

/// Each level of a tightly packed image, and the size of them all. `None` if it cannot be packed.
pub fn levels(image: &Image) -> Option<(Vec<Level>, u64)> {
    let format = format_info(image.format)
        .filter(|format| format.planes.is_empty() && !format.components.contains('S'))?;
    let (mut levels, mut end) = (Vec::new(), 0u64);
    for level in 0..Some(image.levels)
        .filter(|count| (1..32).contains(count) && !image.extent.contains(&0) && image.layers > 0)?
    {
        let [width, height, depth] = image.extent.map(|size| (size >> level).max(1));
        let blocks = [width.div_ceil(format.block[0]), height.div_ceil(format.block[1]), depth];
        let layer_size = blocks
            .iter()
            .try_fold(u64::from(format.size), |size, &count| size.checked_mul(count.into()))?;
        levels.push(Level {
            offset: end,
            layer_size,
            extent: vk::Extent3D { width, height, depth },
        });
        end = end.checked_add(layer_size.checked_mul(image.layers.into())?)?;
    }
    Some((levels, end))
}

/// A memory type that the host can map with no flushing, and read quickly if there is such a one.
pub fn mappable_type(properties: &vk::PhysicalDeviceMemoryProperties, allowed: u32) -> Option<u32> {
    use vk::MemoryPropertyFlags as Flags;
    let types = (0..)
        .zip(properties.memory_types_as_slice())
        .filter(|(position, _)| allowed >> position & 1 != 0);
    let mappable = types.filter(|(_, each)| {
        each.property_flags.contains(Flags::HOST_VISIBLE | Flags::HOST_COHERENT)
    });
    mappable
        .min_by_key(|(_, each)| !each.property_flags.contains(Flags::HOST_CACHED))
        .map(|(position, _)| position)
}

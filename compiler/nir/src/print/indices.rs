//! An intrinsic's constant indices, by name where the driver's enums give one.

use super::names::{channel_name, flags, mode_names};
use crate::{AluType, IndexInfo, Tables};

pub(super) fn index(tables: &Tables, info: &IndexInfo, slots: &[u64], components: u8) -> String {
    let own = slots.iter().skip(info.slot.into()).take(info.slots.into());
    let value = own.rev().fold(0u64, |value, slot| value << 32 | slot & 0xffff_ffff);
    let named = |enumeration: &str| tables.enumeration(enumeration).name(value);
    let label = index_label(&info.name);
    let text = match info.name.as_str() {
        "write_mask" => {
            let written = (0..16).filter(|channel| value >> channel & 1 != 0);
            Some(written.map(|channel| channel_name(channel, components)).collect())
        }
        "reduction_op" | "alu_op" => tables.alu.get(value as usize).map(|op| op.name.clone()),
        "src_type" | "dest_type" => Some(AluType::from_raw(value as u8).to_string()),
        "image_array" => Some((value != 0).to_string()),
        "image_dim" => named(Tables::SAMPLER_DIMS).map(|dim| dim_spelling(dim).into()),
        "format" => named(Tables::FORMATS).map(str::to_lowercase),
        "atomic_op" => named(Tables::ATOMIC_OPS).map(Into::into),
        "rounding_mode" => named("nir_rounding_mode").map(Into::into),
        "memory_scope" | "execution_scope" => named(Tables::SCOPES).map(Into::into),
        "memory_modes" => Some(mode_names(tables, value as u32)),
        "memory_semantics" => Some(flags(value, "NONE", |bit| {
            tables
                .enumeration(Tables::MEMORY_SEMANTICS)
                .name(bit)
                .map(|name| semantics_spelling(name).into())
        })),
        "access" => Some(flags(value, "none", |bit| {
            tables.enumeration(Tables::ACCESS).name(bit).map(access_spelling)
        })),
        "resource_type" => named("nir_resource_type").map(|name| resource(name).into()),
        "desc_type" => descriptor(tables, value).map(Into::into),
        "io_semantics" | "io_xfb" | "io_xfb2" => Some(format!("{value:#x}")),
        _ if info.slots > 1 => Some(format!("{value:#x}")),
        _ => None,
    };
    format!("{label}={}", text.unwrap_or_else(|| (value as i32).to_string()))
}

/// The key that Mesa prints for the index called `name`.
pub(crate) fn index_label(name: &str) -> &str {
    match name {
        "write_mask" => "wrmask",
        "memory_semantics" => "mem_semantics",
        "memory_modes" => "mem_modes",
        name => name,
    }
}

pub(crate) fn dim_spelling(name: &str) -> &str {
    match name {
        "CUBE" => "Cube",
        "RECT" => "Rect",
        "BUF" => "Buf",
        "EXTERNAL" => "External",
        "MS" => "2D-MSAA",
        "SUBPASS" => "Subpass",
        "SUBPASS_MS" => "Subpass-MSAA",
        other => other,
    }
}

pub(crate) fn semantics_spelling(name: &str) -> &str {
    match name {
        "ACQUIRE" => "ACQ",
        "RELEASE" => "REL",
        other => other.trim_prefix("MAKE_").trim_prefix("CONTROL_"),
    }
}

pub(crate) fn access_spelling(name: &str) -> String {
    match name {
        "NON_WRITEABLE" => "readonly".into(),
        "NON_READABLE" => "writeonly".into(),
        "CAN_REORDER" => "reorderable".into(),
        "CAN_SPECULATE" => "speculatable".into(),
        other => other.to_lowercase().replace('_', "-"),
    }
}

/// Drivers without an enum of their own store a `VkDescriptorType`.
fn descriptor(tables: &Tables, value: u64) -> Option<&str> {
    let own = tables.enumeration("nir_descriptor_type");
    match value {
        _ if !own.0.is_empty() => own.name(value),
        6 | 8 => Some("uniform_buffer"),
        7 | 9 => Some("storage_buffer"),
        1_000_150_000 => Some("acceleration_structure"),
        _ => None,
    }
    .map(resource)
}

fn resource(name: &str) -> &str {
    match name {
        "uniform_buffer" => "UBO",
        "storage_buffer" => "SSBO",
        "read_only_storage_buffer" => "RO-SSBO",
        "read_write_storage_buffer" => "RW-SSBO",
        "read_only_image" => "RO-image",
        "read_write_image" => "RW-image",
        "sampled_image" => "texture",
        "combined_sampled_image" => "texture+sampler",
        "acceleration_structure" => "accel-struct",
        other => other,
    }
}

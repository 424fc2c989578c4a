//! An intrinsic's constant indices: `(base=0, wrmask=xy, io location=VARYING_SLOT_VAR0 slots=1)`.

use super::cursor::Cursor;
use super::instr::channel_of;
use super::types::Types;
use crate::print::{access_spelling, dim_spelling, index_label, semantics_spelling};
use crate::{AluType, IndexInfo, IntrinsicInfo, Tables};

/// Indices for which zero is not a neutral value. If the text omits one, it is unknown.
const REQUIRED: &[&str] = &[
    "align_mul",
    "align_offset",
    "atomic_op",
    "bit_size",
    "dest_type",
    "format",
    "io_semantics",
    "memory_modes",
    "num_components",
    "param_idx",
    "range",
    "src_type",
    "write_mask",
];

/// Each word that Mesa prints for a `nir_io_semantics` flag whose member has another name.
const IO_FLAGS: &[(&str, &str)] = &[
    ("explicit_strict", "interp_explicit_strict"),
    ("dualsrc", "dual_source_blend_index"),
    ("fbfetch", "fb_fetch_output"),
    ("coherent", "fb_fetch_output_coherent"),
    ("perview", "per_view"),
    ("mediump", "medium_precision"),
];

pub struct IndexParser<'a, 'b> {
    pub tables: &'a Tables,
    pub types: &'b mut Types<'a>,
    /// The text between the brackets.
    pub list: &'a str,
}

impl<'a> IndexParser<'a, '_> {
    /// Appends the slots of `info`'s indices to `slots`.
    pub fn parse_slots(&mut self, info: &IntrinsicInfo, slots: &mut Vec<u64>) {
        let start = slots.len();
        slots.resize(start + info.slot_count(), 0);
        for index in &info.indices {
            let value = self.parse_index(index);
            let index_slots = slots[start..].iter_mut().skip(index.slot.into());
            for (slot, shift) in index_slots.take(index.slots.into()).zip((0..).step_by(32)) {
                *slot = value.map_or(IndexInfo::UNKNOWN, |value| {
                    value.unbounded_shr(shift) & u64::from(u32::MAX)
                });
            }
        }
    }

    fn parse_index(&mut self, index: &IndexInfo) -> Option<u64> {
        let (tables, name) = (self.tables, index.name.as_str());
        let Some(text) = find_setting(self.list, index_label(name)) else {
            return match name {
                "io_semantics" => self.parse_io_semantics(),
                "io_xfb" => self.parse_xfb(),
                "io_xfb2" => Some(self.parse_xfb()? >> 32),
                _ if REQUIRED.contains(&name) => None,
                _ => Some(0),
            };
        };
        let find = |enumeration: &str, is_match: &dyn Fn(&str) -> bool| {
            let values = &tables.enumeration(enumeration).0;
            values.iter().find(|(name, _)| is_match(name)).map(|&(_, value)| value)
        };
        let find_exact = |enumeration: &str| tables.enumeration(enumeration).value(text);
        let parse_flags = |parse_flag: &dyn Fn(&str) -> Option<u64>| {
            let mut flags = text.split('|').filter(|flag| !flag.eq_ignore_ascii_case("none"));
            flags.try_fold(0, |mask, flag| Some(mask | parse_flag(flag)?))
        };
        let named = match name {
            "write_mask" if !text.starts_with(|c: char| c.is_ascii_digit()) => {
                Some(text.bytes().fold(0, |mask, letter| mask | 1 << channel_of(letter)))
            }
            "src_type" | "dest_type" if !text.starts_with(|c: char| c.is_ascii_digit()) => {
                Some(AluType::from_name(text).raw().into())
            }
            "reduction_op" | "alu_op" => {
                tables.alu.iter().position(|info| info.name == text).map(|opcode| opcode as u64)
            }
            "image_array" => text.parse::<bool>().ok().map(u64::from),
            "image_dim" => find(Tables::SAMPLER_DIMS, &|name| dim_spelling(name) == text),
            "format" => find(Tables::FORMATS, &|name| name.eq_ignore_ascii_case(text)),
            "atomic_op" => find_exact(Tables::ATOMIC_OPS),
            "rounding_mode" => find_exact("nir_rounding_mode"),
            "memory_scope" | "execution_scope" => find_exact(Tables::SCOPES),
            "interp_mode" => {
                tables.enumeration(Tables::INTERP_MODES).value(text.trim_prefix("INTERP_MODE_"))
            }
            // Old versions print the bits, whose meaning has changed.
            "memory_modes" if text != "0" => {
                let modes = self.types.modes(text, tables);
                return (modes & Types::UNKNOWN_MODE == 0).then_some(modes.into());
            }
            "memory_semantics" => parse_flags(&|flag| {
                find(Tables::MEMORY_SEMANTICS, &|name| semantics_spelling(name) == flag)
            }),
            "access" => {
                parse_flags(&|flag| find(Tables::ACCESS, &|name| access_spelling(name) == flag))
            }
            // The `VkDescriptorType`, which Mesa 25 stores.
            "desc_type" => match text {
                "UBO" => Some(6),
                "SSBO" => Some(7),
                _ => None,
            },
            _ => None,
        };
        let is_versioned = matches!(name, "format" | "atomic_op");
        named.or_else(|| parse_integer(text).filter(|_| !is_versioned))
    }

    /// `io location=VARYING_SLOT_VAR0 slots=1 no_varying gs_streams(x=0 y=1 z=0 w=0)`.
    fn parse_io_semantics(&self) -> Option<u64> {
        let entry = self.list.split(',').find(|entry| Cursor::new(entry, 0).word() == "io")?;
        let members = self.tables.enumeration(Tables::IO_SEMANTICS);
        let encode = |member: &str, value: u64| {
            let mask = members.value(member)?;
            Some(value.unbounded_shl(mask.trailing_zeros()) & mask)
        };
        let mut words =
            entry.split_whitespace().skip(1).map(|word| word.trim_prefix("gs_streams("));
        words.try_fold(0, |semantics, word| {
            let bits = match word.split_once('=') {
                // Attributes and fragment results get the slot that no rule restricts.
                Some(("location", name)) => {
                    let slots = self.tables.enumeration(Tables::VARYING_SLOTS);
                    encode("location", slots.value(name.trim_prefix("VARYING_SLOT_")).unwrap_or(0))
                }
                Some(("slots", count)) => encode("num_slots", count.parse().ok()?),
                Some((channel @ ("x" | "y" | "z" | "w"), stream)) => {
                    let stream: u64 = stream.trim_suffix(')').parse().ok()?;
                    encode("gs_streams", (stream & 3) << (2 * channel_of(channel.as_bytes()[0])))
                }
                Some(_) => None,
                None => {
                    let renamed = IO_FLAGS.iter().find(|&&(printed, _)| printed == word);
                    let bit = encode(renamed.map_or(word, |&(_, member)| member), 1);
                    bit.or((word != "no_validate").then_some(0))
                }
            };
            Some(semantics | bits?)
        })
    }

    /// `xfb(components=0..1 buffer=0 offset=0), xfb2(component=2 buffer=1 offset=8)`, as four
    /// `nir_io_xfb` entries of 16 bits. Only their component counts are kept.
    fn parse_xfb(&self) -> Option<u64> {
        let Some((_, list)) = self.list.split_once("xfb(") else { return Some(0) };
        list.split("component").skip(1).try_fold(0, |entries, entry| {
            let range = entry.trim_prefix('s').strip_prefix('=')?.split_whitespace().next()?;
            let (first, last) = range.split_once("..").unwrap_or((range, range));
            let (first, last): (u8, u8) = (first.parse().ok()?, last.parse().ok()?);
            let count = u64::from(last.checked_sub(first)?) + 1;
            Some(entries | (count & 0xf).checked_shl(16 * u32::from(first))?)
        })
    }
}

/// Returns the value of `key=value` in a comma-separated list.
pub fn find_setting<'t>(list: &'t str, key: &str) -> Option<&'t str> {
    list.split(',').find_map(|entry| {
        let value = entry.trim_start().strip_prefix(key)?.strip_prefix('=')?;
        Some(value.split_whitespace().next().unwrap_or_default())
    })
}

/// Parses a decimal or hexadecimal integer. A negative one gives its two's complement.
pub fn parse_integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse::<i64>().ok().map(i64::cast_unsigned),
    }
}

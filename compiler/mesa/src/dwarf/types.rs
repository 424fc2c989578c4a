//! Struct layouts and enumerators, by name.

use rustc_hash::FxHashMap;

use super::{Die, Entry, MAX_INDIRECTIONS, aliases, number};
use crate::field::Field;
use crate::{Error, Image, Result, TypeInfo};

/// The types of a few compilation units. Each unit repeats or imports every type that it uses, so
/// there is no need to index the thousands of others.
pub struct Types {
    by_name: FxHashMap<&'static str, Die>,
}

impl Types {
    /// Indexes the units that define these functions.
    pub fn new(image: &Image, functions: &[&str]) -> Result<Self> {
        let (debug, mut by_name) = (image.debug().ok_or(Error::NoDebugInfo)?, FxHashMap::default());
        for unit in
            functions.iter().filter_map(|function| debug.unit_at(image.symbol(function)?.address))
        {
            unit.declarations(|unit, entry| {
                if matches!(
                    entry.tag(),
                    gimli::DW_TAG_structure_type
                        | gimli::DW_TAG_union_type
                        | gimli::DW_TAG_enumeration_type
                        | gimli::DW_TAG_typedef
                ) && let Some(name) = unit.name(entry)
                    && !by_name.contains_key(name)
                    && let Some(bare) = aliases(Some(Die { unit, entry: entry.clone() })).last()
                    && !bare.entry.has_attr(gimli::DW_AT_declaration)
                {
                    by_name.insert(name, bare);
                }
            })?;
        }
        if by_name.is_empty() { Err(Error::NoDebugInfo) } else { Ok(Self { by_name }) }
    }

    /// The names of a struct's members, with their offsets.
    pub fn members(&self, ty: &str) -> Vec<(&'static str, u64)> {
        self.named_children(ty, |entry| number(entry, gimli::DW_AT_data_member_location))
    }

    /// The names of the members in the first 64 bits of a struct, with their masks.
    pub fn get_member_masks(&self, ty: &str) -> Vec<(&'static str, u64)> {
        self.named_children(ty, |entry| {
            let width = number(entry, gimli::DW_AT_bit_size)?;
            (!u64::MAX.unbounded_shl(width as u32)).checked_shl(bit_position(entry) as u32)
        })
    }

    fn named_children(
        &self,
        ty: &str,
        value: impl Fn(&Entry) -> Option<u64>,
    ) -> Vec<(&'static str, u64)> {
        let mut found = Vec::new();
        if let Some(parent) = self.by_name.get(ty) {
            parent.children(|child| found.extend(parent.unit.name(child).zip(value(child))));
        }
        found
    }
}

impl TypeInfo for Types {
    fn find_size(&self, ty: &str) -> Option<u64> {
        number(&self.by_name.get(ty)?.entry, gimli::DW_AT_byte_size).filter(|&size| size != 0)
    }

    fn enumerators(&self, ty: &str) -> Vec<(&'static str, u64)> {
        self.named_children(ty, |entry| {
            Some(number(entry, gimli::DW_AT_const_value)? & 0xffff_ffff)
        })
    }

    fn find_field(&self, ty: &str, path: &str) -> Option<Field> {
        let mut ty = self.by_name.get(ty)?.clone();
        let (mut position, mut width) = (0, None);
        for step in path.split('.') {
            let (offset, member) = member(&ty, step, 0)?;
            position += offset;
            width = number(&member.entry, gimli::DW_AT_bit_size);
            ty = member.bare_type()?;
        }
        let mut length = 0;
        if ty.tag() == gimli::DW_TAG_array_type {
            length = 1;
            let dimension = |range: &Entry| {
                let last = || Some(number(range, gimli::DW_AT_upper_bound)?.wrapping_add(1));
                length *= number(range, gimli::DW_AT_count).or_else(last).unwrap_or(0) & 0xffff;
            };
            ty.children(dimension)?;
            ty = ty.bare_type()?;
        }
        let bits = width.or_else(|| Some(8 * byte_size(&ty.entry)?))?;
        Some(Field::new(position, bits as u32, length as u32))
    }
}

/// A member and its position in bits, looking into anonymous structs and unions.
fn member(ty: &Die, wanted: &str, depth: usize) -> Option<(u64, Die)> {
    let mut found = None;
    ty.children(|own| {
        if found.is_some() || own.tag() != gimli::DW_TAG_member {
            return;
        }
        found = match ty.unit.name(own) {
            Some(name) if name == wanted => {
                Some((bit_position(own), Die { unit: ty.unit, entry: own.clone() }))
            }
            None if depth < MAX_INDIRECTIONS => {
                let inner = ty
                    .unit
                    .follow(own, gimli::DW_AT_type)
                    .and_then(|inner| member(&inner, wanted, depth + 1));
                inner.map(|(inside, found)| (bit_position(own) + inside, found))
            }
            _ => None,
        };
    })?;
    found
}

pub(super) fn byte_size(ty: &Entry) -> Option<u64> {
    number(ty, gimli::DW_AT_byte_size).or((ty.tag() == gimli::DW_TAG_pointer_type).then_some(8))
}

fn bit_position(member: &Entry) -> u64 {
    let value = |attribute| number(member, attribute);
    let start = 8 * value(gimli::DW_AT_data_member_location).unwrap_or(0);
    // Before DWARF 4, a bit field was counted from the top of its storage.
    let from_top = || {
        let above = value(gimli::DW_AT_bit_offset)?.checked_add(value(gimli::DW_AT_bit_size)?)?;
        (start + 8 * value(gimli::DW_AT_byte_size)?).checked_sub(above)
    };
    value(gimli::DW_AT_data_bit_offset).or_else(from_top).unwrap_or(start)
}

//! Passes that have no call to hook, since the compiler has inlined them.

use super::{Entry, Unit};
use crate::{Image, is_pass_name};

/// Those in the files that hold the code at these addresses.
pub fn inlined_passes(image: &Image, addresses: impl Iterator<Item = u64>) -> Vec<&'static str> {
    let mut units = Vec::from_iter(addresses.filter_map(|address| image.debug()?.unit_at(address)));
    units.sort_by_key(|unit| std::ptr::from_ref(unit.parsed));
    units.dedup_by_key(|unit| std::ptr::from_ref(unit.parsed));
    let mut names = Vec::new();
    for unit in units {
        let _ = unit.declarations(|unit, entry| {
            let is_inlined =
                entry.tag() == gimli::DW_TAG_subprogram && entry.has_attr(gimli::DW_AT_inline);
            names.extend(
                is_inlined
                    .then(|| unit.name(entry))
                    .flatten()
                    .filter(|name| is_pass_name(name) && takes_shader(unit, entry)),
            );
        });
    }
    names.sort_unstable();
    names.dedup();
    names
}

fn takes_shader(unit: Unit, function: &Entry) -> bool {
    let mut takes = false;
    let _ = unit.children(Some(function.offset()), |own| {
        takes |= own.tag() == gimli::DW_TAG_formal_parameter
            && unit.bare_type(own).and_then(|ty| ty.pointee()) == Some("nir_shader")
    });
    takes
}

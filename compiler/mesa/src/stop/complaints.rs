//! The errors that Mesa's validator is about to print.

use nirscope_evidence::Complaint;
use nirscope_nir::Site;

use crate::dwarf::Types;
use crate::layout::layouts;
use crate::{Image, Memory, Result, TypeInfo};

const MAX_SLOTS: u64 = 1 << 20;

layouts! {
    Table = "hash_table" { entries: "table", size: "size" }
    Entry = "hash_entry" { key: "key", data: "data" }
}

/// `errors` is a hash table from an object to a message.
pub fn read(
    image: &Image,
    memory: &impl Memory,
    errors: u64,
    site_at: impl Fn(u64) -> Option<Site>,
) -> Vec<Complaint> {
    let read = || -> Result<Vec<Complaint>> {
        let types = Types::new(image, &["nir_print_shader_annotated"])?;
        let table = Table::new(&types)?;
        let entry = Entry::new(&types)?;
        let size = types.size("hash_entry")?;
        let first = table.entries.get(memory, errors)?;
        let mut complaints = Vec::new();
        for at in (0..table.size.get(memory, errors)?.min(MAX_SLOTS))
            .map(|slot| first.wrapping_add(slot * size))
        {
            let object = entry.key.get(memory, at)?;
            if object != 0
                && let Ok(Some(text)) = entry.data.string(memory, at)
            {
                let text = text.trim_start_matches("error: ").into();
                complaints.push(Complaint { site: site_at(object), text });
            }
        }
        // The table's order depends on addresses.
        complaints.sort_by(|a, b| (a.site, &a.text).cmp(&(b.site, &b.text)));
        Ok(complaints)
    };
    read().unwrap_or_default()
}

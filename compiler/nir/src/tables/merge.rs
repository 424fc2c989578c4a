//! One table for text from either of two Mesa versions.

use super::{AluInfo, IntrinsicInfo, Tables};

impl Tables {
    /// Returns the operations of both, without those whose operands differ. Enums and index
    /// lists are `older`'s.
    pub fn merge(mut older: Self, newer: Self) -> Self {
        let get_alu_operands = |info: &AluInfo| AluInfo { valid_fp_math: None, ..info.clone() };
        merge_entries(&mut older.alu, newer.alu, |info| &info.name, get_alu_operands);
        // Mesa 26 vectorized the atomics, and the vector form also describes the scalar one.
        for old in &mut older.intrinsics {
            let is_vectorized_form = |new: &&IntrinsicInfo| {
                let mut counts = old.src_components.iter().zip(&new.src_components);
                new.name == old.name
                    && (old.dest_components, new.dest_components) == (1, 0)
                    && old.src_components.len() == new.src_components.len()
                    && counts.all(|(&old, &new)| old == new || (old, new) == (1, 0))
            };
            if let Some(new) = newer.intrinsics.iter().find(is_vectorized_form) {
                (old.src_components, old.dest_components) = (new.src_components.clone(), 0);
            }
        }
        let get_operands = |info: &IntrinsicInfo| IntrinsicInfo { indices: vec![], ..info.clone() };
        merge_entries(&mut older.intrinsics, newer.intrinsics, |info| &info.name, get_operands);
        older
            .enums
            .extend(newer.enums.into_iter().filter(|(name, _)| name == Self::FP_MATH_CONTROL));
        older.enums.remove(Self::VERSION);
        older
    }
}

fn merge_entries<T: PartialEq>(
    entries: &mut Vec<T>,
    newer: Vec<T>,
    get_name: fn(&T) -> &String,
    get_operands: fn(&T) -> T,
) {
    for new in newer {
        match entries.iter().position(|old| get_name(old) == get_name(&new)) {
            Some(index) if get_operands(&entries[index]) != get_operands(&new) => {
                entries.remove(index);
            }
            Some(_) => {}
            None => entries.push(new),
        }
    }
}

//! Turns the ranges of memory that a dispatch binds into resources that do not overlap.

use std::ops::Range;

/// A part of some allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    pub allocation: u64,
    pub bytes: Range<u64>,
}

/// The unions of those that overlap, and for each extent its union and where it starts in that.
pub fn merge(extents: &[Extent]) -> (Vec<Extent>, Vec<(usize, u64)>) {
    let mut order = Vec::from_iter(0..extents.len());
    order.sort_by_key(|&position| (extents[position].allocation, extents[position].bytes.start));
    let (mut unions, mut places) = (Vec::<Extent>::new(), vec![(0, 0); extents.len()]);
    for position in order {
        let own = &extents[position];
        match unions
            .last_mut()
            .filter(|last| last.allocation == own.allocation && own.bytes.start < last.bytes.end)
        {
            Some(last) => last.bytes.end = last.bytes.end.max(own.bytes.end),
            None => unions.push(own.clone()),
        }
        places[position] =
            (unions.len() - 1, own.bytes.start - unions[unions.len() - 1].bytes.start);
    }
    // In the order of their first use, so that equal dispatches are recorded alike wherever their
    // memory lies.
    let mut ranks = vec![usize::MAX; unions.len()];
    let mut ranked = Vec::new();
    for (union, _) in &mut places {
        if ranks[*union] == usize::MAX {
            ranks[*union] = ranked.len();
            ranked.push(unions[*union].clone());
        }
        *union = ranks[*union];
    }
    (ranked, places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_overlaps_is_merged() {
        let extents = [(2, 8..16), (1, 0..4), (2, 0..12), (2, 16..20), (2, 9..10)]
            .map(|(allocation, bytes)| Extent { allocation, bytes });
        let (unions, places) = merge(&extents);
        assert_eq!(
            Vec::from_iter(unions.into_iter().map(|union| union.bytes)),
            [0..16, 0..4, 16..20]
        );
        assert_eq!(places, [(0, 8), (1, 0), (0, 0), (2, 0), (0, 9)]);
    }
}

//! A capture's dispatches, numbered across its processes.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::container::Kind;
use crate::{
    Capture, Dispatch, Key, Launch, Launches, Performance, Result, Results, Serial, Source, codec,
};

#[derive(Default)]
pub struct DispatchList {
    /// Each with the position of its first dispatch.
    pub lists: Vec<(usize, Launches)>,
    pub total: usize,
    /// Those whose data was to be kept, in order.
    pub kept: Vec<Kept>,
    /// Positions of the dispatches whose inputs equal those of a kept one.
    pub duplicates: Vec<usize>,
    /// How many of its records could not be read.
    pub unreadable: usize,
}

#[derive(Clone, Debug)]
pub struct Kept {
    /// Among all the dispatches, counted from zero.
    pub position: usize,
    pub launch: Launch,
    pub key: Key,
    pub results: Option<Key>,
    /// Its data is made up.
    pub is_seeded: bool,
    /// That data may be any bits, so the shader may well not be meant for it.
    pub is_wide: bool,
}

impl DispatchList {
    /// Positions of the dispatches whose data is not in the capture, not even as a duplicate's.
    pub fn find_unrecorded(&self) -> Vec<Range<usize>> {
        let kept = self.kept.iter().map(|kept| kept.position);
        let mut recorded = Vec::from_iter(kept.chain(self.duplicates.iter().copied()));
        recorded.sort_unstable();
        let starts = [0].into_iter().chain(recorded.iter().map(|position| position + 1));
        let ends = recorded.iter().copied().chain([self.total]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
    }

    /// Each run of equal dispatches: its first position, how many, and what they are.
    pub fn runs(&self) -> impl Iterator<Item = (usize, usize, &Launch)> {
        self.lists.iter().flat_map(|(first, list)| {
            list.runs.iter().scan(*first, |next, &[launch, count]| {
                *next += count as usize;
                Some((*next - count as usize, count as usize, &list.launches[launch as usize]))
            })
        })
    }
}

impl Capture {
    pub fn dispatches(&self) -> DispatchList {
        let mut all = DispatchList::default();
        let mut places = BTreeMap::new();
        for list in
            self.payloads(Kind::LAUNCHES).map(|payload| codec::decode_launches(payload?.bytes()))
        {
            let Ok(list) = list.map_err(|_| all.unreadable += 1) else { continue };
            let count: usize = list.runs.iter().map(|&[_, count]| count as usize).sum();
            places.insert((list.first.stream, list.first.ordinal), (all.total, count));
            all.lists.push((all.total, list));
            all.total += count;
        }
        let find_position = |serial: Serial| {
            let (&(_, first), &(position, count)) =
                places.range((serial.stream, 0)..=(serial.stream, serial.ordinal)).next_back()?;
            let offset = (serial.ordinal - first) as usize;
            (offset < count).then(|| position + offset)
        };
        let duplicates = self.payloads(Kind::DUPLICATE).flatten();
        all.duplicates.extend(
            duplicates.filter_map(|payload| {
                find_position(codec::decode_duplicate(payload.bytes()).ok()?)
            }),
        );
        let owners = self.payloads(Kind::RESULTS).flatten().filter_map(|payload| {
            codec::decode_results_head(payload.bytes())
                .ok()
                .map(|head| (head.dispatch, (payload.key(), head.source)))
        });
        let results = FxHashMap::from_iter(owners);
        for payload in self.payloads(Kind::DISPATCH) {
            let head = payload.and_then(|payload| {
                Ok((payload.key(), codec::decode_dispatch_head(payload.bytes())?))
            });
            let Ok((key, Dispatch { serial, launch, .. })) = head.map_err(|_| all.unreadable += 1)
            else {
                continue;
            };
            let listed = find_position(serial);
            // A script lists none apart, and a damaged list must not cost a dispatch.
            all.total += usize::from(listed.is_none());
            let (results, source) = results.get(&key).copied().unzip();
            all.kept.push(Kept {
                position: listed.unwrap_or(all.total - 1),
                launch,
                key,
                results,
                is_seeded: source == Some(Source::Seeds),
                is_wide: false,
            });
        }
        all.kept.sort_by_key(|kept| kept.position);
        // The command may write again what an application wrote just before it died.
        all.kept.dedup_by_key(|kept| kept.position);
        all
    }

    /// The dispatches that have inputs and no results, because the device never finished them.
    pub fn find_unfinished_dispatches(&self) -> Vec<Kept> {
        let has_inputs = |key| self.dispatch_head(key).is_ok_and(|head| head.problem.is_none());
        let mut kept = self.dispatches().kept;
        kept.retain(|kept| kept.results.is_none() && has_inputs(kept.key));
        kept
    }

    pub fn dispatch(&self, key: Key) -> Result<Dispatch> {
        codec::decode_dispatch(self.blob(key)?.bytes(), &|key| self.blob(key))
    }

    pub fn performance(&self, [dispatch, left, expected]: [Option<Key>; 3]) -> Result<Performance> {
        let results = |key: Option<Key>| key.map(|key| self.results(key)).transpose();
        Ok(Performance {
            dispatch: self.dispatch(dispatch.ok_or(crate::Error::MissingRecord)?)?,
            left: results(left)?,
            expected: results(expected)?,
        })
    }

    /// Without its resources and arguments.
    pub fn dispatch_head(&self, key: Key) -> Result<Dispatch> {
        codec::decode_dispatch_head(self.blob(key)?.bytes())
    }

    pub fn results(&self, key: Key) -> Result<Results> {
        codec::decode_results(self.blob(key)?.bytes(), &|key| self.blob(key))
    }
}

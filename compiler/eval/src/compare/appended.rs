//! Values stored at indices that an atomic counter returned. Every order of the invocations stores
//! the same multiset of them.

use std::collections::BTreeMap;

use nirscope_format::{Scalar, ScalarKind};
use rustc_hash::FxHashMap;

use super::distance::Closeness;
use super::{Comparison, Discrepancy, UncomparedReason};
use crate::bounds::Bounds;
use crate::outcome::AppendedValue;
use crate::taint::{UNBOUNDED, UNDEFINED};
use crate::{Execution, Outcome, Writes};

/// The most pairs of an actual value and a rounded expected value that are tried.
const MAX_PAIRS: usize = 1 << 24;

/// A value that the reference appends, with what another result has at the same offset.
struct Entry<'a> {
    element: Discrepancy,
    appended: &'a AppendedValue,
}

impl Execution<'_> {
    /// Takes the appended elements out of `comparison.mismatches`, and returns those that are
    /// wrong in every order.
    pub(super) fn compare_appended(
        &self,
        bounded: &Outcome,
        actual: &Writes,
        comparison: &mut Comparison,
    ) -> Vec<Discrepancy> {
        let (closeness, mut wrong) = (Closeness::new(self, None, bounded), Vec::new());
        let is_intact = |&resource: &usize| {
            bounded.writes.get_clobber_taint(resource) | bounded.unexplored_writes == 0
        };
        for resource in (0..self.get_resources().len()).filter(is_intact) {
            let Some(entries) = self.list_entries(bounded, resource, actual) else { continue };
            let mut covered = BTreeMap::new();
            covered
                .extend(entries.iter().map(|entry| (entry.element.offset, entry.appended.length)));
            let is_covered = |byte: usize| {
                covered
                    .range(..=byte)
                    .next_back()
                    .is_some_and(|(start, length)| byte < start + length)
            };
            comparison.mismatches.retain(|element| {
                element.resource != resource
                    || !(element.offset..element.offset + element.scalar.len()).all(is_covered)
            });

            let unequal = find_unequal_groups(&entries, &closeness);
            let unmatched =
                if unequal.is_empty() { Vec::new() } else { find_unmatched(&entries, &closeness) };
            let is_order_invariant = || {
                self.get_rescheduled().iter().all(|writes| {
                    let entries = self.list_entries(bounded, resource, writes).unwrap_or_default();
                    find_unmatched(&entries, &closeness).is_empty()
                })
            };
            if !unmatched.is_empty() && is_order_invariant() {
                wrong.extend(unmatched);
            } else {
                comparison
                    .uncompared
                    .extend(unequal.into_iter().map(|element| (element, UncomparedReason::Order)));
            }
        }
        wrong
    }

    /// `None` if the resource has no appended value, or a later store overwrote one.
    fn list_entries<'b>(
        &self,
        bounded: &'b Outcome,
        resource: usize,
        actual: &Writes,
    ) -> Option<Vec<Entry<'b>>> {
        let make_entry = |(&(_, offset), appended): (&(usize, usize), &'b AppendedValue)| {
            let [expected, actual] = [&bounded.writes, actual].map(|writes| {
                writes.read(self.get_resources(), resource, offset, appended.length).0
            });
            let scalar = Some(bounded.writes.mark(resource, offset).scalar())
                .filter(|scalar| scalar.len() == appended.length);
            let scalar =
                scalar.unwrap_or(Scalar { kind: ScalarKind::Uint, size: appended.length as u8 });
            let element = Discrepancy { resource, offset, scalar, expected, actual };
            (expected == appended.value.bits).then_some(Entry { element, appended })
        };
        let entries: Vec<_> = bounded
            .appended
            .range((resource, 0)..(resource + 1, 0))
            .map(make_entry)
            .collect::<Option<_>>()?;
        (!entries.is_empty()).then_some(entries)
    }
}

/// Pairs off the sorted values of each store instruction, so that the fields of a record are not
/// taken for each other. Returns the differing elements of the instructions for which that fails.
fn find_unequal_groups(entries: &[Entry], closeness: &Closeness) -> Vec<Discrepancy> {
    let mut groups = FxHashMap::<_, Vec<&Entry>>::default();
    entries.iter().for_each(|entry| groups.entry(entry.appended.store).or_default().push(entry));
    let mut unequal = Vec::new();
    for mut group in groups.into_values() {
        let mut actual = Vec::from_iter(group.iter().map(|entry| entry.element.actual));
        actual.sort_unstable();
        group.sort_by_key(|entry| entry.element.expected);
        let agrees = |(entry, &actual): (&&Entry, &u64)| {
            let (value, bounds) = (&entry.appended.value, entry.appended.value.get_bounds());
            actual == value.bits
                || value.taint & UNDEFINED != 0
                || value.taint & UNBOUNDED == 0
                    && bounds.contains(actual)
                    && closeness.is_close(&Discrepancy { actual, ..entry.element }, &bounds)
        };
        if !group.iter().zip(&actual).all(agrees) {
            unequal.extend(
                group
                    .iter()
                    .map(|entry| entry.element)
                    .filter(|element| element.expected != element.actual),
            );
        }
    }
    unequal
}

/// The actual values that no expected value accounts for, if they outnumber the expected values
/// that may be anything.
fn find_unmatched(entries: &[Entry], closeness: &Closeness) -> Vec<Discrepancy> {
    let (mut wildcard_count, mut rounded) = (0, Vec::new());
    let mut available = FxHashMap::<u64, usize>::default();
    for Entry { element, appended } in entries {
        match appended.value.get_bounds() {
            _ if appended.value.taint & UNDEFINED != 0 => wildcard_count += 1,
            Bounds::Any => wildcard_count += 1,
            Bounds::Exact(_) if element.expected == element.actual => {}
            Bounds::Exact(value) => *available.entry(value).or_default() += 1,
            bounds => rounded.push((element, bounds)),
        }
    }
    let is_unmatched = |element: &Discrepancy| match available.get_mut(&element.actual) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        // A valid rewrite may round a value to just outside the reference's bounds.
        _ => !rounded.iter().any(|(expected, bounds)| {
            bounds.contains(element.actual)
                || matches!(bounds, Bounds::Float(_))
                    && closeness
                        .is_close(&Discrepancy { actual: element.actual, ..**expected }, bounds)
        }),
    };
    let differing = entries
        .iter()
        .map(|entry| entry.element)
        .filter(|element| element.expected != element.actual);
    let unmatched =
        Vec::from_iter(differing.take(MAX_PAIRS / rounded.len().max(1)).filter(is_unmatched));
    if unmatched.len() > wildcard_count { unmatched } else { Vec::new() }
}

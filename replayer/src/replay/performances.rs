//! Takes up what a worker's dispatches did, to check them and to keep them in a trace.

use anyhow::Result;
use nirscope_diagnosis::{DispatchOutcome, Failure, Report, Standing, Unchecked};
use nirscope_format::{
    Blob, Capture, Expectation, Kept, Performance, Results, Source, Trace, dispatch_name,
};

use super::{Finished, Replay};
use crate::check::{Check, Conclusion, Subject};
use crate::compare::{Declarations, claims};
use crate::redispatch::Reference;
use crate::shelf::{Entry, Shelf};

/// Of a kernel's later failures. The tally has them all.
const MAX_LISTED: usize = 4;

/// The item and step of each failure that evaluation has placed, with the position of the shader
/// that it is to be seen in.
pub(super) type Scenes = Vec<(String, Option<usize>, usize)>;

impl Replay<'_> {
    /// The report has the compile's rows from `first_row` on.
    pub(super) fn take_up(
        &self,
        finished: &Finished,
        report: &mut Report,
        first_row: usize,
        trace: &mut Option<Trace>,
    ) -> Result<Scenes> {
        let (task, mut scenes) = (&finished.task, Scenes::new());
        let is_wanted =
            (self.check != Check::Nothing || trace.is_some()) && !task.dispatches.is_empty();
        let (Some(shelf), Some(store), true) = (&self.comparison.shelf, task.store, is_wanted)
        else {
            return Ok(scenes);
        };
        let capture = store.capture()?;
        let mut rows = first_row..report.redispatched.len();
        for kept in task.dispatches {
            let name = dispatch_name(kept.position);
            let Some(row) = rows.clone().find(|&row| report.redispatched[row].item == name) else {
                continue;
            };
            rows.start = row;
            let Some(parameters) = shelf.parameters(kept.position) else { continue };
            let performance = read(shelf, &capture, kept)?;
            report.redispatched[row].data = trace
                .as_mut()
                .map(|trace| trace.performance(&performance))
                .transpose()?
                .map(|keys| keys.map(|key| key.map(|key| key.to_string())));
            // A refusal, or what stopped the compiler, explains more than any value could.
            let has_run = performance.left.is_some()
                || kept.is_seeded
                || finished.running == Some(kept.position);
            if self.check == Check::Nothing
                || !has_run
                || performance.left.is_none() && finished.has_stopped_compiling()
            {
                report.redispatched[row].dispatch =
                    (self.check == Check::Verdict).then_some(performance.dispatch);
                continue;
            }
            let own = &report.redispatched[row];
            let test = kept
                .results
                .and_then(|key| capture.results(key).ok())
                .filter(|results| matches!(results.source, Source::Test | Source::FailingTest));
            let subject = Subject {
                replay: self,
                item: &self.items[task.index],
                compile: &task.compile,
                kept,
                shaders: &finished.shaders,
                device: finished.driver.as_ref().map_or("", |driver| &driver.device),
                row: own,
                performance: &performance,
                declarations: &Declarations::new(&task.compile, &performance.dispatch, &parameters),
                passes_test: test.is_some()
                    && matches!(own.outcome, DispatchOutcome::Identical | DispatchOutcome::Close),
                is_brief: self.check == Check::Verdict
                    || report.failures.iter().any(|failure| {
                        failure.subject == Some(own.title()) && failure.stage.is_some()
                    }),
            };
            let Conclusion { evaluation, failure, aside, doubt, truth, needs_other_subgroup_size } =
                subject.check()?;
            if needs_other_subgroup_size {
                report.failures.retain(|failure| failure.item.as_ref() != Some(&name));
            }
            if kept.is_wide
                && evaluation.uncompared_values == 0
                && !matches!(evaluation.standing, Standing::Agrees | Standing::Differs)
            {
                report.failures.retain(|failure| failure.item.as_ref() != Some(&name));
                report.redispatched[row].outcome = DispatchOutcome::Ran;
                continue;
            }
            if self.check == Check::Verdict
                && (row == first_row || failure.is_some() || own.outcome == DispatchOutcome::Failed)
            {
                let truth = match (&self.comparison.reference, test) {
                    (Reference::Reading(other), _) => other
                        .results(kept.position, Entry::Left)?
                        .map(|results| whole(&performance, &results))
                        .unwrap_or_default(),
                    (_, Some(test))
                        if test.source == Source::Test
                            && evaluation.standing != Standing::Differs =>
                    {
                        test.expected
                    }
                    _ => truth,
                };
                report.redispatched[row].dispatch = Some(performance.dispatch);
                report.redispatched[row].truth = truth;
            }
            report.redispatched[row].evaluation = Some(evaluation);
            if needs_other_subgroup_size {
                report.redispatched[row].outcome = DispatchOutcome::Skipped;
            }
            report.unchecked.extend(doubt.map(|reason| Unchecked {
                item: name.clone(),
                stage: Unchecked::EVALUATION.into(),
                reason,
            }));
            if let Some((failure, shader)) = failure {
                report.redispatched[row].outcome = DispatchOutcome::Failed;
                scenes.push((name.clone(), failure.focus.step, shader));
                explain(&mut report.failures, failure);
            }
            if let Some((failure, shader)) = aside {
                scenes.push((name, failure.focus.step, shader));
                let before = report
                    .failures
                    .iter()
                    .position(|other| other.item == failure.item)
                    .unwrap_or(report.failures.len());
                report.failures.insert(before, failure);
            }
        }
        Ok(scenes)
    }
}

fn read(shelf: &Shelf, capture: &Capture, kept: &Kept) -> Result<Performance> {
    let performance = Performance {
        dispatch: shelf.dispatch(kept.position)?.map_or_else(|| capture.dispatch(kept.key), Ok)?,
        left: shelf.results(kept.position, Entry::Left)?,
        expected: shelf.results(kept.position, Entry::Expected)?,
    };
    shelf.clear(kept.position);
    Ok(performance)
}

/// All of each resource that another driver or this one changed, as the other left it.
fn whole(performance: &Performance, other: &Results) -> Vec<Expectation> {
    let is_changed = |resource: usize| {
        performance
            .left
            .iter()
            .chain([other])
            .flat_map(|results| &results.expected)
            .any(|own| own.resource == resource)
    };
    let claims = claims(&performance.dispatch, other)
        .into_iter()
        .filter(|&(resource, ..)| is_changed(resource));
    claims
        .map(|(resource, offset, bytes, terms)| Expectation {
            resource,
            offset: offset as u64,
            bytes: Blob::new(&*bytes),
            terms,
        })
        .collect()
}

/// Puts a cause together with the failure that the dispatch already has, if it has one.
fn explain(failures: &mut Vec<Failure>, cause: Failure) {
    match failures.iter_mut().find(|failure| failure.item == cause.item) {
        Some(seen) => seen.explain(cause),
        None => failures.push(cause),
    }
}

/// A kernel that fails in the same way again is only mentioned.
pub(super) fn merge_repeats(failures: &mut Vec<Failure>, first: usize) {
    for failure in failures.split_off(first) {
        let is_alike = |own: &&mut Failure| {
            own.subject.is_some()
                && (&own.subject, &own.signature) == (&failure.subject, &failure.signature)
        };
        match failures[first..].iter_mut().find(is_alike) {
            Some(earlier) => {
                let listed = earlier.notes.iter().filter(|note| note.starts_with("also ")).count();
                earlier.notes.extend((listed < MAX_LISTED).then(|| {
                    format!("also {}: {}", failure.item.unwrap_or_default(), failure.summary)
                }));
            }
            None => failures.push(failure),
        }
    }
}

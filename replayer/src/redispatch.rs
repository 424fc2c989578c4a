//! In a worker: runs a compile's dispatches, and judges what each leaves.

mod cpu_limit;

use std::time::Duration;

use nirscope_diagnosis::Difference;
use nirscope_format::{Capture, Compile, Dispatch, Key, Resource, Results, Source};
use nirscope_hw::{Compiled, Runner};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::compare::{Declarations, claims};
use crate::shelf::{Entry, Shelf};

/// How often a dispatch must repeat itself before what it leaves is believed.
const REPEATS: usize = 3;
/// For a dispatch on generated inputs, besides the time that the driver takes to prepare it.
const GENERATED_CPU_LIMIT: Duration = Duration::from_millis(400);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Comparison {
    /// For floats, relative. By default it goes by their size.
    pub tolerance: Option<f64>,
    pub reference: Reference,
    /// Where to leave what each dispatch did. A replay sets it if it has a use for that.
    pub shelf: Option<Shelf>,
}

/// What results are compared with.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Reference {
    /// What the capture or the test holds.
    #[default]
    Input,
    /// Nothing: they are put here.
    Writing(Shelf),
    /// Those that another driver put here.
    Reading(Shelf),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub position: usize,
    pub key: [u8; 16],
    pub results: Option<[u8; 16]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Verdict {
    Identical,
    /// Within the tolerance.
    Close,
    /// There was nothing to compare with.
    Ran,
    /// None, for a test that should have failed.
    Different(Vec<Difference>),
    Unstable(String),
    /// It was skipped, or the driver refused it.
    NotRun(Compiled),
}

pub struct Redispatch<'a> {
    pub capture: &'a Capture,
    pub comparison: &'a Comparison,
    /// In a script: the latest dispatch, and what it left.
    pub latest: Option<(Key, Vec<Vec<u8>>)>,
}

type Outputs = Vec<Vec<u8>>;

fn unreadable(error: impl std::fmt::Display) -> Compiled {
    Compiled::Skipped(format!("it cannot be read: {error}"))
}

fn unwritable(error: anyhow::Error) -> Compiled {
    Compiled::Skipped(format!("its results cannot be kept: {error}"))
}

/// What a driver left, with all that is claimed put in its place.
fn corrected(dispatch: &Dispatch, results: &Results, mut outputs: Outputs) -> Outputs {
    for (resource, offset, expected, _) in claims(dispatch, results) {
        outputs[resource][offset..][..expected.len()].copy_from_slice(&expected);
    }
    outputs
}

impl Redispatch<'_> {
    /// All that has to run, in order: in a script, those that come before the wanted ones do too.
    pub fn order(&self, wanted: &[Wanted], own: Key) -> Vec<(Key, Key)> {
        let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
        let mut next = wanted.last().map(|last| Key(last.key));
        while let Some((key, dispatch)) =
            next.and_then(|key| Some((key, self.capture.dispatch_head(key).ok()?)))
        {
            order.push((key, dispatch.launch.compile));
            // A stranger's capture may lead in a circle.
            next = dispatch.previous.filter(|&previous| seen.insert(previous));
        }
        order.reverse();
        if order.len() > 1 {
            order
        } else {
            wanted.iter().map(|each| (Key(each.key), own)).collect()
        }
    }

    pub fn run(
        &mut self,
        runner: &mut dyn Runner,
        compile: &Compile,
        key: Key,
        wanted: Option<&Wanted>,
        calling: &mut dyn FnMut(),
    ) -> Result<Verdict, Compiled> {
        let mut dispatch = self.capture.dispatch(key).map_err(unreadable)?;
        dispatch.problem.clone().map_or(Ok(()), |problem| {
            Err(Compiled::Skipped(format!("it has no data: {problem}")))
        })?;
        let earlier = self
            .latest
            .take()
            .filter(|(latest, _)| Some(*latest) == dispatch.previous)
            .map(|(_, outputs)| outputs);
        let is_alike = |outputs: &Outputs| {
            outputs
                .iter()
                .map(|bytes| bytes.len() as u64)
                .eq(dispatch.resources.iter().map(|resource| resource.size))
        };
        if dispatch.previous.is_some() && !earlier.as_ref().is_some_and(is_alike) {
            return Err(Compiled::Skipped("the dispatch before it did not run".into()));
        }
        let parameters = runner.parameters(&dispatch.launch.kernel);
        for (resource, bytes) in dispatch.resources.iter_mut().zip(earlier.into_iter().flatten()) {
            resource.contents = Resource::holding(bytes).contents;
        }
        let shelf = self.comparison.shelf.as_ref().zip(wanted.map(|wanted| wanted.position));
        if let Some((shelf, position)) = shelf {
            dispatch
                .previous
                .map_or(Ok(()), |_| shelf.put_dispatch(position, &dispatch))
                .and_then(|()| shelf.put_parameters(position, &parameters))
                .map_err(unwritable)?;
        }
        let leave = |entry, outputs: &Outputs| {
            shelf
                .map_or(Ok(()), |(shelf, position)| {
                    shelf.put_results(position, entry, &Results::changes(&dispatch, outputs))
                })
                .map_err(unwritable)
        };
        // Generated dispatches have one workgroup, which spares decoding most recorded results here.
        let results = wanted
            .filter(|_| dispatch.launch.grid.size == [1; 3])
            .and_then(|wanted| self.capture.results(Key(wanted.results?)).ok());
        let mut cpu_limit = None;
        if results.is_some_and(|results| results.source == Source::Seeds) {
            // lavapipe generates code in a shader's first dispatch, even in one of no workgroups.
            let (mut empty, start) = (dispatch.clone(), cpu_limit::get_cpu_time());
            empty.launch.grid.size = [0; 3];
            calling();
            runner.run(&empty, dispatch.resources.iter().map(Resource::bytes).collect())?;
            cpu_limit = Some(GENERATED_CPU_LIMIT + cpu_limit::get_cpu_time().saturating_sub(start));
        }
        let mut run = || {
            calling();
            runner.run(&dispatch, dispatch.resources.iter().map(Resource::bytes).collect())
        };
        let outputs = match cpu_limit {
            Some(limit) => cpu_limit::run_with_cpu_limit(limit, &mut run)?,
            None => run()?,
        };
        leave(Entry::Left, &outputs)?;
        let declarations =
            std::cell::LazyCell::new(|| Declarations::new(compile, &dispatch, &parameters));
        let judge = |results: &Results, outputs: &Outputs| {
            self.judge(&dispatch, results, outputs, &|| &declarations)
        };
        let recorded = || Results::recorded(key, &dispatch, &outputs);
        // A race can leave the same wrong values twice, so more than one repeat is asked for.
        let mut instability = |first: &Results| {
            (0..REPEATS)
                .find_map(|_| match run().and_then(|again| judge(first, &again)) {
                    Ok(Verdict::Different(differences)) => {
                        Some(Ok(differences[0].resource.clone()))
                    }
                    other => other.err().map(Err),
                })
                .transpose()
        };
        let verdict = match (wanted, &self.comparison.reference) {
            (None, _) => Verdict::Ran,
            (Some(wanted), Reference::Writing(shelf)) => {
                let mut results = recorded();
                results.source =
                    instability(&results)?.map_or(results.source, |_| Source::Unstable);
                shelf.put_results(wanted.position, Entry::Left, &results).map_err(unwritable)?;
                Verdict::Ran
            }
            (Some(wanted), _) => {
                let results = self.results(wanted)?;
                match judge(&results, &outputs)? {
                    Verdict::Different(differences) => match instability(&recorded())? {
                        Some(resource) if dispatch.has_addresses() => Verdict::Unstable(format!(
                            "{resource} differs between runs on this driver, or depends on an \
                                 address, which is another in each"
                        )),
                        Some(resource) => Verdict::Unstable(format!(
                            "{resource} differs between runs on this driver"
                        )),
                        None if shelf.is_none() || differences.is_empty() => {
                            Verdict::Different(differences)
                        }
                        None => {
                            leave(Entry::Expected, &corrected(&dispatch, &results, outputs.clone()))
                                .map(|()| Verdict::Different(differences))?
                        }
                    },
                    verdict => verdict,
                }
            }
        };
        self.latest = Some((key, outputs));
        Ok(verdict)
    }

    fn results(&self, wanted: &Wanted) -> Result<Results, Compiled> {
        let Reference::Reading(shelf) = &self.comparison.reference else {
            let key = wanted.results.ok_or_else(|| {
                Compiled::Skipped(
                    "it ran, but the application ended before its results were recorded".into(),
                )
            })?;
            return self.capture.results(Key(key)).map_err(unreadable);
        };
        let results = shelf.results(wanted.position, Entry::Left).map_err(unreadable)?;
        results.ok_or_else(|| Compiled::Skipped("the other driver did not run it".into()))
    }

    fn judge<'d>(
        &self,
        dispatch: &Dispatch,
        results: &Results,
        outputs: &Outputs,
        declarations: &dyn Fn() -> &'d Declarations,
    ) -> Result<Verdict, Compiled> {
        let (claims, mut differences) = (claims(dispatch, results), Vec::new());
        let mut is_identical = true;
        let mut stretches = Vec::new();
        for (resource, offset, expected, terms) in &claims {
            let actual = outputs
                .get(*resource)
                .and_then(|bytes| bytes.get(*offset..)?.get(..expected.len()));
            let actual =
                actual.ok_or_else(|| unreadable("it expects values outside a resource"))?;
            is_identical &= **expected == *actual;
            stretches.push((*resource, *offset, [&**expected, actual], *terms));
        }
        // What a test lists counts towards the total even where it holds.
        let compared = stretches.into_iter().filter(|(.., [expected, actual], terms)| {
            !is_identical && (terms.is_some() || expected != actual)
        });
        for (resource, offset, bytes, terms) in compared {
            declarations().compare(
                resource,
                offset,
                bytes,
                terms,
                self.comparison.tolerance,
                &mut differences,
            );
        }
        differences.retain(|difference| difference.differing > 0);
        Ok(match (results.source, differences.is_empty()) {
            (Source::Unstable, _) => {
                Verdict::Unstable("it differs between runs on the other driver".into())
            }
            (Source::FailingTest, false) => Verdict::Close,
            (Source::FailingTest, true) | (_, false) => Verdict::Different(differences),
            _ if claims.is_empty() => Verdict::Ran,
            _ if is_identical => Verdict::Identical,
            _ => Verdict::Close,
        })
    }
}

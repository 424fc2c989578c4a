//! Evaluates a dispatch after each pass, and says where its result goes wrong.

mod lineage;
mod search;
mod skipping;

use anyhow::Result;
use nirscope_diagnosis::{Change, DispatchOutcome, Evaluation, Failure, Redispatched, Standing};
use nirscope_eval::{
    Discrepancy, Divergence, Environment, EvalOptions, Execution, UncomparedReason, Undefined,
    Writes,
};
use nirscope_format::{Compile, Expectation, Kept, Performance};
use nirscope_interop::Item;
use nirscope_nir::compare::Matching;
use nirscope_nir::{Shader, Tables};

pub use skipping::Skipping;

use crate::Replay;
use crate::compare::Declarations;
use crate::supervisor::Followed;
use lineage::Lineage;
use search::{Search, State};

/// The work of one run on generated inputs, any of which may be the bound of a loop. A unit is about
/// a nanosecond.
const GENERATED_WORK_LIMIT: u64 = 300_000_000;
const FULL_RANGE_WORK_LIMIT: u64 = 50_000_000;
/// The subgroup sizes of GPUs, for a shader that may have been written for one of them.
const COMMON_SUBGROUP_SIZES: [usize; 2] = [32, 64];

#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Nothing,
    /// Only where it goes wrong and what it should give, as quickly as can be.
    Verdict,
    /// With an explanation, and on all snapshots if that is cheap.
    Passes,
    EverySnapshot,
}

/// A dispatch that a driver was given.
pub struct Subject<'a> {
    pub replay: &'a Replay<'a>,
    pub item: &'a Item,
    pub compile: &'a Compile,
    pub kept: &'a Kept,
    pub shaders: &'a [Followed],
    pub device: &'a str,
    pub row: &'a Redispatched,
    pub performance: &'a Performance,
    pub declarations: &'a Declarations,
    /// Its result is what a test asks for.
    pub passes_test: bool,
    /// No explanation is needed, since none was asked for or another dispatch of its kernel has
    /// one.
    pub is_brief: bool,
}

#[derive(Default)]
pub struct Conclusion {
    pub evaluation: Evaluation,
    /// With the position of the shader that it is to be seen in.
    pub failure: Option<(Failure, usize)>,
    /// Undefined behaviour that does not explain any other failure.
    pub aside: Option<(Failure, usize)>,
    /// What could not be told, and why.
    pub doubt: Option<String>,
    /// The shader needs another subgroup size, so its result says nothing about the driver.
    pub needs_other_subgroup_size: bool,
    /// What the first NIR gives, if that is asked for.
    pub truth: Vec<Expectation>,
}

/// A dispatch whose first snapshot has been run.
struct Inquiry<'a> {
    subject: &'a Subject<'a>,
    environment: &'a Environment,
    tables: &'a Tables,
    options: EvalOptions,
    baseline: Execution<'a>,
    /// What the driver left, unless it stopped.
    device: Option<Writes>,
}

impl Subject<'_> {
    pub fn check(&self) -> Result<Conclusion> {
        let lineages = Lineage::all(self.shaders, self.compile, &self.kept.launch.kernel);
        let Some((latest, first)) =
            lineages.first().and_then(|latest| Some((latest, latest.shader(0)?)))
        else {
            return Ok(Conclusion {
                doubt: Some("it was not evaluated: the driver showed no NIR for it".into()),
                ..Conclusion::default()
            });
        };
        let tables = &*latest.moment(0).timeline.tables;
        let timeout = self.replay.timeout;
        let work_limit = match (self.kept.is_wide, self.kept.is_seeded) {
            (true, _) => FULL_RANGE_WORK_LIMIT,
            (_, true) => GENERATED_WORK_LIMIT,
            _ => u64::MAX,
        };
        let options =
            EvalOptions::with_timeout(timeout).limit_work(work_limit.min(self.replay.most_work));
        let unevaluated = |why: &nirscope_eval::Error| {
            let evaluation = Evaluation { snapshots: latest.len(), ..Evaluation::default() };
            let inputs = if self.kept.is_seeded { " on generated inputs" } else { "" };
            match why {
                // Rerunning a dispatch that takes this long would exceed the limit many times over.
                nirscope_eval::Error::WorkLimitExceeded | nirscope_eval::Error::TimedOut => {
                    Ok(Conclusion {
                        evaluation,
                        doubt: Some(format!("it was not evaluated: {why}{inputs}")),
                        ..Conclusion::default()
                    })
                }
                _ => self.fall_back(evaluation, format!("it was not evaluated: {why}")),
            }
        };
        let environment = match Environment::new(
            self.compile,
            self.performance.dispatch.clone(),
            self.device,
            tables,
            &|pass| latest.after(pass),
        ) {
            Ok(environment) => environment,
            Err(why) => return unevaluated(&why),
        };
        let baseline = match Execution::new(&environment, &first, tables, options) {
            Ok(baseline) => baseline.with_tolerance(self.replay.comparison.tolerance),
            Err(why) => return unevaluated(&why),
        };
        let device = self
            .performance
            .left
            .as_ref()
            .map(|left| Writes::of_results(&environment.dispatch.resources, left));
        let inquiry =
            Inquiry { subject: self, environment: &environment, tables, options, baseline, device };
        let undefined = inquiry.baseline.find_undefined();
        if let Some(size) = inquiry.find_suitable_subgroup_size(&first, undefined.is_some()) {
            return Ok(Conclusion {
                evaluation: inquiry.make_evaluation(Standing::Inconclusive, latest.len(), 1),
                doubt: Some(format!(
                    "it depends on the subgroup size: it works with subgroups of {size}, and not \
                     with this device's"
                )),
                needs_other_subgroup_size: true,
                ..Conclusion::default()
            });
        }
        match undefined {
            Some(ref undefined @ Undefined::Hazard(ref hazard))
                if !self.kept.is_seeded && inquiry.baseline.is_harmless(hazard) =>
            {
                let mut aside = inquiry.undefined_input(latest, &first, undefined).failure;
                if let Some((failure, _)) = &mut aside {
                    failure.notes.push(
                        "it does not change this result, so the passes were checked all the same"
                            .into(),
                    );
                }
                Ok(Conclusion { aside, ..inquiry.conclude_with_truth(inquiry.variant(&lineages))? })
            }
            Some(undefined) => Ok(inquiry.undefined_input(latest, &first, &undefined)),
            None => inquiry.conclude_with_truth(inquiry.variant(&lineages)),
        }
    }

    /// For when evaluation cannot tell.
    fn fall_back(&self, evaluation: Evaluation, why: String) -> Result<Conclusion> {
        let differs = self.performance.expected.is_some();
        let suspect = if self.performance.left.is_some() && !self.is_brief && !self.kept.is_wide {
            self.bisect_by_skipping(differs)?
        } else {
            None
        };
        let failure =
            suspect.map(|(owner, moment)| (self.row.suspected(moment, differs, &why), owner));
        Ok(Conclusion { evaluation, failure, doubt: Some(why), ..Conclusion::default() })
    }
}

impl<'a> Inquiry<'a> {
    /// For a shader with no stated subgroup size that is undefined, or fails its test, on this
    /// device: a size with which it is neither.
    fn find_suitable_subgroup_size(&self, first: &Shader, is_undefined: bool) -> Option<usize> {
        const REQUIRED_SUBGROUP_SIZE_CREATE_INFO: u32 = 1_000_225_001;
        let Compile::Pipeline(pipeline) = self.subject.compile else { return None };
        let mut chain = pipeline.stages.iter().flat_map(|stage| &stage.chain);
        let is_stated = pipeline.device.subgroup_size.is_some()
            || chain.any(|structure| structure.s_type == REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
        if is_stated || !self.baseline.uses_subgroups() {
            return None;
        }
        let resources = &self.environment.dispatch.resources;
        let expected = self
            .subject
            .performance
            .expected
            .as_ref()
            .map(|results| Writes::of_results(resources, results));
        let fails_test = |execution: &Execution| {
            expected
                .as_ref()
                .is_some_and(|writes| !execution.compare_device(writes, None).mismatches.is_empty())
        };
        if !is_undefined && !fails_test(&self.baseline) {
            return None;
        }
        COMMON_SUBGROUP_SIZES.into_iter().find(|&size| {
            let environment = self.environment.with_subgroup_size(size);
            Execution::new(&environment, first, self.tables, self.options).is_ok_and(|execution| {
                execution.find_undefined().is_none() && !fails_test(&execution)
            })
        })
    }

    fn make_evaluation(
        &self,
        standing: Standing,
        snapshots: usize,
        evaluated: usize,
    ) -> Evaluation {
        Evaluation {
            standing,
            snapshots,
            evaluated,
            undefined_bytes: self.baseline.count_undefined_bytes(),
            uncompared_values: 0,
            work: self.baseline.outcome.work,
        }
    }

    /// `3 values were not compared, such as result[1] in set 0, binding 0: ...`.
    fn describe_uncompared(
        &self,
        uncompared: &[(Discrepancy, UncomparedReason)],
        source: &str,
    ) -> Option<String> {
        let ((first, reason), count) = (uncompared.first()?, uncompared.len());
        let location = self.subject.declarations.place(first.resource, first.offset);
        let values =
            if count == 1 { "1 value differs".into() } else { format!("{count} values differ") };
        Some(format!("{values} {source} and could not be compared, first {location}: {reason}"))
    }

    /// A driver may compile a kernel several ways, each for some dispatches. This one's is the one
    /// that gives its result.
    fn variant(&'a self, lineages: &'a [Lineage]) -> Search<'a> {
        let device = self.device.as_ref();
        let search =
            |lineage| Search::new(lineage, self.environment, &self.baseline, self.options, device);
        let rank = |search: &Search| match (search.ending(), &search.last) {
            (State::Agrees(_), _) if search.device.mismatches.is_empty() => 3,
            (_, Some(last)) if self.baseline.is_wrong_alike(last, &search.device.mismatches) => 3,
            (State::Agrees(_), _) => 2,
            (State::Unevaluated(_), _) => 0,
            _ => 1,
        };
        let mut best = search(&lineages[0]);
        for other in &lineages[1..] {
            if rank(&best) < 3 {
                best = std::cmp::max_by_key(search(other), best, rank);
            }
        }
        best
    }

    fn conclude_with_truth(&self, search: Search) -> Result<Conclusion> {
        let conclusion = self.conclude(search)?;
        // If all agree and the reference does not, then our result is in doubt too.
        let is_trusted = conclusion.evaluation.standing == Standing::Differs
            || conclusion.evaluation.standing == Standing::Agrees && conclusion.failure.is_none();
        let is_requested = is_trusted && self.subject.replay.check == Check::Verdict;
        Ok(Conclusion {
            truth: if is_requested {
                self.baseline.list_expectations(self.device.as_ref())
            } else {
                Vec::new()
            },
            ..conclusion
        })
    }

    fn conclude(&self, mut search: Search) -> Result<Conclusion> {
        let (subject, count) = (self.subject, search.states.len());
        let culprit = search.culprit(subject.replay.check);
        let (uncompared_snapshot, uncompared) = search.get_uncompared();
        let evaluation = |standing| Evaluation {
            uncompared_values: uncompared.len(),
            ..self.make_evaluation(standing, count, search.evaluated())
        };
        let doubtful = |doubt: String| {
            Ok(Conclusion {
                evaluation: evaluation(Standing::Inconclusive),
                doubt: Some(doubt),
                ..Conclusion::default()
            })
        };
        let failed = |failure, snapshot| {
            Ok(Conclusion {
                evaluation: evaluation(Standing::Differs),
                failure: Some((failure, search.lineage.owner(snapshot))),
                ..Conclusion::default()
            })
        };
        let after = |snapshot: usize| format!("after {}", search.lineage.moment(snapshot).name());
        let wrong = &search.device.mismatches;

        if let Some((snapshot, why)) =
            search.gap(culprit.map_or(count - 1..count, |[good, bad]| good..bad))
        {
            let first = search
                .gap(0..count)
                .filter(|_| culprit.is_none())
                .map_or(snapshot, |(first, _)| first);
            let why = format!("{}, {why}", after(first));
            let is_out_of_time = search.states.iter().flatten().any(|state| {
                matches!(
                    state,
                    State::Unevaluated(
                        nirscope_eval::Error::TimedOut | nirscope_eval::Error::WorkLimitExceeded
                    )
                )
            });
            return if is_out_of_time
                || wrong.is_empty() && culprit.is_none() && subject.performance.expected.is_none()
            {
                doubtful(why)
            } else {
                subject.fall_back(evaluation(Standing::Inconclusive), why)
            };
        }
        if let Some([good, bad]) = culprit {
            return match (&search.states[bad], &self.device) {
                (Some(State::Differs(_) | State::Endless), Some(_)) if wrong.is_empty() => {
                    doubtful(format!(
                        "our result differs {}, but the driver's does not",
                        after(bad)
                    ))
                }
                (Some(State::Endless), Some(_)) => {
                    doubtful(format!("{}, {}", after(bad), nirscope_eval::Error::WorkLimitExceeded))
                }
                _ if !self.environment.has_adapter()
                    && !search
                        .last
                        .as_ref()
                        .is_some_and(|last| self.baseline.is_wrong_alike(last, wrong)) =>
                {
                    doubtful(format!(
                        "our result differs {}, but we may misread how this driver lowers its \
                         resources",
                        after(bad)
                    ))
                }
                _ => failed(self.blame_pass(&search, good, bad)?, bad),
            };
        }

        let last = count - 1;
        let expected = subject
            .performance
            .expected
            .as_ref()
            .map(|own| Writes::of_results(&self.environment.dispatch.resources, own));
        let blame_back_end = |differences| {
            let shader = search.lineage.shader(last).unwrap_or_default();
            let store = wrong.first().and_then(|first| {
                self.environment.writer(
                    &shader,
                    self.tables,
                    self.options,
                    first.resource,
                    first.offset,
                )
            });
            subject.row.wrong_in_back_end(search.lineage.moment(last), &shader, differences, store)
        };
        match (&self.device, expected) {
            (None, _) if subject.kept.is_seeded => {
                doubtful("the driver did not get through it".into())
            }
            (None, _) => failed(blame_back_end(None), last),
            // We evaluate with the application's addresses, and the driver has others.
            _ if !wrong.is_empty()
                && subject.row.outcome == DispatchOutcome::Unstable
                && self.environment.dispatch.has_addresses() =>
            {
                doubtful(
                    "its result may depend on an address, so the driver's cannot be judged".into(),
                )
            }
            _ if !wrong.is_empty() && subject.passes_test => {
                doubtful("the driver's result is not ours, but is what the test expects".into())
            }
            _ if !wrong.is_empty() => {
                failed(blame_back_end(Some(&subject.declarations.describe(wrong))), last)
            }
            (_, Some(expected)) => {
                let failure = subject.row.wrong_before_passes(
                    search.lineage.moment(0),
                    subject.compile,
                    self.wrong(Some(&expected)).is_empty(),
                );
                let standing =
                    if uncompared.is_empty() { Standing::Agrees } else { Standing::Inconclusive };
                Ok(Conclusion { evaluation: evaluation(standing), ..failed(failure, 0)? })
            }
            (_, None) => match (
                search.states.iter().position(|state| state.as_ref().is_some_and(State::is_wrong)),
                search.gap(0..count),
            ) {
                (Some(snapshot), _) => doubtful(format!(
                    "our result differs {}, and a later pass brings it back",
                    after(snapshot)
                )),
                (_, Some((snapshot, why))) => doubtful(format!("{}, {why}", after(snapshot))),
                (None, None) if self.baseline.is_wholly_undefined() => {
                    doubtful("every value that it stores is undefined, so none was compared".into())
                }
                (None, None) => {
                    let source = uncompared_snapshot.map_or("on the device".into(), after);
                    match self.describe_uncompared(uncompared, &source) {
                        Some(description) => doubtful(description),
                        None => Ok(Conclusion {
                            evaluation: evaluation(Standing::Agrees),
                            ..Conclusion::default()
                        }),
                    }
                }
            },
        }
    }

    fn undefined_input(
        &self,
        lineage: &Lineage,
        first: &Shader,
        undefined: &Undefined,
    ) -> Conclusion {
        let evaluation = |standing| self.make_evaluation(standing, lineage.len(), 1);
        let describe = |undefined| {
            self.subject.row.undefined(lineage.moment(0), first, &self.cause(first, undefined))
        };
        let failure = if !self.subject.kept.is_seeded {
            describe(undefined)
        } else if let Some(independent) = self.baseline.find_input_independent_undefined() {
            let mut failure = describe(&independent);
            failure
                .notes
                .push("its inputs are generated, and the fault does not depend on them".into());
            failure
        } else {
            return Conclusion {
                evaluation: evaluation(Standing::Inconclusive),
                doubt: Some(format!(
                    "its inputs are generated, and with them {}",
                    describe(undefined).summary
                )),
                ..Conclusion::default()
            };
        };
        Conclusion {
            evaluation: evaluation(Standing::Undefined),
            failure: Some((failure, lineage.owner(0))),
            ..Conclusion::default()
        }
    }

    fn blame_pass(&self, search: &Search, good: usize, bad: usize) -> Result<Failure> {
        let (subject, lineage, moment) = (self.subject, search.lineage, search.lineage.moment(bad));
        let [before, after] =
            [good, bad].map(|snapshot| lineage.shader(snapshot).unwrap_or_default());
        let matching = if lineage.owner(good) == lineage.owner(bad) {
            Matching::by_identity(&before, &after)
        } else {
            Matching::by_structure(&before, &after)
        };
        let divergence = |resource, offset| {
            (!subject.is_brief).then(|| {
                Divergence::find(
                    self.environment,
                    &matching,
                    self.tables,
                    self.options,
                    (resource, offset),
                )
            })?
        };
        let change = match &search.states[bad] {
            Some(State::Differs(found)) => Change::Result(
                subject.declarations.describe(found),
                divergence(found[0].resource, found[0].offset),
            ),
            Some(State::Undefined(undefined)) => Change::Undefined(self.cause(&after, undefined)),
            _ => Change::Endless,
        };
        let mut failure = subject.row.miscompiled(moment, &matching, &change);
        let is_shown = !search.device.mismatches.is_empty();
        if self.device.is_some() && !is_shown {
            failure.notes.push("the driver's result happens to be right".into());
        } else if !subject.is_brief
            && failure.stage.as_deref().is_some_and(nirscope_mesa::is_optional_pass)
        {
            let left = subject
                .left_without(moment.pass())?
                .map(|left| Writes::of_results(&self.environment.dispatch.resources, &left));
            failure.confirm(left.map(|left| self.wrong(Some(&left)).is_empty()));
        }
        Ok(failure)
    }

    fn cause(&self, shader: &Shader, undefined: &Undefined) -> nirscope_diagnosis::Undefined {
        match *undefined {
            Undefined::Hazard(ref hazard) => nirscope_diagnosis::Undefined::Hazard(hazard.clone()),
            Undefined::Result(resource, offset) => {
                let store =
                    self.environment.writer(shader, self.tables, self.options, resource, offset);
                nirscope_diagnosis::Undefined::Result(
                    self.subject.declarations.place(resource, offset),
                    store,
                )
            }
        }
    }

    fn wrong(&self, writes: Option<&Writes>) -> Vec<Discrepancy> {
        writes
            .map(|writes| self.baseline.compare_device(writes, None).mismatches)
            .unwrap_or_default()
    }
}

//! The same input on two drivers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};
use nirscope_diagnosis::{Failure, Parting, Recoding, Report, shader_title};
use nirscope_format::{StepKind, Timeline, item_name};
use nirscope_hw::{Driver, Listing};

use super::Replay;
use crate::check::{Check, Skipping};
use crate::redispatch::{Comparison, Reference};
use crate::shelf::Shelf;
use crate::supervisor::Followed;

const MAX_NOTES: usize = 8;
const MAX_DIFF_LINES: usize = 24;

/// Of each compile that a driver was given, by its position.
#[derive(Default)]
pub struct Courses(Mutex<BTreeMap<usize, Compiled>>);

/// Its shaders, and its machine code.
type Compiled = (Vec<Course>, Option<Listing>);

/// A shader's title, and each state of its IR with the pass that made it.
type Course = (String, Vec<(Arc<str>, u64)>);

impl Replay<'_> {
    /// Has the other driver go first, and compares with what its dispatches leave.
    pub fn run_maybe_against(
        &self,
        other: Option<&Driver>,
        finish: impl FnOnce(&mut Report),
    ) -> Result<Report> {
        let Some(other) = other else { return self.run(finish) };
        let (folder, theirs) = (nirscope_format::create_private_directory()?, Courses::default());
        let with = |reference: fn(_) -> Reference| Comparison {
            reference: reference(Shelf(folder.path().into())),
            shelf: None,
            ..self.comparison
        };
        let first = Replay {
            driver: other,
            keep_going: true,
            trace: None,
            check: Check::Nothing,
            skipping: Skipping::Nothing,
            standby: None,
            courses: self.courses.and(Some(&theirs)),
            comparison: with(Reference::Writing),
            ..*self
        }
        .run(|_| {})?;
        Replay { comparison: with(Reference::Reading), ..self.clone() }.run(|report| {
            report.notes.extend((!report.redispatched.is_empty()).then(|| {
                format!(
                    "results are compared with those of {} {}",
                    first.driver.name, first.driver.version
                )
            }));
            let skipped =
                first.skipped.iter().map(|skipped| (skipped.item.as_str(), &skipped.reason));
            let failed = first
                .failures
                .iter()
                .map(|failure| (failure.item.as_deref().unwrap_or("the driver"), &failure.summary));
            report.notes.extend(
                failed
                    .chain(skipped)
                    .take(MAX_NOTES)
                    .map(|(item, why)| format!("on {}, {item}: {why}", other.name)),
            );
            report.against = self.courses.map(|ours| compare((report, ours), (&first, &theirs)));
            finish(report)
        })
    }
}

impl Courses {
    pub(super) fn add(&self, index: usize, shaders: &[Followed], listing: Option<&Listing>) {
        let own = shaders
            .iter()
            .map(|shader| &shader.timeline)
            .filter(|own| own.compile.is_some() && !own.internal)
            .map(course)
            .collect();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(
            index,
            (own, listing.map(|own| Listing { text: String::new(), ..own.clone() })),
        );
    }

    fn take(&self) -> BTreeMap<usize, Compiled> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn course(timeline: &Timeline) -> Course {
    let mut steps = Vec::from_iter(&timeline.steps);
    steps.dedup_by_key(|step| step.snapshot);
    let state = |step: &nirscope_format::Step| {
        let pass = if step.kind == StepKind::Between {
            format!("the code after {}", step.pass).into()
        } else {
            step.pass.clone()
        };
        Some((pass, timeline.shader(step.snapshot).ok()?.portable_likeness(&timeline.tables)))
    };
    let mut states = Vec::from_iter(steps.into_iter().filter_map(state));
    states.dedup_by_key(|(_, state)| *state);
    (shader_title(&timeline.stage, None), states)
}

fn compare(
    (own, own_courses): (&Report, &Courses),
    (other, other_courses): (&Report, &Courses),
) -> nirscope_diagnosis::Comparison {
    let failing = |report: &Report| {
        BTreeSet::from_iter(
            report
                .failures
                .iter()
                .filter(|failure| !failure.is_only_the_inputs())
                .filter_map(|failure| Some(report.compile_of(failure)?.to_owned())),
        )
    };
    let skipped =
        BTreeSet::from_iter(own.skipped.iter().chain(&other.skipped).map(|skipped| &skipped.item));
    let fails_here = failing(own);
    let fails_there = failing(other);
    let mut theirs = other_courses.take();
    let mut comparison =
        nirscope_diagnosis::Comparison { driver: other.driver.clone(), ..Default::default() };
    for (index, (ours, our_code)) in own_courses.take() {
        let item = item_name(index);
        let Some((theirs, their_code)) = theirs.remove(&index).filter(|_| !skipped.contains(&item))
        else {
            continue;
        };
        match (fails_here.contains(&item), fails_there.contains(&item)) {
            (true, false) => comparison.newly_failing.push(item.clone()),
            (false, true) => comparison.fixed.push(item.clone()),
            _ => {}
        }
        comparison
            .recodings
            .extend(their_code.zip(our_code).and_then(|(old, new)| recoding(&item, &old, &new)));
        if !ours.is_empty() && !theirs.is_empty() {
            comparison.compared += 1;
            let stops = [own, other].map(|report| {
                report.failures.iter().find(|failure| {
                    failure.stopped_driver() && report.compile_of(failure) == Some(&item)
                })
            });
            comparison.partings.extend(match stops {
                [None, None] => parting(item, &ours, &theirs),
                _ => find_difference_before_stop(item, [&ours, &theirs], stops),
            });
        }
    }
    comparison
}

fn recoding(item: &str, old: &Listing, new: &Listing) -> Option<Recoding> {
    let changed = |(name, &value): (&String, &f64)| {
        Some((name.clone(), [*old.statistics.get(name).filter(|&&before| before != value)?, value]))
    };
    let lines = InternedInput::new(old.assembly.as_str(), new.assembly.as_str());
    let mut diff = Diff::compute(Algorithm::Myers, &lines);
    diff.postprocess_lines(&lines);
    let printer = BasicLineDiffPrinter(&lines.interner);
    let mut layout = UnifiedDiffConfig::default();
    layout.context_len(1);
    let diff = diff.unified_diff(&printer, layout, &lines).to_string();
    let recoding = Recoding {
        item: item.into(),
        statistics: new.statistics.iter().filter_map(changed).collect(),
        diff: diff.split_inclusive('\n').take(MAX_DIFF_LINES).collect(),
    };
    (!recoding.diff.is_empty() || !recoding.statistics.is_empty()).then_some(recoding)
}

/// A stage's shaders are copies, each of which goes on from the one before, so they count as one.
fn parting(item: String, ours: &[Course], theirs: &[Course]) -> Option<Parting> {
    let states = |courses: &[Course], title: &str| {
        let mut states = Vec::from_iter(
            courses.iter().filter(|(own, _)| own == title).flat_map(|(_, states)| states.clone()),
        );
        states.dedup_by_key(|(_, state)| *state);
        states
    };
    ours.iter().chain(theirs).find_map(|(title, _)| {
        let (ours, theirs) = (states(ours, title), states(theirs, title));
        let common = ours.iter().zip(&theirs).take_while(|(own, other)| own.1 == other.1).count();
        let [pass, other_pass] =
            [ours, theirs].map(|states| states.get(common).map(|(pass, _)| pass.to_string()));
        (pass.is_some() || other_pass.is_some()).then(|| Parting {
            item: item.clone(),
            shader: title.clone(),
            pass,
            other_pass,
        })
    })
}

/// A build that stopped never ran the later passes of any shader, which is no difference. So only
/// the states that both builds reached are compared, starting with the shader that failed.
fn find_difference_before_stop(
    item: String,
    [ours, theirs]: [&[Course]; 2],
    stops: [Option<&Failure>; 2],
) -> Option<Parting> {
    let failure = stops.into_iter().flatten().next()?;
    let has_failed =
        |title: &str| failure.subject.as_ref().is_some_and(|subject| subject.starts_with(title));
    let mut titles = Vec::from_iter(ours.iter().map(|(title, _)| title));
    titles.sort_by_key(|title| !has_failed(title));
    let build = |title: &str, pass: &str, other_pass: &str| Parting {
        item: item.clone(),
        shader: title.into(),
        pass: Some(pass.into()),
        other_pass: Some(other_pass.into()),
    };
    let difference = titles.iter().find_map(|&title| {
        let [ours, theirs] = [ours, theirs].map(|courses| {
            Vec::from_iter(
                courses.iter().filter(|course| course.0 == *title).map(|course| &course.1),
            )
        });
        let mut states =
            ours.into_iter().zip(theirs).flat_map(|(ours, theirs)| ours.iter().zip(theirs));
        let ((pass, _), (other_pass, _)) = states.find(|(ours, theirs)| ours.1 != theirs.1)?;
        Some(build(title, pass, other_pass))
    });
    // A pass that stops the driver may leave no NIR to compare.
    let stage = failure
        .stage
        .as_deref()
        .filter(|&stage| stage != "backend" && stops.iter().any(Option::is_none));
    difference.or_else(|| Some(build(titles.first()?, stage?, stage?)))
}

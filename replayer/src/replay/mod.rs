//! `replay`: compiles handed to workers, and their results put back in order.

mod against;
mod dispatches;
mod memory;
mod performances;
mod pool;
mod process;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use nirscope_diagnosis::{Case, CheckedModule, Failure, Grounds, Kind, ModuleChecker, Report};
use nirscope_format::{
    Api, Blob, Compile, DriverInfo, Kept, Key, Need, Timeline, Trace, item_name,
};
use nirscope_hw::{Compiled, Driver, Listing, ShaderCache};
use nirscope_interop::{Item, Store};
use nirscope_wire::Depth;

use crate::Tools;
use crate::check::{Check, Skipping};
use crate::redispatch::{Comparison, Reference, Verdict};
use crate::reporter::{Ending, Outcome, Reporter, Sight, Subject};
use crate::shelf::Shelf;
use crate::supervisor::Followed;
pub use against::Courses;
use pool::Pool;
pub use pool::{QUEUE_DEPTH, Standby};

/// Starting a worker costs about as much as this many compiles.
const COMPILES_PER_WORKER: usize = 8;

/// Screening fewer would save less than it costs to do a failing one again.
const FEWEST_SCREENED: usize = 16;
const WORKERS_PER_READER: usize = 3;

#[derive(Clone)]
pub struct Replay<'a> {
    pub tools: &'a Tools,
    pub driver: &'a Driver,
    pub items: &'a [Item],
    /// Positions in `items`, in order.
    pub selected: &'a [usize],
    pub keep_going: bool,
    /// By default, as many as there are processors and work for them.
    pub jobs: Option<usize>,
    /// For one driver call.
    pub timeout: Duration,
    /// For one worker, in bytes. By default, its share of what is free.
    pub memory_limit: Option<u64>,
    pub backend: Backend,
    pub comparison: Comparison,
    pub check: Check,
    /// Leave the checking of passes to Mesa, and follow them only to explain a stop.
    pub is_quick: bool,
    /// A shader that takes more to evaluate is taken not to end.
    pub most_work: u64,
    pub skipping: Skipping,
    /// Keeps the worker for the next replay, which must have the same settings.
    pub standby: Option<&'a Standby>,
    /// Is given each compile's way through the passes, to compare with another driver's.
    pub courses: Option<&'a Courses>,
    pub trace: Option<&'a Path>,
    pub output: DriverOutput,
    /// Once this is set, the workers are ended, and what has not been tried is skipped.
    pub cancelled: &'a AtomicBool,
    /// Is told how many of the selected items are done.
    pub progress: &'a (dyn Fn(usize) + Sync),
}

/// What becomes of what the driver prints.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DriverOutput {
    PassedOn,
    AllToStderr,
    Hidden,
}

/// When to add an empty dispatch, for a driver that runs its back end at the first one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// Unless the input records only that the pipeline was created.
    Auto,
    Always,
    Never,
}

/// A compile that is ready for a worker.
#[derive(Clone)]
pub(crate) struct Task<'a> {
    pub index: usize,
    pub compile: Compile,
    pub modules: Vec<CheckedModule>,
    pub reach_backend: bool,
    pub dispatches: &'a [Kept],
    pub store: Option<&'a Store>,
    pub needs: &'a [Need],
    pub expects_refusal: bool,
}

/// A compile's position, and what came of it or why it cannot be read.
type Done<'a> = Result<(usize, Result<Finished<'a>, String>)>;

struct Finished<'a> {
    task: Task<'a>,
    ending: Ending,
    shaders: Vec<Followed>,
    /// The failure was in setting the driver up, so no compile can get past it.
    before_compile: bool,
    driver: Option<DriverInfo>,
    sight: Sight,
    messages: String,
    listing: Option<Listing>,
    /// How closely the probe looked, and whether it verified IR that it did not send.
    depth: Depth,
    was_screened: bool,
    verified: usize,
    blind_spots: Vec<String>,
    /// By the positions of the dispatches.
    verdicts: Vec<(usize, Verdict)>,
    /// The dispatch that the driver stopped in.
    running: Option<usize>,
    /// Even if that says nothing of the driver.
    has_stopped: bool,
    /// The worker can take no more.
    is_spent: bool,
    /// It has run some shader, which may have overwritten anything.
    has_run: bool,
    /// It had been given other compiles, which may have too.
    has_served: bool,
    /// A worker that was given nothing else got through it.
    passes_alone: bool,
    /// A signal that no fault raises, such as SIGKILL, ended its worker.
    was_killed: bool,
}

impl<'a> Task<'a> {
    pub fn new(
        index: usize,
        item: &'a Item,
        compile: Compile,
        checker: &ModuleChecker,
        reach_backend: bool,
    ) -> Self {
        let is_spared = !reach_backend && item.dispatches.iter().all(|kept| kept.is_seeded);
        let dispatches = if is_spared { &[] } else { &item.dispatches[..] };
        Self {
            index,
            modules: checker.check(&compile),
            compile,
            reach_backend,
            dispatches,
            store: item.store.as_ref(),
            needs: &item.needs,
            expects_refusal: item.expects_refusal,
        }
    }
}

impl<'a> Replay<'a> {
    /// It prints nothing, keeps nothing and stops at the first failure.
    pub fn quiet(
        tools: &'a Tools,
        driver: &'a Driver,
        items: &'a [Item],
        selected: &'a [usize],
        timeout: Duration,
    ) -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self {
            tools,
            driver,
            items,
            selected,
            keep_going: false,
            jobs: None,
            timeout,
            backend: Backend::Auto,
            comparison: Comparison::default(),
            check: Check::Nothing,
            is_quick: false,
            most_work: u64::MAX,
            skipping: Skipping::Nothing,
            standby: None,
            courses: None,
            memory_limit: None,
            trace: None,
            output: DriverOutput::Hidden,
            cancelled: &NEVER,
            progress: &|_| {},
        }
    }

    fn workers(&self) -> usize {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let count = self.selected.len();
        self.jobs.unwrap_or(processors.min(count.div_ceil(COMPILES_PER_WORKER))).min(count).max(1)
    }

    /// For as long as nothing has failed.
    fn depth(&self) -> Depth {
        let needs_passes = self.trace.is_some()
            || self.courses.is_some()
            || self.standby.is_some()
            || self.check != Check::Nothing
            || !matches!(self.skipping, Skipping::Nothing);
        if self.is_quick {
            Depth::Quick
        } else if needs_passes || self.selected.len() < FEWEST_SCREENED {
            Depth::Followed
        } else {
            Depth::Screened
        }
    }

    /// `finish` may add to the report before it goes into the trace.
    pub fn run(&self, finish: impl FnOnce(&mut Report)) -> Result<Report> {
        if self.comparison.shelf.is_none() && (self.check != Check::Nothing || self.trace.is_some())
        {
            let folder = nirscope_format::create_private_directory()?;
            let comparison =
                Comparison { shelf: Some(Shelf(folder.path().into())), ..self.comparison.clone() };
            return Replay { comparison, ..self.clone() }.run(finish);
        }
        let mut trace = self.trace.map(Trace::create).transpose()?;
        let has_opencl = self.selected.iter().any(|&index| self.items[index].api == Api::OpenCl);
        let cache =
            if has_opencl { self.tools.shader_cache(self.driver) } else { ShaderCache::default() };
        let workers = self.workers();

        let (tasks, queue) = mpsc::sync_channel(4 * workers);
        let (results, finished) = mpsc::sync_channel(4 * workers);
        let pool = Pool::new(self, cache, queue);
        let mut reporter = Reporter::default();
        let next = AtomicUsize::new(0);
        let checker = ModuleChecker::default();
        (reporter.report.compiles, reporter.is_quick) = (self.selected.len(), self.is_quick);

        std::thread::scope(|scope| {
            let pool = &pool;
            // Compiles are read and their modules validated while the workers compile.
            for (tasks, results) in
                std::iter::repeat_n((tasks, results.clone()), workers.div_ceil(WORKERS_PER_READER))
            {
                let (next, checker) = (&next, &checker);
                scope.spawn(move || {
                    let wanted = std::iter::from_fn(|| {
                        self.selected.get(next.fetch_add(1, Ordering::Relaxed)).copied()
                    });
                    wanted.take_while(|&index| pool.is_wanted(index)).try_for_each(|index| {
                        let item = &self.items[index];
                        let reach_backend = (self.backend == Backend::Always
                            || self.backend == Backend::Auto && !item.creation_only)
                            && (self.driver.target.is_none() || item.api == Api::OpenGl);
                        match item.compile() {
                            Ok(compile) => tasks
                                .send(Task::new(index, item, compile, checker, reach_backend))
                                .ok(),
                            Err(why) => results.send(Ok((index, Err(why)))).ok(),
                        }
                    })
                });
            }
            for results in std::iter::repeat_n(results, workers) {
                scope.spawn(move || pool.work(&results));
            }
            let collected = self.collect(finished, pool, &mut reporter, &mut trace);
            pool.close();
            collected
        })?;

        let mut report = reporter.finish();
        report.target = self.driver.target.as_ref().map(|target| target.name.clone());
        report.dispatches = report.redispatched.len();
        finish(&mut report);
        trace.map(|mut trace| trace.finish(&report.json())).transpose()?;
        Ok(report)
    }

    fn collect(
        &self,
        results: mpsc::Receiver<Done>,
        pool: &Pool,
        reporter: &mut Reporter,
        trace: &mut Option<Trace>,
    ) -> Result<()> {
        // All of them and in order, so that a compile has the same name in the trace.
        let mut keys = Vec::new();
        if let Some(trace) = trace {
            for item in self.items {
                keys.push(trace.compile(item.compile().ok().as_ref())?);
            }
        }
        let mut early = BTreeMap::new();
        for (done, &index) in self.selected.iter().enumerate() {
            (self.progress)(done);
            while !early.contains_key(&index)
                && let Ok(result) = results.recv()
            {
                early.extend([result?]);
            }
            let finished = match early.remove(&index) {
                Some(Ok(finished)) => finished,
                Some(Err(why)) => {
                    reporter.skip(index, format!("it cannot be read: {why}"));
                    continue;
                }
                None => {
                    reporter.skip(index, "the replay was interrupted");
                    continue;
                }
            };
            let earlier = reporter.report.failures.len();
            let first_row = reporter.report.redispatched.len();
            self.report(&finished, reporter);
            let scenes = self.take_up(&finished, &mut reporter.report, first_row, trace)?;
            performances::merge_repeats(&mut reporter.report.failures, earlier);
            let failures = &mut reporter.report.failures[earlier..];
            let (compile, modules) = (Some(&finished.task.compile), &finished.task.modules);
            for failure in failures
                .iter_mut()
                .filter(|failure| failure.item != Some(item_name(index)) && failure.item.is_some())
            {
                failure.require_legal_input(&Case { compile, modules, ..Case::default() });
            }
            if let Some(trace) = trace {
                let stored = keep(
                    trace,
                    finished.shaders,
                    keys[index],
                    &finished.task.compile,
                    &mut failures.first_mut(),
                )?;
                for failure in &mut *failures {
                    let scene = scenes.iter().find(|(item, step, _)| {
                        (failure.item.as_ref(), failure.focus.step) == (Some(item), *step)
                    });
                    failure.focus.timeline = scene
                        .and_then(|&(.., shader)| Some(stored[shader]?.to_string()))
                        .or(failure.focus.timeline.take());
                }
                if let Ending::Returned(Compiled::Accepted { .. }) = finished.ending {
                    trace.accepted(
                        keys[index],
                        finished.listing.map(|own| own.text).unwrap_or_default(),
                    )?;
                }
            }
            failures.iter_mut().for_each(|failure| failure.scene = None);
            let rest = &self.selected[done + 1..];
            if finished.before_compile && self.keep_going {
                for &index in rest.iter() {
                    reporter.skip(index, "the driver fails before any compile");
                }
                break;
            } else if pool.has_stopped_at(index) || !self.keep_going && !scenes.is_empty() {
                let hint = if finished.before_compile {
                    "the driver fails before any compile"
                } else {
                    "--keep-going goes on after a failure"
                };
                reporter
                    .report
                    .notes
                    .extend((!rest.is_empty()).then(|| {
                        format!("{} later compile(s) were not tried; {hint}", rest.len())
                    }));
                break;
            }
        }
        Ok(())
    }

    fn report(&self, finished: &Finished, reporter: &mut Reporter) {
        let Finished { task, ending, shaders, sight, messages, .. } = finished;
        // An API that the driver lacks says nothing of its level.
        let is_absent =
            sight.library.is_none() && matches!(ending, Ending::Returned(Compiled::Skipped(_)));
        if let Some(driver) = finished.driver.as_ref().filter(|_| !is_absent) {
            reporter.driver(driver, sight);
        } else if finished.before_compile {
            reporter.driver(
                &DriverInfo { name: self.driver.name.clone(), ..DriverInfo::default() },
                sight,
            );
        }
        let subject = Subject {
            index: task.index,
            compile: &task.compile,
            modules: &task.modules,
            assembly: self.items[task.index].assembly.as_deref(),
        };
        let saw_passes =
            finished.was_screened || shaders.iter().any(|shader| shader.timeline.compile.is_some());
        let earlier = reporter.report.failures.len();
        if finished.is_refused_as_expected() {
            reporter.report.compiled += 1;
            reporter.note(format!("{} does not build, as its test expects", item_name(task.index)));
        } else {
            reporter.add(
                (!finished.before_compile).then_some(subject),
                &Outcome { ending, shaders, saw_passes, sight, messages },
            );
        }
        if task.expects_refusal && matches!(ending, Ending::Returned(Compiled::Accepted { .. })) {
            let failure = Failure::unexplained(
                Kind::Mismatch,
                "it builds, and its test expects it not to".into(),
                Grounds::UnexpectedBuild,
            );
            reporter.report.failures.push(Failure { item: Some(item_name(task.index)), ..failure });
        }
        let failure = (reporter.report.failures.len() > earlier).then_some(earlier);
        if finished.was_killed && finished.passes_alone {
            let item = item_name(task.index);
            reporter.note(format!("the worker of {item} was killed from outside; a retry passed"));
        }
        if failure.is_some() && finished.passes_alone {
            let item = item_name(task.index);
            reporter.note(format!("{item} failed among the others, and not when done again alone"));
        }
        if let (Ending::Halted(halt), Some(own)) =
            (ending, reporter.report.failures.get_mut(earlier))
            && own.kind == Kind::Crash
        {
            if finished.passes_alone {
                own.set_blame(Grounds::StopNotReproducedAlone);
            } else if finished.has_run && !halt.is_compiling() {
                own.set_blame(Grounds::StopAfterShaderRan);
            }
        }
        dispatches::add(
            &mut reporter.report,
            finished,
            failure,
            self.comparison.reference != Reference::Input,
        );
        reporter.add_probe_totals(finished.verified, finished.blind_spots.clone());
    }
}

/// Of the driver's own hundreds of shaders, only one that failed is of interest. Returns the key of
/// each that is stored as it is.
fn keep(
    trace: &mut Trace,
    shaders: Vec<Followed>,
    key: Key,
    compile: &Compile,
    failure: &mut Option<&mut Failure>,
) -> Result<Vec<Option<Key>>> {
    let is_drivers = failure.as_ref().is_some_and(|failure| failure.item.is_none());
    let key = (!is_drivers).then_some(key);
    let mut store = |timeline: Timeline| trace.timeline(&Timeline { compile: key, ..timeline });
    // rusticl's back end works on a thread of its own, on a kernel that it has read back.
    let names = Vec::from_iter(
        shaders
            .iter()
            .filter(|own| own.timeline.compile.is_some())
            .map(|own| own.timeline.name.clone()),
    );
    let mut stored = vec![None; shaders.len()];
    for (position, Followed { mut timeline, translated, is_deferred, .. }) in
        shaders.into_iter().enumerate()
    {
        let is_scene = |failure: &&mut &mut Failure| {
            failure.scene.as_ref().is_some_and(|scene| {
                scene.steps.starts_with(&timeline.steps)
                    && scene.snapshots.starts_with(&timeline.snapshots)
            })
        };
        if let Some(failure) = failure.as_mut().filter(is_scene) {
            failure.store_scene(&mut store)?;
        } else if timeline.compile.is_some()
            || is_deferred && !timeline.internal && names.contains(&timeline.name)
        {
            timeline.module = translated.filter(|_| compile.modules().is_empty()).map(Blob::new);
            stored[position] = Some(store(timeline)?);
        }
    }
    failure.iter_mut().try_for_each(|failure| failure.store_scene(&mut store))?;
    Ok(stored)
}

//! `run`: an application, recorded and probed at once.

mod validation;

use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nirscope_diagnosis::{DispatchOutcome, Failure, Grounds, Kind, Redispatched, Report, Skipped};
use nirscope_evidence::Cause;
use nirscope_format::{
    Capture, Compile, DriverInfo, Kept, Key, Outcome as Recorded, create_private_directory,
    dispatch_name, item_name,
};
use nirscope_hw::{Compiled, Driver, Environment};
use nirscope_wire::{Api, Depth};
use nix::sys::signal::Signal;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::application::{Application, ProcessTree, TERMINATION_TIMEOUT};
use crate::reporter::{Ending, Outcome, Reporter, Sight, Subject, describe_exit};
use crate::supervisor::{Followed, Halt, Patience, ShaderWatchdog, Supervisor};
use crate::{Recording, Tools};
use validation::BackgroundValidator;

/// How soon we notice that a call is overdue.
const TICK: Duration = Duration::from_millis(10);

/// Driver work that begins this soon after a termination signal was most likely queued before it.
const TERMINATION_WINDOW: Duration = Duration::from_secs(10);

pub struct RunResult {
    pub report: Report,
    /// A signal has asked us to end, so no more work should be started.
    pub is_cancelled: bool,
}

#[derive(Default)]
struct Watch {
    halt: Option<Box<Halt>>,
    /// A thread that was still in the driver after a termination signal, and before any timeout.
    cancelled_halt: Option<Box<Halt>>,
    invalid: Vec<Followed>,
    saw_passes: FxHashSet<Key>,
    saw_backend: FxHashSet<Key>,
    /// The last pass that was seen of each compile.
    last_passes: FxHashMap<Key, Arc<str>>,
    /// The processes that have loaded a driver.
    driver_pids: FxHashSet<i32>,
    /// Where the application crashed, if the driver had no part in that.
    application_crash: Option<String>,
    /// `None` if we ended it.
    status: Option<ExitStatus>,
}

pub fn run(
    tools: &Tools,
    driver: &Driver,
    recording: &Recording,
    timeout: Duration,
    output_to_stderr: bool,
) -> Result<RunResult> {
    let scratch = create_private_directory()?;
    let mut supervisor = Supervisor::new(false)?;
    let mut environment = Environment::for_driver(driver, scratch.path())?;
    tools.shader_cache(driver).isolate(&mut environment, &scratch.path().join("cache"))?;
    tools.add_probe(&mut environment, supervisor.socket_name(), Depth::Followed);
    let mut application =
        Application::start(tools, driver, environment, scratch, recording, output_to_stderr)?;

    let mut watch = Watch::default();
    let watched = watch.follow(&mut supervisor, &mut application, timeout);
    watch.status = application.processes.status;
    let mut survivor_note = None;
    if watched.is_err() || watch.has_stopped() {
        let halted = watch.halt.iter().chain(&watch.cancelled_halt).map(|halt| halt.pid);
        application.processes.kill(supervisor.processes().chain(halted));
    } else {
        survivor_note = application.keep_scratch_for_survivors();
    }
    application.finish_capture();
    watched?;
    watch.keep(supervisor.take(|_| true));
    let path = &recording.output.path;
    let capture = Capture::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut result = watch.report(&capture.into(), &mut supervisor, &mut application.processes)?;
    // One that has a driver could still fail.
    match supervisor.processes().next() {
        Some(_) => result.report.incomplete.extend(survivor_note),
        None => result.report.notes.extend(survivor_note),
    }
    Ok(result)
}

impl Watch {
    fn follow(
        &mut self,
        supervisor: &mut Supervisor,
        application: &mut Application,
        timeout: Duration,
    ) -> Result<()> {
        let (mut patience, mut watchdog) = (Patience::new(), ShaderWatchdog::default());
        loop {
            supervisor.wait(&[application.processes.as_fd()], TICK);
            application.processes.update()?;
            let has_ended = application.has_ended();
            supervisor.receive()?.into_iter().for_each(|halt| self.add_halt(halt));
            self.driver_pids.extend(supervisor.processes());

            let since_signal = application.processes.termination.map(|own| own.received.elapsed());
            let limit = since_signal.map_or(timeout, |elapsed| shorten_timeout(timeout, elapsed));
            let cause = Cause::Timeout { seconds: limit.as_secs_f64() };
            supervisor.sample_background(limit);
            watchdog.poll(supervisor, limit, || application.refuge.get_submission_count());
            self.keep(supervisor.take_retired());
            if let Some((pid, key)) = supervisor.overdue(limit).filter(|_| self.halt.is_none())
                && !patience.insist(supervisor, pid, &cause)
            {
                self.halt = Some(Box::new(Halt::blind(pid, Some(key), cause)));
            }
            if let Some(halt) = self.halt.as_mut().filter(|halt| !halt.is_running_shader) {
                // A helper thread that we interrupted does not know whose work it does.
                let overdue = supervisor.overdue(limit).filter(|(pid, _)| *pid == halt.pid);
                halt.compile = halt.compile.or(overdue.map(|(_, key)| key));
            }
            self.cancelled_halt = self.halt.take_if(|halt| {
                matches!(halt.stop.cause, Cause::Timeout { seconds } if seconds < timeout.as_secs_f64())
            });
            // A process that some server started for the application is not our descendant.
            let is_abandoned = since_signal.is_some_and(|elapsed| elapsed > TERMINATION_TIMEOUT);
            if self.has_stopped()
                || has_ended && (is_abandoned || supervisor.processes().next().is_none())
            {
                return Ok(());
            }
        }
    }

    /// Whether it is we who end the application.
    fn has_stopped(&self) -> bool {
        self.halt.is_some() || self.cancelled_halt.is_some() || !self.invalid.is_empty()
    }

    fn add_halt(&mut self, halt: Halt) {
        match &halt.stop.cause {
            Cause::Signal { name, .. }
                if halt.compile.is_none()
                    && !halt.is_running_shader
                    && !halt.stop.frames.iter().any(|frame| frame.in_driver) =>
            {
                let function =
                    halt.stop.frames.first().map_or("an unknown place", |frame| &frame.function);
                self.application_crash = Some(format!(
                    "the application got {name} in {function}, with no driver function on the stack"
                ));
                halt.resume();
            }
            _ => _ = self.halt.get_or_insert(Box::new(halt)),
        }
    }

    fn keep(&mut self, shaders: Vec<Followed>) {
        self.saw_passes.extend(shaders.iter().filter_map(|shader| shader.timeline.compile));
        self.saw_backend.extend(
            shaders
                .iter()
                .filter_map(|shader| shader.timeline.compile.filter(|_| shader.is_deferred)),
        );
        self.last_passes.extend(shaders.iter().filter_map(|shader| {
            Some((shader.timeline.compile?, shader.timeline.steps.last()?.pass.clone()))
        }));
        self.invalid.extend(shaders.into_iter().filter(|shader| shader.invalid_step.is_some()));
    }

    fn describe_unfinished_compile(&self, key: Key) -> String {
        let halt = self.cancelled_halt.as_ref().filter(|halt| halt.compile == Some(key));
        let location = halt.and_then(|halt| nirscope_diagnosis::whereabouts(&halt.stop));
        let detail = location.map(|location| format!("; it was {location}")).or_else(|| {
            self.last_passes.get(&key).map(|pass| format!("; the last pass seen was {pass}"))
        });
        format!("the application ended before the driver returned{}", detail.unwrap_or_default())
    }

    /// Why the application ended, if that was not by succeeding or by a failure of the driver's.
    fn describe_failed_processes(&mut self, processes: &ProcessTree) -> Vec<String> {
        let launcher = self.status.filter(|status| !status.success());
        let launcher = launcher.map(|status| format!("the application {}", describe_exit(status)));
        let background = processes.background_failures.iter();
        let background = background.filter(|(pid, _)| self.driver_pids.contains(pid));
        let background = background
            .map(|&(_, status)| format!("a background process {}", describe_exit(status)));
        match self.application_crash.take() {
            Some(crash) => vec![crash],
            None => launcher.into_iter().chain(background).collect(),
        }
    }

    fn report(
        mut self,
        capture: &Arc<Capture>,
        supervisor: &mut Supervisor,
        processes: &mut ProcessTree,
    ) -> Result<RunResult> {
        let mut reporter = Reporter::default();
        let (keys, mut validator) = (capture.compile_keys(), BackgroundValidator::start(capture)?);
        let recorded: FxHashMap<Key, Recorded> = capture
            .outcomes()
            .flatten()
            .filter(|outcome| outcome.binary.is_none())
            .map(|outcome| (outcome.compile, outcome))
            .collect();
        let was_stopped = self.has_stopped();
        let unfinished_dispatches = capture.find_unfinished_dispatches();
        let is_driver_busy = self.cancelled_halt.is_some()
            || !unfinished_dispatches.is_empty()
            || keys.iter().any(|key| !recorded.contains_key(key));
        // Ctrl-C is also the normal way to end an interactive application.
        let get_cancellation = |processes: &ProcessTree| {
            let termination = processes.termination;
            termination.filter(|own| own.signal != Signal::SIGINT || own.is_late || is_driver_busy)
        };
        reporter.report.dispatches = capture.dispatches().total;
        reporter.report.compiles = keys.len();
        reporter.report.incomplete = nirscope_interop::losses(capture);

        let opencl_unseen =
            capture.opencl_unseen().filter(|_| supervisor.driver(Api::OpenCl).is_some());

        for (index, &key) in keys.iter().enumerate() {
            let modules = validator.receive_next(|| {
                let _ = processes.update();
                get_cancellation(processes)
                    .is_some_and(|own| own.received.elapsed() > 2 * TERMINATION_TIMEOUT)
            });
            let compile = match capture.compile(key) {
                Ok(compile) => compile,
                Err(error) => {
                    reporter.skip(index, error.to_string());
                    continue;
                }
            };
            let ending =
                match (self.halt.take_if(|halt| halt.compile == Some(key)), recorded.get(&key)) {
                    (Some(halt), _) => Ending::Halted(halt),
                    (None, Some(outcome)) => Ending::Returned(returned(
                        &compile,
                        outcome,
                        self.saw_passes.contains(&key) && !self.saw_backend.contains(&key),
                    )),
                    (None, None) => {
                        Ending::Returned(Compiled::Skipped(self.describe_unfinished_compile(key)))
                    }
                };
            let shaders: Vec<Followed> = self
                .invalid
                .extract_if(.., |shader| shader.timeline.compile == Some(key))
                .collect();
            let sight = Sight::of(supervisor, compile.api());
            reporter.driver(compile.driver(), &sight);
            let subject = Subject { index, compile: &compile, modules: &modules, assembly: None };
            let saw_passes = self.saw_passes.contains(&key);
            reporter.add(
                Some(subject),
                &Outcome {
                    ending: &ending,
                    shaders: &shaders,
                    saw_passes,
                    sight: &sight,
                    messages: "",
                },
            );
        }

        if self.halt.is_some() || !self.invalid.is_empty() {
            let accepted = Ending::Returned(Compiled::accepted(None));
            let ending = self.halt.take().map_or(accepted, Ending::Halted);
            let outcome = Outcome {
                ending: &ending,
                shaders: &self.invalid,
                saw_passes: true,
                sight: &Sight::default(),
                messages: "",
            };
            let index = reporter.report.failures.len();
            reporter.add(None, &outcome);
            if let Ending::Halted(halt) = &ending
                && halt.is_running_shader
                && self.invalid.is_empty()
                && let Some(failure) = reporter.report.failures.get_mut(index)
            {
                attribute_to_shader(failure, &halt.stop.cause, &unfinished_dispatches, &keys);
            }
        } else if !was_stopped || self.cancelled_halt.is_some() {
            let skipped = unfinished_dispatches.iter().map(|kept| Skipped {
                item: dispatch_name(kept.position),
                reason: "the application ended before the dispatch did".into(),
            });
            let has_failed = self.status.is_none_or(|status| !status.success());
            reporter.report.skipped.extend(skipped.filter(|_| has_failed));
        }
        if keys.is_empty() {
            let loaded = [Api::Vulkan, Api::OpenCl, Api::OpenGl]
                .into_iter()
                .filter_map(|api| Some((api, supervisor.driver(api)?)))
                .min_by_key(|(_, driver)| !driver.has_halted);
            if let Some((api, driver)) = loaded {
                let name = match supervisor.list_possible_libraries(api).len() {
                    1 => driver.path.file_name().unwrap_or_default().to_string_lossy().into(),
                    count => format!("one of {count} installed drivers"),
                };
                reporter.driver(
                    &DriverInfo { name, ..DriverInfo::default() },
                    &Sight::of(supervisor, api),
                );
            }
            let is_unexplained = !was_stopped && opencl_unseen.is_none();
            reporter
                .report
                .incomplete
                .extend(is_unexplained.then(|| nothing_recorded(loaded.is_some()).into()));
        }
        reporter.report.incomplete.extend(opencl_unseen);
        // What the driver stopped at is why the application ended.
        if !was_stopped {
            reporter.report.incomplete.extend(self.describe_failed_processes(processes));
        }
        let cancellation = get_cancellation(processes);
        if let Some(signal) = cancellation.map(|termination| termination.signal) {
            reporter.report.incomplete.extend(self.cancelled_halt.map(|halt| {
                let activity =
                    if halt.is_running_shader { "running a shader" } else { "compiling" };
                format!(
                    "the driver was still {activity} after {signal}, so the application was killed"
                )
            }));
        }
        reporter.report.incomplete.extend(validator.count_abandoned().map(|count| {
            format!("the run was cut short before the SPIR-V of {count} compile(s) was validated")
        }));
        reporter.add_probe_totals(supervisor.take_verified(), supervisor.take_blind_spots());
        Ok(RunResult { report: reporter.finish(), is_cancelled: cancellation.is_some() })
    }
}

/// An application cannot act on a termination signal while it waits for the driver, so that work
/// gets little time. If the application carries on regardless, later work gets all of `timeout`.
fn shorten_timeout(timeout: Duration, since_signal: Duration) -> Duration {
    if since_signal < TERMINATION_TIMEOUT {
        return timeout;
    }
    since_signal.saturating_sub(TERMINATION_WINDOW).max(TERMINATION_TIMEOUT).min(timeout)
}

/// Rewrites a failure in generated code, naming the dispatch if only one was under way.
fn attribute_to_shader(failure: &mut Failure, cause: &Cause, unfinished: &[Kept], keys: &[Key]) {
    if let (Kind::Hang, Cause::Timeout { seconds }) = (failure.kind, cause) {
        failure.summary = format!("a shader was still running after {seconds} s");
        failure.notes = vec!["if the work is only very large, raise --timeout".into()];
    }
    let [kept] = unfinished else {
        failure.set_blame(Grounds::StopInUnrecordedShaderCode);
        return;
    };
    let compile = keys.iter().position(|&key| key == kept.launch.compile);
    failure.move_to_dispatch(&Redispatched {
        item: dispatch_name(kept.position),
        compile: compile.map(item_name).unwrap_or_default(),
        kernel: kept.launch.kernel.clone(),
        grid: kept.launch.grid.to_string(),
        outcome: DispatchOutcome::Failed,
        evaluation: None,
        data: None,
        dispatch: None,
        truth: Vec::new(),
    });
}

fn returned(compile: &Compile, outcome: &Recorded, never_used: bool) -> Compiled {
    let reason = "this driver runs its back end at the first dispatch or draw, and the \
                  application made none";
    let is_part = matches!(compile, Compile::Glsl(glsl) if !glsl.links);
    let backend_unchecked =
        (never_used && !is_part && compile.driver().compiles_at_first_use()).then(|| reason.into());
    let (call, error) = match compile {
        _ if outcome.code >= 0 => {
            return Compiled::accepted(backend_unchecked);
        }
        Compile::Pipeline(pipeline) => {
            (pipeline.kind.call(), nirscope_vulkan::result_name(outcome.code))
        }
        Compile::Program(program) => {
            (program.kind.call(), nirscope_opencl::error_name(outcome.code))
        }
        Compile::Glsl(_) => (compile.call(), "GL_FALSE".into()),
    };
    Compiled::Refused { call: call.into(), error, log: outcome.log.clone() }
}

fn nothing_recorded(driver_loaded: bool) -> &'static str {
    if driver_loaded {
        "no compile was recorded: the application made none, or it goes through neither the Vulkan \
         loader, nor an OpenCL loader that takes layers, nor glvnd to Mesa"
    } else {
        "the application loaded no Vulkan, OpenCL or OpenGL driver"
    }
}

//! `run` and `capture`.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nirscope_diagnosis::Report;
use nirscope_format::{Capture, Key, Output, Trace, create_private_directory};
use nirscope_replayer::Recording;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, Signal};

use crate::output::{self, quoted};
use crate::{arguments, embedded, suggestions};

pub fn run(arguments: &arguments::Run) -> Result<u8> {
    let (driver, tools, how) = (arguments.driver.find()?, embedded::tools()?, &arguments.diagnosis);
    let capture = create_capture(&arguments.command, arguments.output.as_deref())?;
    let path = capture.path.as_path();
    let recording = describe_recording(&arguments.command, &capture, &arguments.data);
    let result = nirscope_replayer::run(&tools, &driver, &recording, how.timeout, how.output.json);
    let has_contents = |report: &Report| report.compiles > 0 || !report.failures.is_empty();
    let is_empty = match &result {
        Ok(result) => !has_contents(&result.report),
        Err(_) => Capture::open(path).is_ok_and(|capture| capture.compile_keys().is_empty()),
    };
    if is_empty && arguments.output.is_none() {
        std::fs::remove_file(path)?;
    }
    let (mut report, is_cancelled) = result.map(|result| (result.report, result.is_cancelled))?;
    if !is_empty {
        report.notes.push(format!("the capture is in {}", path.display()));
        report.capture = Some(path.display().to_string());
    }
    // Before the check, which can be interrupted.
    store_diagnosis(&mut report, path, None);

    let has_compiler_failed =
        report.failures.iter().any(|failure| failure.stopped_driver() && failure.stage.is_some());
    if arguments.check && is_cancelled {
        report.incomplete.push("the run was interrupted before any dispatch was checked".into());
    } else if arguments.check && report.compiles == 0 {
        report.incomplete.push("there was no dispatch to evaluate".into());
    } else if arguments.check && !has_compiler_failed {
        let directory = create_private_directory()?;
        let trace = directory.path().join("check.nscap");
        check_dispatches(&mut report, arguments, path, &trace)?;
        store_diagnosis(&mut report, path, Some(&trace));
    }

    // Last, so that the command line is not in the stored report.
    if report.compiles > 0 {
        let command = Vec::from_iter(arguments.command.iter().map(quoted)).join(" ");
        let target = arguments.driver.target.as_deref();
        let browse =
            (!report.failures.is_empty()).then(|| format!("nirscope tui {}", quoted(path)));
        report.next = Vec::from_iter(
            suggestions::suggest_debuggable_build(
                &report,
                target,
                "run",
                &format!("{}-- {command}", format_options(arguments)),
            )
            .or(browse),
        );
    }
    output::report(&report, &how.output)
}

/// The options that change what a run finds. Each has a trailing space.
fn format_options(arguments: &arguments::Run) -> String {
    let arguments::Data { dispatches, size_limit, .. } = &arguments.data;
    let default_dispatches = if arguments.check { "distinct" } else { "first" };
    let timeout = arguments.diagnosis.timeout;
    let options = [
        arguments.check.then(|| "--check ".into()),
        (timeout != arguments::DEFAULT_TIMEOUT)
            .then(|| format!("--timeout {} ", timeout.as_secs_f64())),
        (dispatches != default_dispatches).then(|| format!("--dispatches {} ", quoted(dispatches))),
        (size_limit.0 != nirscope_recorder::DEFAULT_SIZE_LIMIT)
            .then(|| format!("--size-limit {} ", size_limit.0)),
    ];
    options.into_iter().flatten().collect()
}

/// Creates the file at `path`, or else the first unused of `app.nscap`, `app-2.nscap` and so on.
fn create_capture(command: &[OsString], path: Option<&Path>) -> Result<Output> {
    let program = command.first().context("there is no application to run")?;
    // Before the output is touched, so that a mistyped command costs no earlier capture.
    ensure!(
        which::which(program).is_ok(),
        "cannot run {}: there is no such program",
        program.display()
    );
    let stem = Path::new(program).file_stem().unwrap_or_default().to_string_lossy();
    let default_paths = (1..).map(|number| match number {
        1 => PathBuf::from(format!("{stem}.nscap")),
        _ => PathBuf::from(format!("{stem}-{number}.nscap")),
    });
    let output =
        path.map_or_else(|| Output::create_unique(default_paths), Output::create_capture)?;
    if let Some(preserved) = &output.preserved {
        let _ = writeln!(std::io::stderr(), "nirscope: {preserved}");
    }
    Ok(output)
}

fn describe_recording<'a>(
    command: &'a [OsString],
    output: &'a Output,
    data: &'a arguments::Data,
) -> Recording<'a> {
    Recording {
        command,
        output,
        dispatches: &data.dispatches,
        size_limit: data.size_limit.0,
        keeps_command_line: data.keep_command_line,
    }
}

/// Replays what the application dispatched, and adds what that finds to what was seen while it ran.
fn check_dispatches(
    report: &mut Report,
    arguments: &arguments::Run,
    capture: &Path,
    trace: &Path,
) -> Result<()> {
    let choice = arguments::Dispatching { driver: arguments.driver.clone(), ..Default::default() };
    let replay = arguments::Replay {
        inputs: vec![capture.into()],
        choice,
        check: true,
        trace: Some(trace.into()),
        diagnosis: arguments.diagnosis.clone(),
        ..Default::default()
    };
    super::replay::replay_and(&replay, |checked| {
        // A dispatch that hung or crashed in the application now has the better explained failure.
        report.failures.retain(|live| {
            let is_of_dispatch = checked.compile_of(live) != live.item.as_deref();
            !is_of_dispatch || checked.failures.iter().all(|failure| failure.item != live.item)
        });
        // Its suggestions name the temporary trace.
        report.add_check(Report { next: Vec::new(), ..checked });
        Ok(())
    })
}

/// Appends a report that has failures to the capture, which then opens on them even where the
/// driver is not to be had. `trace` holds the passes and values of a check.
fn store_diagnosis(report: &mut Report, capture: &Path, trace: Option<&Path>) {
    let store = |report: &mut Report| {
        let mut target = Trace::extend(capture)?;
        for failure in &mut report.failures {
            failure.store_scene(|timeline| target.timeline(&timeline))?;
        }
        if let Some(trace) = trace {
            copy_evidence(report, &Capture::open(trace)?, &mut target)?;
        }
        target.finish(&report.json())
    };
    if !report.failures.is_empty()
        && let Err(error) = store(report)
    {
        report.notes.push(format!("the failure is not in the capture: {error}"));
    }
    // These keys would refer to the trace, which is about to be deleted.
    if report.failures.is_empty() {
        report.redispatched.iter_mut().for_each(|row| row.data = None);
    }
}

/// Copies the passes of each failing compile, and the data of its dispatches.
fn copy_evidence(
    report: &mut Report,
    source: &Capture,
    target: &mut Trace,
) -> nirscope_format::Result<()> {
    let failing_items = report.failures.iter().filter_map(|failure| report.compile_of(failure));
    let failing_items = Vec::from_iter(failing_items.map(String::from));
    let keys = source.compile_keys().into_iter().enumerate();
    let failing_keys = Vec::from_iter(keys.filter_map(|(index, key)| {
        failing_items.contains(&nirscope_format::item_name(index)).then_some(key)
    }));
    for entry in source.timelines() {
        let entry = entry?;
        if entry.compile.is_none_or(|compile| failing_keys.contains(&compile)) {
            let (old_key, new_key) =
                (entry.key, target.timeline(&source.load_timeline(entry.key)?)?);
            for failure in &mut report.failures {
                if failure.focus.timeline == Some(old_key.to_string()) {
                    failure.focus.timeline = Some(new_key.to_string());
                }
            }
        }
    }
    for row in &mut report.redispatched {
        if let Some(names) = row.data.take().filter(|_| failing_items.contains(&row.compile)) {
            let keys = names.map(|name| name.and_then(|name| name.parse::<Key>().ok()));
            let keys = target.performance(&source.performance(keys)?)?;
            row.data = Some(keys.map(|key| key.map(|key| key.to_string())));
        }
    }
    Ok(())
}

pub fn capture(arguments: &arguments::Capture) -> Result<u8> {
    let (driver, tools, path) = (arguments.driver.find()?, embedded::tools()?, &arguments.output);
    let output = create_capture(&arguments.command, Some(path))?;
    let recording = describe_recording(&arguments.command, &output, &arguments.data);
    let status = nirscope_replayer::capture(&tools, &driver, &recording)?;
    let capture = Capture::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (compiles, list) = (capture.compile_keys().len(), capture.dispatches());
    let recorded = format!(
        "{compiles} compile(s) and {} dispatch(es), {} with the application's data, are in {}",
        list.total,
        list.kept.len(),
        path.display()
    );
    let losses = nirscope_interop::losses(&capture).into_iter();
    for line in losses.chain(nirscope_interop::doubts(&capture)).chain([recorded]) {
        let _ = writeln!(std::io::stderr(), "nirscope: {line}");
    }

    if let Some(Ok(fatal)) = status.signal().map(Signal::try_from) {
        // A core of ours would replace the application's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        // SAFETY: the default action runs no code of ours.
        let _ = unsafe { signal::signal(fatal, SigHandler::SigDfl) };
        let _ = signal::raise(fatal);
    }
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

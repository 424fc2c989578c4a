//! `replay`.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nirscope_diagnosis::{Report, Shard, Unchecked};
use nirscope_format::{Capture, dispatch_name, item_name};
use nirscope_hw::{Compiler, Driver};
use nirscope_interop::{Input, Item};
use nirscope_replayer::{Backend, Check, Comparison, Courses, DriverOutput, Replay, Solo, Tools};
use nirscope_views::{Document, open_compiles};

use super::sweep::Inputs;
use crate::arguments::Id;
use crate::output_file::{OutputFile, OutputKind};
use crate::suggestions::suggest_after_replay;
use crate::{arguments, embedded, output};

/// One input, and what of it is asked for.
pub struct Opened {
    pub input: Input,
    pub selected: Vec<usize>,
}

impl Opened {
    /// For a command that evaluates dispatches.
    pub fn checked(path: &Path, only: &[Id]) -> Result<Self> {
        let mut input = open_compiles(path)?;
        input.add_wide_seeds()?;
        let selected = select(&mut input, only)?;
        ensure!(!selected.is_empty(), "{} holds no compiles", path.display());
        Ok(Self { input, selected })
    }

    pub fn replay<'a>(
        &'a self,
        tools: &'a Tools,
        driver: &'a Driver,
        choice: &arguments::Dispatching,
        how: &arguments::Diagnosis,
    ) -> Replay<'a> {
        let comparison = Comparison { tolerance: choice.tolerance, ..Comparison::default() };
        Replay {
            comparison,
            ..Replay::quiet(tools, driver, &self.input.items, &self.selected, how.timeout)
        }
    }
}

pub fn replay(arguments: &arguments::Replay) -> Result<u8> {
    let mut code = 0;
    replay_and(arguments, |report| {
        output::report(&report, &arguments.diagnosis.output).map(|own| code = own)
    })?;
    Ok(code)
}

/// The report is told before any debugger starts.
pub fn replay_and(
    arguments: &arguments::Replay,
    tell: impl FnOnce(Report) -> Result<()>,
) -> Result<()> {
    let (driver, how) = (arguments.choice.driver.find()?, &arguments.diagnosis);
    arguments.debugger.map(arguments::Debugger::find).transpose()?;
    let mut inputs = Inputs::open(&arguments.inputs)?;
    for output in [&arguments.trace, &arguments.junit] {
        inputs
            .files
            .iter()
            .try_for_each(|(_, path)| ensure_is_not_input(output.as_deref(), path))?;
    }
    if arguments.pipeline {
        inputs.all.link_stages()?;
        inputs.files.truncate(1);
    }
    let junit = arguments
        .junit
        .as_ref()
        .map(|path| OutputFile::new(path, OutputKind::JUnit))
        .transpose()?;
    let check = match (arguments.check, arguments.depth.every_snapshot) {
        (_, true) => Check::EverySnapshot,
        (true, false) => Check::Passes,
        (false, false) => Check::Nothing,
    };
    if check != Check::Nothing {
        inputs.all.add_wide_seeds()?;
    }
    let selected = select(&mut inputs.all, &arguments.choice.only)?;
    let all = &inputs.all;
    let total = selected.len();
    let [shard, shards] = arguments.shard.unwrap_or([1, 1]);
    let selected = Vec::from_iter(selected.into_iter().skip(shard - 1).step_by(shards));
    let against = arguments.choice.other_driver()?;

    let bar = if selected.len() > 1 {
        ProgressBar::new(selected.len() as u64)
    } else {
        ProgressBar::hidden()
    };
    bar.set_style(ProgressStyle::with_template("Replaying {wide_bar} {pos}/{len}, {eta} left")?);
    let scratch =
        arguments.debugger.map(|_| nirscope_format::create_private_directory()).transpose()?;
    let trace = arguments
        .trace
        .clone()
        .or(scratch.as_ref().map(|scratch| scratch.path().join("trace.nscap")));
    let tools = embedded::tools()?;
    let courses = Courses::default();
    let cancelled = output::interruption()?;
    let replay = Replay {
        keep_going: arguments.keep_going
            || check != Check::Nothing
            || arguments.shard.is_some()
            || arguments.junit.is_some(),
        is_quick: arguments.quick,
        memory_limit: arguments.memory_limit.map(|limit| limit.0),
        courses: against.as_ref().and(Some(&courses)),
        cancelled: &cancelled,
        check,
        jobs: arguments.jobs.map(usize::from),
        backend: match arguments.backend {
            arguments::Backend::Auto => Backend::Auto,
            arguments::Backend::Always => Backend::Always,
            arguments::Backend::Never => Backend::Never,
        },
        comparison: Comparison { tolerance: arguments.choice.tolerance, ..Comparison::default() },
        trace: trace.as_deref(),
        output: if how.output.json { DriverOutput::AllToStderr } else { DriverOutput::PassedOn },
        progress: &|done| bar.set_position(done as u64),
        ..Replay::quiet(&tools, &driver, &all.items, &selected, how.timeout)
    };
    let finish = |report: &mut Report| {
        if arguments.choice.only.is_empty() {
            report_unrecorded(report, &all.unrecorded_dispatches, check);
        }
        report.incomplete.extend(all.losses.iter().cloned());
        report.notes.extend(all.doubts.iter().cloned());
        let has_checked = report.redispatched.iter().any(|dispatch| dispatch.evaluation.is_some());
        report.incomplete.extend(
            (check != Check::Nothing && !has_checked && report.failures.is_empty())
                .then(|| "there was no dispatch to evaluate".into()),
        );
        let is_set = |setting: &str| {
            setting.split_once('=').is_some_and(|(name, value)| {
                std::env::vars_os().any(|set| set == (name.into(), value.into()))
            })
        };
        let unset = all.environment.iter().filter(|setting| !is_set(setting));
        report.notes.extend(unset.map(|setting| {
            format!("the capture was recorded with {setting}, which is not set now")
        }));
        let owners = Vec::from_iter(
            report.failures.iter().map(|failure| report.compile_of(failure).map(arguments::item)),
        );
        for (failure, owner) in report.failures.iter_mut().zip(owners) {
            if let Some(Ok(Id::Compile(index))) = owner.filter(|_| inputs.files.len() > 1) {
                failure.input = Some(inputs.file_of(index).display().to_string());
            }
        }
        report.shard = arguments.shard.map(|[index, count]| Shard { index, count, total });
        report.next.extend(suggest_after_replay(report, arguments));
    };
    let report = replay.run_maybe_against(against.as_ref(), finish);
    bar.finish_and_clear();
    let report = report?;
    let junit = junit.map(|file| file.write(inputs.junit(&selected, &report)?.as_bytes()));
    tell(report)?;
    junit.transpose()?;
    trace
        .as_ref()
        .filter(|_| arguments.debugger.is_some())
        .map(|trace| debug(arguments, &replay, trace))
        .transpose()?;
    Ok(())
}

/// A check leaves out the dispatches that have no data, and must not pass for complete.
fn report_unrecorded(report: &mut Report, ranges: &[Range<usize>], check: Check) {
    let count: usize = ranges.iter().map(Range::len).sum();
    if check != Check::Nothing {
        report.unchecked.extend(ranges.iter().map(|range| {
            let (first, last) = (dispatch_name(range.start), dispatch_name(range.end - 1));
            Unchecked {
                item: if range.len() == 1 { first } else { format!("{first}-{last}") },
                stage: Unchecked::EVALUATION.into(),
                reason: "its data is not in the capture; see --dispatches and --size-limit".into(),
            }
        }));
    } else if count > 0 {
        report.notes.push(format!(
            "{count} more dispatch(es) were recorded without their data, and are not run; \
             `capture --dispatches` chooses"
        ));
    }
}

/// The positions of the compiles that are asked for. Of one that is not named itself, only the
/// dispatches that are stay.
fn select(input: &mut Input, only: &[Id]) -> Result<Vec<usize>> {
    for &id in only {
        match id {
            Id::Compile(index) if index >= input.items.len() => bail!(
                "there is no {}; the input has {} compile(s)",
                item_name(index),
                input.items.len()
            ),
            Id::Dispatch(position) => _ = compile_of(input, position)?,
            _ => {}
        }
    }
    let select = |(index, item): (usize, &mut Item)| {
        let is_named = only.is_empty() || only.contains(&Id::Compile(index));
        item.dispatches.retain(|kept| is_named || only.contains(&Id::Dispatch(kept.position)));
        (is_named || !item.dispatches.is_empty()).then_some(index)
    };
    Ok(input.items.iter_mut().enumerate().filter_map(select).collect())
}

pub fn compile_of(input: &Input, dispatch: usize) -> Result<usize> {
    let name = dispatch_name(dispatch);
    ensure!(
        dispatch < input.dispatches,
        "there is no {name}; the input has {} dispatch(es)",
        input.dispatches
    );
    let owner = input
        .items
        .iter()
        .position(|item| item.dispatches.iter().any(|kept| kept.position == dispatch));
    owner.with_context(|| {
        format!("the data of {name} is not in the capture; record it with --dispatches {name}")
    })
}

/// Hands the first failure over to a debugger.
fn debug(arguments: &arguments::Replay, replay: &Replay, trace: &Path) -> Result<()> {
    let document = Arc::new(Document::new(Capture::open(trace)?)?);
    let stopped = document.failures().first().filter(|failure| failure.stopped_driver());
    let Some((debugger, item)) = arguments.debugger.zip(stopped.and(document.landing())) else {
        return Ok(());
    };
    // The driver's own shaders fail whatever it is given.
    let compiles = [document.compile_of(item)].into_iter().chain(replay.selected.iter().copied());
    let compile = compiles
        .filter_map(|item| replay.items.get(item))
        .find(|item| item.compile().is_ok_and(|compile| Compiler::unsupported(&compile).is_none()));
    let solo =
        Solo::new(replay.tools, replay.driver, compile.context("there is no compile to run")?)?;
    super::debugger::stop_before_failure(
        debugger,
        &solo,
        &document.compilation(item)?,
        &arguments.debugger_arguments,
    )
}

pub fn ensure_is_not_input(trace: Option<&Path>, input: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_same = trace.and_then(identity).is_some_and(|trace| Some(trace) == identity(input));
    ensure!(!is_same, "the output would overwrite the input {}", input.display());
    Ok(())
}

//! The `next:` lines of a report. Each command repeats every option that the result depends on.

use std::path::PathBuf;

use clap::ValueEnum;
use itertools::Itertools;
use nirscope_diagnosis::{Failure, Kind, Report, TESTED_MESA};
use nirscope_evidence::Level;
use nirscope_hw::Driver;

use crate::arguments::{Backend, DEFAULT_TIMEOUT, Replay};
use crate::output::quoted;

/// A longer list of inputs is cut down to the file that failed.
const MAX_INPUTS_LENGTH: usize = 400;

pub fn suggest_after_replay(report: &Report, arguments: &Replay) -> Vec<String> {
    let failure = report.groups().first().map(|group| group.example);
    let selection = Selection::new(failure, arguments);
    let inspection = failure
        .filter(|_| report.driver.level > Level::Plain && arguments.debugger.is_none())
        .and_then(|failure| suggest_inspection(report, failure, arguments, &selection));
    let replay_arguments = format!("{}{selection}", format_options(arguments)).trim().to_owned();
    let target = arguments.choice.driver.target.as_deref();
    inspection
        .into_iter()
        .chain(suggest_debuggable_build(report, target, "replay", &replay_arguments))
        .collect()
}

/// The inputs of a suggested command, and the options that select from them.
struct Selection {
    options: String,
    inputs: String,
    /// Compiles have the same IDs as in the report.
    has_same_ids: bool,
}

impl Selection {
    fn new(failure: Option<&Failure>, arguments: &Replay) -> Self {
        let inputs = arguments.inputs.iter().map(quoted).join(" ");
        let mut options = String::new();
        if arguments.keep_going || arguments.junit.is_some() {
            options += " --keep-going";
        }
        if inputs.len() > MAX_INPUTS_LENGTH && arguments.inputs.len() > 1 && !arguments.pipeline {
            let failed = failure.and_then(|failure| failure.input.as_ref()).map(PathBuf::from);
            let inputs = quoted(failed.as_ref().unwrap_or(&arguments.inputs[0]));
            return Self { options: " --keep-going".into(), inputs, has_same_ids: false };
        }
        if !arguments.choice.only.is_empty() {
            options += &format!(" --only {}", arguments.choice.only.iter().join(","));
        }
        options.extend(arguments.shard.map(|[index, count]| format!(" --shard {index}/{count}")));
        Self { options, inputs, has_same_ids: true }
    }

    /// Narrowed to one compile or dispatch.
    fn format_item(&self, item: Option<&str>) -> String {
        match item.filter(|_| self.has_same_ids) {
            Some(item) => format!(" --only {item} {}", self.inputs),
            None => self.to_string(),
        }
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.options, self.inputs)
    }
}

fn suggest_inspection(
    report: &Report,
    failure: &Failure,
    arguments: &Replay,
    selection: &Selection,
) -> Option<String> {
    let (driver, options) = (format_driver(arguments), format_options(arguments));
    let item = failure.item.as_deref();
    let is_checked = arguments.check || arguments.depth.every_snapshot;
    if failure.kind == Kind::Mismatch && !is_checked && !failure.findings.is_empty() {
        return Some(format!(
            "nirscope replay{driver}{options} --check{}",
            selection.format_item(item)
        ));
    }
    if !failure.stopped_driver() && failure.focus.step.is_none() {
        return None;
    }
    Some(match (&arguments.trace, arguments.inputs.as_slice()) {
        (Some(trace), _) => format!("nirscope tui {}", quoted(trace)),
        (None, [input]) if !input.is_dir() && format_replay_only_options(arguments).is_empty() => {
            let item =
                item.filter(|_| is_checked || report.compiles > 1 || !selection.options.is_empty());
            let item = item.map(|item| format!(" {item}")).unwrap_or_default();
            format!("nirscope tui{driver}{options} {}{item}", quoted(input))
        }
        _ => format!(
            "nirscope replay{driver}{options} --trace trace.nscap{} ; nirscope tui trace.nscap",
            selection.format_item(item)
        ),
    })
}

fn format_driver(arguments: &Replay) -> String {
    let driver = &arguments.choice.driver;
    let name = (driver.name != "system").then(|| format!(" --driver {}", quoted(&driver.name)));
    let target = driver.target.as_ref().map(|target| format!(" --target {}", quoted(target)));
    name.into_iter().chain(target).collect()
}

/// The options that change what a replay finds. Each has a leading space.
fn format_options(arguments: &Replay) -> String {
    let timeout = arguments.diagnosis.timeout;
    let options = [
        arguments.check.then(|| " --check".into()),
        (timeout != DEFAULT_TIMEOUT).then(|| format!(" --timeout {}", timeout.as_secs_f64())),
        Some(format_replay_only_options(arguments)),
    ];
    options.into_iter().flatten().collect()
}

/// Those of them that `tui` does not take.
fn format_replay_only_options(arguments: &Replay) -> String {
    let backend =
        arguments.backend.to_possible_value().filter(|_| arguments.backend != Backend::Auto);
    let options = [
        arguments.pipeline.then(|| " --pipeline".into()),
        arguments.depth.every_snapshot.then(|| " --every-snapshot".into()),
        arguments.choice.against.as_ref().map(|other| format!(" --against {}", quoted(other))),
        arguments.choice.tolerance.map(|tolerance| format!(" --tolerance {tolerance}")),
        backend.map(|backend| format!(" --backend {}", backend.get_name())),
        arguments.memory_limit.map(|limit| format!(" --memory-limit {}", limit.0)),
    ];
    options.into_iter().flatten().collect()
}

/// For a report below the `asserts` level: `nirscope SUBCOMMAND ... ARGUMENTS` on a build that has
/// assertions, preceded by the command that builds one if there is none.
pub fn suggest_debuggable_build(
    report: &Report,
    target: Option<&str>,
    subcommand: &str,
    arguments: &str,
) -> Option<String> {
    if report.driver.level == Level::Asserts || report.driver.name.is_empty() {
        return None;
    }
    // Mesa has been numbered by year since 2017, and no other driver is.
    let version = report.driver.version.split(['-', ' ']).next().unwrap_or_default();
    let year = version.split('.').next().and_then(|year| year.parse().ok());
    let (version, build_options) = match year {
        // Its rusticl does not build with today's rustc.
        Some(22..24) => (version, " --no-opencl"),
        Some(24..50) => (version, ""),
        _ => (TESTED_MESA, ""),
    };
    let library_name = report.driver.library.as_ref().and_then(|path| path.file_name());
    let is_vulkan =
        library_name.is_some_and(|name| name.as_encoded_bytes().starts_with(b"libvulkan"));
    let is_suitable = |driver: &Driver| {
        let library = match target {
            Some(target) => driver
                .clone()
                .for_target(target)
                .ok()
                .and_then(|driver| Some(driver.target?.library)),
            None if !is_vulkan && (driver.opencl.is_empty() || driver.opengl.is_empty()) => None,
            None => driver.vulkan.iter().find(|path| path.ends_with("libvulkan_lvp.so")).cloned(),
        };
        nirscope_hw::build::get_version(&driver.name).as_deref() == Some(version)
            && library.is_some_and(|library| Driver::level(&library) == Level::Asserts)
    };
    // A build with more APIs also serves an input that mixes them.
    let mut built = Driver::built();
    built.sort_by_key(|driver| std::cmp::Reverse(driver.libraries().count()));
    let (target_option, suffix) = target.map_or((String::new(), ""), |target| {
        (format!(" --target {}", quoted(target)), "-targets")
    });
    let format_command =
        |name: &str| format!("nirscope {subcommand} --driver {name}{target_option} {arguments}");
    Some(match built.into_iter().find(is_suitable) {
        Some(driver) => format_command(&driver.name),
        None => format!(
            "nirscope driver build {version}{build_options}{target_option} && {}",
            format_command(&format!("{version}{suffix}"))
        ),
    })
}

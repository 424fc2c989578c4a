//! Gathers each compile's result into one report.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use nirscope_diagnosis::{
    Case, CheckedModule, DriverSummary, Report, Skipped, Unchecked, diagnose,
};
use nirscope_evidence::{Cause, Level, Stop};
use nirscope_format::{Compile, DriverInfo, ProgramKind, item_name};
use nirscope_hw::Compiled;
use nirscope_interop::Assembly;
use nirscope_wire::Api;

use crate::supervisor::{Followed, Halt, Supervisor, signal_name};

/// A part of a device's name, and a part of the file name of a driver that has such devices.
const DEVICE_LIBRARIES: &[(&str, &str)] = &[
    ("llvmpipe", "libvulkan_lvp"),
    ("llvmpipe", "libRusticl"),
    ("pthread-", "libpocl"),
    ("cpu-", "libpocl"),
    ("RADV", "libvulkan_radeon"),
    ("Intel", "libvulkan_intel"),
    ("NVK", "libvulkan_nouveau"),
    ("NVIDIA", "nvidia"),
    ("Turnip", "libvulkan_freedreno"),
    ("Venus", "libvulkan_virtio"),
];

/// What we were handed.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub index: usize,
    pub compile: &'a Compile,
    pub modules: &'a [CheckedModule],
    pub assembly: Option<&'a Assembly>,
}

pub enum Ending {
    Returned(Compiled),
    Halted(Box<Halt>),
}

/// What the probe could see of a driver.
#[derive(Clone, Default)]
pub struct Sight {
    pub level: Level,
    pub library: Option<PathBuf>,
    /// A loader loads every installed driver, so `library` may be only one of several.
    possible_libraries: Vec<PathBuf>,
    problem: Option<String>,
    inlined: Vec<&'static str>,
}

/// What came of a compile.
pub struct Outcome<'a> {
    pub ending: &'a Ending,
    /// Its shaders; at least those that are invalid.
    pub shaders: &'a [Followed],
    /// The probe saw some pass run for it.
    pub saw_passes: bool,
    pub sight: &'a Sight,
    pub messages: &'a str,
}

#[derive(Default)]
pub struct Reporter {
    pub report: Report,
    pub is_quick: bool,
    levels: Vec<Level>,
    inlined: BTreeSet<&'static str>,
}

impl Sight {
    pub fn of(supervisor: &Supervisor, api: Api) -> Self {
        supervisor.driver(api).map_or_else(Self::default, |driver| Self {
            level: driver.level,
            inlined: driver.inlined_passes(),
            library: Some(driver.path.clone()),
            possible_libraries: supervisor.list_possible_libraries(api),
            problem: driver
                .problem
                .as_ref()
                .map(|problem| format!("{} cannot be probed: {problem}", driver.path.display())),
        })
    }

    /// Returns `None` if several libraries could have the device called `device_name`.
    fn find_library(&self, device_name: &str) -> Option<PathBuf> {
        let is_match = |path: &&PathBuf| {
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            self.possible_libraries.len() == 1
                || DEVICE_LIBRARIES.iter().any(|(device_part, file_part)| {
                    device_name.contains(device_part) && file_name.contains(file_part)
                })
        };
        let mut matches = self.possible_libraries.iter().filter(is_match);
        matches.next().filter(|_| matches.next().is_none()).cloned()
    }
}

impl Ending {
    /// Whether a replay or a run ends here, unless it is told to keep going.
    pub fn is_failure(&self, shaders: &[Followed]) -> bool {
        matches!(self, Ending::Halted(_) | Ending::Returned(Compiled::Refused { .. }))
            || shaders.iter().any(|shader| shader.invalid_step.is_some())
    }
}

impl Reporter {
    pub fn driver(&mut self, driver: &DriverInfo, sight: &Sight) {
        if self.report.driver.name.is_empty() {
            let DriverInfo { name, version, device } = driver.clone();
            let library = sight.find_library(&device);
            self.report.driver =
                DriverSummary { name, version, device, library, level: sight.level };
        }
        self.levels.push(sight.level);
        self.inlined.extend(&sight.inlined);
        sight.problem.iter().for_each(|problem| self.note(problem.clone()));
    }

    pub fn note(&mut self, note: String) {
        if !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }

    pub fn skip(&mut self, index: usize, reason: impl Into<String>) {
        self.report.skipped.push(Skipped { item: item_name(index), reason: reason.into() });
    }

    /// `subject` is `None` for what happened outside any compile.
    pub fn add(&mut self, subject: Option<Subject>, outcome: &Outcome) {
        let item = subject.map(|subject| item_name(subject.index));
        let others = Vec::from_iter(outcome.shaders.iter().map(|shader| &shader.timeline));
        let mut case = Case {
            others: &others,
            item: item.as_deref(),
            compile: subject.map(|subject| subject.compile),
            modules: subject.map_or(&[], |subject| subject.modules),
            assembly: subject
                .and_then(|subject| subject.assembly)
                .map(|assembly| (assembly.file.as_str(), assembly.lines.as_slice())),
            messages: outcome.messages,
            ..Case::default()
        };
        let refusal;
        match outcome.ending {
            Ending::Halted(halt) => {
                (case.stop, case.translated) = (Some(&halt.stop), halt.translated.as_deref());
                case.timeline = halt.timeline.as_ref().map(|(timeline, _)| timeline);
                case.invalid_step = halt.timeline.as_ref().and_then(|(_, invalid)| *invalid);
            }
            Ending::Returned(Compiled::Refused { call, error, log }) => {
                refusal = Stop::new(Cause::Api {
                    call: call.clone(),
                    error: error.clone(),
                    log: log.clone(),
                });
                case.stop = Some(&refusal);
            }
            Ending::Returned(_) => {}
        }
        // Invalid IR in an earlier shader, such as the one that this was cloned from, comes first.
        if let Some(invalid) = outcome.shaders.iter().find(|shader| shader.invalid_step.is_some())
            && case.timeline != Some(&invalid.timeline)
        {
            case.timeline = Some(&invalid.timeline);
            case.invalid_step = invalid.invalid_step;
            case.stop = None;
            case.translated = invalid.translated.as_deref();
        }
        let mut failure = diagnose(&case);

        if let Some(subject) = subject {
            match outcome.ending {
                Ending::Returned(Compiled::Skipped(reason)) => self.skip(subject.index, reason),
                Ending::Returned(Compiled::Accepted { state_unchecked, backend_unchecked })
                    if case.invalid_step.is_none() =>
                {
                    self.report.compiled += 1;
                    if let Some(failure) = &mut failure {
                        failure.notes.push("this driver did not object, but others may".into());
                    }
                    self.add_unchecked(subject, outcome, [state_unchecked, backend_unchecked]);
                }
                _ => {}
            }
        }
        self.report.failures.extend(failure);
        self.report.failures.extend(nirscope_diagnosis::further_invalid_modules(&case));
    }

    fn add_unchecked(
        &mut self,
        subject: Subject,
        outcome: &Outcome,
        [state, backend]: [&Option<String>; 2],
    ) {
        let passes = match outcome.sight.level {
            Level::Plain => {
                Some("the driver has no debug info for NIR, so its passes were not seen")
            }
            _ if self.is_quick => Some(match outcome.sight.level {
                Level::Asserts => "with --quick, only Mesa's own validator looked at its passes",
                _ => "with --quick, nothing validates the passes of a driver without assertions",
            }),
            _ => (!outcome.saw_passes && !is_part(subject.compile))
                .then_some("the driver ran no NIR pass for it"),
        };
        let unrecorded = match subject.compile {
            Compile::Pipeline(pipeline) => pipeline.unrecorded(),
            _ => Vec::new(),
        };
        let state = unrecorded
            .first()
            .map(|ty| format!("it has a structure of type {ty}, which a replay leaves out"))
            .or(state.clone());
        let spirv = subject.modules.iter().find_map(CheckedModule::unchecked);
        for (stage, reason) in [
            ("spirv", spirv),
            ("state", state.as_deref()),
            ("passes", passes),
            ("backend", backend.as_deref()),
        ] {
            let unchecked = |reason: &str| Unchecked {
                item: item_name(subject.index),
                stage: stage.into(),
                reason: reason.into(),
            };
            self.report.unchecked.extend(reason.map(unchecked));
        }
    }

    pub fn add_probe_totals(&mut self, verified: usize, blind_spots: Vec<String>) {
        self.report.snapshots += verified;
        for reason in blind_spots {
            if !self.report.incomplete.contains(&reason) {
                self.report.incomplete.push(reason);
            }
        }
    }

    pub fn finish(mut self) -> Report {
        self.report.driver.level = self.levels.into_iter().min().unwrap_or_default();
        if !self.inlined.is_empty() {
            let names = Vec::from_iter(self.inlined).join(", ");
            self.report.notes.push(format!(
                "these were inlined out of sight, so what they change is laid on the pass before: \
                 {names}"
            ));
        }
        self.report.failures.sort_by_key(|failure| !failure.stopped_driver());
        self.report
    }
}

/// Its passes may all be run later, for what it is linked into, or have been run for what it is
/// linked from.
fn is_part(compile: &Compile) -> bool {
    match compile {
        Compile::Pipeline(pipeline) => pipeline.stages.is_empty(),
        Compile::Program(program) => {
            program.kind == ProgramKind::Object || program.options.contains("-create-library")
        }
        Compile::Glsl(glsl) => !glsl.links,
    }
}

/// `exited with code 3`, `was killed by SIGKILL`.
pub fn describe_exit(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (_, Some(signal)) => format!("was killed by {}", signal_name(signal)),
        (code, _) => format!("exited with code {}", code.unwrap_or_default()),
    }
}

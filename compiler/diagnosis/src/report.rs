//! The one value that every front end shows. Its JSON is part of the command-line contract.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use nirscope_evidence::{Frame, Level};
use nirscope_format::Timeline;
use serde::{Deserialize, Serialize};

use crate::{Comparison, Focus, Redispatched, Shard};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub driver: DriverSummary,
    /// The `--target` that the compiles were replayed for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub compiles: usize,
    pub dispatches: usize,
    /// What came of each dispatch that has data.
    #[serde(default)]
    pub redispatched: Vec<Redispatched>,
    /// Those of the compiles that a driver was given and did not fail.
    pub compiled: usize,
    /// How many states of the IR our verifier checked.
    pub snapshots: usize,
    pub skipped: Vec<Skipped>,
    pub unchecked: Vec<Unchecked>,
    /// Those that stopped the driver come first.
    pub failures: Vec<Failure>,
    /// Why, apart from skipped items, not all that was asked for was tested.
    pub incomplete: Vec<String>,
    pub notes: Vec<String>,
    /// Commands that would be of use now.
    pub next: Vec<String>,
    /// The file that `run` recorded into.
    pub capture: Option<String>,
    /// It comes from a paste, a log or a core file; no driver was run.
    #[serde(default, rename = "hearsay")]
    pub is_hearsay: bool,
    /// The part of the input that was asked for, if not all.
    pub shard: Option<Shard>,
    /// How the compiles went on another driver.
    pub against: Option<Comparison>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverSummary {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub device: String,
    /// The file that the loader took it from, where the probe saw that.
    pub library: Option<PathBuf>,
    pub level: Level,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skipped {
    pub item: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unchecked {
    pub item: String,
    /// `spirv`, `passes`, `backend`, `state`, `dispatch` or `evaluation`.
    pub stage: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub item: Option<String>,
    /// The file that the item is in, if there were several.
    pub input: Option<String>,
    /// Of its compile's code, in bytes.
    pub size: Option<usize>,
    pub kind: Kind,
    pub blame: Blame,
    pub stage: Option<String>,
    pub signature: String,
    pub summary: String,
    pub blame_reason: String,
    /// `kernel blur`.
    pub subject: Option<String>,
    /// Where in the compile: `SPIR-V byte 1812`, `after run 3 of nir_opt_if`.
    pub place: Option<String>,
    pub findings: Vec<Finding>,
    pub frames: Vec<Frame>,
    /// For a pass that changes a result: whether the driver gets it right without that pass.
    pub confirmed: Option<bool>,
    /// What the driver did with an invalid module, or with undefined behaviour.
    pub symptom: Option<Symptom>,
    pub producer: Option<String>,
    pub spirv: Option<SpirvSummary>,
    pub excerpts: Vec<Excerpt>,
    pub notes: Vec<String>,
    /// The end of what the driver wrote to standard error.
    pub messages: String,
    pub focus: Focus,
    /// The timeline that `focus` is in, until that is stored.
    #[serde(skip)]
    pub scene: Option<Arc<Timeline>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    SpirvInvalid,
    SpirvParse,
    NirValidation,
    Assertion,
    BackendError,
    ApiError,
    Crash,
    Hang,
    Mismatch,
    UndefinedBehaviour,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blame {
    Input,
    Driver,
    Environment,
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub message: String,
    pub instruction: String,
    pub values: Vec<String>,
    pub expected: String,
    pub actual: String,
    pub function: Option<String>,
    pub block: Option<String>,
    pub operand: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Symptom {
    pub kind: Kind,
    pub stage: Option<String>,
    pub summary: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpirvSummary {
    /// Among the modules of its compile.
    #[serde(default)]
    pub position: usize,
    /// `valid`, `invalid` or `unchecked`.
    pub verdict: String,
    pub version: String,
    pub environment: String,
    /// In bytes.
    pub offset: Option<usize>,
    pub instruction: Option<String>,
}

/// Lines of SPIR-V, NIR or source, with parts of them marked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Excerpt {
    pub title: Option<String>,
    pub lines: Vec<ExcerptLine>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExcerptLine {
    pub text: String,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// In bytes of the line's text.
    pub span: Range<usize>,
    pub label: String,
    /// It marks the fault itself, not something that explains it.
    pub primary: bool,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            schema: 1,
            driver: DriverSummary::default(),
            target: None,
            compiles: 0,
            dispatches: 0,
            redispatched: Vec::new(),
            compiled: 0,
            snapshots: 0,
            skipped: Vec::new(),
            unchecked: Vec::new(),
            failures: Vec::new(),
            incomplete: Vec::new(),
            notes: Vec::new(),
            next: Vec::new(),
            capture: None,
            is_hearsay: false,
            shard: None,
            against: None,
        }
    }
}

impl Report {
    pub fn exit_code(&self) -> u8 {
        match self {
            _ if !self.failures.is_empty() => 1,
            _ if !self.skipped.is_empty() || !self.incomplete.is_empty() => 125,
            _ if self
                .unchecked
                .iter()
                .any(|unchecked| unchecked.stage == Unchecked::EVALUATION) =>
            {
                125
            }
            _ => 0,
        }
    }

    /// Takes on what a replay of the same compiles has found out about their dispatches.
    pub fn add_check(&mut self, checked: Report) {
        let is_new = |failure: &Failure| {
            self.failures
                .iter()
                .all(|own| (&own.item, &own.signature) != (&failure.item, &failure.signature))
        };
        let found = Vec::from_iter(checked.failures.into_iter().filter(is_new));
        if !found.is_empty() {
            self.next = checked.next;
        }
        self.failures.splice(..0, found);
        self.dispatches = self.dispatches.max(checked.dispatches);
        self.redispatched = checked.redispatched;
        let is_of_dispatch =
            |item: &String| self.redispatched.iter().any(|dispatch| dispatch.item == *item);
        self.skipped
            .extend(checked.skipped.into_iter().filter(|skipped| is_of_dispatch(&skipped.item)));
        self.unchecked.extend(checked.unchecked.into_iter().filter(|unchecked| {
            unchecked.stage == Unchecked::EVALUATION || is_of_dispatch(&unchecked.item)
        }));
        for (own, more) in
            [(&mut self.incomplete, checked.incomplete), (&mut self.notes, checked.notes)]
        {
            own.extend(Vec::from_iter(more.into_iter().filter(|line| !own.contains(line))));
        }
    }

    /// `c3`, for a failure of that compile or of one of its dispatches.
    pub fn compile_of<'a>(&'a self, failure: &'a Failure) -> Option<&'a str> {
        let item = failure.item.as_deref()?;
        Some(self.redispatched.iter().find(|row| row.item == item).map_or(item, |row| &row.compile))
    }

    pub fn json(&self) -> String {
        // Nothing in a report can fail to serialise.
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            report: &'a Report,
            groups: Vec<crate::Group<'a>>,
        }
        serde_json::to_string_pretty(&Whole { report: self, groups: self.groups() })
            .unwrap_or_default()
    }
}

impl Unchecked {
    /// It is only ever tried when asked for, so it counts as not tested.
    pub const EVALUATION: &str = "evaluation";
}

impl Failure {
    /// Its signature, with what the driver did about a fault of the input's.
    pub fn likeness(&self) -> String {
        let symptom = self.symptom.iter().filter(|_| self.blame == Blame::Input);
        symptom.fold(self.signature.clone(), |own, symptom| {
            format!(
                "{own}, then {} in {}",
                symptom.kind.name(),
                symptom.stage.as_deref().unwrap_or("the driver")
            )
        })
    }

    /// The input breaks a rule, and the driver showed no sign of it.
    pub fn is_only_the_inputs(&self) -> bool {
        matches!(self.kind, Kind::SpirvInvalid | Kind::UndefinedBehaviour) && self.symptom.is_none()
    }

    /// False for an invalid module that the driver put up with, and for a wrong result.
    pub fn stopped_driver(&self) -> bool {
        let is_stop =
            |kind| !matches!(kind, Kind::SpirvInvalid | Kind::Mismatch | Kind::UndefinedBehaviour);
        is_stop(self.kind) || self.symptom.as_ref().is_some_and(|symptom| is_stop(symptom.kind))
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::SpirvInvalid => "spirv-invalid",
            Kind::SpirvParse => "spirv-parse",
            Kind::NirValidation => "nir-validation",
            Kind::Assertion => "assertion",
            Kind::BackendError => "backend-error",
            Kind::ApiError => "api-error",
            Kind::Crash => "crash",
            Kind::Hang => "hang",
            Kind::Mismatch => "mismatch",
            Kind::UndefinedBehaviour => "undefined-behaviour",
        }
    }
}

impl Blame {
    pub fn name(self) -> &'static str {
        match self {
            Blame::Input => "input",
            Blame::Driver => "driver",
            Blame::Environment => "environment",
            Blame::Unknown => "unknown",
        }
    }
}

impl ExcerptLine {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), marks: Vec::new() }
    }

    /// Marks all of the line's text if there is no span.
    pub fn mark(&mut self, span: Option<Range<usize>>, label: impl Into<String>, primary: bool) {
        let span = span.unwrap_or(self.text.len() - self.text.trim_start().len()..self.text.len());
        let label = label.into();
        if !self.marks.iter().any(|mark| mark.span == span && (mark.label == label || !primary)) {
            self.marks.retain(|mark| mark.span != span || mark.primary);
            self.marks.push(Mark { span, label, primary });
        }
    }
}

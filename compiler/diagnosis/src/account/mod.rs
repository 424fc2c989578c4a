//! What happened, told from each kind of evidence.

mod api;
mod culprit;
mod hang;
mod invalid_module;
mod origin;
mod stopped;
mod translator;
mod validation;

pub use invalid_module::of_module;
pub use validation::LastingFindings;

use nirscope_evidence::{Cause, Frame};
use nirscope_spirv_tools::Verdict;

use crate::{Case, CheckedModule, Excerpt, Finding, Focus, Grounds, Kind, Symptom};

pub struct Account {
    pub kind: Kind,
    pub stage: Option<String>,
    /// The rule or the function: the last part of the signature.
    pub key: Option<String>,
    pub summary: String,
    pub place: Option<String>,
    /// Of the SPIR-V instruction concerned, in bytes.
    pub offset: Option<usize>,
    pub findings: Vec<Finding>,
    pub excerpts: Vec<Excerpt>,
    pub notes: Vec<String>,
    pub focus: Focus,
    /// Set if the evidence settles the blame, whatever the module is like.
    pub grounds: Option<Grounds>,
}

/// What the driver did wrong, or did about something that was wrong.
pub fn of_driver(case: &Case) -> Option<Account> {
    let stopped =
        case.stop.filter(|stop| stop.cause != Cause::Paused).map(|stop| match &stop.cause {
            Cause::Translator { message } => translator::refusal(stop, message),
            Cause::Validation { when } => validation::by_mesa(case, stop, when.as_deref()),
            Cause::Assertion { .. }
            | Cause::Panic { .. }
            | Cause::Backend { .. }
            | Cause::Signal { .. }
            | Cause::Paused
            | Cause::Vanished { .. } => stopped::account(case, stop),
            Cause::Timeout { seconds } => hang::timeout(case, stop, *seconds),
            Cause::Exhausted { limit } => hang::exhaustion(case, stop, *limit),
            Cause::Livelock => hang::livelock(case),
            Cause::Api { call, error, log } => api::account(case, call, error, log),
        });
    // Whatever the driver went on to do with invalid IR only follows from that.
    let Some(mut earlier) = validation::before_stop(case) else { return stopped };
    earlier.notes.extend(stopped.map(|later| format!("later, {}", later.summary)));
    Some(earlier)
}

impl Account {
    fn new(kind: Kind, summary: String) -> Self {
        Self {
            kind,
            stage: None,
            key: None,
            summary,
            place: None,
            offset: None,
            findings: Vec::new(),
            excerpts: Vec::new(),
            notes: Vec::new(),
            focus: Focus::default(),
            grounds: None,
        }
    }

    /// Never holds a line number, a value's number or an address, so that it survives reduction
    /// and other commits.
    pub fn signature(&self) -> String {
        let parts = [Some(self.kind.name()), self.stage.as_deref(), self.key.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    /// The module that it is about.
    pub fn module<'a>(
        &self,
        case: &Case,
        modules: &'a [CheckedModule],
    ) -> Option<&'a CheckedModule> {
        let translated =
            case.stop.and_then(|stop| stop.translator.as_ref()).map(|translator| &translator.words);
        let stage = case.timeline.map(|timeline| timeline.stage.trim_start_matches("MESA_SHADER_"));
        let is_only_of_its_stage = |module: &CheckedModule| {
            stage == Some(module.stage)
                && modules.iter().filter(|other| other.stage == module.stage).count() == 1
        };
        let concerned = |module: &&CheckedModule| match self.kind {
            Kind::SpirvInvalid => matches!(module.verdict, Verdict::Invalid { .. }),
            _ => translated.map_or(modules.len() == 1 || is_only_of_its_stage(module), |words| {
                *words == module.words
            }),
        };
        modules.iter().find(concerned)
    }

    pub fn into_symptom(self) -> Symptom {
        Symptom { kind: self.kind, stage: self.stage, summary: self.summary }
    }
}

/// `spirv_to_nir.c:3712`.
pub fn short_location(file: &str, line: Option<u32>) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    line.map_or_else(|| name.into(), |line| format!("{name}:{line}"))
}

/// `vtn_handle_texture, spirv_to_nir.c:3712`.
fn function_and_line(frame: &Frame) -> String {
    match &frame.file {
        Some(file) => format!("{}, {}", frame.function, short_location(file, frame.line)),
        None => frame.function.clone(),
    }
}

//! From evidence to a verdict: what is wrong, where, and whose fault it is.
//!
//! [`diagnose`] does no I/O and knows no driver. Its [`Failure`]s go into one [`Report`], which
//! every front end shows in its own way.

#![forbid(unsafe_code)]

mod account;
mod blame;
mod dispatches;
mod evaluation;
mod excerpt;
mod explain;
mod markdown;
mod modules;
mod render;
mod report;
mod scene;
mod stage;
mod sweep;
mod text;

pub use account::{LastingFindings, short_location};
pub use blame::Grounds;
pub use dispatches::{Difference, DispatchOutcome, Element, Redispatched};
pub use evaluation::{Change, Evaluation, Moment, Standing, Undefined};
pub use excerpt::nir::{describe, points};
pub use explain::{Explanation, Signatures};
pub use markdown::Reproducer;
pub use modules::{CheckedModule, ModuleChecker};
pub use render::{Style, counted};
pub use report::{Blame, DriverSummary, Excerpt, ExcerptLine, Failure, Finding, Kind, Mark};
pub use report::{Report, Skipped, SpirvSummary, Symptom, Unchecked};
pub use scene::{Focus, Point};
pub use sweep::{Comparison, Group, Parting, Recoding, Shard};
pub use text::{Text, Tone, printable, render};

use nirscope_evidence::{Cause, Stop};
use nirscope_format::{Compile, Timeline};

use account::Account;

/// The release that we suggest when nothing names a better one.
pub const TESTED_MESA: &str = "25.0.7";

/// All that is known about one compile.
#[derive(Clone, Copy, Default)]
pub struct Case<'a> {
    /// `c1`; `None` for a failure that belongs to no compile.
    pub item: Option<&'a str>,
    pub compile: Option<&'a Compile>,
    /// The SPIR-V that the application handed over.
    pub modules: &'a [CheckedModule],
    /// The SPIR-V that the translator was last given.
    pub translated: Option<&'a [u8]>,
    /// For SPIR-V assembly: the file, and each instruction's line.
    pub assembly: Option<(&'a str, &'a [(usize, String)])>,
    /// `None` if the driver accepted the compile.
    pub stop: Option<&'a Stop>,
    /// The shader that the driver was working on, or one that our verifier found fault with.
    pub timeline: Option<&'a Timeline>,
    /// Every shader that the driver made meanwhile, oldest first. That one may be a copy of
    /// another.
    pub others: &'a [&'a Timeline],
    /// The first step of the timeline that had to leave valid IR, and did not.
    pub invalid_step: Option<usize>,
    /// The end of what the driver wrote to standard error.
    pub messages: &'a str,
    /// We did not see it happen, and know nothing of the compile but what is here.
    pub is_hearsay: bool,
}

/// `None` if nothing is wrong.
pub fn diagnose(case: &Case) -> Option<Failure> {
    let driver_account = account::of_driver(case);
    let generated = driver_account.as_ref().and_then(|_| modules::generated(case));
    let modules = generated.as_ref().map_or(case.modules, std::slice::from_ref);

    let (account, symptom) = match (account::of_module(case, modules), driver_account) {
        (Some(invalid), symptom) => (invalid, symptom),
        (None, Some(account)) => (account, None),
        (None, None) => return None,
    };
    let (blame, blame_reason) = blame::assign(case, &account, modules);
    let module = account.module(case, modules);
    Some(Failure {
        item: case.item.map(Into::into),
        input: None,
        size: case.compile.map(Compile::size),
        kind: account.kind,
        blame,
        signature: account.signature(),
        subject: subject(case),
        spirv: module.map(|module| module.summary(account.offset)),
        producer: module.and_then(CheckedModule::producer),
        symptom: symptom.map(Account::into_symptom),
        frames: case.stop.map(|stop| stop.frames.clone()).unwrap_or_default(),
        messages: case.stop.map(|_| case.messages.trim_end().into()).unwrap_or_default(),
        scene: scene::timeline(case, module, &account.focus).map(Into::into),
        focus: account.focus,
        confirmed: None,
        blame_reason,
        stage: account.stage,
        summary: account.summary,
        place: account.place,
        findings: account.findings,
        excerpts: account.excerpts,
        notes: account.notes,
    })
}

/// [`diagnose`] tells of only the first.
pub fn further_invalid_modules(case: &Case) -> Vec<Failure> {
    let mut seen = rustc_hash::FxHashSet::default();
    let invalid = case.modules.iter().filter(|own| {
        matches!(own.verdict, nirscope_spirv_tools::Verdict::Invalid { .. })
            && seen.insert(&own.words)
    });
    let alone = |module| {
        diagnose(&Case {
            item: case.item,
            compile: case.compile,
            modules: std::slice::from_ref(module),
            ..Case::default()
        })
    };
    invalid.skip(1).filter_map(alone).collect()
}

/// Whether a stopped thread was compiling, as against running a shader or doing something else.
pub fn is_compiling(stop: &Stop, timeline: Option<&Timeline>) -> bool {
    stage::locate(stop, timeline).name.is_some()
        || matches!(stop.cause, Cause::Validation { .. } | Cause::Livelock)
}

/// `in nir_opt_dce`, for a thread that is in some part of the compiler.
pub fn whereabouts(stop: &Stop) -> Option<String> {
    stage::locate(stop, None).place(None)
}

/// `kernel blur`, `compute shader main`.
pub fn shader_title(stage: &str, name: Option<&str>) -> String {
    let kind = match stage.trim_start_matches("MESA_SHADER_") {
        "KERNEL" => "kernel".into(),
        stage => format!("{} shader", stage.to_lowercase().replace('_', " ")),
    };
    format!("{kind} {}", name.unwrap_or_default()).trim().into()
}

fn subject(case: &Case) -> Option<String> {
    let translator = case.stop.and_then(|stop| stop.translator.as_ref());
    let stopped = case.stop.and_then(|stop| stop.shader.as_ref());
    let from_nir = stopped.map(|shader| (&shader.stage, shader.title(), shader.internal));
    let from_nir = from_nir.or(case
        .timeline
        .map(|timeline| (&timeline.stage, timeline.name.as_deref(), timeline.internal)));
    let declared = || case.modules.first()?.entry_point.clone();
    let from_nir = from_nir.filter(|(stage, ..)| !stage.is_empty());
    let Some((stage, name, internal)) = from_nir else {
        let declared = || declared().or_else(|| translator?.entry_point.clone());
        return declared().map(|name| format!("entry point {name}"));
    };
    let name = translator
        .and_then(|translator| translator.entry_point.clone())
        .or(name.map(Into::into))
        .or_else(declared);
    let owner =
        if internal || case.item.is_none() && !case.is_hearsay { "the driver's own " } else { "" };
    Some(format!("{owner}{}", shader_title(stage, name.as_deref())))
}

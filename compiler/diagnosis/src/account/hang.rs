//! Compiles that do not end, or not before memory does.

use nirscope_evidence::Stop;
use nirscope_format::{Claim, Step, Timeline};

use super::{Account, function_and_line, short_location};
use crate::{Case, Finding, Focus, Kind, stage};

/// No optimisation loop is as long as this.
const MAX_CYCLE: usize = 4096;

pub fn timeout(case: &Case, stop: &Stop, seconds: f64) -> Account {
    let mut stage = stage::locate(stop, case.timeline);
    let mut notes = Vec::new();
    // Where we happened to interrupt says nothing, unless the compile had been there for long.
    if !stop.is_stalled {
        notes.push(
            "passes were still being run, so a loop of passes may never settle, or the compile \
             may just be slow"
                .into(),
        );
        stage = stage::Stage::default();
    }
    let place = stage.place(case.timeline);
    let finished = stage.step.filter(|_| !stage.in_pass).zip(case.timeline);
    let summary = match &place {
        Some(_) if let Some((step, timeline)) = finished => {
            let pass = stage::describe_step(timeline, step);
            format!("the driver was still in the code that follows {pass} after {seconds} s")
        }
        Some(place) => format!("the driver was still {place} after {seconds} s"),
        None => format!("the driver had not returned after {seconds} s"),
    };
    notes.extend(
        stop.frames
            .iter()
            .find(|frame| frame.in_driver)
            .map(|frame| format!("interrupted in {}", function_and_line(frame))),
    );
    notes.push("if the shader is only very large, raise --timeout".into());
    let focus = Focus { culprit: stage.step, ..Focus::default() };
    Account { stage: stage.name, place, notes, focus, ..Account::new(Kind::Hang, summary) }
}

pub fn exhaustion(case: &Case, stop: &Stop, limit: u64) -> Account {
    let stage = stage::locate(stop, case.timeline);
    let place = stage.place(case.timeline);
    let summary = format!(
        "the driver took more than {} MiB of memory {}",
        limit >> 20,
        place.as_deref().unwrap_or_default()
    );
    let notes = vec!["if the shader is only very large, raise --memory-limit".into()];
    let focus = Focus { culprit: stage.step, ..Focus::default() };
    Account {
        stage: stage.name,
        key: Some("out-of-memory".into()),
        place,
        notes,
        focus,
        ..Account::new(Kind::Crash, summary.trim_end().into())
    }
}

pub fn livelock(case: &Case) -> Account {
    let (idle, busy) = case.timeline.and_then(last_round).unwrap_or_default();
    let summary = match (idle.as_slice(), busy.as_slice()) {
        ([pass, ..], _) => {
            format!("{pass} keeps reporting progress and changes nothing, so its loop never ends")
        }
        ([], []) => "a loop of passes never ends".into(),
        ([], passes) => format!(
            "{} keep undoing each other's work, so their loop never ends",
            passes.join(" and ")
        ),
    };
    let mut account = Account::new(Kind::Hang, summary);
    account.stage = idle.first().cloned();
    account.place = Some("in a loop of passes".into());
    let suspect = idle.first().or(busy.first()).map(String::as_str);
    let is_its_run = |step: &Step| step.claim == Claim::Progress && Some(&*step.pass) == suspect;
    account.focus.culprit =
        case.timeline.and_then(|timeline| timeline.steps.iter().rposition(is_its_run));
    let finding = |pass: &String, rule: &str, actual: &str| Finding {
        rule: rule.into(),
        message: format!("{pass} reports progress in every round, and {actual}"),
        expected: "no progress, once the IR has settled".into(),
        actual: actual.into(),
        ..Finding::default()
    };
    account.findings.extend(
        idle.iter().map(|pass| finding(pass, "false-progress", "the IR is the same after it")),
    );
    account
        .findings
        .extend(busy.iter().map(|pass| finding(pass, "undone", "a later pass puts the IR back")));
    let site = case.timeline.and_then(|timeline| {
        timeline.steps.iter().rev().find(|step| step.claim == Claim::Progress)
    });
    let site = site.map(|step| short_location(&step.site, None)).filter(|site| !site.is_empty());
    account.notes.extend(site.map(|site| format!("the loop is in {site}")));
    account.notes.push("the IR came back to the same state hundreds of times".into());
    account
}

/// The passes that report progress in one round of the loop: those that change nothing, and the
/// rest.
fn last_round(timeline: &Timeline) -> Option<(Vec<String>, Vec<String>)> {
    let mut known = rustc_hash::FxHashMap::default();
    let mut state = |snapshot: usize| {
        *known
            .entry(snapshot)
            .or_insert_with(|| timeline.shader(snapshot).ok().map(|shader| shader.fingerprint()))
    };
    let claims = (0..timeline.steps.len())
        .rev()
        .filter(|&step| timeline.steps[step].claim == Claim::Progress);
    let (mut idle, mut busy, mut last) = (Vec::new(), Vec::new(), None);
    for step in claims.take(MAX_CYCLE) {
        let pass = timeline.steps[step].pass.to_string();
        let after = state(timeline.steps[step].snapshot);
        if last.as_ref() == Some(&(pass.clone(), after)) {
            break;
        }
        let list = if state(timeline.before(step)?) == after { &mut idle } else { &mut busy };
        list.push(pass.clone());
        last.get_or_insert((pass, after));
    }
    // Sorted, so that the answer does not depend on where in the round we stopped.
    for list in [&mut idle, &mut busy] {
        list.sort();
        list.dedup();
    }
    Some((idle, busy))
}

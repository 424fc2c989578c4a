//! Assertions and crashes.

use nirscope_evidence::{Cause, Frame, Stop};
use nirscope_nir::print::Printer;
use nirscope_nir::{self as nir, Site, Verifier};

use super::{Account, function_and_line, origin, short_location, translator};
use crate::excerpt::nir::{Shown, describe};
use crate::stage::{self, Stage};
use crate::{Case, Finding, Grounds, Kind};

const MAX_IN_HAND: usize = 3;

/// Frames that only carry a failure from where it happened to the abort.
const PLUMBING: &[&str] =
    &["std::", "core::", "alloc::", "rust_", "__rust", "<alloc::", "<std::", "<core::", "panic_"];

/// Libraries between an application and its driver. The C library starts a driver's own threads.
const INTERMEDIARY_LIBRARIES: &[&str] = &[
    "libnirscope_",
    "libvulkan.so",
    "libVkLayer",
    "libOpenCL",
    "libEGL",
    "libGL",
    "libOpenGL",
    "libc.so",
    "libpthread",
    "libstdc++",
];

pub fn account(case: &Case, stop: &Stop) -> Account {
    let stage = stage::locate(stop, case.timeline);
    let mut account = headline(case, stop, &stage);
    account.stage = stage.name.clone();
    account.place = stage.place(case.timeline);
    account.focus.culprit = stage.step;
    if case.compile.is_none() && case.timeline.is_none() && !case.is_hearsay {
        let caller = find_application_frame(&stop.frames);
        let call = caller.map(|frame| format!("in a call from {}", function_and_line(frame)));
        account.place = account.place.or(call);
    }
    if let Some(shader) = &stop.shader {
        show_ir(&mut account, case, stop, &stage, Printer { shader, tables: &stop.tables });
    }
    if !stage.in_pass {
        translator::add_context(&mut account, stop);
    }
    account
}

/// Returns the frame that called into the driver, past the loader and the layers.
fn find_application_frame(frames: &[Frame]) -> Option<&Frame> {
    let is_intermediary = |frame: &Frame| {
        let library = frame.library.as_deref().unwrap_or_default();
        INTERMEDIARY_LIBRARIES.iter().any(|prefix| library.starts_with(prefix))
    };
    let outermost = frames.iter().rposition(|frame| frame.in_driver)?;
    frames[outermost + 1..].iter().find(|frame| !is_intermediary(frame))
}

/// Its validator prints each error under a heading and the place in its source, and then aborts.
fn of_aco(case: &Case) -> Option<Account> {
    let errors = case.messages.split("ACO ERROR:").skip(1).filter_map(|error| {
        error.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("In file"))
    });
    let findings = Vec::from_iter(errors.map(|line| Finding {
        rule: "aco".into(),
        message: line.into(),
        instruction: line.split_once(": ").unwrap_or_default().1.into(),
        ..Finding::default()
    }));
    let account =
        Account::new(Kind::BackendError, format!("ACO gave up: {}", findings.first()?.message));
    Some(Account { key: Some("aco".into()), findings, ..account })
}

fn headline(case: &Case, stop: &Stop, stage: &Stage) -> Account {
    let is_plumbing =
        |frame: &Frame| PLUMBING.iter().any(|start| frame.function.starts_with(start));
    let culprit = stop.frames.iter().find(|frame| frame.in_driver && !is_plumbing(frame));
    let agent = match stage.name.as_deref() {
        _ if stop.has_frame("nir_validate_shader") => "Mesa's validator",
        Some(stage::BACKEND) => "the back end",
        Some(stage::FRONTEND) => "the front end",
        name => name.unwrap_or("the driver"),
    };
    let place = culprit.filter(|frame| frame.function != agent || frame.file.is_some());
    let place = place.map(|frame| format!(" in {}", function_and_line(frame))).unwrap_or_default();
    let after = |mark: &str| {
        case.messages.lines().rev().find_map(|line| Some(line.split_once(mark)?.1.trim()))
    };

    // Further out, every Rust thread begins in functions that catch panics.
    let mut inside = stop.frames.iter().take_while(|&frame| Some(frame) != culprit);
    let has_panicked = inside.any(|frame| frame.in_driver && frame.function.contains("panic"));
    let is_abort = match stop.cause {
        Cause::Assertion { .. } | Cause::Vanished { .. } => true,
        Cause::Signal { .. } => !has_panicked,
        _ => false,
    };
    if is_abort && let Some(account) = of_aco(case) {
        return account;
    }

    let mut account = match &stop.cause {
        Cause::Assertion { function, .. } if function.contains("gallivm_verify") => {
            // Each complaint is a sentence, and then the values that it is about.
            let complaint = case
                .messages
                .lines()
                .find(|line| line.ends_with('!') && line.starts_with(char::is_uppercase));
            let summary = format!(
                "LLVM's verifier rejects what the back end made{}",
                complaint.map(|line| format!(": {line}")).unwrap_or_default()
            );
            let mut account = Account::new(Kind::BackendError, summary);
            account.findings.extend(complaint.map(|line| Finding {
                rule: "llvm".into(),
                message: line.into(),
                ..Finding::default()
            }));
            account.key = Some("llvm-verifier".into());
            return account;
        }
        Cause::Assertion { expression, function, file, line } => {
            let summary =
                format!("{agent} failed an assertion in {}: `{expression}`", bare_name(function));
            let mut account = Account::new(Kind::Assertion, summary);
            account
                .notes
                .push(format!("the assertion is at {}", short_location(file, Some(*line))));
            account.key = Some(bare_name(function).into());
            return account;
        }
        Cause::Panic { message, file, line } => {
            let place = short_location(file, Some(*line));
            Account::new(Kind::Assertion, format!("{agent} panicked at {place}: {message}"))
        }
        Cause::Backend { name, message } => {
            Account::new(Kind::BackendError, format!("{name} gave up: {message}"))
        }
        Cause::Signal { .. } if has_panicked => {
            let mut lines = case.messages.lines().skip_while(|line| !line.contains("panicked at"));
            let message = lines.nth(1).map(|message| format!(": {message}")).unwrap_or_default();
            Account::new(Kind::Assertion, format!("{agent} panicked{place}{message}"))
        }
        Cause::Signal { .. } | Cause::Vanished { .. } if after("LLVM ERROR:").is_some() => {
            Account::new(
                Kind::BackendError,
                format!("LLVM gave up: {}", after("LLVM ERROR:").unwrap_or_default()),
            )
        }
        Cause::Signal { name, address } => {
            let what = match (name.as_str(), address) {
                ("SIGSEGV", _) if stop.is_stack_exhausted => "overflowed its stack".into(),
                ("SIGSEGV", Some(..0x1000)) => "followed a null pointer".into(),
                ("SIGSEGV" | "SIGBUS", None) => "followed a bad pointer".into(),
                ("SIGSEGV" | "SIGBUS", _) => "followed a wild pointer".into(),
                ("SIGABRT", _) => "aborted".into(),
                ("SIGFPE", _) => "divided by zero".into(),
                _ => format!("was stopped by {name}"),
            };
            let mut account = Account::new(Kind::Crash, format!("{agent} {what}{place}"));
            account.notes.push(address.map_or_else(
                || name.clone(),
                |address| format!("{name}, at address {address:#x}"),
            ));
            account
        }
        Cause::Vanished { how } => {
            let mut account = Account::new(
                Kind::Crash,
                format!("the process {how} in the middle of the compile"),
            );
            account.grounds = Some(Grounds::StopWithoutStack);
            account
        }
        _ => Account::new(Kind::Crash, format!("{agent} stopped")),
    };
    // A frame with no symbol is named by its address, which no signature may hold.
    account.key = culprit.and_then(|frame| frame.function.split("+0x").next()).map(Into::into);
    account
}

/// C++ assertions give the whole declaration.
fn bare_name(function: &str) -> &str {
    function
        .split('(')
        .next()
        .and_then(|start| start.rsplit([' ', '*', '&']).next())
        .unwrap_or(function)
}

/// Shows the instructions being worked on. If one of them breaks a rule, that is the real news.
fn show_ir(account: &mut Account, case: &Case, stop: &Stop, stage: &Stage, printer: Printer) {
    let verifier = Verifier::new(printer.tables);
    let findings: Vec<nir::Finding> = if stop.has_frame("nir_metadata_check_validation_flag") {
        Verifier::verify_metadata_reset(printer.shader)
    } else {
        // Elsewhere, a half-made instruction is normal and no cause of anything.
        let innermost = stop.frames.iter().position(|frame| frame.in_driver);
        let held = stop
            .in_hand
            .iter()
            .filter(|held| Some(held.frame) == innermost && account.kind == Kind::Assertion);
        held.flat_map(|held| verifier.verify_instr(printer.shader, held.function, held.instr))
            .collect()
    };

    let mut shown = Shown::new(printer);
    findings.iter().for_each(|finding| shown.finding(finding));
    account.findings.splice(..0, findings.iter().map(|finding| describe(printer, finding)));
    if let Some(first) = findings.first() {
        let lead = match (first.site, &stage.name) {
            (Site::Function(_), Some(pass)) => format!("after {pass}, "),
            (_, Some(_)) if stage.is(stage::BACKEND) => "in the back end, ".into(),
            (_, Some(stage)) => format!("{stage} built an invalid instruction: "),
            (_, None) => String::new(),
        };
        let mesas = std::mem::replace(&mut account.summary, format!("{lead}{}", first.message));
        if let Cause::Assertion { expression, function, file, line } = &stop.cause {
            account.notes = vec![format!(
                "Mesa's assertion: `{expression}` in {}, {}",
                bare_name(function),
                short_location(file, Some(*line))
            )];
        } else {
            account.notes.push(mesas);
        }
    } else {
        for held in stop.in_hand.iter().take(MAX_IN_HAND) {
            let label = format!("`{}` in {}", held.variable, stop.frames[held.frame].function);
            let mut in_hand = nir::Finding::new(
                nir::Rule::Opcode,
                Site::Instr(held.function, held.instr),
                format!("this is {label}"),
            );
            in_hand.values.extend(
                printer.shader[held.function]
                    .body
                    .as_ref()
                    .and_then(|body| body[held.instr].def)
                    .map(|_| held.instr),
            );
            account
                .findings
                .push(crate::Finding { rule: "in-hand".into(), ..describe(printer, &in_hand) });
            shown.point(in_hand.site, &label);
        }
        let held = stop.in_hand.first().filter(|_| stage.is(stage::BACKEND));
        account.notes.extend(
            held.and_then(|held| origin::note(case, printer.shader, (held.function, held.instr))),
        );
    }
    account.excerpts.extend(shown.excerpt());
    account.focus.points = shown.marks.clone();

    if let Some((timeline, step)) = case.timeline.zip(stage.step)
        && let Some(Ok(before)) = timeline.before(step).map(|snapshot| timeline.shader(snapshot))
    {
        account
            .excerpts
            .extend(shown.before(&before, format!("before {}", timeline.steps[step].pass)));
    }
}

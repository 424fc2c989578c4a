//! What Mesa, libc, Rust and shells print when a compiler stops.

use nirscope_evidence::{Cause, Complaint, Stop, Translator};
use nirscope_nir::Tables;
use nirscope_nir::parse::Dump;
use regex::Captures;

use crate::at_most;
use crate::backtrace::{Backtrace, is_mesas};
use crate::dumps::REFUSAL;

const MAX_STOPS: usize = 32;
const MAX_MENTIONS: usize = 4096;

/// `text` is the prose with its words one space apart.
pub fn stops(
    prose: &str,
    text: &str,
    refused: Vec<(usize, Dump)>,
    backtrace: &Backtrace,
    has_nir: bool,
) -> Vec<Stop> {
    let mut found =
        Vec::from_iter(refusals(text).chain(validations(text, refused)).take(MAX_STOPS));
    found.extend(backend_errors(prose).take(MAX_STOPS));
    // The back end ends its own errors with an assertion or a panic.
    if !found.iter().any(|(_, stop)| matches!(stop.cause, Cause::Backend { .. })) {
        found.extend(
            assertions(text)
                .chain(panics(text))
                .filter(|(_, cause)| is_drivers(cause))
                .take(MAX_STOPS)
                .map(|(at, cause)| (at, Stop::new(cause))),
        );
    }
    found.sort_by_key(|&(at, _)| at);
    let mut stops: Vec<Stop> = Vec::new();
    for (_, stop) in found {
        if !stops.contains(&stop) {
            stops.push(stop);
        }
    }
    if stops.is_empty() {
        stops.extend(backtrace.cause(text, has_nir).map(Stop::new));
    }
    // The process went no further than the last of them.
    if let Some(last) = stops.last_mut().filter(|_| !backtrace.frames.is_empty()) {
        last.frames = backtrace.frames.clone();
        // Corrupt IR stops Mesa's validator before it can say anything.
        if last.has_frame("nir_validate_shader")
            && matches!(last.cause, Cause::Assertion { .. } | Cause::Signal { .. })
        {
            if let Cause::Assertion { expression, .. } = &last.cause {
                last.complaints.push(Complaint { site: None, text: expression.clone() });
            }
            last.cause = Cause::Validation { when: backtrace.argument("when").map(Into::into) };
        }
        if last.has_frame("spirv_to_nir") {
            last.translator.get_or_insert_default().entry_point =
                backtrace.argument("entry_point_name").map(Into::into);
        }
    }
    stops
}

/// Applications fail assertions of their own.
fn is_drivers(cause: &Cause) -> bool {
    match cause {
        Cause::Assertion { file, function, .. } => is_mesas(file) || is_mesas(function),
        Cause::Panic { file, .. } => is_mesas(file),
        _ => true,
    }
}

fn start(found: &Captures) -> usize {
    found.get_match().start()
}

fn refusals(text: &str) -> impl Iterator<Item = (usize, Stop)> {
    text.match_indices("SPIR-V parsing FAILED:").map(|(at, marker)| {
        let rest = &text[at + marker.len()..];
        let rest = at_most(rest, 1000);
        let rest = rest.split("SPIR-V parsing FAILED").next().unwrap_or(rest);
        let rest = pattern!(r"^ In file \S+:\d+").replace(rest, "");
        let ending = pattern!(r" (\d+) bytes into the SPIR-V").captures(&rest);
        let message = &rest[..ending.as_ref().map_or(rest.floor_char_boundary(200), start)];
        let mut stop = Stop::new(Cause::Translator { message: message.trim().into() });
        let offset = ending.and_then(|ending| ending[1].parse().ok()).filter(|&offset| offset != 0);
        stop.translator = Some(Translator { offset, ..Translator::default() });
        (at, stop)
    })
}

fn validations(text: &str, mut refused: Vec<(usize, Dump)>) -> impl Iterator<Item = (usize, Stop)> {
    let mut heads = Vec::from_iter(text.match_indices(REFUSAL).map(|(at, _)| at).zip(1..));
    // A paste may begin in the middle of the dump.
    heads.splice(..0, refused.iter().any(|&(number, _)| number == 0).then_some((0, 0)));
    let has_dumps = !refused.is_empty();
    let ends = Vec::from_iter(heads.iter().skip(1).map(|&(at, _)| at).chain([text.len()]));
    heads.into_iter().zip(ends).filter_map(move |((at, number), end)| {
        let own = &text[at..end];
        let dump = refused
            .iter()
            .position(|&(each, _)| each == number)
            .map(|found| refused.remove(found).1);
        let counted = pattern!(r"^NIR validation failed (?:with|(.*?)) \d+ errors:")
            .captures(at_most(own, 400));
        // Without its count of errors it may be only a report's title.
        if dump.is_none() && counted.is_none() && has_dumps {
            return None;
        }
        let when =
            counted.or_else(|| pattern!(r"^NIR validation failed (after \S+)").captures(own));
        let mut stop = Stop::new(Cause::Validation {
            when: when.and_then(|when| Some(when.get(1)?.as_str().into())),
        });
        if let Some(dump) = dump {
            stop.complaints.extend(
                dump.errors
                    .iter()
                    .map(|(site, text)| Complaint { site: *site, text: text.clone() }),
            );
            (stop.shader, stop.tables) = (Some(dump.shader), Tables::get_builtin().clone());
        }
        let loose = own.split(" error: ").skip(1).filter_map(|rest| {
            let rest = at_most(rest, 600);
            Some(&rest[..pattern!(r"nir_validate\.c:\d+\)").find(rest)?.end()])
        });
        stop.complaints.extend(loose.map(|text| Complaint { site: None, text: text.into() }));
        Some((at, stop))
    })
}

/// Only the end of its line ends such a message, so this reads the text with its line breaks.
fn backend_errors(text: &str) -> impl Iterator<Item = (usize, Stop)> {
    let heads = pattern!(r"(ACO|LLVM) ERROR:\s+(?:In\s+file\s+\S+:\d+\s+)?").captures_iter(text);
    heads.map(|head| {
        let rest = &text[head.get_match().end()..];
        let rest = at_most(rest, 300);
        let end = pattern!(
            r"\n|\S* ERROR:|\S+: \S+:\d+: |Aborted|Segmentation fault|#0 |\(gdb\)|Thread \d|\x{fffc}"
        )
        .find(rest);
        let message = rest[..end.map_or(rest.len(), |end| end.start())].trim().into();
        (start(&head), Stop::new(Cause::Backend { name: head[1].into(), message }))
    })
}

/// The first in a text, as glibc, musl or bionic words it.
pub fn assertion(text: &str) -> Option<Cause> {
    assertions(text).next().map(|(_, cause)| cause)
}

fn assertions(text: &str) -> impl Iterator<Item = (usize, Cause)> {
    text.match_indices("ssertion").take(MAX_MENTIONS).filter_map(|(at, _)| {
        let from = text.floor_char_boundary(at.saturating_sub(600));
        let near = &text[from..text.floor_char_boundary(at + 1200)];
        let glibc = pattern!(concat!(
            r"^.*(?:^| )(?<file>[^ :]+):(?<line>\d+): (?<function>.+?): ",
            r#"[Aa]ssertion [`‘"](?<expression>.*?)['’"] failed"#
        ));
        let musl = || {
            pattern!(concat!(
                r"Assertion failed: (?<expression>.*?) ",
                r"\((?<file>\S+): (?<function>\S+): (?<line>\d+)\)"
            ))
        };
        // Up to this one's end, so that a neighbour is not taken for it.
        let own = at - from;
        let end = near[own..].find(" failed").map_or(near.len(), |end| own + end + " failed".len());
        let found = if near[own..].starts_with("ssertion failed") {
            musl().captures(&near[own.saturating_sub(1)..])
        } else {
            glibc.captures(&near[..end])
        }?;
        let part = |name: &str| found[name].to_owned();
        Some((
            at,
            Cause::Assertion {
                expression: part("expression"),
                function: part("function"),
                file: part("file"),
                line: found["line"].parse().ok()?,
            },
        ))
    })
}

fn panics(text: &str) -> impl Iterator<Item = (usize, Cause)> {
    text.match_indices("panicked at ").take(MAX_MENTIONS).filter_map(|(at, marker)| {
        let rest = &text[at + marker.len()..];
        let rest = at_most(rest, 400);
        let current = pattern!(concat!(
            r"^(?<file>\S+\.rs):(?<line>\d+):\d+: (?<message>.*?)",
            "(?: note: | stack backtrace:| Aborted|$)"
        ));
        let found = current.captures(rest).or_else(|| {
            pattern!(r"^'(?<message>.*)', (?<file>\S+\.rs):(?<line>\d+)").captures(rest)
        })?;
        // The first panic cannot unwind into C, which causes a second.
        let is_echo = found["message"].contains("cannot unwind");
        let cause = Cause::Panic {
            message: found["message"].into(),
            file: found["file"].into(),
            line: found["line"].parse().ok()?,
        };
        (!is_echo).then_some((at, cause))
    })
}

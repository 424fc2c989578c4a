//! File tests of the log reader: each `.txt` file is a paste. `BLESS=1` rewrites them.

use std::process::ExitCode;

use nirscope_evidence::Stop;
use nirscope_filetest::{Case, Failed, Harness, Output};
use nirscope_format::Timeline;
use nirscope_nir::print::Printer;
use nirscope_nir::{Site, Verifier};

fn main() -> ExitCode {
    Harness::default().add_directory("tests/pastes", "txt", read_file).run()
}

fn read_file(case: &Case) -> Result<Output, Failed> {
    let mut output = Output::default();
    let log = nirscope_logs::read(case.input.as_bytes(), &mut |timeline| {
        output.push(describe_timeline(timeline));
        Ok(())
    })?;
    let facts = &log.hearsay;
    output.push(format!("dumps: {} whole, {} incomplete", facts.snapshots, facts.fragments));
    if !facts.unknown_operations.is_empty() {
        output.push(format!("unknown operations: {}", facts.unknown_operations.join(", ")));
    }
    if let Some((timeline, index)) = &log.invalid {
        let step = &timeline.steps[*index];
        for finding in Verifier::new(&timeline.tables).verify(&timeline.shader(step.snapshot)?) {
            let (rule, message) = (finding.rule.name(), finding.message);
            output.push(format!("invalid after {}: {rule}: {message}", step.pass));
        }
    }
    facts.stops.iter().for_each(|stop| describe_stop(stop, &mut output));
    for commit in &facts.commits {
        output.push(format!("commit {}: {}", commit.hash, commit.subject));
    }
    if let Some(assembly) = &facts.assembly {
        let count = assembly.instructions.len();
        output.push(format!("SPIR-V: {count} instructions, whole: {}", assembly.is_whole));
    }
    Ok(output)
}

fn describe_timeline(timeline: &Timeline) -> String {
    let steps = timeline.steps.iter().map(|step| format!("{} (dump {})", step.pass, step.snapshot));
    format!("{}: {}", timeline.stage, Vec::from_iter(steps).join(", ")).trim_prefix(": ").into()
}

fn describe_stop(stop: &Stop, output: &mut Output) {
    output.push(format!("stop: {:?}", stop.cause));
    for frame in &stop.frames {
        let file = frame.file.as_deref().or(frame.library.as_deref()).unwrap_or("?");
        let line = frame.line.map_or_default(|line| format!(":{line}"));
        output.push(format!("  frame {} in {file}{line}", frame.function));
    }
    for complaint in &stop.complaints {
        output.push(format!("  Mesa's error: {}", complaint.text));
        if let Some(shader) = &stop.shader {
            let printer = Printer { shader, tables: &stop.tables };
            let line = printer.line(complaint.site.unwrap_or(Site::Shader)).text;
            output.push(format!("    at {line}"));
        }
    }
}

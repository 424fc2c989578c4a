//! Every suggested command reproduces the result that it follows.

use std::path::Path;

use serde_json::Value;

use crate::support::*;

fn create_sandbox(fault: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let directory = Path::new(env!("CARGO_BIN_EXE_nirscope")).parent().unwrap();
    sandbox.set("PATH", format!("{}:{}", directory.display(), std::env::var("PATH").unwrap()));
    sandbox.set("LAB_FAULT", fault);
    for name in ["mixer.comp", "plain.comp", "invalid/no-merge.spvasm"] {
        std::fs::copy(case(name), sandbox.path(name.trim_prefix("invalid/"))).unwrap();
    }
    sandbox
}

fn list_signatures(report: &Value) -> Vec<&str> {
    let failures = report["failures"].as_array().unwrap();
    failures.iter().map(|failure| failure["signature"].as_str().unwrap()).collect()
}

/// Runs a suggested command, and returns the last report that it prints. The TUI needs a terminal,
/// so once it has accepted its arguments they go to `show` or `replay`.
fn run_suggestion(sandbox: &Sandbox, command: &str) -> Value {
    let run = |command: &str| sandbox.run("sh", &[&"-c", &command]);
    let (setup, last) = command.rsplit_once(" ; ").unwrap_or((":", command));
    run(setup);
    let Some(arguments) = last.strip_prefix("nirscope tui ") else {
        return run(&format!("{last} --json")).json();
    };
    assert!(run(last).refusal().contains("needs a terminal"));
    if arguments.ends_with(".nscap") {
        return run(&format!("nirscope show --json {arguments}")).json()["report"].take();
    }
    let arguments = arguments.replace(".comp ", ".comp --only ");
    run(&format!("nirscope replay --json {arguments}")).json()
}

#[test]
fn a_suggested_command_finds_the_same_failure() {
    let cases = [
        ("scalar-bit-size", "mixer.comp"),
        ("scalar-bit-size", "--keep-going plain.comp plain.comp mixer.comp"),
        ("select-swapped", "--check mixer.comp"),
        ("select-swapped", "--check plain.comp plain.comp mixer.comp"),
        ("aco-format", "--target radv:navi21 mixer.comp"),
        ("endless-pass", "--timeout 3 --backend never mixer.comp"),
    ];
    for_each_case(cases, |(fault, arguments)| {
        let sandbox = create_sandbox(fault);
        let report =
            run_suggestion(&sandbox, &format!("nirscope replay --driver {LAB} {arguments}"));
        let [command] = report["next"].as_array().unwrap().as_slice() else { panic!("{report:#}") };
        let repeated = run_suggestion(&sandbox, command.as_str().unwrap());
        assert_eq!(list_signatures(&report).len(), 1, "{arguments}");
        assert_eq!(list_signatures(&repeated), list_signatures(&report), "{command}");
    });
}

#[test]
fn the_command_for_a_debuggable_build_keeps_the_options() {
    let sandbox = create_sandbox("");
    let arguments = "--target radv:navi21 --check --timeout 50 --keep-going plain.comp mixer.comp no-merge.spvasm";
    let report = run_suggestion(&sandbox, &format!("nirscope replay {arguments}"));
    let command = report["next"][0].as_str().unwrap();
    assert!(
        command.starts_with("nirscope replay --driver ") && command.ends_with(arguments),
        "{command}"
    );
    let repeated = run_suggestion(&sandbox, command);
    assert_eq!(repeated["driver"]["level"], "asserts");
    assert_eq!(list_signatures(&repeated), list_signatures(&report));
}

#[test]
fn the_command_in_a_bug_report_names_the_target() {
    let sandbox = create_sandbox("aco-format");
    let export =
        format!("nirscope export --driver {LAB} --target radv:navi21 mixer.comp -o bug.md");
    sandbox.run("sh", &[&"-c", &export]).expect(0);
    let text = std::fs::read_to_string(sandbox.path("bug.md")).unwrap();
    let (_, steps) = text.split_once("## To reproduce").unwrap();
    let quoted = Vec::from_iter(steps.split('`'));
    sandbox.write(quoted[1], steps.split("```\n").nth(1).unwrap());
    let repeated = run_suggestion(&sandbox, &format!("{} --driver {LAB}", quoted[3]));
    assert_eq!(verdict(&repeated["failures"][0]), ["backend-error", "backend", "driver"]);
}

//! Dispatches that go wrong under `run`.

use serde_json::json;

use super::{kept, vulkan};
use crate::support::*;

/// Runs `iterate SHADER ARGUMENTS` under `run OPTIONS`.
fn run_iterate(sandbox: &Sandbox, options: &[&str], shader: &str, arguments: &[&str]) -> Finished {
    let command = [sandbox.build_c("tests/apps/iterate.c", "-lvulkan -g"), sandbox.spirv(shader)];
    let command = command.each_ref().map(|path| path.to_str().unwrap());
    sandbox.words(&[&["run", "--json", "-oa.nscap"], options, &command, arguments].concat())
}

const ITERATIVE: &str = "wrong-on-second-dispatch.comp";

#[test]
fn check_finds_a_miscompile_that_only_later_data_reaches_and_stores_it() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", "select-swapped");
    let failure = run_iterate(&sandbox, &["--check", "--driver", LAB], ITERATIVE, &["3"]).failure();
    assert_eq!(verdict(&failure), ["mismatch", "nir_opt_peephole_select", "driver"]);
    assert_eq!(failure["item"], "d2");

    // No driver has the fault any more, so all of this is read from the capture.
    sandbox.set("LAB_FAULT", "");
    let listing = sandbox.words(&["show", "a.nscap"]).stdout;
    assert!(listing.contains(failure["summary"].as_str().unwrap()), "{listing}");
    let passes = sandbox.words(&["show", "a.nscap", "d2"]).stdout;
    assert!(passes.contains("nir_opt_peephole_select"), "{passes}");
}

#[test]
fn check_evaluates_equal_dispatches_once_and_lists_those_without_data() {
    let sandbox = Sandbox::new();
    // From the second dispatch on, it leaves its buffer as it finds it.
    let run = |options: &[&str]| {
        let options = [&["--check", "--driver", LAB], options].concat();
        run_iterate(&sandbox, &options, "idempotent.comp", &["50"])
    };
    let report = run(&[]).expect(0).json();
    assert_eq!(standings(&report), ["agrees"; 2]);
    assert_eq!((&report["dispatches"], &report["unchecked"]), (&json!(50), &json!([])));
    assert_eq!(kept(&sandbox), ["d1", "d2"]);

    let report = run(&["--dispatches=first"]).expect(125).json();
    let unchecked = report["unchecked"].as_array().unwrap();
    let items = Vec::from_iter(unchecked.iter().map(|entry| [&entry["item"], &entry["stage"]]));
    assert_eq!(items, [["d2-d50", "evaluation"]]);
}

#[test]
fn a_dispatch_that_never_ends_is_a_hang() {
    let mut sandbox = Sandbox::new();
    let run = |sandbox: &Sandbox, selection, mode| {
        let options = ["--driver", LAB, "--timeout=2", "--dispatches", selection];
        let failure = run_iterate(sandbox, &options, "endless.comp", &["1", mode]).failure();
        json!([verdict(&failure), failure["item"], failure["summary"]])
    };
    let failures = [
        run(&sandbox, "first", "wait"),
        run(&sandbox, "none", "poll"),
        run(sandbox.set("LP_NUM_THREADS", "0"), "first", "wait"),
    ];
    let expected = [json!("d1"), json!(null), json!("d1")].map(|item| {
        json!([["hang", "null", "unknown"], item, "a shader was still running after 2 s"])
    });
    assert_eq!(failures, expected);
}

#[test]
fn check_names_the_pass_behind_a_hang() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", "select-swapped");
    let options = ["--check", "--driver", LAB, "--timeout=3"];
    let failure =
        run_iterate(&sandbox, &options, "endless-after-miscompile.comp", &["1"]).failure();
    assert_eq!(verdict(&failure)[1..], ["nir_opt_peephole_select", "driver"]);
}

#[test]
fn an_application_that_is_busy_itself_is_no_hang() {
    let options = ["--driver", STOCK, "--timeout=2"];
    run_iterate(&Sandbox::new(), &options, ITERATIVE, &["1", "busy"]).expect(0);
}

#[test]
fn a_crash_in_a_shader_names_its_dispatch() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    let failure = sandbox
        .report("run", LAB, &[&"--dispatches=all", &program, &module, &"1", &"crash"])
        .failure();
    assert_eq!((verdict(&failure), &failure["item"]), (["crash", "null", "unknown"], &json!("d9")));
}

#[test]
fn a_failure_outside_any_compile_names_the_caller_and_the_library() {
    let sandbox = Sandbox::new();
    let finished = run_iterate(&sandbox, &["--driver", LAB], ITERATIVE, &["1", "empty-buffer"]);
    let failure = finished.failure();
    assert_eq!(verdict(&failure), ["assertion", "null", "unknown"]);
    assert_eq!(failure["subject"], json!(null));
    let location = failure["place"].as_str().unwrap();
    assert!(location.starts_with("in a call from create_buffer, compute.h:"), "{location}");

    // Every installed driver is loaded.
    let report = run_iterate(&sandbox, &[], ITERATIVE, &["1", "empty-buffer"]).expect(1).json();
    assert_eq!(report["driver"]["library"], STOCK);
    let report = run_iterate(&sandbox, &[], ITERATIVE, &["1"]).expect(0).json();
    assert_eq!(report["driver"]["library"], STOCK);
}

//! Files of each format that has been written. They never change, and every later version must open
//! them whole.

use crate::support::*;

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}.nscap", root().display())
}

#[test]
fn a_capture_of_format_1_lists_and_replays() {
    let (sandbox, capture) = (Sandbox::new(), fixture("format-1/capture"));
    let [compiles, dispatches] = [&["show", &capture][..], &["show", &capture, "--dispatches"]]
        .map(|command| sandbox.words(command).expect(0).stdout.clone());
    insta::assert_snapshot!("capture-1", compiles + &dispatches);

    let report = sandbox.replay(LAB, &[&"--backend=never", &capture]).expect(0).json();
    assert_eq!(report["compiled"], report["compiles"]);
    let outcomes = outcomes(&report);
    assert!(outcomes.len() == 6 && outcomes.iter().all(|own| own == "identical"), "{outcomes:?}");
}

#[test]
fn a_trace_of_format_1_shows_its_passes_and_values() {
    let (sandbox, trace) = (Sandbox::new(), fixture("format-1/trace"));
    let views = [&[][..], &["c1"], &["d1", "--values", "--diff"]]
        .map(|view| sandbox.words(&[&["show", &trace], view].concat()).expect(0).stdout.clone());
    insta::assert_snapshot!("trace-1", views.concat());
}

//! Bisecting commits. To be quick, a build here only copies the lab's driver, with the fault
//! switched on that the tree names. The acceptance checks build a history of Mesa's own source.

use std::io::BufRead;

use crate::support::history::History;
use crate::support::*;

const PASS: &str = "src/phis.c";
const OTHERS: &[&str] = &["src/a.c", "src/b.c", "docs/notes.txt"];

/// The copy reads its fault from LAB_FAUL1 or so, if the tree has FAULT1.
const BUILD: &str = r#"! grep -rq '#error' src && mkdir -p out && rm -f out/lvp.so && python3 -c '
import os, sys
driver = open(os.environ["ORIGINAL"], "rb").read()
open("out/lvp.so", "wb").write(driver.replace(b"LAB_FAULT", b"LAB_FAUL" + (sys.argv[1][-1:] or "0").encode()))
' "$(grep -rho 'FAULT[0-9]' src | sort | tail -1)""#;

fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let original = nirscope_hw::Driver::find(LAB).unwrap().vulkan[0].clone();
    let cache = sandbox.path("cache");
    sandbox
        .set("ORIGINAL", original)
        .set("XDG_CACHE_HOME", cache)
        .set("LAB_FAUL1", "undominated-use")
        .set("LAB_FAUL2", "select-swapped")
        .set("LAB_FAUL3", "null-operand");
    for file in OTHERS.iter().chain(&[PASS, "src/topic.c"]) {
        std::fs::create_dir_all(sandbox.path("mesa").join(file).parent().unwrap()).unwrap();
        sandbox.write(
            &format!("mesa/{file}"),
            if *file == PASS { "bool\nnir_opt_remove_phis(nir_shader *shader)\n" } else { "\n" },
        );
    }
    sandbox
}

/// Of 70 commits. The culprit is on a branch.
fn history<'a>(sandbox: &'a Sandbox, file: &str, fault: &str) -> (History<'a>, String) {
    let mut history = History::new(sandbox, &sandbox.path("mesa"));
    history.fill(14, OTHERS);
    history.stumble("src/a.c", OTHERS);
    history.fill(3, OTHERS);
    let culprit = history.merge(OTHERS, |history| {
        history.fill(3, &["src/topic.c"]);
        let culprit = history.edit(file, "the culprit", |text| format!("{text}{fault}\n"));
        history.fill(2, &["src/topic.c"]);
        culprit
    });
    history.fill(3, OTHERS);
    history.edit("src/b.c", "another failure", |text| format!("FAULT3\n{text}"));
    history.fill(2, OTHERS);
    history.edit("src/b.c", "which goes again", |text| text.replace("FAULT3\n", ""));
    history.fill(31, OTHERS);
    (history, culprit)
}

fn arguments<'a>(input: &'a str, good: &'a str, bad: &'a str, build: &'a str) -> Vec<&'a str> {
    vec![
        "bisect",
        "commits",
        input,
        "--json",
        "--source=mesa",
        "--good",
        good,
        "--bad",
        bad,
        "--build",
        build,
        "--driver=out/lvp.so",
    ]
}

fn mixer() -> String {
    case("mixer.comp").to_str().unwrap().into()
}

#[test]
fn a_commit_that_touches_the_failing_pass_is_found_at_once() {
    let sandbox = sandbox();
    let (history, culprit) = history(&sandbox, PASS, "FAULT1");
    let state = || {
        [
            history.git(&["status", "--porcelain", "--ignored"]),
            history.git(&["worktree", "list"]),
            history.git(&["reflog", "-1"]),
        ]
    };
    let (before, mixer) = (state(), mixer());
    let found = sandbox.words(&arguments(&mixer, &history.first, "main", BUILD)).expect(0).json();
    assert_eq!(
        (found["first_bad"].as_str(), found["builds"].as_u64()),
        (Some(culprit.as_str()), Some(4)),
        "{found:#}"
    );
    assert_eq!(found["failures"][0]["signature"], "nir-validation/nir_opt_remove_phis/dominance");
    assert_eq!(state(), before);
}

#[test]
fn a_wrong_result_is_bisected_past_other_failures_and_an_interruption() {
    let sandbox = sandbox();
    let ((history, culprit), mixer) = (history(&sandbox, "src/topic.c", "FAULT2"), mixer());
    let arguments = arguments(&mixer, &history.first, "main", BUILD);
    let mut first = sandbox
        .command(env!("CARGO_BIN_EXE_nirscope"))
        .args(&arguments)
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let lines = std::io::BufReader::new(first.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| !line.starts_with("Building")).take(4).count(), 4);
    first.kill().and_then(|()| first.wait()).unwrap();

    let found = sandbox.words(&arguments).expect(0).json();
    let tested = found["tested"].as_array().unwrap();
    assert_eq!(
        (found["first_bad"].as_str(), &found["failures"][0]["signature"]),
        (Some(culprit.as_str()), &"mismatch/nir_opt_peephole_select".into())
    );
    assert!(found["builds"].as_u64().unwrap() as usize + 4 <= tested.len(), "{found:#}");
    let parent = history.git(&["rev-parse", &format!("{culprit}^")]);
    assert!(tested.iter().any(|own| own["commit"] == parent && own["verdict"] == "good"));
}

#[test]
fn git_bisect_agrees() {
    let sandbox = sandbox();
    let ((history, culprit), mixer) = (history(&sandbox, PASS, "FAULT1"), mixer());
    history.git(&["bisect", "start", "main", &history.first]);
    let step = [
        env!("CARGO_BIN_EXE_nirscope"),
        "bisect",
        "step",
        &mixer,
        "--driver=out/lvp.so",
        "--build",
        BUILD,
        "--signature=nir-validation/nir_opt_remove_phis/dominance",
    ];
    assert!(
        history
            .git(&[&["bisect", "run"], &step[..]].concat())
            .contains(&format!("{culprit} is the first bad commit"))
    );
}

#[test]
fn a_step_exits_as_git_expects() {
    let step = |fault: &str, more: &[&str]| {
        Sandbox::new()
            .set("LAB_FAULT", fault)
            .words(&[&["bisect", "step", "--driver", LAB, &mixer()], more].concat())
            .code
            .unwrap()
    };
    let sought = "--signature=mismatch/nir_opt_loop_unroll";
    assert_eq!(
        [
            step("", &[]),
            step("", &[sought]),
            step("null-operand", &[]),
            step("unroll-short", &[sought])
        ],
        [0, 0, 1, 1]
    );
    assert_eq!(
        [
            step("null-operand", &[sought]),
            step("select-swapped", &[sought]),
            step("", &["--build=false"])
        ],
        [125; 3]
    );
    assert_eq!([step("", &["--no-such-option"]), step("", &["--against=nowhere"])], [128; 2]);
}

#[test]
fn ends_that_prove_nothing_are_refused() {
    let sandbox = sandbox();
    let ((history, culprit), mixer) = (history(&sandbox, PASS, "FAULT1"), mixer());
    let refusal = |good: &str, bad: &str, build: &str| {
        sandbox.words(&arguments(&mixer, good, bad, build)).expect(2).stderr.clone()
    };
    assert!(refusal("main", &history.first, BUILD).contains("must be an ancestor"));
    assert!(refusal("nowhere", "main", BUILD).contains("has no commit nowhere"));
    assert!(refusal(&history.first, "main", "false").contains("the good commit does not build"));
    assert!(
        refusal(&history.first, &format!("{culprit}^"), BUILD)
            .contains("has no failure that the good one lacks")
    );
    assert!(refusal(&culprit, "main", BUILD).contains("the good commit compiles nothing"));
    assert!(
        refusal(&history.first, "main", &format!("test -e out/lvp.so || ({BUILD})"))
            .contains("is not the driver that is being built")
    );
}

#[test]
fn python_bisects_too() {
    let mut sandbox = sandbox();
    let package = sandbox.words(&["doctor", "--json"]).expect(0).json()["python_path"].take();
    sandbox.set("PYTHONPATH", package.as_str().unwrap());
    let (history, culprit) = history(&sandbox, PASS, "FAULT1");
    let script = "import nirscope, sys\n\
                  found = nirscope.bisect_commits(sys.argv[1], source='mesa', good=sys.argv[2], bad='main', build=sys.argv[3], driver='out/lvp.so')\n\
                  print(found.first_bad, found.tested[1].verdict)";
    let finished = sandbox.run("python3", &[&"-c", &script, &mixer(), &history.first, &BUILD]);
    assert_eq!(finished.expect(0).stdout, format!("{culprit} bad\n"));
}

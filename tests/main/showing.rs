//! `show`, and through it the diffs and histories of real compiles.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use crate::support::*;

fn traced(driver: &str, fault: &str, input: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", fault).replay(driver, &[&"--trace=trace.nscap", &case(input)]);
    sandbox
}

fn show(sandbox: &Sandbox, arguments: &[&str]) -> Finished {
    sandbox.words(&[&["show", "trace.nscap"], arguments].concat())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn a_scalar_leads_back_to_the_vector_that_it_replaced() {
    let sandbox = traced(LAB, "scalar-bit-size", "mixer.comp");
    for scalar in ["%174", "%175", "%177", "%178"] {
        let history = show(&sandbox, &["--history", scalar, "--json"]).expect(0).json();
        let created = list(&history["events"]).last().unwrap();
        assert_eq!(
            [&created["what"], &created["name"], &created["other"]],
            ["created", "nir_lower_alu_to_scalar", "32x4 %70 = ixor %62, %69"]
        );
    }
    // No user of this one survived, so only its place tells.
    let history = show(&sandbox, &["--history", "%170", "--json"]).json();
    let created = list(&history["events"]).last().unwrap();
    assert_mentions(&created["other"], &["32x4 %69 = imul"]);
    assert_eq!(created["inferred"], true);
    insta::assert_snapshot!("diff-of-a-pass", show(&sandbox, &["--diff"]).expect(0).stdout);
}

#[test]
fn an_unrolled_copy_leads_back_to_its_original() {
    let sandbox = traced(LAB, "", "unrolled-sine.comp");
    let passes = show(&sandbox, &["c1", "--filter=nir_opt_loop_unroll", "--json"]).json();
    let step = format!("--step={}", passes["passes"][0]["step"]);
    let nir = show(&sandbox, &["c1", &step]).expect(0).stdout.clone();
    let sine = Regex::new(r"(%\d+) += fsin").unwrap();
    let copies = Vec::from_iter(sine.captures_iter(&nir).map(|found| found[1].to_owned()));
    assert_eq!(copies.len(), 2, "{nir}");
    for_each_case(copies, |copy| {
        let history = show(&sandbox, &["c1", &step, "--history", &copy, "--json"]).json();
        let is_unrolling = |event: &&Value| event["name"] == "nir_opt_loop_unroll";
        let created = list(&history["events"]).iter().find(is_unrolling).unwrap();
        assert_mentions(&created["other"], &["= fsin"]);
    });
}

/// With the numbers taken off, the lines that a diff leaves alone must be the same on both sides.
#[test]
fn every_diff_accounts_for_all_that_changed_and_for_no_renumbering() {
    let numbers = Regex::new(
        r"(%|\bb|#)\d+| \(-?(0x|\d|true|false)[^)]*\)|\[-?\d+\]|\[%\d+\]|&[^ ]*|\.[a-pw-z]+\b",
    )
    .unwrap();
    for (driver, input) in [(LAB, "variety.comp"), (NEWEST, "variety.comp"), (LAB, "variety.cl")] {
        let sandbox = traced(driver, "", input);
        let nirscope_views::Opened::Told(document) =
            nirscope_views::open(&sandbox.path("trace.nscap"), false).unwrap()
        else {
            panic!()
        };
        let compilation = std::sync::Arc::new(*document).compilation(0).unwrap();
        let mut renumbered = 0;
        for (from, step) in
            (0..compilation.len()).filter_map(|step| Some((compilation.previous(step)?, step)))
        {
            let (old, new) = (compilation.code(from).unwrap(), compilation.code(step).unwrap());
            let matching = match compilation.same_shader(from, step) {
                true => nirscope_nir::compare::Matching::by_identity(&old.shader, &new.shader),
                false => nirscope_nir::compare::Matching::by_structure(&old.shader, &new.shader),
            };
            let changes = matching.diff(&new.tables);
            assert_eq!(Vec::from_iter(changes.iter().filter_map(|change| change.old)), old.rows);
            assert_eq!(Vec::from_iter(changes.iter().filter_map(|change| change.new)), new.rows);
            let same =
                changes.iter().filter(|change| change.edit == nirscope_nir::compare::Edit::Same);
            if old.shader.likeness() == new.shader.likeness() {
                let kept = same.clone().filter(|change| change.new.unwrap().value().is_some());
                assert_eq!(
                    kept.count(),
                    new.shader.instruction_count(),
                    "{driver}, {input}, step {step}"
                );
            }
            for (before, after) in same
                .filter_map(|change| change.old.zip(change.new))
                .filter(|(row, _)| row.value().is_some())
            {
                let before = old.printer().row(before).text;
                let after = new.printer().row(after).text;
                assert_eq!(
                    numbers.replace_all(&before, ""),
                    numbers.replace_all(&after, ""),
                    "{driver}, {input}, step {step}"
                );
                renumbered += usize::from(before != after);
            }
        }
        assert!(renumbered > 100, "{driver}, {input}: {renumbered}");
    }
}

#[test]
fn every_view_has_text_and_json() {
    let sandbox = traced(LAB, "undominated-use", "mixer.comp");
    let views: [(&[&str], &str, &str); 10] = [
        (&[], "c1    nir-validation compute shader main", "/items/0/status"),
        (&["c1"], "<- the failure", "/passes/1/growth"),
        (&["--nir"], "^^^^ used here", "/instructions/0/opcode"),
        (&["--diff", "--from=1", "--side-by-side"], " │ ", "/changes/0/edit"),
        (&["--value=%202"], "src0 %158 is 1 x 32 bits  expected 1 x int32", "/operands/0/mismatch"),
        (&["--history=%158"], "present at (start)", "/events/0/what"),
        (&["--graph"], "The path b5 → b7 → b8 → b9 → b11 → b12 avoids b6", "/bypass/0"),
        (&["--spirv"], "OpEntryPoint GLCompute", "/instructions/0/offset"),
        (&["--source"], "#version", "/lines/0"),
        (&["--stack"], "lvp_CreateComputePipelines", "/frames/0/function"),
    ];
    for_each_case(views, |(arguments, words, field)| {
        assert!(show(&sandbox, arguments).expect(0).stdout.contains(words), "{arguments:?}");
        let json = show(&sandbox, &[arguments, &["--json"]].concat()).expect(0).json();
        assert!(
            json["schema"] == 1 && json.pointer(field).is_some_and(|value| !value.is_null()),
            "{arguments:?}: {json:#}"
        );
    });
    let names = show(&sandbox, &["c1", "--all", "--filter=dce", "--json"]).json();
    assert_eq!(
        BTreeSet::from_iter(
            list(&names["passes"]).iter().map(|pass| pass["name"].as_str().unwrap())
        ),
        ["nir_opt_dce"].into()
    );
    assert!(show(&sandbox, &["c7"]).refusal().ends_with("there is no c7; the input has only c1"));
    assert!(show(&sandbox, &["--step=9999"]).refusal().contains("c1 has no step 9999"));
    assert!(show(&sandbox, &["--value=%9999"]).refusal().contains("no value %9999"));
    assert!(sandbox.words(&["tui", "trace.nscap"]).refusal().contains("needs a terminal"));
}

#[test]
fn a_shader_is_replayed_for_its_passes_and_a_failing_line_of_glsl_is_marked() {
    let sandbox = Sandbox::new();
    let passes = sandbox.nirscope(&[&"show", &"--driver", &LAB, &case("plain.comp"), &"c1"]);
    assert!(passes.expect(0).stdout.contains("nir_opt_dce"));

    sandbox.write("shader.comp", std::fs::read(case("mixer.comp")).unwrap());
    sandbox.run("glslangValidator", &[&"-g", &"-V", &"shader.comp"]).expect(0);
    let mut words = nirscope_spirv::words(&std::fs::read(sandbox.path("comp.spv")).unwrap());
    let xor = nirscope_spirv::Module::new(&words)
        .instructions
        .iter()
        .find(|each| each.name() == "OpBitwiseXor")
        .unwrap()
        .offset
        / 4;
    words[xor + 3] = words[xor + 1];
    sandbox.write("broken.spv", Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())));
    let source = sandbox.words(&["show", "--driver", LAB, "broken.spv", "--source"]).stdout;
    assert!(source.lines().any(|line| line.starts_with('✗') && line.contains('^')), "{source}");
}

#[test]
fn the_example_opens_with_no_driver_and_is_what_the_lab_gives() {
    let example = root().join("examples/bit-size.nscap");
    let mut sandbox = traced(LAB, "scalar-bit-size", "mixer.comp");
    let fresh = show(&sandbox, &["--diff"]).stdout;
    let empty = sandbox.path("nothing");
    sandbox.set("XDG_CACHE_HOME", &empty).set("VK_DRIVER_FILES", &empty);
    assert_eq!(sandbox.nirscope(&[&"show", &example, &"--diff"]).expect(0).stdout, fresh);
    assert!(!empty.exists());
}

//! Reducing failures, and exporting them.

use serde_json::Value;

use crate::support::*;

/// Reduces to `small.nscap`, which must fail as the input does.
fn reduce(sandbox: &Sandbox, input: &dyn AsRef<std::ffi::OsStr>, patience: &str) -> Value {
    let signature = |input| {
        sandbox.replay(LAB, &[&"--check", &"--timeout", &patience, input]).failure()["signature"]
            .take()
    };
    let reduced = sandbox
        .report("reduce", LAB, &[&"--timeout", &patience, &"-o", &"small.nscap", input])
        .expect(0)
        .json();
    assert_eq!(
        [&signature(&"small.nscap"), &reduced["failures"][0]["signature"]],
        [&signature(input); 2]
    );
    reduced
}

fn export(sandbox: &Sandbox, input: &dyn AsRef<std::ffi::OsStr>, output: &str) -> Finished {
    sandbox.nirscope(&[&"export", &"--driver", &LAB, input, &"-o", &output])
}

#[test]
fn a_fault_of_each_kind_reduces_to_a_valid_case_with_its_signature() {
    let mut kinds = std::collections::HashSet::new();
    assert_reducible(
        faults().into_iter().filter(|(_, fault)| kinds.insert(fault["kind"].to_string())),
    );
}

#[test]
#[ignore = "cargo xtask test --matrix"]
fn every_fault_reduces_to_a_valid_case_with_its_signature() {
    assert_reducible(faults().into_iter());
}

fn assert_reducible(faults: impl Iterator<Item = (String, toml::Value)>) {
    for_each_case(faults, |(name, fault)| {
        let name = name.as_str();
        let mut sandbox = Sandbox::new();
        let input = case(fault.get("input").and_then(toml::Value::as_str).unwrap_or("mixer.comp"));
        let reduced = reduce(sandbox.set("LAB_FAULT", name), &input, patience(name));
        let [before, after] = ["instructions_before", "instructions_after"]
            .map(|field| reduced[field].as_u64().unwrap());
        assert!(
            after < before && (after <= 70 || 3 * after <= before),
            "{name}: from {before} to {after}"
        );
        export(&sandbox, &"small.nscap", "small.spv").expect(0);
        sandbox.run("spirv-val", &[&"small.spv"]).expect(0);
        let check =
            if fault["kind"].as_str() == Some("mismatch") { "--check" } else { "--keep-going" };
        sandbox.set("LAB_FAULT", "").replay(LAB, &[&check, &"small.nscap"]).expect(0);
    });
}

#[test]
fn types_shrink_with_the_code() {
    let mut sandbox = Sandbox::new();
    let reduced = reduce(sandbox.set("LAB_FAULT", "undominated-use"), &case("mixer.comp"), "60");
    export(&sandbox, &"small.nscap", "small.spv").expect(0);
    let assembly = sandbox.run("spirv-dis", &[&"small.spv"]).stdout;
    assert!(
        reduced["instructions_after"].as_u64() <= Some(34) && !assembly.contains("Array"),
        "{assembly}"
    );
}

#[test]
fn ffmpegs_real_failure_is_reduced() {
    let sandbox = Sandbox::new();
    let ffmpeg = ffmpeg("ffmpeg", "opencl", "sobel_opencl");
    sandbox.words(&Vec::from_iter(
        ["capture", "-o", "a.nscap", "--driver", LAB, "--"].into_iter().chain(ffmpeg.split(' ')),
    ));
    let reduced = reduce(&sandbox, &"a.nscap", "60");
    assert!(
        reduced["instructions_after"].as_u64() < Some(80)
            && reduced["instructions_before"].as_u64() > Some(800),
        "{reduced:#}"
    );
}

#[test]
fn an_invalid_module_keeps_its_own_error() {
    for entry in std::fs::read_dir(case("invalid")).unwrap() {
        let (sandbox, input) = (Sandbox::new(), entry.unwrap().path());
        let words = |failure: &Value| {
            failure["summary"]
                .as_str()
                .unwrap()
                .split(' ')
                .filter(|word| word.chars().all(char::is_alphabetic))
                .collect::<String>()
        };
        assert_eq!(
            words(&reduce(&sandbox, &input, "60")["failures"][0]),
            words(&sandbox.replay(LAB, &[&input]).failure())
        );
    }
}

#[test]
fn a_capture_is_cut_down_to_one_dispatch_with_the_right_values() {
    let mut sandbox = Sandbox::new();
    let program = sandbox.build_c("tests/apps/dispatches.c", "-lvulkan");
    let module = sandbox.spirv("bindings.comp");
    sandbox
        .set("LAB_FAULT", "select-swapped")
        .nirscope(&[&"capture", &"-o", &"a.nscap", &"--driver", &LAB, &program, &module])
        .expect(0);
    reduce(&sandbox, &"a.nscap", "60");
    assert_eq!(outcomes(&sandbox.replay(LAB, &[&"small.nscap"]).expect(1).json()), ["failed"]);
    assert_eq!(
        outcomes(&sandbox.set("LAB_FAULT", "").replay(NEWEST, &[&"small.nscap"]).expect(0).json()),
        ["identical"]
    );

    // On a clean driver the recording differs, and nothing says which is right.
    assert!(export(&sandbox, &"a.nscap", "b.nscap").refusal().contains("--against"));
    assert!(
        sandbox
            .nirscope(&[&"reduce", &"--driver", &LAB, &"a.nscap", &"-o", &"b.nscap"])
            .refusal()
            .contains("--against")
    );
    assert!(
        sandbox
            .nirscope(&[&"reduce", &"--driver", &LAB, &case("plain.comp"), &"-o", &"b.nscap"])
            .refusal()
            .contains("no failure")
    );
    assert!(
        sandbox
            .nirscope(&[&"reduce", &"a.nscap", &"-o", &"a.nscap"])
            .refusal()
            .contains("would overwrite the input")
    );
    assert!(!sandbox.path("b.nscap").exists());
}

#[test]
fn an_interruption_keeps_the_best_so_far() {
    let mut sandbox = Sandbox::new();
    let mut command =
        sandbox.set("LAB_FAULT", "endless-pass").command(env!("CARGO_BIN_EXE_nirscope"));
    command
        .args(["reduce", "--json", "--timeout=2", "--driver", LAB, "-o", "small.spv"])
        .arg(case("mixer.comp"));
    let child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let size = || sandbox.path("small.spv").metadata().map(|file| file.len());
    for _ in (0..6000).take_while(|_| size().map_or(true, |size| size > 4000)) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    sandbox.run("kill", &[&"-INT", &child.id().to_string()]).expect(0);
    let reduced: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert!(reduced["interrupted"] == true && size().unwrap() <= 4000, "{reduced:#}");
    assert_eq!(
        sandbox.replay(LAB, &[&"--timeout=2", &"small.spv"]).failure()["signature"],
        reduced["failures"][0]["signature"]
    );
}

#[test]
fn an_exported_amber_script_fails_only_on_the_faulty_driver() {
    for (fault, input) in [
        ("unroll-short", "mixer.comp"),
        ("member-misplaced", "evaluated/calls.comp"),
        ("undominated-use", "mixer.comp"),
    ] {
        let mut sandbox = Sandbox::new();
        export(sandbox.set("LAB_FAULT", fault), &case(input), "test.amber").expect(0);
        sandbox.replay(LAB, &[&"test.amber"]).expect(1);
        sandbox.set("LAB_FAULT", "").replay(LAB, &[&"test.amber"]).expect(0);
    }
    assert!(
        export(&Sandbox::new(), &case("evaluated/images.comp"), "test.amber")
            .refusal()
            .contains("cannot hold images")
    );
}

#[test]
fn an_exported_archive_holds_the_pipeline() {
    let mut sandbox = Sandbox::new();
    let program = sandbox.build_c("tests/apps/dispatches.c", "-lvulkan");
    let module = sandbox.spirv("bindings.comp");
    sandbox
        .nirscope(&[&"capture", &"-o", &"a.nscap", &"--driver", &LAB, &program, &module])
        .expect(0);
    export(&sandbox, &"a.nscap", "a.foz").expect(0);
    let pipeline = |file: &str| match nirscope_interop::open(&sandbox.path(file))
        .unwrap()
        .items
        .remove(0)
        .compile()
        .unwrap()
    {
        nirscope_format::Compile::Pipeline(pipeline) => (pipeline.stages, pipeline.layout),
        other => panic!("{other:?}"),
    };
    assert_eq!(pipeline("a.foz"), pipeline("a.nscap"));
    export(&sandbox, &case("mixer.comp"), "b.foz").expect(0);
    assert_eq!(
        sandbox.set("LAB_FAULT", "undominated-use").replay(LAB, &[&"b.foz"]).failure()["stage"],
        "nir_opt_remove_phis"
    );
}

#[test]
fn strings_from_the_input_stay_text() {
    let mut sandbox = Sandbox::new();
    let assembly = sandbox.run("spirv-dis", &[&sandbox.spirv("mixer.comp")]).stdout;
    sandbox.write(
        "hostile.spvasm",
        assembly.replace(r#""late""#, "\"x\nEND\nRUN other 1 1 1\n````\n# <b>\x1b[2J\""),
    );
    sandbox.set("LAB_FAULT", "undominated-use");
    export(&sandbox, &"hostile.spvasm", "test.amber").expect(0);
    assert_eq!(sandbox.replay(LAB, &[&"test.amber"]).failure()["stage"], "nir_opt_remove_phis");
    sandbox.report("reduce", LAB, &[&"hostile.spvasm", &"-o", &"small.md"]).expect(0);
    sandbox.write(
        "hostile.cl",
        "kernel void k(global int *out) {\n  out[0] = missing; // ````\x1b[2J\n}\n",
    );
    export(sandbox.set("LAB_FAULT", ""), &"hostile.cl", "report.md").expect(0);
    let [small, report] =
        ["small.md", "report.md"].map(|file| std::fs::read_to_string(sandbox.path(file)).unwrap());
    assert!(
        ["dominat", "llvmpipe 25.0.7", "#!amber", "nirscope replay case.amber"]
            .iter()
            .all(|part| small.contains(part)),
        "{small}"
    );
    assert!(report.contains("\n`````\n/*!") && !report.contains('\x1b'), "{report}");
}

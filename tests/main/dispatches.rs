//! Dispatches, recorded and run again.
//!
//! `TEST_DRIVER` names the driver that the tests of `on_the_device` hold against the lab's.

mod live;
mod validity;

use serde_json::{Value, json};

use crate::support::*;

/// A command that makes eight dispatches, and then as many more as it is told.
fn vulkan(sandbox: &Sandbox) -> [String; 2] {
    [sandbox.build_c("tests/apps/dispatches.c", "-lvulkan"), sandbox.spirv("bindings.comp")]
        .map(|path| path.to_str().unwrap().into())
}

fn opencl(sandbox: &Sandbox) -> String {
    sandbox.build_c("tests/apps/launches.c", "-lOpenCL").to_str().unwrap().into()
}

fn capture(sandbox: &Sandbox, driver: &str, options: &[&str], command: &[&str]) -> Finished {
    sandbox.words(
        &[&["capture", "--driver", driver, "-o", "a.nscap"], options, &["--"], command].concat(),
    )
}

fn kept(sandbox: &Sandbox) -> Vec<String> {
    let rows = sandbox.words(&["show", "a.nscap", "--dispatches", "--json"]).expect(0).json()
        ["dispatches"]
        .take();
    rows.as_array()
        .unwrap()
        .iter()
        .flat_map(|row| row["kept"].as_array().unwrap())
        .map(|name| name.as_str().unwrap().into())
        .collect()
}

mod on_the_device {
    use super::*;

    /// The application's output is unchanged, and its capture replays both here and there.
    fn assert_round_trip(sandbox: &Sandbox, drivers: [&str; 2], command: &[&str], count: usize) {
        for [own, other] in [drivers, [drivers[1], drivers[0]]] {
            let plain = capture(sandbox, own, &["--dispatches", "none"], command);
            assert_eq!(
                capture(sandbox, own, &["--dispatches", "all"], command).expect(0).stdout,
                plain.expect(0).stdout
            );
            for driver in [own, other] {
                assert_eq!(
                    outcomes(&sandbox.replay(driver, &[&"a.nscap"]).expect(0).json()),
                    vec!["identical"; count],
                    "{own} to {driver}"
                );
            }
        }
    }

    #[test]
    fn every_kind_of_vulkan_dispatch_replays() {
        let sandbox = Sandbox::new();
        let device = std::env::var("TEST_DRIVER").unwrap_or(NEWEST.into());
        let [program, module] = vulkan(&sandbox);
        assert_round_trip(&sandbox, [&device, LAB], &[&program, &module, "3"], 11);
    }

    #[test]
    fn staging_in_the_devices_own_memory_does_as_well() {
        let sandbox = Sandbox::new();
        let [program, module] = vulkan(&sandbox);
        let command = ["env", "-u", "NIRSCOPE_REFUGE", &program, &module, "3"];
        assert_round_trip(&sandbox, [NEWEST, LAB], &command, 11);
    }

    #[test]
    fn every_kind_of_opencl_argument_replays() {
        let sandbox = Sandbox::new();
        let device = std::env::var("TEST_DRIVER").unwrap_or(POCL.into());
        assert_round_trip(&sandbox, [&device, LAB], &[&opencl(&sandbox)], 2);
    }
}

#[test]
fn every_miscompile_is_caught_against_a_clean_capture_or_another_driver() {
    let mut sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    capture(&sandbox, LAB, &[], &[&program, &module]).expect(0);
    for (fault, _) in faults().iter().filter(|(_, fault)| {
        fault["kind"].as_str() == Some("mismatch") && fault.get("input").is_none()
    }) {
        sandbox.set("LAB_FAULT", fault);
        for reference in ["--keep-going", "--against=lab-26"] {
            let failure = sandbox.replay(LAB, &[&reference, &"a.nscap"]).failure();
            assert_eq!(
                (verdict(&failure), &failure["item"]),
                (["mismatch", "null", "unknown"], &json!("d1")),
                "{fault}"
            );
            assert_mentions(&pluck(&failure["findings"], "instruction"), &["set 0, binding 1"]);
            assert_eq!(failure["findings"][0]["values"][1], "uint32", "{fault}");
            assert_mentions(&failure["notes"], &["also d2"]);
        }
    }
}

#[test]
fn the_validation_layer_finds_nothing_in_recording_or_replay() {
    let mut sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    sandbox
        .set("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .set("VK_LOADER_DEBUG", "layer");
    let runs = [
        capture(&sandbox, STOCK, &["--dispatches", "all"], &[&program, &module, "2"]),
        sandbox.replay(STOCK, &[&"a.nscap"]),
    ];
    for output in runs.iter().map(|run| run.expect(0).stdout.clone() + &run.stderr) {
        assert!(
            output.contains("Inserted device layer \"VK_LAYER_KHRONOS_validation")
                && !output.contains("Validation Error"),
            "{output}"
        );
    }
}

#[test]
fn all_are_listed_and_the_chosen_ones_keep_their_data() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    for (choice, expected) in [
        ("none", &[][..]),
        ("d6-d7", &["d6", "d7"]),
        ("d5008", &["d5008"]),
        ("other", &[]),
        ("first", &["d1", "d2", "d3", "d4"]),
    ] {
        let run = capture(&sandbox, LAB, &["--dispatches", choice], &[&program, &module, "5000"]);
        assert!(run.expect(0).stderr.contains("5008 dispatch(es)"), "{}", run.stderr);
        assert_eq!(kept(&sandbox), expected, "{choice}");
        assert_eq!(
            outcomes(&sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json()),
            vec!["identical"; expected.len()],
            "{choice}"
        );
    }
    assert_eq!(
        sandbox.replay(LAB, &[&"--only=d2", &"a.nscap"]).expect(0).json()["redispatched"][0]["item"],
        "d2"
    );
    assert!(
        sandbox
            .words(&["replay", "--only=d9", "a.nscap"])
            .refusal()
            .ends_with("record it with --dispatches d9")
    );
}

#[test]
fn the_size_limit_ends_the_data_and_not_the_application() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    let run = capture(
        &sandbox,
        LAB,
        &["--dispatches=all", "--size-limit=40kB"],
        &[&program, &module, "200"],
    );
    assert!(run.expect(0).stderr.contains("--size-limit"), "{}", run.stderr);
    assert!(
        sandbox.path("a.nscap").metadata().unwrap().len() < 42_000 && !kept(&sandbox).is_empty()
    );
    assert_mentions(
        &pluck(&sandbox.replay(LAB, &[&"a.nscap"]).expect(125).json()["skipped"], "reason"),
        &["--size-limit"],
    );
}

#[test]
fn a_vulkan_dispatch_that_crashes_is_kept() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    for verb in ["capture", "run", "capture", "capture"] {
        let options = [verb, "--driver", LAB, "--dispatches=all", "-o", "a.nscap"];
        let run = sandbox.words(&[&options[..], &[&program, &module, "1", "crash"]].concat());
        // `capture` dies of the application's signal.
        assert_eq!(run.code, (verb == "run").then_some(1));
        let replayed = sandbox.replay(LAB, &[&"a.nscap"]);
        let (failure, report) = (replayed.failure(), replayed.json());
        assert_eq!((&failure["kind"], &failure["item"]), (&json!("crash"), &json!("d9")));
        assert_eq!(outcomes(&report)[..8], ["identical"; 8]);
        assert_eq!(report["incomplete"], json!([]));
    }
}

#[test]
fn a_dispatch_that_crashes_past_the_size_limit_is_named() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    // Whether the application's own thread gets to it first is a race.
    for _ in 0..4 {
        let options = ["capture", "--driver", LAB, "--dispatches=d9", "--size-limit=1kB"];
        let application = ["-o", "a.nscap", &program, &module, "1", "crash"];
        assert_ne!(sandbox.words(&[&options[..], &application].concat()).code, Some(0));
        assert_mentions(
            &pluck(&sandbox.replay(LAB, &[&"a.nscap"]).expect(125).json()["skipped"], "reason"),
            &["--size-limit"],
        );
    }
}

#[test]
fn what_an_application_did_not_live_to_write_is_written_for_it() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    capture(&sandbox, LAB, &["--dispatches=all"], &[&program, &module, "300", "vanish"]);
    let report = sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json();
    assert_eq!(outcomes(&report), vec!["identical"; 308]);
}

#[test]
fn of_the_runs_of_one_dispatch_in_a_submission_the_last_is_kept() {
    let sandbox = Sandbox::new();
    let [program, module] = vulkan(&sandbox);
    capture(&sandbox, LAB, &["--dispatches=all"], &[&program, &module, "2", "overlap"]).expect(0);
    let report = sandbox.replay(LAB, &[&"a.nscap"]).expect(125).json();
    assert_eq!(outcomes(&report)[8..], [&["skipped"; 2][..], &["identical"; 4]].concat());
    assert_eq!(pluck(&report["skipped"], "item"), json!(["d9", "d10"]));
    assert_mentions(&pluck(&report["skipped"], "reason"), &["it ran again"]);
}

#[test]
fn a_launch_that_crashes_is_kept_and_is_not_blamed_on_the_compiler() {
    let sandbox = Sandbox::new();
    assert_eq!(
        capture(&sandbox, LAB, &[], &[&opencl(&sandbox), "crash"]).code.filter(|&code| code < 128),
        None
    );
    let failure = sandbox.replay(LAB, &[&"a.nscap"]).failure();
    assert_eq!((verdict(&failure), &failure["item"]), (["crash", "null", "unknown"], &json!("d3")));
}

fn piglit(sandbox: &Sandbox, config: &str, test: &str, kernel: &str) -> Finished {
    let text = format!(
        "/*!\n[config]\n{config}\n[test]\nkernel_name: k # the only one\n{test}\n!*/\n{kernel}\n"
    );
    sandbox.replay(LAB, &[&sandbox.write("test.cl", text.replace('\n', "\r\n"))])
}

#[test]
fn piglit_tests_are_held_to_their_own_values() {
    let sandbox = Sandbox::new();
    let halve = "kernel void k(global float3 *out, float3 in) { *out = in / 2; }";
    let run = |config: &str, out: &str| {
        piglit(
            &sandbox,
            config,
            &format!("arg_in: 1 float3 2 4 0x1p3\narg_out: 0 buffer float3[1] \\\n {out}"),
            halve,
        )
    };
    assert_eq!(outcomes(&run("", "1 2 4").expect(0).json()), ["identical"]);
    assert_eq!(outcomes(&run("", "1 2 0x1.000004p2 tolerance 2 ulp").expect(0).json()), ["close"]);
    let finding = run("", "1 2 0x1.000006p2 tolerance 2 ulp").failure()["findings"][0].take();
    assert_eq!(
        [&finding["values"], &finding["actual"], &finding["instruction"]],
        [&json!(["[0][2]", "float32"]), &json!("4.0"), &json!("argument 0 (out)")]
    );
    run("expect_test_fail: true", "1 2 5").expect(0);
    run("expect_test_fail: true", "1 2 4").expect(1);
    run("expect_build_fail: true", "1 2 4").expect(1);
    assert_mentions(
        &pluck(
            &run("require_device_extensions: cl_none", "1 2 4").expect(125).json()["skipped"],
            "reason",
        ),
        &["cl_none"],
    );
    assert!(run("", "1 2").refusal().ends_with("line 7: expected 3 value(s), not 2"));
    sandbox
        .replay(
            LAB,
            &[&sandbox
                .write("broken.cl", "/*!\n[config]\nexpect_build_fail: true\n!*/\nkernel k(")],
        )
        .expect(0);
}

#[test]
fn a_result_that_varies_is_unstable_and_no_failure() {
    // The processors take their turns in another order each time.
    let kernel = "kernel void k(global uint *out) { for (int i = 0; i < 3000; i++) \
                  out[get_global_id(0)] = atomic_inc(out + 256); }";
    let report = piglit(
        &Sandbox::new(),
        "",
        "global_size: 256\nlocal_size: 1\narg_out: 0 buffer uint[257] repeat 1",
        kernel,
    );
    assert_eq!(outcomes(&report.expect(125).json()), ["unstable"]);
}

#[test]
fn a_result_that_depends_on_an_address_is_unstable_and_not_the_drivers_fault() {
    let sandbox = Sandbox::new();
    let changed = |file, edits: &[(&str, &str)], name| {
        let text = std::fs::read_to_string(root().join("tests").join(file)).unwrap();
        sandbox.write(name, edits.iter().fold(text, |text, (from, to)| text.replace(from, to)))
    };
    let extension = "reference : require\n#extension GL_EXT_buffer_reference_uvec2 : require";
    let edits = [("reference : require", extension), ("+= value", "+= uvec2(addressed).x")];
    let (shader, [program, module]) =
        (changed("cases/bindings.comp", &edits, "a.comp"), vulkan(&sandbox));
    sandbox
        .run("glslangValidator", &[&"--target-env", &"vulkan1.2", &shader, &"-o", &module])
        .expect(0);
    let source = changed("apps/launches.c", &[("+= 7", "+= (int)links[0]")], "own.c");
    let launches = sandbox.build_c(source.to_str().unwrap(), "-lOpenCL");

    for (command, expected) in [
        (&[&*program, &module][..], &["unstable"; 4][..]),
        (&[launches.to_str().unwrap()], &["identical", "unstable"]),
    ] {
        capture(&sandbox, LAB, &[], command).expect(0);
        for option in ["--keep-going", "--check"] {
            let report = sandbox.replay(LAB, &[&option, &"a.nscap"]).expect(125).json();
            assert_eq!(outcomes(&report), expected);
            assert_mentions(&pluck(&report["skipped"], "reason"), &["depends on an address"]);
        }
    }
}

#[test]
fn a_back_ends_assertion_names_the_pass_that_made_the_instruction() {
    let mut sandbox = Sandbox::new();
    let kernel = sandbox.write(
        "wide.cl",
        "kernel void narrow(global double16 *wide, global half *narrow) { vstore_half16(wide[1], \
         1, narrow); }",
    );
    let failure = sandbox.set("RUSTICL_FEATURES", "fp64").replay(LAB, &[&kernel]).failure();
    assert_eq!(verdict(&failure), ["assertion", "backend", "driver"]);
    assert_mentions(&failure["notes"], &["the instruction was created by", "nir_lower_fp16_casts"]);
}

const SCRIPT: &str = "#!amber
SHADER compute scale GLSL
#version 450
layout(constant_id = 1) const float factor = 1;
layout(binding = 0) buffer Data { uint runs; float values[]; };
void main() { values[1] *= factor; runs++; }
END
BUFFER data DATA_TYPE float DATA 0 5
  1.5 END
PIPELINE compute double
  ATTACH scale SPECIALIZE 1 AS float 2
  BIND BUFFER data AS storage DESCRIPTOR_SET 0 BINDING 0
END
PIPELINE compute triple
  ATTACH scale SPECIALIZE 1 AS float 3
  BIND BUFFER data AS storage DESCRIPTOR_SET 0 BINDING 0
END
REPEAT 2
  RUN double 1 1 1
  RUN triple 1 1 1
END
EXPECT data IDX 4 EQ 5 54
";

#[test]
fn an_amber_script_carries_its_buffers_from_run_to_run() {
    let sandbox = Sandbox::new();
    let run = |from, to| sandbox.replay(LAB, &[&sandbox.write("script", SCRIPT.replace(from, to))]);
    assert_eq!(outcomes(&run("", "").expect(0).json()), ["ran", "ran", "ran", "identical"]);
    assert_eq!(
        outcomes(
            &sandbox.replay(LAB, &[&"--against=lab-26", &"--only=d4", &"script"]).expect(0).json()
        ),
        ["identical"]
    );
    let failure = run("54", "55").failure();
    let finding = &failure["findings"][0];
    assert_eq!(
        json!([failure["item"], finding["values"], finding["actual"], finding["expected"]]),
        json!(["d4", ["values[1]", "float32"], "54.0", "55.0"])
    );
    assert_mentions(
        &pluck(
            &run("REPEAT", "DEVICE_FEATURE sparseResidency16Samples\nREPEAT").expect(125).json()["skipped"],
            "reason",
        ),
        &["sparseResidency16Samples"],
    );
    assert!(
        run("RUN triple", "CLEAR triple").refusal().contains("line 20: CLEAR is not supported")
    );
    for end in (8..SCRIPT.len()).step_by(61) {
        let cut = sandbox.replay(STOCK, &[&sandbox.write("cut.amber", &SCRIPT[..end])]);
        assert!(matches!(cut.code, Some(0 | 2 | 125)), "{end}: {}", cut.stderr);
    }
}

#[test]
fn floats_may_differ_by_the_tolerance() {
    let sandbox = Sandbox::new();
    let run = |tolerance: &str| -> Value {
        let test = "/*!\n\
                    [config]\n\
                    [test]\n\
                    kernel_name: k\n\
                    global_size: 256\n\
                    arg_out: 0 buffer float[256] repeat 0\n\
                    !*/\n\
                    kernel void k(global float *out) { out[get_global_id(0)] = tan(0.1f * get_global_id(0)); }";
        sandbox
            .replay(LAB, &[&"--against", &POCL, &tolerance, &sandbox.write("tan.cl", test)])
            .json()
    };
    assert_eq!(
        [outcomes(&run("--keep-going")), outcomes(&run("--tolerance=0"))],
        [["close"], ["failed"]]
    );
}

//! Real and planted failures, and what we say of them.

use crate::support::*;

/// The text that a user reads, without the count of snapshots, which any change of hooks moves.
fn text(sandbox: &Sandbox, input: &str) -> String {
    std::fs::copy(case(input), sandbox.path("input")).unwrap();
    let finished = sandbox.nirscope(&[&"replay", &"--driver", &LAB, &"input"]);
    finished.expect(1).stdout.split("\nresult:").next().unwrap().into()
}

#[test]
fn every_planted_fault_gets_its_kind_and_stage() {
    let faults = faults();
    for_each_case(
        faults.iter().filter(|(_, fault)| fault["kind"].as_str() != Some("mismatch")),
        |(name, fault)| {
            let field = |name: &str| fault.get(name).and_then(toml::Value::as_str);
            let timeout = patience(name);
            let input = case(field("input").unwrap_or("mixer.comp"));
            let failure = Sandbox::new()
                .set("LAB_FAULT", name)
                .replay(LAB, &[&"--timeout", &timeout, &input])
                .failure();

            assert_eq!(
                verdict(&failure),
                [field("kind").unwrap(), field("where").unwrap_or("null"), "driver"],
                "{name}: {failure:#}"
            );
            let finding = &failure["findings"][0];
            if let Some(rule) = field("rule") {
                assert_eq!(finding["rule"], rule, "{name}: {failure:#}");
            }
            if failure["kind"] == "nir-validation"
                && !matches!(field("rule"), Some("metadata" | "corrupt-memory"))
            {
                assert_mentions(
                    &finding["instruction"],
                    &[finding["values"][0].as_str().expect(name)],
                );
            }
            assert!(
                !failure["signature"].as_str().unwrap().contains(['%', ':', '+']),
                "{name}: {failure:#}"
            );
        },
    );
}

#[test]
fn diagnoses_read_as_they_should() {
    for_each_case(
        [
            "undominated-use",
            "if-vector-condition",
            "scalar-bit-size",
            "unvalidated-pass",
            "needless-components",
        ],
        |fault| {
            insta::assert_snapshot!(
                fault,
                text(Sandbox::new().set("LAB_FAULT", fault), "mixer.comp")
            );
        },
    );
    insta::assert_snapshot!(
        "rotate-width",
        text(Sandbox::new().set("LAB_FAULT", "rotate-width"), "rotate-char.cl")
    );
    insta::assert_snapshot!(
        "half-image-read",
        text(Sandbox::new().set("RUSTICL_FEATURES", "fp16"), "half-image-read.cl")
    );
    insta::assert_snapshot!("stale-metadata", text(&Sandbox::new(), "stale-metadata.cl"));
    insta::assert_snapshot!("store-type", text(&Sandbox::new(), "invalid/store-type.spvasm"));
}

#[test]
fn a_type_mismatch_has_both_types() {
    let failure = Sandbox::new()
        .set("RUSTICL_FEATURES", "fp16")
        .replay(LAB, &[&case("half-image-read.cl")])
        .failure();
    assert_eq!(verdict(&failure), ["spirv-parse", "spirv_to_nir", "driver"]);
    assert_eq!(
        [&failure["findings"][0]["expected"], &failure["findings"][0]["actual"]],
        ["4 x 16 bits", "4 x 32 bits"]
    );
    assert_eq!(failure["spirv"]["verdict"], "valid");
    assert_mentions(&failure["spirv"]["instruction"], &["OpImageSampleExplicitLod %v4half"]);
}

#[test]
fn invalid_modules_are_the_inputs_fault_on_any_driver() {
    let cases = [
        ("bitcast-width", "%cast = OpBitcast %float %wide"),
        ("exp-double", "%e = OpExtInst %double %glsl Exp %wide"),
        ("no-merge", "OpBranchConditional %c %yes %no"),
        ("store-type", "OpStore %level %n"),
        ("undefined-id", "%sum = OpIAdd %uint %n %missing"),
    ];
    for (driver, level) in [(LAB, "asserts"), (NEWEST, "asserts"), (STOCK, "plain")] {
        for_each_case(cases, |(name, instruction)| {
            let finished =
                Sandbox::new().replay(driver, &[&case(&format!("invalid/{name}.spvasm"))]);
            let failure = finished.failure();
            assert_eq!(verdict(&failure), ["spirv-invalid", "null", "input"], "{name} on {driver}");
            assert_eq!(failure["findings"][0]["instruction"], instruction);
            assert_eq!(finished.json()["driver"]["level"], level);
            if driver != NEWEST {
                assert_eq!(
                    failure["symptom"].is_null(),
                    (driver, name) == (STOCK, "exp-double"),
                    "{name} on {driver}"
                );
            }
        });
    }
}

#[test]
fn our_verifier_stands_in_for_mesas() {
    let mut sandbox = Sandbox::new();
    sandbox.set("NIR_DEBUG", "novalidate").set("LAB_FAULT", "undominated-use");
    let failure = sandbox.replay(LAB, &[&case("mixer.comp")]).failure();
    assert_eq!(failure["signature"], "nir-validation/nir_opt_remove_phis/dominance");
}

#[test]
fn a_failure_in_the_drivers_own_shader_is_not_the_inputs() {
    let failure = Sandbox::new()
        .set("LAB_FAULT", "null-operand")
        .replay(LAB, &[&case("plain.comp")])
        .failure();
    assert!(failure["item"].is_null());
    assert_mentions(&failure["subject"], &["the driver's own"]);
    assert_eq!(failure["findings"][0]["rule"], "in-hand");
}

#[test]
fn a_mistake_in_opencl_source_is_shown_on_its_line() {
    let sandbox = Sandbox::new();
    let source =
        sandbox.write("typo.cl", "kernel void k(global int *out) {\n  out[0] = missing;\n}\n");
    for driver in [LAB, "/etc/OpenCL/vendors/pocl.icd"] {
        let failure = sandbox.replay(driver, &[&source]).failure();
        assert_eq!(verdict(&failure), ["api-error", "frontend", "input"]);
        assert_eq!(failure["findings"][0]["instruction"], "out[0] = missing;");
    }
}

#[test]
fn what_the_device_lacks_is_a_skip_and_not_a_fault() {
    let report = Sandbox::new().replay(LAB, &[&case("half-image-read.cl")]).expect(125).json();
    assert_mentions(&report["skipped"][0]["reason"], &["cl_khr_fp16", "RUSTICL_FEATURES=fp16"]);

    let sandbox = Sandbox::new();
    let valid = std::fs::read_to_string(case("invalid/store-type.spvasm"))
        .unwrap()
        .replace("OpStore %level", "OpStore %count");
    let demanding = valid.replace(
        "OpCapability Shader",
        "OpCapability Shader\n\
         OpCapability ShaderSMBuiltinsNV\n\
         OpExtension \"SPV_NV_shader_sm_builtins\"",
    );
    sandbox.replay(LAB, &[&sandbox.write("valid.spvasm", valid)]).expect(0);
    let report =
        sandbox.replay(LAB, &[&sandbox.write("demanding.spvasm", demanding)]).expect(125).json();
    assert_mentions(&report["skipped"][0]["reason"], &["ShaderSMBuiltinsNV"]);
}

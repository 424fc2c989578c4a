//! `replay`'s options, and traces.

use serde_json::json;

use crate::support::*;

#[test]
fn a_replay_stops_at_the_first_failure_unless_told_to_keep_going() {
    let mut sandbox = Sandbox::new();
    let (plain, mixer) = (sandbox.spirv("plain.comp"), sandbox.spirv("mixer.comp"));
    sandbox.set("LAB_FAULT", "wild-operand");
    for jobs in ["--jobs=1", "--jobs=3"] {
        let replay = |option: &str| {
            let report = sandbox
                .replay(LAB, &[&jobs, &option, &plain, &mixer, &plain, &plain, &mixer, &plain])
                .expect(1)
                .json();
            json!([
                report["compiled"],
                Vec::from_iter(
                    report["failures"].as_array().unwrap().iter().map(|failure| &failure["item"])
                )
            ])
        };
        assert_eq!(replay("--verbose"), json!([1, ["c2"]]));
        assert_eq!(replay("--keep-going"), json!([4, ["c2", "c5"]]));
        assert_eq!(replay("--only=c4,c5"), json!([1, ["c5"]]));
    }
    assert!(sandbox.replay(LAB, &[&"--only=c2", &plain]).refusal().contains("no c2"));
}

#[test]
fn a_driver_stop_comes_before_a_module_that_was_put_up_with() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", "wide-swizzle");
    let report = sandbox
        .replay(LAB, &[&"--backend=never", &case("invalid/exp-double.spvasm"), &case("mixer.comp")])
        .expect(1)
        .json();
    assert_eq!([&report["failures"][0]["item"], &report["failures"][1]["item"]], ["c2", "c1"]);
}

#[test]
fn what_was_not_checked_is_said() {
    let sandbox = Sandbox::new();
    let stages = |driver: &str, option: &str| {
        let report = sandbox.replay(driver, &[&option, &case("plain.comp")]).expect(0).json();
        json!(Vec::from_iter(
            report["unchecked"].as_array().unwrap().iter().map(|each| &each["stage"])
        ))
    };
    assert_eq!(stages(LAB, "--backend=auto"), json!([]));
    assert_eq!(stages(LAB, "--backend=never"), json!(["backend"]));
    assert_eq!(stages(STOCK, "--backend=auto"), json!(["passes"]));

    let report =
        sandbox.replay(NEWEST, &[&case("plain.comp"), &case("variety.cl")]).expect(125).json();
    assert_mentions(&report["skipped"][0]["reason"], &["no OpenCL device"]);
    assert_eq!(report["driver"]["level"], "asserts");
}

#[test]
fn a_replay_is_valid_vulkan() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .set("VK_LOADER_DEBUG", "layer");
    let finished = sandbox.replay(STOCK, &[&"--backend=never", &case("variety.comp")]);
    assert!(finished.expect(0).stderr.contains("VK_LAYER_KHRONOS_validation"));
    // Debian's layer is older than some of the structures that the driver offers.
    let is_news = |line: &&str| {
        line.contains("Validation Error") && !line.contains("unknown VkStructureType")
    };
    assert_eq!(Vec::from_iter(finished.stderr.lines().filter(is_news)), [""; 0]);
}

#[test]
fn a_trace_holds_the_passes_and_the_report_and_needs_no_driver() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", "scalar-bit-size");
    let failure = sandbox.replay(LAB, &[&"--trace=trace.nscap", &case("mixer.comp")]).failure();
    assert_eq!(sandbox.replay(LAB, &[&"trace.nscap"]).failure()["signature"], failure["signature"]);
    assert!(
        sandbox
            .replay(LAB, &[&"--trace=trace.nscap", &"./trace.nscap"])
            .refusal()
            .contains("overwrite")
    );

    let no_cache = sandbox.path("none");
    sandbox.set("XDG_CACHE_HOME", no_cache);
    assert!(
        sandbox
            .nirscope(&[&"show", &"trace.nscap"])
            .expect(0)
            .stdout
            .contains(failure["summary"].as_str().unwrap())
    );
    let passes = sandbox.nirscope(&[&"show", &"trace.nscap", &"c1"]);
    let last: Vec<&str> =
        passes.expect(0).stdout.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last[1], "nir_lower_alu_to_scalar");
    let nir = sandbox.nirscope(&[&"show", &"trace.nscap", &"c1", &"--step", &last[0]]);
    assert!(nir.expect(0).stdout.contains(failure["findings"][0]["instruction"].as_str().unwrap()));
}

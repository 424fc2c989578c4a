//! Drivers as users have them: releases with their debug info elsewhere, stripped ones, and those
//! for absent GPUs.

use std::path::PathBuf;

use nirscope_format::{Compile, Structure};
use serde_json::Value;

use crate::support::*;

const RELEASE: &str = "lab-release";
const SPLIT: &str = "./libvulkan_lvp.so";

/// The release driver, stripped, after a script has put `whole.debug` somewhere.
fn split(placing: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let cache = sandbox.path("cache");
    let whole = &nirscope_hw::Driver::find(RELEASE).unwrap().vulkan[0];
    let script = format!(
        "objcopy --only-keep-debug \"$0\" whole.debug && strip -o {SPLIT} \"$0\" && {placing}"
    );
    sandbox
        .set("XDG_CACHE_HOME", cache)
        .set("DEBUGINFOD_URLS", "")
        .run("sh", &[&"-c", &script, whole])
        .expect(0);
    sandbox
}

fn assert_sees_passes(sandbox: &mut Sandbox) {
    let mixer = case("mixer.comp");
    for (fault, pass, rule) in [
        ("undominated-use", "nir_opt_remove_phis", "dominance"),
        ("scalar-bit-size", "nir_lower_alu_to_scalar", "bit-size"),
        ("if-vector-condition", "nir_opt_if", "if-condition"),
    ] {
        let report = sandbox.set("LAB_FAULT", fault).replay(SPLIT, &[&mixer]);
        let failure = report.failure();
        assert_eq!(
            [&report.json()["driver"]["level"], &failure["signature"]],
            ["symbols", &format!("nir-validation/{pass}/{rule}")]
        );
        let mut asserting = Sandbox::new();
        assert_eq!(
            failure["findings"][0]["values"],
            asserting.set("LAB_FAULT", fault).replay(LAB, &[&mixer]).failure()["findings"][0]["values"]
        );
    }
    assert_eq!(
        sandbox.set("LAB_FAULT", "select-swapped").bisect(SPLIT, &[&mixer]).failure()["signature"],
        "mismatch/nir_opt_peephole_select"
    );
    let clean = sandbox
        .set("LAB_FAULT", "")
        .replay(SPLIT, &[&mixer, &case("evaluated/calls.comp"), &case("stages")])
        .expect(0)
        .json();
    assert!(
        clean["snapshots"].as_u64() > Some(200) && clean["unchecked"] == serde_json::json!([]),
        "{clean:#}"
    );
    assert_mentions(&clean["notes"], &["inlined out of sight"]);
    let passes = sandbox.nirscope(&[&"show", &"--driver", &SPLIT, &mixer, &"c1", &"--all"]).stdout;
    assert_mentions(&passes.into(), &["nir_convert_from_ssa"]);
}

#[test]
#[ignore = "cargo xtask test --matrix; it needs the release build of Mesa"]
fn a_release_with_a_debug_link_gets_our_verifier() {
    assert_sees_passes(&mut split(&format!(
        "mkdir .debug && mv whole.debug .debug && objcopy --add-gnu-debuglink=.debug/whole.debug \
         {SPLIT}"
    )));
}

#[test]
#[ignore = "cargo xtask test --matrix; it needs the release build of Mesa"]
fn a_release_reports_stale_metadata_that_lasts() {
    let mut sandbox = Sandbox::new();
    let report =
        sandbox.set("LAB_FAULT", "stale-dominator").replay(RELEASE, &[&case("mixer.comp")]);
    let expected = sandbox.replay(LAB, &[&case("mixer.comp")]).failure();
    assert_eq!(report.json()["driver"]["level"], "symbols");
    assert_eq!(report.failure()["signature"], expected["signature"]);
}

#[test]
#[ignore = "cargo xtask test --matrix; it needs the release build of Mesa"]
fn so_does_one_whose_debug_info_a_server_has_after_dwz_and_compression() {
    let mut sandbox = split(
        "mkdir served && cp whole.debug twin.debug && dwz -m served/common.debug -M \
         /nowhere/common.debug whole.debug twin.debug && objcopy --compress-debug-sections \
         whole.debug served/whole.debug",
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = sandbox.command("timeout");
    let mut server = server
        .args(["200", "debuginfod", "-d", ":memory:", "-F", "-p", &port.to_string(), "served"])
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    sandbox.set("DEBUGINFOD_URLS", format!("http://127.0.0.1:{port}"));
    // A client remembers a refusal, so each try has a cache of its own.
    let ready = "for try in $(seq 300); do export DEBUGINFOD_CACHE_PATH=$PWD/try$try; \
                 debuginfod-find debuginfo served/common.debug && debuginfod-find debuginfo \
                 served/whole.debug && exit; sleep .1; done; false";
    sandbox.run("sh", &[&"-c", &ready]).expect(0);
    assert_sees_passes(&mut sandbox);
    sandbox.run("kill", &[&server.id().to_string()]);
    server.wait().unwrap();
}

#[test]
#[ignore = "cargo xtask test --matrix; it needs the release build of Mesa"]
fn debug_info_of_another_build_is_not_used() {
    let other = nirscope_hw::Driver::find(NEWEST).unwrap().vulkan[0].display().to_string();
    let sandbox = split(&format!(
        "objcopy --add-gnu-debuglink=whole.debug {SPLIT} && cp '{other}' whole.debug"
    ));
    assert_eq!(
        sandbox.replay(SPLIT, &[&case("mixer.comp")]).expect(0).json()["driver"]["level"],
        "plain"
    );
}

fn invalid_modules() -> Vec<PathBuf> {
    std::fs::read_dir(case("invalid")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn on_stock_drivers_an_invalid_module_is_the_inputs_fault() {
    for module in invalid_modules() {
        for failure in [
            Sandbox::new().replay(STOCK, &[&module]).failure(),
            Sandbox::new().replay("system", &[&"--target=radv:navi21", &module]).failure(),
        ] {
            assert_eq!(
                [&failure["kind"], &failure["blame"]],
                ["spirv-invalid", "input"],
                "{module:?}"
            );
        }
    }
}

#[test]
fn a_valid_module_that_crashes_a_stripped_driver_is_the_drivers_fault() {
    let mut sandbox = split("true");
    let report = sandbox.set("LAB_FAULT", "fickle").replay(SPLIT, &[&case("fickle.comp")]);
    assert_eq!(verdict(&report.failure()), ["crash", "null", "driver"]);
    assert_mentions(&report.json()["next"], &["driver build 25.0.7"]);
}

fn assembly(sandbox: &Sandbox, driver: &str, target: &str) -> String {
    sandbox
        .nirscope(&[
            &"show",
            &"--driver",
            &driver,
            &"--target",
            &target,
            &case("mixer.comp"),
            &"--asm",
        ])
        .expect(0)
        .stdout
        .clone()
}

#[test]
fn a_target_gives_machine_code_and_runs_nothing() {
    let mut sandbox = Sandbox::new();
    let report = sandbox
        .replay("system", &[&"--target=radv:navi21", &"--keep-going", &case("stages")])
        .expect(0)
        .json();
    assert_mentions(&report["driver"]["device"], &["NAVI21"]);
    assert_mentions(&assembly(&sandbox, "system", "radv:navi21").into(), &["VGPRs: ", "s_endpgm"]);

    let program = sandbox.build_c("tests/apps/dispatches.c", "-lvulkan");
    let module = sandbox.spirv("bindings.comp");
    sandbox
        .nirscope(&[&"capture", &"-o", &"a.nscap", &"--driver", &LAB, &program, &module])
        .expect(0);
    assert!(
        outcomes(&sandbox.replay("system", &[&"--target=radv", &"a.nscap"]).expect(125).json())
            .iter()
            .all(|outcome| outcome == "skipped")
    );

    assert!(
        sandbox
            .replay(NEWEST, &[&"--target=radv", &"a.nscap"])
            .refusal()
            .contains("driver build VERSION --target radv")
    );
    assert!(sandbox.replay(LAB, &[&"--target=mine", &"a.nscap"]).refusal().contains("radv:navi21"));
    std::fs::create_dir(sandbox.path("nirscope")).unwrap();
    sandbox.write(
        "nirscope/targets.toml",
        "[mine]\n\
         example = 'my-polaris10'\n\
         prefix = 'my-'\n\
         library = 'libvulkan_radeon'\n\
         shim = 'libamdgpu'\n\
         variable = 'AMDGPU_GPU_ID'\n\
         meson = 'amd'\n",
    );
    let home = sandbox.path("");
    assert_mentions(
        &sandbox
            .set("XDG_CONFIG_HOME", home)
            .replay("system", &[&"--target=mine", &case("plain.comp")])
            .expect(0)
            .json()["driver"]["device"],
        &["POLARIS10"],
    );
}

#[test]
fn a_subgroup_size_that_the_device_lacks_is_left_out_and_said_to_be() {
    let sandbox = Sandbox::new();
    let mut compile =
        nirscope_interop::open(&case("plain.comp")).unwrap().items[0].compile().unwrap();
    if let Compile::Pipeline(pipeline) = &mut compile {
        pipeline.stages[0]
            .chain
            .push(Structure::new(1_000_225_001, &[("requiredSubgroupSize", 128)]));
    }
    let archive = sandbox.write("a.foz", nirscope_interop::archive([compile]).unwrap());
    let report = sandbox.replay("system", &[&"--target=radv", &archive]).expect(0).json();
    assert_mentions(
        &pluck(&report["unchecked"], "reason"),
        &["subgroups of 128", "compiled without that"],
    );
}

fn assert_shows_passes_and_code(driver: &str, target: &str, last_instruction: &str) {
    let mut sandbox = Sandbox::new();
    let (option, mixer) = (format!("--target={target}"), case("mixer.comp"));
    let clean = sandbox
        .replay(
            driver,
            &[&option, &mixer, &case("evaluated/calls.comp"), &case("stages/shade.frag")],
        )
        .expect(0)
        .json();
    assert_eq!(
        [&clean["driver"]["level"], &clean["unchecked"]],
        [&Value::from("asserts"), &serde_json::json!([])]
    );
    assert!(assembly(&sandbox, driver, target).contains(last_instruction));
    assert!(mesa_log::assert_agreement_with(&mut sandbox, driver, &[&option], &mixer).0 > 20);
    let failure =
        sandbox.set("LAB_FAULT", "undominated-use").replay(driver, &[&option, &mixer]).failure();
    assert_eq!(failure["signature"], "nir-validation/nir_opt_remove_phis/dominance");
}

#[test]
fn radv_shows_its_passes_and_its_code() {
    assert_shows_passes_and_code(LAB, "radv:navi21", "s_endpgm");
}

#[test]
#[ignore = "cargo xtask test --matrix"]
fn turnip_shows_its_passes_and_its_code() {
    assert_shows_passes_and_code("lab-turnip", "turnip:a660", "end");
}

#[test]
fn acos_validator_gives_a_finding() {
    let mut sandbox = Sandbox::new();
    let report = sandbox
        .set("LAB_FAULT", "aco-format")
        .replay(LAB, &[&"--target=radv", &case("mixer.comp")]);
    assert_eq!(verdict(&report.failure()), ["backend-error", "backend", "driver"]);
    let finding = &report.failure()["findings"][0];
    assert_eq!(finding["rule"], "aco");
    assert_mentions(&finding["instruction"], &["s_xor_b32"]);
}

#[test]
fn two_builds_of_a_target_differ_in_their_code() {
    let mut sandbox = Sandbox::new();
    // A copy that never sees the variable.
    let radv = nirscope_hw::Driver::find(LAB).unwrap().for_target("radv").unwrap().vulkan.remove(0);
    let copy = "LC_ALL=C sed s/LAB_FAULT/LAB_OTHER/g \"$0\" > libvulkan_radeon.so";
    sandbox.set("LAB_FAULT", "select-swapped").run("sh", &[&"-c", &copy, &radv]).expect(0);
    let compared = sandbox
        .replay(LAB, &[&"--target=radv", &"--against=./libvulkan_radeon.so", &case("mixer.comp")])
        .json();
    assert_mentions(&compared["against"]["recodings"][0]["diff"], &["\n+", "\n-"]);
}

#[test]
#[ignore = "cargo xtask test --matrix"]
fn a_target_for_opengl_compiles_through_its_back_end() {
    let sandbox = Sandbox::new();
    let test = sandbox.write(
        "a.shader_test",
        "[require]\n\
         GLSL >= 1.10\n\n\
         [vertex shader passthrough]\n\n\
         [fragment shader]\n\
         uniform vec4 c;\n\
         void main() { gl_FragColor = c * c.y; }\n",
    );
    for (target, device) in [("--target=etnaviv", "GC2000"), ("--target=etnaviv:gc7000", "GC7000")]
    {
        let report =
            sandbox.replay("lab-etnaviv", &[&target, &"--trace=t.nscap", &test]).expect(0).json();
        assert_mentions(&report["driver"]["device"], &[device]);
        assert_eq!(report["driver"]["level"], "asserts");
        assert_eq!(report["unchecked"], serde_json::json!([]));
        assert_mentions(
            &sandbox.words(&["show", "t.nscap", "c1", "--all"]).stdout.into(),
            &["nir_convert_from_ssa"],
        );
    }
    for driver in [LAB, "system"] {
        assert!(
            sandbox
                .replay(driver, &[&"--target=etnaviv", &test])
                .refusal()
                .contains("driver build 26")
        );
    }
}

#[test]
fn doctor_names_each_gap_with_its_fix() {
    let mut sandbox = Sandbox::new();
    let check = |sandbox: &Sandbox, name: &str| {
        sandbox.words(&["doctor", "--json"]).expect(0).json()["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|own| own["name"] == name)
            .unwrap()
            .clone()
    };
    let drivers = check(&sandbox, "Vulkan drivers");
    assert_mentions(&drivers["state"], &["lab (asserts)", "lab-26 (asserts)", "system (plain)"]);
    assert_eq!(drivers["fix"], Value::Null);
    let empty = sandbox.path("cache");
    assert_eq!(
        check(sandbox.set("XDG_CACHE_HOME", empty), "target turnip")["fix"],
        "nirscope driver build 25.0.7 --target turnip:a660"
    );
}

//! `explain`, on what real drivers print and leave behind.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

/// Runs an application on the lab's driver with no probe, as a reporter would.
pub fn unprobed(sandbox: &Sandbox, driver: &str, command: &[&dyn AsRef<OsStr>]) -> Finished {
    let capture: [&dyn AsRef<OsStr>; 6] =
        [&"capture", &"--driver", &driver, &"-o", &"app.nscap", &"--"];
    let uncached: [&dyn AsRef<OsStr>; 2] = [&"env", &"MESA_SHADER_CACHE_DISABLE=true"];
    sandbox.nirscope(&[&capture, &uncached[..], command].concat())
}

/// Gives the log of a session in gdb, and leaves a file `core`.
pub fn in_gdb(sandbox: &Sandbox, (application, input): &(PathBuf, PathBuf)) -> PathBuf {
    let _ = std::fs::remove_file(sandbox.path("core"));
    let script = sandbox.write("script.gdb", "run\nbacktrace 40\ngcore core\n");
    let gdb = unprobed(
        sandbox,
        LAB,
        &[&"gdb", &"-nx", &"-batch", &"-x", &script, &"--args", application, input],
    );
    sandbox.write("log.txt", gdb.stderr + &gdb.stdout)
}

fn explain(sandbox: &Sandbox, input: &Path) -> Finished {
    sandbox.nirscope(&[&"explain", &"--json", &input])
}

fn values(failure: &Value) -> &[Value] {
    failure["findings"][0]["values"].as_array().map_or(&[], Vec::as_slice)
}

#[test]
#[ignore = "cargo xtask test --matrix; it starts a debugger for each planted fault"]
fn logs_and_core_files_agree_with_the_live_diagnosis() {
    let mut sandbox = Sandbox::new();
    let vulkan = (sandbox.build_c("tests/apps/vulkan.c", "-lvulkan"), sandbox.spirv("mixer.comp"));
    let opencl = (sandbox.build_c("tests/apps/opencl.c", "-lOpenCL"), case("rotate-char.cl"));

    let mut differences = Vec::new();
    for (name, fault) in faults().iter().filter(|(name, fault)| stops_unprobed(name, fault)) {
        let run = if fault.get("input").is_some() { &opencl } else { &vulkan };
        sandbox.set("LAB_FAULT", name).set("DISPATCH", "1");
        let live = sandbox.report("run", LAB, &[&"-o", &"live.nscap", &run.0, &run.1]).failure();
        for (form, file) in [("log", in_gdb(&sandbox, run)), ("core", sandbox.path("core"))] {
            let told = explain(&sandbox, &file).failure();
            assert_eq!(told["kind"], live["kind"], "{name}, {form}: {told:#}");
            if told["stage"] != live["stage"] {
                differences.push(format!("{name}, {form}: stage {}", told["stage"]));
            }
            if !values(&live).iter().all(|value| values(&told).contains(value)) {
                differences.push(format!("{name}, {form}: values {}", Value::from(values(&told))));
            }
        }
    }
    // What only the probe can know: a log of a crash has no IR, and neither has the IR's history.
    insta::assert_snapshot!("beyond-logs", differences.join("\n"));
}

#[test]
fn a_refused_module_is_explained_from_its_log_and_its_core_file() {
    let mut sandbox = Sandbox::new();
    let kernel = (sandbox.build_c("tests/apps/opencl.c", "-lOpenCL"), case("half-image-read.cl"));
    sandbox.set("RUSTICL_FEATURES", "fp16").set("MESA_SPIRV_FAIL_DUMP_PATH", ".");
    let live = sandbox.replay(LAB, &[&kernel.1]).failure();
    let log = in_gdb(&sandbox, &kernel);

    let from_core = explain(&sandbox, &sandbox.path("core")).failure();
    assert_eq!((verdict(&from_core), &from_core["findings"]), (verdict(&live), &live["findings"]));
    assert_eq!(
        verdict(&explain(&sandbox, &log).failure()),
        ["spirv-parse", "spirv_to_nir", "unknown"]
    );
    let supplied =
        sandbox.nirscope(&[&"explain", &"--json", &"--spirv=fail-0.spirv", &log]).failure();
    assert_eq!((verdict(&supplied), &supplied["spirv"]), (verdict(&live), &live["spirv"]));

    let other =
        sandbox.nirscope(&[&"explain", &"--json", &"--spirv", &sandbox.spirv("plain.comp"), &log]);
    assert_eq!(other.failure()["blame"], "unknown");
    assert_mentions(&other.json()["incomplete"], &["not the module that failed"]);
    let core = std::fs::read(sandbox.path("core")).unwrap();
    let cut = explain(&sandbox, &sandbox.write("cut", &core[..core.len() / 2]));
    assert!(cut.refusal().contains("cut short"));
}

#[test]
fn healthy_logs_have_no_finding_and_become_traces() {
    let mut sandbox = Sandbox::new();
    sandbox.set("NIR_DEBUG", "print_vs,print_fs,print_cs,print_ks");
    let graphics = sandbox.build_c("tests/apps/graphics.c", "-lvulkan");
    let [a, b, c, d, e] = ["vert", "frag", "mesh", "rgen", "rmiss"]
        .map(|stage| sandbox.spirv(&format!("stages/shade.{stage}")));
    let mut logs =
        vec![sandbox.nirscope(&[&"replay", &"--driver", &LAB, &case("variety.cl")]).stderr];
    for driver in [LAB, NEWEST] {
        logs.push(
            sandbox.nirscope(&[&"replay", &"--driver", &driver, &case("variety.comp")]).stdout,
        );
        logs.push(
            unprobed(&sandbox, driver, &[&graphics, &a, &b, &c, &d, &e]).expect(0).stdout.clone(),
        );
    }
    for log in &logs {
        let report = sandbox
            .nirscope(&[&"explain", &"--json", &"--trace=trace.nscap", &sandbox.write("log", log)])
            .expect(0)
            .json();
        assert_eq!(report["snapshots"], log.matches("shader: MESA_SHADER_").count());
        assert!(report["snapshots"].as_u64().unwrap() > 20);
    }

    let listed = sandbox.nirscope(&[&"show", &"trace.nscap"]).stdout;
    let item = listed
        .lines()
        .find(|line| line.contains("vertex shader"))
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    assert!(sandbox.nirscope(&[&"show", &"trace.nscap", &item]).expect(0).stdout.contains("nir_"));
    let nir = sandbox.nirscope(&[&"show", &"trace.nscap", &item, &"--step=1"]);
    assert!(nir.expect(0).stdout.contains("@store_deref"));
}

#[test]
fn a_log_that_never_ends_names_the_pass() {
    let mut sandbox = Sandbox::new();
    let application = sandbox.build_c("tests/apps/vulkan.c", "-lvulkan");
    let module = sandbox.spirv("mixer.comp");
    sandbox.set("LAB_FAULT", "never-settles");
    let live = sandbox.replay(LAB, &[&module]).failure();
    let script = r#"NIR_DEBUG=print "$0" "$1" | head -c 20000000"#;
    let log = unprobed(&sandbox, LAB, &[&"sh", &"-c", &script, &application, &module]).stdout;
    let told = explain(&sandbox, &sandbox.write("log", log)).failure();
    assert_eq!((verdict(&told), &told["findings"]), (verdict(&live), &live["findings"]));
}

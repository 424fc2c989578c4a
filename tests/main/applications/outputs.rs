//! What `run` and `capture` write, and what they leave alone.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nirscope_format::{ApplicationInfo, Capture, Compile};
use serde_json::json;

use super::vulkan_application;
use crate::support::*;

fn list_captures(sandbox: &Sandbox) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path("")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut captures = Vec::from_iter(names.filter(|name| name.ends_with(".nscap")));
    captures.sort();
    captures
}

fn read_first_compile(sandbox: &Sandbox) -> Compile {
    let capture = Capture::open(&sandbox.path("a.nscap")).unwrap();
    capture.compile(capture.compile_keys()[0]).unwrap()
}

#[test]
fn a_capture_of_a_failure_is_renamed_and_a_clean_one_is_replaced() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let record = |sandbox: &Sandbox, verb: &str| {
        sandbox.nirscope(&[&verb, &"--driver", &LAB, &"-obug.nscap", &application, &module]);
        let recorded = std::fs::read(sandbox.path("bug.nscap")).unwrap();
        (recorded, sandbox.words(&["run", "-obug.nscap", "true"]).expect(125).stderr.clone())
    };
    assert_eq!(record(&sandbox, "run").1, "");
    assert_eq!(list_captures(&sandbox), ["bug.nscap"]);

    let results = [
        record(sandbox.set("LAB_FAULT", "wide-swizzle"), "run"),
        record(&sandbox, "capture"),
        record(sandbox.set("LAB_FAULT", "").set("CRASH", "1"), "capture"),
    ];
    let message = |reason, number| {
        format!(
            "nirscope: the earlier bug.nscap {reason}, so it was renamed to bug.{number}.nscap\n"
        )
    };
    assert_eq!(
        results.each_ref().map(|(_, stderr)| stderr.clone()),
        [
            message("holds a diagnosis", 1),
            message("holds an unfinished compile", 2),
            message("is of a run that failed", 3),
        ]
    );
    let preserved = [1, 2, 3]
        .map(|number| std::fs::read(sandbox.path(&format!("bug.{number}.nscap"))).unwrap());
    assert!(preserved == results.map(|(recorded, _)| recorded));
}

#[test]
fn a_trace_does_not_replace_a_capture() {
    let sandbox = Sandbox::new();
    sandbox.words(&["capture", "-oa.nscap", "true"]).expect(0);
    let recorded = std::fs::read(sandbox.path("a.nscap")).unwrap();
    assert_eq!(
        sandbox.replay(STOCK, &[&"--trace=a.nscap", &case("plain.comp")]).refusal(),
        "error: cannot write a.nscap: it is an application's capture, which a trace does not replace"
    );
    assert_eq!(std::fs::read(sandbox.path("a.nscap")).unwrap(), recorded);
}

#[test]
fn concurrent_runs_have_a_capture_each() {
    let (sandbox, application) = vulkan_application();
    let module = sandbox.spirv("plain.comp");
    let children = [1, 2, 3, 4].map(|round_count| {
        let mut command = sandbox.command("timeout");
        command.args(["240", env!("CARGO_BIN_EXE_nirscope"), "run", "--json", "--driver", STOCK]);
        command.arg(&application).arg(&module).env("ROUNDS", round_count.to_string());
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    });
    let compile_counts = children.map(|child| {
        let stdout = child.wait_with_output().unwrap().stdout;
        serde_json::from_slice::<serde_json::Value>(&stdout).unwrap()["compiles"].take()
    });
    assert_eq!(compile_counts, [1, 2, 3, 4]);
    assert_eq!(
        list_captures(&sandbox),
        ["vulkan-2.nscap", "vulkan-3.nscap", "vulkan-4.nscap", "vulkan.nscap"]
    );
}

#[test]
fn a_capture_that_is_being_written_is_not_replaced() {
    let nirscope = env!("CARGO_BIN_EXE_nirscope");
    let command = ["capture", "-oa.nscap", "--", nirscope, "capture", "-oa.nscap", "true"];
    assert_eq!(
        Sandbox::new().words(&command).expect(2).stderr.lines().next(),
        Some("error: cannot write a.nscap: another nirscope process is writing it")
    );
}

#[test]
fn only_the_owner_can_read_captures_traces_and_temporary_directories() {
    let mut sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("tmp")).unwrap();
    sandbox.set("TMPDIR", sandbox.path("tmp")).write("empty.nscap", "");
    let script = r#"umask 0
        "$0" capture -onew.nscap -- sh -c 'stat -c %a tmp/*'
        "$0" run -oempty.nscap -- sh -c 'stat -c %a tmp/*' | head -1
        "$0" replay --driver "$1" --trace trace.nscap "$2" >/dev/null"#;
    let nirscope = env!("CARGO_BIN_EXE_nirscope");
    let finished = sandbox.run("sh", &[&"-c", &script, &nirscope, &STOCK, &case("plain.comp")]);
    assert_eq!(finished.expect(0).stdout, "700\n700\n");
    let modes = ["new.nscap", "empty.nscap", "trace.nscap"]
        .map(|name| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600; 3]);
}

#[test]
fn the_command_line_is_not_stored_by_default() {
    let (sandbox, application) = vulkan_application();
    // This driver has no assertions, so the report suggests the same command for another.
    let module = sandbox.spirv("invalid/exp-double.spvasm");
    let finished = sandbox.report(
        "run",
        STOCK,
        &[&"-oa.nscap", &"/usr/bin/env", &"T=s3cret", &application, &module],
    );
    assert!(finished.expect(1).json()["next"][0].as_str().unwrap().contains("s3cret"));
    let capture = Capture::open(&sandbox.path("a.nscap")).unwrap();
    assert_eq!(capture.run().unwrap().command, ["env"]);
    let report = String::from_utf8(capture.report().unwrap().unwrap().bytes().into()).unwrap();
    assert!(!report.contains("s3cret"), "{report}");

    sandbox.words(&["capture", "--keep-command-line", "-oa.nscap", "true", "s3cret"]).expect(0);
    let capture = Capture::open(&sandbox.path("a.nscap")).unwrap();
    assert_eq!(capture.run().unwrap().command, ["true", "s3cret"]);
}

#[test]
fn the_names_that_driconf_matches_on_are_recorded() {
    let sandbox = Sandbox::new();
    let application = sandbox.build_c("tests/apps/iterate.c", "-lvulkan");
    let module = sandbox.spirv("wrong-on-second-dispatch.comp");
    sandbox
        .nirscope(&[&"capture", &"--driver", &STOCK, &"-oa.nscap", &application, &module, &"0"])
        .expect(0);
    let Compile::Pipeline(pipeline) = read_first_compile(&sandbox) else { panic!("not Vulkan") };
    let expected = ApplicationInfo {
        name: "Sample Game".into(),
        version: 7,
        engine_name: "Sample Engine".into(),
        engine_version: 9,
        executable: "iterate".into(),
    };
    assert_eq!(pipeline.device.application, expected);
    // Lavapipe has a lane for every 32 bits of the vectors that its name gives.
    let bit_count = 32 * pipeline.device.subgroup_size.unwrap();
    assert!(pipeline.device.driver.device.ends_with(&format!(" {bit_count} bits)")));
}

#[test]
fn an_opengl_compile_has_the_name_of_its_executable() {
    let sandbox = Sandbox::new();
    let application = sandbox.build_c("tests/apps/opengl.c", "-lEGL -lGL");
    let shader = sandbox.write("empty.glsl", "void main() {}");
    sandbox.nirscope(&[&"capture", &"-oa.nscap", &"env", &application, &shader, &shader]).expect(0);
    let Compile::Glsl(glsl) = read_first_compile(&sandbox) else { panic!("not OpenGL") };
    assert_eq!(glsl.executable, "opengl");
}

#[test]
fn compiler_variables_are_recorded_whoever_sets_them() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("plain.comp");
    sandbox.set("RADV_DEBUG", "llvm").set("INTEL_LICENSE_KEY", "s3cret");
    let command: [&dyn AsRef<std::ffi::OsStr>; _] =
        [&"-oa.nscap", &"env", &"TU_DEBUG=sysmem", &application, &module];
    sandbox.report("run", STOCK, &command).expect(0);
    let run = Capture::open(&sandbox.path("a.nscap")).unwrap().run().unwrap();
    assert_eq!(run.environment, ["RADV_DEBUG=llvm", "TU_DEBUG=sysmem"]);
    assert_eq!(
        sandbox.replay(STOCK, &[&"a.nscap"]).expect(0).json()["notes"],
        json!(["the capture was recorded with TU_DEBUG=sysmem, which is not set now"])
    );
}

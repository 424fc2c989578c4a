//! Launchers, daemons, signals and sanitizers.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use nirscope_format::Capture;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::vulkan_application;
use crate::support::*;

/// Runs `iterate` until its capture satisfies `is_ready`, signals nirscope, and returns the report.
fn signal_run(
    sandbox: &Sandbox,
    shader: &str,
    mode: &str,
    is_ready: fn(&Capture) -> bool,
) -> Value {
    let application = sandbox.build_c("tests/apps/iterate.c", "-lvulkan");
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_nirscope"));
    command.args(["run", "--json", "--check", "--timeout=30", "-oa.nscap", "--driver", LAB]);
    command.args([application, sandbox.spirv(shader), "1".into(), PathBuf::from(mode)]);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let became_ready = (0..2400).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        Capture::open(&sandbox.path("a.nscap")).is_ok_and(|capture| is_ready(&capture))
    });
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((became_ready, output.status.code()), (true, Some(125)));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn an_application_that_a_launcher_starts_in_the_background_is_recorded() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("plain.comp");
    let launch = |sandbox: &Sandbox, verb: &str| {
        let script = r#"(sleep 1; exec "$0" "$1") &"#;
        let output = "-oa.nscap";
        sandbox.nirscope(&[
            &verb,
            &"--driver",
            &STOCK,
            &output,
            &"sh",
            &"-c",
            &script,
            &application,
            &module,
        ])
    };
    let count_compiles =
        |sandbox: &Sandbox| Capture::open(&sandbox.path("a.nscap")).unwrap().compile_keys().len();
    assert_eq!(launch(&sandbox, "capture").expect(0).stdout, "created\n");
    assert_eq!(count_compiles(&sandbox), 1);
    launch(&sandbox, "run").expect(0);
    assert_eq!(count_compiles(&sandbox), 1);
    launch(sandbox.set("CRASH", "1"), "run").expect(125);
}

#[test]
fn a_daemon_is_left_running_and_not_waited_for() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("plain.comp");
    let script = r#"sleep 300 >/dev/null 2>&1 & echo $! >pid; "$0" "$1""#;
    sandbox.set("TMPDIR", sandbox.path(""));
    let finished = sandbox.report("run", "system", &[&"sh", &"-c", &script, &application, &module]);
    let pid = std::fs::read_to_string(sandbox.path("pid")).unwrap().trim().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    assert_eq!(
        finished.expect(0).json()["notes"][0],
        format!(
            "these processes are still running, and what they do from now on is not reported: \
             sleep (pid {pid})"
        )
    );
}

#[test]
fn signals_are_forwarded_to_the_application() {
    use Signal::*;
    let signals = [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2];
    let sandbox = Sandbox::new();
    let forward = |verb: &str, signal: Signal| {
        let name = signal.as_str().trim_start_matches("SIG");
        let script = format!(
            "trap 'echo {signal}; exit' {name}; echo ready; for i in $(seq 300); do sleep 0.1; done"
        );
        // The test runner may have been started with some signals ignored.
        let mut command = sandbox.command("env");
        command.args(["--default-signal", env!("CARGO_BIN_EXE_nirscope"), verb, "-oa.nscap"]);
        command.args(["sh", "-c", &script]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.next();
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        (Vec::from_iter(lines).remove(0), child.wait().unwrap().code())
    };
    assert_eq!(
        signals.map(|signal| [forward("capture", signal), forward("run", signal)]),
        signals.map(|signal| [(signal.to_string(), Some(0)), (signal.to_string(), Some(125))])
    );
}

#[test]
fn sigterm_during_a_compile_gives_a_report() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", "endless-pass");
    let report = signal_run(&sandbox, "endless.comp", "graceful", |capture| {
        !capture.compile_keys().is_empty()
    });
    let reason = report["skipped"][0]["reason"].as_str().unwrap();
    assert!(reason.starts_with("the application ended before the driver returned; it was in "));
    assert_eq!(
        report["incomplete"],
        json!([
            "the driver was still compiling after SIGTERM, so the application was killed",
            "the run was interrupted before any dispatch was checked",
        ])
    );
}

#[test]
fn sigterm_during_a_dispatch_gives_a_report() {
    let report = signal_run(&Sandbox::new(), "endless.comp", "graceful", |capture| {
        !capture.dispatches().kept.is_empty()
    });
    assert_eq!(
        report["skipped"],
        json!([{ "item": "d1", "reason": "the application ended before the dispatch did" }])
    );
}

#[test]
fn check_follows_a_sigint_that_ends_the_application_cleanly() {
    let sandbox = Sandbox::new();
    let application = sandbox.build_c("tests/apps/iterate.c", "-lvulkan");
    let module = sandbox.spirv("idempotent.comp");
    let script = r#"trap exit INT; "$0" "$1" 1; kill -INT $PPID; while :; do sleep 0.1; done"#;
    let nirscope = env!("CARGO_BIN_EXE_nirscope");
    let mut arguments: Vec<&dyn AsRef<std::ffi::OsStr>> = vec![&"--default-signal", &nirscope];
    arguments.extend([&"run" as &dyn AsRef<_>, &"--check", &"--json", &"--driver", &LAB]);
    arguments.extend([&"sh" as &dyn AsRef<_>, &"-c", &script, &application, &module]);
    assert_eq!(standings(&sandbox.run("env", &arguments).expect(0).json()), ["agrees"]);
}

#[test]
fn an_address_sanitizer_application_is_probed() {
    let mut sandbox = Sandbox::new();
    let application = sandbox.build_c("tests/apps/vulkan.c", "-lvulkan -fsanitize=address");
    let module = sandbox.spirv("mixer.comp");
    let run = |sandbox: &Sandbox| sandbox.report("run", LAB, &[&application, &module]);
    // The application destroys nothing.
    let report = run(sandbox.set("ASAN_OPTIONS", "detect_leaks=0")).expect(0).json();
    assert_eq!((&report["compiled"], &report["driver"]["level"]), (&json!(1), &json!("asserts")));
    let failure = run(sandbox.set("LAB_FAULT", "wide-swizzle")).failure();
    assert_eq!(verdict(&failure), ["nir-validation", "nir_opt_cse", "driver"]);
}

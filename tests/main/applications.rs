//! `run` and `capture`.

mod outputs;
mod processes;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use nirscope_format::Capture;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::*;

fn vulkan_application() -> (Sandbox, PathBuf) {
    let sandbox = Sandbox::new();
    let application = sandbox.build_c("tests/apps/vulkan.c", "-lvulkan");
    (sandbox, application)
}

fn run_ffmpeg(sandbox: &Sandbox, api: &str, filter: &str) -> Finished {
    let line = format!("-o ffmpeg.nscap -- {}", ffmpeg("ffmpeg", api, filter));
    let words: Vec<&str> = line.split(' ').collect();
    sandbox.report("run", LAB, &Vec::from_iter(words.iter().map(|word| word as &dyn AsRef<OsStr>)))
}

fn recorded(sandbox: &Sandbox) -> usize {
    let capture = Capture::open(&sandbox.path("app.nscap")).unwrap();
    assert_eq!(capture.damaged(), 0);
    capture.compile_keys().into_iter().filter(|&key| capture.compile(key).is_ok()).count()
}

#[test]
fn ffmpegs_sobel_filter_is_diagnosed_live_and_from_its_capture() {
    let sandbox = Sandbox::new();
    let live = run_ffmpeg(&sandbox, "opencl", "sobel_opencl").failure();
    assert_eq!(verdict(&live), ["assertion", "nir_lower_cl_images", "driver"]);
    assert_eq!(live["subject"], "kernel prewitt_global");
    assert_mentions(&live["findings"][0]["function"], &["__clc_hypot"]);

    let replayed = sandbox.replay(LAB, &[&"ffmpeg.nscap"]).failure();
    for field in ["item", "signature", "summary", "subject", "findings"] {
        assert_eq!(replayed[field], live[field]);
    }
}

#[test]
fn healthy_ffmpeg_filters_run_and_replay_cleanly() {
    for (api, filter) in [("opencl", "unsharp_opencl"), ("vulkan", "gblur_vulkan")] {
        let sandbox = Sandbox::new();
        let finished = run_ffmpeg(&sandbox, api, filter);
        let live = finished.expect(0).json();
        assert!(
            finished.stderr.contains("MD5="),
            "the application's output goes to standard error"
        );
        assert!(
            live["compiles"].as_u64() > Some(0) && live["unchecked"] == serde_json::json!([]),
            "{live:#}"
        );
        assert_eq!(
            sandbox.replay(LAB, &[&"ffmpeg.nscap"]).expect(0).json()["compiled"],
            live["compiles"]
        );
    }
}

#[test]
fn the_bundled_example_fails_again_with_a_warm_cache() {
    let mut sandbox = Sandbox::new();
    let application = sandbox.build_c("examples/edges.c", "-lOpenCL");
    assert_eq!(sandbox.report("run", LAB, &[&application]).failure()["subject"], "kernel edges");
    assert!(sandbox.path("edges.nscap").is_file());

    // Fill the user's cache while the fault is off, and see that it really would hide the fault.
    let application = sandbox.build_c("tests/apps/opencl.c", "-lOpenCL");
    let kernel = case("rotate-char.cl");
    let cache = sandbox.path("cache");
    sandbox
        .set("MESA_SHADER_CACHE_DIR", cache)
        .set("MESA_SHADER_CACHE_DISABLE", "false")
        .set("LINGER", "1");
    let unprobed = |sandbox: &Sandbox| {
        sandbox.nirscope(&[
            &"capture",
            &"--driver",
            &LAB,
            &"-o",
            &"app.nscap",
            &application,
            &kernel,
        ])
    };
    unprobed(&sandbox).expect(0);
    unprobed(sandbox.set("LAB_FAULT", "rotate-width")).expect(0);

    assert_eq!(sandbox.report("run", LAB, &[&application, &kernel]).failure()["kind"], "assertion");
    assert_eq!(sandbox.replay(LAB, &[&"app.nscap"]).failure()["kind"], "assertion");
}

#[test]
fn threads_and_child_processes_are_all_recorded() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    sandbox.set("PROCESSES", "3").set("THREADS", "16").set("ROUNDS", "2");
    sandbox
        .nirscope(&[&"capture", &"--driver", &LAB, &"-o", &"app.nscap", &application, &module])
        .expect(0);
    assert_eq!(recorded(&sandbox), 96);

    let report = sandbox
        .report(
            "run",
            LAB,
            &[&"-o", &"app.nscap", &"sh", &"-c", &r#""$0" "$1""#, &application, &module],
        )
        .expect(0)
        .json();
    assert_eq!(report["compiled"], 96);
    let stages =
        report["unchecked"].as_array().unwrap().iter().map(|each| each["stage"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(stages),
        ["backend"; 96],
        "the probe saw each one's passes, and none was dispatched"
    );
}

#[test]
fn a_failure_lands_on_the_right_pipeline_of_a_batch() {
    let (mut sandbox, application) = vulkan_application();
    let (plain, mixer) = (sandbox.spirv("plain.comp"), sandbox.spirv("mixer.comp"));
    let failure = sandbox
        .set("LAB_FAULT", "wide-swizzle")
        .report("run", LAB, &[&application, &plain, &mixer])
        .failure();
    assert_eq!(
        (&failure["item"], verdict(&failure)),
        (&"c2".into(), ["nir-validation", "nir_opt_cse", "driver"])
    );

    // The back end runs later, on a thread of the driver's.
    sandbox.set("LAB_FAULT", "backend-assertion").set("DISPATCH", "1");
    let failure = sandbox.report("run", LAB, &[&application, &mixer, &plain]).failure();
    assert_eq!(
        (&failure["item"], verdict(&failure)),
        (&"c1".into(), ["assertion", "backend", "driver"])
    );
}

#[test]
fn hangs_and_invalid_ir_that_mesa_misses_end_a_live_run() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    sandbox.set("DISPATCH", "1");
    let faults = [
        ("never-settles", "hang/nir_opt_undef"),
        ("endless-pass", "hang/nir_opt_dead_cf"),
        ("backend-hang", "hang/backend"),
        ("stale-dominator", "nir-validation/nir_opt_cse/metadata"),
    ];
    for (fault, signature) in faults {
        let failure = sandbox
            .set("LAB_FAULT", fault)
            .report("run", LAB, &[&"--timeout", &patience(fault), &application, &module])
            .failure();
        assert_eq!(failure["signature"], signature);
    }
}

#[test]
fn a_supervisor_that_falls_behind_still_follows_the_drivers_own_threads() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let run =
        |sandbox: &Sandbox| sandbox.report("run", LAB, &[&"-oa.nscap", &application, &module]);
    let prompt = run(sandbox.set("DISPATCH", "1")).expect(0).json();
    assert_eq!(run(sandbox.set("LAG", "1")).expect(0).json(), prompt);

    let failure = sandbox
        .set("LAB_FAULT", "backend-hang")
        .report("run", LAB, &[&"--timeout=3", &application, &module])
        .failure();
    assert_eq!(failure["signature"], "hang/backend");
    assert_eq!(failure["item"], "c1");
}

#[test]
fn neither_a_suspension_nor_a_pager_is_taken_for_a_hang() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    // Stops reading once the driver is at work, for longer than the timeout.
    let assert_outlasts_pause = |sandbox: &Sandbox, arguments: &[&dyn AsRef<OsStr>], suspends| {
        let mut command = sandbox.command("timeout");
        command.args(["240", env!("CARGO_BIN_EXE_nirscope")]).arg(arguments[0]);
        command.args(["--driver", LAB, "--timeout=3"]).args(&arguments[1..]);
        let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let (group, mut stdout) = (Pid::from_raw(child.id() as i32), child.stdout.take().unwrap());
        stdout.read_exact(&mut [0; 40]).unwrap();
        if suspends {
            killpg(group, Signal::SIGSTOP).unwrap();
        }
        std::thread::sleep(Duration::from_secs(5));
        killpg(group, Signal::SIGCONT).unwrap();
        let rest = std::io::read_to_string(stdout).unwrap();
        assert!(child.wait().unwrap().success(), "{}", rest.split("error[").last().unwrap());
    };
    assert_outlasts_pause(sandbox.set("ROUNDS", "50"), &[&"run", &application, &module], true);
    assert_outlasts_pause(sandbox.set("NIR_DEBUG", "print"), &[&"replay", &module], false);
}

#[test]
fn the_applications_own_signals_stay_its_own() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let finished = sandbox.set("HANDLER", "1").report("run", LAB, &[&application, &module]);
    assert_eq!(finished.expect(0).stderr, "recovered\ncreated\n");

    // Its handler does not get to swallow the driver's crash.
    let failure = sandbox
        .set("LAB_FAULT", "endless-recursion")
        .report("run", LAB, &[&application, &module])
        .failure();
    assert_mentions(&failure["summary"], &["nir_opt_dead_cf overflowed its stack"]);

    sandbox.set("LAB_FAULT", "").set("HANDLER", "0").set("CRASH", "1");
    let report = sandbox.report("run", LAB, &[&application, &module]).expect(125).json();
    assert_mentions(&report["incomplete"], &["SIGSEGV in main"]);
}

#[test]
fn a_layout_that_lacks_a_binding_is_the_applications_fault() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let failure = sandbox
        .set("BINDINGS", "1")
        .set("LAB_FAULT", "wide-swizzle")
        .report("run", LAB, &[&application, &module])
        .failure();
    assert_eq!(failure["blame"], "input");
    assert_mentions(&failure["blame_reason"], &["set 0, binding 1"]);
}

#[test]
fn an_invalid_module_that_the_driver_accepts_does_not_end_the_run() {
    let (sandbox, application) = vulkan_application();
    let invalid = sandbox.spirv("invalid/exp-double.spvasm");
    let valid = sandbox.spirv("plain.comp");
    let finished = sandbox.report("run", STOCK, &[&application, &invalid, &valid]);
    assert_eq!(verdict(&finished.failure()), ["spirv-invalid", "null", "input"]);
    assert_eq!((finished.stderr.as_str(), &finished.json()["compiled"]), ("created\n", &2.into()));
    assert_mentions(&finished.json()["next"], &["nirscope run --driver"]);
}

#[test]
fn an_application_that_compiles_nothing_is_not_called_clean() {
    let sandbox = Sandbox::new();
    assert_mentions(
        &sandbox.report("run", LAB, &[&"true"]).expect(125).json()["incomplete"],
        &["no Vulkan, OpenCL or OpenGL driver"],
    );
    assert!(sandbox.nirscope(&[&"run", &"no-such-program"]).refusal().contains("no-such-program"));
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn capture_exits_as_the_application_did() {
    let sandbox = Sandbox::new();
    sandbox.nirscope(&[&"capture", &"-o", &"app.nscap", &"sh", &"-c", &"exit 7"]).expect(7);
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_nirscope"));
    let killed =
        command.args(["capture", "-o", "app.nscap", "sh", "-c", "kill -ABRT $$"]).output().unwrap();
    assert_eq!(killed.status.signal(), Some(Signal::SIGABRT as i32));
}

#[test]
fn a_file_that_is_no_capture_is_never_overwritten() {
    let sandbox = Sandbox::new();
    let precious = sandbox.write("notes.txt", "keep me");
    assert!(
        sandbox
            .nirscope(&[&"capture", &"-o", &precious, &"true"])
            .refusal()
            .contains("not a capture")
    );
    assert_eq!(std::fs::read_to_string(precious).unwrap(), "keep me");
}

#[test]
fn a_capture_that_could_not_be_written_says_so() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let limited = r#"ulimit -f 8; exec "$0" "$1""#;
    // Mesa itself would die of the limit, where it has yet to make its cache.
    sandbox.set("MESA_SHADER_CACHE_DISABLE", "true");
    let finished = sandbox.set("ROUNDS", "40").nirscope(&[
        &"capture",
        &"-o",
        &"app.nscap",
        &"sh",
        &"-c",
        &limited,
        &application,
        &module,
    ]);
    assert_eq!(finished.expect(0).stdout.lines().count(), 40);
    assert_mentions(
        &sandbox.replay(LAB, &[&"app.nscap"]).expect(125).json()["incomplete"],
        &["could not write"],
    );
}

#[test]
#[ignore = "cargo xtask test --matrix; mounting a disk takes user namespaces"]
fn so_does_one_on_a_disk_that_fills() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let script = r#"mkdir disk && mount -t tmpfs -o size=8k none disk &&
        "$0" capture -o disk/app.nscap "$1" "$2" && cp disk/app.nscap ."#;
    let nirscope = env!("CARGO_BIN_EXE_nirscope");
    let finished = sandbox
        .set("ROUNDS", "100")
        .run("unshare", &[&"-rm", &"sh", &"-c", &script, &nirscope, &application, &module]);
    assert_eq!(finished.expect(0).stdout.lines().count(), 100);
    assert!(finished.stderr.contains("No space left"), "{}", finished.stderr);
    let report = sandbox.replay(LAB, &[&"app.nscap"]).expect(125).json();
    assert!(report["compiled"].as_u64().unwrap() > 1);
    assert_mentions(&report["incomplete"], &["could not write"]);
}

#[test]
fn so_does_one_that_the_application_could_no_longer_open() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    sandbox.set("ROUNDS", "3").set("STARVE", "1");
    let finished = sandbox.nirscope(&[&"capture", &"-o", &"app.nscap", &application, &module]);
    assert_eq!(finished.expect(0).stdout.lines().count(), 3);
    let report = sandbox.replay(LAB, &[&"app.nscap"]).expect(125).json();
    assert_eq!(report["compiled"], 1);
    assert_mentions(&report["incomplete"], &["could not write"]);
    assert!(
        sandbox
            .words(&["capture", "-o", "no/directory.nscap", "true"])
            .refusal()
            .contains("cannot write")
    );
}

#[test]
fn a_kill_at_any_moment_leaves_every_compile_that_had_begun() {
    let (mut sandbox, application) = vulkan_application();
    let module = sandbox.spirv("mixer.comp");
    let start = |sandbox: &Sandbox| {
        let mut command = sandbox.command(env!("CARGO_BIN_EXE_nirscope"));
        command
            .args(["capture", "--driver", LAB, "-o", "app.nscap"])
            .arg(&application)
            .arg(&module);
        command.process_group(0).stdout(Stdio::piped()).spawn().unwrap()
    };
    let kill = |mut child: Child| {
        killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
        child.wait().unwrap();
    };

    sandbox.set("ROUNDS", "60000").set("THREADS", "4");
    let mut random = random();
    for _ in 0..200 {
        let mut child = start(&sandbox);
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut printed = String::new();
        stdout.read_line(&mut printed).unwrap();
        std::thread::sleep(Duration::from_micros(random() % 20_000));
        kill(child);
        stdout.read_to_string(&mut printed).unwrap();
        let capture = Capture::open(&sandbox.path("app.nscap")).unwrap();
        let whole =
            capture.compile_keys().into_iter().filter(|&key| capture.compile(key).is_ok()).count();
        assert!(whole >= printed.lines().count().max(1));
    }

    // The driver never returns from this one, so it must have been written beforehand.
    std::fs::remove_file(sandbox.path("app.nscap")).unwrap();
    let child = start(sandbox.set("THREADS", "1").set("LAB_FAULT", "endless-pass"));
    let has_begun = |_: &u32| {
        std::thread::sleep(Duration::from_millis(50));
        Capture::open(&sandbox.path("app.nscap"))
            .is_ok_and(|capture| !capture.compile_keys().is_empty())
    };
    let begun = (0..1200).find(has_begun);
    kill(child);
    assert!(begun.is_some());
    assert_eq!(recorded(&sandbox), 1);
}

//! Other people's pipelines and programs, in numbers.

use nirscope_format::Capture;

use crate::dispatches::PIGLIT;
use crate::shared;
use crate::support::*;

/// Where Mesa takes compiles, and how many at a time.
const ENTRIES: &[(&str, &str)] = &[
    ("lvp_CreateGraphicsPipelines", "count"),
    ("lvp_CreateComputePipelines", "count"),
    ("lvp_CreateShadersEXT", "createInfoCount"),
    ("clc_compile_c_to_spirv", "1"),
    ("_mesa_CompileShader", "1"),
    ("_mesa_LinkProgram", "1"),
];

/// Returns the report. A device may lack what a pipeline needs.
pub fn assert_only_invalid_modules(driver: &str, options: &[&str]) -> serde_json::Value {
    let corpus = shared("corpus/fossilize");
    let command =
        ["replay", "--json", "--keep-going", "--driver", driver, corpus.to_str().unwrap()];
    let report = Sandbox::new().words(&[&command, options].concat()).expect(1).json();
    let failures = report["failures"].as_array().unwrap();
    assert!(
        failures.iter().all(|failure| verdict(failure) == ["spirv-invalid", "null", "input"]),
        "{driver} {options:?}: {failures:#?}"
    );
    let [compiled, snapshots] = ["compiled", "snapshots"].map(|own| report[own].as_u64().unwrap());
    assert!(compiled > 140 && snapshots > 20 * compiled, "{driver} {options:?}: {report:#}");
    report
}

#[test]
fn every_pipeline_of_the_archives_replays_and_only_three_modules_are_reported() {
    for driver in [LAB, NEWEST] {
        let report = assert_only_invalid_modules(driver, &["--backend=always"]);
        assert!(report["compiles"] == 157 && report["compiled"] == 157, "{report:#}");
        let files =
            Vec::from_iter(report["failures"].as_array().unwrap().iter().filter_map(|failure| {
                failure["input"].as_str()?.rsplit('/').next()?.split('.').next()
            }));
        assert_eq!(files, ["computeraytracing", "gears", "gears"]);
    }
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn five_hundred_of_piglits_shader_tests_raise_no_alarm() {
    let (sandbox, mut random) = (Sandbox::new(), random());
    // One takes minutes by design.
    let found = sandbox
        .run(
            "find",
            &[
                &PIGLIT,
                &"-name",
                &"*.shader_test",
                &"-not",
                &"-name",
                &"*explosion*",
                &"-not",
                &"-path",
                &"*/vs_in/*",
            ],
        )
        .stdout;
    let mut tests = Vec::from_iter(found.lines());
    tests.sort();
    tests.sort_by_cached_key(|_| random());
    let report = sandbox
        .words(&[&["replay", "--json", "--keep-going", "--driver", LAB], &tests[..520]].concat())
        .json();
    assert!(
        report["compiled"].as_u64() >= Some(500) && report["failures"] == serde_json::json!([]),
        "{report:#}"
    );
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn all_that_applications_compile_is_recorded_and_replays() {
    let installed = std::env::var("APPLICATIONS").unwrap();
    let apps = shared("apps").display().to_string();
    let python = format!("{installed}/python/bin/python {apps}");
    let zink = "LIBGL_ALWAYS_SOFTWARE=1 MESA_LOADER_DRIVER_OVERRIDE=zink GALLIUM_DRIVER=zink";
    let glmark =
        "glmark2 -s 64x64 -b build:duration=0.1 -b shading:duration=0.1 -b terrain:duration=0.1";
    let test = format!(
        "{PIGLIT}/bin/shader_runner \
         {PIGLIT}/tests/spec/glsl-1.50/execution/geometry-basic.shader_test -auto -fbo"
    );
    for (setting, command) in [
        ("", ffmpeg("ffmpeg", "opencl", "unsharp_opencl")),
        ("", ffmpeg("ffmpeg", "vulkan", "gblur_vulkan")),
        ("", ffmpeg("ffmpeg", "vulkan", "libplacebo=w=64:h=64")),
        ("", ffmpeg(&format!("{installed}/ffmpeg/bin/ffmpeg"), "vulkan", "nlmeans_vulkan")),
        ("", format!("{python}/ncnn_net.py")),
        ("", format!("{python}/wgpu_compute.py")),
        ("", format!("{python}/pyopencl_algos.py")),
        (
            &format!("{python}/make_tiny_gguf.py m.gguf && GGML_VK_VISIBLE_DEVICES=0"),
            format!("{installed}/llama/bin/llama-bench -m m.gguf -p 0 -n 1 -r 1 --no-warmup"),
        ),
        // With no cache, rusticl compiles a kernel again at each of its 20,000 launches.
        (
            "MESA_SHADER_CACHE_DISABLE=false MESA_SHADER_CACHE_DIR=cache",
            "clpeak --kernel-latency".into(),
        ),
        ("PIGLIT_PLATFORM=surfaceless_egl", test.clone()),
        (&format!("{zink} PIGLIT_PLATFORM=surfaceless_egl"), test),
        ("", "vkcube --c 3".into()),
        ("", glmark.into()),
        (zink, glmark.into()),
        (
            "",
            "gst-launch-1.0 -q videotestsrc num-buffers=2 ! glupload ! glcolorconvert ! \
             gleffects_sobel ! fakesink"
                .into(),
        ),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.set("MESA_SHADER_CACHE_DISABLE", "true");
        // GDB counts, inside Mesa.
        let counting = String::from_iter(ENTRIES.iter().map(|(function, count)| {
            format!("dprintf {function},\"\\ncompiles: %d\\n\",{count}\n")
        }));
        sandbox.write(
            "count.gdb",
            format!("set breakpoint pending on\nset language c\n{counting}run\nquit $_exitcode\n"),
        );
        let line = format!(
            "{setting} xvfb-run -a {} capture --dispatches none --driver {LAB} -o a.nscap -- gdb \
             -nx -batch -x count.gdb --args {command}",
            env!("CARGO_BIN_EXE_nirscope")
        );
        let run = sandbox.run("sh", &[&"-c", &line]);
        let counted: usize = run
            .expect(0)
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("compiles: ")?.parse::<usize>().ok())
            .sum();
        let capture = Capture::open(&sandbox.path("a.nscap")).unwrap();
        let recorded = capture.outcomes().flatten().filter(|own| own.binary.is_none()).count();
        let report = sandbox.replay(LAB, &[&"--keep-going", &"a.nscap"]).json();
        println!(
            "{command}: {counted} counted, {recorded} recorded, {} of {} replayed",
            report["compiled"], report["compiles"]
        );
        assert!(
            report["failures"].as_array().unwrap().iter().all(|own| own["kind"] == "spirv-invalid")
                && counted > 0
                && recorded == counted
                && report["compiled"] == report["compiles"],
            "{command}: {report:#}"
        );
    }
}

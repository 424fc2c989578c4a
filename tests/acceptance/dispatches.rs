//! Other people's tests and applications, dispatched.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::shared;
use crate::support::*;

pub const PIGLIT: &str = "/usr/lib/x86_64-linux-gnu/piglit";

#[test]
fn every_amber_script_passes_and_is_evaluated() {
    for script in std::fs::read_dir(shared("corpus/amber")).unwrap() {
        let (sandbox, path) = (Sandbox::new(), script.unwrap().path());
        let report = sandbox.replay(LAB, &[&path]).expect(0).json();
        assert!(outcomes(&report).iter().any(|outcome| outcome != "ran"), "{report:#}");
        let checked = sandbox.bisect(LAB, &[&"--every-snapshot", &path]);
        if std::fs::read_to_string(&path).unwrap().contains("image2DMS") {
            assert_mentions(
                &pluck(&checked.expect(125).json()["unchecked"], "reason"),
                &["we cannot evaluate images of the kind MS"],
            );
        } else {
            assert_all_agree(&checked.expect(0).json());
        }
    }
}

#[test]
fn the_real_bugs_of_rusticl_are_found() {
    let mut sandbox = Sandbox::new();
    let failure = sandbox.bisect(LAB, &[&shared("cases/global-offset.cl")]).failure();
    assert_eq!(verdict(&failure), ["mismatch", "frontend", "unknown"]);
    let finding = &failure["findings"][0];
    assert_eq!([&finding["expected"], &finding["actual"]], ["0", "9"]);
    let failure = sandbox
        .set("RUSTICL_FEATURES", "fp64")
        .replay(LAB, &[&shared("cases/wide-convert.cl")])
        .failure();
    assert_mentions(&failure["summary"], &["num_components <= 4"]);
    assert_mentions(&failure["notes"], &["created by", "nir_lower_fp16_casts"]);
}

/// Each one's command, and another driver than the lab's that has its API.
fn applications() -> [(String, &'static str); 6] {
    let installed = std::env::var("APPLICATIONS").unwrap();
    let python =
        |script| format!("{installed}/python/bin/python {}", shared("apps").join(script).display());
    [
        (ffmpeg("ffmpeg", "vulkan", "gblur_vulkan"), NEWEST),
        (ffmpeg("ffmpeg", "opencl", "unsharp_opencl"), POCL),
        (ffmpeg(&format!("{installed}/ffmpeg/bin/ffmpeg"), "vulkan", "nlmeans_vulkan"), NEWEST),
        (python("ncnn_net.py"), NEWEST),
        (python("wgpu_compute.py"), NEWEST),
        (python("pyopencl_algos.py"), POCL),
    ]
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn the_newest_validation_layer_finds_nothing_new_in_recording_or_replaying_them() {
    // ffmpeg 9 moves its images to GENERAL with a barrier from its queue family to IGNORED. The
    // layer takes that for a release, forgets the new layout, and objects to any copy in it.
    const MISTAKEN: &str = "VUID-vkCmdCopyImageToBuffer-srcImageLayout-00189";
    const LAYER: &str = "VK_LAYER_KHRONOS_validation";
    let mut sandbox = Sandbox::new();
    let folder = PathBuf::from(std::env::var("APPLICATIONS").unwrap()).join("validation");
    let library = folder.join("lib/libVkLayer_khronos_validation.so");
    let layer = serde_json::json!({
        "name": LAYER, "type": "GLOBAL", "library_path": library,
        "api_version": "1.4.0", "implementation_version": "1", "description": "",
    });
    let manifest = serde_json::json!({ "file_format_version": "1.2.0", "layer": layer });
    let manifest = sandbox.write("validation.json", manifest.to_string());
    sandbox.set("VK_LAYER_PATH", manifest).set("LD_PRELOAD", folder.join("lib/libstdc++.so.6"));
    sandbox.set("VK_INSTANCE_LAYERS", LAYER).set("VK_LOADER_DEBUG", "layer");
    let errors = |line: &str| {
        let run = sandbox.words(&Vec::from_iter(line.split(' ')));
        let output = run.expect(0).stdout.clone() + &run.stderr;
        assert!(output.contains(&format!("Inserted device layer \"{LAYER}")), "{line}");
        let words = output.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_');
        let rules = words.filter(|word| word.starts_with("VUID-"));
        BTreeSet::from_iter(rules.map(str::to_owned))
    };
    for (command, _) in applications().into_iter().filter(|&(_, other)| other != POCL) {
        let capture = format!("capture -o a.nscap --driver {LAB} --");
        let mut known = errors(&format!("{capture} env VK_INSTANCE_LAYERS={LAYER} {command}"));
        known.extend(command.contains("nlmeans").then(|| MISTAKEN.into()));
        let recording = errors(&format!("{capture} {command}"));
        assert_eq!(&recording - &known, BTreeSet::new(), "{command}");
        assert_eq!(errors(&format!("replay --driver {LAB} a.nscap")), BTreeSet::new(), "{command}");
    }
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn applications_replay_bit_for_bit_across_drivers_and_in_the_evaluator() {
    let mut sandbox = Sandbox::new();
    // On PoCL, pyopencl uses doubles.
    sandbox.set("RUSTICL_FEATURES", "fp64");
    for (command, other) in applications() {
        for [own, other] in
            [[LAB, other], [other, LAB]].into_iter().take(if other == POCL { 2 } else { 1 })
        {
            let capture = |command: &str| {
                sandbox.words(&Vec::from_iter(
                    ["capture", "-o", "a.nscap", "--driver", own, "--"]
                        .into_iter()
                        .chain(command.split(' ')),
                ))
            };
            let plain = capture(&format!("env -u VK_INSTANCE_LAYERS -u OPENCL_LAYERS {command}"));
            assert!(plain.expect(0).stderr.contains(" 0 dispatch(es)"), "{}", plain.stderr);
            // Python prints an object with its address.
            let output = |run: &Finished| {
                run.expect(0)
                    .stdout
                    .lines()
                    .filter(|line| !line.contains(" at 0x"))
                    .collect::<String>()
            };
            assert_eq!(output(&capture(&command)), output(&plain), "{command}");
            let same = outcomes(&sandbox.replay(own, &[&"a.nscap"]).expect(0).json());
            assert!(
                !same.is_empty() && same.iter().all(|outcome| outcome == "identical"),
                "{command} on {own}: {same:?}"
            );
            assert_eq!(
                outcomes(&sandbox.replay(other, &[&"a.nscap"]).expect(0).json()).len(),
                same.len()
            );
            if own == LAB {
                assert_all_agree(
                    &sandbox.bisect(LAB, &[&"--every-snapshot", &"a.nscap"]).expect(0).json(),
                );
            }
        }
    }
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn cudas_opencl_loader_hides_nothing() {
    let (mut sandbox, installed) = (Sandbox::new(), std::env::var("APPLICATIONS").unwrap());
    let found = sandbox.run("find", &[&installed, &"-path", &"*/cuda_opencl/*/libOpenCL.so.1"]);
    assert_loader_is_overcome(&mut sandbox, found.expect(0).stdout.trim().as_ref());
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn verdicts_on_200_piglit_tests_are_piglits_own() {
    let (mut sandbox, mut disagreements) = (Sandbox::new(), Vec::new());
    // Some tests use doubles without asking for them. The tester then fails, where we skip.
    sandbox.set("RUSTICL_FEATURES", "fp64");
    for test in &piglit_sample(&sandbox) {
        let theirs = sandbox
            .nirscope(&[
                &"capture",
                &"--dispatches=none",
                &"-o",
                &"a.nscap",
                &"--driver",
                &LAB,
                &format!("{PIGLIT}/bin/cl-program-tester"),
                test,
            ])
            .stdout;
        let ended =
            |verdict: &str| theirs.contains(&format!("PIGLIT: {{\"result\": \"{verdict}\""));
        let expected = [("pass", 0), ("skip", 125)]
            .into_iter()
            .find(|(verdict, _)| ended(verdict))
            .map_or(1, |(_, code)| code);
        let ours = sandbox.replay(LAB, &[test]);
        if ours.code != Some(expected) {
            disagreements.push((test.clone(), expected, ours.code));
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:?}");
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn piglits_tests_are_evaluated_with_no_pass_blamed() {
    let (sandbox, mut all) = (Sandbox::new(), Vec::new());
    for test in piglit_sample(&sandbox) {
        let run = sandbox.bisect(LAB, &[&"--every-snapshot", &test]);
        let Ok(report) = serde_json::from_str::<serde_json::Value>(&run.stdout) else { continue };
        let is_alarm = |failure: &&serde_json::Value| {
            failure["kind"] == "mismatch" && failure["blame"] == "driver"
        };
        assert_eq!(
            report["failures"].as_array().unwrap().iter().find(is_alarm),
            None,
            "{}",
            test.display()
        );
        all.extend(
            standings(&report)
                .into_iter()
                .map(|standing| matches!(standing, "agrees" | "undefined")),
        );
    }
    let evaluated = all.iter().filter(|&&is_evaluated| is_evaluated).count();
    assert!(evaluated > 500 && 100 * evaluated >= 95 * all.len(), "{evaluated} of {}", all.len());
}

/// 200, evenly spread.
fn piglit_sample(sandbox: &Sandbox) -> Vec<PathBuf> {
    let found = sandbox
        .run("grep", &[&"-rlF", &"--include=*.cl", &"--exclude=template*", &"[config]", &PIGLIT]);
    let mut tests = Vec::from_iter(found.expect(0).stdout.lines().map(PathBuf::from));
    tests.sort();
    (0..200).map(|position| tests[position * tests.len() / 200].clone()).collect()
}

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn an_exported_piglit_test_fails_under_piglit_only_on_the_faulty_driver() {
    let (mut sandbox, tester) = (Sandbox::new(), format!("{PIGLIT}/bin/cl-program-tester"));
    let test = "/*!\n\
                [config]\n\
                name: own\n\
                [test]\n\
                kernel_name: k\n\
                dimensions: 1\n\
                global_size: 4 0 0\n\
                arg_in: 0 buffer float[4] 0.1 2 3 4\n\
                arg_in: 1 buffer int[4] 1 2 3 4\n\
                arg_in: 2 long -5\n\
                arg_in: 3 buffer int[4] NULL\n\
                !*/\n\
                kernel void k(global float *out, global int *in, long shift, local int *unused) {\n  \
                local int tile[4];\n  \
                int i = get_global_id(0), x = in[i], y;\n  \
                if (x & 1) y = x * 8; else y = x + shift;\n  \
                tile[i] = y;\n  \
                out[i] = out[i] / 3 + tile[i];\n\
                }\n";
    let under_piglit = |sandbox: &Sandbox, file: &str| {
        sandbox.words(&["capture", "-o", "a.nscap", "--driver", LAB, &tester, file]).stdout
    };
    sandbox.set("MESA_SHADER_CACHE_DISABLE", "true").write("own.cl", test);
    under_piglit(sandbox.set("LAB_FAULT", "select-swapped"), "own.cl");
    sandbox.report("export", LAB, &[&"a.nscap", &"-o", &"test.cl"]).expect(0);
    sandbox.report("reduce", LAB, &[&"a.nscap", &"-o", &"small.cl"]).expect(0);
    for file in ["test.cl", "small.cl"] {
        assert!(
            under_piglit(sandbox.set("LAB_FAULT", "select-swapped"), file)
                .contains(r#"{"result": "fail""#)
        );
        assert!(under_piglit(sandbox.set("LAB_FAULT", ""), file).contains(r#"{"result": "pass""#));
    }
}

//! Many compiles at once.

use std::process::Stdio;
use std::time::Duration;

use nirscope_format::{Compile, Constant};
use serde_json::{Value, json};

use crate::support::*;

/// Pipelines whose workgroups have these heights, which the `fickle` fault goes by.
fn archive(sandbox: &Sandbox, heights: impl Iterator<Item = u32>) {
    let source = std::fs::read_to_string(case("fickle.comp"))
        .unwrap()
        .replace("local_size_y = 3", "local_size_y_id = 0");
    let Ok(Compile::Pipeline(model)) =
        nirscope_interop::open(&sandbox.write("a.comp", source)).unwrap().items[0].compile()
    else {
        panic!("no pipeline")
    };
    let pipeline = |(number, height): (u32, u32)| {
        let mut own = model.clone();
        own.stages[0].constants = [(0, height), (1, number)]
            .map(|(id, value)| Constant { id, value: value.to_le_bytes().into() })
            .into();
        Compile::Pipeline(own)
    };
    sandbox.write("a.foz", nirscope_interop::archive((0..).zip(heights).map(pipeline)).unwrap());
}

/// Writes lavapipe as `faulty.so`, and as `clean.so`, which never reads `LAB_FAULT`.
fn copy_lab_driver(sandbox: &Sandbox) {
    let script = "cp \"$0\" faulty.so && LC_ALL=C sed s/LAB_FAULT/LAB_OTHER/g faulty.so > clean.so";
    sandbox.run("sh", &[&"-c", &script, &find_lavapipe(LAB)]).expect(0);
}

fn signatures(report: &Value) -> Vec<(&str, &str)> {
    report["failures"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| (own["item"].as_str().unwrap(), own["signature"].as_str().unwrap()))
        .collect()
}

#[test]
fn in_ten_thousand_each_failure_lands_on_its_own_pipeline() {
    let (mut sandbox, mut random) = (Sandbox::new(), random());
    let mut heights = vec![1; 10_000];
    for height in [3, 3, 3, 3, 3, 3, 5, 7, 7] {
        heights[random() as usize % 9_999] = height;
    }
    (heights[0], heights[5000], heights[5001], heights[9_999]) = (3, 5, 3, 7);
    archive(&sandbox, heights.iter().copied());
    let report = sandbox
        .set("LAB_FAULT", "fickle")
        .replay(LAB, &[&"--keep-going", &"--timeout=5", &"--memory-limit=300MB", &"-j2", &"a.foz"])
        .expect(1)
        .json();
    let names = Vec::from_iter((1..=heights.len()).map(|number| format!("c{number}")));
    let expected =
        Vec::from_iter(names.iter().zip(&heights).filter_map(|(name, height)| match height {
            3 => Some((name.as_str(), "crash/nir_opt_dead_cf/nir_opt_dead_cf")),
            5 => Some((name, "hang/nir_opt_dead_cf")),
            7 => Some((name, "crash/nir_opt_dead_cf/out-of-memory")),
            _ => None,
        }));
    assert_eq!(signatures(&report), expected);
    assert_eq!(
        (&report["compiled"], report["groups"].as_array().unwrap().len()),
        (&json!(heights.len() - expected.len()), 3)
    );
}

#[test]
fn an_interruption_tells_what_is_known_and_leaves_no_worker() {
    use std::os::unix::process::CommandExt;
    let mut sandbox = Sandbox::new();
    archive(&sandbox, [1, 3, 1, 5, 5, 5, 5].into_iter().chain([1; 100]));
    let mut command = sandbox.set("LAB_FAULT", "fickle").command(env!("CARGO_BIN_EXE_nirscope"));
    let child = command
        .args(["replay", "--json", "--keep-going", "-j1", "--driver", LAB, "a.foz"])
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // The worker that has spun for a second is the one that hangs.
    let workers =
        || sandbox.run("ps", &[&"-o", &"pid=,times=", &"--ppid", &child.id().to_string()]).stdout;
    let spinning = (0..600).find_map(|_| {
        std::thread::sleep(Duration::from_millis(100));
        workers().lines().find_map(|line| {
            line.trim()
                .split_once(' ')
                .filter(|(_, seconds)| seconds.trim() != "0")
                .map(|(pid, _)| pid.to_owned())
        })
    });
    sandbox.run("kill", &[&"-INT", &"--", &format!("-{}", child.id())]).expect(0);
    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), signatures(&report).len(), &report["compiled"]),
        (Some(1), 1, &json!(2))
    );
    assert_eq!(report["skipped"].as_array().unwrap().len(), 104);
    assert!(!std::path::Path::new("/proc").join(spinning.unwrap()).exists());
}

#[test]
fn a_folder_is_swept_and_the_smallest_of_a_kind_is_shown() {
    let mut sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("all/inner")).unwrap();
    for (from, to) in
        [("mixer.comp", "a.comp"), ("plain.comp", "b.comp"), ("stages/shade.frag", "inner/c.frag")]
    {
        std::fs::copy(case(from), sandbox.path("all").join(to)).unwrap();
    }
    sandbox.write("all/README", "Not a shader.");
    sandbox.write("all/inner/cut <&>.spv", [3, 2, 0x23, 7]);
    let swept = sandbox
        .set("LAB_FAULT", "undominated-use")
        .words(&["replay", "--driver", LAB, "--junit", "out.xml", "all"]);
    let text = &swept.expect(1).stdout;
    assert!(
        text.matches("error[").count() == 1
            && text.contains("--> c3, all/inner/c.frag")
            && text.contains("the others are c1")
            && text.contains("cut off"),
        "{text}"
    );

    let script = "import xml.etree.ElementTree as E\n\
                  for c in E.parse('out.xml').iter('testcase'): print(c.get('name'), c.get('classname'), *[e.tag for e in c])";
    assert_eq!(
        sandbox.run("python3", &[&"-c", &script]).stdout,
        "c1 all/a.comp failure\n\
         c2 all/b.comp\n\
         c3 all/inner/c.frag failure\n\
         the whole replay None error\n"
    );
    assert!(
        sandbox
            .words(&["replay", "--junit", "all/b.comp", "all"])
            .refusal()
            .contains("would overwrite")
    );
}

#[test]
fn shards_merge_into_the_whole() {
    let mut sandbox = Sandbox::new();
    archive(&sandbox, (0..20).map(|number| if number % 7 == 2 { 3 } else { 1 }));
    let whole = sandbox.set("LAB_FAULT", "fickle").replay(LAB, &[&"--keep-going", &"a.foz"]).json();
    for shard in 1..=3 {
        sandbox.write(
            &format!("{shard}.json"),
            sandbox.replay(LAB, &[&format!("--shard={shard}/3"), &"a.foz"]).stdout,
        );
    }
    let merged = sandbox.words(&["merge", "--json", "3.json", "1.json", "2.json"]).expect(1).json();
    assert!(
        ["compiles", "compiled", "groups", "incomplete"]
            .iter()
            .all(|&field| merged[field] == whole[field]),
        "{merged:#}"
    );
    assert_mentions(
        &sandbox.words(&["merge", "--json", "1.json", "2.json"]).json()["incomplete"],
        &["1 shard of 3 missing"],
    );
    assert!(sandbox.words(&["merge", "1.json", "1.json"]).refusal().contains("given twice"));
}

#[test]
fn two_builds_are_compared_compile_by_compile() {
    let mut sandbox = Sandbox::new();
    copy_lab_driver(&sandbox);
    let mut compare = |fault, own: &str, other: &str| {
        let arguments: [&dyn AsRef<std::ffi::OsStr>; 5] =
            [&"--keep-going", &"--against", &other, &case("plain.comp"), &case("mixer.comp")];
        sandbox.set("LAB_FAULT", fault).replay(own, &arguments).json()["against"].take()
    };
    let parting = |pass| {
        json!([
            { "item": "c2", "shader": "compute shader", "pass": pass, "other_pass": pass }
        ])
    };
    let worse = compare("undominated-use", "./faulty.so", "./clean.so");
    assert_eq!(
        [&worse["newly_failing"], &worse["fixed"], &worse["partings"][0]["pass"]],
        [&json!(["c2"]), &json!([]), &json!("nir_opt_remove_phis")]
    );
    assert_eq!(compare("undominated-use", "./clean.so", "./faulty.so")["fixed"], json!(["c2"]));
    assert_eq!(
        compare("select-swapped", "./faulty.so", "./clean.so")["partings"],
        parting("nir_opt_peephole_select")
    );
    let same = compare("", "./faulty.so", "./clean.so");
    assert_eq!([&same["compared"], &same["partings"]], [&json!(2), &json!([])]);
}

#[test]
fn a_quick_sweep_misses_nothing_that_stops_mesa() {
    for_each_case(
        faults().iter().filter(|(name, fault)| stops_unprobed(name, fault)),
        |(name, fault)| {
            let mut sandbox = Sandbox::new();
            let input =
                case(fault.get("input").and_then(toml::Value::as_str).unwrap_or("mixer.comp"));
            let thorough = sandbox.set("LAB_FAULT", name).replay(LAB, &[&input]).failure();
            assert_eq!(
                sandbox.replay(LAB, &[&"--quick", &input]).failure()["summary"],
                thorough["summary"],
                "{name}"
            );
        },
    );
    assert_mentions(
        &pluck(
            &Sandbox::new().replay(LAB, &[&"--quick", &case("mixer.comp")]).expect(0).json()["unchecked"],
            "reason",
        ),
        &["only Mesa's own validator"],
    );
}

#[test]
fn a_sweep_that_screens_its_compiles_diagnoses_each_as_if_it_were_alone() {
    let mut sandbox = Sandbox::new();
    let plain = sandbox.spirv("plain.comp");
    let stops_on_mixer = |(_, fault): &(&String, &toml::Value)| {
        fault["kind"].as_str() != Some("mismatch") && fault.get("input").is_none()
    };
    for_each_case(faults().iter().filter(stops_on_mixer), |(name, _)| {
        sandbox.set("LAB_FAULT", name);
        let (input, timeout) = (case("mixer.comp"), format!("--timeout={}", patience(name)));
        let alone = sandbox.replay(LAB, &[&timeout, &input]).failure();
        let mut arguments: Vec<&dyn AsRef<std::ffi::OsStr>> = vec![&timeout, &"-j1", &input];
        arguments.extend([&plain as &dyn AsRef<std::ffi::OsStr>; 20]);
        let swept = sandbox.replay(LAB, &arguments).failure();
        for field in ["signature", "summary", "findings", "blame"] {
            assert_eq!(swept[field], alone[field], "{name}");
        }
    });
}

#[test]
fn a_build_that_stops_differs_from_the_other_in_the_failing_pass() {
    let mut sandbox = Sandbox::new();
    copy_lab_driver(&sandbox);
    let inputs = ["stages/shade.frag", "stages/shade.geom", "mixer.comp", "fickle.comp"].map(case);
    for_each_case(["undominated-use", "fickle"], |fault| {
        let mut arguments: Vec<&dyn AsRef<std::ffi::OsStr>> =
            vec![&"--keep-going", &"--against=./clean.so"];
        arguments.extend(inputs.iter().map(|input| input as &dyn AsRef<std::ffi::OsStr>));
        let report =
            sandbox.set("LAB_FAULT", fault).replay("./faulty.so", &arguments).expect(1).json();
        let (failures, partings) = (&report["failures"], &report["against"]["partings"]);
        assert_eq!(
            [pluck(partings, "item"), pluck(partings, "pass")],
            [pluck(failures, "item"), pluck(failures, "stage")],
            "{fault}"
        );
    });
}

#[test]
fn a_worker_that_is_killed_from_outside_is_no_failure_if_its_retry_passes() {
    let mut sandbox = Sandbox::new();
    // The first process that asks for LAB_FAULT, which only the driver does, is killed.
    let source = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <signal.h>
        #include <string.h>
        #include <sys/stat.h>
        char *getenv(const char *name) {
            if (!strcmp(name, "LAB_FAULT") && !mkdir("killed", 0700)) raise(SIGKILL);
            return ((char *(*)(const char *))dlsym(RTLD_NEXT, "getenv"))(name);
        }"#;
    let directory = tempfile::tempdir().unwrap();
    let library = directory.path().join("kill.so");
    sandbox
        .run("cc", &[&"-shared", &"-fPIC", &"-o", &library, &sandbox.write("kill.c", source)])
        .expect(0);
    let report =
        sandbox.set("LD_PRELOAD", library).replay(LAB, &[&case("mixer.comp")]).expect(0).json();
    assert_eq!(report["compiled"], 1);
    assert_eq!(
        report["notes"],
        json!(["the worker of c1 was killed from outside; a retry passed"])
    );
}

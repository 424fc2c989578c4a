//! Recording adds no invalid usage to an application.

use std::collections::BTreeSet;
use std::path::PathBuf;

use nirscope_format::Capture;

use crate::support::*;

const LAYER: &str = "VK_LAYER_KHRONOS_validation";

/// Uses the newest layer if `APPLICATIONS` names the directory that has it, else the system's.
fn enable_validation(sandbox: &mut Sandbox) {
    if let Some(applications) = std::env::var_os("APPLICATIONS") {
        let libraries = PathBuf::from(applications).join("validation/lib");
        let layer = serde_json::json!({
            "name": LAYER, "type": "GLOBAL", "description": "",
            "library_path": libraries.join("libVkLayer_khronos_validation.so"),
            "api_version": "1.4.0", "implementation_version": "1",
        });
        let manifest = serde_json::json!({ "file_format_version": "1.2.0", "layer": layer });
        let manifest = sandbox.write("validation.json", manifest.to_string());
        sandbox.set("VK_LAYER_PATH", manifest).set("LD_PRELOAD", libraries.join("libstdc++.so.6"));
    }
    sandbox.set("VK_INSTANCE_LAYERS", LAYER).set("VK_LOADER_DEBUG", "layer");
    sandbox.set("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT");
}

/// Captures each scenario of `arrays`. Returns the validation errors, followed by
/// the sizes of the dispatch's resources or why it has none.
fn capture_scenarios<const N: usize>(options: &[&str], scenarios: [&str; N]) -> [String; N] {
    let mut sandbox = Sandbox::new();
    let command =
        [sandbox.build_c("tests/apps/arrays.c", "-lvulkan"), sandbox.spirv("arrays.comp")];
    let command = command.each_ref().map(|path| path.to_str().unwrap());
    enable_validation(&mut sandbox);
    let find_errors = |scenario| {
        let start = ["capture", "-oa.nscap", "--dispatches=all"];
        let finished = sandbox.words(&[&start[..], options, &command, &[scenario]].concat());
        let output = finished.expect(0).stdout.clone() + &finished.stderr;
        assert!(output.contains(&format!("Inserted device layer \"{LAYER}")), "{output}");
        let pattern = regex::Regex::new(r"\b(VUID|SYNC|UNASSIGNED)-[\w-]+").unwrap();
        BTreeSet::from_iter(pattern.find_iter(&output).map(|found| found.as_str().to_owned()))
    };
    scenarios.map(|scenario| {
        let errors = Vec::from_iter(find_errors(scenario));
        let capture = Capture::open(&sandbox.path("a.nscap")).unwrap();
        let dispatch = capture.dispatch(capture.dispatches().kept[0].key).unwrap();
        let sizes = Vec::from_iter(dispatch.resources.iter().map(|resource| resource.size));
        errors.join(" ") + &dispatch.problem.unwrap_or(format!("{sizes:?}"))
    })
}

#[test]
fn descriptors_that_need_not_be_valid_are_not_touched() {
    let scenarios = ["plain", "freed-buffer", "reused-handle", "unused-image", "replaced-image"];
    let unproven = "set 0, binding 1 is partially bound or updated after bind, so its images may be in any layout";
    assert_eq!(
        capture_scenarios(&["--driver", LAB], scenarios),
        [
            "[256, 1048576, 1048576, 1048576]",
            "[256, 1048576, 1048576]",
            "[256, 1048576, 1048576]",
            unproven,
            unproven,
        ]
    );
}

#[test]
fn a_reused_handle_is_not_taken_for_the_destroyed_buffer() {
    // The validation layer would hide the reuse behind handles of its own.
    let sandbox = Sandbox::new();
    let (application, module) =
        (sandbox.build_c("tests/apps/arrays.c", "-lvulkan"), sandbox.spirv("arrays.comp"));
    sandbox
        .nirscope(&[
            &"capture",
            &"--driver",
            &LAB,
            &"-oa.nscap",
            &application,
            &module,
            &"reused-handle",
        ])
        .expect(0);
    let capture = Capture::open(&sandbox.path("a.nscap")).unwrap();
    let dispatch = capture.dispatch(capture.dispatches().kept[0].key).unwrap();
    let slots = dispatch.arguments.iter().map(|argument| (argument.binding, argument.element));
    assert_eq!(Vec::from_iter(slots), [(0, 0), (1, 0), (1, 1)]);
    assert_eq!(outcomes(&sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json()), ["identical"]);
}

#[test]
fn images_are_copied_only_where_the_queues_allow_it() {
    assert_eq!(
        capture_scenarios(&["--driver", LAB, "--target", "radv:navi21"], ["depth", "concurrent"]),
        [
            "set 0, binding 1 is a depth image, which only a graphics queue may copy",
            "set 0, binding 1 needs a layout transition to be copied, and another queue or the \
             host may be reading it",
        ]
    );
}

#[test]
fn memory_requirements_are_queried_with_the_usage_that_is_created() {
    let mut sandbox = Sandbox::new();
    let driver = sandbox.path("libvulkan_usage.so");
    std::fs::rename(sandbox.build_c("tests/apps/usage_icd.c", "-shared -fPIC"), &driver).unwrap();
    let application = sandbox.build_c("tests/apps/requirements.c", "-lvulkan");
    sandbox.set("REAL_DRIVER", STOCK);
    let finished =
        sandbox.nirscope(&[&"capture", &"--driver", &driver, &"-oa.nscap", &application]);
    assert_eq!(
        finished.expect(0).stdout,
        "query buffer 0x21\ncreate buffer 0x21\nquery image 0x5\ncreate image 0x5\n"
    );
}

//! The stages and the state that are generated around bare shaders.

use std::collections::BTreeSet;
use std::path::PathBuf;

use nirscope_format::Compile;
use serde_json::json;

use crate::support::*;

const LAYER: &str = "VK_LAYER_KHRONOS_validation";
const RADV: &str = "--target=radv:navi21";

/// Each GLSL function that the test shaders apply to their inputs, and its AMD instruction.
const INSTRUCTIONS: [(&str, &str); 4] =
    [("sin(", "v_sin_f"), ("cos(", "v_cos_f"), ("exp2(", "v_exp_f"), ("log2(", "v_log_f")];

fn list_shaders() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(case("interfaces")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// Takes the layer in `VALIDATION_LAYER_DIRECTORY` if that is set, and else the system's.
fn enable_validation(sandbox: &mut Sandbox) {
    if let Some(directory) = std::env::var_os("VALIDATION_LAYER_DIRECTORY").map(PathBuf::from) {
        let layer = json!({
            "name": LAYER,
            "type": "GLOBAL",
            "library_path": directory.join("lib/libVkLayer_khronos_validation.so"),
            "api_version": "1.4.0",
            "implementation_version": "1",
            "description": "",
        });
        let manifest = json!({ "file_format_version": "1.2.0", "layer": layer });
        let manifest = sandbox.write("validation.json", manifest.to_string());
        sandbox
            .set("VK_LAYER_PATH", manifest)
            .set("LD_PRELOAD", directory.join("lib/libstdc++.so.6"));
    }
    sandbox.set("VK_INSTANCE_LAYERS", LAYER).set("VK_LOADER_DEBUG", "layer");
}

#[test]
fn every_shader_is_completed_with_valid_spirv() {
    let complete = |path: &PathBuf| {
        let Ok(Compile::Pipeline(mut pipeline)) =
            nirscope_interop::open(path).unwrap().items[0].compile()
        else {
            panic!("{path:?} is not a pipeline")
        };
        nirscope_interop::complete_pipeline(&mut pipeline).unwrap();
        let models = pipeline.stages.iter().skip(1).map(|stage| {
            let words = nirscope_spirv::words(stage.module.as_ref().unwrap().bytes());
            format!(" {:?}", nirscope_spirv::Module::new(&words).entry_points()[0].model.unwrap())
        });
        format!("{}:{}\n", path.file_name().unwrap().display(), String::from_iter(models))
    };
    let expected = include_str!("generated-stages.txt");
    assert_eq!(String::from_iter(list_shaders().iter().map(complete)), expected);
}

#[test]
fn all_of_a_bare_shaders_code_reaches_the_machine_code() {
    let sandbox = Sandbox::new();
    sandbox.replay("system", &[&RADV, &"--trace=a.nscap", &case("interfaces")]).expect(0);
    let mut missing = Vec::new();
    for (index, path) in list_shaders().into_iter().enumerate() {
        let source = std::fs::read_to_string(&path).unwrap();
        let shown =
            sandbox.words(&["show", "a.nscap", &nirscope_format::item_name(index), "--asm"]);
        let assembly = &shown.expect(0).stdout;
        for (function, instruction) in INSTRUCTIONS {
            if source.contains(function) && !assembly.contains(instruction) {
                missing.push((path.clone(), instruction));
            }
        }
    }
    assert_eq!(missing, []);
}

#[test]
fn bare_shaders_of_every_stage_are_clean_under_the_validation_layer() {
    let mut sandbox = Sandbox::new();
    enable_validation(&mut sandbox);
    let (interfaces, stages, compute) = (case("interfaces"), case("stages"), case("mixer.comp"));
    let runs = [
        sandbox.replay(STOCK, &[&"--keep-going", &interfaces, &stages, &compute]),
        sandbox.replay("system", &[&"--keep-going", &RADV, &interfaces, &stages, &compute]),
    ];
    for run in runs {
        assert!(run.stderr.contains(&format!("Inserted device layer \"{LAYER}")), "{}", run.stderr);
        assert!(run.json()["compiled"].as_u64().unwrap() >= 25, "{}", run.stdout);
        let words = run.stderr.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_');
        let mut rules = BTreeSet::from_iter(words.filter(|word| word.starts_with("VUID-")));
        // A distribution's layer can be older than the driver's feature structures.
        if std::env::var_os("VALIDATION_LAYER_DIRECTORY").is_none() {
            rules.remove("VUID-VkDeviceCreateInfo-pNext-pNext");
        }
        assert_eq!(rules, BTreeSet::new(), "{}", run.stderr);
    }
}

#[test]
fn a_tessellation_control_shader_sets_the_modes_of_its_neighbor() {
    let shader = case("interfaces/tess-control-alone.spvasm");
    let report = Sandbox::new().replay(LAB, &[&shader]).expect(0).json();
    assert_eq!([&report["compiled"], &report["unchecked"]], [&json!(1), &json!([])]);
}

#[test]
fn stages_are_linked_only_if_their_interfaces_match() {
    let link = |names: &[&str]| {
        let mut input = nirscope_interop::Input::default();
        for name in names {
            input.append(nirscope_interop::open(&case(&format!("interfaces/{name}"))).unwrap());
        }
        input.link_stages().map(|()| input.items.len()).map_err(|error| error.to_string())
    };
    assert_eq!(link(&["aggregates.frag", "aggregates.vert"]), Ok(1));
    assert_eq!(link(&["patches.tese", "patches.tesc", "varying-input.frag"]), Ok(1));
    assert_eq!(link(&["payload.task", "payload.mesh", "per-primitive.frag"]), Ok(1));
    let errors = [
        link(&["wide.vert", "varying-input.frag"]),
        link(&["wide.vert", "narrow.vert"]),
        link(&["wide.vert", "payload.mesh"]),
        link(&["wide.vert", "trace.rgen"]),
        link(&["../mixer.comp"]),
    ];
    assert_eq!(
        errors.map(Result::unwrap_err),
        [
            "the Fragment shader has an input at location 0, component 0, for which the Vertex \
             shader has no output of the same type",
            "a graphics pipeline has at most one Vertex shader",
            "task and mesh shaders cannot be in one pipeline with a Vertex shader",
            "graphics and ray tracing shaders cannot be in one pipeline",
            "a pipeline is made only from bare graphics or ray tracing shaders",
        ]
    );
}

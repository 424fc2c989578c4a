//! What is replayed is legal on the device and whole, or the report says why it is not.

use std::sync::Arc;

use nirscope_format::{ApplicationInfo, Compile, Constant, Device, Pipeline, Structure};
use serde_json::{Value, json};

use crate::support::*;

const RADV: &str = "--target=radv:navi21";

fn read_pipeline(path: &std::path::Path) -> Pipeline {
    match nirscope_interop::open(path).unwrap().items[0].compile() {
        Ok(Compile::Pipeline(pipeline)) => pipeline,
        other => panic!("{other:?}"),
    }
}

fn write_archive(sandbox: &Sandbox, name: &str, pipelines: impl IntoIterator<Item = Pipeline>) {
    sandbox.write(
        name,
        nirscope_interop::archive(pipelines.into_iter().map(Compile::Pipeline)).unwrap(),
    );
}

/// Without the driver's name, which ends each reason.
fn list_skip_reasons(report: &Value) -> Vec<String> {
    let driver = report["driver"]["name"].as_str().unwrap();
    let skipped = report["skipped"].as_array().unwrap().iter();
    skipped.map(|skip| skip["reason"].as_str().unwrap().replace(driver, "DRIVER")).collect()
}

#[test]
fn a_shader_that_the_device_cannot_take_is_a_skip_that_names_the_lack() {
    let sandbox = Sandbox::new();
    let write_shader = |name: &str, declarations: &str, body: &str| {
        let buffer = "layout(binding = 0) buffer Data { uint values[]; };";
        sandbox.write(
            name,
            format!("#version 450\n{buffer}\n{declarations}\nvoid main() {{ {body} }}"),
        );
    };
    write_shader("shared.comp", "shared uint tile[20000];", "values[0] = tile[values[1]];");
    write_shader("group.comp", "layout(local_size_x = 64, local_size_y = 32) in;", "");
    write_shader(
        "push.comp",
        "layout(push_constant) uniform Push { layout(offset = 1020) uint last; };",
        "values[0] = last;",
    );
    write_shader(
        "sized.comp",
        "layout(local_size_x_id = 3) in;",
        "values[0] = gl_WorkGroupSize.x;",
    );
    write_shader(
        "aliased.comp",
        "layout(binding = 0) uniform usampler2D image;",
        "values[0] = texelFetch(image, ivec2(0), 0).x;",
    );
    let mut specialized = read_pipeline(&sandbox.path("sized.comp"));
    specialized.stages[0].constants.push(Constant { id: 3, value: 4096u32.to_le_bytes().into() });
    write_archive(&sandbox, "sized.foz", [specialized]);
    let [capability, feature, bitwise, heap] = [
        "unsupported-capability.comp",
        "unsupported-feature.comp",
        "bitwise-size-blame.spvasm",
        "heap.foz",
    ]
    .map(|name| case(&format!("legality/{name}")));
    let run = sandbox.replay(
        "system",
        &[
            &RADV,
            &capability,
            &feature,
            &bitwise,
            &heap,
            &"shared.comp",
            &"group.comp",
            &"push.comp",
            &"sized.foz",
            &"aliased.comp",
        ],
    );
    assert_eq!(
        list_skip_reasons(&run.expect(125).json()),
        [
            "it needs the capability GroupNonUniformPartitionedEXT (shaderSubgroupPartitioned or \
             subgroupSupportedOperations), which DRIVER does not have",
            "it needs shaderBufferFloat32AtomicAdd for OpAtomicFAddEXT, which DRIVER does not have",
            "it needs maintenance9 for OpBitReverse, which DRIVER does not have",
            "it needs VK_EXT_descriptor_heap, which DRIVER does not have",
            "it needs a maxComputeSharedMemorySize of 80000, and DRIVER has 65536",
            "it needs a maxComputeWorkGroupInvocations of 2048, and DRIVER has 1024",
            "it needs a maxPushConstantsSize of 1024, and DRIVER has 256",
            "it needs a maxComputeWorkGroupSize[0] of 4096, and DRIVER has 1024",
            "it uses set 0, binding 0 as both StorageBuffer and CombinedImageSampler, which needs a \
             layout with a mutable descriptor type",
        ]
    );
}

#[test]
fn a_float_mode_that_the_device_lacks_is_a_skip() {
    let sandbox = Sandbox::new();
    let source = std::fs::read_to_string(case("legality/float-mode.spvasm")).unwrap();
    let preserving =
        sandbox.write("a.spvasm", source.replace("RoundingModeRTZ", "RoundingModeRTE"));
    let run = sandbox.replay(STOCK, &[&case("legality/float-mode.spvasm"), &preserving]);
    let report = run.expect(125).json();
    assert_eq!(report["compiled"], 1);
    assert_eq!(
        list_skip_reasons(&report),
        ["it needs the capability RoundingModeRTZ (shaderRoundingModeRTZFloat16 or \
          shaderRoundingModeRTZFloat32 or shaderRoundingModeRTZFloat64), which DRIVER does not have"]
    );
}

#[test]
fn a_descriptor_heap_mapping_survives_an_archive() {
    let sandbox = Sandbox::new();
    let pipeline = read_pipeline(&case("legality/heap.foz"));
    assert!(pipeline.unrecorded().is_empty());
    let mapping = pipeline.stages[0].chain[0].under("pMappings").next().unwrap();
    assert_eq!(mapping.scalar("resourceMask"), 0x7fff_ffff);
    assert_eq!(Vec::from_iter(mapping.children.iter().map(|it| &it.member)), ["constantOffset"]);
    write_archive(&sandbox, "a.foz", [pipeline.clone()]);
    assert_eq!(read_pipeline(&sandbox.path("a.foz")).stages, pipeline.stages);
}

#[test]
fn a_descriptor_heap_pipeline_compiles_where_the_driver_has_the_extension() {
    let run = Sandbox::new().replay(NEWEST, &[&"--backend=always", &case("legality/heap.foz")]);
    let report = run.expect(0).json();
    assert_eq!([&report["compiled"], &report["unchecked"]], [&json!(1), &json!([])]);
}

#[test]
fn legal_glsl_compiles_although_glslang_lays_out_its_shared_and_local_arrays() {
    let sandbox = Sandbox::new();
    let shaders = ["legal-shared-array.comp", "array-copies.comp"];
    let [shared, copies] = shaders.map(|name| case(&format!("legality/{name}")));
    assert_eq!(sandbox.replay(STOCK, &[&shared, &copies]).expect(0).json()["compiled"], 2);
}

#[test]
fn an_invalid_module_is_attributed_to_its_generator() {
    let sandbox = Sandbox::new();
    let compiled = read_pipeline(&case("plain.comp")).stages.remove(0).module.unwrap();
    let without_function_end = &compiled.bytes()[..compiled.bytes().len() - 4];
    let failure = sandbox.replay(STOCK, &[&sandbox.write("a.spv", without_function_end)]).failure();
    assert_eq!(verdict(&failure), ["spirv-invalid", "null", "unknown"]);
    assert_mentions(&failure["blame_reason"], &["glslang accepted the GLSL"]);

    let mut module = std::fs::read(sandbox.spirv("invalid/store-type.spvasm")).unwrap();
    let naga_generator = 28u32 << 16;
    module[8..12].copy_from_slice(&naga_generator.to_le_bytes());
    let failure = sandbox.replay(STOCK, &[&sandbox.write("a.spv", module)]).failure();
    assert_eq!(verdict(&failure), ["spirv-invalid", "null", "input"]);
    assert_mentions(&failure["blame_reason"], &["Its generator is gfx-rs community Naga"]);
}

#[test]
fn a_refusal_of_operands_that_the_validator_does_not_check_is_not_the_drivers_fault() {
    let failure =
        Sandbox::new().replay(LAB, &[&RADV, &case("legality/vendor-operand.spvasm")]).failure();
    assert_eq!(verdict(&failure), ["spirv-parse", "spirv_to_nir", "unknown"]);
}

#[test]
fn transform_feedback_of_16_bit_outputs_is_invalid() {
    let sandbox = Sandbox::new();
    let check = |ty: &str| {
        let source = format!(
            "#version 450\n#extension GL_EXT_shader_explicit_arithmetic_types : require\n\
             layout(location = 0, xfb_offset = 0) out Block {{ {ty} value; }} block;\n\
             layout(location = 1) out float16_t uncaptured;\n\
             void main() {{ block.value = {ty}(1); uncaptured = 1.0hf; }}"
        );
        let report = sandbox.replay("system", &[&RADV, &sandbox.write("a.vert", source)]).json();
        pluck(&report["failures"], "signature")
    };
    assert_eq!([check("vec2"), check("f16vec2")], [json!([]), json!(["spirv-invalid/OpVariable"])]);
}

#[test]
fn entries_after_damage_in_an_archive_are_recovered_and_the_damage_is_reported() {
    let sandbox = Sandbox::new();
    let pipeline = read_pipeline(&case("plain.comp"));
    let specialize = |id| {
        let mut pipeline = pipeline.clone();
        pipeline.stages[0].constants.push(Constant { id, value: vec![0; 4] });
        pipeline
    };
    write_archive(&sandbox, "whole.foz", (0..4).map(specialize));
    let whole = std::fs::read(sandbox.path("whole.foz")).unwrap();
    let name = format!("{:024x}", 7);
    let windows = whole.windows(name.len()).enumerate();
    let headers =
        Vec::from_iter(windows.filter(|(_, it)| *it == name.as_bytes()).map(|(at, _)| at));
    let overwrite = |offset: usize, bytes: &[u8]| {
        let mut damaged = whole.clone();
        damaged[offset..][..bytes.len()].copy_from_slice(bytes);
        damaged
    };
    let length_offset = headers[1] + 40;
    let archives = [
        whole.clone(),
        overwrite(length_offset, &u32::MAX.to_le_bytes()),
        overwrite(length_offset, &700u32.to_le_bytes()),
        overwrite(length_offset, &9u32.to_le_bytes()),
        overwrite(headers[1], b"not a name"),
        whole[..whole.len() - 9].to_vec(),
    ];
    let count_pipelines_and_losses = |archive: &Vec<u8>| {
        let input = nirscope_interop::open(&sandbox.write("a.foz", archive)).unwrap();
        (input.items.iter().filter(|item| item.compile().is_ok()).count(), input.losses.len())
    };
    assert_eq!(
        archives.each_ref().map(count_pipelines_and_losses),
        [(4, 0), (4, 1), (4, 1), (3, 1), (3, 1), (3, 1)]
    );
    let run = sandbox.replay(STOCK, &[&sandbox.write("a.foz", &archives[1])]);
    assert_eq!(run.expect(125).json()["compiled"], 4);
}

#[test]
fn driconf_sees_the_recorded_application_and_engine() {
    let mut sandbox = Sandbox::new();

    sandbox.write(
        "10-test.conf",
        r#"<driconf><device driver="radv">
             <engine engine_name_match="Engine" engine_versions="7:9">
               <option name="radv_invariant_geom" value="true"/>
             </engine>
           </device></driconf>"#,
    );
    let directory = sandbox.path("");
    sandbox.set("DRIRC_CONFIGDIR", directory);
    let source = "#version 450\nlayout(location = 0) in vec4 a;\n\
                  void main() { gl_Position = a * a.x + a.y; }";
    let bare = read_pipeline(&sandbox.write("a.vert", source));
    let record = |engine_version| {
        let application =
            ApplicationInfo { engine_name: "Engine".into(), engine_version, ..Default::default() };
        Pipeline { device: Arc::new(Device { application, ..Device::default() }), ..bare.clone() }
    };
    write_archive(&sandbox, "matching.foz", [record(7)]);
    write_archive(&sandbox, "other.foz", [record(3)]);
    let inputs: [&dyn AsRef<std::ffi::OsStr>; 5] =
        [&RADV, &"--jobs=1", &"--trace=a.nscap", &"other.foz", &"matching.foz"];
    sandbox.replay("system", &inputs).expect(0);
    // ACO marks the instructions that compute an invariant position.
    let [other_count, matching_count] = ["c1", "c2"].map(|item| {
        let shown = sandbox.words(&["show", "a.nscap", item, "--asm"]);
        shown.expect(0).stdout.matches("(precise)").count()
    });
    // Four multiplications and four additions.
    assert_eq!(matching_count, other_count + 8);
}

#[test]
fn a_dispatch_that_depends_on_another_subgroup_size_is_not_run() {
    let sandbox = Sandbox::new();
    let replay_recorded = |name: &str, subgroup_size| {
        let input = nirscope_interop::open(&case(name)).unwrap();
        let (item, mut pipeline) = (&input.items[0], read_pipeline(&case(name)));
        Arc::make_mut(&mut pipeline.device).subgroup_size = Some(subgroup_size);
        let capture = item.store.as_ref().unwrap().capture().unwrap();
        let dispatch = capture.dispatch(item.dispatches[0].key).ok();
        let recorded = nirscope_interop::Case {
            compile: Compile::Pipeline(pipeline),
            dispatch,
            expected: Vec::new(),
        };
        sandbox.replay(STOCK, &[&sandbox.write("a.nscap", recorded.capture().unwrap())]).json()
    };
    assert_eq!(replay_recorded("legality/hex.amber", 64)["skipped"], json!([]));
    let reasons = list_skip_reasons(&replay_recorded("legality/subgroup-sum.amber", 64));
    let expected = "it depends on the subgroup size, which was 64 when it was recorded and is ";
    assert!(reasons.len() == 1 && reasons[0].starts_with(expected), "{reasons:?}");
}

#[test]
fn an_amber_script_gets_its_features_numbers_and_tolerance_as_in_amber() {
    let sandbox = Sandbox::new();
    let robust = case("legality/robust.amber");
    assert!(read_pipeline(&robust).device.has_feature("robustBufferAccess"));
    let hex = case("legality/hex.amber");
    assert_eq!(sandbox.replay(STOCK, &[&robust, &hex]).expect(0).json()["compiled"], 2);

    // The next float after 17 is outside Amber's default tolerance.
    let script = std::fs::read_to_string(hex).unwrap().replace("EQ 17.0", "EQ 17.000002");
    assert_eq!(
        sandbox.replay(STOCK, &[&sandbox.write("a.amber", script)]).failure()["kind"],
        "mismatch"
    );

    let script = std::fs::read_to_string(case("legality/subgroup-sum.amber")).unwrap();
    let options = "ATTACH sum\nSUBGROUP sum\nFULLY_POPULATED on\nREQUIRED_SIZE 32\nEND";
    let script = sandbox.write("a.amber", script.replace("ATTACH sum", options));
    let stage = read_pipeline(&script).stages.remove(0);
    let required_size = Structure::new(1_000_225_001, &[("requiredSubgroupSize", 32)]);
    assert_eq!((stage.flags, stage.chain), (2, vec![required_size]));
}

#[test]
fn a_shader_test_gets_shader_dbs_options_and_a_recording_its_applications() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "10-test.conf",
        r#"<driconf><device><application name="Game" executable="game">
             <option name="allow_glsl_extension_directive_midshader" value="true"/>
           </application></device></driconf>"#,
    );
    let directory = sandbox.path("");
    sandbox.set("DRIRC_CONFIGDIR", directory);
    let test = case("legality/midshader.shader_test");
    for executable in ["game", "other"] {
        let mut compile = nirscope_interop::open(&test).unwrap().items[0].compile().unwrap();
        if let Compile::Glsl(glsl) = &mut compile {
            glsl.executable = executable.into();
        }
        let recorded = nirscope_interop::Case { compile, dispatch: None, expected: Vec::new() };
        sandbox.write(&format!("{executable}.nscap"), recorded.capture().unwrap());
    }
    let run = sandbox
        .replay("system", &[&"--keep-going", &"--jobs=1", &test, &"game.nscap", &"other.nscap"]);
    let failure = run.failure();
    assert_eq!([&failure["item"], &failure["kind"]], ["c3", "api-error"]);
}

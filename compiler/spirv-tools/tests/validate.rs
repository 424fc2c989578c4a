//! Verdicts that depend on how the validator is built and configured.

use nirscope_spirv::Module;
use nirscope_spirv_tools::{Environment, Relaxations, Verdict, assemble, validate};

fn validate_text(text: &str) -> Verdict {
    let words = assemble(&format!("; Version: 1.5\n{text}")).unwrap();
    let environment = Environment::Vulkan { minor: 3, relaxations: Relaxations::default() };
    validate(&Module::new(&words), environment)
}

/// A shader of `stage` with one variable that is decorated as `built_in`.
fn build_mesh_module(stage: &str, built_in: &str) -> String {
    let (modes, decoration, storage, variable_type) = match stage {
        "Fragment" => {
            ("OpExecutionMode %main OriginUpperLeft", "OpDecorate %id Flat", "Input", "%int")
        }
        _ => (
            "OpExecutionMode %main LocalSize 1 1 1\nOpExecutionMode %main OutputVertices 3\n\
             OpExecutionMode %main OutputPrimitivesEXT 1\nOpExecutionMode %main OutputTrianglesEXT",
            "",
            "Output",
            "%array",
        ),
    };
    format!(
        "OpCapability MeshShadingEXT
         OpCapability MultiViewport
         OpExtension \"SPV_EXT_mesh_shader\"
         OpMemoryModel Logical GLSL450
         OpEntryPoint {stage} %main \"main\" %id
         {modes}
         OpDecorate %id BuiltIn {built_in}
         {decoration}
         %void = OpTypeVoid
         %function = OpTypeFunction %void
         %int = OpTypeInt 32 1
         %one = OpConstant %int 1
         %array = OpTypeArray %int %one
         %pointer = OpTypePointer {storage} {variable_type}
         %id = OpVariable %pointer {storage}
         %main = OpFunction %void None %function
         %entry = OpLabel
         OpReturn
         OpFunctionEnd"
    )
}

#[test]
fn rules_for_mesh_outputs_apply_only_to_mesh_shaders() {
    let built_ins = ["PrimitiveId", "Layer", "ViewportIndex"];
    let inputs = built_ins.map(|name| validate_text(&build_mesh_module("Fragment", name)));
    assert_eq!(inputs, [const { Verdict::Valid }; 3]);

    let lacks_decoration = |name| {
        matches!(validate_text(&build_mesh_module("MeshEXT", name)),
            Verdict::Invalid { message, .. } if message.contains("PerPrimitiveEXT decoration"))
    };
    assert_eq!(built_ins.map(lacks_decoration), [true; 3]);
}

#[test]
fn descriptor_indexing_needs_no_extension_in_spirv_1_5() {
    let text = format!("OpCapability InputAttachmentArrayDynamicIndexing\n{}", build_nested_ifs(0));
    assert_eq!(validate_text(&text), Verdict::Valid);
}

fn build_nested_ifs(depth: usize) -> String {
    let headers = String::from_iter((0..depth).map(|level| {
        format!(
            "OpSelectionMerge %merge{level} None\n\
             OpBranchConditional %true %then{level} %merge{level}\n%then{level} = OpLabel\n"
        )
    }));
    let merges = String::from_iter(
        (0..depth).rev().map(|level| format!("OpBranch %merge{level}\n%merge{level} = OpLabel\n")),
    );
    format!(
        "OpCapability Shader
         OpMemoryModel Logical GLSL450
         OpEntryPoint GLCompute %main \"main\"
         OpExecutionMode %main LocalSize 1 1 1
         %void = OpTypeVoid
         %function = OpTypeFunction %void
         %bool = OpTypeBool
         %true = OpConstantTrue %bool
         %main = OpFunction %void None %function
         %entry = OpLabel
         {headers}{merges}OpReturn
         OpFunctionEnd"
    )
}

#[test]
fn control_flow_past_the_nesting_limit_is_unchecked() {
    assert_eq!(validate_text(&build_nested_ifs(100)), Verdict::Valid);
    assert_eq!(
        validate_text(&build_nested_ifs(1000)),
        Verdict::Unchecked("its control flow is nested more than 200 deep".into())
    );
}

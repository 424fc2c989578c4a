//! `--check` finds a miscompile however the result is stored, and blames no legal shader.

use nirscope_eval::{Environment, EvalOptions, Execution};
use nirscope_format::{Capture, Compile, Structure};
use serde_json::{Value, json};

use crate::support::*;

/// Computes `value` in a way that each planted miscompile of integer code changes, and stores it
/// with `STORE`.
const TEMPLATE: &str = "#version 450
layout(local_size_x = 16) in;
layout(binding = 0) buffer Outputs { uint outputs[64]; float floats[64]; };
layout(binding = 1) readonly buffer Inputs { uint first; uint second; uint inputs[]; };
layout(binding = 2) buffer Counter { uint count; };
shared uint tile[16];
void main() {
    uint index = gl_LocalInvocationIndex, loaded = 0u, value;
    if (index < 12u) loaded = inputs[index];
    tile[index] = loaded & 15u;
    barrier();
    uint sum = tile[15u - index];
    for (uint step = 1u; step < 4u; step++) sum = sum * 3u + step;
    sum += (0xf0000000u + sum * 0x10001u) >> (24u + (index & 1u));
    if ((index & 1u) == 0u) value = sum + 1000u; else value = sum ^ 5u;
    float quotient = float(value) / 3.0;
    STORE;
}
";

const STORES: [&str; 6] = [
    "floats[index] = quotient",
    "outputs[index] = floatBitsToUint(quotient)",
    "outputs[index] = (floatBitsToUint(quotient) ^ 0x5bd1e995u) * 31u + index",
    "outputs[index] = packHalf2x16(vec2(quotient, 1.0 / 7.0))",
    "outputs[index] = uint(quotient * 5.0)",
    "outputs[atomicAdd(count, 1u) & 63u] = value",
];

fn check_case(sandbox: &Sandbox, name: &str) -> Value {
    sandbox.bisect(LAB, &[&case(&format!("checked/{name}"))]).json()
}

#[test]
fn a_miscompile_is_found_however_the_result_is_stored() {
    let faults = [
        ("", None),
        ("select-swapped", Some("nir_opt_peephole_select")),
        ("unroll-short", Some("nir_opt_loop_unroll")),
        ("backend-shift", Some("backend")),
    ];
    let cases = faults.into_iter().flat_map(|fault| STORES.map(|store| (fault, store)));
    for_each_case(cases, |((fault, stage), store)| {
        let mut sandbox = Sandbox::new();
        let path = sandbox.write("stores.comp", TEMPLATE.replace("STORE", store));
        let report = sandbox.set("LAB_FAULT", fault).bisect(LAB, &[&"--only=d1", &path]).json();
        let stages = pluck(&report["failures"], "stage");
        assert_eq!(stages, json!(Vec::from_iter(stage)), "{fault}, {store}: {report:#}");
        let expected = if stage.is_some() { "differs" } else { "agrees" };
        assert_eq!(standings(&report), [expected], "{fault}, {store}: {report:#}");
    });
}

#[test]
fn rounding_and_invocation_order_hide_no_miscompile() {
    let names =
        ["missed-float-bits.comp", "missed-nan-under-noise.comp", "missed-atomic-append.comp"];
    for_each_case(names, |name| {
        let report = check_case(Sandbox::new().set("LAB_FAULT", "select-swapped"), name);
        let expected = ["mismatch", "nir_opt_peephole_select", "driver"];
        assert_eq!(verdict(&report["failures"][0]), expected, "{name}: {report:#}");
    });
}

#[test]
fn a_legal_shader_is_no_failure_and_what_was_not_compared_is_named() {
    let cases = [
        ("legal-atomic-load.comp", "agrees", None),
        ("data-driven-loop.comp", "agrees", None),
        ("legal-fp16-overflow.comp", "inconclusive", Some("depends on an overflow")),
        ("legal-large-sine.comp", "inconclusive", Some("outside a function's accurate range")),
        ("legal-table-lookup.comp", "inconclusive", Some("its inputs are generated")),
        ("endless-on-generated-data.comp", "unevaluated", Some("within the work limit")),
        ("store-past-last-layer.comp", "inconclusive", Some("writes outside this image")),
        ("subgroup32.amber", "inconclusive", Some("it works with subgroups of 32")),
    ];
    for_each_case(cases, |(name, standing, reason)| {
        let report = check_case(&Sandbox::new(), name);
        assert_eq!(report["failures"], json!([]), "{name}: {report:#}");
        assert_eq!(standings(&report)[0], standing, "{name}: {report:#}");
        match reason {
            Some(reason) => assert_mentions(&pluck(&report["unchecked"], "reason"), &[reason]),
            None => assert_eq!(report["unchecked"], json!([]), "{name}"),
        }
    });
}

#[test]
fn a_non_uniform_broadcast_is_blamed_on_the_input() {
    let report = check_case(&Sandbox::new(), "non-uniform-broadcast.comp");
    assert_eq!(pluck(&report["failures"], "signature"), json!(["undefined-behaviour/non-uniform"]));
    assert_eq!(report["failures"][0]["blame"], "input");
}

#[test]
fn robust_buffer_access_is_enabled_by_the_feature_or_by_the_pipeline() {
    let (sandbox, script) = (Sandbox::new(), case("legality/robust.amber"));
    let report = sandbox.bisect(LAB, &[&"--trace=t.nscap", &script]).expect(0).json();
    assert_all_agree(&report);

    let trace = Capture::open(&sandbox.path("t.nscap")).unwrap();
    let keys = [0, 1, 2].map(|part| {
        report["redispatched"][0]["data"][part].as_str().map(|key| key.parse().unwrap())
    });
    let timeline = trace.timeline(trace.timelines().next().unwrap().unwrap().key).unwrap();
    let (tables, first) = (&timeline.outline.tables, trace.shader(&timeline, 0).unwrap());
    // The feature, `storageBuffers`, and whether the stores past the buffer are then undefined.
    let cases =
        [(true, 0, false), (true, 1, true), (false, 0, true), (false, 2, false), (false, 3, false)];
    for_each_case(cases, |(has_feature, behavior, is_undefined)| {
        let mut compile = trace.compile(trace.compile_keys()[0]).unwrap();
        let Compile::Pipeline(pipeline) = &mut compile else { panic!("not a pipeline") };
        if !has_feature {
            pipeline.device = Default::default();
        }
        pipeline.chain.push(Structure::new(1_000_068_000, &[("storageBuffers", behavior)]));
        let dispatch = trace.performance(keys).unwrap().dispatch;
        let environment =
            Environment::new(&compile, dispatch, "", tables, &|_| Some(first.clone())).unwrap();
        let execution =
            Execution::new(&environment, &first, tables, EvalOptions::with_work_limit(1 << 20));
        assert_eq!(
            execution.unwrap().find_undefined().is_some(),
            is_undefined,
            "{has_feature}, {behavior}"
        );
    });
}

#[test]
fn a_scalar_that_is_read_through_a_swizzle_is_shown_once() {
    let mut sandbox = Sandbox::new();
    let source = "#version 450
layout(local_size_x = 2) in;
layout(binding = 0) buffer Data { uvec4 values[]; };
void main() {
    uint index = gl_LocalInvocationIndex, selected;
    if (index == 0u) selected = index + 6u; else selected = index ^ 9u;
    values[index] += selected;
}";
    let path = sandbox.write("swizzle.comp", source);
    let failure = sandbox.set("LAB_FAULT", "select-swapped").bisect(LAB, &[&path]).failure();
    let finding = &failure["findings"][0];
    assert_eq!([&finding["expected"], &finding["actual"]], ["6", "9"], "{failure:#}");
}

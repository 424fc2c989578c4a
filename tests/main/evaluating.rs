//! Evaluating dispatches after each pass, on real Mesa with faults planted in it.

mod verdicts;

use nirscope_eval::{Environment, EvalOptions};
use nirscope_format::Capture;
use nirscope_nir::{Instr, InstrId, Op, Shape, TypeId};
use serde_json::json;

use crate::support::screen::Screen;
use crate::support::*;

/// A compute shader of 64 invocations, with `result` and `data`.
fn shader(sandbox: &Sandbox, declarations: &str, body: &str) -> std::path::PathBuf {
    let buffers = "layout(binding = 0) buffer Out { uint result[]; };\n\
                   layout(binding = 1) buffer In { uint data[]; };";
    sandbox.write(
        "own.comp",
        format!(
            "#version 450\n\
             {declarations}\n\
             layout(local_size_x = 64) in;\n\
             {buffers}\n\
             void main() {{\n\
             uint i = gl_LocalInvocationIndex;\n\
             {body}\n\
             }}\n"
        ),
    )
}

/// A piglit test of a kernel `k(out, in)`, with `in` counting up from one.
fn kernel(sandbox: &Sandbox, items: usize, expected: &str, body: &str) -> std::path::PathBuf {
    let numbers = Vec::from_iter((1..=items).map(|number| number.to_string())).join(" ");
    let test = format!(
        "kernel_name: k\n\
         dimensions: 1\n\
         global_size: {items} 0 0\n\
         arg_out: 0 buffer int[{items}] {expected}\n\
         arg_in: 1 buffer int[{items}] {numbers}"
    );
    sandbox.write(
        "own.cl",
        format!(
            "/*!\n\
             [config]\n\
             name: own\n\
             [test]\n\
             {test}\n\
             !*/\n\
             kernel void k(global int *out, global int *in) {{\n\
             int i = get_global_id(0);\n\
             {body}\n\
             }}\n"
        ),
    )
}

#[test]
fn every_snapshot_of_a_clean_driver_agrees_with_it() {
    for entry in std::fs::read_dir(case("evaluated")).unwrap() {
        let path = entry.unwrap().path();
        // lavapipe 26 is built without OpenCL, and with an LLVM too old for its integer images.
        let is_portable = !path.ends_with("pointers.cl") && !path.ends_with("images.comp");
        for driver in [LAB, NEWEST].into_iter().take(if is_portable { 2 } else { 1 }) {
            assert_all_agree(
                &Sandbox::new().bisect(driver, &[&"--every-snapshot", &path]).expect(0).json(),
            );
        }
    }
}

#[test]
fn every_kind_of_recorded_dispatch_is_evaluated() {
    let sandbox = Sandbox::new();
    let vulkan =
        [sandbox.build_c("tests/apps/dispatches.c", "-lvulkan"), sandbox.spirv("bindings.comp")];
    let opencl = [sandbox.build_c("tests/apps/launches.c", "-lOpenCL")];
    for command in [&vulkan[..], &opencl] {
        let words = Vec::from_iter(
            ["run", "--check", "--json", "--dispatches=all", "--driver", LAB, "--"]
                .into_iter()
                .chain(command.iter().map(|word| word.to_str().unwrap())),
        );
        assert_all_agree(&sandbox.words(&words).expect(0).json());
    }
}

#[test]
fn every_fault_that_miscompiles_is_traced_to_its_stage() {
    let faults = faults();
    let miscompiles = faults.iter().filter(|(_, fault)| fault["kind"].as_str() == Some("mismatch"));
    for_each_case(miscompiles, |(name, fault)| {
        let stage = fault["where"].as_str().unwrap();
        let input = case(fault.get("input").and_then(toml::Value::as_str).unwrap_or("mixer.comp"));
        let failure = Sandbox::new().set("LAB_FAULT", name).bisect(LAB, &[&input]).failure();
        assert_eq!(verdict(&failure), ["mismatch", stage, "driver"], "{name}: {failure:#}");
        assert_eq!(failure["signature"], format!("mismatch/{stage}"));
        // Only a pass that the driver can do without is confirmed by skipping it.
        let confirmed = nirscope_mesa::is_optional_pass(stage).then_some(true);
        assert_eq!(failure["confirmed"], json!(confirmed), "{name}: {failure:#}");
    });
}

#[test]
fn a_miscompile_shows_the_first_value_that_differs() {
    for fault in ["select-swapped", "unroll-short", "store-dropped", "value-forgotten"] {
        let text = Sandbox::new()
            .set("LAB_FAULT", fault)
            .nirscope(&[&"bisect", &"passes", &"--driver", &LAB, &case("mixer.comp")])
            .expect(1)
            .stdout
            .clone();
        insta::assert_snapshot!(fault, text.split("\nnext:").next().unwrap());
    }
}

#[test]
fn run_with_check_names_the_kernel_and_the_pass_from_the_faulty_driver_alone() {
    let mut sandbox = Sandbox::new();
    let program = sandbox.build_c("tests/apps/dispatches.c", "-lvulkan");
    let module = sandbox.spirv("bindings.comp");
    let run = |sandbox: &Sandbox| {
        sandbox.report("run", LAB, &[&"--check", &"-o", &"a.nscap", &"--", &program, &module])
    };
    assert_all_agree(&run(&sandbox).expect(0).json());
    let failure = run(sandbox.set("LAB_FAULT", "select-swapped")).failure();
    assert_eq!(verdict(&failure), ["mismatch", "nir_opt_peephole_select", "driver"]);
    assert_eq!(
        [&failure["item"], &failure["subject"], &failure["confirmed"]],
        [&json!("d1"), &json!("main of c1"), &json!(true)]
    );

    // The recording is wrong, and a clean driver does not repeat it.
    sandbox.replay(LAB, &[&"a.nscap"]).expect(0);
    assert_eq!(
        verdict(&sandbox.set("LAB_FAULT", "").bisect(LAB, &[&"a.nscap"]).failure()),
        ["mismatch", "spirv_to_nir", "unknown"]
    );
}

#[test]
fn a_large_dispatch_is_bisected_to_the_same_pass() {
    let mut sandbox = Sandbox::new();
    let body = "uint x = data[i]; for (uint n = 0u; n < 30000u; n++) { uint y; if ((x & 4u) == \
                0u) y = x * 5u + 1u; else y = x + n; x = y; } result[i] = x;";
    let path = shader(&sandbox, "", body);
    let report = sandbox
        .set("LAB_FAULT", "select-swapped")
        .bisect(LAB, &[&"--only=d1", &path])
        .expect(1)
        .json();
    assert_eq!(verdict(&report["failures"][0]), ["mismatch", "nir_opt_peephole_select", "driver"]);
    assert!(
        report["redispatched"][0]["evaluation"]["evaluated"].as_u64().unwrap() < 12,
        "{report:#}"
    );
}

#[test]
fn undefined_behaviour_is_the_inputs_even_on_a_faulty_driver() {
    let choice =
        "uint y; if ((data[i] & 1u) == 0u) y = i + 5u; else y = i * 7u; result[64u + i] = y;";
    let cases = [
        (
            "shared uint tile[64];",
            "tile[i + 1u] = i; barrier(); result[i] = tile[1];",
            "out-of-bounds",
            &["invocation (63, 0, 0) writes tile[64]"][..],
        ),
        (
            "shared uint rows[8][8];",
            "rows[i / 8u][i % 8u] = i; barrier(); result[i] = rows[0][i];",
            "out-of-bounds",
            &["(8, 0, 0) reads rows[0][8]"],
        ),
        (
            "",
            "uint own[4] = uint[](1, 2, 3, 4); result[i] = own[i];",
            "out-of-bounds",
            &["(4, 0, 0) reads own[4]"],
        ),
        (
            "shared uint tile[64];",
            "tile[i] = i + 1u; result[i] = tile[63u - i];",
            "race",
            &["(0, 0, 0) reads tile[63]", "invocation (63, 0, 0) writes"],
        ),
        (
            "shared uint tile[64];",
            "tile[i] = 1u; barrier(); result[i] = tile[i ^ 9u]; tile[i] = 2u;",
            "race",
            &["writes tile[0]", "reads"],
        ),
        (
            "shared uint tile[64];",
            "if (i < 60u) tile[i] = i; barrier(); result[i] = tile[i] * 2u;",
            "unset-value",
            &["(60, 0, 0) computes result[60]"],
        ),
        (
            "",
            "uint own; if (i < 9u) own = i; if (own > 3u) result[i] = 77u;",
            "unset-value",
            &["(9, 0, 0) branches"],
        ),
    ];
    for_each_case(cases, |(declarations, body, rule, words)| {
        let mut sandbox = Sandbox::new();
        let path = shader(&sandbox, declarations, &format!("{body}\n{choice}"));
        let report =
            sandbox.set("LAB_FAULT", "select-swapped").bisect(LAB, &[&path]).expect(1).json();
        let [failure] = report["failures"].as_array().unwrap().as_slice() else {
            panic!("{report:#}")
        };
        assert_eq!(
            [&failure["blame"], &failure["signature"]],
            ["input", &format!("undefined-behaviour/{rule}")],
            "{failure:#}"
        );
        assert_mentions(&failure["summary"], words);
    });
}

#[test]
fn a_harmless_overrun_is_reported_and_hides_no_pass() {
    let mut sandbox = Sandbox::new();
    let test = kernel(
        &sandbox,
        4,
        "8 7 24 9",
        "volatile int next = in[i + 1]; int x = in[i], y; if (x & 1) y = x * 8; else y = x + 5; \
         out[i] = y;",
    );
    let failures = sandbox
        .set("LAB_FAULT", "select-swapped")
        .bisect(LAB, &[&test])
        .expect(1)
        .json()["failures"]
        .take();
    assert_eq!(failures[0]["signature"], "undefined-behaviour/out-of-bounds");
    assert_mentions(&failures[0]["summary"], &["(3, 0, 0) reads element [4] of argument 1"]);
    assert_eq!(failures[1]["signature"], "mismatch/nir_opt_peephole_select");
}

#[test]
fn what_the_api_leaves_open_raises_no_alarm() {
    let cases = [
        ("", "uint own; if (i < 9u) own = i; result[i] = own;"),
        ("", "uvec4 own; own.x = i; result[i] = (own * 2u).x;"),
        ("", "result[i] = data[i] / (i & 1u); result[64u + i] = uint(float(data[i]) * 1e20);"),
        (
            "",
            "float x = float(data[i] & 255u) / 7.0; result[i] = uint(x * 7.0) + \
             floatBitsToUint(exp(x) + sin(x));",
        ),
        ("shared uint flag;", "flag = 1u; barrier(); result[i] = flag;"),
        (
            "#extension GL_KHR_shader_subgroup_basic : require\nshared uint tile[64];",
            "tile[i] = i; subgroupBarrier(); result[i] = tile[i ^ 1u];",
        ),
        (
            "#extension GL_EXT_null_initializer : require\nshared uint tile[64] = {};",
            "result[i] = tile[i] + 1u;",
        ),
        ("", "result[1u + atomicAdd(result[0], 1u) % 64u] = i;"),
    ];
    for_each_case(cases, |(declarations, body)| {
        let sandbox = Sandbox::new();
        let report = sandbox.bisect(LAB, &[&shader(&sandbox, declarations, body)]).json();
        assert_eq!(report["failures"], json!([]), "{body}");
        assert_eq!(standings(&report)[0], "agrees", "{body}: {report:#}");
    });
}

#[test]
fn a_wrong_result_that_all_nir_agrees_on_blames_no_pass() {
    let sandbox = Sandbox::new();
    let failure =
        sandbox.bisect(LAB, &[&kernel(&sandbox, 2, "2 5", "out[i] = 2 * in[i];")]).failure();
    assert_eq!(verdict(&failure), ["mismatch", "frontend", "unknown"]);
    assert_eq!(
        [&failure["findings"][0]["expected"], &failure["findings"][0]["actual"]],
        ["5", "4"]
    );
}

#[test]
fn what_cannot_be_evaluated_is_named_and_bisected_by_skipping() {
    let mut sandbox = Sandbox::new();
    let body = "uint y; if ((data[i] & 1u) == 0u) y = i + 5u; else y = i * 7u; result[i] = y; if \
                (data[i] == 0u) result[i] = clock2x32ARB().x;";
    let path = shader(&sandbox, "#extension GL_ARB_shader_clock : require", body);
    let report = sandbox.bisect(LAB, &[&path]).expect(125).json();
    assert_mentions(&report["unchecked"][0]["reason"], &["we cannot evaluate @shader_clock"]);
    let failure = sandbox.set("LAB_FAULT", "select-swapped").bisect(LAB, &[&path]).failure();
    assert_eq!(verdict(&failure), ["mismatch", "nir_opt_peephole_select", "unknown"]);
    assert_mentions(&failure["notes"], &["@shader_clock"]);
}

#[test]
fn nothing_passes_for_checked_that_was_not() {
    let sandbox = Sandbox::new();
    let report = sandbox.bisect(STOCK, &[&case("mixer.comp")]).expect(125).json();
    assert_mentions(&pluck(&report["unchecked"], "reason"), &["the driver showed no NIR"]);
    assert_mentions(&report["next"], &["nirscope replay --driver lab --check"]);
    let bare = sandbox.write("bare.cl", "kernel void k(global int *out) { *out = 1; }");
    assert_mentions(
        &sandbox.bisect(LAB, &[&bare]).expect(125).json()["incomplete"],
        &["there was no dispatch to evaluate"],
    );
    let overrun = shader(&sandbox, "", "result[i * 1000u] = i;");
    assert_mentions(
        &sandbox.bisect(LAB, &[&overrun]).expect(125).json()["unchecked"][0]["reason"],
        &["its inputs are generated", "result[5000]"],
    );
}

#[test]
fn values_are_shown_by_invocation_and_iteration() {
    let sandbox = Sandbox::new();
    let test = kernel(
        &sandbox,
        4,
        "1 3 6 10",
        "int sum = 0; for (int n = 1; n <= in[i]; n++) sum += n; out[i] = sum;",
    );
    sandbox.replay(LAB, &[&"--trace=t.nscap", &test]).expect(0);
    let passes =
        sandbox.words(&["show", "t.nscap", "d1", "--json"]).expect(0).json()["passes"].take();
    let step = passes
        .as_array()
        .unwrap()
        .iter()
        .find(|pass| pass["name"] == "nir_cleanup_functions")
        .unwrap()["step"]
        .to_string();
    let show = |more: &[&str]| {
        sandbox.words(&[&["show", "t.nscap", "d1", "--values", "--step", &step], more].concat())
    };
    for (iteration, sum) in [("1", "0"), ("3", "3"), ("5", "10")] {
        let evaluated = show(&["--invocation=3", "--iteration", iteration, "--json"])
            .expect(0)
            .json()["evaluated"]
            .take();
        let phis = Vec::from_iter(
            evaluated["values"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|own| own["instruction"].as_str().unwrap().contains("phi"))
                .map(|own| own["components"][0].as_str().unwrap()),
        );
        assert!(
            evaluated["iterations"] == 5 && phis.contains(&sum) && phis.contains(&iteration),
            "{evaluated:#}"
        );
    }
    insta::assert_snapshot!("values", show(&["--invocation=2", "--iteration=2"]).expect(0).stdout);
    assert!(
        show(&["--invocation=4"])
            .refusal()
            .contains("d1 has only the invocations (0, 0, 0) to (3, 0, 0)")
    );
    assert!(show(&["--invocation=x"]).expect(2).stderr.contains("give a global ID"));
    assert!(
        sandbox
            .nirscope(&[&"show", &"--driver", &LAB, &test, &"d1", &"--values"])
            .expect(0)
            .stdout
            .contains("evaluated for d1")
    );
}

#[test]
fn the_tui_opens_on_the_value_that_went_wrong() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("LAB_FAULT", "select-swapped")
        .bisect(LAB, &[&"--trace=t.nscap", &case("mixer.comp")])
        .expect(1);
    let mut screen = Screen::open(&sandbox.path("t.nscap"), 110, 32);
    assert!(screen.line().contains("bcsel") && screen.line().contains('→'), "{}", screen.text());
    insta::assert_snapshot!("wrong-value", screen.text());
    insta::assert_snapshot!("values-compared", screen.keys("d").text());
    assert!(
        screen.keys("di7\n{.").text().contains("invocation (7, 0, 0), iteration 2 of 5"),
        "{}",
        screen.text()
    );
    assert!(screen.keys("},").text().contains("iteration 4 of 5"));
    assert!(screen.keys("i99\n").text().contains("no values: d1 has only the invocations"));
    assert!(!screen.keys("v").text().contains('→'));
}

#[test]
fn an_image_is_saved_with_its_wrong_texels_marked() {
    let mut sandbox = Sandbox::new();
    let source = "#version 450\n\
                  layout(local_size_x = 16, local_size_y = 16) in;\n\
                  layout(binding = 0, rgba8) uniform image2D target;\n\
                  void main() { ivec2 at = ivec2(gl_GlobalInvocationID.xy); float red; if (at.y < 8) red = float(at.x < 3); else red = 0.0; imageStore(target, at, vec4(red, 0.4, 0, 1)); }";
    let path = sandbox.write("paint.comp", source);
    let mut save = |fault: &str| {
        let facts = sandbox
            .set("LAB_FAULT", fault)
            .nirscope(&[&"show", &"--json", &"--driver", &LAB, &path, &"--image=a.png"])
            .expect(0)
            .json();
        let mut reader =
            png::Decoder::new(std::io::Cursor::new(std::fs::read(sandbox.path("a.png")).unwrap()))
                .read_info()
                .unwrap();
        let mut pixels = vec![0; 16 * 16 * 3];
        reader.next_frame(&mut pixels).unwrap();
        (
            facts["marked"].clone(),
            [0, 5].map(|x| <[u8; 3]>::try_from(&pixels[3 * x..][..3]).unwrap()),
        )
    };
    assert_eq!(save(""), (json!(0), [[255, 102, 0], [0, 102, 0]]));
    assert_eq!(save("select-swapped"), (json!(48), [[255, 0, 255], [0, 51, 0]]));
    assert!(
        sandbox
            .nirscope(&[&"show", &"--driver", &LAB, &path, &"--image", &path])
            .refusal()
            .contains("is not an unchanged earlier output")
    );
    assert_eq!(std::fs::read_to_string(&path).unwrap(), source);
}

#[test]
fn a_real_fault_in_constant_folding_is_traced() {
    let sandbox = Sandbox::new();
    let test = kernel(
        &sandbox,
        1,
        "256",
        "uchar large = 200; out[i] = in[i] + add_sat(large, (uchar)100);",
    );
    let failure = sandbox.bisect(LAB, &[&test]).failure();
    assert_eq!(verdict(&failure), ["mismatch", "nir_opt_constant_folding", "driver"]);
    assert_eq!(
        [&failure["findings"][0]["expected"], &failure["findings"][0]["actual"]],
        ["255", "44"]
    );
}

/// A trace may hold anything.
#[test]
fn broken_ir_is_an_error_and_no_panic() {
    let mut random = random();
    let mut pick = |count: usize| random() as usize % count.max(1);
    for entry in std::fs::read_dir(case("evaluated")).unwrap() {
        let sandbox = Sandbox::new();
        let report =
            sandbox.replay(LAB, &[&"--trace=t.nscap", &entry.unwrap().path()]).expect(0).json();
        let trace = Capture::open(&sandbox.path("t.nscap")).unwrap();
        let keys = [0, 1, 2].map(|part| {
            report["redispatched"][0]["data"][part].as_str().map(|key| key.parse().unwrap())
        });
        let timeline = trace.timeline(trace.timelines().next().unwrap().unwrap().key).unwrap();
        let tables = &timeline.outline.tables;
        let snapshot = |position| trace.shader(&timeline, position).unwrap();
        let compile = trace.compile(trace.compile_keys()[0]).unwrap();
        let device = report["driver"]["device"].as_str().unwrap();
        let environment = Environment::new(
            &compile,
            trace.performance(keys).unwrap().dispatch,
            device,
            tables,
            &|_| Some(snapshot(0)),
        )
        .unwrap();
        let mut ran = 0;
        for _ in 0..600 {
            let mut shader = snapshot(pick(timeline.outline.snapshots.len()));
            let types = shader.types.len();
            let function =
                shader.functions.iter_mut().rfind(|function| function.body.is_some()).unwrap();
            let body = function.body.as_mut().unwrap();
            let [a, b] = [0; 2].map(|_| pick(body.instrs.len()));
            let src = pick(body.srcs.len());
            let immediate = pick(body.immediates.len());
            match (pick(6), &mut body.instrs[a]) {
                (0, _) => body.srcs[src].value = InstrId::new(b),
                (1, _) => body.immediates[immediate] = [0, 1, 33, 1 << 31, !0][pick(5)],
                (2, Instr { def: Some(def), .. }) => {
                    def.shape = Shape {
                        components: [0, 1, 3, 200][pick(4)],
                        bits: [0, 1, 7, 16, 64, 255][pick(6)],
                    }
                }
                (
                    3 | 4,
                    Instr { op: Op::Alu { opcode, .. } | Op::Intrinsic { opcode, .. }, .. },
                ) => *opcode = pick(tables.alu.len()) as u16,
                (3 | 4, Instr { op: Op::Deref(deref), .. }) => {
                    deref.ty = Some(TypeId::new(pick(types)))
                }
                _ => body.instrs[a].op = body.instrs[b].op.clone(),
            }
            ran += usize::from(
                environment.run(&shader, tables, EvalOptions::with_work_limit(5_000_000)).is_ok(),
            );
        }
        assert!((50..550).contains(&ran), "{ran} ran");
    }
}

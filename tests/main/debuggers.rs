//! The `nir` commands and the pretty-printers, in the real gdb and lldb.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::debugger::{DEBUGGERS, script};
use crate::support::*;

fn vulkan(sandbox: &Sandbox) -> [PathBuf; 2] {
    [sandbox.build_c("tests/apps/vulkan.c", "-lvulkan"), sandbox.spirv("mixer.comp")]
}

fn opencl(sandbox: &Sandbox, kernel: &str) -> [PathBuf; 2] {
    [sandbox.build_c("tests/apps/opencl.c", "-lOpenCL"), case(kernel)]
}

fn words(program: &[PathBuf; 2]) -> [&Path; 2] {
    [&program[0], &program[1]]
}

const MISMATCH: [&str; 4] = [
    "OpImageSampleExplicitLod %v4half",
    "SPIR-V expects 4 x 16 bits",
    "NIR has 4 x 32 bits",
    "blame: driver",
];

#[test]
fn a_type_mismatch_is_explained_from_any_frame_and_from_a_core_file() {
    let mut sandbox = Sandbox::new();
    let program = opencl(sandbox.set("RUSTICL_FEATURES", "fp16"), "half-image-read.cl");
    for debugger in DEBUGGERS {
        let dump = if debugger == "gdb" { "gcore core" } else { "thread info" };
        let value = "p b->values[23]";
        let ty = "p *b->values[23].type";
        let glsl = "p b->values[23].type->type";
        let commands = [
            "run",
            "nir why",
            dump,
            value,
            ty,
            glsl,
            "up",
            "nir spirv",
            "nir spirv 57",
            "nir spirv v4half",
            "nir def def",
            "p *$nir",
            "p $nir",
            "bt 3",
            "up 6",
            "nir why --verbose",
        ];
        let session = sandbox.debug(debugger, LAB, &words(&program), &commands);
        session.expect("nir why", &MISMATCH);
        session.expect("nir why --verbose", &MISMATCH);
        session.expect(
            "nir spirv",
            &[
                "%call4 = OpImageSampleExplicitLod",
                "type %v4half = OpTypeVector %half 4  (4 x 16 bits)",
            ],
        );
        session.expect("nir spirv 57", &["%57 = OpLoad %v2uint", "nir  32x2 %28 = @load_deref"]);
        session.expect("nir spirv v4half", &["OpTypeVector %half 4"]);
        // LLDB 14 has lost the arguments that this backtrace would show.
        for command in ["nir def def", "p *$nir", "p $nir"]
            .into_iter()
            .chain((debugger == "gdb").then_some("bt 3"))
        {
            session.expect(command, &["32x4 %45 = (float16)txl %33 (texture_deref)"]);
        }
        session.expect(value, &["untranslated call4: f16vec4"]);
        session.expect(ty, &["f16vec4 (SPIR-V id "]);
        session.expect(glsl, &["f16vec4"]);

        let commands = ["nir why", "nir def %43", "p $nir", "nir next", "nir verify"];
        let mut arguments = script(&sandbox, debugger, &commands);
        arguments.extend(["--core", "core", program[0].to_str().unwrap()].map(String::from));
        let core = sandbox.transcript(&[debugger], &arguments, &commands);
        core.expect("nir why", &MISMATCH);
        core.expect("p $nir", &["32x2 %43 = vec2 %39, %42"]);
        core.expect_line("nir next", &["nir next: "]);
        core.expect("nir verify", &["error[bit-size]: the result of txl, %45, has 32 bits"]);
    }
}

#[test]
#[ignore = "cargo xtask test --matrix; it starts a debugger for each planted fault"]
fn every_fault_that_stops_the_process_is_told_as_replay_tells_it() {
    let mut sandbox = Sandbox::new();
    let programs = [vulkan(&sandbox), opencl(&sandbox, "rotate-char.cl")];
    let mut differences = Vec::new();
    for (name, fault) in faults().iter().filter(|(name, fault)| stops_unprobed(name, fault)) {
        let program = &programs[usize::from(fault.get("input").is_some())];
        let live = sandbox
            .set("LAB_FAULT", name)
            .set("DISPATCH", "1")
            .replay(LAB, &[&program[1]])
            .failure();
        let values = |failure: &Value| failure["findings"][0]["values"].clone();
        for debugger in DEBUGGERS {
            // These end in a fault, which cannot be continued from.
            let resume = if live["kind"] == "crash" || name == "wild-operand" {
                "nir verify"
            } else {
                "continue"
            };
            let commands = ["nir break failure", "run", "nir why --json", resume, "nir why --json"];
            let session = sandbox.debug(debugger, LAB, &words(program), &commands);
            for (told, moment) in session.failures().iter().zip(["at the failure", "at the abort"])
            {
                assert_eq!(told["kind"], live["kind"], "{name}, {moment}: {session}");
                if (&told["stage"], values(told)) != (&live["stage"], values(&live)) {
                    differences.push(format!(
                        "{name}, {debugger}, {moment}: {} {}",
                        told["stage"],
                        values(told)
                    ));
                }
            }
        }
    }
    // A stop has no history, and Mesa's validator forgets its complaints as it prints them.
    insta::assert_snapshot!("beyond-debuggers", differences.join("\n"));
}

#[test]
fn a_pass_is_named_from_the_stack_even_after_it_has_returned() {
    let sandbox = Sandbox::new();
    let program = opencl(&sandbox, "stale-metadata.cl");
    let live = sandbox.replay(LAB, &[&program[1]]).failure();
    let told =
        &sandbox.debug("gdb", LAB, &words(&program), &["run", "nir why --json"]).failures()[0];
    assert_eq!(told["signature"], live["signature"]);
}

#[test]
fn a_loop_that_never_settles_is_interrupted_and_stepped_to_its_cause() {
    let mut sandbox = Sandbox::new();
    let program = vulkan(sandbox.set("LAB_FAULT", "never-settles"));
    let culprit =
        sandbox.replay(LAB, &[&program[1]]).failure()["stage"].as_str().unwrap().to_owned();
    for debugger in DEBUGGERS {
        let (python, pid, delete) = match debugger {
            "gdb" => ("python", "gdb.selected_inferior().pid", "delete"),
            _ => ("script", "lldb.debugger.GetSelectedTarget().process.id", "breakpoint delete 2"),
        };
        let interrupt =
            format!("{python} import os; os.system('(sleep 0.3; kill -INT %d) &' % {pid})");
        let commands = [
            "nir break pass nir_opt_dce 40",
            "run",
            delete,
            &interrupt,
            "continue",
            "nir why",
            "nir next",
            "nir diff",
        ];
        let session = sandbox.debug(debugger, LAB, &words(&program), &commands);
        session.expect_line("nir why", &["Nothing has failed", " nir_", "on compute shader main"]);
        session.expect("nir next", &[&format!("{culprit} reported progress, and changed nothing")]);
        session.expect_line("nir diff", &[&format!("{culprit}: no change")]);
    }
}

#[test]
fn runs_are_counted_and_passes_stepped_as_a_trace_has_them() {
    let sandbox = Sandbox::new();
    let program = vulkan(&sandbox);
    for (driver, debugger) in [(LAB, "gdb"), (LAB, "lldb"), (NEWEST, "gdb")] {
        sandbox.replay(driver, &[&"--trace=trace.nscap", &program[1]]).expect(0);
        let show = |arguments: &[&str]| {
            sandbox.words(&[&["show", "trace.nscap", "c1"], arguments].concat())
        };
        let passes = show(&["--all", "--json"]).json()["passes"].take();
        let passes = passes.as_array().unwrap();
        let start = passes
            .iter()
            .position(|pass| pass["name"] == "nir_opt_dce" && pass["run"] == 3)
            .unwrap();
        let changing =
            Vec::from_iter(passes[start..].iter().filter(|pass| pass["changed"] == true).take(3));

        let commands = [
            "nir break pass nir_opt_dce 3",
            "run",
            "nir print",
            "nir next",
            "nir diff",
            "nir next",
            "nir next",
            "nir save 'a stop.nscap'",
        ];
        let session = sandbox.debug(debugger, driver, &words(&program), &commands);
        session.expect("run", &["Before run 3 of nir_opt_dce, on compute shader main."]);
        assert_eq!(
            session.of("nir print"),
            show(&["--step", &start.to_string()]).stdout.trim(),
            "{driver}"
        );
        for (told, pass) in session.all("nir next").iter().zip(&changing) {
            assert!(
                told.contains(&format!(
                    "{} changed compute shader main",
                    pass["name"].as_str().unwrap()
                )),
                "{session}"
            );
        }
        let changes = |text: &str| Vec::from_iter(text.trim().lines().skip(1).map(String::from));
        assert_eq!(
            changes(session.of("nir diff")),
            changes(&show(&["--diff", "--step", &changing[0]["step"].to_string()]).stdout)
        );
        let saved = sandbox.words(&["show", "a stop.nscap", "s1", "--json"]).expect(0).json();
        assert_eq!(saved["passes"][3]["name"], changing[2]["name"]);
    }
}

#[test]
fn the_drivers_own_shaders_are_passed_over_unless_they_are_asked_for() {
    let sandbox = Sandbox::new();
    let program = vulkan(&sandbox);
    for (option, is_ours) in [("", true), (" --internal", false)] {
        let session = sandbox.debug(
            "gdb",
            LAB,
            &words(&program),
            &[&format!("nir break pass nir_lower_system_values{option}"), "run"],
        );
        assert_eq!(session.of("run").contains("on compute shader main"), is_ours, "{session}");
        session.expect("run", &["Before nir_lower_system_values"]);
    }
}

#[test]
fn replay_stops_just_before_the_run_that_fails() {
    for debugger in DEBUGGERS {
        let mut sandbox = Sandbox::new();
        let input = case("mixer.comp");
        let replay = |sandbox: &Sandbox, commands: &[&str]| {
            let verb =
                ["replay", "--driver", LAB, "--debugger", debugger, input.to_str().unwrap(), "--"];
            sandbox.transcript(&verb, &script(sandbox, debugger, commands), commands)
        };
        let commands = [
            "nir verify",
            "nir next",
            "nir why",
            "nir verify",
            "nir diff",
            "nir def %174",
            "p $nir->bit_size + 0",
            "nir uses %178",
            "nir print $nir",
            "nir print $nir->parent_instr->block",
            "nir print main",
            "p *$nir->parent_instr",
            "p $nir->parent_instr->block",
            "bt 1",
            "nir spirv main",
            "p *(nir_alu_instr *)$nir->parent_instr",
            "p ((nir_alu_instr *)$nir->parent_instr)->src[1].src",
            "p (nir_variable *)shader->variables.head_sentinel.next",
            "nir save stop.nscap",
            "help nir",
            "help nir break pass",
        ];
        let session = replay(sandbox.set("LAB_FAULT", "scalar-bit-size"), &commands);
        session.expect(
            "",
            &["error[nir-validation]", "Before nir_lower_alu_to_scalar, on compute shader main."],
        );
        session.expect_line("nir verify", &["No rule is broken"]);
        session.expect(
            "nir why",
            &[
                "nir_lower_alu_to_scalar left invalid NIR",
                "before nir_lower_alu_to_scalar:",
                "32x4 %70 = ixor",
            ],
        );
        assert!(
            session.all("nir verify")[1].starts_with("error[bit-size]: the result of ixor, %174"),
            "{session}"
        );
        session.expect(
            "nir diff",
            &["-     32x4 %70 = ixor %62, %69", "+     16 %174 = ixor %62.x, %173.x"],
        );
        session.expect(
            "nir def %174",
            &["%174: 1 x 16 bits", "src0 %62.x  is 1 x 32 bits  expected 1 x uint32"],
        );
        session.expect("p $nir->bit_size + 0", &["= 16"]);
        session.expect("nir uses %178", &["4 uses", "use  32 %81 = bcsel"]);
        session.expect_line("nir print $nir", &["16x4 %178 = vec4 %174"]);
        session.expect("nir print $nir->parent_instr->block", &["block b0:", "16 %177 = ixor"]);
        session.expect("nir print main", &["impl main {", "loop {"]);
        session.expect("p *$nir->parent_instr", &["16x4 %178 = vec4 %174"]);
        session.expect("p *(nir_alu_instr *)$nir->parent_instr", &["16x4 %178 = vec4 %174"]);
        session.expect("p $nir->parent_instr->block", &["block b0:"]);
        session.expect("p ((nir_alu_instr *)$nir->parent_instr)->src[1].src", &["16 %175 = ixor"]);
        session.expect(
            "p (nir_variable *)shader->variables.head_sentinel.next",
            &["decl_var ssbo In"],
        );
        session.expect("nir spirv main", &["%main = OpFunction %void"]);
        session.expect("bt 1", &["compute shader main, 112 instructions"]);
        session.expect("help nir", &["why", "Say what went wrong", "spirv"]);
        session.expect("help nir break pass", &["NAME [RUN]"]);
        let history = sandbox.words(&["show", "stop.nscap", "--history", "%174"]);
        assert!(
            history.expect(0).stdout.contains("replacing 32x4 %70 = ixor"),
            "{}",
            history.stdout
        );

        // Mesa blames the pass after each of these, and the last one is in the driver's own shader.
        for name in ["unvalidated-pass", "unreported-change", "null-operand"] {
            let pass = faults()[name]["where"].as_str().unwrap().to_owned();
            replay(sandbox.set("LAB_FAULT", name), &["nir why"])
                .expect("nir why", &["Nothing has failed", &format!("in {pass},")]);
        }
        replay(sandbox.set("LAB_FAULT", "backend-assertion"), &["nir why"])
            .expect("nir why", &["error[assertion]", "in the back end"]);
    }
}

#[test]
fn an_invalid_module_is_blamed_after_the_translator_has_finished_with_it() {
    let mut sandbox = Sandbox::new();
    let program = [
        sandbox.set("DISPATCH", "1").build_c("tests/apps/vulkan.c", "-lvulkan"),
        sandbox.spirv("invalid/exp-double.spvasm"),
    ];
    let told = &sandbox
        .debug("gdb", LAB, &words(&program), &["nir break failure", "run", "nir why --json"])
        .failures()[0];
    assert_eq!(verdict(told), ["spirv-invalid", "null", "input"]);
}

#[test]
fn what_cannot_be_done_gets_one_line() {
    let mut sandbox = Sandbox::new();
    let (program, kernel) = (vulkan(&sandbox), opencl(&sandbox, "half-image-read.cl"));
    let looking = [
        "nir why",
        "nir print",
        "nir def %1",
        "nir uses %1",
        "nir verify",
        "nir diff",
        "nir spirv",
        "nir save x.nscap",
        "nir tui",
    ];
    for debugger in DEBUGGERS {
        let at = |function: &str| {
            format!(
                "{} {function}",
                if debugger == "gdb" { "break" } else { "breakpoint set --name" }
            )
        };
        let idle =
            sandbox.debug(debugger, LAB, &words(&program), &[&looking[..], &["nir next"]].concat());
        for command in looking.iter().chain(&["nir next"]) {
            idle.expect_line(command, &["there is no process"]);
        }
        let early = sandbox.debug(
            debugger,
            LAB,
            &words(&program),
            &[&[&at("main"), "run"], &looking[..]].concat(),
        );
        for command in looking.iter() {
            early.expect_line(command, &["no Mesa driver is loaded"]);
        }
        let stripped = sandbox.debug(
            debugger,
            STOCK,
            &words(&program),
            &[
                &[&at("vkCreateComputePipelines"), "run", "nir next", "nir break pass nir_opt_dce"],
                &looking[1..7],
            ]
            .concat(),
        );
        for command in looking[1..7].iter().chain(&["nir next", "nir break pass nir_opt_dce"]) {
            stripped.expect_line(command, &["has no debug info for NIR", "nirscope driver build"]);
        }

        let complaints = [
            ("nir print type", "optimised out"),
            ("nir print (nir_instr *)0x1234", "wild"),
            ("nir print (nir_def *)$sp", "wild"),
            ("nir def (nir_def *)0", "null"),
            ("nir print 1 + 1", "no part of a shader"),
            ("nir print no_such_name", "no_such_name"),
            ("nir print (nir_instr *)getpid()", "nir print: "),
            ("nir def %99999", "no value %99999"),
            ("nir def", "usage: nir def %N"),
            ("nir why --jsonl", "usage: nir why"),
            ("nir spirv 99999", "no id 99999"),
            ("nir diff", "nothing to compare"),
            ("nir break pass nir_opt_dce first", "RUN is a number"),
            ("nir break pass no_such_pass", "no function no_such_pass"),
            ("nir save /nonexistent/stop.nscap", "cannot write"),
        ];
        let commands = [
            &["run", "up", "p (nir_def *)0x1234"],
            &complaints.map(|(command, _)| command)[..],
            &["nir why"],
        ]
        .concat();
        let session = sandbox.set("RUSTICL_FEATURES", "fp16").debug(
            debugger,
            LAB,
            &words(&kernel),
            &commands,
        );
        complaints.iter().for_each(|(command, word)| session.expect_line(command, &[word]));
        session.expect_line("p (nir_def *)0x1234", &["1234"]);
        session.expect("nir why", &MISMATCH);
    }
}

#[test]
fn corrupt_ir_is_printed_as_far_as_it_goes_and_said_to_be_corrupt() {
    let mut sandbox = Sandbox::new();
    let program = vulkan(&sandbox);
    for (fault, debugger) in [("wild-operand", "gdb"), ("circular-list", "lldb")] {
        let session = sandbox.set("LAB_FAULT", fault).debug(
            debugger,
            LAB,
            &words(&program),
            &["nir break failure", "run", "nir print"],
        );
        session.expect("nir print", &["impl main {", "is corrupt"]);
    }
}

#[test]
fn commands_and_their_arguments_are_completed() {
    let sandbox = Sandbox::new();
    let program = vulkan(&sandbox);
    let lines = [
        "complete nir ve",
        "complete nir break f",
        "complete nir break pass nir_opt_dc",
        "complete nir def %15",
        "complete nir why --j",
    ];
    let session = sandbox.debug(
        "gdb",
        LAB,
        &words(&program),
        &[&["nir break pass nir_opt_cse", "run"], &lines[..]].concat(),
    );
    for (line, completed) in lines.iter().zip([
        "nir verify",
        "nir break failure",
        "nir break pass nir_opt_dce",
        "nir def %157",
        "nir why --json",
    ]) {
        session.expect(line, &[completed]);
    }
    let complete = "script found = lldb.SBStringList(); \
                    lldb.debugger.GetCommandInterpreter().HandleCompletion('nir break f', 11, 0, \
                    -1, found); print(list(found))";
    sandbox.debug("lldb", LAB, &words(&program), &[complete]).expect(complete, &["'failure'"]);
}

#[test]
fn a_remote_target_is_read_like_any_other() {
    let mut sandbox = Sandbox::new();
    vulkan(sandbox.set("LAB_FAULT", "undominated-use"));
    let commands = [
        "set sysroot /",
        "target remote | gdbserver - ./vulkan mixer.comp.spv",
        "continue",
        "nir why --json",
    ];
    let told = &sandbox.debug("gdb", LAB, &[Path::new("./vulkan")], &commands).failures()[0];
    assert_eq!(told["signature"], "nir-validation/nir_opt_remove_phis/dominance");
}

#[test]
fn the_lines_that_doctor_prints_load_the_commands() {
    let mut sandbox = Sandbox::new();
    let cache = sandbox.path("a cache");
    let advice = sandbox.set("XDG_CACHE_HOME", cache).words(&["doctor", "--json"]).expect(0).json();
    let text = sandbox.words(&["doctor"]).stdout;
    for debugger in advice["debuggers"].as_array().unwrap() {
        let (name, line) = (debugger["name"].as_str().unwrap(), debugger["init"].as_str().unwrap());
        assert!(debugger["problem"].is_null() && text.contains(line), "{text}");
        sandbox.write(&format!(".{name}init"), line);
        let home = sandbox.path("");
        sandbox.set("HOME", home).set("PYTHONPATH", debugger["python_path"].as_str().unwrap_or(""));
        let option = if name == "gdb" { "-ex" } else { "-o" };
        assert!(
            sandbox
                .run(name, &[&"--batch", &option, &"help nir"])
                .expect(0)
                .stdout
                .contains("whose fault it is")
        );
    }
}

//! `explain`, on text in the shapes that it reaches a bug tracker in.

use nirscope_diagnosis::{Explanation, Signatures, Style};
use nirscope_nir::print::Printer;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::support::*;

/// A JSON pointer to a string of a failure, and text that the string must contain.
type Mention = (&'static str, &'static str);

/// Each fixture's verdict, and what its diagnosis must mention.
const PASTES: &[(&str, [&str; 3], &[Mention])] = &[
    (
        "dominance",
        ["nir-validation", "nir_opt_sink", "driver"],
        &[("/summary", "%4 is used in b3, but is defined in b1")],
    ),
    (
        "legacy",
        ["nir-validation", "nir_lower_idiv", "driver"],
        &[("/summary", "ssa_1"), ("/findings/0/rule", "bit-size")],
    ),
    (
        "refusal",
        ["spirv-invalid", "null", "input"],
        &[
            ("/findings/0/instruction", "%third = OpCompositeExtract %uint %pair 2"),
            ("/place", "byte 176"),
        ],
    ),
    (
        "gdb",
        ["crash", "nir_opt_constant_folding", "unknown"],
        &[("/summary", "in fold_alu, nir_opt_constant_folding.c:71")],
    ),
    (
        "lldb",
        ["crash", "nir_opt_constant_folding", "unknown"],
        &[("/summary", "null pointer in fold_alu")],
    ),
    (
        "systemd",
        ["crash", "null", "unknown"],
        &[("/notes/0", "SIGSEGV"), ("/notes/1", "refused a module")],
    ),
    (
        "panic",
        ["assertion", "null", "unknown"],
        &[
            ("/summary", "kernel.rs:612: called `Option::unwrap()`"),
            ("/signature", "compile_nir_variant"),
        ],
    ),
    (
        "aco",
        ["backend-error", "backend", "input"],
        &[("/summary", "@store_deref"), ("/blame_reason", "Inferred")],
    ),
    (
        "damaged",
        ["spirv-parse", "spirv_to_nir", "input"],
        &[("/notes/0", "word stream is damaged")],
    ),
    ("logarithm", ["backend-error", "backend", "input"], &[("/notes/0", "64-bit logarithm")]),
    (
        "unknown",
        ["api-error", "null", "unknown"],
        &[("/notes/0", "VK_ERROR_UNKNOWN when the translator has refused")],
    ),
    ("libclc", ["api-error", "null", "environment"], &[("/notes/0", "missing from libclc")]),
    (
        "assertion",
        ["assertion", "spirv_to_nir", "unknown"],
        &[("/summary", "`bit_size != 1`"), ("/notes/0", "vtn_alu.c:310")],
    ),
];

fn paste(name: &str) -> String {
    std::fs::read_to_string(root().join(format!("tests/pastes/{name}.txt"))).unwrap()
}

fn explain(text: impl AsRef<[u8]>) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.nirscope(&[&"explain", &"--json", &sandbox.write("paste.txt", text)])
}

#[test]
fn a_crash_on_a_rust_thread_is_no_panic() {
    let frames = ["lp_build_nir_soa", "rusticl::core::queue::run", "std::panicking::try"];
    let lines = frames.iter().enumerate().map(|(number, function)| {
        format!("  frame #{number}: 0x7ffff5a1 libRusticlOpenCL.so.1`{function} + 12\n")
    });
    let text = format!("* thread #2, stop reason = signal SIGSEGV\n{}", String::from_iter(lines));
    assert_eq!(explain(text).failure()["kind"], "crash");
}

#[test]
fn a_rust_backtrace_has_one_signature_whichever_compiler_built_it() {
    let [older, newer] =
        ["Kernel::launch::h0123456789abcdef", "Kernel>::launch::<u8, u8>"].map(|name| {
            let start = if name.contains('>') { "<rusticl[546d846c50fbc25]" } else { "rusticl" };
            let function = format!("{start}::core::kernel::{name}");
            let text =
                paste("panic").replace("rusticl::core::kernel::compile_nir_variant", &function);
            explain(text).failure()["signature"].take()
        });
    assert_eq!(older, newer);
    assert_mentions(&newer, &["Kernel::launch"]);
}

fn shapes(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each = |change: &dyn Fn(&str) -> String| {
        String::from_iter(text.lines().map(|line| change(line) + "\n"))
    };
    let words = Vec::from_iter(text.split_whitespace());
    let wrap = |line: &str| match line
        .rmatch_indices(' ')
        .find(|&(at, _)| at < 60 && line.len() > 60)
    {
        Some((at, _)) if !line.contains("//") => format!("{}\n{}", &line[..at], &line[at + 1..]),
        _ => line.into(),
    };
    let texts = [
        ("stray NUL", text.replacen('\n', "\0\n", 1)),
        ("CRLF", text.replace('\n', "\r\n")),
        ("byte order mark", format!("\u{feff}{text}")),
        ("no-break spaces", text.replace("  ", "\u{a0} ")),
        ("unindented", each(&|line| line.trim().into())),
        ("one line", words.join(" ")),
        ("wrapped", each(&wrap)),
        ("double spaced", text.replace('\n', "\n\n")),
        ("fenced", format!("It fails if I resize it:\n\n```text\n{text}```\nThanks!")),
        ("quoted", each(&|line| format!("> > {line}"))),
        ("coloured", each(&|line| format!("\x1b[1;31m{line}\x1b[0m"))),
        ("escaped", format!("{{\"log\": {}}}", Value::from(text.to_owned() + "\n"))),
        ("timestamps", each(&|line| format!("2026-03-04T05:06:07.123Z [render] {line}"))),
        ("dmesg", each(&|line| format!("[  812.334455] {line}"))),
        ("journal", each(&|line| format!("Mar  4 05:06:07 desk viewer[70]: {line}"))),
        ("logcat", each(&|line| format!("03-04 05:06:07.123  700  712 E MESA    : {line}"))),
        ("Mesa's logger", each(&|line| format!("MESA: error: {line}"))),
        ("Wine", each(&|line| format!("4021.337:0020:0124:err:vulkan:report {line}"))),
        (
            "two threads",
            each(&|line| {
                format!("0124:err:vulkan:report {line}\n0130:fixme:dsound:mix buffer 3 is late")
            }),
        ),
    ];
    let utf16 =
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    texts
        .into_iter()
        .map(|(shape, text)| (shape, text.into_bytes()))
        .chain([("UTF-16", utf16)])
        .collect()
}

#[test]
fn every_shape_gives_the_clean_pastes_answer() {
    let essence = |failure: &Value| {
        ["signature", "blame", "place", "findings"].map(|field| failure[field].clone())
    };
    for_each_case(PASTES, |(name, expected, mentions)| {
        let mut misread = Vec::new();
        let clean = explain(paste(name)).failure();
        assert_eq!(&verdict(&clean), expected, "{name}: {clean:#}");
        for (pointer, text) in *mentions {
            assert_mentions(clean.pointer(pointer).unwrap(), &[text]);
        }
        for (shape, text) in shapes(&paste(name)) {
            let explained = explain(text);
            let failures = if explained.code == Some(1) {
                explained.json()["failures"].take()
            } else {
                Value::Null
            };
            if essence(&failures[0]) != essence(&clean) || !failures[1].is_null() {
                misread.push(format!(
                    "{name}, {shape}: {} {}",
                    failures[0]["summary"], failures[1]["summary"]
                ));
            }
        }
        assert!(misread.is_empty(), "{}", misread.join("\n"));
    });
}

#[test]
fn a_dump_that_is_cut_off_anywhere_has_no_false_finding_and_is_never_clean() {
    let healthy = paste("dominance").replace("fadd %4", "fadd %3");
    let healthy = String::from_iter(
        healthy.split_inclusive('\n').skip(2).filter(|line| !line.starts_with("error")),
    );
    explain(&healthy).expect(0);
    assert_eq!(
        explain(healthy.clone() + "Segmentation fault (core dumped)").failure()["kind"],
        "crash"
    );
    for end in 0..healthy.len() - 2 {
        let code = in_process(&healthy.as_bytes()[..end]);
        assert!(matches!(code, 2 | 125), "{code} for {}", &healthy[..end]);
    }
    let faulty = paste("dominance");
    let cut = explain(&faulty[..faulty.find("(%6, %5)").unwrap() + 3]).failure();
    assert_eq!(cut["findings"], explain(faulty).failure()["findings"]);
}

#[test]
fn loose_lines_are_judged_only_by_what_they_show() {
    let lines =
        |bits: u8| format!("{bits} %1 = undefined\n{bits} %2 = iadd %1, %1\n{bits} %3 = ineg %2\n");
    explain(format!("Before:\n{}After:\n{}", lines(32), lines(16))).expect(125);
    let failure = explain(lines(32).replacen("32", "16", 1)).failure();
    assert_eq!(
        (verdict(&failure), &failure["findings"][0]["rule"]),
        (["nir-validation", "null", "unknown"], &"bit-size".into())
    );
}

#[test]
fn a_check_that_the_verifier_lacks_is_reported_as_mesas() {
    let failure = explain(
        "NIR validation failed after nir_opt_cse in ../src/compiler/nir/nir_opt.c:10\n1 errors:\n\
         shader: MESA_SHADER_COMPUTE\ndecl_function main () (entrypoint)\nimpl main {\n\
         block b0:\n32 %0 = undefined\n32 %1 = ineg %0\n\
         error: is_new_invariant(instr) (../src/compiler/nir/nir_validate.c:900)\nblock b1:\n}\n",
    )
    .failure();
    assert_eq!(failure["signature"], "nir-validation/nir_opt_cse/mesa");
    assert_eq!(failure["findings"][0]["expected"], "is_new_invariant(instr)");
    assert_eq!(failure["findings"][0]["instruction"], "32 %1 = ineg %0");
}

#[test]
fn the_answer_moves_with_the_fault() {
    let moved = paste("dominance").replace("fadd %4", "fadd %3").replace("(%6, %5)", "(%6, %4)");
    let finding = explain(moved).failure()["findings"][0].take();
    assert_mentions(&finding["instruction"], &["@store_deref (%6, %4)"]);
    let moved = paste("legacy")
        .replace("vec1 16 ssa_1", "vec1 32 ssa_1")
        .replace("vec1 32 ssa_0", "vec1 8 ssa_0");
    assert_mentions(&explain(moved).failure()["summary"], &["ssa_0"]);
}

#[test]
fn what_we_cannot_explain_is_refused() {
    let nested = format!("impl main {{ {}", "block b0: loop { ".repeat(2000));
    let refusals: [(&[u8], &str); 7] = [
        (b"game: ../src/scene.c:9: load: Assertion `mesh' failed.", "nothing that we know"),
        (b"thread 'main' panicked at src/main.rs:3:5:\nno adapter", "nothing that we know"),
        (b"", "nothing that we know"),
        (
            b"If I loop the video, a block of 32 pixels turns green. #1 priority!",
            "nothing that we know",
        ),
        (b"\x89PNG\0\0\0", "nothing that we know"),
        (nested.as_bytes(), "limit of 1000"),
        (&vec![b'a'; 66 << 20], "limit of 64 MiB"),
    ];
    for_each_case(refusals, |(text, reason)| {
        assert!(explain(text).refusal().contains(reason), "{reason}");
    });
}

#[test]
fn the_next_step_gets_what_is_missing() {
    let next = explain(paste("damaged").replace("count >= 1", "w") + "driverInfo = Mesa 24.3.4-1")
        .json()["next"]
        .take();
    assert_mentions(
        &next,
        &["explain --spirv fail-0.spirv '/", "paste.txt'", "driver build 24.3.4 &&"],
    );
}

#[test]
fn users_add_signatures() {
    let mut sandbox = Sandbox::new();
    let directory = sandbox.path("");
    sandbox.set("XDG_CONFIG_HOME", directory);
    std::fs::create_dir(sandbox.path("nirscope")).unwrap();
    let own = "[[signature]]\n\
               pattern = 'bit_size != 1'\n\
               meaning = 'arithmetic on a boolean'\n\
               blame = 'input'";
    sandbox.write("nirscope/signatures.toml", own);
    let input = root().join("tests/pastes/assertion.txt");
    let failure = sandbox.nirscope(&[&"explain", &"--json", &input]).failure();
    assert_eq!(failure["blame"], "input");
    assert_mentions(
        &failure["notes"],
        &["inferred from a known signature: arithmetic on a boolean"],
    );

    let broken = sandbox.write("broken.toml", own.replace("!= 1", "("));
    let refused = sandbox.nirscope(&[&"explain", &"--signatures", &broken, &input]);
    assert!(refused.expect(2).stderr.contains("broken.toml"));
}

/// The exit code that `explain` would give.
fn in_process(text: &[u8]) -> u8 {
    let Ok(log) = nirscope_logs::read(text, &mut |_| Ok(())) else { return 2 };
    let invalid = log.invalid.as_ref().map(|(timeline, step)| (timeline, *step));
    let explanation = Explanation {
        input: "-",
        hearsay: &log.hearsay,
        invalid,
        endless: log.endless.as_ref(),
        history: None,
        spirv: None,
        signatures: &Signatures::default(),
    };
    explanation.report().map_or(2, |report| {
        assert!(!report.text(Style::default()).contains('\x1b'));
        report.exit_code()
    })
}

/// Valid NIR: each step applies an operation to two earlier values, some of them within an `if`.
fn program(steps: &[(&str, usize, usize, bool)]) -> String {
    let mut text = String::from(
        "impl main {\nblock b0:\n32 %0 = load_const (0x00000007)\n1 %1 = ine %0, %0\n",
    );
    let mut block = 0;
    let mut in_scope = vec![0];
    for (number, &(opcode, a, b, is_guarded)) in (2..).zip(steps) {
        let instruction = format!(
            "32 %{number} = {opcode} %{}, %{}\n",
            in_scope[a % in_scope.len()],
            in_scope[b % in_scope.len()]
        );
        if is_guarded {
            text += &format!(
                "if %1 {{\nblock b{}:\n{instruction}}} else {{\nblock b{}:\n}}\nblock b{}:\n",
                block + 1,
                block + 2,
                block + 3
            );
            block += 3;
        } else {
            text += &instruction;
            in_scope.push(number);
        }
    }
    text + &format!("block b{}:\n}}\n", block + 1)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_we_print_parses_to_the_same(
        steps in prop::collection::vec(
            (
                prop::sample::select(&["iadd", "fmul", "ishl"][..]),
                any::<usize>(),
                any::<usize>(),
                any::<bool>()
            ),
            0..12
        )
    ) {
        let reprint = |text: &str| {
            let mut printed = String::new();
            let mut print = |timeline: &nirscope_format::Timeline| {
                let mut shader = timeline.shader(0).unwrap();
                for body in shader.functions.iter_mut().flat_map(|function| &mut function.body) {
                    body.written = None;
                }
                printed = Printer { shader: &shader, tables: &timeline.tables }.text();
                Ok(())
            };
            assert!(nirscope_logs::read(text.as_bytes(), &mut print).unwrap().invalid.is_none());
            printed
        };
        let printed = reprint(&program(&steps));
        prop_assert_eq!(printed.matches('%').count(), program(&steps).matches('%').count());
        prop_assert_eq!(reprint(&printed), printed);
    }
}

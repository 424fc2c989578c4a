//! Checks on other people's files, which are in ../shared and never in the project.

#[path = "../support/mod.rs"]
mod support;

mod commits;
mod dispatches;
mod sweeps;

use std::path::PathBuf;

use support::mesa_log::{assert_agreement, assert_agreement_with};
use support::*;

fn shared(path: &str) -> PathBuf {
    root().join("../shared").join(path).canonicalize().expect("these checks need ../shared")
}

#[test]
fn snapshots_of_ncnn_agree_with_mesa() {
    for driver in [LAB, NEWEST] {
        let (dumps, lines) =
            assert_agreement(&mut Sandbox::new(), driver, &shared("corpus/ncnn.foz"));
        assert!(dumps > 63 * 20 && lines > 500_000, "{dumps} dumps and {lines} lines on {driver}");
    }
}

#[test]
#[ignore = "cargo xtask acceptance --matrix"]
fn matrix_release_build_raises_no_alarm() {
    sweeps::assert_only_invalid_modules("lab-release", &["--backend=always"]);
}

#[test]
fn the_archives_raise_no_alarm_on_radv() {
    sweeps::assert_only_invalid_modules(LAB, &["--target=radv:navi21"]);
}

#[test]
#[ignore = "cargo xtask acceptance --matrix"]
fn matrix_of_builds_agrees_with_mesa_and_raises_no_alarm() {
    for (driver, option) in [
        (LAB, "--target=radv:navi21"),
        ("lab-turnip", "--target=turnip:a660"),
        ("lab-clang", "--backend=always"),
        ("lab-22", "--backend=auto"),
    ] {
        sweeps::assert_only_invalid_modules(driver, &[option]);
        let option = if option.starts_with("--target") { option } else { "--backend=never" };
        let ncnn = shared("corpus/ncnn.foz");
        let (dumps, _) =
            assert_agreement_with(&mut mesa_log::sandbox_for(driver), driver, &[&option], &ncnn);
        assert!(dumps > 63 * 20, "{dumps} dumps on {driver}");
    }
}

#[test]
fn all_of_ncnn_gets_through_the_back_end() {
    for driver in [LAB, NEWEST] {
        let report = Sandbox::new()
            .replay(driver, &[&"--backend=always", &shared("corpus/ncnn.foz")])
            .expect(0)
            .json();
        assert_eq!(
            (&report["compiled"], &report["unchecked"]),
            (&63.into(), &serde_json::json!([]))
        );
    }
}

#[test]
fn zinks_module_is_blamed_at_the_right_instruction() {
    let sandbox = Sandbox::new();
    let report = std::fs::read_to_string(shared("reports/zink-extract-bounds.txt")).unwrap();
    let module = sandbox.write("zink.spvasm", &report[report.find("; SPIR-V\n").unwrap()..]);
    for driver in [LAB, STOCK] {
        let failure = sandbox.replay(driver, &[&module]).failure();
        assert_eq!(verdict(&failure), ["spirv-invalid", "null", "input"]);
        assert_eq!(failure["spirv"]["offset"], 1592);
        assert_eq!(failure["findings"][0]["instruction"], "%68 = OpCompositeExtract %float %67 4");
    }
}

/// Each report's verdict, and words that its diagnosis must hold.
const REPORTS: [(&str, [&str; 3], &[&str]); 5] = [
    (
        "rusticl-type-mismatch",
        ["spirv-parse", "spirv_to_nir", "unknown"],
        &[
            "byte 38072",
            "vtn_handle_texture handled OpImageSampleExplicitLod for id 154 and built a NIR value \
             of 4 x 32 bits",
        ],
    ),
    (
        "opt-if-dominance",
        ["nir-validation", "nir_opt_if", "driver"],
        &[
            "ssa_76 is used in block_5, but is defined in block_7",
            "ssa_50 = deref_array",
            "ssa_53 = iadd",
            "ssa_76 = phi block_5: ssa_40",
        ],
    ),
    (
        "zink-extract-bounds",
        ["spirv-invalid", "null", "input"],
        &[
            "byte 1592",
            "%68 = OpCompositeExtract %float %67 4",
            "%67 = OpCompositeExtract %v4float %64 1",
            "%64 = OpImageSparseGather",
            "Zink",
        ],
    ),
    (
        "ttn-if-condition",
        ["nir-validation", "tgsi_to_nir", "driver"],
        &["`if ssa_36` has 4 components", "of the 6 commits listed, f103bded"],
    ),
    (
        "etnaviv-rotate-assert",
        ["assertion", "spirv_to_nir", "driver"],
        &[
            "in nir_builder_alu_instr_finish_and_insert",
            "inferred: the likely cause is rotate on %uchar",
            "no evidence: test, machine code, NIR",
        ],
    ),
];

#[test]
fn the_reports_get_their_right_answers_under_any_names() {
    let renamings = [
        ("ssa_76", "ssa_976"),
        ("block_7", "block_77"),
        ("ssa_36", "ssa_736"),
        ("%67", "%267"),
        ("154", "77"),
        ("38072", "912"),
        ("f103bded", "0badc0de"),
        ("%uchar", "%byte"),
        ("opt_if", "opt_loop"),
    ];
    let rename = |text: &str| {
        renamings.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    };
    let sandbox = Sandbox::new();
    for (name, expected, words) in REPORTS {
        let report = std::fs::read_to_string(shared(&format!("reports/{name}.txt"))).unwrap();
        for change in [&str::to_owned as &dyn Fn(&str) -> String, &rename] {
            let failure = sandbox
                .nirscope(&[&"explain", &"--json", &sandbox.write("report.txt", change(&report))])
                .failure();
            assert_eq!(verdict(&failure).map(String::from), expected.map(change), "{name}");
            let text = sandbox.words(&["explain", "--verbose", "report.txt"]).stdout.into();
            words.iter().for_each(|word| assert_mentions(&text, &[&change(word)]));
        }
    }
}

#[test]
fn the_logs_of_ncnn_have_no_finding() {
    for driver in [LAB, NEWEST] {
        let mut sandbox = Sandbox::new();
        let log = sandbox
            .set("NIR_DEBUG", "print")
            .nirscope(&[&"replay", &"--jobs=1", &"--driver", &driver, &shared("corpus/ncnn.foz")])
            .stdout;
        let report = sandbox
            .nirscope(&[&"explain", &"--json", &sandbox.write("log", &log)])
            .expect(0)
            .json();
        assert_eq!(report["snapshots"], log.matches("shader: MESA_SHADER_").count());
    }
}

#[test]
fn the_first_screen_of_every_report_answers_what_where_and_whose() {
    let reports = std::fs::read_dir(shared("reports")).unwrap().map(|entry| entry.unwrap().path());
    let reports =
        Vec::from_iter(reports.filter(|path| path.extension().is_some_and(|end| end == "txt")));
    assert!(reports.len() >= 5);
    for report in reports {
        let failure = Sandbox::new().nirscope(&[&"explain", &"--json", &report]).failure();
        support::screen::Screen::open(&report, 80, 24).assert_answers(&failure);
    }
}

#[test]
fn the_module_works_in_a_newer_gdb_with_another_python() {
    let mut sandbox = Sandbox::new();
    let program =
        [sandbox.build_c("tests/apps/opencl.c", "-lOpenCL"), shared("cases/half-image-read.cl")];
    let version = "python import sys; print(gdb.VERSION, sys.version_info[:2])";
    let own = sandbox.debug("gdb", LAB, &[&program[0]], &[version]).of(version).to_owned();
    let path =
        format!("{}:{}", std::env::var("NEWER_GDB").unwrap(), std::env::var("PATH").unwrap());
    let commands = [
        version,
        "nir break failure",
        "run",
        "nir why",
        "up",
        "p *def",
        "nir def %43",
        "p $nir",
        "complete nir def %4",
    ];
    let session = sandbox.set("PATH", path).set("RUSTICL_FEATURES", "fp16").debug(
        "gdb",
        LAB,
        &[&program[0], &program[1]],
        &commands,
    );
    assert_ne!(session.of(version).split_once(' ').unwrap().1, own.split_once(' ').unwrap().1);
    session.expect(
        "nir why",
        &["OpImageSampleExplicitLod %v4half", "4 x 16 bits", "4 x 32 bits", "blame: driver"],
    );
    session.expect("p *def", &["32x4 %45 = (float16)txl"]);
    session.expect("p $nir", &["32x2 %43 = vec2"]);
    session.expect("complete nir def %4", &["nir def %45"]);
}

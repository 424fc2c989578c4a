//! The ways in which OpenCL builds a program.

use crate::support::*;

fn application() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_c("tests/apps/programs.c", "-lOpenCL");
    std::fs::rename(sandbox.spirv("specialized.spvasm"), sandbox.path("il")).unwrap();
    std::fs::create_dir_all(sandbox.path("headers/inner")).unwrap();
    sandbox.write("headers/inner/first.h", "#include \"second.h\"\n#define FIRST 10\n");
    sandbox.write("headers/inner/second.h", "#define SECOND 100\n");
    sandbox
}

#[test]
fn headers_links_constants_and_binaries_replay_without_their_files() {
    let sandbox = application();
    let run = sandbox.words(&[
        "capture",
        "--driver",
        LAB,
        "-o",
        "a.nscap",
        "--",
        "sh",
        "-c",
        "./programs save il && ./programs load il",
    ]);
    assert_eq!(run.expect(0).stdout, "115\n10\n77\n115\n");
    std::fs::remove_dir_all(sandbox.path("headers")).unwrap();
    // The program from the binary is the one from its source.
    let report = sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json();
    assert_eq!(
        (&report["compiled"], outcomes(&report)),
        (&6.into(), vec!["identical".to_owned(); 4])
    );
    let elsewhere = sandbox.replay(POCL, &[&"--only=c1,c2,c3,c4,c5", &"a.nscap"]).expect(0).json();
    assert_eq!(outcomes(&elsewhere), ["identical"; 3]);
}

#[test]
fn a_binary_that_we_did_not_see_built_is_a_named_skip() {
    let sandbox = application();
    for verb in ["save", "load"] {
        sandbox
            .words(&["capture", "--driver", LAB, "-o", "a.nscap", "./programs", verb, "il"])
            .expect(0);
    }
    assert_mentions(
        &sandbox.replay(LAB, &[&"a.nscap"]).expect(125).json()["skipped"][0]["reason"],
        &["clear the application's own cache"],
    );
}

#[test]
fn a_header_is_not_written_where_a_capture_chooses() {
    use nirscope_format::{Batch, Blob, Compile, Program, ProgramKind};
    let (sandbox, mut batch) = (Sandbox::new(), Batch::in_memory());
    let planted = sandbox.path("planted.h").to_str().unwrap().to_owned();
    for name in [planted.clone(), "../".repeat(12) + &planted] {
        let program =
            Program::new(ProgramKind::Source, Blob::new(*b"kernel void k() {}"), String::new());
        batch
            .compile(&Compile::Program(Program {
                headers: vec![(name, program.code.clone())],
                ..program
            }))
            .unwrap();
    }
    let report =
        sandbox.replay(LAB, &[&sandbox.write("a.nscap", batch.bytes())]).expect(125).json();
    assert!(report["compiled"] == 0 && !sandbox.path("planted.h").exists());
}

//! Files as people have them.

mod legality;

use std::io::Write;

use crate::support::*;

#[test]
fn an_unreadable_input_gets_one_clear_line() {
    let sandbox = Sandbox::new();
    let module = std::fs::read(sandbox.spirv("plain.comp")).unwrap();
    let cases: [(&[u8], &str); 9] = [
        (b"", "it is empty"),
        (b"Dear maintainers,\n", "not a capture"),
        (b"\x7fELF\0\0\0", "not a capture"),
        (&module[..10], "cut off"),
        (&module[..101], "cut off"),
        (b"\x89NSCAP\r\n\x09\0\0\0\0\0\0\0", "format 9"),
        (b"\x81FOSSILIZEDB\0\0\0\x02", "Fossilize format 2"),
        (b"OpCapability Shader\nOpNonsense\n", "line 2"),
        (b"#version 450\nvoid main() { oops; }\n", "line 2"),
    ];
    for (content, cause) in cases {
        let finished = sandbox.replay(LAB, &[&sandbox.write("input", content)]);
        assert!(finished.refusal().contains(cause), "{}", finished.stderr);
    }
    assert!(sandbox.replay(LAB, &[&"absent.spv"]).refusal().contains("absent.spv"));
}

#[test]
fn text_saved_on_windows_gives_the_same_answer() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", "undominated-use");
    for name in ["mixer.comp", "stale-metadata.cl", "invalid/no-merge.spvasm"] {
        let summary = sandbox.replay(LAB, &[&case(name)]).failure()["summary"].take();
        let text = format!(
            "\u{feff}{}",
            std::fs::read_to_string(case(name)).unwrap().replace('\n', "\r\n")
        );
        for bytes in
            [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
        {
            assert_eq!(
                sandbox.replay(LAB, &[&sandbox.write("saved.txt", bytes)]).failure()["summary"],
                summary
            );
        }
    }
}

#[test]
fn a_module_in_the_other_byte_order_or_cut_short_is_understood() {
    let sandbox = Sandbox::new();
    let module = std::fs::read(sandbox.spirv("plain.comp")).unwrap();
    let swapped: Vec<u8> = module.chunks(4).flat_map(|word| word.iter().rev()).copied().collect();
    sandbox.replay(LAB, &[&sandbox.write("swapped", swapped)]).expect(0);
    let failure =
        sandbox.replay(LAB, &[&sandbox.write("short", &module[..module.len() - 12])]).failure();
    assert_eq!(verdict(&failure), ["spirv-invalid", "null", "input"]);
}

#[test]
fn an_opencl_module_is_given_to_opencl() {
    let sandbox = Sandbox::new();
    let kernel = "OpCapability Addresses\n\
                  OpCapability Kernel\n\
                  OpMemoryModel Physical64 OpenCL\n\
                  OpEntryPoint Kernel %k \"k\"\n\
                  %void = OpTypeVoid\n\
                  %fn = OpTypeFunction %void\n\
                  %k = OpFunction %void None %fn\n\
                  %l = OpLabel\n\
                  OpReturn\n\
                  OpFunctionEnd\n";
    let source = sandbox.write("kernel.spvasm", kernel);
    assert_eq!(sandbox.replay(LAB, &[&source]).expect(0).json()["compiled"], 1);

    let application = sandbox.build_c("tests/apps/opencl.c", "-lOpenCL");
    sandbox.run("spirv-as", &[&"--target-env", &"spv1.0", &source, &"-o", &"kernel.spv"]).expect(0);
    sandbox.report("run", LAB, &[&"-o", &"app.nscap", &application, &"kernel.spv"]).expect(0);
    assert_eq!(sandbox.replay(LAB, &[&"app.nscap"]).expect(0).json()["compiled"], 1);
}

#[test]
fn names_from_a_shader_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    let source = std::fs::read_to_string(case("invalid/store-type.spvasm"))
        .unwrap()
        .replace("\"main\"", "\"\x1b[2J\u{9b}main\"");
    let finished =
        sandbox.nirscope(&[&"replay", &"--driver", &LAB, &sandbox.write("escape.spvasm", source)]);
    assert!(finished.expect(1).stdout.contains("?[2J"));
    assert!(!(finished.stdout + &finished.stderr).contains(['\x1b', '\u{9b}']));
}

/// An archive of one compute pipeline, with entries stored in both ways.
fn archive(module: &[u8]) -> Vec<u8> {
    let mut varints = Vec::new();
    for mut word in module.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)) {
        while word >= 0x80 {
            varints.push(word as u8 | 0x80);
            word >>= 7;
        }
        varints.push(word as u8);
    }
    let binding = |number| {
        format!(r#"{{"binding":{number},"descriptorType":7,"descriptorCount":1,"stageFlags":32}}"#)
    };
    let stage = r#"{"stage":32,"module":"0000000000000004","name":"main","specializationInfo":
        {"dataSize":4,"data":"BQAAAA==","mapEntries":[{"constantID":0,"offset":0,"size":4}]}}"#;
    let entries = [
        (
            7,
            "computePipelines",
            format!(r#"{{"flags":0,"layout":"0000000000000003","stage":{stage}}}"#),
        ),
        (2, "setLayouts", format!(r#"{{"flags":0,"bindings":[{},{}]}}"#, binding(0), binding(1))),
        (
            3,
            "pipelineLayouts",
            r#"{"flags":0,"pushConstantRanges":[],"setLayouts":["0000000000000002"]}"#.into(),
        ),
        (
            4,
            "shaderModules",
            format!(
                r#"{{"varintOffset":0,"varintSize":{},"codeSize":{}}}"#,
                varints.len(),
                module.len()
            ),
        ),
    ];
    let mut archive = b"\x81FOSSILIZEDB\0\0\0\x06".to_vec();
    for (tag, kind, object) in entries {
        let mut payload =
            format!(r#"{{"version":6,"{kind}":{{"{tag:016x}":{object}}}}}"#).into_bytes();
        let mut stored = payload.clone();
        if tag == 4 {
            payload.extend([&[0][..], &varints].concat());
            let mut encoder =
                flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&payload).unwrap();
            stored = encoder.finish().unwrap();
        }
        archive.extend(format!("{tag:024x}{tag:016x}").bytes());
        archive.extend(
            [stored.len() as u32, 1 + u32::from(tag == 4), 0, payload.len() as u32]
                .map(u32::to_le_bytes)
                .concat(),
        );
        archive.extend(stored);
    }
    archive
}

#[test]
fn a_fossilize_archive_replays_and_a_cut_off_one_says_what_it_lacks() {
    let mut sandbox = Sandbox::new();
    let whole = archive(&std::fs::read(sandbox.spirv("mixer.comp")).unwrap());
    let report = sandbox
        .replay(LAB, &[&sandbox.write("cut.foz", &whole[..whole.len() - 9])])
        .expect(125)
        .json();
    assert_mentions(&report["skipped"][0]["reason"], &["shaderModules is not in the archive"]);

    let path = sandbox.write("whole.foz", whole);
    assert_eq!(sandbox.replay(LAB, &[&path]).expect(0).json()["unchecked"][0]["stage"], "backend");
    assert_eq!(
        sandbox.set("LAB_FAULT", "undominated-use").replay(LAB, &[&path]).failure()["stage"],
        "nir_opt_remove_phis"
    );
}

#[test]
fn what_comes_through_a_pipe_shows_as_its_file_does() {
    let sandbox = Sandbox::new();
    sandbox.write("a.foz", archive(&std::fs::read(sandbox.spirv("mixer.comp")).unwrap()));
    sandbox.replay(LAB, &[&"a.foz", &"--trace=a.nscap"]).expect(0);
    let piped = |file: &str| {
        let script = r#"cat "$1" | "$0" show --driver "$2" - c1"#;
        sandbox.run("sh", &[&"-c", &script, &env!("CARGO_BIN_EXE_nirscope"), &file, &LAB])
    };
    for file in ["a.foz", "a.nscap"] {
        let direct = sandbox.words(&["show", "--driver", LAB, file, "c1"]);
        assert!(direct.expect(0).stdout.contains("nir_opt_dce"));
        assert_eq!(piped(file).expect(0).stdout, direct.stdout);
    }
    sandbox.write("words", "nothing of note");
    assert!(piped("words").refusal().contains("the input holds nothing that we know"));
}

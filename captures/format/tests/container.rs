//! What survives cutting, damage and time.

use std::sync::Arc;

use nirscope_format::*;
use proptest::prelude::*;

fn program(number: usize) -> Compile {
    Compile::Program(Program {
        kind: ProgramKind::Source,
        driver: DriverInfo::new("llvmpipe (LLVM 15)", "Mesa 25.0.7 (LLVM 15)"),
        code: Blob::new(format!("kernel void k{number}() {{}}\n").repeat(20).into_bytes()),
        options: "-w".into(),
        constants: vec![Constant { id: 3, value: vec![1, 2] }],
        headers: vec![("a.h".into(), Blob::new(format!("int a{number};").into_bytes()))],
        inputs: vec![Program::new(
            ProgramKind::Object,
            Blob::new(format!("int b{number};").into_bytes()),
            "-g".into(),
        )],
    })
}

fn pipeline() -> Compile {
    let structure = Structure {
        s_type: 31,
        fields: vec![Field { name: "a".into(), values: vec![1, u64::MAX] }],
        children: vec![Structure { member: "pNext".into(), ..Structure::new(5, &[("b", 2)]) }],
        ..Structure::default()
    };
    let binding = Binding {
        binding: 1,
        descriptor_type: 2,
        count: 1,
        stages: 32,
        samplers: vec![vec![structure.clone()]],
    };
    Compile::Pipeline(Pipeline {
        kind: PipelineKind::Compute,
        device: Arc::new(Device {
            api_version: 7,
            extensions: vec!["VK_A".into()],
            features: vec![structure.clone()],
            complete: true,
            ..Device::default()
        }),
        flags: 1,
        state: Some(structure.clone()),
        render_pass: vec![structure.clone()],
        libraries: vec![Pipeline { kind: PipelineKind::RayTracing, ..Pipeline::default() }],
        chain: vec![Structure { s_type: 9, unrecorded: true, ..Structure::default() }],
        stages: vec![Stage {
            stage: 32,
            module: Some(Blob::new([7; 400])),
            entry_point: "main".into(),
            ..Stage::default()
        }],
        layout: Layout {
            flags: 2,
            sets: vec![SetLayout { flags: 3, chain: vec![structure], bindings: vec![binding] }],
            push_constants: vec![PushConstantRange { stages: 32, offset: 4, size: 8 }],
        },
    })
}

fn encoded(compile: &Compile) -> Vec<u8> {
    let mut batch = Batch::new(&|_| false);
    batch.compile(compile).unwrap();
    batch.bytes().into()
}

fn file(parts: &[&[u8]]) -> Vec<u8> {
    [&header()[..], &parts.concat()].concat()
}

fn readable(file: Vec<u8>) -> (Vec<Compile>, usize) {
    let capture = Capture::from_bytes(file).unwrap();
    (
        capture.compile_keys().into_iter().filter_map(|key| capture.compile(key).ok()).collect(),
        capture.damaged(),
    )
}

#[test]
fn compiles_come_back_as_they_went_in_and_once_each() {
    let (a, b) = (encoded(&pipeline()), encoded(&program(0)));
    let mut run = Batch::new(&|_| false);
    run.run(&nirscope_format::Run::default()).unwrap();
    assert_eq!(readable(file(&[run.bytes(), &a, &b, &a])), (vec![pipeline(), program(0)], 0));
    // A trace has no run, and must name its compiles as its input did.
    assert_eq!(readable(file(&[&a, &a, &b])), (vec![pipeline(), pipeline(), program(0)], 0));
}

#[test]
fn equal_contents_are_stored_once() {
    let Compile::Program(first) = program(0) else { unreachable!() };
    let second = Compile::Program(Program { options: "-DX".into(), ..first });
    let mut batch = Batch::in_memory();
    batch.compile(&program(0)).unwrap();
    batch.compile(&second).unwrap();
    assert_eq!(batch.bytes().windows(14).filter(|window| window == b"kernel void k0").count(), 20);
}

#[test]
fn a_cut_anywhere_keeps_all_that_was_whole() {
    let (first, second) = (encoded(&program(0)), encoded(&pipeline()));
    for kept in 0..second.len() {
        assert_eq!(readable(file(&[&first, &second[..kept]])), (vec![program(0)], 0), "{kept}");
    }
}

#[test]
fn a_writer_that_was_killed_costs_other_writers_nothing() {
    let (torn, next) = (encoded(&pipeline()), encoded(&program(1)));
    for kept in 0..torn.len() {
        assert_eq!(readable(file(&[&torn[..kept], &next])).0.last(), Some(&program(1)), "{kept}");
    }

    // This one lacks only its last byte, which is also the first of every record.
    let payload = [1, 2, next[0]];
    let size = 3u32.to_le_bytes();
    let frame = [
        &next[..4],
        &[1, 0, 0, 0],
        &size,
        &size,
        &[0; 16],
        &crc32fast::hash(&payload).to_le_bytes(),
    ]
    .concat();
    let torn = [&frame[..], &crc32fast::hash(&frame).to_le_bytes(), &payload[..2]].concat();
    assert_eq!(readable(file(&[&torn, &next])), (vec![program(1)], 0));
}

#[test]
fn a_damaged_byte_costs_one_compile_and_is_noticed() {
    let parts = [0, 1, 2].map(|number| encoded(&program(number)));
    for at in 0..parts[1].len() {
        let mut damaged = parts[1].clone();
        damaged[at] ^= 0x10;
        assert_eq!(
            readable(file(&[&parts[0], &damaged, &parts[2]])),
            (vec![program(0), program(2)], 1),
            "{at}"
        );
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut newer = header();
    newer[8] += 1;
    assert!(matches!(
        Capture::from_bytes(newer), Err(Error::NewerVersion(version)) if version == VERSION + 1
    ));
}

proptest! {
    #[test]
    fn no_bytes_make_a_decoder_panic(
        bytes in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..400)
    ) {
        prop_assert_eq!(readable(file(&[&bytes])).0, []);
        let _ = (decode_shader(&bytes), decode_tables(&bytes));
    }
}

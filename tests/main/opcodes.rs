//! Every ALU opcode that the evaluator has, against the driver's own constant folding.

use std::collections::BTreeMap;
use std::time::Duration;

use nirscope_eval::{Environment, Error, EvalOptions, InvocationTrace};
use nirscope_format::{Blob, Capture, Compile, Dispatch, Program, ProgramKind, Scalar, ScalarKind};
use nirscope_hw::Driver;
use nirscope_nir::*;

use crate::support::*;

const CASES: usize = 600;

/// What Mesa folds wrongly for some operands, each with such operands and the right result. First
/// those of both versions.
const MISFOLDED: &[(&str, u8, &[u64], &[u64])] = &[
    // What is too large becomes NaN, or is rounded the wrong way.
    ("f2f16", 64, &[0x7f00_0000_0000_0000], &[0x7c00]),
    ("f2f16_rtne", 64, &[0xff00_0000_0000_0000], &[0xfc00]),
    // These are computed as floats, whatever their size.
    ("fexp2", 64, &[0x4069_0000_0000_0000], &[0x4c70_0000_0000_0000]),
    ("flog2", 64, &[0x4c70_0000_0000_0000], &[0x4069_0000_0000_0000]),
    ("fmod", 64, &[0x4c70_0000_0000_0000, 0x4000_0000_0000_0000], &[0]),
    ("frem", 64, &[0x4c70_0000_0000_0000, 0x4000_0000_0000_0000], &[0]),
    ("fisnormal", 16, &[1], &[0]),
    // These overflow, or never do, in C.
    ("udot_2x16_uadd_sat", 32, &[7, 2, 0x9000_0000], &[0x9000_000e]),
];
const MISFOLDED_IN_25: &[(&str, u8, &[u64], &[u64])] = &[
    ("iadd_sat", 8, &[0x80, 0xa0], &[0x80]),
    ("iadd_sat", 16, &[0x7fff, 1], &[0x7fff]),
    ("iadd_sat", 32, &[0x7fff_ffff, 1], &[0x7fff_ffff]),
    ("iadd_sat", 64, &[!0 >> 1, 1], &[!0 >> 1]),
    ("isub_sat", 8, &[8, 0x80], &[0x7f]),
    ("isub_sat", 16, &[0x8000, 1], &[0x8000]),
    ("isub_sat", 32, &[1 << 31, 1], &[1 << 31]),
    ("isub_sat", 64, &[1 << 63, 1], &[1 << 63]),
    ("uadd_carry", 8, &[1, 0xff], &[1]),
    ("uadd_carry", 16, &[1, 0xffff], &[1]),
    ("uadd_sat", 8, &[0x10, 0xff], &[0xff]),
    ("uadd_sat", 16, &[0x10, 0xffff], &[0xffff]),
    ("udot_4x8_uadd_sat", 32, &[1, 1, 0xffff_ffff], &[0xffff_ffff]),
    // The second half is shifted the wrong way.
    ("unpack_snorm_2x16", 32, &[0x7fff_0000], &[0, 0x3f80_0000]),
    ("unpack_unorm_2x16", 32, &[0xffff_0000], &[0, 0x3f80_0000]),
];
const MISFOLDED_IN_26: &[(&str, u8, &[u64], &[u64])] = &[
    ("f2f16_rtz", 64, &[0xff00_0000_0000_0000], &[0xfbff]),
    ("f2f16_ru", 64, &[0xff00_0000_0000_0000], &[0xfbff]),
    // These are computed in 32 bits.
    ("bitfield_insert", 64, &[0, 1, 40, 1], &[1 << 40]),
    ("ibitfield_extract", 64, &[3 << 40, 40, 2], &[!0]),
    ("ubitfield_extract", 64, &[3 << 40, 40, 2], &[3]),
];

/// Operands, each with its components.
type Case = Vec<Vec<u64>>;

struct Trial<'a> {
    opcode: usize,
    info: &'a AluInfo,
    bits: u8,
}

impl Trial<'_> {
    fn size(&self, ty: AluType) -> u8 {
        if ty.bits == 0 { self.bits } else { ty.bits }
    }

    fn result(&self) -> Shape {
        let is_replicated = self.info.name.ends_with("_replicated");
        Shape {
            components: if is_replicated { 4 } else { self.info.output_size.max(1) },
            bits: self.size(self.info.output_type),
        }
    }

    fn cases(&self, random: &mut impl FnMut() -> u64) -> Vec<Case> {
        let mut case = || {
            // Vectors that differ everywhere would never be found equal.
            let shared = random().is_multiple_of(8).then(&mut *random);
            let operand = |input: &AluInput| {
                Vec::from_iter((0..input.size.max(1)).map(|_| {
                    number(input.ty.base, self.size(input.ty), shared.unwrap_or_else(&mut *random))
                }))
            };
            self.info.inputs.iter().map(operand).collect()
        };
        (0..CASES).map(|_| case()).collect()
    }

    /// `None` for a case whose result the evaluator holds to be undefined.
    fn ours(&self, tables: &Tables, cases: &[Case]) -> Result<Vec<Option<Vec<u64>>>, Error> {
        let mut body =
            Body { structured: true, flow: vec![Flow::Block(BlockId(0))], ..Body::default() };
        let mut results = Vec::new();
        let add = |body: &mut Body, op, shape, srcs: &[Src], immediates: &[u64]| {
            let span = |start: usize, count: usize| Span::new(start, start + count);
            let srcs_at = span(body.srcs.len(), srcs.len());
            let immediates_at = span(body.immediates.len(), immediates.len());
            body.srcs.extend(srcs);
            body.immediates.extend(immediates);
            body.instrs.push(Instr {
                identity: Identity(0),
                def: Some(Def { number: 0, shape }),
                op,
                srcs: srcs_at,
                immediates: immediates_at,
            });
            InstrId::new(body.instrs.len() - 1)
        };
        for case in cases {
            let srcs =
                Vec::from_iter(case.iter().zip(&self.info.inputs).map(|(values, input)| Src {
                    value: add(
                        &mut body,
                        Op::Const,
                        Shape { components: values.len() as u8, bits: self.size(input.ty) },
                        &[],
                        values,
                    ),
                    role: Role::Swizzle(std::array::from_fn(|channel| channel as u8)),
                }));
            results.push(add(
                &mut body,
                Op::Alu { opcode: self.opcode as u16, flags: AluFlags::default() },
                self.result(),
                &srcs,
                &[],
            ));
        }
        let count = body.instrs.len();
        body.blocks = [0, count]
            .map(|start| Block { instrs: Span::new(start, count), ..Block::default() })
            .into();
        let shader = Shader {
            functions: vec![Function {
                is_entrypoint: true,
                body: Some(body),
                ..Function::default()
            }],
            ..Shader::default()
        };

        let program = Program::new(ProgramKind::Source, Blob::new(Vec::new()), String::new());
        let mut dispatch = Dispatch::default();
        (dispatch.launch.grid.dimensions, dispatch.launch.grid.size) = (1, [1; 3]);
        let environment =
            Environment::new(&Compile::Program(program), dispatch, "", tables, &|pass| {
                (pass == "start").then(Shader::default)
            })?;
        let life = InvocationTrace::new(
            &environment,
            &shader,
            tables,
            EvalOptions::with_timeout(Duration::from_secs(60)),
            environment.first_invocation(),
        )?;
        Ok(results
            .iter()
            .map(|&result| life.at((FunctionId(0), result), 0).unwrap().bits.into_iter().collect())
            .collect())
    }

    fn agrees(&self, case: &Case, ours: u64, theirs: u64) -> bool {
        let (name, bits) = (self.info.name.as_str(), self.result().bits);
        let theirs = theirs & (!0 >> (64 - bits));
        let float = |bits: u8| Scalar::new(ScalarKind::Float, bits.into());
        if name.starts_with("pack_half") {
            return [0, 16].iter().all(|shift| {
                [ours, theirs]
                    .map(|word| format!("{}", float(16).unwrap().float(word >> shift & 0xffff)))
                    .windows(2)
                    .all(|pair| pair[0] == pair[1])
            });
        }
        let Some(scalar) =
            float(bits).filter(|_| self.info.output_type.base == BaseType::Float && ours != theirs)
        else {
            return ours == theirs;
        };
        let [a, b] = [ours, theirs].map(|bits| scalar.float(bits));
        // C's library rounds these as it likes. Mesa computes a chain of halves in floats, and some
        // doubles too.
        let is_transcendental = ["fexp2", "flog2", "fpow", "fsin", "fcos", "frsq"].contains(&name);
        let is_chain = ["fdot", "fdph", "fsum", "flrp", "fmod", "frem", "ffma", "fmad"]
            .iter()
            .any(|chain| name.starts_with(chain))
            && bits == 16;
        let largest = case
            .iter()
            .flatten()
            .fold(1f64, |largest, &operand| largest.max(scalar.float(operand).abs()));
        a.is_nan() && b.is_nan()
            || is_transcendental && ours.abs_diff(theirs) <= 1
            || is_chain
                && (largest > 50.0
                    || name == "fmod"
                    || name == "frem"
                    || (a - b).abs() <= 0.01 * largest * largest * case[0].len().pow(2) as f64)
    }
}

/// An edge of the type, a small number or any bits, as the lowest bits of `random` say.
fn number(base: BaseType, bits: u8, random: u64) -> u64 {
    let (all, rest) = (!0 >> (64 - bits), random.rotate_right(2));
    let pick = |count: usize| rest as usize % count;
    match (base, Scalar::new(ScalarKind::Float, bits.into()), random % 4) {
        (BaseType::Bool, ..) => all * (rest & 1),
        (BaseType::Float, Some(float), kind @ (0 | 1)) => {
            let edges = [
                0.0,
                0.5,
                1.0,
                1.5,
                2.5,
                127.0,
                128.0,
                255.5,
                32768.0,
                65504.0,
                65520.0,
                2f64.powi(31),
                2f64.powi(32),
                2f64.powi(63),
                6e-5,
                1e-40,
                f64::INFINITY,
                f64::NAN,
            ];
            let size =
                if kind == 0 { edges[pick(edges.len())] } else { pick(100_000) as f64 / 7000.0 };
            float.bits(&float.encode_float(if rest >> 40 & 1 == 0 { size } else { -size }))
        }
        (.., 0) => {
            [0, 1, all, all - 1, all >> 1, (all >> 1) + 1, bits.into(), 0x80, 0x8000, 0xff_ffff]
                [pick(10)]
                & all
        }
        (.., 1) => pick(34) as u64 & all,
        (.., 2) => pick(4) as u64 & all,
        // C treats a signalling NaN as no shader does.
        (BaseType::Float, Some(float), _) if float.float(rest & all).is_nan() => 0,
        _ => rest & all,
    }
}

fn sizes(info: &AluInfo, is_new: bool) -> Vec<u8> {
    let free = Vec::from_iter(
        info.inputs
            .iter()
            .map(|input| input.ty)
            .chain([info.output_type])
            .filter(|ty| ty.bits == 0)
            .map(|ty| ty.base),
    );
    let takes = |bits: &u8| {
        free.iter().all(|base| match (base, bits) {
            (BaseType::Float, ..16) | (BaseType::Bool, 64) => false,
            (BaseType::Bool, 8 | 16) => !is_new,
            _ => true,
        })
    };
    // C gives these a meaning at one bit that they have nowhere else, and no shader uses them
    // there.
    let needs_room =
        ["sh", "uro", "_sat", "_carry", "f2i1"].iter().any(|part| info.name.contains(part));
    let all = if free.is_empty() {
        vec![32]
    } else {
        [1, 8, 16, 32, 64].into_iter().filter(takes).collect()
    };
    all.into_iter().filter(|&bits| !needs_room || bits > 1 && info.output_type.bits != 1).collect()
}

fn compare_with(driver: &str, signature: &str, also_misfolded: &[(&str, u8, &[u64], &[u64])]) {
    let sandbox = Sandbox::new();
    sandbox.replay(driver, &[&"--trace=trace.nscap", &case("plain.comp")]).expect(0);
    let trace = Capture::open(&sandbox.path("trace.nscap")).unwrap();
    let tables =
        trace.timeline(trace.timelines().next().unwrap().unwrap().key).unwrap().outline.tables;
    let mut random = random();

    let (mut requests, mut asked) = (Vec::new(), Vec::new());
    for (opcode, info) in tables.alu.iter().enumerate() {
        for bits in sizes(info, driver == NEWEST) {
            let trial = Trial { opcode, info, bits };
            let cases = trial.cases(&mut random);
            let results = match trial.ours(&tables, &cases) {
                Err(Error::Unsupported(_)) => continue,
                other => other.unwrap_or_else(|why| panic!("{}: {why}", info.name)),
            };
            for (case, ours) in
                cases.into_iter().zip(results).filter_map(|(case, ours)| Some((case, ours?)))
            {
                let padded =
                    case.iter().flat_map(|values| values.iter().copied().chain([0; 16]).take(16));
                requests.extend(
                    [opcode as u64, ours.len() as u64, bits.into(), case.len() as u64]
                        .into_iter()
                        .chain(padded)
                        .flat_map(u64::to_le_bytes),
                );
                asked.push((opcode, bits, case, ours));
            }
        }
    }
    let library = Driver::find(driver).unwrap().vulkan[0].clone();
    let symbols = sandbox.run("nm", &[&library]).stdout;
    let offset =
        symbols.lines().find_map(|line| line.strip_suffix(" t nir_eval_const_opcode")).unwrap();
    let mut fold = sandbox.command(sandbox.build_c("tests/apps/fold.c", "-ldl"));
    let output = fold
        .arg(&library)
        .args([offset, signature])
        .stdin(std::fs::File::open(sandbox.write("requests", requests)).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        output.stdout.len(),
        128 * asked.len(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let (mut wrong, mut tried) = (BTreeMap::new(), std::collections::BTreeSet::new());
    for ((opcode, bits, case, ours), theirs) in asked.iter().zip(output.stdout.chunks(128)) {
        let trial = Trial { opcode: *opcode, info: &tables.alu[*opcode], bits: *bits };
        let theirs = Vec::from_iter(
            theirs
                .chunks(8)
                .take(ours.len())
                .map(|bytes| u64::from_le_bytes(bytes.try_into().unwrap())),
        );
        tried.insert(&trial.info.name);
        if !ours.iter().zip(&theirs).all(|(&ours, &theirs)| trial.agrees(case, ours, theirs)) {
            wrong
                .entry(format!("{}@{bits}", trial.info.name))
                .or_insert(format!("{case:x?} gives {ours:x?}, not {theirs:x?}"));
        }
    }
    for &(name, bits, operands, right) in MISFOLDED.iter().chain(also_misfolded) {
        // Mesa 26 is whichever Debian has today, and may have been mended.
        assert!(
            wrong.remove(&format!("{name}@{bits}")).is_some() || driver == NEWEST,
            "{name}@{bits} is folded rightly"
        );
        let opcode = tables.alu.iter().position(|info| info.name == name).unwrap();
        let case = Vec::from_iter(operands.iter().map(|&operand| vec![operand]));
        assert_eq!(
            Trial { opcode, info: &tables.alu[opcode], bits }.ours(&tables, &[case]),
            Ok(vec![Some(right.to_vec())]),
            "{name}@{bits}"
        );
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(tried.len() > 300, "only {} opcodes", tried.len());
}

#[test]
fn each_gives_what_mesa_25_folds_it_to() {
    compare_with(LAB, "old", MISFOLDED_IN_25);
}

#[test]
fn each_gives_what_mesa_26_folds_it_to() {
    compare_with(NEWEST, "new", MISFOLDED_IN_26);
}

//! Every reader of ours, on inputs that are nearly right.
//!
//! Each test tries a fixed series of mutations. With `FUZZ_SECONDS`, it goes on for that long with
//! a new series.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nirscope_diagnosis::{Explanation, Signatures, Style};
use nirscope_format::{Capture, Compile};
use nirscope_mesa::{Core, Memory, Thread};
use nirscope_views::{Diff, Document, Layout, Opened, render};

use crate::support::*;

/// Numbers that sizes and counts go wrong on.
const EDGES: [u64; 12] =
    [0, 1, 2, 17, 64, 255, 256, 65535, 1 << 20, (1 << 31) - 1, (1 << 32) - 1, !0];

const MAX_FINDS: usize = 8;

struct Mutator(Box<dyn FnMut() -> u64>);

impl Mutator {
    fn below(&mut self, count: usize) -> usize {
        self.0() as usize % count.max(1)
    }

    fn one_of<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.below(all.len())]
    }

    /// Keeps every byte in its place, since one that moves spoils all that follow.
    fn binary(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(4) {
            let width = 1 << self.below(4);
            let [to, from] = [0; 2].map(|_| self.below(bytes.len() / width) * width);
            let Some(other) = bytes.get(from..from + width).map(<[u8]>::to_vec) else { continue };
            match self.below(4) {
                0 => bytes[to] ^= 1 << self.below(8),
                1 => bytes[to] = bytes[to].wrapping_add(*self.one_of(&[1, 255])),
                2 => bytes[to..to + width].copy_from_slice(&other),
                _ => bytes[to..to + width]
                    .copy_from_slice(&self.one_of(&EDGES).to_le_bytes()[..width]),
            }
        }
    }

    fn text(&mut self, seed: &[u8]) -> Vec<u8> {
        let mut text = seed.to_vec();
        for _ in 0..=self.below(4) {
            let [to, from] = [0; 2].map(|_| self.below(text.len() + 1));
            let around = |at: usize, is_inside: fn(&u8) -> bool| {
                at - text[..at].iter().rev().take_while(|byte| is_inside(byte)).count()
                    ..at + text[at..].iter().take_while(|byte| is_inside(byte)).count()
            };
            let word = |at| around(at, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
            let line = |at| around(at, |&byte| byte != b'\n');
            let digit = text[to..].iter().position(u8::is_ascii_digit).map_or(to, |next| to + next);
            let (range, new) = match self.below(16) {
                0 => (to..text.len(), Vec::new()),
                1 => (to..to, vec![self.below(256) as u8]),
                2 => {
                    (to..to, self.one_of(&["é", "\x1b[2J", "-", "\n", "(", "{"]).as_bytes().into())
                }
                3 => (word(to), Vec::new()),
                4 | 5 => (line(to), Vec::new()),
                6 | 7 => (line(to), text[line(from)].into()),
                8 => (to..to, text[from..text.len().min(from + self.below(400))].into()),
                9..12 => (word(to), text[word(from)].into()),
                _ => (around(digit, u8::is_ascii_digit), self.one_of(&EDGES).to_string().into()),
            };
            text.splice(range, new);
        }
        text
    }
}

/// `read` says whether the input got past the reader's first checks. One that it panics on is kept.
fn fuzz(
    name: &str,
    rounds: usize,
    mut make: impl FnMut(&mut Mutator) -> Vec<u8>,
    read: impl Fn(&Path) -> bool,
) {
    let time =
        std::env::var("FUZZ_SECONDS").ok().map(|text| Duration::from_secs(text.parse().unwrap()));
    let mut series = random();
    let salt = time.map_or(0, |own| std::hash::RandomState::new().hash_one(own));
    let (mut mutator, start) = (Mutator(Box::new(move || series() ^ salt)), Instant::now());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz");
    std::fs::create_dir_all(&folder).unwrap();

    let (mut tried, mut accepted, mut finds) = (0, 0, Vec::<PathBuf>::new());
    while time.map_or(tried < rounds, |time| start.elapsed() < time) && finds.len() < MAX_FINDS {
        // It is on disk first, in case reading it ends the process.
        let (path, began) = (folder.join(format!("{name}-{}", finds.len())), Instant::now());
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, make(&mut mutator)).unwrap();
        match catch_unwind(AssertUnwindSafe(|| read(&path))) {
            Ok(_) if time.is_some() && began.elapsed().as_secs() > 10 => finds.push(path),
            Ok(is_accepted) => accepted += usize::from(is_accepted),
            Err(_) => finds.push(path),
        }
        tried += 1;
    }
    println!("{name}: {accepted} of {tried} inputs were accepted");
    assert!(finds.is_empty(), "these panic or take too long: {finds:?}");
    assert!(accepted > tried / 20, "only {accepted} of {tried} got far");
}

fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<Vec<u8>> {
    paths.into_iter().map(|path| std::fs::read(root().join(path)).unwrap()).collect()
}

fn fuzz_text(name: &str, rounds: usize, seeds: &[Vec<u8>], read: impl Fn(&Path) -> bool) {
    let make = |mutator: &mut Mutator| {
        let seed = mutator.one_of(seeds);
        mutator.text(seed)
    };
    fuzz(name, rounds, make, read);
}

/// All that `replay` reads before it asks a driver, and what `show` lists.
fn read_compiles(path: &Path) -> bool {
    let Ok(mut input) = nirscope_interop::open(path) else { return false };
    let _ = input.add_wide_seeds();
    for item in &input.items {
        if let Ok(Compile::Pipeline(mut pipeline)) = item.compile() {
            let _ = nirscope_interop::complete_pipeline(&mut pipeline);
        }
        let Some(Ok(capture)) = item.store.as_ref().map(|store| store.capture()) else { continue };
        for kept in item.dispatches.iter().take(4) {
            let _ = capture.performance([Some(kept.key), kept.results, None]);
        }
    }
    Document::of_compiles(&input).map(browse).is_ok()
}

fn browse(document: Document) {
    let (mut lines, document) = (document.lines(), Arc::new(document));
    for compilation in (0..document.items.len()).filter_map(|item| document.compilation(item).ok())
    {
        lines.extend(
            compilation
                .spirv()
                .iter()
                .flat_map(|own| (0..own.row_count()).map(|row| own.line(row))),
        );
        lines.extend(
            compilation
                .source()
                .iter()
                .flat_map(|own| (0..own.lines.len()).map(|row| own.line(row))),
        );
        lines.extend(
            compilation.passes("", |_| true).into_iter().map(|row| compilation.pass_line(row)),
        );
        let step = compilation.landing.step;
        let Some(Ok(mut code)) = (!compilation.is_empty()).then(|| compilation.code(step)) else {
            continue;
        };
        code.verify();
        lines.extend(code.lines(0..code.rows.len()));
        lines.extend(
            code.graph(nirscope_nir::Site::Shader, None).iter().flat_map(|own| own.lines()),
        );
        if let Some(value) = code.rows.iter().rev().find_map(|row| row.value()) {
            code.inspect(value, 8);
            let _ = compilation.history(step, value, &|| true);
        }
        if let Ok(before) = compilation.code(step.saturating_sub(1)) {
            lines.extend(Diff::new(before.into(), code.into(), true, Layout::Unified).lines(None));
        }
    }
    assert!(!render(lines, false).contains('\x1b'));
}

fn read_anything(path: &Path) -> bool {
    match nirscope_views::open(path, false) {
        Ok(Opened::Told(document)) => browse(*document),
        Ok(Opened::Compiles(_)) => return read_compiles(path),
        Err(_) => return false,
    }
    true
}

/// Each record's frame, and its payload unpacked.
fn records(mut file: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    file = &file[nirscope_format::header().len()..];
    Vec::from_iter(std::iter::from_fn(|| {
        let frame = file.split_off(..40)?;
        let stored = file.split_off(..u32::from_le_bytes(frame.as_chunks().0[2]) as usize)?;
        Some((
            frame.into(),
            if frame[6] == 1 { zstd::decode_all(stored).unwrap() } else { stored.into() },
        ))
    }))
}

#[test]
fn captures_with_right_checksums() {
    let seeds =
        files(["tests/fixtures/format-1/capture.nscap", "tests/fixtures/format-1/trace.nscap"]);
    let seeds = Vec::from_iter(seeds.iter().map(|file| records(file)));
    let make = |mutator: &mut Mutator| {
        let (seed, mut file) = (mutator.one_of(&seeds), nirscope_format::header().to_vec());
        let chosen = mutator.below(seed.len());
        for (position, (frame, payload)) in seed.iter().enumerate() {
            let mut payload = payload.clone();
            match position == chosen {
                true if payload.starts_with(b"{") => payload = mutator.text(&payload),
                true => mutator.binary(&mut payload),
                false => {}
            }
            let [size, checksum] =
                [payload.len() as u32, crc32fast::hash(&payload)].map(u32::to_le_bytes);
            let frame = [&frame[..6], &[0; 2], &size, &size, &frame[16..32], &checksum].concat();
            file.extend([&frame[..], &crc32fast::hash(&frame).to_le_bytes(), &payload].concat());
        }
        file
    };
    fuzz("capture", 600, make, read_anything);
}

#[test]
fn fossilize_archives() {
    let capture = Capture::open(&root().join("tests/fixtures/format-1/capture.nscap")).unwrap();
    let compiles = capture.compile_keys().into_iter().map(|key| capture.compile(key).unwrap());
    let archives = compiles.filter_map(|compile| nirscope_interop::archive([compile]).ok());
    let entries = |archive: Vec<u8>| {
        let mut rest = &archive[16..];
        let entries = Vec::from_iter(std::iter::from_fn(|| {
            let (name, sizes) = rest.split_off(..56)?.split_at(40);
            let stored = rest.split_off(..u32::from_le_bytes(sizes.as_chunks().0[0]) as usize)?;
            let mut payload = Vec::new();
            let unpacked = flate2::read::ZlibDecoder::new(stored).read_to_end(&mut payload);
            Some((name.to_vec(), if unpacked.is_ok() { payload } else { stored.into() }))
        }));
        (archive[..16].to_vec(), entries)
    };
    let seeds = Vec::from_iter(archives.map(entries));
    let make = |mutator: &mut Mutator| {
        let (start, entries) = mutator.one_of(&seeds);
        let (mut file, chosen) = (start.clone(), mutator.below(entries.len() + 1));
        for (position, (name, payload)) in entries.iter().enumerate() {
            let payload = if position == chosen { mutator.text(payload) } else { payload.clone() };
            let sizes = [payload.len() as u32, 1, 0, payload.len() as u32].map(u32::to_le_bytes);
            file.extend([name, sizes.as_flattened(), &payload].concat());
        }
        if chosen == entries.len() {
            mutator.binary(&mut file);
        }
        file
    };
    fuzz("fossilize", 2000, make, read_compiles);
}

#[test]
fn amber_scripts() {
    fuzz_text("amber", 2000, &files(["tests/seeds/script.amber"]), read_compiles);
}

#[test]
fn piglit_tests() {
    let seeds = [
        "tests/seeds/image.cl",
        "tests/seeds/program.shader_test",
        "tests/cases/evaluated/pointers.cl",
    ];
    fuzz_text("piglit", 3000, &files(seeds), read_compiles);
}

#[test]
fn spirv_modules() {
    let sandbox = Sandbox::new();
    let seeds = files(
        ["bindings.comp", "variety.comp", "stages/shade.frag"].map(|name| sandbox.spirv(name)),
    );
    let make = |mutator: &mut Mutator| {
        let mut module = mutator.one_of(&seeds).clone();
        mutator.binary(&mut module);
        module
    };
    fuzz("spirv", 1000, make, read_compiles);
}

#[test]
fn pastes() {
    let paths = std::fs::read_dir(root().join("tests/pastes")).unwrap();
    let mut seeds = files(paths.map(|entry| entry.unwrap().path()));
    seeds.sort();
    fuzz_text("paste", 3000, &seeds, read_anything);
}

#[test]
fn printed_nir() {
    let mut sandbox = Sandbox::new();
    sandbox.set("NIR_DEBUG", "print_cs");
    let seeds = [LAB, NEWEST].map(|driver| {
        let log =
            sandbox.nirscope(&[&"replay", &"--driver", &driver, &case("variety.comp")]).stdout;
        let dumps = Vec::from_iter(log.split("shader: MESA_SHADER_").skip(1));
        [0, dumps.len() / 2, dumps.len() - 1]
            .map(|at| format!("shader: MESA_SHADER_{}", dumps[at]).into_bytes())
    });
    fuzz_text("nir", 1000, seeds.as_flattened(), read_anything);
}

/// A core file in which about one word in `rarity` is wrong.
struct Corrupted<'a> {
    core: &'a Core,
    salt: u64,
    rarity: u64,
    /// A likely pointer to put in another's place.
    previous: Cell<u64>,
}

impl Memory for Corrupted<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let word = self.core.word(address)?;
        let chance = rustc_hash::FxBuildHasher.hash_one((self.salt, address)) >> 8;
        let (previous, how) = (self.previous.replace(word), chance / self.rarity);
        Some(match how % 4 {
            _ if !chance.is_multiple_of(self.rarity) => word,
            0 => word ^ 1 << (how / 4 % 64),
            1 => EDGES[(how / 4) as usize % EDGES.len()],
            2 => address,
            _ => previous,
        })
    }
}

#[test]
fn memory_of_a_stopped_driver() {
    let mut sandbox = Sandbox::new();
    let run = (sandbox.build_c("tests/apps/vulkan.c", "-lvulkan"), sandbox.spirv("mixer.comp"));
    crate::explaining::in_gdb(sandbox.set("LAB_FAULT", "undominated-use"), &run);
    let core = Core::open(&sandbox.path("core")).unwrap().unwrap();
    let read = |path: &Path| {
        let salt = u64::from_le_bytes(std::fs::read(path).unwrap().as_chunks().0[0]);
        let memory =
            Corrupted { core: &core, salt, rarity: 100 << (salt % 7), previous: Cell::new(0) };
        let stop = Thread::unwind(&memory, &core.modules, core.registers)
            .examine(core.cause.clone(), None);
        let explanation = Explanation {
            input: "core",
            hearsay: &nirscope_views::of_stopped_process(stop, None),
            invalid: None,
            endless: None,
            history: None,
            spirv: None,
            signatures: &Signatures::default(),
        };
        explanation.report().is_some_and(|report| report.text(Style::default()).contains('%'))
    };
    fuzz("memory", 200, |mutator| mutator.0().to_le_bytes().into(), read);
}

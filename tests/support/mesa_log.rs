//! Holds our snapshots against what Mesa itself prints of the same compile.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use nirscope_format::{Capture, StepKind};
use nirscope_nir::Verifier;
use nirscope_nir::print::Printer;
use regex::{Captures, Regex};

use super::Sandbox;

/// Mesa 22's `nir_lower_fp16_casts` breaks dominance, which would end a replay.
pub fn sandbox_for(driver: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    if driver == "lab-22" {
        sandbox.set("NIR_SKIP", "nir_lower_fp16_casts");
    }
    sandbox
}

/// Returns how many dumps, and how many lines of them, were compared.
pub fn assert_agreement(sandbox: &mut Sandbox, driver: &str, input: &Path) -> (usize, usize) {
    assert_agreement_with(sandbox, driver, &[], input)
}

pub fn assert_agreement_with(
    sandbox: &mut Sandbox,
    driver: &str,
    options: &[&dyn AsRef<OsStr>],
    input: &Path,
) -> (usize, usize) {
    let is_kernel = input.extension().is_some_and(|extension| extension == "cl");
    sandbox.set("NIR_DEBUG", if is_kernel { "print_ks" } else { "print_cs" });
    let replay: [&dyn AsRef<OsStr>; _] =
        [&"replay", &"--driver", &driver, &"--jobs=1", &"--trace=trace.nscap", &input];
    let finished = sandbox.nirscope(&[&replay, options].concat());
    // A GPU may lack what some of an archive needs.
    let is_old = finished
        .expect(if finished.stdout.contains("\nskipped: c") { 125 } else { 0 })
        .stdout
        .contains(" ssa_0 = ");
    let canonical = if is_old { bare } else { canonical };

    // For each shader, its state after each pass that Mesa prints, last first.
    let trace = Capture::open(&sandbox.path("trace.nscap")).unwrap();
    let mut shaders = Vec::new();
    for stored in trace.timelines() {
        let stored = trace.timeline(stored.unwrap().key).unwrap();
        let timeline = &stored.outline;
        let printed = timeline
            .steps
            .iter()
            .filter(|step| step.kind == StepKind::Pass && !step.site.is_empty());
        let steps: Vec<usize> = printed.map(|step| step.snapshot).rev().collect();
        shaders.push((stored, steps, HashMap::new()));
    }

    // Mesa's C prints to standard output, and rusticl's Rust to standard error.
    let mut streams =
        [&finished.stdout, &finished.stderr].map(|log| dumps(log, canonical).peekable());
    let (mut dumps, mut lines) = (0, 0);
    while streams.iter_mut().any(|stream| stream.peek().is_some()) {
        let mut nearest = (0, String::new());
        let mut is_next = |mesas: &Vec<String>| {
            let mut unfinished =
                shaders.iter_mut().filter(|(_, steps, _)| !steps.is_empty()).take(8);
            unfinished.any(|(stored, steps, texts)| {
                let timeline = &stored.outline;
                let ours: &Vec<String> =
                    texts.entry(*steps.last().unwrap()).or_insert_with_key(|&snapshot| {
                        let shader = trace.shader(stored, snapshot).unwrap();
                        assert_eq!(Verifier::new(&timeline.tables).verify(&shader), []);
                        canonical(&Printer { shader: &shader, tables: &timeline.tables }.text())
                    });
                let agreeing =
                    ours.iter().zip(mesas).take_while(|(ours, mesas)| ours == mesas).count();
                if agreeing >= nearest.0 {
                    nearest = (
                        agreeing,
                        format!(
                            "ours:   {:?}\nMesa's: {:?}",
                            ours.get(agreeing),
                            mesas.get(agreeing)
                        ),
                    );
                }
                ours == mesas && steps.pop().is_some()
            })
        };
        let Some(matched) = streams.iter_mut().find_map(|stream| stream.next_if(&mut is_next))
        else {
            panic!(
                "dump {dumps} of {} differs at line {}:\n{}",
                input.display(),
                nearest.0,
                nearest.1
            );
        };
        (dumps, lines) = (dumps + 1, lines + matched.len());
    }
    assert!(
        shaders.iter().all(|(_, steps, _)| steps.is_empty()),
        "we saw passes that Mesa did not print"
    );
    (dumps, lines)
}

fn dumps(log: &str, canonical: fn(&str) -> Vec<String>) -> impl Iterator<Item = Vec<String>> {
    let mut previous = ("", Vec::new());
    log.split("shader: MESA_SHADER_").skip(1).map(move |dump| {
        let code = dump.rsplit_once("\n}\n").map_or("", |(code, _)| code);
        if previous.0 != code {
            previous = (code, canonical(code));
        }
        previous.1.clone()
    })
}

/// Mesa 22 prints in another syntax. This keeps each line's result, operation, operands, swizzles
/// and constants.
fn bare(text: &str) -> Vec<String> {
    static RESPELLINGS: LazyLock<[(Regex, &str); 9]> = LazyLock::new(|| {
        [
            (r"/\*.*?\*/", ""),
            (r"vec1 +(\d+) (?:con |div )?ssa_", "$1 %"),
            (r"vec(\d+) +(\d+) (?:con |div )?ssa_", "${2}x$1 %"),
            (r"ssa_(\d)", "%$1"),
            (r"block_(\d)", "b$1"),
            ("intrinsic ", "@"),
            (r"//.*", ""),
            (r"(%\d+) \((?:[-0-9]|true|false|nan|inf)[^)]*\)", "$1"),
            (r"(?m)\((?:float|int|uint|bool)\d*\)", ""),
        ]
        .map(|(old, new)| (Regex::new(old).unwrap(), new))
    });
    static KEPT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:\S+ %\d+ = )?(?:load_const .*|block \w+|\S+)|b\d+: %\d+|%\d+(?:\.[a-z]+)?")
            .unwrap()
    });
    let respell =
        |text: String, (old, new): &(Regex, &str)| old.replace_all(&text, *new).into_owned();
    let lines = canonical(&RESPELLINGS.iter().fold(text.into(), respell));
    lines.iter().map(|line| KEPT.find_iter(line).map(|kept| kept.as_str()).collect()).collect()
}

/// A line for each instruction, block, `if` and loop, with values and variables renamed in the
/// order that they appear, and without what a printer adds only to help the eye.
fn canonical(text: &str) -> Vec<String> {
    static INLINE_CONSTANT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(%\d+) \((?:[-0-9]|true|false|nan|inf)[^)]*\)").unwrap());
    static TYPE_NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"#\d+").unwrap());
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%\d+|deref_var &[^ ]*").unwrap());

    let (mut lines, mut names) = (Vec::new(), HashMap::new());
    let mut in_function = false;
    for line in text.lines() {
        in_function = line.starts_with("impl ") || in_function && line != "}";
        let (code, comment) = line.split_once("//").unwrap_or((line, ""));
        let words = code.split_whitespace().skip_while(|word| matches!(*word, "con" | "div"));
        let mut code = words.collect::<Vec<_>>().join(" ");
        if !in_function
            || code.is_empty()
            || code.starts_with("decl_var")
            || code.starts_with("preamble @")
        {
            continue;
        }
        if code.starts_with("impl ") {
            names.clear();
        } else if code.starts_with("block ") {
            // Mesa gives none for the end block.
            let predecessors =
                comment.split(',').next().unwrap().trim().trim_start_matches("preds:");
            code += if comment.ends_with("succs:") { "" } else { predecessors };
        } else if code.starts_with("if ") && !code.ends_with('{') {
            code += " {";
        } else if let Some((start, values)) = code.split_once("load_const (") {
            code = format!("{start}load_const {}", values.split([')', '=']).next().unwrap().trim());
        }
        code = INLINE_CONSTANT.replace_all(&code, "$1").into_owned();
        // Mesa 26 adds a texture's dimension, and a promise about an index.
        code = code.replace(" (in bounds)", "");
        // Mesa 25 prints these even while they are zero.
        code = code.replace(", arg_upper_bound_u32_amd=0)", ")");
        code = code.strip_suffix(", 2D").map_or(code.clone(), Into::into);
        if let Some((start, sources)) = code.split_once(" = phi ") {
            let mut sources: Vec<&str> = sources.split(", ").collect();
            sources.sort_unstable();
            code = format!("{start} = phi {}", sources.join(", "));
        }
        let rename = |name: &Captures| {
            let next = names.len();
            let stem = name[0].split(['%', '#']).next().unwrap();
            format!("{stem}%{}", names.entry(name[0].to_owned()).or_insert(next))
        };
        lines.push(TYPE_NUMBER.replace_all(&NAME.replace_all(&code, rename), "").into_owned());
    }
    lines
}

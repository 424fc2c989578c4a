//! File tests of the parser, printer, verifier and comparisons. `BLESS=1` rewrites them.

use std::process::ExitCode;
use std::sync::Arc;

use nirscope_filetest::{Case, Failed, Harness, Output, format_diff};
use nirscope_nir::compare::{Matching, Succession};
use nirscope_nir::parse::Parser;
use nirscope_nir::print::Printer;
use nirscope_nir::{FloatControls, Op, Shader, Site, Tables, Verifier};

fn main() -> ExitCode {
    Harness::default()
        .add_directory("tests/verify", "nir", verify_file)
        .add_directory("tests/parse", "nir", parse_file)
        .add_directory("tests/print", "nir", print_file)
        .add_directory("tests/float-controls", "nir", decode_float_controls)
        .add_directory("tests/fingerprint", "nir", compare_fingerprints)
        .add_directory("tests/history", "nir", find_predecessors)
        .add_test("every_rule_has_an_invalid_and_a_valid_file", || {
            // What text cannot express is tested through the memory reader.
            nirscope_filetest::check_rule_coverage(&["tests/verify", "../mesa/tests/memory/rules"])
        })
        .add_test("every_rule_is_documented", check_rule_documentation)
        .add_test("tables_survive_printing_and_parsing", || {
            let tables = Tables::get_builtin();
            assert_eq!(tables.to_string().parse::<Tables>()?, **tables);
            Ok(())
        })
        .add_test("constant_data_changes_the_fingerprint", || {
            let create = |byte| Shader { constant_data: [1, byte].into(), ..Shader::default() };
            assert_ne!(create(2).fingerprint(), create(3).fingerprint());
            Ok(())
        })
        .run()
}

fn verify_file(case: &Case) -> Result<Output, Failed> {
    let mut tables = case.get_tables()?;
    let shader = case.parse_shader(&tables)?;
    // The verifier skips such an instruction, so a misspelling would pass as valid.
    let instrs = shader.bodies().flat_map(|(_, body)| &body.instrs);
    if let Some(instr) = instrs.into_iter().find(|instr| matches!(instr.op, Op::Other(_))) {
        return Err(format!("{:?} does not match the tables", instr.op).into());
    }
    // The parser and the reader follow the tables, so only a damaged trace can disagree with them.
    for (_, line) in case.get_directives().filter(|&(name, _)| name == "verifier-tables") {
        Arc::make_mut(&mut tables).insert_line(line)?;
    }
    let findings = Verifier::new(&tables).verify(&shader);
    nirscope_filetest::report_findings(case, &shader, &tables, &findings)
}

/// Describes each dump in a text that may be damaged, old or not NIR at all.
fn parse_file(case: &Case) -> Result<Output, Failed> {
    let tables = case.get_tables()?;
    let (parser, mut offset, mut output) = (Parser::new(&tables), 0, Output::default());
    while let Some(dump) = parser.next(&case.input, offset).map_err(|_| "nested too deeply")? {
        offset = dump.range.end;
        let printer = Printer { shader: &dump.shader, tables: &tables };
        output.push(format!("dump: {:?}", dump.trust));
        dump.junk.lines().for_each(|line| output.push(format!("skipped: {line}")));
        for (site, error) in &dump.errors {
            let line = printer.line(site.unwrap_or(Site::Shader)).text;
            output.push(format!("Mesa's error: {error}\n  at {line}"));
        }
        for finding in Verifier::new(&tables).verify(&dump.shader) {
            output.push(format!("{}: {}", finding.rule.name(), finding.message));
        }
        output.push(print_model(dump.shader, &tables));
    }
    if offset == 0 {
        output.push("no dump");
    }
    Ok(output)
}

/// Prints the model, and checks that parsing and printing that text changes nothing.
fn print_file(case: &Case) -> Result<Output, Failed> {
    let tables = case.get_tables()?;
    let printed = print_model(case.parse_shader(&tables)?, &tables);
    let reparsed = Parser::new(&tables).next(&printed.as_str().into(), 0).ok().flatten();
    let reprinted = print_model(reparsed.ok_or("the printed text has no dump")?.shader, &tables);
    if printed != reprinted {
        return Err(format!("no round trip:\n{}", format_diff(&printed, &reprinted)).into());
    }
    let mut output = Output::default();
    output.push(printed);
    Ok(output)
}

/// Prints from the model alone. The printer would otherwise quote the parsed text.
fn print_model(mut shader: Shader, tables: &Tables) -> String {
    let bodies = shader.functions.iter_mut().filter_map(|function| function.body.as_mut());
    bodies.filter_map(|body| body.written.as_mut()).for_each(|written| written.instrs.clear());
    Printer { shader: &shader, tables }.text()
}

fn decode_float_controls(case: &Case) -> Result<Output, Failed> {
    let tables = case.get_tables()?;
    let (shader, controls) = (case.parse_shader(&tables)?, FloatControls::new(&tables));
    let mut output = Output::default();
    for (_, body) in shader.bodies() {
        let spans = body.written.iter().flat_map(|written| &written.instrs);
        for (instr, span) in body.instrs.iter().zip(spans) {
            if let (Op::Alu { flags, .. }, Some(def)) = (&instr.op, instr.def) {
                let flags = controls.get_math_flags(*flags, def.shape.bits);
                output.push_at(span.start as usize, format!("{flags:?}"));
            }
        }
    }
    for bits in [16, 32, 64] {
        output.push(format!("{bits} bits: {:?}", controls.get_mode(&shader, bits)));
    }
    Ok(output)
}

/// Compares each shader with the first.
fn compare_fingerprints(case: &Case) -> Result<Output, Failed> {
    let shaders = case.parse_shaders(&*case.get_tables()?)?;
    let mut output = Output::default();
    for shader in &shaders[1..] {
        let is_equal = shader.fingerprint() == shaders[0].fingerprint();
        let name = shader.name.as_deref().ok_or("each later shader needs a name")?;
        output.push(format!("{name}: {}", if is_equal { "equal" } else { "differs" }));
    }
    Ok(output)
}

/// The two shaders are the input and the output of a pass. An instruction that it kept has the
/// same index in both.
fn find_predecessors(case: &Case) -> Result<Output, Failed> {
    let tables = case.get_tables()?;
    let parsed = case.parse_shaders(&tables)?;
    // Without their text, shaders are matched by identity, as those from a driver are.
    let mut shaders = parsed.clone();
    let functions = shaders.iter_mut().flat_map(|shader| &mut shader.functions);
    functions.filter_map(|function| function.body.as_mut()).for_each(|body| body.written = None);
    let [old, new] = &shaders[..] else { return Err("expected two shaders".into()) };
    let matching = Matching::by_identity(old, new);
    let (succession, mut output) = (Succession::new(&matching), Output::default());
    for value in new.values().filter(|&value| matching.earlier(value).is_none()) {
        let text = succession.predecessor(value).map_or("no predecessor".into(), |predecessor| {
            let line = Printer { shader: old, tables: &tables }.line(predecessor.value.into());
            format!(
                "replaces {}{}",
                line.text,
                if predecessor.is_inferred { " (inferred)" } else { "" }
            )
        });
        let written = parsed[1].body(value.0).written.as_ref().ok_or("no text")?;
        output.push_at(written.instrs[value.1.index()].start as usize, text);
    }
    Ok(output)
}

fn check_rule_documentation() -> Result<(), Failed> {
    let page = std::fs::read_to_string("../../docs/verifier.md")?;
    let names = nirscope_nir::Rule::ALL.iter().map(|rule| rule.name());
    let missing = Vec::from_iter(names.filter(|name| !page.contains(&format!("| `{name}` |"))));
    if missing.is_empty() { Ok(()) } else { Err(format!("undocumented: {missing:?}").into()) }
}

//! File tests of the memory reader, for what text cannot express. A test's shader is laid out in
//! a synthetic heap, damaged, read back and verified. `BLESS=1` rewrites the files.
//!
//! `//@ write: ADDRESS = VALUE` overwrites a word. An address is an object that [`Heap`] names and
//! a path of C members: `%2 nir_alu_instr.src[1] nir_alu_src.src nir_src.ssa`. A value is an
//! address, a number, or enumerators joined by `|`.

mod types;
mod writer;

use std::process::ExitCode;

use nirscope_filetest::{Case, Failed, Harness, Output};
use nirscope_mesa::{Nir, Reader};
use nirscope_nir::print::Printer;
use nirscope_nir::{Shader, Tables, Verifier};
use types::SyntheticTypes;
use writer::Heap;

fn main() -> ExitCode {
    Harness::default()
        .add_directory("tests/memory/rules", "nir", verify_file)
        .add_directory("tests/memory/unknown", "nir", print_file)
        .run()
}

fn verify_file(case: &Case) -> Result<Output, Failed> {
    let tables = case.get_tables()?;
    let shader = read_shader(case, &tables)?;
    let findings = Verifier::new(&tables).verify(&shader);
    nirscope_filetest::report_findings(case, &shader, &tables, &findings)
}

/// For valid IR with enumerators that the reader does not know.
fn print_file(case: &Case) -> Result<Output, Failed> {
    let tables = case.get_tables()?;
    let shader = read_shader(case, &tables)?;
    assert_eq!(Verifier::new(&tables).verify(&shader), []);
    let mut output = Output::default();
    output.push(Printer { shader: &shader, tables: &tables }.text());
    Ok(output)
}

fn read_shader(case: &Case, tables: &Tables) -> Result<Shader, Failed> {
    let types = SyntheticTypes::default();
    let nir = Nir::new(&types, tables.clone())?;
    let mut heap = Heap::new(&types, &case.parse_shader(tables)?, tables);
    for (_, write) in case.get_directives().filter(|&(name, _)| name == "write") {
        let (address, value) = write.split_once(" = ").ok_or("expected ADDRESS = VALUE")?;
        heap.write_word(evaluate_address(&heap, address)?, evaluate_value(&heap, value)?);
    }
    let shader = Reader::default().read(&nir, &heap, evaluate_address(&heap, "shader")?, true);
    shader.check_indices().map_err(|error| format!("{error:?}"))?;
    Ok(shader)
}

fn evaluate_address(heap: &Heap, text: &str) -> Result<u64, Failed> {
    let mut words = text.split(' ');
    let object = words.next().and_then(|name| heap.find_object(name));
    words.try_fold(object.ok_or(format!("no object in {text:?}"))?, |base, member| {
        let (member, index) = member.trim_suffix(']').split_once('[').unwrap_or((member, "0"));
        let (ty, path) = member.split_once('.').ok_or("expected TYPE.MEMBER")?;
        Ok(heap.types.get_field(ty, path).element(index.parse()?).address(base))
    })
}

fn evaluate_value(heap: &Heap, text: &str) -> Result<u64, Failed> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    };
    let flags =
        || text.split('|').try_fold(0, |mask, name| Some(mask | heap.types.find_enumerator(name)?));
    number.or_else(flags).map_or_else(|| evaluate_address(heap, text), Ok)
}

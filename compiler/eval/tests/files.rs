//! File tests for the evaluator. Each `.nir` file has its inputs in directives:
//!
//! - `//@ buffer: TYPE VALUE...` adds the buffer with the next index. TYPE is a name such as
//!   `uint32` or `float16`, and `0 x8` repeats a value.
//! - `//@ address: 0x1000` gives the latest buffer an address.
//! - `//@ invocations: 4` is the workgroup size, and `//@ workgroups: 2` their number.
//! - `//@ device: INDEX VALUE...` is a device's result for one buffer, to be judged.
//!
//! The results are the buffers that the first shader changes, its undefined behaviour, and the
//! comparison of each further shader and each device result with it.

use std::process::ExitCode;

use nirscope_eval::{
    Comparison, Discrepancy, Environment, EvalOptions, Execution, Undefined, Writes,
};
use nirscope_filetest::{Case, Failed, Harness, Output};
use nirscope_format::{Resource, Results, Scalar, ScalarKind};

const WORK_LIMIT: u64 = 20_000_000;

fn main() -> ExitCode {
    let directories = ["tests/values", "tests/undefined", "tests/comparisons"];
    directories
        .iter()
        .fold(Harness::default(), |harness, directory| {
            harness.add_directory(directory, "nir", run_case)
        })
        .run()
}

fn run_case(case: &Case) -> Result<Output, Failed> {
    let (mut buffers, mut types, mut device_results) =
        (Vec::<Resource>::new(), Vec::new(), Vec::new());
    let (mut workgroup_size, mut workgroup_count) = (1, 1);
    for (name, value) in case.get_directives() {
        let (first, rest) = value.split_once(' ').unwrap_or((value, ""));
        match name {
            "buffer" => {
                let scalar = Scalar::named(first).ok_or("unknown buffer type")?;
                buffers.push(Resource::holding(parse_values(scalar, rest)?));
                types.push(scalar);
            }
            "address" => {
                let buffer = buffers.last_mut().ok_or("`address` must follow a buffer")?;
                buffer.address = u64::from_str_radix(value.trim_start_matches("0x"), 16)?;
            }
            "invocations" => workgroup_size = value.parse()?,
            "workgroups" => workgroup_count = value.parse()?,
            "device" => device_results.push((first.parse::<usize>()?, rest)),
            "tables" => {}
            _ => return Err(format!("unknown directive `{name}`").into()),
        }
    }
    let tables = case.get_tables()?;
    let shaders = case.parse_shaders(&tables)?;
    let environment =
        Environment::from_buffers(buffers, [workgroup_size, 1, 1], [workgroup_count, 1, 1])?;
    let resources = &environment.dispatch.resources;
    let execute = |shader| {
        Execution::new(&environment, shader, &tables, EvalOptions::with_work_limit(WORK_LIMIT))
    };

    let mut output = Output::default();
    let reference = match execute(&shaders[0]) {
        Ok(reference) => reference,
        Err(error) => {
            output.push(format!("error: {error}"));
            return Ok(output);
        }
    };
    let contents = Vec::from_iter(
        (0..types.len()).map(|index| reference.outcome.writes.bytes(resources, index)),
    );
    for (index, scalar) in
        types.iter().enumerate().filter(|&(index, _)| reference.outcome.writes.touches(index))
    {
        let values =
            contents[index].chunks(scalar.len()).map(|bytes| scalar.show(scalar.bits(bytes)));
        output.push(format!("buffer {index}: {}", Vec::from_iter(values).join(" ")));
    }
    if let count @ 1.. = reference.count_undefined_bytes() {
        output.push(format!("undefined bytes: {count}"));
    }
    if let Some(undefined) = reference.find_undefined() {
        let is_independent = reference.find_input_independent_undefined().is_some();
        let inputs = if is_independent { "for any input" } else { "for this input" };
        output.push(format!("undefined behaviour {inputs}: {}", describe_undefined(&undefined)));
    }

    let mut last = None;
    for (index, shader) in shaders.iter().enumerate().skip(1) {
        let later = last.insert(execute(shader)?);
        let comparison = reference.compare_snapshot(later);
        let added = comparison.mismatches.is_empty().then(|| reference.find_added_undefined(later));
        output.push(match added.flatten() {
            Some(undefined) => format!("shader {index}: adds {}", describe_undefined(&undefined)),
            None => format!("shader {index}: {}", describe_comparison(&comparison)),
        });
    }
    for (index, text) in device_results {
        let mut contents = contents.clone();
        contents[index] = parse_values(types[index], text)?;
        let writes =
            Writes::of_results(resources, &Results::changes(&environment.dispatch, &contents));
        let comparison = reference.compare_device(&writes, last.as_ref());
        output.push(format!("device {text}: {}", describe_comparison(&comparison)));
    }
    Ok(output)
}

fn parse_values(scalar: Scalar, text: &str) -> Result<Vec<u8>, Failed> {
    let mut values = Vec::<Vec<u8>>::new();
    for word in text.split_whitespace() {
        if let Some(count) = word.strip_prefix('x') {
            let value = values.pop().ok_or("a repeat count must follow a value")?;
            values.extend(std::iter::repeat_n(value, count.parse()?));
        } else if let Some(digits) = word.strip_prefix("0x") {
            values.push(u64::from_str_radix(digits, 16)?.to_le_bytes()[..scalar.len()].into());
        } else if scalar.kind == ScalarKind::Float {
            values.push(scalar.encode_float(word.parse()?));
        } else {
            values.push(scalar.encode_integer(word.parse()?));
        }
    }
    Ok(values.concat())
}

fn describe_undefined(undefined: &Undefined) -> String {
    match undefined {
        Undefined::Hazard(hazard) => {
            format!("{:?} in invocation {} {}", hazard.kind, hazard.invocation, hazard.place)
        }
        Undefined::Result(buffer, offset) => {
            format!("an uninitialized value in byte {offset} of buffer {buffer}")
        }
    }
}

fn describe_comparison(comparison: &Comparison) -> String {
    let locate = |element: &Discrepancy| format!("{}:{}", element.resource, element.offset);
    let mismatches =
        comparison.mismatches.iter().map(|element| format!("mismatch at {}", locate(element)));
    let uncompared = comparison
        .uncompared
        .iter()
        .map(|(element, reason)| format!("not compared at {} ({reason:?})", locate(element)));
    let findings = Vec::from_iter(mismatches.chain(uncompared));
    if findings.is_empty() { "agrees".into() } else { findings.join(", ") }
}

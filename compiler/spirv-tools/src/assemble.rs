//! SPIR-V assembly into words, and back.

use nirscope_spirv::Module;
use spirv_tools_sys::assembler::DisassembleOptions;
use spirv_tools_sys::shared::TargetEnv;

use crate::ffi::Context;
use crate::{Environment, Verdict, validate};

/// Keeps numeric ids, so that offsets and names match the disassembly that the text came from.
/// The error names a line.
pub fn assemble(text: &str) -> Result<Vec<u32>, String> {
    let mut words = Context::new(TargetEnv::Universal_1_6)
        .assemble(text)
        .map_err(|error| format!("line {}: {}", error.line + 1, error.message.trim()))?;
    // The assembler would otherwise name itself as the module's producer.
    words[2] = 0;
    let stated =
        text.lines().find_map(|line| line.trim().strip_prefix("; Version: 1.")?.parse().ok());
    let minor = stated.unwrap_or_else(|| likeliest_version(&mut words));
    set_version(&mut words, minor);
    Ok(words)
}

/// With numeric ids, so that it assembles to the same module.
pub fn disassemble(words: &[u32]) -> Result<String, String> {
    let text =
        Context::new(TargetEnv::Universal_1_6).disassemble(words, [DisassembleOptions::Indent]);
    text.ok()
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .ok_or_else(|| "its SPIR-V cannot be disassembled".into())
}

/// The number and text of each line that holds an instruction.
pub fn instruction_lines(text: &str) -> Vec<(usize, &str)> {
    let holds_opcode = |line: &str| {
        let rest = if line.starts_with('%') {
            line.split_once('=').map_or("", |(_, rest)| rest)
        } else {
            line
        };
        rest.trim_start().starts_with("Op")
    };
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| holds_opcode(line)).collect()
}

/// Text need not state its version, and both older and newer ones forbid things. We take the
/// oldest in which the module is valid, or else is invalid for some other reason.
fn likeliest_version(words: &mut [u32]) -> u8 {
    let mut otherwise = None;
    for minor in 0..=6 {
        set_version(words, minor);
        match validate(&Module::new(words), Environment::Universal) {
            Verdict::Invalid { depends_on_version: true, .. } => {}
            Verdict::Invalid { .. } => otherwise = otherwise.or(Some(minor)),
            Verdict::Valid | Verdict::Unchecked(_) => return minor,
        }
    }
    otherwise.unwrap_or(0)
}

fn set_version(words: &mut [u32], minor: u8) {
    words[1] = 1 << 16 | u32::from(minor) << 8;
}

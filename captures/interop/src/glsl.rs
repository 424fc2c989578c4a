//! GLSL into SPIR-V, by glslang.

use std::path::Path;
use std::process::Command;

use nirscope_spirv::{COMPILED_SOURCE_NAME, Module};

use crate::Error;

pub const STAGES: &[&str] = &[
    "comp", "vert", "frag", "geom", "tesc", "tese", "mesh", "task", "rgen", "rmiss", "rchit",
    "rahit", "rint", "rcall",
];

pub fn compile(path: &Path, source: &str, target: &str) -> Result<Vec<u32>, Error> {
    let glslang = which::which("glslangValidator").map_err(|_| {
        Error::Unusable(
            "GLSL needs glslangValidator, which is not on PATH (Debian: glslang-tools)".into(),
        )
    })?;
    let directory = nirscope_format::create_private_directory()?;
    std::fs::write(directory.path().join(COMPILED_SOURCE_NAME), source)?;

    let mut include = std::ffi::OsString::from("-I");
    include.push(std::path::absolute(path)?.parent().unwrap_or(Path::new(".")));
    let mut command = Command::new(glslang);
    // With -g, the module carries its source and each instruction's line.
    command.args([
        "-V",
        "-g",
        "--target-env",
        target,
        "--auto-map-bindings",
        "-S",
        stage(path, source),
    ]);
    let result = command
        .arg(include)
        .args(["-o", "shader.spv", COMPILED_SOURCE_NAME])
        .current_dir(&directory)
        .output()?;
    if !result.status.success() {
        let log = String::from_utf8_lossy(&result.stdout)
            .replace(&format!("{COMPILED_SOURCE_NAME}:"), "line ");
        let first = log
            .lines()
            .find_map(|line| line.strip_prefix("ERROR: "))
            .unwrap_or("it gave no reason");
        return Err(Error::Unusable(format!("glslang refused it: {}", first.trim())));
    }
    let words = nirscope_spirv::words(&std::fs::read(directory.path().join("shader.spv"))?);
    Ok(Module::new(&words).remove_invalid_layouts().unwrap_or(words))
}

fn stage(path: &Path, source: &str) -> &'static str {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let named = STAGES.iter().find(|stage| name.split('.').skip(1).any(|part| part == **stage));
    let declares_output =
        source.split_whitespace().any(|word| word == "out") && !source.contains("local_size");
    match named {
        Some(stage) => stage,
        None if source.contains("gl_Position") => "vert",
        None if declares_output => "frag",
        None => "comp",
    }
}

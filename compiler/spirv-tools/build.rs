//! Compiles the validator, assembler and disassembler from the source that `spirv-tools-sys` ships.
//!
//! That crate's build script is disabled: it also compiles the optimizer, which nothing here calls.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const INCLUDE_DIRECTORIES: [&str; 5] = [
    "spirv-tools",
    "spirv-tools/include",
    "generated",
    "spirv-headers/include",
    "spirv-headers/include/spirv/unified1",
];

/// Prefixes of the files outside the optimizer's directory that the three tools do not need.
const EXCLUDED_FILES: [&str; 7] = [
    "mimalloc",
    "pch_source",
    "spirv_fuzzer",
    "spirv_optimizer",
    "spirv_reducer",
    "bit_vector",
    "timer",
];

/// Defines a `GetArrayLength` that clashes with another in the validator's translation unit.
const CLASHING_FILE: &str = "validate_ray_tracing_reorder.cpp";

/// Corrections of false errors in version 2025.3: a file, a text in it, and its replacement.
const PATCHES: [[&str; 3]; 2] = [
    // The rules for a mesh shader's outputs are applied to PrimitiveId, Layer, ViewportIndex and
    // PrimitiveShadingRateKHR in any module that declares MeshShadingEXT, as a fragment shader with
    // per-primitive inputs does (SPIRV-Tools issue 6237).
    [
        "validate_builtins.cpp",
        "\n    if (_.HasCapability(spv::Capability::MeshShadingEXT)) {",
        "\n    if (std::map<uint32_t, uint32_t> uses; \
         _.HasCapability(spv::Capability::MeshShadingEXT) && isMeshInterfaceVar(inst, uses)) {",
    ],
    // Of the capabilities that Vulkan 1.2 allows without a SPIR-V extension, this one is missing.
    [
        "validate_capability.cpp",
        "case spv::Capability::RuntimeDescriptorArray:",
        "case spv::Capability::RuntimeDescriptorArray: \
         case spv::Capability::InputAttachmentArrayDynamicIndexing:",
    ],
];

fn main() -> Result<()> {
    let package = find_package("spirv-tools-sys")?;
    let source = package.join("spirv-tools/source");
    let mut core = [list_sources(&source)?, list_sources(&source.join("util"))?].concat();
    let mut validator = list_sources(&source.join("val"))?;
    core.extend(validator.extract_if(.., |path| path.ends_with(CLASHING_FILE)));

    // Most of each file's compile time is in its headers, so the files are compiled as two units.
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .debug(false)
        .warnings(false)
        .flags(["-fno-exceptions", "-fno-rtti", "-w"])
        .define("NDEBUG", None)
        .define("SPIRV_LINUX", None)
        .includes(INCLUDE_DIRECTORIES.map(|directory| package.join(directory)))
        .file(write_unit("core.cpp", &core)?)
        .file(write_unit("validator.cpp", &validator)?)
        .try_compile("spirv-tools")?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

fn find_package(name: &str) -> Result<PathBuf> {
    let output = Command::new(env::var("CARGO")?)
        .args(["metadata", "--format-version=1", "--locked", "--filter-platform"])
        .arg(env::var("TARGET")?)
        .stderr(Stdio::inherit())
        .output()?;
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages
        .find(|package| package["name"] == name)
        .and_then(|package| package["manifest_path"].as_str())
        .ok_or_else(|| format!("`cargo metadata` does not list {name}"))?;
    Ok(Path::new(manifest).with_file_name(""))
}

fn list_sources(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".cpp") && !EXCLUDED_FILES.iter().any(|prefix| name.starts_with(prefix)) {
            sources.push(directory.join(name));
        }
    }
    sources.sort();
    Ok(sources)
}

fn write_unit(name: &str, sources: &[PathBuf]) -> Result<PathBuf> {
    let mut text = String::new();
    for source in sources {
        if let Some([_, original, replacement]) =
            PATCHES.iter().find(|[file, ..]| source.ends_with(file))
        {
            text += &fs::read_to_string(source)?.replace(original, replacement);
        } else {
            writeln!(text, "#include \"{}\"", source.display())?;
        }
    }
    let path = Path::new(&env::var("OUT_DIR")?).join(name);
    fs::write(&path, text)?;
    Ok(path)
}

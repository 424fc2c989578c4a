//! The drivers that the tests run on: `nirscope driver build`, plus planted faults.

use std::fs;

use anyhow::{Result, bail};
use nirscope_mesa_build::{self as build, Build, Components, Source, Steps, Version};

use crate::shell::root;
use crate::{faults, packages};

pub const FAULTY: &str = "lab";
pub const NEWEST: &str = "lab-26";
pub const RELEASE: &str = "lab-release";

pub const FAULTY_VERSION: &str = "25.0.7";
const NEWEST_VERSION: &str = "26";

/// The two drivers, and the applications and stock drivers that the tests use beside them.
pub fn build_all() -> Result<()> {
    packages::install(&[
        "debuginfod",
        "dwz",
        "ffmpeg",
        "gdb",
        "gdbserver",
        "git",
        "libegl-dev",
        "libegl-mesa0",
        "libgl-dev",
        "libopengl-dev",
        "procps",
        "libvulkan-dev",
        "lldb",
        "ocl-icd-opencl-dev",
        "pocl-opencl-icd",
        "python3-venv",
        "spirv-tools",
        "tmux",
        "vulkan-validationlayers",
    ])?;
    // Those drivers bring a newer libdrm, whose headers must match it.
    packages::install_backports(&["libdrm-dev", "mesa-drm-shim", "mesa-vulkan-drivers"])?;
    build_faulty()?;
    build_newest()
}

/// Lavapipe, rusticl, llvmpipe's OpenGL, zink, and radv with its shim.
pub fn build_faulty() -> Result<()> {
    let components = Components {
        opencl: true,
        opengl: true,
        vulkan_drivers: vec!["amd".into()],
        ..Components::lavapipe()
    };
    build_with_faults(FAULTY, components, &[])
}

/// Built as a distribution builds it. The tests split its debug info off.
pub fn build_release() -> Result<()> {
    build_with_faults(RELEASE, Components::lavapipe(), &["-Doptimization=2", "-Db_ndebug=true"])
}

/// Built as `driver build --quick` builds it.
pub fn build_newest() -> Result<()> {
    build_unmodified(NEWEST, NEWEST_VERSION, Components::lavapipe(), true)
}

/// The builds that CI has no time for.
pub fn build_matrix() -> Result<()> {
    build_release()?;
    let turnip = Components { vulkan_drivers: vec!["freedreno".into()], ..Components::default() };
    build_with_faults("lab-turnip", turnip, &[])?;

    let compilers = build::get_cache_directory()?.join("clang.ini");
    fs::write(&compilers, "[binaries]\nc = 'clang-15'\ncpp = 'clang++-15'\n")?;
    let clang = format!("--native-file={}", compilers.display());
    build_with_faults("lab-clang", Components::lavapipe(), &[&clang, "-Doptimization=2"])?;

    packages::install(&["python3-pycparser"])?;
    let etnaviv = Components {
        opengl: true,
        gallium_drivers: vec!["etnaviv".into()],
        ..Components::default()
    };
    build_unmodified("lab-etnaviv", NEWEST_VERSION, etnaviv, false)?;
    build_unmodified("lab-22", "22.3.6", Components::lavapipe(), true)
}

/// All builds with faults share one source tree.
fn build_with_faults(name: &str, components: Components, options: &[&str]) -> Result<()> {
    let fault_list = fs::read_to_string(root().join("lab/faults.toml"))?;
    let stamp_path = build::get_prefix(name)?.join("lab-stamp");
    let stamp = format!("{components:?} {options:?}\n{fault_list}");
    // A driver needs at run time much of what it was built with.
    packages::install_for_mesa(&Version::new(FAULTY_VERSION), &components)?;
    if fs::read_to_string(&stamp_path).is_ok_and(|built| built == stamp) {
        return Ok(());
    }

    let directory = build::get_driver_directory(FAULTY)?;
    let tree = directory.join("mesa");
    if !tree.is_dir() {
        let Source::Tarball(tarball) = Source::Release(FAULTY_VERSION.into()).fetch()? else {
            bail!("no tarball")
        };
        fs::create_dir_all(&directory)?;
        build::unpack(&tarball, &tree, &Steps::new(&directory.join("unpack.log"))?)?;
    }
    faults::plant(&tree, &fault_list)?;
    // Some faults are one-liners that raise warnings which Mesa treats as errors.
    let meson_options =
        ["-Dc_args=-w"].iter().chain(options).map(|&option| option.into()).collect();
    let (source, name) = (Source::Directory(tree), Some(name.into()));
    Build { source, name, components, is_unoptimized: false, meson_options }.run()?;
    Ok(fs::write(stamp_path, stamp)?)
}

fn build_unmodified(
    name: &str,
    version: &str,
    components: Components,
    is_unoptimized: bool,
) -> Result<()> {
    if build::get_prefix(name)?.is_dir() {
        return Ok(());
    }
    packages::install_for_mesa(&Version::new(version), &components)?;
    let (source, name) = (Source::Release(version.into()), Some(name.into()));
    Build { source, name, components, is_unoptimized, meson_options: Vec::new() }.run().map(drop)
}

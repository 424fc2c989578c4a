//! Installs what is missing, on Debian 12.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nirscope_mesa_build::{
    Apt, Components, Install, Requirement, Steps, Toolchain, Version, get_cache_directory, unpack,
};

use crate::shell::{cargo, run};

pub fn install(packages: &[&str]) -> Result<()> {
    apt_install(packages, false)
}

pub fn install_backports(packages: &[&str]) -> Result<()> {
    apt_install(packages, true)
}

/// All that building this version of Mesa takes.
pub fn install_for_mesa(version: &Version, components: &Components) -> Result<()> {
    let missing = Toolchain::find()?.missing(version, components);
    let packages = missing.iter().filter_map(|each| {
        if let Install::Package(name) = &each.install { Some(name.as_str()) } else { None }
    });
    install(&packages.collect::<Vec<_>>())?;
    for requirement in &missing {
        match requirement.install {
            // The lab builds no OpenCL driver that needs the newer one.
            Install::Package(_) | Install::NewerSpirvTools => {}
            Install::Backport(name) => apt_get(&[name], true)?,
            Install::Crate(name) => {
                run(cargo("install")
                    .args(["--debug", name, "--root"])
                    .arg(Toolchain::get_tools_directory()?))?;
            }
            Install::NewerGlslang => build_glslang()?,
        }
    }
    let missing = Toolchain::find()?.missing(version, components);
    ensure!(missing.is_empty(), "{}", Requirement::explain(&missing));
    Ok(())
}

/// conda-forge's, which embeds another Python than Debian's does.
pub fn newer_gdb() -> Result<PathBuf> {
    Ok(from_conda_forge("gdb", "bin/gdb", get_cache_directory()?.join("newer-gdb"))?.join("bin"))
}

/// conda-forge's, which is years newer than Debian 12's. Returns its prefix.
pub fn install_validation_layer() -> Result<PathBuf> {
    let prefix = get_cache_directory()?.join("applications/validation");
    from_conda_forge("vulkan-validation-layers", "lib/libVkLayer_khronos_validation.so", prefix)
}

/// A directory with a recent ffmpeg in `ffmpeg`, llama.cpp in `llama`, the newest validation layer in
/// `validation`, and Python's GPU libraries and CUDA's OpenCL loader in `python`.
pub fn applications() -> Result<PathBuf> {
    let directory = get_cache_directory()?.join("applications");
    from_conda_forge("ffmpeg", "bin/ffmpeg", directory.join("ffmpeg"))?;
    // Its build for the CPU has Vulkan too.
    from_conda_forge("llama.cpp=*=cpu*", "bin/llama-bench", directory.join("llama"))?;
    install_validation_layer()?;
    if !directory.join("python").is_dir() {
        run(Command::new("python3").args(["-m", "venv"]).arg(directory.join("python")))?;
    }
    run(Command::new(directory.join("python/bin/python")).args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "ncnn",
        "wgpu",
        "pyopencl",
        "mako",
        "gguf",
        "nvidia-cuda-opencl-cu12",
    ]))?;
    Ok(directory)
}

fn from_conda_forge(package: &str, file: &str, prefix: PathBuf) -> Result<PathBuf> {
    if !prefix.join(file).is_file() {
        let installer =
            ["micromamba", "mamba", "conda"].into_iter().find_map(|name| which::which(name).ok());
        let installer = installer.with_context(|| {
            format!("a newer {package} is installed with micromamba, which is not on PATH")
        })?;
        run(Command::new(installer)
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "-c",
                "conda-forge",
                package,
                "--prefix",
            ])
            .arg(&prefix))?;
    }
    Ok(prefix)
}

fn apt_install(packages: &[&str], from_backports: bool) -> Result<()> {
    let is_installed = |package: &str| {
        let status = Command::new("dpkg-query")
            .args(["-W", "-f=${db:Status-Status}", package])
            .stderr(Stdio::null())
            .output();
        status.is_ok_and(|status| status.stdout.starts_with(b"installed"))
    };
    apt_get(
        &Vec::from_iter(packages.iter().copied().filter(|package| !is_installed(package))),
        from_backports,
    )
}

fn apt_get(packages: &[&str], from_backports: bool) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let apt = Apt::find()?.with_context(|| {
        format!("this is not Debian; please install its equivalents of {}", packages.join(" "))
    })?;
    eprintln!("Installing {}", packages.join(" "));
    let state = get_cache_directory()?.join("apt");
    let backports = format!("{}-backports", apt.release);
    let options = if from_backports { apt.list(&state, "deb", &backports)? } else { Vec::new() };
    let apt_get = || {
        let is_root = fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
            .args(&options)
            .stdout(Stdio::null());
        command
    };
    // Some other vendor's repository may be down, and that is no concern of ours.
    apt_get().arg("update").status()?;
    let release = from_backports.then_some(["-t", &backports]);
    run(apt_get()
        .args(["install", "-y", "--no-install-recommends"])
        .args(release.into_iter().flatten())
        .args(packages))
}

/// From Debian 13's source, for Mesa's build alone.
fn build_glslang() -> Result<()> {
    install(&["cmake"])?;
    let tools = Toolchain::get_tools_directory()?;
    fs::create_dir_all(tools.join("bin"))?;
    let (work, steps) = (tempfile::tempdir_in(&tools)?, Steps::new(&tools.join("glslang.log"))?);
    let apt = Apt::find()?.context("please put glslangValidator 12.2 or newer on PATH")?;
    let tarball = apt
        .download_source("glslang", "trixie", |_| true, work.path(), &steps)?
        .context("Debian has no glslang")?;
    let (source, build) = (work.path().join("source"), work.path().join("build"));
    unpack(&tarball, &source, &steps)?;

    // Debian 13 asks for a newer CMake than it needs.
    let list = fs::read_to_string(source.join("CMakeLists.txt"))?;
    let relaxed = list.lines().map(|line| {
        if line.starts_with("cmake_minimum_required") {
            "cmake_minimum_required(VERSION 3.25)"
        } else {
            line
        }
    });
    fs::write(source.join("CMakeLists.txt"), Vec::from_iter(relaxed).join("\n"))?;
    let options = [
        "-GNinja",
        "-DENABLE_OPT=OFF",
        "-DENABLE_HLSL=OFF",
        "-DGLSLANG_TESTS=OFF",
        "-DBUILD_EXTERNAL=OFF",
    ];
    steps.run(
        "Configuring glslang",
        Command::new("cmake").args(options).arg("-S").arg(&source).arg("-B").arg(&build),
    )?;
    steps.run(
        "Building glslang",
        Command::new("ninja").arg("-C").arg(&build).arg("glslang-standalone"),
    )?;
    Ok(fs::rename(build.join("StandAlone/glslang"), tools.join("bin/glslangValidator"))?)
}

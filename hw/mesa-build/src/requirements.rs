//! What building Mesa takes, checked before anything is built.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Components, Version};

/// Debian 12's newest that has the SPIR-V translator and libclc to go with it.
const DEFAULT_LLVM: u32 = 15;

const PYTHON_MODULES: [&str; 3] = ["mako", "yaml", "packaging"];

pub struct Toolchain {
    path: OsString,
    llvm: u32,
    meson: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Requirement {
    pub what: String,
    pub install: Install,
}

/// How to get it on Debian 12.
#[derive(Clone, Debug, PartialEq)]
pub enum Install {
    Package(String),
    Backport(&'static str),
    Crate(&'static str),
    /// Debian 12's own is too old.
    NewerGlslang,
    NewerSpirvTools,
}

impl Toolchain {
    /// Where programs that are only for building Mesa may be put.
    pub fn get_tools_directory() -> Result<PathBuf> {
        Ok(crate::get_cache_directory()?.join("tools"))
    }

    pub fn find() -> Result<Self> {
        // rusticl needs an LLVM for which the distribution also has the SPIR-V translator.
        let has = |version: &u32, file: &str| {
            Path::new(&format!("/usr/{}", file.replace('#', &version.to_string()))).exists()
        };
        let installed =
            || (DEFAULT_LLVM..40).rev().filter(|version| has(version, "lib/llvm-#/include/llvm"));
        let llvm = installed()
            .find(|version| has(version, "bin/llvm-spirv-#"))
            .or_else(|| installed().next())
            .unwrap_or(DEFAULT_LLVM);

        let inherited = std::env::var_os("PATH").unwrap_or_default();
        // Mesa's build runs the first python3 on PATH. That of pyenv or of a virtual environment
        // lacks the distribution's modules, so its directory goes last.
        let mut directories = Vec::from_iter(std::env::split_paths(&inherited));
        directories.sort_by_cached_key(|directory| has_unsuitable_python(directory));
        let first =
            [Self::get_tools_directory()?.join("bin"), format!("/usr/lib/llvm-{llvm}/bin").into()];
        let path = std::env::join_paths(first.into_iter().chain(directories))?;
        let mut toolchain = Self { path, llvm, meson: "meson".into() };
        // A recent meson may be in such a directory, behind the distribution's old one.
        let candidates =
            which::which_in_all("meson", Some(&toolchain.path), ".").into_iter().flatten();
        let newest = candidates.min_by_key(|meson| Reverse(toolchain.get_version(meson)));
        toolchain.meson = newest.unwrap_or(toolchain.meson);
        Ok(toolchain)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let program = program.as_ref();
        let mut command =
            Command::new(if program == "meson" { self.meson.as_ref() } else { program });
        command.env("PATH", &self.path);
        command
    }

    pub fn missing(&self, mesa: &Version, components: &Components) -> Vec<Requirement> {
        let mut missing = Vec::new();
        let mut need = |what: &str, present: bool, install: Install| {
            missing.extend((!present).then(|| Requirement { what: what.into(), install }));
        };
        let package = |name: &str| Install::Package(name.replace('#', &self.llvm.to_string()));
        let program = |name: &str| which::which_in(name, Some(&self.path), ".").is_ok();
        let library = |name: &str| self.output("pkg-config", &["--exists", name]).is_some();
        // An older one may be on PATH, and would not go with the packages that we name.
        let has_llvm = self.is_recent("llvm-config", &DEFAULT_LLVM.to_string());
        let llvm_file = |directory: &str, file: &str| {
            self.output("llvm-config", &[directory])
                .filter(|_| has_llvm)
                .is_some_and(|at| Path::new(at.trim()).join(file).exists())
        };

        for (name, from) in [
            ("gcc", "gcc"),
            ("g++", "g++"),
            ("ninja", "ninja-build"),
            ("flex", "flex"),
            ("bison", "bison"),
            ("pkg-config", "pkgconf"),
            ("xz", "xz-utils"),
        ] {
            need(name, program(name), package(from));
        }
        let meson = if mesa.at_least("25.2") { "1.4" } else { "1.1" };
        need(
            &format!("meson {meson} or newer"),
            self.is_recent("meson", meson),
            Install::Backport("meson"),
        );
        for module in PYTHON_MODULES {
            let found = self.output("python3", &["-c", &format!("import {module}")]).is_some();
            need(&format!("Python's {module}"), found, package(&format!("python3-{module}")));
        }
        for (name, from) in [
            ("zlib", "zlib1g-dev"),
            ("libzstd", "libzstd-dev"),
            ("expat", "libexpat1-dev"),
            ("libdrm", "libdrm-dev"),
        ] {
            need(name, library(name), package(from));
        }
        need("LLVM", llvm_file("--includedir", "llvm/Config/llvm-config.h"), package("llvm-#-dev"));
        if mesa.at_least("25.1") {
            need(
                "glslang 12.2 or newer",
                self.is_recent("glslangValidator", "12.2"),
                Install::NewerGlslang,
            );
        } else {
            need("glslang", program("glslangValidator"), package("glslang-tools"));
        }
        if components.opengl {
            need("glvnd", library("libglvnd"), package("libglvnd-dev"));
            need("xcb-dri2", library("xcb-dri2"), package("libxcb-dri2-0-dev"));
            for name in [
                "x11-xcb",
                "xcb-dri3",
                "xcb-present",
                "xcb-sync",
                "xext",
                "xfixes",
                "xrandr",
                "xshmfence",
                "xxf86vm",
            ] {
                need(name, library(name), package(&format!("lib{name}-dev")));
            }
            for name in ["xcb-glx", "xcb-randr", "xcb-shm", "xcb-xfixes"] {
                need(name, library(name), package(&format!("lib{name}0-dev")));
            }
        }
        if components.opencl {
            need("rustc", program("rustc"), package("rustc"));
            need(
                "bindgen 0.65 or newer",
                self.is_recent("bindgen", "0.65"),
                Install::Crate("bindgen-cli@0.71.1"),
            );
            need("clang", llvm_file("--bindir", "clang"), package("clang-#"));
            need(
                "clang's headers",
                llvm_file("--includedir", "clang/Basic/Version.h"),
                package("libclang-#-dev"),
            );
            need(
                "libclang-cpp",
                llvm_file("--libdir", "libclang-cpp.so"),
                package("libclang-cpp#-dev"),
            );
            need("libclc's headers", library("libclc"), package("libclc-#-dev"));
            let libclc = self.output("pkg-config", &["--variable=libexecdir", "libclc"]);
            need(
                "libclc",
                libclc.is_some_and(|at| Path::new(at.trim()).join("spirv64-mesa3d-.spv").exists()),
                package("libclc-#"),
            );
            need(
                "the SPIR-V translator",
                library("LLVMSPIRVLib"),
                package("libllvmspirvlib-#-dev"),
            );
            if mesa.at_least("26") {
                need(
                    "SPIRV-Tools 2024.1 or newer",
                    library("SPIRV-Tools >= 2024.1"),
                    Install::NewerSpirvTools,
                );
            } else {
                need("SPIRV-Tools", library("SPIRV-Tools"), package("spirv-tools"));
            }
            need("libelf", library("libelf"), package("libelf-dev"));
        }
        missing
    }

    fn is_recent(&self, program: &str, minimum: &str) -> bool {
        self.get_version(program).is_some_and(|version| version.at_least(minimum))
    }

    /// The first dotted number that `--version` prints.
    fn get_version(&self, program: impl AsRef<OsStr>) -> Option<Version> {
        let printed = self.output(program, &["--version"])?;
        printed.split([' ', ':', '\n']).find(|word| word.contains('.')).map(Version::new)
    }

    fn output(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Option<String> {
        let output = self
            .command(program)
            .args(arguments)
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy_owned(output.stdout))
    }
}

/// The distribution's Python is suitable even without the modules, since apt installs them there.
fn has_unsuitable_python(directory: &Path) -> bool {
    let python = directory.join("python3");
    let import = format!("import {}", PYTHON_MODULES.join(", "));
    python.is_file()
        && directory.canonicalize().is_ok_and(|directory| directory != Path::new("/usr/bin"))
        && !Command::new(python)
            .args(["-c", &import])
            .output()
            .is_ok_and(|output| output.status.success())
}

impl Requirement {
    pub fn explain(missing: &[Self]) -> String {
        let names: Vec<&str> =
            missing.iter().map(|requirement| requirement.what.as_str()).collect();
        let (mut packages, mut others) = (Vec::new(), Vec::new());
        for requirement in missing {
            match &requirement.install {
                Install::Package(name) => packages.push(name.as_str()),
                Install::Backport(name) => {
                    others.push(format!("apt install -t bookworm-backports {name}"))
                }
                Install::Crate(name) => others.push(format!("cargo install --locked {name}")),
                Install::NewerSpirvTools => others.push(
                    "pass --no-opencl, or put Debian 13's or conda-forge's spirv-tools on \
                     PKG_CONFIG_PATH"
                        .into(),
                ),
                Install::NewerGlslang => others.push(
                    "put a newer glslangValidator on PATH; Debian 13 and conda-forge have one"
                        .into(),
                ),
            }
        }
        let packages =
            (!packages.is_empty()).then(|| format!("apt install {}", packages.join(" ")));
        let commands: Vec<String> = packages.into_iter().chain(others).collect();
        format!(
            "building Mesa needs {}.\nOn Debian 12:\n  {}",
            names.join(", "),
            commands.join("\n  ")
        )
    }
}

//! Builds a Mesa with assertions and debug info into the user's cache.

mod apt;
mod estimate;
mod options;
mod requirements;
mod source;
mod step;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use apt::Apt;
pub use options::Components;
pub use requirements::{Install, Requirement, Toolchain};
pub use source::{Source, Version, unpack};
pub use step::Steps;

pub struct Build {
    pub source: Source,
    /// By default, the source's version with a suffix for the kind of build.
    pub name: Option<String>,
    pub components: Components,
    /// Compiles at `-O0`, which halves the build time and slows the driver down.
    pub is_unoptimized: bool,
    /// Passed to `meson setup` last, so they override the defaults.
    pub meson_options: Vec<String>,
}

/// `$XDG_CACHE_HOME/nirscope`.
pub fn get_cache_directory() -> Result<PathBuf> {
    Ok(dirs::cache_dir()
        .context("there is no cache directory; set XDG_CACHE_HOME or HOME")?
        .join("nirscope"))
}

/// Holds the source, the build directory and the install prefix of the driver called `name`.
pub fn get_driver_directory(name: &str) -> Result<PathBuf> {
    Ok(get_cache_directory()?.join("drivers").join(name))
}

/// The install prefix, which exists only once a build has finished.
pub fn get_prefix(name: &str) -> Result<PathBuf> {
    let is_plain = !name.starts_with(['.', '-'])
        && name.chars().all(|c| c.is_alphanumeric() || "._-+".contains(c));
    ensure!(
        is_plain && !name.is_empty() && name != "system",
        "a driver cannot be called \"{name}\""
    );
    Ok(get_driver_directory(name)?.join("prefix"))
}

/// The version of Mesa that a built driver came from.
pub fn get_version(name: &str) -> Option<String> {
    Some(fs::read_to_string(get_prefix(name).ok()?.join("VERSION")).ok()?.trim().into())
}

impl Build {
    /// Returns the driver's name. Building the same source again is incremental.
    pub fn run(&self) -> Result<String> {
        let toolchain = Toolchain::find()?;
        let source = self.source.fetch()?;
        let version = source.version()?;
        if let missing @ [_, ..] = toolchain.missing(&version, &self.components).as_slice() {
            bail!("{}", Requirement::explain(missing));
        }

        let targets = if self.components.lavapipe { "" } else { "-targets" };
        let quick = if self.is_unoptimized { "-quick" } else { "" };
        let name = self.name.clone().unwrap_or_else(|| format!("{version}{targets}{quick}"));
        let (prefix, directory) = (get_prefix(&name)?, get_driver_directory(&name)?);
        fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        let lock = File::create(directory.join("lock"))?;
        ensure!(lock.try_lock().is_ok(), "another nirscope is building {name}");

        let steps = Steps::new(&directory.join("build.log"))?;
        let (tree, build) = (source.tree(&directory, &steps)?, directory.join("build"));
        if self.needs_configuration(&tree, &build, &prefix, &version) {
            let estimate = estimate::describe_build_time(self, &toolchain);
            let _ = writeln!(std::io::stderr(), "Building Mesa {version} will take {estimate}.");
        }
        self.configure(&toolchain, &steps, &tree, &build, &prefix, &version)?;
        steps.run(
            &format!("Building Mesa {version}"),
            toolchain.command("ninja").arg("-C").arg(&build),
        )?;

        // Installed aside and then moved, so that an interrupted build is never taken for a driver.
        let staging = tempfile::tempdir_in(&directory)?;
        let mut install = toolchain.command("meson");
        install.args(["install", "--no-rebuild", "-C"]).arg(&build).env("DESTDIR", staging.path());
        steps.run("Installing", &mut install)?;
        let staged = staging.path().join(prefix.strip_prefix("/")?);
        fs::write(staged.join("VERSION"), version.to_string())?;
        if prefix.exists() {
            fs::rename(&prefix, staging.path().join("previous"))?;
        }
        fs::rename(staged, &prefix)?;
        Ok(name)
    }

    /// Runs `meson setup`, unless `build` was already set up with the same tree and options.
    pub fn configure(
        &self,
        toolchain: &Toolchain,
        steps: &Steps,
        tree: &Path,
        build: &Path,
        prefix: &Path,
        version: &Version,
    ) -> Result<()> {
        if !self.needs_configuration(tree, build, prefix, version) {
            return Ok(());
        }
        if build.exists() {
            fs::remove_dir_all(build)?;
        }
        let options = self.list_meson_options(prefix, version);
        let mut setup = toolchain.command("meson");
        steps.run("Configuring", setup.arg("setup").arg(build).arg(tree).args(&options))?;
        Ok(fs::write(build.join(STAMP_FILE), format_stamp(tree, &options))?)
    }

    fn needs_configuration(
        &self,
        tree: &Path,
        build: &Path,
        prefix: &Path,
        version: &Version,
    ) -> bool {
        let expected = format_stamp(tree, &self.list_meson_options(prefix, version));
        !fs::read_to_string(build.join(STAMP_FILE)).is_ok_and(|stamp| stamp == expected)
    }
}

/// Records in a build directory what it was configured with.
const STAMP_FILE: &str = "nirscope-configuration";

fn format_stamp(tree: &Path, options: &[String]) -> String {
    format!("{tree:?} {options:?}")
}

//! Runs Cargo and other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// For the tests and the demonstration, since it compiles fastest.
    Dev,
    Release,
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn shared() -> Result<PathBuf> {
    root().join("../shared").canonicalize().context("this needs the corpus in ../shared")
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Cargo set these for this process. Some build scripts watch them, and would run again.
    for (name, _) in env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.args([subcommand, "--locked"]).current_dir(root());
    cargo
}

pub fn build_nirscope(profile: Profile) -> Result<PathBuf> {
    run(cargo("build").args((profile == Profile::Release).then_some("--release")))?;
    let directory = if profile == Profile::Release { "release" } else { "debug" };
    Ok(get_target_directory()?.join(directory).join("nirscope"))
}

pub fn build_c(source: &str, library: &str) -> Result<PathBuf> {
    let name = Path::new(source).file_stem().context("no file name")?;
    let program = env::current_exe()?.with_file_name(name);
    run(Command::new("cc")
        .args(["-O1", "-pthread", "-o"])
        .arg(&program)
        .arg(root().join(source))
        .arg(library))?;
    Ok(program)
}

/// The running task is `TARGET/PROFILE/NAME`.
fn get_target_directory() -> Result<PathBuf> {
    let executable = env::current_exe()?;
    Ok(executable.ancestors().nth(2).context("xtask is not in Cargo's target directory")?.into())
}

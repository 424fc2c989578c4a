//! `gdb`, `lldb` and `replay --debugger`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nirscope_replayer::Solo;
use nirscope_views::Compilation;
use nix::sys::signal::{self, SigHandler, Signal};

use crate::arguments::Debugger;
use crate::embedded;

/// Becomes the debugger.
pub fn start(debugger: Debugger, arguments: &[OsString]) -> Result<u8> {
    Err(debugger.command()?.args(arguments).exec())
        .with_context(|| format!("cannot run {}", debugger.name()))
}

/// Runs one compile under the debugger, as far as the pass run that fails.
pub fn stop_before_failure(
    debugger: Debugger,
    solo: &Solo,
    compilation: &Compilation,
    arguments: &[OsString],
) -> Result<()> {
    let before_pass = compilation.failing_run()?.map(|run| {
        format!("nir break pass {} {} --internal --like={:x}", run.pass, run.count, run.likeness)
    });
    let mut command = debugger.command()?;
    let (option, before_program) =
        if debugger == Debugger::Gdb { ("-ex", "--args") } else { ("-o", "--") };
    command.args((debugger == Debugger::Gdb).then_some("-quiet"));
    for line in before_pass.as_deref().into_iter().chain(["nir break failure", "run"]) {
        command.args([option, line]);
    }
    solo.environment.apply(command.args(arguments).arg(before_program).args(&solo.command));
    let mut running = command.spawn().with_context(|| format!("cannot run {}", debugger.name()))?;
    // Ctrl-C is for the debugger.
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { signal::signal(Signal::SIGINT, SigHandler::SigIgn) }?;
    Ok(running.wait().map(drop)?)
}

impl Debugger {
    pub fn name(self) -> &'static str {
        if self == Debugger::Gdb { "gdb" } else { "lldb" }
    }

    pub fn find(self) -> Result<PathBuf> {
        which::which(self.name())
            .ok()
            .with_context(|| format!("{0} is not on PATH (Debian: apt install {0})", self.name()))
    }

    /// What loads the extension, as a line of its start-up file.
    pub fn loading_line(self) -> Result<String> {
        let directory = embedded::python()?;
        Ok(match self {
            Debugger::Gdb => format!("source {}", directory.join("nirscope_gdb.py").display()),
            Debugger::Lldb => {
                format!(
                    "command script import \"{}\"",
                    directory.join("nirscope_lldb.py").display()
                )
            }
        })
    }

    /// The debugger, with the extension loaded.
    pub fn command(self) -> Result<Command> {
        let mut command = Command::new(self.find()?);
        match self {
            Debugger::Gdb => command.arg("-iex").arg(self.loading_line()?),
            Debugger::Lldb => command.arg("-O").arg(self.loading_line()?),
        };
        if self == Debugger::Lldb {
            // LLDB's embedded Python takes its standard library and its packages from the first
            // python3 on PATH, which may be a virtual environment's or pyenv's.
            let program = self.find()?.canonicalize()?;
            let interpreter = program
                .ancestors()
                .map(|prefix| prefix.join("bin"))
                .find(|directory| directory.join("python3").is_file());
            prepend_until_loaded(&mut command, "PATH", interpreter)?;
            prepend_until_loaded(&mut command, "PYTHONPATH", self.python_path())?;
        }
        Ok(command)
    }

    /// Debian's LLDB looks for its own Python package in the wrong place. This is the right one.
    pub fn python_path(self) -> Option<PathBuf> {
        let program = self.find().ok().filter(|_| self == Debugger::Lldb)?.canonicalize().ok()?;
        let directories =
            std::fs::read_dir(program.parent()?.with_file_name("lib")).ok()?.flatten();
        let packages = directories.map(|directory| directory.path().join("dist-packages"));
        packages.filter(|packages| packages.join("lldb").is_dir()).max()
    }
}

/// Prepends `directory` to a search path of LLDB's. `nirscope_lldb.py` restores the variable, so
/// that the application does not inherit the change.
fn prepend_until_loaded(
    command: &mut Command,
    name: &str,
    directory: Option<PathBuf>,
) -> Result<()> {
    let original = std::env::var_os(name).unwrap_or_default();
    let inherited = std::env::split_paths(&original).filter(|path| !path.as_os_str().is_empty());
    command.env(name, std::env::join_paths(directory.into_iter().chain(inherited))?);
    command.env(format!("NIRSCOPE_ORIGINAL_{name}"), original);
    Ok(())
}

//! Starts an application with our layers in it.

mod process_tree;

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use nirscope_format::{Batch, Output, Run, create_private_directory};
use nirscope_hw::{Driver, Environment, LayerlessLoader};
use nirscope_recorder::{Refuge, select_compiler_settings};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tempfile::TempDir;

use crate::Tools;
use process_tree::SCAN_INTERVAL;
pub(crate) use process_tree::{ProcessTree, TERMINATION_TIMEOUT};

/// How long a launcher's background processes get to load a driver, while nothing is recorded.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// The same, once something is recorded. By then, what remains is most likely a daemon.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(3);

/// What to record, and where.
pub struct Recording<'a> {
    pub command: &'a [OsString],
    pub output: &'a Output,
    /// Whose data to keep, as `--dispatches` takes it.
    pub dispatches: &'a str,
    /// In bytes.
    pub size_limit: u64,
    /// Arguments can hold credentials, so by default only the program's file name is stored.
    pub keeps_command_line: bool,
}

pub(crate) struct Application<'a> {
    pub processes: ProcessTree,
    pub refuge: Refuge,
    recording: &'a Recording<'a>,
    /// Holds the driver's manifests, which a loader reads whenever the application starts it.
    scratch: TempDir,
    /// Of the capture, before the application started.
    initial_size: u64,
}

/// Returns `NAME=value` for the variables of this process that steer Mesa's compilers.
pub fn mesa_environment() -> Vec<String> {
    select_compiler_settings(std::env::vars_os())
}

/// Records an application, and does nothing else to it.
pub fn capture(tools: &Tools, driver: &Driver, recording: &Recording) -> Result<ExitStatus> {
    let scratch = create_private_directory()?;
    let environment = Environment::for_driver(driver, scratch.path())?;
    let mut application =
        Application::start(tools, driver, environment, scratch, recording, false)?;
    while !application.has_ended() {
        let mut descriptors = [PollFd::new(application.processes.as_fd(), PollFlags::POLLIN)];
        // An interrupted wait is only a short one.
        let _ = poll(&mut descriptors, PollTimeout::try_from(SCAN_INTERVAL)?);
        application.processes.update()?;
    }
    if let Some(note) = application.keep_scratch_for_survivors() {
        let _ = writeln!(io::stderr(), "nirscope: {note}");
    }
    application.finish_capture();
    application.processes.status.context("the application has not ended")
}

impl<'a> Application<'a> {
    pub fn start(
        tools: &Tools,
        driver: &Driver,
        mut environment: Environment,
        scratch: TempDir,
        recording: &'a Recording<'a>,
        output_to_stderr: bool,
    ) -> Result<Self> {
        let Recording { command, output, .. } = *recording;
        let (program, arguments) =
            command.split_first().context("there is no application to run")?;

        let has_opencl = driver.is_system || !driver.opencl.is_empty();
        let opencl_unseen = match has_opencl.then(LayerlessLoader::find).flatten() {
            Some(loader) if !loader.replace(driver, &mut environment, scratch.path())? => {
                Some(format!("{}: {}", loader.problem(), loader.remedy()))
            }
            _ => None,
        };
        let stored_command = match recording.keeps_command_line {
            true => command.iter().map(|word| word.display().to_string()).collect(),
            false => vec![Path::new(program).file_name().unwrap_or_default().display().to_string()],
        };
        let mut batch = Batch::new(&|_| false);
        batch.run(&Run {
            command: stored_command,
            environment: mesa_environment(),
            opencl_unseen,
        })?;
        (&output.file)
            .write_all(batch.bytes())
            .with_context(|| format!("cannot write {}", output.path.display()))?;
        let initial_size = output.file.metadata()?.len();

        // The application may change its working directory.
        tools.add_layers(&mut environment, driver, &std::path::absolute(&output.path)?);
        environment.set(nirscope_recorder::SELECTION_VARIABLE, recording.dispatches);
        environment.set(nirscope_recorder::LIMIT_VARIABLE, recording.size_limit.to_string());
        let refuge = Refuge::new()?;
        environment.set(nirscope_recorder::REFUGE_VARIABLE, refuge.path());
        // A program from its cache is a binary, which no other driver can take.
        environment.set("PYOPENCL_NO_CACHE", "1");
        // AddressSanitizer refuses to start after a preloaded library, such as the probe or a shim.
        environment.prepend("ASAN_OPTIONS", "verify_asan_link_order=0", ":");
        let settings = select_compiler_settings(environment.list_variables());
        environment.set(nirscope_recorder::LAUNCH_SETTINGS_VARIABLE, settings.join("\n"));

        let mut launcher = Command::new(program);
        environment.apply(launcher.args(arguments));
        if output_to_stderr {
            launcher.stdout(io::stderr().as_fd().try_clone_to_owned()?);
        }
        let processes = ProcessTree::spawn(&mut launcher)
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { processes, refuge, recording, scratch, initial_size })
    }

    /// A launcher may end before the program that it started has loaded a driver.
    pub fn has_ended(&mut self) -> bool {
        self.processes.has_ended(|| match self.recording.output.file.metadata() {
            Ok(metadata) if metadata.len() == self.initial_size => STARTUP_TIMEOUT,
            _ => DAEMON_TIMEOUT,
        })
    }

    /// Keeps the driver usable for the processes that outlive us, and returns a note about them.
    pub fn keep_scratch_for_survivors(&mut self) -> Option<String> {
        let survivors = Some(self.processes.list_survivors()).filter(|list| !list.is_empty())?;
        let has_files =
            self.scratch.path().read_dir().is_ok_and(|mut files| files.next().is_some());
        self.scratch.disable_cleanup(has_files);
        let directory =
            has_files.then(|| format!("; {} is kept for them", self.scratch.path().display()));
        Some(format!(
            "these processes are still running, and what they do from now on is not reported: {}{}",
            survivors.join(", "),
            directory.unwrap_or_default()
        ))
    }

    /// Once the application has ended, appends the dispatches that it did not live to write, and
    /// its status if it failed.
    pub fn finish_capture(&self) {
        let path = &self.recording.output.path;
        let append = || {
            self.refuge.salvage(path, self.recording.size_limit)?;
            if let Some(status) = self.processes.status.filter(|status| !status.success()) {
                let mut batch = Batch::new(&|_| false);
                batch.exit(status.into_raw())?;
                OpenOptions::new().append(true).open(path)?.write_all(batch.bytes())?;
            }
            nirscope_format::Result::Ok(())
        };
        if let Err(error) = append() {
            nirscope_recorder::mark_incomplete(path, &error.to_string());
        }
    }
}

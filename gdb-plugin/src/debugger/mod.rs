//! The `nir` commands. A [`host`] supplies memory, registers and breakpoints, and nothing here
//! writes to the process or calls into it.

mod breakpoints;
mod commands;
mod followed;
mod host;
mod inferior;
mod looking;
mod printers;
mod verdict;

use std::path::PathBuf;
use std::sync::{Mutex, TryLockError};

use anyhow::{Result, anyhow};
use nirscope_views::{Text, render};
use pyo3::prelude::*;

use crate::attempt;
use breakpoints::Breakpoints;
use followed::Following;
use host::Host;
use inferior::Drivers;

#[pyclass(frozen, module = "nirscope._native")]
pub struct Debugger {
    host: Py<PyAny>,
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    /// The `nirscope` command.
    command: PathBuf,
    drivers: Drivers,
    breakpoints: Breakpoints,
    following: Following,
}

/// What a command has to say, and whether the process is then to be resumed.
#[derive(Default)]
struct Reply {
    lines: Vec<Text>,
    resume: bool,
}

#[pymethods]
impl Debugger {
    #[new]
    fn new(host: Py<PyAny>, command: PathBuf) -> Self {
        Self { host, session: Mutex::new(Session { command, ..Session::default() }) }
    }

    /// Each one's name and help. One that has others under it comes before them.
    #[staticmethod]
    fn commands() -> Vec<(&'static str, String)> {
        commands::ALL.iter().map(|command| (command.name, command.help())).collect()
    }

    fn run(&self, py: Python, name: &str, arguments: &str) -> PyResult<()> {
        let reply =
            self.with(py, |session, host| commands::run(session, host, name, arguments.trim()))?;
        let host = Host::new(self.host.bind(py));
        if !reply.resume {
            return attempt(|| host.write(&render(reply.lines, host.has_colour())));
        }
        // Breakpoints call back while the process runs, so the session must be free.
        let resumed = host.resume();
        let lines = self.with(py, |session, host| session.arrive(host));
        attempt(|| resumed)?;
        let lines = lines?;
        attempt(|| host.write(&render(lines, host.has_colour())))
    }

    fn complete(&self, py: Python, name: &str, arguments: &str) -> Vec<String> {
        self.with(py, |session, host| commands::complete(session, host, name, arguments))
            .unwrap_or_default()
    }

    /// Whether to stop at one of our breakpoints. If we cannot tell, we stop and say why.
    fn hit(&self, py: Python, breakpoint: i64) -> bool {
        let host = Host::new(self.host.bind(py));
        let news = self.with(py, |session, host| session.hit(host, breakpoint));
        let news = news
            .unwrap_or_else(|error| Some(vec![Text::plain(format!("nir: {}", error.value(py)))]));
        news.map(|lines| host.write(&render(lines, host.has_colour()))).is_some()
    }

    /// Whether [`Debugger::describe`] knows a struct. Some are too rich to be summed up in a line,
    /// and only pointers to them are.
    #[staticmethod]
    fn knows(ty: &str, is_pointer: bool) -> bool {
        printers::knows(ty, is_pointer)
    }

    /// `None` leaves the printing to the debugger.
    fn describe(&self, py: Python, ty: &str, address: u64) -> Option<String> {
        self.with(py, |session, host| printers::describe(session, host, ty, address))
            .ok()
            .map(|text| text.to_string())
    }
}

impl Debugger {
    fn with<T>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Session, &Host) -> Result<T>,
    ) -> PyResult<T> {
        attempt(|| {
            let mut session = match self.session.try_lock() {
                Ok(session) => session,
                Err(TryLockError::Poisoned(session)) => session.into_inner(),
                Err(TryLockError::WouldBlock) => {
                    return Err(anyhow!("another nir command is running"));
                }
            };
            let host = Host::new(self.host.bind(py));
            let result = work(&mut session, &host);
            host.check_reads().and(result)
        })
    }
}

impl From<Vec<Text>> for Reply {
    fn from(lines: Vec<Text>) -> Self {
        Self { lines, resume: false }
    }
}

//! The debugger, through its shell. `Host` in `_native.pyi` is the other side of this.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use nirscope_evidence::Cause;
use nirscope_mesa::x86_64::Registers;
use nirscope_mesa::{Memory, Module, Paged, signal_cause};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

pub struct Host<'py> {
    shell: Bound<'py, PyAny>,
    /// A read that failed for some other reason than a bad address, such as Ctrl-C.
    broken_read: RefCell<Option<anyhow::Error>>,
    /// Those whose files are known to be what the process loaded. A core file leaves their
    /// constants out.
    modules: OnceCell<Vec<Module>>,
}

impl<'py> Host<'py> {
    pub fn new(shell: &Bound<'py, PyAny>) -> Self {
        Self { shell: shell.clone(), broken_read: RefCell::default(), modules: OnceCell::new() }
    }

    pub fn memory(&self) -> impl Memory {
        Paged::new(|address, page: &mut [u8]| {
            if self.broken_read.borrow().is_some() {
                return false;
            }
            let module = self
                .modules
                .get()
                .into_iter()
                .flatten()
                .find(|module| module.range.contains(&address));
            if let Some(constants) = module.and_then(|module| module.constant_page(address)) {
                page.copy_from_slice(constants);
                return true;
            }
            let read = self.call::<Option<Vec<u8>>>("read", (address, page.len()));
            let bytes = read.map_err(|why| self.broken_read.replace(Some(why))).ok().flatten();
            bytes
                .filter(|bytes| bytes.len() == page.len())
                .map(|bytes| page.copy_from_slice(&bytes))
                .is_some()
        })
    }

    /// Such a read would look like corrupt IR, so nothing that came of it may be shown.
    pub fn check_reads(&self) -> Result<()> {
        self.broken_read.take().map_or(Ok(()), Err)
    }

    pub fn modules(&self) -> Result<&[Module]> {
        if let Some(modules) = self.modules.get() {
            return Ok(modules);
        }
        let (memory, mut modules) = (self.memory(), Vec::new());
        for (path, text) in self.call::<Vec<(PathBuf, u64)>>("libraries", ())? {
            match Module::with_text_at(&path, text).filter(|module| module.is_as_loaded(&memory)) {
                Some(module) => modules.push(module),
                None if Module::holds_mesa(&path) => {
                    bail!(
                        "{} is not here as the process loaded it; point the debugger's sysroot at \
                         a copy",
                        path.display()
                    )
                }
                None => {}
            }
        }
        Ok(self.modules.get_or_init(|| modules))
    }

    /// The selected one is first.
    pub fn threads(&self) -> Result<Vec<u64>> {
        self.call("threads", ())
    }

    pub fn selected_thread(&self) -> Result<u64> {
        self.call::<Option<u64>>("selected_thread", ())?
            .context("there is no process; run the program, or load a core file")
    }

    /// Those of a thread's innermost frame.
    pub fn registers(&self, thread: u64) -> Result<Registers> {
        self.call("registers", (thread, Registers::NAMES))
            .map(Registers::new)
            .context("cannot read the registers of x86-64")
    }

    /// That of the selected frame.
    pub fn stack_pointer(&self) -> Result<u64> {
        self.call("stack_pointer", ())
    }

    /// Why the selected thread stopped.
    pub fn cause(&self) -> Result<Cause> {
        let signal: Option<(i32, Option<u64>)> = self.call("signal", ())?;
        let cause = signal.map(|(number, address)| signal_cause(number, address));
        let is_fatal =
            |name: &str| ["SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL"].contains(&name);
        Ok(cause
            .filter(|cause| matches!(cause, Cause::Signal { name, .. } if is_fatal(name)))
            .unwrap_or(Cause::Paused))
    }

    /// The name and address of the struct that an expression is or points to.
    pub fn evaluate(&self, expression: &str) -> Result<(String, u64)> {
        self.call("evaluate", (expression,))
    }

    /// Sets `$nir` to point to a `nir_def`.
    pub fn remember(&self, def: u64) -> Result<()> {
        self.call::<Py<PyAny>>("remember", (def,)).map(drop)
    }

    /// It must stay pending until the function is loaded.
    pub fn add_breakpoint(&self, function: &str, is_hidden: bool) -> Result<i64> {
        self.call("add_breakpoint", (function, is_hidden))
    }

    pub fn has_breakpoint(&self, number: i64) -> bool {
        self.call("has_breakpoint", (number,)).unwrap_or(false)
    }

    pub fn remove_breakpoint(&self, number: i64) -> Result<()> {
        self.call::<Py<PyAny>>("remove_breakpoint", (number,)).map(drop)
    }

    pub fn is_core_file(&self) -> Result<bool> {
        self.call("is_core_file", ())
    }

    /// Returns when the process has stopped or ended.
    pub fn resume(&self) -> Result<()> {
        self.call::<Py<PyAny>>("resume", ()).map(drop)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        self.call::<Py<PyAny>>("write", (text,)).map(drop)
    }

    pub fn has_colour(&self) -> bool {
        self.call("has_colour", ()).unwrap_or(false)
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    fn call<T: FromPyObjectOwned<'py>>(
        &self,
        method: &str,
        arguments: impl PyCallArgs<'py>,
    ) -> Result<T> {
        let result = self
            .shell
            .call_method1(method, arguments)
            .and_then(|result| result.extract::<T>().map_err(Into::into));
        result.map_err(|error| {
            let message = error.value(self.shell.py()).to_string();
            anyhow!("{}", message.lines().next().unwrap_or("interrupted"))
        })
    }
}

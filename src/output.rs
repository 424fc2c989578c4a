//! Standard output and standard error.

use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use nirscope_diagnosis::{Report, Style, Text, printable, render};

use crate::arguments::Output;

/// A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n"));
}

/// Like [`json`], it returns the exit code of a command that has done its job.
pub fn lines(lines: Vec<Text>) -> Result<u8> {
    print(&render(lines, style(false).colour)).map(|()| 0)
}

pub fn json(mut object: serde_json::Value) -> Result<u8> {
    object.as_object_mut().map(|fields| fields.shift_insert(0, "schema".into(), 1.into()));
    print(&format!("{object:#}\n")).map(|()| 0)
}

fn style(verbose: bool) -> Style {
    Style {
        colour: anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never,
        verbose,
    }
}

/// Returns the exit code.
pub fn report(report: &Report, how: &Output) -> Result<u8> {
    print(&if how.json { report.json() + "\n" } else { report.text(style(how.verbose)) })?;
    Ok(report.exit_code())
}

/// As a shell would need it.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| word.to_string(), Into::into)
}

/// Is set by Ctrl-C, so that what is known can still be told. A second one ends us at once.
pub fn interruption() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

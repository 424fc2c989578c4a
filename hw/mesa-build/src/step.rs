//! Runs a build's commands with a log and a display of progress.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

const ERROR_LINES: usize = 8;

pub struct Steps {
    path: PathBuf,
    log: File,
}

impl Steps {
    pub fn new(log: &Path) -> Result<Self> {
        Ok(Self {
            path: log.into(),
            log: File::create(log).with_context(|| format!("cannot write {}", log.display()))?,
        })
    }

    pub fn run(&self, title: &str, command: &mut Command) -> Result<()> {
        writeln!(&self.log, "$ {command:?}")?;
        let (output, writer) = std::io::pipe()?;
        let spawned =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn();
        // The command holds our end of the pipe, and we would never see it close.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child =
            spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;

        let on_terminal = std::io::stderr().is_terminal();
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{spinner} {msg}")?)
            .with_message(title.to_owned());
        bar.enable_steady_tick(Duration::from_millis(120));
        if !on_terminal {
            let _ = writeln!(std::io::stderr(), "{title}");
        }
        let (mut errors, mut last, mut quarters) = (Vec::new(), String::new(), 0);
        for line in BufReader::new(output).split(b'\n') {
            last = String::from_utf8_lossy_owned(line?);
            writeln!(&self.log, "{last}")?;
            if let Some((done, total)) = ninja_status(&last) {
                if bar.length().is_none() {
                    bar.set_style(ProgressStyle::with_template(
                        "{msg} {wide_bar} {pos}/{len}, {eta} left",
                    )?);
                }
                bar.set_length(total);
                bar.set_position(done);
                if !on_terminal
                    && std::mem::replace(&mut quarters, 4 * done / total.max(1)) < quarters
                {
                    let _ = writeln!(std::io::stderr(), "  {done}/{total}");
                }
            } else if ["ERROR", "error:", "error[", "E: "].iter().any(|mark| last.contains(mark))
                && errors.len() < ERROR_LINES
            {
                errors.push(last.clone());
            }
        }
        bar.finish_and_clear();
        if !child.wait()?.success() {
            let errors = if errors.is_empty() { last } else { errors.join("\n  ") };
            bail!("{title} failed:\n  {errors}\nThe whole log is in {}", self.path.display());
        }
        Ok(())
    }
}

/// `[12/900] Compiling ...`
fn ninja_status(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

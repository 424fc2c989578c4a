//! The example trace, and the README's picture of the real TUI showing it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nirscope_format::{Batch, Capture};

use crate::shell::{self, root};
use crate::{lab, packages};

const EXAMPLE: &str = "examples/bit-size.nscap";

pub fn run() -> Result<()> {
    packages::install(&["tmux"])?;
    lab::build_faulty()?;
    let nirscope = shell::build_nirscope(shell::Profile::Dev)?;
    let mut replay = Command::new(&nirscope);
    replay.args(["replay", "--driver", lab::FAULTY, "--trace", EXAMPLE, "tests/cases/mixer.comp"]);
    let replayed = replay.env("LAB_FAULT", "scalar-bit-size").current_dir(root()).output()?;
    ensure!(replayed.status.code() == Some(1), "the fault was not found");
    leave_out_home(&root().join(EXAMPLE))?;

    let folder = tempfile::tempdir()?;
    let tmux = || {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(folder.path().join("socket"))
            .current_dir(root())
            .env_remove("NO_COLOR");
        tmux
    };
    shell::run(
        tmux()
            .args(["new-session", "-d", "-x", "160", "-y", "30"])
            .arg(&nirscope)
            .args(["tui", EXAMPLE]),
    )?;
    for _ in 0..100 {
        thread::sleep(Duration::from_millis(100));
        let screen = String::from_utf8(tmux().args(["capture-pane", "-p", "-e"]).output()?.stdout)?;
        if screen.contains("replacing") {
            shell::run(tmux().arg("kill-server"))?;
            let picture =
                anstyle_svg::Term::new().palette(anstyle_svg::WIN10_CONSOLE).render_svg(&screen);
            return Ok(fs::write(root().join("docs/tui.svg"), picture)?);
        }
    }
    bail!("the TUI did not draw the value's history")
}

/// The report, which is the last record, names the driver's files where they were built.
fn leave_out_home(trace: &Path) -> Result<()> {
    let file = fs::read(trace)?;
    let report =
        Capture::from_bytes(file.clone())?.report().context("the trace has no report")??;
    let report = str::from_utf8(report.bytes())?;
    let record = |report: &str| {
        let mut batch = Batch::new(&|_| false);
        batch.report(report).map(|()| batch.bytes().to_vec())
    };
    let rest = file.strip_suffix(&record(report)?[..]).context("the report is not last")?;
    let cache = nirscope_hw::get_cache_directory()?.display().to_string();
    Ok(fs::write(trace, [rest, &record(&report.replace(&cache, "~/.cache/nirscope"))?].concat())?)
}

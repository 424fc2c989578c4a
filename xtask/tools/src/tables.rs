//! The opcode tables by which printed NIR is read, from the lab's drivers.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nirscope_format::Capture;
use nirscope_nir::Tables;

use crate::lab;
use crate::shell::{self, root};

pub fn write() -> Result<()> {
    lab::build_all()?;
    let tables = Tables::merge(read_tables(lab::FAULTY)?, read_tables(lab::NEWEST)?);
    Ok(std::fs::write(root().join("compiler/nir/src/generated/tables.txt"), tables.to_string())?)
}

fn read_tables(driver: &str) -> Result<Tables> {
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("trace.nscap");
    let mut replay = Command::new(shell::build_nirscope(shell::Profile::Dev)?);
    replay.args(["replay", "--driver", driver, "--trace"]).arg(&path);
    shell::run(replay.arg(root().join("tests/cases/mixer.comp")).stdout(Stdio::null()))?;
    let trace = Capture::open(&path)?;
    let timeline =
        trace.timeline(trace.timelines().next().context("the trace has no shader")??.key)?;
    Ok(Tables::clone(&timeline.outline.tables))
}

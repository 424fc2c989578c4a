//! What evaluating a dispatch costs.

use std::fs;

use anyhow::{Context, Result};

use super::{Bench, race, row};
use crate::shell::{self, root};

/// The size and loop count of busy-loop.cl, in floats.
const FLOAT_LOOP: &str = "kernel void k(global uint *out, global uint *a, global uint *b) {
  size_t i = get_global_id(0); float x = a[i] & 255u, y = b[i] & 255u;
  for (uint n = 0; n < 20000; n++) { x = x * 0.75f + y; y = y * 0.5f - x / 16.0f; if (n & 16u) y += 3.0f; }
  out[i] = as_uint(x + y);
}";

impl Bench<'_> {
    pub fn evaluation(&self) -> Result<()> {
        let bisect = |fault: &str| {
            let mut command = self.ours(&["bisect", "passes"]);
            command.arg(root().join("tests/cases/mixer.comp")).env("LAB_FAULT", fault);
            Ok(command)
        };
        let [clean, faulty] = race([(&|| bisect(""), 0), (&|| bisect("select-swapped"), 1)])?;
        println!(
            "| `bisect passes` on mixer.comp | {clean:.3} s; {faulty:.3} s with a fault to \
             explain and confirm | | |"
        );

        let copy = "kernel void k(global uint *out, global uint *a, global uint *b) { \
                    out[get_global_id(0)] = a[get_global_id(0)]; }";
        for length in [4096, 16 << 20] {
            let (added, snapshots, _) = self.check(copy, length)?;
            println!(
                "| what `--check` adds for 256 items, with 3 buffers of {length} words | \
                 {added:.3} s for {snapshots} snapshots | | |"
            );
        }

        self.compare_with_oclgrind("the float loop", FLOAT_LOOP)?;
        let Ok(source) = shell::shared()
            .and_then(|shared| Ok(fs::read_to_string(shared.join("cases/busy-loop.cl"))?))
        else {
            println!("\nThe busy loop was not timed: it needs the corpus in ../shared.");
            return Ok(());
        };
        self.compare_with_oclgrind("busy-loop.cl", &source)
    }

    fn compare_with_oclgrind(&self, name: &str, source: &str) -> Result<()> {
        let (added, snapshots, whole) = self.check(source, 4096)?;
        if which::which("oclgrind-kernel").is_err() {
            println!(
                "| {name}, one snapshot | {:.3} s | Oclgrind is not on PATH | |",
                added / snapshots
            );
            return Ok(());
        }
        fs::write(self.scratch.join("kernel.cl"), source)?;
        fs::write(
            self.scratch.join("kernel.sim"),
            format!(
                "kernel.cl\nk\n256 1 1\n32 1 1\n{}",
                "<size=16384 uint range=1:1:4096>\n".repeat(3)
            ),
        )?;
        let oclgrind = || {
            let mut command = self.quiet("oclgrind-kernel".as_ref());
            command.arg("kernel.sim");
            Ok(command)
        };
        let [peer] = race([(&oclgrind, 0)])?;
        row(&format!("{name}, one snapshot"), added / snapshots, "Oclgrind", peer);
        row(
            &format!("{name}, all of `replay --check`, with the driver's compile and run"),
            whole,
            "Oclgrind",
            peer,
        );
        Ok(())
    }

    /// Of a kernel `k` of three buffers: the time that `--check` adds, how many snapshots it runs,
    /// and the whole time.
    fn check(&self, source: &str, length: usize) -> Result<(f64, f64, f64)> {
        let arguments = (0..3).map(|position| {
            format!(
                "arg_in: {position} buffer uint[{length}] repeat 1 20 300 4000 50000 600000 7000000\n"
            )
        });
        let test = format!(
            "/*!\n\
             [config]\n\
             name: k\n\
             [test]\n\
             kernel_name: k\n\
             dimensions: 1\n\
             global_size: 256 0 0\n\
             local_size: 32 0 0\n\
             {}!*/\n\
             {source}",
            String::from_iter(arguments)
        );
        fs::write(self.scratch.join("test.cl"), test)?;
        let [plain, checked] = race([
            (&|| Ok(self.ours(&["replay", "test.cl"])), 0),
            (&|| Ok(self.ours(&["replay", "--check", "test.cl"])), 0),
        ])?;
        let output = self
            .ours(&["replay", "--check", "--json", "test.cl"])
            .stdout(std::process::Stdio::piped())
            .output()?;
        let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        Ok((
            checked - plain,
            report["redispatched"][0]["evaluation"]["evaluated"]
                .as_f64()
                .context("the kernel was not evaluated")?,
            checked,
        ))
    }
}

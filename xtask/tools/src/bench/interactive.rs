//! The debuggers' extension and the TUI, timed as a user meets them.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};

use super::{Bench, ROUNDS, median, race};
use crate::shell;

/// Stands in a generated shader, to be replaced by each copy's number.
const STAMP: u32 = 0x1234_5677;

/// Every kind of key but those that leave: moves, jumps, passes, views, compiles and a search.
const KEYS: &str = "jjj l\ruub]]]]][[dnns]]1HjHG5g3G46 7 1a]afopt\r]\x1b/none\rm]]]dm1>>G<?je";

/// A program has settled once it has drawn nothing for this long.
const QUIET: Duration = Duration::from_millis(60);

impl Bench<'_> {
    pub(super) fn debuggers(&self) -> Result<()> {
        let application = shell::build_c("tests/apps/vulkan.c", "-lvulkan")?;
        let module = self.shader(10_000)?;
        for (debugger, batch, option, python, run_line) in [
            ("gdb", ["-nx", "-batch"], "-ex", "python", "gdb.execute"),
            ("lldb", ["--no-lldbinit", "--batch"], "-o", "script", "lldb.debugger.HandleCommand"),
        ] {
            let with_ours = || {
                let mut command = self.peer(self.nirscope);
                command.arg(debugger).args(batch);
                command
            };
            // A debugger that has no Python code to run does not start its interpreter.
            let plain = |line: Option<&str>| {
                let mut command = self.peer(debugger);
                command.args(batch).args(line.into_iter().flat_map(|line| [option, line]));
                command.env("PYTHONPATH", "/usr/lib/llvm-14/lib/python3.11/dist-packages");
                Ok(command)
            };
            let idle = format!("{python} pass");
            let [ours, bare, scripted] = race([
                (&|| Ok(with_ours()), 0),
                (&|| plain(None), 0),
                (&|| plain(Some(&idle)), 0),
            ])?;
            println!(
                "| starting `nirscope {debugger}` | {ours:.3} s | {debugger}, {bare:.3} s; with \
                 its Python started, {scripted:.3} s | |"
            );

            let timed = |line: &str| {
                format!(
                    "{python} import time; start = time.time(); {run_line}({line:?}); \
                     open('times', 'a').write(f'{{time.time() - start}} ')"
                )
            };
            let mut times = [Vec::new(), Vec::new()];
            for _ in 0..ROUNDS {
                let _ = fs::remove_file(self.scratch.join("times"));
                let mut command = with_ours();
                command.stdout(File::create(self.scratch.join("printed"))?);
                for line in [
                    "nir break pass nir_lower_system_values",
                    "run",
                    &timed("nir print"),
                    &timed("call nir_print_shader(shader, stdout)"),
                    "kill",
                ] {
                    command.args([option, line]);
                }
                shell::run(
                    command
                        .arg(if debugger == "gdb" { "--args" } else { "--" })
                        .arg(&application)
                        .arg(&module),
                )?;
                let printed = fs::read_to_string(self.scratch.join("printed"))?.lines().count();
                ensure!(printed > 20_000, "{debugger} printed only {printed} lines");
                let measured = fs::read_to_string(self.scratch.join("times"))?;
                for (times, time) in times.iter_mut().zip(measured.split_whitespace()) {
                    times.push(time.parse()?);
                }
            }
            let [ours, calling] = times.map(median);
            super::row(
                &format!("`nir print` in {debugger}, 10,000 instructions"),
                ours,
                "calling `nir_print_shader`",
                calling,
            );
        }
        Ok(())
    }

    pub(super) fn tui(&self) -> Result<()> {
        let original = fs::read(self.shader(1000)?)?;
        let stamp = original
            .chunks(4)
            .position(|word| word == STAMP.to_le_bytes())
            .context("the shader has no stamp")?;
        let mut copies = Vec::new();
        for number in 0..1000u32 {
            copies.push(self.scratch.join(format!("copy-{number}.spv")));
            fs::write(
                &copies[copies.len() - 1],
                [
                    &original[..4 * stamp],
                    &(STAMP + 2 * number).to_le_bytes(),
                    &original[4 * stamp + 4..],
                ]
                .concat(),
            )?;
        }
        println!(
            "\n\
             | TUI at 200x50 | first screen | a key: median, slowest | until all is drawn: slowest | peak memory |\n\
             |---|---|---|---|---|"
        );
        for (name, inputs) in [
            ("1,000 compiles of 1,000 instructions", copies),
            ("a shader of 100,000 instructions", vec![self.shader(100_000)?]),
        ] {
            shell::run(
                self.ours(&["replay", "--backend=never", "--timeout=600", "--trace=browsed.nscap"])
                    .args(inputs),
            )?;
            let mut starts = Vec::new();
            let mut answers = vec![Vec::new(); KEYS.len()];
            let mut settlings = vec![Vec::new(); KEYS.len()];
            let mut peak = 0;
            for _ in 0..ROUNDS {
                let (mut session, start) =
                    Session::start(self.quiet(self.nirscope).args(["tui", "browsed.nscap"]))?;
                starts.push(start);
                for (position, key) in KEYS.bytes().enumerate() {
                    let (answer, settling) = session.press(key)?;
                    answers[position].push(answer);
                    settlings[position].push(settling);
                }
                peak = peak.max(session.finish()?);
            }
            let each = |times: Vec<Vec<f64>>| {
                Vec::from_iter(times.into_iter().map(|times| 1e3 * median(times)))
            };
            let (answers, settlings) = (each(answers), each(settlings));
            let slowest = |times: &[f64]| times.iter().copied().fold(0., f64::max);
            let start = 1e3 * median(starts);
            let size = fs::metadata(self.scratch.join("browsed.nscap"))?.len() as f64 / 1e6;
            println!(
                "| {name} ({size:.0} MB) | {start:.0} ms | {:.1} ms, {:.1} ms | {:.0} ms | {} MB |",
                median(answers.clone()),
                slowest(&answers),
                slowest(&settlings),
                peak / 1000
            );
        }
        Ok(())
    }

    /// A compute shader of a little over this many NIR instructions, with branches and vectors.
    pub(super) fn shader(&self, instructions: usize) -> Result<PathBuf> {
        let mut source = format!(
            "#version 450\n\
             layout(binding = 0) buffer B {{ uvec2 data[]; }};\n\
             void main() {{\n\
             uvec2 v = data[0] * {STAMP}u;\n"
        );
        for line in 0..instructions / 18 {
            writeln!(source, "v = (v * {}u + v.yx) ^ (v >> {}u);", 2 * line + 3, line % 31 + 1)?;
            if line % 50 == 0 {
                writeln!(source, "if (v.x < {line}u) data[{line}] = v;")?;
            }
        }
        let module = self.scratch.join(format!("shader-{instructions}.spv"));
        fs::write(self.scratch.join("shader.comp"), source + "data[1] = v;\n}\n")?;
        shell::run(
            self.quiet(Path::new("glslangValidator"))
                .args(["-V", "shader.comp", "-o"])
                .arg(&module),
        )?;
        Ok(module)
    }
}

/// A program on a pseudo-terminal.
struct Session {
    child: Child,
    terminal: File,
}

impl Session {
    /// Also gives the time until a value has been inspected, which is the last thing to be drawn.
    fn start(command: &mut Command) -> Result<(Self, f64)> {
        let pair = openpty(&Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        let mut isolated = Command::new("setsid");
        isolated.arg("--ctty").arg(command.get_program()).args(command.get_args());
        isolated.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
        let started = Instant::now();
        let child = isolated
            .stdin(pair.slave.try_clone()?)
            .stdout(pair.slave)
            .stderr(Stdio::null())
            .spawn()?;
        let (mut session, mut screen) = (Self { child, terminal: pair.master.into() }, Vec::new());
        while !screen.windows(4).any(|word| word == b"bits") {
            screen.extend(session.read(Duration::from_secs(60))?.context("the TUI drew no value")?);
        }
        let time = started.elapsed().as_secs_f64();
        while session.read(QUIET)?.is_some() {}
        Ok((session, time))
    }

    /// The times until its first frame, and its last.
    fn press(&mut self, key: u8) -> Result<(f64, f64)> {
        let pressed = Instant::now();
        self.terminal.write_all(&[key])?;
        self.read(Duration::from_secs(60))?.context("the TUI did not answer")?;
        let first = pressed.elapsed().as_secs_f64();
        let mut last = first;
        while self.read(QUIET)?.is_some() {
            last = pressed.elapsed().as_secs_f64();
        }
        Ok((first, last))
    }

    /// Gives the peak of its resident memory, in kB.
    fn finish(mut self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        self.terminal.write_all(b"q")?;
        ensure!(self.child.wait()?.success(), "the TUI failed");
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Ok(peak.context("no peak memory")?.parse()?)
    }

    fn read(&mut self, patience: Duration) -> Result<Option<Vec<u8>>> {
        if poll(
            &mut [PollFd::new(self.terminal.as_fd(), PollFlags::POLLIN)],
            PollTimeout::try_from(patience)?,
        )? == 0
        {
            return Ok(None);
        }
        let mut bytes = vec![0; 1 << 16];
        let count = self.terminal.read(&mut bytes)?;
        bytes.truncate(count);
        Ok(Some(bytes))
    }
}

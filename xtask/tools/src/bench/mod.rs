//! Times nirscope beside its peers, in one run.

mod dispatches;
mod evaluation;
mod interactive;
mod reduction;
mod release;
mod scripted;
mod sweeps;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nirscope_hw::{Driver, Environment};

use crate::lab;
use crate::shell::{self, root};

const ROUNDS: usize = 7;

/// Makes a command afresh for each round, and gives the exit code that it should end with.
type Contender<'a> = (&'a dyn Fn() -> Result<Command>, i32);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Diagnosis,
    Tracing,
    Release,
    Explaining,
    Debuggers,
    Tui,
    Scripts,
    Dispatches,
    Evaluation,
    Reduction,
    Sweeps,
}

pub fn run(only: &[Part]) -> Result<()> {
    lab::build_all()?;
    lab::build_release()?;
    let scratch = tempfile::tempdir()?;
    let bench = Bench {
        nirscope: &shell::build_nirscope(shell::Profile::Release)?,
        scratch: scratch.path(),
        environment: &Environment::for_driver(&Driver::find(lab::FAULTY)?, scratch.path())?,
    };
    println!("Medians of {ROUNDS} rounds, taking turns, on the lab's Mesa 25.0.7.\n");
    println!("| job | nirscope | peer | ratio |\n|---|---|---|---|");
    let wanted =
        Part::value_variants().iter().filter(|part| only.is_empty() || only.contains(part));
    { wanted }.try_for_each(|part| match part {
        Part::Diagnosis => bench.diagnosis(),
        Part::Tracing => bench.tracing(),
        Part::Release => bench.release(),
        Part::Explaining => bench.explaining(),
        Part::Debuggers => bench.debuggers(),
        Part::Tui => bench.tui(),
        Part::Scripts => bench.scripts(),
        Part::Dispatches => bench.dispatches(),
        Part::Evaluation => bench.evaluation(),
        Part::Reduction => bench.reduction(),
        Part::Sweeps => bench.sweeps(),
    })
}

struct Bench<'a> {
    nirscope: &'a Path,
    scratch: &'a Path,
    environment: &'a Environment,
}

impl Bench<'_> {
    /// The same application and failure, to a diagnosis and to a bare backtrace.
    fn diagnosis(&self) -> Result<()> {
        let (cases, module) = (root().join("tests/cases"), self.scratch.join("mixer.spv"));
        shell::run(
            Command::new("glslangValidator")
                .arg("-V")
                .arg(cases.join("mixer.comp"))
                .arg("-o")
                .arg(&module)
                .stdout(Stdio::null()),
        )?;
        let vulkan = (
            shell::build_c("tests/apps/vulkan.c", "-lvulkan")?,
            module,
            ("LAB_FAULT", "undominated-use"),
        );
        let opencl = (
            shell::build_c("tests/apps/opencl.c", "-lOpenCL")?,
            cases.join("half-image-read.cl"),
            ("RUSTICL_FEATURES", "fp16"),
        );
        for (api, (application, input, (name, value))) in [("Vulkan", vulkan), ("OpenCL", opencl)] {
            let ours = |arguments: &[&str], application: Option<&Path>| {
                let mut command = self.ours(arguments);
                command.args(application).arg(&input).env(name, value);
                Ok(command)
            };
            // gdb's libclc is cached too, by the round that is not counted.
            let gdb = || {
                let mut gdb = self.peer("gdb");
                gdb.args(["-nx", "-batch", "-ex", "run", "-ex", "bt", "--args"])
                    .arg(&application)
                    .arg(&input)
                    .env(name, value);
                gdb.env("MESA_SHADER_CACHE_DIR", self.scratch.join("cache"))
                    .env("MESA_SHADER_CACHE_DISABLE", "false");
                Ok(gdb)
            };
            let run = || ours(&["run", "-o", "capture.nscap"], Some(&application));
            let [run, replay, gdb] =
                race([(&run, 1), (&|| ours(&["replay"], None), 1), (&gdb, 0)])?;
            row(&format!("{api} failure, `run`"), run, "gdb's backtrace", gdb);
            row(&format!("{api} failure, `replay`"), replay, "gdb's backtrace", gdb);
        }
        Ok(())
    }

    fn tracing(&self) -> Result<()> {
        let Ok(archive) = shell::shared().map(|shared| shared.join("corpus/ncnn.foz")) else {
            println!("\nTracing was not timed: it needs the corpus in ../shared.");
            return Ok(());
        };
        let ours = || {
            let mut command = self.ours(&["replay", "--jobs", "1", "--trace", "trace.nscap"]);
            command.arg(&archive);
            Ok(command)
        };
        let job = "`replay --trace`, ncnn's 63 pipelines, one worker";
        let size =
            |name: &str| anyhow::Ok(fs::metadata(self.scratch.join(name))?.len() as f64 / 1e6);
        if which::which("fossilize-replay").is_err() {
            let [ours] = race([(&ours, 0)])?;
            println!(
                "| {job} | {ours:.3} s, {:.2} MB | fossilize-replay is not on PATH | |",
                size("trace.nscap")?
            );
            return Ok(());
        }
        let fossilize = |debug: &str| {
            let mut peer = self.peer("fossilize-replay");
            peer.args(["--num-threads", "1"]).arg(&archive).env("NIR_DEBUG", debug);
            peer.stdout(File::create(self.scratch.join(format!("log-{debug}")))?);
            Ok(peer)
        };
        let [ours, printing, silent] =
            race([(&ours, 0), (&|| fossilize("print"), 0), (&|| fossilize(""), 0)])?;
        row(job, ours, "fossilize-replay with `NIR_DEBUG=print`", printing);
        row("the same", ours, "fossilize-replay, keeping no IR", silent);
        let (trace, log) = (size("trace.nscap")?, size("log-print")?);
        println!(
            "| the trace's size | {trace:.2} MB | the log, {log:.0} MB | {:.0} |",
            log / trace
        );
        Ok(())
    }

    /// No other tool reads these, so a log is held against the time that Mesa takes to write it.
    fn explaining(&self) -> Result<()> {
        let explain = |input: &Path| {
            let mut command = self.quiet(self.nirscope);
            command.arg("explain").arg(input);
            Ok(command)
        };
        let Ok(shared) = shell::shared() else {
            println!("\n`explain` was not timed: it needs the corpus in ../shared.");
            return Ok(());
        };
        let mut slowest = 0f64;
        for report in fs::read_dir(shared.join("reports"))? {
            let report = report?.path();
            if report.extension().is_some_and(|extension| extension == "txt") {
                slowest = slowest.max(race([(&|| explain(&report), 1)])?[0]);
            }
        }
        println!("| `explain`, the slowest of the reports | {slowest:.3} s | | |");

        let (log, tenfold) = (self.scratch.join("log"), self.scratch.join("log-tenfold"));
        let print = || {
            let mut command = self.ours(&["replay", "--jobs", "1"]);
            command
                .arg(shared.join("corpus/ncnn.foz"))
                .env("NIR_DEBUG", "print")
                .stdout(File::create(&log)?);
            Ok(command)
        };
        let [writing, reading] = race([(&print, 0), (&|| explain(&log), 0)])?;
        row("`explain`, ncnn's log", reading, "Mesa writing it, under `replay`", writing);
        let mut copies = File::create(&tenfold)?;
        (0..10).try_for_each(|_| std::io::copy(&mut File::open(&log)?, &mut copies).map(drop))?;
        let [longer] = race([(&|| explain(&tenfold), 0)])?;
        println!(
            "| `explain`, ten times that log | {longer:.3} s, {:.1} times as long | | |",
            longer / reading
        );
        Ok(())
    }

    fn ours(&self, arguments: &[&str]) -> Command {
        let mut command = self.quiet(self.nirscope);
        command.args(arguments).args(["--driver", lab::FAULTY]);
        command
    }

    fn peer(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.quiet(program.as_ref());
        self.environment.apply(command.env("MESA_SHADER_CACHE_DISABLE", "true"));
        command
    }

    fn quiet(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.scratch)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}

/// Each one's median time in seconds, after a round that warms the caches.
fn race<const N: usize>(contenders: [Contender; N]) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for round in 0..=ROUNDS {
        for ((make, code), times) in contenders.iter().zip(&mut times) {
            let mut command = make()?;
            let started = Instant::now();
            ensure!(
                command.status()?.code() == Some(*code),
                "{command:?} did not exit with {code}"
            );
            times.extend((round > 0).then(|| started.elapsed().as_secs_f64()));
        }
    }
    Ok(times.map(median))
}

fn median(mut times: Vec<f64>) -> f64 {
    let middle = times.len() / 2;
    *times.select_nth_unstable_by(middle, f64::total_cmp).1
}

fn row(job: &str, ours: f64, peer: &str, theirs: f64) {
    println!("| {job} | {ours:.3} s | {peer}, {theirs:.3} s | {:.1} |", theirs / ours);
}

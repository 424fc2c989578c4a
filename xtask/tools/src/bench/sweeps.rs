//! Replaying and recording archives of pipelines, beside Fossilize.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use nirscope_format::{Compile, Constant};

use super::{Bench, race, row};
use crate::{packages, shell};

impl Bench<'_> {
    pub fn sweeps(&self) -> Result<()> {
        let Ok(corpus) = shell::shared().map(|shared| shared.join("corpus")) else {
            println!("\nSweeps were not timed: they need the corpus in ../shared.");
            return Ok(());
        };
        let graphics = fs::read_dir(corpus.join("fossilize"))?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        self.repeat(&graphics, 1000, "graphics.foz")?;
        self.repeat(&[corpus.join("ncnn.foz")], 500, "compute.foz")?;
        for (archive, what, code) in
            [("graphics.foz", "1,000 graphics pipelines", 1), ("compute.foz", "500 of ncnn's", 0)]
        {
            let job = format!("{what}, two workers");
            let ours = || Ok(self.ours(&["replay", "--keep-going", "-j2", archive]));
            let peer = || {
                let mut peer = self.peer("fossilize-replay");
                peer.args(["--num-threads", "2", archive]);
                Ok(peer)
            };
            if which::which("fossilize-replay").is_err() {
                println!(
                    "| {job} | {:.3} s | fossilize-replay is not on PATH | |",
                    race([(&ours, code)])?[0]
                );
                continue;
            }
            let recording = || {
                let mut command = self.ours(&["capture", "-o", "sweep.nscap"]);
                command
                    .args(["--", "fossilize-replay", "--num-threads", "2", archive])
                    .env("MESA_SHADER_CACHE_DISABLE", "true");
                Ok(command)
            };
            // The loader finds its layer by the manifest's own variable, if that is installed.
            let layered = || {
                let _ = fs::remove_dir_all(self.scratch.join("fossils"));
                fs::create_dir(self.scratch.join("fossils"))?;
                let mut peer = peer()?;
                peer.envs([("FOSSILIZE", "1"), ("FOSSILIZE_DUMP_SYNC", "1")]);
                peer.env("FOSSILIZE_DUMP_PATH", "fossils/own");
                Ok(peer)
            };
            let quick = || Ok(self.ours(&["replay", "--keep-going", "--quick", "-j2", archive]));
            let [ours, quick, peer, recording, layered] =
                race([(&ours, code), (&quick, code), (&peer, 0), (&recording, 0), (&layered, 0)])?;
            row(&job, ours, "fossilize-replay", peer);
            row("the same with `--quick`", quick, "fossilize-replay", peer);
            println!("| recording those | {recording:.3} s | without, {peer:.3} s | |");
            match fs::read_dir(self.scratch.join("fossils"))?.count() {
                0 => println!("| the same | | Fossilize's layer is not installed | |"),
                _ => row("the same", recording, "Fossilize's layer, synchronous", layered),
            }
        }

        packages::install(&["time"])?;
        self.repeat(&graphics, 10_000, "more.foz")?;
        for (archive, count) in [("graphics.foz", "1,000"), ("more.foz", "10,000")] {
            let (mut timed, started) = (self.quiet("time".as_ref()), Instant::now());
            timed
                .args(["-f", "%M"])
                .arg(self.nirscope)
                .args(self.ours(&["replay", "--keep-going", "-j2", archive]).get_args());
            let messages = String::from_utf8(timed.stderr(Stdio::piped()).output()?.stderr)?;
            let peak: f64 = messages.lines().last().context("time said nothing")?.parse()?;
            println!(
                "| {count} graphics pipelines, once | {:.1} s, {:.0} MB in the largest process | \
                 | |",
                started.elapsed().as_secs_f64(),
                peak / 1e3
            );
        }
        Ok(())
    }

    /// Each copy has a specialization constant that no shader uses, so that no two are the same
    /// pipeline.
    fn repeat(&self, archives: &[impl AsRef<Path>], count: u32, name: &str) -> Result<()> {
        let mut originals = Vec::new();
        for archive in archives {
            originals.extend(
                nirscope_interop::open(archive.as_ref())?
                    .items
                    .iter()
                    .filter_map(|item| item.compile().ok()),
            );
        }
        let copies = (0..count).zip(originals.into_iter().cycle()).map(|(number, mut compile)| {
            if let Compile::Pipeline(pipeline) = &mut compile {
                for stage in &mut pipeline.stages {
                    stage.constants.push(Constant { id: 9999, value: number.to_le_bytes().into() });
                }
            }
            compile
        });
        Ok(fs::write(self.scratch.join(name), nirscope_interop::archive(copies)?)?)
    }
}

//! What recording dispatches costs, and replaying one.

use std::process::Command;

use anyhow::Result;

use super::{Bench, race};
use crate::{lab, packages, shell};

const MILLION: &str = "1000000";

impl Bench<'_> {
    pub fn dispatches(&self) -> Result<()> {
        packages::install_backports(&["mesa-drm-shim"])?;
        let application = shell::build_c("tests/apps/dispatches.c", "-lvulkan")?;
        let module = self.scratch.join("bindings.spv");
        shell::run(
            self.quiet("glslangValidator".as_ref())
                .args(["--target-env", "vulkan1.2", "-o"])
                .arg(&module)
                .arg(shell::root().join("tests/cases/bindings.comp")),
        )?;
        let on_shim = |mut command: Command| {
            command
                .args([
                    "LD_PRELOAD=libamdgpu_noop_drm_shim.so",
                    "AMDGPU_GPU_ID=navi21",
                    "VK_LOADER_DRIVERS_SELECT=radeon*",
                ])
                .arg(&application)
                .arg(&module)
                .arg(MILLION);
            Ok(command)
        };
        let after = |program: &std::path::Path, arguments: &[&str]| {
            let mut command = self.quiet(program);
            command.args(arguments);
            on_shim(command)
        };
        let size =
            |name: &str| anyhow::Ok(std::fs::metadata(self.scratch.join(name))?.len() as f64 / 1e6);
        let bare = || after("env".as_ref(), &[]);
        let ours = || after(self.nirscope, &["capture", "-o", "million.nscap", "env"]);
        let job = "a million dispatches on the radv shim, time added";
        if which::which("gfxrecon-info").is_ok() {
            let peer = || {
                after(
                    "env".as_ref(),
                    &[
                        "VK_INSTANCE_LAYERS=VK_LAYER_LUNARG_gfxreconstruct",
                        "GFXRECON_CAPTURE_FILE=million.gfxr",
                        "GFXRECON_CAPTURE_FILE_TIMESTAMP=false",
                    ],
                )
            };
            let [bare, ours, peer] = race([(&bare, 0), (&ours, 0), (&peer, 0)])?;
            super::row(
                &format!("{job} to {bare:.3} s"),
                ours - bare,
                "GFXReconstruct",
                peer - bare,
            );
            let (ours, peer) = (size("million.nscap")?, size("million.gfxr")?);
            println!(
                "| the capture's size | {ours:.3} MB | GFXReconstruct, {peer:.0} MB | {:.0} |",
                peer / ours
            );
        } else {
            let [bare, ours] = race([(&bare, 0), (&ours, 0)])?;
            println!(
                "| {job} to {bare:.3} s | {:.3} s | gfxrecon-info is not on PATH | |",
                ours - bare
            );
        }

        shell::run(
            self.ours(&["capture", "--dispatches", "all", "-o", "long.nscap"])
                .arg(&application)
                .arg(&module)
                .arg("1992"),
        )?;
        let only = |name| Ok(self.ours(&["replay", "long.nscap", "--only", name]));
        let [first, last] = race([(&|| only("d1"), 0), (&|| only("d2000"), 0)])?;
        println!(
            "| replaying the last of 2,000 kept dispatches | {last:.3} s | the first, {first:.3} \
             s | |"
        );
        self.applications()
    }

    fn applications(&self) -> Result<()> {
        let Ok(shared) = shell::shared() else {
            println!("\nApplications were not timed: they need ../shared.");
            return Ok(());
        };
        let installed = packages::applications()?;
        let ffmpeg = |program: &str, api, filter| {
            format!(
                "{program} -init_hw_device {api} -f lavfi -i testsrc2=s=128x128:d=2 -vf \
                 format=yuv420p,hwupload,{filter},hwdownload,format=yuv420p -f md5 -"
            )
        };
        let recent = format!("{}/ffmpeg/bin/ffmpeg", installed.display());
        let recent = ffmpeg(&recent, "vulkan", "nlmeans_vulkan");
        let python = |script| {
            format!("{}/python/bin/python {}/apps/{script}", installed.display(), shared.display())
        };
        for (name, line) in [
            ("ffmpeg 5, Vulkan", ffmpeg("ffmpeg", "vulkan", "gblur_vulkan")),
            ("ffmpeg 5, OpenCL", ffmpeg("ffmpeg", "opencl", "unsharp_opencl")),
            ("ffmpeg 9, three frames", recent.replace("d=2", "d=0.12")),
            ("ffmpeg 9, fifty frames", recent),
            ("ncnn", python("ncnn_net.py")),
            ("wgpu", python("wgpu_compute.py")),
            ("pyopencl", python("pyopencl_algos.py")),
        ] {
            let run = |mut command: Command| {
                self.environment.apply(
                    command
                        .args(line.split(' '))
                        .env("PYOPENCL_NO_CACHE", "1")
                        .env("MESA_SHADER_CACHE_DIR", self.scratch.join("cache")),
                );
                Ok(command)
            };
            let recorded = || {
                let mut command = self.quiet(self.nirscope);
                command.args([
                    "capture",
                    "-o",
                    "application.nscap",
                    "--driver",
                    lab::FAULTY,
                    "env",
                ]);
                run(command)
            };
            let [bare, ours] = race([(&|| run(self.quiet("env".as_ref())), 0), (&recorded, 0)])?;
            println!(
                "| recording {name} | {ours:.3} s, {:+.1}% | without, {bare:.3} s | |",
                100.0 * (ours / bare - 1.0)
            );
        }
        Ok(())
    }
}

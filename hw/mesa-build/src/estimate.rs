//! Predicts how long a build from scratch takes on this machine.

use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use crate::{Build, Toolchain};

/// Compiling this measures the speed of the machine and its compiler, under its present load.
const CALIBRATION_SOURCE: &str = "#include <map>\n#include <sstream>\n#include <vector>\n";

// CPU seconds for Mesa 25.0.7 at -O1, on a machine that needs CALIBRATION_SECONDS for that source.
const CALIBRATION_SECONDS: f64 = 0.4;
const SHARED_SECONDS: f64 = 330.0;
const LAVAPIPE_SECONDS: f64 = 190.0;
const OPENGL_SECONDS: f64 = 450.0;
const OPENCL_SECONDS: f64 = 130.0;
const HARDWARE_DRIVER_SECONDS: f64 = 500.0;
const UNOPTIMIZED_FACTOR: f64 = 0.6;

/// "about 4 minutes on 2 cores"
pub fn describe_build_time(build: &Build, toolchain: &Toolchain) -> String {
    let components = &build.components;
    let reference_seconds = SHARED_SECONDS
        + LAVAPIPE_SECONDS * f64::from(components.lavapipe)
        + OPENGL_SECONDS * f64::from(components.opengl)
        + OPENCL_SECONDS * f64::from(components.opencl)
        + HARDWARE_DRIVER_SECONDS * components.count_hardware_drivers() as f64;
    let optimization_factor = if build.is_unoptimized { UNOPTIMIZED_FACTOR } else { 1.0 };
    // The first run may have to read the compiler from disk.
    let samples = (0..2).filter_map(|_| time_calibration(toolchain));
    let machine_factor =
        samples.reduce(f64::min).map_or(1.0, |seconds| seconds / CALIBRATION_SECONDS);
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    let seconds = reference_seconds * optimization_factor * machine_factor / core_count as f64;
    let format_count =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let minutes = format_count((seconds / 60.0).ceil() as usize, "minute");
    format!("about {minutes} on {}", format_count(core_count, "core"))
}

fn time_calibration(toolchain: &Toolchain) -> Option<f64> {
    let start = Instant::now();
    let mut compiler = toolchain.command("g++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-xc++", "-"]).stdin(Stdio::piped());
    let mut child = compiler.stderr(Stdio::null()).spawn().ok()?;
    child.stdin.take()?.write_all(CALIBRATION_SOURCE.as_bytes()).ok()?;
    child.wait().ok()?.success().then(|| start.elapsed().as_secs_f64())
}

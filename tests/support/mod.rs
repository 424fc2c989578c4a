//! Runs the real command on real drivers, which `cargo xtask lab` builds.

#![allow(dead_code)]

pub mod debugger;
pub mod history;
pub mod mesa_log;
pub mod screen;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;
use tempfile::TempDir;

pub const LAB: &str = "lab";
pub const NEWEST: &str = "lab-26";
pub const POCL: &str = "/etc/OpenCL/vendors/pocl.icd";
pub const STOCK: &str = "/usr/lib/x86_64-linux-gnu/libvulkan_lvp.so";

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn case(name: &str) -> PathBuf {
    root().join("tests/cases").join(name)
}

pub fn find_lavapipe(driver: &str) -> PathBuf {
    let libraries = nirscope_hw::Driver::find(driver).unwrap().vulkan;
    libraries.into_iter().find(|path| path.ends_with("libvulkan_lvp.so")).unwrap()
}

/// Those that a replay can set off on the CPU.
pub fn faults() -> toml::Table {
    let mut all: toml::Table =
        std::fs::read_to_string(root().join("lab/faults.toml")).unwrap().parse().unwrap();
    all.retain(|_, fault| fault.get("live").or(fault.get("target")).is_none());
    all
}

/// Whether a fault ends a process that has no probe in it, on one of the usual two inputs.
pub fn stops_unprobed(name: &str, fault: &toml::Value) -> bool {
    !matches!(fault["kind"].as_str(), Some("mismatch" | "hang"))
        && !["stale-dominator", "fickle"].contains(&name)
}

/// The `--timeout` for a fault: short for those that are found only by waiting.
pub fn patience(fault: &str) -> &'static str {
    if matches!(fault, "endless-pass" | "backend-hang") { "3" } else { "60" }
}

/// The command line that puts three frames through one of ffmpeg's filters.
pub fn ffmpeg(program: &str, api: &str, filter: &str) -> String {
    format!(
        "{program} -nostdin -v error -init_hw_device {api} -f lavfi -i testsrc2=s=128x128:d=0.12 \
         -vf format=yuv420p,hwupload,{filter},hwdownload,format=yuv420p -f md5 -"
    )
}

/// A folder to work in, and the variables to work with.
pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self {
            folder: tempfile::Builder::new().prefix("nirscope tést ").tempdir().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.into(), value.as_ref().to_str().unwrap().into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).envs(self.variables.iter().cloned());
        command
    }

    /// Nothing that runs a driver goes without a time limit.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&dyn AsRef<OsStr>]) -> Finished {
        let output = self
            .command("timeout")
            .args(["-k", "5", "240"])
            .arg(program)
            .args(arguments)
            .output()
            .unwrap();
        let text = String::from_utf8_lossy_owned;
        Finished {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn nirscope(&self, arguments: &[&dyn AsRef<OsStr>]) -> Finished {
        self.run(env!("CARGO_BIN_EXE_nirscope"), arguments)
    }

    pub fn words(&self, arguments: &[&str]) -> Finished {
        self.nirscope(&Vec::from_iter(arguments.iter().map(|word| word as _)))
    }

    /// `nirscope VERB --json --driver DRIVER ARGUMENTS`.
    pub fn report(&self, verb: &str, driver: &str, arguments: &[&dyn AsRef<OsStr>]) -> Finished {
        self.nirscope(
            &[&[&verb as &dyn AsRef<OsStr>, &"--json", &"--driver", &driver], arguments].concat(),
        )
    }

    pub fn replay(&self, driver: &str, arguments: &[&dyn AsRef<OsStr>]) -> Finished {
        self.report("replay", driver, arguments)
    }

    pub fn bisect(&self, driver: &str, arguments: &[&dyn AsRef<OsStr>]) -> Finished {
        let start: [&dyn AsRef<OsStr>; 5] = [&"bisect", &"passes", &"--json", &"--driver", &driver];
        self.nirscope(&[&start, arguments].concat())
    }

    pub fn build_c(&self, source: &str, libraries: &str) -> PathBuf {
        let program = self.path(Path::new(source).file_stem().unwrap().to_str().unwrap());
        let (source, libraries) = (root().join(source), Vec::from_iter(libraries.split(' ')));
        let mut arguments: Vec<&dyn AsRef<OsStr>> = vec![&"-pthread", &"-o", &program, &source];
        arguments.extend(libraries.iter().map(|library| library as &dyn AsRef<OsStr>));
        self.run("cc", &arguments).expect(0);
        program
    }

    /// One of `tests/cases`, as a binary module.
    pub fn spirv(&self, name: &str) -> PathBuf {
        let module = self.path(&format!("{}.spv", name.replace('/', "-")));
        if name.ends_with(".spvasm") {
            self.run("spirv-as", &[&"--target-env", &"spv1.0", &case(name), &"-o", &module])
                .expect(0);
        } else {
            self.run(
                "glslangValidator",
                &[&"--target-env", &"vulkan1.2", &case(name), &"-o", &module],
            )
            .expect(0);
        }
        module
    }
}

impl Finished {
    #[track_caller]
    pub fn expect(&self, code: i32) -> &Self {
        let end = |text: &str| {
            text.lines()
                .rev()
                .take(80)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect::<Vec<_>>()
                .join("\n")
        };
        assert_eq!(self.code, Some(code), "\n{}\n{}", end(&self.stdout), end(&self.stderr));
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }

    /// The one failure that there must be.
    #[track_caller]
    pub fn failure(&self) -> Value {
        let failures = self.expect(1).json()["failures"].take();
        assert_eq!(failures.as_array().unwrap().len(), 1, "{failures:#}");
        failures[0].clone()
    }

    /// The one line that bad usage or an unreadable input must get.
    #[track_caller]
    pub fn refusal(&self) -> &str {
        self.expect(2);
        assert_eq!((self.stdout.as_str(), self.stderr.lines().count()), ("", 1), "{}", self.stderr);
        self.stderr.trim_end()
    }
}

/// Of a report's dispatches.
pub fn outcomes(report: &Value) -> Vec<String> {
    report["redispatched"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["outcome"].as_str().unwrap().into())
        .collect()
}

/// Kind, stage and blame.
pub fn verdict(failure: &Value) -> [&str; 3] {
    ["kind", "stage", "blame"].map(|field| failure[field].as_str().unwrap_or("null"))
}

/// `text` is a string, or an array of strings of which one must hold each of `words`.
#[track_caller]
pub fn assert_mentions(text: &Value, words: &[&str]) {
    let lines = text.as_array().map_or(std::slice::from_ref(text), Vec::as_slice);
    assert!(lines.iter().all(Value::is_string), "name the field to search in {text:#}");
    for word in words {
        let is_found = lines.iter().filter_map(Value::as_str).any(|line| line.contains(word));
        assert!(is_found, "no {word:?} in {text:#}");
    }
}

/// Of the dispatches that were checked.
pub fn standings(report: &Value) -> Vec<&str> {
    report["redispatched"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|row| row["evaluation"]["standing"].as_str())
        .collect()
}

/// Every snapshot of every dispatch gives what the driver does.
pub fn assert_all_agree(report: &Value) {
    assert!(
        !standings(report).is_empty()
            && standings(report).iter().all(|&standing| standing == "agrees"),
        "{report:#}"
    );
    for evaluation in
        report["redispatched"].as_array().unwrap().iter().map(|row| &row["evaluation"])
    {
        assert_eq!(evaluation["evaluated"], evaluation["snapshots"]);
    }
}

/// The same numbers on every run.
pub fn random() -> impl FnMut() -> u64 {
    let mut generator = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    move || generator.next_u64()
}

/// With an OpenCL loader that takes no layers ahead of the system's.
pub fn assert_loader_is_overcome(sandbox: &mut Sandbox, loader: &Path) {
    let application = sandbox.build_c("tests/apps/launches.c", "-lOpenCL");
    sandbox.set("LD_LIBRARY_PATH", loader.parent().unwrap());
    let live = sandbox.report("run", LAB, &[&"-o", &"a.nscap", &application]).expect(0).json();
    assert_eq!(live["compiled"], 1);
    assert_eq!(outcomes(&sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json()), ["identical"; 2]);

    // Another loader might choose another of these.
    sandbox.set("OCL_ICD_VENDORS", "/etc/OpenCL/vendors/");
    let cause = [loader.to_str().unwrap(), "takes no layers", "--driver"];
    let live = sandbox.report("run", "system", &[&application]).expect(125).json();
    assert_mentions(&live["incomplete"], &cause);
    let captured = sandbox.nirscope(&[&"capture", &"-o", &"a.nscap", &application]);
    assert_mentions(&captured.expect(0).stderr.as_str().into(), &cause);

    // A capture with other compiles in it must not pass for all that the application did.
    let (vulkan, module) =
        (sandbox.build_c("tests/apps/vulkan.c", "-lvulkan"), sandbox.spirv("plain.comp"));
    let both = r#""$0" && "$1" "$2""#;
    let captured = sandbox.nirscope(&[
        &"capture",
        &"-oa.nscap",
        &"--",
        &"sh",
        &"-c",
        &both,
        &application,
        &vulkan,
        &module,
    ]);
    assert_mentions(&captured.expect(0).stderr.as_str().into(), &cause);
    assert_mentions(&sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json()["notes"], &cause);
    let checks = sandbox.words(&["doctor", "--json"]).expect(0).json()["checks"].take();
    assert_mentions(&pluck(&checks, "state"), &cause[..2]);
}

/// Runs every case of a table, so that one failure does not hide the others.
#[track_caller]
pub fn for_each_case<T>(cases: impl IntoIterator<Item = T>, mut test: impl FnMut(T)) {
    let passed =
        Vec::from_iter(cases.into_iter().map(|case| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(case))).is_ok()
        }));
    let failed = Vec::from_iter((0..passed.len()).filter(|&index| !passed[index]));
    assert!(!passed.is_empty(), "the table has no case");
    assert!(failed.is_empty(), "the cases with the indices {failed:?} failed, of {}", passed.len());
}

/// The `field` of each object in an array.
#[track_caller]
pub fn pluck(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|object| object[field].clone()).collect()
}

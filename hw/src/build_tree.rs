//! Builds one commit after another in the same tree, and runs the driver from where it was built.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use nirscope_mesa_build::{Build, Components, Requirement, Source, Steps, Toolchain};

use crate::Driver;

/// Names a directory that a build command may use, and that is kept from one commit to the next.
const DIRECTORY_VARIABLE: &str = "NIRSCOPE_BUILD";

pub struct BisectBuildTree {
    tree: PathBuf,
    home: PathBuf,
    command: Option<String>,
    driver: Option<PathBuf>,
    components: Components,
    began: SystemTime,
}

impl BisectBuildTree {
    /// `command` is run in the tree, and leaves the driver at `driver`. Without it we build
    /// the `components`.
    pub fn new(
        tree: &Path,
        home: &Path,
        command: Option<&str>,
        driver: Option<&Path>,
        components: Components,
    ) -> Self {
        Self {
            tree: tree.into(),
            home: home.into(),
            command: command.map(Into::into),
            driver: driver.map(|driver| tree.join(driver)),
            components,
            began: SystemTime::now(),
        }
    }

    pub fn build(&mut self, title: &str) -> Result<Driver> {
        let (steps, build) = (Steps::new(&self.home.join("build.log"))?, self.home.join("build"));
        self.began = self.home.join("build.log").metadata()?.modified()?;
        match &self.command {
            Some(command) => steps.run(
                title,
                Command::new("sh")
                    .args(["-c", command])
                    .current_dir(&self.tree)
                    .env(DIRECTORY_VARIABLE, &build),
            )?,
            None => {
                let (toolchain, source) =
                    (Toolchain::find()?, Source::Directory(self.tree.clone()));
                let version = source.version()?;
                if let missing @ [_, ..] = toolchain.missing(&version, &self.components).as_slice()
                {
                    bail!("{}", Requirement::explain(missing));
                }
                let default_build = Build {
                    source,
                    name: None,
                    components: self.components.clone(),
                    is_unoptimized: false,
                    meson_options: Vec::new(),
                };
                default_build.configure(
                    &toolchain,
                    &steps,
                    &self.tree,
                    &build,
                    &self.home.join("prefix"),
                    &version,
                )?;
                steps.run(title, toolchain.command("ninja").arg("-C").arg(&build))?;
            }
        }
        let inside = std::fs::read_dir(&self.tree)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| is_meson_directory(path));
        let found = self.driver.clone().or(build.is_dir().then_some(build)).or(inside.min());
        Driver::find(
            &found
                .context(
                    "the build left no meson directory in the tree; say where the driver is with \
                     --driver",
                )?
                .to_string_lossy(),
        )
    }

    /// Whether the latest build wrote any of a driver's libraries.
    pub fn has_rebuilt(&self, driver: &Driver) -> bool {
        use std::os::unix::fs::MetadataExt;
        // Not its time of modification, which a copy may have kept.
        let changed = |library: &PathBuf| {
            library.metadata().ok().map(|metadata| {
                SystemTime::UNIX_EPOCH
                    + std::time::Duration::new(
                        metadata.ctime() as u64,
                        metadata.ctime_nsec() as u32,
                    )
            })
        };
        driver.libraries().any(|library| changed(library) >= Some(self.began))
    }

    /// The files of the tree that ninja builds a driver from. `None` if it is not in a meson build
    /// directory.
    pub fn inputs(&self, driver: &Driver) -> Option<BTreeSet<String>> {
        let directory =
            Some(Path::new(&driver.name)).filter(|directory| is_meson_directory(directory))?;
        let toolchain = Toolchain::find().ok()?;
        let ask = |tool: &str, targets: &[&Path]| {
            let output = toolchain
                .command("ninja")
                .arg("-C")
                .arg(directory)
                .args(["-t", tool])
                .args(targets)
                .output()
                .ok()?;
            output.status.success().then(|| String::from_utf8_lossy_owned(output.stdout))
        };
        let libraries = driver.libraries().filter_map(|library| {
            library.canonicalize().ok()?.strip_prefix(directory).ok().map(Path::to_owned)
        });
        let libraries = Vec::from_iter(libraries);
        let declared = ask(
            "inputs",
            &Vec::from_iter(
                libraries.iter().map(PathBuf::as_path).chain([Path::new("build.ninja")]),
            ),
        )?;
        // Headers are known only from having compiled.
        let included = ask("deps", &[])?;
        let in_tree = |line: &str| {
            let mut path = directory.to_owned();
            for part in Path::new(line.trim()).components() {
                if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
            }
            Some(path.strip_prefix(&self.tree).ok()?.to_str()?.to_owned())
        };
        Some(
            BTreeSet::from_iter(declared.lines().chain(included.lines()))
                .into_iter()
                .filter_map(in_tree)
                .collect(),
        )
    }
}

/// Brings a driver up to date with the commit that is checked out: by a command, or by ninja if it
/// is in a meson build directory.
pub fn rebuild(driver: &str, command: Option<&str>) -> Result<bool> {
    let mut build = match command {
        Some(command) => {
            let mut shell = Command::new("sh");
            shell.args(["-c", command]);
            shell
        }
        None if is_meson_directory(Path::new(driver)) => {
            let mut ninja = Toolchain::find()?.command("ninja");
            ninja.args(["-C", driver]);
            ninja
        }
        None => return Ok(true),
    };
    Ok(build.stdout(std::io::stderr()).status().context("cannot run the build")?.success())
}

fn is_meson_directory(path: &Path) -> bool {
    path.join("meson-info").is_dir()
}

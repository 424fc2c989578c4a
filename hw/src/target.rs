//! A GPU that is not there, for which one of Mesa's shims stands in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::Driver;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family {
    /// One of its GPUs.
    pub example: String,
    /// Its driver is Gallium's, and not for Vulkan.
    #[serde(default)]
    pub opengl: bool,
    /// The start of the name of its driver.
    pub library: String,
    pub shim: String,
    /// Tells the shim which GPU to be.
    pub variable: String,
    /// What a GPU's name begins with, and that variable does not.
    #[serde(default)]
    pub prefix: String,
    /// Names for that variable's values.
    #[serde(default)]
    pub gpus: BTreeMap<String, String>,
    /// GPU names that some version of its shim accepts, to list when it rejects one.
    #[serde(default)]
    pub known_gpus: Vec<String>,
    /// Its name in `-Dvulkan-drivers` or `-Dgallium-drivers`.
    pub meson: String,
    /// The release to suggest building, if the usual one will not do.
    pub version: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Target {
    /// `radv:navi21`.
    pub name: String,
    /// The one with its compiler.
    pub library: PathBuf,
    pub(crate) shim: PathBuf,
    pub(crate) setting: (String, String),
}

impl Family {
    /// Ours, and the user's.
    pub fn all() -> Result<BTreeMap<String, Self>> {
        let mut all: BTreeMap<_, _> = toml::from_str(include_str!("targets.toml"))?;
        if let Some(path) = dirs::config_dir()
            .map(|folder| folder.join("nirscope/targets.toml"))
            .filter(|path| path.exists())
        {
            let read =
                || anyhow::Ok(toml::from_str::<BTreeMap<_, _>>(&std::fs::read_to_string(&path)?)?);
            all.extend(read().with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(all)
    }

    /// `radv:navi21`, or `radv` for its example. Returns the GPU too.
    pub fn of(target: &str) -> Result<(Self, String)> {
        let (mut all, (name, gpu)) = (Self::all()?, target.split_once(':').unwrap_or((target, "")));
        let known =
            Vec::from_iter(all.iter().map(|(name, family)| format!("{name}:{}", family.example)))
                .join(", ");
        let family = all.remove(name).with_context(|| {
            format!("unknown target '{name}'; a target is DRIVER:GPU, such as {known}")
        })?;
        let gpu = if gpu.is_empty() { family.example.clone() } else { gpu.into() };
        Ok((family, gpu))
    }

    fn get_shim_value<'a>(&'a self, gpu: &'a str) -> &'a str {
        self.gpus.get(gpu).map_or(gpu.trim_prefix(&self.prefix), |value| value)
    }

    /// Each version of a shim has its own list of GPUs, and ends the process on any other name. So
    /// it is loaded into a shell that looks for a render node.
    fn is_emulated(&self, gpu: &str, shim: &Path) -> bool {
        const TIMED_OUT: i32 = 124;
        let script = r#"ulimit -c 0; export LD_LIBRARY_PATH="${0%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
            exec timeout 5 env LD_PRELOAD="${0##*/}" sh -c 'test -e /dev/dri/renderD128; exit 0'"#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).arg(shim).env(&self.variable, self.get_shim_value(gpu));
        // A status from TIMED_OUT up is the shell's or a tool's, and says nothing about the name.
        shell.output().map_or(true, |output| {
            output.status.code().is_some_and(|code| code == 0 || (TIMED_OUT..128).contains(&code))
        })
    }
}

impl Driver {
    /// With only the library that the target takes.
    pub fn for_target(self, target: &str) -> Result<Self> {
        let (family, gpu) = Family::of(target)?;
        let lacking = |what: &str| {
            format!(
                "the driver {} has no {what}; `nirscope driver build {} --target {target}` builds \
                 one that has",
                self.name,
                family.version.as_deref().unwrap_or("VERSION")
            )
        };
        let named = |start: &str, among: &[PathBuf]| {
            among.iter().find(|path| crate::driver::has_name(path, start)).cloned()
        };
        let libraries = if family.opengl { &self.opengl } else { &self.vulkan };
        let library =
            named(&family.library, libraries).with_context(|| lacking(&family.library))?;
        // A shim answers for the kernel, so any version's will do. But one library holds all of
        // Gallium's drivers, and only a shim that was built with it shows that this one is
        // among them.
        let shim = match family.opengl {
            true => named(&family.shim, &self.shims).filter(|_| !self.is_system),
            false => named(&family.shim, &self.shims)
                .or_else(|| named(&family.shim, &Self::system().shims)),
        };
        let shim = shim.with_context(|| lacking(&family.shim))?;
        if !family.is_emulated(&gpu, &shim) {
            let names = family.known_gpus.iter().chain(family.gpus.keys());
            let valid = Vec::from_iter(
                names.filter(|name| family.is_emulated(name, &shim)).map(String::as_str),
            );
            bail!(
                "unknown GPU '{gpu}' in --target {target}; {} accepts: {}",
                family.shim,
                valid.join(", ")
            );
        }
        let value = family.get_shim_value(&gpu).to_owned();
        let target = Target {
            name: target.into(),
            library: library.clone(),
            shim,
            setting: (family.variable, value),
        };
        let (vulkan, opengl) =
            if family.opengl { (Vec::new(), self.opengl) } else { (vec![library], Vec::new()) };
        Ok(Self { name: self.name, vulkan, opengl, target: Some(target), ..Self::default() })
    }
}

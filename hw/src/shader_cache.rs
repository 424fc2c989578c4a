//! Keeps caches from hiding a compile.
//!
//! A warm cache skips every pass, and the failure with them. With no cache at all, rusticl spends
//! seconds on libclc at each start. So each process gets a fresh copy of one that holds only
//! libclc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use nirscope_format::Key;
use walkdir::{DirEntry, WalkDir};

use crate::{Driver, Environment};

const WARMING_LIMIT: Duration = Duration::from_secs(120);
const WRITING_LIMIT: Duration = Duration::from_secs(10);

/// libclc's entry is several times this size, and no other comes near it.
const LEAST_LIBCLC_SIZE: u64 = 64 << 10;

/// Mesa's keys depend on LLVM's build too, and this changes whenever a library is installed.
const LIBRARY_INDEX: &str = "/etc/ld.so.cache";

/// Other drivers' and libraries' caches.
const SWITCHED_OFF: &[(&str, &str)] = &[
    // Turnip keeps one in memory, even for an application that has none.
    ("VK_ENABLE_PIPELINE_CACHE", "false"),
    ("POCL_KERNEL_CACHE", "0"),
    ("__GL_SHADER_DISK_CACHE", "0"),
    ("CUDA_CACHE_DISABLE", "1"),
    ("PYOPENCL_NO_CACHE", "1"),
];

/// These would have Mesa look elsewhere as well, or instead.
const OTHER_MESA_CACHES: &[&str] = &[
    "MESA_DISK_CACHE_SINGLE_FILE",
    "MESA_DISK_CACHE_DATABASE",
    "MESA_DISK_CACHE_COMBINE_RW_WITH_RO_FOZ",
    "MESA_DISK_CACHE_READ_ONLY_FOZ_DBS",
    "MESA_DISK_CACHE_READ_ONLY_FOZ_DBS_DYNAMIC_LIST",
];

#[derive(Default)]
pub struct ShaderCache {
    template: Option<PathBuf>,
}

impl ShaderCache {
    /// `list_devices` must load the OpenCL driver and do no more. Without a template, which is
    /// only for speed, caching is simply off.
    pub fn for_opencl(driver: &Driver, list_devices: Command) -> Self {
        Self {
            template: driver
                .rusticl()
                .and_then(|rusticl| template(driver, rusticl, list_devices).ok()),
        }
    }

    /// For the end of `list_devices`. Mesa writes its cache on a thread that an exit cuts short.
    pub fn wait_for_libclc() {
        let Some(folder) = std::env::var_os("MESA_SHADER_CACHE_DIR") else { return };
        // The index is higher up, and an entry has an ending until it is whole.
        let is_libclc = |entry: DirEntry| {
            entry.path().extension().is_none()
                && entry.metadata().is_ok_and(|file| file.len() > LEAST_LIBCLC_SIZE)
        };
        let started = Instant::now();
        while !WalkDir::new(&folder).min_depth(3).into_iter().flatten().any(is_libclc)
            && started.elapsed() < WRITING_LIMIT
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// `directory` must not exist yet.
    pub fn isolate(&self, environment: &mut Environment, directory: &Path) -> Result<()> {
        SWITCHED_OFF.iter().for_each(|(name, value)| environment.set(name, value));
        OTHER_MESA_CACHES.iter().for_each(|name| environment.unset(name));
        match &self.template {
            Some(template) => {
                copy(template, directory)?;
                use_directory(environment, directory);
            }
            None => environment.set("MESA_SHADER_CACHE_DISABLE", "true"),
        }
        Ok(())
    }
}

fn template(driver: &Driver, rusticl: &Path, mut list_devices: Command) -> Result<PathBuf> {
    let mut environment = Environment::default();
    let inherited = ["RUSTICL_ENABLE", "RUSTICL_FEATURES", "LD_LIBRARY_PATH"]
        .map(|name| (name, environment.get(name)));
    let version = |path: &Path| fs::metadata(path).map(|file| (file.len(), file.modified().ok()));
    let versions = (version(rusticl)?, version(Path::new(LIBRARY_INDEX)).ok());
    let identity = format!("{:?}", (rusticl, versions, &inherited));
    let parent = crate::get_cache_directory()?.join("libclc");
    let template = parent.join(Key::of(identity.as_bytes()).to_string());
    if template.is_dir() {
        return Ok(template);
    }

    fs::create_dir_all(&parent)?;
    let scratch = tempfile::tempdir_in(parent)?;
    let warmed = scratch.path().join("cache");
    fs::create_dir(&warmed)?;
    environment = Environment::for_driver(driver, scratch.path())?;
    use_directory(&mut environment, &warmed);
    // Nothing else of the user's environment, so that no debug option of today's shapes tomorrow's
    // libclc.
    let own: Vec<_> = list_devices
        .get_envs()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
        .collect();
    list_devices
        .env_clear()
        .envs(own)
        .envs(inherited.into_iter().filter_map(|(name, value)| Some((name, value?))));
    environment.apply(&mut list_devices);
    let mut child =
        list_devices.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let started = Instant::now();
    while child.try_wait()?.is_none() && started.elapsed() < WARMING_LIMIT {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    anyhow::ensure!(child.wait()?.success(), "the driver did not start");
    // If another nirscope got there first, its copy is as good.
    fs::rename(&warmed, &template)
        .or_else(|error| if template.is_dir() { Ok(()) } else { Err(error) })?;
    Ok(template)
}

fn use_directory(environment: &mut Environment, directory: &Path) {
    environment.set("MESA_SHADER_CACHE_DISABLE", "false");
    environment.set("MESA_DISK_CACHE_MULTI_FILE", "1");
    environment.set("MESA_SHADER_CACHE_DIR", directory);
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

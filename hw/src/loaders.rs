//! The libraries that a process gets when it asks for one by name.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;

use crate::{Driver, Environment};

const OPENCL: &str = "libOpenCL.so.1";

/// Every copy, in the order in which the dynamic linker tries them.
pub fn library_copies(name: &str) -> Vec<PathBuf> {
    static LISTING: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new("/sbin/ldconfig").arg("-p").output();
        output.map_or_default(|output| String::from_utf8_lossy_owned(output.stdout))
    });
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    // As in `libz.so.1 (libc6,x86-64) => /lib/libz.so.1`. One of 32 bits names no such processor.
    let cached = LISTING.lines().filter_map(|line| {
        let (kind, path) = line.trim_start().strip_prefix(name)?.split_once(") => ")?;
        (kind.starts_with(" (") && kind.contains("64")).then(|| path.into())
    });
    let folders = std::env::split_paths(&searched).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(name)).chain(cached).filter(|path| path.is_file()).collect()
}

/// An OpenCL loader that applications get, and that takes no layers. CUDA installs such a one.
pub struct LayerlessLoader {
    path: PathBuf,
    /// One that takes them, and that it hides.
    hidden: Option<PathBuf>,
}

impl LayerlessLoader {
    pub fn find() -> Option<Self> {
        let mut copies = library_copies(OPENCL).into_iter();
        let path = copies.next().filter(|first| !takes_layers(first))?;
        Some(Self { path, hidden: copies.find(|copy| takes_layers(copy)) })
    }

    /// Gives a process the hidden one, unless that could change its device: each loader has its own
    /// way to find several drivers and put them in order. `scratch` must outlive the process.
    pub fn replace(
        &self,
        driver: &Driver,
        environment: &mut Environment,
        scratch: &Path,
    ) -> Result<bool> {
        let are_listed = |variable| environment.get(variable).is_some();
        let may_be_several = driver.opencl.len() > 1
            || driver.is_system
                && ["OCL_ICD_FILENAMES", "OCL_ICD_VENDORS"].into_iter().any(are_listed);
        let Some(hidden) = self.hidden.as_ref().filter(|_| !may_be_several) else {
            return Ok(false);
        };
        std::os::unix::fs::symlink(hidden, scratch.join(OPENCL))?;
        environment.prepend("LD_LIBRARY_PATH", scratch, ":");
        Ok(true)
    }

    pub fn problem(&self) -> String {
        format!("{} takes no layers, so it lets no OpenCL call be recorded", self.path.display())
    }

    pub fn remedy(&self) -> &'static str {
        match self.hidden {
            Some(_) => "name one driver with --driver, such as /etc/OpenCL/vendors/nvidia.icd",
            None => "apt install ocl-icd-libopencl1",
        }
    }
}

fn takes_layers(loader: &Path) -> bool {
    fs::read(loader).is_ok_and(|code| memchr::memmem::find(&code, b"OPENCL_LAYERS").is_some())
}

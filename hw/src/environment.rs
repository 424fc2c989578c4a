//! The variables that point a process at a driver.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nirscope_opengl::EGL_VENDOR;

use crate::Driver;

const EGL_MANIFESTS: &str = "__EGL_VENDOR_LIBRARY_FILENAMES";

/// Changes to the environment that a child inherits.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, Option<OsString>>);

impl Environment {
    /// Hides every other driver. `scratch` gets the manifests, and must outlive the child.
    pub fn for_driver(driver: &Driver, scratch: &Path) -> Result<Self> {
        let mut environment = Self::default();
        if driver.is_system {
            return Ok(environment);
        }
        let (vulkan, opencl) = (scratch.join("vulkan"), scratch.join("opencl"));
        fs::create_dir_all(&vulkan)?;
        fs::create_dir_all(&opencl)?;
        for (number, library) in driver.list_usable_vulkan().enumerate() {
            let icd = serde_json::json!({
                "library_path": library.to_string_lossy(), "api_version": "1.4.0"
            });
            let manifest = serde_json::json!({ "file_format_version": "1.0.0", "ICD": icd });
            fs::write(vulkan.join(format!("nirscope-{number}.json")), manifest.to_string())?;
        }
        for (number, library) in driver.opencl.iter().enumerate() {
            fs::write(
                opencl.join(format!("nirscope-{number}.icd")),
                [library.as_os_str().as_bytes(), b"\n"].concat(),
            )?;
        }

        // Not VK_DRIVER_FILES: some applications that see it load the driver themselves, and so
        // bypass every layer.
        environment.set("VK_ADD_DRIVER_FILES", vulkan);
        environment.set("VK_LOADER_DRIVERS_SELECT", "nirscope-*");
        // CUDA's loader puts a file's name straight after this.
        environment.set("OCL_ICD_VENDORS", opencl.join(""));
        for overriding in [
            "VK_DRIVER_FILES",
            "VK_ICD_FILENAMES",
            "VK_LOADER_DRIVERS_DISABLE",
            "OCL_ICD_FILENAMES",
        ] {
            environment.unset(overriding);
        }
        if environment.get("RUSTICL_ENABLE").is_none() {
            environment.set("RUSTICL_ENABLE", "llvmpipe");
        }
        if let Some(target) = &driver.target {
            // By its name alone, since LD_PRELOAD takes a space for a separator.
            std::os::unix::fs::symlink(&target.shim, scratch.join("libnirscope_shim.so"))?;
            environment.prepend("LD_LIBRARY_PATH", scratch, ":");
            environment.prepend("LD_PRELOAD", "libnirscope_shim.so", ":");
            environment.set(&target.setting.0, &target.setting.1);
        }
        if !driver.opengl.is_empty() {
            let manifest = serde_json::json!({
                "file_format_version": "1.0.0", "ICD": { "library_path": EGL_VENDOR.0 }
            });
            fs::write(scratch.join("egl.json"), manifest.to_string())?;
            environment.set(EGL_MANIFESTS, scratch.join("egl.json"));
            environment.set("__GLX_VENDOR_LIBRARY_NAME", "mesa");
            for folder in
                BTreeSet::from_iter(driver.opengl.iter().filter_map(|library| library.parent()))
            {
                environment.prepend("LD_LIBRARY_PATH", folder, ":");
                environment.prepend("LIBGL_DRIVERS_PATH", folder, ":");
            }
        }
        Ok(environment)
    }

    /// For our own worker, which uses the loader whatever it sees: also binds loaders that are too
    /// old to select among drivers, and does not let the system's OpenGL stand in for a driver's.
    pub fn bind_old_loaders(&mut self) {
        if let Some(Some(manifests)) = self.0.get("VK_ADD_DRIVER_FILES").cloned() {
            self.set("VK_ICD_FILENAMES", manifests);
            self.0.entry(EGL_MANIFESTS.into()).or_insert(Some("/dev/null".into()));
        }
    }

    pub fn get(&self, name: &str) -> Option<OsString> {
        self.0
            .get(name)
            .cloned()
            .unwrap_or_else(|| std::env::var_os(name))
            .filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), Some(value.into()));
    }

    pub fn unset(&mut self, name: &str) {
        self.0.insert(name.into(), None);
    }

    /// Adds to the front of a list.
    pub fn prepend(&mut self, name: &str, entry: impl AsRef<OsStr>, separator: &str) {
        let mut list = entry.as_ref().to_owned();
        list.extend(self.get(name).into_iter().flat_map(|rest| [separator.into(), rest]));
        self.set(name, list);
    }

    /// Returns all the variables that a child would have.
    pub fn list_variables(&self) -> Vec<(OsString, OsString)> {
        let is_changed = |name: &OsStr| name.to_str().is_some_and(|name| self.0.contains_key(name));
        let inherited = std::env::vars_os().filter(|(name, _)| !is_changed(name));
        let changed = self.0.iter().filter_map(|(name, value)| Some((name.into(), value.clone()?)));
        inherited.chain(changed).collect()
    }

    pub fn apply(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
}

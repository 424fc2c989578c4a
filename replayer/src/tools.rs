//! Our own programs and libraries, and getting them into a child process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nirscope_hw::{Driver, Environment, ShaderCache};
use nirscope_opengl::{EGL_VENDOR, GLX_VENDOR};
use nirscope_wire::Depth;

pub struct Tools {
    /// A program, and the arguments that make it call [`crate::worker::serve`].
    pub worker: (PathBuf, Vec<OsString>),
    /// Holds the probe, the layers and the Vulkan layer's manifest.
    pub folder: PathBuf,
}

impl Tools {
    pub const PROBE: &str = "libnirscope_probe.so";
    pub const VULKAN_LAYER: &str = "libnirscope_vulkan_layer.so";
    pub const OPENCL_LAYER: &str = "libnirscope_opencl_layer.so";
    /// Under the names of the libraries that it stands in for.
    pub const OPENGL_LAYERS: [&str; 2] = ["egl/libEGL_mesa.so.0", "glx/libGLX_mesa.so.0"];
    pub const VULKAN_LAYER_NAME: &str = "VK_LAYER_NIRSCOPE_capture";

    pub(crate) fn worker(&self) -> Command {
        let mut command = Command::new(&self.worker.0);
        command.args(&self.worker.1);
        command
    }

    pub(crate) fn shader_cache(&self, driver: &Driver) -> ShaderCache {
        let mut list_devices = self.worker();
        list_devices.env(crate::worker::LIST_ONLY_VARIABLE, "1");
        ShaderCache::for_opencl(driver, list_devices)
    }

    pub(crate) fn add_probe(&self, environment: &mut Environment, socket: &str, depth: Depth) {
        // LD_PRELOAD takes a space for a separator, and LD_LIBRARY_PATH does not.
        if self.folder.as_os_str().as_bytes().contains(&b' ') {
            environment.prepend("LD_LIBRARY_PATH", &self.folder, ":");
            environment.prepend("LD_PRELOAD", Self::PROBE, ":");
        } else {
            environment.prepend("LD_PRELOAD", self.folder.join(Self::PROBE), ":");
        }
        environment.set(nirscope_wire::SOCKET_VARIABLE, socket);
        environment.set(Depth::VARIABLE, depth.name());
        // A release build has ACO's validators too, switched off.
        environment.prepend("ACO_DEBUG", "validateir,validatera", ",");
        // A compile must be on the thread that asked for it.
        environment.set("mesa_glthread", "false");
        // With any list at all, Mesa looks each pass up in it by name, and the probe sees the name.
        environment.prepend("NIR_SKIP", "nirscope", ",");
    }

    pub(crate) fn add_layers(
        &self,
        environment: &mut Environment,
        driver: &Driver,
        capture: &Path,
    ) {
        // The loader ignores the additional path when the whole one is given.
        let search = if environment.get("VK_LAYER_PATH").is_some() {
            "VK_LAYER_PATH"
        } else {
            "VK_ADD_LAYER_PATH"
        };
        environment.prepend(search, &self.folder, ":");
        environment.prepend("VK_INSTANCE_LAYERS", Self::VULKAN_LAYER_NAME, ":");
        environment.prepend("OPENCL_LAYERS", self.folder.join(Self::OPENCL_LAYER), ":");
        let system = driver.opengl.is_empty().then(Driver::system);
        for ((name, variable), ours) in
            [EGL_VENDOR, GLX_VENDOR].into_iter().zip(Self::OPENGL_LAYERS)
        {
            // Under another nirscope, what looks like Mesa's is that one's layer.
            let real = system.as_ref().unwrap_or(driver).opengl_library(name);
            if let Some(real) = real.map(Into::into).and_then(|real| {
                if driver.is_system { environment.get(variable).or(Some(real)) } else { Some(real) }
            }) {
                environment.set(variable, real);
                environment.prepend(
                    "LD_LIBRARY_PATH",
                    self.folder.join(ours).with_file_name(""),
                    ":",
                );
            }
        }
        environment.set(nirscope_recorder::CAPTURE_VARIABLE, capture);
    }
}

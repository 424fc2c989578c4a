//! What a build contains, and the options of `meson setup` that select it.

use std::path::Path;

use crate::{Build, Version};

#[derive(Clone, Debug, Default)]
pub struct Components {
    /// With llvmpipe and LLVM, which radv's disassembler also uses.
    pub lavapipe: bool,
    /// Rusticl.
    pub opencl: bool,
    /// OpenGL, with zink if lavapipe is built, and X11 window system integration for every API.
    pub opengl: bool,
    /// Hardware drivers, by their names in `-Dvulkan-drivers`. Their drm-shims are built too.
    pub vulkan_drivers: Vec<String>,
    /// The same for `-Dgallium-drivers`.
    pub gallium_drivers: Vec<String>,
}

impl Components {
    pub fn lavapipe() -> Self {
        Self { lavapipe: true, ..Self::default() }
    }

    pub(crate) fn count_hardware_drivers(&self) -> usize {
        self.vulkan_drivers.len() + self.gallium_drivers.len()
    }
}

impl Build {
    pub(crate) fn list_meson_options(&self, prefix: &Path, version: &Version) -> Vec<String> {
        let Components { lavapipe, opencl, opengl, .. } = self.components;
        let (mut vulkan, mut gallium) =
            (self.components.vulkan_drivers.clone(), self.components.gallium_drivers.clone());
        if lavapipe {
            vulkan.push("swrast".into());
            gallium.push(if version.at_least("24.2") { "llvmpipe" } else { "swrast" }.into());
            gallium.extend(opengl.then(|| "zink".into()));
        }
        let fixed = "-Dlibdir=lib -Dbuildtype=debug -Db_ndebug=false -Dgbm=disabled \
                     -Dgles1=disabled -Dvideo-codecs= --wrap-mode=nodownload";
        let window_system = match opengl {
            true if version.at_least("24.1") => {
                "-Dplatforms=x11 -Dglx=dri -Degl=enabled -Dglvnd=enabled"
            }
            true => "-Dplatforms=x11 -Dglx=dri -Degl=enabled -Dglvnd=true",
            false => "-Dplatforms= -Dglx=disabled -Degl=disabled -Dopengl=false -Dgles2=disabled",
        };
        let llvm = if lavapipe { "enabled" } else { "disabled" };
        let mut options =
            Vec::from_iter(format!("{fixed} {window_system}").split(' ').map(String::from));
        options.extend([
            // -O1 keeps most variables and every pass's frame, at a fraction of -O0's running time.
            format!("-Doptimization={}", if self.is_unoptimized { 0 } else { 1 }),
            format!("-Dprefix={}", prefix.display()),
            format!("-Dllvm={llvm}"),
            format!("-Dshared-llvm={llvm}"),
            format!("-Dvulkan-drivers={}", vulkan.join(",")),
            format!("-Dgallium-drivers={}", gallium.join(",")),
            format!("-Dgallium-rusticl={opencl}"),
        ]);
        options.extend(
            (self.components.count_hardware_drivers() > 0).then(|| "-Dtools=drm-shim".into()),
        );
        options.extend(self.meson_options.iter().cloned());
        options
    }
}

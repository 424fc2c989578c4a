//! What `--driver` can name.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nirscope_evidence::Level;
use nirscope_mesa::{Image, Nir};
use nirscope_opengl::{EGL_VENDOR, GLX_VENDOR};
use serde_json::Value;

use crate::{Target, library_copies};

const SYSTEM_VULKAN: &[&str] =
    &["/etc/vulkan/icd.d", "/usr/local/share/vulkan/icd.d", "/usr/share/vulkan/icd.d"];
const SYSTEM_OPENCL: &str = "/etc/OpenCL/vendors";
const LIBRARY_FOLDERS: &[&str] = &["lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];

#[derive(Clone, Debug, Default)]
pub struct Driver {
    /// What the user called it.
    pub name: String,
    /// The loaders choose, as they would without us.
    pub is_system: bool,
    /// Libraries.
    pub vulkan: Vec<PathBuf>,
    pub opencl: Vec<PathBuf>,
    /// Mesa's: the one with the compiler, and those that lead to it.
    pub opengl: Vec<PathBuf>,
    /// Those that stand in for a GPU.
    pub shims: Vec<PathBuf>,
    pub target: Option<Target>,
}

impl Driver {
    /// `system`, a name from [`Driver::built`], an install prefix, a meson build folder or an ICD
    /// file.
    pub fn find(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let built = crate::build::get_prefix(name).ok().filter(|prefix| prefix.is_dir());
        let mut driver = match built {
            _ if name == "system" => return Ok(Self::system()),
            Some(prefix) => Self::in_prefix(&prefix),
            None if path.join("meson-info").is_dir() => Self::in_build_folder(path)?,
            None if path.is_dir() => Self::in_prefix(&std::path::absolute(path)?),
            None if path.is_file() => Self::in_file(&std::path::absolute(path)?)?,
            None => bail!(
                "there is no driver {name}; `nirscope driver list` shows those that there are"
            ),
        };
        if driver.libraries().next().is_none() {
            bail!("{name} holds no Vulkan, OpenCL or OpenGL driver");
        }
        driver.name = name.into();
        Ok(driver)
    }

    pub fn system() -> Self {
        let found = |folders: &[&str], extension, read: fn(&Path) -> Result<PathBuf>| {
            let manifests = folders.iter().flat_map(|folder| files(Path::new(folder), extension));
            manifests
                .filter_map(|manifest| Some(within(Path::new("/usr"), read(&manifest).ok()?)))
                .collect()
        };
        let vulkan = found(SYSTEM_VULKAN, "json", vulkan_library);
        let opencl = found(&[SYSTEM_OPENCL], "icd", opencl_library);
        let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let standard = ["/usr/local", "/usr"]
            .into_iter()
            .flat_map(|prefix| library_folders(Path::new(prefix)));
        Self {
            name: "system".into(),
            is_system: true,
            shims: shims(library_folders(Path::new("/usr"))),
            target: None,
            vulkan,
            opencl,
            opengl: opengl(std::env::split_paths(&searched).chain(standard)),
        }
    }

    /// Those that `driver build` has finished.
    pub fn built() -> Vec<Self> {
        let folders = crate::build::get_driver_directory("")
            .map(|folder| files(&folder, ""))
            .unwrap_or_default();
        folders.iter().filter_map(|folder| Self::find(folder.file_name()?.to_str()?).ok()).collect()
    }

    /// From debuginfod, if the user has set that up. Of a system's many Vulkan drivers, only those
    /// that have a GPU here.
    pub fn fetch_debug_info(&self) {
        const KERNEL_DRIVERS: &[(&str, &str)] = &[
            ("amdgpu", "radeon"),
            ("i915", "intel"),
            ("xe", "intel"),
            ("msm", "freedreno"),
            ("nouveau", "nouveau"),
            ("virtio_gpu", "virtio"),
        ];
        let present = KERNEL_DRIVERS
            .iter()
            .filter(|(module, _)| Path::new("/sys/module").join(module).exists())
            .map(|(_, name)| *name);
        let usable = Vec::from_iter(present.chain(["lvp"]).map(|name| format!("libvulkan_{name}")));
        let is_usable = |library: &&PathBuf| {
            !self.is_system
                || !self.vulkan.contains(library)
                || usable.iter().any(|name| has_name(library, name))
        };
        for library in self.libraries().filter(is_usable) {
            _ = nirscope_mesa::fetch_debug_info(library);
        }
    }

    /// The level that a library's symbols promise.
    pub fn level(library: &Path) -> Level {
        Image::open(library)
            .ok()
            .filter(|image| cfg!(target_arch = "x86_64") && Nir::is_debuggable(image))
            .map_or(Level::Plain, Nir::level)
    }

    /// `loaded` is the library that a process was seen to use.
    pub fn ensure_is(&self, loaded: Option<&Path>) -> Result<()> {
        let is_own = |loaded: &Path| {
            self.libraries().any(|own| own.canonicalize().ok() == loaded.canonicalize().ok())
        };
        match loaded.filter(|&loaded| !self.is_system && !is_own(loaded)) {
            Some(other) => bail!(
                "the driver that loaded is {}, and not that of {}",
                other.display(),
                self.name
            ),
            None => Ok(()),
        }
    }

    /// Leaves out hardware drivers that can have no device, if lavapipe is there to be used. A
    /// debugger would spend seconds on the debug info of each.
    pub(crate) fn list_usable_vulkan(&self) -> impl Iterator<Item = &PathBuf> {
        const DRM_DRIVERS: [&str; 3] = ["libvulkan_radeon", "libvulkan_intel", "libvulkan_nouveau"];
        let is_emulated = std::env::var_os("RADV_FORCE_FAMILY").is_some()
            || std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("drm_shim"));
        let only_lavapipe_works = !is_emulated
            && !Path::new("/dev/dri").exists()
            && self.vulkan.iter().any(|library| has_name(library, "libvulkan_lvp"));
        self.vulkan.iter().filter(move |library| {
            !only_lavapipe_works || !DRM_DRIVERS.iter().any(|name| has_name(library, name))
        })
    }

    pub fn libraries(&self) -> impl Iterator<Item = &PathBuf> {
        self.vulkan.iter().chain(&self.opencl).chain(&self.opengl)
    }

    /// One of its OpenGL libraries, by the start of its name.
    pub fn opengl_library(&self, start: &str) -> Option<&PathBuf> {
        self.opengl.iter().find(|library| has_name(library, start))
    }

    pub fn gallium(&self) -> Option<&PathBuf> {
        self.opengl_library("libgallium").or(self.opengl_library("swrast_dri"))
    }

    pub fn rusticl(&self) -> Option<&PathBuf> {
        self.opencl.iter().find(|library| has_name(library, "libRusticlOpenCL"))
    }

    fn in_prefix(prefix: &Path) -> Self {
        let found = |folder, extension, read: fn(&Path) -> Result<PathBuf>| {
            let manifests = files(&prefix.join(folder), extension).into_iter();
            manifests.filter_map(|manifest| Some(within(prefix, read(&manifest).ok()?))).collect()
        };
        let vulkan = found("share/vulkan/icd.d", "json", vulkan_library);
        Self {
            vulkan,
            opencl: found("etc/OpenCL/vendors", "icd", opencl_library),
            opengl: opengl(library_folders(prefix)),
            shims: shims(library_folders(prefix)),
            ..Self::default()
        }
    }

    fn in_build_folder(folder: &Path) -> Result<Self> {
        let targets = read_json(&folder.join("meson-info/intro-targets.json"))?;
        let outputs = targets
            .as_array()
            .into_iter()
            .flatten()
            .filter(|target| target["type"] == "shared library");
        let built: Vec<PathBuf> =
            outputs.filter_map(|target| Some(target["filename"][0].as_str()?.into())).collect();
        let named = |start| {
            built
                .iter()
                .filter(|library| has_name(library, start) && library.is_file())
                .cloned()
                .collect()
        };
        Ok(Self {
            vulkan: named("libvulkan_"),
            opencl: named("libRusticlOpenCL"),
            shims: shims(built.iter().filter_map(|library| Some(library.parent()?.to_owned()))),
            opengl: opengl(built.iter().filter_map(|library| Some(library.parent()?.to_owned()))),
            ..Self::default()
        })
    }

    fn in_file(file: &Path) -> Result<Self> {
        let mut driver = Self::default();
        // The library may be named alone, and lie in the prefix that the manifest is in or wherever
        // the dynamic linker looks.
        let locate = |library| {
            let own = within(file.ancestors().nth(4).unwrap_or(file), library);
            let alone = own.to_str().filter(|name| !name.contains('/'));
            alone.and_then(|name| library_copies(name).into_iter().next()).unwrap_or(own)
        };
        match Image::open(file) {
            Ok(image) if image.exports("vk_icdGetInstanceProcAddr") => {
                driver.vulkan.push(file.into())
            }
            Ok(image) if image.exports("clGetExtensionFunctionAddress") => {
                driver.opencl.push(file.into())
            }
            Ok(_) => {}
            Err(_) if file.extension().is_some_and(|end| end == "icd") => {
                driver.opencl.push(locate(opencl_library(file)?))
            }
            Err(_) => driver.vulkan.push(
                vulkan_library(file)
                    .map(|named| if named.exists() { named } else { locate(named) })?,
            ),
        }
        Ok(driver)
    }
}

/// A prefix's own copy of a library. Its manifest may name only the file, or the place that the
/// prefix was in before it was moved.
fn within(prefix: &Path, library: PathBuf) -> PathBuf {
    let own = library_folders(prefix).filter_map(|folder| Some(folder.join(library.file_name()?)));
    own.into_iter().find(|own| own.is_file() && !library.starts_with(prefix)).unwrap_or(library)
}

fn library_folders(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    Vec::from_iter(LIBRARY_FOLDERS.iter().map(|folder| prefix.join(folder))).into_iter()
}

fn shims(folders: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    folders.flat_map(|folder| files(&folder, "_drm_shim.so")).collect()
}

/// The first of each, in these folders.
fn opengl(folders: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let folders = Vec::from_iter(folders.filter(|folder| folder.is_absolute()));
    let named =
        |name: &str| folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    let Some(egl) = named(EGL_VENDOR.0).or_else(|| named("libEGL.so.1")) else { return Vec::new() };
    // Its name holds the version.
    let gallium = || {
        folders
            .iter()
            .flat_map(|folder| files(folder, ".so"))
            .find(|library| has_name(library, "libgallium"))
    };
    [Some(egl), named(GLX_VENDOR.0), gallium().or_else(|| named("dri/swrast_dri.so"))]
        .into_iter()
        .flatten()
        .collect()
}

fn vulkan_library(manifest: &Path) -> Result<PathBuf> {
    let json = read_json(manifest)?;
    let library = json["ICD"]["library_path"]
        .as_str()
        .with_context(|| format!("{} is not an ICD file", manifest.display()))?;
    Ok(if library.contains('/') {
        manifest.with_file_name("").join(library)
    } else {
        library.into()
    })
}

fn opencl_library(manifest: &Path) -> Result<PathBuf> {
    Ok(fs::read_to_string(manifest)?.trim().into())
}

fn read_json(path: &Path) -> Result<Value> {
    let context = || format!("{} is not a driver's manifest", path.display());
    serde_json::from_slice(&fs::read(path).with_context(context)?).with_context(context)
}

pub(crate) fn has_name(library: &Path, start: &str) -> bool {
    library.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
}

/// A folder's entries whose names end in this, sorted.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> =
        entries.filter(|path| path.to_string_lossy().ends_with(ending)).collect();
    found.sort();
    found
}

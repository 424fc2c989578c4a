//! Notices that a driver has been loaded, and hooks as much of it as it allows.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::hash::BuildHasher;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use nirscope_evidence::Level;
use nirscope_mesa::{Image, Nir};
use nirscope_wire::{self as wire, Api, Depth, Event};

use crate::hooks::{self, Hook};
use crate::patch::{Library, Target};
use crate::x86_64::OwnMemory;
use crate::{signals, thread};

pub struct Driver {
    pub id: u64,
    pub nir: Nir,
    pub level: Level,
    pub bias: u64,
    pub depth: Depth,
}

/// Fixed in size, so that a signal handler can read it.
static DRIVER_CODE: [OnceLock<Range<u64>>; 64] = [const { OnceLock::new() }; 64];

/// The start of glibc's `link_map`.
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: *const c_void,
    next: *const LinkMap,
    previous: *const LinkMap,
}

pub fn is_driver_code(address: u64) -> bool {
    DRIVER_CODE.iter().filter_map(OnceLock::get).any(|code| code.contains(&address))
}

/// A function of the C library that we hide. This cannot use `dlsym`, which is one of them.
pub fn hidden_function(name: &CStr) -> *mut c_void {
    // SAFETY: both strings end in a null.
    unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.2.5".as_ptr()) }
}

/// Returns the real `dlsym`. It may run inside an allocator's set-up, so it allocates only for a
/// driver's entry point.
pub unsafe extern "C" fn before_lookup(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    static REAL: OnceLock<usize> = OnceLock::new();
    // SAFETY: `dlsym` takes a C string.
    let name = if name.is_null() { &[] } else { unsafe { CStr::from_ptr(name) }.to_bytes() };
    let api = match name {
        b"clGetExtensionFunctionAddress" | b"clIcdGetPlatformIDsKHR" => Some(Api::OpenCl),
        b"__egl_Main" | b"__glx_Main" | b"eglGetProcAddress" | b"glXGetProcAddressARB" => {
            Some(Api::OpenGl)
        }
        _ if name.starts_with(b"__driDriverGetExtensions") => Some(Api::OpenGl),
        _ => name.starts_with(b"vk_icd").then_some(Api::Vulkan),
    };
    if let Some(api) = api.filter(|_| handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT) {
        let mut map: *const LinkMap = std::ptr::null();
        // SAFETY: the handle is one from `dlopen`, whose map lives as long as the library.
        unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            let name = |map: &LinkMap| CStr::from_ptr(map.name);
            let driver = match api {
                // The library that is asked only leads to the one with the compiler.
                Api::OpenGl => {
                    let first =
                        std::iter::successors(map.as_ref(), |map| map.previous.as_ref()).last();
                    let is_gallium = |map: &&LinkMap| {
                        name(map).to_str().is_ok_and(|path| {
                            path.contains("/libgallium-") || path.ends_with("_dri.so")
                        })
                    };
                    std::iter::successors(first, |map| map.next.as_ref()).find(is_gallium)
                }
                Api::Vulkan | Api::OpenCl => map.as_ref(),
            };
            if let Some(map) = driver {
                attach(api, name(map), map.bias);
            }
        }
    }
    *REAL.get_or_init(|| hidden_function(c"dlsym") as usize) as *mut c_void
}

fn attach(api: Api, c_path: &CStr, bias: u64) {
    static SEEN: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    let path = Path::new(OsStr::from_bytes(c_path.to_bytes()));
    let is_loader = path.file_name().is_none_or(|name| name.as_bytes().starts_with(b"libOpenCL"));
    let Ok(mut seen) = SEEN.lock() else { return };
    if is_loader || seen.contains(&bias) || !crate::link::is_supervised() {
        return;
    }
    let (Ok(image), Ok(path)) = (Image::open(path), path.canonicalize()) else { return };
    // Loaders unload drivers and load them again, which would undo our patches.
    // SAFETY: with RTLD_NOLOAD this runs none of the library's code.
    unsafe {
        libc::dlopen(c_path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
    };
    signals::install();

    let library = Library { image, bias };
    if let Some(slot) = DRIVER_CODE.get(seen.len()) {
        slot.get_or_init(|| library.text());
    }
    seen.push(bias);

    let id = rustc_hash::FxBuildHasher.hash_one(&path);
    thread::with(|thread| {
        let (level, tables, problem) = match instrument(&library, id) {
            Ok((level, tables)) => (level, tables, None),
            Err(problem) => (Level::Plain, Vec::new(), Some(problem.to_string())),
        };
        let path = path.as_os_str().as_bytes();
        let driver =
            wire::Driver { id, api, path, level, problem: problem.as_deref(), tables: &tables };
        thread.is_applications = true;
        thread.link.ask(&Event::Driver(driver));
    });
}

/// The level reached, and the driver's tables if we can read its NIR.
fn instrument(library: &Library, id: u64) -> Result<(Level, Vec<u8>), Box<dyn std::error::Error>> {
    let assert = Target::Import {
        name: b"__assert_fail",
        address: hidden_function(c"__assert_fail") as u64,
    };
    let mut hooks = vec![(assert, Hook::Assertion)];
    let image = library.image;
    let nir = Nir::is_debuggable(image).then(|| Nir::load(image, library.bias, &OwnMemory));

    let reached = match nir.transpose() {
        Ok(Some(nir)) => {
            let (level, tables) = (Nir::level(image), nirscope_format::encode_tables(&nir.tables)?);
            let depth = match Depth::of_this_process() {
                // Without assertions there is no place at which the IR must be valid.
                Depth::Screened if level != Level::Asserts => Depth::Followed,
                depth => depth,
            };
            let driver: &'static Driver =
                Box::leak(Box::new(Driver { id, nir, level, bias: library.bias, depth }));
            let chosen = image.symbols().filter_map(|symbol| {
                Some((Target::Own(symbol.address), hooks::choose(symbol.name, driver)?))
            });
            hooks.extend(chosen);
            Ok((level, tables))
        }
        Ok(None) => Ok((Level::Plain, Vec::new())),
        Err(error) => Err(error.into()),
    };
    library.install(hooks).map_err(|error| format!("its code cannot be patched: {error}"))?;
    reached
}

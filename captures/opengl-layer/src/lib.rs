//! Records an OpenGL application's shaders and programs before Mesa sees them.
//!
//! OpenGL has no layers, but glvnd gets every function from a vendor library, however the
//! application looks it up. This stands in for Mesa's two, and passes everything on to them.
//!
//! Every `unsafe` block here rests on the same thing: the application and glvnd pass what the
//! specifications say that they must.

#![allow(clippy::undocumented_unsafe_blocks, non_snake_case)]

mod programs;

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use nirscope_opengl::{EGL_VENDOR, GLX_VENDOR, Gl};

type GetProcAddress = unsafe extern "C" fn(*const c_char) -> *const c_void;
type Main = unsafe extern "C" fn(u32, *const c_void, *mut c_void, *mut GetProcAddress) -> u32;

/// Each of the two files is a copy of this library, with its own.
static NEXT: OnceLock<(GetProcAddress, Option<Gl>)> = OnceLock::new();

macro_rules! vendor {
    ($main:ident, $real:ident, $slot:literal) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $main(
            version: u32,
            exports: *const c_void,
            vendor: *mut c_void,
            imports: *mut GetProcAddress,
        ) -> u32 {
            let start = || unsafe {
                let library =
                    Box::leak(Box::new(libloading::Library::new(std::env::var_os($real.1)?).ok()?));
                let result = library.get::<Main>(stringify!($main).as_bytes()).ok()?(
                    version, exports, vendor, imports,
                );
                if result != 0 {
                    let next = imports.add($slot).replace(get_proc_address);
                    NEXT.get_or_init(|| (next, Gl::load(|name| next(name.as_ptr()))));
                }
                Some(result)
            };
            start().unwrap_or(0)
        }
    };
}

// With the position of `getProcAddress` among the functions that each fills in.
vendor!(__egl_Main, EGL_VENDOR, 3);
vendor!(__glx_Main, GLX_VENDOR, 1);

unsafe extern "C" fn get_proc_address(name: *const c_char) -> *const c_void {
    let Some((next, table)) = NEXT.get() else { return std::ptr::null() };
    let ours = table
        .as_ref()
        .and_then(|_| programs::function(unsafe { CStr::from_ptr(name) }.to_str().ok()?));
    ours.unwrap_or_else(|| unsafe { next(name) })
}

/// Our functions are handed out only once it is there.
fn gl() -> &'static Gl {
    NEXT.get()
        .and_then(|(_, table)| table.as_ref())
        .expect("a function was called before it was looked up")
}

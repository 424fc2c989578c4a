//! As much of EGL as it takes to have a context and no window.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;
use nirscope_format::Profile;

pub type Handle = *mut c_void;

const PLATFORM_SURFACELESS: u32 = 0x31dd;
const OPENGL_ES_API: u32 = 0x30a0;
const OPENGL_API: u32 = 0x30a2;
const MAJOR_VERSION: i32 = 0x3098;
const MINOR_VERSION: i32 = 0x30fb;
const PROFILE_MASK: i32 = 0x30fd;
const NONE: i32 = 0x3038;

pub struct Egl {
    library: Library,
    display: Handle,
}

/// `None` if the library lacks the function.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $ty:ty),*) -> $result:ty) => {
        unsafe {
            $library
                .get::<unsafe extern "C" fn($($ty),*) -> $result>(stringify!($name).as_bytes())
                .ok()
                .map(|function| function($($argument),*))
        }
    };
}

impl Egl {
    pub fn load() -> Result<Self, String> {
        let library = unsafe { Library::new("libEGL.so.1") }
            .map_err(|_| "there is no EGL (Debian: libegl1)")?;
        let display = call!(
            library,
            eglGetPlatformDisplay(
                PLATFORM_SURFACELESS => u32, null_mut() => Handle, null() => *const isize
            ) -> Handle
        )
        .unwrap_or(null_mut());
        let egl = Self { library, display };
        egl.initialize().map(|()| egl)
    }

    pub fn initialize(&self) -> Result<(), String> {
        match call!(
            self.library,
            eglInitialize(
                self.display => Handle, null_mut() => *mut i32, null_mut() => *mut i32
            ) -> u32
        ) {
            Some(1) => Ok(()),
            _ => Err("the driver offers no OpenGL without a window".into()),
        }
    }

    /// Destroys every context.
    pub fn terminate(&self) {
        call!(self.library, eglReleaseThread() -> u32);
        call!(self.library, eglTerminate(self.display => Handle) -> u32);
    }

    pub fn function(&self, name: &CStr) -> *const c_void {
        call!(self.library, eglGetProcAddress(name.as_ptr() => *const c_char) -> *const c_void)
            .unwrap_or(null())
    }

    /// It is left current. Drivers give the newest version that can stand in for the one asked for.
    pub fn create(&self, profile: Profile) -> Option<Handle> {
        let attributes: &[i32] = match profile {
            Profile::Compatibility => &[NONE],
            Profile::Core => &[MAJOR_VERSION, 3, MINOR_VERSION, 2, PROFILE_MASK, 1, NONE],
            Profile::Es => &[MAJOR_VERSION, 2, NONE],
        };
        self.enter(profile, null_mut());
        let context = call!(
            self.library,
            eglCreateContext(
                self.display => Handle,
                null_mut() => Handle,
                null_mut() => Handle,
                attributes.as_ptr() => *const i32
            ) -> Handle
        );
        context
            .filter(|context| !context.is_null())
            .inspect(|&context| self.enter(profile, context))
    }

    pub fn enter(&self, profile: Profile, context: Handle) {
        call!(
            self.library,
            eglBindAPI(
                if profile == Profile::Es { OPENGL_ES_API } else { OPENGL_API } => u32
            ) -> u32
        );
        call!(
            self.library,
            eglMakeCurrent(
                self.display => Handle,
                null_mut() => Handle,
                null_mut() => Handle,
                context => Handle
            ) -> u32
        );
    }
}

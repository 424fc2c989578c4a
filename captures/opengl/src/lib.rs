//! The OpenGL calls and queries that the layer and `hw` share. Names and numbers are the
//! specification's.
//!
//! Every `unsafe fn` here needs a current context, and objects of that context.

#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, non_snake_case)]

use std::ffi::{CStr, CString, c_char, c_void};

use nirscope_format::{DriverInfo, Profile};

/// The files of Mesa's that the layer stands in for, with the variables that name the real ones.
pub const EGL_VENDOR: (&str, &str) = ("libEGL_mesa.so.0", "NIRSCOPE_EGL_VENDOR");
pub const GLX_VENDOR: (&str, &str) = ("libGLX_mesa.so.0", "NIRSCOPE_GLX_VENDOR");

pub const VERTEX_SHADER: u32 = 0x8b31;
pub const GEOMETRY_SHADER: u32 = 0x8dd9;
pub const TESS_EVALUATION_SHADER: u32 = 0x8e87;
pub const COMPUTE_SHADER: u32 = 0x91b9;
pub const PROGRAM_SEPARABLE: u32 = 0x8258;

const RENDERER: u32 = 0x1f01;
pub const VERSION: u32 = 0x1f02;
const COMPILE_STATUS: u32 = 0x8b81;
const LINK_STATUS: u32 = 0x8b82;
const INFO_LOG_LENGTH: u32 = 0x8b84;
const PROGRAM_ERROR_POSITION: u32 = 0x864b;
const PROGRAM_ERROR_STRING: u32 = 0x8874;

type Query = unsafe extern "C" fn(u32, u32, *mut i32);
type TextQuery = unsafe extern "C" fn(u32, i32, *mut i32, *mut c_char);

macro_rules! functions {
    ($($name:ident($($ty:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Gl {
            $(pub $name: unsafe extern "C" fn($($ty),*) $(-> $result)?,)*
        }

        impl Gl {
            /// Mesa and glvnd give a function for any name, whatever the context has.
            pub unsafe fn load(find: impl Fn(&CStr) -> *const c_void) -> Option<Self> {
                let find = |name: &str| {
                    let function = find(&CString::new(format!("gl{name}")).ok()?);
                    (!function.is_null()).then_some(function)
                };
                Some(Self {
                    $($name: unsafe { std::mem::transmute::<*const c_void, unsafe extern "C" fn($($ty),*) $(-> $result)?>(find(stringify!($name))?) },)*
                })
            }
        }
    };
}

functions! {
    AttachShader(u32, u32);
    BindAttribLocation(u32, u32, *const c_char);
    BindBuffer(u32, u32);
    BindFragDataLocation(u32, u32, *const c_char);
    BindFragDataLocationIndexed(u32, u32, u32, *const c_char);
    BindFramebuffer(u32, u32);
    BindProgramARB(u32, u32);
    BindRenderbuffer(u32, u32);
    BindVertexArray(u32);
    BufferData(u32, isize, *const c_void, u32);
    CompileShader(u32);
    CreateProgram() -> u32;
    CreateShader(u32) -> u32;
    CreateShaderProgramv(u32, i32, *const *const c_char) -> u32;
    DeleteProgram(u32);
    DeleteProgramsARB(i32, *const u32);
    DeleteShader(u32);
    Disable(u32);
    DispatchComputeIndirect(isize);
    DrawArrays(u32, i32, i32);
    Enable(u32);
    Finish();
    FramebufferRenderbuffer(u32, u32, u32, u32);
    GenBuffers(i32, *mut u32);
    DeleteBuffers(i32, *const u32);
    GenFramebuffers(i32, *mut u32);
    GenRenderbuffers(i32, *mut u32);
    GenVertexArrays(i32, *mut u32);
    GetActiveUniform(u32, u32, i32, *mut i32, *mut i32, *mut u32, *mut c_char);
    GetAttachedShaders(u32, i32, *mut i32, *mut u32);
    GetError() -> u32;
    GetIntegerv(u32, *mut i32);
    GetProgramInfoLog(u32, i32, *mut i32, *mut c_char);
    GetProgramiv(u32, u32, *mut i32);
    GetShaderInfoLog(u32, i32, *mut i32, *mut c_char);
    GetShaderSource(u32, i32, *mut i32, *mut c_char);
    GetShaderiv(u32, u32, *mut i32);
    GetString(u32) -> *const c_char;
    GetStringi(u32, u32) -> *const c_char;
    GetUniformLocation(u32, *const c_char) -> i32;
    IsProgram(u32) -> u8;
    IsShader(u32) -> u8;
    LinkProgram(u32);
    ProgramParameteri(u32, u32, i32);
    ProgramStringARB(u32, u32, i32, *const c_void);
    RenderbufferStorage(u32, u32, i32, i32);
    ShaderSource(u32, i32, *const *const c_char, *const i32);
    TransformFeedbackVaryings(u32, i32, *const *const c_char, u32);
    Uniform1iv(i32, i32, *const i32);
    UseProgram(u32);
    Viewport(i32, i32, i32, i32);
}

/// None of these can set an error that the application would see.
impl Gl {
    /// From `4.5 (Core Profile) Mesa 25.0.7` or `OpenGL ES 3.2 Mesa 25.0.7`.
    pub unsafe fn describe(&self) -> (DriverInfo, Profile) {
        let (renderer, version) =
            unsafe { (text((self.GetString)(RENDERER)), text((self.GetString)(VERSION))) };
        let profile = match () {
            () if version.starts_with("OpenGL ES") => Profile::Es,
            () if version.contains("Core Profile") => Profile::Core,
            () => Profile::Compatibility,
        };
        (DriverInfo::new(&renderer, version.rsplit("Mesa ").next().unwrap_or_default()), profile)
    }

    /// The error is the log.
    pub unsafe fn compiled(&self, shader: u32) -> Result<(), String> {
        unsafe { status(self.GetShaderiv, self.GetShaderInfoLog, shader, COMPILE_STATUS) }
    }

    pub unsafe fn linked(&self, program: u32) -> Result<(), String> {
        unsafe { status(self.GetProgramiv, self.GetProgramInfoLog, program, LINK_STATUS) }
    }

    /// Of the latest assembly program.
    pub unsafe fn assembled(&self) -> Result<(), String> {
        let mut position = -1;
        unsafe { (self.GetIntegerv)(PROGRAM_ERROR_POSITION, &mut position) };
        if position < 0 {
            Ok(())
        } else {
            Err(unsafe { text((self.GetString)(PROGRAM_ERROR_STRING)) })
        }
    }
}

pub unsafe fn number(query: Query, object: u32, name: u32) -> i32 {
    let mut value = 0;
    unsafe { query(object, name, &mut value) };
    value
}

/// `size` counts the null at its end.
pub unsafe fn bytes(query: TextQuery, object: u32, size: i32) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![0; size.max(1) as usize], 0);
    unsafe { query(object, bytes.len() as i32, &mut length, bytes.as_mut_ptr().cast()) };
    bytes.truncate(length as usize);
    bytes
}

/// Empty for null.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
    }
}

unsafe fn status(query: Query, log: TextQuery, object: u32, name: u32) -> Result<(), String> {
    match unsafe { number(query, object, name) } {
        0 => Err(String::from_utf8_lossy(&unsafe {
            bytes(log, object, number(query, object, INFO_LOG_LENGTH))
        })
        .into()),
        _ => Ok(()),
    }
}

//! The calls that compile and link, and those that set what no query returns before a link.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;

use nirscope_format::{Blob, Compile, Glsl, Placement};
use nirscope_opengl::{PROGRAM_SEPARABLE, bytes, number, text};
use nirscope_recorder::{self as recorder, locked};

use crate::gl;

const SHADER_TYPE: u32 = 0x8b4f;
const ATTACHED_SHADERS: u32 = 0x8b85;
const SHADER_SOURCE_LENGTH: u32 = 0x8b88;

/// By program.
static SETTINGS: Mutex<BTreeMap<u32, Glsl>> = Mutex::new(BTreeMap::new());

pub fn function(name: &str) -> Option<*const c_void> {
    let name = name.strip_prefix("gl")?;
    Some(match name.strip_suffix("ARB").or(name.strip_suffix("EXT")).unwrap_or(name) {
        "CompileShader" => compile as _,
        "LinkProgram" => link as _,
        "CreateShaderProgramv" => compile_and_link as _,
        "ProgramString" => assemble as _,
        "CreateProgram" | "CreateProgramObject" => create_program as _,
        "BindAttribLocation" => bind_attribute as _,
        "BindFragDataLocation" => bind_output as _,
        "BindFragDataLocationIndexed" => bind_indexed_output as _,
        "TransformFeedbackVaryings" => set_feedback as _,
        "ProgramParameteri" => set_parameter as _,
        _ => return None,
    })
}

unsafe extern "C" fn compile(shader: u32) {
    unsafe {
        if (gl().IsShader)(shader) == 0 {
            return (gl().CompileShader)(shader);
        }
        recorded(
            || Glsl { shaders: vec![source(shader)], ..Glsl::default() },
            || {
                (gl().CompileShader)(shader);
                gl().compiled(shader)
            },
        )
    }
}

unsafe extern "C" fn link(program: u32) {
    unsafe {
        if (gl().IsProgram)(program) == 0 {
            return (gl().LinkProgram)(program);
        }
        let describe = || {
            let mut shaders =
                vec![0; number(gl().GetProgramiv, program, ATTACHED_SHADERS) as usize];
            (gl().GetAttachedShaders)(
                program,
                shaders.len() as i32,
                std::ptr::null_mut(),
                shaders.as_mut_ptr(),
            );
            let settings = locked(&SETTINGS).get(&program).cloned().unwrap_or_default();
            Glsl {
                shaders: shaders.into_iter().map(|shader| source(shader)).collect(),
                links: true,
                ..settings
            }
        };
        recorded(describe, || {
            (gl().LinkProgram)(program);
            gl().linked(program)
        })
    }
}

unsafe extern "C" fn compile_and_link(
    stage: u32,
    count: i32,
    strings: *const *const c_char,
) -> u32 {
    let mut program = 0;
    unsafe {
        let source = || {
            Blob::new(Vec::from_iter(
                (0..count.max(0) as usize)
                    .flat_map(|at| CStr::from_ptr(*strings.add(at)).to_bytes())
                    .copied(),
            ))
        };
        recorded(
            || Glsl {
                shaders: vec![(stage, source())],
                links: true,
                is_separable: true,
                ..Glsl::default()
            },
            || {
                program = (gl().CreateShaderProgramv)(stage, count, strings);
                if program == 0 { Err(String::new()) } else { gl().linked(program) }
            },
        );
    }
    program
}

unsafe extern "C" fn assemble(target: u32, format: u32, length: i32, string: *const c_void) {
    unsafe {
        let source = || {
            Blob::new(if string.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(string.cast::<u8>(), length.max(0) as usize)
            })
        };
        recorded(
            || Glsl { shaders: vec![(target, source())], ..Glsl::default() },
            || {
                (gl().ProgramStringARB)(target, format, length, string);
                gl().assembled()
            },
        )
    }
}

unsafe extern "C" fn create_program() -> u32 {
    let program = unsafe { (gl().CreateProgram)() };
    locked(&SETTINGS).remove(&program);
    program
}

unsafe extern "C" fn bind_attribute(program: u32, location: u32, name: *const c_char) {
    set(program, |own| {
        place(&mut own.attributes, Placement { name: unsafe { text(name) }, location, index: 0 })
    });
    unsafe { (gl().BindAttribLocation)(program, location, name) }
}

unsafe extern "C" fn bind_output(program: u32, location: u32, name: *const c_char) {
    set(program, |own| {
        place(&mut own.outputs, Placement { name: unsafe { text(name) }, location, index: 0 })
    });
    unsafe { (gl().BindFragDataLocation)(program, location, name) }
}

unsafe extern "C" fn bind_indexed_output(
    program: u32,
    location: u32,
    index: u32,
    name: *const c_char,
) {
    set(program, |own| {
        place(&mut own.outputs, Placement { name: unsafe { text(name) }, location, index })
    });
    unsafe { (gl().BindFragDataLocationIndexed)(program, location, index, name) }
}

unsafe extern "C" fn set_feedback(
    program: u32,
    count: i32,
    names: *const *const c_char,
    mode: u32,
) {
    set(program, |own| {
        (own.feedback, own.feedback_mode) =
            ((0..count.max(0) as usize).map(|at| unsafe { text(*names.add(at)) }).collect(), mode)
    });
    unsafe { (gl().TransformFeedbackVaryings)(program, count, names, mode) }
}

unsafe extern "C" fn set_parameter(program: u32, name: u32, value: i32) {
    if name == PROGRAM_SEPARABLE {
        set(program, |own| own.is_separable = value != 0);
    }
    unsafe { (gl().ProgramParameteri)(program, name, value) }
}

fn set(program: u32, change: impl FnOnce(&mut Glsl)) {
    recorder::guarded(|| change(locked(&SETTINGS).entry(program).or_default()));
}

fn place(all: &mut Vec<Placement>, new: Placement) {
    all.retain(|old| old.name != new.name);
    all.push(new);
}

unsafe fn source(shader: u32) -> (u32, Blob) {
    let [stage, size] = [SHADER_TYPE, SHADER_SOURCE_LENGTH]
        .map(|name| unsafe { number(gl().GetShaderiv, shader, name) });
    (stage as u32, Blob::new(unsafe { bytes(gl().GetShaderSource, shader, size) }))
}

/// Records a compile, makes the call, and records what came of it.
unsafe fn recorded(describe: impl FnOnce() -> Glsl, call: impl FnOnce() -> Result<(), String>) {
    let key = recorder::record(|| {
        let (driver, profile) = unsafe { gl().describe() };
        let executable = recorder::get_executable_name();
        Compile::Glsl(Glsl { driver, profile, executable, ..describe() })
    });
    let result = recorder::compiling(key, call);
    if let Some(key) = key {
        recorder::record_outcome(
            key,
            -i32::from(result.is_err()),
            result.clone().err().unwrap_or_default(),
        );
    }
}

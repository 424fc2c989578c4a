//! Has the driver finish compiling a program, with a draw that runs nothing or a dispatch of no
//! workgroups.

use std::ops::RangeInclusive;

use nirscope_format::{DriverInfo, Glsl, Profile};
use nirscope_opengl::{
    COMPUTE_SHADER, GEOMETRY_SHADER, Gl, TESS_EVALUATION_SHADER, VERTEX_SHADER, number,
};

use super::is_assembly;
use crate::Progress;

const POINTS: u32 = 0;
const TRIANGLES: u32 = 4;
const PATCHES: u32 = 14;
const GEOMETRY_INPUT_TYPE: u32 = 0x8917;
const ACTIVE_UNIFORMS: u32 = 0x8b86;
const FRAMEBUFFER: u32 = 0x8d40;
const RENDERBUFFER: u32 = 0x8d41;
const COLOR_ATTACHMENT0: u32 = 0x8ce0;
const RGBA8: u32 = 0x8058;
const DISPATCH_INDIRECT_BUFFER: u32 = 0x90ee;
const STATIC_DRAW: u32 = 0x88e4;

const SAMPLER_TYPES: [RangeInclusive<u32>; 7] = [
    0x8b5d..=0x8b64,
    0x8d66..=0x8d66,
    0x8dc0..=0x8dc5,
    0x8dc9..=0x8dcf,
    0x8dd1..=0x8dd8,
    0x900c..=0x900f,
    0x9108..=0x910d,
];

/// Gives a new context a texel to draw into.
pub unsafe fn prepare(gl: &Gl) {
    let new = |generate: unsafe extern "C" fn(i32, *mut u32)| {
        let mut name = 0;
        unsafe { generate(1, &mut name) };
        name
    };
    unsafe {
        let colour = new(gl.GenRenderbuffers);
        (gl.BindRenderbuffer)(RENDERBUFFER, colour);
        (gl.RenderbufferStorage)(RENDERBUFFER, RGBA8, 1, 1);
        (gl.BindFramebuffer)(FRAMEBUFFER, new(gl.GenFramebuffers));
        (gl.FramebufferRenderbuffer)(FRAMEBUFFER, COLOR_ATTACHMENT0, RENDERBUFFER, colour);
        (gl.Viewport)(0, 0, 1, 1);
        (gl.BindVertexArray)(new(gl.GenVertexArrays));
    }
}

/// The error is why the back end has not run.
pub unsafe fn nothing(
    gl: &Gl,
    recorded: &Glsl,
    program: u32,
    driver: &DriverInfo,
    executes: bool,
    progress: &mut impl Progress,
) -> Result<(), String> {
    let has = |wanted: u32| recorded.shaders.iter().any(|(stage, _)| *stage == wanted);
    let cannot =
        |why: &str| Err(format!("OpenGL drivers finish a compile at the first draw, and {why}"));
    let primitive = match () {
        () if has(TESS_EVALUATION_SHADER) => PATCHES,
        () if has(GEOMETRY_SHADER) => unsafe {
            number(gl.GetProgramiv, program, GEOMETRY_INPUT_TYPE) as u32
        },
        () => TRIANGLES,
    };
    if !has(VERTEX_SHADER) && !has(COMPUTE_SHADER) && recorded.profile != Profile::Compatibility {
        return cannot("it has no vertex shader to draw with");
    }
    // Other drivers drop a draw of one vertex before they compile. On a GPU, a whole primitive
    // could stray or spin, and disturb the whole machine.
    if executes && !driver.device.contains("llvmpipe") {
        return cannot("that would run its shaders");
    }
    // One vertex is a whole point.
    if executes && primitive == POINTS {
        progress.improvising();
    }
    let target =
        recorded.shaders.first().map(|&(target, _)| target).filter(|_| is_assembly(recorded));
    let error = progress.compiling(|| unsafe {
        (gl.GetError)();
        match target {
            Some(target) => (gl.Enable)(target),
            None => use_program(gl, program),
        }
        if has(COMPUTE_SHADER) {
            dispatch_nothing(gl)
        } else {
            (gl.DrawArrays)(primitive, 0, if executes { 1 } else { 6 })
        }
        (gl.Finish)();
        if let Some(target) = target {
            (gl.Disable)(target);
        }
        (gl.UseProgram)(0);
        (gl.GetError)()
    });
    if error == 0 { Ok(()) } else { cannot(&format!("ours got error {error:#x}")) }
}

/// Mesa drops a direct dispatch of no workgroups before it compiles.
unsafe fn dispatch_nothing(gl: &Gl) {
    let mut counts = 0;
    unsafe {
        (gl.GenBuffers)(1, &mut counts);
        (gl.BindBuffer)(DISPATCH_INDIRECT_BUFFER, counts);
        (gl.BufferData)(DISPATCH_INDIRECT_BUFFER, 12, [0u32; 3].as_ptr().cast(), STATIC_DRAW);
        (gl.DispatchComputeIndirect)(0);
        (gl.DeleteBuffers)(1, &counts);
    }
}

/// Samplers of different types must not share a unit, as they do at first.
unsafe fn use_program(gl: &Gl, program: u32) {
    let mut types = Vec::new();
    unsafe {
        (gl.UseProgram)(program);
        for uniform in 0..number(gl.GetProgramiv, program, ACTIVE_UNIFORMS) as u32 {
            let (mut count, mut ty, mut name) = (0, 0, [0; 1024]);
            (gl.GetActiveUniform)(
                program,
                uniform,
                name.len() as i32,
                std::ptr::null_mut(),
                &mut count,
                &mut ty,
                name.as_mut_ptr(),
            );
            if SAMPLER_TYPES.iter().any(|range| range.contains(&ty)) {
                types.extend(Some(ty).filter(|ty| !types.contains(ty)));
                let unit = types.iter().position(|&own| own == ty).unwrap_or(0) as i32;
                (gl.Uniform1iv)(
                    (gl.GetUniformLocation)(program, name.as_ptr()),
                    count,
                    vec![unit; count as usize].as_ptr(),
                );
            }
        }
    }
}

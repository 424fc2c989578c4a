//! Compiles and links GLSL, in a context with no window.
//!
//! Every `unsafe` block is a call with the context current, and with objects and buffers of our
//! own.

#![allow(clippy::undocumented_unsafe_blocks)]

mod draw;
mod egl;

use std::collections::HashMap;
use std::ffi::CString;

use nirscope_format::{DriverInfo, Glsl, Need, Profile};
use nirscope_opengl::{Gl, PROGRAM_SEPARABLE, VERSION, text};

use crate::{Compiled, Job, Progress, driconf};
use egl::Egl;

const EXTENSIONS: u32 = 0x1f03;
const NUM_EXTENSIONS: u32 = 0x821d;
const SHADING_LANGUAGE_VERSION: u32 = 0x8b8c;
const PROGRAM_FORMAT_ASCII: u32 = 0x8875;

pub struct OpenGl {
    egl: Egl,
    gl: Gl,
    contexts: HashMap<Profile, egl::Handle>,
    /// The application whose driconf the display was initialized with. Empty for a shader test.
    executable: String,
}

impl OpenGl {
    pub fn load(executable: &str, progress: &mut impl Progress) -> Result<Self, String> {
        progress.preparing();
        configure_driver(executable);
        let egl = Egl::load()?;
        let gl = unsafe { Gl::load(|name| egl.function(name)) }
            .ok_or("the driver lacks OpenGL's functions")?;
        Ok(Self { egl, gl, contexts: HashMap::new(), executable: executable.into() })
    }

    /// Makes a context of the newest version current.
    pub fn enter(
        &mut self,
        recorded: &Glsl,
        progress: &mut impl Progress,
    ) -> Result<DriverInfo, String> {
        progress.preparing();
        // A driver reads its options when the display is initialized.
        if self.executable != recorded.executable {
            self.contexts.clear();
            self.egl.terminate();
            configure_driver(&recorded.executable);
            self.egl.initialize()?;
            self.executable.clone_from(&recorded.executable);
        }
        let profile = recorded.profile;
        match self.contexts.get(&profile) {
            Some(&context) => self.egl.enter(profile, context),
            None => {
                self.contexts.insert(
                    profile,
                    self.egl.create(profile).ok_or_else(|| {
                        format!("the driver gives no context of the profile {profile:?}")
                    })?,
                );
                unsafe { draw::prepare(&self.gl) };
            }
        }
        let driver = unsafe { self.gl.describe() }.0;
        progress.driver(&driver);
        Ok(driver)
    }

    /// The error is why it was not tried.
    pub fn compile(
        &mut self,
        recorded: &Glsl,
        job: &Job,
        progress: &mut impl Progress,
    ) -> Result<Compiled, String> {
        let (driver, gl) = (self.enter(recorded, progress)?, &self.gl);
        if let Some(need) = job.needs.iter().find_map(|need| self.unmet(need)) {
            return Err(format!("it needs {need}, which {} does not offer", driver.name));
        }
        let program = unsafe { (gl.CreateProgram)() };
        let compiled = match progress.compiling(|| unsafe { self.build(recorded, program) }) {
            Ok(()) if !recorded.links && !is_assembly(recorded) => Ok(Compiled::accepted(None)),
            Ok(()) if !job.reach_backend => Ok(Compiled::accepted(Some(
                "OpenGL drivers finish a compile at the first draw, and there was none".into(),
            ))),
            Ok(()) => Ok(Compiled::accepted(
                unsafe { draw::nothing(gl, recorded, program, &driver, job.executes, progress) }
                    .err(),
            )),
            Err((call, log)) => match excuse(job.needs, &log) {
                Some(why) => Err(why),
                None => Ok(Compiled::Refused { call: call.into(), error: "GL_FALSE".into(), log }),
            },
        };
        unsafe {
            (gl.DeleteProgram)(program);
            // Assembly programs are numbered apart, so the number has served for one of those too.
            if is_assembly(recorded) {
                (gl.DeleteProgramsARB)(1, &program);
            }
        }
        compiled
    }

    /// The error is the call that failed, and its log.
    unsafe fn build(&self, recorded: &Glsl, program: u32) -> Result<(), (&'static str, String)> {
        let gl = &self.gl;
        let name = |name: &String| CString::new(name.as_str()).unwrap_or_default();
        unsafe {
            for (position, (stage, source)) in recorded.shaders.iter().enumerate() {
                let (start, length) = (source.bytes().as_ptr(), source.bytes().len() as i32);
                if is_assembly(recorded) {
                    (gl.BindProgramARB)(*stage, program);
                    (gl.ProgramStringARB)(*stage, PROGRAM_FORMAT_ASCII, length, start.cast());
                    return gl.assembled().map_err(|log| ("glProgramStringARB", log));
                }
                let shader = (gl.CreateShader)(*stage);
                (gl.ShaderSource)(shader, 1, &start.cast(), &length);
                (gl.CompileShader)(shader);
                let compiled = gl.compiled(shader);
                (gl.AttachShader)(program, shader);
                (gl.DeleteShader)(shader);
                // Mesa begins each line with the number of the string, which is always zero.
                let numbered = |log: String| {
                    String::from_iter(log.lines().map(|line| {
                        line.strip_prefix("0:")
                            .map_or(format!("{line}\n"), |rest| format!("{position}:{rest}\n"))
                    }))
                };
                compiled.map_err(|log| ("glCompileShader", numbered(log)))?;
            }
            if !recorded.links {
                return Ok(());
            }
            for own in &recorded.attributes {
                (gl.BindAttribLocation)(program, own.location, name(&own.name).as_ptr());
            }
            for own in &recorded.outputs {
                (gl.BindFragDataLocationIndexed)(
                    program,
                    own.location,
                    own.index,
                    name(&own.name).as_ptr(),
                );
            }
            if !recorded.feedback.is_empty() {
                let names = Vec::from_iter(recorded.feedback.iter().map(name));
                (gl.TransformFeedbackVaryings)(
                    program,
                    names.len() as i32,
                    Vec::from_iter(names.iter().map(|own| own.as_ptr())).as_ptr(),
                    recorded.feedback_mode,
                );
            }
            if recorded.is_separable {
                (gl.ProgramParameteri)(program, PROGRAM_SEPARABLE, 1);
            }
            (gl.LinkProgram)(program);
            gl.linked(program).map_err(|log| ("glLinkProgram", log))
        }
    }

    fn unmet(&self, need: &Need) -> Option<String> {
        let has = |name: &String| unsafe {
            let mut count = 0;
            (self.gl.GetIntegerv)(NUM_EXTENSIONS, &mut count);
            (0..count as u32).any(|at| text((self.gl.GetStringi)(EXTENSIONS, at)) == *name)
        };
        let older = |name, what: &str, least: u32| {
            let version = unsafe { text((self.gl.GetString)(name)) }
                .split(' ')
                .find_map(|word| word.get(..3)?.parse::<f32>().ok());
            ((version.unwrap_or(0.0) * 100.0).round() < least as f32)
                .then(|| format!("{what} {}.{}", least / 100, least % 100 / 10))
        };
        match need {
            Need::Named(name) => (!has(name)).then(|| name.clone()),
            Need::Without(name) => has(name).then(|| format!("a context without {name}")),
            Need::OpenGl(least) => older(VERSION, "OpenGL", *least),
            Need::Glsl(least) => older(SHADING_LANGUAGE_VERSION, "GLSL", *least),
            Need::Images | Need::OpenClC(_) | Need::Device(_) | Need::Other(_) => None,
        }
    }
}

fn configure_driver(executable: &str) {
    driconf::set_executable(executable);
    driconf::set_shader_db_options(executable.is_empty());
}

fn is_assembly(recorded: &Glsl) -> bool {
    recorded.shaders.first().is_some_and(|&(stage, _)| Glsl::is_assembly(stage))
}

/// Why a refusal says nothing of the shader, if it does not.
fn excuse(needs: &[Need], log: &str) -> Option<String> {
    let lacking = log.lines().find(|line| {
        line.contains("error:")
            && (line.contains("is not supported. Supported versions")
                || line.contains("' unsupported in"))
    });
    let untested =
        needs.iter().find_map(|need| if let Need::Other(what) = need { Some(what) } else { None });
    lacking.map(|line| format!("this driver lacks what it uses: {line}")).or(untested
        .map(|what| format!("it does not build, and needs {what}, which we do not test for")))
}

//! Builds, compiles or links a recorded program.

use std::ffi::CString;
use std::path::{Component, Path};
use std::ptr::{null, null_mut};
use std::{fs, io};

use nirscope_format::{Program, ProgramKind};
use nirscope_opencl::call;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

pub struct Builder<'a> {
    pub table: &'a cl_icd_dispatch,
    pub context: cl_context,
    pub device: cl_device_id,
    /// Whether to ask for the names of kernels' parameters.
    pub asks: bool,
    pub scratch: &'a Path,
}

/// The last call made, its result, and the program that has its log.
type Built = (&'static str, cl_int, cl_program);

pub fn unsupported(program: &Program) -> Option<String> {
    // We write them as files, and so do some drivers.
    let strays = |name: &str| {
        name.is_empty()
            || name.contains('\0')
            || Path::new(name)
                .components()
                .any(|part| !matches!(part, Component::Normal(_) | Component::CurDir))
    };
    Some(match program.kind {
        ProgramKind::Binary => "it came from a binary that we did not see built; clear the \
                                application's own cache and record again"
            .into(),
        ProgramKind::Link if program.inputs.is_empty() => "it links nothing".into(),
        ProgramKind::Source | ProgramKind::Il | ProgramKind::Object
            if program.code.bytes().is_empty() =>
        {
            "it has no code".into()
        }
        _ if program.options.contains('\0') => "its build options hold a null".into(),
        _ => match program.headers.iter().find(|(name, _)| strays(name)) {
            Some((name, _)) => format!("the name of its header {name} leads out of the folder"),
            None => return unsafe_option(&program.options),
        },
    })
}

/// Options come from the capture, and clang has some that load libraries or write files.
fn unsafe_option(options: &str) -> Option<String> {
    const HARMLESS: &[&str] = &["-D", "-U", "-I", "-cl-", "-W", "-O", "-std=", "-x", "-spir-std="];
    let is_harmless = |word: &str| {
        let passes_on = ["-Wp,", "-Wl,", "-Wa,"].iter().any(|start| word.starts_with(start));
        let is_option = word.starts_with(['-', '@'])
            && !word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
        !passes_on
            && (!is_option
                || matches!(word, "-w" | "-g" | "-create-library" | "-enable-link-options")
                || HARMLESS.iter().any(|start| word.starts_with(start)))
    };
    let plain = options.replace(['"', '\'', '\\'], "");
    let word = plain.split_whitespace().find(|word| !is_harmless(word))?;
    Some(format!(
        "its build option {word} is not one of OpenCL's, and could make the compiler do anything"
    ))
}

impl Builder<'_> {
    pub fn build(&self, recorded: &Program) -> io::Result<Built> {
        let (table, device) = (self.table, &self.device);
        let options = CString::new(self.options(recorded)?)?;
        let (mut result, mut parts) = (CL_INVALID_OPERATION, Vec::new());
        let release = |parts: &[cl_program]| {
            parts.iter().for_each(|&part| _ = call!(table, clReleaseProgram(part)))
        };
        if recorded.kind == ProgramKind::Link {
            for input in &recorded.inputs {
                match self.build(input)? {
                    (_, CL_SUCCESS, part) => parts.push(part),
                    failed => {
                        release(&parts);
                        return Ok(failed);
                    }
                }
            }
            let program = call!(
                table,
                clLinkProgram(
                    self.context,
                    1,
                    device,
                    options.as_ptr(),
                    parts.len() as u32,
                    parts.as_ptr(),
                    None,
                    null_mut(),
                    &mut result
                ),
                null_mut()
            );
            release(&parts);
            return Ok(("clLinkProgram", result, program));
        }

        let created = self.create(recorded.code.bytes(), recorded.is_il());
        let (_, CL_SUCCESS, program) = created else { return Ok(created) };
        for constant in &recorded.constants {
            result = call!(
                table,
                clSetProgramSpecializationConstant(
                    program,
                    constant.id,
                    constant.value.len(),
                    constant.value.as_ptr().cast()
                )
            );
            if result != CL_SUCCESS {
                return Ok(("clSetProgramSpecializationConstant", result, program));
            }
        }
        if recorded.kind != ProgramKind::Object {
            return Ok((
                "clBuildProgram",
                call!(
                    table,
                    clBuildProgram(program, 1, device, options.as_ptr(), None, null_mut())
                ),
                program,
            ));
        }
        // A length of zero would mean that the text ends in a null.
        parts.extend(
            recorded
                .headers
                .iter()
                .map(|(_, code)| self.create(&[code.bytes(), b"\n"].concat(), false).2),
        );
        let names = recorded
            .headers
            .iter()
            .map(|(name, _)| CString::new(name.as_str()))
            .collect::<Result<Vec<_>, _>>()?;
        let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let (headers, names) = if parts.is_empty() {
            (null(), null_mut())
        } else {
            (parts.as_ptr(), pointers.as_mut_ptr())
        };
        result = call!(
            table,
            clCompileProgram(
                program,
                1,
                device,
                options.as_ptr(),
                parts.len() as u32,
                headers,
                names,
                None,
                null_mut()
            )
        );
        release(&parts);
        Ok(("clCompileProgram", result, program))
    }

    fn create(&self, code: &[u8], is_il: bool) -> Built {
        let mut result = CL_INVALID_OPERATION;
        let (call, program) = match is_il {
            true => (
                "clCreateProgramWithIL",
                call!(
                    self.table,
                    clCreateProgramWithIL(
                        self.context,
                        code.as_ptr().cast(),
                        code.len(),
                        &mut result
                    ),
                    null_mut()
                ),
            ),
            false => (
                "clCreateProgramWithSource",
                call!(
                    self.table,
                    clCreateProgramWithSource(
                        self.context,
                        1,
                        &mut code.as_ptr().cast(),
                        &code.len(),
                        &mut result
                    ),
                    null_mut()
                ),
            ),
        };
        (call, result, program)
    }

    /// A build takes headers only from files. Ours come before any that this machine has.
    fn options(&self, recorded: &Program) -> io::Result<String> {
        let mut options = recorded.options.clone()
            + if self.asks && recorded.is_source() { " -cl-kernel-arg-info" } else { "" };
        if recorded.kind == ProgramKind::Source && !recorded.headers.is_empty() {
            let folder = self.scratch.join("include");
            let _ = fs::remove_dir_all(&folder);
            for (name, code) in &recorded.headers {
                let path = folder.join(name);
                fs::create_dir_all(path.parent().unwrap_or(&folder))?;
                fs::write(path, code.bytes())?;
            }
            options = format!("{} {options}", Program::include_option(&folder));
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::unsafe_option;

    #[test]
    fn only_opencl_options_pass() {
        assert_eq!(
            unsafe_option(r#"-D N=4 -DX=-1 -D Y= -2 -I "/a b" -cl-std=CL3.0 -Werror -w"#),
            None
        );
        for options in [
            "-Xclang -load -Xclang a.so",
            "-fplugin=a.so",
            "@file",
            "-o out",
            r#""-load" a"#,
            "-Wp,-MD,out",
        ] {
            assert!(unsafe_option(options).is_some(), "{options}");
        }
    }
}

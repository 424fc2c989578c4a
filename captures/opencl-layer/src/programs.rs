//! The calls that make and build programs.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard};

use nirscope_format::{Blob, Compile, Constant, Key, Program, ProgramKind};
use nirscope_opencl::Api;
use nirscope_recorder as recorder;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use crate::next;

type Notify = Option<unsafe extern "C" fn(cl_program, *mut c_void)>;

pub fn intercept(table: &mut cl_icd_dispatch) {
    table.clBuildProgram = Some(build);
    table.clCompileProgram = Some(compile);
    table.clLinkProgram = Some(link);
    table.clCreateProgramWithIL = Some(create_with_il);
    table.clCreateProgramWithBinary = Some(create_with_binary);
    table.clGetProgramInfo = Some(get_info);
    table.clSetProgramSpecializationConstant = Some(specialize);
}

/// Specialization constants, by program. No query returns them.
fn constants() -> MutexGuard<'static, BTreeMap<usize, Vec<Constant>>> {
    static CONSTANTS: Mutex<BTreeMap<usize, Vec<Constant>>> = Mutex::new(BTreeMap::new());
    recorder::locked(&CONSTANTS)
}

/// What each program was last built from, or its binary was.
fn origins() -> MutexGuard<'static, BTreeMap<usize, Program>> {
    static ORIGINS: Mutex<BTreeMap<usize, Program>> = Mutex::new(BTreeMap::new());
    recorder::locked(&ORIGINS)
}

unsafe extern "C" fn create_with_binary(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    sizes: *const usize,
    binaries: *mut *const u8,
    statuses: *mut cl_int,
    error: *mut cl_int,
) -> cl_program {
    let Some(create) = next().clCreateProgramWithBinary else { return std::ptr::null_mut() };
    let program = unsafe { create(context, count, devices, sizes, binaries, statuses, error) };
    if !program.is_null() {
        recorder::guarded(|| {
            let binary = unsafe { std::slice::from_raw_parts(*binaries, *sizes) };
            let origin = match recorder::source_of(binary) {
                Some(Compile::Program(source)) => source,
                _ => Program::new(ProgramKind::Binary, Blob::new(Key::of(binary).0), String::new()),
            };
            origins().insert(program as usize, origin)
        });
    }
    program
}

unsafe extern "C" fn get_info(
    program: cl_program,
    name: cl_program_info,
    size: usize,
    out: *mut c_void,
    needed: *mut usize,
) -> cl_int {
    let result = next()
        .clGetProgramInfo
        .map_or(CL_INVALID_OPERATION, |get| unsafe { get(program, name, size, out, needed) });
    if result == CL_SUCCESS && name == CL_PROGRAM_BINARIES && !out.is_null() {
        recorder::guarded(|| unsafe {
            let key = *crate::kernels::known().programs.get(&(program as usize))?;
            let sizes = Api(next()).program_info(program, CL_PROGRAM_BINARY_SIZES);
            let binaries =
                std::slice::from_raw_parts(out.cast::<*const u8>(), size / size_of::<usize>())
                    .iter()
                    .zip(sizes.as_chunks().0);
            for (&binary, &size) in binaries.filter(|(binary, _)| !binary.is_null()) {
                recorder::record_binary(
                    key,
                    std::slice::from_raw_parts(binary, usize::from_ne_bytes(size)),
                );
            }
            Some(())
        });
    }
    result
}

unsafe extern "C" fn create_with_il(
    context: cl_context,
    il: *const c_void,
    size: usize,
    error: *mut cl_int,
) -> cl_program {
    let program = next()
        .clCreateProgramWithIL
        .map_or(std::ptr::null_mut(), |create| unsafe { create(context, il, size, error) });
    // A released program may have had this address.
    constants().remove(&(program as usize));
    program
}

unsafe extern "C" fn specialize(
    program: cl_program,
    id: cl_uint,
    size: usize,
    value: *const c_void,
) -> cl_int {
    let set = next().clSetProgramSpecializationConstant;
    let result = set.map_or(CL_INVALID_OPERATION, |set| unsafe { set(program, id, size, value) });
    if result == CL_SUCCESS {
        let mut all = constants();
        let own = all.entry(program as usize).or_default();
        own.retain(|constant| constant.id != id);
        own.push(Constant {
            id,
            value: unsafe { std::slice::from_raw_parts(value.cast(), size) }.into(),
        });
    }
    result
}

unsafe extern "C" fn build(
    program: cl_program,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    let Some(build) = next().clBuildProgram else { return CL_INVALID_OPERATION };
    unsafe {
        recorded(
            program,
            devices,
            || describe(program, options),
            || (program, build(program, count, devices, options, notify, data)),
        )
        .1
    }
}

unsafe extern "C" fn compile(
    program: cl_program,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    header_count: cl_uint,
    headers: *const cl_program,
    header_names: *mut *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    let Some(compile) = next().clCompileProgram else { return CL_INVALID_OPERATION };
    unsafe {
        let call = || {
            (
                program,
                compile(
                    program,
                    count,
                    devices,
                    options,
                    header_count,
                    headers,
                    header_names,
                    notify,
                    data,
                ),
            )
        };
        let object = || {
            let given = (0..header_count as usize)
                .filter(|_| !headers.is_null() && !header_names.is_null());
            let headers = given
                .map(|at| {
                    (text(*header_names.add(at)), describe(*headers.add(at), std::ptr::null()).code)
                })
                .collect();
            Program { kind: ProgramKind::Object, headers, ..describe(program, options) }
        };
        recorded(program, devices, object, call).1
    }
}

unsafe extern "C" fn link(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    notify: Notify,
    data: *mut c_void,
    error: *mut cl_int,
) -> cl_program {
    let Some(link) = next().clLinkProgram else { return std::ptr::null_mut() };
    unsafe {
        if inputs.is_null() || input_count == 0 {
            return link(
                context,
                count,
                devices,
                options,
                input_count,
                inputs,
                notify,
                data,
                error,
            );
        }
        let linked = || Program {
            inputs: std::slice::from_raw_parts(inputs, input_count as usize)
                .iter()
                .map(|&input| origin(input))
                .collect(),
            ..Program::new(ProgramKind::Link, Blob::new([]), text(options))
        };
        let call = || {
            let mut result = CL_SUCCESS;
            (
                link(
                    context,
                    count,
                    devices,
                    options,
                    input_count,
                    inputs,
                    notify,
                    data,
                    &mut result,
                ),
                result,
            )
        };
        let (program, result) = recorded(*inputs, devices, linked, call);
        if let Some(error) = error.as_mut() {
            *error = result;
        }
        program
    }
}

/// One from a binary is what that was built from.
unsafe fn describe(program: cl_program, options: *const c_char) -> Program {
    let info = |name| unsafe { Api(next()).program_info(program, name) };
    let options = unsafe { text(options) };
    match (info(CL_PROGRAM_SOURCE).as_slice(), info(CL_PROGRAM_IL)) {
        ([source @ .., 0], _) if !source.is_empty() => {
            Program::new(ProgramKind::Source, Blob::new(source), options)
        }
        (_, il) if !il.is_empty() => Program {
            constants: constants().get(&(program as usize)).cloned().unwrap_or_default(),
            ..Program::new(ProgramKind::Il, Blob::new(il), options)
        },
        _ => origin(program),
    }
}

fn origin(program: cl_program) -> Program {
    origins()
        .get(&(program as usize))
        .cloned()
        .unwrap_or_else(|| Program::new(ProgramKind::Binary, Blob::new([]), String::new()))
}

unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
    }
}

/// Records a build, makes the call, and records what came of it.
unsafe fn recorded(
    program: cl_program,
    devices: *const cl_device_id,
    describe: impl FnOnce() -> Program,
    call: impl FnOnce() -> (cl_program, cl_int),
) -> (cl_program, cl_int) {
    let api = Api(next());
    let own_device = || {
        let devices = unsafe { api.program_info(program, CL_PROGRAM_DEVICES) };
        Some(usize::from_ne_bytes(*devices.first_chunk()?) as cl_device_id)
    };
    // Without a device, the handle is no program and the call can only fail.
    let Some(device) = own_device().map(|own| unsafe { devices.as_ref() }.copied().unwrap_or(own))
    else {
        return call();
    };
    let described = recorder::guarded(|| {
        let mut program = Program { driver: unsafe { api.driver(device) }, ..describe() };
        if program.is_source() {
            crate::includes::add(&mut program);
        }
        program
    });
    let key = described.clone().and_then(|program| recorder::record(|| Compile::Program(program)));
    let (built, result) = recorder::compiling(key, call);
    if let Some(key) = key {
        let log = if result < 0 && !built.is_null() {
            unsafe { api.build_log(built, device) }
        } else {
            String::new()
        };
        recorder::record_outcome(key, result, log);
        crate::kernels::known().programs.insert(built as usize, key);
        origins().extend(described.map(|program| (built as usize, program)));
    }
    (built, result)
}

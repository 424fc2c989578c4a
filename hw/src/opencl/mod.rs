//! Builds programs, and launches their kernels, through the OpenCL loader.
//!
//! Every `unsafe` block is a call with handles that the loader gave us and buffers that we own.

#![allow(clippy::undocumented_unsafe_blocks)]

mod build;
mod launch;

use std::collections::HashMap;
use std::ptr::{null, null_mut};

use nirscope_format::{DriverInfo, Need, Program, ProgramKind};
use nirscope_opencl::{Api, call, error_name};
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use crate::{Compiled, Job, Progress};
use build::Builder;
pub use build::unsupported;
use launch::Built;

const MAX_HANDLES: usize = 64;

/// Extensions that rusticl has, but offers only when it is told to.
const RUSTICL_FEATURES: &[(&str, &str)] = &[("cl_khr_fp16", "fp16"), ("cl_khr_fp64", "fp64")];

pub struct OpenCl {
    table: cl_icd_dispatch,
    devices: Vec<(cl_device_id, DriverInfo)>,
    contexts: HashMap<cl_device_id, cl_context>,
    queues: HashMap<cl_device_id, cl_command_queue>,
}

impl OpenCl {
    pub fn load(progress: &mut impl Progress) -> Result<Self, String> {
        let loader = unsafe { libloading::Library::new("libOpenCL.so.1") };
        let loader = Box::leak(Box::new(
            loader.map_err(|_| "there is no OpenCL loader (Debian: ocl-icd-libopencl1)")?,
        ));
        let mut table: cl_icd_dispatch = unsafe { std::mem::zeroed() };
        macro_rules! load {
            ($($function:ident),*) => {
                $(table.$function = unsafe { loader.get(stringify!($function).as_bytes()) }.ok().map(|function| *function);)*
            };
        }
        load!(
            clGetPlatformIDs,
            clGetDeviceIDs,
            clGetDeviceInfo,
            clCreateContext,
            clCreateProgramWithSource,
            clCreateProgramWithIL,
            clSetProgramSpecializationConstant,
            clBuildProgram,
            clCompileProgram,
            clLinkProgram,
            clGetProgramBuildInfo,
            clReleaseProgram,
            clGetPlatformInfo,
            clGetProgramInfo,
            clCreateCommandQueue,
            clCreateKernel,
            clReleaseKernel,
            clGetKernelInfo,
            clGetKernelArgInfo,
            clGetKernelWorkGroupInfo,
            clSetKernelArg,
            clSetKernelArgSVMPointer,
            clSetKernelExecInfo,
            clEnqueueNDRangeKernel,
            clFinish,
            clWaitForEvents,
            clReleaseEvent,
            clCreateBuffer,
            clCreateSubBuffer,
            clCreateImage,
            clCreateSampler,
            clReleaseSampler,
            clReleaseMemObject,
            clGetMemObjectInfo,
            clGetImageInfo,
            clEnqueueReadBuffer,
            clEnqueueWriteBuffer,
            clEnqueueReadImage,
            clEnqueueWriteImage,
            clSVMAlloc,
            clSVMFree,
            clEnqueueSVMMemcpy
        );

        progress.preparing();
        let platforms =
            handles(|size, out, count| call!(table, clGetPlatformIDs(size, out, count)));
        let devices = platforms.into_iter().flat_map(|platform| {
            handles(|size, out, count| {
                call!(table, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, size, out, count))
            })
        });
        let devices: Vec<_> =
            devices.map(|device| (device, unsafe { Api(&table).driver(device) })).collect();
        if devices.is_empty() {
            return Err("the driver offers no OpenCL device (rusticl needs RUSTICL_ENABLE to \
                        name one)"
                .into());
        }
        Ok(Self { table, devices, contexts: HashMap::new(), queues: HashMap::new() })
    }

    pub fn prepare(&mut self, recorded: &Program, progress: &mut impl Progress) {
        let (device, _, context) = self.context(recorded, progress);
        self.queue(device, context, progress);
    }

    fn context(
        &mut self,
        recorded: &Program,
        progress: &mut impl Progress,
    ) -> (cl_device_id, DriverInfo, cl_context) {
        let same = self.devices.iter().find(|(_, driver)| driver.name == recorded.driver.name);
        let (device, driver) = same.unwrap_or(&self.devices[0]).clone();
        progress.driver(&driver);
        progress.preparing();
        let create = || {
            call!(
                self.table,
                clCreateContext(null(), 1, &device, None, null_mut(), null_mut()),
                null_mut()
            )
        };
        (device, driver, *self.contexts.entry(device).or_insert_with(create))
    }

    fn queue(
        &mut self,
        device: cl_device_id,
        context: cl_context,
        progress: &mut impl Progress,
    ) -> cl_command_queue {
        // For a new queue, Mesa compiles hundreds of shaders that are no part of any compile.
        progress.preparing();
        *self.queues.entry(device).or_insert_with(|| {
            let queue =
                call!(self.table, clCreateCommandQueue(context, device, 0, null_mut()), null_mut());
            if call!(self.table, clFinish(queue)) == CL_SUCCESS { queue } else { null_mut() }
        })
    }

    pub fn compile(
        &mut self,
        recorded: &Program,
        job: &Job,
        progress: &mut impl Progress,
    ) -> Compiled {
        let (device, driver, context) = self.context(recorded, progress);
        // Rusticl names a kernel's parameters without being asked, and its compile stays the
        // application's.
        let asks = !unsafe { Api(&self.table).platform_name(device) }.contains("rusticl");
        if context.is_null() {
            return Compiled::Skipped("the driver gave us no context".into());
        }

        let api = Api(&self.table);
        if recorded.parts().iter().any(|part| part.is_il())
            && unsafe { api.device_text(device, CL_DEVICE_IL_VERSION) }.is_empty()
        {
            return Compiled::Skipped(format!("{} does not take SPIR-V", driver.name));
        }
        if let Some(need) = job.needs.iter().find_map(|need| unmet(&api, device, need)) {
            return Compiled::Skipped(format!(
                "it needs {need}, which {} does not offer",
                driver.name
            ));
        }
        let builder = Builder { table: &self.table, context, device, asks, scratch: job.scratch };
        let (call, result, program) = match progress.compiling(|| builder.build(recorded)) {
            Ok(built) => built,
            Err(why) => return Compiled::Skipped(format!("its headers cannot be written: {why}")),
        };
        let log = if result != CL_SUCCESS && !program.is_null() {
            unsafe { api.build_log(program, device) }
        } else {
            String::new()
        };
        let queue = (result == CL_SUCCESS).then(|| self.queue(device, context, progress));
        let mut built = Built::new(&self.table, context, device, program);
        if let Some(queue) = queue {
            built.queue = queue;
            if recorded.kind == ProgramKind::Object || recorded.options.contains("-create-library")
            {
                return Compiled::accepted(None);
            }
            progress.built(&mut built);
            return Compiled::accepted(built.launch_the_rest(job.reach_backend, progress));
        }
        let extensions = unsafe { Api(&self.table).device_text(device, CL_DEVICE_EXTENSIONS) };
        lacking(&extensions, &log).map_or(
            Compiled::Refused { call: call.into(), error: error_name(result), log },
            Compiled::Skipped,
        )
    }
}

fn unmet(api: &Api, device: cl_device_id, need: &Need) -> Option<String> {
    let text = |name| unsafe { api.device_text(device, name) };
    match need {
        Need::Named(name) => {
            (!text(CL_DEVICE_EXTENSIONS).split(' ').any(|each| each == name)).then(|| name.clone())
        }
        Need::Without(_) | Need::OpenGl(_) | Need::Glsl(_) | Need::Other(_) => None,
        Need::Images => (unsafe { api.device_number(device, CL_DEVICE_IMAGE_SUPPORT) } == 0)
            .then(|| "images".into()),
        Need::OpenClC(least) => {
            let version = text(CL_DEVICE_OPENCL_C_VERSION)
                .split(' ')
                .nth(2)
                .and_then(|version| version.replace('.', "").parse().ok());
            (version.unwrap_or(10) < *least)
                .then(|| format!("OpenCL C {}.{}", least / 10, least % 10))
        }
        Need::Device(pattern) => (!regex::Regex::new(pattern)
            .is_ok_and(|pattern| pattern.is_match(&text(CL_DEVICE_NAME))))
        .then(|| format!("a name like {pattern}")),
    }
}

/// What this machine lacks, if that is why a build failed.
fn lacking(offered: &str, log: &str) -> Option<String> {
    if let Some(line) = log.lines().find(|line| line.ends_with("file not found")) {
        return Some(format!("it includes a file that is not here: {line}"));
    }
    // The compiler names an extension when it is asked for one, or for a type, that it lacks.
    let mut named = log.split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_extension = |word: &str| {
        ["cl_khr_", "cl_ext_", "cl_intel_", "cl_amd_", "cl_arm_"]
            .iter()
            .any(|start| word.starts_with(start))
    };
    let extension =
        named.find(|word| is_extension(word) && !offered.split(' ').any(|each| each == *word))?;
    let feature = RUSTICL_FEATURES.iter().find(|(name, _)| *name == extension);
    let hint = feature.map(|(_, feature)| format!("; on rusticl, set RUSTICL_FEATURES={feature}"));
    Some(format!(
        "it needs {extension}, which the device does not offer{}",
        hint.unwrap_or_default()
    ))
}

fn handles<T>(get: impl Fn(cl_uint, *mut *mut T, *mut cl_uint) -> cl_int) -> Vec<*mut T> {
    let (mut handles, mut count) = (vec![null_mut(); MAX_HANDLES], 0);
    let result = get(MAX_HANDLES as cl_uint, handles.as_mut_ptr(), &mut count);
    handles.truncate(if result == CL_SUCCESS { count as usize } else { 0 });
    handles
}

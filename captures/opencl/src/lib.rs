//! OpenCL queries, reads and error names, for the layer and the replayer. Both reach the API
//! through a dispatch table, so neither links against a loader.

mod memory;

pub use memory::{Place, SAMPLER_PROPERTIES, channel_letters, channel_scalar, region};

use std::ffi::c_void;
use std::ptr::null_mut;

use nirscope_format::DriverInfo;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

/// Calls a function of a dispatch table, which an old loader may lack.
#[macro_export]
macro_rules! call {
    ($table:expr, $function:ident($($argument:expr),*), $otherwise:expr) => {{
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        $table.$function.map_or($otherwise, |function| unsafe { function($($argument),*) })
    }};
    ($table:expr, $function:ident($($argument:expr),*)) => {
        $crate::call!($table, $function($($argument),*), CL_INVALID_OPERATION)
    };
}

/// Every method is unsafe in the same way: the handles must be live and belong to this table.
pub struct Api<'a>(pub &'a cl_icd_dispatch);

#[allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]
impl Api<'_> {
    pub unsafe fn program_info(&self, program: cl_program, name: cl_program_info) -> Vec<u8> {
        query(|size, out, needed| {
            Some(unsafe { self.0.clGetProgramInfo?(program, name, size, out, needed) })
        })
    }

    pub unsafe fn device_text(&self, device: cl_device_id, name: cl_device_info) -> String {
        text(query(|size, out, needed| {
            Some(unsafe { self.0.clGetDeviceInfo?(device, name, size, out, needed) })
        }))
    }

    pub unsafe fn device_number(&self, device: cl_device_id, name: cl_device_info) -> u64 {
        memory::number(|size, out, needed| {
            Some(unsafe { self.0.clGetDeviceInfo?(device, name, size, out, needed) })
        })
    }

    pub unsafe fn platform_name(&self, device: cl_device_id) -> String {
        let platform = unsafe { self.device_number(device, CL_DEVICE_PLATFORM) } as cl_platform_id;
        text(query(|size, out, needed| {
            Some(unsafe {
                self.0.clGetPlatformInfo?(platform, CL_PLATFORM_NAME, size, out, needed)
            })
        }))
    }

    pub unsafe fn kernel_name(&self, kernel: cl_kernel) -> String {
        text(query(|size, out, needed| {
            Some(unsafe {
                self.0.clGetKernelInfo?(kernel, CL_KERNEL_FUNCTION_NAME, size, out, needed)
            })
        }))
    }

    /// Each argument's name, type and address space, for as far as the driver tells.
    pub unsafe fn parameters(&self, kernel: cl_kernel) -> Vec<(String, String, cl_uint)> {
        let count = memory::number(|size, out, needed| {
            Some(unsafe { self.0.clGetKernelInfo?(kernel, CL_KERNEL_NUM_ARGS, size, out, needed) })
        });
        let parameter = |position| {
            let info = |name| {
                move |size, out, needed| {
                    Some(unsafe {
                        self.0.clGetKernelArgInfo?(kernel, position, name, size, out, needed)
                    })
                }
            };
            (
                text(query(info(CL_KERNEL_ARG_NAME))),
                text(query(info(CL_KERNEL_ARG_TYPE_NAME))),
                memory::number(info(CL_KERNEL_ARG_ADDRESS_QUALIFIER)) as cl_uint,
            )
        };
        (0..count as cl_uint).map(parameter).collect()
    }

    pub unsafe fn build_log(&self, program: cl_program, device: cl_device_id) -> String {
        let get = self.0.clGetProgramBuildInfo;
        text(query(|size, out, needed| {
            Some(unsafe { get?(program, device, CL_PROGRAM_BUILD_LOG, size, out, needed) })
        }))
    }

    pub unsafe fn driver(&self, device: cl_device_id) -> DriverInfo {
        unsafe {
            DriverInfo::new(
                &self.device_text(device, CL_DEVICE_NAME),
                &self.device_text(device, CL_DRIVER_VERSION),
            )
        }
    }
}

/// Asks for a value's size and then for the value. Empty if either fails.
fn query(get: impl Fn(usize, *mut c_void, *mut usize) -> Option<cl_int>) -> Vec<u8> {
    let mut size = 0;
    let mut value =
        vec![0; if get(0, null_mut(), &mut size) == Some(CL_SUCCESS) { size } else { 0 }];
    if value.is_empty() || get(size, value.as_mut_ptr().cast(), null_mut()) != Some(CL_SUCCESS) {
        value.clear();
    }
    value
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').into()
}

/// Of those that describe images and samplers, by its name.
pub fn constant(name: &str) -> Option<cl_uint> {
    macro_rules! values {
        ($($name:ident),*) => {
            match name {
                $(stringify!($name) => Some($name),)*
                _ => None,
            }
        };
    }
    values!(
        CL_MEM_OBJECT_IMAGE1D,
        CL_MEM_OBJECT_IMAGE2D,
        CL_R,
        CL_A,
        CL_RG,
        CL_RA,
        CL_RGB,
        CL_RGBA,
        CL_BGRA,
        CL_ARGB,
        CL_INTENSITY,
        CL_LUMINANCE,
        CL_SNORM_INT8,
        CL_SNORM_INT16,
        CL_UNORM_INT8,
        CL_UNORM_INT16,
        CL_SIGNED_INT8,
        CL_SIGNED_INT16,
        CL_SIGNED_INT32,
        CL_UNSIGNED_INT8,
        CL_UNSIGNED_INT16,
        CL_UNSIGNED_INT32,
        CL_HALF_FLOAT,
        CL_FLOAT,
        CL_ADDRESS_NONE,
        CL_ADDRESS_CLAMP,
        CL_ADDRESS_CLAMP_TO_EDGE,
        CL_ADDRESS_REPEAT,
        CL_ADDRESS_MIRRORED_REPEAT,
        CL_FILTER_NEAREST,
        CL_FILTER_LINEAR
    )
}

/// The errors that building and launching can give, by name.
pub fn error_name(code: cl_int) -> String {
    macro_rules! names {
        ($($name:ident),*) => {
            match code {
                $($name => stringify!($name).into(),)*
                _ => format!("OpenCL error {code}"),
            }
        };
    }
    names!(
        CL_BUILD_PROGRAM_FAILURE,
        CL_COMPILE_PROGRAM_FAILURE,
        CL_LINK_PROGRAM_FAILURE,
        CL_COMPILER_NOT_AVAILABLE,
        CL_DEVICE_NOT_AVAILABLE,
        CL_INVALID_BINARY,
        CL_INVALID_BUILD_OPTIONS,
        CL_INVALID_COMPILER_OPTIONS,
        CL_INVALID_DEVICE,
        CL_INVALID_KERNEL_DEFINITION,
        CL_INVALID_LINKER_OPTIONS,
        CL_INVALID_OPERATION,
        CL_INVALID_PROGRAM,
        CL_INVALID_PROGRAM_EXECUTABLE,
        CL_INVALID_SPEC_ID,
        CL_INVALID_VALUE,
        CL_INVALID_KERNEL_NAME,
        CL_INVALID_KERNEL_ARGS,
        CL_INVALID_ARG_INDEX,
        CL_INVALID_ARG_SIZE,
        CL_INVALID_ARG_VALUE,
        CL_INVALID_WORK_GROUP_SIZE,
        CL_INVALID_WORK_ITEM_SIZE,
        CL_INVALID_GLOBAL_OFFSET,
        CL_INVALID_IMAGE_SIZE,
        CL_IMAGE_FORMAT_NOT_SUPPORTED,
        CL_MISALIGNED_SUB_BUFFER_OFFSET,
        CL_MEM_OBJECT_ALLOCATION_FAILURE,
        CL_OUT_OF_HOST_MEMORY,
        CL_OUT_OF_RESOURCES
    )
}

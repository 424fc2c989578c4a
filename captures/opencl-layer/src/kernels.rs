//! Kernels and their arguments, and the objects that an argument may name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use nirscope_format::Key;
use nirscope_opencl::Api;
use nirscope_recorder::{Kernel, guarded, locked};
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use crate::next;

/// By handle. An argument is only bytes, so we tell an object by knowing every one that there is.
pub struct Known {
    pub programs: BTreeMap<usize, Key>,
    pub kernels: BTreeMap<usize, State>,
    pub memories: BTreeSet<usize>,
    pub samplers: BTreeSet<usize>,
    /// Shared virtual memory: the size at each address.
    pub shared: BTreeMap<usize, usize>,
    /// User events that have not been set.
    pub unset_events: BTreeSet<usize>,
}

#[derive(Clone)]
pub struct State {
    pub kernel: Arc<Kernel>,
    pub arguments: BTreeMap<u32, Given>,
}

#[derive(Clone, Hash)]
pub enum Given {
    Bytes(Vec<u8>),
    /// Local memory of this size, or a null buffer.
    Null(usize),
    Pointer(usize),
}

pub fn known() -> MutexGuard<'static, Known> {
    static KNOWN: Mutex<Known> = Mutex::new(Known {
        programs: BTreeMap::new(),
        kernels: BTreeMap::new(),
        memories: BTreeSet::new(),
        samplers: BTreeSet::new(),
        shared: BTreeMap::new(),
        unset_events: BTreeSet::new(),
    });
    locked(&KNOWN)
}

/// Replaces each function that the next layer has with one that calls it and then the body.
macro_rules! observe {
    ($table:ident, $(fn $name:ident($($argument:ident: $ty:ty),*) -> $result:ty, |$returned:pat_param| $body:expr;)*) => {$({
        unsafe extern "C" fn observer($($argument: $ty),*) -> $result {
            let returned =
                next().$name.map_or_else(Default::default, |call| unsafe { call($($argument),*) });
            let $returned = returned;
            #[allow(unused_unsafe)]
            guarded(|| unsafe { $body });
            returned
        }
        $table.$name = $table.$name.and(Some(observer));
    })*};
}

pub fn intercept(table: &mut cl_icd_dispatch) {
    observe! { table,
        fn clCreateKernel(
            program: cl_program, name: *const c_char, error: *mut cl_int
        ) -> cl_kernel, |kernel| add_kernel(program, kernel);
        fn clCreateKernelsInProgram(
            program: cl_program, room: cl_uint, kernels: *mut cl_kernel, count: *mut cl_uint
        ) -> cl_int, |result| {
            if result == CL_SUCCESS && !kernels.is_null() {
                let made = usize::from_ne_bytes(
                    Api(next())
                        .program_info(program, CL_PROGRAM_NUM_KERNELS)
                        .try_into()
                        .unwrap_or_default(),
                );
                for position in 0..made.min(room as usize) {
                    add_kernel(program, *kernels.add(position));
                }
            }
        };
        fn clCloneKernel(source: cl_kernel, error: *mut cl_int) -> cl_kernel,
            |kernel| {
                let state = known().kernels.get(&(source as usize)).cloned();
                known().kernels.extend(state.map(|state| (kernel as usize, state)));
            };
        fn clSetKernelArg(
            kernel: cl_kernel, position: cl_uint, size: usize, value: *const c_void
        ) -> cl_int, |result| {
            if result == CL_SUCCESS {
                set(
                    kernel,
                    position,
                    if value.is_null() {
                        Given::Null(size)
                    } else {
                        Given::Bytes(std::slice::from_raw_parts(value.cast(), size).into())
                    },
                );
            }
        };
        fn clSetKernelArgSVMPointer(
            kernel: cl_kernel, position: cl_uint, value: *const c_void
        ) -> cl_int, |result| {
            if result == CL_SUCCESS {
                set(kernel, position, Given::Pointer(value as usize));
            }
        };

        fn clCreateBuffer(
            context: cl_context,
            flags: cl_mem_flags,
            size: usize,
            host: *mut c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateBufferWithProperties(
            context: cl_context,
            properties: *const cl_mem_properties,
            flags: cl_mem_flags,
            size: usize,
            host: *mut c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateSubBuffer(
            parent: cl_mem,
            flags: cl_mem_flags,
            kind: cl_buffer_create_type,
            region: *const c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateImage(
            context: cl_context,
            flags: cl_mem_flags,
            format: *const cl_image_format,
            shape: *const cl_image_desc,
            host: *mut c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateImageWithProperties(
            context: cl_context,
            properties: *const cl_mem_properties,
            flags: cl_mem_flags,
            format: *const cl_image_format,
            shape: *const cl_image_desc,
            host: *mut c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateImage2D(
            context: cl_context,
            flags: cl_mem_flags,
            format: *const cl_image_format,
            width: usize,
            height: usize,
            pitch: usize,
            host: *mut c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateImage3D(
            context: cl_context,
            flags: cl_mem_flags,
            format: *const cl_image_format,
            width: usize,
            height: usize,
            depth: usize,
            pitch: usize,
            slice: usize,
            host: *mut c_void,
            error: *mut cl_int
        ) -> cl_mem, |memory| add_memory(memory);
        fn clCreateSampler(
            context: cl_context,
            normalized: cl_bool,
            addressing: cl_addressing_mode,
            filter: cl_filter_mode,
            error: *mut cl_int
        ) -> cl_sampler, |sampler| known().samplers.insert(sampler as usize);
        fn clCreateSamplerWithProperties(
            context: cl_context, properties: *const cl_sampler_properties, error: *mut cl_int
        ) -> cl_sampler, |sampler| known().samplers.insert(sampler as usize);
        fn clSVMAlloc(
            context: cl_context, flags: cl_svm_mem_flags, size: usize, alignment: cl_uint
        ) -> *mut c_void, |start| known().shared.insert(start as usize, size);

        fn clCreateUserEvent(context: cl_context, error: *mut cl_int) -> cl_event,
            |event| !event.is_null() && known().unset_events.insert(event as usize);
        fn clSetUserEventStatus(event: cl_event, status: cl_int) -> cl_int,
            |_| known().unset_events.remove(&(event as usize));
    }
    table.clSVMFree = table.clSVMFree.and(Some(free));
    table.clEnqueueSVMFree = table.clEnqueueSVMFree.and(Some(enqueue_free));
}

unsafe extern "C" fn free(context: cl_context, start: *mut c_void) {
    known().shared.remove(&(start as usize));
    if let Some(free) = next().clSVMFree {
        unsafe { free(context, start) }
    }
}

type FreeCallback =
    Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>;

unsafe extern "C" fn enqueue_free(
    queue: cl_command_queue,
    count: cl_uint,
    starts: *mut *mut c_void,
    callback: FreeCallback,
    data: *mut c_void,
    wait_count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    (0..count as usize).filter(|_| !starts.is_null()).for_each(|position| {
        _ = known().shared.remove(&(unsafe { *starts.add(position) } as usize))
    });
    next().clEnqueueSVMFree.map_or(CL_INVALID_OPERATION, |free| unsafe {
        free(queue, count, starts, callback, data, wait_count, waits, event)
    })
}

unsafe fn add_kernel(program: cl_program, handle: cl_kernel) {
    let compile = known().programs.get(&(program as usize)).copied().filter(|_| !handle.is_null());
    let state = compile.map(|compile| State {
        kernel: Kernel::get(compile, unsafe { Api(next()).kernel_name(handle) }),
        arguments: BTreeMap::new(),
    });
    match state {
        Some(state) => known().kernels.insert(handle as usize, state),
        None => known().kernels.remove(&(handle as usize)),
    };
}

unsafe fn add_memory(memory: cl_mem) {
    unsafe extern "C" fn forget(memory: cl_mem, _: *mut c_void) {
        known().memories.remove(&(memory as usize));
    }
    if let Some(watch) = next()
        .clSetMemObjectDestructorCallback
        .filter(|_| !memory.is_null() && nirscope_recorder::keeps_data())
    {
        known().memories.insert(memory as usize);
        unsafe { watch(memory, Some(forget), std::ptr::null_mut()) };
    }
}

fn set(kernel: cl_kernel, position: u32, given: Given) {
    known()
        .kernels
        .get_mut(&(kernel as usize))
        .map(|state| state.arguments.insert(position, given));
}

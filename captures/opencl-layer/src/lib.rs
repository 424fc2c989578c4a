//! An OpenCL layer that records each program before the driver builds it, and each launch.
//!
//! Every `unsafe` block here rests on the same thing: the application and the loader pass what the
//! specification says that they must.

#![allow(clippy::undocumented_unsafe_blocks, non_snake_case)]

mod includes;
mod kernels;
mod launches;
mod programs;

use std::ffi::c_void;
use std::sync::OnceLock;

use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::cl_layer::{CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME};
use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS, cl_int, cl_uint};

const ENTRIES: usize = size_of::<cl_icd_dispatch>() / size_of::<usize>();

/// A dispatch table, as the function pointers that it is made of.
struct Table([usize; ENTRIES]);

/// The next layer's table, and ours.
static TABLES: OnceLock<(Table, Table)> = OnceLock::new();

impl Table {
    fn typed(&self) -> &cl_icd_dispatch {
        unsafe { &*self.0.as_ptr().cast() }
    }
}

fn next() -> &'static cl_icd_dispatch {
    static EMPTY: Table = Table([0; ENTRIES]);
    TABLES.get().map_or(&EMPTY, |(next, _)| next).typed()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    name: cl_uint,
    size: usize,
    out: *mut c_void,
    needed: *mut usize,
) -> cl_int {
    let value: &[u8] = match name {
        CL_LAYER_API_VERSION => &CL_LAYER_API_VERSION_100.to_ne_bytes(),
        CL_LAYER_NAME => b"nirscope\0",
        _ => return CL_INVALID_VALUE,
    };
    if !out.is_null() {
        if size < value.len() {
            return CL_INVALID_VALUE;
        }
        unsafe { out.copy_from(value.as_ptr().cast(), value.len()) };
    }
    unsafe { needed.as_mut() }.into_iter().for_each(|needed| *needed = value.len());
    CL_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    count: cl_uint,
    target: *const cl_icd_dispatch,
    our_count: *mut cl_uint,
    ours: *mut *const cl_icd_dispatch,
) -> cl_int {
    // A second loader in one process would need a second table, which our functions cannot tell
    // from the first.
    if target.is_null() || our_count.is_null() || ours.is_null() || TABLES.get().is_some() {
        return CL_INVALID_VALUE;
    }
    let count = ENTRIES.min(count as usize);
    let (_, table) = TABLES.get_or_init(|| unsafe {
        let mut next = [0; ENTRIES];
        next[..count].copy_from_slice(std::slice::from_raw_parts(target.cast(), count));
        let mut own = next;
        for intercept in [programs::intercept, kernels::intercept, launches::intercept] {
            intercept(&mut *own.as_mut_ptr().cast());
        }
        (Table(next), Table(own))
    });
    unsafe { (*our_count, *ours) = (count as cl_uint, table.typed()) };
    CL_SUCCESS
}

/// Newer loaders drop a layer that lacks this.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    count: cl_uint,
    target: *const cl_icd_dispatch,
    our_count: *mut cl_uint,
    ours: *mut *const cl_icd_dispatch,
    _properties: *const c_void,
) -> cl_int {
    unsafe { clInitLayer(count, target, our_count, ours) }
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> cl_int {
    CL_SUCCESS
}

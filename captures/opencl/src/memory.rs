//! Describing memory objects and samplers, and reading memory back.
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use nirscope_format::{Field, Image, Scalar, ScalarKind, Structure};
use opencl_sys::*;

use crate::{Api, call, error_name, query};

/// A sampler's properties, by the names that a capture has them under.
pub const SAMPLER_PROPERTIES: [(&str, cl_sampler_info); 3] = [
    ("normalized", CL_SAMPLER_NORMALIZED_COORDS),
    ("addressing", CL_SAMPLER_ADDRESSING_MODE),
    ("filter", CL_SAMPLER_FILTER_MODE),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// From an offset on.
    Buffer(cl_mem, usize),
    Image(cl_mem, Image),
    Shared(*mut c_void),
}

impl Api<'_> {
    /// The buffer that one is part of, or else itself, and its offset and size there.
    pub unsafe fn buffer(&self, memory: cl_mem) -> (cl_mem, u64, u64) {
        let [parent, offset, size] = [CL_MEM_ASSOCIATED_MEMOBJECT, CL_MEM_OFFSET, CL_MEM_SIZE]
            .map(|name| unsafe { self.memory_number(memory, name) });
        (if parent == 0 { memory } else { parent as cl_mem }, offset, size)
    }

    /// With its size when tightly packed. `None` for a buffer.
    pub unsafe fn image(&self, memory: cl_mem) -> Option<(Image, u64)> {
        let kind = Some(unsafe { self.memory_number(memory, CL_MEM_TYPE) } as u32)
            .filter(|&kind| kind != CL_MEM_OBJECT_BUFFER)?;
        let info = |name| {
            number(|size, out, needed| {
                Some(unsafe { self.0.clGetImageInfo?(memory, name, size, out, needed) })
            })
        };
        let [width, height, depth, layers] =
            [CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_DEPTH, CL_IMAGE_ARRAY_SIZE]
                .map(|name| info(name).max(1) as u32);
        let format = info(CL_IMAGE_FORMAT);
        let image = Image {
            kind,
            format: format as u32,
            channel_type: (format >> 32) as u32,
            extent: [width, height, depth],
            layers,
            levels: 1,
            samples: 1,
        };
        Some((image, region(&image).iter().product::<usize>() as u64 * info(CL_IMAGE_ELEMENT_SIZE)))
    }

    pub unsafe fn sampler(&self, sampler: cl_sampler) -> Structure {
        let info = |name| {
            number(|size, out, needed| {
                Some(unsafe { self.0.clGetSamplerInfo?(sampler, name, size, out, needed) })
            })
        };
        Structure {
            fields: SAMPLER_PROPERTIES
                .map(|(name, property)| Field { name: name.into(), values: vec![info(property)] })
                .into(),
            ..Structure::default()
        }
    }

    /// `size` must be that of all of an image.
    pub unsafe fn read(
        &self,
        queue: cl_command_queue,
        place: Place,
        size: usize,
    ) -> Result<Vec<u8>, String> {
        let mut bytes = vec![0u8; size];
        let (table, out) = (self.0, bytes.as_mut_ptr().cast());
        let hiding = CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY;
        let is_hidden = |memory| unsafe { self.memory_number(memory, CL_MEM_FLAGS) } & hiding != 0;
        let result = match place {
            Place::Buffer(memory, _) | Place::Image(memory, _) if is_hidden(memory) => {
                return unsafe { self.read_by_copy(queue, memory, place, size) };
            }
            Place::Buffer(memory, offset) => call!(
                table,
                clEnqueueReadBuffer(
                    queue,
                    memory,
                    CL_TRUE,
                    offset,
                    size,
                    out,
                    0,
                    null(),
                    null_mut()
                )
            ),
            Place::Image(memory, image) => call!(
                table,
                clEnqueueReadImage(
                    queue,
                    memory,
                    CL_TRUE,
                    [0; 3].as_ptr(),
                    region(&image).as_ptr(),
                    0,
                    0,
                    out,
                    0,
                    null(),
                    null_mut()
                )
            ),
            Place::Shared(start) => call!(
                table,
                clEnqueueSVMMemcpy(queue, CL_TRUE, out, start, size, 0, null(), null_mut())
            ),
        };
        (result == CL_SUCCESS)
            .then_some(bytes)
            .ok_or_else(|| format!("its memory cannot be read: {}", error_name(result)))
    }

    unsafe fn read_by_copy(
        &self,
        queue: cl_command_queue,
        memory: cl_mem,
        place: Place,
        size: usize,
    ) -> Result<Vec<u8>, String> {
        let table = self.0;
        let context = unsafe { self.memory_number(memory, CL_MEM_CONTEXT) } as cl_context;
        let copy = call!(
            table,
            clCreateBuffer(context, CL_MEM_READ_WRITE, size, null_mut(), null_mut()),
            null_mut()
        );
        let result = match place {
            Place::Image(_, image) => call!(
                table,
                clEnqueueCopyImageToBuffer(
                    queue,
                    memory,
                    copy,
                    [0; 3].as_ptr(),
                    region(&image).as_ptr(),
                    0,
                    0,
                    null(),
                    null_mut()
                )
            ),
            Place::Buffer(_, offset) => call!(
                table,
                clEnqueueCopyBuffer(queue, memory, copy, offset, 0, size, 0, null(), null_mut())
            ),
            Place::Shared(_) => CL_INVALID_VALUE,
        };
        let is_copied = result == CL_SUCCESS && call!(table, clFinish(queue)) == CL_SUCCESS;
        let bytes = is_copied.then(|| unsafe { self.read(queue, Place::Buffer(copy, 0), size) });
        _ = call!(table, clReleaseMemObject(copy));
        bytes.unwrap_or_else(|| Err(format!("its memory cannot be copied: {}", error_name(result))))
    }

    unsafe fn memory_number(&self, memory: cl_mem, name: cl_mem_info) -> u64 {
        number(|size, out, needed| {
            Some(unsafe { self.0.clGetMemObjectInfo?(memory, name, size, out, needed) })
        })
    }
}

/// All of an image, as OpenCL's calls count it.
pub fn region(image: &Image) -> [usize; 3] {
    let [width, height, depth] = image.extent;
    match image.kind {
        CL_MEM_OBJECT_IMAGE1D_ARRAY => [width, image.layers, 1],
        CL_MEM_OBJECT_IMAGE2D_ARRAY => [width, height, image.layers],
        _ => [width, height, depth],
    }
    .map(|size| size as usize)
}

/// `None` for a packed one.
pub fn channel_scalar(channel_type: cl_channel_type) -> Option<Scalar> {
    let kinds = [
        (ScalarKind::Snorm, [CL_SNORM_INT8, CL_SNORM_INT16, 0]),
        (ScalarKind::Unorm, [CL_UNORM_INT8, CL_UNORM_INT16, 0]),
        (ScalarKind::Int, [CL_SIGNED_INT8, CL_SIGNED_INT16, CL_SIGNED_INT32]),
        (ScalarKind::Uint, [CL_UNSIGNED_INT8, CL_UNSIGNED_INT16, CL_UNSIGNED_INT32]),
        (ScalarKind::Float, [0, CL_HALF_FLOAT, CL_FLOAT]),
    ];
    kinds.into_iter().find_map(|(kind, types)| {
        Scalar::new(kind, 8 << types.iter().position(|&own| own == channel_type)?)
    })
}

/// A letter for each channel in memory, after an `s` if its colours are sRGB. `L` is luminance, and
/// `I` intensity.
pub fn channel_letters(order: cl_channel_order) -> Option<&'static str> {
    let orders = [
        (CL_R, "R"),
        (CL_A, "A"),
        (CL_RG, "RG"),
        (CL_RA, "RA"),
        (CL_RGBA, "RGBA"),
        (CL_BGRA, "BGRA"),
        (CL_ARGB, "ARGB"),
        (CL_ABGR, "ABGR"),
        (CL_DEPTH, "R"),
        (CL_LUMINANCE, "L"),
        (CL_INTENSITY, "I"),
        (CL_sRGBA, "sRGBA"),
        (CL_sBGRA, "sBGRA"),
    ];
    orders.into_iter().find(|&(own, _)| own == order).map(|(_, letters)| letters)
}

pub(crate) fn number(get: impl Fn(usize, *mut c_void, *mut usize) -> Option<cl_int>) -> u64 {
    query(get).iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

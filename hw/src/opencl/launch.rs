//! Launches the kernels of a program that has been built.

use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use nirscope_format::{Argument, Bound, Dispatch, Grid, Image, Launch, Resource, Structure, View};
use nirscope_opencl::{Api, Place, SAMPLER_PROPERTIES, call, error_name, region};
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use crate::pointers::Moves;
use crate::{Compiled, Parameter, Progress, Runner};

/// Of each buffer that an improvised launch is given.
const IMPROVISED_SIZE: u64 = 1 << 20;

/// So that a kernel that overruns a small buffer does not overwrite the heap of a driver for the
/// CPU.
const LEAST_BUFFER_SIZE: usize = 16 << 10;
const MAX_VALUE_SIZE: usize = 4096;

pub struct Built<'a> {
    table: &'a cl_icd_dispatch,
    context: cl_context,
    device: cl_device_id,
    program: cl_program,
    /// Null until the build has succeeded.
    pub queue: cl_command_queue,
    launched: BTreeSet<String>,
    /// The latest run's shared memory, which keeps the next run's from getting the same addresses.
    occupied: Vec<Place>,
}

/// Releases what it has made when it is dropped.
struct Objects<'a> {
    built: &'a Built<'a>,
    queue: cl_command_queue,
    kernel: cl_kernel,
    /// One for each resource.
    places: Vec<Place>,
    memories: Vec<cl_mem>,
    samplers: Vec<cl_sampler>,
}

fn succeeded(call: &str, result: cl_int) -> Result<(), Compiled> {
    (result == CL_SUCCESS).ok_or_else(|| Compiled::Refused {
        call: call.into(),
        error: error_name(result),
        log: String::new(),
    })
}

/// What a device cannot make is no fault of its compiler.
fn made<T>(what: &str, create: impl FnOnce(&mut cl_int) -> *mut T) -> Result<*mut T, Compiled> {
    let mut result = CL_INVALID_OPERATION;
    Some(create(&mut result)).filter(|handle| !handle.is_null()).ok_or_else(|| {
        Compiled::Skipped(format!("this device cannot make its {what}: {}", error_name(result)))
    })
}

impl Runner for Built<'_> {
    fn run(
        &mut self,
        dispatch: &Dispatch,
        mut contents: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Compiled> {
        let mut objects = Objects::new(self, &dispatch.launch.kernel)?;
        let mut moves = Moves::default();
        for resource in &dispatch.resources {
            let place = objects.create(resource)?;
            if let Place::Shared(start) = place {
                moves.add(resource.address, start as u64, resource.size);
            }
            objects.places.push(place);
        }
        for (&place, bytes) in objects.places.iter().zip(&mut contents) {
            moves.apply(bytes);
            objects.write(place, bytes)?;
        }
        dispatch.arguments.iter().try_for_each(|argument| objects.set(argument, &moves))?;
        objects.launch(dispatch.launch.grid)?;
        let back = moves.reversed();
        for (&place, bytes) in objects.places.iter().zip(&mut contents) {
            *bytes = unsafe { Api(self.table).read(objects.queue, place, bytes.len()) }
                .map_err(Compiled::Skipped)?;
            back.apply(bytes);
        }
        let shared = objects.places.extract_if(.., |place| matches!(place, Place::Shared(_)));
        let shared = shared.collect();
        drop(objects);
        self.free_shared(&self.occupied);
        self.occupied = shared;
        self.launched.insert(dispatch.launch.kernel.clone());
        Ok(contents)
    }

    fn parameters(&self, kernel: &str) -> Vec<Parameter> {
        let told = Objects::new(self, kernel)
            .map(|objects| unsafe { Api(self.table).parameters(objects.kernel) });
        told.into_iter()
            .flatten()
            .map(|(name, type_name, _)| Parameter { name, type_name })
            .collect()
    }
}

impl<'a> Built<'a> {
    pub fn new(
        table: &'a cl_icd_dispatch,
        context: cl_context,
        device: cl_device_id,
        program: cl_program,
    ) -> Self {
        Self {
            table,
            context,
            device,
            program,
            queue: null_mut(),
            launched: BTreeSet::new(),
            occupied: Vec::new(),
        }
    }

    fn free_shared(&self, places: &[Place]) {
        for place in places {
            if let (Place::Shared(start), Some(free)) = (place, self.table.clSVMFree) {
                unsafe { free(self.context, *start) }
            }
        }
    }

    /// Drivers for the CPU run their back end at a kernel's first launch, so each kernel that has
    /// had none gets one work-group on zeros. Returns why some kernel has still had none.
    pub fn launch_the_rest(
        &mut self,
        is_wanted: bool,
        progress: &mut impl Progress,
    ) -> Option<String> {
        let api = Api(self.table);
        let names = String::from_utf8_lossy(&unsafe {
            api.program_info(self.program, CL_PROGRAM_KERNEL_NAMES)
        })
        .into_owned();
        let rest = Vec::from_iter(
            names
                .split([';', '\0'])
                .filter(|name| !name.is_empty() && !self.launched.contains(*name)),
        );
        // On a GPU, a kernel that strays or spins would disturb the whole machine.
        let is_wanted = is_wanted
            && unsafe { api.device_number(self.device, CL_DEVICE_TYPE) } & CL_DEVICE_TYPE_CPU != 0;
        let mut launch = |name: &str| {
            progress.improvising();
            progress
                .compiling(|| {
                    self.improvise(name).and_then(|dispatch| {
                        self.run(
                            &dispatch,
                            dispatch.resources.iter().map(Resource::bytes).collect(),
                        )
                    })
                })
                .is_ok()
        };
        let missed = rest.into_iter().filter(|name| !is_wanted || !launch(name)).count();
        (missed > 0).then(|| {
            "an OpenCL driver may run its back end only when a kernel is launched, and not every \
             one was"
                .into()
        })
    }

    fn improvise(&self, name: &str) -> Result<Dispatch, Compiled> {
        let (objects, mut local) = (Objects::new(self, name)?, [0usize; 3]);
        _ = call!(
            self.table,
            clGetKernelWorkGroupInfo(
                objects.kernel,
                self.device,
                CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                size_of_val(&local),
                local.as_mut_ptr().cast(),
                null_mut()
            )
        );
        let size = local.map(|size| size.max(1) as u64);
        let launch = Launch {
            kernel: name.into(),
            grid: Grid { dimensions: 3, size, offset: [0; 3], local: size },
            ..Launch::default()
        };
        let mut dispatch = Dispatch { launch, ..Dispatch::default() };
        for (binding, (_, ty, space)) in
            (0..).zip(unsafe { Api(self.table).parameters(objects.kernel) })
        {
            let mut argument =
                Argument { binding, resource: dispatch.resources.len(), ..Argument::default() };
            match (image_kind(&ty), space) {
                (Some(kind), _) => {
                    let image = Image {
                        kind,
                        format: CL_RGBA,
                        channel_type: CL_UNORM_INT8,
                        extent: [1, 1, 1 + u32::from(kind == CL_MEM_OBJECT_IMAGE3D)],
                        layers: 1,
                        levels: 1,
                        samples: 1,
                    };
                    dispatch.resources.push(Resource {
                        size: 4 * u64::from(image.extent[2]),
                        image: Some(image),
                        ..Resource::default()
                    });
                    argument.bound = Bound::Image(View::default());
                }
                _ if ty == "sampler_t" => argument.sampler = vec![Structure::default()],
                (_, CL_KERNEL_ARG_ADDRESS_LOCAL) => argument.size = 1024,
                (_, CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT) => {
                    dispatch
                        .resources
                        .push(Resource { size: IMPROVISED_SIZE, ..Resource::default() });
                    argument.bound = Bound::Buffer;
                    argument.offset = IMPROVISED_SIZE / 2;
                    argument.size = IMPROVISED_SIZE / 2;
                }
                // Only the driver knows a value's size, and it takes no other.
                _ => {
                    let size = (1..=MAX_VALUE_SIZE).find(|&size| {
                        call!(
                            self.table,
                            clSetKernelArg(
                                objects.kernel,
                                binding,
                                size,
                                [0u8; MAX_VALUE_SIZE].as_ptr().cast()
                            )
                        ) == CL_SUCCESS
                    });
                    argument.bound = Bound::Value(vec![0; size.unwrap_or(1)]);
                }
            }
            dispatch.arguments.push(argument);
        }
        Ok(dispatch)
    }
}

fn image_kind(type_name: &str) -> Option<cl_mem_object_type> {
    Some(match type_name.rsplit(' ').next()? {
        "image1d_t" => CL_MEM_OBJECT_IMAGE1D,
        "image1d_array_t" => CL_MEM_OBJECT_IMAGE1D_ARRAY,
        "image1d_buffer_t" => CL_MEM_OBJECT_IMAGE1D_BUFFER,
        "image2d_t" => CL_MEM_OBJECT_IMAGE2D,
        "image2d_array_t" => CL_MEM_OBJECT_IMAGE2D_ARRAY,
        "image3d_t" => CL_MEM_OBJECT_IMAGE3D,
        _ => return None,
    })
}

impl<'a> Objects<'a> {
    fn new(built: &'a Built<'a>, kernel: &str) -> Result<Self, Compiled> {
        let queue = made("queue", |_| built.queue)?;
        let mut objects = Self {
            built,
            queue,
            kernel: null_mut(),
            places: Vec::new(),
            memories: Vec::new(),
            samplers: Vec::new(),
        };
        let (name, mut result) = (CString::new(kernel).unwrap_or_default(), CL_INVALID_OPERATION);
        objects.kernel = call!(
            built.table,
            clCreateKernel(built.program, name.as_ptr(), &mut result),
            null_mut()
        );
        succeeded("clCreateKernel", result).map(|()| objects)
    }

    fn keep(
        &mut self,
        what: &str,
        create: impl FnOnce(&mut cl_int) -> cl_mem,
    ) -> Result<cl_mem, Compiled> {
        made(what, create).inspect(|&memory| self.memories.push(memory))
    }

    fn create(&mut self, resource: &Resource) -> Result<Place, Compiled> {
        let (Built { table, context, .. }, size) = (self.built, resource.size as usize);
        if resource.address != 0 {
            return made("shared virtual memory", |_| {
                call!(table, clSVMAlloc(*context, CL_MEM_READ_WRITE, size, 0), null_mut())
            })
            .map(Place::Shared);
        }
        let mut buffer = null_mut();
        if resource.image.is_none_or(|image| image.kind == CL_MEM_OBJECT_IMAGE1D_BUFFER) {
            buffer = self.keep("buffer", |result| {
                call!(
                    table,
                    clCreateBuffer(
                        *context,
                        CL_MEM_READ_WRITE,
                        size.max(LEAST_BUFFER_SIZE),
                        null_mut(),
                        result
                    ),
                    null_mut()
                )
            })?;
        }
        let Some(image) = resource.image else { return Ok(Place::Buffer(buffer, 0)) };
        let format = cl_image_format {
            image_channel_order: image.format,
            image_channel_data_type: image.channel_type,
        };
        let [image_width, image_height, image_depth] = image.extent.map(|size| size as usize);
        let shape = cl_image_desc {
            image_type: image.kind,
            image_width,
            image_height,
            image_depth,
            image_array_size: image.layers as usize,
            buffer,
            ..unsafe { std::mem::zeroed() }
        };
        let memory = self.keep("image", |result| {
            call!(
                table,
                clCreateImage(*context, CL_MEM_READ_WRITE, &format, &shape, null_mut(), result),
                null_mut()
            )
        })?;
        let packed = unsafe { Api(table).image(memory) }.filter(|(_, size)| *size == resource.size);
        packed
            .map(|(image, _)| Place::Image(memory, image))
            .ok_or_else(|| Compiled::Skipped("an image's contents are not of its size".into()))
    }

    fn write(&self, place: Place, bytes: &[u8]) -> Result<(), Compiled> {
        let (table, queue, from) = (self.built.table, self.queue, bytes.as_ptr() as *mut c_void);
        let result = match place {
            Place::Buffer(memory, _) => call!(
                table,
                clEnqueueWriteBuffer(
                    queue,
                    memory,
                    CL_TRUE,
                    0,
                    bytes.len(),
                    from,
                    0,
                    null(),
                    null_mut()
                )
            ),
            Place::Image(memory, image) => call!(
                table,
                clEnqueueWriteImage(
                    queue,
                    memory,
                    CL_TRUE,
                    [0; 3].as_ptr(),
                    region(&image).as_ptr(),
                    0,
                    0,
                    from,
                    0,
                    null(),
                    null_mut()
                )
            ),
            Place::Shared(start) => call!(
                table,
                clEnqueueSVMMemcpy(queue, CL_TRUE, start, from, bytes.len(), 0, null(), null_mut())
            ),
        };
        (result == CL_SUCCESS).ok_or_else(|| {
            Compiled::Skipped(format!("its memory cannot be written: {}", error_name(result)))
        })
    }

    fn set(&mut self, argument: &Argument, moves: &Moves) -> Result<(), Compiled> {
        let (table, context, kernel) = (self.built.table, self.built.context, self.kernel);
        let handle = |handle: *mut c_void| Vec::from((handle as usize).to_ne_bytes());
        let value = match (
            &argument.bound,
            self.places.get(argument.resource).filter(|_| argument.bound.has_resource()),
        ) {
            (_, Some(&Place::Shared(start))) => {
                return succeeded(
                    "clSetKernelArgSVMPointer",
                    call!(
                        table,
                        clSetKernelArgSVMPointer(
                            kernel,
                            argument.binding,
                            start.wrapping_byte_add(argument.offset as usize)
                        )
                    ),
                );
            }
            (_, Some(&Place::Buffer(parent, _))) if argument.offset > 0 => {
                let part = cl_buffer_region {
                    origin: argument.offset as usize,
                    size: argument.size as usize,
                };
                handle(self.keep("sub-buffer", |result| {
                    call!(
                        table,
                        clCreateSubBuffer(
                            parent,
                            0,
                            CL_BUFFER_CREATE_TYPE_REGION,
                            (&raw const part).cast(),
                            result
                        ),
                        null_mut()
                    )
                })?)
            }
            (_, Some(&(Place::Buffer(memory, _) | Place::Image(memory, _)))) => handle(memory),
            (Bound::Value(bytes), _) => {
                let mut bytes = bytes.clone();
                moves.apply(&mut bytes);
                bytes
            }
            _ if argument.sampler.is_empty() => {
                return succeeded(
                    "clSetKernelArg",
                    call!(
                        table,
                        clSetKernelArg(kernel, argument.binding, argument.size as usize, null())
                    ),
                );
            }
            _ => {
                let property = |(name, _): (&str, _)| {
                    argument.sampler[0]
                        .fields
                        .iter()
                        .find(|field| field.name == name)
                        .and_then(|field| Some(*field.values.first()? as u32))
                };
                let [normalized, addressing, filter] = SAMPLER_PROPERTIES.map(property);
                let addressing = addressing.unwrap_or(CL_ADDRESS_CLAMP);
                let filter = filter.unwrap_or(CL_FILTER_NEAREST);
                let sampler = made("sampler", |result| {
                    call!(
                        table,
                        clCreateSampler(
                            context,
                            normalized.unwrap_or(0),
                            addressing,
                            filter,
                            result
                        ),
                        null_mut()
                    )
                })?;
                self.samplers.push(sampler);
                handle(sampler)
            }
        };
        succeeded(
            "clSetKernelArg",
            call!(
                table,
                clSetKernelArg(kernel, argument.binding, value.len(), value.as_ptr().cast())
            ),
        )
    }

    fn launch(&self, grid: Grid) -> Result<(), Compiled> {
        let table = self.built.table;
        let shared = Vec::from_iter(self.places.iter().filter_map(|place| {
            if let Place::Shared(start) = place { Some(*start) } else { None }
        }));
        if !shared.is_empty() {
            _ = call!(
                table,
                clSetKernelExecInfo(
                    self.kernel,
                    CL_KERNEL_EXEC_INFO_SVM_PTRS,
                    size_of_val(&shared[..]),
                    shared.as_ptr().cast()
                )
            );
        }
        let [offset, size, local] =
            [grid.offset, grid.size, grid.local].map(|axes| axes.map(|count| count as usize));
        let given = |axes: &[usize; 3]| if *axes == [0; 3] { null() } else { axes.as_ptr() };
        let mut event = null_mut();
        match call!(
            table,
            clEnqueueNDRangeKernel(
                self.queue,
                self.kernel,
                grid.dimensions.min(3).into(),
                given(&offset),
                size.as_ptr(),
                given(&local),
                0,
                null(),
                &mut event
            )
        ) {
            result @ (CL_INVALID_WORK_GROUP_SIZE | CL_INVALID_WORK_ITEM_SIZE) => {
                return Err(Compiled::Skipped(format!(
                    "this device cannot run {grid}: {}",
                    error_name(result)
                )));
            }
            result => succeeded("clEnqueueNDRangeKernel", result)?,
        }
        let result = call!(table, clWaitForEvents(1, &event));
        _ = call!(table, clReleaseEvent(event));
        succeeded("clWaitForEvents", result)
    }
}

impl Drop for Objects<'_> {
    fn drop(&mut self) {
        let table = self.built.table;
        _ = call!(table, clFinish(self.queue));
        if !self.kernel.is_null() {
            _ = call!(table, clReleaseKernel(self.kernel));
        }
        self.memories.iter().rev().for_each(|&memory| _ = call!(table, clReleaseMemObject(memory)));
        self.samplers.iter().for_each(|&sampler| _ = call!(table, clReleaseSampler(sampler)));
        self.built.free_shared(&self.places);
    }
}

impl Drop for Built<'_> {
    fn drop(&mut self) {
        self.free_shared(&self.occupied);
        if !self.program.is_null() {
            _ = call!(self.table, clReleaseProgram(self.program));
        }
    }
}

//! Kernel launches. One whose data is kept is made to run alone: we wait for all that comes before
//! it, read its memory, and wait for it too before the application goes on.

use std::hash::BuildHasher;

use nirscope_format::{
    Argument, Blob, Bound, Dispatch, Grid, Resource, Results, View, possible_pointers,
};
use nirscope_opencl::{Api, Place, call};
use nirscope_recorder::{self as recorder, Extent, MAX_KEPT, Places, Run, Wish, guarded, merge};
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use crate::kernels::{Given, State, known};
use crate::next;

/// A dispatch with no contents yet, and where each of its resources is.
struct Plan {
    dispatch: Dispatch,
    places: Vec<Place>,
}

pub fn intercept(table: &mut cl_icd_dispatch) {
    table.clEnqueueNDRangeKernel = table.clEnqueueNDRangeKernel.and(Some(enqueue_range));
    table.clEnqueueTask = table.clEnqueueTask.and(Some(enqueue_task));
}

unsafe extern "C" fn enqueue_range(
    queue: cl_command_queue,
    kernel: cl_kernel,
    dimensions: cl_uint,
    offset: *const usize,
    size: *const usize,
    local: *const usize,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    let axes = |values: *const usize| {
        std::array::from_fn(|axis| {
            if values.is_null() || axis >= dimensions as usize {
                0
            } else {
                (unsafe { *values.add(axis) }) as u64
            }
        })
    };
    let grid = Grid {
        dimensions: dimensions.min(3) as u8,
        size: axes(size),
        offset: axes(offset),
        local: axes(local),
    };
    unsafe {
        launch(queue, kernel, grid, (count, waits), || {
            call!(
                next(),
                clEnqueueNDRangeKernel(
                    queue, kernel, dimensions, offset, size, local, count, waits, event
                )
            )
        })
    }
}

unsafe extern "C" fn enqueue_task(
    queue: cl_command_queue,
    kernel: cl_kernel,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    let grid = Grid { dimensions: 1, size: [1, 0, 0], offset: [0; 3], local: [1, 0, 0] };
    unsafe {
        launch(queue, kernel, grid, (count, waits), || {
            call!(next(), clEnqueueTask(queue, kernel, count, waits, event))
        })
    }
}

unsafe fn launch(
    queue: cl_command_queue,
    kernel: cl_kernel,
    grid: Grid,
    waits: (cl_uint, *const cl_event),
    call: impl FnOnce() -> cl_int,
) -> cl_int {
    guarded(recorder::count_submission);
    let written = guarded(|| unsafe { write_inputs(queue, kernel, grid, waits) }).flatten();
    let result = call();
    if let Some((key, plan)) = written.filter(|_| result == CL_SUCCESS) {
        guarded(|| {
            let after =
                unsafe { finish(queue, (0, std::ptr::null())).and_then(|()| plan.read(queue)) };
            after.map(|after| {
                recorder::record_results(&Results::recorded(key, &plan.dispatch, after))
            })
        });
    }
    result
}

unsafe fn write_inputs(
    queue: cl_command_queue,
    kernel: cl_kernel,
    grid: Grid,
    waits: (cl_uint, *const cl_event),
) -> Option<(nirscope_format::Key, Plan)> {
    let (mut wanted, known) = (None, known());
    let state = known.kernels.get(&(kernel as usize))?;
    let serial =
        recorder::list([&Run { kernel: state.kernel.clone(), grid, count: 1 }], |serial| {
            let likeness = || rustc_hash::FxBuildHasher.hash_one((grid, &state.arguments));
            let places = || Places { first: serial.ordinal..=serial.ordinal, may_repeat: false };
            wanted = (state.kernel.wish(places, likeness) == Wish::Yes).then(|| state.clone());
            wanted.is_some()
        });
    let could_deadlock = !known.unset_events.is_empty();
    drop(known);
    let state = wanted?;
    let head = Dispatch { serial, launch: state.kernel.launch(grid), ..Dispatch::default() };
    let plan = match could_deadlock {
        true => {
            Err("it could be waiting for a user event that the application had yet to set".into())
        }
        false => unsafe {
            finish(queue, waits).and_then(|()| Plan::new(queue, head.clone(), &state))
        },
    };
    match plan {
        Ok(plan) => Some((recorder::record_dispatch(&plan.dispatch)?, plan)),
        Err(problem) => {
            recorder::record_dispatch(&Dispatch { problem: Some(problem), ..head }).and(None)
        }
    }
}

unsafe fn finish(
    queue: cl_command_queue,
    (count, waits): (cl_uint, *const cl_event),
) -> Result<(), String> {
    let has_waited = count == 0 || call!(next(), clWaitForEvents(count, waits)) == CL_SUCCESS;
    (has_waited && call!(next(), clFinish(queue)) == CL_SUCCESS)
        .ok_or_else(|| "a command before it failed".into())
}

impl Plan {
    unsafe fn new(
        queue: cl_command_queue,
        dispatch: Dispatch,
        state: &State,
    ) -> Result<Self, String> {
        let (api, mut plan) = (Api(next()), Self { dispatch, places: Vec::new() });
        let (mut extents, mut buffers) = (Vec::new(), Vec::new());
        for (&binding, given) in &state.arguments {
            let mut argument = Argument { binding, ..Argument::default() };
            let handle = if let Given::Bytes(bytes) = given {
                bytes.as_slice().try_into().map_or(0, usize::from_ne_bytes)
            } else {
                0
            };
            let (is_memory, is_sampler) = Some(known())
                .map(|known| {
                    (
                        known.memories.contains(&handle),
                        handle != 0 && known.samplers.contains(&handle),
                    )
                })
                .unwrap_or_default();
            match given {
                Given::Null(size) => argument.size = *size as u64,
                Given::Pointer(0) => argument.size = size_of::<cl_mem>() as u64,
                Given::Pointer(address) => {
                    let outside = || {
                        format!("argument {binding} points to memory that is not from clSVMAlloc")
                    };
                    argument.resource = plan.add_shared(*address as u64).ok_or_else(outside)?;
                    (argument.bound, argument.offset) = (
                        Bound::Pointer,
                        *address as u64 - plan.dispatch.resources[argument.resource].address,
                    );
                }
                Given::Bytes(_) if is_sampler => {
                    argument.sampler = vec![unsafe { api.sampler(handle as cl_sampler) }]
                }
                Given::Bytes(bytes) if !is_memory => argument.bound = Bound::Value(bytes.clone()),
                Given::Bytes(_) => match unsafe { api.image(handle as cl_mem) } {
                    Some((image, size)) => {
                        argument.resource = plan.add(
                            Place::Image(handle as cl_mem, image),
                            Resource { size, image: Some(image), ..Resource::default() },
                        );
                        (argument.bound, argument.size) = (Bound::Image(View::default()), size);
                    }
                    None => {
                        let (parent, offset, size) = unsafe { api.buffer(handle as cl_mem) };
                        extents.push(Extent {
                            allocation: parent as u64,
                            bytes: offset..offset + size,
                        });
                        buffers.push(plan.dispatch.arguments.len());
                        (argument.bound, argument.size) = (Bound::Buffer, size);
                    }
                },
            }
            plan.dispatch.arguments.push(argument);
        }
        let (unions, places) = merge(&extents);
        for (position, (union, offset)) in buffers.into_iter().zip(places) {
            let Extent { allocation, bytes } = &unions[union];
            let resource = plan.add(
                Place::Buffer(*allocation as cl_mem, bytes.start as usize),
                Resource { size: bytes.end - bytes.start, ..Resource::default() },
            );
            plan.dispatch.arguments[position].resource = resource;
            plan.dispatch.arguments[position].offset = offset;
        }
        unsafe { plan.read_inputs(queue) }.map(|()| plan)
    }

    /// Shared memory may also be reached by pointers inside the arguments, or inside other memory.
    unsafe fn read_inputs(&mut self, queue: cl_command_queue) -> Result<(), String> {
        let has_shared = !known().shared.is_empty();
        let follow = |plan: &mut Self, bytes: &[u8]| {
            for (_, pointer) in possible_pointers(if has_shared { bytes } else { &[] }) {
                _ = plan.add_shared(pointer);
            }
        };
        for argument in self.dispatch.arguments.clone() {
            if let Bound::Value(bytes) = argument.bound {
                follow(self, &bytes);
            }
        }
        let mut position = 0;
        while let Some(&place) = self.places.get(position) {
            let total: u64 = self.dispatch.resources.iter().map(|resource| resource.size).sum();
            if total > MAX_KEPT {
                return Err(format!(
                    "it is given {} MiB, and at most {} are kept of one dispatch",
                    total >> 20,
                    MAX_KEPT >> 20
                ));
            }
            let contents = unsafe {
                Api(next()).read(queue, place, self.dispatch.resources[position].size as usize)
            }?;
            follow(self, &contents);
            self.dispatch.resources[position].contents = Some(Blob::new(contents));
            position += 1;
        }
        Ok(())
    }

    unsafe fn read(&self, queue: cl_command_queue) -> Result<Vec<Vec<u8>>, String> {
        self.places
            .iter()
            .zip(&self.dispatch.resources)
            .map(|(&place, resource)| unsafe {
                Api(next()).read(queue, place, resource.size as usize)
            })
            .collect()
    }

    fn add_shared(&mut self, pointer: u64) -> Option<usize> {
        let (start, size) = known()
            .shared
            .range(1..=(pointer as usize).max(1))
            .next_back()
            .map(|(&start, &size)| (start, size as u64))?;
        let resource = Resource { size, address: start as u64, ..Resource::default() };
        (pointer.wrapping_sub(start as u64) < size)
            .then(|| self.add(Place::Shared(start as *mut _), resource))
    }

    fn add(&mut self, place: Place, resource: Resource) -> usize {
        self.places.iter().position(|&own| own == place).unwrap_or_else(|| {
            self.places.push(place);
            self.dispatch.resources.push(resource);
            self.places.len() - 1
        })
    }
}

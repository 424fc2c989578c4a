//! Preloaded into a process that may come to run Mesa. Once a driver loads, it hooks the
//! compiler, and sends each shader to the supervisor whenever a pass has changed it.
//!
//! The probe gives no verdict. At a failure it publishes the thread's registers and parks, since
//! the process may hold any lock or have no stack left; the supervisor reads the rest from outside.

#![cfg(target_arch = "x86_64")]

mod attach;
mod hooks;
mod link;
mod owners;
mod patch;
mod screen;
mod signals;
mod thread;
mod tracker;
mod x86_64;

/// A heap of our own leaves the driver's laid out as it would be without us, and survives its
/// corruption.
#[global_allocator]
static HEAP: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// Called by a layer or a worker just before it hands the compile with this key to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn nirscope_compile_begins(key: &[u8; 16]) {
    thread::with(|thread| thread.compile_begins(*key));
}

#[unsafe(no_mangle)]
pub extern "C" fn nirscope_compile_ends() {
    thread::with(thread::Thread::compile_ends);
}

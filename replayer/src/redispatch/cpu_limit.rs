//! Bounds the CPU time of a dispatch on generated inputs, with which a correct shader may loop
//! forever. A driver cannot be interrupted, so the worker ends, and the replay skips the dispatch.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, raise};
use nix::sys::time::TimeValLike;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Of all threads of this process.
pub fn get_cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    let total =
        usage.map_or(0, |usage| (usage.user_time() + usage.system_time()).num_microseconds());
    Duration::from_micros(total.unsigned_abs())
}

/// Terminates the process if it uses over `limit` of CPU time while `action` runs.
pub fn run_with_cpu_limit<T>(limit: Duration, action: impl FnOnce() -> T) -> T {
    let (end, (sender, receiver)) = (get_cpu_time() + limit, mpsc::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if get_cpu_time() > end {
                    // Unlike SIGKILL, this is not taken for a kill from outside and retried.
                    let _ = raise(Signal::SIGALRM);
                }
            }
        });
        // Dropping the sender ends the thread, even if `action` panics.
        let _sender = sender;
        action()
    })
}

//! Bounds the wait for the validator, which cannot be interrupted.

use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::Duration;

/// The validator recurses over types and control flow.
const STACK_SIZE: usize = 64 << 20;

static TIMEOUT: RwLock<Duration> = RwLock::new(Duration::from_secs(60));

/// Sets how long [`crate::validate`] waits for one module, for the whole process.
pub fn set_validation_timeout(timeout: Duration) {
    if let Ok(mut current) = TIMEOUT.write() {
        *current = timeout;
    }
}

/// The error is the timeout. After it, `work` runs on unobserved.
pub fn run_with_timeout<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Duration> {
    let timeout = TIMEOUT.read().map_or(Duration::MAX, |timeout| *timeout);
    let (sender, receiver) = mpsc::channel();
    // If the thread cannot start, the sender is dropped, and the wait fails at once.
    let _ = thread::Builder::new().stack_size(STACK_SIZE).spawn(move || sender.send(work()));
    receiver.recv_timeout(timeout).map_err(|_| timeout)
}

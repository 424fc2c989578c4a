//! The time that a driver answers for. It does not pass while we are suspended, or while whoever
//! reads our output keeps the driver waiting, as a pager does.

use std::os::fd::AsFd;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const RESOLUTION: Duration = Duration::from_millis(10);

/// Whoever waits for a driver looks at the time far more often, so a longer gap is our own absence.
const LONGEST_GAP: Duration = Duration::from_millis(250);

/// Ordered by when they were started.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(now())
    }

    pub fn elapsed(self) -> Duration {
        now() - self.0
    }
}

fn now() -> Duration {
    static CLOCK: LazyLock<Mutex<(Instant, Duration)>> =
        LazyLock::new(|| Mutex::new((Instant::now(), Duration::ZERO)));
    let (looked, total) = &mut *CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let gap = looked.elapsed();
    if gap >= RESOLUTION {
        *looked += gap;
        if !is_output_full() {
            *total += gap.min(LONGEST_GAP);
        }
    }
    *total
}

fn is_output_full() -> bool {
    let (stdout, stderr) = (std::io::stdout(), std::io::stderr());
    let mut outputs =
        [stdout.as_fd(), stderr.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLOUT));
    poll(&mut outputs, PollTimeout::ZERO).is_ok_and(|ready| ready < 2)
}

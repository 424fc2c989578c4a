//! The probe's other end: builds each shader's timeline, verifies it, and examines stopped threads.

mod connection;
mod followed;
mod halt;
mod stopwatch;
mod watchdog;

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nirscope_evidence::{Cause, Level};
use nirscope_format::Key;
use nirscope_nir::Tables;
use nirscope_wire::Api;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use rustc_hash::{FxHashMap, FxHashSet};

use connection::Connection;
pub use followed::Followed;
pub use halt::{Halt, signal_name};
pub use stopwatch::Stopwatch;
pub use watchdog::ShaderWatchdog;

pub struct Supervisor {
    listener: UnixListener,
    name: String,
    connections: Vec<Connection>,
    shared: Shared,
}

/// What outlives any one connection.
#[derive(Default)]
struct Shared {
    drivers: FxHashMap<u64, Attached>,
    /// Shaders that no thread is working on any more.
    retired: Vec<Followed>,
    keep_all: bool,
    halts: Vec<Halt>,
    blind: Vec<String>,
    verified: usize,
    /// Compiles that the probe has verified some IR of, without sending it.
    screened: FxHashSet<Key>,
    /// Why we interrupted a thread, and whether it had been without news for long.
    interrupted: Option<(Cause, bool)>,
    /// Threads that the watchdog has interrupted, each with the timeout that it has exceeded.
    shader_samples: FxHashMap<i32, Duration>,
}

pub struct Attached {
    pub api: Api,
    pub path: PathBuf,
    pub level: Level,
    pub problem: Option<String>,
    tables: Arc<Tables>,
    /// We have seen it run passes.
    used: bool,
    /// A thread has stopped in it.
    pub has_halted: bool,
    /// The places that it has called passes from, if it has no macros to tell us of them.
    callers: FxHashSet<u64>,
    /// How many of those there were when we last looked for inlined passes, and what we found.
    inlined: RefCell<(usize, Vec<&'static str>)>,
}

impl Attached {
    pub fn inlined_passes(&self) -> Vec<&'static str> {
        if self.inlined.borrow().0 != self.callers.len()
            && let Ok(image) = nirscope_mesa::Image::open(&self.path)
        {
            self.inlined.replace((
                self.callers.len(),
                nirscope_mesa::inlined_passes(image, self.callers.iter().copied()),
            ));
        }
        self.inlined.borrow().1.clone()
    }
}

impl Supervisor {
    /// With `keep_all`, no snapshot is let go, however many a shader has.
    pub fn new(keep_all: bool) -> io::Result<Self> {
        use std::hash::{BuildHasher, RandomState};
        let name = format!("nirscope-{:016x}", RandomState::new().hash_one(std::process::id()));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            name,
            connections: Vec::new(),
            shared: Shared { keep_all, ..Shared::default() },
        })
    }

    pub fn socket_name(&self) -> &str {
        &self.name
    }

    /// Until a probe or one of `others` has something to read.
    pub fn wait(&self, others: &[BorrowedFd], timeout: Duration) {
        let own = self.connections.iter().map(Connection::as_fd).chain([self.listener.as_fd()]);
        let mut polled: Vec<_> = own
            .chain(others.iter().copied())
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // An interrupted wait is only a short one.
        let _ = nix::poll::poll(
            &mut polled,
            PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX),
        );
    }

    /// Deals with all that the probes had sent when it was called. A thread that has halted waits
    /// until it is resumed or killed.
    pub fn receive(&mut self) -> io::Result<Vec<Halt>> {
        loop {
            match self.listener.accept() {
                Ok((stream, _)) => self.connections.extend(Connection::new(stream)?),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        self.connections.retain_mut(|connection| connection.receive(&mut self.shared));
        Ok(std::mem::take(&mut self.shared.halts))
    }

    /// Hands over the shaders that no thread is working on any more. That a compile has ended does
    /// not make its shaders so: the driver's own threads may be at them.
    pub fn take_retired(&mut self) -> Vec<Followed> {
        let mut taken = std::mem::take(&mut self.shared.retired);
        taken.sort_by_key(|followed| followed.began);
        taken
    }

    /// Stops following the shaders that `wanted` picks by their compile, and hands them over.
    pub fn take(&mut self, wanted: impl Fn(Option<Key>) -> bool) -> Vec<Followed> {
        let is_wanted = |followed: &mut Followed| wanted(followed.timeline.compile);
        let mut taken: Vec<Followed> = self.shared.retired.extract_if(.., is_wanted).collect();
        for connection in &mut self.connections {
            taken.extend(connection.shaders.extract_if(.., is_wanted));
        }
        taken.sort_by_key(|followed| followed.began);
        taken
    }

    /// The process of a compile that has been under way for longer than this.
    pub fn overdue(&self, limit: Duration) -> Option<(i32, Key)> {
        let compiles = self
            .connections
            .iter()
            .filter_map(|connection| Some((connection.pid, connection.compile?)));
        compiles
            .filter(|(_, (_, began))| began.elapsed() > limit)
            .map(|(pid, (key, _))| (pid, key))
            .next()
    }

    /// Looks at busy threads that have run passes outside any compile call and then gone quiet.
    /// One that stays in the compiler for this long is reported as halted, and one that has gone
    /// idle is taken to be done with any shader that it left invalid.
    pub fn sample_background(&mut self, limit: Duration) {
        for connection in &mut self.connections {
            let wait = if connection.sampling.is_suspect { limit } else { limit / 4 };
            if connection.compile.is_none()
                && !connection.shaders.is_empty()
                && connection.sampling.asked.is_none()
                && !connection.sampling.is_running_shader
                && connection
                    .sampling
                    .idle
                    .into_iter()
                    .chain([connection.last_event])
                    .all(|time| time.elapsed() > wait)
            {
                if halt::running_threads(connection.pid).contains(&connection.thread) {
                    connection.sampling.asked = Some(limit);
                    halt::interrupt(connection.pid, connection.thread);
                } else {
                    connection.sampling.idle = Some(Stopwatch::start());
                    connection.sampling.is_suspect = false;
                    let is_invalid = |followed: &mut Followed| followed.invalid_step.is_some();
                    self.shared.retired.extend(connection.shaders.extract_if(.., is_invalid));
                }
            }
        }
    }

    /// Asks the thread that is keeping a process busy to stop. Each `attempt` tries another.
    pub fn interrupt(&mut self, pid: i32, cause: &Cause, attempt: usize) {
        let own = || self.connections.iter().filter(|connection| connection.pid == pid);
        let is_silent = |seconds: f64| {
            own().all(|each| each.last_event.elapsed().as_secs_f64() > seconds / 2.0)
        };
        let is_stalled = matches!(cause, Cause::Timeout { seconds } if is_silent(*seconds));
        let compiling =
            own().filter_map(|connection| Some((connection.compile?.1, connection.thread))).min();
        let mut threads = halt::running_threads(pid);
        threads.sort_by_key(|&thread| {
            (
                compiling.is_none_or(|(_, own)| own != thread),
                own().all(|connection| connection.thread != thread),
            )
        });
        // A driver's idle helper may be running just now; after that, we take the one that waits.
        let fallback = compiling.map_or(pid, |(_, thread)| thread);
        let thread = threads.first().copied().filter(|_| attempt == 0).unwrap_or(fallback);
        self.shared.interrupted.get_or_insert((cause.clone(), is_stalled));
        halt::interrupt(pid, thread);
    }

    /// The process that was interrupted is gone.
    pub fn forget_interrupt(&mut self) {
        self.shared.interrupted = None;
    }

    /// The driver that served an API. Where several were loaded and we saw none of them work, the
    /// one that shows the least.
    pub fn driver(&self, api: Api) -> Option<&Attached> {
        let drivers = self.shared.drivers.values().filter(|driver| driver.api == api);
        drivers.min_by_key(|driver| (!driver.has_halted, !driver.used, driver.level, &driver.path))
    }

    /// The libraries that may have served an API: all that were loaded, unless we saw one work.
    pub fn list_possible_libraries(&self, api: Api) -> Vec<PathBuf> {
        let get_evidence = |driver: &Attached| (driver.has_halted, driver.used);
        let strongest = self.driver(api).map(get_evidence);
        let drivers = self.shared.drivers.values().filter(|driver| driver.api == api);
        let possible = drivers.filter(|driver| Some(get_evidence(driver)) == strongest);
        possible.map(|driver| driver.path.clone()).collect()
    }

    fn is_compiling_on(&self, thread: i32) -> bool {
        let mut connections = self.connections.iter();
        connections.any(|connection| connection.thread == thread && connection.compile.is_some())
    }

    /// Every process that we have heard from and that is still there.
    pub fn processes(&self) -> impl Iterator<Item = i32> {
        self.connections.iter().map(|connection| connection.pid)
    }

    /// How many snapshots have been verified since the last call.
    pub fn take_verified(&mut self) -> usize {
        std::mem::take(&mut self.shared.verified)
    }

    pub fn take_screened(&mut self, compile: Key) -> bool {
        self.shared.screened.remove(&compile)
    }

    /// Ways in which the probe has failed since the last call.
    pub fn take_blind_spots(&mut self) -> Vec<String> {
        std::mem::take(&mut self.shared.blind)
    }
}

impl Shared {
    fn retire(&mut self, followed: Followed) {
        if followed.timeline.compile.is_some() || followed.invalid_step.is_some() {
            self.retired.push(followed);
        }
    }
}

/// For a caller that cannot tell when a thread will answer an interrupt.
pub struct Patience {
    since: Stopwatch,
    attempts: usize,
}

impl Patience {
    const STEP: Duration = Duration::from_millis(500);
    const ATTEMPTS: usize = 3;

    pub fn new() -> Self {
        Self { since: Stopwatch::start(), attempts: 0 }
    }

    /// Interrupts again when that is due. False once there is no more point in waiting.
    pub fn insist(&mut self, supervisor: &mut Supervisor, pid: i32, cause: &Cause) -> bool {
        if self.attempts == 0 || self.since.elapsed() > Self::STEP {
            supervisor.interrupt(pid, cause, self.attempts);
            (self.since, self.attempts) = (Stopwatch::start(), self.attempts + 1);
        }
        self.attempts <= Self::ATTEMPTS
    }
}

//! One probed thread.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nirscope_evidence::Cause;
use nirscope_format::Key;
use nirscope_wire::{self as wire, Event, NewShader, Reason};
use nix::sys::socket::{getsockopt, sockopt};

use super::{Attached, Followed, Shared, Stopwatch, halt};

/// As many as the probe itself follows on one thread.
const MAX_SHADERS: usize = 16;

/// More than a socket holds, so one read gets all that was waiting.
const READ_SIZE: usize = 1 << 20;

pub struct Connection {
    pub(super) stream: UnixStream,
    pub pid: i32,
    pub thread: i32,
    pub compile: Option<(Key, Stopwatch)>,
    pub last_event: Stopwatch,

    /// The most recently used is last.
    pub shaders: Vec<Followed>,
    /// The module that the translator was last given.
    pub(super) translated: Option<Arc<[u8]>>,
    pub(super) sampling: Sampling,
    input: Vec<u8>,
}

/// A driver's own thread compiles within no call that we could time, so we look at it now and then.
#[derive(Default)]
pub(super) struct Sampling {
    /// We have interrupted it to look, and would call it hung after this long.
    pub asked: Option<Duration>,
    /// It was compiling when we last looked, and has told us nothing since.
    pub is_suspect: bool,
    /// It was in a shader when we last looked, and has told us nothing since. Looking again would
    /// make it sleep, which the watchdog takes for progress.
    pub is_running_shader: bool,
    /// When we last found it idle.
    pub idle: Option<Stopwatch>,
}

impl Connection {
    /// `None` for another user's process: anyone can connect to an abstract socket.
    pub fn new(stream: UnixStream) -> io::Result<Option<Self>> {
        let peer = getsockopt(&stream, sockopt::PeerCredentials)?;
        stream.set_nonblocking(true)?;
        Ok((peer.uid() == nix::unistd::geteuid().as_raw()).then(|| Self {
            stream,
            pid: peer.pid(),
            thread: 0,
            compile: None,
            last_event: Stopwatch::start(),
            shaders: Vec::new(),
            translated: None,
            sampling: Sampling::default(),
            input: Vec::new(),
        }))
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    /// False once the thread has gone.
    pub(super) fn receive(&mut self, shared: &mut Shared) -> bool {
        let mut input = std::mem::take(&mut self.input);
        let mut is_open = match (&self.stream).take(READ_SIZE as u64).read_to_end(&mut input) {
            Ok(count) => count == READ_SIZE,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        let mut rest = input.as_slice();
        while let Some(event) = Event::take(&mut rest) {
            let Ok(event) = event else {
                shared.blind.push("the probe's messages were garbled".into());
                is_open = false;
                break;
            };
            self.handle(event, shared);
        }
        let used = input.len() - rest.len();
        if used > 0 {
            self.last_event = Stopwatch::start();
        }
        input.drain(..used);
        self.input = input;
        if !is_open {
            self.shaders.drain(..).for_each(|followed| shared.retire(followed));
        }
        is_open
    }

    fn handle(&mut self, event: Event, shared: &mut Shared) {
        self.sampling.is_suspect &= matches!(event, Event::Stopped(_));
        self.sampling.is_running_shader = false;
        match event {
            Event::Hello { thread } => self.thread = thread,
            Event::Driver(driver) => {
                shared.drivers.entry(driver.id).or_insert_with(|| attached(&driver));
                let _ = self.stream.write(&[0]);
            }
            Event::CompileBegan { key } => {
                (self.compile, self.translated) = (Some((Key(key), Stopwatch::start())), None)
            }
            Event::CompileEnded => {
                self.shaders.drain(..).for_each(|followed| shared.retire(followed));
                self.compile = None;
            }
            Event::Translating { module } => self.translated = Some(module.into()),
            Event::NewShader(shader) => self.follow(shader, shared),
            Event::Snapshot { shader, bytes } => {
                let keep_all = shared.keep_all;
                let unreadable = self
                    .shader(shader)
                    .and_then(|followed| followed.snapshot(bytes, keep_all).err());
                shared.blind.extend(
                    unreadable.map(|error| format!("a snapshot could not be read: {error}")),
                );
            }
            Event::PassBegan { shader, name, checked } => self
                .shader(shader)
                .into_iter()
                .for_each(|followed| followed.pass_began(name, checked)),
            Event::DirectCall { shader, name, caller } => {
                let Some(followed) = self.shader(shader) else { return };
                shared.verified += usize::from(followed.direct_call(name, caller.is_some()));
                if let Some(driver) = shared.drivers.get_mut(&followed.driver) {
                    driver.callers.extend(caller);
                }
            }
            Event::Validating { shader, when, missed_start } => {
                let Some(followed) = self.shader(shader) else { return };
                shared.verified += usize::from(followed.validating(when, missed_start));
                if followed.has_just_livelocked() && shared.interrupted.is_none() {
                    shared.interrupted = Some((Cause::Livelock, false));
                    halt::interrupt(self.pid, self.thread);
                }
            }
            Event::Screened { compile } => {
                shared.verified += 1;
                shared.screened.extend(compile.map(Key));
            }
            Event::Blind { reason } => shared.blind.push(reason.into()),
            Event::Stopped(stopped) => {
                let mut halt = halt::examine(self, &stopped, shared);
                self.sampling.is_running_shader = halt.is_running_shader;
                let is_interrupt = stopped.reason == Reason::Interrupt;
                let shader_timeout =
                    is_interrupt.then(|| shared.shader_samples.remove(&self.thread)).flatten();
                let compile_timeout = self.sampling.asked.take_if(|_| is_interrupt);
                if let Some(timeout) = shader_timeout.filter(|_| halt.is_running_shader) {
                    halt.stop.cause = Cause::Timeout { seconds: timeout.as_secs_f64() };
                } else if let Some(limit) = compile_timeout {
                    let is_compiling = halt.timeline.is_some();
                    if !(std::mem::replace(&mut self.sampling.is_suspect, is_compiling)
                        && is_compiling)
                    {
                        return halt.resume();
                    }
                    halt.stop.cause = Cause::Timeout { seconds: limit.as_secs_f64() };
                    halt.stop.is_stalled = true;
                } else if shader_timeout.is_some() && shared.interrupted.is_none() {
                    return halt.resume();
                }
                let library = halt.stop.frames.iter().find(|frame| frame.in_driver);
                let library = library.and_then(|frame| frame.library.as_deref()).map(OsStr::new);
                for driver in shared.drivers.values_mut() {
                    driver.has_halted |= driver.path.file_name() == library;
                }
                shared.halts.push(halt);
            }
        }
    }

    fn follow(&mut self, shader: NewShader, shared: &mut Shared) {
        let tables = shared.drivers.get_mut(&shader.driver).map(|driver| {
            driver.used = true;
            driver.tables.clone()
        });
        if self.shaders.len() == MAX_SHADERS {
            shared.retire(self.shaders.remove(0));
        }
        let mut followed = Followed::new(
            shader.number,
            shader.compile.map(Key),
            tables.unwrap_or_default(),
            self.translated.clone(),
        );
        (followed.is_deferred, followed.driver) = (self.compile.is_none(), shader.driver);
        self.shaders.push(followed);
    }

    pub(super) fn shader(&mut self, number: u32) -> Option<&mut Followed> {
        let position = self.shaders.iter().rposition(|followed| followed.number == number)?;
        self.shaders[position..].rotate_left(1);
        self.shaders.last_mut()
    }
}

fn attached(driver: &wire::Driver) -> Attached {
    Attached {
        api: driver.api,
        path: OsStr::from_bytes(driver.path).into(),
        level: driver.level,
        problem: driver.problem.map(Into::into),
        tables: Arc::new(nirscope_format::decode_tables(driver.tables).unwrap_or_default()),
        used: false,
        has_halted: false,
        callers: Default::default(),
        inlined: Default::default(),
    }
}

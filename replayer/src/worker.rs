//! The process that loads the driver during a replay.
//!
//! Its standard input is a socket. Each line that arrives tells of a [`Request`], and it answers
//! with lines of [`Reply`].

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};
use nirscope_format::{
    Argument, Batch, Bound, Capture, Compile, Dispatch, DriverInfo, Grid, Key, Need, Pipeline,
};
use nirscope_hw::{Compiled, Compiler, Job, Listing, Progress, Runner};
use nirscope_interop::{Store, complete_pipeline};
use nix::unistd::{ForkResult, fork};
use serde::{Deserialize, Serialize};

use crate::redispatch::{Comparison, Redispatch, Verdict, Wanted};
use crate::replay::{QUEUE_DEPTH, Task};
use crate::reporter::describe_exit;

/// Tells a worker to start the OpenCL driver and leave.
pub(crate) const LIST_ONLY_VARIABLE: &str = "NIRSCOPE_WORKER_LISTS_DEVICES";

/// Names the folder that holds the requests' files.
pub(crate) const FOLDER_VARIABLE: &str = "NIRSCOPE_WORKER_FOLDER";

/// A file in that folder with the one request of a worker that has no supervisor.
pub(crate) const SOLO_REQUEST: &str = "solo";

/// The driver's shader cache, in that folder.
pub(crate) const CACHE: &str = "cache";

/// It goes in a file, followed by its compile. Only its [`Slip`] is sent, so that no request can
/// fill the socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    index: usize,
    needs: Vec<Need>,
    reach_backend: bool,
    /// The capture that holds the dispatches.
    store: Option<PathBuf>,
    dispatches: Vec<Wanted>,
    comparison: Comparison,
    manner: Manner,
}

/// Where a request is. Making a file for each would take a twentieth of a sweep's time, so a few
/// take turns.
#[derive(Serialize, Deserialize)]
struct Slip {
    file: usize,
    request_size: usize,
    compile_size: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Manner {
    pub forks: bool,
    /// Ask for machine code.
    pub lists: bool,
    /// False for a GPU that is not there.
    pub executes: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Driver(DriverInfo),
    /// A driver call has begun, which restarts the clock.
    Calling {
        is_compile: bool,
    },
    /// The dispatch that is about to run, or `None` for a launch that we have made up.
    Running(Option<usize>),
    Judged(usize, Verdict),
    /// The rest of the request is up to this process.
    Forked(i32),
    /// It has ended, in this way.
    Reaped(i32, String),
    Listed(Listing),
    Done(Compiled),
}

/// What the probe knows a request by. Its content would not do, since two may be the same.
pub(crate) fn token(index: usize) -> Key {
    Key((index as u128).to_le_bytes())
}

#[derive(Default)]
struct Worker {
    compiler: Compiler,
    /// The latest that was opened.
    store: Option<(PathBuf, Capture)>,
    is_fork: bool,
}

/// A compile in progress, and the dispatches to run once it is built.
struct Building<'a, 'b> {
    replies: &'a mut Replies,
    compile: &'a Compile,
    keys: &'a [(Key, Key)],
    wanted: &'a [Wanted],
    redispatch: &'a mut Redispatch<'b>,
}

struct Replies {
    socket: Option<UnixStream>,
    token: Option<Key>,
}

pub fn serve() -> Result<()> {
    let mut replies = Replies { socket: None, token: None };
    if std::env::var_os(LIST_ONLY_VARIABLE).is_some() {
        Compiler::load_opencl(&mut replies).map_err(anyhow::Error::msg)?;
        nirscope_hw::ShaderCache::wait_for_libclc();
        return Ok(());
    }
    let folder =
        std::env::var_os(FOLDER_VARIABLE).context("only nirscope itself starts a worker")?;
    let (folder, mut worker) = (Path::new(&folder), Worker::default());
    if let Ok(line) = std::fs::read_to_string(folder.join(SOLO_REQUEST)) {
        let compiled = worker.carry_out(folder, &line, &mut replies)?.context("it forked")?;
        return Ok(writeln!(std::io::stderr(), "nirscope: the driver has returned: {compiled:?}")?);
    }
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    replies.socket = Some(socket.try_clone()?);
    for line in BufReader::new(socket).lines() {
        let compiled = worker.carry_out(folder, &line?, &mut replies)?;
        // It has served for libclc, and would hide the passes of a program that comes again.
        let _ = std::fs::remove_dir_all(folder.join(CACHE));
        // We will be killed, not asked to leave, and NIR_DEBUG=print goes through this buffer.
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        if let Some(compiled) = compiled {
            replies.send(&Reply::Done(compiled));
        }
        if worker.is_fork {
            // SAFETY: no preconditions. The driver's exit handlers would wait for threads that a
            // fork lacks.
            unsafe { libc::_exit(0) };
        }
    }
    Ok(())
}

impl Request {
    /// Writes the task's files, and returns the line to send.
    pub fn write(
        folder: &Path,
        number: usize,
        task: &Task,
        comparison: &Comparison,
        manner: Manner,
    ) -> Result<String> {
        let store = match task.store.filter(|_| !task.dispatches.is_empty()) {
            Some(Store::Bytes(bytes)) => {
                let path = folder.join(format!("{number}.nscap"));
                std::fs::write(&path, bytes)?;
                Some(path)
            }
            Some(Store::File(path)) => Some(path.clone()),
            None => None,
        };
        let request = Self {
            index: task.index,
            needs: task.needs.into(),
            reach_backend: task.reach_backend,
            store,
            dispatches: task
                .dispatches
                .iter()
                .map(|kept| Wanted {
                    position: kept.position,
                    key: kept.key.0,
                    results: kept.results.map(|key| key.0),
                })
                .collect(),
            comparison: comparison.clone(),
            manner,
        };
        let (request, mut batch) = (serde_json::to_vec(&request)?, Batch::in_memory());
        batch.compile(&task.compile)?;
        let slip = Slip {
            file: number % QUEUE_DEPTH,
            request_size: request.len(),
            compile_size: batch.bytes().len(),
        };
        let path = folder.join(slip.file.to_string());
        let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        file.write_all(&[&request, batch.bytes()].concat())?;
        Ok(serde_json::to_string(&slip)? + "\n")
    }

    /// With its compile, and the key of that.
    fn read(folder: &Path, line: &str) -> Result<(Self, Compile, Key)> {
        let slip: Slip = serde_json::from_str(line)?;
        let mut bytes = vec![0; slip.request_size + slip.compile_size];
        File::open(folder.join(slip.file.to_string()))?.read_exact(&mut bytes)?;
        let capture = Capture::from_bytes(bytes.split_off(slip.request_size))?;
        let key = *capture.compile_keys().first().context("a request without a compile")?;
        Ok((serde_json::from_slice(&bytes)?, capture.compile(key)?, key))
    }
}

impl Worker {
    /// `None` if a fork has done it.
    fn carry_out(
        &mut self,
        folder: &Path,
        line: &str,
        replies: &mut Replies,
    ) -> Result<Option<Compiled>> {
        let (request, mut compile, own) = Request::read(folder, line)?;
        let (mut has_generated_state, mut generation_error) = (false, None);
        if let Compile::Pipeline(pipeline) = &mut compile {
            let was_bare = pipeline.state.is_none();
            generation_error = complete_pipeline(pipeline).err().map(|error| error.to_string());
            has_generated_state = was_bare && pipeline.state.is_some();
        }
        replies.token = Some(token(request.index));
        let job = Job {
            compile: &compile,
            has_generated_state,
            generation_error: generation_error.as_deref(),
            needs: &request.needs,
            lists: request.manner.lists,
            executes: request.manner.executes,
            scratch: folder,
            reach_backend: request.reach_backend,
            idle: &nirscope_interop::idle_dispatch,
        };
        if request.manner.forks {
            self.compiler.prepare(&compile, replies);
            // SAFETY: the driver's threads are idle, and so hold no lock.
            if let ForkResult::Parent { child } = unsafe { fork() }? {
                let mut status = 0;
                // SAFETY: it writes only to `status`.
                unsafe { libc::waitpid(child.as_raw(), &mut status, 0) };
                replies.send(&Reply::Reaped(
                    child.as_raw(),
                    describe_exit(ExitStatus::from_raw(status)),
                ));
                return Ok(None);
            }
            nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
            self.is_fork = true;
            replies.send(&Reply::Forked(std::process::id() as i32));
        }
        for wanted in request.dispatches.iter().filter(|_| !request.manner.executes) {
            replies.send(&Reply::Judged(
                wanted.position,
                Verdict::NotRun(Compiled::Skipped("a target's GPU is not there to run it".into())),
            ));
        }
        let Some(store) = request.store.as_ref().filter(|_| request.manner.executes) else {
            return Ok(Some(self.compiler.compile(&job, replies)));
        };
        let opened = self
            .store
            .take()
            .filter(|(path, _)| path == store)
            .map_or_else(|| Capture::open(store).map(|capture| (store.clone(), capture)), Ok)?;
        // A script's is ours, and stays mapped.
        if store.starts_with(folder) && replies.socket.is_some() {
            std::fs::remove_file(store)?;
        }
        let capture = &self.store.insert(opened).1;

        let mut redispatch = Redispatch { capture, comparison: &request.comparison, latest: None };
        let mut compiled = Compiled::Skipped("it has no dispatch".into());
        // A script may go from one pipeline to another and back.
        for keys in redispatch.order(&request.dispatches, own).chunk_by(|a, b| a.1 == b.1) {
            let other = (keys[0].1 != own).then(|| capture.compile(keys[0].1).ok()).flatten();
            let compile = other.as_ref().unwrap_or(&compile);
            let mut building = Building {
                replies,
                compile,
                keys,
                wanted: &request.dispatches,
                redispatch: &mut redispatch,
            };
            let idle = &|pipeline: &_| idle_like(capture, keys[0].0, pipeline);
            compiled = self.compiler.compile(&Job { compile, idle, ..job }, &mut building);
        }
        Ok(Some(compiled))
    }
}

/// A driver may compile code for each format that it is shown, so the application's own images
/// stand in for any that we would make up.
fn idle_like(capture: &Capture, recorded: Key, pipeline: &Pipeline) -> Option<Dispatch> {
    let has_format = |own: &Argument| matches!(own.bound, Bound::Image(_) | Bound::Texels(_));
    let made_up = nirscope_interop::idle_dispatch(pipeline);
    made_up.filter(|idle| !idle.arguments.iter().any(has_format)).or_else(|| {
        let mut idle = capture.dispatch(recorded).ok()?;
        idle.launch.grid = Grid::default();
        Some(idle)
    })
}

impl Progress for Building<'_, '_> {
    fn driver(&mut self, driver: &DriverInfo) {
        self.replies.driver(driver)
    }

    fn preparing(&mut self) {
        self.replies.preparing()
    }

    fn compiling<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.replies.compiling(work)
    }

    fn improvising(&mut self) {
        self.replies.improvising()
    }

    fn listed(&mut self, listing: Listing) {
        self.replies.listed(listing)
    }

    fn built(&mut self, runner: &mut dyn Runner) {
        let Self { replies, redispatch, .. } = self;
        for &(key, _) in self.keys {
            let wanted = self.wanted.iter().find(|wanted| wanted.key == key.0);
            if let Some(wanted) = wanted {
                replies.send(&Reply::Running(Some(wanted.position)));
            }
            let verdict = nirscope_recorder::compiling(replies.token, || {
                redispatch.run(runner, self.compile, key, wanted, &mut || {
                    replies.send(&Reply::Calling { is_compile: true })
                })
            });
            if let Some(wanted) = wanted {
                replies
                    .send(&Reply::Judged(wanted.position, verdict.unwrap_or_else(Verdict::NotRun)));
            }
        }
    }
}

impl Replies {
    fn send(&mut self, reply: &Reply) {
        if let (Some(socket), Ok(line)) = (&mut self.socket, serde_json::to_string(reply)) {
            // If the supervisor is gone, so are we in a moment.
            let _ = socket.write_all((line + "\n").as_bytes());
        }
    }
}

impl Progress for Replies {
    fn driver(&mut self, driver: &DriverInfo) {
        self.send(&Reply::Driver(driver.clone()));
    }

    fn preparing(&mut self) {
        self.send(&Reply::Calling { is_compile: false });
    }

    fn compiling<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.send(&Reply::Calling { is_compile: true });
        nirscope_recorder::compiling(self.token, work)
    }

    fn built(&mut self, _: &mut dyn Runner) {}

    fn listed(&mut self, listing: Listing) {
        self.send(&Reply::Listed(listing));
    }

    fn improvising(&mut self) {
        self.send(&Reply::Running(None));
    }
}

//! One worker, from the outside.

use std::io::{PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nirscope_diagnosis::{Case, Kind, diagnose, shader_title};
use nirscope_evidence::Cause;
use nirscope_format::DriverInfo;
use nirscope_hw::{Compiled, Environment, Listing, ShaderCache};
use nirscope_wire::Depth;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{DriverOutput, Finished, Replay, Task, memory};
use crate::check::{Check, Skipping};
use crate::redispatch::Verdict;
use crate::reporter::{Ending, Sight, describe_exit};
use crate::supervisor::{Halt, Patience, Stopwatch, Supervisor};
use crate::worker::{CACHE, FOLDER_VARIABLE, Manner, Reply, Request, token};

const TICK: Duration = Duration::from_millis(50);
const KEPT_MESSAGES: usize = 2048;
const READ_LIMIT: u64 = 1 << 20;

pub struct Process {
    child: Child,
    depth: Depth,
    /// The fork that has the oldest task, and how it has ended if it has.
    fork: Option<(i32, Option<String>)>,
    submitted: usize,
    supervisor: Supervisor,
    socket: UnixStream,
    replies: Vec<u8>,
    stderr: PipeReader,
    messages: Vec<u8>,
    driver: Option<DriverInfo>,
    /// When the latest driver call began.
    called: Stopwatch,
    /// When we last looked at the memory that it has, and how much that was.
    weighed: (Instant, u64),
    memory_limit: u64,
    /// The driver has started, and has been given some compile.
    has_started: bool,
    halt: Option<Box<Halt>>,
    /// What is being run, if anything: a dispatch, or else a launch that we made up.
    running: Option<Option<usize>>,
    verdicts: Vec<(usize, Verdict)>,
    listing: Option<Listing>,
    has_run: bool,
    has_served: bool,
    scratch: TempDir,
}

impl Process {
    pub fn start(replay: &Replay, cache: &ShaderCache, depth: Depth) -> Result<Self> {
        let scratch = nirscope_format::create_private_directory()?;
        let supervisor = Supervisor::new(replay.trace.is_some() || replay.check != Check::Nothing)?;
        let mut environment = Environment::for_driver(replay.driver, scratch.path())?;
        environment.bind_old_loaders();
        cache.isolate(&mut environment, &scratch.path().join(CACHE))?;
        replay.tools.add_probe(&mut environment, supervisor.socket_name(), depth);
        match &replay.skipping {
            Skipping::Nothing => {}
            Skipping::Pass(pass) => environment.prepend("NIR_SKIP", pass, ","),
            Skipping::After(runs) => {
                environment.set(nirscope_wire::OPTIONAL_RUNS_VARIABLE, runs.to_string())
            }
        }
        environment.set(FOLDER_VARIABLE, scratch.path());

        let (socket, workers_socket) = UnixStream::pair()?;
        let (stderr, workers_stderr) = std::io::pipe()?;
        socket.set_nonblocking(true)?;
        fcntl(&stderr, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut command = replay.tools.worker();
        environment.apply(command.stdin(OwnedFd::from(workers_socket)).stderr(workers_stderr));
        command.stdout(match replay.output {
            DriverOutput::PassedOn => Stdio::inherit(),
            DriverOutput::AllToStderr => std::io::stderr().into(),
            DriverOutput::Hidden => Stdio::null(),
        });
        let child = spawn(command).context("cannot start a worker")?;
        Ok(Self {
            child,
            depth,
            fork: None,
            submitted: 0,
            supervisor,
            socket,
            replies: Vec::new(),
            stderr,
            messages: Vec::new(),
            driver: None,
            called: Stopwatch::start(),
            weighed: (Instant::now(), 0),
            memory_limit: replay.memory_limit.unwrap_or_else(|| memory::share(replay.workers())),
            has_started: false,
            halt: None,
            running: None,
            listing: None,
            has_run: false,
            has_served: false,
            verdicts: Vec::new(),
            scratch,
        })
    }

    pub fn submit(&mut self, replay: &Replay, task: &Task) -> Result<()> {
        let forks = replay.standby.is_some_and(|standby| standby.forks)
            && !task.reach_backend
            && task.dispatches.is_empty();
        self.submitted += 1;
        let request = Request::write(
            self.scratch.path(),
            self.submitted,
            task,
            &replay.comparison,
            Manner {
                forks,
                lists: replay.trace.is_some() || replay.courses.is_some(),
                executes: replay.driver.target.is_none(),
            },
        )?;
        // If the worker has died, `wait` will say so.
        let _ = self.socket.write_all(request.as_bytes());
        Ok(())
    }

    /// For the oldest task submitted. `None` if it ceases to be wanted.
    pub fn wait<'t>(
        &mut self,
        replay: &Replay,
        task: Task<'t>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<Finished<'t>>> {
        let mut patience = Patience::new();
        self.called = Stopwatch::start();
        let mut ending = loop {
            // In this order: whatever came before a reply, a halt or the end is then in hand too.
            let (status, was_halted) = (self.child.try_wait()?, self.halt.is_some());
            let done = self.read_replies()?;
            self.read_probe()?;
            self.read_messages(replay.output);
            let (pid, fork_end) = self.fork.clone().unwrap_or((self.child.id() as i32, None));
            let blind = |cause| Ending::Halted(Box::new(Halt::blind(pid, None, cause)));
            if let Some(compiled) = done {
                break Ending::Returned(compiled);
            } else if let Some(halt) = self.halt.take_if(|_| was_halted) {
                break Ending::Halted(halt);
            } else if let Some(how) = status.map(describe_exit).or(fork_end) {
                break blind(Cause::Vanished { how });
            } else if !is_wanted() {
                return Ok(None);
            } else if self.halt.is_none() {
                if let Some(cause) = self.excess(pid, replay)
                    && !patience.insist(&mut self.supervisor, pid, &cause)
                {
                    break blind(cause);
                }
                self.supervisor.wait(&[self.socket.as_fd(), self.stderr.as_fd()], TICK);
            }
        };

        let (own, is_halted) = (token(task.index), matches!(ending, Ending::Halted(_)));
        let fork = self.fork.take();
        if let Some((pid, None)) = fork.clone().filter(|_| is_halted) {
            let _ = kill(Pid::from_raw(pid), SIGKILL);
            self.supervisor.forget_interrupt();
            self.weighed.1 = 0;
        }
        let (running, mut verdicts) = (self.running.take(), std::mem::take(&mut self.verdicts));
        let is_made_up = |position: Option<usize>| {
            task.dispatches.iter().all(|kept| Some(kept.position) != position || kept.is_seeded)
        };
        if let (Ending::Halted(halt), Some(position)) = (&ending, running)
            && is_made_up(position)
            && !halt.is_compiling()
        {
            let why = "it crashed or hung on made-up data, which says nothing of the driver";
            verdicts.extend(
                position.map(|position| (position, Verdict::NotRun(Compiled::Skipped(why.into())))),
            );
            ending = Ending::Returned(Compiled::accepted(
                position.is_none().then(|| format!("it was run to reach the back end, and {why}")),
            ));
        }
        if let Ending::Halted(halt) = &ending
            && let Some(reason) = describe_error_in_generated_stage(halt)
        {
            ending = Ending::Returned(Compiled::accepted(Some(reason)));
        }
        let mut finished = Finished {
            verdicts,
            running: running.flatten(),
            // What a driver leaks must not be laid on a later compile.
            is_spent: is_halted && fork.is_none()
                || self.weighed.1 > self.memory_limit / 2
                || self.child.try_wait()?.is_some(),
            has_stopped: is_halted,
            was_killed: is_halted && self.child.try_wait()?.is_some_and(is_external_kill),
            listing: self.listing.take(),
            has_run: self.has_run,
            has_served: std::mem::replace(&mut self.has_served, true),
            shaders: self
                .supervisor
                .take(|compile| is_halted || compile.is_none_or(|key| key == own)),
            before_compile: is_halted && !self.has_started,
            driver: self.driver.clone(),
            sight: Sight::of(&self.supervisor, task.compile.api()),
            messages: String::from_utf8_lossy_owned(std::mem::take(&mut self.messages)),
            depth: self.depth,
            was_screened: self.supervisor.take_screened(own),
            verified: self.supervisor.take_verified(),
            blind_spots: self.supervisor.take_blind_spots(),
            ..Finished::new(task, ending)
        };
        if finished.was_screened || self.depth == Depth::Quick {
            finished.shaders.iter_mut().for_each(|shader| shader.timeline.is_partial = true);
        }
        Ok(Some(finished))
    }

    /// What the driver has taken too much of, if anything.
    fn excess(&mut self, pid: i32, replay: &Replay) -> Option<Cause> {
        if self.called.elapsed() > replay.timeout {
            return Some(Cause::Timeout { seconds: replay.timeout.as_secs_f64() });
        }
        if self.weighed.0.elapsed() >= TICK {
            self.weighed = (Instant::now(), memory::taken(pid).unwrap_or(0));
        }
        (self.weighed.1 > self.memory_limit)
            .then_some(Cause::Exhausted { limit: self.memory_limit })
    }

    /// Up to the end of the oldest task.
    fn read_replies(&mut self) -> Result<Option<Compiled>> {
        read_available(&self.socket, &mut self.replies);
        while let Some(end) = self.replies.iter().position(|&byte| byte == b'\n') {
            match serde_json::from_slice(&Vec::from_iter(self.replies.drain(..=end)))? {
                Reply::Driver(driver) => self.driver = Some(driver),
                Reply::Calling { is_compile } => {
                    (self.called, self.has_started) =
                        (Stopwatch::start(), self.has_started || is_compile)
                }
                Reply::Running(position) => (self.running, self.has_run) = (Some(position), true),
                Reply::Judged(position, verdict) => {
                    self.running = None;
                    self.verdicts.push((position, verdict));
                }
                Reply::Forked(pid) => self.fork = Some((pid, None)),
                Reply::Reaped(pid, how) => self
                    .fork
                    .iter_mut()
                    .filter(|fork| fork.0 == pid)
                    .for_each(|fork| fork.1 = Some(how.clone())),
                Reply::Listed(listing) => self.listing = Some(listing),
                Reply::Done(compiled) => return Ok(Some(compiled)),
            }
        }
        Ok(None)
    }

    fn read_probe(&mut self) -> Result<()> {
        for halt in self.supervisor.receive()? {
            self.halt.get_or_insert(Box::new(halt));
        }
        Ok(())
    }

    /// Passes on what the driver says, and keeps the start and the end of it for the report.
    fn read_messages(&mut self, output: DriverOutput) {
        let start = self.messages.len();
        read_available(&self.stderr, &mut self.messages);
        let text = String::from_utf8_lossy(&self.messages[start..]);
        // Mesa repeats names from the shader, which may be anything.
        let lines: Vec<String> = text.split('\n').map(nirscope_diagnosis::printable).collect();
        if output != DriverOutput::Hidden {
            let _ = std::io::stderr().write_all(lines.join("\n").as_bytes());
        }
        if self.messages.len() > 2 * KEPT_MESSAGES {
            self.messages.splice(KEPT_MESSAGES..self.messages.len() - KEPT_MESSAGES, *b"\n...\n");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A back-end error in a stage that nirscope added says nothing about the input's own stages.
fn describe_error_in_generated_stage(halt: &Halt) -> Option<String> {
    let Some((timeline, None)) = &halt.timeline else { return None };
    let case = Case { stop: Some(&halt.stop), timeline: Some(timeline), ..Case::default() };
    let is_generated = timeline.name.as_deref() == Some(nirscope_spirv::GENERATED_ENTRY_POINT);
    (is_generated && diagnose(&case)?.kind == Kind::BackendError).then(|| {
        let stage = shader_title(&timeline.stage, None);
        format!("the back end failed on the {stage} that nirscope generated")
    })
}

/// Whether the signal that ended a process is one that only another process sends.
fn is_external_kill(status: ExitStatus) -> bool {
    let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
    matches!(signal, Some(SIGKILL | SIGTERM | SIGHUP | SIGINT | SIGQUIT | SIGUSR1 | SIGUSR2))
}

/// However we end, the child does too. Linux ties that to the thread that started it, so all start
/// from one that lasts.
fn spawn(mut command: Command) -> Result<Child> {
    type Order = (Command, mpsc::Sender<std::io::Result<Child>>);
    static PARENT: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        std::thread::spawn(|| {
            for (mut command, child) in orders {
                _ = child.send(command.spawn());
            }
        });
        sender
    });
    // SAFETY: one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(SIGKILL)?)) };
    // Ctrl-C is for us. A worker that died of it would look like a crash.
    command.process_group(0);
    let (sender, child) = mpsc::channel();
    let _ = PARENT.send((command, sender));
    Ok(child.recv()??)
}

/// The source does not block, so the usual error is only that there is no more for now.
fn read_available(source: impl Read, into: &mut Vec<u8>) {
    let _ = source.take(READ_LIMIT).read_to_end(into);
}

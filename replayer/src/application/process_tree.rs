//! The application's processes: forwards signals to them, and decides when they have ended.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustc_hash::FxHashSet;

use crate::Tools;
use crate::supervisor::Stopwatch;

const TERMINATION_SIGNALS: [Signal; 4] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const OTHER_FORWARDED_SIGNALS: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM];

/// How long a process gets to act on a termination signal before we stop waiting for it.
pub const TERMINATION_TIMEOUT: Duration = Duration::from_secs(1);

/// How often `/proc` is searched for background processes.
pub const SCAN_INTERVAL: Duration = Duration::from_millis(100);

/// While this exists, the signals above do not affect this process.
pub struct ProcessTree {
    launcher: Pid,
    /// The launcher's, once it has ended.
    pub status: Option<ExitStatus>,
    /// The statuses of the background processes that failed.
    pub background_failures: Vec<(i32, ExitStatus)>,
    /// The latest request to terminate.
    pub termination: Option<Termination>,
    has_children: bool,
    last_scan: Option<Stopwatch>,
    /// Runs from when the launcher or a process with a driver was last seen.
    idle_time: Stopwatch,
    terminated_pids: FxHashSet<Pid>,
    signals: SignalFd,
    previous_mask: SigSet,
}

#[derive(Clone, Copy)]
pub struct Termination {
    pub signal: Signal,
    pub received: Stopwatch,
    /// A terminal signals the whole process group, so the application already has the signal.
    is_from_terminal: bool,
    /// It arrived after the launcher had ended.
    pub is_late: bool,
}

impl ProcessTree {
    /// The calling process must have no other thread, which would receive the signals instead.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let forwarded = TERMINATION_SIGNALS.into_iter().chain(OTHER_FORWARDED_SIGNALS);
        let mask: SigSet =
            forwarded.filter(|&signal| !is_ignored(signal)).chain([Signal::SIGCHLD]).collect();
        let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // A process whose parent ends then becomes our child, not that of init.
        set_child_subreaper(true)?;
        let previous_mask = mask.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let mut tree = Self {
            launcher: Pid::this(),
            status: None,
            background_failures: Vec::new(),
            termination: None,
            has_children: true,
            last_scan: None,
            idle_time: Stopwatch::start(),
            terminated_pids: FxHashSet::default(),
            signals,
            previous_mask,
        };
        // SAFETY: setting the signal mask is async-signal-safe.
        unsafe { command.pre_exec(move || Ok(previous_mask.thread_set_mask()?)) };
        tree.launcher = Pid::from_raw(command.spawn()?.id() as i32);
        Ok(tree)
    }

    /// Forwards pending signals and reaps the children that have ended.
    pub fn update(&mut self) -> io::Result<()> {
        // Signals come first, so that one that also ended the launcher does not count as late.
        while let Some(info) = self.signals.read_signal()? {
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => {}
                signal => self.forward_signal(signal, info.ssi_code == libc::SI_KERNEL),
            }
        }
        self.reap_children()
    }

    /// Whether the launcher has ended, and no process with a driver has been seen for
    /// `idle_timeout`. A daemon that the application started may never end.
    pub fn has_ended(&mut self, idle_timeout: impl FnOnce() -> Duration) -> bool {
        if self.status.is_none() || !self.has_children {
            return self.status.is_some();
        }
        if self.last_scan.is_some_and(|scan| scan.elapsed() < SCAN_INTERVAL) {
            return false;
        }
        self.last_scan = Some(Stopwatch::start());
        let users = Vec::from_iter(find_descendants().into_iter().filter(|&pid| has_driver(pid)));
        if !users.is_empty() {
            self.idle_time = Stopwatch::start();
        }
        let Some(termination) = self.termination else {
            return self.idle_time.elapsed() > idle_timeout();
        };
        // A shell dies of the signal without passing it on to the program that it runs.
        for &pid in users.iter().filter(|_| !termination.is_from_terminal) {
            if self.terminated_pids.insert(pid) {
                let _ = kill(pid, termination.signal);
            }
        }
        users.is_empty() || termination.received.elapsed() > 3 * TERMINATION_TIMEOUT
    }

    /// Kills the launcher and `pids`, and waits for the launcher.
    pub fn kill(&mut self, pids: impl IntoIterator<Item = i32>) {
        let launcher = self.status.is_none().then_some(self.launcher);
        for pid in launcher.into_iter().chain(pids.into_iter().map(Pid::from_raw)) {
            let _ = kill(pid, Signal::SIGKILL);
        }
        if let Some(launcher) = launcher {
            let _ = nix::sys::wait::waitpid(launcher, None);
            self.status = Some(ExitStatus::from_raw(libc::SIGKILL));
        }
    }

    /// Returns `name (pid)` for each process that is still running.
    pub fn list_survivors(&self) -> Vec<String> {
        let describe = |pid| {
            let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
            Some(format!("{} (pid {pid})", name.trim_end()))
        };
        match self.has_children {
            true => find_descendants().into_iter().filter_map(describe).collect(),
            false => Vec::new(),
        }
    }

    fn forward_signal(&mut self, signal: Signal, is_from_terminal: bool) {
        let is_late = self.status.is_some();
        // A hangup goes to the session leader alone.
        let is_from_terminal =
            is_from_terminal && matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
        let targets = match (is_from_terminal, is_late) {
            (true, _) => Vec::new(),
            (false, false) => vec![self.launcher],
            (false, true) => find_children(&list_parents(), Pid::this()).collect(),
        };
        for &pid in &targets {
            let _ = kill(pid, signal);
        }
        if TERMINATION_SIGNALS.contains(&signal) {
            let received = Stopwatch::start();
            self.termination = Some(Termination { signal, received, is_from_terminal, is_late });
            self.terminated_pids = targets.into_iter().collect();
        }
    }

    fn reap_children(&mut self) -> io::Result<()> {
        loop {
            let mut raw_status = 0;
            // SAFETY: the call writes only `raw_status`.
            let pid = unsafe { libc::waitpid(-1, &mut raw_status, libc::WNOHANG) };
            let status = ExitStatus::from_raw(raw_status);
            match pid {
                0 => return Ok(()),
                -1 if self.status.is_none() => return Err(io::Error::last_os_error()),
                -1 => {
                    self.has_children = false;
                    return Ok(());
                }
                _ if pid == self.launcher.as_raw() && self.status.is_none() => {
                    (self.status, self.idle_time) = (Some(status), Stopwatch::start());
                }
                _ => self.background_failures.extend((!status.success()).then_some((pid, status))),
            }
        }
    }
}

/// Is readable when [`ProcessTree::update`] has something to do.
impl AsFd for ProcessTree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let _ = set_child_subreaper(false);
        let _ = self.previous_mask.thread_set_mask();
    }
}

/// `nohup` and a shell's background jobs start with some signals ignored.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Returns each live process with its parent.
fn list_parents() -> Vec<(Pid, Pid)> {
    let read_entry = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
        (state != "Z").then_some((Pid::from_raw(pid), Pid::from_raw(parent)))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read_entry).collect()
}

fn find_children(parents: &[(Pid, Pid)], parent: Pid) -> impl Iterator<Item = Pid> {
    parents.iter().filter(move |entry| entry.1 == parent).map(|entry| entry.0)
}

fn find_descendants() -> Vec<Pid> {
    let parents = list_parents();
    let mut descendants = Vec::from_iter(find_children(&parents, Pid::this()));
    let mut index = 0;
    while let Some(&parent) = descendants.get(index) {
        descendants.extend(find_children(&parents, parent));
        index += 1;
    }
    descendants
}

/// Whether a loader has put one of our layers into the process.
fn has_driver(pid: Pid) -> bool {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let layers = [Tools::VULKAN_LAYER, Tools::OPENCL_LAYER].into_iter().chain(Tools::OPENGL_LAYERS);
    layers.into_iter().any(|layer| maps.contains(layer))
}

//! Finds a thread that is stuck in a shader, on a device that is the CPU.
//!
//! The time that an application spends waiting proves nothing: it may poll, or wait for a semaphore
//! that it signals later. A driver's thread sleeps between dispatches, so one that runs shader code
//! without ever sleeping, while nothing more is submitted, is still in the same one.

use std::time::Duration;

use nirscope_wire::Api;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Stopwatch, Supervisor, halt};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The start of the names of llvmpipe's rasterizer and compute threads.
const LLVMPIPE_THREAD_PREFIX: &str = "llvmpipe-";

#[derive(Default)]
pub struct ShaderWatchdog {
    last_poll: Option<Stopwatch>,
    submission_count: u64,
    threads: FxHashMap<i32, ThreadActivity>,
}

struct ThreadActivity {
    sleep_count: u64,
    /// Runs from when `sleep_count` or the thread's state last changed.
    unchanged_time: Stopwatch,
    is_running: bool,
    last_sample: Option<Stopwatch>,
}

struct ThreadStatus {
    name: String,
    is_running: bool,
    sleep_count: u64,
}

impl ShaderWatchdog {
    /// Interrupts a thread that has been busy for longer than `timeout`. The supervisor reports it
    /// as halted if it turns out to be in a shader, and otherwise resumes it.
    pub fn poll(
        &mut self,
        supervisor: &mut Supervisor,
        timeout: Duration,
        get_submission_count: impl FnOnce() -> u64,
    ) {
        if self.last_poll.is_some_and(|poll| poll.elapsed() < POLL_INTERVAL) {
            return;
        }
        self.last_poll = Some(Stopwatch::start());
        let submission_count = get_submission_count();
        if std::mem::replace(&mut self.submission_count, submission_count) != submission_count {
            return self.threads.clear();
        }
        let has_opengl = supervisor.driver(Api::OpenGl).is_some();
        if submission_count == 0 && !has_opengl {
            return;
        }
        let mut previous = std::mem::take(&mut self.threads);
        for pid in FxHashSet::from_iter(supervisor.processes()) {
            let statuses = read_thread_statuses(pid);
            for (thread, status) in &statuses {
                let is_unchanged = |old: &ThreadActivity| {
                    (old.sleep_count, old.is_running) == (status.sleep_count, status.is_running)
                };
                let activity = previous.remove(thread).filter(is_unchanged);
                self.threads
                    .insert(*thread, activity.unwrap_or_else(|| ThreadActivity::new(status)));
            }
            let is_overdue = |thread: &i32| self.threads[thread].unchanged_time.elapsed() > timeout;
            // OpenGL's draws are not counted, so there the sign of being stuck is that no other
            // thread has woken up either.
            let is_quiet = |(thread, status): &(i32, ThreadStatus)| {
                is_overdue(thread) || status.name == nirscope_recorder::READBACK_THREAD_NAME
            };
            if has_opengl && !statuses.iter().all(is_quiet) {
                continue;
            }
            let suspects = statuses.iter().filter(|(thread, status)| {
                status.is_running
                    && is_overdue(thread)
                    && (!has_opengl || status.name.starts_with(LLVMPIPE_THREAD_PREFIX))
                    && !supervisor.is_compiling_on(*thread)
            });
            let suspect =
                suspects.map(|(thread, _)| (self.threads[thread].last_sample, *thread)).min();
            if let Some((last_sample, thread)) = suspect
                && last_sample.is_none_or(|sample| sample.elapsed() > timeout / 4)
                && let Some(activity) = self.threads.get_mut(&thread)
            {
                activity.last_sample = Some(Stopwatch::start());
                supervisor.shared.shader_samples.insert(thread, timeout);
                halt::interrupt(pid, thread);
            }
        }
    }
}

impl ThreadActivity {
    fn new(status: &ThreadStatus) -> Self {
        let ThreadStatus { sleep_count, is_running, .. } = *status;
        Self { sleep_count, is_running, unchanged_time: Stopwatch::start(), last_sample: None }
    }
}

fn read_thread_statuses(pid: i32) -> Vec<(i32, ThreadStatus)> {
    let read_status = |entry: std::fs::DirEntry| {
        let text = String::from_utf8_lossy_owned(std::fs::read(entry.path().join("status")).ok()?);
        let get_field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let status = ThreadStatus {
            name: get_field("Name:")?.into(),
            is_running: get_field("State:")?.starts_with('R'),
            sleep_count: get_field("voluntary_ctxt_switches:")?.parse().ok()?,
        };
        Some((entry.file_name().to_str()?.parse().ok()?, status))
    };
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(read_status).collect()
}

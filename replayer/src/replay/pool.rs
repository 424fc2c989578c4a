//! Keeps each worker fed, and replaces it when it has stopped.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use nirscope_evidence::Cause;
use nirscope_hw::{Compiled, Compiler, ShaderCache};
use nirscope_wire::Depth;

use super::process::Process;
use super::{Done, Finished, Replay, Task};
use crate::redispatch::Verdict;
use crate::reporter::{Ending, Sight};
use crate::supervisor::Followed;

/// A worker has its next compile already, so that it never waits while we deal with the last.
pub const QUEUE_DEPTH: usize = 2;
const MAX_REPEATS: usize = 8;

pub struct Pool<'a> {
    replay: &'a Replay<'a>,
    cache: ShaderCache,
    tasks: Mutex<Option<Receiver<Task<'a>>>>,
    /// No item from this one on is wanted any more.
    end: AtomicUsize,
    /// How many compiles have had to be done again.
    repeats: AtomicUsize,
}

/// A worker between one replay and the next.
pub struct Standby {
    /// A compile with nothing to launch is done in a fork, so that a stop does not cost the
    /// worker. Only such a compile can be, since a fork has none of the driver's threads.
    pub(super) forks: bool,
    worker: Mutex<Option<Process>>,
}

impl Standby {
    pub fn new(forks: bool) -> Self {
        Self { forks, worker: Mutex::default() }
    }

    fn exchange(&self, worker: Option<Process>) -> Option<Process> {
        std::mem::replace(&mut self.worker.lock().unwrap_or_else(PoisonError::into_inner), worker)
    }
}

impl<'a> Pool<'a> {
    pub fn new(replay: &'a Replay<'a>, cache: ShaderCache, tasks: Receiver<Task<'a>>) -> Self {
        Self {
            replay,
            cache,
            tasks: Mutex::new(Some(tasks)),
            end: AtomicUsize::new(usize::MAX),
            repeats: AtomicUsize::new(0),
        }
    }

    pub fn is_wanted(&self, index: usize) -> bool {
        index < self.end.load(Ordering::SeqCst) && !self.replay.cancelled.load(Ordering::SeqCst)
    }

    pub fn has_stopped_at(&self, index: usize) -> bool {
        self.end.load(Ordering::SeqCst) <= index + 1
    }

    pub fn close(&self) {
        self.end.store(0, Ordering::SeqCst);
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn work(&self, results: &SyncSender<Done<'a>>) {
        let standby = self.replay.standby;
        match self.serve(standby.and_then(|standby| standby.exchange(None)), results) {
            Ok(idle) => _ = standby.map(|standby| standby.exchange(idle)),
            Err(error) => _ = results.send(Err(error)),
        }
        if self.replay.cancelled.load(Ordering::SeqCst) {
            // A reader may be waiting to hand over a task.
            self.tasks.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
    }

    /// Returns the worker, if it is fit for more.
    fn serve(
        &self,
        mut worker: Option<Process>,
        results: &SyncSender<Done<'a>>,
    ) -> Result<Option<Process>> {
        let mut held = VecDeque::new();
        loop {
            // Readers hand tasks over out of order, so one that is still wanted may be behind one
            // that is not.
            if held.iter().any(|task: &Task| !self.is_wanted(task.index)) {
                worker = None;
                held.retain(|task| self.is_wanted(task.index));
            }
            while held.len() < QUEUE_DEPTH
                && let Some(task) = self.next_task()
            {
                match (Compiler::unsupported(&task.compile), &mut worker) {
                    (Some(reason), _) => {
                        _ = results.send(Ok((
                            task.index,
                            Ok(Finished::new(task, Ending::Returned(Compiled::Skipped(reason)))),
                        )))
                    }
                    (None, running) => {
                        running
                            .as_mut()
                            .map(|worker| worker.submit(self.replay, &task))
                            .transpose()?;
                        held.push_back(task);
                        // The driver can load while the next task is being validated.
                        self.ensure_running(&mut worker, &held)?;
                    }
                }
            }
            self.ensure_running(&mut worker, &held)?;
            let (Some(task), Some(running)) = (held.pop_front(), &mut worker) else {
                return Ok(worker);
            };
            let index = task.index;
            let Some(mut finished) = running.wait(self.replay, task, || self.is_wanted(index))?
            else {
                worker = None;
                continue;
            };

            let stopped = worker.take_if(|_| finished.is_spent);
            if (finished.may_be_inherited() || finished.was_killed) && self.replay.standby.is_none()
                || finished.depth != Depth::Followed
                    && (finished.has_stopped || finished.is_suspect())
            {
                drop(stopped);
                finished = self.confirm(finished)?;
            }
            let stops = finished.before_compile || !self.replay.keep_going && finished.is_failure();
            if stops {
                self.end.fetch_min(index + 1, Ordering::SeqCst);
            }
            if let Some(courses) = self.replay.courses {
                courses.add(index, &finished.shaders, finished.listing.as_ref());
            }
            // Thousands may have to wait for their turn behind one that hangs.
            if self.replay.comparison.shelf.is_none() && !finished.is_failure() {
                finished.shaders.iter_mut().for_each(Followed::forget);
            }
            if results.send(Ok((index, Ok(finished)))).is_err() {
                return Ok(None);
            }
        }
    }

    /// Does a compile again, alone and followed through its passes.
    fn confirm(&self, first: Finished<'a>) -> Result<Finished<'a>> {
        self.repeats.fetch_add(1, Ordering::Relaxed);
        let task = &first.task;
        let mut fresh = Process::start(self.replay, &self.cache, Depth::Followed)?;
        fresh.submit(self.replay, task)?;
        let alone = fresh.wait(self.replay, task.clone(), || self.is_wanted(task.index))?;
        Ok(match alone {
            // It may have stopped again, on data that we made up, which is no failure.
            Some(alone) if alone.is_failure() || alone.has_stopped => alone,
            Some(alone) if first.was_killed => {
                Finished { was_killed: true, passes_alone: true, ..alone }
            }
            alone => Finished { passes_alone: alone.is_some(), ..first },
        })
    }

    /// Where many compiles fail, following them all is quicker than doing those twice.
    fn depth(&self) -> Depth {
        match self.replay.depth() {
            Depth::Screened if self.repeats.load(Ordering::Relaxed) > MAX_REPEATS => {
                Depth::Followed
            }
            depth => depth,
        }
    }

    fn next_task(&self) -> Option<Task<'a>> {
        self.tasks
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()?
            .iter()
            .find(|task| self.is_wanted(task.index))
    }

    fn ensure_running(&self, worker: &mut Option<Process>, held: &VecDeque<Task>) -> Result<()> {
        if worker.is_none() && !held.is_empty() {
            let started = worker.insert(Process::start(self.replay, &self.cache, self.depth())?);
            held.iter().try_for_each(|task| started.submit(self.replay, task))?;
        }
        Ok(())
    }
}

impl<'a> Finished<'a> {
    fn is_failure(&self) -> bool {
        let is_wrong = |(_, verdict): &(usize, Verdict)| {
            matches!(verdict, Verdict::Different(_) | Verdict::NotRun(Compiled::Refused { .. }))
        };
        self.is_suspect() || self.verdicts.iter().any(is_wrong)
    }

    /// The driver stopped, refused the compile or made invalid IR.
    fn is_suspect(&self) -> bool {
        !self.is_refused_as_expected() && self.ending.is_failure(&self.shaders)
    }

    /// An earlier compile may have corrupted the heap, or filled it.
    fn may_be_inherited(&self) -> bool {
        let Ending::Halted(halt) = &self.ending else { return false };
        self.has_served
            && matches!(
                halt.stop.cause,
                Cause::Signal { .. } | Cause::Vanished { .. } | Cause::Exhausted { .. }
            )
    }

    pub fn has_stopped_compiling(&self) -> bool {
        matches!(&self.ending, Ending::Halted(halt) if halt.is_compiling())
            || self.shaders.iter().any(|shader| shader.invalid_step.is_some())
    }

    pub fn is_refused_as_expected(&self) -> bool {
        self.task.expects_refusal
            && matches!(self.ending, Ending::Returned(Compiled::Refused { .. }))
    }

    pub fn new(task: Task<'a>, ending: Ending) -> Self {
        Self {
            task,
            ending,
            shaders: Vec::new(),
            before_compile: false,
            driver: None,
            sight: Sight::default(),
            messages: String::new(),
            listing: None,
            depth: Depth::Followed,
            was_screened: false,
            verified: 0,
            verdicts: Vec::new(),
            running: None,
            is_spent: false,
            has_stopped: false,
            has_run: false,
            has_served: false,
            passes_alone: false,
            was_killed: false,
            blind_spots: Vec::new(),
        }
    }
}

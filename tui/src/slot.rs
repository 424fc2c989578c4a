//! One piece of work at a time, on a thread of its own, with its latest result.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;

use anyhow::{Result, anyhow};

pub struct Slot<K, T> {
    done: Option<(K, Result<T>)>,
    running: Option<Running<K, T>>,
}

struct Running<K, T> {
    key: K,
    result: Receiver<Result<T>>,
    is_wanted: Arc<AtomicBool>,
}

impl<K, T> Default for Slot<K, T> {
    fn default() -> Self {
        Self { done: None, running: None }
    }
}

impl<K: Clone + PartialEq, T: Send + 'static> Slot<K, T> {
    /// Sees that the work for `key` is done or under way, and waits for it until `deadline`.
    /// Returns its result once, when it arrives. The work may give up when it is no longer wanted.
    pub fn want(
        &mut self,
        key: K,
        deadline: Instant,
        work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static,
    ) -> Option<&Result<T>> {
        if let Some(stale) = self
            .running
            .as_ref()
            .filter(|running| running.key != key || !running.is_wanted.load(Ordering::Relaxed))
        {
            stale.is_wanted.store(false, Ordering::Relaxed);
            if self.get(&key).is_none() {
                drop(stale.wait(deadline)?);
            }
            self.running = None;
        }
        if self.get(&key).is_some() {
            return None;
        }
        let running = self.running.get_or_insert_with(|| {
            let ((sender, result), is_wanted) = (mpsc::channel(), Arc::new(AtomicBool::new(true)));
            let flag = is_wanted.clone();
            std::thread::spawn(move || sender.send(work(&|| flag.load(Ordering::Relaxed))).ok());
            Running { key, result, is_wanted }
        });
        let result = running.wait(deadline)?;
        Some(&self.done.insert((self.running.take()?.key.clone(), result)).1)
    }

    pub fn get(&self, key: &K) -> Option<&Result<T>> {
        self.done.as_ref().filter(|(own, _)| own == key).map(|(_, result)| result)
    }
}

impl<K, T> Running<K, T> {
    fn wait(&self, deadline: Instant) -> Option<Result<T>> {
        match self.result.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(result) => Some(result),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(Err(anyhow!("this is a bug in nirscope; please report it")))
            }
        }
    }
}

impl<K, T> Drop for Running<K, T> {
    fn drop(&mut self) {
        self.is_wanted.store(false, Ordering::Relaxed);
    }
}

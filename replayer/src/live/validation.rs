//! Validates a capture's SPIR-V on another thread, because the validator cannot be interrupted and
//! can take a minute on one module.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};

use nirscope_diagnosis::{CheckedModule, ModuleChecker};
use nirscope_format::Capture;

use super::TICK;

const QUEUE_LENGTH: usize = 64;

/// The validator recurses over nested constructs, so it gets as much as a main thread has.
const STACK_SIZE: usize = 8 << 20;

pub struct BackgroundValidator {
    results: Receiver<Vec<CheckedModule>>,
    abandoned_count: usize,
}

impl BackgroundValidator {
    pub fn start(capture: &Arc<Capture>) -> std::io::Result<Self> {
        let (capture, (sender, results)) = (capture.clone(), sync_channel(QUEUE_LENGTH));
        std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
            let checker = ModuleChecker::default();
            capture.compile_keys().into_iter().try_for_each(|key| {
                sender.send(capture.compile(key).map_or_default(|compile| checker.check(&compile)))
            })
        })?;
        Ok(Self { results, abandoned_count: 0 })
    }

    /// Returns the modules of the next compile, or none once `is_cancelled` has returned true.
    pub fn receive_next(&mut self, mut is_cancelled: impl FnMut() -> bool) -> Vec<CheckedModule> {
        if self.abandoned_count == 0 {
            loop {
                match self.results.recv_timeout(TICK) {
                    Ok(modules) => return modules,
                    Err(RecvTimeoutError::Timeout) if !is_cancelled() => {}
                    Err(_) => break,
                }
            }
        }
        self.abandoned_count += 1;
        Vec::new()
    }

    pub fn count_abandoned(&self) -> Option<usize> {
        Some(self.abandoned_count).filter(|&count| count > 0)
    }
}

//! A thread that writes snapshots as the device makes them. Vulkan cannot wait for the middle of a
//! command buffer, so it polls.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nirscope_recorder::{READBACK_THREAD_NAME, guarded, locked};

use crate::snapshot::Snapshot;

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Those of one submission, which are made in order. One that is dropped will never run.
type Submission = VecDeque<Weak<Snapshot>>;

#[derive(Default)]
pub struct Courier {
    /// `None` while no thread is running.
    inbox: Arc<Mutex<Option<Vec<Submission>>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Courier {
    pub fn expect(&self, snapshots: Vec<Weak<Snapshot>>) {
        if snapshots.is_empty() {
            return;
        }
        settle_at_exit(&snapshots);
        let mut thread = locked(&self.thread);
        let mut inbox = locked(&self.inbox);
        if inbox.is_none() {
            let shared = self.inbox.clone();
            let builder = thread::Builder::new().name(READBACK_THREAD_NAME.into());
            // Without the thread, the copies are still taken when their command buffer is reset.
            let Ok(started) = builder.spawn(move || deliver(&shared)) else { return };
            thread.replace(started).map(JoinHandle::join);
        }
        inbox.get_or_insert_default().push(snapshots.into());
    }

    /// Once every snapshot has been dropped.
    pub fn finish(&self) {
        locked(&self.thread).take().map(JoinHandle::join);
    }
}

/// An application may exit the moment that its dispatches are done, and destroy nothing.
fn settle_at_exit(snapshots: &[Weak<Snapshot>]) {
    static EXPECTED: Mutex<Vec<Weak<Snapshot>>> = Mutex::new(Vec::new());
    static PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn settle() {
        if PROCESS.get() == Some(&std::process::id()) {
            guarded(|| {
                for snapshot in locked(&EXPECTED).iter().filter_map(Weak::upgrade) {
                    snapshot.settle();
                }
            });
        }
    }
    PROCESS.get_or_init(|| {
        unsafe { libc::atexit(settle) };
        std::process::id()
    });
    let mut expected = locked(&EXPECTED);
    expected.retain(|own| own.upgrade().is_some_and(|own| own.is_armed()));
    expected.extend_from_slice(snapshots);
}

fn deliver(inbox: &Mutex<Option<Vec<Submission>>>) {
    let (mut pending, mut nap) = (Vec::<Submission>::new(), SHORTEST_NAP);
    loop {
        {
            let mut inbox = locked(inbox);
            pending.append(inbox.get_or_insert_default());
            if pending.is_empty() {
                return *inbox = None;
            }
        }
        pending.retain_mut(|submission| {
            while let Some(snapshot) = submission.front() {
                match snapshot.upgrade().and_then(|snapshot| snapshot.advance()) {
                    Some(false) => return true,
                    Some(true) => {}
                    None => _ = submission.pop_front(),
                }
                nap = SHORTEST_NAP;
            }
            false
        });
        thread::sleep(nap);
        nap = (nap * 5 / 4).min(LONGEST_NAP);
    }
}

//! Lists every dispatch, at next to no cost for each.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use nirscope_format::{Grid, Launch, Launches, Serial};
use rustc_hash::FxHashMap;

use crate::{Kernel, append, locked};

/// So many lists are written at once. An application that submits more often than that has the
/// rest written in batches, and a crash then loses the last batch.
const PROMPT_LISTS: usize = 1000;
const BATCH_TIME: Duration = Duration::from_millis(50);

/// Equal dispatches in a row.
#[derive(Clone)]
pub struct Run {
    pub kernel: Arc<Kernel>,
    pub grid: Grid,
    pub count: u32,
}

struct Stream {
    process: u32,
    pending: Launches,
    positions: FxHashMap<(usize, Grid), u32>,
    next: u64,
    lists: usize,
    written: Instant,
}

static STREAM: LazyLock<Mutex<Stream>> = LazyLock::new(|| {
    extern "C" fn at_exit() {
        for stream in
            STREAM.try_lock().iter_mut().filter(|stream| stream.process == std::process::id())
        {
            stream.write();
        }
    }
    // SAFETY: the C library also runs it if we are unloaded first.
    unsafe { libc::atexit(at_exit) };
    Mutex::new(Stream::new())
});

/// The place that the next dispatch will have.
pub fn next_ordinal() -> u64 {
    locked(&STREAM).next
}

/// Returns the place of the first. `is_urgent` is asked, with that place, whether they must be in
/// the file before they run.
pub fn list<'a>(
    runs: impl IntoIterator<Item = &'a Run>,
    is_urgent: impl FnOnce(Serial) -> bool,
) -> Serial {
    let mut stream = locked(&STREAM);
    // A forked child has its parent's state.
    if stream.process != std::process::id() {
        *stream = Stream::new();
    }
    let first = Serial { ordinal: stream.next, ..stream.pending.first };
    for run in runs {
        stream.add(run);
    }
    if is_urgent(first) || stream.lists < PROMPT_LISTS || stream.written.elapsed() > BATCH_TIME {
        stream.write();
    }
    first
}

impl Kernel {
    pub fn launch(&self, grid: Grid) -> Launch {
        Launch { compile: self.compile, kernel: self.name.clone(), grid }
    }
}

impl Stream {
    fn new() -> Self {
        let process = std::process::id();
        let first = Serial { stream: RandomState::new().hash_one(process), ordinal: 0 };
        Self {
            process,
            pending: Launches { first, ..Launches::default() },
            positions: FxHashMap::default(),
            next: 0,
            lists: 0,
            written: Instant::now(),
        }
    }

    fn add(&mut self, run: &Run) {
        let Launches { launches, runs, .. } = &mut self.pending;
        let position = *self
            .positions
            .entry((Arc::as_ptr(&run.kernel) as usize, run.grid))
            .or_insert_with(|| {
                launches.push(run.kernel.launch(run.grid));
                launches.len() as u32 - 1
            });
        match runs.last_mut() {
            Some([last, count]) if *last == position && count.checked_add(run.count).is_some() => {
                *count += run.count
            }
            _ => runs.push([position, run.count]),
        }
        self.next += u64::from(run.count);
    }

    fn write(&mut self) {
        if self.pending.runs.is_empty() {
            return;
        }
        append(|batch| batch.launches(&self.pending));
        self.pending = Launches {
            first: Serial { ordinal: self.next, ..self.pending.first },
            ..Launches::default()
        };
        self.positions.clear();
        (self.lists, self.written) = (self.lists + 1, Instant::now());
    }
}

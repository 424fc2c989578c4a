//! What the layers share: appending to the capture, and telling the probe which compile is which.
//!
//! This runs inside someone else's process. It must never take that process down, it holds no
//! descriptor that a `close` could spoil, and a compile is in the file before the driver sees it.

mod environment;
mod extents;
mod file;
mod listing;
mod refuge;
mod selection;
mod staging;

pub use environment::{LAUNCH_SETTINGS_VARIABLE, get_executable_name, select_compiler_settings};
pub use extents::{Extent, merge};
pub use file::mark_incomplete;
pub use listing::{Run, list, next_ordinal};
pub use refuge::{REFUGE_VARIABLE, Refuge, Shelter, count_submission};
pub use selection::{
    Kernel, Places, SELECTION_VARIABLE, Selection, Wish, is_wanted_at, keeps_data, keeps_repeats,
};
pub use staging::{Head, Inputs, MAX_RUNS, Moment, Staging};

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use nirscope_format::{Batch, Capture, Compile, Dispatch, Key, Outcome, Results};

use file::{PATH, lose};

/// Names the capture, which must already have its header.
pub const CAPTURE_VARIABLE: &str = "NIRSCOPE_CAPTURE";

/// The size, in bytes, past which no more of the dispatches' data is kept.
pub const LIMIT_VARIABLE: &str = "NIRSCOPE_SIZE_LIMIT";

/// The name of the thread that polls for a device's copies.
pub const READBACK_THREAD_NAME: &str = "nirscope-read";

/// The most that is kept of one dispatch.
pub const MAX_KEPT: u64 = 256 << 20;

pub const DEFAULT_SIZE_LIMIT: u64 = 2 << 30;

const PAST_LIMIT: &str =
    "the capture reached its --size-limit, so no data was kept from this dispatch on";

static LIMIT: LazyLock<u64> = LazyLock::new(|| {
    std::env::var(LIMIT_VARIABLE)
        .ok()
        .and_then(|limit| limit.parse().ok())
        .unwrap_or(DEFAULT_SIZE_LIMIT)
});
static IS_FULL: AtomicBool = AtomicBool::new(false);

/// Each compile's position among those of this process.
static COMPILES: Mutex<BTreeMap<Key, usize>> = Mutex::new(BTreeMap::new());

/// Only saves space, so a thread that finds it locked does without.
static STORED_BLOBS: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());

struct Probe {
    begins: extern "C" fn(&[u8; 16]),
    ends: extern "C" fn(),
}

static PROBE: LazyLock<Option<Probe>> = LazyLock::new(|| {
    let process = libloading::os::unix::Library::this();
    // SAFETY: these are the probe's own signatures, and a preloaded library is never unloaded.
    unsafe {
        Some(Probe {
            begins: *process.get(b"nirscope_compile_begins\0").ok()?,
            ends: *process.get(b"nirscope_compile_ends\0").ok()?,
        })
    }
});

thread_local! {
    /// Zink makes Vulkan's calls from inside OpenGL's.
    static UNDER_WAY: Cell<Option<Key>> = const { Cell::new(None) };
}

pub fn is_probed() -> bool {
    PROBE.is_some()
}

/// Runs a driver call, with the probe, if there is one, knowing what it compiles.
pub fn compiling<T>(key: Option<Key>, call: impl FnOnce() -> T) -> T {
    let Some((probe, key)) = PROBE.as_ref().zip(key) else { return call() };
    let outer = UNDER_WAY.replace(Some(key));
    (probe.begins)(&key.0);
    let result = call();
    (probe.ends)();
    UNDER_WAY.set(outer);
    if let Some(outer) = outer {
        (probe.begins)(&outer.0);
    }
    result
}

/// Runs a layer's own bookkeeping. If that panics, the capture is marked as incomplete.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| lose("a bug in the recorder")).ok()
}

pub fn record(describe: impl FnOnce() -> Compile) -> Option<Key> {
    guarded(environment::record_added_settings);
    let key = append(|batch| batch.compile(&describe()))?;
    let mut compiles = locked(&COMPILES);
    let next = compiles.len();
    compiles.entry(key).or_insert(next);
    Some(key)
}

/// Returns its key if its data is in the file.
pub fn record_dispatch(dispatch: &Dispatch) -> Option<Key> {
    if selection::skips_duplicates() && dispatch.problem.is_none() && is_duplicate(dispatch) {
        append(|batch| batch.duplicate(dispatch.serial));
        return None;
    }
    let size = std::fs::metadata(PATH.as_ref()?).map_or(0, |file| file.len());
    if size + room_for(dispatch) <= *LIMIT {
        return append(|batch| batch.dispatch(dispatch)).filter(|_| dispatch.problem.is_none());
    }
    if !IS_FULL.swap(true, Ordering::Relaxed) {
        let _ = writeln!(std::io::stderr(), "nirscope: {PAST_LIMIT}");
        append(|batch| batch.dispatch(&past_limit(dispatch)));
    }
    None
}

/// Whether an earlier dispatch had the same launch, arguments and data.
fn is_duplicate(dispatch: &Dispatch) -> bool {
    static SEEN_INPUTS: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());
    let inputs = Dispatch { serial: Default::default(), ..dispatch.clone() };
    // Past the size limit, the earlier dispatch may not have been stored.
    !is_full()
        && nirscope_format::encode_dispatch(&inputs)
            .is_ok_and(|encoded| !locked(&SEEN_INPUTS).insert(Key::of(&encoded)))
}

/// Its results may take as much again as its inputs.
fn room_for(dispatch: &Dispatch) -> u64 {
    dispatch.resources.iter().map(|resource| 2 * resource.size).sum()
}

/// What stands in the capture for a dispatch that there was no room for.
fn past_limit(dispatch: &Dispatch) -> Dispatch {
    Dispatch {
        serial: dispatch.serial,
        launch: dispatch.launch.clone(),
        problem: Some(PAST_LIMIT.into()),
        ..Dispatch::default()
    }
}

/// How many bytes of copies may be waiting in command buffers.
pub fn staging_limit() -> u64 {
    DEFAULT_SIZE_LIMIT.max(*LIMIT)
}

pub fn record_results(results: &Results) {
    append(|batch| batch.results(results));
}

/// A panic of ours must not spread to the application's other threads.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_full() -> bool {
    IS_FULL.load(Ordering::Relaxed)
}

fn compile_position(key: Key) -> Option<usize> {
    locked(&COMPILES).get(&key).copied()
}

pub fn record_outcome(compile: Key, code: i32, log: String) {
    append(|batch| batch.outcome(&Outcome { compile, code, log, binary: None }));
}

/// The application has taken a compile's binary, and may load it again, in another process too.
pub fn record_binary(compile: Key, binary: &[u8]) {
    append(|batch| {
        batch.outcome(&Outcome {
            compile,
            code: 0,
            log: String::new(),
            binary: Some(Key::of(binary)),
        })
    });
}

pub fn source_of(binary: &[u8]) -> Option<Compile> {
    let (capture, wanted) = (Capture::open(PATH.as_ref()?).ok()?, Some(Key::of(binary)));
    let outcome = capture.outcomes().flatten().find(|outcome| outcome.binary == wanted)?;
    capture.compile(outcome.compile).ok()
}

fn append<T>(fill: impl FnOnce(&mut Batch) -> nirscope_format::Result<T>) -> Option<T> {
    let path = PATH.as_ref()?;
    let write = || -> nirscope_format::Result<T> {
        let is_stored = |key| STORED_BLOBS.try_lock().is_ok_and(|stored| stored.contains(&key));
        let mut batch = Batch::new(&is_stored);
        let result = fill(&mut batch)?;
        file::append(path, batch.bytes())?;
        STORED_BLOBS.try_lock().iter_mut().for_each(|stored| stored.extend(batch.blobs()));
        Ok(result)
    };
    guarded(write)?.map_err(|error| lose(&error.to_string())).ok()
}

//! Opens a capture or a trace, and decodes its records when they are asked for.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use nirscope_nir::{Shader, Tables};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::container::{self, Kind, Record, Scan};
use crate::{Api, Blob, Compile, Error, Key, Outcome, Result, Run, Timeline, codec};

pub struct Capture {
    file: Box<dyn AsRef<[u8]> + Send + Sync>,
    scan: Scan,
    by_key: FxHashMap<Key, usize>,
    tables: Mutex<FxHashMap<Key, Arc<Tables>>>,
    latest_run: Mutex<Option<Blob>>,
}

/// As much of a timeline as it takes to list it.
pub struct TimelineEntry {
    pub key: Key,
    pub compile: Option<Key>,
    pub stage: String,
    pub name: Option<String>,
}

/// A timeline whose snapshots are still in the file.
pub struct StoredTimeline {
    /// Its snapshots have no bytes.
    pub outline: Timeline,
    pub(crate) places: Vec<(Key, Range<usize>)>,
}

impl Capture {
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: captures only grow, so the mapped bytes stay as they are.
        Self::from_bytes(unsafe { memmap2::Mmap::map(&File::open(path)?)? })
    }

    pub fn from_bytes(file: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let scan = container::scan(file.as_ref())?;
        let by_key =
            scan.records.iter().enumerate().rev().map(|(at, record)| (record.key, at)).collect();
        Ok(Self {
            file: Box::new(file),
            scan,
            by_key,
            tables: Mutex::default(),
            latest_run: Mutex::default(),
        })
    }

    /// How many stretches of the file hold no sound record. A cut-off end is not one.
    pub fn damaged(&self) -> usize {
        self.scan.damaged
    }

    /// Whether a recorder failed to write something.
    pub fn lost_records(&self) -> bool {
        self.scan.lost_records
    }

    /// In the order that they began. One that an application asked for twice is listed once. A
    /// trace lists what its input did.
    pub fn compile_keys(&self) -> Vec<Key> {
        let is_trace = self.records(Kind::RUN).next().is_none();
        let mut seen = FxHashSet::default();
        self.records(Kind::COMPILE)
            .map(|record| record.key)
            .filter(|&key| seen.insert(key) || is_trace)
            .collect()
    }

    pub fn holds(&self, key: Key) -> bool {
        self.by_key.contains_key(&key)
    }

    pub fn compile(&self, key: Key) -> Result<Compile> {
        codec::decode_compile(self.blob(key)?.bytes(), &|key| self.blob(key))
    }

    /// Much quicker than reading all of the compile.
    pub fn api(&self, compile: Key) -> Result<Api> {
        codec::decode_api(self.blob(compile)?.bytes())
    }

    pub fn outcomes(&self) -> impl Iterator<Item = Result<Outcome>> {
        self.payloads(Kind::OUTCOME).map(|payload| codec::decode_outcome(payload?.bytes()))
    }

    /// Its `environment` includes the variables that the application's processes added.
    pub fn run(&self) -> Option<Run> {
        let mut runs = self
            .payloads(Kind::RUN)
            .filter_map(|payload| codec::decode_run(payload.ok()?.bytes()).ok());
        let mut run = runs.next()?;
        let mut seen = FxHashSet::from_iter(run.environment.iter().cloned());
        let added = runs.flat_map(|later| later.environment);
        run.environment.extend(added.filter(|setting| seen.insert(setting.clone())));
        Some(run)
    }

    /// Why any OpenCL calls that the application made are missing. One that brought a loader of its
    /// own has had them recorded after all.
    pub fn opencl_unseen(&self) -> Option<String> {
        let is_opencl = |key| self.api(key).is_ok_and(|api| api == Api::OpenCl);
        self.run()?.opencl_unseen.filter(|_| !self.compile_keys().into_iter().any(is_opencl))
    }

    /// The JSON report of the run that made this trace.
    pub fn report(&self) -> Option<Result<Blob>> {
        self.payloads(Kind::REPORT).last()
    }

    /// In the order written. One that was written twice is listed once.
    pub fn timelines(&self) -> impl Iterator<Item = Result<TimelineEntry>> {
        let mut seen = FxHashSet::default();
        let records = self.records(Kind::TIMELINE).filter(move |record| seen.insert(record.key));
        records.map(|record| codec::decode_timeline_entry(&record.blob((*self.file).as_ref())?))
    }

    pub fn timeline(&self, key: Key) -> Result<StoredTimeline> {
        codec::decode_timeline(self.blob(key)?.bytes(), &|key| self.tables(key), &|key| {
            self.blob(key)
        })
    }

    /// Unpacks only the snapshots that are stored with this one, and keeps those for the next call.
    pub fn shader(&self, timeline: &StoredTimeline, snapshot: usize) -> Result<Shader> {
        let (key, range) = timeline.places.get(snapshot).ok_or(Error::MissingRecord)?;
        let latest = || self.latest_run.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = latest().clone().filter(|run| run.key() == *key);
        let run = kept.map_or_else(|| self.blob(*key), Ok)?;
        *latest() = Some(run.clone());
        codec::decode_shader(run.bytes().get(range.clone()).ok_or(Error::MissingRecord)?)
    }

    /// Reads a timeline with the bytes of all its snapshots.
    pub fn load_timeline(&self, key: Key) -> Result<Timeline> {
        let StoredTimeline { mut outline, places } = self.timeline(key)?;
        let mut current_run: Option<Blob> = None;
        for (snapshot, (run_key, range)) in outline.snapshots.iter_mut().zip(places) {
            let cached = current_run.take().filter(|run| run.key() == run_key);
            let run = current_run.insert(cached.map_or_else(|| self.blob(run_key), Ok)?);
            snapshot.bytes = run.bytes().get(range).ok_or(Error::MissingRecord)?.into();
        }
        Ok(outline)
    }

    fn tables(&self, key: Key) -> Result<Arc<Tables>> {
        let mut cache = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tables) = cache.get(&key) {
            return Ok(tables.clone());
        }
        let tables = Arc::new(codec::decode_tables(self.blob(key)?.bytes())?);
        Ok(cache.entry(key).or_insert(tables).clone())
    }

    pub(crate) fn blob(&self, key: Key) -> Result<Blob> {
        let position = self.by_key.get(&key).ok_or(Error::MissingRecord)?;
        self.scan.records[*position].blob((*self.file).as_ref())
    }

    pub(crate) fn records(&self, kind: Kind) -> impl Iterator<Item = &Record> {
        self.scan.records.iter().filter(move |record| record.kind == kind)
    }

    pub(crate) fn payloads(&self, kind: Kind) -> impl Iterator<Item = Result<Blob>> {
        self.records(kind).map(|record| record.blob((*self.file).as_ref()))
    }
}

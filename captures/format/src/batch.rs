//! Builds records that go into a file in one write.

use rustc_hash::FxHashSet;

use crate::container::{self, Kind};
use crate::{
    Blob, Compile, Dispatch, Key, Launches, Outcome, Performance, Result, Results, Run, Serial,
    Timeline, codec,
};

/// Snapshots are compressed together in runs of about this size, which bounds what a reader must
/// unpack to show one of them.
const RUN_SIZE: usize = 8 << 20;

/// Levels of compression. An application waits while its buffers and images are packed.
const QUICK: i32 = -1;
const USUAL: i32 = 3;

/// Every blob comes before the record that refers to it, so that any prefix of a batch is sound.
pub struct Batch<'a> {
    bytes: Vec<u8>,
    blobs: FxHashSet<Key>,
    already_stored: &'a dyn Fn(Key) -> bool,
    compress: bool,
}

impl<'a> Batch<'a> {
    /// For appending to a file that holds the blobs for which `already_stored` is true.
    pub fn new(already_stored: &'a dyn Fn(Key) -> bool) -> Self {
        Self { bytes: Vec::new(), blobs: FxHashSet::default(), already_stored, compress: true }
    }

    /// A whole capture, uncompressed, to hand to another process.
    pub fn in_memory() -> Self {
        Self { bytes: container::header().into(), compress: false, ..Self::new(&|_| false) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The blobs that the file will also hold once this batch is written.
    pub fn blobs(&self) -> impl Iterator<Item = Key> {
        self.blobs.iter().copied()
    }

    pub fn run(&mut self, run: &Run) -> Result<()> {
        self.record(Kind::RUN, &codec::encode_run(run)).map(drop)
    }

    /// Records that the application ended unsuccessfully, with the status that `waitpid` returned.
    pub fn exit(&mut self, wait_status: i32) -> Result<()> {
        self.record(Kind::EXIT, &codec::encode_exit(wait_status)).map(drop)
    }

    pub fn compile(&mut self, compile: &Compile) -> Result<Key> {
        let (payload, blobs) = codec::encode_compile(compile)?;
        blobs.iter().try_for_each(|blob| self.blob(blob))?;
        self.record(Kind::COMPILE, &payload)
    }

    /// Holds the place of a compile that could not be read, so that later ones keep their names.
    pub fn unreadable_compile(&mut self) -> Result<Key> {
        self.record(Kind::COMPILE, &[])
    }

    pub fn outcome(&mut self, outcome: &Outcome) -> Result<()> {
        self.record(Kind::OUTCOME, &codec::encode_outcome(outcome)).map(drop)
    }

    pub fn launches(&mut self, launches: &Launches) -> Result<()> {
        self.record(Kind::LAUNCHES, &codec::encode_launches(launches)?).map(drop)
    }

    pub fn dispatch(&mut self, dispatch: &Dispatch) -> Result<Key> {
        dispatch
            .resources
            .iter()
            .flat_map(|resource| &resource.contents)
            .try_for_each(|blob| self.data(blob))?;
        self.record(Kind::DISPATCH, &codec::encode_dispatch(dispatch)?)
    }

    /// Records that the dispatch `serial` has the same inputs as one that is already stored.
    pub fn duplicate(&mut self, serial: Serial) -> Result<()> {
        self.record(Kind::DUPLICATE, &codec::encode_duplicate(serial)).map(drop)
    }

    pub fn results(&mut self, results: &Results) -> Result<Key> {
        results.expected.iter().try_for_each(|expectation| self.data(&expectation.bytes))?;
        self.record(Kind::RESULTS, &codec::encode_results(results))
    }

    /// As blobs, so that they are not listed among a capture's dispatches.
    pub fn performance(&mut self, own: &Performance) -> Result<[Option<Key>; 3]> {
        let results = [&own.left, &own.expected].map(Option::as_ref);
        let changes = results
            .iter()
            .flatten()
            .flat_map(|results| &results.expected)
            .map(|expectation| &expectation.bytes);
        let [left, expected] = results.map(|results| results.map(codec::encode_results));
        let heads = [Some(codec::encode_dispatch(&own.dispatch)?), left, expected]
            .map(|payload| payload.map(Blob::new));
        let contents = own.dispatch.resources.iter().flat_map(|resource| &resource.contents);
        contents
            .chain(changes)
            .chain(heads.iter().flatten())
            .try_for_each(|blob| self.data(blob))?;
        Ok(heads.map(|head| head.map(|blob| blob.key())))
    }

    /// `tables` is [`crate::encode_tables`] of the timeline's tables, which many timelines share.
    pub fn timeline(&mut self, timeline: &Timeline, tables: &Blob) -> Result<Key> {
        [tables]
            .into_iter()
            .chain(&timeline.module)
            .chain(&timeline.assembly)
            .try_for_each(|blob| self.blob(blob))?;
        let mut runs = Vec::new();
        let mut rest = timeline.snapshots.as_slice();
        while !rest.is_empty() {
            let mut size = 0;
            let fitting = rest.iter().take_while(|snapshot| {
                let room = size < RUN_SIZE;
                size += snapshot.bytes.len();
                room
            });
            let (run, later) = rest.split_at(fitting.count());
            let joined = Vec::from_iter(run.iter().map(|snapshot| &*snapshot.bytes)).concat();
            let key = Key::of(&joined);
            self.store(key, &joined, if joined.len() > 1 << 20 { QUICK } else { USUAL })?;
            runs.push((key, run));
            rest = later;
        }
        self.record(Kind::TIMELINE, &codec::encode_timeline(timeline, tables.key(), &runs)?)
    }

    /// The report of the run that made a trace, as the JSON that `--json` prints.
    pub fn report(&mut self, json: &str) -> Result<()> {
        self.record(Kind::REPORT, json.as_bytes()).map(drop)
    }

    fn blob(&mut self, blob: &Blob) -> Result<()> {
        self.store(blob.key(), blob.bytes(), USUAL)
    }

    fn data(&mut self, blob: &Blob) -> Result<()> {
        self.store(blob.key(), blob.bytes(), QUICK)
    }

    fn store(&mut self, key: Key, bytes: &[u8], level: i32) -> Result<()> {
        if (self.already_stored)(key) || !self.blobs.insert(key) {
            return Ok(());
        }
        container::append(&mut self.bytes, Kind::BLOB, key, bytes, self.compress.then_some(level))
    }

    fn record(&mut self, kind: Kind, payload: &[u8]) -> Result<Key> {
        let key = Key::of(payload);
        container::append(&mut self.bytes, kind, key, payload, self.compress.then_some(USUAL))?;
        Ok(key)
    }
}

impl Compile {
    /// The key that it has in any capture.
    pub fn key(&self) -> Result<Key> {
        Ok(Key::of(&codec::encode_compile(self)?.0))
    }
}

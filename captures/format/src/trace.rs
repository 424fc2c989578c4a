//! Writes a trace, or adds a diagnosis to a capture.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nirscope_nir::Tables;
use rustc_hash::FxHashSet;

use crate::container::Kind;
use crate::output::OutputKind;
use crate::{
    Batch, Blob, Capture, Compile, Error, Key, Outcome, Output, Performance, Result, Timeline,
};

pub struct Trace {
    path: PathBuf,
    file: File,
    stored: FxHashSet<Key>,
    tables: Option<(Arc<Tables>, Blob)>,
}

impl Trace {
    /// Replaces only an empty file or an earlier trace.
    pub fn create(path: &Path) -> Result<Self> {
        let output = Output::create(path, OutputKind::Trace)?;
        if let Some(preserved) = output.preserved {
            let _ = writeln!(io::stderr(), "nirscope: {preserved}");
        }
        Ok(Self::new(path, output.file))
    }

    /// Adds to a capture.
    pub fn extend(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().append(true).open(path);
        let file = file.map_err(|why| Error::Output(path.into(), why))?;
        let stored = Capture::open(path)?.records(Kind::BLOB).map(|record| record.key).collect();
        Ok(Self { stored, ..Self::new(path, file) })
    }

    /// `None` for one that could not be read.
    pub fn compile(&mut self, compile: Option<&Compile>) -> Result<Key> {
        self.append(|batch| match compile {
            Some(compile) => batch.compile(compile),
            None => batch.unreadable_compile(),
        })
    }

    /// `log` is its machine code and statistics, if the driver offers them.
    pub fn accepted(&mut self, compile: Key, log: String) -> Result<()> {
        self.append(|batch| batch.outcome(&Outcome { compile, code: 0, log, binary: None }))
    }

    pub fn timeline(&mut self, timeline: &Timeline) -> Result<Key> {
        let tables =
            match self.tables.take().filter(|(tables, _)| Arc::ptr_eq(tables, &timeline.tables)) {
                Some((_, encoded)) => encoded,
                None => Blob::new(crate::encode_tables(&timeline.tables)?),
            };
        self.tables = Some((timeline.tables.clone(), tables.clone()));
        self.append(|batch| batch.timeline(timeline, &tables))
    }

    /// Returns the keys by which [`crate::Capture::performance`] finds it.
    pub fn performance(&mut self, performance: &Performance) -> Result<[Option<Key>; 3]> {
        self.append(|batch| batch.performance(performance))
    }

    /// `report` is the JSON that `--json` prints.
    pub fn finish(&mut self, report: &str) -> Result<()> {
        self.append(|batch| batch.report(report))
    }

    fn new(path: &Path, file: File) -> Self {
        Self { path: path.into(), file, stored: FxHashSet::default(), tables: None }
    }

    fn append<T>(&mut self, fill: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        let is_stored = |key| self.stored.contains(&key);
        let mut batch = Batch::new(&is_stored);
        let result = fill(&mut batch)?;
        (&self.file)
            .write_all(batch.bytes())
            .map_err(|why| Error::Output(self.path.clone(), why))?;
        let added: Vec<Key> = batch.blobs().collect();
        self.stored.extend(added);
        Ok(result)
    }
}

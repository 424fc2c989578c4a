//! A folder in which workers leave what their dispatches did, for another process to read.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nirscope_format::{Batch, Capture, Dispatch, Key, Results};
use nirscope_hw::Parameter;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Shelf(pub PathBuf);

#[derive(Clone, Copy)]
pub enum Entry {
    /// What the driver left.
    Left,
    /// What it should have, if that differs.
    Expected,
}

impl Shelf {
    pub fn put_results(&self, position: usize, entry: Entry, results: &Results) -> Result<()> {
        self.put(position, entry.name(), |batch| batch.results(results))
    }

    pub fn results(&self, position: usize, entry: Entry) -> Result<Option<Results>> {
        self.get(position, entry.name(), Capture::results)
    }

    /// For one of a script, with what the earlier ones left as its contents.
    pub fn put_dispatch(&self, position: usize, dispatch: &Dispatch) -> Result<()> {
        self.put(position, "dispatch", |batch| batch.dispatch(dispatch))
    }

    pub fn dispatch(&self, position: usize) -> Result<Option<Dispatch>> {
        self.get(position, "dispatch", Capture::dispatch)
    }

    /// A dispatch that is about to run has these, even if there are none.
    pub fn put_parameters(&self, position: usize, parameters: &[Parameter]) -> Result<()> {
        Ok(std::fs::write(self.path(position, "json"), serde_json::to_vec(parameters)?)?)
    }

    pub fn parameters(&self, position: usize) -> Option<Vec<Parameter>> {
        serde_json::from_slice(&std::fs::read(self.path(position, "json")).ok()?).ok()
    }

    pub fn clear(&self, position: usize) {
        for kind in [Entry::Left.name(), Entry::Expected.name(), "dispatch", "json"] {
            let _ = std::fs::remove_file(self.path(position, kind));
        }
    }

    fn put(
        &self,
        position: usize,
        kind: &str,
        fill: impl FnOnce(&mut Batch) -> nirscope_format::Result<Key>,
    ) -> Result<()> {
        let mut batch = Batch::in_memory();
        let key = fill(&mut batch)?;
        Ok(std::fs::write(self.path(position, kind), [batch.bytes(), &key.0].concat())?)
    }

    fn get<T>(
        &self,
        position: usize,
        kind: &str,
        read: fn(&Capture, Key) -> nirscope_format::Result<T>,
    ) -> Result<Option<T>> {
        let Ok(mut bytes) = std::fs::read(self.path(position, kind)) else { return Ok(None) };
        let key = Key(*bytes.last_chunk().context("a worker left a file unfinished")?);
        bytes.truncate(bytes.len() - key.0.len());
        Ok(Some(read(&Capture::from_bytes(bytes)?, key)?))
    }

    fn path(&self, position: usize, kind: &str) -> PathBuf {
        self.0.join(format!("{position}.{kind}"))
    }
}

impl Entry {
    fn name(self) -> &'static str {
        match self {
            Entry::Left => "left",
            Entry::Expected => "expected",
        }
    }
}

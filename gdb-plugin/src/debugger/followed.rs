//! The shaders that we have watched, and what we saw of each.

use anyhow::{Result, bail};
use nirscope_format::{Blob, Snapshot, Step, StepKind, Timeline};
use nirscope_mesa::{Memory, Reader};
use nirscope_views::{Code, Diff, Layout};
use rustc_hash::FxHashMap;

use super::inferior::Driver;

/// Enough for every stage of a pipeline on each of several threads.
const MAX_SHADERS: usize = 64;

/// Past this, the oldest modules are forgotten.
const MAX_MODULE_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Following {
    /// The most recently used is last.
    shaders: Vec<Followed>,
    /// What the translator has been given.
    modules: Vec<Blob>,
}

pub struct Followed {
    pub address: u64,
    pub origin: u64,
    source: [u8; 8],
    pub timeline: Timeline,
    /// How often each of our breakpoints has counted a run on it.
    pub runs: FxHashMap<i64, usize>,
    reader: Reader,
}

impl Following {
    /// Begins to follow it, if it is new. Memory is reused, so an address alone proves nothing.
    pub fn shader(&mut self, driver: &Driver, memory: &impl Memory, address: u64) -> &mut Followed {
        let origin = driver.nir.origin(memory, address);
        let known = self.shaders.extract_if(.., |known| known.address == address).last();
        let followed = known.filter(|known| known.origin == origin).unwrap_or_else(|| Followed {
            address,
            origin,
            source: driver.nir.source_hash(memory, address),
            timeline: Timeline {
                tables: driver.tables.clone(),
                is_partial: true,
                module: self.module(driver, memory, address),
                ..Timeline::default()
            },
            runs: FxHashMap::default(),
            reader: Reader::default(),
        });
        self.shaders.drain(..(self.shaders.len() + 1).saturating_sub(MAX_SHADERS));
        let position = self.shaders.len();
        self.shaders.push(followed);
        &mut self.shaders[position]
    }

    /// A shader of this module that comes after is another one, wherever it lies.
    pub fn translating(&mut self, module: Blob) {
        self.shaders.retain(|followed| !is_source(&module, followed.source));
        self.modules.retain(|known| known.key() != module.key());
        self.modules.push(module);
        while self.modules.iter().map(|module| module.bytes().len()).sum::<usize>()
            > MAX_MODULE_BYTES
        {
            self.modules.remove(0);
        }
    }

    /// The module that a shader was made from, if we saw it go in.
    pub fn module(&self, driver: &Driver, memory: &impl Memory, shader: u64) -> Option<Blob> {
        let source = driver.nir.source_hash(memory, shader);
        self.modules.iter().find(|module| is_source(module, source)).cloned()
    }
}

/// Mesa names a shader's source by its BLAKE3 hash, as we do.
fn is_source(module: &Blob, hash: [u8; 8]) -> bool {
    module.key().0.starts_with(&hash)
}

impl Followed {
    /// Adds a step, and returns whether the shader changed in it.
    pub fn record(
        &mut self,
        driver: &Driver,
        memory: &impl Memory,
        mut step: Step,
    ) -> Result<bool> {
        let shader = self.reader.read(&driver.nir, memory, self.address, step.validated);
        let (snapshot, timeline) = (Snapshot::of(&shader)?, &mut self.timeline);
        let has_changed =
            timeline.snapshots.last().is_some_and(|last| last.state != snapshot.state);
        if timeline.snapshots.last() != Some(&snapshot) {
            timeline.snapshots.push(snapshot);
        }
        timeline.describe(&shader);
        step.snapshot = timeline.snapshots.len() - 1;
        timeline.steps.push(step);
        Ok(has_changed)
    }

    /// Accounts for any change since the last step, and returns whether there was one.
    pub fn catch_up(&mut self, driver: &Driver, memory: &impl Memory) -> Result<bool> {
        let Some(last) = self.timeline.steps.last() else {
            return self.record(driver, memory, Step::new(StepKind::Start, "first seen".into(), 0));
        };
        let has_changed =
            self.record(driver, memory, Step::new(StepKind::Between, last.pass.clone(), 0))?;
        self.timeline.steps.pop_if(|_| !has_changed);
        Ok(has_changed)
    }

    /// A reader that goes on from ours, so that instructions keep their identities.
    pub fn reader(&self) -> (u64, Reader) {
        (self.address, Reader::resume(self.reader.known().into()))
    }

    pub fn last_diff(&self) -> Result<(&Step, Diff)> {
        let timeline = &self.timeline;
        let [.., before, after] = timeline.steps.as_slice() else {
            bail!("there is nothing to compare with yet; `nir next` runs to a change");
        };
        let code = |step: &Step| {
            anyhow::Ok(Code::new(timeline.shader(step.snapshot)?, timeline.tables.clone()))
        };
        let mut new = code(after)?;
        if after.validated {
            new.verify();
        }
        Ok((after, Diff::new(code(before)?.into(), new.into(), true, Layout::Unified)))
    }
}

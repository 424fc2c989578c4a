//! One shader's way through the passes.

use std::sync::Arc;

use nirscope_nir::{Shader, Tables};

use crate::{Blob, Error, Key, Result, decode_shader, encode_shader};

/// An encoded shader. It stays encoded until someone looks at it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Empty once it has been let go, and while it is still in its file.
    pub bytes: Arc<[u8]>,
    pub instructions: u32,
    /// Equal for two of a timeline that differ only in numbering.
    pub state: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// `None` for a shader that belongs to no compile of the application's.
    pub compile: Option<Key>,
    pub tables: Arc<Tables>,
    pub stage: String,
    pub name: Option<String>,
    pub internal: bool,
    pub steps: Vec<Step>,
    pub snapshots: Vec<Snapshot>,
    /// Earlier steps may be missing, so runs cannot be counted.
    pub is_partial: bool,
    /// The SPIR-V that it came from, if its compile does not hold that.
    pub module: Option<Blob>,
    /// The SPIR-V as its author wrote it, a line for each instruction.
    pub assembly: Option<Blob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub kind: StepKind,
    pub pass: Arc<str>,
    /// Where the driver called it, or empty.
    pub site: Arc<str>,
    pub claim: Claim,
    /// Mesa asked for validation at the end of it, so the IR must be valid there.
    pub validated: bool,
    /// The IR after it. A step that changed nothing shares the snapshot of the one before.
    pub snapshot: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// The shader as we first saw it.
    Start,
    /// A pass run through Mesa's macros.
    Pass,
    /// A pass called without them. What its caller did before the next step is part of it.
    Direct,
    /// A change made outside any pass that we saw; `pass` names the step that it follows.
    Between,
    /// A validation that the driver asked for on its own; `pass` is the driver's text.
    Checkpoint,
    /// The IR as it stood when the driver stopped, which may be in the middle of anything.
    Stop,
}

/// What a pass returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    None,
    Progress,
    NoProgress,
}

/// What a driver copied a shader from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub timeline: usize,
    pub step: usize,
    /// The IR there is the same. Otherwise it is only the likeliest.
    pub is_exact: bool,
}

impl Snapshot {
    pub fn of(shader: &Shader) -> Result<Self> {
        Ok(Self::encoded(encode_shader(shader)?.into(), shader))
    }

    pub fn encoded(bytes: Arc<[u8]>, shader: &Shader) -> Self {
        let state = shader.fingerprint() ^ shader.defects.len() as u64;
        Self { bytes, instructions: shader.instruction_count() as u32, state }
    }
}

impl Step {
    pub fn new(kind: StepKind, pass: Arc<str>, snapshot: usize) -> Self {
        Self { kind, pass, site: Arc::default(), claim: Claim::None, validated: false, snapshot }
    }
}

impl Timeline {
    /// Takes on what a snapshot says of the shader.
    pub fn describe(&mut self, shader: &Shader) {
        self.stage.clone_from(&shader.stage);
        self.name = shader.title().map(Into::into).or(self.name.take());
        self.internal = shader.internal;
    }

    pub fn shader(&self, snapshot: usize) -> Result<Shader> {
        decode_shader(&self.snapshots.get(snapshot).ok_or(Error::MissingRecord)?.bytes)
    }

    /// `earlier` are the timelines that a shader may be a copy of, oldest first.
    pub fn origin(copy: &Shader, earlier: &[&Timeline]) -> Option<Origin> {
        let (size, likeness) = (copy.instruction_count(), copy.likeness());
        let has_size = |own: &Timeline, step: &Step| {
            own.snapshots[step.snapshot].instructions as usize == size
        };
        let latest_first =
            || earlier.iter().enumerate().rev().filter(|(_, own)| !own.steps.is_empty());
        let exact = latest_first().find_map(|(timeline, own)| {
            let step = own.steps.iter().rposition(|step| {
                has_size(own, step)
                    && own.shader(step.snapshot).is_ok_and(|shader| shader.likeness() == likeness)
            })?;
            Some(Origin { timeline, step, is_exact: true })
        });
        let likeliest = latest_first()
            .min_by_key(|(_, own)| own.steps.last().is_none_or(|last| !has_size(own, last)));
        exact.or(likeliest.map(|(timeline, own)| Origin {
            timeline,
            step: own.steps.len() - 1,
            is_exact: false,
        }))
    }

    /// The snapshot that a step started from.
    pub fn before(&self, step: usize) -> Option<usize> {
        Some(self.steps.get(step.checked_sub(1)?)?.snapshot)
    }

    /// Which run of its pass a step is, counted from one.
    pub fn run_number(&self, step: usize) -> Option<usize> {
        let same =
            |each: &&Step| each.pass == self.steps[step].pass && each.kind != StepKind::Between;
        (!self.is_partial).then(|| self.steps[..=step].iter().filter(same).count().max(1))
    }
}

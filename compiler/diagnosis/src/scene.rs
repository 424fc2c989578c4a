//! Where in a shader's history a failure is to be seen, so that a front end can open on it.

use std::sync::Arc;

use nirscope_format::{Blob, Key, Snapshot, Step, StepKind, Timeline};
use nirscope_nir::{BlockId, FunctionId, InstrId, Shader, Site, VarId};
use serde::{Deserialize, Serialize};

use crate::{Case, CheckedModule, Failure};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Focus {
    /// The key of its timeline in the trace, if one was written.
    pub timeline: Option<String>,
    /// The step at fault, counted from zero in that timeline.
    pub culprit: Option<usize>,
    /// The step whose IR the points are in; the last if there is none.
    pub step: Option<usize>,
    pub points: Vec<Point>,
    pub source_line: Option<usize>,
    /// The global ID of the invocation whose values show it, and the iteration in which they do.
    pub invocation: Option<[u64; 3]>,
    #[serde(default)]
    pub iteration: usize,
}

/// A marked place in a shader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    on: On,
    function: u32,
    index: u32,
    /// Otherwise its result, or else all of it.
    pub operand: Option<usize>,
    pub label: String,
    /// It marks the fault itself, not something that explains it.
    pub primary: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum On {
    Shader,
    Variable,
    Function,
    Block,
    If,
    Instruction,
}

impl Point {
    pub(crate) fn new(site: Site, operand: Option<usize>, label: String, primary: bool) -> Self {
        let (on, index) = match site {
            Site::Shader => (On::Shader, 0),
            Site::Variable(variable) => (On::Variable, variable.0),
            Site::Function(_) => (On::Function, 0),
            Site::Block(_, block) => (On::Block, block.0),
            Site::If(_, block) => (On::If, block.0),
            Site::Instr(_, instr) => (On::Instruction, instr.0),
        };
        Self { on, function: site.function().unwrap_or_default().0, index, operand, label, primary }
    }

    /// One that was read from a file may be in no shader at all.
    pub fn site(&self) -> Site {
        let function = FunctionId(self.function);
        match self.on {
            On::Shader => Site::Shader,
            On::Variable => Site::Variable(VarId(self.index)),
            On::Function => Site::Function(function),
            On::Block => Site::Block(function, BlockId(self.index)),
            On::If => Site::If(function, BlockId(self.index)),
            On::Instruction => Site::Instr(function, InstrId(self.index)),
        }
    }
}

impl Failure {
    /// Hands the failure's timeline to whoever is writing a trace, and notes where it went.
    pub fn store_scene<E>(
        &mut self,
        store: impl FnOnce(Timeline) -> Result<Key, E>,
    ) -> Result<(), E> {
        let stored = self.scene.take().map(Arc::unwrap_or_clone).map(store).transpose()?;
        self.focus.timeline = stored.map(|key| key.to_string()).or(self.focus.timeline.take());
        Ok(())
    }
}

/// The shader's timeline, ending in the IR as it stood at the stop, with its SPIR-V.
pub(crate) fn timeline(
    case: &Case,
    module: Option<&CheckedModule>,
    focus: &Focus,
) -> Option<Timeline> {
    let mut timeline = case
        .timeline
        .cloned()
        .unwrap_or_else(|| Timeline { is_partial: true, ..Timeline::default() });
    if let Some((stop, shader)) = case.stop.and_then(|stop| Some((stop, stop.shader.as_ref()?))) {
        let outline = |shader: &Shader| {
            (
                shader.likeness(),
                Vec::from_iter(shader.values().map(|value| shader.instr(value).def)),
                shader.defects.len(),
            )
        };
        let last = timeline.steps.last().and_then(|step| timeline.shader(step.snapshot).ok());
        if focus.culprit.is_none() || last.as_ref().map(outline) != Some(outline(shader)) {
            timeline.steps.push(Step::new(
                StepKind::Stop,
                "stopped".into(),
                timeline.snapshots.len(),
            ));
            timeline.snapshots.push(Snapshot::of(shader).ok()?);
            timeline.describe(shader);
            timeline.tables = stop.tables.clone();
        }
    }
    if let Some(module) =
        module.filter(|module| module.generated || case.compile.is_none() || case.modules.len() > 1)
    {
        timeline.module = Some(Blob::new(Vec::from_iter(
            module.words.iter().flat_map(|word| word.to_le_bytes()),
        )));
    }
    if let Some((_, lines @ [_, ..])) = case.assembly {
        let lines: String = lines.iter().map(|(_, line)| line.replace('\n', " ") + "\n").collect();
        timeline.assembly = Some(Blob::new(lines.into_bytes()));
    }
    (!timeline.steps.is_empty() || timeline.module.is_some() || timeline.assembly.is_some())
        .then_some(timeline)
}

//! One item's way through the compiler. Steps are counted from zero, on through all of its
//! shaders; people see them counted from one.

use std::sync::Arc;

use anyhow::{Context, Result};
use nirscope_diagnosis::{Failure, Kind};
use nirscope_format::{Blob, Compile, Snapshot, Step, StepKind, StoredTimeline, Timeline};
use nirscope_nir::Shader;

use crate::values::Evaluated;
use crate::{Code, Document, Source, Spirv};

pub struct Compilation {
    pub document: Arc<Document>,
    pub item: usize,
    /// Each with its first step.
    pub(crate) shaders: Vec<(usize, StoredTimeline)>,
    pub landing: Landing,
    /// Which of the shaders the failure is in.
    scene: Option<usize>,
    pub(crate) evaluated: Evaluated,
}

#[derive(Clone, Copy, Default)]
pub struct Landing {
    /// The step to begin with: where the failure shows, or else the first.
    pub step: usize,
    /// The step at fault.
    pub culprit: Option<usize>,
    /// The step whose IR the diagnosis quotes.
    quoted: Option<usize>,
}

/// How to know one run of a pass in another process.
pub struct FailingRun {
    pub pass: String,
    /// That of the IR that it was given.
    pub likeness: u64,
    /// Which of the runs on that same IR it is, counted from one.
    pub count: usize,
}

impl Compilation {
    pub(crate) fn new(document: Arc<Document>, item: usize) -> Result<Self> {
        let mut compilation = Self {
            document,
            item,
            shaders: Vec::new(),
            landing: Landing::default(),
            scene: None,
            evaluated: Evaluated::default(),
        };
        let own = &compilation.document.items[item].timelines;
        let scene = compilation.failure().and_then(|failure| failure.focus.timeline.as_ref());
        compilation.scene = own.iter().position(|key| scene == Some(&key.to_string()));
        for &key in own {
            compilation
                .shaders
                .push((compilation.len(), compilation.document.capture.timeline(key)?));
        }
        compilation.landing = compilation.find_landing().unwrap_or_default();
        Ok(compilation)
    }

    pub fn len(&self) -> usize {
        self.shaders.last().map_or(0, |(first, stored)| first + stored.outline.steps.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.document.failures().get(*self.document.items[self.item].failures.first()?)
    }

    /// From the number that people see.
    pub fn numbered(&self, number: usize) -> Result<usize> {
        let name = &self.document.items[self.item].name;
        let step = number.checked_sub(1).filter(|&step| step < self.len());
        step.with_context(|| format!("{name} has no step {number}; it has 1 to {}", self.len()))
    }

    /// The IR after a step, with its faults marked.
    pub fn code(&self, step: usize) -> Result<Code> {
        let mut code = Code::new(self.shader(step)?, self.timeline(step).tables.clone());
        let (Some(failure), Landing { culprit, quoted, .. }) = (self.failure(), self.landing)
        else {
            return Ok(code);
        };
        let is_quoted = quoted.is_some_and(|quoted| self.same_snapshot(quoted, step));
        // Elsewhere the IR was found valid, or was allowed not to be.
        let is_broken =
            culprit.zip(quoted).is_some_and(|(culprit, quoted)| (culprit..=quoted).contains(&step));
        if is_quoted {
            code.mark(failure.focus.points.clone());
        } else if is_broken && failure.kind == Kind::NirValidation {
            code.verify();
        }
        Ok(code)
    }

    /// `None` if the failure is in no pass.
    pub fn failing_run(&self) -> Result<Option<FailingRun>> {
        let (Some(failure), Some(culprit)) = (self.failure(), self.landing.culprit) else {
            return Ok(None);
        };
        let is_its_run = |step: usize| {
            let own = self.step(step);
            matches!(own.kind, StepKind::Pass | StepKind::Direct)
                && Some(&*own.pass) == failure.stage.as_deref()
                && self.place(step).1 > 0
        };
        // A change that a pass did not report shows only in the step after it.
        let Some(step) = (culprit.saturating_sub(1)..=culprit).rfind(|&step| is_its_run(step))
        else {
            return Ok(None);
        };
        let is_same = |&earlier: &usize| {
            is_its_run(earlier) && self.snapshot(earlier - 1).state == self.snapshot(step - 1).state
        };
        let count = if failure.kind == Kind::Hang {
            1
        } else {
            (step - self.place(step).1..=step).filter(is_same).count()
        };
        Ok(Some(FailingRun {
            pass: self.step(step).pass.to_string(),
            likeness: self.shader(step - 1)?.likeness(),
            count,
        }))
    }

    /// Why there are no steps.
    pub fn why_empty(&self) -> String {
        let caveat = self
            .document
            .caveats(self.item)
            .into_iter()
            .find(|caveat| caveat.starts_with("skipped") || caveat.contains("pass"));
        let is_hearsay = self.document.report.as_ref().is_some_and(|report| report.is_hearsay);
        caveat.unwrap_or_else(|| {
            match self.failure() {
                _ if is_hearsay => "the input holds no NIR",
                Some(_) => "the driver did not get as far as NIR, or does not show it",
                None => "they were not recorded; --driver replays it",
            }
            .into()
        })
    }

    /// The module that the item came from, with the failing instruction marked.
    pub fn spirv(&self) -> Option<Spirv> {
        let scene = self.scene.map(|scene| &self.shaders[scene].1.outline);
        let assembly = scene
            .and_then(|scene| scene.assembly.as_ref())
            .map(|text| String::from_utf8_lossy(text.bytes()));
        let offset = self.failure().and_then(|failure| failure.spirv.as_ref()?.offset);
        Some(Spirv::new(&self.module()?, assembly.as_deref(), offset))
    }

    pub fn source(&self) -> Option<Source> {
        let failure = self.failure();
        let offset = failure.and_then(|failure| failure.spirv.as_ref()?.offset);
        let carried =
            self.module().and_then(|words| nirscope_spirv::Module::new(&words).source(offset));
        match self.document.compile(self.item) {
            Some(Ok(Compile::Program(program))) if program.is_source() => {
                let line = failure.and_then(|failure| failure.focus.source_line);
                Some(Source::new(&String::from_utf8_lossy(program.code.bytes()), line))
            }
            Some(Ok(Compile::Glsl(glsl))) => Some(Source::new(
                &String::from_iter(glsl.sections()),
                failure.and_then(|failure| failure.focus.source_line),
            )),
            _ => carried.map(|source| Source::new(&source.text, source.line)),
        }
    }

    pub fn machine_code(&self) -> anyhow::Result<Source> {
        let compile = self.document.items[self.item].compile;
        let own = self
            .document
            .capture
            .outcomes()
            .flatten()
            .find(|own| Some(own.compile) == compile && own.code >= 0 && !own.log.is_empty());
        own.map(|own| Source::new(&own.log, None)).ok_or_else(|| {
            anyhow::anyhow!(
                "There is no machine code. A replay keeps it where a Vulkan driver offers it, as \
                 those for a --target do."
            )
        })
    }

    /// The step whose IR this one started from. A clone starts from the end of its original.
    pub fn previous(&self, step: usize) -> Option<usize> {
        let previous = step.checked_sub(1)?;
        let is_clone = || {
            self.timeline(previous).stage == self.timeline(step).stage
                && self.snapshot(previous).instructions == self.snapshot(step).instructions
        };
        (self.same_shader(previous, step) || is_clone()).then_some(previous)
    }

    /// Whether instructions keep their identities from one step to the other.
    pub fn same_shader(&self, a: usize, b: usize) -> bool {
        self.place(a).0 == self.place(b).0
    }

    pub(crate) fn has_changed(&self, step: usize) -> bool {
        step == 0
            || !self.same_shader(step - 1, step)
            || self.snapshot(step - 1).state != self.snapshot(step).state
    }

    pub(crate) fn shader(&self, step: usize) -> Result<Shader> {
        let shader = self
            .document
            .capture
            .shader(&self.shaders[self.place(step).0].1, self.step(step).snapshot);
        shader
            .with_context(|| format!("the IR after step {} was not kept, or is damaged", step + 1))
    }

    pub(crate) fn timeline(&self, step: usize) -> &Timeline {
        &self.shaders[self.place(step).0].1.outline
    }

    pub(crate) fn step(&self, step: usize) -> &Step {
        &self.timeline(step).steps[self.place(step).1]
    }

    pub(crate) fn snapshot(&self, step: usize) -> &Snapshot {
        &self.timeline(step).snapshots[self.step(step).snapshot]
    }

    /// A step's shader, and its position among that shader's steps.
    pub(crate) fn place(&self, step: usize) -> (usize, usize) {
        let shader = self.shaders.partition_point(|(first, _)| *first <= step) - 1;
        (shader, step - self.shaders[shader].0)
    }

    fn same_snapshot(&self, a: usize, b: usize) -> bool {
        self.same_shader(a, b) && self.step(a).snapshot == self.step(b).snapshot
    }

    fn module(&self) -> Option<Vec<u32>> {
        let outlines = self
            .scene
            .into_iter()
            .chain(0..self.shaders.len())
            .map(|shader| &self.shaders[shader].1.outline);
        let made = outlines.filter_map(|outline| outline.module.clone()).next();
        let handed = || Some(self.document.compile(self.item)?.ok()?.modules().first()?.0.clone());
        made.or_else(handed).map(|module: Blob| nirscope_spirv::words(module.bytes()))
    }

    fn find_landing(&self) -> Option<Landing> {
        let (failure, (first, scene)) = (self.failure()?, &self.shaders[self.scene?]);
        let last = scene.outline.steps.len().checked_sub(1)?;
        let place = |step: Option<usize>| Some(first + step.filter(|&step| step <= last)?);
        let culprit = place(failure.focus.culprit);
        let quoted = place(failure.focus.step).unwrap_or(first + last);
        // A pass that has returned is best seen at its own end, where its diff is.
        let has_returned = failure.kind == Kind::NirValidation
            || failure.kind == Kind::Hang && failure.focus.points.is_empty();
        let step = culprit.filter(|_| has_returned).unwrap_or(quoted);
        let stop = Some(quoted).filter(|&quoted| self.step(quoted).kind == StepKind::Stop);
        Some(Landing { step, culprit: culprit.or(stop), quoted: Some(quoted) })
    }
}

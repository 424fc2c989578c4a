//! A trace, as a list of items and what became of each.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nirscope_diagnosis::{DispatchOutcome, Failure, Kind, Report, counted, shader_title};
use nirscope_format::{Batch, Capture, Compile, Key, item_name};
use nirscope_interop::Input;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::{Compilation, Text, Tone};

pub struct Document {
    pub items: Vec<Item>,
    /// That of the run that made the trace.
    pub report: Option<Report>,
    /// Parts of the file that could not be read.
    pub losses: Vec<String>,
    pub(crate) capture: Capture,
}

/// A compile, `c1`, a dispatch, `d1`, or a shader that belongs to none, `s1`.
#[derive(Default, Serialize)]
pub struct Item {
    pub name: String,
    pub status: Status,
    /// Its first shader's: `kernel blur`.
    pub title: Option<String>,
    /// Positions in the report's failures.
    pub failures: Vec<usize>,
    #[serde(skip)]
    pub(crate) compile: Option<Key>,
    #[serde(skip)]
    pub(crate) timelines: Vec<Key>,
    /// Of a dispatch.
    #[serde(skip)]
    kernel: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// Nothing says what a driver made of it.
    #[default]
    Unknown,
    Accepted,
    /// A dispatch left what it should.
    Matched,
    Skipped,
    #[serde(untagged)]
    Failed(Kind),
}

impl Document {
    pub fn new(capture: Capture) -> Result<Self> {
        let mut losses = nirscope_interop::losses(&capture);
        let report = capture.report().and_then(|stored| {
            let read = || anyhow::Ok(serde_json::from_slice::<Report>(stored?.bytes())?);
            read().inspect_err(|why| losses.push(format!("the report cannot be read: {why}"))).ok()
        });
        let accepted = FxHashSet::from_iter(
            capture
                .outcomes()
                .flatten()
                .filter(|outcome| outcome.code >= 0)
                .map(|outcome| outcome.compile),
        );
        let item = |(index, key)| {
            let status = if accepted.contains(&key) { Status::Accepted } else { Status::Unknown };
            Item { name: item_name(index), status, compile: Some(key), ..Item::default() }
        };
        let items = capture.compile_keys().into_iter().enumerate().map(item).collect();
        let mut document = Self { items, report, losses, capture };
        document.add_dispatches();
        document.add_timelines();
        document.add_verdicts();
        Ok(document)
    }

    /// The compiles of an input that no driver has seen yet.
    pub fn of_compiles(input: &Input) -> Result<Self> {
        let mut batch = Batch::in_memory();
        for item in &input.items {
            match &item.compile() {
                Ok(compile) => batch.compile(compile)?,
                Err(_) => batch.unreadable_compile()?,
            };
        }
        let document = Self::new(Capture::from_bytes(batch.bytes().to_vec())?)?;
        Ok(Self { losses: input.losses.clone(), ..document })
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        match (self.items.iter().position(|item| item.name == name), self.items.as_slice()) {
            (Some(position), _) => Ok(position),
            (None, []) => bail!("there is no {name}; the input holds nothing"),
            (None, [only]) => bail!("there is no {name}; the input has only {}", only.name),
            (None, [first, .., last]) => {
                bail!("there is no {name}; the input has {} to {}", first.name, last.name)
            }
        }
    }

    /// The item to begin with: that of the first failure.
    pub fn landing(&self) -> Option<usize> {
        let first_with = |has: fn(&Item) -> bool| self.items.iter().position(has);
        first_with(|item| item.failures.contains(&0))
            .or_else(|| first_with(Item::has_passes))
            .or_else(|| first_with(|_| true))
    }

    pub fn compilation(self: &Arc<Self>, item: usize) -> Result<Compilation> {
        Compilation::new(self.clone(), item)
            .with_context(|| format!("cannot read the passes of {}", self.items[item].name))
    }

    pub fn failures(&self) -> &[Failure] {
        self.report.as_ref().map_or(&[], |report| &report.failures)
    }

    pub fn compile(&self, item: usize) -> Option<Result<Compile>> {
        Some(self.capture.compile(self.items.get(item)?.compile?).map_err(Into::into))
    }

    /// What was asked for: `vkCreateComputePipelines, 3412 bytes, main`.
    pub fn request(&self, item: usize) -> Option<String> {
        let compile = match self.compile(item)? {
            Ok(compile) => compile,
            Err(why) => return Some(format!("unreadable: {why}")),
        };
        let detail = match &compile {
            Compile::Program(program) => program.options.clone(),
            Compile::Pipeline(pipeline) => {
                Vec::from_iter(pipeline.all_stages().map(|stage| stage.entry_point.as_str()))
                    .join(", ")
            }
            Compile::Glsl(glsl) => counted(glsl.shaders.len(), "shader"),
        };
        let (call, size) = (compile.call(), compile.size());
        Some(
            format!("{call}, {}, {detail}", counted(size, "byte"))
                .trim_end_matches([',', ' '])
                .into(),
        )
    }

    /// Why an item was skipped, or what of it was not checked.
    pub fn caveats(&self, item: usize) -> Vec<String> {
        let (Some(report), name) = (&self.report, &self.items[item].name) else {
            return Vec::new();
        };
        let skipped = report
            .skipped
            .iter()
            .filter(|each| each.item == *name)
            .map(|each| format!("skipped: {}", each.reason));
        let unchecked = report
            .unchecked
            .iter()
            .filter(|each| each.item == *name)
            .map(|each| format!("not checked: {}", each.reason));
        skipped.chain(unchecked).collect()
    }

    pub fn line(&self, item: usize) -> Text {
        let Item { name, status, title, .. } = &self.items[item];
        let about = Vec::from_iter(title.clone().into_iter().chain(self.request(item)));
        let status = Text::new(status.tone(), status.name()).fitted(15);
        Text::new(Tone::Strong, format!("{name:6}"))
            .join(&status)
            .then(Tone::Plain, about.join("; "))
    }

    /// Its items, and then its report.
    pub fn lines(&self) -> Vec<Text> {
        let items = (0..self.items.len()).map(|item| self.line(item));
        let failures = self
            .failures()
            .iter()
            .flat_map(|failure| [vec![Text::default()], failure.lines(false)].concat());
        let outcome = self.outcome();
        items
            .chain(failures)
            .chain((!outcome.is_empty()).then(Text::default))
            .chain(outcome)
            .collect()
    }

    /// What was lost, skipped and found, over all of it.
    pub fn outcome(&self) -> Vec<Text> {
        let loss =
            |loss| Text::new(Tone::Strong, "incomplete").then(Tone::Plain, format!(": {loss}"));
        self.losses.iter().map(loss).chain(self.report.iter().flat_map(Report::outcome)).collect()
    }

    /// One sentence on an item that has not failed. It says first whatever was not checked.
    pub fn standing(&self, item: usize) -> String {
        let gaps = self
            .losses
            .iter()
            .chain(self.report.iter().flat_map(|report| &report.incomplete))
            .cloned();
        let caveats = (item < self.items.len()).then(|| self.caveats(item)).into_iter().flatten();
        let tally = self.report.as_ref().map_or_else(|| "it has no verdict".into(), Report::tally);
        Vec::from_iter(caveats.chain(gaps).chain([tally])).join("; ")
    }

    /// Those that were compared or evaluated. Each leads to the passes of its compile.
    fn add_dispatches(&mut self) {
        let compiles =
            FxHashMap::from_iter(self.items.iter().map(|item| (item.name.clone(), item.compile)));
        for dispatch in
            self.report.iter().flat_map(|report| &report.redispatched).filter(|dispatch| {
                dispatch.outcome != DispatchOutcome::Ran || dispatch.evaluation.is_some()
            })
        {
            let status = if matches!(
                dispatch.outcome,
                DispatchOutcome::Identical | DispatchOutcome::Close
            ) {
                Status::Matched
            } else {
                Status::Unknown
            };
            let item = |compile| Item {
                name: dispatch.item.clone(),
                status,
                title: Some(format!("{}, grid {}", dispatch.title(), dispatch.grid)),
                compile: Some(compile),
                kernel: Some(dispatch.kernel.clone()),
                ..Item::default()
            };
            self.items.extend(compiles.get(&dispatch.compile).copied().flatten().map(item));
        }
    }

    /// The position of a dispatch's compile. Any other item's is its own.
    pub fn compile_of(&self, item: usize) -> usize {
        self.items[..item]
            .iter()
            .position(|other| other.compile.is_some() && other.compile == self.items[item].compile)
            .unwrap_or(item)
    }

    fn add_timelines(&mut self) {
        let mut by_key = FxHashMap::<Key, Vec<usize>>::default();
        for (position, item) in self.items.iter().enumerate() {
            by_key.entry(item.compile.unwrap_or(Key([0; 16]))).or_default().push(position);
        }
        for entry in Vec::from_iter(self.capture.timelines()) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(why) => {
                    self.losses.push(format!("a shader's passes cannot be read: {why}"));
                    continue;
                }
            };
            let owners = entry.compile.and_then(|key| by_key.get(&key).cloned());
            for owner in owners.unwrap_or_else(|| vec![self.add_shader()]) {
                let item = &mut self.items[owner];
                if entry.stage.ends_with("KERNEL")
                    && item.kernel.is_some()
                    && item.kernel != entry.name
                {
                    continue;
                }
                let title = (!entry.stage.is_empty() || item.compile.is_none())
                    .then(|| shader_title(&entry.stage, entry.name.as_deref()));
                item.title = item.title.take().or(title);
                item.timelines.push(entry.key);
            }
        }
    }

    fn add_verdicts(&mut self) {
        let Some(report) = self.report.take() else { return };
        let by_name = FxHashMap::from_iter(
            self.items.iter().enumerate().map(|(position, item)| (item.name.clone(), position)),
        );
        for skipped in report.skipped.iter().filter_map(|skipped| by_name.get(&skipped.item)) {
            self.items[*skipped].status = Status::Skipped;
        }
        for (position, failure) in report.failures.iter().enumerate() {
            let is_its_own = |item: &Item| {
                item.timelines.iter().any(|key| failure.focus.timeline == Some(key.to_string()))
            };
            let named = failure.item.as_ref().and_then(|name| by_name.get(name).copied());
            let owner = named
                .or_else(|| self.items.iter().position(is_its_own))
                .unwrap_or_else(|| self.add_shader());
            let item = &mut self.items[owner];
            if item.failures.is_empty() {
                item.status = Status::Failed(failure.kind);
                item.title = failure.subject.clone().or(item.title.take());
            }
            item.failures.push(position);
        }
        self.report = Some(report);
    }

    fn add_shader(&mut self) -> usize {
        let earlier = self.items.len() - self.items.partition_point(|item| item.compile.is_some());
        self.items.push(Item { name: format!("s{}", earlier + 1), ..Item::default() });
        self.items.len() - 1
    }
}

impl Item {
    pub fn has_passes(&self) -> bool {
        !self.timelines.is_empty()
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Unknown => "-",
            Status::Accepted => "accepted",
            Status::Matched => "matched",
            Status::Skipped => "skipped",
            Status::Failed(kind) => kind.name(),
        }
    }

    pub fn tone(self) -> Tone {
        match self {
            Status::Unknown | Status::Skipped => Tone::Dim,
            Status::Accepted | Status::Matched => Tone::Added,
            Status::Failed(_) => Tone::Fault,
        }
    }
}

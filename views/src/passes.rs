//! The list of passes.

use nirscope_diagnosis::{counted, shader_title, short_location};
use nirscope_format::{Claim, StepKind};
use serde::Serialize;

use crate::{Compilation, Text, Tone};

#[derive(Clone, Debug, Serialize)]
pub struct Pass {
    /// Counted from one.
    pub step: usize,
    /// In brackets if it is no pass: `(start)`, `(after nir_opt_dce)`.
    pub name: String,
    /// Which run of that pass it is, where that is known.
    pub run: Option<usize>,
    /// The file that calls it.
    pub site: Option<String>,
    pub instructions: u32,
    pub growth: i64,
    pub changed: bool,
    /// What the pass returned, where Mesa asks.
    pub progress: Option<bool>,
    pub at_fault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PassRow {
    /// Heads each of an item's shaders, if it has several, with its first step.
    Shader(usize),
    Pass(usize),
    /// The first of some steps that did nothing, and how many there are.
    Idle(usize, usize),
}

impl Compilation {
    pub fn pass(&self, step: usize) -> Pass {
        let own = self.step(step);
        let is_pass = matches!(own.kind, StepKind::Pass | StepKind::Direct);
        let (position, instructions) = (self.place(step).1, self.snapshot(step).instructions);
        let before =
            if position == 0 { instructions } else { self.snapshot(step - 1).instructions };
        Pass {
            step: step + 1,
            name: match own.kind {
                _ if is_pass => own.pass.to_string(),
                StepKind::Between => format!("(after {})", own.pass),
                _ => format!("({})", own.pass),
            },
            run: self.timeline(step).run_number(position).filter(|_| is_pass),
            site: (!own.site.is_empty()).then(|| short_location(&own.site, None)),
            instructions,
            growth: i64::from(instructions) - i64::from(before),
            changed: position > 0 && self.has_changed(step),
            progress: (own.claim != Claim::None).then_some(own.claim == Claim::Progress),
            at_fault: self.landing.culprit == Some(step),
        }
    }

    /// Steps that did nothing are folded, but for those that `unfolded` picks. With a filter,
    /// only passes whose names hold it are listed.
    pub fn passes(&self, filter: &str, unfolded: impl Fn(usize) -> bool) -> Vec<PassRow> {
        let mut rows = Vec::new();
        for step in 0..self.len() {
            if self.place(step).1 == 0 && self.shaders.len() > 1 {
                rows.push(PassRow::Shader(step));
            }
            let own = self.step(step);
            let is_news = self.has_changed(step)
                || own.claim == Claim::Progress
                || own.kind == StepKind::Stop;
            match rows.last_mut() {
                _ if !own.pass.contains(filter) => {}
                _ if is_news || unfolded(step) || self.landing.culprit == Some(step) => {
                    rows.push(PassRow::Pass(step))
                }
                Some(PassRow::Idle(_, count)) => *count += 1,
                _ => rows.push(PassRow::Idle(step, 1)),
            }
        }
        rows
    }

    pub fn shader_title(&self, step: usize) -> String {
        let timeline = self.timeline(step);
        shader_title(&timeline.stage, timeline.name.as_deref())
    }

    pub fn pass_line(&self, row: PassRow) -> Text {
        match row {
            PassRow::Shader(step) => Text::new(Tone::Strong, self.shader_title(step)),
            PassRow::Idle(_, count) => {
                Text::new(Tone::Dim, format!("{:8}{}", "", counted(count, "idle step")))
            }
            PassRow::Pass(step) => {
                let pass = self.pass(step);
                let remark = match pass {
                    Pass { at_fault: true, .. } => "<- the failure",
                    Pass { changed: false, progress: Some(true), .. } => {
                        "reported progress, changed nothing"
                    }
                    _ => "",
                };
                let line =
                    format!("{:6}  {:48} {:6}  ", pass.step, pass.title(), pass.instructions);
                Text::new(pass.tone(), line)
                    .join(&pass.effect().fitted(8))
                    .then(pass.tone(), remark)
            }
        }
    }
}

impl Pass {
    /// `nir_opt_if, run 3`.
    pub fn title(&self) -> String {
        self.run
            .filter(|&run| run > 1)
            .map_or_else(|| self.name.clone(), |run| format!("{}, run {run}", self.name))
    }

    pub fn tone(&self) -> Tone {
        match self {
            Pass { at_fault: true, .. } => Tone::Fault,
            Pass { changed: false, .. } => Tone::Dim,
            _ => Tone::Plain,
        }
    }

    /// `+12`; `~` for a change that kept the size, and `!` for progress that changed nothing.
    pub fn effect(&self) -> Text {
        match self.growth {
            1.. => Text::new(Tone::Added, format!("{:+}", self.growth)),
            ..0 => Text::new(Tone::Removed, self.growth.to_string()),
            0 if self.changed => Text::new(Tone::Dim, "~"),
            0 if self.progress == Some(true) => Text::new(Tone::Hint, "!"),
            0 => Text::default(),
        }
    }
}

impl PassRow {
    pub fn step(self) -> usize {
        let (PassRow::Shader(step) | PassRow::Pass(step) | PassRow::Idle(step, _)) = self;
        step
    }
}

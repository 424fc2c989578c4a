//! Failures that evaluating a dispatch has found, or has traced to their stage.

use nirscope_eval::{Divergence, Hazard, HazardKind, Invocation};
use nirscope_format::{Compile, StepKind, Timeline};
use nirscope_nir::compare::Matching;
use nirscope_nir::print::Printer;
use nirscope_nir::{Shader, Site, Value};
use serde::{Deserialize, Serialize};

use crate::excerpt::nir::Shown;
use crate::stage::describe_step;
use crate::{
    Difference, Excerpt, Failure, Finding, Focus, Grounds, Kind, Redispatched, Symptom,
    short_location,
};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Evaluation {
    pub standing: Standing,
    /// How many states the IR went through, and how many of them were run.
    pub snapshots: usize,
    pub evaluated: usize,
    /// Of the result. They were not compared.
    pub undefined_bytes: usize,
    /// Values that differ from those of the first snapshot, and that could not be judged.
    #[serde(default)]
    pub uncompared_values: usize,
    /// What the first snapshot took to run, by the evaluator's own count.
    #[serde(skip)]
    pub work: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// The driver left what its first NIR gives. That NIR may still be wrong.
    Agrees,
    Differs,
    Undefined,
    Inconclusive,
    #[default]
    Unevaluated,
}

/// A step of a shader's.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub timeline: &'a Timeline,
    pub step: usize,
}

pub enum Undefined {
    Hazard(Hazard),
    /// An element that depends on a value that was never set, and who stored it.
    Result(String, Option<(Invocation, Value)>),
}

/// What a pass did to a dispatch.
pub enum Change {
    Result(Vec<Difference>, Option<Divergence>),
    Undefined(Undefined),
    Endless,
}

impl Standing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Agrees => "as the first NIR gives",
            Self::Differs => "not as the first NIR gives",
            Self::Undefined => "with undefined behaviour",
            Self::Inconclusive => "inconclusive",
            Self::Unevaluated => "not evaluated",
        }
    }
}

impl<'a> Moment<'a> {
    pub fn pass(self) -> &'a str {
        &self.timeline.steps[self.step].pass
    }

    pub fn name(self) -> String {
        match self.timeline.steps[self.step].kind {
            StepKind::Pass | StepKind::Direct => describe_step(self.timeline, self.step),
            StepKind::Between => format!("a change that follows {} but is in no pass", self.pass()),
            _ => "a change that is in no pass".into(),
        }
    }

    fn stage(self) -> Option<&'a str> {
        matches!(self.timeline.steps[self.step].kind, StepKind::Pass | StepKind::Direct)
            .then(|| self.pass())
    }

    fn shown(self, shader: &'a Shader) -> Shown<'a> {
        Shown::new(self.printer(shader))
    }

    fn printer(self, shader: &'a Shader) -> Printer<'a> {
        Printer { shader, tables: &self.timeline.tables }
    }
}

impl Undefined {
    fn sentence(&self) -> String {
        let hazard = match self {
            Self::Hazard(hazard) => hazard,
            Self::Result(place, Some((invocation, _))) => {
                return format!(
                    "invocation {invocation} computes {place} from a value that was never set"
                );
            }
            Self::Result(place, None) => {
                return format!("{place} depends on a value that was never set");
            }
        };
        let Hazard { invocation, place, .. } = hazard;
        let verb = |is_write| if is_write { "writes" } else { "reads" };
        let own = verb(hazard.is_write);
        match (hazard.kind, &hazard.object, hazard.rival) {
            (HazardKind::UndefinedBranch, ..) => {
                format!("invocation {invocation} branches on a value that was never set")
            }
            (HazardKind::UndefinedAddress, ..) => {
                format!("invocation {invocation} reaches {place} by an index that was never set")
            }
            (HazardKind::NonUniformIndex, _, Some((other, ..))) => format!(
                "invocation {invocation} gives a subgroup operation {place}, and invocation \
                 {other} another, but the index must be dynamically uniform"
            ),
            (_, _, Some((rival, _, is_write))) => format!(
                "invocation {invocation} {own} {place}, which invocation {rival} {} with no \
                 barrier between them",
                verb(is_write)
            ),
            (_, Some(_), _) => {
                format!("invocation {invocation} {own} {place}, which is out of bounds")
            }
            (_, None, _) => {
                format!("invocation {invocation} {own} {place}, where there is no memory")
            }
        }
    }

    fn rule(&self) -> &'static str {
        match self {
            Self::Hazard(Hazard {
                kind: HazardKind::ReadOutOfBounds | HazardKind::WriteOutOfBounds,
                ..
            }) => "out-of-bounds",
            Self::Hazard(Hazard { kind: HazardKind::Race, .. }) => "race",
            Self::Hazard(Hazard { kind: HazardKind::NonUniformIndex, .. }) => "non-uniform",
            _ => "unset-value",
        }
    }

    fn show(&self, failure: &mut Failure, moment: Moment, shader: &Shader) {
        let mut shown = moment.shown(shader);
        let mut finding =
            Finding { rule: self.rule().into(), message: self.sentence(), ..Finding::default() };
        let (invocation, site, label) = match self {
            Self::Result(_, None) => return failure.findings.push(finding),
            &Self::Result(ref place, Some((invocation, store))) => {
                (invocation, store.into(), format!("stores {place}"))
            }
            Self::Hazard(hazard) => {
                for (rival, site, _) in
                    hazard.rival.iter().filter(|(_, site, _)| *site != hazard.site)
                {
                    shown.aside(*site, &format!("by invocation {rival}"));
                }
                finding.expected = hazard
                    .object
                    .as_ref()
                    .filter(|_| self.rule() == "out-of-bounds")
                    .map(|(name, size)| format!("{name} has {size} bytes"))
                    .unwrap_or_default();
                failure
                    .notes
                    .extend(Some(finding.expected.clone()).filter(|size| !size.is_empty()));
                finding.values = Vec::from_iter(hazard.object.iter().map(|(name, _)| name.clone()));
                finding.actual = hazard.place.clone();
                (
                    hazard.invocation,
                    hazard.site,
                    if hazard.place.is_empty() { "undefined".into() } else { hazard.place.clone() },
                )
            }
        };
        shown.point(site, &label);
        failure
            .findings
            .push(Finding { instruction: moment.printer(shader).line(site).text, ..finding });
        failure.point_at(shown, None, invocation);
    }
}

impl Redispatched {
    /// `shader` is the NIR as it was translated.
    pub fn undefined(&self, start: Moment, shader: &Shader, cause: &Undefined) -> Failure {
        let mut failure = self.traced(
            Kind::UndefinedBehaviour,
            cause.sentence(),
            None,
            start,
            Grounds::UndefinedInFirstNir,
        );
        failure.signature += &format!("/{}", cause.rule());
        cause.show(&mut failure, start, shader);
        failure
    }

    pub fn miscompiled(&self, moment: Moment, matching: &Matching, change: &Change) -> Failure {
        let (kind, effect) = match change {
            Change::Result(differences, _) => (
                Kind::Mismatch,
                format!("changes the result: {}", self.mismatch(differences).summary),
            ),
            Change::Undefined(cause) => {
                (Kind::Mismatch, format!("makes the result undefined: {}", cause.sentence()))
            }
            Change::Endless => (Kind::Hang, "makes the shader run for ever".into()),
        };
        let mut failure = self.traced(
            kind,
            format!("{} {effect}", moment.name()),
            moment.stage(),
            moment,
            Grounds::PassChangesResult,
        );
        let site = &moment.timeline.steps[moment.step].site;
        failure.notes.extend(
            (!site.is_empty())
                .then(|| format!("the pass is called in {}", short_location(site, None))),
        );
        match change {
            Change::Result(differences, divergence) => {
                if let Some(divergence) = divergence {
                    failure.show_divergence(moment, matching, divergence);
                }
                failure.add_differences(self.mismatch(differences));
            }
            Change::Undefined(cause) => cause.show(&mut failure, moment, matching.new),
            Change::Endless => {}
        }
        failure
    }

    /// With no differences, the driver crashed or hung as it ran the shader.
    pub fn wrong_in_back_end(
        &self,
        last: Moment,
        shader: &Shader,
        differences: Option<&[Difference]>,
        store: Option<(Invocation, Value)>,
    ) -> Failure {
        let seen = differences.map(|own| self.mismatch(own));
        let summary = seen
            .as_ref()
            .map_or("its NIR runs to its end, and the back end's code does not".into(), |seen| {
                format!("the back end's code does not do what its NIR says: {}", seen.summary)
            });
        let mut failure = self.traced(
            Kind::Mismatch,
            summary,
            Some("backend"),
            last,
            Grounds::BackendChangesResult,
        );
        if let Some((invocation, store)) = store {
            let mut shown = last.shown(shader);
            shown.point(store.into(), &format!("invocation {invocation} stores the first of them"));
            failure.point_at(shown, Some("the back end's input".into()), invocation);
        }
        if let Some(seen) = seen {
            failure.add_differences(seen);
        }
        failure
    }

    /// For a result that is not the reference's, though all NIR and the driver agree on it.
    pub fn wrong_before_passes(&self, start: Moment, compile: &Compile, is_open: bool) -> Failure {
        let is_source = matches!(compile, Compile::Program(program) if program.is_source());
        let (stage, grounds) = match is_open {
            true => (None, Grounds::FirstNirAllowsBoth),
            false => (
                Some(if is_source { "frontend" } else { "spirv_to_nir" }),
                Grounds::FirstNirMatchesDevice,
            ),
        };
        self.traced(Kind::Mismatch, String::new(), stage, start, grounds)
    }

    /// For a pass that only skipping points at. `cures` is whether the result is the expected one
    /// without it.
    pub fn suspected(&self, moment: Moment, cures: bool, why: &str) -> Failure {
        let effect = if cures { "is right only if" } else { "is another if" };
        let summary = format!(
            "the result {effect} the optional passes from {} on are skipped",
            moment.name()
        );
        Failure {
            notes: vec![why.into()],
            ..self.traced(
                Kind::Mismatch,
                summary,
                moment.stage(),
                moment,
                Grounds::SkippingChangesResult,
            )
        }
    }

    fn traced(
        &self,
        kind: Kind,
        summary: String,
        stage: Option<&str>,
        moment: Moment,
        grounds: Grounds,
    ) -> Failure {
        let mut failure = Failure {
            item: Some(self.item.clone()),
            subject: Some(self.title()),
            place: Some(format!("grid {}", self.grid)),
            focus: Focus {
                culprit: stage.is_some_and(|stage| stage == moment.pass()).then_some(moment.step),
                step: Some(moment.step),
                ..Focus::default()
            },
            ..Failure::unexplained(kind, summary, grounds)
        };
        failure.set_stage(stage.map(Into::into));
        failure
    }
}

impl Failure {
    /// Takes on what evaluation has found to lie behind what the driver was seen to do.
    pub fn explain(&mut self, mut cause: Failure) {
        if cause.summary.is_empty() {
            cause.summary = self.summary.clone();
            cause.findings = self.findings.clone();
            cause.excerpts = self.excerpts.clone();
        } else if cause.kind == Kind::UndefinedBehaviour || self.kind != Kind::Mismatch {
            cause.symptom = Some(Symptom {
                kind: self.kind,
                stage: self.stage.take(),
                summary: self.summary.clone(),
            });
        } else if !cause.findings.iter().any(|finding| finding.rule == "value") {
            cause.add_differences(self.clone());
        }
        if cause.kind != Kind::UndefinedBehaviour {
            cause.kind = self.kind;
            cause.set_stage(cause.stage.clone());
        }
        *self = Failure {
            frames: std::mem::take(&mut self.frames),
            messages: std::mem::take(&mut self.messages),
            ..cause
        };
    }

    /// `cures` is whether the driver's result is right when its pass is skipped, if it has one
    /// then.
    pub fn confirm(&mut self, cures: Option<bool>) {
        let setting = format!("NIR_SKIP={}", self.stage.as_deref().unwrap_or_default());
        self.confirmed = cures;
        self.notes.push(match cures {
            Some(true) => format!("confirmed: with {setting} the driver's result is right"),
            Some(false) => {
                format!("not confirmed: with {setting} the driver's result is still wrong")
            }
            None => format!("not confirmed: with {setting} the driver does not get through"),
        });
    }

    fn set_stage(&mut self, stage: Option<String>) {
        self.signature = stage
            .iter()
            .fold(self.kind.name().into(), |kind: String, stage| format!("{kind}/{stage}"));
        self.stage = stage;
    }

    fn add_differences(&mut self, seen: Failure) {
        self.findings.extend(seen.findings);
        self.excerpts.extend(seen.excerpts);
    }

    fn point_at(&mut self, shown: Shown, title: Option<String>, invocation: Invocation) {
        self.excerpts.extend(shown.excerpt().map(|excerpt| Excerpt { title, ..excerpt }));
        (self.focus.points, self.focus.invocation) = (shown.marks, Some(invocation.id));
    }

    fn show_divergence(&mut self, moment: Moment, matching: &Matching, divergence: &Divergence) {
        let Divergence { invocation, readings, user, iteration } = divergence;
        let shaders = [matching.old, matching.new];
        let [before, after] = [0, 1].map(|side| {
            let mut shown = moment.shown(shaders[side]);
            if let Some(reading) = &readings[side] {
                let store = if readings[1 - side].is_some() {
                    "stores the first value that differs"
                } else {
                    ["this store went missing", "this store is new"][side]
                };
                shown.point(
                    reading.value.into(),
                    &reading.text.as_ref().map_or(store.into(), |text| {
                        format!("is {text} in invocation {invocation}")
                    }),
                );
            }
            user.iter().for_each(|user| shown.aside(Site::from(user[side]), ""));
            shown
        });
        self.excerpts.extend(
            before
                .excerpt()
                .map(|excerpt| Excerpt { title: Some("before the pass".into()), ..excerpt }),
        );
        self.point_at(after, Some("after it".into()), *invocation);
        self.focus.iteration = *iteration;

        let Some((side, reading)) =
            [1, 0].into_iter().find_map(|side| Some((side, readings[side].as_ref()?)))
        else {
            return;
        };
        let text = |side: usize| {
            readings[side]
                .as_ref()
                .map_or("no store".into(), |own| own.text.clone().unwrap_or("a store".into()))
        };
        self.findings.push(Finding {
            rule: if reading.text.is_some() { "first-difference" } else { "store" }.into(),
            message: self.summary.clone(),
            instruction: moment.printer(shaders[side]).line(reading.value.into()).text,
            values: Vec::from_iter(
                reading.text.iter().map(|_| shaders[side].value_name(reading.value)),
            ),
            expected: text(0),
            actual: text(1),
            function: Some(shaders[side][reading.value.0].name.clone()),
            ..Finding::default()
        });
    }
}

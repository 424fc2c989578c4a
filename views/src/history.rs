//! A value's life: what made it, changed it and removed it, back through what it replaced.

use anyhow::Result;
use nirscope_nir::compare::{Kin, Succession};
use nirscope_nir::print::Printer;
use nirscope_nir::{Shader, Site, Value};
use serde::Serialize;

use crate::code::matching;
use crate::{Compilation, Entry, Target, Text, Tone, highlight};

/// Oldest first.
#[derive(Default, Serialize)]
pub struct History {
    pub events: Vec<Event>,
}

#[derive(Serialize)]
pub struct Event {
    /// Counted from one.
    pub step: usize,
    /// The pass's.
    pub name: String,
    pub what: Happening,
    /// As it was after the step; if it was removed, as it was before.
    pub instruction: Text,
    /// What it was made in place of, or what took its place.
    pub other: Option<Text>,
    /// Only where the two stand shows that one replaced the other.
    pub inferred: bool,
    /// It happened to a value that ours later replaced.
    pub ancestral: bool,
    #[serde(skip)]
    targets: [Option<(usize, Site)>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Happening {
    /// It is in the first snapshot that there is.
    Present,
    Created,
    Changed,
    /// Its users went over to another value, and it stayed behind.
    Replaced,
    Removed,
}

/// A value in the snapshot after a step.
struct Moment {
    step: usize,
    shader: Shader,
    value: Value,
}

impl Compilation {
    /// Gives up, with what it has, once `is_wanted` is false.
    pub fn history(
        &self,
        step: usize,
        value: Value,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<History> {
        let now = || anyhow::Ok(Moment { step, shader: self.shader(step)?, value });
        let mut events = self.past(now()?, is_wanted)?;
        events.reverse();
        events.extend(self.future(now()?, is_wanted)?);
        Ok(History { events })
    }

    fn past(&self, mut now: Moment, is_wanted: &dyn Fn() -> bool) -> Result<Vec<Event>> {
        let (mut events, mut ancestral) = (Vec::new(), false);
        while is_wanted() {
            now.step = (0..=now.step).rfind(|&step| self.has_changed(step)).unwrap_or(0);
            let earlier =
                self.previous(now.step).and_then(|step| Some((step, self.shader(step).ok()?)));
            let Some((step, shader)) = earlier else {
                events.push(Event {
                    ancestral,
                    ..self.event(Happening::Present, now.step, &now, None)
                });
                break;
            };
            let matching = matching(&shader, &now.shader, self.same_shader(step, now.step));
            let value = match matching.earlier(now.value) {
                Some(kept) => {
                    let has_changed = matching.has_changed(kept, now.value);
                    events.extend(has_changed.then(|| Event {
                        ancestral,
                        ..self.event(Happening::Changed, now.step, &now, None)
                    }));
                    kept
                }
                None => {
                    let kin = Succession::new(&matching).predecessor(now.value);
                    events.push(Event {
                        ancestral,
                        ..self.event(
                            Happening::Created,
                            now.step,
                            &now,
                            kin.map(|kin| (step, &shader, kin)),
                        )
                    });
                    let Some(kin) = kin else { break };
                    ancestral = true;
                    kin.value
                }
            };
            now = Moment { step, shader, value };
        }
        Ok(events)
    }

    fn future(&self, mut now: Moment, is_wanted: &dyn Fn() -> bool) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        let later = (now.step + 1..self.len())
            .take_while(|&step| self.previous(step).is_some() && is_wanted());
        for step in later.filter(|&step| self.has_changed(step)) {
            let shader = self.shader(step)?;
            let matching = matching(&now.shader, &shader, self.same_shader(now.step, step));
            let heir =
                || Succession::new(&matching).successor(now.value).map(|kin| (step, &shader, kin));
            let Some(value) = matching.later(now.value) else {
                events.push(self.event(Happening::Removed, step, &now, heir()));
                break;
            };
            let is_abandoned =
                shader.uses(value).is_empty() && !now.shader.uses(now.value).is_empty();
            let replaced = is_abandoned
                .then(heir)
                .flatten()
                .map(|heir| self.event(Happening::Replaced, step, &now, Some(heir)));
            let has_changed = matching.has_changed(now.value, value);
            now = Moment { step, shader, value };
            events.extend(has_changed.then(|| self.event(Happening::Changed, step, &now, None)));
            events.extend(replaced);
        }
        Ok(events)
    }

    fn event(
        &self,
        what: Happening,
        step: usize,
        own: &Moment,
        other: Option<(usize, &Shader, Kin)>,
    ) -> Event {
        let text = |step, shader, (function, instr)| {
            highlight::nir(
                &Printer { shader, tables: &self.timeline(step).tables }.instr(function, instr),
            )
        };
        Event {
            step: step + 1,
            name: self.pass(step).title(),
            what,
            instruction: text(own.step, &own.shader, own.value),
            other: other.map(|(step, shader, kin)| text(step, shader, kin.value)),
            inferred: other.is_some_and(|(.., kin)| kin.is_inferred),
            ancestral: false,
            targets: [
                Some((own.step, own.value.into())),
                other.map(|(step, _, kin)| (step, kin.value.into())),
            ],
        }
    }
}

impl History {
    pub fn entries(&self) -> Vec<Entry> {
        self.events.iter().flat_map(Event::entries).collect()
    }
}

impl Event {
    fn entries(&self) -> Vec<Entry> {
        let (verb, tone) = match self.what {
            Happening::Present => ("present at", Tone::Dim),
            Happening::Created => ("created by", Tone::Added),
            Happening::Changed => ("changed by", Tone::Hint),
            Happening::Replaced => ("left unused by", Tone::Removed),
            Happening::Removed => ("removed by", Tone::Removed),
        };
        let heading = Text::new(Tone::Dim, format!("{:>4} ", self.step)).then(tone, verb);
        let heading = heading.then(
            if self.ancestral { Tone::Plain } else { Tone::Strong },
            format!(" {}", self.name),
        );
        let entry = |text, side: usize| Entry {
            text,
            target: self.targets[side].map(|(step, site)| Target::Step(step, site)),
        };
        let relation = if self.what == Happening::Created { "replacing " } else { "replaced by " };
        let other = self.other.as_ref().map(|other| {
            let doubt = if self.inferred { "  (inferred)" } else { "" };
            entry(
                Text::new(Tone::Dim, format!("     {relation}")).join(other).then(Tone::Dim, doubt),
                1,
            )
        });
        [heading.into(), entry(Text::plain("     ").join(&self.instruction), 0)]
            .into_iter()
            .chain(other)
            .collect()
    }
}

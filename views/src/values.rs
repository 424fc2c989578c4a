//! What one invocation of a dispatch computes in a snapshot. The values are evaluated, not read
//! from a device.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nirscope_eval::{Environment, EvalOptions, InvocationTrace, ValueSample};
use nirscope_format::Performance;
use nirscope_nir::Value;
use serde::Serialize;

use crate::{Code, Compilation, Text, Tone};

/// For one snapshot.
pub(crate) const EVALUATION_TIMEOUT: Duration = Duration::from_secs(20);
/// Enough to go to and fro between the sides of a diff.
const KEPT_LIVES: usize = 4;

/// Whose values to show, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Watch {
    /// A global ID; by default the first.
    pub invocation: Option<[u64; 3]>,
    /// Counted from zero. One past the last is the last.
    pub iteration: usize,
}

pub struct Values {
    pub dispatch: String,
    pub life: Arc<InvocationTrace>,
    pub iteration: usize,
}

#[derive(Default)]
pub(crate) struct Evaluated {
    environment: Mutex<Option<(usize, Arc<Staged>)>>,
    lives: Mutex<Vec<(usize, Arc<InvocationTrace>)>>,
}

pub(crate) struct Staged {
    pub name: String,
    pub compile: nirscope_format::Compile,
    pub environment: Environment,
    pub performance: Performance,
    /// The kernel's first.
    pub start: usize,
}

#[derive(Serialize)]
pub struct Listing {
    dispatch: String,
    invocation: [u64; 3],
    /// Counted from one.
    iteration: usize,
    iterations: usize,
    values: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    function: String,
    value: String,
    instruction: String,
    #[serde(flatten)]
    sighting: ValueSample,
}

/// `5`, or `5,2,0`, with or without brackets.
pub fn parse_invocation(text: &str) -> Result<[u64; 3], String> {
    let parts = text
        .split([',', ' ', '(', ')'])
        .filter(|part| !part.is_empty())
        .map(str::parse)
        .collect::<Result<Vec<u64>, _>>();
    let parts = parts
        .ok()
        .filter(|parts| (1..=3).contains(&parts.len()))
        .ok_or("give a global ID, as 5 or 5,2,0")?;
    Ok(std::array::from_fn(|axis| parts.get(axis).copied().unwrap_or(0)))
}

impl Compilation {
    /// The invocation and iteration in which the failure shows, if it is one of values.
    pub fn failing_watch(&self) -> Option<Watch> {
        let focus = &self.failure()?.focus;
        Some(Watch { invocation: Some(focus.invocation?), iteration: focus.iteration })
    }

    /// The IR after a step, with values beside it if some are asked for. Not having them is no
    /// error here.
    pub fn watched(&self, step: usize, watch: Option<Watch>) -> Result<Code> {
        let mut code = self.code(step)?;
        code.values =
            watch.map(|watch| self.values(step, &code, watch).map_err(|why| format!("{why:#}")));
        Ok(code)
    }

    fn values(&self, step: usize, code: &Code, watch: Watch) -> Result<Values> {
        let Staged { name, environment, .. } = &*self.staged(step)?;
        let (first, last) = (environment.first_invocation(), environment.last_invocation());
        let invocation = environment
            .invocation(watch.invocation.unwrap_or(first.id))
            .with_context(|| format!("{name} has only the invocations {first} to {last}"))?;
        let lives = || self.evaluated.lives.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = lives()
            .iter()
            .find(|(own, life)| (*own, life.invocation) == (step, invocation))
            .map(|(_, life)| life.clone());
        let life = match kept {
            Some(life) => life,
            None => {
                let life = Arc::new(InvocationTrace::new(
                    environment,
                    &code.shader,
                    &code.tables,
                    EvalOptions::with_timeout(EVALUATION_TIMEOUT),
                    invocation,
                )?);
                let mut lives = lives();
                lives.insert(0, (step, life.clone()));
                lives.truncate(KEPT_LIVES);
                life
            }
        };
        Ok(Values {
            dispatch: name.clone(),
            iteration: watch.iteration.min(life.iterations() - 1),
            life,
        })
    }

    /// The item's own dispatch, or for a compile the first of the kernel that a step belongs to.
    pub(crate) fn staged(&self, step: usize) -> Result<Arc<Staged>> {
        let (document, timeline) = (&self.document, self.timeline(step));
        let item = &document.items[self.item];
        let report = document.report.as_ref().context("nothing has been replayed")?;
        let is_its_kernel = |kernel: &str| {
            !timeline.stage.ends_with("KERNEL") || timeline.name.as_deref() == Some(kernel)
        };
        let rows = report.redispatched.iter().enumerate().filter(|(_, row)| {
            [&row.item, &row.compile].contains(&&item.name) && is_its_kernel(&row.kernel)
        });
        let (position, row, keys) = { rows }
            .find_map(|(position, row)| Some((position, row, row.data.as_ref()?)))
            .with_context(|| format!("no dispatch of {} was run with its data", item.name))?;

        let mut kept = self.evaluated.environment.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, staged)) = kept.as_ref().filter(|(own, _)| *own == position) {
            return Ok(staged.clone());
        }
        let performance = document
            .capture
            .performance(keys.each_ref().map(|key| key.as_ref()?.parse().ok()))
            .with_context(|| format!("the data of {} cannot be read", row.item))?;
        let compile = document
            .compile(self.item)
            .unwrap_or_else(|| Err(anyhow!("{} has no compile", item.name)))?;
        let find = |pass: &str| {
            (0..self.len()).find(|&own| {
                self.timeline(own).name == timeline.name && &*self.step(own).pass == pass
            })
        };
        let environment = Environment::new(
            &compile,
            performance.dispatch.clone(),
            &report.driver.device,
            &timeline.tables,
            &|pass| self.shader(find(pass)?).ok(),
        )?;
        let staged = Staged {
            name: row.item.clone(),
            compile,
            environment,
            performance,
            start: find("start").unwrap_or(0),
        };
        Ok(kept.insert((position, staged.into())).1.clone())
    }
}

impl Values {
    /// `d1, invocation (5, 0, 0), iteration 2 of 4`.
    pub fn heading(&self) -> String {
        let iteration = match (self.life.iterations(), self.life.is_cut_short()) {
            (1, false) => String::new(),
            (count, is_cut_short) => format!(
                ", iteration {} of {}{count}",
                self.iteration + 1,
                if is_cut_short { "the first " } else { "" }
            ),
        };
        format!("evaluated for {}, invocation {}{iteration}", self.dispatch, self.life.invocation)
    }
}

impl Code {
    pub fn sighting(&self, value: Value) -> Option<ValueSample> {
        let values = self.values.as_ref()?.as_ref().ok()?;
        values.life.at(value, values.iteration).filter(|sighting| !sighting.components.is_empty())
    }

    /// What goes beside an instruction. It is dim if it is from another iteration.
    pub fn beside(&self, value: Value) -> Option<Text> {
        let sighting = self.sighting(value)?;
        let runs = if sighting.runs > 1 {
            format!("  {}/{}", sighting.run, sighting.runs)
        } else {
            String::new()
        };
        Some(
            Text::new(Tone::Dim, "  → ")
                .then(if sighting.is_current { Tone::Hint } else { Tone::Dim }, sighting.text())
                .then(Tone::Dim, runs),
        )
    }

    /// Whose values it has, or why it has none. `None` if none were asked for.
    pub fn values_heading(&self) -> Option<Text> {
        Some(match self.values.as_ref()? {
            Ok(values) => Text::new(Tone::Strong, values.heading()),
            Err(why) => Text::new(Tone::Fault, format!("no values: {why}")),
        })
    }

    /// Those of the instructions that ran.
    pub fn listing(&self) -> Result<Listing> {
        let values = self
            .values
            .as_ref()
            .context("no values were asked for")?
            .as_ref()
            .map_err(|why| anyhow!("there are no values: {why}"))?;
        let listed = |value: Value| {
            let sighting = self.sighting(value)?;
            Some(Listed {
                function: self.shader[value.0].name.clone(),
                value: self.shader.value_name(value),
                instruction: self.printer().instr(value.0, value.1).text,
                sighting,
            })
        };
        Ok(Listing {
            dispatch: values.dispatch.clone(),
            invocation: values.life.invocation.id,
            iteration: values.iteration + 1,
            iterations: values.life.iterations(),
            values: self.shader.values().filter_map(listed).collect(),
        })
    }
}

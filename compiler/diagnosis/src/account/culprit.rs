//! The pass that Mesa names is only where a fault was noticed. This finds where it was made.

use nirscope_format::{Claim, StepKind, Timeline};
use nirscope_nir::Shader;

use super::short_location;
use crate::stage::describe_step;

/// How far back we look among steps that Mesa did not validate.
const MAX_SNAPSHOTS: usize = 64;

pub struct Culprit {
    pub step: usize,
    /// The IR that the step started from.
    pub before: Option<Shader>,
}

impl Culprit {
    /// Goes back from the step where a fault was noticed, for as long as the IR already had it.
    pub fn find(timeline: &Timeline, noticed: usize, has_fault: impl Fn(&Shader) -> bool) -> Self {
        let mut step = noticed;
        for _ in 0..MAX_SNAPSHOTS {
            let Some(snapshot) = timeline.before(step) else { break };
            let before = timeline.shader(snapshot).ok();
            let same = timeline.steps[..step]
                .iter()
                .rev()
                .take_while(|earlier| earlier.snapshot == snapshot);
            // If that IR passed a validation, the fault is in something that we do not model.
            if same.clone().any(|earlier| earlier.validated)
                || !before.as_ref().is_some_and(&has_fault)
            {
                return Self { step, before };
            }
            step -= same.count();
        }
        Self { step, before: None }
    }

    /// The stage to report.
    pub fn stage(&self, timeline: &Timeline) -> Option<String> {
        let step = &timeline.steps[self.step];
        match step.kind {
            StepKind::Pass | StepKind::Direct => Some(step.pass.to_string()),
            StepKind::Between => self.follows_idle_pass(timeline).then(|| step.pass.to_string()),
            StepKind::Start | StepKind::Checkpoint | StepKind::Stop => None,
        }
    }

    /// Who did it, as the subject of a sentence.
    pub fn agent(&self, timeline: &Timeline) -> String {
        let step = &timeline.steps[self.step];
        match step.kind {
            StepKind::Between if !self.follows_idle_pass(timeline) => {
                format!("the driver's code after {}", step.pass)
            }
            _ => self.stage(timeline).unwrap_or_else(|| "the driver".into()),
        }
    }

    pub fn place(&self, timeline: &Timeline) -> String {
        let step = &timeline.steps[self.step];
        match step.kind {
            StepKind::Start => "before the first pass".into(),
            StepKind::Checkpoint => format!("at the driver's check \"{}\"", step.pass),
            _ => format!("after {}", describe_step(timeline, self.step)),
        }
    }

    pub fn notes(&self, timeline: &Timeline, noticed: usize) -> Vec<String> {
        let step = &timeline.steps[self.step];
        let mut notes = Vec::new();
        if !step.site.is_empty() {
            notes.push(format!("the pass is called in {}", short_location(&step.site, None)));
        }
        if self.follows_idle_pass(timeline) {
            let pass = &step.pass;
            notes.push(format!(
                "inferred: {pass} reported no progress and yet the IR changed, so it was that \
                 pass or the code just after it"
            ));
        }
        if self.step != noticed {
            let noticer = describe_step(timeline, noticed);
            notes.push(format!(
                "Mesa does not validate there; the IR was already wrong when {noticer} began"
            ));
        }
        notes
    }

    fn follows_idle_pass(&self, timeline: &Timeline) -> bool {
        let previous = self.step.checked_sub(1).map(|previous| &timeline.steps[previous]);
        timeline.steps[self.step].kind == StepKind::Between
            && previous.is_some_and(|previous| previous.claim == Claim::NoProgress)
    }
}

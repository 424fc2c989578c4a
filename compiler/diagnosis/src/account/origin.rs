//! Which pass made an instruction that a back end could not take.

use nirscope_format::{StepKind, Timeline};
use nirscope_nir::compare::Matching;
use nirscope_nir::{Shader, Value};

use super::short_location;
use crate::Case;
use crate::stage::describe_step;

/// Of all the snapshots looked at together. The diagnosis must not wait for a long history.
const MAX_INSTRUCTIONS: usize = 2_000_000;

/// A note that names it, if it can be told. A driver hands its back end a copy of a copy, and each
/// has a timeline of its own.
pub fn note(case: &Case, stopped: &Shader, mut value: Value) -> Option<String> {
    let own = case.timeline?;
    let is_kin =
        |other: &&Timeline| other.name == own.name && other.stage == own.stage && *other != own;
    let mut ancestors = Vec::from_iter(case.others.iter().copied().filter(is_kin));
    let mut timeline = own;
    let mut step = own.steps.len().checked_sub(1)?;
    let mut shader = stopped.clone();
    let (mut room, mut is_copy, mut is_inferred) = (MAX_INSTRUCTIONS, false, false);
    loop {
        let before = timeline.shader(timeline.steps[step].snapshot).ok()?;
        room = room.checked_sub(before.instruction_count())?;
        let matching = if is_copy {
            Matching::by_structure(&before, &shader)
        } else {
            Matching::by_identity(&before, &shader)
        };
        let Some(earlier) = matching.earlier(value) else {
            return (!is_copy).then(|| made_by(timeline, step + 1, is_inferred)).flatten();
        };
        (value, shader) = (earlier, before);
        let snapshot = timeline.steps[step].snapshot;
        let previous =
            timeline.steps[..step].iter().rposition(|earlier| earlier.snapshot != snapshot);
        is_copy = previous.is_none();
        (timeline, step) = match previous {
            Some(previous) => (timeline, previous),
            None => {
                let origin = Timeline::origin(&shader, &ancestors)?;
                is_inferred |= !origin.is_exact;
                (ancestors.split_off(origin.timeline)[0], origin.step)
            }
        };
    }
}

fn made_by(timeline: &Timeline, step: usize, is_inferred: bool) -> Option<String> {
    let own = timeline
        .steps
        .get(step)
        .filter(|own| matches!(own.kind, StepKind::Pass | StepKind::Direct))?;
    let site = if own.site.is_empty() {
        String::new()
    } else {
        format!(", called in {}", short_location(&own.site, None))
    };
    Some(format!(
        "{}the instruction was created by {}{site}",
        if is_inferred { "inferred: " } else { "" },
        describe_step(timeline, step)
    ))
}

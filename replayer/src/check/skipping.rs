//! Asks the real driver what a dispatch gives when optional passes do not run.

use anyhow::Result;
use nirscope_diagnosis::{DispatchOutcome, Moment};
use nirscope_format::{Results, StepKind};
use nirscope_mesa::is_optional_pass;

use super::{Check, Subject};
use crate::redispatch::{Comparison, Reference};
use crate::shelf::{Entry, Shelf};
use crate::{DriverOutput, Replay};

#[derive(Clone, Default)]
pub enum Skipping {
    #[default]
    Nothing,
    /// Every run of it.
    Pass(String),
    /// All runs of optional passes but the first so many.
    After(usize),
}

impl<'a> Subject<'a> {
    /// `None` if the driver does not get through without it.
    pub(super) fn left_without(&self, pass: &str) -> Result<Option<Results>> {
        let directory = nirscope_format::create_private_directory()?;
        let shelf = Shelf(directory.path().into());
        self.trial(
            Skipping::Pass(pass.into()),
            Comparison { shelf: Some(shelf.clone()), ..self.replay.comparison.clone() },
        )?;
        shelf.results(self.kept.position, Entry::Left)
    }

    /// The first run of an optional pass that it takes for the result to be what it is. Skipping
    /// only some runs of one would not do, since the driver's loop would make up for them.
    pub(super) fn bisect_by_skipping(
        &self,
        differs_from_reference: bool,
    ) -> Result<Option<(usize, Moment<'a>)>> {
        let own = self
            .shaders
            .iter()
            .enumerate()
            .filter(|(_, shader)| !shader.is_deferred && shader.timeline.compile.is_some());
        let moments = own.flat_map(|(owner, shader)| {
            (0..shader.timeline.steps.len())
                .map(move |step| (owner, Moment { timeline: &shader.timeline, step }))
        });
        let runs = Vec::from_iter(moments.filter(|(_, own)| {
            own.timeline.steps[own.step].kind == StepKind::Pass && is_optional_pass(own.pass())
        }));
        let directory = nirscope_format::create_private_directory()?;
        let with = |reference: fn(Shelf) -> Reference| Comparison {
            reference: reference(Shelf(directory.path().into())),
            shelf: None,
            ..self.replay.comparison
        };
        let mut comparison = Comparison { shelf: None, ..self.replay.comparison.clone() };
        if !differs_from_reference {
            self.trial(Skipping::Nothing, with(Reference::Writing))?;
            comparison = with(Reference::Reading);
        }
        let is_different = |allowed: usize| {
            anyhow::Ok(match self.trial(Skipping::After(allowed), comparison.clone())? {
                Some(DispatchOutcome::Identical | DispatchOutcome::Close) => differs_from_reference,
                Some(DispatchOutcome::Failed) => !differs_from_reference,
                _ => false,
            })
        };
        if runs.is_empty() || !is_different(0)? {
            return Ok(None);
        }
        let (mut without, mut enough) = (0, runs.len());
        while enough - without > 1 {
            let middle = without.midpoint(enough);
            *(if is_different(middle)? { &mut without } else { &mut enough }) = middle;
        }
        Ok(Some(runs[without]))
    }

    /// `None` if the driver stopped.
    fn trial(&self, skipping: Skipping, comparison: Comparison) -> Result<Option<DispatchOutcome>> {
        let mut items = [self.item.clone()];
        items[0].dispatches = vec![self.kept.clone()];
        let replay = Replay {
            standby: None,
            courses: None,
            items: &items,
            selected: &[0],
            comparison,
            check: Check::Nothing,
            skipping,
            trace: None,
            output: DriverOutput::Hidden,
            progress: &|_| {},
            ..*self.replay
        };
        let report = replay.run(|_| {})?;
        Ok(report
            .redispatched
            .first()
            .map(|row| row.outcome)
            .filter(|_| report.failures.iter().all(|failure| !failure.stopped_driver())))
    }
}

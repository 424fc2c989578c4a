//! Whether a build of the driver is good, bad, or of no use.

use nirscope_diagnosis::{Failure, Kind, Report, Unchecked};
use serde::{Deserialize, Serialize};

use super::Verdict;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Judge {
    /// That of the failure that is sought. Without one, any will do.
    pub signature: Option<String>,
    /// Of failures that the good commit has too.
    pub known: Vec<String>,
}

impl Judge {
    /// With the reason.
    pub fn judge(&self, report: &Report) -> (Verdict, String) {
        let is_named = |failure: &&Failure| {
            self.signature.as_ref().is_some_and(|signature| {
                [&failure.signature, &failure.likeness()].contains(&signature)
            })
        };
        let new = Vec::from_iter(self.news(report));
        // Evaluation may trace a wrong result in one build, and not in another.
        let is_untraced = |failure: &&Failure| {
            let own = failure.signature.as_str();
            let sought = self.signature.as_deref().unwrap_or(&failure.signature);
            own == sought
                || [own, sought].contains(&Kind::Mismatch.name())
                    && [own, sought].iter().all(|each| each.starts_with(Kind::Mismatch.name()))
        };
        let untested = report
            .skipped
            .iter()
            .map(|skipped| format!("{}: {}", skipped.item, skipped.reason))
            .chain(report.incomplete.iter().cloned());
        // Without a reference, only evaluation can clear a build.
        let is_blind = |unchecked: &&Unchecked| {
            unchecked.stage == Unchecked::EVALUATION
                && report.redispatched.iter().any(|row| {
                    row.item == unchecked.item
                        && row.outcome == nirscope_diagnosis::DispatchOutcome::Ran
                })
        };
        let blind = report
            .unchecked
            .iter()
            .filter(is_blind)
            .filter(|_| {
                self.signature.as_ref().is_some_and(|own| own.starts_with(Kind::Mismatch.name()))
            })
            .map(|own| own.reason.clone());
        match (
            report.failures.iter().find(is_named).or(new.iter().copied().find(is_untraced)),
            new.first(),
            untested.chain(blind).next(),
        ) {
            (Some(failure), ..) => (Verdict::Bad, failure.signature.clone()),
            (_, Some(other), _) => {
                (Verdict::Skip, format!("it fails otherwise: {}", other.signature))
            }
            (.., Some(why)) => (Verdict::Skip, why),
            _ => (Verdict::Good, String::new()),
        }
    }

    /// What is wrong with the input alone is so in every commit.
    pub fn news<'a>(&self, report: &'a Report) -> impl Iterator<Item = &'a Failure> {
        report.failures.iter().filter(|failure| {
            !failure.is_only_the_inputs() && !self.known.contains(&Self::name(failure))
        })
    }

    pub fn name(failure: &Failure) -> String {
        format!("{} {}", failure.item.as_deref().unwrap_or_default(), failure.likeness())
    }
}

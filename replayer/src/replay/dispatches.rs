//! Puts the verdicts on a compile's dispatches into the report.

use nirscope_diagnosis::{
    Case, DispatchOutcome as Outcome, Failure, Redispatched, Report, Skipped, Unchecked, diagnose,
};
use nirscope_evidence::{Cause, Stop};
use nirscope_format::{Kept, dispatch_name, item_name};
use nirscope_hw::Compiled;
use rustc_hash::FxHashMap;

use super::Finished;
use crate::redispatch::Verdict;
use crate::reporter::Ending;

/// `compile_failure` is the position in the report of what stopped the driver, if something did.
pub(super) fn add(
    report: &mut Report,
    finished: &Finished,
    compile_failure: Option<usize>,
    is_against: bool,
) {
    let verdicts = FxHashMap::from_iter(
        finished.verdicts.iter().map(|(position, verdict)| (*position, verdict)),
    );
    for kept in finished.task.dispatches {
        let mut row = row(kept, finished.task.index);
        let verdict = verdicts.get(&kept.position);
        let (mut failure, mut reason) = (None, None);
        match (verdict, &finished.ending) {
            (Some(Verdict::Identical), _) => row.outcome = Outcome::Identical,
            (Some(Verdict::Close), _) => row.outcome = Outcome::Close,
            (Some(Verdict::Ran), _) => row.outcome = Outcome::Ran,
            (Some(Verdict::Different(differences)), _) => failure = Some(row.mismatch(differences)),
            (Some(Verdict::Unstable(why)), _) => {
                (row.outcome, reason) = (Outcome::Unstable, Some(format!("it is unstable: {why}")))
            }
            (Some(Verdict::NotRun(Compiled::Refused { call, error, log })), _) => {
                let stop = Stop::new(Cause::Api {
                    call: call.clone(),
                    error: error.clone(),
                    log: log.clone(),
                });
                failure =
                    diagnose(&Case { item: Some(&row.item), stop: Some(&stop), ..Case::default() })
                        .map(|own| Failure { subject: Some(row.title()), ..own });
            }
            (Some(Verdict::NotRun(Compiled::Skipped(why))), _)
            | (_, Ending::Returned(Compiled::Skipped(why))) => reason = Some(why.clone()),
            (_, Ending::Halted(halt)) if finished.running == Some(kept.position) => {
                row.outcome = Outcome::Failed;
                if let Some(failure) =
                    compile_failure.map(|position| &mut report.failures[position])
                {
                    match halt.is_compiling() {
                        true => failure
                            .notes
                            .push(format!("the driver was compiling for dispatch {}", row.item)),
                        false => failure.move_to_dispatch(&row),
                    }
                }
            }
            _ => reason = Some(format!("{} did not get that far", row.compile)),
        }
        if let Some(reason) = reason {
            // Nobody asked for made-up data to run, unless it is to be compared.
            match kept.is_seeded && !is_against {
                true if kept.is_wide
                    || compile_failure.is_some()
                    || matches!(finished.ending, Ending::Returned(Compiled::Skipped(_))) =>
                {
                    continue;
                }
                true => report.unchecked.push(Unchecked {
                    item: row.item.clone(),
                    stage: "dispatch".into(),
                    reason,
                }),
                false => report.skipped.push(Skipped { item: row.item.clone(), reason }),
            }
        }
        if let Some(failure) = failure {
            row.outcome = Outcome::Failed;
            report.failures.push(failure);
        }
        report.redispatched.push(row);
    }
}

fn row(kept: &Kept, compile: usize) -> Redispatched {
    Redispatched {
        item: dispatch_name(kept.position),
        compile: item_name(compile),
        kernel: kept.launch.kernel.clone(),
        grid: kept.launch.grid.to_string(),
        outcome: Outcome::Skipped,
        evaluation: None,
        data: None,
        dispatch: None,
        truth: Vec::new(),
    }
}

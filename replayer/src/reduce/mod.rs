//! `reduce`: makes a failing case smaller for as long as it fails in the same way.
//!
//! Starting a driver takes ten times as long as a compile, so one worker stands by for all
//! candidates.

mod steps;

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use nirscope_diagnosis::{CheckedModule, Failure, Kind, ModuleChecker, Report, Standing};
use nirscope_format::{Key, item_name};
use nirscope_hw::Driver;
use nirscope_interop::Case;
use nirscope_spirv_tools::Verdict;
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::isolate::{Format, Isolated, case_of};
use crate::replay::Standby;
use crate::{Backend, Check, Replay};
use steps::{Cursor, Reducible, Step, instructions, measure};

/// A candidate that takes this many times the original's work to evaluate has lost the end of a
/// loop.
const GROWTH: u64 = 32;
/// While candidates are tried, a compile that takes this long is taken to hang. The result is then
/// tried with all the time.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, Serialize)]
pub struct Reduced {
    /// Of SPIR-V; zero if it has none.
    pub instructions_before: usize,
    pub instructions_after: usize,
    pub attempts: usize,
    pub interrupted: bool,
}

pub struct Reduction<'a> {
    pub replay: &'a Replay<'a>,
    pub against: Option<&'a Driver>,
    /// What it is to be written as.
    pub format: Format,
    /// Is told of each case that is the smallest so far.
    pub keep: &'a dyn Fn(&Isolated, Reduced) -> Result<()>,
}

/// What a candidate must have in common with the original.
struct Goal {
    failure: String,
    /// Any other failures that it may have.
    others: Vec<String>,
    /// What the validator says of each module that is invalid, without numbers.
    validity: Vec<String>,
    /// For a wrong result: how many of its bytes may be undefined.
    undefined_bytes: Option<usize>,
    checker: ModuleChecker,
}

impl Reduction<'_> {
    pub fn run(&self) -> Result<(Isolated, Reduced)> {
        let mut best = self.replay.isolate(self.against)?;
        let failure = best.failure.clone().context("there is no failure to keep")?;
        best.ensure_truth()?;
        let (original, generated) = (best.case.clone(), best.generated.clone());
        let goal = Goal::new(&best, &failure);
        let count = |best: &Isolated| match best.case.compile.modules().as_slice() {
            [] => best.generated.as_ref().map_or(0, instructions),
            modules => modules.iter().map(|(module, _)| instructions(module)).sum(),
        };
        let mut tally = Reduced {
            instructions_before: count(&best),
            instructions_after: count(&best),
            ..Reduced::default()
        };
        (self.keep)(&best, tally)?;

        let timeout = if failure.kind == Kind::Hang {
            self.replay.timeout.min(PATIENCE)
        } else {
            self.replay.timeout.min(10 * PATIENCE)
        };
        let work =
            best.report.redispatched.iter().filter_map(|row| Some(row.evaluation?.work)).max();
        let most_work =
            work.filter(|&work| work > 0).map_or(u64::MAX, |work| work.saturating_mul(GROWTH));
        let (forking, plain) = (Standby::new(true), Standby::new(false));
        let launching = Replay { timeout, most_work, standby: Some(&plain), ..self.replay.clone() };
        let compiling =
            Replay { backend: Backend::Never, standby: Some(&forking), ..launching.clone() };
        // A failure that needs no launch is much quicker to try for.
        let unlaunched = Case { dispatch: None, expected: Vec::new(), ..original.clone() };
        let hasty = match self.attempt(&compiling, &goal, &unlaunched)? {
            Some(_) => {
                best.case = unlaunched;
                compiling
            }
            None => launching,
        };

        let reducible = |case: &Case| {
            Reducible::new(
                case.clone(),
                generated.clone().filter(|_| self.format != Format::Piglit),
            )
        };
        let mut current = reducible(&best.case);
        let mut cursor = Cursor::default();
        let mut tidies = true;
        let mut has_progressed = false;
        let mut tried = FxHashSet::default();
        loop {
            let Some((step, case)) = current.next(&mut cursor, tidies) else {
                // Dead code that is still there is some that the failure needs, and has been in the
                // way.
                if !(std::mem::take(&mut has_progressed)
                    || std::mem::take(&mut tidies) && current.has_dead_code())
                {
                    break;
                }
                cursor = Cursor::default();
                continue;
            };
            if measure(&case) >= measure(&current.case)
                || !tried.insert(Key::of(&case.capture()?))
                || !goal.allows(step, &case)
            {
                continue;
            }
            let found = self.attempt(&hasty, &goal, &case);
            if self.replay.cancelled.load(Ordering::SeqCst) {
                return Ok((best, Reduced { interrupted: true, ..tally }));
            }
            tally.attempts += 1;
            if let Some(found) = found? {
                best = Isolated { generated: generated.clone(), ..found };
                cursor = cursor.after_success();
                has_progressed = true;
                current = reducible(&best.case);
                tally.instructions_after = count(&best);
                (self.keep)(&best, tally)?;
            }
        }

        // Candidates had little time, and a process that had compiled others.
        if matches!(failure.kind, Kind::Hang | Kind::Crash)
            && self.attempt(self.replay, &goal, &best.case)?.is_none()
        {
            (self.keep)(&Isolated { case: original, ..best }, tally)?;
            anyhow::bail!(
                "the reduced case does not fail when it is run alone, so the file holds the case \
                 as it was"
            );
        }
        Ok((best, tally))
    }

    /// `None` unless it fails as the goal asks.
    fn attempt(&self, replay: &Replay, goal: &Goal, case: &Case) -> Result<Option<Isolated>> {
        let input = case.input()?;
        let replay = Replay {
            items: &input.items,
            selected: &[0],
            check: Check::Verdict,
            keep_going: false,
            ..replay.clone()
        };
        let report = replay.run_maybe_against(self.against, |_| {})?;
        Ok(goal.find(&report).cloned().map(|failure| Isolated {
            case: case_of(&report, case.compile.clone(), &item_name(0), Some(&failure)),
            failure: Some(failure.clone()),
            generated: None,
            report: Report { failures: vec![failure], ..report },
        }))
    }
}

impl Goal {
    fn new(original: &Isolated, failure: &Failure) -> Self {
        let row = original
            .report
            .redispatched
            .iter()
            .find(|row| failure.item.as_ref() == Some(&row.item));
        let undefined_bytes = (failure.kind == Kind::Mismatch)
            .then(|| row.and_then(|row| row.evaluation).map_or(0, |own| own.undefined_bytes));
        let others = original
            .report
            .failures
            .iter()
            .filter(|other| other.item == failure.item)
            .map(Failure::likeness)
            .collect();
        let goal = Self {
            failure: failure.likeness(),
            others,
            validity: Vec::new(),
            undefined_bytes,
            checker: ModuleChecker::default(),
        };
        Self { validity: goal.validity_of(&original.case), ..goal }
    }

    fn validity_of(&self, case: &Case) -> Vec<String> {
        let complaint = |module: CheckedModule| {
            let Verdict::Invalid { message, .. } = module.verdict else { return None };
            let words = message.lines().take(1).flat_map(str::split_whitespace);
            Some(
                Vec::from_iter(
                    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '%')),
                )
                .join(" "),
            )
        };
        self.checker.check(&case.compile).into_iter().filter_map(complaint).collect()
    }

    /// For as far as can be told with no driver.
    fn allows(&self, step: Step, case: &Case) -> bool {
        match step {
            Step::NoDispatch => self.undefined_bytes.is_none(),
            Step::Code(..) => self.validity_of(case) == self.validity,
            _ => true,
        }
    }

    fn find<'a>(&self, report: &'a Report) -> Option<&'a Failure> {
        let failures = &report.failures;
        let evaluation = report.redispatched.first().and_then(|row| row.evaluation);
        let is_defined = |most: usize| {
            evaluation.is_some_and(|own| {
                matches!(own.standing, Standing::Agrees | Standing::Differs)
                    && own.undefined_bytes <= most
            })
        };
        let is_sound = self.undefined_bytes.is_none_or(is_defined)
            && failures.iter().all(|failure| self.others.contains(&failure.likeness()));
        failures.iter().find(|failure| is_sound && failure.likeness() == self.failure)
    }
}

//! Invalid NIR, whether Mesa's validator or ours found it.

use nirscope_evidence::{Cause, Complaint, Stop};
use nirscope_format::Timeline;
use nirscope_nir::print::Printer;
use nirscope_nir::{self as nir, Rule, Shader, Site, Tables, Verifier};

use super::culprit::Culprit;
use super::{Account, short_location};
use crate::excerpt::nir::{MAX_POINTS, Shown, describe, points};
use crate::{Case, Finding, Kind, stage};

/// A transient rule counts as broken once this many successive snapshots break it.
const MIN_LASTING_SNAPSHOTS: usize = 3;

/// Judges one shader's findings on a driver that never validates, where no point is known at which
/// the IR must be valid.
#[derive(Default)]
pub struct LastingFindings {
    /// Each transient rule that the latest snapshot broke, with the steps that have broken it since
    /// it last held.
    open: Vec<(Rule, Vec<usize>)>,
}

impl LastingFindings {
    /// Records the findings of the new snapshot after `step`. Returns the step that left invalid
    /// IR, once that is certain.
    pub fn record_step(&mut self, step: usize, findings: &[nir::Finding]) -> Option<usize> {
        if findings.iter().any(|finding| !Rule::TRANSIENT.contains(&finding.rule)) {
            return Some(step);
        }
        let mut previous = std::mem::take(&mut self.open);
        for rule in Rule::TRANSIENT {
            if findings.iter().any(|finding| finding.rule == rule) {
                let entry = previous.iter_mut().find(|(open, _)| *open == rule);
                let mut steps = entry.map_or_default(|(_, steps)| std::mem::take(steps));
                steps.push(step);
                self.open.push((rule, steps));
            }
        }
        let lasting = self.open.iter().filter(|(_, steps)| steps.len() >= MIN_LASTING_SNAPSHOTS);
        lasting.map(|(_, steps)| steps[0]).min()
    }
}

/// An invalid state of a shader, and the step of its timeline where that was noticed.
struct Invalid<'a> {
    shader: &'a Shader,
    tables: &'a Tables,
    findings: Vec<nir::Finding>,
    complaints: &'a [Complaint],
    noticed: Option<(&'a Timeline, usize)>,
    /// The stage that Mesa or the stack names, for when there is no timeline.
    named: Option<&'a str>,
}

/// Mesa's validator stopped the driver.
pub fn by_mesa(case: &Case, stop: &Stop, when: Option<&str>) -> Account {
    let unread = Shader::default();
    let shader = stop.shader.as_ref().unwrap_or(&unread);
    let noticed = case.timeline.and_then(|timeline| {
        Some((timeline, timeline.steps.iter().rposition(|step| step.validated)?))
    });
    let findings = Verifier::new(&stop.tables).verify(shader);
    let named = when
        .and_then(|when| when.strip_prefix("after ")?.split(' ').next())
        .filter(|name| name.contains('_') && noticed.is_none());
    let named = named.map(Into::into).or_else(|| stage::locate(stop, None).name);
    let mut account = Invalid {
        shader,
        tables: &stop.tables,
        findings,
        complaints: &stop.complaints,
        noticed,
        named: named.as_deref(),
    }
    .account();
    account.stage = account.stage.or(named);
    account.place = account.place.or(when.map(Into::into));
    account
}

/// Invalid NIR that Mesa's validator did not stop at.
pub fn before_stop(case: &Case) -> Option<Account> {
    let timeline = case.timeline?;
    let last_validated = timeline.steps.iter().rposition(|step| step.validated);
    let cause = case.stop.map(|stop| &stop.cause);
    if let Some(step) = case.invalid_step {
        if matches!(cause, Some(Cause::Validation { .. })) && last_validated == Some(step) {
            return None;
        }
        let shader = timeline.shader(timeline.steps[step].snapshot).ok()?;
        // If only transient rules are broken at an unvalidated step, they have lasted.
        let ignored: &[Rule] = if timeline.steps[step].validated { &[] } else { &Rule::TRANSIENT };
        let mut account = of_snapshot(timeline, step, &shader, ignored)
            .or_else(|| of_snapshot(timeline, step, &shader, &[]))?;
        account.focus.step = Some(step);
        account.notes.extend(
            (cause.is_none() && !case.is_hearsay)
                .then(|| "Mesa's own validator is off, or has no rule against this".into()),
        );
        return Some(account);
    }

    // A pass or the back end may have choked on what an unvalidated step left.
    let stop = case
        .stop
        .filter(|_| matches!(cause, Some(Cause::Assertion { .. } | Cause::Signal { .. })))?;
    let stage = stage::locate(stop, Some(timeline));
    match stage.step.filter(|_| stage.in_pass) {
        Some(step) => {
            let input = timeline.shader(timeline.before(step)?).ok()?;
            let mut account = of_snapshot(timeline, step, &input, &Rule::TRANSIENT)?;
            account.focus.step = Some(step - 1);
            Some(account)
        }
        None if stage.is(stage::BACKEND) => of_snapshot(
            timeline,
            timeline.steps.len().checked_sub(1)?,
            stop.shader.as_ref()?,
            &Rule::TRANSIENT,
        ),
        None => None,
    }
}

fn of_snapshot(
    timeline: &Timeline,
    step: usize,
    shader: &Shader,
    ignored: &[Rule],
) -> Option<Account> {
    let mut findings = Verifier::new(&timeline.tables).verify(shader);
    findings.retain(|finding| !ignored.contains(&finding.rule));
    let invalid = Invalid {
        shader,
        tables: &timeline.tables,
        findings,
        complaints: &[],
        noticed: Some((timeline, step)),
        named: None,
    };
    (!invalid.findings.is_empty()).then(|| invalid.account())
}

impl Invalid<'_> {
    fn account(self) -> Account {
        let printer = Printer { shader: self.shader, tables: self.tables };
        let unexplained: Vec<&Complaint> =
            self.complaints.iter().filter(|complaint| !self.explains(complaint)).collect();
        let mut shown = Shown::new(printer);
        self.findings.iter().for_each(|finding| shown.finding(finding));
        for complaint in &unexplained {
            if let Some(site) = complaint.site {
                shown.point(site, &format!("Mesa requires {}", condition(complaint)));
            }
        }

        let mut findings: Vec<Finding> =
            self.findings.iter().map(|finding| describe(printer, finding)).collect();
        findings.extend(unexplained.iter().map(|complaint| self.mesas_finding(complaint)));
        let culprit = self.noticed.map(|(timeline, step)| {
            (timeline, step, Culprit::find(timeline, step, |earlier| self.is_in(earlier)))
        });
        let agent = culprit.as_ref().map_or_else(
            || self.named.unwrap_or("the driver").into(),
            |(timeline, _, culprit)| culprit.agent(timeline),
        );
        let problem =
            findings.first().map_or("Mesa's validator failed", |finding| &finding.message);

        let mut account =
            Account::new(Kind::NirValidation, format!("{agent} left invalid NIR: {problem}"));
        account.key = findings.first().map(|finding| finding.rule.clone());
        account.findings = findings;
        account.excerpts.extend(shown.excerpt());
        let undrawn = self.findings.get(MAX_POINTS..).unwrap_or_default();
        account.focus.points = [shown.marks.clone(), points(printer, undrawn)].concat();
        if let Some((timeline, noticed, culprit)) = culprit {
            account.stage = culprit.stage(timeline);
            account.focus.culprit = Some(culprit.step);
            account.place = Some(culprit.place(timeline));
            account.notes = culprit.notes(timeline, noticed);
            let title = format!("before {}", account.stage.as_deref().unwrap_or("that"));
            account.excerpts.extend(culprit.before.and_then(|before| shown.before(&before, title)));
        }
        let echoed = self.complaints.iter().find(|complaint| self.explains(complaint));
        account
            .notes
            .extend(echoed.map(|complaint| format!("Mesa's check: {}", complaint_text(complaint))));
        account
    }

    /// Whether one of our findings already says what Mesa means. For some rules Mesa marks no
    /// instruction, or whichever it checked last.
    fn explains(&self, complaint: &Complaint) -> bool {
        let covers = |finding: &nir::Finding| match complaint.site {
            Some(Site::Instr(function, instr)) if !matches!(finding.site, Site::Instr(..)) => {
                finding.site.function() == Some(function)
                    && (finding.values.contains(&instr) || finding.values.is_empty())
            }
            Some(site) => finding.site == site,
            None => true,
        };
        self.findings.iter().any(covers)
    }

    fn mesas_finding(&self, complaint: &Complaint) -> Finding {
        let message = format!("Mesa's check failed: {}", complaint_text(complaint));
        let mut finding =
            nir::Finding::new(Rule::Opcode, complaint.site.unwrap_or(Site::Shader), message);
        if let Some(Site::Instr(function, instr)) = complaint.site
            && let Some(body) = &self.shader[function].body
        {
            finding.values.extend(
                body[instr]
                    .def
                    .map(|_| instr)
                    .into_iter()
                    .chain(body.srcs(&body[instr]).iter().map(|src| src.value)),
            );
        }
        finding.expected(condition(complaint), "false");
        let printer = Printer { shader: self.shader, tables: self.tables };
        Finding { rule: "mesa".into(), ..describe(printer, &finding) }
    }

    /// Whether an earlier state of the shader has the same fault.
    fn is_in(&self, earlier: &Shader) -> bool {
        if let Some(first) = self.findings.first() {
            return Verifier::new(self.tables)
                .verify(earlier)
                .iter()
                .any(|finding| finding.rule == first.rule);
        }
        // Without a rule of our own, all we can ask is whether the instruction was already the
        // same.
        let Some(Site::Instr(function, id)) =
            self.complaints.iter().find_map(|complaint| complaint.site)
        else {
            return earlier.fingerprint() == self.shader.fingerprint();
        };
        let essence = |shader: &Shader, function: nir::FunctionId, id: nir::InstrId| {
            let body = shader[function].body.as_ref()?;
            let operands: Vec<_> = body
                .srcs(&body[id])
                .iter()
                .map(|src| (body[src.value].identity, body.shape(src.value)))
                .collect();
            let name = nir::print::op_name(self.tables, &body[id].op).into_owned();
            let op = Some(body[id].op.clone()).filter(|op| !matches!(op, nir::Op::Deref(_)));
            Some((
                body[id].identity,
                name,
                op,
                body.shape(id),
                body.immediates(&body[id]).to_vec(),
                operands,
            ))
        };
        let now = essence(self.shader, function, id);
        let then = now.as_ref().and_then(|now| earlier.find(now.0));
        then.is_some_and(|(function, id)| essence(earlier, function, id) == now)
    }
}

/// Mesa writes `condition (file:line)`.
fn split(complaint: &Complaint) -> (&str, Option<&str>) {
    let parts = complaint
        .text
        .strip_suffix(')')
        .and_then(|text| text.rsplit_once(" ("))
        .filter(|(_, place)| place.contains(".c:"));
    parts.map_or((&complaint.text, None), |(condition, place)| (condition, Some(place)))
}

fn condition(complaint: &Complaint) -> &str {
    split(complaint).0
}

fn complaint_text(complaint: &Complaint) -> String {
    match split(complaint) {
        (condition, Some(place)) => format!("`{condition}` ({})", short_location(place, None)),
        (condition, None) => format!("`{condition}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the verdict after each of `snapshots`, which lists the rules that each breaks.
    fn judge_snapshots(snapshots: &[&[Rule]]) -> Vec<Option<usize>> {
        let mut lasting = LastingFindings::default();
        let record = |(step, rules): (usize, &&[Rule])| {
            let create = |&rule| nir::Finding::new(rule, Site::Shader, "");
            lasting.record_step(step, &Vec::from_iter(rules.iter().map(create)))
        };
        snapshots.iter().enumerate().map(record).collect()
    }

    #[test]
    fn a_strict_rule_counts_at_once() {
        assert_eq!(judge_snapshots(&[&[], &[Rule::Dominance]]), [None, Some(1)]);
    }

    #[test]
    fn a_lasting_finding_belongs_to_its_first_step() {
        let mode: &[Rule] = &[Rule::DerefMode];
        assert_eq!(judge_snapshots(&[&[], mode, mode, mode]), [None, None, None, Some(1)]);
    }

    #[test]
    fn a_repaired_finding_does_not_count() {
        let (mode, metadata): (&[Rule], &[Rule]) = (&[Rule::DerefMode], &[Rule::Metadata]);
        assert_eq!(judge_snapshots(&[mode, mode, metadata, mode, mode, &[]]), [None; 6]);
    }
}

//! Operations that read other invocations' values.

use super::Machine;
use crate::alu::Fold;
use crate::number::epsilon;
use crate::outcome::HazardKind;
use crate::program::{Operation, Subgroup};
use crate::taint::{Datum, INPUT, UNDEFINED, UNSPECIFIED};

impl Machine<'_> {
    pub(super) fn subgroup(&mut self, operation: &Operation, kind: &Subgroup) {
        let size = match *kind {
            Subgroup::Reduce(_, cluster) | Subgroup::RequireUniform(cluster) => cluster,
            _ => self.environment.subgroup_size.unwrap_or(1),
        };
        let (input, out, workgroup) = (operation.ins[0], operation.outs[0], self.workgroup);
        let get_start = |lane: usize| lane - lane % workgroup % size;
        let lanes =
            Vec::from_iter(self.columns.range().filter(|&lane| self.columns.is_active(lane)));
        for members in lanes.chunk_by(|&a, &b| get_start(a) == get_start(b)) {
            let start = get_start(members[0]);
            // A tainted branch decides which invocations take part.
            let control = (self.control.taints[start..].iter())
                .take(size.min(workgroup - start % workgroup))
                .fold(0, |all, taint| all | taint);
            let values = Vec::from_iter(members.iter().map(|&lane| self.columns.load(input, lane)));
            let results = match kind {
                Subgroup::ReadFirst => vec![values[0].clone(); members.len()],
                Subgroup::Read => Vec::from_iter(members.iter().map(|&lane| {
                    let (index, taint) = self.columns.get(operation.ins[1], lane);
                    let source =
                        members.iter().position(|&member| (member - start) as u64 == index);
                    let inactive = Datum::unbounded(values[0].bits, UNSPECIFIED);
                    source.map_or(inactive, |source| values[source].clone()).selected_by(taint)
                })),
                Subgroup::RequireUniform(_) => {
                    self.require_uniform(operation, members, values, control)
                }
                Subgroup::Reduce(fold, _) => {
                    let total = scan(fold, &values).swap_remove(values.len() - 1);
                    vec![total; members.len()]
                }
                Subgroup::Scan { fold, identity, is_inclusive } => {
                    let identity = (!is_inclusive).then(|| Datum::unbounded(*identity, 0));
                    identity.into_iter().chain(scan(fold, &values)).collect()
                }
            };
            for (&lane, result) in members.iter().zip(results) {
                self.columns.store(out, lane, result.selected_by(control));
            }
        }
    }

    /// Returns `values`, made unspecified if they are not all the same.
    fn require_uniform(
        &mut self,
        operation: &Operation,
        members: &[usize],
        values: Vec<Datum>,
        control: u8,
    ) -> Vec<Datum> {
        let Some(other) = values.iter().position(|value| value.bits != values[0].bits) else {
            return values;
        };
        if (values[0].taint | values[other].taint | control) & (INPUT | UNDEFINED) == 0 {
            let site = operation.site.into();
            self.hazard(HazardKind::NonUniformIndex, site, members[other], |machine, hazard| {
                let first = machine.environment.invocation_at(machine.first + members[0] as u64);
                hazard.place = format!("index {}", values[other].bits);
                hazard.rival = Some((first, site, false));
            });
        }
        values.into_iter().map(|value| value.selected_by(UNSPECIFIED)).collect()
    }
}

/// The inclusive scan. The bounds of a float sum or product allow for any order of its operands.
fn scan(fold: &Fold, values: &[Datum]) -> Vec<Datum> {
    let mut totals = Vec::<Datum>::new();
    for value in values {
        totals.push(totals.last().map_or_else(|| value.clone(), |total| fold.apply(total, value)));
    }
    if fold.alu.tracks_bounds && matches!(fold.name.as_str(), "fadd" | "fmul") {
        let (bits, mut magnitude_sum) = (fold.alu.operand_bits, 0.0);
        for (count, (total, value)) in totals.iter_mut().zip(values).enumerate() {
            magnitude_sum += value.get_bounds().to_interval(bits).get_magnitude();
            let interval = total.get_bounds().to_interval(bits);
            let scale = if fold.name == "fadd" { magnitude_sum } else { interval.get_magnitude() };
            if scale.is_finite() && interval.is_finite() {
                let widened = interval.add_error(|_| count as f64 * epsilon(bits) * scale);
                *total = Datum::new(total.bits, total.taint, widened.into());
            }
        }
    }
    totals
}

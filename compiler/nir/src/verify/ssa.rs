//! Definitions against their uses.

use rustc_hash::FxHashMap;

use super::{Check, Part};
use crate::{BlockId, Def, Dominance, Flow, InstrId, Op, Role, Rule, Site};

/// Where a value is read: in a block, before the instruction at a position.
#[derive(Clone, Copy)]
struct Use {
    value: InstrId,
    block: BlockId,
    before: u32,
    site: Site,
    operand: usize,
}

impl Check<'_> {
    pub(super) fn ssa(&mut self, dominance: &Dominance) {
        let body = self.body;
        let mut homes = vec![None; body.instrs.len()];
        for block in body.block_ids() {
            homes[body[block].instrs.range()].fill(Some(block));
        }
        let check = |this: &mut Self, used: Use| {
            let sound = match homes[used.value.index()] {
                Some(home) if home == used.block => used.value.0 < used.before,
                Some(home) => dominance.dominates(home, used.block),
                None => matches!(body[used.value].op, Op::Other(_)),
            };
            if !sound {
                this.unsound_use(used, homes[used.value.index()], dominance);
            }
        };

        for block in body.block_ids() {
            let mut past_phis = false;
            for id in body.instr_ids(block) {
                let site = Site::Instr(self.function, id);
                if body[id].op == Op::Phi {
                    self.phi_sources(id, block, past_phis);
                } else {
                    past_phis = true;
                }
                for (operand, src) in body.srcs(&body[id]).iter().enumerate() {
                    let (block, before) = match src.role {
                        Role::Phi(Some(from)) => (from, u32::MAX),
                        Role::Phi(None) => continue,
                        _ => (block, id.0),
                    };
                    check(self, Use { value: src.value, block, before, site, operand });
                }
            }
        }
        for flow in &body.flow {
            if let Flow::If { condition: value, after: block } = *flow {
                let site = Site::If(self.function, block);
                check(self, Use { value, block, before: u32::MAX, site, operand: 0 });
            }
        }
        self.unique_numbers();
    }

    #[cold]
    fn unsound_use(&mut self, used: Use, home: Option<BlockId>, dominance: &Dominance) {
        let name = self.body.value_name(used.value);
        let (block, here) = (used.block, self.body.block_name(used.block));
        let finding = match home {
            None => {
                let message = format!(
                    "{name} is used in {here}, but no instruction of the function defines it"
                );
                self.report(Rule::UndefinedValue, used.site, message)
                    .expected("a value defined in this function", "removed, or never inserted")
            }
            Some(home) if home == block => {
                let message = format!("{name} is used in {here} before it is defined there");
                self.report(Rule::Dominance, used.site, message)
                    .expected("the definition before the use", "the definition after it")
            }
            Some(home) => {
                let there = self.body.block_name(home);
                let message = format!(
                    "{name} is used in {here}, but is defined in {there}, which does not dominate \
                     it"
                );
                let path = dominance.path_around(self.body, home, block);
                let steps: Vec<String> =
                    path.iter().map(|&step| self.body.block_name(step)).collect();
                let actual = match steps.as_slice() {
                    [] | [_] => format!("{here} runs before {there}"),
                    [first, _, _, _, _, .., last] => {
                        format!("{first} -> ... -> {last} avoids {there}")
                    }
                    _ => format!("{} avoids {there}", steps.join(" -> ")),
                };
                self.report(Rule::Dominance, used.site, message)
                    .expected(format!("{there} on every path to {here}"), actual)
            }
        };
        finding.value(used.value).operand = Some(used.operand);
    }

    fn unique_numbers(&mut self) {
        let attached = self.body.attached();
        let numbers = || attached.iter().filter_map(|instr| Some(instr.def?.number));
        // Numbers are nearly always dense, and then a bit set clears them all without hashing.
        let mut seen = vec![0u64; attached.len() + 1024];
        let fresh = |number: u32| match seen.get_mut(number as usize / 64) {
            Some(word) => {
                std::mem::replace(word, *word | 1 << (number % 64)) >> (number % 64) & 1 == 0
            }
            None => false,
        };
        if numbers().all(fresh) {
            return;
        }
        let mut first = FxHashMap::default();
        for (position, instr) in attached.iter().enumerate() {
            let (id, Some(def)) = (InstrId::new(position), instr.def) else { continue };
            let earlier = *first.entry(def.number).or_insert(id);
            if earlier != id && def.number & Def::REGISTER == 0 {
                let message = format!("{} is defined twice", self.body.value_name(id));
                self.report_instr(Rule::DuplicateValue, id, message)
                    .expected("one definition", "two")
                    .value(earlier);
            }
        }
    }

    fn phi_sources(&mut self, id: InstrId, block: BlockId, past_phis: bool) {
        if past_phis {
            self.report_part(Rule::PhiPosition, id, Part::Result, "comes after other instructions")
                .expected("phis first in their block", "a phi further down");
        }
        let predecessors = &self.body[block].predecessors;
        let srcs = self.body.srcs(&self.body[id]);
        let supplied = |from: &BlockId| srcs.iter().any(|src| src.role == Role::Phi(Some(*from)));
        if srcs.len() == predecessors.len() && predecessors.iter().all(supplied) {
            return;
        }
        let sources: Vec<String> = (srcs.iter())
            .map(|src| match src.role {
                Role::Phi(Some(from)) => self.body.block_name(from),
                _ => "a removed block".into(),
            })
            .collect();
        let actual = if sources.is_empty() { "no block".into() } else { sources.join(", ") };
        let expected = self.body.block_list(predecessors.iter().copied());
        let here = self.body.block_name(block);
        let predicate = format!("has sources from {actual}, but {here} is entered from {expected}");
        self.report_part(Rule::PhiSources, id, Part::Result, &predicate).expected(expected, actual);
    }

    pub(super) fn phi_shapes(&mut self, id: InstrId) {
        let Some(shape) = self.body.shape(id) else { return };
        for operand in 0..self.body[id].srcs.len() {
            self.expect_shape(id, Part::Operand(operand), shape, "like the phi itself");
        }
    }
}

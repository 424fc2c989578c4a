//! What a pass put in place of what. Mesa keeps no record of that, but its users show it.

use std::collections::VecDeque;
use std::mem::discriminant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::operands;
use super::{Matching, align, essence, hash};
use crate::{Op, Shader, Value};

/// How many new instructions we follow a value through, looking for one that replaced something.
const MAX_REACH: usize = 256;

/// How many levels of operands are compared to find the original of a copy.
const MAX_COPY_DEPTH: usize = 4;

pub struct Succession<'a> {
    matching: &'a Matching<'a>,
    /// Old values whose users now read another, and the other way round.
    rewritten: FxHashMap<Value, Value>,
    took_over: FxHashMap<Value, Value>,
    /// New instructions that stand where an old one of the same operation stood.
    in_place_of: FxHashMap<Value, Value>,
    /// Other new ones, and the one old instruction that stood where they do.
    in_gap_of: FxHashMap<Value, Value>,
}

/// A value of the other snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kin {
    pub value: Value,
    /// No user shows it; it follows only from where the two stand.
    pub is_inferred: bool,
}

impl<'a> Succession<'a> {
    pub fn new(matching: &'a Matching<'a>) -> Self {
        let empty = FxHashMap::default;
        let mut succession = Self {
            matching,
            rewritten: empty(),
            took_over: empty(),
            in_place_of: empty(),
            in_gap_of: empty(),
        };
        succession.follow_users();
        succession.follow_places();
        succession
    }

    /// The value that does an old one's job. The old one may itself still be there, unused.
    pub fn successor(&self, old: Value) -> Option<Kin> {
        if let Some(&value) = self.rewritten.get(&old) {
            return Some(Kin { value, is_inferred: false });
        }
        let Matching { old: before, new: after, .. } = self.matching;
        let shape = |shader: &Shader, value| shader.instr(value).def.map(|def| def.shape);
        let heirs =
            self.in_place_of.iter().chain(&self.in_gap_of).filter(|(_, each)| **each == old);
        let heir = heirs
            .map(|(&new, _)| new)
            .max_by_key(|&new| (shape(after, new) == shape(before, old), new));
        heir.map(|value| Kin { value, is_inferred: true })
    }

    /// The old value that a new instruction replaced, alone or with others, or is a copy of.
    pub fn predecessor(&self, new: Value) -> Option<Kin> {
        let (value, is_inferred) = if let Some(&old) = self.took_over.get(&new) {
            (old, false)
        } else {
            let expanded = self.find_expanded(new);
            let counterpart = self.find_original(new).or(self.in_place_of.get(&new).copied());
            let old = counterpart.or(self.in_gap_of.get(&new).copied()).or(expanded)?;
            (old, counterpart.is_none() || counterpart != expanded)
        };
        Some(Kin { value, is_inferred })
    }

    fn follow_users(&mut self) {
        let matching = self.matching;
        let Matching { old, new, .. } = *matching;
        let mut pairs = Vec::new();
        for (user, now) in old.values().filter_map(|user| Some((user, matching.later(user)?))) {
            let then = Vec::from_iter(operands(old, user));
            let now = Vec::from_iter(operands(new, now));
            // Operands that only changed places replace nothing.
            let is_gone = |(was, _): &(Value, Value)| {
                matching.later(*was).is_none_or(|kept| !now.contains(&kept))
            };
            if then.len() == now.len() {
                pairs.extend(then.iter().copied().zip(now.iter().copied()).filter(is_gone));
            }
        }
        let conditions = |shader: &Shader| {
            let all = shader.bodies().flat_map(|(function, body)| {
                body.conditions().map(move |(condition, _)| (function, condition))
            });
            Vec::from_iter(all)
        };
        let (then, now) = (conditions(old), conditions(new));
        if then.len() == now.len() {
            let old_tokens = Vec::from_iter(then.iter().map(|&value| matching.old_token(value)));
            let new_tokens = Vec::from_iter(now.iter().map(|&value| matching.new_token(value)));
            let changed = align(&old_tokens, &new_tokens)
                .into_iter()
                .filter(|stretch| !stretch.is_same && stretch.old.len() == stretch.new.len());
            pairs.extend(
                changed
                    .flat_map(|stretch| stretch.old.zip(stretch.new))
                    .map(|(was, is)| (then[was], now[is])),
            );
        }
        for (was, is) in pairs.into_iter().filter(|&(_, is)| new.instr(is).op != Op::Missing) {
            self.rewritten.entry(was).or_insert(is);
            if matching.earlier(is).is_none() {
                self.took_over.entry(is).or_insert(was);
            }
        }
    }

    /// Passes build a replacement just ahead of the instruction that it is for.
    fn follow_places(&mut self) {
        let matching = self.matching;
        let old = Vec::from_iter(matching.old.values());
        let new = Vec::from_iter(matching.new.values());
        let old_tokens = Vec::from_iter(old.iter().map(|&value| matching.old_token(value)));
        let new_tokens = Vec::from_iter(new.iter().map(|&value| matching.new_token(value)));
        for gap in align(&old_tokens, &new_tokens).into_iter().filter(|stretch| !stretch.is_same) {
            let removed =
                old[gap.old].iter().copied().filter(|&value| matching.later(value).is_none());
            let added =
                new[gap.new].iter().copied().filter(|&value| matching.earlier(value).is_none());
            self.fill_gap(&Vec::from_iter(removed), &Vec::from_iter(added));
        }
    }

    fn fill_gap(&mut self, removed: &[Value], added: &[Value]) {
        let Matching { old, new, .. } = *self.matching;
        // One vector operation becomes a run of scalar ones.
        let runs = Vec::from_iter(added.chunk_by(|&a, &b| operation(new, a) == operation(new, b)));
        let old_tokens = Vec::from_iter(removed.iter().map(|&value| operation(old, value)));
        let new_tokens = Vec::from_iter(runs.iter().map(|run| operation(new, run[0])));
        let mut latest = None;
        for stretch in align(&old_tokens, &new_tokens) {
            let (olds, runs) = (&removed[stretch.old], &runs[stretch.new]);
            if stretch.is_same {
                for (&old, run) in olds.iter().zip(runs) {
                    self.in_place_of.extend(run.iter().map(|&new| (new, old)));
                }
                latest = olds.last().copied();
                continue;
            }
            // What gathers the last run's results belongs with it.
            let is_gatherer = |&value: &Value| {
                operands(new, value)
                    .any(|read| latest.is_some() && self.in_place_of.get(&read) == latest.as_ref())
            };
            let mut news = runs.iter().flat_map(|run| run.iter().copied()).peekable();
            let gatherer = news.next_if(|first| olds.is_empty() && is_gatherer(first));
            self.in_gap_of.extend(gatherer.zip(latest));
            if let [only] = *olds {
                let expansion = self.select_expansion(only, &Vec::from_iter(news));
                self.in_gap_of.extend(expansion.into_iter().map(|new| (new, only)));
            }
        }
    }

    /// Returns those of `added` that can do the job of `removed`, which stood where they do: an
    /// instruction with the same kind of result, and what computes its operands.
    fn select_expansion(&self, removed: Value, added: &[Value]) -> Vec<Value> {
        let Matching { old, new, .. } = *self.matching;
        let removed = old.instr(removed);
        let is_result = |&value: &Value| {
            let instr = new.instr(value);
            match (removed.def, instr.def) {
                _ if matches!(removed.op, Op::Call { .. }) => true,
                (None, None) => discriminant(&removed.op) == discriminant(&instr.op),
                (Some(was), Some(is)) => was.shape == is.shape && Some(&value) == added.last(),
                _ => false,
            }
        };
        let (mut expansion, mut needed) = (Vec::new(), FxHashSet::default());
        for value in added.iter().rev() {
            if is_result(value) || needed.contains(value) {
                needed.extend(operands(new, *value));
                expansion.push(*value);
            }
        }
        expansion
    }

    /// Finds the one instruction that `copy` can be a clone of, as unrolling and inlining make.
    fn find_original(&self, copy: Value) -> Option<Value> {
        let Matching { old, new, .. } = *self.matching;
        if matches!(new.instr(copy).op, Op::Const | Op::Undef | Op::Jump(_)) {
            return None;
        }
        let candidates = old.values().filter(|&value| {
            (value.0 != copy.0 || self.matching.later(value).is_none())
                && old.instr(value).op == new.instr(copy).op
        });
        let mut candidates = Vec::from_iter(candidates);
        // Operands tell candidates apart, and rule out one that only has the same opcode.
        for depth in 1..=MAX_COPY_DEPTH {
            candidates.retain(|&original| self.can_be_copy(original, copy, depth));
            if let [original] = *candidates {
                return Some(original);
            }
        }
        None
    }

    /// Compares two expressions to `depth` levels of operands. A copy has actual values where the
    /// original has phis and parameters.
    fn can_be_copy(&self, original: Value, copy: Value, depth: usize) -> bool {
        let Matching { old, new, .. } = *self.matching;
        let is_operand_copy = |(was, is): (Value, Value)| {
            let is_parameter = was.0 != is.0 && old.instr(was).srcs.is_empty();
            self.matching.later(was) == Some(is)
                || old.instr(was).op == Op::Phi
                || is_parameter && matches!(old.instr(was).op, Op::Intrinsic { .. })
                || self.can_be_copy(was, is, depth - 1)
        };
        essence(old, original) == essence(new, copy)
            && (depth == 0 || operands(old, original).zip(operands(new, copy)).all(is_operand_copy))
    }

    /// Finds the old value that was expanded into several instructions, among them `start`.
    fn find_expanded(&self, start: Value) -> Option<Value> {
        let (mut queue, mut seen) = (VecDeque::from([start]), FxHashSet::default());
        let Matching { old, new, .. } = *self.matching;
        let added = Vec::from_iter(
            new.values()
                .filter(|&value| value > start && self.matching.earlier(value).is_none())
                .take(16 * MAX_REACH),
        );
        while let Some(value) = queue.pop_front().filter(|_| seen.len() < MAX_REACH) {
            if let Some(&replaced) = self.took_over.get(&value) {
                // A phi computes nothing, and the operands of a mere copy are not part of it.
                let is_expansion = (old.instr(replaced).op != Op::Phi
                    || new.instr(start).op == Op::Phi)
                    && !self.can_be_copy(replaced, value, 1);
                return is_expansion.then_some(replaced);
            }
            let users = added.iter().filter(|&&user| operands(new, user).any(|read| read == value));
            queue.extend(users.filter(|&&user| seen.insert(user)));
        }
        None
    }
}

/// An instruction's opcode, whatever its shape.
fn operation(shader: &Shader, value: Value) -> u64 {
    let op = &shader.instr(value).op;
    let opcode = match op {
        Op::Alu { opcode, .. } | Op::Intrinsic { opcode, .. } => *opcode,
        _ => 0,
    };
    hash((discriminant(op), opcode))
}

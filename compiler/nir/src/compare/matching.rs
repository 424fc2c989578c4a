//! Which instruction of one snapshot is which of another.

use rustc_hash::FxHashMap;

use super::{PerValue, align, essence, hash};
use crate::{Shader, Value};

pub struct Matching<'a> {
    pub old: &'a Shader,
    pub new: &'a Shader,
    forward: PerValue<Option<Value>>,
    backward: PerValue<Option<Value>>,
}

impl<'a> Matching<'a> {
    /// For snapshots that one reader took of one shader. An instruction that was made again, the
    /// same and in the same place, still counts as itself. Text has no identities, so it is
    /// matched as [`Matching::by_structure`] does.
    pub fn by_identity(old: &'a Shader, new: &'a Shader) -> Self {
        if old.bodies().chain(new.bodies()).any(|(_, body)| body.written.is_some()) {
            return Self::by_structure(old, new);
        }
        let mut matching = Self::empty(old, new);
        let mut unclaimed =
            FxHashMap::with_capacity_and_hasher(old.instruction_count(), Default::default());
        unclaimed.extend(old.values().map(|value| (old.instr(value).identity, value)));
        let mut has_added = false;
        for value in new.values() {
            match unclaimed.remove(&new.instr(value).identity) {
                Some(earlier) => matching.pair(earlier, value),
                None => has_added = true,
            }
        }
        if has_added && !unclaimed.is_empty() {
            matching.pair_alike(true);
        }
        matching
    }

    /// For any two shaders: first those that compute the same, then those that only look the same.
    pub fn by_structure(old: &'a Shader, new: &'a Shader) -> Self {
        let mut matching = Self::empty(old, new);
        matching.pair_alike(true);
        matching.pair_alike(false);
        matching
    }

    pub fn later(&self, old: Value) -> Option<Value> {
        self.forward[old]
    }

    pub fn earlier(&self, new: Value) -> Option<Value> {
        self.backward[new]
    }

    /// Whether an instruction that was kept does something else now, or reads other values.
    pub fn has_changed(&self, old: Value, new: Value) -> bool {
        essence(self.old, old) != essence(self.new, new)
            || !operands(self.old, old)
                .map(|value| self.later(value))
                .eq(operands(self.new, new).map(Some))
    }

    /// The same number for the two sides of a pair, and one of its own for any other instruction.
    pub(super) fn old_token(&self, old: Value) -> u64 {
        hash((0u8, old))
    }

    pub(super) fn new_token(&self, new: Value) -> u64 {
        self.earlier(new).map_or_else(|| hash((1u8, new)), |old| self.old_token(old))
    }

    fn empty(old: &'a Shader, new: &'a Shader) -> Self {
        Self { old, new, forward: PerValue::new(old), backward: PerValue::new(new) }
    }

    fn pair(&mut self, old: Value, new: Value) {
        (self.forward[old], self.backward[new]) = (Some(new), Some(old));
    }

    fn pair_alike(&mut self, with_operands: bool) {
        let tokens = |shader: &Shader, paired: &dyn Fn(Value) -> Option<u64>| {
            let mut known = PerValue::<u64>::new(shader);
            let token = |value| {
                let own = || {
                    let read = operands(shader, value).filter(|_| with_operands);
                    read.fold(essence(shader, value), |token, operand| {
                        hash((token, known[operand]))
                    })
                };
                known[value] = paired(value).unwrap_or_else(own);
                (value, known[value])
            };
            shader.values().map(token).collect::<(Vec<Value>, Vec<u64>)>()
        };
        let (old, old_tokens) =
            tokens(self.old, &|old| self.later(old).map(|_| self.old_token(old)));
        let (new, new_tokens) =
            tokens(self.new, &|new| self.earlier(new).map(|old| self.old_token(old)));
        for same in align(&old_tokens, &new_tokens).into_iter().filter(|stretch| stretch.is_same) {
            same.old.zip(same.new).for_each(|(before, after)| self.pair(old[before], new[after]));
        }
    }
}

pub(super) fn operands(shader: &Shader, (function, id): Value) -> impl Iterator<Item = Value> {
    let body = shader.body(function);
    body.srcs(&body[id]).iter().map(move |src| (function, src.value))
}

//! Ties operands to the values that they use, and checks Mesa's lists of those uses.

use nirscope_nir::{Flow, Instr, InstrId, Op, Rule, Site};
use rustc_hash::FxHashSet;

use super::body::{BodyWalk, Operand, Slot};
use super::{Corrupt, Result, Walk};
use crate::Memory;

/// The low bits of `nir_src._parent`: whether it is an `if`, and a mark of Mesa's validator.
const PARENT_TAGS: u64 = 3;
const PARENT_IS_IF: u64 = 1;

impl<M: Memory> Walk<'_, M> {
    /// Resolves the operands from `first` on.
    pub(super) fn resolve_operands(&mut self, walk: &mut BodyWalk, first: usize) {
        for position in first..walk.operands.len() {
            let Operand { def, slot, is_register, .. } = walk.operands[position];
            let number = self.layout.def.index.peek(self.memory, def).ok();
            let guess = number.and_then(|number| walk.by_number.get(number as usize).copied());
            let is_right = |guess: &InstrId| {
                walk.instrs.get(guess.index()).is_some_and(|&(_, own)| own == def)
            };
            let value = match guess.filter(is_right) {
                Some(value) => value,
                None if is_register => self.declared_register(walk, def),
                None => self.search(walk, position),
            };
            match slot {
                Slot::Src(_, at) => walk.body.srcs[at as usize].value = value,
                Slot::Condition(after, at) => {
                    walk.body.flow[at as usize] = Flow::If { condition: value, after }
                }
            }
        }
    }

    #[cold]
    fn search(&mut self, walk: &mut BodyWalk, operand: usize) -> InstrId {
        let def = walk.operands[operand].def;
        if self.memory.word(def & !7).is_none() {
            let (site, operand) = walk.place(&walk.operands[operand]);
            self.corrupt(site, &format!("operand {operand}"), Corrupt::Unreadable(def)).operand =
                Some(operand);
        }
        if walk.by_def.is_empty() {
            let defs = walk.instrs.iter().enumerate().filter(|(_, (_, def))| *def != 0);
            walk.by_def.extend(defs.map(|(position, &(_, def))| (def, InstrId::new(position))));
        }
        walk.by_def.get(&def).copied().unwrap_or_else(|| self.missing(walk, def))
    }

    fn missing(&mut self, walk: &mut BodyWalk, def_at: u64) -> InstrId {
        let instr = self.nir.instr_of_def(self.memory, def_at).unwrap_or(0);
        // Only a use shows that an instruction of an unknown kind defines a value.
        if walk.has_unknown
            && let Some(index) = walk.instrs.iter().position(|&entry| entry == (instr, 0))
            && matches!(&walk.body.instrs[index].op, Op::Other(_))
            && instr != 0
        {
            walk.instrs[index].1 = def_at;
            walk.body.instrs[index].def = self.def(def_at).unwrap_or(None);
            walk.by_def.insert(def_at, InstrId::new(index));
            return InstrId::new(index);
        }
        let id = InstrId::new(walk.instrs.len());
        walk.by_def.insert(def_at, id);
        walk.instrs.push((0, 0));
        walk.body.instrs.push(Instr {
            identity: self.reader.identities.of_removed(instr),
            def: self.def(def_at).unwrap_or(None),
            ..Instr::MISSING
        });
        id
    }

    /// Use lists follow from the operands, so a footprint need not watch them too.
    pub(super) fn check_use_lists(&mut self, walk: &BodyWalk) {
        let partial = self.shader.defects.iter().any(|defect| {
            defect.rule == Rule::CorruptMemory && defect.site.function() == Some(walk.function)
        });
        if walk.has_unknown || partial {
            return;
        }
        // A list holds the right operands if their addresses add up, which takes no set.
        let mut sums = vec![0u64; walk.instrs.len()];
        let is_tagged = self.layout.src.tagged_parent.exists();
        for operand in walk.operands.iter().filter(|operand| !operand.is_register) {
            let sum = &mut sums[walk.value(operand).index()];
            *sum = sum.wrapping_add(mix(operand.address));
            let is_if = is_tagged && matches!(operand.slot, Slot::Condition(..));
            let parent =
                self.layout.src.parent.peek_pointer(self.memory, operand.address).unwrap_or(0);
            if parent & !PARENT_TAGS != operand.owner || (parent & PARENT_IS_IF != 0) != is_if {
                self.bad_use(
                    walk,
                    operand,
                    "points back to another instruction",
                    "a use that points back to its instruction",
                );
            }
        }
        for (position, &(_, def)) in
            walk.instrs.iter().enumerate().filter(|(_, (_, def))| *def != 0)
        {
            let mut sum = 0u64;
            let read = self.each_use(def, |src| sum = sum.wrapping_add(mix(src)));
            if read.is_err() || sum != sums[position] {
                self.explain_use_list(walk, InstrId::new(position), def);
            }
        }
    }

    #[inline]
    fn each_use(&self, def: u64, mut visit: impl FnMut(u64)) -> Result<()> {
        let fields = &self.layout.def;
        if fields.if_uses.exists() {
            self.each_in_list(fields.if_uses.address(def), &mut visit)?;
        }
        self.each_in_list(fields.uses.address(def), visit)
    }

    #[inline]
    fn each_in_list(&self, head: u64, mut visit: impl FnMut(u64)) -> Result<()> {
        let (links, memory) = (&self.layout.list_head, self.memory);
        let mut link = head;
        loop {
            let next = links.next.peek_pointer(memory, link)?;
            if links.prev.peek_pointer(memory, next)? != link {
                return Err(Corrupt::Nonsense("its links disagree"));
            }
            if next == head {
                return Ok(());
            }
            visit(self.layout.src.use_link.container(next));
            link = next;
        }
    }

    #[cold]
    fn explain_use_list(&mut self, walk: &BodyWalk, value: InstrId, def: u64) {
        let name = walk.body.value_name(value);
        let site = Site::Instr(walk.function, value);
        let mut listed = FxHashSet::default();
        if self.each_use(def, |src| listed.extend([src])).is_err() {
            self.defect(Rule::UseList, site, format!("the list of the uses of {name} is broken"))
                .expected("a closed, doubly linked list", "a wild or one-way link")
                .value(value);
            return;
        }
        let mut users = 0;
        for operand in walk.operands.iter().filter(|operand| operand.def == def) {
            users += 1;
            if !listed.remove(&operand.address) {
                self.bad_use(
                    walk,
                    operand,
                    "is missing from that value's list of uses",
                    "the use in the list",
                );
            }
        }
        if !listed.is_empty() {
            let message = format!(
                "the list of the uses of {name} holds {} that no longer use it",
                listed.len()
            );
            self.defect(Rule::UseList, site, message)
                .expected(
                    format!("{users} uses in its list"),
                    format!("{} uses in its list, for {users} real ones", users + listed.len()),
                )
                .value(value);
        }
    }

    #[cold]
    fn bad_use(&mut self, walk: &BodyWalk, operand: &Operand, problem: &str, expected: &str) {
        let (value, (site, position)) = (walk.value(operand), walk.place(operand));
        let message = format!("this use of {} {problem}", walk.body.value_name(value));
        self.defect(Rule::UseList, site, message)
            .expected(expected, format!("this use {problem}"))
            .value(value)
            .operand = Some(position);
    }
}

impl BodyWalk {
    #[inline]
    fn value(&self, operand: &Operand) -> InstrId {
        match operand.slot {
            Slot::Src(_, at) => self.body.srcs[at as usize].value,
            Slot::Condition(_, at) => match self.body.flow[at as usize] {
                Flow::If { condition, .. } => condition,
                _ => InstrId(0),
            },
        }
    }
}

/// Keeps two wrong addresses from adding up to two right ones.
#[inline]
fn mix(address: u64) -> u64 {
    address.wrapping_mul(address | 1)
}

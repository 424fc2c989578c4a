//! Makes arrays and structs simpler, and mends the access chains that go through them.

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tidy::{self, Definitions};

/// One index of an access chain.
struct Index<'a> {
    /// Among the chain's operands.
    position: usize,
    aggregate: &'a Instruction,
    /// Zero unless the aggregate is a struct.
    member: usize,
}

/// Each struct whose last members no chain leads to, and how many come before those.
pub fn with_spare_members(module: &Module, definitions: &Definitions) -> Vec<(u32, usize)> {
    let mut needed = FxHashMap::default();
    for index in module.all_inst_iter().flat_map(|chain| indices(definitions, chain)) {
        let count = needed.entry(index.aggregate.result_id).or_insert(0);
        *count = (index.member + 1).max(*count);
    }
    let spare = |own: &Instruction| {
        let count = needed.get(&own.result_id).copied().unwrap_or(1);
        (own.class.opcode == Op::TypeStruct && count < own.operands.len())
            .then_some((own.result_id?, count))
    };
    module.types_global_values.iter().filter_map(spare).collect()
}

pub fn keep_members(module: &mut Module, id: u32, count: usize) {
    for instr in module.global_inst_iter_mut() {
        match (instr.class.opcode, instr.operands.as_slice()) {
            (Op::TypeStruct, _) if instr.result_id == Some(id) => instr.operands.truncate(count),
            (
                Op::MemberDecorate | Op::MemberName,
                &[Operand::IdRef(own), Operand::LiteralBit32(member), ..],
            ) if own == id && member as usize >= count => tidy::erase(instr),
            _ => {}
        }
    }
}

/// For when the arrays give way to their elements.
pub fn drop_indices(module: &mut Module, arrays: &FxHashSet<u32>) {
    let definitions = tidy::definitions(module);
    let is_dropped = |own: &Index| own.aggregate.result_id.is_some_and(|id| arrays.contains(&id));
    let dropped = Vec::from_iter(module.all_inst_iter().map(|chain| {
        Vec::from_iter(indices(&definitions, chain).filter(is_dropped).map(|own| own.position))
    }));
    for (chain, positions) in module.all_inst_iter_mut().zip(dropped) {
        positions.into_iter().rev().for_each(|position| _ = chain.operands.remove(position));
    }
}

/// None for any other instruction, and only as many as make sense.
fn indices<'a>(
    definitions: &'a Definitions,
    chain: &'a Instruction,
) -> impl Iterator<Item = Index<'a>> {
    let operand = move |instr: &Instruction, position: usize| {
        definitions.get(&instr.operands.get(position)?.id_ref_any()?).copied()
    };
    let mut positions = match chain.class.opcode {
        Op::AccessChain | Op::InBoundsAccessChain => 1..chain.operands.len(),
        Op::PtrAccessChain | Op::InBoundsPtrAccessChain => 2..chain.operands.len(),
        _ => 0..0,
    };
    let pointer = operand(chain, 0).and_then(|base| definitions.get(&base.result_type?));
    let mut next = pointer.and_then(|pointer| operand(pointer, 1));
    std::iter::from_fn(move || {
        let (position, aggregate) = (positions.next()?, next?);
        let member = match (aggregate.class.opcode, operand(chain, position)?.operands.first()) {
            (Op::TypeStruct, Some(&Operand::LiteralBit32(member))) => member as usize,
            _ => 0,
        };
        next = operand(aggregate, member);
        Some(Index { position, aggregate, member })
    })
}

//! Puts a module in order after a change: what names a thing that has gone goes too.

use rspirv::dr::{Block, Instruction, Module, Operand};
use rspirv::spirv::{BuiltIn, Op};
use rustc_hash::{FxHashMap, FxHashSet};

pub type Definitions<'a> = FxHashMap<u32, &'a Instruction>;

pub fn definitions(module: &Module) -> Definitions<'_> {
    module.all_inst_iter().filter_map(|instr| Some((instr.result_id?, instr))).collect()
}

/// It stays in place until the next sweep, so that positions hold.
pub fn erase(instr: &mut Instruction) {
    *instr = Instruction::new(Op::Nop, None, None, Vec::new());
}

pub fn is_debug(instr: &Instruction) -> bool {
    matches!(
        instr.class.opcode,
        Op::Name
            | Op::MemberName
            | Op::Source
            | Op::SourceContinued
            | Op::SourceExtension
            | Op::ModuleProcessed
            | Op::Line
            | Op::NoLine
    )
}

pub fn has_effect(instr: &Instruction) -> bool {
    let name = instr.class.opname;
    ["Store", "CopyMemory", "ImageWrite", "FunctionCall", "Atomic", "Lifetime", "Emit"]
        .iter()
        .any(|start| name.starts_with(start))
        || name.ends_with("Barrier")
}

/// Whether it may go once nothing uses its result.
pub fn is_optional(instr: &Instruction) -> bool {
    !has_effect(instr) && !matches!(instr.class.opcode, Op::Label | Op::FunctionParameter)
}

pub fn successors(block: &Block) -> Vec<u32> {
    let Some(last) = block.instructions.last() else { return Vec::new() };
    ids(last)
        .skip(match last.class.opcode {
            Op::Branch => 0,
            Op::BranchConditional | Op::Switch => 1,
            _ => usize::MAX,
        })
        .collect()
}

/// Naming or decorating a thing, or listing it in an interface, is no use of it.
pub fn used(module: &Module) -> FxHashSet<u32> {
    let uses = |instr: &'_ Instruction| {
        let (skipped, count) = match instr.class.opcode {
            // It gives the workgroup its size.
            _ if instr.operands.contains(&Operand::BuiltIn(BuiltIn::WorkgroupSize)) => (0, 1),
            Op::EntryPoint => (0, 1),
            _ if is_about(instr) => (1, usize::MAX),
            _ => (0, usize::MAX),
        };
        Vec::from_iter(ids(instr).skip(skipped).take(count).chain(instr.result_type))
    };
    module.all_inst_iter().flat_map(uses).collect()
}

pub fn replace(module: &mut Module, replaced: &FxHashMap<u32, u32>) {
    let last = |id: u32| {
        std::iter::successors(Some(id), |id| replaced.get(id).copied())
            .take(replaced.len() + 1)
            .last()
            .unwrap_or(id)
    };
    for instr in module
        .all_inst_iter_mut()
        .filter(|instr| !is_about(instr) && instr.class.opcode != Op::EntryPoint)
    {
        instr.result_type = instr.result_type.map(last);
        if instr.class.opcode != Op::Label
            && instr.result_id.is_some_and(|id| replaced.contains_key(&id))
        {
            erase(instr);
        }
        for id in instr.operands.iter_mut().filter_map(Operand::id_ref_any_mut) {
            *id = last(*id);
        }
    }
}

/// An ID that the `original` did not define either is left alone, since that may be the very fault.
pub fn sweep(module: &mut Module, original: &Module) {
    let is_kept = |instr: &Instruction| instr.class.opcode != Op::Nop;
    module.functions.retain(|function| function.def.as_ref().is_some_and(is_kept));
    let defined = |module: &Module| {
        FxHashSet::from_iter(module.all_inst_iter().filter_map(|instr| instr.result_id))
    };
    let gone = &defined(original) - &defined(module);
    let entered =
        FxHashSet::from_iter(module.entry_points.iter().filter_map(|instr| ids(instr).next()));
    for instr in module.global_inst_iter_mut() {
        let first = ids(instr).next();
        match (instr.class.opcode, first) {
            (Op::EntryPoint, _) => instr
                .operands
                .retain(|operand| operand.id_ref_any().is_none_or(|id| !gone.contains(&id))),
            (Op::ExecutionMode | Op::ExecutionModeId, Some(function))
                if !entered.contains(&function) =>
            {
                erase(instr)
            }
            (_, Some(target)) if is_about(instr) && gone.contains(&target) => erase(instr),
            _ => {}
        }
    }
    let Module {
        capabilities,
        extensions,
        ext_inst_imports,
        entry_points,
        execution_modes,
        debug_string_source,
        debug_names,
        debug_module_processed,
        annotations,
        types_global_values,
        functions,
        ..
    } = module;
    let sections = [
        capabilities,
        extensions,
        ext_inst_imports,
        entry_points,
        execution_modes,
        debug_string_source,
        debug_names,
        debug_module_processed,
        annotations,
        types_global_values,
    ];
    let code = functions
        .iter_mut()
        .flat_map(|function| &mut function.blocks)
        .map(|block| &mut block.instructions);
    sections.into_iter().chain(code).for_each(|section| section.retain(is_kept));
}

pub fn drop_dead(module: &mut Module) {
    module.all_inst_iter_mut().filter(|instr| is_debug(instr)).for_each(erase);
    loop {
        let used = used(module);
        let before = module.all_inst_iter().filter(|instr| instr.class.opcode != Op::Nop).count();
        // A local that is only ever stored to is dead with its stores.
        let code = || module.functions.iter().flat_map(|function| function.all_inst_iter());
        let read = FxHashSet::from_iter(
            code().flat_map(|instr| ids(instr).skip(usize::from(instr.class.opcode == Op::Store))),
        );
        let unread = FxHashSet::from_iter(
            code()
                .filter(|instr| instr.class.opcode == Op::Variable)
                .filter_map(|instr| instr.result_id)
                .filter(|id| !read.contains(id)),
        );
        let is_dead = |instr: &Instruction| {
            is_optional(instr) && instr.result_id.is_some_and(|id| !used.contains(&id))
                || instr.class.opcode == Op::Store
                    && ids(instr).next().is_some_and(|pointer| unread.contains(&pointer))
        };
        module.functions.retain(|function| !function.def.as_ref().is_some_and(is_dead));
        module.all_inst_iter_mut().filter(|instr| is_dead(instr)).for_each(erase);
        if module.all_inst_iter().filter(|instr| instr.class.opcode != Op::Nop).count() == before {
            return;
        }
    }
}

pub fn drop_unreachable(module: &mut Module) {
    let mut replaced = FxHashMap::default();
    for function in &mut module.functions {
        let edges = FxHashMap::from_iter(
            function.blocks.iter().filter_map(|block| Some((block.label_id()?, successors(block)))),
        );
        let mut reached = FxHashSet::default();
        let mut pending = Vec::from_iter(function.blocks.first().and_then(Block::label_id));
        while let Some(label) = pending.pop() {
            pending.extend(
                reached.insert(label).then(|| edges.get(&label)).flatten().into_iter().flatten(),
            );
        }
        function
            .blocks
            .retain(|block| block.label_id().is_some_and(|label| reached.contains(&label)));
        for (label, instr) in function
            .blocks
            .iter_mut()
            .flat_map(|block| std::iter::repeat(block.label_id()).zip(&mut block.instructions))
        {
            match instr.class.opcode {
                Op::SelectionMerge | Op::LoopMerge
                    if ids(instr).any(|target| !reached.contains(&target)) =>
                {
                    erase(instr)
                }
                Op::Phi => {
                    let is_edge = |from: u32| {
                        reached.contains(&from)
                            && edges
                                .get(&from)
                                .zip(label)
                                .is_some_and(|(targets, label)| targets.contains(&label))
                    };
                    instr.operands = instr
                        .operands
                        .as_chunks()
                        .0
                        .iter()
                        .filter(|[_, parent]| parent.id_ref_any().is_some_and(is_edge))
                        .flatten()
                        .cloned()
                        .collect();
                    replaced.extend(
                        instr
                            .result_id
                            .zip(ids(instr).next())
                            .filter(|_| instr.operands.len() == 2),
                    );
                }
                _ => {}
            }
        }
    }
    replace(module, &replaced);
}

/// It does nothing if anything else leads to the successor, or has it for a merge.
pub fn join(module: &mut Module, label: u32) {
    for function in &mut module.functions {
        let position =
            |label| function.blocks.iter().position(|block| block.label_id() == Some(label));
        let Some((own, &[next])) = position(label)
            .map(|own| (own, successors(&function.blocks[own])))
            .as_ref()
            .map(|(own, next)| (*own, next.as_slice()))
        else {
            continue;
        };
        let mentions = function
            .all_inst_iter()
            .filter(|instr| instr.class.opcode != Op::Phi)
            .flat_map(ids)
            .filter(|&id| id == next)
            .count();
        let is_header = function.blocks[own]
            .instructions
            .iter()
            .any(|instr| instr.class.opcode == Op::LoopMerge);
        if let Some(later) =
            position(next).filter(|&later| later > own && mentions == 1 && !is_header)
        {
            let taken = function.blocks.remove(later).instructions;
            function.blocks[own].instructions.pop();
            function.blocks[own].instructions.extend(taken);
            for operand in function
                .all_inst_iter_mut()
                .flat_map(|instr| &mut instr.operands)
                .filter(|operand| **operand == Operand::IdRef(next))
            {
                *operand = Operand::IdRef(label);
            }
        }
    }
}

/// Whether it says something of its first operand.
fn is_about(instr: &Instruction) -> bool {
    matches!(
        instr.class.opcode,
        Op::Name
            | Op::MemberName
            | Op::Decorate
            | Op::MemberDecorate
            | Op::DecorateId
            | Op::DecorateString
            | Op::ExecutionMode
            | Op::ExecutionModeId
    )
}

pub fn ids(instr: &Instruction) -> impl Iterator<Item = u32> + '_ {
    instr.operands.iter().filter_map(Operand::id_ref_any)
}

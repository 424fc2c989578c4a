//! Smaller versions of a module. They need not be valid; whoever tries them finds out.

mod aggregates;
mod tidy;

use std::ops::Range;

use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{ExecutionMode, Op};
use rustc_hash::{FxHashMap, FxHashSet};

/// A kind of change. Those that take the most with them come first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shrinking {
    EntryPoints,
    Effects,
    /// Only takes out what is dead.
    Tidy,
    /// A branch always goes to the target at this position.
    Branches(usize),
    /// A loop's body runs once.
    Loops,
    /// What is dead, a part at a time, for a failure that needs some of it.
    Unused,
    Constants,
    /// A load gives what was last stored there.
    Loads,
    /// A result is its operand at this position.
    Operands(usize),
    Joins,
    /// A variable, a type or a constant gives way to an earlier one like it.
    Twins,
    /// An instruction gives way to an earlier one that is the same.
    Repeats,
    /// A struct loses its last members.
    Members,
    /// An array gives way to its element.
    Arrays,
    Declarations,
}

pub struct Shrinker {
    module: dr::Module,
    /// The entry point that has to stay.
    entry_point: Option<String>,
}

#[derive(Clone, Copy)]
enum Edit {
    /// By its position among all instructions.
    Remove(usize),
    /// From the block of the first label to that of the second.
    Branch(u32, u32),
    /// The labels of a loop's header and its merge.
    Unloop(u32, u32),
    /// An ID, and its type.
    Zero(u32, u32),
    Replace(u32, u32),
    /// A block takes in its only successor.
    Join(u32),
    /// As `Replace`, with the second moved to where the whole function can use it, if it can be.
    Share(u32, u32),
    /// A struct, and how many of its members stay.
    Truncate(u32, usize),
    /// An array, and its element.
    Unwrap(u32, u32),
}

impl Shrinking {
    pub const ALL: &[Self] = &[
        Self::EntryPoints,
        Self::Effects,
        Self::Tidy,
        Self::Branches(0),
        Self::Branches(1),
        Self::Loops,
        Self::Unused,
        Self::Constants,
        Self::Loads,
        Self::Operands(0),
        Self::Operands(1),
        Self::Joins,
        Self::Twins,
        Self::Repeats,
        Self::Members,
        Self::Arrays,
        Self::Declarations,
    ];
}

impl Shrinker {
    /// `None` if the module is too broken to be taken apart.
    pub fn new(words: &[u32], entry_point: Option<&str>) -> Option<Self> {
        Some(Self { module: dr::load_words(words).ok()?, entry_point: entry_point.map(Into::into) })
    }

    /// How many changes of a kind there are to choose from.
    pub fn count(&self, kind: Shrinking) -> usize {
        if kind == Shrinking::Tidy { 1 } else { self.edits(kind).len() }
    }

    /// With `tidies`, all that is dead afterwards goes too.
    pub fn apply(&self, kind: Shrinking, chosen: Range<usize>, tidies: bool) -> Vec<u32> {
        let (mut module, edits) = (self.module.clone(), self.edits(kind));
        let (mut replaced, mut removed) = (FxHashMap::default(), FxHashSet::default());
        let mut unwrapped = FxHashSet::default();
        for &edit in edits.get(chosen).unwrap_or_default() {
            match edit {
                Edit::Remove(position) => _ = removed.insert(position),
                Edit::Branch(from, to) => branch(&mut module, from, to),
                Edit::Unloop(header, merge) => unloop(&mut module, header, merge),
                Edit::Zero(id, ty) => _ = replaced.insert(id, zero(&mut module, ty)),
                Edit::Replace(id, with) => _ = replaced.insert(id, with),
                Edit::Join(label) => tidy::join(&mut module, label),
                Edit::Share(id, with) => {
                    hoist(&mut module, with);
                    replaced.insert(id, with);
                }
                Edit::Truncate(id, count) => aggregates::keep_members(&mut module, id, count),
                Edit::Unwrap(array, element) => {
                    unwrapped.insert(array);
                    replaced.insert(array, element);
                }
            }
        }
        if !unwrapped.is_empty() {
            aggregates::drop_indices(&mut module, &unwrapped);
        }
        for (_, instr) in module
            .all_inst_iter_mut()
            .enumerate()
            .filter(|(position, _)| removed.contains(position))
        {
            tidy::erase(instr);
        }
        tidy::replace(&mut module, &replaced);
        tidy::sweep(&mut module, &self.module);
        if matches!(kind, Shrinking::Branches(_) | Shrinking::Loops) {
            tidy::drop_unreachable(&mut module);
        }
        if tidies || kind == Shrinking::Tidy {
            tidy::drop_dead(&mut module);
        }
        tidy::sweep(&mut module, &self.module);
        module.assemble()
    }

    fn edits(&self, kind: Shrinking) -> Vec<Edit> {
        let module = &self.module;
        let blocks = || module.functions.iter().flat_map(|function| &function.blocks);
        let code = || blocks().flat_map(|block| &block.instructions);
        let removing = |is_wanted: &dyn Fn(&Instruction) -> bool| {
            Vec::from_iter(
                module
                    .all_inst_iter()
                    .enumerate()
                    .filter(|(_, instr)| is_wanted(instr))
                    .map(|(position, _)| Edit::Remove(position)),
            )
        };
        let definitions = tidy::definitions(module);
        let used = tidy::used(module);
        let is_unused = |instr: &Instruction| instr.result_id.is_some_and(|id| !used.contains(&id));
        match kind {
            Shrinking::Tidy => Vec::new(),
            Shrinking::EntryPoints if module.entry_points.len() < 2 => Vec::new(),
            Shrinking::EntryPoints => removing(&|instr| {
                instr.class.opcode == Op::EntryPoint
                    && self.entry_point.as_ref().is_none_or(|name| {
                        !instr.operands.contains(&Operand::LiteralString(name.clone()))
                    })
            }),
            Shrinking::Effects => removing(&|instr| {
                tidy::has_effect(instr) && (instr.result_id.is_none() || is_unused(instr))
            }),
            Shrinking::Unused => removing(&|instr| {
                is_unused(instr) && tidy::is_optional(instr)
                    || tidy::is_debug(instr) && instr.result_id.is_none()
            }),
            Shrinking::Declarations => removing(&|instr| {
                matches!(
                    instr.class.opcode,
                    Op::Capability
                        | Op::Extension
                        | Op::ExecutionMode
                        | Op::Decorate
                        | Op::MemberDecorate
                )
                // Its other form takes six instructions.
                && !instr.operands.contains(&Operand::ExecutionMode(ExecutionMode::LocalSize))
            }),
            Shrinking::Branches(position) => {
                let edit = |block: &dr::Block| {
                    Some(Edit::Branch(
                        block.label_id()?,
                        *Some(tidy::successors(block))
                            .filter(|all| all.len() > 1)?
                            .get(position)?,
                    ))
                };
                blocks().filter_map(edit).collect()
            }
            Shrinking::Loops => {
                let edit = |block: &dr::Block| {
                    let merge = block
                        .instructions
                        .iter()
                        .find(|instr| instr.class.opcode == Op::LoopMerge)?;
                    Some(Edit::Unloop(block.label_id()?, merge.operands.first()?.id_ref_any()?))
                };
                blocks().filter_map(edit).collect()
            }
            Shrinking::Constants => {
                let is_number = |ty: &u32| {
                    definitions.get(ty).is_some_and(|own| {
                        matches!(
                            own.class.opcode,
                            Op::TypeBool
                                | Op::TypeInt
                                | Op::TypeFloat
                                | Op::TypeVector
                                | Op::TypeMatrix
                        )
                    })
                };
                code()
                    .filter_map(|instr| {
                        Some(Edit::Zero(instr.result_id?, instr.result_type.filter(is_number)?))
                    })
                    .rev()
                    .collect()
            }
            Shrinking::Loads => {
                let mut stored = FxHashMap::default();
                let edit =
                    |instr: &Instruction| match (instr.class.opcode, instr.operands.as_slice()) {
                        (Op::Store, &[Operand::IdRef(pointer), Operand::IdRef(value), ..]) => {
                            stored.insert(pointer, value).and(None)
                        }
                        (Op::Load, [Operand::IdRef(pointer), ..]) => {
                            Some(Edit::Replace(instr.result_id?, *stored.get(pointer)?))
                        }
                        _ => None,
                    };
                code().filter_map(edit).collect()
            }
            Shrinking::Operands(position) => {
                let edit = |instr: &Instruction| {
                    let is_alike = |id: &u32| {
                        definitions.get(id).is_some_and(|own| {
                            own.result_type == instr.result_type && own.class.opcode != Op::Function
                        })
                    };
                    Some(Edit::Replace(
                        instr.result_id?,
                        instr
                            .operands
                            .iter()
                            .filter_map(Operand::id_ref_any)
                            .filter(is_alike)
                            .nth(position)?,
                    ))
                };
                code().filter_map(edit).collect()
            }
            Shrinking::Twins => {
                let mut firsts = FxHashMap::default();
                let edit = |instr: &Instruction| {
                    let told_by = if matches!(instr.class.opcode, Op::Variable | Op::TypeInt) {
                        1
                    } else {
                        usize::MAX
                    };
                    let operands = Vec::from_iter(
                        instr.operands.iter().take(told_by).flat_map(Assemble::assemble),
                    );
                    let id = instr.result_id?;
                    let first = *firsts.entry((instr.class.opcode, operands)).or_insert(id);
                    (first != id).then_some(Edit::Replace(id, first))
                };
                module.types_global_values.iter().filter_map(edit).collect()
            }
            Shrinking::Repeats => module.functions.iter().flat_map(repeats).collect(),
            Shrinking::Members => aggregates::with_spare_members(module, &definitions)
                .into_iter()
                .map(|(id, count)| Edit::Truncate(id, count))
                .collect(),
            Shrinking::Arrays => module
                .types_global_values
                .iter()
                .filter(|own| matches!(own.class.opcode, Op::TypeArray | Op::TypeRuntimeArray))
                .filter_map(|own| Some(Edit::Unwrap(own.result_id?, tidy::ids(own).next()?)))
                .collect(),
            Shrinking::Joins => blocks()
                .filter(|block| tidy::successors(block).len() == 1)
                .filter_map(|block| Some(Edit::Join(block.label_id()?)))
                .rev()
                .collect(),
        }
    }
}

fn repeats(function: &dr::Function) -> impl Iterator<Item = Edit> {
    let mut firsts = FxHashMap::default();
    let code = function.blocks.iter().flat_map(|block| &block.instructions);
    code.filter_map(move |instr| {
        let (id, operands) = (instr.result_id?, instr.operands.iter().flat_map(Assemble::assemble));
        let key = (instr.class.opcode, instr.result_type, Vec::from_iter(operands));
        let first = *firsts.entry(key).or_insert(id);
        (first != id).then_some(Edit::Share(id, first))
    })
}

/// Moves an instruction to the end of its function's first block, if it needs nothing later.
fn hoist(module: &mut dr::Module, id: u32) {
    for function in &mut module.functions {
        let Some((entry, later)) = function.blocks.split_first_mut() else { continue };
        let late = FxHashSet::from_iter(
            later
                .iter()
                .flat_map(|block| block.label.iter().chain(&block.instructions))
                .filter_map(|instr| instr.result_id),
        );
        let moves = |instr: &mut Instruction| {
            instr.result_id == Some(id) && !tidy::ids(instr).any(|own| late.contains(&own))
        };
        let moved = later.iter_mut().flat_map(|block| block.instructions.extract_if(.., moves));
        let merge =
            entry.instructions.iter().position(|own| own.class.opcode == Op::SelectionMerge);
        let end = merge.unwrap_or(entry.instructions.len().saturating_sub(1));
        entry.instructions.splice(end..end, moved);
    }
}

fn branch(module: &mut dr::Module, from: u32, to: u32) {
    for block in module
        .functions
        .iter_mut()
        .flat_map(|function| &mut function.blocks)
        .filter(|block| block.label_id() == Some(from))
    {
        block.instructions.pop();
        block.instructions.retain(|instr| instr.class.opcode != Op::SelectionMerge);
        block.instructions.push(Instruction::new(Op::Branch, None, None, vec![Operand::IdRef(to)]));
    }
}

fn unloop(module: &mut dr::Module, header: u32, merge: u32) {
    let blocks = module.functions.iter_mut().flat_map(|function| &mut function.blocks);
    let own = blocks
        .skip_while(|block| block.label_id() != Some(header))
        .take_while(|block| block.label_id() != Some(merge));
    let mut branches = Vec::new();
    for block in own {
        let (label, targets) = (block.label_id(), tidy::successors(block));
        block
            .instructions
            .retain(|instr| instr.class.opcode != Op::LoopMerge || label != Some(header));
        let onward = targets
            .iter()
            .copied()
            .find(|&target| target != merge)
            .filter(|_| targets.contains(&merge));
        branches.extend(label.zip(if targets.contains(&header) { Some(merge) } else { onward }));
    }
    for (from, to) in branches {
        branch(module, from, to);
    }
}

fn zero(module: &mut dr::Module, ty: u32) -> u32 {
    let is_zero = |instr: &&Instruction| {
        instr.result_type == Some(ty)
            && (instr.class.opcode == Op::ConstantNull
                || instr.class.opcode == Op::Constant
                    && instr.operands == [Operand::LiteralBit32(0)])
    };
    if let Some(id) =
        module.types_global_values.iter().find(is_zero).and_then(|instr| instr.result_id)
    {
        return id;
    }
    let header = module.header.get_or_insert(dr::ModuleHeader::new(1));
    let id = header.bound;
    header.bound = id.wrapping_add(1);
    // Only a plain constant can name a member.
    let is_word = |instr: &Instruction| {
        instr.result_id == Some(ty) && instr.operands.first() == Some(&Operand::LiteralBit32(32))
    };
    let (opcode, operands) = match module.types_global_values.iter().any(is_word) {
        true => (Op::Constant, vec![Operand::LiteralBit32(0)]),
        false => (Op::ConstantNull, Vec::new()),
    };
    module.types_global_values.push(Instruction::new(opcode, Some(ty), Some(id), operands));
    id
}

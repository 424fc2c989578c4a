//! A shader made ready to run: one flat list of blocks, with every call inlined and every vector
//! taken apart.

use nirscope_nir::Value;
use smallvec::SmallVec;

use crate::alu::{Alu, Fold};
use crate::environment::SystemValue;
use crate::image::ImageOp;
use crate::layout::byte_size;
use crate::objects::Objects;
use crate::writes::Mark;

/// Holds one scalar for each invocation.
pub type Slot = u32;
pub type Slots = SmallVec<Slot, 4>;

pub struct Program {
    /// Of those that invocations wait at, the first runs first. So they meet again as early as
    /// they can.
    pub blocks: Vec<BasicBlock>,
    pub slots: usize,
    /// What slots hold before the first block runs.
    pub presets: Vec<(Slot, Preset)>,
    pub objects: Objects,
    pub info: ProgramInfo,
}

/// What kinds of thing a program does.
#[derive(Clone, Copy, Default)]
pub struct ProgramInfo {
    /// It uses shared memory or barriers, so a workgroup cannot be split.
    pub cooperates: bool,
    pub uses_subgroups: bool,
    /// It has atomics on resources, so all workgroups must see the same ones.
    pub communicates: bool,
    pub uses_floats: bool,
    /// It uses 16-bit floats or samples textures, whose errors are far above 32-bit rounding.
    pub has_low_precision: bool,
    /// It has conversions that `RelaxedPrecision` allows, and that a driver may leave out.
    pub has_relaxed_precision: bool,
    /// It touches memory in pieces of less than a word.
    pub has_small_accesses: bool,
    /// Some of its float arithmetic is not `exact`, so a compiler may rewrite it over the reals.
    pub is_inexact: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    /// A constant that the dispatch chooses, such as the number of workgroups.
    Input(u64),
    /// With its mask.
    Undefined(u64),
    /// A variable or register that starts out undefined, with its mask.
    Register(u64),
    /// With a component, and its mask.
    System(SystemValue, u8, u64),
}

pub struct BasicBlock {
    pub operations: Vec<Operation>,
    pub terminator: Terminator,
    /// For one invocation, in units of work.
    pub cost: u64,
}

#[derive(Clone, Copy)]
pub enum Terminator {
    Jump(usize),
    /// To the first target if it holds.
    Branch {
        condition: Slot,
        targets: [usize; 2],
        site: nirscope_nir::Site,
    },
    /// On to the next block, once all of the workgroup has come to a barrier or ended.
    Barrier {
        orders_memory: bool,
    },
    Halt,
}

pub struct Operation {
    pub kind: Kind,
    pub ins: Slots,
    pub outs: Slots,
    /// The instruction that it is part of.
    pub site: Value,
    /// What it writes, if it writes memory.
    pub storage: Storage,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Storage {
    Private,
    Shared,
    Resource,
    #[default]
    Generic,
}

pub enum Kind {
    Alu(Alu),
    Copy,
    /// From a descriptor's key to the address of its buffer.
    Resolve,
    /// How many bytes lie from an address to the end of its object.
    Remaining,
    /// Inputs are the address and the access's indices.
    Load(Access),
    /// The values follow those.
    Store(Access),
    /// The operand follows those, after the value to compare with if it is a swap.
    Atomic(Access, Update),
    /// From the second address to the first: as many bytes as the third input says, or else these
    /// runs of two offsets and a length.
    Transfer(Vec<[u64; 3]>),
    Subgroup(Subgroup),
    SubgroupBarrier,
    Image(ImageOp),
    /// Records its inputs for the invocation that is watched.
    Observe,
}

#[derive(Clone, Default)]
pub struct Access {
    /// Of each component.
    pub bits: u8,
    pub offsets: SmallVec<u32, 4>,
    pub mark: Mark,
    /// A load or store that is, or may be, atomic.
    pub is_atomic: bool,
    /// What the deref names: `tile[{}].x`.
    pub path: String,
    /// For each `{}`: the size of its index, and the length that it must be under, if any.
    pub indices: SmallVec<(u8, Option<u32>), 2>,
}

#[derive(Clone)]
pub enum Update {
    Fold(Fold),
    Exchange,
    /// If the old value equals the first operand.
    Swap,
}

pub enum Subgroup {
    /// The value of the invocation that the second input names.
    Read,
    ReadFirst,
    /// Returns its input, which must be the same throughout each cluster of this size.
    RequireUniform(usize),
    /// Over clusters of a size.
    Reduce(Fold, usize),
    Scan {
        fold: Fold,
        identity: u64,
        is_inclusive: bool,
    },
}

impl Access {
    pub fn contiguous(bits: u8, components: usize) -> Self {
        let offsets = (0..components as u32).map(|component| component * byte_size(bits) as u32);
        Self { bits, offsets: offsets.collect(), ..Self::default() }
    }
}

impl Update {
    /// The same non-zero number for updates that commute with each other, and zero if it commutes
    /// with none. A float sum depends on its order.
    pub fn get_commutative_id(&self) -> u8 {
        const COMMUTATIVE: [&str; 10] =
            ["iadd", "iand", "ior", "ixor", "imin", "imax", "umin", "umax", "fmin", "fmax"];
        let Self::Fold(fold) = self else { return 0 };
        COMMUTATIVE.iter().position(|&name| name == fold.name).map_or(0, |index| index as u8 + 1)
    }

    pub fn is_addition(&self) -> bool {
        matches!(self, Self::Fold(fold) if fold.name == "iadd")
    }
}

impl Kind {
    pub fn writes_memory(&self) -> bool {
        matches!(
            self,
            Kind::Store(_)
                | Kind::Atomic(..)
                | Kind::Transfer(_)
                | Kind::Image(ImageOp::Store | ImageOp::Atomic(_))
        )
    }

    /// Roughly, in nanoseconds for one invocation.
    pub fn cost(&self) -> u64 {
        match self {
            Kind::Alu(alu) => alu.cost,
            Kind::Copy | Kind::SubgroupBarrier | Kind::Observe => 1,
            Kind::Load(access) | Kind::Store(access) => 4 + 4 * access.offsets.len() as u64,
            Kind::Transfer(runs) => {
                runs.iter().fold(16u64, |cost, &[.., length]| cost + 8 * length.min(1 << 20))
            }
            Kind::Image(_) => 128,
            Kind::Resolve | Kind::Remaining => 8,
            Kind::Atomic(..) | Kind::Subgroup(_) => 48,
        }
    }
}

impl Program {
    /// Gives values that live within one block the slots of those that have died, which keeps the
    /// work in the cache.
    pub fn reuse_slots(&mut self) {
        const PINNED: usize = usize::MAX;
        // For each slot: the one block that uses it, and the last operation there to do so.
        let mut lives = vec![None; self.slots];
        self.presets.iter().for_each(|&(slot, _)| lives[slot as usize] = Some((PINNED, 0)));
        for (own, block) in self.blocks.iter().enumerate() {
            let mut touch = |slot: Slot, position: usize, is_read: bool| {
                let life = &mut lives[slot as usize];
                let is_local = life.map_or(!is_read, |(home, _)| home == own);
                *life = Some((if is_local { own } else { PINNED }, position));
            };
            for (position, operation) in block.operations.iter().enumerate() {
                operation.ins.iter().for_each(|&slot| touch(slot, position, true));
                operation.outs.iter().for_each(|&slot| touch(slot, position, false));
            }
            if let Terminator::Branch { condition, .. } = block.terminator {
                touch(condition, usize::MAX, true);
            }
        }

        let (mut renamed, mut free, mut count) = (vec![None; self.slots], Vec::new(), 0);
        let is_pinned = |slot: Slot| lives[slot as usize].is_none_or(|(home, _)| home == PINNED);
        let mut rename = |slot: Slot, free: &mut Vec<Slot>| {
            *renamed[slot as usize].get_or_insert_with(|| {
                (if is_pinned(slot) { None } else { free.pop() }).unwrap_or_else(|| {
                    count += 1;
                    count - 1
                })
            })
        };
        self.presets.iter_mut().for_each(|(slot, _)| *slot = rename(*slot, &mut free));
        for (own, block) in self.blocks.iter_mut().enumerate() {
            for (position, operation) in block.operations.iter_mut().enumerate() {
                let mut dead = Slots::new();
                for slot in operation.ins.iter_mut().chain(&mut operation.outs) {
                    let is_last = lives[*slot as usize] == Some((own, position));
                    *slot = rename(*slot, &mut free);
                    dead.extend(Some(*slot).filter(|slot| is_last && !dead.contains(slot)));
                }
                free.extend(dead);
            }
            if let Terminator::Branch { condition, .. } = &mut block.terminator {
                *condition = rename(*condition, &mut free);
            }
        }
        self.slots = count as usize;
    }
}

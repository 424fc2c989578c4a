//! The part of a program that is control dependent on a branch.

use std::sync::OnceLock;

use crate::program::{BasicBlock, Kind, Slot, Storage, Terminator};

/// The blocks between a branch and its immediate post-dominator.
#[derive(Default)]
pub struct Region {
    /// The post-dominator. It is past the last block if the two sides never merge.
    pub merge_block: usize,
    pub written_slots: Vec<Slot>,
    pub writes_private: bool,
    pub writes_shared: bool,
    pub writes_resources: bool,
    pub has_barrier: bool,
}

/// Computed on demand, since most runs have no tainted branch.
pub struct Regions<'a> {
    blocks: &'a [BasicBlock],
    post_dominators: OnceLock<Vec<usize>>,
    regions: Vec<OnceLock<Region>>,
}

impl<'a> Regions<'a> {
    pub fn new(blocks: &'a [BasicBlock]) -> Self {
        let regions = blocks.iter().map(|_| OnceLock::new()).collect();
        Self { blocks, post_dominators: OnceLock::new(), regions }
    }

    pub fn get(&self, branch: usize) -> &Region {
        self.regions[branch].get_or_init(|| self.compute_region(branch))
    }

    /// The block past the last one is the program's exit.
    fn get_successors(&self, block: usize) -> impl Iterator<Item = usize> + use<> {
        let successors = match self.blocks.get(block).map(|block| block.terminator) {
            Some(Terminator::Jump(target)) => [Some(target), None],
            Some(Terminator::Branch { targets, .. }) => targets.map(Some),
            Some(Terminator::Barrier { .. }) => [Some(block + 1), None],
            Some(Terminator::Halt) => [Some(self.blocks.len()), None],
            None => [None; 2],
        };
        successors.into_iter().flatten()
    }

    fn compute_region(&self, branch: usize) -> Region {
        let merge_block =
            self.post_dominators.get_or_init(|| self.compute_post_dominators())[branch];
        let mut region = Region { merge_block, ..Region::default() };
        let mut visited = rustc_hash::FxHashSet::from_iter([merge_block, self.blocks.len()]);
        let mut pending = Vec::from_iter(self.get_successors(branch));
        while let Some(index) = pending.pop() {
            if !visited.insert(index) {
                continue;
            }
            pending.extend(self.get_successors(index));
            let block = &self.blocks[index];
            region.has_barrier |= matches!(block.terminator, Terminator::Barrier { .. });
            for operation in &block.operations {
                region.written_slots.extend(&operation.outs);
                region.has_barrier |= matches!(operation.kind, Kind::SubgroupBarrier);
                if operation.kind.writes_memory() {
                    let may_be = |storage| [storage, Storage::Generic].contains(&operation.storage);
                    region.writes_private |= may_be(Storage::Private);
                    region.writes_shared |= may_be(Storage::Shared);
                    region.writes_resources |= may_be(Storage::Resource);
                }
            }
        }
        region.written_slots.sort_unstable();
        region.written_slots.dedup();
        region
    }

    /// Cooper, Harvey and Kennedy's algorithm, on the reversed graph.
    fn compute_post_dominators(&self) -> Vec<usize> {
        let exit = self.blocks.len();
        let mut predecessors = vec![Vec::new(); exit + 1];
        for block in 0..exit {
            self.get_successors(block).for_each(|successor| predecessors[successor].push(block));
        }
        let (mut postorder, mut numbers) = (Vec::new(), vec![None; exit + 1]);
        let mut path = vec![exit];
        numbers[exit] = Some(0);
        while let Some(&block) = path.last() {
            match predecessors[block].pop() {
                Some(next) if numbers[next].is_none() => {
                    numbers[next] = Some(0);
                    path.push(next);
                }
                Some(_) => {}
                None => {
                    numbers[block] = Some(postorder.len());
                    postorder.extend(path.pop());
                }
            }
        }

        let mut dominators = vec![None; exit + 1];
        dominators[exit] = Some(exit);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &block in postorder.iter().rev().skip(1) {
                let intersect = |mut a: usize, mut b: usize| {
                    while a != b {
                        let lower = if numbers[a] < numbers[b] { &mut a } else { &mut b };
                        *lower = dominators[*lower].unwrap_or(exit);
                    }
                    a
                };
                let known = self.get_successors(block).filter(|&next| dominators[next].is_some());
                let dominator = known.reduce(intersect);
                has_changed |= std::mem::replace(&mut dominators[block], dominator) != dominator;
            }
        }
        dominators.into_iter().map(|dominator| dominator.unwrap_or(exit)).collect()
    }
}

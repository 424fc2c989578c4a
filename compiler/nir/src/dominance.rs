//! The dominator tree, by the iterative method of Cooper, Harvey and Kennedy.

use crate::{BlockId, Body};

const UNREACHED: u32 = u32::MAX;

/// Computed from the blocks' successors alone, so that it does not trust stored metadata.
pub struct Dominance {
    /// Each block's position in reverse post-order.
    order: Vec<u32>,
    parent: Vec<BlockId>,
    /// The numbers that a walk of the tree gives to each block's subtree.
    subtree: Vec<(u32, u32)>,
}

impl Dominance {
    pub fn new(body: &Body) -> Self {
        let count = body.blocks.len();
        let sorted = reverse_post_order(body);
        let mut order = vec![UNREACHED; count];
        for (position, block) in sorted.iter().enumerate() {
            order[block.index()] = position as u32;
        }

        let mut parent: Vec<Option<BlockId>> = vec![None; count];
        parent[0] = Some(BlockId(0));
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &from in &sorted {
                for to in body[from].successors.into_iter().flatten().filter(|to| to.0 != 0) {
                    let (mut a, mut b) = (from, parent[to.index()].unwrap_or(from));
                    while a != b {
                        let later =
                            if order[a.index()] > order[b.index()] { &mut a } else { &mut b };
                        *later = parent[later.index()].unwrap_or_default();
                    }
                    changed |= parent[to.index()].replace(a) != Some(a);
                }
            }
        }
        let parent: Vec<BlockId> = parent.into_iter().map(Option::unwrap_or_default).collect();

        let mut size = vec![1; count];
        for block in sorted.iter().skip(1).rev() {
            size[parent[block.index()].index()] += size[block.index()];
        }
        let mut subtree = vec![(0, 1); count];
        for block in sorted.iter().skip(1) {
            let start = subtree[parent[block.index()].index()].1;
            subtree[parent[block.index()].index()].1 += size[block.index()];
            subtree[block.index()] = (start, start + 1);
        }
        Self { order, parent, subtree }
    }

    pub fn is_reachable(&self, block: BlockId) -> bool {
        self.order[block.index()] != UNREACHED
    }

    /// As in Mesa, every block dominates one that cannot be reached.
    pub fn dominates(&self, a: BlockId, b: BlockId) -> bool {
        let (start, end) = self.subtree[a.index()];
        !self.is_reachable(b)
            || self.is_reachable(a) && (start..end).contains(&self.subtree[b.index()].0)
    }

    pub fn immediate_dominator(&self, block: BlockId) -> Option<BlockId> {
        (block.0 != 0 && self.is_reachable(block)).then(|| self.parent[block.index()])
    }

    /// A shortest path to `target` that avoids `avoided`, from the last block that dominates both.
    pub fn path_around(&self, body: &Body, avoided: BlockId, target: BlockId) -> Vec<BlockId> {
        let mut start = target;
        while start.0 != 0 && !(self.is_reachable(avoided) && self.dominates(start, avoided)) {
            start = self.parent[start.index()];
        }
        let mut came_from = vec![None; body.blocks.len()];
        let mut queue = std::collections::VecDeque::from([start]);
        while let Some(block) = queue.pop_front() {
            if block == target {
                let mut path: Vec<_> =
                    std::iter::successors(Some(target), |at: &BlockId| came_from[at.index()])
                        .collect();
                path.reverse();
                return path;
            }
            for next in body[block].successors.into_iter().flatten() {
                if next != avoided && next != start && came_from[next.index()].is_none() {
                    came_from[next.index()] = Some(block);
                    queue.push_back(next);
                }
            }
        }
        Vec::new()
    }
}

fn reverse_post_order(body: &Body) -> Vec<BlockId> {
    let mut visited = vec![false; body.blocks.len()];
    let mut finished = Vec::with_capacity(body.blocks.len());
    let mut stack = vec![(BlockId(0), 0)];
    visited[0] = true;
    while let Some((block, edge)) = stack.pop() {
        let Some(&successor) = body[block].successors.get(edge) else {
            finished.push(block);
            continue;
        };
        stack.push((block, edge + 1));
        if let Some(next) = successor
            && !std::mem::replace(&mut visited[next.index()], true)
        {
            stack.push((next, 0));
        }
    }
    finished.reverse();
    finished
}

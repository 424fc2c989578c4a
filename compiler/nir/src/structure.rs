//! The edges that a function's structure and jumps imply.

use crate::{BlockId, Body, Flow, Jump, Op};

impl Body {
    /// Each block's rightful successors, or `None` if the structure itself is malformed. A block
    /// whose jump is illegal where it stands gets none.
    pub fn implied_successors(&self) -> Option<Vec<[Option<BlockId>; 2]>> {
        let closers = self.closers()?;
        let block_at = |position: usize| match self.flow.get(position) {
            Some(Flow::Block(block)) => Some(*block),
            _ => None,
        };
        let end = Some(self.end_block());
        let mut implied = vec![[None; 2]; self.blocks.len()];
        let mut loops = Vec::new();
        for (position, flow) in self.flow.iter().enumerate() {
            let block = match *flow {
                Flow::Block(block) => block,
                Flow::Loop => {
                    loops.push(position);
                    continue;
                }
                Flow::EndLoop => {
                    loops.pop();
                    continue;
                }
                _ => continue,
            };
            let next = position + 1;
            let header = || block_at(loops.last()? + 1);
            let continued = || {
                let closer = closers[*loops.last()?];
                if self.flow[closer] == Flow::Continue { block_at(closer + 1) } else { header() }
            };
            let left = || {
                let closer = closers[*loops.last()?];
                block_at(
                    if self.flow[closer] == Flow::Continue { closers[closer] } else { closer } + 1,
                )
            };
            implied[block.index()] = match (self.jump(block), self.structured) {
                _ if self.get_last_op(block).is_some_and(Op::is_unknown_jump) => {
                    self[block].successors
                }
                (Some(Jump::Return | Jump::Halt | Jump::Abort), _) => [end, None],
                (Some(Jump::Goto(target)), false) => [target, None],
                (Some(Jump::GotoIf(then, otherwise)), false) => [otherwise, then],
                (Some(Jump::Break), true) => [left(), None],
                (Some(Jump::Continue), true) => [continued(), None],
                (None, true) => match self.flow.get(next) {
                    None => [end, None],
                    Some(Flow::If { .. }) => [block_at(next + 1), block_at(closers[next] + 1)],
                    Some(Flow::Else) => [block_at(closers[next] + 1), None],
                    Some(Flow::EndIf | Flow::Loop | Flow::Continue) => [block_at(next + 1), None],
                    Some(Flow::EndLoop) => [header(), None],
                    Some(Flow::Block(_)) => return None,
                },
                _ => [None; 2],
            };
        }
        Some(implied)
    }

    pub(crate) fn jump(&self, block: BlockId) -> Option<Jump> {
        match *self.get_last_op(block)? {
            Op::Jump(jump) => Some(jump),
            _ => None,
        }
    }

    fn get_last_op(&self, block: BlockId) -> Option<&Op> {
        Some(&self.instrs[self[block].instrs.range()].last()?.op)
    }

    /// For each marker that opens a list, the position of the one that closes it.
    fn closers(&self) -> Option<Vec<usize>> {
        let is_block = |flow: Option<&Flow>| matches!(flow, Some(Flow::Block(_)));
        let mut closers = vec![0; self.flow.len()];
        let mut open: Vec<usize> = Vec::new();
        for (position, flow) in self.flow.iter().enumerate() {
            if is_block(Some(flow)) {
                continue;
            }
            let before = self.flow.get(position.checked_sub(1)?);
            let after = self.flow.get(position + 1);
            if !(is_block(before) && is_block(after)) {
                return None;
            }
            if !matches!(flow, Flow::If { .. } | Flow::Loop) {
                let opener = open.pop()?;
                match (self.flow[opener], flow) {
                    (Flow::If { .. }, Flow::Else)
                    | (Flow::Else, Flow::EndIf)
                    | (Flow::Loop, Flow::Continue | Flow::EndLoop)
                    | (Flow::Continue, Flow::EndLoop) => closers[opener] = position,
                    _ => return None,
                }
            }
            if !matches!(flow, Flow::EndIf | Flow::EndLoop) {
                open.push(position);
            }
        }
        (open.is_empty() && !self.flow.is_empty()).then_some(closers)
    }
}

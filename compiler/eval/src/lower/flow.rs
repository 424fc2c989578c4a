//! Blocks, phis and the edges between them.

use nirscope_nir::{BlockId, Body, Flow, InstrId, Jump, Op, Role, Site};
use rustc_hash::FxHashMap;

use super::{Frame, Lowering, shape};
use crate::program::{Slots, Terminator};
use crate::{Error, Result};

type Successors = Vec<[Option<BlockId>; 2]>;

struct Labels {
    /// Of the first block. Those of the others follow, and then one for each block's latch.
    first: usize,
    /// In the order of lowering.
    positions: Vec<usize>,
}

impl<'a> Lowering<'a> {
    /// What follows goes after its return.
    pub(super) fn function(&mut self, mut frame: Frame<'a>) -> Result<()> {
        let body = frame.body;
        let successors = body.implied_successors().ok_or(Error::Invalid)?;
        let order = order(body, &successors);
        let mut labels = Labels {
            first: self.builder.labels(2 * body.blocks.len()),
            positions: vec![usize::MAX; body.blocks.len()],
        };
        for (position, block) in order.iter().enumerate() {
            labels.positions[block.index()] = position;
        }
        let latches = latches(body, &successors, &labels.positions);
        let conditions =
            FxHashMap::from_iter(body.conditions().map(|(condition, after)| (after, condition)));
        for (position, instr) in
            body.attached().iter().enumerate().filter(|(_, instr)| instr.op == Op::Phi)
        {
            frame.values[position] = Some(self.builder.fresh(shape(instr).components.into()));
        }
        self.declare_locals(&mut frame)?;
        self.builder.end(Terminator::Jump(labels.first));

        for (position, &block) in order.iter().enumerate() {
            self.builder.place(labels.first + block.index());
            body.instr_ids(block).try_for_each(|id| self.instruction(&mut frame, id))?;
            let last = body.instr_ids(block).last().map(|id| &body[id]);
            match (successors[block.index()], last.map(|instr| &instr.op)) {
                (_, Some(Op::Jump(Jump::Halt))) => self.builder.end(Terminator::Halt),
                ([Some(next), None], _) => self.edge(&frame, &labels, block, next)?,
                ([Some(otherwise), Some(then)], Some(Op::Jump(_))) => self.branch(
                    &frame,
                    &labels,
                    block,
                    frame.source(last.ok_or(Error::Invalid)?, 0)?,
                    [then, otherwise],
                )?,
                ([Some(then), Some(otherwise)], _) => self.branch(
                    &frame,
                    &labels,
                    block,
                    *conditions.get(&block).ok_or(Error::Invalid)?,
                    [then, otherwise],
                )?,
                _ => return Err(Error::Invalid),
            }
            // Invocations that go round again wait here for the others of their loop.
            for header in latches.get(&position).into_iter().flatten() {
                self.builder.place(labels.first + body.blocks.len() + header.index());
                self.builder.end(Terminator::Jump(labels.first + header.index()));
            }
        }
        self.builder.place(labels.first + body.end_block().index());
        Ok(())
    }

    fn branch(
        &mut self,
        frame: &Frame,
        labels: &Labels,
        from: BlockId,
        condition: InstrId,
        targets: [BlockId; 2],
    ) -> Result<()> {
        let site = match frame.body.instr_ids(from).last() {
            Some(jump) if !frame.body.structured => Site::Instr(frame.function, jump),
            _ => Site::If(frame.function, from),
        };
        let condition = *frame.slots(condition)?.first().ok_or(Error::Invalid)?;
        let site = frame.caller.map_or(site, Site::from);
        let has_phis = |block: BlockId| phis(frame.body, block).next().is_some();
        let own = targets.map(|target| {
            if has_phis(target) { self.builder.labels(1) } else { labels.to(from, target) }
        });
        self.builder.end(Terminator::Branch { condition, targets: own, site });
        for (label, target) in own.into_iter().zip(targets).filter(|&(_, target)| has_phis(target))
        {
            self.builder.place(label);
            self.edge(frame, labels, from, target)?;
        }
        Ok(())
    }

    fn edge(&mut self, frame: &Frame, labels: &Labels, from: BlockId, to: BlockId) -> Result<()> {
        let (mut targets, mut sources) = (Slots::new(), Slots::new());
        for phi in phis(frame.body, to) {
            let source = frame
                .body
                .srcs(&frame.body[phi])
                .iter()
                .find(|src| src.role == Role::Phi(Some(from)))
                .ok_or(Error::Invalid)?;
            targets.extend(frame.slots(phi)?);
            sources.extend(frame.slots(source.value)?);
        }
        // Phis all read before any of them writes.
        let overwritten = rustc_hash::FxHashSet::from_iter(targets.iter().copied());
        for source in sources.iter_mut().filter(|source| overwritten.contains(source)) {
            *source = self.builder.copies(&[*source])[0];
        }
        for (&target, source) in targets.iter().zip(sources) {
            self.builder.assign(target, source);
        }
        self.builder.end(Terminator::Jump(labels.to(from, to)));
        Ok(())
    }
}

impl Labels {
    fn to(&self, from: BlockId, to: BlockId) -> usize {
        let is_backwards = self.positions[to.index()] <= self.positions[from.index()];
        self.first + to.index() + if is_backwards { self.positions.len() } else { 0 }
    }
}

fn phis(body: &Body, block: BlockId) -> impl Iterator<Item = InstrId> {
    body.instr_ids(block).take_while(|&id| body[id].op == Op::Phi)
}

/// The blocks that can be reached, apart from the end block, each after those that dominate it.
fn order(body: &Body, successors: &Successors) -> Vec<BlockId> {
    let mut order = Vec::new();
    let mut is_seen = vec![false; body.blocks.len()];
    let mut path = vec![BlockId(0)];
    is_seen[0] = true;
    while let Some(&block) = path.last() {
        match successors[block.index()].into_iter().flatten().find(|next| !is_seen[next.index()]) {
            Some(next) => {
                is_seen[next.index()] = true;
                path.push(next);
            }
            None => order.extend(path.pop().filter(|&block| block != body.end_block())),
        }
    }
    if body.structured {
        order.sort_unstable()
    } else {
        order.reverse()
    }
    order
}

/// The headers of the loops that end at each position, the innermost first.
fn latches(
    body: &Body,
    successors: &Successors,
    positions: &[usize],
) -> FxHashMap<usize, Vec<BlockId>> {
    let mut ends = FxHashMap::<BlockId, usize>::default();
    let reached =
        |block: BlockId| Some(positions[block.index()]).filter(|&position| position != usize::MAX);
    for (block, position) in body.block_ids().filter_map(|block| Some((block, reached(block)?))) {
        for header in successors[block.index()]
            .into_iter()
            .flatten()
            .filter(|next| positions[next.index()] <= position)
        {
            ends.entry(header).and_modify(|end| *end = position.max(*end)).or_insert(position);
        }
    }
    // A structured loop goes on past its last `continue`.
    let (mut open, mut latest) = (Vec::new(), 0);
    for (flow, next) in body.flow.iter().zip(body.flow.iter().skip(1)) {
        match (*flow, *next) {
            (Flow::Block(block), _) => latest = reached(block).unwrap_or(latest),
            (Flow::Loop, Flow::Block(header)) => open.push(header),
            (Flow::EndLoop, _) => open
                .pop()
                .and_then(|header| ends.get_mut(&header))
                .into_iter()
                .for_each(|end| *end = latest),
            _ => {}
        }
    }
    let mut latches = FxHashMap::<usize, Vec<BlockId>>::default();
    for (header, end) in ends {
        latches.entry(end).or_default().push(header);
    }
    for headers in latches.values_mut() {
        headers.sort_by_key(|header| std::cmp::Reverse(positions[header.index()]));
    }
    latches
}

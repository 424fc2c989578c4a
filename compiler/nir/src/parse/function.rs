//! Puts one function's statements together.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cursor::{Cursor, Name, Start};
use super::{MAX_NESTING, TooDeep, Trust};
use crate::float_controls::{FP_EXACTNESS, FP_PRESERVED};
use crate::{
    Block, BlockId, Body, Def, Flow, FunctionId, Identity, Instr, InstrId, Jump, Op, Role,
};
use crate::{Shape, Site, Span, Src, Tables, VarId, Written};

/// Until [`Builder::finish`], operands hold values' numbers, and references to blocks their labels.
pub struct Builder<'a> {
    pub function: FunctionId,
    pub body: Body,
    /// By name.
    pub variables: FxHashMap<&'a str, VarId>,
    written: Written,
    /// Each block's predecessors and successors, if they were printed.
    edges: Vec<[Option<Vec<u32>>; 2]>,
    registers: FxHashMap<u32, Shape>,
    defs: FxHashMap<u32, InstrId>,
    /// The marker that opened each list that we are in.
    open: Vec<Flow>,
    has_start: bool,
    trust: Trust,
}

impl Builder<'_> {
    pub fn new(function: FunctionId, has_start: bool) -> Self {
        Self {
            function,
            body: Body { structured: true, ..Body::default() },
            variables: FxHashMap::default(),
            written: Written::default(),
            edges: Vec::new(),
            registers: FxHashMap::default(),
            defs: FxHashMap::default(),
            open: Vec::new(),
            has_start,
            trust: if has_start { Trust::Whole } else { Trust::Instructions },
        }
    }

    pub fn doubt(&mut self, trust: Trust) {
        self.trust = self.trust.min(trust);
    }

    pub fn is_legacy(&self) -> bool {
        self.written.is_legacy
    }

    /// Takes note of the syntax, and gives the number.
    pub fn name(&mut self, (number, is_legacy): Name) -> u32 {
        self.written.is_legacy |= is_legacy;
        number
    }

    pub fn latest(&self) -> Option<Site> {
        Some(Site::Instr(self.function, InstrId::new(self.body.instrs.len().checked_sub(1)?)))
    }

    pub fn operand(&mut self, value: Name, role: Role) {
        let value = InstrId(self.name(value));
        self.body.srcs.push(Src { value, role });
    }

    /// The operands since the last instruction.
    pub fn pending(&mut self) -> &mut [Src] {
        let start = self.ends().0;
        &mut self.body.srcs[start..]
    }

    /// Returns the latest instruction that defines value `number`.
    pub fn find_def(&self, number: u32) -> Option<&Instr> {
        Some(&self.body.instrs[self.defs.get(&number)?.index()])
    }

    pub fn push(&mut self, def: Option<Def>, op: Op, text: Span) {
        if !matches!(self.body.flow.last(), Some(Flow::Block(_))) {
            self.unlabelled_block();
        }
        self.body.structured &= !matches!(op, Op::Jump(Jump::Goto(_) | Jump::GotoIf(..)));
        let (srcs, immediates) = self.ends();
        let srcs = Span::new(srcs, self.body.srcs.len());
        let immediates = Span::new(immediates, self.body.immediates.len());
        self.defs.extend(def.map(|def| (def.number, InstrId::new(self.body.instrs.len()))));
        self.body.instrs.push(Instr { identity: Identity(0), def, op, srcs, immediates });
        self.written.instrs.push(text);
        if let Some(block) = self.body.blocks.last_mut() {
            block.instrs.end += 1;
        }
    }

    pub fn abandon_instr(&mut self) {
        let (srcs, immediates) = self.ends();
        self.body.srcs.truncate(srcs);
        self.body.immediates.truncate(immediates);
        self.doubt(Trust::Partial);
    }

    fn ends(&self) -> (usize, usize) {
        self.body
            .instrs
            .last()
            .map_or((0, 0), |last| (last.srcs.end as usize, last.immediates.end as usize))
    }

    /// `decl_reg vec4 32 r0`.
    pub fn register(&mut self, cursor: &mut Cursor) {
        cursor.word();
        if let (Some(shape), Some(name)) = (cursor.legacy_shape(), cursor.skip_divergence().value())
        {
            let number = self.name(name);
            self.registers.insert(number, shape);
            cursor.skip_index();
        }
    }

    /// `preds: b1 b2, succs: b3`, or either alone.
    pub fn comment(&mut self, text: &str) {
        let mut cursor = Cursor::new(text, 0);
        for (side, heading) in ["preds:", "succs:"].into_iter().enumerate() {
            if cursor.eat(heading)
                && let Some(edges) = self.edges.last_mut()
            {
                edges[side] = Some(std::iter::from_fn(|| Some(cursor.label()?.0)).collect());
                cursor.eat(",");
            }
        }
    }

    /// `exact, preserve:sz,inf`, in a comment after an ALU instruction.
    pub fn parse_fp_math(&mut self, comment: &str, tables: &Tables) {
        let Some(Instr { op: Op::Alu { flags, .. }, .. }) = self.body.instrs.last_mut() else {
            return;
        };
        let controls = tables.enumeration(Tables::FP_MATH_CONTROL);
        let get_mask = |name| controls.value(name).unwrap_or(0) as u16;
        for word in comment.split(',').map(|word| word.trim().trim_prefix("preserve:")) {
            let is_word = |&&(_, printed): &&(&str, &str)| printed == word;
            flags.float_controls |= match FP_EXACTNESS.iter().find(is_word) {
                // Each of these implies `no_transform`, which is then not printed.
                Some((name, _)) => get_mask(name) | get_mask("no_transform"),
                None => FP_PRESERVED.iter().find(is_word).map_or(0, |(name, _)| get_mask(name)),
            };
        }
    }

    /// Returns whether the function goes on.
    pub fn control_flow(&mut self, start: Start, cursor: &mut Cursor) -> Result<bool, TooDeep> {
        cursor.skip_divergence().word();
        let flow = match start {
            Start::Block => {
                let label = cursor.label().map_or(0, |label| self.name(label));
                cursor.glued(":");
                self.block(label);
                return Ok(true);
            }
            Start::If => {
                let condition = InstrId(cursor.value().map_or(0, |value| self.name(value)));
                // A constant's value, or a hint, may come before the brace.
                cursor.attempt(|cursor| (0..8).any(|_| cursor.word() == "{").then_some(()));
                Flow::If { condition, after: BlockId(0) }
            }
            Start::Loop if cursor.eat("{") => Flow::Loop,
            _ if cursor
                .attempt(|cursor| (cursor.eat("else") && cursor.eat("{")).then_some(()))
                .is_some() =>
            {
                Flow::Else
            }
            _ if cursor
                .attempt(|cursor| (cursor.eat("continue") && cursor.eat("{")).then_some(()))
                .is_some() =>
            {
                Flow::Continue
            }
            _ => match self.open.last() {
                None if self.has_start => return Ok(false),
                Some(Flow::Loop | Flow::Continue) => Flow::EndLoop,
                _ => Flow::EndIf,
            },
        };
        self.mark(flow);
        if self.open.len() > MAX_NESTING { Err(TooDeep) } else { Ok(true) }
    }

    fn block(&mut self, label: u32) {
        let start = self.body.instrs.len();
        self.body.flow.push(Flow::Block(BlockId::new(self.body.blocks.len())));
        self.body.blocks.push(Block { instrs: Span::new(start, start), ..Block::default() });
        self.written.labels.push(label);
        self.edges.push([None, None]);
    }

    fn unlabelled_block(&mut self) {
        self.doubt(Trust::Partial);
        self.block(self.written.labels.last().map_or(0, |last| last.wrapping_add(1)));
    }

    fn mark(&mut self, mut flow: Flow) {
        if !matches!(self.body.flow.last(), Some(Flow::Block(_))) {
            self.unlabelled_block();
        }
        match &mut flow {
            Flow::If { after, .. } => *after = self.body.end_block(),
            Flow::Loop => {}
            _ => _ = self.open.pop(),
        }
        if !matches!(flow, Flow::EndIf | Flow::EndLoop) {
            self.open.push(flow);
        }
        self.body.flow.push(flow);
    }

    pub fn finish(mut self, text: &Arc<str>) -> (Body, Trust) {
        self.close();
        let blocks: FxHashMap<u32, BlockId> =
            self.written.labels.iter().copied().zip(self.body.block_ids()).collect();
        self.resolve_values();
        let block = |label: &mut Option<BlockId>| {
            *label = label.and_then(|label| blocks.get(&label.0).copied())
        };
        for src in &mut self.body.srcs {
            if let Role::Phi(from) = &mut src.role {
                block(from);
            }
        }
        for instr in &mut self.body.instrs {
            match &mut instr.op {
                Op::Jump(Jump::Goto(target)) => block(target),
                Op::Jump(Jump::GotoIf(then, otherwise)) => {
                    [then, otherwise].into_iter().for_each(block)
                }
                _ => {}
            }
        }
        self.connect(&blocks);
        self.identify();
        self.body.written =
            Some(Box::new(Written { text: text.clone(), trust: self.trust, ..self.written }));
        (self.body, self.trust)
    }

    /// Ends whatever was cut off, and sees that the last block is the end block.
    fn close(&mut self) {
        while let Some(&opener) = self.open.last() {
            self.doubt(Trust::Partial);
            self.mark(match opener {
                Flow::If { .. } => Flow::Else,
                Flow::Else => Flow::EndIf,
                _ => Flow::EndLoop,
            });
        }
        let has_end_block = |body: &Body| match body.flow[..] {
            [.., Flow::Block(_), Flow::Block(last)] => body[last].instrs.is_empty(),
            _ => false,
        };
        while !has_end_block(&self.body) {
            self.unlabelled_block();
        }
        self.body.flow.pop();
    }

    fn resolve_values(&mut self) {
        let Body { instrs, srcs, flow, .. } = &mut self.body;
        let mut values = FxHashMap::with_capacity_and_hasher(instrs.len(), Default::default());
        values.extend(
            instrs
                .iter()
                .enumerate()
                .rev()
                .filter_map(|(at, instr)| Some((instr.def?.number, InstrId::new(at)))),
        );
        let conditions = flow.iter_mut().filter_map(|flow| {
            if let Flow::If { condition, .. } = flow { Some(condition) } else { None }
        });
        for value in srcs.iter_mut().map(|src| &mut src.value).chain(conditions) {
            let number = value.0;
            *value = *values.entry(number).or_insert_with(|| {
                let op = if number & Def::REGISTER != 0 {
                    Op::Other("decl_reg".into())
                } else {
                    Op::Missing
                };
                let def = Some(Def {
                    number,
                    shape: self.registers.get(&number).copied().unwrap_or_default(),
                });
                instrs.push(Instr {
                    identity: Identity(0),
                    def,
                    op,
                    srcs: Span::default(),
                    immediates: Span::default(),
                });
                InstrId::new(instrs.len() - 1)
            });
        }
    }

    /// Printed edges are the IR's own, and so can be wrong. Where any may be missing, the structure
    /// gives them.
    fn connect(&mut self, blocks: &FxHashMap<u32, BlockId>) {
        let implied = self.body.implied_successors().unwrap_or_else(|| {
            self.trust = Trust::Instructions;
            vec![[None; 2]; self.body.blocks.len()]
        });
        if self.trust < Trust::Whole {
            self.edges.fill([None, None]);
        }
        let named =
            |labels: Vec<u32>| labels.into_iter().filter_map(|label| blocks.get(&label).copied());
        for ((id, implied), [_, printed]) in self.body.block_ids().zip(implied).zip(&mut self.edges)
        {
            self.body[id].successors =
                printed.take().map(named).map_or(implied, |mut to| [to.next(), to.next()]);
            for to in self.body[id].successors.into_iter().flatten() {
                self.body[to].predecessors.push(id);
            }
        }
        for (block, [printed, _]) in self.body.blocks.iter_mut().zip(&mut self.edges) {
            match printed.take() {
                Some(labels) => block.predecessors = named(labels).collect(),
                None => block.predecessors.dedup(),
            }
            block.predecessors.sort_unstable();
        }
    }

    /// Text has no identities. A value's number and operation are the next best thing.
    fn identify(&mut self) {
        let mut taken =
            FxHashSet::with_capacity_and_hasher(self.body.instrs.len(), Default::default());
        let mut previous = 0u32;
        for instr in &mut self.body.instrs {
            let operation = match instr.op {
                Op::Alu { opcode, .. } | Op::Intrinsic { opcode, .. } => u32::from(opcode) % 15 + 1,
                _ => 0,
            };
            let own =
                |def: Def| (def.number << 8 | operation << 4).wrapping_add(self.function.0 << 27);
            previous = instr.def.map_or(previous.wrapping_add(1), own);
            let mut step = 0u32;
            while !taken.insert(previous) {
                // In ever longer strides, so that one number given many times stays cheap.
                step = step.wrapping_mul(31).wrapping_add(taken.len() as u32 | 1);
                previous = previous.wrapping_add(step);
            }
            instr.identity = Identity(previous);
        }
    }
}

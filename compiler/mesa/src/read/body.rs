//! A function's control flow.

use nirscope_nir::{
    Block, BlockId, Body, Flow, FunctionId, InstrId, Jump, Metadata, Op, Role, Rule, Site, Span,
};
use rustc_hash::FxHashMap;

use super::{Corrupt, List, Result, Walk};
use crate::Memory;
use crate::field::Field;

const MAX_NUMBERS: u32 = 1 << 22;
const MAX_PREDECESSOR_SLOTS: u64 = 1 << 20;

/// A body, and where in memory its parts were.
pub struct BodyWalk {
    pub function: FunctionId,
    pub body: Body,
    /// The function's `ssa_alloc`.
    pub next_number: u32,
    /// One for each instruction: its address, and its def's or zero.
    pub instrs: Vec<(u64, u64)>,
    /// A guess at the instruction with each value number, which is right if the IR is sound.
    pub by_number: Vec<InstrId>,
    /// By the address of its def, for when the guess is wrong. Filled when it is first needed.
    pub by_def: FxHashMap<u64, InstrId>,
    pub operands: Vec<Operand>,
    /// By the addresses of old NIR's registers.
    pub registers: FxHashMap<u64, InstrId>,
    /// Holds a kind of instruction whose operands we cannot find.
    pub has_unknown: bool,
    /// The address of each block.
    pub blocks: Vec<u64>,
    block_ids: FxHashMap<u64, BlockId>,
    /// References to blocks, which may not have been read yet.
    pub block_references: Vec<(Reference, u64)>,
}

/// A `nir_src`.
pub struct Operand {
    pub address: u64,
    pub def: u64,
    /// Then `def` is the address of that.
    pub is_register: bool,
    pub slot: Slot,
    /// The instruction or the `if` that holds it.
    pub owner: u64,
}

#[derive(Clone, Copy)]
pub enum Slot {
    /// An instruction, and a position in the body's `srcs`.
    Src(InstrId, u32),
    /// The block before an `if`, and the position of that `if` in the body's `flow`.
    Condition(BlockId, u32),
}

pub enum Reference {
    /// A position in the body's `srcs`.
    PhiSource(usize),
    Target(InstrId),
    ElseTarget(InstrId),
}

enum Task {
    List { list: List, parent: u64 },
    Mark(Flow),
}

impl BodyWalk {
    pub fn new(function: FunctionId) -> Self {
        Self {
            function,
            body: Body::default(),
            next_number: 0,
            instrs: Vec::new(),
            by_number: Vec::new(),
            by_def: FxHashMap::default(),
            operands: Vec::new(),
            registers: FxHashMap::default(),
            has_unknown: false,
            blocks: Vec::new(),
            block_ids: FxHashMap::default(),
            block_references: Vec::new(),
        }
    }

    pub fn site_at(&self, address: u64) -> Option<Site> {
        if let Some(position) = self.instrs.iter().position(|&(instr, _)| instr == address) {
            return Some(Site::Instr(self.function, InstrId::new(position)));
        }
        let block = self.block_ids.get(&address).map(|&block| Site::Block(self.function, block));
        block.or_else(|| {
            Some(self.place(self.operands.iter().find(|operand| operand.owner == address)?).0)
        })
    }

    /// The site that an operand belongs to, and which of its operands it is.
    pub fn place(&self, operand: &Operand) -> (Site, usize) {
        match operand.slot {
            Slot::Src(instr, at) => {
                (Site::Instr(self.function, instr), (at - self.body[instr].srcs.start) as usize)
            }
            Slot::Condition(block, _) => (Site::If(self.function, block), 0),
        }
    }

    fn latest_block(&self) -> Option<BlockId> {
        self.blocks.len().checked_sub(1).map(BlockId::new)
    }

    fn resolve_block_references(&mut self) {
        for (reference, address) in std::mem::take(&mut self.block_references) {
            let block = self.block_ids.get(&address).copied();
            match reference {
                Reference::PhiSource(src) => self.body.srcs[src].role = Role::Phi(block),
                Reference::Target(instr) => {
                    if let Op::Jump(Jump::Goto(target) | Jump::GotoIf(target, _)) =
                        &mut self.body[instr].op
                    {
                        *target = block;
                    }
                }
                Reference::ElseTarget(instr) => {
                    if let Op::Jump(Jump::GotoIf(_, target)) = &mut self.body[instr].op {
                        *target = block;
                    }
                }
            }
        }
    }
}

impl<M: Memory> Walk<'_, M> {
    pub(super) fn body(&mut self, function: FunctionId, at: u64) -> BodyWalk {
        let mut walk = BodyWalk::new(function);
        if self.shader.functions.len() == 1 {
            let expected = self.reader.known().len() + 16;
            walk.body.instrs.reserve(expected);
            walk.instrs.reserve(expected);
            walk.block_ids.reserve(expected / 4);
            walk.body.blocks.reserve(expected / 4);
            walk.body.flow.reserve(expected / 2);
            walk.body.immediates.reserve(expected);
            walk.body.srcs.reserve(2 * expected);
            walk.operands.reserve(2 * expected);
        }
        let mut read = self.control_flow(&mut walk, at);

        let end = Span::new(walk.body.instrs.len(), walk.body.instrs.len());
        let end_block = self.layout.body.end_block.get(self.memory, at).unwrap_or(0);
        walk.block_ids.insert(end_block, BlockId::new(walk.blocks.len()));
        walk.blocks.push(end_block);
        walk.body.blocks.push(Block { instrs: end, ..Block::default() });

        walk.resolve_block_references();
        self.resolve_operands(&mut walk, 0);
        read = read
            .and_then(|()| self.edges(&mut walk, at))
            .and_then(|()| self.check_back_pointers(&walk, at));
        match read {
            Ok(()) => self.check_use_lists(&walk),
            Err(corrupt) => {
                let what = format!("the control flow of {}", self.shader[function].name);
                self.corrupt(Site::Function(function), &what, corrupt);
            }
        }
        walk
    }

    fn control_flow(&mut self, walk: &mut BodyWalk, at: u64) -> Result<()> {
        let (layout, memory) = (self.layout, self.memory);
        walk.body.structured = layout.body.structured.flag(memory, at)?;
        walk.next_number = layout.body.ssa_alloc.peek(memory, at)? as u32;
        walk.by_number = vec![InstrId(0); walk.next_number.min(MAX_NUMBERS) as usize];

        let list = |list: u64, parent: u64| Task::List { list: List::new(layout, list), parent };
        let mut tasks = vec![list(layout.body.body.address(at), layout.body.cf_node.address(at))];
        while let Some(task) = tasks.last_mut() {
            let (node, parent) = match task {
                Task::List { list, parent } => (list.next(layout, memory)?, *parent),
                Task::Mark(flow) => {
                    walk.body.flow.push(*flow);
                    (None, 0)
                }
            };
            let Some(node) = node.map(|node| layout.cf_node.node.container(node)) else {
                tasks.pop();
                continue;
            };
            // This also keeps a node from holding one of its own ancestors.
            if layout.cf_node.parent.pointer(memory, node)? != parent {
                return Err(Corrupt::Nonsense(
                    "a block, if or loop does not point back to its parent",
                ));
            }
            match layout.cf_kinds.get(layout.cf_node.kind.get(memory, node)?) {
                Some("block") => self.block(walk, layout.block.cf_node.container(node))?,
                Some("if") => {
                    let at = layout.branch.cf_node.container(node);
                    let after = walk
                        .latest_block()
                        .ok_or(Corrupt::Nonsense("an if comes before any block"))?;
                    let address = layout.branch.condition.address(at);
                    let slot = Slot::Condition(after, walk.body.flow.len() as u32);
                    walk.operands.push(self.operand(address, slot, at)?);
                    walk.body.flow.push(Flow::If { condition: InstrId(0), after });
                    tasks.push(Task::Mark(Flow::EndIf));
                    tasks.push(list(layout.branch.else_list.address(at), node));
                    tasks.push(Task::Mark(Flow::Else));
                    tasks.push(list(layout.branch.then_list.address(at), node));
                }
                Some("loop") => {
                    let at = layout.repeat.cf_node.container(node);
                    let continued = layout.repeat.continue_list.address(at);
                    walk.body.flow.push(Flow::Loop);
                    tasks.push(Task::Mark(Flow::EndLoop));
                    if layout.repeat.continue_list.exists()
                        && List::new(layout, continued).next(layout, memory)?.is_some()
                    {
                        tasks.extend([list(continued, node), Task::Mark(Flow::Continue)]);
                    }
                    tasks.push(list(layout.repeat.body.address(at), node));
                }
                _ => return Err(Corrupt::Nonsense("a node is no block, if or loop")),
            }
        }
        Ok(())
    }

    fn block(&mut self, walk: &mut BodyWalk, at: u64) -> Result<()> {
        let (layout, memory) = (self.layout, self.memory);
        let id = BlockId::new(walk.blocks.len());
        if walk.block_ids.insert(at, id).is_some() {
            return Err(Corrupt::Nonsense("a block stands in two places"));
        }
        let start = walk.body.instrs.len();
        let mut instrs = List::new(layout, layout.block.instrs.address(at));
        let read = (|| {
            while let Some(node) = instrs.next(layout, memory)? {
                let (instr, position) = (layout.instr.node.container(node), walk.body.instrs.len());
                let points_to = layout.instr.block.pointer(memory, instr)?;
                self.instr(walk, instr)?;
                if points_to != at && position < walk.body.instrs.len() {
                    self.misplaced(walk, InstrId::new(position), id, points_to);
                }
            }
            Ok(())
        })();
        walk.blocks.push(at);
        walk.body.flow.push(Flow::Block(id));
        walk.body
            .blocks
            .push(Block { instrs: Span::new(start, walk.body.instrs.len()), ..Block::default() });
        if let Err(corrupt) = read {
            let what = format!("{id}, after {} instructions,", walk.body[id].instrs.len());
            self.corrupt(Site::Block(walk.function, id), &what, corrupt);
        }
        Ok(())
    }

    #[cold]
    fn misplaced(&mut self, walk: &BodyWalk, instr: InstrId, block: BlockId, points_to: u64) {
        let actual = match walk.block_ids.get(&points_to) {
            Some(other) => other.to_string(),
            None if points_to == 0 => "null".into(),
            None => "another block".into(),
        };
        let name = nirscope_nir::print::op_name(&self.nir.tables, &walk.body[instr].op);
        let message = format!("this {name} is in {block}, but its block pointer is {actual}");
        let finding = self.defect(Rule::BlockPointer, Site::Instr(walk.function, instr), message);
        finding.expected(block, actual).values.extend(walk.body[instr].def.map(|_| instr));
    }

    fn edges(&mut self, walk: &mut BodyWalk, body: u64) -> Result<()> {
        let (layout, memory) = (self.layout, self.memory);
        let valid =
            if self.with_metadata { layout.body.valid_metadata.peek(memory, body)? } else { 0 };
        walk.body.metadata = Metadata {
            dominance: valid & layout.dominance_valid != 0,
            not_properly_reset: valid & layout.not_properly_reset != 0,
        };
        let mut check_indices = valid & layout.block_index_valid != 0;
        for (id, &at) in walk.body.block_ids().zip(&walk.blocks) {
            let site = Site::Block(walk.function, id);
            let block = &mut walk.body[id];
            let mut strays = 0;
            for (edge, successor) in block.successors.iter_mut().enumerate() {
                let address = layout.block.successors.element(edge).pointer(memory, at)?;
                *successor = walk.block_ids.get(&address).copied();
                strays += u64::from(address != 0 && successor.is_none());
            }
            let count = self.predecessors(at, |address| {
                block.predecessors.extend(walk.block_ids.get(&address).copied())
            })?;
            block.predecessors.sort_unstable();
            if strays != 0 || count != block.predecessors.len() as u64 {
                let message =
                    format!("{id} has an edge to or from a block that is not in the function");
                self.defect(Rule::ControlFlow, site, message)
                    .expected("blocks of this function", "a removed block");
            }
            if valid & layout.dominance_valid != 0 {
                block.stored_dominator =
                    walk.block_ids.get(&layout.block.imm_dom.peek_pointer(memory, at)?).copied();
            }
            let index = layout.block.index.peek(memory, at)?;
            if check_indices && index != u64::from(id.0) {
                let message = format!("block indices are marked valid, but {id} has index {index}");
                self.defect(Rule::Metadata, site, message).expected(id.0, index);
                check_indices = false;
            }
        }
        // One stale index is enough to report.
        let claims = if check_indices { valid } else { valid & !layout.block_index_valid };
        self.check_metadata(walk, body, claims)
    }

    /// Visits at least a block's predecessors, and returns how many it says that it has.
    fn predecessors(&self, block: u64, mut visit: impl FnMut(u64)) -> Result<u64> {
        let (layout, memory) = (self.layout, self.memory);
        let fields = &layout.block;
        let (table, slots, count, (key, stride)) = if fields.array.exists() {
            let count = fields.array_size.get(memory, block)? / 8;
            let pointer = Field::new(0, 64, 0);
            (fields.array.pointer(memory, block)?, count, count, (pointer, 8))
        } else {
            let own = fields.own_set.exists();
            let set = if own {
                fields.predecessors.address(block)
            } else {
                fields.predecessors.pointer(memory, block)?
            };
            let [slots, count] =
                Field::get_all([layout.set.size, layout.set.entries], memory, set)?;
            (layout.set.table.pointer(memory, set)?, slots, count, layout.set_key)
        };
        if slots > MAX_PREDECESSOR_SLOTS {
            return Err(Corrupt::Nonsense("a block has an impossible number of predecessors"));
        }
        for slot in 0..slots {
            match key.pointer(memory, table.wrapping_add(slot * stride))? {
                0 => {}
                address => visit(address),
            }
        }
        Ok(count)
    }
}

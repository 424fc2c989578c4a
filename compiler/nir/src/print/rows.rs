//! The lines of a shader before they are printed. A view lays these out, and prints only those in
//! sight.

use super::Printer;
use crate::{BlockId, Flow, FunctionId, InstrId, Op, Site, Value, VarId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub part: Part,
    pub depth: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Stage,
    Name,
    WorkgroupSize,
    SharedSize,
    ScratchSize,
    ConstantData,
    FloatControls,
    Variable(VarId),
    Declaration(FunctionId),
    Implementation(FunctionId),
    Block(FunctionId, BlockId),
    Instr(FunctionId, InstrId),
    /// The condition, and the block that the `if` follows.
    If(FunctionId, InstrId, BlockId),
    Else,
    Loop,
    Continue,
    Close,
    /// Heads the instructions that are in no block, such as one that is still being built.
    Detached,
}

impl Row {
    pub fn site(self) -> Option<Site> {
        match self.part {
            Part::Stage => Some(Site::Shader),
            Part::Variable(variable) => Some(Site::Variable(variable)),
            Part::Declaration(function) => Some(Site::Function(function)),
            Part::Block(function, block) => Some(Site::Block(function, block)),
            Part::Instr(function, instr) => Some(Site::Instr(function, instr)),
            Part::If(function, _, after) => Some(Site::If(function, after)),
            _ => None,
        }
    }

    pub fn value(self) -> Option<Value> {
        self.site()?.value()
    }
}

impl Printer<'_> {
    pub fn rows(self) -> Vec<Row> {
        let shader = self.shader;
        let header = [
            (Part::Stage, true),
            (Part::Name, shader.name.is_some()),
            (Part::WorkgroupSize, shader.workgroup_size[0] != 0),
            (Part::SharedSize, shader.shared_size != 0),
            (Part::ScratchSize, shader.scratch_size != 0),
            (Part::ConstantData, !shader.constant_data.is_empty()),
            (Part::FloatControls, shader.float_controls != 0),
        ];
        let header = header.into_iter().filter_map(|(part, is_shown)| is_shown.then_some(part));
        let mut rows = Vec::with_capacity(shader.instruction_count() * 5 / 4 + 16);
        rows.extend(header.chain(self.variables(None)).map(|part| Row { part, depth: 0 }));
        for id in 0..shader.functions.len() {
            self.add_function(&mut rows, FunctionId::new(id));
        }
        rows
    }

    pub(super) fn add_function(self, rows: &mut Vec<Row>, id: FunctionId) {
        let mut add = |depth, part| rows.push(Row { part, depth });
        add(0, Part::Declaration(id));
        let Some(body) = &self.shader[id].body else { return };
        add(0, Part::Implementation(id));
        self.variables(Some(id)).for_each(|part| add(1, part));
        let mut depth = 1u32;
        for flow in &body.flow {
            if matches!(flow, Flow::Else | Flow::EndIf | Flow::Continue | Flow::EndLoop) {
                depth = depth.saturating_sub(1);
            }
            match *flow {
                Flow::Block(block) => {
                    add(depth, Part::Block(id, block));
                    body.instr_ids(block).for_each(|instr| add(depth, Part::Instr(id, instr)));
                }
                Flow::If { condition, after } => add(depth, Part::If(id, condition, after)),
                Flow::Else => add(depth, Part::Else),
                Flow::Loop => add(depth, Part::Loop),
                Flow::Continue => add(depth, Part::Continue),
                Flow::EndIf | Flow::EndLoop => add(depth, Part::Close),
            }
            depth += u32::from(matches!(
                flow,
                Flow::If { .. } | Flow::Else | Flow::Loop | Flow::Continue
            ));
        }
        add(1, Part::Block(id, body.end_block()));
        let detached = (body.attached().len()..body.instrs.len()).map(InstrId::new);
        for (position, instr) in detached.filter(|&instr| body[instr].op != Op::Missing).enumerate()
        {
            if position == 0 {
                add(1, Part::Detached);
            }
            add(1, Part::Instr(id, instr));
        }
        add(0, Part::Close);
    }

    fn variables(self, owner: Option<FunctionId>) -> impl Iterator<Item = Part> {
        let all = self.shader.variables.iter().enumerate();
        all.filter(move |(_, variable)| variable.owner == owner && !variable.undeclared)
            .map(|(id, _)| Part::Variable(VarId::new(id)))
    }
}

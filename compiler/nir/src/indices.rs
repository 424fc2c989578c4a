//! Typed positions in a shader's arenas, and the check that makes indexing with them safe.

use std::fmt;
use std::ops::{Index, IndexMut, Range};

use crate::{Block, Body, DerefKind, Flow, Function, Instr, Jump, Op, Role, Shader, Site};
use crate::{Type, TypeKind, Variable};

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident, $owner:ident . $arena:ident, $element:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$name> for $owner {
            type Output = $element;

            fn index(&self, id: $name) -> &$element {
                &self.$arena[id.index()]
            }
        }
    };
}

index_type!(
    /// An instruction's position in its body, which also stands for the value that it defines.
    InstrId,
    Body.instrs,
    Instr
);
index_type!(
    /// A block's position in its body, which is the number that Mesa prints.
    BlockId,
    Body.blocks,
    Block
);
index_type!(FunctionId, Shader.functions, Function);
index_type!(VarId, Shader.variables, Variable);
index_type!(TypeId, Shader.types, Type);

impl IndexMut<InstrId> for Body {
    fn index_mut(&mut self, id: InstrId) -> &mut Instr {
        &mut self.instrs[id.index()]
    }
}

impl IndexMut<BlockId> for Body {
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id.index()]
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

/// A run of elements in one of a body's arenas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn len(self) -> usize {
        self.range().len()
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }
}

/// Names the kind of index that pointed outside its arena.
#[derive(Debug, PartialEq, Eq)]
pub struct OutOfRange(pub &'static str);

fn within(index: usize, len: usize, what: &'static str) -> Result<(), OutOfRange> {
    if index < len { Ok(()) } else { Err(OutOfRange(what)) }
}

fn span_within(span: Span, len: usize, what: &'static str) -> Result<(), OutOfRange> {
    within(span.start as usize, span.end as usize + 1, what)?;
    within(span.end as usize, len + 1, what)
}

impl Shader {
    pub fn check_indices(&self) -> Result<(), OutOfRange> {
        // A type may only hold earlier ones, so that walking into one always ends.
        for (position, ty) in self.types.iter().enumerate() {
            match &ty.kind {
                TypeKind::Array { element, .. } => within(element.index(), position, "type")?,
                TypeKind::Struct(members) => {
                    members.iter().try_for_each(|m| within(m.ty.index(), position, "type"))?;
                }
                TypeKind::Numeric { .. } | TypeKind::Opaque(_) => {}
            }
        }
        for variable in &self.variables {
            self.check_type(variable.ty)?;
            self.check_function(variable.owner)?;
        }
        self.bodies().try_for_each(|(_, body)| self.check_body(body))?;
        for defect in &self.defects {
            self.check_site(defect.site)?;
            for &value in &defect.values {
                let function = defect.site.function().ok_or(OutOfRange("value"))?;
                self.check_site(Site::Instr(function, value))?;
            }
        }
        Ok(())
    }

    fn check_type(&self, ty: Option<TypeId>) -> Result<(), OutOfRange> {
        ty.map_or(Ok(()), |ty| within(ty.index(), self.types.len(), "type"))
    }

    fn check_function(&self, function: Option<FunctionId>) -> Result<(), OutOfRange> {
        function.map_or(Ok(()), |id| within(id.index(), self.functions.len(), "function"))
    }

    fn check_site(&self, site: Site) -> Result<(), OutOfRange> {
        self.check_function(site.function())?;
        let body = |function: FunctionId| self[function].body.as_ref().ok_or(OutOfRange("body"));
        match site {
            Site::Shader | Site::Function(_) => Ok(()),
            Site::Variable(id) => within(id.index(), self.variables.len(), "variable"),
            Site::Block(function, id) | Site::If(function, id) => {
                within(id.index(), body(function)?.blocks.len(), "block")
            }
            Site::Instr(function, id) => within(id.index(), body(function)?.instrs.len(), "value"),
        }
    }

    fn check_body(&self, body: &Body) -> Result<(), OutOfRange> {
        let block = |id: BlockId| within(id.index(), body.blocks.len(), "block");
        let value = |id: InstrId| within(id.index(), body.instrs.len(), "value");
        within(0, body.blocks.len(), "end block")?;
        for each in &body.blocks {
            span_within(each.instrs, body.instrs.len(), "instruction")?;
            let edges = each.successors.iter().chain([&each.stored_dominator]).flatten();
            edges.chain(&each.predecessors).try_for_each(|&id| block(id))?;
        }
        for flow in &body.flow {
            match *flow {
                Flow::Block(id) => block(id)?,
                Flow::If { condition, after } => value(condition).and(block(after))?,
                Flow::Else | Flow::EndIf | Flow::Loop | Flow::Continue | Flow::EndLoop => {}
            }
        }
        for src in &body.srcs {
            value(src.value)?;
            if let Role::Phi(Some(from)) = src.role {
                block(from)?;
            }
        }
        for instr in &body.instrs {
            span_within(instr.srcs, body.srcs.len(), "operand")?;
            span_within(instr.immediates, body.immediates.len(), "immediate")?;
            match instr.op {
                Op::Deref(deref) => {
                    self.check_type(deref.ty)?;
                    if let DerefKind::Var(variable) = deref.kind {
                        within(variable.index(), self.variables.len(), "variable")?;
                    }
                }
                Op::Call { callee, .. } => self.check_function(callee)?,
                Op::Jump(Jump::Goto(target)) => target.map_or(Ok(()), block)?,
                Op::Jump(Jump::GotoIf(then, otherwise)) => {
                    [then, otherwise].into_iter().flatten().try_for_each(block)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

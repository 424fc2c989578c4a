//! A value's users, and what each of them expects of it.

use crate::{
    AluType, BlockId, Body, Flow, FunctionId, Instr, InstrId, Op, Role, Shader, Site, Tables,
};

/// An instruction of a shader, and the value that it defines.
pub type Value = (FunctionId, InstrId);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    /// An instruction or an `if`.
    pub site: Site,
    pub operand: usize,
}

impl Site {
    pub fn value(self) -> Option<Value> {
        if let Site::Instr(function, instr) = self { Some((function, instr)) } else { None }
    }
}

impl From<Value> for Site {
    fn from((function, instr): Value) -> Self {
        Site::Instr(function, instr)
    }
}

impl Shader {
    /// For a function that some site or value is in.
    pub fn body(&self, function: FunctionId) -> &Body {
        self[function].body.as_ref().expect("only a function with a body has instructions")
    }

    pub fn instr(&self, (function, instr): Value) -> &Instr {
        &self.body(function)[instr]
    }

    pub fn value_name(&self, (function, instr): Value) -> String {
        self.body(function).value_name(instr)
    }

    /// Every instruction, in order.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.bodies().flat_map(|(function, body)| {
            let ids = (0..body.instrs.len()).map(InstrId::new);
            ids.filter(|&id| body[id].op != Op::Missing).map(move |id| (function, id))
        })
    }

    /// The values that have this name, `%5`: one at most in each function of a sound shader.
    pub fn values_named(&self, name: &str) -> Vec<Value> {
        let number =
            name.strip_prefix('%').or(name.strip_prefix("ssa_")).unwrap_or(name).parse().ok();
        let in_body = |(function, body): (FunctionId, &Body)| {
            let is_it = |instr: &Instr| instr.def.is_some_and(|def| Some(def.number) == number);
            Some((function, InstrId::new(body.instrs.iter().position(is_it)?)))
        };
        self.bodies().filter_map(in_body).collect()
    }

    /// What an instruction or an `if` reads.
    pub fn operands(&self, site: Site) -> Vec<Value> {
        match site {
            Site::Instr(function, instr) => {
                let body = self.body(function);
                body.srcs(&body[instr]).iter().map(|src| (function, src.value)).collect()
            }
            Site::If(function, block) => {
                let own = self.body(function).conditions().find(|&(_, after)| after == block);
                Vec::from_iter(own.map(|(condition, _)| (function, condition)))
            }
            _ => Vec::new(),
        }
    }

    /// In the order in which they are printed.
    pub fn uses(&self, (function, value): Value) -> Vec<Use> {
        let body = self.body(function);
        let mut uses = Vec::new();
        for (position, instr) in body.instrs.iter().enumerate() {
            let site = Site::Instr(function, InstrId::new(position));
            let own = body.srcs(instr).iter().enumerate().filter(|(_, src)| src.value == value);
            uses.extend(own.map(|(operand, _)| (2 * position + 1, Use { site, operand })));
        }
        for (_, after) in body.conditions().filter(|&(condition, _)| condition == value) {
            let position = 2 * body[after].instrs.end as usize;
            uses.push((position, Use { site: Site::If(function, after), operand: 0 }));
        }
        uses.sort_by_key(|&(position, _)| position);
        uses.into_iter().map(|(_, each)| each).collect()
    }

    /// What a user asks of an operand: `2 x float32`, or `any` if NIR leaves it open.
    pub fn expected(&self, tables: &Tables, Use { site, operand }: Use) -> String {
        let Site::Instr(function, id) = site else { return "1 x bool".into() };
        let body = self.body(function);
        let instr = &body[id];
        let count = |count: u8| format!("{count} component{}", if count == 1 { "" } else { "s" });
        let expected = match &instr.op {
            Op::Alu { opcode, .. } => tables.alu.get(usize::from(*opcode)).and_then(|info| {
                let ty = info.inputs.get(operand)?.ty;
                // Operands of no fixed size all have that of the first.
                let mut free = info
                    .inputs
                    .iter()
                    .zip(body.srcs(instr))
                    .filter(|(input, _)| input.ty.bits == 0);
                let leader = free.next().and_then(|(_, src)| body.shape(src.value));
                let bits =
                    if ty.bits == 0 { leader.map_or(0, |shape| shape.bits) } else { ty.bits };
                Some(format!("{} x {}", info.channels(operand, instr), AluType { bits, ..ty }))
            }),
            Op::Intrinsic { opcode, components } => {
                let info = tables.intrinsics.get(usize::from(*opcode));
                match info.and_then(|info| info.src_components.get(operand)) {
                    Some(0) => Some(count(*components)),
                    Some(&fixed @ 1..) => Some(count(fixed as u8)),
                    _ => None,
                }
            }
            Op::Call { callee: Some(callee), .. } => {
                self[*callee].params.get(operand).map(|param| param.shape.to_string())
            }
            Op::Tex(tex) => match body.srcs(instr).get(operand).map(|src| src.role) {
                Some(Role::Tex(kind)) => {
                    match tables.enumeration(Tables::TEX_SRCS).name(kind.into()) {
                        Some("coord") => Some(format!("coord, {}", count(tex.coord_components))),
                        name => name.map(Into::into),
                    }
                }
                _ => None,
            },
            Op::Phi => body.shape(id).map(|shape| shape.to_string()),
            Op::Deref(_) if operand == 0 => Some("a pointer".into()),
            Op::Deref(_) => body.shape(id).map(|shape| format!("1 x int{}", shape.bits)),
            Op::Jump(_) => Some("1 x bool".into()),
            _ => None,
        };
        expected.unwrap_or_else(|| "any".into())
    }
}

impl Body {
    /// The block that a site of this body is in, or that an `if` follows.
    pub fn block_at(&self, site: Site) -> Option<BlockId> {
        match site {
            Site::Block(_, block) | Site::If(_, block) => Some(block),
            Site::Instr(_, instr) => self.block_of(instr),
            _ => None,
        }
    }

    /// Each `if`'s condition, and the block that it follows.
    pub fn conditions(&self) -> impl Iterator<Item = (InstrId, BlockId)> {
        self.flow.iter().filter_map(|flow| match *flow {
            Flow::If { condition, after } => Some((condition, after)),
            _ => None,
        })
    }
}

//! A function's body as a stream of variable-length numbers.
//!
//! Instructions and blocks refer to each other by differences of identity, not by position. Code
//! that a pass left alone is then the same bytes as before, and compresses to almost nothing.

use nirscope_nir::{
    AluFlags, AluType, Block, BlockId, Body, Def, Deref, DerefKind, Flow, FunctionId,
};
use nirscope_nir::{
    Identity, Instr, InstrId, Jump, Metadata, Op, Role, Shape, Span, Src, Tex, TypeId, VarId,
};
use rustc_hash::FxHashMap;

use crate::{Error, Result};

pub fn encode(body: &Body) -> Vec<u8> {
    let mut out = Encoder(Vec::with_capacity(64 + 16 * body.instrs.len()));
    out.flags(&[body.structured, body.metadata.dominance, body.metadata.not_properly_reset]);

    out.put(body.instrs.len() as u64);
    let mut previous = Identity(0);
    for instr in &body.instrs {
        out.difference(instr.identity.0, previous.0);
        out.instr(body, instr);
        previous = instr.identity;
    }
    // Numbers stand apart because Mesa changes them all at once, without changing any code.
    let mut previous = 0;
    for def in body.instrs.iter().filter_map(|instr| instr.def) {
        out.difference(def.number, previous);
        previous = def.number;
    }

    out.put(body.blocks.len() as u64);
    for (id, block) in body.block_ids().zip(&body.blocks) {
        out.put(block.instrs.len() as u64);
        for edge in [block.successors[0], block.successors[1], block.stored_dominator] {
            out.put(edge.map_or(0, |to| zigzag(to.0, id.0) + 1));
        }
        out.put(block.predecessors.len() as u64);
        block.predecessors.iter().for_each(|from| out.difference(from.0, id.0));
    }

    out.put(body.flow.len() as u64);
    let mut latest = 0;
    for flow in &body.flow {
        match *flow {
            Flow::Block(block) => {
                out.put(0u8);
                out.difference(block.0, std::mem::replace(&mut latest, block.0));
            }
            Flow::If { condition, after } => {
                out.put(1u8);
                out.difference(after.0, latest);
                out.difference(condition.0, body[after].instrs.end);
            }
            Flow::Else => out.put(2u8),
            Flow::EndIf => out.put(3u8),
            Flow::Loop => out.put(4u8),
            Flow::Continue => out.put(5u8),
            Flow::EndLoop => out.put(6u8),
        }
    }
    out.0
}

/// The indices in the result are still to be checked.
pub fn decode(code: &[u8]) -> Result<Body> {
    Decoder(code)
        .body()
        .ok_or_else(|| Error::Malformed("a function's code is cut short or garbled".into()))
}

fn zigzag(value: u32, base: u32) -> u64 {
    let difference = value.wrapping_sub(base) as i32;
    ((difference << 1) ^ (difference >> 31)) as u32 as u64
}

fn unzigzag(stored: u32, base: u32) -> u32 {
    base.wrapping_add((stored >> 1) ^ (stored & 1).wrapping_neg())
}

struct Encoder(Vec<u8>);

impl Encoder {
    #[inline(always)]
    fn put(&mut self, value: impl Into<u64>) {
        let mut value = value.into();
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn put_all(&mut self, values: &[u32]) {
        values.iter().for_each(|&value| self.put(value));
    }

    fn difference(&mut self, value: u32, base: u32) {
        self.put(zigzag(value, base));
    }

    fn flags(&mut self, flags: &[bool]) {
        self.put(flags.iter().rev().fold(0u64, |bits, &flag| bits << 1 | u64::from(flag)));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.put(bytes.len() as u64);
        self.0.extend(bytes);
    }

    fn instr(&mut self, body: &Body, instr: &Instr) {
        self.op(&instr.op);
        self.put(instr.def.map_or(0, |def| {
            (u32::from(def.shape.components) << 8 | u32::from(def.shape.bits)) + 1
        }));
        self.put(instr.srcs.len() as u64);
        for src in body.srcs(instr) {
            self.difference(body[src.value].identity.0, instr.identity.0);
            match src.role {
                Role::Plain => self.put(0u8),
                Role::Phi(from) => self.put_all(&[1, from.map_or(0, |from| from.0 + 1)]),
                Role::Tex(kind) => self.put_all(&[2, kind.into()]),
                Role::Swizzle(swizzle) => {
                    let used = 16 - u128::from_le_bytes(swizzle).leading_zeros() as usize / 8;
                    self.put(3 + used as u8);
                    swizzle[..used].iter().for_each(|&channel| self.0.push(channel));
                }
            }
        }
        self.put(instr.immediates.len() as u64);
        body.immediates(instr).iter().for_each(|&value| self.put(value));
    }

    fn op(&mut self, op: &Op) {
        let block = |id: Option<BlockId>| id.map_or(0, |id| id.0 + 1);
        match op {
            Op::Alu { opcode, flags } => {
                self.put_all(&[0, (*opcode).into(), flags.float_controls.into()]);
                self.flags(&[flags.exact, flags.no_signed_wrap, flags.no_unsigned_wrap]);
            }
            Op::Deref(deref) => {
                self.put_all(&[1, deref.modes, deref.ty.map_or(0, |ty| ty.0 + 1)]);
                match deref.kind {
                    DerefKind::Var(variable) => self.put_all(&[0, variable.0]),
                    DerefKind::Array => self.put(1u8),
                    DerefKind::ArrayWildcard => self.put(2u8),
                    DerefKind::PtrAsArray => self.put(3u8),
                    DerefKind::Struct(member) => self.put_all(&[4, member]),
                    DerefKind::Cast { ptr_stride, align_mul, align_offset } => {
                        self.put_all(&[5, ptr_stride, align_mul, align_offset]);
                    }
                }
            }
            Op::Call { callee, indirect } => {
                self.put_all(&[2, callee.map_or(0, |callee| callee.0 + 1), (*indirect).into()]);
            }
            Op::Tex(tex) => self.tex(tex),
            Op::Intrinsic { opcode, components } => {
                self.put_all(&[4, (*opcode).into(), (*components).into()])
            }
            Op::Const => self.put(5u8),
            Op::Jump(Jump::Return) => self.put(6u8),
            Op::Jump(Jump::Halt) => self.put(7u8),
            Op::Jump(Jump::Break) => self.put(8u8),
            Op::Jump(Jump::Continue) => self.put(9u8),
            Op::Jump(Jump::Goto(target)) => self.put_all(&[10, block(*target)]),
            Op::Jump(Jump::GotoIf(then, otherwise)) => {
                self.put_all(&[11, block(*then), block(*otherwise)])
            }
            Op::Undef => self.put(12u8),
            Op::Phi => self.put(13u8),
            Op::Other(name) => {
                self.put(14u8);
                self.bytes(name.as_bytes());
            }
            Op::Missing => self.put(15u8),
            Op::Jump(Jump::Abort) => self.put(16u8),
        }
    }

    fn tex(&mut self, tex: &Tex) {
        self.put(3u8);
        self.flags(&[
            tex.is_array,
            tex.is_shadow,
            tex.is_new_style_shadow,
            tex.is_sparse,
            tex.array_is_lowered_cube,
            tex.texture_non_uniform,
            tex.sampler_non_uniform,
        ]);
        for small in
            [tex.opcode, tex.dim, tex.dest_type.raw(), tex.coord_components, tex.gather_component]
        {
            self.put(small);
        }
        self.put(u64::from_le_bytes(tex.gather_offsets.map(|offset| offset as u8)));
        self.put_all(&[tex.texture_index, tex.sampler_index]);
    }
}

struct Decoder<'a>(&'a [u8]);

impl Decoder<'_> {
    #[inline(always)]
    fn get<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut byte, mut shift) = (*self.0.split_off_first()?, 0);
        let mut value = u64::from(byte & 0x7f);
        while byte >= 0x80 {
            (byte, shift) = (*self.0.split_off_first()?, shift + 7);
            value |= u64::from(byte & 0x7f).checked_shl(shift)?;
        }
        value.try_into().ok()
    }

    /// Every element takes at least a byte, which bounds what a count can make us allocate.
    #[inline(always)]
    fn count(&mut self) -> Option<usize> {
        self.get().filter(|&count| count <= self.0.len())
    }

    #[inline(always)]
    fn difference(&mut self, base: u32) -> Option<u32> {
        Some(unzigzag(self.get()?, base))
    }

    #[inline(always)]
    fn optional(&mut self) -> Option<Option<u32>> {
        Some(self.get::<u32>()?.checked_sub(1))
    }

    fn flags<const N: usize>(&mut self) -> Option<[bool; N]> {
        let bits: u64 = self.get()?;
        Some(std::array::from_fn(|bit| bits >> bit & 1 != 0))
    }

    fn body(&mut self) -> Option<Body> {
        let [structured, dominance, not_properly_reset] = self.flags()?;
        let mut body = Body {
            structured,
            metadata: Metadata { dominance, not_properly_reset },
            ..Body::default()
        };

        let count = self.count()?;
        body.instrs.reserve(count);
        body.srcs.reserve(2 * count);
        let mut positions = FxHashMap::with_capacity_and_hasher(count, Default::default());
        let mut identity = 0;
        for position in 0..count {
            identity = self.difference(identity)?;
            positions.insert(identity, InstrId::new(position));
            self.instr(&mut body, Identity(identity))?;
        }
        for src in &mut body.srcs {
            src.value = *positions.get(&src.value.0)?;
        }
        let mut number = 0;
        for def in body.instrs.iter_mut().filter_map(|instr| instr.def.as_mut()) {
            number = self.difference(number)?;
            def.number = number;
        }

        let mut start = 0u32;
        for id in 0..self.count()? as u32 {
            let end = start.checked_add(self.get()?)?;
            let mut edge = || Some(self.optional()?.map(|stored| BlockId(unzigzag(stored, id))));
            let (successors, stored_dominator) = ([edge()?, edge()?], edge()?);
            let predecessors = (0..self.count()?)
                .map(|_| self.difference(id).map(BlockId))
                .collect::<Option<_>>()?;
            body.blocks.push(Block {
                instrs: Span { start, end },
                successors,
                predecessors,
                stored_dominator,
            });
            start = end;
        }

        let mut latest = 0;
        for _ in 0..self.count()? {
            body.flow.push(match self.get::<u8>()? {
                0 => {
                    latest = self.difference(latest)?;
                    Flow::Block(BlockId(latest))
                }
                1 => {
                    let after = BlockId(self.difference(latest)?);
                    let condition =
                        InstrId(self.difference(body.blocks.get(after.index())?.instrs.end)?);
                    Flow::If { condition, after }
                }
                2 => Flow::Else,
                3 => Flow::EndIf,
                4 => Flow::Loop,
                5 => Flow::Continue,
                6 => Flow::EndLoop,
                _ => return None,
            });
        }
        Some(body)
    }

    /// Leaves an identity in each operand, for the caller to turn into a position.
    #[inline(always)]
    fn instr(&mut self, body: &mut Body, identity: Identity) -> Option<()> {
        let op = self.op()?;
        let shape = |packed: u32| Shape { components: (packed >> 8) as u8, bits: packed as u8 };
        let def = self.optional()?.map(|packed| Def { number: 0, shape: shape(packed) });

        let (first_src, first_immediate) = (body.srcs.len(), body.immediates.len());
        for _ in 0..self.count()? {
            let value = InstrId(self.difference(identity.0)?);
            let role = match self.get::<usize>()? {
                0 => Role::Plain,
                1 => Role::Phi(self.optional()?.map(BlockId)),
                2 => Role::Tex(self.get()?),
                tag => {
                    let mut swizzle = [0; 16];
                    for channel in swizzle.get_mut(..tag - 3)? {
                        *channel = *self.0.split_off_first()?;
                    }
                    Role::Swizzle(swizzle)
                }
            };
            body.srcs.push(Src { value, role });
        }
        for _ in 0..self.count()? {
            body.immediates.push(self.get()?);
        }
        let srcs = Span::new(first_src, body.srcs.len());
        let immediates = Span::new(first_immediate, body.immediates.len());
        body.instrs.push(Instr { identity, def, op, srcs, immediates });
        Some(())
    }

    #[inline(always)]
    fn op(&mut self) -> Option<Op> {
        Some(match self.get::<u8>()? {
            0 => {
                let (opcode, float_controls) = (self.get()?, self.get()?);
                let [exact, no_signed_wrap, no_unsigned_wrap] = self.flags()?;
                Op::Alu {
                    opcode,
                    flags: AluFlags { exact, no_signed_wrap, no_unsigned_wrap, float_controls },
                }
            }
            1 => Op::Deref(Deref {
                modes: self.get()?,
                ty: self.optional()?.map(TypeId),
                kind: self.deref_kind()?,
            }),
            2 => Op::Call {
                callee: self.optional()?.map(FunctionId),
                indirect: self.get::<u8>()? != 0,
            },
            3 => Op::Tex(Box::new(self.tex()?)),
            4 => Op::Intrinsic { opcode: self.get()?, components: self.get()? },
            5 => Op::Const,
            6 => Op::Jump(Jump::Return),
            7 => Op::Jump(Jump::Halt),
            8 => Op::Jump(Jump::Break),
            9 => Op::Jump(Jump::Continue),
            10 => Op::Jump(Jump::Goto(self.optional()?.map(BlockId))),
            11 => {
                Op::Jump(Jump::GotoIf(self.optional()?.map(BlockId), self.optional()?.map(BlockId)))
            }
            12 => Op::Undef,
            13 => Op::Phi,
            14 => {
                let length = self.count()?;
                Op::Other(str::from_utf8(self.0.split_off(..length)?).ok()?.into())
            }
            15 => Op::Missing,
            16 => Op::Jump(Jump::Abort),
            _ => return None,
        })
    }

    fn deref_kind(&mut self) -> Option<DerefKind> {
        Some(match self.get::<u8>()? {
            0 => DerefKind::Var(VarId(self.get()?)),
            1 => DerefKind::Array,
            2 => DerefKind::ArrayWildcard,
            3 => DerefKind::PtrAsArray,
            4 => DerefKind::Struct(self.get()?),
            5 => DerefKind::Cast {
                ptr_stride: self.get()?,
                align_mul: self.get()?,
                align_offset: self.get()?,
            },
            _ => return None,
        })
    }

    fn tex(&mut self) -> Option<Tex> {
        let flags: [bool; 7] = self.flags()?;
        Some(Tex {
            is_array: flags[0],
            is_shadow: flags[1],
            is_new_style_shadow: flags[2],
            is_sparse: flags[3],
            array_is_lowered_cube: flags[4],
            texture_non_uniform: flags[5],
            sampler_non_uniform: flags[6],
            opcode: self.get()?,
            dim: self.get()?,
            dest_type: AluType::from_raw(self.get()?),
            coord_components: self.get()?,
            gather_component: self.get()?,
            gather_offsets: self.get::<u64>()?.to_le_bytes().map(|offset| offset as i8),
            texture_index: self.get()?,
            sampler_index: self.get()?,
        })
    }
}

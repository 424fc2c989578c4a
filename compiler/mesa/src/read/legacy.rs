//! What NIR had before Mesa 23.2: registers as operands and results, and modifiers on ALU
//! instructions.

use nirscope_nir::print::{channel_name, op_name};
use nirscope_nir::{Def, Instr, InstrId, Op, Role, Shape};

use super::body::BodyWalk;
use super::{Result, Walk};
use crate::Memory;
use crate::field::Field;

impl<M: Memory> Walk<'_, M> {
    /// Whether what stands where a def would is a `nir_dest` that names a register.
    #[inline(always)]
    pub(super) fn writes_register(&self, op: Option<&Op>, at: u64) -> Result<bool> {
        let is_ssa = self.layout.dest.is_ssa;
        Ok(is_ssa.exists()
            && at != 0
            && !matches!(op, Some(Op::Const | Op::Undef))
            && !is_ssa.flag(self.memory, at)?)
    }

    /// Finishes an instruction whose operands begin at `first`. Returns the address
    /// of its def or zero, and its result. What the model cannot hold is spelled out in the
    /// name of an operation with no rules.
    #[cold]
    pub(super) fn finish_legacy(
        &self,
        walk: &mut BodyWalk,
        at: u64,
        first: usize,
        def_at: u64,
    ) -> Result<(u64, Option<Def>)> {
        let id = InstrId::new(walk.instrs.len());
        let (layout, memory) = (self.layout, self.memory);
        let mut remarks = Vec::new();
        let mut indices = Vec::new();
        let mut array = |what: String, [register, index, base]: [Field; 3], place| -> Result<()> {
            if layout.register.length.flag(memory, register.get(memory, place)?)? {
                let index = Some(index.get(memory, place)?).filter(|&index| index != 0);
                indices.extend(index);
                let added = index.map_or_default(|_| format!(" + index {}", indices.len()));
                remarks.push(format!("{what} at {}{added}", base.get(memory, place)?));
            }
            Ok(())
        };
        let src = &layout.src;
        for (position, operand) in walk.operands[first..].iter().enumerate() {
            if operand.is_register {
                let fields = [src.register, src.index, src.base];
                array(format!("operand {position}"), fields, operand.address)?;
            }
        }
        let mut register = None;
        if self.writes_register(Some(&walk.body[id].op), def_at)? {
            let dest = &layout.dest;
            array("result".into(), [dest.register, dest.index, dest.base], def_at)?;
            register = Some(self.register(dest.register.get(memory, def_at)?)?);
        }

        if let Op::Alu { .. } = walk.body[id].op {
            let modifiers = [(layout.alu_src.negate, "negated"), (layout.alu_src.abs, "absolute")];
            for (position, operand) in walk.operands[first..].iter().enumerate() {
                for (field, name) in modifiers {
                    if field.flag(memory, layout.alu_src.src.container(operand.address))? {
                        remarks.push(format!("operand {position} {name}"));
                    }
                }
            }
            remarks.extend(layout.alu.saturate.flag(memory, at)?.then(|| "saturated".into()));
            let mask = layout.alu.write_mask.get(memory, at)?;
            if let Some(count) = register.map(|register| register.shape.components.min(16))
                && mask != (1 << count) - 1
            {
                let written = (0..count).filter(|channel| mask >> channel & 1 != 0);
                let names = String::from_iter(written.map(|channel| channel_name(channel, count)));
                remarks.push(format!("only .{names}"));
            }
        }

        indices.into_iter().try_for_each(|index| self.src(walk, at, index, Role::Plain))?;
        if !remarks.is_empty() {
            let name = op_name(&self.nir.tables, &walk.body[id].op);
            walk.body[id].op = Op::Other(format!("{name}({})", remarks.join(", ")).into());
        }
        Ok(if register.is_some() { (0, register) } else { (def_at, self.def(def_at)?) })
    }

    /// The value that all reads of a register stand for, which is in no block.
    #[cold]
    pub(super) fn declared_register(&mut self, walk: &mut BodyWalk, at: u64) -> InstrId {
        *walk.registers.entry(at).or_insert_with(|| {
            walk.instrs.push((0, 0));
            walk.body.instrs.push(Instr {
                identity: self.reader.identities.of_register(at),
                def: self.register(at).ok(),
                op: Op::Other("decl_reg".into()),
                ..Instr::MISSING
            });
            InstrId::new(walk.instrs.len() - 1)
        })
    }

    fn register(&self, at: u64) -> Result<Def> {
        let (fields, memory) = (&self.layout.register, self.memory);
        Ok(Def {
            number: fields.index.get(memory, at)? as u32 | Def::REGISTER,
            shape: Shape {
                components: fields.components.get(memory, at)? as u8,
                bits: fields.bits.get(memory, at)? as u8,
            },
        })
    }
}

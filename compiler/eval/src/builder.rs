//! Appends operations to a program.

use nirscope_nir::Value;
use rustc_hash::FxHashMap;

use crate::alu::{self, Alu, Fold, Sizes};
use crate::float_mode::FloatModes;
use crate::image::ImageOp;
use crate::number::mask;
use crate::objects::Objects;
use crate::program::{
    Access, BasicBlock, Kind, Operation, Preset, Program, ProgramInfo, Slot, Slots, Storage,
    Terminator,
};
use crate::{Error, Result};

#[derive(Default)]
pub struct Builder {
    /// Their exits name labels, until those are all placed.
    blocks: Vec<BasicBlock>,
    labels: Vec<usize>,
    slots: Slot,
    presets: Vec<(Slot, Preset)>,
    pub info: ProgramInfo,
    pub size: usize,
    tracks_bounds: bool,
    /// This and the next two fields are those of the instruction that is being lowered.
    pub site: Value,
    pub modes: FloatModes,
    pub storage: Storage,
    operations: Vec<Operation>,
    known: FxHashMap<Preset, Slot>,
    constants: FxHashMap<Slot, u64>,
}

impl Builder {
    pub fn new(tracks_bounds: bool) -> Self {
        Self { tracks_bounds, ..Self::default() }
    }

    pub fn finish(mut self, objects: Objects) -> Program {
        for block in &mut self.blocks {
            let targets = match &mut block.terminator {
                Terminator::Jump(target) => std::slice::from_mut(target),
                Terminator::Branch { targets, .. } => targets,
                Terminator::Barrier { .. } | Terminator::Halt => &mut [],
            };
            targets.iter_mut().for_each(|target| *target = self.labels[*target]);
        }
        let textures = objects
            .descriptors
            .values()
            .filter_map(|descriptor| descriptor.texture.as_ref()?.as_ref().ok());
        self.info.has_small_accesses |= { textures }.any(|texture| texture.format.size < 4);
        self.info.cooperates |= objects.shared_size > 0;
        let mut program = Program {
            blocks: self.blocks,
            slots: self.slots as usize,
            presets: self.presets,
            objects,
            info: self.info,
        };
        program.reuse_slots();
        program
    }

    pub fn fresh(&mut self, count: usize) -> Slots {
        self.slots += count as Slot;
        (self.slots - count as Slot..self.slots).collect()
    }

    pub fn preset(&mut self, preset: Preset) -> Slot {
        if let Some(&slot) =
            self.known.get(&preset).filter(|_| !matches!(preset, Preset::Register(_)))
        {
            return slot;
        }
        let slot = self.fresh(1)[0];
        self.presets.push((slot, preset));
        self.known.insert(preset, slot);
        if let Preset::Constant(value) = preset {
            self.constants.insert(slot, value);
        }
        slot
    }

    pub fn constant(&mut self, value: u64) -> Slot {
        self.preset(Preset::Constant(value))
    }

    pub fn registers(&mut self, count: u8, bits: u8) -> Slots {
        (0..count).map(|_| self.preset(Preset::Register(mask(bits)))).collect()
    }

    pub fn emit(&mut self, kind: Kind, ins: &[Slot], outputs: usize) -> Slots {
        let outs = self.fresh(outputs);
        self.push(kind, ins.into(), outs.clone());
        outs
    }

    pub fn assign(&mut self, to: Slot, from: Slot) {
        self.push(Kind::Copy, [from][..].into(), [to][..].into());
    }

    /// The values that some registers hold now.
    pub fn copies(&mut self, from: &[Slot]) -> Slots {
        from.iter().map(|&from| self.emit(Kind::Copy, &[from], 1)[0]).collect()
    }

    pub fn apply(&mut self, alu: Alu, ins: &[Slot]) -> Result<Slot> {
        if ins.len() != alu.arity {
            return Err(Error::Invalid);
        }
        self.note(&alu);
        // Most addresses are constant, and should cost nothing.
        let constants: Option<Vec<u64>> =
            ins.iter().map(|slot| self.constants.get(slot).copied()).collect();
        Ok(
            match constants
                .filter(|_| alu.unspecified.is_none() && !(alu.is_float && alu.tracks_bounds))
            {
                Some(constants) => self.constant(alu.of(&constants)),
                None => self.emit(Kind::Alu(alu), ins, 1)[0],
            },
        )
    }

    /// One of NIR's scalar operations.
    pub fn scalar(&mut self, name: &str, bits: u8, out: u8, ins: &[Slot]) -> Result<Slot> {
        self.operation(name, bits, out).and_then(|alu| self.apply(alu, ins))
    }

    pub fn fold(&mut self, name: &str, bits: u8) -> Result<Fold> {
        let alu = self.operation(name, bits, bits)?;
        self.note(&alu);
        if alu.arity == 2 {
            Ok(Fold { name: name.into(), alu: alu.into() })
        } else {
            Err(Error::Invalid)
        }
    }

    pub fn compute<const N: usize>(
        &mut self,
        bits: u8,
        ins: [Slot; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Slot> {
        self.apply(self.sizes(bits, bits).op(f), &ins)
    }

    pub fn sizes(&self, bits: u8, out: u8) -> Sizes {
        Sizes { bits, out, modes: self.modes, tracks_bounds: self.tracks_bounds }
    }

    /// Returns the first of so many new ones.
    pub fn labels(&mut self, count: usize) -> usize {
        self.labels.resize(self.labels.len() + count, 0);
        self.labels.len() - count
    }

    /// Names the block that is being built.
    pub fn place(&mut self, label: usize) {
        self.labels[label] = self.blocks.len();
    }

    pub fn end(&mut self, terminator: Terminator) {
        self.size += 1;
        let cost = self.operations.iter().map(|operation| operation.kind.cost()).sum();
        self.blocks.push(BasicBlock {
            operations: std::mem::take(&mut self.operations),
            terminator,
            cost,
        });
    }

    pub fn barrier(&mut self) {
        self.info.cooperates = true;
        self.end(Terminator::Barrier { orders_memory: true });
    }

    pub fn rendezvous(&mut self) {
        self.end(Terminator::Barrier { orders_memory: false });
    }

    fn operation(&self, name: &str, bits: u8, out: u8) -> Result<Alu> {
        alu::scalar(name, self.sizes(bits, out)).ok_or_else(|| Error::Unsupported(name.into()))
    }

    fn note(&mut self, alu: &Alu) {
        self.info.uses_floats |= alu.is_float;
        self.info.is_inexact |= alu.is_inexact;
        self.info.has_low_precision |=
            alu.is_float && alu.operand_bits == 16 && alu.result_bits == 16;
    }

    fn push(&mut self, kind: Kind, ins: Slots, outs: Slots) {
        self.size += 1;
        self.info.has_low_precision |= matches!(kind, Kind::Image(ImageOp::Sample(_)));
        self.info.has_small_accesses |= matches!(
            &kind,
            Kind::Load(Access { bits: 8 | 16, .. })
                | Kind::Store(Access { bits: 8 | 16, .. })
                | Kind::Transfer(_)
        );
        self.operations.push(Operation { kind, ins, outs, site: self.site, storage: self.storage });
    }
}

//! Two snapshots of a shader: which instruction is which, what changed, and what replaced what.

mod diff;
mod matching;
mod succession;

pub use diff::{Change, Edit};
pub use matching::Matching;
pub use succession::{Kin, Succession};

use std::hash::{BuildHasher, Hash, Hasher};
use std::mem::discriminant;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use rustc_hash::{FxBuildHasher, FxHasher};

use crate::{DerefKind, Op, Role, Shader, Tables, Value};

impl Shader {
    /// Equal for the same IR, even as read by two readers or in two processes.
    pub fn likeness(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for (function, body) in self.bodies() {
            body.flow.hash(&mut hasher);
            for (position, instr) in body.attached().iter().enumerate() {
                essence(self, (function, crate::InstrId::new(position))).hash(&mut hasher);
                body.srcs(instr).iter().for_each(|src| src.value.hash(&mut hasher));
            }
        }
        hasher.finish()
    }

    /// The same, for drivers that number their opcodes, modes and indices differently. It is blind
    /// to what it cannot name.
    pub fn portable_likeness(&self, tables: &Tables) -> u64 {
        let mut hasher = FxHasher::default();
        for (function, body) in self.bodies() {
            body.flow.hash(&mut hasher);
            for (position, instr) in body.attached().iter().enumerate() {
                let id = crate::InstrId::new(position);
                match &instr.op {
                    Op::Alu { opcode, flags } => (
                        tables.alu.get(usize::from(*opcode)).map(|info| &info.name),
                        flags.no_signed_wrap,
                        flags.no_unsigned_wrap,
                    )
                        .hash(&mut hasher),
                    Op::Intrinsic { opcode, .. } => {
                        let info = tables.intrinsics.get(usize::from(*opcode));
                        let indices = [
                            "base",
                            "component",
                            "write_mask",
                            "binding",
                            "desc_set",
                            "align_mul",
                            "align_offset",
                        ]
                        .map(|name| info?.index(name, body.immediates(instr)));
                        (info.map(|info| &info.name), indices).hash(&mut hasher)
                    }
                    Op::Tex(tex) => (
                        tables.enumeration("nir_texop").name(tex.opcode.into()),
                        tex.texture_index,
                        tex.sampler_index,
                    )
                        .hash(&mut hasher),
                    Op::Deref(deref) => {
                        (discriminant(&deref.kind), self.type_name(deref.ty)).hash(&mut hasher)
                    }
                    _ => essence(self, (function, id)).hash(&mut hasher),
                }
                body.shape(id).hash(&mut hasher);
                for src in body.srcs(instr) {
                    (src.value, Some(src.role).filter(|role| matches!(role, Role::Swizzle(_))))
                        .hash(&mut hasher);
                }
            }
        }
        hasher.finish()
    }
}

/// All of an instruction but which values it reads, with no number that a pass could shift.
fn essence(shader: &Shader, (function, id): Value) -> u64 {
    let body = shader.body(function);
    let (instr, mut hasher) = (&body[id], FxHasher::default());
    match &instr.op {
        Op::Deref(deref) => {
            (deref.modes, shader.type_name(deref.ty)).hash(&mut hasher);
            match deref.kind {
                DerefKind::Var(variable) => shader[variable].name.hash(&mut hasher),
                kind => kind.hash(&mut hasher),
            }
        }
        Op::Call { callee, .. } => callee.map(|callee| &shader[callee].name).hash(&mut hasher),
        Op::Jump(jump) => discriminant(jump).hash(&mut hasher),
        op => op.hash(&mut hasher),
    }
    (discriminant(&instr.op), body.shape(id), body.immediates(instr)).hash(&mut hasher);
    for src in body.srcs(instr) {
        if let Role::Phi(_) = src.role { Role::Plain } else { src.role }.hash(&mut hasher);
    }
    hasher.finish()
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// A stretch of each of two sequences.
struct Stretch {
    old: Range<usize>,
    new: Range<usize>,
    is_same: bool,
}

/// Cuts both sequences into stretches that are by turns the same and different.
fn align(old: &[u64], new: &[u64]) -> Vec<Stretch> {
    let mut input = InternedInput::default();
    input.reserve(old.len() as u32, new.len() as u32);
    input.update_before(old.iter().copied());
    input.update_after(new.iter().copied());
    // Histogram takes quadratic time over changes that are evenly spread, as a pass's are.
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_no_heuristic(&input);
    let (mut stretches, mut at) = (Vec::new(), (0, 0));
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    for hunk in diff.hunks() {
        let (old, new) = (widen(hunk.before), widen(hunk.after));
        stretches.push(Stretch { old: at.0..old.start, new: at.1..new.start, is_same: true });
        at = (old.end, new.end);
        stretches.push(Stretch { old, new, is_same: false });
    }
    stretches.push(Stretch { old: at.0..old.len(), new: at.1..new.len(), is_same: true });
    stretches
}

/// Something for each instruction of a shader.
struct PerValue<T>(Vec<Vec<T>>);

impl<T: Clone + Default> PerValue<T> {
    fn new(shader: &Shader) -> Self {
        let count =
            |function: &crate::Function| function.body.as_ref().map_or(0, |body| body.instrs.len());
        Self(shader.functions.iter().map(|function| vec![T::default(); count(function)]).collect())
    }
}

impl<T> std::ops::Index<Value> for PerValue<T> {
    type Output = T;

    fn index(&self, (function, instr): Value) -> &T {
        &self.0[function.index()][instr.index()]
    }
}

impl<T> std::ops::IndexMut<Value> for PerValue<T> {
    fn index_mut(&mut self, (function, instr): Value) -> &mut T {
        &mut self.0[function.index()][instr.index()]
    }
}

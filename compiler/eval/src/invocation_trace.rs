//! All that one invocation computes in one snapshot.

use nirscope_format::{Scalar, ScalarKind};
use nirscope_nir::{BaseType, Op, Shader, Tables, TypeKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::number::signed;
use crate::{Environment, EvalOptions, Invocation, Outcome, Result};

pub struct InvocationTrace {
    pub invocation: Invocation,
    pub(crate) outcome: Outcome,
    /// Each instruction's observations, by their positions.
    pub(crate) runs: FxHashMap<Value, Vec<u32>>,
    /// Where each iteration starts. A new one does whenever an instruction runs for a second time.
    iterations: Vec<u32>,
    types: FxHashMap<Value, (BaseType, u8)>,
}

/// An instruction's value, as of some iteration.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ValueSample {
    /// Each component: a number, a place in memory, or `undefined`. There are none if the
    /// instruction has no result.
    pub components: Vec<String>,
    /// The same as bits, or `None` for one that is undefined.
    pub bits: Vec<Option<u64>>,
    /// Which of the instruction's runs it is, counted from one, and how many there are.
    pub run: usize,
    pub runs: usize,
    /// It ran in that very iteration. Otherwise this is its latest run before, or else its first.
    pub is_current: bool,
}

impl InvocationTrace {
    pub fn new(
        environment: &Environment,
        shader: &Shader,
        tables: &Tables,
        options: EvalOptions,
        invocation: Invocation,
    ) -> Result<Self> {
        let outcome = environment.run(shader, tables, options.watching(invocation))?;
        let mut runs = FxHashMap::<Value, Vec<u32>>::default();
        let mut iterations = vec![0];
        let mut seen = FxHashSet::default();
        for (observation, position) in outcome.observations.iter().zip(0..) {
            runs.entry(observation.value).or_default().push(position);
            if !seen.insert(observation.value) {
                iterations.push(position);
                seen = FxHashSet::from_iter([observation.value]);
            }
        }
        Ok(Self { invocation, outcome, runs, iterations, types: types(shader, tables) })
    }

    pub fn iterations(&self) -> usize {
        self.iterations.len()
    }

    /// Whether it went on for longer than is recorded.
    pub fn is_cut_short(&self) -> bool {
        self.outcome.is_cut_short
    }

    /// `None` if the instruction never ran.
    pub fn at(&self, value: Value, iteration: usize) -> Option<ValueSample> {
        let runs = self.runs.get(&value)?;
        let [start, end] = [iteration, iteration + 1]
            .map(|each| self.iterations.get(each).copied().unwrap_or(u32::MAX));
        let run = runs.partition_point(|&position| position < end).max(1);
        let bits = self.outcome.observations[runs[run - 1] as usize].components.to_vec();
        Some(ValueSample {
            components: self.show(value, &bits),
            bits,
            run,
            runs: runs.len(),
            is_current: (start..end).contains(&runs[run - 1]),
        })
    }

    pub(crate) fn iteration_of(&self, position: usize) -> usize {
        self.iterations.partition_point(|&start| start as usize <= position) - 1
    }

    pub(crate) fn float(&self, value: Value) -> Option<Scalar> {
        self.types
            .get(&value)
            .filter(|(base, _)| *base == BaseType::Float)
            .and_then(|&(_, bits)| Scalar::new(ScalarKind::Float, bits.into()))
    }

    pub(crate) fn show(&self, value: Value, components: &[Option<u64>]) -> Vec<String> {
        let (base, size) = self.types.get(&value).copied().unwrap_or_default();
        let show = |bits: u64| match (self.float(value), base, signed(bits, size)) {
            (Some(float), ..) => float.show(bits),
            (_, BaseType::Bool, _) => (bits != 0).to_string(),
            (_, BaseType::Int, small @ -0xffff..0) => small.to_string(),
            _ if bits >> 16 == 0 => bits.to_string(),
            _ => self
                .outcome
                .pointee(bits)
                .map_or_else(|| format!("{bits:#x}"), |place| format!("&{place}")),
        };
        components.iter().map(|component| component.map_or("undefined".into(), show)).collect()
    }
}

impl ValueSample {
    pub fn text(&self) -> String {
        join(&self.components)
    }
}

pub(crate) fn join(components: &[String]) -> String {
    if components.len() > 1 { format!("({})", components.join(", ")) } else { components.concat() }
}

/// NIR's values have no types, so each is taken for what made it, or else for what its users take
/// it for.
fn types(shader: &Shader, tables: &Tables) -> FxHashMap<Value, (BaseType, u8)> {
    let (mut known, mut passed_on) = (FxHashMap::default(), Vec::new());
    for value in shader.values() {
        let (instr, operands) = (shader.instr(value), shader.operands(value.into()));
        let pointee = || match shader.instr(*operands.first()?).op {
            Op::Deref(deref) => {
                if let TypeKind::Numeric { scalar, .. } = shader[deref.ty?].kind {
                    Some(scalar.base)
                } else {
                    None
                }
            }
            _ => None,
        };
        let made = match &instr.op {
            &Op::Alu { opcode, .. } => tables.alu.get(usize::from(opcode)).and_then(|info| {
                let is_move = info.name == "mov"
                    || info.name.starts_with("vec")
                    || info.name.ends_with("csel");
                for (&operand, input) in operands.iter().zip(&info.inputs) {
                    match input.ty.base {
                        BaseType::Uint if is_move => passed_on.push([operand, value]),
                        base => _ = known.entry(operand).or_insert(base),
                    }
                }
                (!is_move).then_some(info.output_type.base)
            }),
            Op::Tex(tex) => Some(tex.dest_type.base),
            Op::Intrinsic { .. } => pointee(),
            Op::Phi => {
                passed_on.extend(operands.iter().map(|&operand| [operand, value]));
                None
            }
            _ => None,
        };
        known.extend(made.map(|base| (value, base)));
    }
    for &[a, b] in passed_on.iter().chain(passed_on.iter().rev()) {
        if let Some(&base) = known.get(&a).or(known.get(&b)) {
            [a, b].into_iter().for_each(|value| _ = known.entry(value).or_insert(base));
        }
    }
    let typed = |value: Value| {
        let bits = shader.instr(value).def?.shape.bits;
        Some((
            value,
            (
                if bits == 1 {
                    BaseType::Bool
                } else {
                    known.get(&value).copied().unwrap_or(BaseType::Uint)
                },
                bits,
            ),
        ))
    };
    shader.values().filter_map(typed).collect()
}

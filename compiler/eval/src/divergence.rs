//! Where one invocation's values first part, between two snapshots whose results differ.

use nirscope_nir::compare::Matching;
use nirscope_nir::{Op, Role, Shader, Tables, Value};

use crate::invocation_trace::join;
use crate::outcome::Components;
use crate::{Environment, EvalOptions, Invocation, InvocationTrace};

/// How many others of a workgroup are tried, when an invocation has only read a wrong value from
/// one of them.
const MAX_COMPANIONS: usize = 16;
/// Of an instruction's runs, when a pass has changed how many there are.
const MAX_RUNS_SEARCHED: usize = 256;

/// Each pair has the earlier snapshot first.
pub struct Divergence {
    pub invocation: Invocation,
    /// The values that differ. Without those, the stores of the differing result; one of them may
    /// be missing.
    pub readings: [Option<Reading>; 2],
    /// The instruction that both snapshots have, and that reads those values.
    pub user: Option<[Value; 2]>,
    /// Counted from zero, in the later snapshot.
    pub iteration: usize,
}

pub struct Reading {
    pub value: Value,
    /// `None` for a store.
    pub text: Option<String>,
}

/// A def's value at one run of its instruction, and the components of it that a user reads.
#[derive(Clone, Default)]
struct Operand {
    value: Value,
    whole: Components,
    read: Components,
}

struct Side<'a> {
    shader: &'a Shader,
    life: InvocationTrace,
}

impl Divergence {
    /// `byte` is a resource and an offset at which the results differ.
    pub fn find(
        environment: &Environment,
        matching: &Matching,
        tables: &Tables,
        options: EvalOptions,
        byte: (usize, usize),
    ) -> Option<Self> {
        let shaders = [matching.old, matching.new];
        let writers =
            shaders.map(|shader| environment.writer(shader, tables, options, byte.0, byte.1));
        let invocation = writers[0].or(writers[1])?.0;
        let of = |invocation| {
            let [before, after] = shaders.map(|shader| {
                Some(Side {
                    shader,
                    life: InvocationTrace::new(environment, shader, tables, options, invocation)
                        .ok()?,
                })
            });
            first_difference(matching, tables, [&before?, &after?])
        };
        let is_load = |own: &Self| {
            own.user.is_none()
                && own.readings[1].as_ref().is_some_and(|reading| {
                    matches!(matching.new.instr(reading.value).op, Op::Intrinsic { .. })
                })
        };
        let found = match of(invocation) {
            Some(own) if is_load(&own) => environment
                .companions(invocation)
                .take(MAX_COMPANIONS)
                .filter_map(of)
                .find(|other| !is_load(other))
                .or(Some(own)),
            own => own,
        };
        let stores = writers.map(|writer| writer.map(|(_, value)| Reading { value, text: None }));
        found.or(Some(Self { invocation, readings: stores, user: None, iteration: 0 }))
    }
}

fn first_difference(
    matching: &Matching,
    tables: &Tables,
    [before, after]: [&Side; 2],
) -> Option<Divergence> {
    let differs = |old: &Operand, new: &Operand| {
        old.read.len() == new.read.len()
            && old
                .read
                .iter()
                .zip(&new.read)
                .any(|(&a, &b)| !before.is_like(old.value, a, after, b))
    };
    after.life.outcome.observations.iter().enumerate().find_map(|(position, observation)| {
        let new = observation.value;
        let old = matching
            .earlier(new)
            .filter(|_| !matches!(after.shader.instr(new).op, Op::Deref(_) | Op::Undef))?;
        let (earlier, later) = (before.life.runs.get(&old)?, &after.life.runs[&new]);
        let operands = after.operands(tables, position);
        let first_operand = |then: usize| {
            before
                .operands(tables, then)
                .into_iter()
                .zip(operands.iter().cloned())
                .find(|(old, new)| differs(old, new))
        };
        let has_changed = |&then: &u32| match observation.components.is_empty() {
            true => first_operand(then as usize).is_some(),
            false => differs(&before.result(then as usize), &after.result(position)),
        };
        // A pass may move an instruction into a loop or out of one, and then any of its runs may be
        // the one.
        let run = later.partition_point(|&each| (each as usize) < position).min(earlier.len() - 1);
        let near = if earlier.len() == later.len() {
            run..run + 1
        } else {
            run.saturating_sub(MAX_RUNS_SEARCHED)..earlier.len().min(run + MAX_RUNS_SEARCHED)
        };
        let is_speculated = earlier.len() < later.len()
            && !observation.components.is_empty()
            && after.shader.instr(new).op != Op::Phi;
        let then = earlier[near]
            .iter()
            .all(has_changed)
            .then_some(earlier[run] as usize)
            .filter(|_| !is_speculated)?;

        let operand = first_operand(then);
        let user = operand.is_some().then_some([old, new]);
        let (old, new) = operand.unwrap_or_else(|| (before.result(then), after.result(position)));
        let reading = |side: &Side, Operand { value, whole: components, .. }| {
            Some(Reading { value, text: Some(join(&side.life.show(value, &components))) })
        };
        Some(Divergence {
            invocation: after.life.invocation,
            readings: [reading(before, old), reading(after, new)],
            user,
            iteration: after.life.iteration_of(position),
        })
    })
}

impl Side<'_> {
    fn result(&self, position: usize) -> Operand {
        let observation = &self.life.outcome.observations[position];
        let whole = observation.components.clone();
        Operand { value: observation.value, read: whole.clone(), whole }
    }

    /// What an observed instruction read. Of a phi, only the source that it took.
    fn operands(&self, tables: &Tables, position: usize) -> Vec<Operand> {
        let Operand { value: (function, id), whole: result, .. } = self.result(position);
        let (body, instr) = (self.shader.body(function), self.shader.instr((function, id)));
        let read = |(operand, src): (usize, &nirscope_nir::Src)| {
            let runs = self.life.runs.get(&(function, src.value))?;
            let source = self.result(
                runs[runs.partition_point(|&each| (each as usize) < position).checked_sub(1)?]
                    as usize,
            );
            match (src.role, &instr.op) {
                (Role::Swizzle(swizzle), &Op::Alu { opcode, .. }) => {
                    let channels =
                        &swizzle[..tables.alu.get(usize::from(opcode))?.channels(operand, instr)];
                    let get_channel =
                        |&channel: &u8| source.whole.get(usize::from(channel)).copied();
                    Some(Operand {
                        read: channels.iter().map(get_channel).collect::<Option<_>>()?,
                        ..source
                    })
                }
                _ => Some(source),
            }
        };
        let all = body.srcs(instr).iter().enumerate().map(read);
        if instr.op == Op::Phi {
            Vec::from_iter(all.flatten().find(|source| source.whole == result))
        } else {
            all.map(Option::unwrap_or_default).collect()
        }
    }

    /// Whether a later value may stand for one of ours.
    fn is_like(&self, value: Value, own: Option<u64>, later: &Self, other: Option<u64>) -> bool {
        let (Some(own), Some(other)) = (own, other) else { return own.is_none() };
        let is_near = |scalar: nirscope_format::Scalar| {
            let [a, b] = [own, other].map(|bits| scalar.float(bits));
            (a - b).abs() <= 16.0 * crate::number::epsilon(8 * scalar.size) * a.abs()
                || a.is_nan() && b.is_nan()
        };
        match (self.life.outcome.pointee(own), later.life.outcome.pointee(other)) {
            (Some(own), Some(other)) => own == other,
            (None, None) => own == other || self.life.float(value).is_some_and(is_near),
            // Lowering turns pointers into offsets.
            _ => true,
        }
    }
}

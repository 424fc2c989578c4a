//! NIR's ALU operations, each as a loop over many invocations.

mod conversion;
mod float;
mod integer;
mod vector;

use std::sync::Arc;

pub use conversion::{Number, convert};
pub use vector::lower;

use crate::bounds::{Bounds, Rule, float_rules, integer_rules};
use crate::float_mode::FloatModes;
use crate::number::mask;
use crate::taint::{Datum, ESTIMATED, INDETERMINATE, Taint, UNCERTAIN, UNDEFINED, derive_taint};

/// Takes the operands, and a mask of all ones for each invocation whose result is to be written.
pub type Kernel = Box<dyn Fn(&[&[u64]], &[u64], &mut [u64]) + Send + Sync>;

pub struct Alu {
    pub run: Kernel,
    pub arity: usize,
    pub operand_bits: u8,
    pub result_bits: u8,
    /// For one invocation, in units of work.
    pub cost: u64,
    /// Gives one where the operands are such that the API promises no result.
    pub unspecified: Option<Kernel>,
    pub handling: Handling,
    /// Its result may vary between implementations even if its operands do not.
    pub is_float: bool,
    /// It is float arithmetic that a compiler may rewrite over the reals.
    pub is_inexact: bool,
    pub tracks_bounds: bool,
    rule: Option<Rule>,
    is_predicate: bool,
    /// Evaluating it on each possible operand is more precise than `rule`.
    prefers_enumeration: bool,
    /// The API bounds its error only in [-pi, pi].
    is_sine: bool,
}

/// What an operation makes of an undefined operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    Computes,
    /// It only puts bits elsewhere, which is still a copy.
    Moves,
    /// It moves the second or the third, as the first says.
    Selects,
    /// It moves bits, but this value in either operand settles the result.
    Absorbs(u64),
}

/// A binary operation, for atomics and reductions.
#[derive(Clone)]
pub struct Fold {
    pub name: String,
    pub alu: Arc<Alu>,
}

#[derive(Clone, Copy)]
pub struct Sizes {
    /// Of the operands that may have any size.
    pub bits: u8,
    pub out: u8,
    pub modes: FloatModes,
    pub tracks_bounds: bool,
}

/// An operation that takes scalars to a scalar.
pub fn scalar(name: &str, sizes: Sizes) -> Option<Alu> {
    // The size of a boolean result is in `sizes` already.
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let mut alu = if let Some(alu) =
        integer::operation(name, sizes).or_else(|| integer::predicate(bare, sizes))
    {
        Alu {
            prefers_enumeration: integer_rules::is_imprecise(name),
            ..alu.with_rule(|| integer_rules::find_rule(name, sizes))
        }
    } else if let Some(alu) =
        float::operation(name, sizes).or_else(|| float::predicate(bare, sizes))
    {
        let alu = alu.with_rule(|| float_rules::find_rule(name, sizes));
        Alu { is_float: !sizes.tracks_bounds || alu.rule.is_some(), ..alu }
    } else {
        conversion::operation(name, sizes)?
    };
    alu.is_sine = matches!(name, "fsin" | "fcos");
    if matches!(name, "fsin" | "fcos" | "fexp2" | "flog2" | "fpow" | "ldexp") {
        alu.cost = 24;
    }
    Some(alu)
}

fn kernel<const N: usize>(f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static) -> Kernel {
    Box::new(move |operands, active, results| {
        let count = results.len();
        let (operands, active): ([&[u64]; N], _) =
            (std::array::from_fn(|n| &operands[n][..count]), &active[..count]);
        for lane in 0..count {
            let result = f(std::array::from_fn(|n| operands[n][lane]));
            results[lane] = result & active[lane] | results[lane] & !active[lane];
        }
    })
}

impl Sizes {
    /// It runs for inactive invocations too, so no operands may make it panic.
    pub fn op<const N: usize>(self, f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static) -> Alu {
        let mask = mask(self.out);
        Alu {
            run: kernel(move |operands| f(operands) & mask),
            arity: N,
            operand_bits: self.bits,
            result_bits: self.out,
            cost: 1,
            unspecified: None,
            handling: Handling::Computes,
            is_float: false,
            is_inexact: false,
            tracks_bounds: self.tracks_bounds,
            rule: None,
            is_predicate: false,
            prefers_enumeration: false,
            is_sine: false,
        }
    }

    pub fn moving<const N: usize>(
        self,
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Alu {
        self.op(f).handling(Handling::Moves)
    }

    fn test<const N: usize>(self, f: impl Fn([u64; N]) -> bool + Send + Sync + 'static) -> Alu {
        Alu { is_predicate: true, ..self.op(move |operands| u64::from(f(operands)).wrapping_neg()) }
    }
}

impl Alu {
    /// For one invocation.
    pub fn of(&self, operands: &[u64]) -> u64 {
        let operands: smallvec::SmallVec<_, 4> =
            operands.iter().map(std::slice::from_ref).collect();
        let mut result = [0];
        (self.run)(&operands, &[!0], &mut result);
        result[0]
    }

    pub fn with_rule(self, make_rule: impl FnOnce() -> Option<Rule>) -> Self {
        Self { rule: self.tracks_bounds.then(make_rule).flatten(), ..self }
    }

    /// Adds bounds to the concrete result `bits`, whose operands' taints together are `taint`.
    #[inline(always)]
    pub fn bound_result(&self, operands: &[Bounds], bits: u64, mut taint: Taint) -> Datum {
        let bounds = match (&self.rule, self.handling, operands) {
            (Some(rule), ..) if self.is_float => rule(operands),
            (_, Handling::Selects, [Bounds::Exact(condition), a, b]) => {
                if *condition != 0 { a } else { b }.clone()
            }
            (_, Handling::Selects, [_, a, b]) if taint & UNDEFINED == 0 => {
                a.join(b, self.operand_bits)
            }
            (_, Handling::Selects, _) => Bounds::Any,
            (None, ..) => self.enumerate_results(operands).unwrap_or(Bounds::Any),
            (Some(rule), ..) => {
                let has_set = operands.iter().any(|operand| matches!(operand, Bounds::Set(_)));
                let listed =
                    (has_set || self.prefers_enumeration).then(|| self.enumerate_results(operands));
                listed.flatten().unwrap_or_else(|| rule(operands))
            }
        };
        if self.is_predicate {
            taint |= if taint & crate::taint::ORDER == 0 { INDETERMINATE } else { 0 };
        }
        if self.is_sine
            && !float_rules::is_in_sine_domain(operands[0].to_interval(self.operand_bits))
        {
            taint |= ESTIMATED;
        }
        Datum::new(bits, taint, bounds)
    }

    /// `None` if the operands have too many combinations, or some have no specified result.
    fn enumerate_results(&self, operands: &[Bounds]) -> Option<Bounds> {
        let lists = operands.iter().map(Bounds::list_values).collect::<Option<Vec<_>>>()?;
        let count = lists.iter().map(Vec::len).product::<usize>();
        if count > crate::bounds::MAX_SET_SIZE {
            return None;
        }
        let mut period = 1;
        let columns = Vec::from_iter(lists.iter().map(|list| {
            let column = Vec::from_iter((0..count).map(|index| list[index / period % list.len()]));
            period *= list.len();
            column
        }));
        let columns = Vec::from_iter(columns.iter().map(Vec::as_slice));
        let (active, mut results) = (vec![!0; count], vec![0; count]);
        if let Some(unspecified) = &self.unspecified {
            unspecified(&columns, &active, &mut results);
            results.iter().all(|&flag| flag == 0).then_some(())?;
        }
        (self.run)(&columns, &active, &mut results);
        Some(Bounds::from_values(results, self.result_bits))
    }

    fn unless<const N: usize>(self, f: impl Fn([u64; N]) -> bool + Send + Sync + 'static) -> Self {
        Self { unspecified: Some(kernel(move |operands| f(operands).into())), ..self }
    }

    fn handling(self, handling: Handling) -> Self {
        Self { handling, ..self }
    }

    fn on_floats(self) -> Self {
        Self { is_float: true, ..self }
    }
}

impl Fold {
    pub fn apply(&self, a: &Datum, b: &Datum) -> Datum {
        let (bits, taint) = (self.alu.of(&[a.bits, b.bits]), derive_taint(a.taint | b.taint));
        if self.alu.tracks_bounds && (self.alu.is_float || taint & UNCERTAIN != 0) {
            self.alu.bound_result(&[a.get_bounds(), b.get_bounds()], bits, taint)
        } else {
            Datum::unbounded(bits, taint)
        }
    }
}

//! Evaluates DWARF expressions against a frame.

use gimli::{EvaluationResult, Expression, Value};

use crate::Memory;
use crate::field::Field;
use crate::image::Slice;
use crate::x86_64::Registers;

const MAX_STEPS: u32 = 1000;

pub struct Machine<'a, M> {
    pub memory: &'a M,
    pub registers: &'a Registers,
    pub bias: u64,
    pub cfa: Option<u64>,
    pub frame_base: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum Location {
    Address(u64),
    Value(u64),
}

impl Location {
    /// For expressions whose result is the address itself.
    pub fn number(self) -> u64 {
        match self {
            Location::Address(number) | Location::Value(number) => number,
        }
    }
}

impl<M: Memory> Machine<'_, M> {
    /// `None` if the expression needs something that is lost, such as a value at function entry.
    pub fn evaluate(
        &self,
        expression: Expression<Slice>,
        encoding: gimli::Encoding,
        initial: Option<u64>,
    ) -> Option<Location> {
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(MAX_STEPS);
        if let Some(value) = initial {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate().ok()?;
        loop {
            state =
                match state {
                    EvaluationResult::Complete => break,
                    EvaluationResult::RequiresMemory { address, size, .. } => evaluation
                        .resume_with_memory(Value::Generic(self.load(address, size.into())?)),
                    EvaluationResult::RequiresRegister { register, .. } => evaluation
                        .resume_with_register(Value::Generic(self.registers.get(register)?)),
                    EvaluationResult::RequiresFrameBase => {
                        evaluation.resume_with_frame_base(self.frame_base?)
                    }
                    EvaluationResult::RequiresCallFrameCfa => {
                        evaluation.resume_with_call_frame_cfa(self.cfa?)
                    }
                    EvaluationResult::RequiresRelocatedAddress(address) => {
                        evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                    }
                    _ => return None,
                }
                .ok()?;
        }
        let [piece] = evaluation.as_result() else { return None };
        match piece.location {
            gimli::Location::Address { address } => Some(Location::Address(address)),
            gimli::Location::Register { register } => {
                self.registers.get(register).map(Location::Value)
            }
            gimli::Location::Value { value } => value.to_u64(!0).ok().map(Location::Value),
            _ => None,
        }
    }

    pub fn load(&self, address: u64, size: u64) -> Option<u64> {
        Field::new(address % 8 * 8, 8 * size.min(8) as u32, 0).get(self.memory, address & !7).ok()
    }
}

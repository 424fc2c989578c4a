//! The body of a generated stage: a running hash that absorbs its inputs and yields its outputs.

use rspirv::spirv::{BuiltIn, Op, StorageClass};

use super::builder::Builder;
use crate::{NumericType, ScalarType, Type, Variable};

/// Odd, so that multiplication loses no bit of the state.
const MULTIPLIER: u32 = 0x9e37_79b1;

pub struct HashBuilder {
    pub builder: Builder,
    /// The id of the current 32-bit hash value.
    state: u32,
    uint: u32,
}

/// A variable, and the indices that select part of it.
#[derive(Clone)]
pub struct Access {
    pub variable: u32,
    pub class: StorageClass,
    pub indices: Vec<u32>,
}

impl HashBuilder {
    pub fn new(mut builder: Builder) -> Self {
        let (state, uint) =
            (builder.declare_constant(1), builder.declare_vector(ScalarType::UINT, 1));
        Self { builder, state, uint }
    }

    pub fn declare(&mut self, variable: &Variable, class: StorageClass) -> Access {
        let variable = self.builder.declare_variable(variable, class);
        Access { variable, class, indices: Vec::new() }
    }

    /// Absorbs a built-in input, and returns its value.
    pub fn absorb_built_in(&mut self, built_in: BuiltIn, scalar: ScalarType, count: u32) -> u32 {
        let input = Variable::built_in(built_in, Type::Vector(scalar, count));
        let access = self.declare(&input, StorageClass::Input);
        self.load_vector(&access, scalar, count)
    }

    /// Makes every later value depend on all of `access`.
    pub fn absorb(&mut self, access: &Access, ty: &Type) {
        self.visit_vectors(access, ty, &mut |hash, access, scalar, count| {
            hash.load_vector(access, scalar, count);
        });
    }

    /// Stores a new value in every component of `access`.
    pub fn fill(&mut self, access: &Access, ty: &Type) {
        self.visit_vectors(access, ty, &mut |hash, access, scalar, count| {
            let (pointer, value) =
                (hash.emit_pointer(access, scalar, count), hash.next_vector(scalar, count));
            hash.builder.emit(Op::Store, &[pointer, value]);
        });
    }

    pub fn next_word(&mut self) -> u32 {
        let increment = self.builder.declare_constant(1);
        self.absorb_word(increment);
        self.state
    }

    /// A value below `length`.
    pub fn next_index(&mut self, length: u32) -> u32 {
        let operands = [self.next_word(), self.builder.declare_constant(length)];
        self.builder.emit_value(Op::UMod, self.uint, &operands)
    }

    pub fn next_vector(&mut self, scalar: ScalarType, count: u32) -> u32 {
        let ty = self.builder.declare_vector(scalar, count);
        // Without arithmetic capabilities, a narrow vector can only be converted as a whole.
        if scalar.bit_size < 32 {
            let wide = self.next_vector(ScalarType { bit_size: 32, ..scalar }, count);
            return self.builder.emit_value(select_conversion(scalar), ty, &[wide]);
        }
        if count > 1 {
            let components = Vec::from_iter((0..count).map(|_| self.next_vector(scalar, 1)));
            return self.builder.emit_value(Op::CompositeConstruct, ty, &components);
        }
        match (scalar.numeric, scalar.bit_size) {
            (NumericType::Bool, _) => {
                let operands = [self.next_word(), self.next_word()];
                self.builder.emit_value(Op::ULessThan, ty, &operands)
            }
            (NumericType::Uint, 32) => self.next_word(),
            (_, bit_size) => {
                let words = self.next_vector(ScalarType::UINT, bit_size / 32);
                self.builder.emit_value(Op::Bitcast, ty, &[words])
            }
        }
    }

    pub fn absorb_value(&mut self, value: u32, scalar: ScalarType, count: u32) {
        if scalar.bit_size < 32 {
            let wide_scalar = ScalarType { bit_size: 32, ..scalar };
            let ty = self.builder.declare_vector(wide_scalar, count);
            let wide = self.builder.emit_value(select_conversion(scalar), ty, &[value]);
            return self.absorb_value(wide, wide_scalar, count);
        }
        if count > 1 {
            let ty = self.builder.declare_vector(scalar, 1);
            for index in 0..count {
                let component = self.builder.emit_value(Op::CompositeExtract, ty, &[value, index]);
                self.absorb_value(component, scalar, 1);
            }
            return;
        }
        match (scalar.numeric, scalar.bit_size) {
            (NumericType::Bool, _) => {
                let operands = [value, self.next_word(), self.next_word()];
                self.state = self.builder.emit_value(Op::Select, self.uint, &operands);
            }
            (NumericType::Uint, 32) => self.absorb_word(value),
            (_, bit_size) => {
                let ty = self.builder.declare_vector(ScalarType::UINT, bit_size / 32);
                let words = self.builder.emit_value(Op::Bitcast, ty, &[value]);
                self.absorb_value(words, ScalarType::UINT, bit_size / 32);
            }
        }
    }

    fn absorb_word(&mut self, word: u32) {
        let multiplier = self.builder.declare_constant(MULTIPLIER);
        let product = self.builder.emit_value(Op::IMul, self.uint, &[self.state, multiplier]);
        self.state = self.builder.emit_value(Op::BitwiseXor, self.uint, &[product, word]);
    }

    fn load_vector(&mut self, access: &Access, scalar: ScalarType, count: u32) -> u32 {
        let pointer = self.emit_pointer(access, scalar, count);
        let ty = self.builder.declare_vector(scalar, count);
        let value = self.builder.emit_value(Op::Load, ty, &[pointer]);
        self.absorb_value(value, scalar, count);
        value
    }

    pub fn emit_pointer(&mut self, access: &Access, scalar: ScalarType, count: u32) -> u32 {
        if access.indices.is_empty() {
            return access.variable;
        }
        let ty = self.builder.declare_pointer(&Type::Vector(scalar, count), access.class);
        let operands = [&[access.variable], &access.indices[..]].concat();
        self.builder.emit_value(Op::AccessChain, ty, &operands)
    }

    fn visit_vectors(
        &mut self,
        access: &Access,
        ty: &Type,
        visit: &mut impl FnMut(&mut Self, &Access, ScalarType, u32),
    ) {
        let is_varying = matches!(access.class, StorageClass::Input | StorageClass::Output);
        match ty {
            &Type::Vector(scalar, count) => visit(self, access, scalar, count),
            // A payload can be large, and one unknown index keeps all of an array alive.
            Type::Array(element, length) if !is_varying => {
                let index = self.next_index(*length);
                self.visit_vectors(&access.select(index), element, visit);
            }
            Type::Matrix(element, length) | Type::Array(element, length) => {
                for index in 0..*length {
                    let index = self.builder.declare_constant(index);
                    self.visit_vectors(&access.select(index), element, visit);
                }
            }
            Type::Struct { members, .. } => {
                for (index, member) in (0..).zip(members) {
                    if !member.qualifiers.is_unused {
                        let index = self.builder.declare_constant(index);
                        self.visit_vectors(&access.select(index), &member.ty, visit);
                    }
                }
            }
        }
    }
}

impl Access {
    pub fn select(&self, index: u32) -> Self {
        Self { indices: [&self.indices[..], &[index]].concat(), ..*self }
    }
}

fn select_conversion(scalar: ScalarType) -> Op {
    match scalar.numeric {
        NumericType::Float => Op::FConvert,
        NumericType::Int => Op::SConvert,
        NumericType::Uint | NumericType::Bool => Op::UConvert,
    }
}

//! The numbers that resources hold.

use std::fmt;

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub kind: ScalarKind,
    /// In bytes: 1, 2, 4 or 8.
    pub size: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarKind {
    Uint,
    Int,
    Float,
    /// Stored as integers, and floats to a shader.
    Unorm,
    Snorm,
}

impl Scalar {
    /// What bytes of no known type are taken for.
    pub const WORD: Self = Self { kind: ScalarKind::Uint, size: 4 };

    pub fn new(kind: ScalarKind, bits: u32) -> Option<Self> {
        (matches!(bits, 16 | 32 | 64) || bits == 8 && kind != ScalarKind::Float)
            .then_some(Self { kind, size: (bits / 8) as u8 })
    }

    /// By its name in OpenCL C, or with its bits: `uchar`, `uint8`.
    pub fn named(name: &str) -> Option<Self> {
        use ScalarKind::{Float, Int, Uint};
        let (kind, bits) = match name {
            "char" | "int8" => (Int, 8),
            "uchar" | "uint8" => (Uint, 8),
            "short" | "int16" => (Int, 16),
            "ushort" | "uint16" => (Uint, 16),
            "int" | "int32" => (Int, 32),
            "uint" | "uint32" => (Uint, 32),
            "long" | "int64" => (Int, 64),
            "ulong" | "uint64" => (Uint, 64),
            "half" | "float16" => (Float, 16),
            "float" => (Float, 32),
            "double" => (Float, 64),
            _ => return None,
        };
        Self::new(kind, bits)
    }

    pub fn len(self) -> usize {
        self.size.into()
    }

    pub fn is_empty(self) -> bool {
        self.size == 0
    }

    /// The bits of the scalar that some bytes begin with. Any that are missing are zero.
    pub fn bits(self, bytes: &[u8]) -> u64 {
        bytes.iter().take(self.len()).rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    pub fn float(self, bits: u64) -> f64 {
        match (self.kind, self.size) {
            (ScalarKind::Float, 2) => f16::from_bits(bits as u16).to_f64(),
            (ScalarKind::Float, 4) => f32::from_bits(bits as u32).into(),
            (ScalarKind::Float, _) => f64::from_bits(bits),
            _ => self.integer(bits) as f64,
        }
    }

    pub fn integer(self, bits: u64) -> i128 {
        let unused = 64 - 8 * u32::from(self.size);
        if matches!(self.kind, ScalarKind::Int | ScalarKind::Snorm) {
            ((bits << unused) as i64 >> unused).into()
        } else {
            bits.into()
        }
    }

    pub fn encode_float(self, value: f64) -> Vec<u8> {
        match (self.kind, self.size) {
            (ScalarKind::Float, 2) => f16::from_f64(value).to_le_bytes().into(),
            (ScalarKind::Float, 4) => (value as f32).to_le_bytes().into(),
            (ScalarKind::Float, _) => value.to_le_bytes().into(),
            _ => self.encode_integer(value as i128),
        }
    }

    /// It wraps, as a cast in C does.
    pub fn encode_integer(self, value: i128) -> Vec<u8> {
        if self.kind == ScalarKind::Float {
            self.encode_float(value as f64)
        } else {
            value.to_le_bytes()[..self.len()].into()
        }
    }

    /// With no more digits than tell it from its neighbours.
    pub fn show(self, bits: u64) -> String {
        match (self.kind, self.size) {
            (ScalarKind::Float, 8) => format!("{:?}", self.float(bits)),
            (ScalarKind::Float, _) => format!("{:?}", self.float(bits) as f32),
            _ => self.integer(bits).to_string(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", format!("{:?}", self.kind).to_lowercase(), 8 * u32::from(self.size))
    }
}

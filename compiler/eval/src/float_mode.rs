//! The float controls that apply to one instruction.

use nirscope_nir::{AluFlags, DenormMode, FloatControls, RoundingMode, Shader, Tables};

use crate::number::{Rounding, least_normal};
use crate::{Result, unsupported};

/// What an API guarantees for a shader that sets no float control.
#[derive(Clone, Copy, Debug, Default)]
pub struct FloatRules {
    /// Signed zeros, infinities and NaNs follow IEEE 754.
    pub preserves_special_values: bool,
    pub rounds_to_nearest: bool,
    /// Flush-to-zero mode permits flushing, and does not require it.
    pub has_optional_flush: bool,
    /// Otherwise 64-bit division and roots need only be as accurate as 32-bit ones.
    pub has_accurate_fp64: bool,
}

/// The controls for floats of one size.
#[derive(Clone, Copy, Debug, Default)]
pub struct FloatMode {
    /// The instruction may not be contracted, reassociated or otherwise rewritten.
    pub is_exact: bool,
    pub preserves_signed_zero: bool,
    pub preserves_inf: bool,
    pub preserves_nan: bool,
    /// `None` if denormals may be either flushed or preserved.
    pub denorms: Option<DenormMode>,
    /// `None` if either neighbour of the real result is allowed.
    pub rounding: Option<Rounding>,
    pub has_accurate_fp64: bool,
}

/// The controls for floats of 16, 32 and 64 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct FloatModes([FloatMode; 3]);

const SIZES: [u8; 3] = [16, 32, 64];

pub struct ShaderFloatControls {
    decoder: FloatControls,
    pub defaults: FloatModes,
}

impl ShaderFloatControls {
    pub fn new(shader: &Shader, tables: &Tables, rules: FloatRules) -> Result<Self> {
        let (decoder, mut defaults) = (FloatControls::new(tables), FloatModes::default());
        for (mode, bits) in defaults.0.iter_mut().zip(SIZES) {
            let Some(declared) = decoder.get_mode(shader, bits) else {
                return unsupported("float controls that the driver's debug info does not name");
            };
            let rounding = declared.rounding.map(|rounding| match rounding {
                RoundingMode::NearestEven => Rounding::NearestEven,
                RoundingMode::TowardZero => Rounding::TowardZero,
            });
            *mode = FloatMode {
                is_exact: false,
                preserves_signed_zero: rules.preserves_special_values
                    || declared.preserve_signed_zero,
                preserves_inf: rules.preserves_special_values || declared.preserve_inf,
                preserves_nan: rules.preserves_special_values || declared.preserve_nan,
                denorms: declared
                    .denorms
                    .filter(|&mode| mode == DenormMode::Preserve || !rules.has_optional_flush),
                rounding: rounding.or(rules.rounds_to_nearest.then_some(Rounding::NearestEven)),
                has_accurate_fp64: rules.has_accurate_fp64,
            };
        }
        Ok(Self { decoder, defaults })
    }

    pub fn get_instruction_modes(&self, flags: AluFlags) -> FloatModes {
        let mut modes = self.defaults;
        for (mode, bits) in modes.0.iter_mut().zip(SIZES) {
            let math = self.decoder.get_math_flags(flags, bits);
            mode.is_exact = math.no_contract && math.no_reassoc && math.no_transform;
            mode.preserves_signed_zero |= math.preserve_signed_zero;
            mode.preserves_inf |= math.preserve_inf;
            mode.preserves_nan |= math.preserve_nan;
        }
        modes
    }
}

impl FloatModes {
    pub fn get(&self, bits: u8) -> FloatMode {
        self.0[SIZES.iter().position(|&size| size == bits).unwrap_or(1)]
    }

    /// For an opcode such as `flrp`, which a driver may expand in several ways.
    pub fn without_exactness(self) -> Self {
        Self(self.0.map(|mode| FloatMode { is_exact: false, ..mode }))
    }

    /// For an opcode such as `pack_half_2x16`, to which the shader's modes need not apply.
    pub fn without_shader_modes(self) -> Self {
        Self(self.0.map(|mode| FloatMode { rounding: None, denorms: None, ..mode }))
    }
}

impl FloatMode {
    /// Whether results differ from those of IEEE 754's default mode.
    pub fn changes_results(self) -> bool {
        self.denorms == Some(DenormMode::FlushToZero) || self.rounding == Some(Rounding::TowardZero)
    }

    pub fn flush_denormal(self, value: f64, bits: u8) -> f64 {
        let flushes = self.denorms == Some(DenormMode::FlushToZero);
        if flushes && value.abs() < least_normal(bits) { 0f64.copysign(value) } else { value }
    }
}

//! Float controls, decoded from the bits of whichever Mesa version made the shader.

use crate::{AluFlags, Shader, Tables};

/// The `nir_fp_math_control` enumerators, each with its printed form. Only the first of these that
/// applies is printed.
pub(crate) const FP_EXACTNESS: [(&str, &str); 4] = [
    ("exact", "exact"),
    ("no_contract", "no-contract"),
    ("no_reassoc", "no-reassoc"),
    ("no_transform", "no-transform"),
];
pub(crate) const FP_PRESERVED: [(&str, &str); 3] =
    [("preserve_signed_zero", "sz"), ("preserve_inf", "inf"), ("preserve_nan", "nan")];

/// The decoder for one driver's `float_controls` and `nir_fp_math_control` bits.
pub struct FloatControls {
    /// For 16, 32 and 64 bits; `None` if the tables lack the enum.
    modes: Option<[ModeMasks; 3]>,
    /// Masks in the order of [`MathFlags`]; `None` before Mesa 26.
    math: Option<[u32; 6]>,
}

struct ModeMasks {
    denorm_preserve: u32,
    denorm_flush: u32,
    round_to_even: u32,
    round_to_zero: u32,
    /// Signed zero, infinity and NaN.
    preserve: [u32; 3],
}

/// A shader's execution modes for one float size. The default leaves everything to the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatMode {
    pub denorms: Option<DenormMode>,
    pub rounding: Option<RoundingMode>,
    /// Mesa 26 has these three only on instructions.
    pub preserve_signed_zero: bool,
    pub preserve_inf: bool,
    pub preserve_nan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenormMode {
    Preserve,
    FlushToZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundingMode {
    NearestEven,
    TowardZero,
}

/// One ALU instruction's restrictions on optimization. The default is fast math.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MathFlags {
    pub preserve_signed_zero: bool,
    pub preserve_inf: bool,
    pub preserve_nan: bool,
    /// Before Mesa 26, `exact` sets this and the next two.
    pub no_contract: bool,
    pub no_reassoc: bool,
    pub no_transform: bool,
}

impl FloatControls {
    pub fn new(tables: &Tables) -> Self {
        let modes = tables.enums.get(Tables::FLOAT_CONTROLS).map(|modes| {
            [16, 32, 64].map(|bits| {
                let find = |name: &str| Some(modes.value(&format!("{name}_FP{bits}"))? as u32);
                let get_mask = |name| find(name).unwrap_or(0);
                ModeMasks {
                    denorm_preserve: get_mask("DENORM_PRESERVE"),
                    denorm_flush: get_mask("DENORM_FLUSH_TO_ZERO"),
                    round_to_even: get_mask("ROUNDING_MODE_RTE"),
                    round_to_zero: get_mask("ROUNDING_MODE_RTZ"),
                    preserve: ["SIGNED_ZERO_PRESERVE", "INF_PRESERVE", "NAN_PRESERVE"].map(
                        |name| {
                            find(name).unwrap_or_else(|| get_mask("SIGNED_ZERO_INF_NAN_PRESERVE"))
                        },
                    ),
                }
            })
        });
        let math = tables.enums.get(Tables::FP_MATH_CONTROL).map(|math| {
            let get_mask = |name| math.value(name).or_else(|| math.value("exact")).unwrap_or(0);
            [
                "preserve_signed_zero",
                "preserve_inf",
                "preserve_nan",
                "no_contract",
                "no_reassoc",
                "no_transform",
            ]
            .map(|name| get_mask(name) as u32)
        });
        Self { modes, math }
    }

    /// Returns the modes for floats of `bits` bits, or `None` if the shader sets modes that the
    /// tables do not name.
    pub fn get_mode(&self, shader: &Shader, bits: u8) -> Option<FloatMode> {
        let Some(masks) = self.get_mode_masks(bits) else {
            let is_known = shader.float_controls == 0 || self.modes.is_some();
            return is_known.then(FloatMode::default);
        };
        let is_set = |mask: u32| shader.float_controls & mask != 0;
        let [preserve_signed_zero, preserve_inf, preserve_nan] = masks.preserve.map(is_set);
        Some(FloatMode {
            denorms: (is_set(masks.denorm_preserve).then_some(DenormMode::Preserve))
                .or(is_set(masks.denorm_flush).then_some(DenormMode::FlushToZero)),
            rounding: (is_set(masks.round_to_even).then_some(RoundingMode::NearestEven))
                .or(is_set(masks.round_to_zero).then_some(RoundingMode::TowardZero)),
            preserve_signed_zero,
            preserve_inf,
            preserve_nan,
        })
    }

    /// Returns the flags of an instruction that operates on floats of `bits` bits. If the tables
    /// do not name the bits that are set, every restriction applies.
    pub fn get_math_flags(&self, flags: AluFlags, bits: u8) -> MathFlags {
        let masks = match (self.math, self.get_mode_masks(bits)) {
            (Some(masks), _) => masks,
            (None, Some(&ModeMasks { preserve: [zero, inf, nan], .. })) => {
                [zero, inf, nan, 0, 0, 0]
            }
            (None, None) if self.modes.is_some() => [0; 6],
            (None, None) => [u32::MAX; 6],
        };
        let [preserve_signed_zero, preserve_inf, preserve_nan, contract, reassoc, transform] =
            masks.map(|mask| u32::from(flags.float_controls) & mask != 0);
        MathFlags {
            preserve_signed_zero,
            preserve_inf,
            preserve_nan,
            no_contract: contract || flags.exact,
            no_reassoc: reassoc || flags.exact,
            no_transform: transform || flags.exact,
        }
    }

    fn get_mode_masks(&self, bits: u8) -> Option<&ModeMasks> {
        let index = [16, 32, 64].iter().position(|&size| size == bits)?;
        Some(&self.modes.as_ref()?[index])
    }
}

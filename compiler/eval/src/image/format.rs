//! Between a texel's bytes and the four values that a shader has for it.

use nirscope_format::ScalarKind;
use smallvec::SmallVec;

use crate::bounds::{BitRange, Bounds, Interval, float_rules};
use crate::float_mode::FloatMode;
use crate::number::{decode, encode, epsilon, integer, mask, range};
use crate::taint::{Datum, UNCERTAIN};
use crate::writes::Mark;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Format {
    /// Of a texel, in bytes.
    pub size: u32,
    kind: ScalarKind,
    is_srgb: bool,
    channels: SmallVec<Channel, 4>,
}

#[derive(Clone, Copy)]
struct Channel {
    /// Which of the four values it gives, as a set.
    targets: u8,
    shift: u32,
    bits: u8,
}

impl Format {
    /// A format's name spells out its channels: `A2B10G10R10_UNORM_PACK32`.
    pub fn of_vulkan(format: u32) -> Result<Self> {
        let info = nirscope_vulkan::format_info(format);
        let parsed = || {
            let info = info
                .filter(|info| info.planes.is_empty() && info.block == [1, 1] && info.size <= 16)?;
            let spelling = info.name.split('_').next()?;
            let sizes = spelling
                .split(|c: char| c.is_ascii_alphabetic())
                .skip(1)
                .map(|digits| digits.parse().ok());
            let mut channels = spelling
                .chars()
                .filter(char::is_ascii_alphabetic)
                .zip(sizes)
                .map(|(letter, bits)| Some((letter, bits?)))
                .collect::<Option<Vec<(char, u8)>>>()?;
            if info.name.contains("_PACK") {
                channels.reverse();
            }
            let kind = match info.numeric {
                "UNORM" | "SRGB" => ScalarKind::Unorm,
                "SNORM" => ScalarKind::Snorm,
                "UINT" => ScalarKind::Uint,
                "SINT" => ScalarKind::Int,
                "SFLOAT" => ScalarKind::Float,
                _ => return None,
            };
            Self::new(kind, info.numeric == "SRGB", &channels).filter(|own| own.size == info.size)
        };
        parsed().ok_or_else(|| {
            Error::Unsupported(format!(
                "images of format {}",
                info.map_or("unknown", |info| info.name)
            ))
        })
    }

    pub fn of_opencl(order: u32, channel_type: u32) -> Result<Self> {
        let parsed = || {
            let letters = nirscope_opencl::channel_letters(order)?;
            let scalar = nirscope_opencl::channel_scalar(channel_type)?;
            Self::new(
                scalar.kind,
                letters.starts_with('s'),
                &Vec::from_iter(
                    letters.trim_start_matches('s').chars().map(|letter| (letter, 8 * scalar.size)),
                ),
            )
        };
        parsed().ok_or_else(|| {
            Error::Unsupported(format!(
                "images of channel order {order:#x} and type {channel_type:#x}"
            ))
        })
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, ScalarKind::Int | ScalarKind::Uint)
    }

    pub fn one(&self) -> u64 {
        if self.is_integer() { 1 } else { encode(1.0, 32) }
    }

    pub fn mark(&self) -> Mark {
        let is_all = |size: u8| self.channels.iter().all(|channel| channel.bits == 8 * size);
        let marks =
            [Mark::Half, Mark::Single, Mark::Unorm8, Mark::Unorm16, Mark::Snorm8, Mark::Snorm16];
        marks
            .into_iter()
            .find(|mark| mark.scalar().kind == self.kind && is_all(mark.scalar().size))
            .unwrap_or(Mark::Bits)
    }

    /// The values that its channels hold, as a set.
    pub fn used(&self) -> u8 {
        self.channels.iter().fold(0, |used, channel| used | channel.targets)
    }

    /// The least difference between two fractions. Filtering may keep no more than that.
    fn step(&self) -> f64 {
        let narrowest = self.channels.iter().map(|channel| channel.bits).min().unwrap_or(32);
        if self.kind == ScalarKind::Float { 0.0 } else { 1.0 / mask(narrowest) as f64 }
    }

    pub fn unpack(&self, texel: u128) -> [u64; 4] {
        let mut values = [0, 0, 0, self.one()];
        for &Channel { targets, shift, bits } in &self.channels {
            let stored = (texel >> shift) as u64 & mask(bits);
            let value = match self.kind {
                ScalarKind::Uint => stored,
                ScalarKind::Int => integer(stored, bits, true) as u64 & mask(bits.max(32)),
                ScalarKind::Float => encode(decode(stored, bits), 32),
                ScalarKind::Unorm | ScalarKind::Snorm => {
                    let is_signed = self.kind == ScalarKind::Snorm;
                    let fraction = (integer(stored, bits, is_signed) as i64 as f64
                        / (mask(bits) >> u8::from(is_signed)) as f64)
                        .max(-1.0);
                    encode(
                        if self.is_srgb && targets != 8 { linear(fraction) } else { fraction },
                        32,
                    )
                }
            };
            for target in (0..4).filter(|target| targets >> target & 1 != 0) {
                values[target] = value;
            }
        }
        values
    }

    /// Encloses `values`, which are results of one load or sample, and the errors of conversion and
    /// filtering.
    pub fn bound_channels(&self, values: &[u64], is_filtered: bool) -> Bounds {
        if self.is_integer() {
            return Bounds::from_values(values.into(), 32);
        }
        let hull = Bounds::Set(values.into()).to_interval(32);
        let narrowest = self.channels.iter().map(|channel| channel.bits).min().unwrap_or(32);
        let get_error = |limit: f64| match self.kind {
            ScalarKind::Float if is_filtered => 8.0 * epsilon(narrowest) * hull.get_magnitude(),
            ScalarKind::Float => 0.0,
            _ if is_filtered => 2.0 * self.step(),
            _ if limit.fract() == 0.0 => 0.0,
            // Half a step of the encoding, where the sRGB curve is steepest.
            _ if self.is_srgb => 1.2 * self.step(),
            _ => 3.0 * epsilon(32) * limit.abs(),
        };
        let mode =
            FloatMode { preserves_inf: !is_filtered, preserves_nan: true, ..FloatMode::default() };
        float_rules::Arithmetic::new(32, mode).write(hull.add_error(get_error))
    }

    /// The byte offset, length and value of each part of a texel that has whole bytes to itself.
    pub fn pack(
        &self,
        values: &[Datum; 4],
        tracks_bounds: bool,
    ) -> SmallVec<(usize, usize, Datum), 4> {
        let channels = self.channels.iter().map(|channel| {
            let value = &values[channel.targets.trailing_zeros() as usize];
            let bits = self.encode_channel(channel, value.bits);
            let stored = match tracks_bounds {
                true => {
                    Datum::new(bits, value.taint, self.bound_stored_channel(channel, value, bits))
                }
                false => Datum::unbounded(bits, value.taint),
            };
            (channel, stored)
        });
        if self.channels.iter().all(|channel| channel.bits % 8 == 0) {
            let to_piece = |(channel, stored): (&Channel, _)| {
                (channel.shift as usize / 8, usize::from(channel.bits / 8), stored)
            };
            return channels.map(to_piece).collect();
        }
        let (mut bits, mut taint, mut parts) = (0, 0, SmallVec::<_, 4>::new());
        for (channel, stored) in channels {
            (bits, taint) = (bits | stored.bits.unbounded_shl(channel.shift), taint | stored.taint);
            parts.push((stored.get_bounds(), channel.shift as u8, channel.bits));
        }
        let length = self.size.min(8) as u8;
        [(0, length.into(), Datum::new(bits, taint, Bounds::concatenate(parts, 8 * length)))].into()
    }

    fn encode_channel(&self, &Channel { targets, bits, .. }: &Channel, value: u64) -> u64 {
        let (least, greatest) =
            range(bits, matches!(self.kind, ScalarKind::Int | ScalarKind::Snorm));
        let stored = match self.kind {
            ScalarKind::Uint | ScalarKind::Int => {
                integer(value, bits.max(32), least < 0).clamp(least, greatest) as u64
            }
            ScalarKind::Float => encode(decode(value, 32), bits),
            ScalarKind::Unorm | ScalarKind::Snorm => {
                let fraction = decode(value, 32).clamp(least.max(-1) as f64, 1.0);
                let fraction =
                    if self.is_srgb && targets != 8 { nonlinear(fraction) } else { fraction };
                ((fraction * greatest as f64).round_ties_even() as i64)
                    .clamp(least as i64, greatest as i64) as u64
            }
        };
        stored & mask(bits)
    }

    /// `stored` is the concrete encoding of `value`.
    fn bound_stored_channel(&self, channel: &Channel, value: &Datum, stored: u64) -> Bounds {
        let (bits, bounds) = (channel.bits, value.get_bounds());
        let is_signed = matches!(self.kind, ScalarKind::Int | ScalarKind::Snorm);
        match self.kind {
            _ if bounds == Bounds::Any => Bounds::Any,
            ScalarKind::Uint | ScalarKind::Int if bits >= 32 => bounds,
            ScalarKind::Uint | ScalarKind::Int => {
                let ((low, high), (least, greatest)) =
                    (bounds.to_bit_range(32).get_limits(is_signed), range(bits, is_signed));
                match least <= low && high <= greatest {
                    true => BitRange::between(low, high, bits).into(),
                    // The conversion of an integer that is out of range is undefined.
                    false if value.taint & UNCERTAIN == 0 => {
                        Bounds::from_values(vec![stored, value.bits & mask(bits)], bits)
                    }
                    false => Bounds::Any,
                }
            }
            ScalarKind::Float => {
                let mode =
                    FloatMode { preserves_inf: true, preserves_nan: true, ..FloatMode::default() };
                let rounded = Interval { bits, ..bounds.to_interval(32) }.add_error(|_| 0.0);
                float_rules::Arithmetic::new(bits, mode).write(rounded)
            }
            _ if self.is_srgb && channel.targets != 8 => {
                let encoded = bounds.to_interval(32).map(|limit| nonlinear(limit.clamp(0.0, 1.0)));
                float_rules::bound_normalized(encoded, bits, false, 1.5)
            }
            _ => float_rules::bound_normalized(bounds.to_interval(32), bits, is_signed, 1.0),
        }
    }

    fn new(kind: ScalarKind, is_srgb: bool, spelling: &[(char, u8)]) -> Option<Self> {
        let (mut channels, mut shift) = (SmallVec::new(), 0);
        for &(letter, bits) in spelling {
            let targets = match letter {
                'R' | 'D' => 0b0001,
                'G' => 0b0010,
                'B' => 0b0100,
                'A' => 0b1000,
                'L' => 0b0111,
                'I' => 0b1111,
                _ => return None,
            };
            channels.push(Channel { targets, shift, bits });
            shift += u32::from(bits);
        }
        Some(Self { size: shift / 8, kind, is_srgb, channels })
    }
}

fn linear(encoded: f64) -> f64 {
    if encoded <= 0.04045 { encoded / 12.92 } else { ((encoded + 0.055) / 1.055).powf(2.4) }
}

fn nonlinear(linear: f64) -> f64 {
    if linear <= 0.003_130_8 { linear * 12.92 } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

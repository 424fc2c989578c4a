//! Addressing and filtering, as Vulkan defines them. OpenCL's are a part of those.

use nirscope_format::Structure;
use nirscope_nir::InlineSampler;

use super::Texture;
use crate::bounds::Interval;
use crate::number::{decode, encode};
use crate::{Result, unsupported};

/// Vulkan's drivers place a sample to within so much of a texel.
const SUBTEXEL_PRECISION: f64 = 1.0 / 256.0;

#[derive(Clone, Default)]
pub struct Sampler {
    is_normalized: bool,
    /// When magnifying, when minifying, and between levels.
    is_linear: [bool; 3],
    addressing: [Addressing; 3],
    /// Its colour, and its alpha.
    border: [bool; 2],
    bias: f64,
    levels: [f64; 2],
}

#[derive(Clone, Copy, Default)]
enum Addressing {
    Repeat,
    Mirror,
    #[default]
    Edge,
    Border,
    MirrorOnce,
}

/// Where to sample.
#[derive(Clone, Copy)]
pub struct SamplePoint {
    /// Three, and then the layer.
    pub coordinates: [f64; 4],
    pub dimensions: usize,
    pub level: f64,
    pub offsets: [i32; 3],
}

use Addressing::{Border, Edge, Mirror, MirrorOnce, Repeat};

impl Sampler {
    /// From a `VkSamplerCreateInfo` and its chain. `None` if there is none.
    pub fn of_vulkan(chain: &[Structure]) -> Option<Result<Self>> {
        let (info, rest) = chain.split_first()?;
        if rest.iter().any(|extension| {
            extension.unrecorded
                || !extension
                    .fields
                    .iter()
                    .all(|field| field.values.iter().all(|&value| value == 0))
        }) || info.scalar("borderColor") > 5
        {
            return Some(unsupported(
                "a sampler with a conversion, a reduction or a border colour of its own",
            ));
        }
        let (number, border) = (|name| decode(info.scalar(name), 32), info.scalar("borderColor"));
        Some(Ok(Self {
            is_normalized: info.scalar("unnormalizedCoordinates") == 0,
            is_linear: ["magFilter", "minFilter", "mipmapMode"].map(|name| info.scalar(name) != 0),
            addressing: ["addressModeU", "addressModeV", "addressModeW"].map(|name| {
                [Repeat, Mirror, Edge, Border, MirrorOnce][info.scalar(name).min(4) as usize]
            }),
            border: [border >= 4, border >= 2],
            bias: number("mipLodBias"),
            levels: [number("minLod"), number("maxLod")],
        }))
    }

    pub fn of_opencl(properties: &[Structure]) -> Option<Self> {
        let [normalized, addressing, filter] = nirscope_opencl::SAMPLER_PROPERTIES
            .map(|(name, _)| properties.first().map(|own| own.scalar(name)));
        // OpenCL's constants count up in their last digit as NIR's do.
        Some(Self::inline(InlineSampler {
            addressing: (addressing? & 0xf) as u8,
            normalized: normalized? != 0,
            linear: filter? & 1 != 0,
        }))
    }

    pub fn inline(sampler: InlineSampler) -> Self {
        let addressing =
            [Edge, Edge, Border, Repeat, Mirror][usize::from(sampler.addressing.min(4))];
        Self {
            is_normalized: sampler.normalized,
            is_linear: [sampler.linear, sampler.linear, false],
            addressing: [addressing; 3],
            ..Self::default()
        }
    }

    /// `fetch` gives the texel at an offset in the resource.
    pub fn sample(
        &self,
        texture: &Texture,
        point: &SamplePoint,
        fetch: &mut impl FnMut(usize) -> [u64; 4],
    ) -> [u64; 4] {
        let level = (point.level + self.bias).max(self.levels[0]).min(self.levels[1]);
        let is_linear = self.is_linear[usize::from(level > 0.0)] && !texture.format.is_integer();
        let level = level.max(0.0).min(texture.levels.len() as f64 - 1.0);
        let mut at = |level: f64| self.filter(texture, point, level as usize, is_linear, fetch);
        if !self.is_linear[2] || level.fract() == 0.0 || texture.format.is_integer() {
            return at((level - 0.5).ceil());
        }
        let (near, far) = (at(level.floor()), at(level.ceil()));
        let blend = |channel: usize| {
            decode(near[channel], 32) * (1.0 - level.fract())
                + decode(far[channel], 32) * level.fract()
        };
        std::array::from_fn(|channel| encode(blend(channel), 32))
    }

    pub fn filters(&self) -> bool {
        self.is_linear != [false; 3]
    }

    /// The points at which a sample takes its extreme values, given the intervals of its three
    /// coordinates, its layer and its level. `None` if an interval spans over a texel or a level.
    pub fn list_extreme_points(
        &self,
        texture: &Texture,
        point: &SamplePoint,
        intervals: [Interval; 5],
    ) -> Option<Vec<SamplePoint>> {
        let last_level = texture.levels.len() as f64 - 1.0;
        let level = (point.level + self.bias).max(self.levels[0]).min(self.levels[1]);
        let extent = texture.levels[level.max(0.0).min(last_level).ceil() as usize].extent;
        let mut points = vec![*point];
        for (axis, interval) in intervals.into_iter().enumerate() {
            let (scale, margin) = match axis {
                0..=2 if axis >= point.dimensions => continue,
                0..=2 if self.is_normalized => (f64::from(extent[axis].max(1)), SUBTEXEL_PRECISION),
                // An exact unnormalized coordinate needs no rounding to select a texel.
                0..=2 if !self.filters() && interval.low == interval.high => continue,
                0..=2 => (1.0, SUBTEXEL_PRECISION),
                4 if last_level > 0.0 && interval.low.fract() != 0.0 => (1.0, SUBTEXEL_PRECISION),
                _ if interval.low == interval.high => continue,
                _ => (1.0, 0.0),
            };
            let (low, high) = (interval.low * scale - margin, interval.high * scale + margin);
            if interval.may_be_nan || !interval.is_finite() || high - low > 1.0 {
                return None;
            }
            // A linear filter has an extreme at each texel's centre.
            let centre = (high - 0.5).floor() + 0.5;
            let values = [low, high].into_iter().chain((centre > low).then_some(centre));
            let move_point = |mut point: SamplePoint, value: f64| {
                *point.coordinates.get_mut(axis).unwrap_or(&mut point.level) = value / scale;
                point
            };
            points = values
                .flat_map(|value| points.iter().map(move |&point| move_point(point, value)))
                .collect();
        }
        Some(points)
    }

    pub fn gather(
        &self,
        texture: &Texture,
        point: &SamplePoint,
        channel: usize,
        fetch: &mut impl FnMut(usize) -> [u64; 4],
    ) -> [u64; 4] {
        let [x, y, _] =
            self.position(texture, point, 0).map(|position| (position - 0.5).floor() as i64);
        [[0, 1], [1, 1], [1, 0], [0, 0]].map(|[right, down]| {
            texture.swizzled(self.texel(texture, point, 0, [x + right, y + down, 0], fetch))
                [channel]
        })
    }

    fn filter(
        &self,
        texture: &Texture,
        point: &SamplePoint,
        level: usize,
        is_linear: bool,
        fetch: &mut impl FnMut(usize) -> [u64; 4],
    ) -> [u64; 4] {
        let position = self.position(texture, point, level);
        if !is_linear {
            return self.texel(
                texture,
                point,
                level,
                position.map(|position| position.floor() as i64),
                fetch,
            );
        }
        let (start, mut sum) = (position.map(|position| (position - 0.5).floor()), [0.0; 4]);
        for corner in 0..1 << point.dimensions {
            let step = |axis: usize| f64::from(corner >> axis & 1);
            let weight = (0..point.dimensions)
                .map(|axis| 1.0 - (position[axis] - 0.5 - start[axis] - step(axis)).abs())
                .product::<f64>();
            if weight > 0.0 {
                let texel = self.texel(
                    texture,
                    point,
                    level,
                    std::array::from_fn(|axis| (start[axis] + step(axis)) as i64),
                    fetch,
                );
                for (sum, value) in sum.iter_mut().zip(texel) {
                    *sum += weight * decode(value, 32);
                }
            }
        }
        sum.map(|value| encode(value, 32))
    }

    /// In texels.
    fn position(&self, texture: &Texture, point: &SamplePoint, level: usize) -> [f64; 3] {
        std::array::from_fn(|axis| {
            let scale =
                if self.is_normalized { texture.levels[level].extent[axis].into() } else { 1.0 };
            (point.coordinates[axis] * scale).clamp(-1e12, 1e12) + f64::from(point.offsets[axis])
        })
    }

    fn texel(
        &self,
        texture: &Texture,
        point: &SamplePoint,
        level: usize,
        position: [i64; 3],
        fetch: &mut impl FnMut(usize) -> [u64; 4],
    ) -> [u64; 4] {
        let mut wrapped = [
            0,
            0,
            0,
            (point.coordinates[3].round_ties_even() as i64).clamp(0, i64::from(texture.layers) - 1)
                as i32,
        ];
        for axis in 0..point.dimensions {
            let (at, size) = (position[axis], i64::from(texture.levels[level].extent[axis]).max(1));
            let mirrored = |at: i64| if at < 0 { -1 - at } else { at };
            wrapped[axis] = match self.addressing[axis] {
                Repeat => at.rem_euclid(size),
                Mirror => size - 1 - mirrored(at.rem_euclid(2 * size) - size),
                Edge => at.clamp(0, size - 1),
                Border => at.clamp(-1, size),
                MirrorOnce => mirrored(at).min(size - 1),
            } as i32;
        }
        texture.locate(wrapped, level as u32).map_or_else(
            || {
                let is_used = |channel: usize| texture.format.used() >> channel & 1 != 0;
                let is_one = |channel: usize| {
                    if is_used(channel) { self.border[channel / 3] } else { channel == 3 }
                };
                std::array::from_fn(
                    |channel| if is_one(channel) { texture.format.one() } else { 0 },
                )
            },
            fetch,
        )
    }
}

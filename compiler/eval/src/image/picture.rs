//! An image resource, for people to look at.

use nirscope_format::{Compile, Dispatch};

use super::Texture;
use crate::number::decode;
use crate::writes::word;
use crate::{Error, Result};

const MARK: [u8; 3] = [255, 0, 255];

/// The first level, with its layers or slices one below the other.
pub struct Picture {
    pub width: u32,
    pub height: u32,
    pub rgb: Vec<u8>,
    /// How many texels differ.
    pub marked: usize,
}

impl Picture {
    /// Texels for which `differs` holds, given the range of their bytes, are magenta. If there are
    /// any, the rest are dimmed.
    pub fn new(
        compile: &Compile,
        dispatch: &Dispatch,
        argument: usize,
        bytes: &[u8],
        differs: &dyn Fn(std::ops::Range<usize>) -> bool,
    ) -> Result<Self> {
        let of = if let Compile::Pipeline(_) = compile {
            Texture::of_vulkan
        } else {
            Texture::of_opencl
        };
        let texture = dispatch
            .arguments
            .get(argument)
            .and_then(|argument| of(dispatch, argument))
            .ok_or(Error::Limit("it is not an image"))??;
        let ([width, height, depth], format) = (texture.levels[0].extent, &texture.format);
        let rows = (0..texture.layers).flat_map(|layer| {
            (0..depth).flat_map(move |z| (0..height).map(move |y| [y, z, layer]))
        });
        let places = rows.flat_map(|[y, z, layer]| {
            (0..width).map(move |x| [x, y, z, layer].map(|at| at as i32))
        });
        let colour = |at: usize| {
            let texel =
                format.unpack(u128::from(word(bytes, at + 8)) << 64 | u128::from(word(bytes, at)));
            let shade = |value: u64| {
                if format.is_integer() {
                    (value as i32).clamp(0, 255) as u8
                } else {
                    (decode(value, 32) * 255.0).round() as u8
                }
            };
            let colour = std::array::from_fn(|channel| {
                shade(texel[if format.used() == 1 { 0 } else { channel }])
            });
            (!differs(at..at + format.size as usize)).then_some(colour)
        };
        let texels: Vec<Option<[u8; 3]>> =
            places.filter_map(|place| texture.locate(place, 0)).map(colour).collect();
        let marked = texels.iter().filter(|texel| texel.is_none()).count();
        let rgb = texels
            .iter()
            .flat_map(|texel| {
                texel.map_or(MARK, |colour| colour.map(|shade| shade >> u8::from(marked > 0)))
            })
            .collect();
        Ok(Self { width, height: height * depth * texture.layers, rgb, marked })
    }
}

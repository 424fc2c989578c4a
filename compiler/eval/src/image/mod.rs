//! Images as a shader sees them.

mod format;
mod picture;
mod sampler;

use nirscope_format::{Argument, Bound, Dispatch};

pub use format::Format;
pub use picture::Picture;
pub use sampler::{SamplePoint, Sampler};

use crate::program::Update;
use crate::{Error, Result, unsupported};

/// Every operation has these inputs, and then any values that it stores.
pub mod input {
    pub const TEXTURE: usize = 0;
    pub const SAMPLER: usize = 1;
    /// Three, and then the layer.
    pub const COORDINATES: usize = 2;
    pub const LEVEL: usize = 6;
    pub const OFFSETS: usize = 7;
    pub const VALUES: usize = 10;
}

pub enum ImageOp {
    Fetch,
    Store,
    Atomic(Update),
    /// Of so many dimensions.
    Sample(usize),
    /// One channel of the four texels that filtering would blend.
    Gather(usize),
    /// Width, height, depth, layers, levels, and OpenCL's channel type and order.
    Describe,
}

#[derive(Clone)]
pub struct Texture {
    pub resource: usize,
    pub format: Format,
    /// Those of the view.
    levels: Vec<Level>,
    layers: u32,
    /// A channel for each of the result's, or 4 for zero and 5 for one.
    swizzle: [usize; 4],
    opencl: [u32; 2],
}

#[derive(Clone)]
struct Level {
    offset: u64,
    layer_size: u64,
    extent: [u32; 3],
}

impl Texture {
    /// `None` if the argument is no image.
    pub fn of_vulkan(dispatch: &Dispatch, argument: &Argument) -> Option<Result<Self>> {
        let view = match argument.bound {
            Bound::Image(view) => view,
            Bound::Texels(format) => {
                let texels = |format: Format| {
                    let extent = [(argument.size / u64::from(format.size)) as u32, 1, 1];
                    Self::plain(
                        argument.resource,
                        format,
                        vec![Level { offset: argument.offset, layer_size: 0, extent }],
                        1,
                    )
                };
                return Some(Format::of_vulkan(format).map(texels));
            }
            _ => return None,
        };
        let image = dispatch.resources[argument.resource].image?;
        let texture = || {
            let format = Format::of_vulkan(view.format)?;
            let is_alike = nirscope_vulkan::format_info(image.format)
                .is_some_and(|own| own.size == format.size && own.block == [1, 1]);
            let Some((levels, _)) = nirscope_vulkan::levels(&image)
                .filter(|_| is_alike && image.samples <= 1 && view.layers[0] < image.layers)
            else {
                return unsupported("this kind of image view");
            };
            let level = |own: nirscope_vulkan::Level| Level {
                offset: own.offset + u64::from(view.layers[0]) * own.layer_size,
                layer_size: own.layer_size,
                extent: [own.extent.width, own.extent.height, own.extent.depth],
            };
            let levels = levels
                .into_iter()
                .skip(view.levels[0] as usize)
                .take(view.levels[1] as usize)
                .map(level)
                .collect();
            // `VkComponentSwizzle` has identity, zero and one before the channels.
            let swizzle = std::array::from_fn(|channel| {
                [channel, 4, 5, 0, 1, 2, 3]
                    .get(view.swizzle[channel] as usize)
                    .copied()
                    .unwrap_or(channel)
            });
            Self {
                swizzle,
                ..Self::plain(
                    argument.resource,
                    format,
                    levels,
                    view.layers[1].min(image.layers - view.layers[0]),
                )
            }
            .checked(dispatch)
        };
        Some(texture())
    }

    pub fn of_opencl(dispatch: &Dispatch, argument: &Argument) -> Option<Result<Self>> {
        let image = dispatch
            .resources
            .get(argument.resource)
            .filter(|_| argument.bound.has_resource())?
            .image?;
        let texture = |format: Format| {
            let extent = image.extent.map(|size| size.max(1));
            let layer_size = extent
                .iter()
                .fold(u64::from(format.size), |size, &count| size.saturating_mul(count.into()));
            let plain = Self::plain(
                argument.resource,
                format,
                vec![Level { offset: 0, layer_size, extent }],
                image.layers.max(1),
            );
            Self { opencl: [image.channel_type, image.format], ..plain }.checked(dispatch)
        };
        Some(Format::of_opencl(image.format, image.channel_type).and_then(texture))
    }

    /// Where a texel lies in the resource, given its coordinates and layer.
    #[inline]
    pub fn locate(&self, [x, y, z, layer]: [i32; 4], level: u32) -> Option<usize> {
        let own = self.levels.get(level as usize)?;
        let [width, height, depth] = own.extent.map(u64::from);
        let [x, y, z, layer] = [x, y, z, layer].map(|coordinate| u64::from(coordinate as u32));
        let is_within = x < width && y < height && z < depth && layer < self.layers.into();
        is_within.then(|| {
            (own.offset
                + layer * own.layer_size
                + ((z * height + y) * width + x) * u64::from(self.format.size)) as usize
        })
    }

    pub fn describe(&self, level: u32) -> Option<[u32; 7]> {
        let [width, height, depth] = self.levels.get(level as usize)?.extent;
        Some([
            width,
            height,
            depth,
            self.layers,
            self.levels.len() as u32,
            self.opencl[0],
            self.opencl[1],
        ])
    }

    pub fn swizzled(&self, texel: [u64; 4]) -> [u64; 4] {
        let choices = [texel[0], texel[1], texel[2], texel[3], 0, self.format.one()];
        self.swizzle.map(|channel| choices[channel])
    }

    fn plain(resource: usize, format: Format, levels: Vec<Level>, layers: u32) -> Self {
        Self { resource, format, levels, layers, swizzle: [0, 1, 2, 3], opencl: [0; 2] }
    }

    fn checked(self, dispatch: &Dispatch) -> Result<Self> {
        let fits = |level: &Level| {
            level.layer_size.saturating_mul(self.layers.into()).saturating_add(level.offset)
                <= dispatch.resources[self.resource].size
        };
        if self.layers > 0 && !self.levels.is_empty() && self.levels.iter().all(fits) {
            Ok(self)
        } else {
            Err(Error::Limit("an image is larger than its data"))
        }
    }
}

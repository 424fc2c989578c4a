//! `BUFFER`, `IMAGE` and `SAMPLER`, and `EXPECT`.

use nirscope_format::{
    Blob, Expectation, Field, Image, Resource, Scalar, ScalarKind, Structure, Terms,
};
use nirscope_vulkan::registry::{FORMATS, FormatInfo};

use super::words::{Words, unsupported};
use crate::script::{MAX_BUFFER_SIZE, count, encode, float, pack};
use crate::seeds::SAMPLER_CREATE_INFO;

/// For floats that are given no tolerance, Amber allows 1e-6 percent.
const DEFAULT_RELATIVE_TOLERANCE: f64 = 1e-8;

pub struct Buffer {
    pub name: String,
    pub resource: Resource,
    /// What it would be, were it bound as an image.
    pub image: Image,
    layout: Layout,
}

#[derive(Clone, Copy)]
struct Layout {
    scalar: Scalar,
    lanes: usize,
    stride: usize,
    columns: usize,
    format: Option<&'static FormatInfo>,
}

impl Layout {
    /// `uint32`, `vec3<float>[]`, `mat2x4<double>` or a Vulkan format.
    fn named(name: &str, is_std140: bool) -> Option<Self> {
        if let Some(format) = FORMATS.iter().find(|info| info.name == name) {
            let lanes = format.components.len();
            return Some(Self {
                scalar: format.scalar()?,
                lanes,
                stride: lanes,
                columns: 1,
                format: Some(format),
            });
        }
        let element = name.trim_end_matches("[]");
        let (shape, scalar) =
            element.trim_end_matches('>').split_once('<').unwrap_or(("vec1", element));
        let (columns, lanes) = shape
            .strip_prefix("vec")
            .map(|lanes| ("1", lanes))
            .or_else(|| shape.strip_prefix("mat")?.split_once('x'))?;
        let [columns, lanes] =
            [columns, lanes].map(|size| size.parse().ok().filter(|size| (1..=4).contains(size)));
        let (columns, lanes, scalar): (usize, usize, _) =
            (columns?, lanes?, Scalar::named(scalar)?);
        let is_padded = is_std140 && (columns > 1 || element != name);
        let stride = lanes.next_power_of_two().max(if is_padded { 16 / scalar.len() } else { 1 });
        let is_alike = |info: &&FormatInfo| {
            info.components == &"RGBA"[..lanes]
                && info.scalar() == Some(scalar)
                && !info.numeric.ends_with("SCALED")
        };
        Some(Self { scalar, lanes, stride, columns, format: FORMATS.iter().find(is_alike) })
    }

    fn pack(
        self,
        values: impl Iterator<Item = Result<Vec<u8>, String>>,
    ) -> Result<Vec<u8>, String> {
        pack(self.scalar, [self.lanes, self.stride], values)
    }

    fn encode(self, word: &str) -> Result<Vec<u8>, String> {
        encode(self.scalar, word)
    }
}

impl Buffer {
    pub fn read(words: &mut Words) -> Result<Self, String> {
        let (name, key, ty) = (words.word()?.into(), words.word()?, words.word()?);
        let is_std140 = words.take("STD140");
        let layout = Layout::named(ty, is_std140)
            .filter(|_| matches!(key, "DATA_TYPE" | "FORMAT"))
            .ok_or_else(|| format!("{key} {ty} is not a type that is supported"))?;
        let mut image = Image {
            kind: 1,
            format: layout.format.map_or(0, |format| format.number),
            channel_type: 0,
            extent: [1; 3],
            layers: 1,
            levels: 1,
            samples: 1,
        };
        let (mut data, mut series) = (None, ("0", 0.0));
        while let Some(word) = words.next() {
            match word {
                "STD430" | "END" => {}
                "DIM_1D" | "DIM_2D" | "DIM_3D" => image.kind = u32::from(word.as_bytes()[4] - b'1'),
                "SIZE" | "WIDTH" => image.extent[0] = words.count()?,
                "HEIGHT" => image.extent[1] = words.count()?,
                "DEPTH" => image.extent[2] = words.count()?,
                "SAMPLES" => image.samples = words.count()?,
                "DATA" => data = Some(words.numbers()),
                "FILL" => series = (words.word()?, 0.0),
                "SERIES_FROM" => series = (words.word()?, float(words.expect("INC_BY")?.word()?)?),
                _ => return Err(unsupported(word)),
            }
        }
        let total = image.extent.iter().fold(layout.columns * layout.lanes, |total, &size| {
            total.saturating_mul(size as usize)
        });
        if total.saturating_mul(layout.scalar.len()) > MAX_BUFFER_SIZE {
            return Err(format!("{name} is over the limit of {} MiB", MAX_BUFFER_SIZE >> 20));
        }
        let (start, first) = (float(series.0)?, layout.encode(series.0));
        let bytes = match data {
            Some(values) => layout.pack(values.iter().map(|word| layout.encode(word))),
            None if series.1 == 0.0 => layout.pack(std::iter::repeat_n(first, total)),
            None => layout.pack((0..total).map(|position| {
                Ok(layout.scalar.encode_float(start + series.1 * position as f64))
            })),
        };
        Ok(Self { name, resource: Resource::holding(bytes?), image, layout })
    }

    /// What follows `EXPECT name IDX`.
    pub fn expect(&self, resource: usize, words: &mut Words) -> Result<Vec<Expectation>, String> {
        let layout = self.layout;
        let place = words
            .numbers()
            .iter()
            .map(|word| count::<u32>(word).map(u64::from))
            .collect::<Result<Vec<_>, _>>()?;
        let region = words
            .take("SIZE")
            .then(|| Ok::<[u32; 2], String>([words.count()?, words.count()?]))
            .transpose()?;
        let tolerance = |words: &mut Words| {
            words
                .take("TOLERANCE")
                .then(|| words.numbers().first().map(|&word| word.to_owned()))
                .flatten()
        };
        let (before, comparison, values) = (tolerance(words), words.word()?, words.numbers());
        let [absolute, relative] = match before.or_else(|| tolerance(words)) {
            None if layout.scalar.kind == ScalarKind::Float => [0.0, DEFAULT_RELATIVE_TOLERANCE],
            None => [0.0; 2],
            Some(word) => word.strip_suffix('%').map_or_else(
                || float(&word).map(|absolute| [absolute, 0.0]),
                |share| float(share).map(|share| [0.0, share / 100.0]),
            )?,
        };
        let mut terms = Terms {
            scalar: layout.scalar,
            lanes: layout.lanes as u8,
            stride: layout.stride as u8,
            absolute,
            relative,
            ulps: None,
        };
        let (offsets, bytes) = match (comparison, place.as_slice(), region) {
            ("EQ", &[offset], None) => {
                // Padding after the last value need not be in the buffer.
                let mut bytes = layout.pack(values.iter().map(|word| layout.encode(word)))?;
                bytes.truncate(
                    bytes.len()
                        - if values.len().is_multiple_of(layout.lanes) && !values.is_empty() {
                            (layout.stride - layout.lanes) * layout.scalar.len()
                        } else {
                            0
                        },
                );
                (vec![offset], bytes)
            }
            ("EQ_RGB" | "EQ_RGBA", &[x, y], Some([width, height]))
                if layout.scalar.kind == ScalarKind::Unorm && layout.scalar.size == 1 =>
            {
                let channels = layout.format.map_or("", |format| format.components);
                let channel = |name| {
                    "RGBA"
                        .find(name)
                        .and_then(|position| values.get(position))
                        .map_or(Ok(0), |word| count::<u8>(word))
                };
                let [across, down, _] = self.image.extent.map(u64::from);
                (x + u64::from(width) <= across && y + u64::from(height) <= down)
                    .ok_or("the region lies outside the image")?;
                terms.lanes = terms.lanes.min(values.len() as u8);
                let rows =
                    (y..y + u64::from(height)).map(|row| (row * across + x) * layout.stride as u64);
                (
                    rows.collect(),
                    channels
                        .chars()
                        .map(channel)
                        .collect::<Result<Vec<_>, _>>()?
                        .repeat(width as usize),
                )
            }
            _ => return Err(unsupported(&format!("this use of {comparison}"))),
        };
        let bytes = Blob::new(bytes);
        Ok(offsets
            .into_iter()
            .map(|offset| Expectation {
                resource,
                offset,
                bytes: bytes.clone(),
                terms: Some(terms),
            })
            .collect())
    }

    /// That another resource holds what this one was given.
    pub fn as_expectation(&self, resource: usize) -> Expectation {
        let Layout { scalar, lanes, stride, .. } = self.layout;
        let terms = Terms {
            scalar,
            lanes: lanes as u8,
            stride: stride as u8,
            absolute: 0.0,
            relative: 0.0,
            ulps: None,
        };
        Expectation {
            resource,
            offset: 0,
            bytes: Blob::new(self.resource.bytes()),
            terms: Some(terms),
        }
    }
}

pub fn sampler(words: &mut Words) -> Result<Structure, String> {
    const FILTERS: &[&str] = &["nearest", "linear"];
    const MODES: &[&str] =
        &["repeat", "mirrored_repeat", "clamp_to_edge", "clamp_to_border", "mirror_clamp_to_edge"];
    const BORDERS: &[&str] = &[
        "float_transparent_black",
        "int_transparent_black",
        "float_opaque_black",
        "int_opaque_black",
        "float_opaque_white",
        "int_opaque_white",
    ];
    let mut fields = Vec::new();
    while let Some(word) = words.next() {
        let (name, choices) = match word {
            "MAG_FILTER" => ("magFilter", FILTERS),
            "MIN_FILTER" => ("minFilter", FILTERS),
            "ADDRESS_MODE_U" => ("addressModeU", MODES),
            "ADDRESS_MODE_V" => ("addressModeV", MODES),
            "ADDRESS_MODE_W" => ("addressModeW", MODES),
            "BORDER_COLOR" => ("borderColor", BORDERS),
            "MIN_LOD" => ("minLod", &[][..]),
            "MAX_LOD" => ("maxLod", &[][..]),
            "NORMALIZED_COORDS" => continue,
            "UNNORMALIZED_COORDS" => ("unnormalizedCoordinates", &[][..]),
            _ => return Err(unsupported(word)),
        };
        let value = match choices {
            [] if name.ends_with("Lod") => (float(words.word()?)? as f32).to_bits().into(),
            [] => 1,
            _ => words.word().and_then(|given| {
                choices
                    .iter()
                    .position(|choice| *choice == given)
                    .ok_or_else(|| format!("{given} is not a {word}"))
            })? as u64,
        };
        fields.push(Field { name: name.into(), values: vec![value] });
    }
    Ok(Structure { s_type: SAMPLER_CREATE_INFO, fields, ..Structure::default() })
}

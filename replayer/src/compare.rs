//! Compares what a dispatch left with what it should have, as the types that the shader declares.

use std::borrow::Cow;

use nirscope_diagnosis::{Difference, Element};
use nirscope_eval::Discrepancy;
use nirscope_format::{
    Bound, Compile, Dispatch, Image, Results, Scalar, ScalarKind, Source, Terms,
};
use nirscope_hw::Parameter;
use nirscope_spirv::{Contents, Module};
use nirscope_vulkan::format_info;

const MAX_ELEMENTS: usize = 4;

/// What a shader makes of each resource of a dispatch.
pub struct Declarations(Vec<Declared>);

#[derive(Default)]
struct Declared {
    names: Vec<String>,
    size: usize,
    /// Each binding's offset and size, and what it holds.
    parts: Vec<(u64, u64, Contents)>,
    /// With the size of a texel.
    image: Option<(Image, u64)>,
}

impl Declarations {
    pub fn new(compile: &Compile, dispatch: &Dispatch, parameters: &[Parameter]) -> Self {
        let mut all = Vec::from_iter(
            dispatch
                .resources
                .iter()
                .map(|resource| Declared { size: resource.size as usize, ..Declared::default() }),
        );
        let stage =
            if let Compile::Pipeline(pipeline) = compile { pipeline.stages.first() } else { None };
        let words = stage
            .and_then(|stage| stage.module.as_ref())
            .map(|module| nirscope_spirv::words(module.bytes()))
            .unwrap_or_default();
        let module = Module::new(&words);
        let entry_point = module
            .entry_points()
            .into_iter()
            .find(|own| stage.is_some_and(|stage| stage.entry_point == own.name));
        let descriptors = entry_point.map(|own| module.descriptors(&own)).unwrap_or_default();
        for argument in dispatch.arguments.iter().filter(|argument| argument.bound.has_resource()) {
            let resource = &dispatch.resources[argument.resource];
            let parameter = parameters.get(argument.binding as usize);
            let declared = descriptors
                .iter()
                .find(|own| own.used && (own.set, own.binding) == (argument.set, argument.binding));
            let texels =
                |format| format_info(format).and_then(|info| info.scalar()).map(Contents::array_of);
            let contents = match (&argument.bound, stage, resource.image) {
                (Bound::Image(view), Some(_), _) => texels(view.format),
                (Bound::Texels(format), ..) => texels(*format),
                (_, Some(_), _) => declared.and_then(|own| module.contents(own.ty)),
                (_, None, Some(image)) => {
                    nirscope_opencl::channel_scalar(image.channel_type).map(Contents::array_of)
                }
                (_, None, None) => parameter.and_then(|own| pointee(&own.type_name)),
            };
            let own = &mut all[argument.resource];
            own.names.push(match (stage, parameter) {
                (Some(_), _) if declared.is_some_and(|own| own.count > 1) => format!(
                    "set {}, binding {}[{}]",
                    argument.set, argument.binding, argument.element
                ),
                (Some(_), _) => format!("set {}, binding {}", argument.set, argument.binding),
                (None, Some(parameter)) if !parameter.name.is_empty() => {
                    format!("argument {} ({})", argument.binding, parameter.name)
                }
                (None, _) => format!("argument {}", argument.binding),
            });
            let size = if argument.bound == Bound::Pointer { u64::MAX } else { argument.size };
            own.parts.extend(contents.map(|contents| (argument.offset, size, contents)));
            let texels = |image: &Image| {
                image
                    .extent
                    .iter()
                    .chain([&image.layers])
                    .fold(1u64, |count, &size| count.saturating_mul(size.into()))
                    .max(1)
            };
            own.image = resource
                .image
                .filter(|image| image.levels == 1)
                .map(|image| (image, (resource.size / texels(&image)).max(1)));
        }
        for (own, resource) in
            all.iter_mut().zip(&dispatch.resources).filter(|(own, _)| own.names.is_empty())
        {
            own.names.push(if resource.address == 0 {
                "a buffer that is not bound".into()
            } else {
                format!("the memory at {:#x}", resource.address)
            });
            own.parts.extend(
                module
                    .addressed_scalar()
                    .map(|scalar| (0, resource.size, Contents::array_of(scalar))),
            );
        }
        Self(all)
    }
}

impl Declarations {
    /// In the form that a comparison gives.
    pub fn describe(&self, discrepancies: &[Discrepancy]) -> Vec<Difference> {
        let describe = |all: &[Discrepancy]| {
            let own = &self.0[all[0].resource];
            let element = |each: &Discrepancy| {
                let declared = own
                    .scalar(each.offset, None)
                    .filter(|declared| declared.size == each.scalar.size);
                own.element(
                    each.offset,
                    declared.or(Some(each.scalar).filter(|&scalar| scalar != Scalar::WORD)),
                    [each.expected, each.actual],
                )
            };
            Difference {
                resource: own.name(),
                compared: own.size.div_ceil(all[0].scalar.len()).max(all.len()),
                differing: all.len(),
                elements: all.iter().take(MAX_ELEMENTS).map(element).collect(),
            }
        };
        discrepancies.chunk_by(|a, b| a.resource == b.resource).map(describe).collect()
    }

    /// `result[3] in set 0, binding 1`.
    pub fn place(&self, resource: usize, offset: usize) -> String {
        let own = &self.0[resource];
        let start = (offset.saturating_sub(7)..=offset)
            .rev()
            .find_map(|at| Some((at, own.scalar(at, None)?)))
            .unwrap_or((offset, Scalar::WORD));
        format!("{} in {}", own.path(start.0, start.1), own.name())
    }
}

/// Of `float4*`, say.
fn pointee(type_name: &str) -> Option<Contents> {
    let name = type_name.trim_end_matches(['*', ' ']).replace("unsigned ", "u");
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let (scalars, size) =
        Scalar::named(base).map(|scalar| (Contents::array_of(scalar), u64::from(scalar.size)))?;
    let vectors = |lanes: u8| Contents::Array {
        stride: u64::from(lanes).next_power_of_two() * size,
        element: scalars.clone().into(),
    };
    Some(name[base.len()..].parse().map_or(scalars.clone(), vectors))
}

/// A resource, an offset in it, and what it should hold from there.
type Claim<'a> = (usize, usize, Cow<'a, [u8]>, Option<Terms>);

pub fn claims<'a>(dispatch: &'a Dispatch, results: &'a Results) -> Vec<Claim<'a>> {
    let listed = results
        .expected
        .iter()
        .map(|own| (own.resource, own.offset as usize, own.bytes.bytes().into(), own.terms));
    let is_untouched = |position: &usize| {
        results.source == Source::Recording
            && results.expected.iter().all(|own| own.resource != *position)
    };
    let untouched = (0..dispatch.resources.len()).filter(is_untouched).map(|position| {
        let resource = &dispatch.resources[position];
        (
            position,
            0,
            resource
                .contents
                .as_ref()
                .map_or_else(|| resource.bytes().into(), |own| own.bytes().into()),
            None,
        )
    });
    listed.chain(untouched).collect()
}

impl Declarations {
    /// Adds to what is known to differ. `tolerance` is the user's, for floats that come with none.
    pub fn compare(
        &self,
        resource: usize,
        start: usize,
        [expected, actual]: [&[u8]; 2],
        terms: Option<Terms>,
        tolerance: Option<f64>,
        found: &mut Vec<Difference>,
    ) {
        let own = &self.0[resource];
        let scalars = || {
            let mut at = 0;
            std::iter::from_fn(move || {
                let scalar =
                    terms.map(|terms| terms.scalar).or_else(|| own.scalar(start + at, None));
                let size = scalar.unwrap_or(Scalar::WORD).len().min(if scalar.is_some() {
                    8
                } else {
                    4 - (start + at) % 4
                });
                at += size;
                (at - size < expected.len()).then(|| (at - size..at.min(expected.len()), scalar))
            })
        };
        // A sum that cancels is only as exact as its terms, which are likely as large as its
        // neighbours.
        let floats = scalars().filter_map(|(bytes, scalar)| {
            scalar
                .filter(|own| own.kind == ScalarKind::Float)
                .map(|own| own.float(own.bits(&expected[bytes])).abs())
        });
        let mut sizes = Vec::from_iter(floats.filter(|size| size.is_normal()));
        let middle = sizes.len() / 2;
        let typical = if sizes.is_empty() {
            0.0
        } else {
            *sizes.select_nth_unstable_by(middle, f64::total_cmp).1
        };

        let mut difference = Difference { resource: own.name(), ..Difference::default() };
        for (position, (bytes, declared)) in scalars().enumerate() {
            if terms.is_some_and(|terms| {
                position % usize::from(terms.stride.max(1)) >= terms.lanes.into()
            }) {
                continue;
            }
            let scalar = declared.unwrap_or(Scalar::WORD);
            let bits = [expected, actual].map(|all| scalar.bits(&all[bytes.clone()]));
            difference.compared += 1;
            if bits[0] == bits[1] || is_close(scalar, bits, terms, tolerance, typical) {
                continue;
            }
            difference.differing += 1;
            if difference.elements.len() < MAX_ELEMENTS {
                difference.elements.push(own.element(start + bytes.start, declared, bits));
            }
        }
        match found.iter_mut().find(|earlier| earlier.resource == difference.resource) {
            Some(earlier) => {
                (earlier.compared, earlier.differing) = (
                    earlier.compared + difference.compared,
                    earlier.differing + difference.differing,
                );
                earlier.elements.extend(
                    difference.elements.into_iter().take(MAX_ELEMENTS - earlier.elements.len()),
                );
            }
            None => found.push(difference),
        }
    }
}

fn is_close(
    scalar: Scalar,
    bits: [u64; 2],
    terms: Option<Terms>,
    tolerance: Option<f64>,
    typical: f64,
) -> bool {
    let [expected, actual] = bits.map(|bits| scalar.float(bits));
    let allowed = match (terms, scalar.kind) {
        (Some(Terms { ulps: Some(_), .. }), ScalarKind::Float) if !expected.is_finite() => {
            return expected.is_nan() || !actual.is_nan();
        }
        (Some(Terms { ulps: Some(ulps), absolute, .. }), ScalarKind::Float) => {
            absolute.max(ulps * (scalar.float(bits[0] + 1) - expected).abs())
        }
        (Some(terms), _) => terms.absolute.max(terms.relative * expected.abs()),
        (None, ScalarKind::Int | ScalarKind::Uint) => 0.0,
        (None, ScalarKind::Float) => {
            let usual = match scalar.size {
                2 => 1e-2,
                4 => 1e-4,
                _ => 1e-10,
            };
            tolerance.unwrap_or(usual) * expected.abs().max(typical)
        }
        // Filtering need not be exact, and a float that is off by a hair may round to the next
        // step.
        (None, ScalarKind::Unorm | ScalarKind::Snorm) => {
            let share = tolerance.unwrap_or(if scalar.size == 1 { 1e-2 } else { 1e-3 });
            (share * 256f64.powi(scalar.size.into())).max(share.ceil())
        }
    };
    match scalar.kind {
        ScalarKind::Float if expected.is_finite() => (expected - actual).abs() <= allowed,
        ScalarKind::Float => expected.is_nan() && actual.is_nan(),
        _ => (scalar.integer(bits[0]) - scalar.integer(bits[1])).abs() as f64 <= allowed,
    }
}

impl Declared {
    fn name(&self) -> String {
        self.names.join(", which overlaps ")
    }

    /// The expected bits come first.
    fn element(&self, offset: usize, declared: Option<Scalar>, bits: [u64; 2]) -> Element {
        let [expected, actual] = bits.map(|bits| {
            declared.map_or_else(|| format!("{bits:#010x}"), |scalar| scalar.show(bits))
        });
        let ty = declared.map_or("untyped".into(), |scalar| scalar.to_string());
        Element {
            path: self.path(offset, declared.unwrap_or(Scalar::WORD)),
            offset,
            ty,
            expected,
            actual,
        }
    }

    /// The scalar that starts at an offset.
    fn scalar(&self, offset: usize, mut path: Option<&mut String>) -> Option<Scalar> {
        self.parts.iter().find_map(|(start, size, contents)| {
            let within = (offset as u64).checked_sub(*start).filter(|within| within < size)?;
            path.iter_mut().for_each(|path| path.clear());
            contents
                .at(within, path.as_deref_mut())
                .filter(|&(_, own)| own == within)
                .map(|(scalar, _)| scalar)
        })
    }

    fn path(&self, offset: usize, scalar: Scalar) -> String {
        if let Some((image, texel_size)) = self.image {
            let [width, height, _] = image.extent.map(|size| u64::from(size.max(1)));
            let texel = offset as u64 / texel_size;
            let slice = if image.layers > 1 || image.extent[2] > 1 {
                format!(", {}", texel / width / height)
            } else {
                String::new()
            };
            return format!(
                "texel ({}, {}{slice})[{}]",
                texel % width,
                texel / width % height,
                offset as u64 % texel_size / u64::from(scalar.size)
            );
        }
        let mut path = String::new();
        if self.scalar(offset, Some(&mut path)) == Some(scalar) {
            path
        } else {
            format!("byte {offset}")
        }
    }
}

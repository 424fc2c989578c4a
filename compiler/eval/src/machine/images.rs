//! One invocation's operation on an image.

use super::Machine;
use super::analysis::Target;
use super::races::AccessKind;
use crate::bounds::Bounds;
use crate::image::{ImageOp, SamplePoint, Sampler, Texture, input};
use crate::number::decode;
use crate::objects::Space;
use crate::options::Analysis;
use crate::outcome::HazardKind;
use crate::program::Operation;
use crate::taint::{
    BOUNDED, Datum, INPUT, Taint, UNBOUNDED, UNCERTAIN, UNINITIALIZED, UNSPECIFIED, derive_taint,
    drop_bounds,
};
use crate::{Result, unsupported};

type Inputs = [Datum; input::VALUES];

impl<'a> Machine<'a> {
    pub(super) fn image(
        &mut self,
        operation: &Operation,
        kind: &ImageOp,
        lane: usize,
    ) -> Result<()> {
        let inputs: Inputs =
            std::array::from_fn(|index| self.columns.load(operation.ins[index], lane));
        let input_taint = derive_taint(inputs.iter().fold(0, |all, input| all | input.taint));
        let descriptors = &self.program.objects.descriptors;
        let descriptor = |index: usize| descriptors.get(&inputs[index].bits);
        let Some(texture) = descriptor(input::TEXTURE).and_then(|found| found.texture.as_ref())
        else {
            return unsupported("an image that is not bound");
        };
        let texture = texture.as_ref().map_err(Clone::clone)?;
        let coordinates = std::array::from_fn(|axis| {
            let offset = if axis < 3 { inputs[input::OFFSETS + axis].bits } else { 0 };
            inputs[input::COORDINATES + axis].bits.wrapping_add(offset) as i32
        });
        let level = inputs[input::LEVEL].bits as u32;
        let operands = &operation.ins[input::VALUES..];
        let space = Space::Resource(texture.resource);
        if !operands.is_empty() && input_taint & UNINITIALIZED != 0 {
            self.hazard(HazardKind::UndefinedAddress, operation.site.into(), lane, |_, hazard| {
                hazard.place = "a texel".into()
            });
        }
        if !operands.is_empty() && input_taint & UNCERTAIN != 0 {
            self.outcome.writes.clobber(texture.resource, drop_bounds(input_taint));
        }

        if !operands.is_empty() && texture.locate(coordinates, level).is_none() {
            self.outcome.writes.overrun_images.insert(texture.resource);
        }

        let selector = match self.options.analysis {
            Analysis::InputDependence => input_taint | INPUT,
            _ => input_taint,
        };
        let select = |value: Datum| value.selected_by(selector);
        let results: smallvec::SmallVec<Datum, 4> = match (kind, texture.locate(coordinates, level))
        {
            (ImageOp::Describe, _) => match texture.describe(level) {
                Some(sizes) => {
                    sizes.iter().map(|&size| Datum::unbounded(size.into(), selector)).collect()
                }
                None => smallvec::from_elem(Datum::unbounded(0, selector | UNSPECIFIED), 7),
            },
            (ImageOp::Sample(_) | ImageOp::Gather(_), _) => {
                let Some(sampler) =
                    descriptor(input::SAMPLER).and_then(|found| found.sampler.as_ref())
                else {
                    return unsupported("a sampler that is not bound");
                };
                let sampler = sampler.as_ref().map_err(Clone::clone)?;
                self.sample((texture, sampler), kind, &inputs, lane, selector).into()
            }
            // A store outside an image is dropped, as with robust image access.
            (_, None) => smallvec::from_elem(Datum::unbounded(0, selector | UNSPECIFIED), 4),
            (ImageOp::Fetch, Some(offset)) => {
                let mut taint = 0;
                let texel = texture.swizzled(self.load_texel(texture, offset, lane, &mut taint));
                let is_bounded = self.options.tracks_bounds() && taint & UNCERTAIN == 0;
                let bound = |bits| match is_bounded {
                    true => Datum::new(bits, taint, texture.format.bound_channels(&[bits], false)),
                    false => Datum::unbounded(bits, taint),
                };
                texel.map(bound).map(select).into()
            }
            (ImageOp::Store, Some(offset)) => {
                let values =
                    std::array::from_fn(|channel| self.columns.load(operands[channel], lane));
                for (start, length, piece) in
                    texture.format.pack(&values, self.options.tracks_bounds())
                {
                    let target = Target { lane, space, offset: offset + start, length };
                    let piece = piece.selected_by(input_taint & UNCERTAIN);
                    self.store_target(operation, target, None, piece, texture.format.mark());
                }
                return Ok(());
            }
            (ImageOp::Atomic(update), Some(offset)) => {
                let target =
                    Target { lane, space, offset, length: (texture.format.size as usize).min(8) };
                let old = self.load_target(target);
                let old = self.analyze_read(target, AccessKind::Atomic, old);
                let new = self.apply_update(update, &old, operands, lane);
                self.store_target(operation, target, Some(update), new, texture.format.mark());
                let operand = self.columns.load(operands[0], lane);
                [select(self.analyze_atomic_result(target, &operand, old))].into()
            }
        };
        for (&out, result) in operation.outs.iter().zip(results) {
            self.columns.store(out, lane, result);
        }
        Ok(())
    }

    fn sample(
        &mut self,
        (texture, sampler): (&Texture, &Sampler),
        kind: &ImageOp,
        inputs: &Inputs,
        lane: usize,
        input_taint: Taint,
    ) -> [Datum; 4] {
        let point = SamplePoint {
            coordinates: std::array::from_fn(|axis| {
                decode(inputs[input::COORDINATES + axis].bits, 32)
            }),
            dimensions: if let ImageOp::Sample(dimensions) = *kind { dimensions } else { 2 },
            level: decode(inputs[input::LEVEL].bits, 32),
            offsets: std::array::from_fn(|axis| inputs[input::OFFSETS + axis].bits as i32),
        };
        let (tracks_bounds, mut texel_taint) = (self.options.tracks_bounds(), 0);
        let mut evaluate = |point: &SamplePoint| {
            let fetch = &mut |offset| self.load_texel(texture, offset, lane, &mut texel_taint);
            match *kind {
                ImageOp::Gather(channel) => sampler.gather(texture, point, channel, fetch),
                _ => texture.swizzled(sampler.sample(texture, point, fetch)),
            }
        };
        let texel = evaluate(&point);
        let is_float_input = |index| (input::COORDINATES..=input::LEVEL).contains(&index);
        let has_bounds = inputs.iter().enumerate().all(|(index, input)| {
            input.taint & if is_float_input(index) { UNBOUNDED } else { UNCERTAIN } == 0
        });
        let neighbours = (tracks_bounds && has_bounds).then(|| {
            let intervals = std::array::from_fn(|axis| {
                inputs[input::COORDINATES + axis].get_bounds().to_interval(32)
            });
            Some(Vec::from_iter(
                sampler.list_extreme_points(texture, &point, intervals)?.iter().map(evaluate),
            ))
        });
        let is_filtered = matches!(kind, ImageOp::Sample(_)) && sampler.filters();
        let taint = input_taint & !BOUNDED | drop_bounds(texel_taint);
        std::array::from_fn(|channel| match &neighbours {
            Some(Some(texels)) if texel_taint & UNCERTAIN == 0 => {
                let values =
                    Vec::from_iter(texels.iter().chain([&texel]).map(|texel| texel[channel]));
                Datum::new(
                    texel[channel],
                    taint,
                    texture.format.bound_channels(&values, is_filtered),
                )
            }
            Some(_) => Datum::new(texel[channel], taint, Bounds::Any),
            None => Datum::unbounded(texel[channel], input_taint | texel_taint),
        })
    }

    fn load_texel(
        &mut self,
        texture: &Texture,
        offset: usize,
        lane: usize,
        taint: &mut Taint,
    ) -> [u64; 4] {
        let (size, mut texel) = (texture.format.size as usize, 0);
        for start in (0..size).step_by(8) {
            let (space, length) = (Space::Resource(texture.resource), (size - start).min(8));
            let target = Target { lane, space, offset: offset + start, length };
            let mut part = self.load_target(target);
            if self.options.analysis != Analysis::None {
                part = self.analyze_read(target, AccessKind::Read, part);
            }
            (texel, *taint) = (texel | u128::from(part.bits) << (8 * start), *taint | part.taint);
        }
        texture.format.unpack(texel)
    }
}

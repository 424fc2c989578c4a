//! Vulkan's resources, numbered as lavapipe does: set `n` is constant buffer `n + 1`, which holds
//! its descriptors in the order of their bindings.

use nirscope_format::{Argument, Binding, Bound, Pipeline};
use nirscope_nir::print::op_name;
use nirscope_nir::{Op, Shader, Tables, VarId};

use super::Bindings;
use crate::builder::Builder;
use crate::image::{Sampler, Texture};
use crate::objects::{Descriptor, Objects, Robustness, Space, Table};
use crate::program::{Slot, Slots};
use crate::{Environment, Error, Result, unsupported};

const SET_ADDRESS: &str = "load_const_buf_base_addr_lvp";

/// Past every real set, so that a variable's key is no descriptor's address.
const VARIABLE_SETS: u64 = 1 << 16;

const SAMPLER: u32 = 0;
const COMBINED: u32 = 1;
/// The first of the four kinds.
const BUFFER: u32 = 6;
const INLINE_UNIFORM_BLOCK: u32 = 1_000_138_000;
const ACCELERATION_STRUCTURE: u32 = 1_000_150_000;
const MUTABLE: u32 = 1_000_351_000;

/// How much of its set each kind of descriptor takes.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// By [`Tables::DESCRIPTORS`], if they differ.
    each: Option<[u64; 4]>,
    /// What an index into a set counts: whole descriptors if all are alike, and otherwise bytes.
    unit: u64,
}

impl Sizes {
    pub fn new(tables: &Tables, after: &dyn Fn(&str) -> Option<Shader>) -> Self {
        match Tables::DESCRIPTORS.map(|ty| tables.enumeration(Tables::SIZES).value(ty)) {
            [Some(buffer), Some(image), Some(sampler), Some(combined)] => {
                Self { each: Some([buffer, image, sampler, combined]), unit: 1 }
            }
            _ => Self { each: None, unit: common_size(tables, after).max(1) },
        }
    }

    /// In a combined descriptor, where it follows the image.
    fn sampler_offset(self) -> u64 {
        self.each.map_or(0, |[_, image, ..]| image)
    }

    fn of(self, descriptor_type: u32) -> u64 {
        let Some([buffer, image, sampler, combined]) = self.each else { return self.unit };
        match descriptor_type {
            SAMPLER => sampler,
            COMBINED | MUTABLE => combined,
            BUFFER..=9 => buffer,
            INLINE_UNIFORM_BLOCK => 0,
            ACCELERATION_STRUCTURE => 8,
            _ => image,
        }
    }

    /// A binding's offset in its set.
    fn place(self, pipeline: &Pipeline, set: u32, binding: u32) -> Option<(u64, &Binding)> {
        let bindings = &pipeline.layout.sets.get(set as usize)?.bindings;
        let size = |each: &Binding| {
            let count = if each.descriptor_type == INLINE_UNIFORM_BLOCK { 1 } else { each.count };
            u64::from(count).wrapping_mul(self.of(each.descriptor_type))
        };
        let earlier = bindings.iter().filter(|each| each.binding < binding);
        Some((
            earlier.map(size).fold(0, u64::wrapping_add),
            bindings.iter().find(|each| each.binding == binding)?,
        ))
    }
}

pub fn bind(
    environment: &Environment,
    pipeline: &Pipeline,
    shader: &Shader,
    objects: &mut Objects,
) -> Result<Bindings> {
    let sizes = environment.descriptor_sizes;
    // A descriptor is found through its variable at first, and by its address later.
    let keys = |set: u32, binding, element: u32| {
        let (offset, own) = sizes.place(pipeline, set, binding)?;
        let element = u64::from(element);
        let stride = sizes.of(own.descriptor_type);
        let address =
            combine(u64::from(set) + 1, offset.wrapping_add(element.wrapping_mul(stride)), 1);
        let sampler = if own.descriptor_type == COMBINED { sizes.sampler_offset() } else { 0 };
        let variable = combine(VARIABLE_SETS + u64::from(set), offset.wrapping_add(element), 1);
        Some([variable, address, address.wrapping_add(sampler)])
    };
    for argument in &environment.dispatch.arguments {
        let Argument { set, binding, element, resource, offset, size, .. } = *argument;
        let name = format!(
            "set {set}, binding {binding}{}",
            if element > 0 { format!("[{element}]") } else { String::new() }
        );
        let descriptor = Descriptor {
            address: match argument.bound {
                Bound::Buffer => objects.add(
                    name,
                    Space::Resource(resource),
                    offset,
                    size,
                    get_robustness(pipeline, argument.descriptor_type),
                ),
                _ => objects.add(name, Space::Constant, 0, 0, Robustness::Zeros),
            },
            texture: Texture::of_vulkan(&environment.dispatch, argument),
            sampler: Sampler::of_vulkan(&argument.sampler),
        };
        objects.descriptors.extend(
            keys(set, binding, element).into_iter().flatten().map(|key| (key, descriptor.clone())),
        );
    }
    for (layout, set) in pipeline.layout.sets.iter().zip(0..) {
        for binding in &layout.bindings {
            for (sampler, element) in binding.samplers.iter().zip(0..) {
                for key in keys(set, binding.binding, element).into_iter().flatten() {
                    objects.descriptors.entry(key).or_default().sampler =
                        Sampler::of_vulkan(sampler);
                }
            }
        }
    }

    // A replay pushes what the layout declares and no more, with zeros where the application pushed
    // nothing.
    let declared = pipeline
        .layout
        .push_constants
        .iter()
        .map(|range| range.offset.saturating_add(range.size))
        .max();
    let mut pushed = environment.dispatch.push_constants.clone();
    pushed.resize(declared.unwrap_or(0).min(u16::MAX.into()) as usize, 0);
    let input = objects.add_input("the push constants".into(), &pushed)?;
    objects.descriptors.insert(
        Table::ConstantBuffers.key(0),
        Descriptor { address: input, ..Descriptor::default() },
    );
    let variables = shader.variables.iter().enumerate().filter_map(|(id, variable)| {
        Some((VarId::new(id), keys(variable.descriptor_set, variable.binding, 0)?[0]))
    });
    Ok(Bindings { variables: variables.collect(), input })
}

/// A stage's `VkPipelineRobustnessCreateInfo` overrides its pipeline's, and that one the features.
fn get_robustness(pipeline: &Pipeline, descriptor_type: u32) -> Robustness {
    const PIPELINE_ROBUSTNESS_CREATE_INFO: u32 = 1_000_068_000;
    // Uniform and storage buffers alternate among the descriptor types.
    let member =
        if descriptor_type % 2 == BUFFER % 2 { "uniformBuffers" } else { "storageBuffers" };
    let mut chains = pipeline.stages.iter().flat_map(|stage| &stage.chain).chain(&pipeline.chain);
    let info = chains.find(|structure| structure.s_type == PIPELINE_ROBUSTNESS_CREATE_INFO);
    // The values are those of `VkPipelineRobustnessBufferBehavior`.
    match info.map_or(0, |info| info.scalar(member)) {
        1 => Robustness::Forbidden,
        2 => Robustness::Anything,
        3 => Robustness::Zeros,
        _ if pipeline.device.has_feature("robustBufferAccess2") => Robustness::Zeros,
        _ if pipeline.device.has_feature("robustBufferAccess") => Robustness::Anything,
        _ => Robustness::Forbidden,
    }
}

/// The intrinsics that find a descriptor. `index` gives an intrinsic's index by its name.
pub fn intrinsic(
    environment: &Environment,
    builder: &mut Builder,
    name: &str,
    operands: &[Slots],
    components: u8,
    index: &dyn Fn(&str) -> u64,
) -> Option<Result<Slots>> {
    let super::ResourceAbi::Lavapipe(pipeline) = &environment.abi else { return None };
    let operands = Vec::from_iter(operands.iter().map(Slots::as_slice));
    let sizes = environment.descriptor_sizes;
    let add = |builder: &mut Builder, [set, first, more]: [Slot; 3], descriptor_type| {
        let stride = sizes.of(descriptor_type) / sizes.unit;
        let index = builder.compute(32, [first, more], move |[first, more]| {
            first.wrapping_add(more.wrapping_mul(stride))
        })?;
        Ok([set, index, builder.constant(0)][..].into())
    };
    Some(match (name, operands.as_slice()) {
        ("vulkan_resource_index", _) if components != 3 => {
            unsupported("this driver's way of addressing descriptors")
        }
        ("vulkan_resource_reindex", &[&[set, first, _], &[more]]) => {
            add(builder, [set, first, more], BUFFER)
        }
        ("vulkan_resource_index", &[&[element]]) => {
            let set = index("desc_set");
            sizes
                .place(pipeline, set as u32, index("binding") as u32)
                .ok_or(Error::Limit("it uses a binding that its layout lacks"))
                .and_then(|(offset, own)| {
                    let [set, first] =
                        [set + 1, offset / sizes.unit].map(|value| builder.constant(value));
                    add(builder, [set, first, element], own.descriptor_type)
                })
        }
        ("load_vulkan_descriptor", &[descriptor]) => Ok(descriptor.into()),
        (SET_ADDRESS, &[&[set]]) => builder
            .compute(64, [set], |[set]| combine(set, 0, 0))
            .map(|address| [address][..].into()),
        _ => return None,
    })
}

/// The key of the descriptor that an instruction names with one number or with two.
pub fn key(
    environment: &Environment,
    builder: &mut Builder,
    handle: &[Slot],
    table: Table,
) -> Result<Slot> {
    let size = environment.descriptor_sizes.unit;
    match *handle {
        [handle] => builder.compute(64, [handle], move |[handle]| table.key(handle)),
        [set, index, ..] => {
            builder.compute(64, [set, index], move |[set, index]| combine(set, index, size))
        }
        [] => Err(Error::Invalid),
    }
}

/// Newer versions compute a descriptor's address in NIR. The size changes between them, and shows
/// in the first such code.
fn common_size(tables: &Tables, after: &dyn Fn(&str) -> Option<Shader>) -> u64 {
    let has_addresses = tables.intrinsics.iter().any(|info| info.name == SET_ADDRESS);
    let Some(shader) = has_addresses.then(|| after("lvp_lower_pipeline_layout")).flatten() else {
        return 1;
    };
    let is = |value, name: &str| op_name(tables, &shader.instr(value).op) == name;
    let operand = |value: nirscope_nir::Value, position: usize| {
        shader.operands(value.into()).get(position).copied()
    };
    let size = |sum| {
        let product = operand(
            operand(sum, 1).filter(|_| {
                is(sum, "iadd") && operand(sum, 0).is_some_and(|base| is(base, SET_ADDRESS))
            })?,
            0,
        )?;
        let (function, factor) =
            operand(product, 1).filter(|&factor| shader.instr(factor).op == Op::Const)?;
        let factor = *shader.body(function).constant(factor)?.first()?;
        Some(if is(product, "ishl") { 1 << (factor & 31) } else { factor })
    };
    shader.values().find_map(size).unwrap_or(1)
}

fn combine(set: u64, index: u64, size: u64) -> u64 {
    (set << 32).wrapping_add(index.wrapping_mul(size))
}

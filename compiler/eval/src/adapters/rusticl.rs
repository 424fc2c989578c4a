//! A kernel's arguments, as rusticl passes them: each is a variable whose location is its position,
//! and later a part of constant buffer 0.

use nirscope_format::{Argument, Bound};
use nirscope_nir::print::variable_name;
use nirscope_nir::{Op, Opaque, Shader, Tables, TypeKind, VarId, Variable};

use super::Bindings;
use crate::environment::MAX_WORKGROUP;
use crate::image::{Sampler, Texture};
use crate::layout::Layouts;
use crate::objects::{Descriptor, Objects, Robustness, Space, Table, check_constant_size};
use crate::{Environment, Result};

/// The pass that copies in the functions of libclc.
pub const LINKER: &str = "nir_link_shader_functions";

pub fn bind(
    environment: &Environment,
    shader: &Shader,
    layouts: &Layouts,
    objects: &mut Objects,
    constant_data: u64,
) -> Result<Bindings> {
    let (mut bindings, mut input) = (Bindings::default(), Vec::new());
    let argument = |variable: &Variable| {
        environment.dispatch.arguments.iter().find(|argument| {
            variable.name.is_none() && i64::from(argument.binding) == i64::from(variable.location)
        })
    };
    let opaque = |variable: &Variable| {
        if let TypeKind::Opaque(opaque) = shader[variable.ty?].kind { Some(opaque) } else { None }
    };
    // Those that are only read come first.
    let mut images = Vec::from_iter(shader.variables.iter().filter_map(|variable| {
        let image = environment
            .dispatch
            .resources
            .get(argument(variable).filter(|own| own.bound.has_resource())?.resource)?
            .image?;
        Some((opaque(variable)? == Opaque::Image, variable.binding, image))
    }));
    images.sort_by_key(|&(is_written, binding, _)| (is_written, binding));

    for (id, variable) in
        shader.variables.iter().enumerate().filter(|(_, variable)| variable.owner.is_none())
    {
        let (id, argument) = (VarId::new(id), argument(variable));
        if let Some(opaque) = opaque(variable) {
            let inline = variable.inline_sampler.map(Sampler::inline);
            let descriptor = Descriptor {
                address: 0,
                texture: argument
                    .and_then(|argument| Texture::of_opencl(&environment.dispatch, argument)),
                sampler: inline.or_else(|| Sampler::of_opencl(&argument?.sampler)).map(Ok),
            };
            let table = match opaque {
                Opaque::Sampler => Table::Samplers,
                Opaque::Texture => Table::Textures,
                _ => Table::Images,
            };
            let key = Table::Variables.key(id.0.into());
            objects.descriptors.extend([
                (key, descriptor.clone()),
                (table.key(variable.binding.into()), descriptor),
            ]);
            bindings.variables.insert(id, key);
            continue;
        }
        let join = |values: &[u64], size: usize| {
            Vec::from_iter(
                values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)),
            )
        };
        let describe = |part: fn(&nirscope_format::Image) -> u32| {
            join(&Vec::from_iter(images.iter().map(|(.., image)| part(image).into())), 2)
        };
        let mut bytes = match (argument, variable.name.as_deref()) {
            (Some(argument), _) => value(environment, argument, objects)?,
            (_, Some("base_global_invocation_id")) => join(&environment.global_offset(), 8),
            (_, Some("base_workgroup_id")) => Vec::new(),
            (_, Some("global_size")) => join(&environment.global_size(), 8),
            (_, Some("num_workgroups")) => join(&environment.groups, 4),
            (_, Some("work_dim")) => vec![environment.dispatch.launch.grid.dimensions],
            (_, Some("constant_buffer_addr")) => join(&[constant_data], 8),
            (_, Some("image_formats")) => describe(|image| image.channel_type),
            (_, Some("image_orders")) => describe(|image| image.format),
            _ => continue,
        };
        let start = u64::from(variable.driver_location);
        let size = variable.ty.map_or(0, |ty| layouts.size(ty));
        check_constant_size(start.saturating_add(size))?;
        bytes.resize(size as usize, 0);
        bindings.variables.insert(id, objects.add_input(variable_name(shader, id).into(), &bytes)?);
        input.resize(input.len().max((start + size) as usize), 0);
        input[start as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
    bindings.input = objects.add_input("the kernel's arguments".into(), &input)?;
    objects.descriptors.insert(
        Table::ConstantBuffers.key(0),
        Descriptor { address: bindings.input, ..Descriptor::default() },
    );
    Ok(bindings)
}

fn value(environment: &Environment, argument: &Argument, objects: &mut Objects) -> Result<Vec<u8>> {
    let name = format!("argument {}", argument.binding);
    let address = match &argument.bound {
        Bound::Value(bytes) => return Ok(bytes.clone()),
        Bound::Pointer => {
            environment.dispatch.resources[argument.resource].address.wrapping_add(argument.offset)
        }
        Bound::Buffer => objects.add(
            name,
            Space::Resource(argument.resource),
            argument.offset,
            argument.size,
            Robustness::Forbidden,
        ),
        _ if environment.local_arguments.contains(&argument.binding.into()) => {
            objects.shared(name, None, argument.size)?
        }
        _ => 0,
    };
    Ok(address.to_le_bytes().into())
}

/// The positions of the pointers to local memory, which the API gives no differently from null
/// pointers. `start` is the shader as translated, whose entry point only calls the kernel.
pub fn local_arguments(start: &Shader, tables: &Tables) -> Vec<u64> {
    let shared = tables.enumeration(Tables::MODES).value("mem_shared");
    let position = |cast: nirscope_nir::Value| {
        let Op::Deref(deref) = start.instr(cast).op else { return None };
        let is_kernels = Some(start[cast.0].name.as_str()) == start.title()
            && Some(deref.modes.into()) == shared;
        let pointer = start.instr(*start.operands(cast.into()).first().filter(|_| is_kernels)?);
        let Op::Intrinsic { opcode, .. } = pointer.op else { return None };
        tables
            .intrinsics
            .get(usize::from(opcode))?
            .index("param_idx", start.body(cast.0).immediates(pointer))
    };
    start.values().filter_map(position).collect()
}

/// For a launch that leaves it to the driver: as much of each axis in turn as divides it evenly.
pub fn chosen_workgroup(size: [u64; 3], subgroup: u64) -> [u64; 3] {
    let mut room = MAX_WORKGROUP as u64;
    let mut chosen = size.map(|size| {
        let part = room.min(1 << size.trailing_zeros().min(63));
        room /= part;
        part
    });
    let total = chosen.iter().product::<u64>();
    // A group that would not fill a subgroup takes all of the first axis that fits.
    let fits = |&axis: &usize| (size[axis] / chosen[axis]).saturating_mul(total) < room;
    if let Some(axis) = (0..3).find(fits).filter(|_| total < subgroup) {
        chosen[axis] = size[axis];
    }
    chosen
}

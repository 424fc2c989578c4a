//! Dispatches that we make up, from what a shader declares.

use nirscope_format::{
    Argument, Bound, Dispatch, Grid, Image, Key, Launch, Pipeline, Resource, Scalar, ScalarKind,
    Structure, View,
};
use nirscope_spirv::{Contents, Descriptor, DescriptorKind as Kind, EntryPoint, Module};
use nirscope_vulkan::registry::FORMATS;

use crate::script::seeded;

/// Every device can bind a uniform buffer of this size.
const BUFFER_SIZE: usize = 16 << 10;
const PUSH_SIZE: usize = 256;
const IMAGE_SIDE: u32 = 16;
const MAX_ARGUMENTS: usize = 256;
/// What a buffer's descriptor type is raised by when it is dynamic.
const DYNAMIC: u32 = 2;
pub const SAMPLER_CREATE_INFO: u32 = 31;

/// For a bare shader: one workgroup, on small numbers.
pub fn dispatch(module: &Module, entry_point: &EntryPoint, compile: Key) -> Dispatch {
    let launch = Launch {
        compile,
        kernel: entry_point.name.clone(),
        grid: Grid { dimensions: 3, size: [1; 3], ..Grid::default() },
    };
    let push_constants = numbers(module.push_constants().as_ref(), PUSH_SIZE, 0);
    let mut dispatch = Dispatch { launch, push_constants, ..Dispatch::default() };
    if bind_all(module, entry_point, true, &mut dispatch).is_none() || module.uses_addresses() {
        let problem = Some("it takes addresses, or descriptors that cannot be made up".into());
        return Dispatch { launch: dispatch.launch, problem, ..Dispatch::default() };
    }
    dispatch
}

/// The same dispatch with integers of the whole range in its storage buffers. `None` if it has no
/// such ones.
pub fn widened(pipeline: &Pipeline, dispatch: &Dispatch) -> Option<Dispatch> {
    let stage = pipeline.stages.first()?;
    let words = nirscope_spirv::words(stage.module.as_ref()?.bytes());
    let (module, mut wide) = (Module::new(&words), dispatch.clone());
    let descriptors =
        module.descriptors(module.entry_points().iter().find(|own| own.name == stage.entry_point)?);
    for argument in dispatch
        .arguments
        .iter()
        .filter(|argument| argument.descriptor_type == Kind::StorageBuffer as u32)
    {
        let contents = module.contents(
            descriptors
                .iter()
                .find(|own| (own.set, own.binding) == (argument.set, argument.binding))?
                .ty,
        );
        let is_integer = |at: usize| {
            contents
                .as_ref()
                .and_then(|own| own.at(at as u64, None))
                .is_some_and(|(scalar, _)| scalar.kind != ScalarKind::Float)
        };
        let bytes = dispatch.resources[argument.resource].bytes().into_iter().enumerate();
        wide.resources[argument.resource] =
            Resource::holding(
                bytes
                    .map(|(at, byte)| {
                        if is_integer(at) {
                            seeded(argument.resource << 20 | at) as u8
                        } else {
                            byte
                        }
                    })
                    .collect(),
            );
    }
    (wide != *dispatch).then_some(wide)
}

/// One of no workgroups, with something bound wherever the shader looks.
pub fn idle_dispatch(pipeline: &Pipeline) -> Option<Dispatch> {
    let stage = pipeline.stages.first()?;
    let words = nirscope_spirv::words(stage.module.as_ref()?.bytes());
    let (module, mut dispatch) = (Module::new(&words), Dispatch::default());
    bind_all(
        &module,
        module.entry_points().iter().find(|own| own.name == stage.entry_point)?,
        false,
        &mut dispatch,
    )?;
    let declared = |argument: &Argument| {
        let set = pipeline.layout.sets.get(argument.set as usize)?;
        set.bindings.iter().find(|own| own.binding == argument.binding)
    };
    // An array that has no size in the shader has the layout's.
    dispatch.arguments.retain(|own| declared(own).is_none_or(|array| own.element < array.count));
    for argument in &mut dispatch.arguments {
        let declared = declared(argument)?;
        // The layout alone knows whether a buffer is dynamic, and a sampler immutable.
        if argument.bound == Bound::Buffer
            && declared.descriptor_type == argument.descriptor_type + DYNAMIC
        {
            argument.descriptor_type = declared.descriptor_type;
        }
        argument.sampler.retain(|_| declared.samplers.is_empty());
    }
    Some(dispatch)
}

fn bind_all(
    module: &Module,
    entry_point: &EntryPoint,
    is_read: bool,
    dispatch: &mut Dispatch,
) -> Option<()> {
    let mut used = Vec::from_iter(
        module.descriptors(entry_point).into_iter().filter(|descriptor| descriptor.used),
    );
    used.sort_by_key(|descriptor| (descriptor.set, descriptor.binding));
    used.dedup_by_key(|descriptor| (descriptor.set, descriptor.binding));
    used.iter().try_for_each(|descriptor| {
        (0..descriptor.count)
            .try_for_each(|element| bind(module, descriptor, element, is_read, dispatch))
    })
}

fn bind(
    module: &Module,
    descriptor: &Descriptor,
    element: u32,
    is_read: bool,
    dispatch: &mut Dispatch,
) -> Option<()> {
    let position = Some(dispatch.arguments.len()).filter(|&count| count < MAX_ARGUMENTS)?;
    let kind = descriptor.kind;
    let mut argument = Argument {
        set: descriptor.set,
        binding: descriptor.binding,
        element,
        descriptor_type: kind as u32,
        resource: dispatch.resources.len(),
        ..Argument::default()
    };
    if matches!(kind, Kind::Sampler | Kind::CombinedImageSampler) {
        argument.sampler = vec![Structure { s_type: SAMPLER_CREATE_INFO, ..Structure::default() }];
    }
    let resource = match kind {
        Kind::Sampler => None,
        Kind::UniformBuffer | Kind::StorageBuffer if !is_read => {
            Some((Bound::Buffer, Resource { size: 16, ..Resource::default() }))
        }
        Kind::UniformBuffer | Kind::StorageBuffer => Some((
            Bound::Buffer,
            Resource::holding(numbers(
                module.contents(descriptor.ty).as_ref(),
                BUFFER_SIZE,
                position + 1,
            )),
        )),
        Kind::InputAttachment | Kind::AccelerationStructure => return None,
        _ => Some(texels(module, descriptor, position + 1)?),
    };
    if let Some((bound, resource)) = resource {
        (argument.bound, argument.size) = (bound, resource.size);
        dispatch.resources.push(resource);
    }
    dispatch.arguments.push(argument);
    Some(())
}

fn texels(module: &Module, descriptor: &Descriptor, seed: usize) -> Option<(Bound, Resource)> {
    let ty = module.image_type(descriptor.ty)?;
    let declared = FORMATS.iter().find(|info| info.spirv == ty.format);
    let format = declared.or_else(|| {
        FORMATS.iter().find(|info| {
            info.components == "RGBA" && info.scalar().is_some() && info.scalar() == ty.sampled
        })
    })?;
    let filled = |count: u32| {
        Resource::holding(numbers(
            format.scalar().map(Contents::array_of).as_ref(),
            (count * format.size) as usize,
            seed,
        ))
    };
    // SPIR-V numbers its first four dimensions as Vulkan does the views that are not arrays.
    let (kind, extent, layers) = match ty.dim {
        0 => (0, [IMAGE_SIDE, 1, 1], 1),
        1 => (1, [IMAGE_SIDE, IMAGE_SIDE, 1], 1),
        2 => (2, [IMAGE_SIDE; 3], 1),
        3 => (1, [IMAGE_SIDE, IMAGE_SIDE, 1], 6),
        5 => return Some((Bound::Texels(format.number), filled(IMAGE_SIDE * IMAGE_SIDE))),
        _ => return None,
    };
    let view = View {
        kind: if ty.is_arrayed { 4 + ty.dim.min(2) } else { ty.dim },
        format: format.number,
        swizzle: [0; 4],
        levels: [0, 1],
        layers: [0, layers],
    };
    let image = Image {
        kind,
        format: format.number,
        channel_type: 0,
        extent,
        layers,
        levels: 1,
        samples: if ty.is_multisampled { 4 } else { 1 },
    };
    Some((
        Bound::Image(view),
        Resource { image: Some(image), ..filled(extent.iter().product::<u32>() * layers) },
    ))
}

/// Small and never zero, since any may be an index, a divisor or the bound or step of a loop.
fn numbers(contents: Option<&Contents>, size: usize, seed: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < size {
        let (at, value) = (bytes.len() as u64, 1 + seeded(seed << 20 | bytes.len()) % 15);
        match contents.map_or(Some((Scalar::WORD, at)), |contents| contents.at(at, None)) {
            Some((scalar, _)) if scalar.kind == ScalarKind::Float => {
                bytes.extend(scalar.encode_float(value as f64 / 8.0))
            }
            Some((scalar, _)) => bytes.extend(scalar.encode_integer(value.into())),
            None => bytes.push(0),
        }
    }
    bytes.truncate(size);
    bytes
}

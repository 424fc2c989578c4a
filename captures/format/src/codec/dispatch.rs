//! Dispatches, their lists and their results.

use capnp::primitive_list;

use super::compile::{Load, read_structure, write_chain};
use super::{Message, bytes, each, fill, key, message, optional_key, optional_text, text};
use crate::capture_capnp::dispatch::argument::Which;
use crate::capture_capnp::{self as schema, results};
use crate::{
    Argument, Bound, Dispatch, Error, Expectation, Grid, Image, Launch, Launches, Resource, Result,
    Results,
};
use crate::{Scalar, ScalarKind, Serial, Source, Terms, View};

const KINDS: [(ScalarKind, results::Kind); 5] = [
    (ScalarKind::Uint, results::Kind::Uint),
    (ScalarKind::Int, results::Kind::Int),
    (ScalarKind::Float, results::Kind::Float),
    (ScalarKind::Unorm, results::Kind::Unorm),
    (ScalarKind::Snorm, results::Kind::Snorm),
];

const SOURCES: [(Source, results::Source); 5] = [
    (Source::Recording, results::Source::Recording),
    (Source::Test, results::Source::Test),
    (Source::FailingTest, results::Source::FailingTest),
    (Source::Unstable, results::Source::Unstable),
    (Source::Seeds, results::Source::Seeds),
];

pub fn encode_launches(list: &Launches) -> Result<Vec<u8>> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::launches::Builder>();
    out.set_stream(list.first.stream);
    out.set_first(list.first.ordinal);
    fill!(out.init_launches, &list.launches, |out, launch| write_launch(out.reborrow(), launch)?);
    out.set_runs(list.runs.as_flattened())?;
    Ok(bytes(&message))
}

pub fn decode_launches(payload: &[u8]) -> Result<Launches> {
    let message = message(payload)?;
    let list = message.get_root::<schema::launches::Reader>()?;
    let launches = each(list.get_launches(), read_launch)?;
    let runs = each(list.get_runs(), Ok)?.as_chunks().0.to_vec();
    if runs.iter().any(|&[launch, _]: &[u32; 2]| launch as usize >= launches.len()) {
        return Err(Error::Malformed("a run of dispatches has no launch".into()));
    }
    Ok(Launches {
        first: Serial { stream: list.get_stream(), ordinal: list.get_first() },
        launches,
        runs,
    })
}

pub fn encode_duplicate(serial: Serial) -> Vec<u8> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::duplicate::Builder>();
    out.set_stream(serial.stream);
    out.set_ordinal(serial.ordinal);
    bytes(&message)
}

pub fn decode_duplicate(payload: &[u8]) -> Result<Serial> {
    let message = message(payload)?;
    let duplicate = message.get_root::<schema::duplicate::Reader>()?;
    Ok(Serial { stream: duplicate.get_stream(), ordinal: duplicate.get_ordinal() })
}

pub fn encode_dispatch(dispatch: &Dispatch) -> Result<Vec<u8>> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::dispatch::Builder>();
    out.set_stream(dispatch.serial.stream);
    out.set_ordinal(dispatch.serial.ordinal);
    write_launch(out.reborrow().init_launch(), &dispatch.launch)?;
    out.set_problem(dispatch.problem.as_deref().unwrap_or_default());
    dispatch.previous.iter().for_each(|previous| out.set_previous(&previous.0));
    out.set_push_constants(&dispatch.push_constants);
    fill!(out.init_resources, &dispatch.resources, |out, resource| {
        out.set_size(resource.size);
        out.set_address(resource.address);
        resource.contents.iter().for_each(|contents| out.set_contents(&contents.key().0));
        if let Some(image) = resource.image {
            let mut out = out.init_image();
            out.set_type(image.kind);
            out.set_format(image.format);
            out.set_channel_type(image.channel_type);
            out.set_extent(&image.extent)?;
            out.set_layers(image.layers);
            out.set_levels(image.levels);
            out.set_samples(image.samples);
        }
    });
    fill!(out.init_arguments, &dispatch.arguments, |out, argument| write_argument(
        out.reborrow(),
        argument
    )?);
    Ok(bytes(&message))
}

/// Without its resources, whose contents may be large.
pub fn decode_dispatch_head(payload: &[u8]) -> Result<Dispatch> {
    let message = message(payload)?;
    let dispatch = message.get_root::<schema::dispatch::Reader>()?;
    Ok(Dispatch {
        serial: Serial { stream: dispatch.get_stream(), ordinal: dispatch.get_ordinal() },
        launch: read_launch(dispatch.get_launch()?)?,
        problem: optional_text(dispatch.get_problem())?,
        previous: optional_key(dispatch.get_previous())?,
        ..Dispatch::default()
    })
}

/// One whose resources have no contents.
pub fn decode_bare_dispatch(payload: &[u8]) -> Result<Dispatch> {
    decode_dispatch(payload, &|_| Err(Error::MissingRecord))
}

pub fn decode_dispatch(payload: &[u8], load: Load) -> Result<Dispatch> {
    let message = message(payload)?;
    let source = message.get_root::<schema::dispatch::Reader>()?;
    let mut room = crate::MAX_DISPATCH_SIZE;
    let resource = |resource: schema::dispatch::resource::Reader| {
        let image = resource.get_image()?;
        let contents = optional_key(resource.get_contents())?.map(load).transpose()?;
        let held = contents.as_ref().map_or(0, |contents| contents.bytes().len());
        room = room.checked_sub(held as u64).ok_or(Error::TooLarge(held))?;
        let image = Image {
            kind: image.get_type(),
            format: image.get_format(),
            channel_type: image.get_channel_type(),
            extent: array(image.get_extent())?,
            layers: image.get_layers(),
            levels: image.get_levels(),
            samples: image.get_samples(),
        };
        Ok(Resource {
            size: resource.get_size(),
            contents,
            address: resource.get_address(),
            image: resource.has_image().then_some(image),
        })
    };
    let dispatch = Dispatch {
        resources: each(source.get_resources(), resource)?,
        arguments: each(source.get_arguments(), read_argument)?,
        push_constants: source.get_push_constants()?.into(),
        ..decode_dispatch_head(payload)?
    };
    dispatch.flaw().map_or(Ok(dispatch), |flaw| Err(Error::Malformed(flaw.into())))
}

pub fn encode_results(source: &Results) -> Vec<u8> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<results::Builder>();
    out.set_dispatch(&source.dispatch.0);
    for &(_, stored) in SOURCES.iter().filter(|(own, _)| *own == source.source) {
        out.set_source(stored);
    }
    fill!(out.init_expected, &source.expected, |out, expectation| {
        out.set_resource(expectation.resource as u32);
        out.set_offset(expectation.offset);
        out.set_bytes(&expectation.bytes.key().0);
        if let Some(terms) = expectation.terms {
            for &(_, stored) in KINDS.iter().filter(|(own, _)| *own == terms.scalar.kind) {
                out.set_kind(stored);
            }
            out.set_size(terms.scalar.size);
            out.set_lanes(terms.lanes);
            out.set_stride(terms.stride);
            out.set_absolute(terms.absolute);
            out.set_relative(terms.relative);
            out.set_ulps(terms.ulps.unwrap_or(-1.0));
        }
    });
    bytes(&message)
}

/// The dispatch that some results are of.
pub fn decode_results_head(payload: &[u8]) -> Result<Results> {
    let message = message(payload)?;
    let source = message.get_root::<results::Reader>()?;
    Ok(Results {
        dispatch: key(source.get_dispatch())?,
        source: SOURCES[source.get_source()? as usize].0,
        expected: Vec::new(),
    })
}

pub fn decode_results(payload: &[u8], load: Load) -> Result<Results> {
    let message = message(payload)?;
    let source = message.get_root::<results::Reader>()?;
    let mut room = crate::MAX_DISPATCH_SIZE;
    let expectation = |own: results::expectation::Reader| {
        let terms = |scalar| Terms {
            scalar,
            lanes: own.get_lanes(),
            stride: own.get_stride().max(1),
            absolute: own.get_absolute(),
            relative: own.get_relative(),
            ulps: Some(own.get_ulps()).filter(|&ulps| ulps >= 0.0),
        };
        let scalar = Scalar::new(KINDS[own.get_kind()? as usize].0, 8 * u32::from(own.get_size()));
        let bytes = load(key(own.get_bytes())?)?;
        room = room
            .checked_sub(bytes.bytes().len() as u64)
            .ok_or(Error::TooLarge(bytes.bytes().len()))?;
        Ok(Expectation {
            resource: own.get_resource() as usize,
            offset: own.get_offset(),
            bytes,
            terms: scalar.map(terms),
        })
    };
    Ok(Results {
        expected: each(source.get_expected(), expectation)?,
        ..decode_results_head(payload)?
    })
}

fn write_launch(mut out: schema::launch::Builder, launch: &Launch) -> Result<()> {
    out.set_compile(&launch.compile.0);
    out.set_kernel(&launch.kernel);
    out.set_dimensions(launch.grid.dimensions);
    out.set_size(&launch.grid.size)?;
    out.set_offset(&launch.grid.offset)?;
    Ok(out.set_local(&launch.grid.local)?)
}

fn read_launch(launch: schema::launch::Reader) -> Result<Launch> {
    let grid = Grid {
        dimensions: launch.get_dimensions().min(3),
        size: array(launch.get_size())?,
        offset: array(launch.get_offset())?,
        local: array(launch.get_local())?,
    };
    Ok(Launch { compile: key(launch.get_compile())?, kernel: text(launch.get_kernel())?, grid })
}

fn write_argument(mut out: schema::dispatch::argument::Builder, argument: &Argument) -> Result<()> {
    out.set_set(argument.set);
    out.set_binding(argument.binding);
    out.set_element(argument.element);
    out.set_type(argument.descriptor_type);
    out.set_resource(argument.resource as u32);
    out.set_offset(argument.offset);
    out.set_size(argument.size);
    write_chain(out.reborrow().init_sampler(argument.sampler.len() as u32), &argument.sampler)?;
    match &argument.bound {
        Bound::Nothing => out.set_nothing(()),
        Bound::Buffer => out.set_buffer(()),
        Bound::Pointer => out.set_pointer(()),
        Bound::Texels(format) => out.set_texels(*format),
        Bound::Value(bytes) => out.set_value(bytes),
        Bound::Image(view) => {
            let mut out = out.init_image();
            out.set_type(view.kind);
            out.set_format(view.format);
            out.set_swizzle(&view.swizzle)?;
            out.set_first_level(view.levels[0]);
            out.set_levels(view.levels[1]);
            out.set_first_layer(view.layers[0]);
            out.set_layers(view.layers[1]);
        }
    }
    Ok(())
}

fn read_argument(argument: schema::dispatch::argument::Reader) -> Result<Argument> {
    let bound = match argument.which()? {
        Which::Nothing(()) => Bound::Nothing,
        Which::Buffer(()) => Bound::Buffer,
        Which::Pointer(()) => Bound::Pointer,
        Which::Texels(format) => Bound::Texels(format),
        Which::Value(bytes) => Bound::Value(bytes?.into()),
        Which::Image(view) => {
            let view = view?;
            let levels = [view.get_first_level(), view.get_levels()];
            let layers = [view.get_first_layer(), view.get_layers()];
            Bound::Image(View {
                kind: view.get_type(),
                format: view.get_format(),
                swizzle: array(view.get_swizzle())?,
                levels,
                layers,
            })
        }
    };
    Ok(Argument {
        set: argument.get_set(),
        binding: argument.get_binding(),
        element: argument.get_element(),
        descriptor_type: argument.get_type(),
        sampler: each(argument.get_sampler(), read_structure)?,
        bound,
        resource: argument.get_resource() as usize,
        offset: argument.get_offset(),
        size: argument.get_size(),
    })
}

/// What the list lacks is zero.
fn array<T: capnp::private::layout::PrimitiveElement + Default, const N: usize>(
    list: capnp::Result<primitive_list::Reader<T>>,
) -> Result<[T; N]> {
    let list = list?;
    Ok(std::array::from_fn(|position| list.try_get(position as u32).unwrap_or_default()))
}

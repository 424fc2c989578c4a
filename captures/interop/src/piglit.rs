//! Piglit's OpenCL program tests: a kernel, with its launches and their results in a comment.

use std::collections::BTreeMap;
use std::path::Path;

use nirscope_format::{
    Argument, Blob, Bound, Dispatch, Expectation, Field, Grid, Image, Launch, Need, Resource,
    Scalar, Source, Structure, Terms, View,
};
use nirscope_opencl::{SAMPLER_PROPERTIES, constant};

use crate::script::{MAX_BUFFER_SIZE, Script, count, encode, float, next_statement, pack, seeded};
use crate::{Error, Input, shader};

/// A section's keys, each with its line and its value.
type Section = Vec<(usize, String, String)>;

/// `float3`, say.
#[derive(Clone, Copy)]
struct Type {
    scalar: Scalar,
    lanes: usize,
    stride: usize,
}

/// The lines of the comment that describes the tests, each with its number.
pub fn description(text: &str) -> Option<impl Iterator<Item = (usize, &str)>> {
    let (before, rest) = text.split_once("/*!")?;
    let inside = rest.split_once("!*/")?.0;
    inside.contains("[config]").then(|| (before.matches('\n').count() + 1..).zip(inside.lines()))
}

pub fn read<'a>(
    path: &Path,
    text: &str,
    mut lines: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Input, Error> {
    let (mut config, mut tests, mut is_test) = (Section::new(), Vec::<Section>::new(), false);
    while let Some((line, statement)) = next_statement(&mut lines) {
        match (statement.as_str(), statement.split_once(':')) {
            ("[config]", _) => is_test = false,
            ("[test]", _) => {
                tests.push(Section::new());
                is_test = true;
            }
            (_, Some((key, value))) => tests
                .last_mut()
                .filter(|_| is_test)
                .unwrap_or(&mut config)
                .push((line, key.trim().into(), value.trim().into())),
            _ => return Err(Error::at(line, format!("expected `key: value`, not `{statement}`"))),
        }
    }

    let mut options = value(&config, "build_options").unwrap_or_default().to_owned();
    let mut needs = Vec::new();
    for (line, key, value) in &config {
        let version = || count::<u32>(value).map_err(|why| Error::at(*line, why));
        match key.as_str() {
            "require_device_extensions" => {
                needs.extend(value.split_whitespace().map(|name| Need::Named(name.into())))
            }
            "device_regex" => needs.push(Need::Device(value.clone())),
            "need_image_support" if is_true(value) => needs.push(Need::Images),
            "clc_version_min" => needs.push(Need::OpenClC(version()?)),
            "clc_version_max"
                if (11..=12).contains(&version()?) && !options.contains("-cl-std") =>
            {
                options += &format!(" -cl-std=CL1.{}", version()? % 10)
            }
            _ => {}
        }
    }
    let mut script = Script::new();
    let compile = script.compile(&shader::source_program(path, text, &options))?;
    for test in &tests {
        let all = [&config[..], test].concat();
        let (mut dispatch, expected) = launch(&all)?;
        dispatch.launch.compile = compile;
        script.dispatch(
            dispatch,
            if value(&all, "expect_test_fail").is_some_and(is_true) {
                Source::FailingTest
            } else {
                Source::Test
            },
            expected,
        )?;
    }
    let mut input = script.finish()?;
    for item in &mut input.items {
        item.needs = needs.clone();
        item.expects_refusal = value(&config, "expect_build_fail").is_some_and(is_true);
    }
    Ok(input)
}

fn value<'a>(section: &'a Section, name: &str) -> Option<&'a str> {
    section.iter().rfind(|(_, key, _)| key == name).map(|(.., value)| value.as_str())
}

fn is_true(value: &str) -> bool {
    matches!(value, "true" | "1")
}

fn launch(section: &Section) -> Result<(Dispatch, Vec<Expectation>), Error> {
    let launch = Launch {
        grid: Grid { dimensions: 1, size: [1; 3], ..Grid::default() },
        ..Launch::default()
    };
    let mut dispatch = Dispatch { launch, ..Dispatch::default() };
    let mut expected = Vec::new();
    let mut arguments = BTreeMap::new();
    for (line, key, value) in section {
        let words = Vec::from_iter(value.split_whitespace());
        let axes = || {
            let mut axes = [0; 3];
            axes.iter_mut()
                .zip(&words)
                .filter(|(_, word)| !is_null(word))
                .try_for_each(|(axis, word)| count(word).map(|count| *axis = count))
                .map(|()| axes)
        };
        let read = match key.as_str() {
            "kernel_name" => {
                dispatch.launch.kernel.clone_from(value);
                Ok(())
            }
            "dimensions" => count(value).map(|count| dispatch.launch.grid.dimensions = count),
            "global_size" => axes().map(|axes| dispatch.launch.grid.size = axes),
            "local_size" => axes().map(|axes| dispatch.launch.grid.local = axes),
            "global_offset" => axes().map(|axes| dispatch.launch.grid.offset = axes),
            "arg_in" => add_argument(&mut dispatch.resources, &mut arguments, &words, None),
            "arg_out" => {
                add_argument(&mut dispatch.resources, &mut arguments, &words, Some(&mut expected))
            }
            _ => Ok(()),
        };
        read.map_err(|why| Error::at(*line, why))?;
    }
    if dispatch.launch.kernel.is_empty() {
        return Err(Error::Unusable("a test has no kernel_name".into()));
    }
    dispatch.arguments = arguments.into_values().collect();
    Ok((dispatch, expected))
}

fn is_null(word: &str) -> bool {
    word.eq_ignore_ascii_case("null")
}

/// One position may be both an input and an output.
fn add_argument(
    resources: &mut Vec<Resource>,
    arguments: &mut BTreeMap<u32, Argument>,
    words: &[&str],
    expected: Option<&mut Vec<Expectation>>,
) -> Result<(), String> {
    let [position, kind, rest @ ..] = words else {
        return Err("an argument needs a position and a type".into());
    };
    let binding = count(position)?;
    let argument = arguments.entry(binding).or_insert(Argument { binding, ..Argument::default() });
    let option = |name: &str| {
        rest.iter()
            .position(|word| *word == name)
            .and_then(|at| rest.get(at + 1).copied())
            .ok_or_else(|| format!("{name} is missing"))
    };
    let named = |prefix: &str, name| {
        option(name).and_then(|word| {
            constant(&format!("{prefix}{}", word.to_uppercase()))
                .ok_or_else(|| format!("{word} is not a known {name}"))
        })
    };
    let (ty, length, image) = match (*kind, rest.first()) {
        ("sampler", _) => {
            let values = [
                is_true(option("normalized_coords")?).into(),
                named("CL_ADDRESS_", "addressing_mode")?,
                named("CL_FILTER_", "filter_mode")?,
            ];
            let fields = SAMPLER_PROPERTIES.iter().zip(values).map(|((name, _), value)| Field {
                name: (*name).into(),
                values: vec![value.into()],
            });
            argument.sampler = vec![Structure { fields: fields.collect(), ..Structure::default() }];
            return Ok(());
        }
        ("buffer", Some(shape)) => {
            let (name, length) = shape
                .trim_end_matches(']')
                .split_once('[')
                .ok_or("a buffer needs a length, as in int[4]")?;
            (Type::named(name)?, count::<u32>(length)? as usize, None)
        }
        ("image", Some(name)) => {
            let extent = [count(option("image_width")?)?, count(option("image_height")?)?, 1];
            let image = Image {
                kind: named("CL_MEM_OBJECT_IMAGE", "image_type")?,
                format: named("CL_", "image_channel_order")?,
                channel_type: named("CL_", "image_channel_data_type")?,
                extent,
                layers: 1,
                levels: 1,
                samples: 1,
            };
            (Type::named(name)?, extent[0] as usize * extent[1] as usize, Some(image))
        }
        _ => {
            return Type::named(kind)?
                .values(rest, 1)
                .map(|bytes| argument.bound = Bound::Value(bytes));
        }
    };
    let size = length
        .checked_mul(ty.stride * ty.scalar.len())
        .filter(|&size| size <= MAX_BUFFER_SIZE)
        .ok_or("it is over the limit of 256 MiB")?;
    let values = rest[1..]
        .split(|word| *word == "tolerance" || word.starts_with("image_"))
        .next()
        .unwrap_or_default();
    argument.size = size as u64;
    if values.first().is_some_and(|word| is_null(word)) {
        return Ok(());
    }
    if !argument.bound.has_resource() {
        argument.bound = image.map_or(Bound::Buffer, |_| Bound::Image(View::default()));
        argument.resource = resources.len();
        resources.push(Resource { size: size as u64, image, ..Resource::default() });
    }
    let bytes = Blob::new(ty.values(values, length)?);
    if resources[argument.resource].size != size as u64 {
        return Err(format!("argument {binding} has two sizes"));
    }
    match expected {
        None => resources[argument.resource].contents = Some(bytes),
        Some(expected) => {
            let amount = option("tolerance").map_or(Ok(0.0), float)?;
            let [absolute, ulps] =
                if rest.contains(&"ulp") { [0.0, amount] } else { [amount, 0.0] };
            let terms = Terms {
                scalar: ty.scalar,
                lanes: ty.lanes as u8,
                stride: ty.stride as u8,
                absolute,
                relative: 0.0,
                ulps: Some(ulps),
            };
            expected.push(Expectation {
                resource: argument.resource,
                offset: 0,
                bytes,
                terms: Some(terms),
            });
        }
    }
    Ok(())
}

impl Type {
    fn named(name: &str) -> Result<Self, String> {
        let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let lanes = if base == name {
            Some(1)
        } else {
            name[base.len()..].parse().ok().filter(|lanes| [2, 3, 4, 8, 16].contains(lanes))
        };
        let (scalar, lanes) =
            Scalar::named(base).zip(lanes).ok_or_else(|| format!("{name} is not a type"))?;
        Ok(Self { scalar, lanes, stride: usize::next_power_of_two(lanes) })
    }

    fn values(self, words: &[&str], length: usize) -> Result<Vec<u8>, String> {
        let (total, shape) = (length * self.lanes, [self.lanes, self.stride]);
        let words = match words {
            [word] if word.eq_ignore_ascii_case("random") => {
                return pack(
                    self.scalar,
                    shape,
                    (0..total)
                        .map(|position| Ok(self.scalar.encode_integer(seeded(position).into()))),
                );
            }
            [word, pattern @ ..] if word.eq_ignore_ascii_case("repeat") && !pattern.is_empty() => {
                pattern
            }
            _ if words.len() == total => words,
            _ => return Err(format!("expected {total} value(s), not {}", words.len())),
        };
        pack(
            self.scalar,
            shape,
            words.iter().cycle().take(total).map(|word| encode(self.scalar, word)),
        )
    }
}

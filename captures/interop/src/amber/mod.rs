//! AmberScript, for as far as it concerns compute pipelines.

mod data;
mod pipeline;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use nirscope_format::{Device, Dispatch, Expectation, Grid, Launch, Need, Source, Structure};
use nirscope_vulkan::registry::VkPhysicalDeviceFeatures2;

use crate::script::{Script, next_statement};
use crate::{Error, Input, glsl};
use data::Buffer;
pub use pipeline::DESCRIPTORS;
use pipeline::Pipeline;
use words::{Words, unsupported};

const MAX_RUNS: usize = 10_000;

#[derive(Default)]
struct Amber {
    shaders: BTreeMap<String, Vec<u32>>,
    buffers: Vec<Buffer>,
    /// Those that a pipeline could change.
    written: BTreeSet<usize>,
    samplers: BTreeMap<String, Structure>,
    pipelines: Vec<Pipeline>,
    runs: Vec<Run>,
    features: Vec<String>,
    extensions: Vec<String>,
    block: Option<Block>,
}

#[derive(Clone)]
struct Run {
    pipeline: usize,
    size: [u64; 3],
    expected: Vec<Expectation>,
}

enum Block {
    Pipeline(Box<Pipeline>),
    /// How often, and the first run in it.
    Repeat(usize, usize),
}

pub fn is_script(text: &str) -> bool {
    text.trim_start().starts_with("#!amber")
}

pub fn read(path: &Path, text: &str) -> Result<Input, Error> {
    let (mut amber, mut lines) = (Amber::default(), (1..).zip(text.lines()));
    while let Some((line, mut statement)) = next_statement(&mut lines) {
        let has =
            |statement: &str, keyword| statement.split_whitespace().any(|word| word == keyword);
        // These go on until their END.
        let mut is_open = ["DATA", "SHADER_OPTIMIZATION", "SUBGROUP"]
            .into_iter()
            .any(|word| has(&statement, word))
            && !has(&statement, "END");
        while is_open {
            let (_, more) = next_statement(&mut lines)
                .ok_or_else(|| Error::at(line, "END is missing".into()))?;
            is_open = !has(&more, "END");
            statement = statement + " " + &more;
        }
        let words = Vec::from_iter(statement.split_whitespace());
        let read = match words.as_slice() {
            ["SHADER", rest @ ..] => {
                let source = Vec::from_iter(
                    lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "END"),
                )
                .join("\n");
                amber.add_shader(path, &mut Words(rest), &source)
            }
            _ => amber.add(&mut Words(&words)),
        };
        read.map_err(|why| Error::at(line, why))?;
    }
    if amber.block.is_some() {
        return Err(Error::Unusable("it is cut off before an END".into()));
    }
    amber.finish()
}

impl Amber {
    fn add_shader(&mut self, path: &Path, words: &mut Words, source: &str) -> Result<(), String> {
        let (stage, name, language) = (words.word()?, words.word()?, words.word()?);
        let target = words.take("TARGET_ENV").then(|| words.word()).transpose()?;
        let module = match (stage, language) {
            ("compute", "GLSL") => glsl::compile(
                &path.with_extension("comp"),
                source,
                &target.unwrap_or("vulkan1.0").replace("spv", "spirv"),
            )
            .map_err(|error| error.to_string())?,
            ("compute", "SPIRV-ASM") => nirscope_spirv_tools::assemble(&format!(
                "{source}\n; Version: {}",
                target.and_then(|target| target.strip_prefix("spv")).unwrap_or_default()
            ))?,
            _ => return Err(unsupported(&format!("a {stage} shader in {language}"))),
        };
        self.shaders.insert(name.into(), module);
        Ok(())
    }

    fn add(&mut self, words: &mut Words) -> Result<(), String> {
        match (self.block.take(), words.take("END")) {
            (Some(Block::Pipeline(pipeline)), true) => self.pipelines.push(*pipeline),
            (Some(Block::Pipeline(mut pipeline)), false) => {
                pipeline.add(self, words)?;
                self.block = Some(Block::Pipeline(pipeline));
            }
            (Some(Block::Repeat(count, first)), true) => {
                let body = self.runs.split_off(first);
                let total = Some(count.saturating_mul(body.len()))
                    .filter(|&total| total <= MAX_RUNS.saturating_sub(first));
                self.runs.extend(
                    body.into_iter()
                        .cycle()
                        .take(total.ok_or("a script may have at most 10,000 runs")?),
                );
            }
            (None, true) => return Err("this END closes nothing".into()),
            (block, false) => {
                self.block = block;
                self.command(words)?;
            }
        }
        Ok(())
    }

    fn command(&mut self, words: &mut Words) -> Result<(), String> {
        match words.word()? {
            // A feature may be qualified by its structure.
            "DEVICE_FEATURE" => {
                self.features.extend(words.word()?.rsplit('.').next().map(Into::into))
            }
            "DEVICE_EXTENSION" => self.extensions.push(words.word()?.into()),
            "INSTANCE_EXTENSION" | "SET" => {}
            "BUFFER" | "IMAGE" => self.buffers.push(Buffer::read(words)?),
            "SAMPLER" => _ = self.samplers.insert(words.word()?.into(), data::sampler(words)?),
            "PIPELINE" if self.block.is_none() => {
                let name = words
                    .expect("compute")
                    .map_err(|_| unsupported("this kind of pipeline"))?
                    .word()?
                    .into();
                self.block = Some(Block::Pipeline(Pipeline { name, ..Pipeline::default() }.into()));
            }
            "REPEAT" if self.block.is_none() => {
                self.block = Some(Block::Repeat(words.count()?, self.runs.len()))
            }
            "RUN" => {
                let name = words.word()?;
                let pipeline = self
                    .pipelines
                    .iter()
                    .position(|own| own.name == name)
                    .ok_or_else(|| format!("there is no pipeline {name}"))?;
                self.runs.push(Run {
                    pipeline,
                    size: [words.count()?, words.count()?, words.count()?],
                    expected: Vec::new(),
                });
            }
            "EXPECT" => {
                let own = self.find(words.word()?)?;
                let expected = match words.word()? {
                    "IDX" => self.buffers[own].expect(own, words)?,
                    "EQ_BUFFER" => {
                        let other = self.find(words.word()?)?;
                        let pair = [[own, other], [other, own]]
                            .into_iter()
                            .find(|[_, fixed]| !self.written.contains(fixed));
                        pair.map(|[tested, fixed]| vec![self.buffers[fixed].as_expectation(tested)])
                            .ok_or_else(|| unsupported("comparing two outputs"))?
                    }
                    word => return Err(unsupported(word)),
                };
                self.runs.last_mut().ok_or("nothing has been run yet")?.expected.extend(expected);
            }
            word => return Err(unsupported(word)),
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        self.buffers
            .iter()
            .position(|buffer| buffer.name == name)
            .ok_or_else(|| format!("there is no buffer {name}"))
    }

    fn sampler(&self, name: &str) -> Result<Vec<Structure>, String> {
        Ok(vec![
            self.samplers.get(name).ok_or_else(|| format!("there is no sampler {name}"))?.clone(),
        ])
    }

    fn finish(self) -> Result<Input, Error> {
        let (mut script, mut previous) = (Script::new(), None);
        let features = Vec::from_iter(self.features.iter().map(|name| (name.as_str(), 1)));
        let device = Arc::new(Device {
            // Features are looked up by name, whichever structure holds them.
            features: vec![Structure::new(VkPhysicalDeviceFeatures2.s_type, &features)],
            extensions: self.extensions.clone(),
            ..Device::default()
        });
        let compiles = self
            .pipelines
            .iter()
            .map(|pipeline| script.compile(&pipeline.compile(&device)))
            .collect::<Result<Vec<_>, _>>()?;
        let resources = Vec::from_iter(self.buffers.into_iter().map(|buffer| buffer.resource));
        for run in self.runs {
            let Pipeline { stage, arguments, push_constants, .. } = &self.pipelines[run.pipeline];
            let launch = Launch {
                compile: compiles[run.pipeline],
                kernel: stage.entry_point.clone(),
                grid: Grid { dimensions: 3, size: run.size, ..Grid::default() },
            };
            let dispatch = Dispatch {
                launch,
                previous,
                resources: resources.clone(),
                arguments: arguments.clone(),
                push_constants: push_constants.clone(),
                ..Dispatch::default()
            };
            previous = Some(script.dispatch(dispatch, Source::Test, run.expected)?);
        }
        let mut input = script.finish()?;
        let needs =
            Vec::from_iter(self.features.into_iter().chain(self.extensions).map(Need::Named));
        input.items.iter_mut().for_each(|item| item.needs.clone_from(&needs));
        Ok(input)
    }
}

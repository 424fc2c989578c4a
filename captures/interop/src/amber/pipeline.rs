//! The statements inside `PIPELINE`.

use std::sync::Arc;

use ash::vk::PipelineShaderStageCreateFlags as StageFlags;
use nirscope_format::{
    self as format, Argument, Binding, Blob, Bound, Compile, Constant, Layout, PipelineKind,
    PushConstantRange, Scalar, SetLayout, Stage, Structure, View,
};
use nirscope_vulkan::registry::VkPipelineShaderStageRequiredSubgroupSizeCreateInfo;

use super::Amber;
use super::words::{Words, unsupported};
use crate::script::{count, encode};
use crate::shader::{COMPUTE_STAGE, MAX_SETS};

/// In the order of `VkDescriptorType`.
pub const DESCRIPTORS: [&str; 10] = [
    "sampler",
    "combined_image_sampler",
    "sampled_image",
    "storage_image",
    "uniform_texel_buffer",
    "storage_texel_buffer",
    "uniform",
    "storage",
    "uniform_dynamic",
    "storage_dynamic",
];

#[derive(Default)]
pub struct Pipeline {
    pub name: String,
    pub stage: Stage,
    pub arguments: Vec<Argument>,
    pub push_constants: Vec<u8>,
}

impl Pipeline {
    pub fn add(&mut self, amber: &mut Amber, words: &mut Words) -> Result<(), String> {
        match words.word()? {
            "ATTACH" => self.attach(amber, words),
            "BIND" => self.bind(amber, words),
            "SHADER_OPTIMIZATION" => self.optimize(words),
            "SUBGROUP" => self.set_subgroup_options(words),
            word => Err(unsupported(word)),
        }
    }

    fn set_subgroup_options(&mut self, words: &mut Words) -> Result<(), String> {
        // A compute pipeline has one shader, which this word names.
        words.word()?;
        while !words.take("END") {
            let flag = match words.word()? {
                "FULLY_POPULATED" => StageFlags::REQUIRE_FULL_SUBGROUPS,
                "VARYING_SIZE" => StageFlags::ALLOW_VARYING_SUBGROUP_SIZE,
                "REQUIRED_SIZE" if words.take("MIN") || words.take("MAX") => {
                    return Err("REQUIRED_SIZE is supported only with a number".into());
                }
                "REQUIRED_SIZE" => {
                    let s_type = VkPipelineShaderStageRequiredSubgroupSizeCreateInfo.s_type;
                    let size = words.count::<u32>()?.into();
                    self.stage.chain =
                        vec![Structure::new(s_type, &[("requiredSubgroupSize", size)])];
                    continue;
                }
                word => return Err(unsupported(word)),
            };
            match words.word()? {
                "on" => self.stage.flags |= flag.as_raw(),
                "off" => self.stage.flags &= !flag.as_raw(),
                word => return Err(format!("expected on or off, found {word}")),
            }
        }
        Ok(())
    }

    fn attach(&mut self, amber: &Amber, words: &mut Words) -> Result<(), String> {
        let name = words.word()?;
        let module = amber.shaders.get(name).ok_or_else(|| format!("there is no shader {name}"))?;
        self.stage = Stage {
            stage: COMPUTE_STAGE,
            module: Some(Blob::new(bytemuck::cast_slice(module))),
            entry_point: "main".into(),
            ..Stage::default()
        };
        while let Some(word) = words.next() {
            match word {
                "TYPE" => words.expect("compute").map(drop)?,
                "ENTRY_POINT" => self.stage.entry_point = words.word()?.into(),
                "SPECIALIZE" => {
                    let (id, ty) = (words.count()?, words.expect("AS")?.word()?);
                    let value = encode(
                        Scalar::named(ty).ok_or_else(|| format!("{ty} is not a type"))?,
                        words.word()?,
                    )?;
                    self.stage.constants.push(Constant { id, value });
                }
                _ => return Err(unsupported(word)),
            }
        }
        Ok(())
    }

    /// With spirv-opt, which is given only options that name a pass.
    fn optimize(&mut self, words: &mut Words) -> Result<(), String> {
        let options = words
            .word()
            .and_then(|_| words.0.strip_suffix(&["END"]).ok_or("expected END".into()))?;
        let is_pass = |option: &str| {
            matches!(option, "-O" | "-Os")
                || option.strip_prefix("--").is_some_and(|name| {
                    name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
                })
        };
        options.iter().try_for_each(|option| {
            if is_pass(option) { Ok(()) } else { Err(unsupported(option)) }
        })?;
        let module = self.stage.module.as_ref().ok_or("no shader is attached yet")?;
        let run = || {
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(&file, module.bytes())?;
            std::process::Command::new("spirv-opt")
                .arg(file.path())
                .args(["-o", "-"])
                .args(options)
                .output()
        };
        let output =
            run().map_err(|why| format!("cannot run spirv-opt (Debian: spirv-tools): {why}"))?;
        if !output.status.success() || !nirscope_spirv::is_spirv(&output.stdout) {
            return Err(format!(
                "spirv-opt refused it: {}",
                String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
            ));
        }
        self.stage.module = Some(Blob::new(output.stdout));
        Ok(())
    }

    fn bind(&mut self, amber: &mut Amber, words: &mut Words) -> Result<(), String> {
        let is_sampler = words.word()?.starts_with("SAMPLER");
        let length =
            words.0.iter().take_while(|word| !matches!(**word, "AS" | "DESCRIPTOR_SET")).count();
        let names = words.0.split_off(..length).unwrap_or_default();
        let kind = if is_sampler { "sampler" } else { words.expect("AS")?.word()? };
        if let ("push_constant", [name]) = (kind, names) {
            self.push_constants = amber.buffers[amber.find(name)?].resource.bytes();
            self.push_constants.resize(self.push_constants.len().next_multiple_of(4), 0);
            return Ok(());
        }
        let mut first = Argument {
            descriptor_type: DESCRIPTORS
                .iter()
                .position(|own| *own == kind)
                .ok_or_else(|| unsupported(kind))? as u32,
            ..Argument::default()
        };
        let [mut shifts, mut offsets, mut ranges] = [&[][..]; 3];
        while let Some(word) = words.next() {
            match word {
                "SAMPLER" => first.sampler = amber.sampler(words.word()?)?,
                "DESCRIPTOR_SET" => {
                    first.set = Some(words.count()?)
                        .filter(|&set| set < MAX_SETS)
                        .ok_or("there are at most 64 sets")?
                }
                "BINDING" => first.binding = words.count()?,
                "OFFSET" => shifts = words.numbers(),
                "DESCRIPTOR_OFFSET" => offsets = words.numbers(),
                "DESCRIPTOR_RANGE" => ranges = words.numbers(),
                _ => return Err(unsupported(word)),
            }
        }
        for (element, name) in names.iter().enumerate() {
            let mut argument = Argument { element: element as u32, ..first.clone() };
            if is_sampler {
                argument.sampler = amber.sampler(name)?;
            } else {
                argument.resource = amber.find(name)?;
                let buffer = &mut amber.buffers[argument.resource];
                let given = |list: &[&str]| {
                    list.get(element)
                        .map(|word| count::<i32>(word))
                        .transpose()
                        .map(|value| value.and_then(|value| u64::try_from(value).ok()))
                };
                argument.offset = given(shifts)?.unwrap_or(0) + given(offsets)?.unwrap_or(0);
                argument.size =
                    given(ranges)?.unwrap_or(buffer.resource.size.saturating_sub(argument.offset));
                argument.bound = match buffer.image {
                    image if kind.contains("image") => {
                        buffer.resource.image = Some(image);
                        Bound::Image(View {
                            kind: image.kind,
                            format: image.format,
                            swizzle: [0; 4],
                            levels: [0, 1],
                            layers: [0, 1],
                        })
                    }
                    image if kind.contains("texel") => Bound::Texels(image.format),
                    _ => Bound::Buffer,
                };
                amber.written.extend(kind.starts_with("storage").then_some(argument.resource));
            }
            self.arguments.push(argument);
        }
        Ok(())
    }

    pub fn compile(&self, device: &Arc<format::Device>) -> Compile {
        let mut layout = Layout::default();
        for last in self
            .arguments
            .chunk_by(|a, b| (a.set, a.binding) == (b.set, b.binding))
            .filter_map(<[_]>::last)
        {
            layout.sets.resize(layout.sets.len().max(last.set as usize + 1), SetLayout::default());
            layout.sets[last.set as usize].bindings.push(Binding {
                binding: last.binding,
                descriptor_type: last.descriptor_type,
                count: last.element + 1,
                stages: COMPUTE_STAGE,
                samplers: Vec::new(),
            });
        }
        let size = self.push_constants.len() as u32;
        layout.push_constants.extend((size > 0).then_some(PushConstantRange {
            stages: COMPUTE_STAGE,
            offset: 0,
            size,
        }));
        Compile::Pipeline(format::Pipeline {
            kind: PipelineKind::Compute,
            device: device.clone(),
            stages: vec![self.stage.clone()],
            layout,
            ..Default::default()
        })
    }
}

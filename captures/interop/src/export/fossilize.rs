//! Pipelines, as a Fossilize archive.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nirscope_format::{Compile, Key, Pipeline, PipelineKind, SetLayout, Stage};
use nirscope_vulkan::{NEXT, registry, uses_descriptor_heaps};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::refuse;
use crate::Error;
use crate::fossilize::structures::{write_chain, write_rooted};
use crate::fossilize::{LIBRARIES, MAGIC, Tag};

const VERSION: u8 = 6;
const UNCOMPRESSED: u32 = 1;
const NULL_HANDLE: &str = "0000000000000000";
const VULKAN_1_3: u32 = 1 << 22 | 3 << 12;

struct Writer {
    bytes: Vec<u8>,
    written: FxHashSet<(Tag, u64)>,
}

pub fn archive(compiles: impl IntoIterator<Item = Compile>) -> Result<Vec<u8>, Error> {
    let mut writer =
        Writer { bytes: [MAGIC, &[0, 0, 0, VERSION]].concat(), written: FxHashSet::default() };
    for compile in compiles {
        match compile {
            Compile::Pipeline(pipeline)
                if pipeline.kind == PipelineKind::ShaderObject && !pipeline.is_compute() =>
            {
                return refuse("graphics shader objects");
            }
            Compile::Pipeline(mut pipeline) => {
                crate::complete_pipeline(&mut pipeline)?;
                writer.pipeline(&pipeline)?;
            }
            _ => return refuse("what is not a Vulkan pipeline"),
        }
    }
    Ok(writer.bytes)
}

impl Writer {
    /// Returns its handle.
    fn pipeline(&mut self, pipeline: &Pipeline) -> Result<String, Error> {
        let (device, layout) = (&pipeline.device, &pipeline.layout);
        let (core, more): (Vec<_>, Vec<_>) = device
            .features
            .iter()
            .cloned()
            .partition(|own| own.s_type == registry::VkPhysicalDeviceFeatures2.s_type);
        let info = json!({
            "applicationName": device.application.name,
            "applicationVersion": device.application.version,
            "engineName": device.application.engine_name,
            "engineVersion": device.application.engine_version,
            "apiVersion": if device.api_version == 0 { VULKAN_1_3 } else { device.api_version }
        });
        let features = write_chain(
            json!({
                "robustBufferAccess": core.first().map_or(0, |own| own.scalar("robustBufferAccess"))
            }),
            &more,
        );
        self.entry(
            Tag::APPLICATION,
            json!({
                "version": VERSION, "applicationInfo": info, "physicalDeviceFeatures": features
            }),
            None,
        );

        let sets = Vec::from_iter(layout.sets.iter().map(|set| self.set_layout(set)));
        // A bare shader asks for all that there is, and every device has this much.
        let size = |size: u32| if device.api_version == 0 { size.min(128) } else { size };
        let ranges = Vec::from_iter(layout.push_constants.iter().map(
            |own| json!({ "stageFlags": own.stages, "size": size(own.size), "offset": own.offset }),
        ));
        let layout = self.object(
            Tag::PIPELINE_LAYOUT,
            "pipelineLayouts",
            json!({ "flags": layout.flags, "pushConstantRanges": ranges, "setLayouts": sets }),
        );
        let layout = if uses_descriptor_heaps(pipeline) { NULL_HANDLE.into() } else { layout };
        let mut json = pipeline
            .state
            .iter()
            .find_map(|state| write_rooted(std::slice::from_ref(state)))
            .unwrap_or(json!({}));
        // A shader object's chain is not a pipeline's.
        json = write_chain(
            json,
            pipeline.chain.iter().filter(|_| pipeline.kind != PipelineKind::ShaderObject),
        );
        (json["flags"], json["layout"]) = (pipeline.flags.into(), layout.into());
        (json["basePipelineHandle"], json["basePipelineIndex"]) = (NULL_HANDLE.into(), (-1).into());
        let mut stages =
            pipeline.stages.iter().map(|stage| self.stage(stage)).collect::<Result<Vec<_>, _>>()?;
        if pipeline.is_compute() {
            json["stage"] = stages.remove(0);
            return Ok(self.object(Tag::COMPUTE_PIPELINE, "computePipelines", json));
        }
        let libraries = pipeline
            .libraries
            .iter()
            .map(|library| self.pipeline(library))
            .collect::<Result<Vec<_>, _>>()?;
        let linked =
            (!libraries.is_empty()).then(|| json!({ "sType": LIBRARIES, "libraries": libraries }));
        json["stages"] = stages.into();
        if pipeline.kind == PipelineKind::RayTracing {
            if let Some(linked) = linked {
                json["libraryInfo"] = linked;
            }
            return Ok(self.object(Tag::RAY_TRACING_PIPELINE, "raytracingPipelines", json));
        }
        if let Some(linked) = linked {
            json[NEXT] =
                json[NEXT].as_array().into_iter().flatten().cloned().chain([linked]).collect();
        }
        let is_second = pipeline
            .render_pass
            .first()
            .is_some_and(|own| own.s_type == registry::VkRenderPassCreateInfo2.s_type);
        let pass = write_rooted(&pipeline.render_pass).map(|pass| {
            self.object(
                Tag::RENDER_PASS,
                if is_second { "renderPasses2" } else { "renderPasses" },
                pass,
            )
        });
        json["renderPass"] = pass.unwrap_or(NULL_HANDLE.into()).into();
        Ok(self.object(Tag::GRAPHICS_PIPELINE, "graphicsPipelines", json))
    }

    fn stage(&mut self, stage: &Stage) -> Result<Value, Error> {
        let Some(code) = stage.module.as_ref().map(|module| module.bytes()) else {
            return refuse("a module that was named only by its identifier");
        };
        let module = self.object(
            Tag::MODULE,
            "shaderModules",
            json!({ "code": BASE64_STANDARD.encode(code), "codeSize": code.len(), "flags": 0 }),
        );
        let mut json = json!({
            "flags": stage.flags, "stage": stage.stage, "module": module, "name": stage.entry_point
        });
        let (mut data, mut entries) = (Vec::<u8>::new(), Vec::new());
        for constant in &stage.constants {
            entries.push(json!({
                "offset": data.len(), "size": constant.value.len(), "constantID": constant.id
            }));
            data.extend(&constant.value);
        }
        if !entries.is_empty() {
            json["specializationInfo"] = json!({
                "dataSize": data.len(), "data": BASE64_STANDARD.encode(&data), "mapEntries": entries
            });
        }
        Ok(write_chain(json, &stage.chain))
    }

    fn set_layout(&mut self, set: &SetLayout) -> String {
        let mut bindings = Vec::new();
        for binding in &set.bindings {
            let mut json = json!({
                "descriptorType": binding.descriptor_type,
                "descriptorCount": binding.count,
                "stageFlags": binding.stages,
                "binding": binding.binding
            });
            let samplers = binding.samplers.iter().filter_map(|sampler| write_rooted(sampler));
            let samplers = Vec::from_iter(
                samplers.map(|sampler| self.object(Tag::SAMPLER, "samplers", sampler)),
            );
            if !samplers.is_empty() {
                json["immutableSamplers"] = samplers.into();
            }
            bindings.push(json);
        }
        self.object(
            Tag::SET_LAYOUT,
            "setLayouts",
            write_chain(json!({ "flags": set.flags, "bindings": bindings }), &set.chain),
        )
    }

    /// Returns its handle.
    fn object(&mut self, tag: Tag, kind: &str, object: Value) -> String {
        let (key, handle) = (hash(&object), format!("{:016x}", hash(&object)));
        self.entry(tag, json!({ "version": VERSION, kind: { &handle: object } }), Some(key));
        handle
    }

    fn entry(&mut self, tag: Tag, json: Value, key: Option<u64>) {
        let (key, payload) = (key.unwrap_or_else(|| hash(&json)), json.to_string());
        if self.written.insert((tag, key)) {
            let header = [
                payload.len() as u32,
                UNCOMPRESSED,
                crc32fast::hash(payload.as_bytes()),
                payload.len() as u32,
            ];
            self.bytes.extend(
                [
                    format!("{:024x}{key:016x}", tag.0).as_bytes(),
                    bytemuck::cast_slice(&header),
                    payload.as_bytes(),
                ]
                .concat(),
            );
        }
    }
}

fn hash(json: &Value) -> u64 {
    nirscope_format::Scalar { size: 8, ..nirscope_format::Scalar::WORD }
        .bits(&Key::of(json.to_string().as_bytes()).0)
}

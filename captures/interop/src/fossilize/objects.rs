//! The JSON of each object, as our own types.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nirscope_format::{ApplicationInfo, PushConstantRange, SetLayout, Stage, Structure};
use nirscope_format::{Binding, Blob, Compile, Constant, Device, Layout, Pipeline, PipelineKind};
use nirscope_vulkan::registry;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::archive::{Archive, Tag};
use super::structures::{read, read_chain as chain, read_rooted};
use super::{LIBRARIES, list, number};

/// Libraries may be linked from libraries.
const MAX_DEPTH: usize = 4;
const MAX_LIBRARIES: usize = 4096;
/// How many bytes of each kind of object are kept for later pipelines.
const MAX_SHARED: usize = 16 << 20;
const SMALL_OBJECT: usize = 16 << 10;

type Result<T> = std::result::Result<T, String>;

pub struct Objects {
    archive: Archive,
    device: Arc<Device>,
    modules: Shared<Blob>,
    layouts: Shared<Layout>,
    render_passes: Shared<Vec<Structure>>,
}

/// What has been read for one compile, which may name one module any number of times.
#[derive(Default)]
struct Progress {
    modules: FxHashMap<u64, Blob>,
    libraries: usize,
}

/// Objects that many pipelines share, by their keys.
struct Shared<T>(Mutex<(FxHashMap<u64, T>, usize)>);

impl<T: Clone> Shared<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// `read` also gives about how many bytes the object takes.
    fn get(&self, key: u64, read: impl FnOnce() -> Result<(T, usize)>) -> Result<T> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(object) = lock().0.get(&key) {
            return Ok(object.clone());
        }
        let (object, size) = read()?;
        let (objects, total) = &mut *lock();
        if *total > MAX_SHARED {
            (*objects, *total) = Default::default();
        }
        *total += size;
        Ok(objects.entry(key).or_insert(object).clone())
    }
}

impl Objects {
    pub fn new(archive: Archive) -> Self {
        let mut objects = Self {
            archive,
            device: Arc::default(),
            modules: Shared::new(),
            layouts: Shared::new(),
            render_passes: Shared::new(),
        };
        // An archive that several applications wrote to does not say which made each pipeline.
        let applications = objects
            .archive
            .keys(Tag::APPLICATION)
            .filter_map(|key| objects.json(Tag::APPLICATION, key, "").ok());
        let newest =
            applications.map(|(json, _)| device(&json)).max_by_key(|device| device.api_version);
        objects.device = Arc::new(newest.unwrap_or_default());
        objects
    }

    pub fn compile(&self, tag: Tag, key: u64) -> Result<Compile> {
        self.pipeline(tag, key, 0, &mut Progress::default()).map(Compile::Pipeline)
    }

    fn pipeline(
        &self,
        tag: Tag,
        key: u64,
        depth: usize,
        progress: &mut Progress,
    ) -> Result<Pipeline> {
        progress.libraries += 1;
        if depth > MAX_DEPTH || progress.libraries > MAX_LIBRARIES {
            return Err(format!(
                "its libraries are over {MAX_LIBRARIES}, or over {MAX_DEPTH} deep"
            ));
        }
        let (kind, name, info) = match tag {
            Tag::COMPUTE_PIPELINE => (PipelineKind::Compute, "computePipelines", None),
            Tag::GRAPHICS_PIPELINE => (
                PipelineKind::Graphics,
                "graphicsPipelines",
                Some(&registry::VkGraphicsPipelineCreateInfo),
            ),
            _ => (
                PipelineKind::RayTracing,
                "raytracingPipelines",
                Some(&registry::VkRayTracingPipelineCreateInfoKHR),
            ),
        };
        let json = self.object(tag, key, name)?.0;
        let stages = json.get("stage").map_or(list(&json["stages"]), std::slice::from_ref);
        let linked = list(&json["pNext"])
            .iter()
            .find(|link| link["sType"] == LIBRARIES)
            .unwrap_or(&json["libraryInfo"]);
        let libraries = list(&linked["libraries"])
            .iter()
            .filter_map(handle)
            .map(|key| self.pipeline(tag, key, depth + 1, progress));
        Ok(Pipeline {
            kind,
            device: self.device.clone(),
            flags: number(&json["flags"]),
            chain: chain(&json),
            libraries: libraries.collect::<Result<_>>()?,
            stages: stages
                .iter()
                .map(|stage| self.stage(stage, progress))
                .collect::<Result<_>>()?,
            layout: handle(&json["layout"]).map_or(Ok(Layout::default()), |key| {
                self.layouts.get(key, || Ok((self.layout(key)?, SMALL_OBJECT)))
            })?,
            state: info.map(|info| read(info, &json)),
            render_pass: handle(&json["renderPass"]).map_or(Ok(Vec::new()), |key| {
                self.render_passes.get(key, || Ok((self.render_pass(key)?, SMALL_OBJECT)))
            })?,
        })
    }

    fn render_pass(&self, key: u64) -> Result<Vec<Structure>> {
        let read = |kind, info| {
            self.object(Tag::RENDER_PASS, key, kind).map(|(json, _)| read_rooted(info, &json))
        };
        read("renderPasses2", &registry::VkRenderPassCreateInfo2)
            .or_else(|_| read("renderPasses", &registry::VkRenderPassCreateInfo))
    }

    fn stage(&self, json: &Value, progress: &mut Progress) -> Result<Stage> {
        let specialization = &json["specializationInfo"];
        let data = base64(&specialization["data"])?;
        let constant = |entry: &Value| {
            let value = data
                .get(number(&entry["offset"]) as usize..)
                .and_then(|rest| rest.get(..number(&entry["size"]) as usize));
            let value = value.ok_or("a specialization constant lies outside its data")?;
            Ok(Constant { id: number(&entry["constantID"]), value: value.into() })
        };
        Ok(Stage {
            stage: number(&json["stage"]),
            flags: number(&json["flags"]),
            chain: chain(json),
            module: handle(&json["module"]).map(|key| self.module(key, progress)).transpose()?,
            entry_point: json["name"].as_str().unwrap_or_default().into(),
            constants: list(&specialization["mapEntries"])
                .iter()
                .map(constant)
                .collect::<Result<_>>()?,
            next_stages: 0,
        })
    }

    fn module(&self, key: u64, progress: &mut Progress) -> Result<Blob> {
        let read = || self.code(key).map(|code| (Blob::new(&*code), code.len()));
        if let Entry::Vacant(entry) = progress.modules.entry(key) {
            entry.insert(self.modules.get(key, read)?);
        }
        Ok(progress.modules[&key].clone())
    }

    fn code(&self, key: u64) -> Result<Vec<u8>> {
        let (json, tail) = self.object(Tag::MODULE, key, "shaderModules")?;
        let code = if json["varintSize"].is_null() {
            base64(&json["code"])?
        } else {
            let varints = tail
                .get(number(&json["varintOffset"]) as usize..)
                .and_then(|rest| rest.get(..number(&json["varintSize"]) as usize));
            let word = |bytes: &[u8]| {
                bytes.iter().rev().fold(0u32, |word, byte| word << 7 | u32::from(byte & 0x7f))
            };
            varints
                .unwrap_or_default()
                .split_inclusive(|byte| byte & 0x80 == 0)
                .flat_map(|bytes| word(bytes).to_le_bytes())
                .collect()
        };
        if code.len() != number(&json["codeSize"]) as usize {
            return Err(format!("the code of module {key:016x} is not of the size that it states"));
        }
        Ok(code)
    }

    fn layout(&self, key: u64) -> Result<Layout> {
        let json = self.object(Tag::PIPELINE_LAYOUT, key, "pipelineLayouts")?.0;
        let set =
            |set: &Value| handle(set).map_or(Ok(SetLayout::default()), |key| self.set_layout(key));
        let range = |range: &Value| PushConstantRange {
            stages: number(&range["stageFlags"]),
            offset: number(&range["offset"]),
            size: number(&range["size"]),
        };
        Ok(Layout {
            flags: number(&json["flags"]),
            sets: list(&json["setLayouts"]).iter().map(set).collect::<Result<_>>()?,
            push_constants: list(&json["pushConstantRanges"]).iter().map(range).collect(),
        })
    }

    fn set_layout(&self, key: u64) -> Result<SetLayout> {
        let json = self.object(Tag::SET_LAYOUT, key, "setLayouts")?.0;
        let sampler = |key| {
            let json = self.object(Tag::SAMPLER, key, "samplers")?.0;
            Ok(read_rooted(&registry::VkSamplerCreateInfo, &json))
        };
        let binding = |json: &Value| {
            Ok(Binding {
                binding: number(&json["binding"]),
                descriptor_type: number(&json["descriptorType"]),
                count: number(&json["descriptorCount"]),
                stages: number(&json["stageFlags"]),
                samplers: list(&json["immutableSamplers"])
                    .iter()
                    .filter_map(handle)
                    .map(sampler)
                    .collect::<Result<_>>()?,
            })
        };
        let bindings = list(&json["bindings"]).iter().map(binding).collect::<Result<_>>()?;
        Ok(SetLayout { flags: number(&json["flags"]), chain: chain(&json), bindings })
    }

    /// An object, and the binary data that follows its text.
    fn object(&self, tag: Tag, key: u64, kind: &str) -> Result<(Value, Vec<u8>)> {
        let (mut envelope, tail) = self.json(tag, key, kind)?;
        let objects = envelope.get_mut(kind).and_then(Value::as_object_mut);
        let object = objects.and_then(|objects| objects.values_mut().next());
        Ok((object.ok_or_else(|| format!("entry {key:016x} holds no {kind}"))?.take(), tail))
    }

    fn json(&self, tag: Tag, key: u64, kind: &str) -> Result<(Value, Vec<u8>)> {
        let payload = self
            .archive
            .payload(tag, key)
            .map_err(|why| format!("entry {key:016x} of {kind} {why}"))?;
        let mut parts = payload.splitn(2, |&byte| byte == 0);
        let json = serde_json::from_slice(parts.next().unwrap_or_default());
        let json =
            json.map_err(|error| format!("entry {key:016x} of {kind} is not JSON: {error}"))?;
        Ok((json, parts.next().unwrap_or_default().into()))
    }
}

fn device(application: &Value) -> Device {
    let features = &application["physicalDeviceFeatures"];
    let info = &application["applicationInfo"];
    let text = |member: &str| info[member].as_str().unwrap_or_default().into();
    Device {
        api_version: number(&info["apiVersion"]),
        application: ApplicationInfo {
            name: text("applicationName"),
            version: number(&info["applicationVersion"]),
            engine_name: text("engineName"),
            engine_version: number(&info["engineVersion"]),
            ..ApplicationInfo::default()
        },
        features: read_rooted(&registry::VkPhysicalDeviceFeatures2, features),
        ..Device::default()
    }
}

/// `None` for the null handle.
fn handle(json: &Value) -> Option<u64> {
    u64::from_str_radix(json.as_str()?, 16).ok().filter(|&key| key != 0)
}

fn base64(json: &Value) -> Result<Vec<u8>> {
    BASE64_STANDARD
        .decode(json.as_str().unwrap_or_default())
        .map_err(|error| format!("bad base64: {error}"))
}

//! Creates pipelines, and dispatches them, through the Vulkan loader.
//!
//! Every `unsafe` block in this module is a call with handles that the driver gave us and
//! structures that we built. The worker ends without destroying its devices.

#![allow(clippy::undocumented_unsafe_blocks)]

mod device;
mod dispatch;
mod draw;
mod listing;
mod messages;
mod pipeline;
mod requirements;
mod resources;
mod stage;
mod subgroups;
mod valid_draw;

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use ash::vk;
use nirscope_format::{self as format, ApplicationInfo, Pipeline};
use nirscope_vulkan::{describe, result_name};

use crate::{Compiled, Job, Progress, driconf};
use device::Device;

/// The loader passes this on, even if it is newer than itself.
const API_VERSION: u32 = vk::make_api_version(0, 1, 4, 0);

pub struct Vulkan {
    entry: ash::Entry,
    /// One for each application, since driconf applies to an instance. None is destroyed, which
    /// could unload the driver from under the probe.
    instances: HashMap<ApplicationInfo, Result<Instance, String>>,
    /// The latest, and what it was made for. Pipelines of one device nearly always come together.
    device: Option<(Arc<format::Device>, Device)>,
}

struct Instance {
    handle: ash::Instance,
    physical_devices: Vec<vk::PhysicalDevice>,
}

impl Instance {
    fn new(entry: &ash::Entry, application: &ApplicationInfo) -> Result<Self, String> {
        driconf::set_executable(&application.executable);
        let [name, engine_name] = [&application.name, &application.engine_name]
            .map(|name| CString::new(name.as_str()).unwrap_or_default());
        let application = vk::ApplicationInfo::default()
            .application_name(if name.is_empty() { c"nirscope" } else { &name })
            .application_version(application.version)
            .engine_name(&engine_name)
            .engine_version(application.engine_version)
            .api_version(API_VERSION);
        let describe_error =
            |error: vk::Result| format!("no Vulkan driver loaded: {}", result_name(error.as_raw()));
        // The loader itself has this one. Asking would have it load every driver once more.
        let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
        let info = vk::InstanceCreateInfo::default()
            .application_info(&application)
            .enabled_extension_names(&extensions);
        let handle = unsafe { entry.create_instance(&info, None) }.map_err(describe_error)?;
        let physical_devices =
            unsafe { handle.enumerate_physical_devices() }.map_err(describe_error)?;
        if physical_devices.is_empty() {
            return Err("the Vulkan driver found no device".into());
        }
        messages::listen(entry, &handle);
        Ok(Self { handle, physical_devices })
    }
}

impl Vulkan {
    pub fn load(progress: &mut impl Progress) -> Result<Self, String> {
        let entry = unsafe { ash::Entry::load() }
            .map_err(|_| "there is no Vulkan loader (Debian: libvulkan1)")?;
        progress.preparing();
        let loader_version = unsafe { entry.try_enumerate_instance_version() }.ok().flatten();
        if loader_version.is_none() {
            return Err("the Vulkan loader is older than 1.1".into());
        }
        Ok(Self { entry, instances: HashMap::new(), device: None })
    }

    /// The error is why it was not tried.
    pub fn compile(
        &mut self,
        pipeline: &Pipeline,
        job: &Job,
        progress: &mut impl Progress,
    ) -> Result<Compiled, String> {
        let device = self.device(pipeline, progress)?;
        progress.driver(&device.driver);
        requirements::check(device, pipeline, job)
            .map_err(|lack| lack.describe(&device.driver.name))?;
        match job.generation_error {
            Some(error) => Err(error.into()),
            None => Ok(pipeline::compile(device, pipeline, job, progress)),
        }
    }

    pub fn device(
        &mut self,
        pipeline: &Pipeline,
        progress: &mut impl Progress,
    ) -> Result<&Device, String> {
        if let Some((_, old)) = self.device.take_if(|(recorded, _)| *recorded != pipeline.device) {
            unsafe { old.handle.destroy_device(None) };
        }
        let device = match self.device.take() {
            Some(device) => device,
            None => {
                progress.preparing();
                let application = &pipeline.device.application;
                let instance = (self.instances.entry(application.clone()))
                    .or_insert_with(|| Instance::new(&self.entry, application));
                let instance = instance.as_ref().map_err(String::clone)?;
                let described = instance
                    .physical_devices
                    .iter()
                    .map(|&each| (each, unsafe { describe(&instance.handle, each, true) }));
                let chosen = described
                    .min_by_key(|(_, (driver, _))| driver.name != pipeline.device.driver.name);
                let (physical, (driver, version)) = chosen.ok_or("there is no device")?;
                progress.driver(&driver);
                progress.preparing();
                let device = Device::new(
                    &instance.handle,
                    physical,
                    version.min(API_VERSION),
                    driver,
                    &pipeline.device,
                );
                (
                    pipeline.device.clone(),
                    device.map_err(|error| {
                        format!("vkCreateDevice failed: {}", result_name(error.as_raw()))
                    })?,
                )
            }
        };
        Ok(&self.device.insert(device).1)
    }
}

//! A compute shader, as its dispatches need to know it.

use std::sync::{Arc, OnceLock};

use ash::vk;
use nirscope_format::{Blob, Pipeline};
use nirscope_recorder::Kernel;
use nirscope_spirv::Module;

pub struct Shader {
    pub kernel: Arc<Kernel>,
    /// Its layout takes descriptor sets, not descriptor buffers or heaps. Otherwise the sets that
    /// were last bound have nothing to do with it.
    pub uses_descriptor_sets: bool,
    module: Option<Blob>,
    needs: OnceLock<Option<Needs>>,
}

/// Only what a shader uses has to be valid, so only that can be copied.
pub struct Needs {
    /// Each with its set first.
    pub bindings: Vec<(u32, u32)>,
    pub uses_addresses: bool,
    pub loads_addresses: bool,
}

impl Shader {
    pub fn new(kernel: Arc<Kernel>, module: Option<Blob>, uses_descriptor_sets: bool) -> Self {
        Self { kernel, uses_descriptor_sets, module, needs: OnceLock::new() }
    }

    pub fn needs(&self) -> Result<&Needs, &'static str> {
        let reflect = || {
            let words = nirscope_spirv::words(self.module.as_ref()?.bytes());
            let module = Module::new(&words);
            let entry_point =
                module.entry_points().into_iter().find(|each| each.name == self.kernel.name)?;
            let used =
                module.descriptors(&entry_point).into_iter().filter(|descriptor| descriptor.used);
            let bindings = std::collections::BTreeSet::from_iter(
                used.map(|descriptor| (descriptor.set, descriptor.binding)),
            );
            Some(Needs {
                bindings: Vec::from_iter(bindings),
                uses_addresses: module.uses_addresses(),
                loads_addresses: module.loads_addresses(),
            })
        };
        self.needs.get_or_init(reflect).as_ref().ok_or("the application gave no SPIR-V for it")
    }
}

pub fn uses_descriptor_sets(pipeline: &Pipeline) -> bool {
    let descriptor_buffer = vk::DescriptorSetLayoutCreateFlags::DESCRIPTOR_BUFFER_EXT.as_raw();
    let sets = &pipeline.layout.sets;
    !sets.is_empty() && sets.iter().all(|set| set.flags & descriptor_buffer == 0)
}

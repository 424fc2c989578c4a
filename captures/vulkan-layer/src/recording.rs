//! What we know of a command buffer: what is bound for compute, and the dispatches so far.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ash::vk;
use nirscope_format::{Grid, Layout};
use nirscope_recorder::{Places, Run, Wish};
use nirscope_vulkan::is_dynamic;

use crate::arena::Arena;
use crate::descriptors::Set;
use crate::device::Device;
use crate::queues::CommandPool;
use crate::shader::Shader;
use crate::snapshot::Snapshot;

#[derive(Default)]
pub struct Recording {
    pub pool: CommandPool,
    pub usage: vk::CommandBufferUsageFlags,
    pub shader: Option<Arc<Shader>>,
    pub sets: Vec<BoundSet>,
    pub push_constants: Vec<u8>,
    pub is_conditional: bool,
    pub runs: Vec<Run>,
    pub count: u64,
    /// Each with its position among the dispatches.
    pub snapshots: Vec<(u64, Arc<Snapshot>)>,
    pub arena: Arena,
}

#[derive(Default)]
pub enum BoundSet {
    #[default]
    None,
    /// With its dynamic offsets.
    Set(vk::DescriptorSet, Vec<u32>),
    Pushed(Set),
}

/// Where a dispatch gets its size from.
#[derive(Clone, Copy)]
pub enum Groups {
    Direct { base: [u32; 3], count: [u32; 3] },
    Indirect(vk::Buffer, u64),
}

impl Recording {
    pub fn bind(
        &mut self,
        device: &Device,
        layout: vk::PipelineLayout,
        first: u32,
        sets: &[vk::DescriptorSet],
        mut offsets: &[u32],
    ) {
        let layout = (!offsets.is_empty()).then(|| device.layouts.get(layout)).flatten();
        for (position, &set) in (first as usize..).zip(sets) {
            let bindings = layout
                .iter()
                .flat_map(|layout: &Arc<Layout>| layout.sets.get(position))
                .flat_map(|set| &set.bindings);
            let dynamic = bindings.filter(|binding| {
                is_dynamic(vk::DescriptorType::from_raw(binding.descriptor_type as i32))
            });
            let own =
                offsets.split_off(..dynamic.map(|binding| binding.count as usize).sum::<usize>());
            *self.set(position) = BoundSet::Set(set, own.unwrap_or_default().into());
        }
    }

    /// Pushed descriptors add up for as long as the layout stays the same.
    pub fn pushed(
        &mut self,
        device: &Device,
        layout: vk::PipelineLayout,
        position: u32,
    ) -> Option<&mut Set> {
        let layout = device.layouts.get(layout)?;
        let (layout, bound) = (layout.sets.get(position as usize)?, self.set(position as usize));
        if !matches!(bound, BoundSet::Pushed(set) if *set.layout == *layout) {
            *bound = BoundSet::Pushed(Set::new(layout.clone().into()));
        }
        if let BoundSet::Pushed(set) = bound { Some(set) } else { None }
    }

    pub fn push_constants(&mut self, stages: vk::ShaderStageFlags, offset: u32, values: &[u8]) {
        if stages.contains(vk::ShaderStageFlags::COMPUTE) {
            let end = offset as usize + values.len();
            self.push_constants.resize(end.max(self.push_constants.len()), 0);
            self.push_constants[offset as usize..end].copy_from_slice(values);
        }
    }

    /// Lists a dispatch. If its data is wanted, this records the commands that go before it, and
    /// returns what records those that go after.
    pub unsafe fn dispatch(
        &mut self,
        device: &Arc<Device>,
        commands: vk::CommandBuffer,
        groups: Groups,
    ) -> Option<Arc<Snapshot>> {
        let shader = self.shader.as_ref()?;
        let (grid, position) = (groups.grid(), self.count);
        match self.runs.last_mut() {
            Some(last)
                if Arc::ptr_eq(&last.kernel, &shader.kernel)
                    && last.grid == grid
                    && last.count < u32::MAX =>
            {
                last.count += 1
            }
            _ => self.runs.push(Run { kernel: shader.kernel.clone(), grid, count: 1 }),
        }
        self.count += 1;
        // Any command buffers that are waiting may be submitted first, and one may be submitted
        // again.
        let places = || {
            let next = nirscope_recorder::next_ordinal();
            let waiting = device.unsubmitted.fetch_add(1, Ordering::Relaxed);
            Places {
                first: next + position..=next + waiting.max(position),
                may_repeat: !self.usage.contains(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT),
            }
        };
        let wish = shader.kernel.wish(places, || self.likeness(grid));
        if wish == Wish::No {
            return None;
        }
        let shader = shader.clone();
        let snapshot =
            Arc::new(unsafe { Snapshot::begin(device, &shader, self, commands, groups, wish) });
        self.snapshots.push((position, snapshot.clone()));
        Some(snapshot)
    }

    pub fn execute(&mut self, secondary: &Recording) {
        self.snapshots.extend(
            secondary
                .snapshots
                .iter()
                .map(|(position, snapshot)| (self.count + position, snapshot.clone())),
        );
        self.runs.extend_from_slice(&secondary.runs);
        self.count += secondary.count;
    }

    fn likeness(&self, grid: Grid) -> u64 {
        let mut hasher = rustc_hash::FxHasher::default();
        (grid, &self.push_constants).hash(&mut hasher);
        for set in &self.sets {
            match set {
                BoundSet::None => {}
                BoundSet::Set(set, offsets) => (set, offsets).hash(&mut hasher),
                BoundSet::Pushed(set) => {
                    for (slot, entry) in &set.descriptors {
                        (slot, entry.descriptor).hash(&mut hasher);
                    }
                }
            }
        }
        hasher.finish()
    }

    fn set(&mut self, position: usize) -> &mut BoundSet {
        self.sets.resize_with(self.sets.len().max(position + 1), BoundSet::default);
        &mut self.sets[position]
    }
}

impl Groups {
    pub fn grid(self) -> Grid {
        match self {
            Groups::Direct { base, count } => Grid {
                dimensions: 3,
                size: count.map(u64::from),
                offset: base.map(u64::from),
                local: [0; 3],
            },
            Groups::Indirect(..) => Grid::default(),
        }
    }
}

//! The commands that copy a dispatch's resources out, before it and after it.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use nirscope_format::{Dispatch, Launch};
use nirscope_recorder::{Head, Moment, Staging, Wish};
use nirscope_vulkan::{barrier, transition};

use crate::arena::Area;
use crate::device::Device;
use crate::plan::{Origin, Plan, Problem};
use crate::recording::{Groups, Recording};
use crate::resources::{Buffer, Image};

pub struct Copying {
    device: Arc<ash::Device>,
    pub plan: Plan,
    /// Where an indirect dispatch has its size.
    indirect: Option<(Arc<Buffer>, u64)>,
    /// Has a part for each of the plan's pieces.
    pub staging: Staging,
    pub area: Area,
}

impl Copying {
    pub unsafe fn new(
        device: &Device,
        mut plan: Plan,
        recording: &mut Recording,
        (launch, groups): (Launch, Groups),
        wish: Wish,
    ) -> Result<Self, Problem> {
        let indirect = match groups {
            Groups::Indirect(buffer, offset) => {
                let buffer = device.buffers.get(buffer).filter(|buffer| buffer.is_copyable);
                Some((buffer.ok_or("its size cannot be copied")?, offset))
            }
            Groups::Direct { .. } => None,
        };
        let dispatch = Dispatch {
            launch,
            resources: std::mem::take(&mut plan.resources),
            arguments: std::mem::take(&mut plan.arguments),
            push_constants: recording.push_constants.clone(),
            ..Dispatch::default()
        };
        let pieces = plan.pieces.iter();
        let stretches =
            pieces.map(|piece| (piece.resource, piece.bytes.clone(), piece.is_writable));
        let staging = Staging::new(dispatch, stretches).map_err(|error| error.to_string())?;
        let area = unsafe { recording.arena.place(device, &staging, wish) }?;
        Ok(Self { device: device.next.clone(), plan, indirect, staging, area })
    }

    pub unsafe fn record(&self, commands: vk::CommandBuffer, moment: Moment) {
        let order = || unsafe { barrier(&self.device, commands, &[]) };
        let copy = |source: vk::Buffer, bytes: Range<u64>, place: u64| {
            let region = vk::BufferCopy {
                src_offset: bytes.start,
                dst_offset: self.area.start + place,
                size: bytes.end - bytes.start,
            };
            unsafe { self.device.cmd_copy_buffer(commands, source, self.area.buffer(), &[region]) }
        };

        order();
        if let Some((buffer, start)) = self.indirect.as_ref().filter(|_| moment == Moment::Before) {
            let size = Head::GROUPS.end - Head::GROUPS.start;
            copy(buffer.owned.handle, *start..start + size, Head::GROUPS.start);
        }
        for (piece, part) in self.plan.pieces.iter().zip(&self.staging.parts) {
            let Some(place) = part.place(moment) else { continue };
            match piece.origin {
                Origin::Buffer { ref buffer, offset, .. } => {
                    copy(buffer.owned.handle, offset..offset + part.size, place)
                }
                Origin::Image { ref image, layout, layers, extent, .. } => {
                    let region = vk::BufferImageCopy::default()
                        .buffer_offset(self.area.start + place)
                        .image_subresource(layers)
                        .image_extent(extent);
                    unsafe { self.copy_image(commands, image, layout, region) }
                }
            }
        }
        // The first barrier here also puts the copies before the count that tells of them.
        for (from, to) in Head::COUNTING {
            copy(self.area.buffer(), self.area.start + from.start..self.area.start + from.end, to);
            order();
        }
    }

    unsafe fn copy_image(
        &self,
        commands: vk::CommandBuffer,
        image: &Image,
        layout: vk::ImageLayout,
        region: vk::BufferImageCopy,
    ) {
        let is_disjoint = image.flags.contains(vk::ImageCreateFlags::DISJOINT);
        let (image, layers) = (image.owned.handle, region.image_subresource);
        let range = vk::ImageSubresourceRange {
            // The planes of an image change their layout together, unless it is disjoint.
            aspect_mask: match layers.aspect_mask {
                vk::ImageAspectFlags::DEPTH => vk::ImageAspectFlags::DEPTH,
                plane if is_disjoint => plane,
                _ => vk::ImageAspectFlags::COLOR,
            },
            base_mip_level: layers.mip_level,
            level_count: 1,
            base_array_layer: layers.base_array_layer,
            layer_count: layers.layer_count,
        };
        let copyable = match layout {
            vk::ImageLayout::GENERAL => layout,
            _ => vk::ImageLayout::TRANSFER_SRC_OPTIMAL,
        };
        let change = |from, to| {
            if from != to {
                unsafe { barrier(&self.device, commands, &[transition(image, range, from, to)]) }
            }
        };
        change(layout, copyable);
        let target = self.area.buffer();
        unsafe {
            self.device.cmd_copy_image_to_buffer(commands, image, copyable, target, &[region])
        };
        change(copyable, layout);
    }
}

//! Fixed-function state under which a driver cannot treat any input or output as dead.

use std::collections::BTreeMap;

use ash::vk;
use nirscope_format::{Field, Pipeline, ScalarKind, Structure};
use nirscope_spirv::{
    BuiltIn, ExecutionMode, ExecutionModel as Model, MAX_PATCH_SIZE, NumericType, Reflection,
    ScalarType, Slot, StorageClass, Variable,
};
use nirscope_vulkan::registry::{self, FORMATS};

use super::graphics::GivenStages;
use super::{CompletionError, create_child};

pub const MAX_ATTACHMENTS: u32 = 64;
/// Every device supports this count.
const MULTISAMPLE_COUNT: u64 = 4;
/// Holds the largest attribute, of four 64-bit components.
const ATTRIBUTE_STRIDE: u64 = 32;
const ONE: u64 = 1f32.to_bits() as u64;

pub fn add_state(
    pipeline: &mut Pipeline,
    given: GivenStages,
    models: &[Model],
) -> Result<(), CompletionError> {
    let targets = RenderTargets::new(given, models)?;
    let mut children = vec![
        create_viewport_state(),
        create_child(
            "pRasterizationState",
            &registry::VkPipelineRasterizationStateCreateInfo,
            &[("lineWidth", ONE)],
        ),
        create_child(
            "pMultisampleState",
            &registry::VkPipelineMultisampleStateCreateInfo,
            &[("rasterizationSamples", targets.sample_count)],
        ),
        targets.create_depth_stencil_state(),
        targets.create_blend_state(),
    ];
    if models.contains(&Model::Vertex) {
        let inputs = given.collect_variables(Model::Vertex, StorageClass::Input)?;
        children.push(create_vertex_input_state(&inputs));
        children.push(create_child(
            "pInputAssemblyState",
            &registry::VkPipelineInputAssemblyStateCreateInfo,
            &[("topology", select_topology(given).as_raw() as u64)],
        ));
    }
    if given.has_tessellation() {
        let inputs = given.collect_variables(Model::TessellationControl, StorageClass::Input)?;
        let declared = inputs.iter().filter_map(|input| input.vertex_count).max();
        let point_count = declared.map_or(MAX_PATCH_SIZE, |count| count.min(MAX_PATCH_SIZE));
        children.push(create_child(
            "pTessellationState",
            &registry::VkPipelineTessellationStateCreateInfo,
            &[("patchControlPoints", point_count.into())],
        ));
    }
    let state = Structure::new(registry::VkGraphicsPipelineCreateInfo.s_type, &[]);
    pipeline.state = Some(Structure { children, ..state });
    pipeline.render_pass = vec![targets.create_render_pass()];
    pipeline.render_pass.extend(create_multiview_info(given));
    Ok(())
}

fn select_topology(given: GivenStages) -> vk::PrimitiveTopology {
    use vk::PrimitiveTopology as Topology;
    let geometry_inputs = [
        (ExecutionMode::InputPoints, Topology::POINT_LIST),
        (ExecutionMode::InputLines, Topology::LINE_LIST),
        (ExecutionMode::InputLinesAdjacency, Topology::LINE_LIST_WITH_ADJACENCY),
        (ExecutionMode::InputTrianglesAdjacency, Topology::TRIANGLE_LIST_WITH_ADJACENCY),
    ];
    match given.find(Model::Geometry) {
        _ if given.has_tessellation() => Topology::PATCH_LIST,
        Some(geometry) => {
            let declared = geometry_inputs.into_iter().find(|&(mode, _)| geometry.has_mode(mode));
            declared.map_or(Topology::TRIANGLE_LIST, |(_, topology)| topology)
        }
        None if given.has_points() => Topology::POINT_LIST,
        None => Topology::TRIANGLE_LIST,
    }
}

fn create_viewport_state() -> Structure {
    let viewport = [("width", ONE), ("height", ONE), ("maxDepth", ONE)];
    let extent = create_child("extent", &registry::VkExtent2D, &[("width", 1), ("height", 1)]);
    let scissor = create_child("pScissors", &registry::VkRect2D, &[]);
    Structure {
        children: vec![
            create_child("pViewports", &registry::VkViewport, &viewport),
            Structure { children: vec![extent], ..scissor },
        ],
        ..create_child(
            "pViewportState",
            &registry::VkPipelineViewportStateCreateInfo,
            &[("viewportCount", 1), ("scissorCount", 1)],
        )
    }
}

/// An attribute for each location, all in binding 0.
fn create_vertex_input_state(inputs: &[Variable]) -> Structure {
    let mut formats = BTreeMap::<u32, (u32, u64)>::new();
    for slot in inputs.iter().flat_map(Variable::collect_slots) {
        // A 64-bit format must have exactly the components that the shader reads.
        let (bit_size, count) = match slot.scalar.bit_size {
            64 => (64, slot.component / 2 + slot.component_count),
            _ => (32, 4),
        };
        let format = find_format(ScalarType { bit_size, ..slot.scalar }, count);
        let widest = formats.entry(slot.location).or_default();
        *widest = (count, format).max(*widest);
    }
    let create_attribute = |(index, (location, (_, format))): (u64, (u32, _))| {
        create_child(
            "pVertexAttributeDescriptions",
            &registry::VkVertexInputAttributeDescription,
            &[
                ("location", location.into()),
                ("format", format),
                ("offset", index * ATTRIBUTE_STRIDE),
            ],
        )
    };
    let binding = (!formats.is_empty()).then(|| {
        create_child(
            "pVertexBindingDescriptions",
            &registry::VkVertexInputBindingDescription,
            &[("stride", formats.len() as u64 * ATTRIBUTE_STRIDE)],
        )
    });
    Structure {
        children: binding.into_iter().chain((0..).zip(formats).map(create_attribute)).collect(),
        ..create_child("pVertexInputState", &registry::VkPipelineVertexInputStateCreateInfo, &[])
    }
}

/// `ViewIndex` is the constant zero without several views. Multiview excludes `Layer`.
fn create_multiview_info(given: GivenStages) -> Option<Structure> {
    let accesses = |class, built_in| given.0.iter().any(|stage| stage.accesses(class, built_in));
    let has_views = accesses(StorageClass::Input, BuiltIn::ViewIndex)
        && !accesses(StorageClass::Input, BuiltIn::Layer)
        && !accesses(StorageClass::Output, BuiltIn::Layer);
    has_views.then(|| Structure {
        fields: vec![Field { name: "pViewMasks".into(), values: vec![0b11] }],
        ..Structure::new(registry::VkRenderPassMultiviewCreateInfo.s_type, &[])
    })
}

/// `VK_FORMAT_UNDEFINED` if there is none.
fn find_format(scalar: ScalarType, component_count: u32) -> u64 {
    let numeric = match scalar.numeric {
        NumericType::Float => "SFLOAT",
        NumericType::Int => "SINT",
        NumericType::Uint | NumericType::Bool => "UINT",
    };
    let components = "RGBA".get(..component_count as usize);
    let format = FORMATS.iter().find(|info| {
        (Some(info.components), info.bits, info.numeric) == (components, scalar.bit_size, numeric)
    });
    format.map_or(0, |info| info.number.into())
}

/// The attachments of the only subpass.
struct RenderTargets {
    /// The format at each location, `None` for an unused one.
    colors: Vec<Option<u64>>,
    /// The format and sample count at each `InputAttachmentIndex`.
    inputs: Vec<Option<(u64, u64)>>,
    sample_count: u64,
    has_dual_source: bool,
    writes_depth: bool,
    writes_stencil: bool,
}

impl RenderTargets {
    fn new(given: GivenStages, models: &[Model]) -> Result<Self, CompletionError> {
        let fragment = given.find(Model::Fragment);
        let outputs = given.collect_variables(Model::Fragment, StorageClass::Output)?;
        let writes =
            |built_in| outputs.iter().any(|it| it.accessed_built_ins().contains(&built_in));
        let has_dual_source = outputs.iter().any(|output| output.qualifiers.blend_index != 0);
        let mut colors = Vec::new();
        if fragment.is_none() && models.contains(&Model::Fragment) {
            colors.push(Some(find_format(ScalarType::FLOAT, 4)));
        }
        for Slot { location, scalar, .. } in outputs.iter().flat_map(Variable::collect_slots) {
            // Blending of 32-bit floats is optional.
            let bit_size = if has_dual_source { 16 } else { scalar.bit_size.min(32) };
            set_element(&mut colors, location, find_format(ScalarType { bit_size, ..scalar }, 4))?;
        }
        let is_multisampled = fragment.is_some_and(Reflection::uses_multisampling);
        Ok(Self {
            colors,
            inputs: fragment.map_or(Ok(Vec::new()), collect_input_attachments)?,
            sample_count: if is_multisampled { MULTISAMPLE_COUNT } else { 1 },
            has_dual_source,
            writes_depth: writes(BuiltIn::FragDepth),
            writes_stencil: writes(BuiltIn::FragStencilRefEXT),
        })
    }

    fn create_depth_stencil_state(&self) -> Structure {
        let always = vk::CompareOp::ALWAYS.as_raw() as u64;
        let stencil = [
            ("passOp", vk::StencilOp::REPLACE.as_raw() as u64),
            ("compareOp", always),
            ("compareMask", 0xff),
            ("writeMask", 0xff),
        ];
        let faces = ["front", "back"];
        Structure {
            children: faces
                .map(|face| create_child(face, &registry::VkStencilOpState, &stencil))
                .into(),
            ..create_child(
                "pDepthStencilState",
                &registry::VkPipelineDepthStencilStateCreateInfo,
                &[
                    ("depthTestEnable", self.writes_depth.into()),
                    ("depthWriteEnable", self.writes_depth.into()),
                    ("depthCompareOp", vk::CompareOp::LESS_OR_EQUAL.as_raw() as u64),
                    ("stencilTestEnable", self.writes_stencil.into()),
                ],
            )
        }
    }

    fn create_blend_state(&self) -> Structure {
        let mut members = vec![("colorWriteMask", vk::ColorComponentFlags::RGBA.as_raw().into())];
        if self.has_dual_source {
            let factor = |factor: vk::BlendFactor| factor.as_raw() as u64;
            members.extend([
                ("blendEnable", 1),
                ("srcColorBlendFactor", factor(vk::BlendFactor::ONE)),
                ("dstColorBlendFactor", factor(vk::BlendFactor::SRC1_COLOR)),
                ("srcAlphaBlendFactor", factor(vk::BlendFactor::ONE)),
                ("dstAlphaBlendFactor", factor(vk::BlendFactor::SRC1_ALPHA)),
            ]);
        }
        let attachment =
            create_child("pAttachments", &registry::VkPipelineColorBlendAttachmentState, &members);
        Structure {
            children: vec![attachment; self.colors.len()],
            ..create_child("pColorBlendState", &registry::VkPipelineColorBlendStateCreateInfo, &[])
        }
    }

    fn create_render_pass(&self) -> Structure {
        let general = vk::ImageLayout::GENERAL.as_raw() as u64;
        let dont_care = vk::AttachmentLoadOp::DONT_CARE.as_raw() as u64;
        let mut attachments = Vec::new();
        let mut subpass = create_child("pSubpasses", &registry::VkSubpassDescription, &[]);
        let mut add_attachment = |member: &str, description: Option<(u64, u64)>| {
            let index =
                description.map_or(vk::ATTACHMENT_UNUSED.into(), |_| attachments.len() as u64);
            let reference = [("attachment", index), ("layout", general)];
            subpass.children.push(create_child(
                member,
                &registry::VkAttachmentReference,
                &reference,
            ));
            attachments.extend(description.map(|(format, sample_count)| {
                create_child(
                    "pAttachments",
                    &registry::VkAttachmentDescription,
                    &[
                        ("format", format),
                        ("samples", sample_count),
                        ("loadOp", dont_care),
                        ("stencilLoadOp", dont_care),
                        ("finalLayout", general),
                    ],
                )
            }));
        };
        for format in &self.colors {
            add_attachment("pColorAttachments", format.map(|format| (format, self.sample_count)));
        }
        self.inputs.iter().for_each(|&input| add_attachment("pInputAttachments", input));
        if self.writes_depth || self.writes_stencil {
            let format = match self.writes_stencil {
                true => vk::Format::D32_SFLOAT_S8_UINT,
                false => vk::Format::D16_UNORM,
            };
            let description = (format.as_raw() as u64, self.sample_count);
            add_attachment("pDepthStencilAttachment", Some(description));
        }
        attachments.push(subpass);
        let info = Structure::new(registry::VkRenderPassCreateInfo.s_type, &[]);
        Structure { children: attachments, ..info }
    }
}

fn collect_input_attachments(
    fragment: &Reflection,
) -> Result<Vec<Option<(u64, u64)>>, CompletionError> {
    let mut inputs = Vec::new();
    for (first_index, count, ty) in fragment.collect_input_attachments() {
        let Some(image) = fragment.module.image_type(ty) else { continue };
        let numeric = match image.sampled.map(|scalar| scalar.kind) {
            Some(ScalarKind::Int) => NumericType::Int,
            Some(ScalarKind::Uint) => NumericType::Uint,
            _ => NumericType::Float,
        };
        let format = find_format(ScalarType { numeric, bit_size: 32 }, 4);
        let sample_count = if image.is_multisampled { MULTISAMPLE_COUNT } else { 1 };
        for index in first_index..first_index.saturating_add(count) {
            set_element(&mut inputs, index, (format, sample_count))?;
        }
    }
    Ok(inputs)
}

fn set_element<T: Clone>(
    attachments: &mut Vec<Option<T>>,
    index: u32,
    value: T,
) -> Result<(), CompletionError> {
    if index >= MAX_ATTACHMENTS {
        return Err(CompletionError::TooManyAttachments(index));
    }
    attachments.resize(attachments.len().max(index as usize + 1), None);
    attachments[index as usize] = Some(value);
    Ok(())
}

//! Lays out the structures that affect a compile.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::Result;
use roxmltree::Node;

use super::{Registry, children, for_vulkan, name};

const FEATURES: &str = "VkPhysicalDeviceFeatures2";

/// We record these, all that they point to, and all that may stand in the chain of any.
const ROOTS: &[&str] = &[
    FEATURES,
    "VkComputePipelineCreateInfo",
    "VkGraphicsPipelineCreateInfo",
    "VkRayTracingPipelineCreateInfoKHR",
    "VkShaderCreateInfoEXT",
    "VkPipelineShaderStageCreateInfo",
    "VkDescriptorSetLayoutCreateInfo",
    "VkSamplerCreateInfo",
    "VkRenderPassCreateInfo",
    "VkRenderPassCreateInfo2",
];

/// A replay compares what a pipeline needs with these.
const PROPERTIES: &[&str] = &[
    "VkPhysicalDeviceFloatControlsProperties",
    "VkPhysicalDeviceMeshShaderPropertiesEXT",
    "VkPhysicalDeviceRayTracingPipelinePropertiesKHR",
    "VkPhysicalDeviceSubgroupProperties",
    "VkPhysicalDeviceSubgroupSizeControlProperties",
    "VkPhysicalDeviceTransformFeedbackPropertiesEXT",
];
const LIMITS: &str = "VkPhysicalDeviceLimits";

/// Members that are recorded in another way or are of no use, as a root's handles are. They are
/// left as zeros.
const APART: &[&str] = &[
    "sType",
    "pNext",
    "stageCount",
    "pStages",
    "pLibraryInfo",
    "basePipelineIndex",
    "pShaderGroupCaptureReplayHandle",
];

#[derive(Clone, Default)]
struct Layout<'a> {
    size: usize,
    alignment: usize,
    members: Vec<String>,
    /// The structures among those.
    nested: Vec<&'a str>,
}

/// Returns the names of those that are not a device's features.
pub fn write<'a>(registry: &Registry<'a>, out: &mut String) -> Result<Vec<&'a str>> {
    let (s_types, providers) = (registry.enumerators("VK_STRUCTURE_TYPE_")?, registry.providers());
    let parents =
        |name: &str| registry.types[name].attribute("structextends").unwrap_or_default().split(',');
    let mut reached = BTreeSet::new();
    let mut layouts = BTreeMap::new();
    let mut pending = [ROOTS, PROPERTIES, &[LIMITS]].concat();
    while let Some(name) = pending.pop() {
        if reached.insert(name) {
            let own = layout(registry, name)
                .filter(|_| providers.contains_key(name) || !has_chain(registry.types[name]));
            pending.extend(own.iter().flat_map(|own| own.nested.clone()));
            pending.extend(
                registry.types.keys().filter(|other| parents(other).any(|parent| parent == name)),
            );
            layouts.extend(own.map(|own| (name, own)));
        }
    }
    let mut typed = BTreeMap::new();
    for (&name, layout) in &layouts {
        let s_type = children(registry.types[name], "member")
            .find_map(|member| s_types.get(member.attribute("values")?));
        typed.extend(s_type.map(|s_type| (s_type, format!("&{name}"))));
        let extends = Vec::from_iter(parents(name).filter(|parent| reached.contains(parent)));
        let providers = Vec::from_iter(providers.get(name).into_iter().flatten());
        let s_type = s_type.unwrap_or(&0);
        let size = layout.size;
        let members = layout.members.join(", ");
        writeln!(
            out,
            "pub static {name}: StructureInfo = structure({s_type}, {name:?}, {size}, \
             &{extends:?}, &{providers:?}, &[{members}]);"
        )?;
    }
    writeln!(
        out,
        "\n\
         /// Those that have a type, sorted by it.\n\
         pub static STRUCTURES: &[&StructureInfo] = &[{}];\n",
        Vec::from_iter(typed.into_values()).join(", ")
    )?;
    let properties = Vec::from_iter(PROPERTIES.iter().map(|name| format!("&{name}"))).join(", ");
    writeln!(out, "pub static PROPERTIES: &[&StructureInfo] = &[{properties}];\n")?;
    Ok(layouts.into_keys().filter(|name| parents(name).all(|parent| parent != FEATURES)).collect())
}

fn has_chain(structure: Node) -> bool {
    children(structure, "member").any(|member| name(member) == Some("pNext"))
}

/// `None` for a structure that holds handles, untagged unions or pointers to what has no size.
fn layout<'a>(registry: &Registry<'a>, name: &str) -> Option<Layout<'a>> {
    let mut layout = Layout { alignment: 4, ..Layout::default() };
    add_members(registry, name, &mut layout)?;
    Some(Layout { size: layout.size.next_multiple_of(layout.alignment), ..layout })
}

fn add_members<'a>(registry: &Registry<'a>, owner: &str, into: &mut Layout<'a>) -> Option<()> {
    for member in
        children(*registry.types.get(owner)?, "member").filter(|member| for_vulkan(*member))
    {
        let (name, ty) = (name(member)?, children(member, "type").next()?.text()?);
        let ty = registry.types.get(ty).and_then(|node| node.attribute("alias")).unwrap_or(ty);
        let category = registry.types.get(ty).and_then(|node| node.attribute("category"));
        let declarator: String =
            member.children().filter(Node::is_text).filter_map(|text| text.text()).collect();
        let is_pointer = declarator.contains('*');
        if ty == "VkPhysicalDeviceFeatures" {
            add_members(registry, ty, into)?;
            continue;
        }
        if let (Some("union"), Some(selector)) = (category, member.attribute("selector")) {
            add_union(registry, ty, [name, selector], into)?;
            continue;
        }
        if APART.contains(&name)
            || category == Some("handle") && ROOTS.contains(&owner) && !is_pointer
        {
            let size = if is_pointer || category == Some("handle") { 8 } else { 4 };
            into.place(size, size);
            continue;
        }
        let length = match declarator.split_once('[') {
            _ if declarator.contains(':') || is_pointer && !declarator.contains("const") => {
                return None;
            }
            Some((_, rest)) => rest.trim().strip_suffix(']')?.parse().ok()?,
            None if ty == "VkClearColorValue" => 4,
            None => 1,
        };
        let (element, size, alignment) = match ty {
            "float" => ("Float".into(), 4, 4),
            "VkClearColorValue" | "VkSampleMask" => ("Integer(4)".into(), 4, 4),
            _ if category == Some("struct") => {
                let nested = layout(registry, ty)?;
                into.nested.push(ty);
                (format!("Nested(&{ty})"), nested.size, nested.alignment)
            }
            _ => registry.scalar_size(ty).map(|size| (format!("Integer({size})"), size, size))?,
        };
        let described = if is_pointer {
            let count = member.attribute("len").filter(|_| ty != "VkSampleMask");
            count.is_none_or(|count| count.ends_with("Count")).then_some(())?;
            let is_optional =
                member.attribute("optional").is_some_and(|own| own.starts_with("true"));
            format!("pointer({name:?}, {}, {element}, {count:?}, {is_optional})", into.place(8, 8))
        } else {
            format!(
                "inline({name:?}, {}, {element}, {length})",
                into.place(size * length, alignment)
            )
        };
        into.members.push(described);
    }
    Some(())
}

/// Each alternative becomes a member of the parent that exists for one value of `selector`.
fn add_union<'a>(
    registry: &Registry<'a>,
    ty: &str,
    [union_name, selector]: [&str; 2],
    into: &mut Layout<'a>,
) -> Option<()> {
    let (mut size, mut alignment, mut alternatives) = (0, 1, Vec::new());
    for member in children(*registry.types.get(ty)?, "member") {
        let ty = children(member, "type").next()?.text()?;
        let (element, layout) = match registry.scalar_size(ty) {
            Some(size) => {
                (format!("Integer({size})"), Layout { size, alignment: size, ..Layout::default() })
            }
            // A pointer to a structure is not supported.
            None if member
                .children()
                .any(|text| text.text().is_some_and(|it| it.contains('*'))) =>
            {
                return None;
            }
            None => {
                into.nested.push(ty);
                (format!("Nested(&{ty})"), layout(registry, ty)?)
            }
        };
        (size, alignment) = (layout.size.max(size), layout.alignment.max(alignment));
        let value = registry.find_value(member.attribute("selection")?)?;
        alternatives.push((name(member)?, element, value));
    }
    let offset = into.place(size.next_multiple_of(alignment), alignment);
    into.members.extend(alternatives.into_iter().map(|(name, element, value)| {
        format!("alternative({name:?}, {offset}, {element}, {union_name:?}, {selector:?}, {value})")
    }));
    Some(())
}

impl Layout<'_> {
    /// Returns the offset.
    fn place(&mut self, size: usize, alignment: usize) -> usize {
        let offset = self.size.next_multiple_of(alignment);
        (self.size, self.alignment) = (offset + size, self.alignment.max(alignment));
        offset
    }
}

//! Vulkan's structures as Fossilize spells them, by the registry's tables.

use nirscope_format::{Field, Structure};
use nirscope_vulkan::NEXT;
use nirscope_vulkan::registry::{self, Element, Member, Place, StructureInfo};
use serde_json::{Map, Value, json};

use super::{LIBRARIES, list, number};

/// Fossilize refuses an object with a structure that it does not know. It knows these, and they
/// bear on a compile.
const WRITTEN: &[&str] = &[
    "Robustness2Features",
    "ImageRobustnessFeatures",
    "MeshShaderFeaturesEXT",
    "RequiredSubgroupSize",
    "DescriptorHeapFeatures",
    "DescriptorSetAndBindingMappingInfo",
    "DescriptorSetLayoutBindingFlags",
    "SamplerReductionMode",
    "VkGraphicsPipelineLibrary",
    "VkPipelineColor",
    "VkPipelineCreateFlags2",
    "VkPipelineRasterization",
    "VkPipelineRendering",
    "VkPipelineRobustness",
    "VkPipelineTessellation",
    "VkPipelineVertexInput",
    "VkPipelineViewportDepth",
    "VkRenderPassMultiview",
    "VkSubpassDescriptionDepthStencilResolve",
];

pub fn read_chain(json: &Value) -> Vec<Structure> {
    let typed = list(&json[NEXT]).iter().map(|link| (number(&link["sType"]), link));
    let read = |(s_type, link)| {
        registry::find(s_type)
            .map_or(Structure { s_type, unrecorded: true, ..Structure::default() }, |info| {
                read(info, link)
            })
    };
    typed.filter(|&(s_type, _)| s_type != LIBRARIES).map(read).collect()
}

/// The structure, and then its chain.
pub fn read_rooted(info: &StructureInfo, json: &Value) -> Vec<Structure> {
    [vec![read(info, json)], read_chain(json)].concat()
}

pub fn read(info: &StructureInfo, json: &Value) -> Structure {
    let mut structure = Structure { s_type: info.s_type, ..Structure::default() };
    for (position, member) in info.members.iter().enumerate() {
        if !member.is_present_in(&structure) {
            continue;
        }
        let own = match (json, member.place, member.element) {
            _ if let Some(selection) = member.selection => &json[selection.union_name][member.name],
            // Some small ones are written as their one array, or as their members in a row.
            (Value::Array(_), Place::Pointer { .. }, _) => json,
            (Value::Array(_), ..) if info.members.iter().any(is_pointer) => continue,
            (Value::Array(_), ..) => &json[position],
            (_, Place::Inline(_), Element::Nested(_)) => json.get(member.name).unwrap_or(json),
            _ => &json[name(member)],
        };
        let elements =
            if is_array(member) && own.is_array() { list(own) } else { std::slice::from_ref(own) };
        let elements = elements.iter().filter(|element| !element.is_null());
        if let Element::Nested(nested) = member.element {
            let under = |member: &str, child| Structure { member: member.into(), ..child };
            for element in elements {
                let mut child = read(nested, element);
                child.children.extend(
                    read_chain(element)
                        .into_iter()
                        .filter(|_| nested.s_type != 0)
                        .map(|link| under(NEXT, link)),
                );
                structure.children.push(under(member.name, child));
            }
        } else {
            let bits = |value: &Value| match member.element {
                Element::Float => Some((value.as_f64()? as f32).to_bits().into()),
                _ => value.as_u64().or_else(|| Some((value.as_i64()? as u32).into())),
            };
            let values = Vec::from_iter(elements.filter_map(bits));
            let is_set = values.iter().any(|&value| value != 0 || is_pointer(member));
            structure.fields.extend(is_set.then(|| Field { name: member.name.into(), values }));
        }
    }
    structure
}

pub fn write_chain<'a>(mut json: Value, chain: impl IntoIterator<Item = &'a Structure>) -> Value {
    let link = |own: &Structure| {
        let info = registry::find(own.s_type)
            .filter(|info| WRITTEN.iter().any(|part| info.name.contains(part)))?;
        let mut link = write(info, own);
        link["sType"] = own.s_type.into();
        Some(link)
    };
    let links = Vec::from_iter(chain.into_iter().filter_map(link));
    if !links.is_empty() {
        json[NEXT] = links.into();
    }
    json
}

pub fn write_rooted(structures: &[Structure]) -> Option<Value> {
    let (root, chain) = structures.split_first()?;
    Some(write_chain(write(registry::find(root.s_type)?, root), chain))
}

pub fn write(info: &StructureInfo, structure: &Structure) -> Value {
    let mut json = Map::new();
    for member in info.members.iter().filter(|member| member.is_present_in(structure)) {
        let values = structure.values(member.name).iter();
        let (mut elements, zero) = match member.element {
            Element::Nested(nested) => (
                Vec::from_iter(structure.under(member.name).map(|child| write(nested, child))),
                write(nested, &Structure::default()),
            ),
            Element::Float => {
                (values.map(|&bits| f32::from_bits(bits as u32).into()).collect(), 0.0.into())
            }
            Element::Integer(_) if info.name == "VkOffset2D" || member.name == "pViewOffsets" => {
                (values.map(|&bits| (bits as i32).into()).collect(), 0.into())
            }
            Element::Integer(_) => (values.map(|&bits| bits.into()).collect(), 0.into()),
        };
        match member.place {
            Place::Inline(length) => elements.resize(length, zero),
            Place::Pointer { is_optional, .. }
                if elements.is_empty() && (is_optional || !is_array(member)) =>
            {
                continue;
            }
            Place::Pointer { .. } => {}
        }
        match if is_array(member) { elements.into() } else { elements.swap_remove(0) } {
            Value::Object(parts) if info.name == "VkRect2D" => json.extend(parts),
            value if let Some(selection) = member.selection => {
                json.insert(selection.union_name.into(), json!({ member.name: value }));
            }
            value => _ = json.insert(name(member), value),
        }
    }
    write_chain(json.into(), structure.under(NEXT))
}

fn is_pointer(member: &Member) -> bool {
    matches!(member.place, Place::Pointer { .. })
}

fn is_array(member: &Member) -> bool {
    member.name == "pSampleMask"
        || !matches!(member.place, Place::Inline(1) | Place::Pointer { counted_by: None, .. })
}

fn name(member: &Member) -> String {
    match member.name {
        "pVertexAttributeDescriptions" => "attributes".into(),
        "pVertexBindingDescriptions" => "bindings".into(),
        "pDynamicStates" => "dynamicState".into(),
        name if is_pointer(member) => name[1..2].to_lowercase() + &name[2..],
        name => name.into(),
    }
}

//! The driver's own opcode tables and enums.

use nirscope_nir::{AluInfo, AluInput, AluType, Enum, IndexInfo, IntrinsicInfo, Tables, Version};

use crate::dwarf::Types;
use crate::layout::layouts;
use crate::{Error, Fault, Image, Memory, Result, TypeInfo};

layouts! {
    OpInfo = "nir_op_info" {
        name: "name", input_count: "num_inputs", output_size: "output_size",
        output_type: "output_type",
        input_sizes: "input_sizes", input_types: "input_types",
        valid_fp_math: "?valid_fp_math_ctrl",
    }
    Intrinsic = "nir_intrinsic_info" {
        name: "name", src_count: "num_srcs", src_components: "src_components", has_dest: "has_dest",
        dest_components: "dest_components", dest_bit_sizes: "dest_bit_sizes",
        bit_size_src: "bit_size_src",
        index_count: "num_indices", slot_count: "num_index_slots|num_indices", indices: "indices",
        index_map: "index_map",
    }
}

pub fn read(types: &Types, image: &Image, bias: u64, memory: &impl Memory) -> Result<Tables> {
    let entries = |symbol: &'static str, ty: &str| -> Result<_> {
        let (table, size) = (image.symbol(symbol).ok_or(Error::NoSymbol(symbol))?, types.size(ty)?);
        Ok((0..table.size / size).map(move |index| bias + table.address + index * size))
    };
    let (op_info, intrinsic) = (OpInfo::new(types)?, Intrinsic::new(types)?);
    let names = image
        .symbol("nir_intrinsic_index_names")
        .ok_or(Error::NoSymbol("nir_intrinsic_index_names"))?;
    let index_names = (0..names.size / 8)
        .map(|index| bias + names.address + 8 * index)
        .map(|address| memory.string(memory.word(address).ok_or(Fault(address))?))
        .collect::<std::result::Result<Vec<_>, _>>()?;

    let enums = Tables::ENUMS.iter().filter_map(|&(ty, prefix)| {
        let values = types.enumerators(ty);
        let values = if values.is_empty() { find_enumerators(image, ty) } else { values };
        let values = values.into_iter();
        let values =
            values.filter_map(|(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value)));
        Some((ty.to_owned(), Enum(values.collect()))).filter(|(_, values)| !values.0.is_empty())
    });
    let enums = enums.chain(descriptor_sizes(image).map(|sizes| (Tables::SIZES.into(), sizes)));
    let masks = types.get_member_masks(Tables::IO_SEMANTICS);
    let masks = Enum(masks.into_iter().map(|(name, mask)| (name.into(), mask)).collect());
    let enums = enums.chain([(Tables::IO_SEMANTICS.into(), masks)]);
    let mut tables = Tables {
        alu: entries("nir_op_infos", "nir_op_info")?
            .map(|at| op_info.read(memory, at))
            .collect::<Result<_>>()?,
        intrinsics: entries("nir_intrinsic_infos", "nir_intrinsic_info")?
            .map(|at| intrinsic.read(memory, at, &index_names))
            .collect::<Result<_>>()?,
        enums: enums.collect(),
    };
    let version = image.section(".rodata").and_then(|(_, bytes)| find_version(bytes));
    let version = version.unwrap_or_else(|| infer_version(&tables, types));
    let fields = [
        ("major", version.major),
        ("minor", version.minor),
        ("devel", (!version.is_release).into()),
    ];
    let fields = Enum(fields.map(|(name, value)| (name.into(), value.into())).into());
    tables.enums.insert(Tables::VERSION.into(), fields);
    Ok(tables)
}

/// Reads an enum that the validator's and the printer's compilation units do not use, and that
/// their debug info therefore omits.
fn find_enumerators(image: &Image, ty: &str) -> Vec<(&'static str, u64)> {
    let functions: &[&str] = match ty {
        Tables::FLOAT_CONTROLS => &["nir_lower_doubles", "nir_lower_int64"],
        _ => return Vec::new(),
    };
    let read = |function: &&str| Some(Types::new(image, &[function]).ok()?.enumerators(ty));
    functions.iter().filter_map(read).find(|values| !values.is_empty()).unwrap_or_default()
}

/// Finds `Mesa 25.0.7` or `Mesa 26.3.0-devel`, which drivers report to applications.
fn find_version(rodata: &[u8]) -> Option<Version> {
    memchr::memmem::find_iter(rodata, b"Mesa ").find_map(|start| {
        let rest = &rodata[start + "Mesa ".len()..];
        let length = rest.iter().position(|byte| !byte.is_ascii_digit() && *byte != b'.')?;
        let mut numbers = str::from_utf8(&rest[..length]).ok()?.split('.').map(str::parse::<u16>);
        let [major, minor, patch] = std::array::from_fn(|_| numbers.next()?.ok());
        let is_release = !rest[length..].starts_with(b"-d");
        patch.and(Some(Version { major: major?, minor: minor?, is_release }))
    })
}

/// A compiler may inline the version string. This gives a lower bound instead, from what the
/// releases whose checks the verifier knows added to NIR.
fn infer_version(tables: &Tables, types: &dyn TypeInfo) -> Version {
    let has_alu = |name: &str| tables.alu.iter().any(|info| info.name == name);
    let has_intrinsic = |name: &str| tables.intrinsics.iter().any(|info| info.name == name);
    let instr_types = types.enumerators("nir_instr_type");
    if ["fadd_rtne", "ftanh"].into_iter().all(has_alu)
        && ["cmat_get_coordinate", "load_attr_pan"].into_iter().all(has_intrinsic)
    {
        Version::MESA_26_3
    } else if !has_intrinsic("load_per_view_output") {
        Version { major: 0, minor: 0, is_release: true }
    } else if instr_types.iter().any(|&(name, _)| name == "nir_instr_type_debug_info") {
        Version::MESA_25_0
    } else {
        Version { major: 25, minor: 1, is_release: false }
    }
}

/// For a lavapipe whose kinds of descriptor differ in size, which its NIR then depends on.
fn descriptor_sizes(image: &Image) -> Option<Enum> {
    let types = Types::new(image, &["lvp_get_descriptor_size"]).ok()?;
    let sizes = Tables::DESCRIPTORS.map(|ty| Some((ty.into(), types.size(ty).ok()?)));
    Some(Enum(sizes.into_iter().collect::<Option<_>>()?))
}

impl OpInfo {
    fn read(&self, memory: &impl Memory, at: u64) -> Result<AluInfo> {
        let input = |index| {
            let ty = AluType::from_raw(self.input_types.element(index).get(memory, at)? as u8);
            Ok(AluInput { size: self.input_sizes.element(index).get(memory, at)? as u8, ty })
        };
        Ok(AluInfo {
            name: self.name.string(memory, at)?.unwrap_or_default(),
            output_size: self.output_size.get(memory, at)? as u8,
            output_type: AluType::from_raw(self.output_type.get(memory, at)? as u8),
            inputs: (0..self.input_count.get(memory, at)? as usize)
                .map(input)
                .collect::<Result<_>>()?,
            valid_fp_math: self
                .valid_fp_math
                .exists()
                .then_some(self.valid_fp_math.get(memory, at)? as u8),
        })
    }
}

impl Intrinsic {
    fn read(&self, memory: &impl Memory, at: u64, index_names: &[String]) -> Result<IntrinsicInfo> {
        let mut indices = Vec::new();
        let mut end = self.slot_count.get(memory, at)? as u8;
        for position in (0..self.index_count.get(memory, at)? as usize).rev() {
            let index = self.indices.element(position).get(memory, at)? as usize;
            let slot = (self.index_map.element(index).get(memory, at)? as u8).saturating_sub(1);
            let name = index_names.get(index).cloned().unwrap_or_default();
            indices.insert(0, IndexInfo { name, slot, slots: end.saturating_sub(slot) });
            end = slot;
        }
        let src = |index| Ok(self.src_components.element(index).get(memory, at)? as i8);
        Ok(IntrinsicInfo {
            name: self.name.string(memory, at)?.unwrap_or_default(),
            src_components: (0..self.src_count.get(memory, at)? as usize)
                .map(src)
                .collect::<Result<_>>()?,
            has_dest: self.has_dest.flag(memory, at)?,
            dest_components: self.dest_components.get(memory, at)? as u8,
            dest_bit_sizes: self.dest_bit_sizes.get(memory, at)? as u8,
            bit_size_src: self.bit_size_src.get(memory, at)? as i8,
            indices,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_has_three_numbers() {
        let rodata = b"Mesa Project\0Mesa 20.1 bug\0Mesa 25.0.7 (LLVM";
        assert_eq!(find_version(rodata), Some(Version::MESA_25_0));
        let devel = Version { is_release: false, ..Version::MESA_26_3 };
        assert_eq!(find_version(b"Mesa 26.3.0-devel (git"), Some(devel));
        assert_eq!(find_version(b"Mesa 26.3\0"), None);
    }
}

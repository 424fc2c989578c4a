//! [`Tables`] as text, one entry on each line:
//!
//! ```text
//! alu fdot2 floatx1 floatx2 floatx2
//! intrinsic load_ssbo srcs=-1,1 dest=0 indices=access,align_mul,align_offset
//! enum mesa_scope NONE=0 INVOCATION=1
//! ```

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use super::{AluInfo, AluInput, AluType, Enum, IndexInfo, IntrinsicInfo, Tables};

/// A line that is not a table entry.
#[derive(Debug, PartialEq, Eq)]
pub struct InvalidTableEntry(pub String);

enum Entry {
    Alu(AluInfo),
    Intrinsic(IntrinsicInfo),
    Enum(String, Enum),
}

impl Tables {
    /// Returns the tables for printed NIR of an unknown version: the operations on which Mesa 25
    /// and 26 agree. `cargo xtask generate` writes them.
    pub fn get_builtin() -> &'static Arc<Tables> {
        static TABLES: LazyLock<Arc<Tables>> = LazyLock::new(|| {
            let text = include_str!("../generated/tables.txt");
            Arc::new(text.parse().expect("generated/tables.txt is valid"))
        });
        &TABLES
    }

    /// Adds the entry in `line`, replacing any entry of the same kind and name.
    pub fn insert_line(&mut self, line: &str) -> Result<(), InvalidTableEntry> {
        fn replace<T>(entries: &mut Vec<T>, new: T, get_name: fn(&T) -> &String) {
            match entries.iter_mut().find(|old| get_name(old) == get_name(&new)) {
                Some(old) => *old = new,
                None => entries.push(new),
            }
        }
        match parse_entry(line).ok_or_else(|| InvalidTableEntry(line.into()))? {
            Entry::Alu(info) => replace(&mut self.alu, info, |info| &info.name),
            Entry::Intrinsic(info) => replace(&mut self.intrinsics, info, |info| &info.name),
            Entry::Enum(name, values) => _ = self.enums.insert(name, values),
        }
        Ok(())
    }
}

impl FromStr for Tables {
    type Err = InvalidTableEntry;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut tables = Self::default();
        for line in text.lines().filter(|line| !line.starts_with("//")) {
            match parse_entry(line).ok_or_else(|| InvalidTableEntry(line.into()))? {
                Entry::Alu(info) => tables.alu.push(info),
                Entry::Intrinsic(info) => tables.intrinsics.push(info),
                Entry::Enum(name, values) => _ = tables.enums.insert(name, values),
            }
        }
        Ok(tables)
    }
}

fn parse_entry(line: &str) -> Option<Entry> {
    let mut words = line.split_ascii_whitespace();
    let (kind, name) = (words.next()?, words.next()?.to_owned());
    match kind {
        "alu" => {
            let output = parse_operand(words.next()?)?;
            let mut words = words.peekable();
            let inputs = std::iter::from_fn(|| words.next_if(|word| !word.contains('=')));
            let inputs = inputs.map(parse_operand).collect::<Option<_>>()?;
            let valid_fp_math = match words.next() {
                Some(word) => Some(word.strip_prefix("fp_math=")?.parse().ok()?),
                None => None,
            };
            let (output_size, output_type) = (output.size, output.ty);
            Some(Entry::Alu(AluInfo { name, output_size, output_type, inputs, valid_fp_math }))
        }
        "intrinsic" => parse_intrinsic(name, words).map(Entry::Intrinsic),
        "enum" => {
            let values = words.map(|word| {
                let (name, value) = word.split_once('=')?;
                Some((name.to_owned(), value.parse().ok()?))
            });
            Some(Entry::Enum(name, Enum(values.collect::<Option<_>>()?)))
        }
        _ => None,
    }
}

fn parse_operand(word: &str) -> Option<AluInput> {
    let (ty, size) = word.split_once('x').unwrap_or((word, "0"));
    Some(AluInput { size: size.parse().ok()?, ty: AluType::from_name(ty) })
}

fn parse_intrinsic<'a>(
    name: String,
    words: impl Iterator<Item = &'a str>,
) -> Option<IntrinsicInfo> {
    let mut info = IntrinsicInfo { name, bit_size_src: -1, ..IntrinsicInfo::default() };
    for word in words {
        match word.split_once('=')? {
            ("srcs", list) => {
                info.src_components =
                    list.split(',').map(|count| count.parse().ok()).collect::<Option<_>>()?;
            }
            ("dest", count) => (info.has_dest, info.dest_components) = (true, count.parse().ok()?),
            ("bit_sizes", mask) => info.dest_bit_sizes = mask.parse().ok()?,
            ("bit_size_src", index) => info.bit_size_src = index.parse().ok()?,
            ("indices", list) => {
                for index in list.split(',') {
                    let (name, slots) = index.split_once(':').unwrap_or((index, "1"));
                    let (slot, slots) = (info.slot_count().try_into().ok()?, slots.parse().ok()?);
                    info.indices.push(IndexInfo { name: name.into(), slot, slots });
                }
            }
            _ => return None,
        }
    }
    Some(info)
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for info in &self.alu {
            write!(f, "alu {}", info.name)?;
            let output = AluInput { size: info.output_size, ty: info.output_type };
            for AluInput { size, ty } in [&output].into_iter().chain(&info.inputs) {
                if *size == 0 { write!(f, " {ty}") } else { write!(f, " {ty}x{size}") }?;
            }
            info.valid_fp_math.iter().try_for_each(|mask| write!(f, " fp_math={mask}"))?;
            writeln!(f)?;
        }
        for info in &self.intrinsics {
            write_intrinsic(f, info)?;
        }
        for (name, Enum(values)) in &self.enums {
            write!(f, "enum {name}")?;
            values.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

fn write_intrinsic(f: &mut fmt::Formatter, info: &IntrinsicInfo) -> fmt::Result {
    write!(f, "intrinsic {}", info.name)?;
    for (index, count) in info.src_components.iter().enumerate() {
        write!(f, "{}{count}", if index == 0 { " srcs=" } else { "," })?;
    }
    if info.has_dest {
        write!(f, " dest={}", info.dest_components)?;
    }
    if info.dest_bit_sizes != 0 {
        write!(f, " bit_sizes={}", info.dest_bit_sizes)?;
    }
    if info.bit_size_src >= 0 {
        write!(f, " bit_size_src={}", info.bit_size_src)?;
    }
    for (index, IndexInfo { name, slots, .. }) in info.indices.iter().enumerate() {
        write!(f, "{}{name}", if index == 0 { " indices=" } else { "," })?;
        if *slots != 1 {
            write!(f, ":{slots}")?;
        }
    }
    writeln!(f)
}

impl fmt::Display for InvalidTableEntry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "invalid opcode table entry {:?}", self.0)
    }
}

impl std::error::Error for InvalidTableEntry {}

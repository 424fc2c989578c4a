//! Types and modes, which text gives only by name.

use rustc_hash::FxHashMap;

use crate::print::mode_spelling;
use crate::{AluType, BaseType, Member, Opaque, Tables, Type, TypeId, TypeKind};

const MAX_DIMENSIONS: usize = 32;

/// Each scalar's name, and its vectors' prefix.
const SCALARS: &[(&str, &str, BaseType, u8)] = &[
    ("float", "", BaseType::Float, 32),
    ("int", "i", BaseType::Int, 32),
    ("uint", "u", BaseType::Uint, 32),
    ("bool", "b", BaseType::Bool, 1),
    ("double", "d", BaseType::Float, 64),
    ("float16_t", "f16", BaseType::Float, 16),
    ("int8_t", "i8", BaseType::Int, 8),
    ("uint8_t", "u8", BaseType::Uint, 8),
    ("int16_t", "i16", BaseType::Int, 16),
    ("uint16_t", "u16", BaseType::Uint, 16),
    ("int64_t", "i64", BaseType::Int, 64),
    ("uint64_t", "u64", BaseType::Uint, 64),
];

#[derive(Default)]
pub struct Types<'a> {
    pub all: Vec<Type>,
    by_text: FxHashMap<&'a str, TypeId>,
    by_name: FxHashMap<String, TypeId>,
    modes: FxHashMap<&'a str, u32>,
}

impl<'a> Types<'a> {
    /// Stands for any mode that the tables lack.
    pub const UNKNOWN_MODE: u32 = 1 << 31;

    pub fn declare_struct(&mut self, name: &'a str, members: Vec<Member>) {
        let count = self.all.len();
        let id = self.named(name);
        let is_new = id.index() == count;
        let kind = &mut self.all[id.index()].kind;
        // Text cannot tell two structs of one name apart.
        if is_new {
            *kind = TypeKind::Struct(members);
        } else if matches!(kind, TypeKind::Struct(declared) if *declared != members) {
            *kind = TypeKind::Opaque(Opaque::Other);
        }
    }

    pub fn named(&mut self, text: &'a str) -> TypeId {
        if let Some(&id) = self.by_text.get(text) {
            return id;
        }
        // Mesa 26 tells structs of one name apart by a number, but not arrays of them.
        let mut parts = text.split('#');
        let first = parts.next().unwrap_or_default();
        let name: String = [first]
            .into_iter()
            .chain(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit())))
            .collect();
        let id = self.intern(name.split_whitespace().collect::<Vec<_>>().join(" "));
        self.by_text.insert(text, id);
        id
    }

    fn intern(&mut self, name: String) -> TypeId {
        if let Some(&id) = self.by_name.get(&name) {
            return id;
        }
        // The first length is the outermost.
        let array =
            name.split_once('[').and_then(|(base, rest)| Some((base, rest.split_once(']')?)));
        let kind = match array
            .filter(|_| name.matches('[').count() <= MAX_DIMENSIONS && name.ends_with(']'))
        {
            Some((base, (length, inner))) => TypeKind::Array {
                element: self.intern(format!("{base}{inner}")),
                length: length.parse().unwrap_or(0),
            },
            None => numeric(&name).unwrap_or_else(|| {
                TypeKind::Opaque(Opaque::parse_name(&name).map_or(Opaque::Other, |(kind, _)| kind))
            }),
        };
        let id = TypeId::new(self.all.len());
        self.all.push(Type {
            name: name.clone(),
            kind,
            explicit_stride: 0,
            row_major: false,
            packed: false,
        });
        self.by_name.insert(name, id);
        id
    }

    /// `ssbo`, or `shared|global`.
    pub fn modes(&mut self, text: &'a str, tables: &Tables) -> u32 {
        let known = &tables.enumeration(Tables::MODES).0;
        let mode = |name: &str| {
            known
                .iter()
                .find(|(each, _)| mode_spelling(each) == name)
                .map_or(Self::UNKNOWN_MODE, |&(_, bits)| bits as u32)
        };
        *self
            .modes
            .entry(text)
            .or_insert_with(|| text.split('|').fold(0, |modes, name| modes | mode(name)))
    }
}

fn numeric(name: &str) -> Option<TypeKind> {
    SCALARS.iter().find_map(|&(scalar, prefix, base, bits)| {
        let size = |kind: &str| name.strip_prefix(prefix)?.strip_prefix(kind);
        let matrix = || size("mat").map(|size| size.split_once('x').unwrap_or((size, size)));
        let (columns, rows) = if name == scalar {
            ("1", "1")
        } else {
            size("vec").map(|rows| ("1", rows)).or_else(matrix)?
        };
        Some(TypeKind::Numeric {
            scalar: AluType { base, bits },
            rows: rows.parse().ok()?,
            columns: columns.parse().ok()?,
        })
    })
}

//! GLSL types, as variables and derefs carry them.

use crate::{AluType, BaseType, Shader, Shape, TypeId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    pub name: String,
    pub kind: TypeKind,
    pub explicit_stride: u32,
    /// Of a matrix: the stride is between its rows.
    pub row_major: bool,
    /// Of a struct: it has no padding.
    pub packed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TypeKind {
    /// A scalar, vector or matrix.
    Numeric {
        scalar: AluType,
        rows: u8,
        columns: u8,
    },
    /// A length of zero means unsized.
    Array {
        element: TypeId,
        length: u32,
    },
    Struct(Vec<Member>),
    Opaque(Opaque),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub ty: TypeId,
    /// Negative without an explicit layout.
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opaque {
    Sampler,
    Texture,
    Image,
    /// Anything whose inside we do not know. The verifier makes no claim about it.
    Other,
}

impl Type {
    /// The shape of a value of this type, if it is a scalar or a vector.
    pub fn shape(&self) -> Option<Shape> {
        match self.kind {
            TypeKind::Numeric { scalar, rows, columns: 1 } => {
                Some(Shape { components: rows, bits: scalar.bits })
            }
            _ => None,
        }
    }
}

impl Opaque {
    /// Returns the kind and the sampled type of the built-in type called `name`, such as
    /// `usampler2DArray`. The sampled type is [`BaseType::Invalid`] for `void`.
    pub fn parse_name(name: &str) -> Option<(Self, BaseType)> {
        use BaseType::{Float, Int, Invalid, Uint};
        if matches!(name, "sampler" | "samplerShadow") {
            return Some((Self::Sampler, Invalid));
        }
        let name = name.trim_suffix("Shadow").trim_suffix("Array").trim_suffix("MS");
        let dims = ["1D", "2D", "3D", "Cube", "2DRect", "Buffer"];
        let name = dims.iter().find_map(|dim| name.strip_suffix(dim))?;
        let kinds =
            [("sampler", Self::Sampler), ("texture", Self::Texture), ("image", Self::Image)];
        let (prefix, kind) =
            kinds.iter().find_map(|&(word, kind)| Some((name.strip_suffix(word)?, kind)))?;
        match prefix {
            "" => Some((kind, Float)),
            "i" | "i64" => Some((kind, Int)),
            "u" | "u64" => Some((kind, Uint)),
            "v" => Some((kind, Invalid)),
            _ => None,
        }
    }
}

impl Shader {
    /// Returns the innermost element type of an array, or `ty` itself.
    pub fn without_array(&self, mut ty: TypeId) -> &Type {
        while let TypeKind::Array { element, .. } = self[ty].kind {
            ty = element;
        }
        &self[ty]
    }

    pub fn type_name(&self, ty: Option<TypeId>) -> &str {
        ty.map_or("?", |ty| &self[ty].name)
    }

    /// Whether two types are the same apart from their explicit layout.
    pub fn same_bare_type(&self, a: TypeId, b: TypeId) -> bool {
        let mut pending = vec![(a, b)];
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some((a, b)) = pending.pop() {
            if a == b || !seen.insert((a, b)) {
                continue;
            }
            match (&self[a].kind, &self[b].kind) {
                (
                    TypeKind::Array { element: a, length: m },
                    TypeKind::Array { element: b, length: n },
                ) if m == n => pending.push((*a, *b)),
                (TypeKind::Struct(a), TypeKind::Struct(b)) if a.len() == b.len() => {
                    pending.extend(a.iter().zip(b).map(|(a, b)| (a.ty, b.ty)));
                }
                (TypeKind::Opaque(Opaque::Other), _) | (_, TypeKind::Opaque(Opaque::Other)) => {}
                (a, b) if a == b => {}
                _ => return false,
            }
        }
        true
    }
}

//! What the shader declares its buffers and images to hold.

use nirscope_format::{Scalar, ScalarKind};
use rspirv::spirv::{Capability, Decoration, ImageFormat, Op, StorageClass};
use rustc_hash::FxHashMap;

use crate::Module;

/// Types may be nested, and may repeat each other, without end.
const MAX_TYPES: usize = 1 << 16;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Scalar(Scalar),
    /// Also a vector, or a matrix.
    Array {
        stride: u64,
        element: Box<Contents>,
    },
    /// By offset, each with its name.
    Struct(Vec<(u64, String, Contents)>),
}

/// An image's type, in SPIR-V's numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageType {
    pub dim: u32,
    pub is_arrayed: bool,
    pub is_multisampled: bool,
    /// By its name.
    pub format: String,
    pub sampled: Option<Scalar>,
}

struct Layouts<'a> {
    module: &'a Module<'a>,
    /// By type, member and decoration. A type's own are under `u32::MAX`.
    decorations: FxHashMap<(u32, u32, u32), u32>,
    names: FxHashMap<(u32, u32), String>,
    budget: usize,
}

impl Contents {
    /// The scalar that a byte is part of, and where that starts. Its path is added to `path`.
    pub fn at(&self, offset: u64, mut path: Option<&mut String>) -> Option<(Scalar, u64)> {
        let (start, inner) = match self {
            Contents::Scalar(scalar) => {
                return (offset < u64::from(scalar.size)).then_some((*scalar, 0));
            }
            Contents::Array { stride, element } => {
                path.iter_mut().for_each(|path| **path += &format!("[{}]", offset / stride));
                (offset - offset % stride, &**element)
            }
            Contents::Struct(members) => {
                let (start, name, member) = &members
                    [members.partition_point(|(start, ..)| *start <= offset).checked_sub(1)?];
                if let Some(path) = &mut path {
                    **path += &format!("{}{name}", if path.is_empty() { "" } else { "." });
                }
                (*start, member)
            }
        };
        inner.at(offset - start, path).map(|(scalar, within)| (scalar, start + within))
    }

    pub fn array_of(scalar: Scalar) -> Self {
        Contents::Array { stride: scalar.size.into(), element: Contents::Scalar(scalar).into() }
    }

    fn scalars(&self, found: &mut Vec<Scalar>) {
        match self {
            Contents::Scalar(scalar) => found.push(*scalar),
            Contents::Array { element, .. } => element.scalars(found),
            Contents::Struct(members) => {
                members.iter().for_each(|(.., member)| member.scalars(found))
            }
        }
    }
}

impl Module<'_> {
    /// Of a block, by its type's id.
    pub fn contents(&self, ty: u32) -> Option<Contents> {
        Layouts::new(self).of(ty, (0, 0), 0)
    }

    pub fn push_constants(&self) -> Option<Contents> {
        let variable = self
            .all(Op::Variable)
            .find(|variable| variable.word(3) == StorageClass::PushConstant as u32)?;
        self.contents(self.definition(variable.word(1))?.word(3))
    }

    pub fn image_type(&self, ty: u32) -> Option<ImageType> {
        let ty = self.definition(ty)?;
        let image =
            if ty.op()? == Op::TypeSampledImage { self.definition(ty.word(2))? } else { ty };
        let sampled = if let Some(Contents::Scalar(scalar)) = self.contents(image.word(2)) {
            Some(scalar)
        } else {
            None
        };
        (image.op()? == Op::TypeImage).then(|| ImageType {
            dim: image.word(3),
            is_arrayed: image.word(5) != 0,
            is_multisampled: image.word(6) != 0,
            format: format!(
                "{:?}",
                ImageFormat::from_u32(image.word(8)).unwrap_or(ImageFormat::Unknown)
            ),
            sampled,
        })
    }

    /// Whether it reaches buffers by their device addresses.
    pub fn uses_addresses(&self) -> bool {
        self.all(Op::Capability).any(|declaration| {
            declaration.word(1) == Capability::PhysicalStorageBufferAddresses as u32
        })
    }

    /// Whether it could find an address anywhere but in its push constants.
    pub fn loads_addresses(&self) -> bool {
        let is_pointer_to = |id: u32, class: StorageClass| {
            self.definition(id)
                .is_some_and(|ty| ty.op() == Some(Op::TypePointer) && ty.word(2) == class as u32)
        };
        let from_memory = |pointer: u32| {
            let classes = [
                StorageClass::Uniform,
                StorageClass::StorageBuffer,
                StorageClass::PhysicalStorageBuffer,
            ];
            self.definition(pointer).is_some_and(|pointer| {
                classes.into_iter().any(|class| is_pointer_to(pointer.word(1), class))
            })
        };
        // It may be kept as a number, or inside a struct.
        let is_cast = self
            .all(Op::ConvertUToPtr)
            .chain(self.all(Op::Bitcast))
            .any(|cast| is_pointer_to(cast.word(1), StorageClass::PhysicalStorageBuffer));
        let could_hold = |ty: u32| {
            self.definition(ty).is_some_and(|ty| match ty.op() {
                Some(Op::TypePointer | Op::TypeStruct | Op::TypeArray) => true,
                Some(Op::TypeInt) => is_cast && ty.word(2) == 64,
                Some(Op::TypeVector) => {
                    is_cast
                        && self.definition(ty.word(2)).is_some_and(|part| {
                            part.op() == Some(Op::TypeInt) && part.word(2) >= 32
                        })
                }
                _ => false,
            })
        };
        self.uses_addresses()
            && self.all(Op::Load).any(|load| could_hold(load.word(1)) && from_memory(load.word(3)))
    }

    /// The one type of scalar that it stores through device addresses, if it is only one.
    pub fn addressed_scalar(&self) -> Option<Scalar> {
        let (mut layouts, mut scalars) = (Layouts::new(self), Vec::new());
        let types = self
            .all(Op::Store)
            .filter_map(|store| self.definition(self.definition(store.word(1))?.word(1)));
        for pointer in
            types.filter(|pointer| pointer.word(2) == StorageClass::PhysicalStorageBuffer as u32)
        {
            layouts.of(pointer.word(3), (0, 0), 0)?.scalars(&mut scalars);
        }
        scalars.dedup();
        scalars.first().copied().filter(|_| scalars.len() == 1)
    }
}

impl<'a> Layouts<'a> {
    fn new(module: &'a Module<'a>) -> Self {
        let own = module
            .all(Op::Decorate)
            .map(|each| ((each.word(1), u32::MAX, each.word(2)), each.word(3)));
        let members = module
            .all(Op::MemberDecorate)
            .map(|each| ((each.word(1), each.word(2), each.word(3)), each.word(4)));
        let names = module
            .all(Op::MemberName)
            .map(|name| ((name.word(1), name.word(2)), name.string(3)))
            .collect();
        Self { module, decorations: own.chain(members).collect(), names, budget: MAX_TYPES }
    }

    /// `member` is the struct and the position that the type stands in, which say how a matrix
    /// lies.
    fn of(&mut self, id: u32, member: (u32, u32), depth: usize) -> Option<Contents> {
        self.budget = self.budget.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let ty = self.module.definition(id)?;
        let decoration = |(id, member): (u32, u32), decoration: Decoration| {
            self.decorations.get(&(id, member, decoration as u32)).map(|&value| u64::from(value))
        };
        let stride = match ty.op()? {
            Op::TypeInt => {
                return Scalar::new(
                    if ty.word(3) == 0 { ScalarKind::Uint } else { ScalarKind::Int },
                    ty.word(2),
                )
                .map(Contents::Scalar);
            }
            Op::TypeFloat => {
                return Scalar::new(ScalarKind::Float, ty.word(2)).map(Contents::Scalar);
            }
            Op::TypePointer => return Scalar::new(ScalarKind::Uint, 64).map(Contents::Scalar),
            Op::TypeVector => u64::from(self.module.definition(ty.word(2))?.word(2) / 8),
            Op::TypeMatrix => decoration(member, Decoration::MatrixStride)?,
            Op::TypeArray | Op::TypeRuntimeArray => {
                decoration((id, u32::MAX), Decoration::ArrayStride)?
            }
            Op::TypeStruct => {
                let offsets =
                    Vec::from_iter((0..ty.words.len().saturating_sub(2) as u32).map(|position| {
                        (position, decoration((id, position), Decoration::Offset))
                    }));
                let mut members = Vec::new();
                for (position, offset) in offsets {
                    let name = self
                        .names
                        .get(&(id, position))
                        .cloned()
                        .unwrap_or_else(|| format!("member{position}"));
                    members.push((
                        offset?,
                        name,
                        self.of(ty.word(2 + position as usize), (id, position), depth + 1)?,
                    ));
                }
                members.sort_by_key(|(offset, ..)| *offset);
                return Some(Contents::Struct(members));
            }
            _ => return None,
        };
        Some(Contents::Array {
            stride: Some(stride).filter(|&stride| stride > 0)?,
            element: self.of(ty.word(2), member, depth + 1)?.into(),
        })
    }
}

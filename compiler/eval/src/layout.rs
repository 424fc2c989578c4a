//! Where the parts of a value lie. A type with no explicit layout gets OpenCL's, which a kernel's
//! casts rely on.

use nirscope_nir::{AluType, Type, TypeId, TypeKind};

use crate::{Error, Result};

/// The most scalars that one copy or initializer may have.
const MAX_SCALARS: usize = 1 << 22;

pub struct Layouts<'a> {
    types: &'a [Type],
    all: Vec<Layout>,
}

#[derive(Default)]
struct Layout {
    size: u64,
    alignment: u64,
    members: Vec<u64>,
}

/// In memory a boolean is a word.
pub fn byte_size(bits: u8) -> u64 {
    if bits == 1 { 4 } else { u64::from(bits).div_ceil(8).clamp(1, 8) }
}

impl<'a> Layouts<'a> {
    pub fn new(types: &'a [Type]) -> Self {
        let mut layouts = Self { types, all: Vec::with_capacity(types.len()) };
        for id in (0..types.len()).map(TypeId::new) {
            layouts.all.push(layouts.lay_out(id));
        }
        layouts
    }

    pub fn size(&self, ty: TypeId) -> u64 {
        self.all[ty.index()].size
    }

    pub fn member_offset(&self, ty: TypeId, member: u32) -> Result<u64> {
        self.all[ty.index()].members.get(member as usize).copied().ok_or(Error::Invalid)
    }

    /// Between an array's elements, a matrix's columns or a vector's components.
    pub fn stride(&self, ty: TypeId) -> u64 {
        let own = &self.types[ty.index()];
        match own.kind {
            TypeKind::Numeric { scalar, columns: 2.., .. } if own.row_major => {
                byte_size(scalar.bits)
            }
            _ if own.explicit_stride != 0 => own.explicit_stride.into(),
            TypeKind::Array { element, .. } => self.size(element),
            TypeKind::Numeric { scalar, rows, columns: 2.. } => vector_size(scalar, rows),
            TypeKind::Numeric { scalar, .. } => byte_size(scalar.bits),
            _ => 0,
        }
    }

    /// `None` for an array of no fixed size.
    pub fn length(&self, ty: TypeId) -> Option<u32> {
        match self.types[ty.index()].kind {
            TypeKind::Array { length: length @ 1.., .. } => Some(length),
            TypeKind::Numeric { rows, columns, .. } => {
                Some((if columns > 1 { columns } else { rows }).into())
            }
            _ => None,
        }
    }

    /// The offset and type of each scalar, in the order of an initializer.
    pub fn scalars(&self, ty: TypeId) -> Result<Vec<(u64, AluType)>> {
        let (mut scalars, mut pending) = (Vec::new(), vec![(0u64, ty)]);
        let too_large = || Error::Limit("a copy or an initializer has over four million elements");
        for _ in 0..2 * MAX_SCALARS {
            let Some((start, ty)) = pending.pop() else { return Ok(scalars) };
            let (own, stride) = (&self.types[ty.index()], self.stride(ty));
            let at = |offset: u64| start.wrapping_add(offset);
            match own.kind {
                TypeKind::Numeric { scalar, rows, columns } => {
                    let down = if columns == 1 {
                        stride
                    } else if own.row_major {
                        own.explicit_stride.into()
                    } else {
                        byte_size(scalar.bits)
                    };
                    let column = |column: u8| {
                        (0..rows).map(move |row| {
                            (at(u64::from(column) * stride + u64::from(row) * down), scalar)
                        })
                    };
                    scalars.extend((0..columns).flat_map(column));
                }
                TypeKind::Array { length, .. }
                    if length as usize + pending.len() + scalars.len() > MAX_SCALARS =>
                {
                    break;
                }
                TypeKind::Array { element, length } => pending.extend(
                    (0..length).rev().map(|index| (at(stride.wrapping_mul(index.into())), element)),
                ),
                TypeKind::Struct(ref members) => pending.extend(
                    self.all[ty.index()]
                        .members
                        .iter()
                        .zip(members)
                        .rev()
                        .map(|(&offset, member)| (at(offset), member.ty)),
                ),
                TypeKind::Opaque(_) => {
                    return Err(Error::Unsupported(format!("a copy of a {}", own.name)));
                }
            }
        }
        Err(too_large())
    }

    fn lay_out(&self, ty: TypeId) -> Layout {
        let own = &self.types[ty.index()];
        let plain = |size, alignment| Layout { size, alignment, members: Vec::new() };
        match &own.kind {
            &TypeKind::Numeric { scalar, rows, columns } => {
                let natural = vector_size(scalar, rows);
                plain(
                    (natural * u64::from(columns)).max(
                        u64::from(own.explicit_stride)
                            * u64::from(if own.row_major || columns == 1 { rows } else { columns }),
                    ),
                    natural,
                )
            }
            &TypeKind::Array { element, length } => plain(
                self.stride(ty).saturating_mul(length.into()),
                self.all[element.index()].alignment,
            ),
            TypeKind::Struct(members) => {
                // A struct that Mesa has stripped of its layout has all of its members at zero.
                let is_explicit = members.iter().all(|member| member.offset >= 0)
                    && members.iter().any(|member| member.offset > 0);
                let mut layout = plain(0, 1);
                for member in members {
                    let inner = &self.all[member.ty.index()];
                    let alignment = if own.packed { 1 } else { inner.alignment };
                    let offset = if is_explicit {
                        member.offset as u64
                    } else {
                        aligned(layout.size, alignment)
                    };
                    layout.members.push(offset);
                    (layout.size, layout.alignment) = (
                        layout.size.max(offset.saturating_add(inner.size)),
                        layout.alignment.max(alignment),
                    );
                }
                Layout { size: aligned(layout.size, layout.alignment), ..layout }
            }
            TypeKind::Opaque(_) => plain(8, 8),
        }
    }
}

fn vector_size(scalar: AluType, components: u8) -> u64 {
    byte_size(scalar.bits) * u64::from(components).next_power_of_two()
}

fn aligned(size: u64, alignment: u64) -> u64 {
    size.checked_next_multiple_of(alignment).unwrap_or(size)
}

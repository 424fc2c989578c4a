//! `glsl_type`s. Mesa makes each one once and never changes it, so an address stands for a type.

use std::sync::Arc;

use nirscope_nir::{Member, Type, TypeId, TypeKind};
use rustc_hash::FxHashMap;

use super::{Corrupt, Result, Walk};
use crate::layout::BaseKind;
use crate::{Memory, Nir};

const MAX_DEPTH: usize = 256;
const MAX_MEMBERS: u64 = 1 << 16;

#[derive(Default)]
pub struct TypeCache {
    types: Arc<Vec<Type>>,
    by_address: FxHashMap<u64, TypeId>,
}

impl<M: Memory> Walk<'_, M> {
    #[inline]
    pub(super) fn ty(&mut self, address: u64) -> Result<TypeId> {
        self.reader.types.get(self.nir, self.memory, address, 0)
    }

    pub fn glsl_type(&mut self, address: u64) -> Option<&Type> {
        let id = self.ty(address).ok()?;
        Some(self.reader.types.by_id(id))
    }
}

impl TypeCache {
    pub fn all(&self) -> Arc<Vec<Type>> {
        self.types.clone()
    }

    pub fn by_id(&self, id: TypeId) -> &Type {
        &self.types[id.index()]
    }

    pub fn without_array(&self, mut id: TypeId) -> &Type {
        while let TypeKind::Array { element, .. } = self.by_id(id).kind {
            id = element;
        }
        self.by_id(id)
    }

    fn get(&mut self, nir: &Nir, memory: &impl Memory, at: u64, depth: usize) -> Result<TypeId> {
        if let Some(&id) = self.by_address.get(&at) {
            return Ok(id);
        }
        let fields = &nir.layout.glsl_type;
        let base = nir.layout.base_kinds.get(fields.base.get(memory, at)?);
        let length = fields.length.get(memory, at)?;
        let kind = match base.filter(|_| depth < MAX_DEPTH) {
            Some(BaseKind::Numeric(scalar)) => TypeKind::Numeric {
                scalar,
                rows: fields.rows.get(memory, at)? as u8,
                columns: fields.columns.get(memory, at)? as u8,
            },
            Some(BaseKind::Array) => {
                let element = self.get(nir, memory, fields.element.get(memory, at)?, depth + 1)?;
                TypeKind::Array { element, length: length as u32 }
            }
            Some(BaseKind::Struct) if length <= MAX_MEMBERS => {
                let first = fields.members.get(memory, at)?;
                let (member, size) = &nir.layout.struct_field;
                let members = (0..length).map(|index| first.wrapping_add(index * size)).map(|at| {
                    Ok(Member {
                        name: member.name.string(memory, at)?.unwrap_or_default(),
                        ty: self.get(nir, memory, member.ty.get(memory, at)?, depth + 1)?,
                        offset: member.offset.get(memory, at)? as i32,
                    })
                });
                TypeKind::Struct(members.collect::<Result<_>>()?)
            }
            Some(BaseKind::Opaque(opaque)) => TypeKind::Opaque(opaque),
            _ => return Err(Corrupt::Nonsense("a type that is no glsl_type")),
        };
        let names = if fields.has_builtin_name.flag(memory, at)? { nir.builtin_names } else { 0 };
        let name = memory.string(names.wrapping_add(fields.name.get(memory, at)?))?;
        let explicit_stride = fields.explicit_stride.get(memory, at)? as u32;
        let row_major = fields.row_major.flag(memory, at)?;
        let packed = fields.packed.flag(memory, at)?;

        let id = TypeId::new(self.types.len());
        Arc::make_mut(&mut self.types).push(Type {
            name,
            kind,
            explicit_stride,
            row_major,
            packed,
        });
        self.by_address.insert(at, id);
        Ok(id)
    }
}

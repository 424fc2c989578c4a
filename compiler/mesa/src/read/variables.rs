//! Variables and their initializers.

use std::sync::Arc;

use nirscope_nir::{FunctionId, InlineSampler, Opaque, Rule, Site, TypeId, TypeKind, VarId};
use nirscope_nir::{Variable, VariableFlags};

use super::{Corrupt, List, Result, Walk};
use crate::Memory;

const MAX_INITIALIZER: usize = 1 << 24;

/// An initializer with more scalars is read once, and assumed not to change in place.
const MAX_WATCHED_SCALARS: usize = 64;

#[derive(Clone)]
pub struct Initializer {
    values: Arc<[u64]>,
    /// What it has that does not fit its type.
    problem: Option<&'static str>,
}

impl<M: Memory> Walk<'_, M> {
    pub(super) fn declare_variables(&mut self, list: u64, owner: Option<FunctionId>) -> Result<()> {
        let mut list = List::new(self.layout, list);
        while let Some(node) = list.next(self.layout, self.memory)? {
            self.declare(self.layout.variable.node.container(node), owner, false)?;
        }
        Ok(())
    }

    /// The variable that a deref names, declared or not.
    #[inline]
    pub(super) fn variable(&mut self, at: u64) -> Result<VarId> {
        self.variables.get(&at).copied().map_or_else(|| self.declare(at, None, true), Ok)
    }

    fn declare(&mut self, at: u64, owner: Option<FunctionId>, undeclared: bool) -> Result<VarId> {
        let (fields, memory) = (&self.layout.variable, self.memory);
        let ty = self.ty(fields.ty.pointer(memory, at)?)?;
        let initializer = match fields.initializer.pointer(memory, at)? {
            0 => None,
            constant => Some(self.read_initializer(at, constant, ty)?),
        };
        // That covers each of the members that we peek at.
        fields.data.watch(memory, at);
        let is_set = |field: crate::Field| Ok::<_, Corrupt>(field.peek(memory, at)? != 0);
        // The fields are in a union, so they mean this only for a sampler or an image.
        let is_sampler = self.reader.types.by_id(ty).kind == TypeKind::Opaque(Opaque::Sampler);
        let inline_sampler = match is_sampler && is_set(fields.is_inline_sampler)? {
            true => Some(InlineSampler {
                addressing: fields.addressing.peek(memory, at)? as u8,
                normalized: is_set(fields.normalized)?,
                linear: is_set(fields.linear)?,
            }),
            false => None,
        };
        let element = &self.reader.types.without_array(ty).kind;
        let is_image = *element == TypeKind::Opaque(Opaque::Image) && fields.image_format.exists();
        let member_problem = match (fields.member_count.get(memory, at)?, element) {
            (0, _) => None,
            (count, TypeKind::Struct(members)) if count == members.len() as u64 => {
                (!fields.members.flag(memory, at)?).then_some("num_members, but no members")
            }
            _ => Some("a num_members that is not the length of a struct type"),
        };
        let variable = Variable {
            inline_sampler,
            name: fields.name.string(memory, at)?,
            ty: Some(ty),
            mode: fields.mode.peek(memory, at)? as u32,
            owner,
            undeclared,
            descriptor_set: fields.descriptor_set.peek(memory, at)? as u32,
            binding: fields.binding.peek(memory, at)? as u32,
            location: fields.location.peek(memory, at)? as i32,
            driver_location: fields.driver_location.peek(memory, at)? as u32,
            initializer: initializer.as_ref().map(|initializer| initializer.values.clone()),
            flags: VariableFlags {
                bindless: is_set(fields.bindless)?,
                compact: is_set(fields.compact)?,
                patch: is_set(fields.patch)?,
                per_primitive: is_set(fields.per_primitive)?,
                per_vertex: is_set(fields.per_vertex)?,
                per_view: is_set(fields.per_view)?,
            },
            image_format: is_image.then_some(fields.image_format.peek(memory, at)? as u32),
        };
        let id = VarId::new(self.shader.variables.len());
        self.shader.variables.push(variable);
        self.variables.insert(at, id);

        let initializer_problem = initializer.and_then(|initializer| initializer.problem);
        for (rule, problem) in
            [(Rule::Variable, member_problem), (Rule::Initializer, initializer_problem)]
        {
            if let Some(problem) = problem.filter(|_| !undeclared && self.nir.has_mesa_25_checks) {
                let name = nirscope_nir::print::variable_name(&self.shader, id);
                let message = format!("variable {name} has {problem}");
                let expected = format!("what fits type {}", self.reader.types.by_id(ty).name);
                self.defect(rule, Site::Variable(id), message).expected(expected, problem);
            }
        }
        Ok(id)
    }

    fn read_initializer(
        &mut self,
        variable: u64,
        constant: u64,
        ty: TypeId,
    ) -> Result<Initializer> {
        let key = (variable, constant, ty);
        if let Some(initializer) = self.reader.initializers.get(&key) {
            return Ok(initializer.clone());
        }
        let (fields, memory) = (&self.layout.constant, self.memory);
        let (mut values, mut problem) = (Vec::new(), None);
        // Each constant with its type, whether it is a column of that, and whether its parent is
        // null.
        let mut pending = vec![(constant, ty, false, false)];
        for _ in 0..MAX_INITIALIZER {
            let Some((at, ty, is_column, is_in_null)) = pending.pop() else {
                let initializer = Initializer { values: values.into(), problem };
                if initializer.values.len() > MAX_WATCHED_SCALARS {
                    self.reader.initializers.insert(key, initializer.clone());
                }
                return Ok(initializer);
            };
            let is_null = fields.is_null.peek(memory, at)? != 0;
            if is_in_null && !is_null {
                problem = Some("a null initializer with an element that is not null");
            }
            let kind = &self.reader.types.by_id(ty).kind;
            let length = match *kind {
                TypeKind::Numeric { scalar, rows, columns } if is_column || columns == 1 => {
                    for component in 0..fields.values.length as usize {
                        let (field, is_used) =
                            (fields.values.element(component), component < rows.into());
                        let value = match is_used && values.len() < MAX_WATCHED_SCALARS {
                            true => field.pointer(memory, at)?,
                            false => field.peek_pointer(memory, at)?,
                        };
                        let bits = if is_used && !is_null { scalar.bits.max(8) } else { 0 };
                        if value.unbounded_shr(bits.into()) != 0 {
                            problem = Some("an initializer with unused bits set");
                        }
                        values.extend(is_used.then_some(value));
                    }
                    continue;
                }
                TypeKind::Numeric { columns, .. } => columns.into(),
                TypeKind::Array { length, .. } => length as usize,
                TypeKind::Struct(ref members) => members.len(),
                TypeKind::Opaque(_) => continue,
            };
            let count = fields.count.peek(memory, at)? as usize;
            if pending.len() + count > MAX_INITIALIZER {
                break;
            }
            if count != length {
                problem = Some("an initializer with the wrong number of elements");
            }
            let elements = fields.elements.peek(memory, at)?;
            for index in (0..count).rev() {
                let slot = elements.wrapping_add(8 * index as u64) & !7;
                let element = memory.word(slot).ok_or(Corrupt::Unreadable(slot))?;
                pending.extend(match kind {
                    TypeKind::Array { element: ty, .. } => Some((element, *ty, false, is_null)),
                    TypeKind::Struct(members) => {
                        members.get(index).map(|member| (element, member.ty, false, is_null))
                    }
                    _ => Some((element, ty, true, is_null)),
                });
            }
        }
        Err(Corrupt::Nonsense("an initializer has an impossible number of elements"))
    }
}

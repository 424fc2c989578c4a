//! Gives variables their memory and their first values.

use nirscope_nir::print::{op_name, variable_name};
use nirscope_nir::{DerefKind, InstrId, Op, Tables, VarId};

use super::{Frame, Lowering};
use crate::layout::byte_size;
use crate::objects::check_constant_size;
use crate::program::{Kind, Storage};
use crate::{Error, Result, unsupported};

impl<'a> Lowering<'a> {
    pub(super) fn mode(&self, modes: u32) -> &'a str {
        self.tables.enumeration(Tables::MODES).name(modes.into()).unwrap_or("generic")
    }

    pub(super) fn initialize_globals(&mut self, frame: &mut Frame) -> Result<()> {
        let variables = frame.unit.shader.variables.iter().enumerate();
        let initialized = Vec::from_iter(variables.filter(|(_, variable)| {
            variable.initializer.is_some() && self.mode(variable.mode) == "shader_temp"
        }));
        initialized.into_iter().try_for_each(|(id, _)| self.initialize(frame, VarId::new(id)))
    }

    /// A front end keeps every local in memory. Most are only loaded and stored whole, and run far
    /// faster as registers.
    pub(super) fn declare_locals(&mut self, frame: &mut Frame) -> Result<()> {
        let (shader, body) = (frame.unit.shader, frame.body);
        let function = frame.function;
        let named = |id: InstrId| match body[id].op {
            Op::Deref(nirscope_nir::Deref { kind: DerefKind::Var(variable), .. }) => Some(variable),
            _ => None,
        };
        let mut escaped = rustc_hash::FxHashSet::default();
        for instr in body.attached() {
            let operands = body
                .srcs(instr)
                .iter()
                .enumerate()
                .filter_map(|(position, src)| Some((position, named(src.value)?)));
            escaped.extend(
                operands
                    .filter(|&(position, _)| {
                        position > 0
                            || !matches!(
                                &*op_name(self.tables, &instr.op),
                                "load_deref" | "store_deref"
                            )
                    })
                    .map(|(_, variable)| variable),
            );
        }
        for (id, variable) in shader
            .variables
            .iter()
            .enumerate()
            .filter(|(_, variable)| variable.owner == Some(function))
        {
            match (VarId::new(id), variable.ty.and_then(|ty| shader[ty].shape())) {
                (id, _) if variable.initializer.is_some() => self.initialize(frame, id)?,
                (id, Some(shape)) if !escaped.contains(&id) => {
                    _ = frame
                        .registers
                        .insert(id, self.builder.registers(shape.components, shape.bits))
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Or the key of its descriptor.
    pub(super) fn address_of(&mut self, frame: &mut Frame, id: VarId) -> Result<u64> {
        let (unit, global) = (frame.unit, (!std::ptr::eq(frame.unit.shader, self.own.shader), id));
        if let Some(&known) = frame.locals.get(&id).or(self.globals.get(&global)) {
            return Ok(known);
        }
        let (variable, name) = (&unit.shader[id], || variable_name(unit.shader, id).into_owned());
        let size = unit.layouts.size(variable.ty.ok_or(Error::Invalid)?);
        let address = match self.mode(variable.mode) {
            "function_temp" | "shader_temp" => self.objects.private(name(), size)?,
            "mem_shared" => {
                // rusticl goes on making variables after it has given the others their places.
                let is_placed = unit.shader.shared_is_aliased
                    || unit.shader.shared_size > 0 && !self.environment.is_kernel();
                self.objects.shared(
                    name(),
                    is_placed.then_some(variable.driver_location.into()),
                    size,
                )?
            }
            "mem_constant" if variable.initializer.is_some() => self.initial_value(frame, id)?,
            "mem_push_const" => self.bindings.input,
            "uniform" | "image" if !global.0 && self.bindings.variables.contains_key(&id) => {
                self.bindings.variables[&id]
            }
            mode => return unsupported(format!("the {mode} variable {}", name())),
        };
        if variable.owner.is_some() {
            frame.locals.insert(id, address)
        } else {
            self.globals.insert(global, address)
        };
        Ok(address)
    }

    fn initialize(&mut self, frame: &mut Frame, id: VarId) -> Result<()> {
        let size = frame.unit.layouts.size(frame.unit.shader[id].ty.ok_or(Error::Invalid)?);
        let addresses = [self.address_of(frame, id)?, self.initial_value(frame, id)?]
            .map(|address| self.builder.constant(address));
        self.builder.storage = Storage::Private;
        self.builder.emit(Kind::Transfer(vec![[0, 0, size]]), &addresses, 0);
        Ok(())
    }

    /// The address of a constant that holds it.
    fn initial_value(&mut self, frame: &Frame, id: VarId) -> Result<u64> {
        let (variable, layouts) = (&frame.unit.shader[id], &frame.unit.layouts);
        let ty = variable.ty.ok_or(Error::Invalid)?;
        check_constant_size(layouts.size(ty))?;
        let mut bytes = vec![0; layouts.size(ty) as usize];
        for ((offset, scalar), value) in layouts
            .scalars(ty)?
            .into_iter()
            .zip(variable.initializer.iter().flat_map(|values| values.iter()))
        {
            let own = (value & crate::number::mask(scalar.bits)).to_le_bytes();
            let own = &own[..byte_size(scalar.bits) as usize];
            bytes
                .get_mut(offset as usize..)
                .and_then(|rest| rest.get_mut(..own.len()))
                .ok_or(Error::Invalid)?
                .copy_from_slice(own);
        }
        self.objects.constant(variable_name(frame.unit.shader, id).into(), &bytes)
    }
}

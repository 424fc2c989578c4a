//! System values, whether they are still variables or intrinsics already.

use nirscope_nir::{DerefKind, Shape};

use super::intrinsic::Intrinsic;
use super::{Frame, Lowering, single};
use crate::environment::SystemValue;
use crate::number::mask;
use crate::program::{Preset, Slots};
use crate::{Error, Result, unsupported};

impl Lowering<'_> {
    /// By its intrinsic's name, after `load_`.
    pub(super) fn system_value(
        &mut self,
        name: &str,
        Shape { components, bits }: Shape,
    ) -> Result<Option<Slots>> {
        let environment = self.environment;
        let axes = 0..components;
        let varying = match name {
            "local_invocation_id" => Some(SystemValue::LocalId),
            "local_invocation_index" => Some(SystemValue::LocalIndex),
            "workgroup_id" => Some(SystemValue::WorkgroupId),
            "global_invocation_id" => Some(SystemValue::GlobalId),
            _ => None,
        };
        if let Some(value) = varying {
            return Ok(Some(
                axes.map(|axis| {
                    self.builder.preset(Preset::System(value, axis.min(2), mask(bits)))
                })
                .collect(),
            ));
        }
        let fixed = match name {
            "workgroup_size" => environment.workgroup,
            "num_workgroups" => environment.groups,
            "global_size" | "global_group_size" => environment.global_size(),
            "base_global_invocation_id" => environment.global_offset(),
            "base_workgroup_id" | "device_index" => [0; 3],
            "work_dim" => [environment.dispatch.launch.grid.dimensions.into(); 3],
            "global_invocation_index" => {
                let id = [0, 1, 2].map(|axis| {
                    self.builder.preset(Preset::System(SystemValue::GlobalId, axis, !0))
                });
                let [width, height, _] = environment.global_size();
                return self
                    .builder
                    .compute(bits, id, move |[x, y, z]| {
                        z.wrapping_mul(height).wrapping_add(y).wrapping_mul(width).wrapping_add(x)
                    })
                    .map(|index| Some(single(index)));
            }
            _ => return self.subgroup_value(name, Shape { components, bits }),
        };
        Ok(Some(
            axes.map(|axis| {
                let value = fixed.get(usize::from(axis)).map_or(0, |value| value & mask(bits));
                let is_input =
                    matches!(name, "num_workgroups" | "global_size" | "global_group_size");
                self.builder.preset(if is_input {
                    Preset::Input(value)
                } else {
                    Preset::Constant(value)
                })
            })
            .collect(),
        ))
    }

    /// `None` unless it loads from one.
    pub(super) fn system_variable(
        &mut self,
        frame: &Frame,
        own: Intrinsic,
    ) -> Result<Option<Slots>> {
        let chain = Vec::from_iter(frame.chain(frame.source(own.instr, 0)?));
        let variable = match chain.last() {
            Some(&(_, nirscope_nir::Deref { kind: DerefKind::Var(variable), modes, .. }))
                if self.mode(modes) == "system_value" =>
            {
                &frame.unit.shader[variable]
            }
            _ => return Ok(None),
        };
        let name = self.enumerator("gl_system_value", variable.location as u64).to_lowercase();
        let whole =
            variable.ty.and_then(|ty| frame.unit.shader[ty].shape()).ok_or(Error::Invalid)?;
        let Some(mut value) = self.system_value(&name, whole)? else {
            return unsupported(format!("the system value {name}"));
        };
        if name == "global_invocation_id" {
            for (slot, offset) in value
                .iter_mut()
                .zip(self.environment.global_offset())
                .filter(|&(_, offset)| offset != 0)
            {
                *slot = self
                    .builder
                    .compute(whole.bits, [*slot], move |[id]| id.wrapping_add(offset))?;
            }
        }
        let mut links = chain
            .iter()
            .filter(|(_, deref)| !matches!(deref.kind, DerefKind::Var(_) | DerefKind::Cast { .. }));
        match (links.next(), value.as_slice()) {
            (None, _) if whole == own.result => Ok(Some(value)),
            (Some(&(instr, deref)), &[x, y, z]) if deref.kind == DerefKind::Array => self
                .builder
                .compute(whole.bits, [frame.scalar(instr, 1)?, x, y, z], |[axis, x, y, z]| {
                    [x, y, z][axis.min(2) as usize]
                })
                .map(|slot| Some(single(slot))),
            _ => unsupported(format!("this use of the system value {name}")),
        }
    }
}

//! Operations across a subgroup. One has at most 32 invocations here, so a ballot is all in its
//! first component.

use nirscope_nir::Shape;

use super::intrinsic::Intrinsic;
use super::{Frame, Lowering, single};
use crate::environment::SystemValue;
use crate::number::{encode, mask};
use crate::program::{Kind, Preset, Slot, Slots, Subgroup};
use crate::{Error, Result};

impl Lowering<'_> {
    pub(super) fn subgroup_value(
        &mut self,
        name: &str,
        Shape { components, bits }: Shape,
    ) -> Result<Option<Slots>> {
        let Some(name) =
            name.strip_prefix("subgroup_").or((name == "num_subgroups").then_some("count"))
        else {
            return Ok(None);
        };
        let (size, total) = (self.subgroup_size()?, self.environment.workgroup_size() as u64);
        let all = mask(size as u8);
        let index = self.builder.preset(Preset::System(SystemValue::LocalIndex, 0, !0));
        let of: fn(u64, u64, u64) -> u64 = match name {
            "size" => |_, size, _| size,
            "count" => |_, size, total| total.div_ceil(size),
            "id" => |index, size, _| index / size,
            "invocation" => |index, size, _| index % size,
            "eq_mask" => |index, size, _| 1 << (index % size),
            "ge_mask" => |index, size, _| !0 << (index % size),
            "gt_mask" => |index, size, _| !1 << (index % size),
            "le_mask" => |index, size, _| !(!1 << (index % size)),
            "lt_mask" => |index, size, _| !(!0 << (index % size)),
            _ => return Ok(None),
        };
        let kept = if name.ends_with("_mask") { all } else { !0 };
        let first =
            self.builder.compute(bits, [index], move |[index]| of(index, size, total) & kept)?;
        Ok(Some(self.padded(first, components)))
    }

    pub(super) fn subgroup(&mut self, frame: &Frame, own: Intrinsic) -> Result<Slots> {
        const FAMILIES: &[&str] = &[
            "ballot",
            "inverse_ballot",
            "vote_",
            "shuffle",
            "quad_",
            "read_",
            "rotate",
            "reduce",
            "inclusive_scan",
            "exclusive_scan",
            "elect",
            "first_invocation",
            "last_invocation",
        ];
        if !FAMILIES.iter().any(|family| own.name.starts_with(family)) {
            return own.unsupported();
        }
        let instr = own.instr;
        let Shape { components, bits } = own.result;
        let size = self.subgroup_size()?;
        // Without structure, nothing else brings the invocations together.
        if !frame.body.structured {
            self.builder.rendezvous();
        }
        let id = self
            .subgroup_value("subgroup_invocation", Shape { components: 1, bits: 32 })?
            .ok_or(Error::Invalid)?[0];
        let (zero, all) = (self.builder.constant(0), mask(size as u8));
        let first = frame.scalar(instr, 0).unwrap_or(zero);
        let second = frame.scalar(instr, 1).unwrap_or(zero);
        let cluster = Some(own.index("cluster_size"))
            .filter(|&cluster| cluster > 0)
            .map_or(size, |cluster| cluster.min(size));
        let b = &mut self.builder;
        let uniform_cluster = match own.name {
            "read_invocation" | "rotate" => Some(size as usize),
            "quad_broadcast" => Some(4),
            _ => None,
        };
        let second = uniform_cluster.map_or(second, |cluster| {
            b.emit(Kind::Subgroup(Subgroup::RequireUniform(cluster)), &[second], 1)[0]
        });
        let source = match own.name {
            "read_invocation" | "shuffle" => Some(second),
            "shuffle_xor" => Some(b.compute(32, [id, second], |[id, other]| id ^ other)?),
            "shuffle_up" => {
                Some(b.compute(32, [id, second], |[id, distance]| id.wrapping_sub(distance))?)
            }
            "shuffle_down" => {
                Some(b.compute(32, [id, second], |[id, distance]| id.wrapping_add(distance))?)
            }
            "rotate" => Some(b.compute(32, [id, second], move |[id, distance]| {
                id / cluster * cluster + id.wrapping_add(distance) % cluster
            })?),
            "quad_broadcast" => {
                Some(b.compute(32, [id, second], |[id, other]| id & !3 | other & 3)?)
            }
            "quad_swap_horizontal" => Some(b.compute(32, [id], |[id]| id ^ 1)?),
            "quad_swap_vertical" => Some(b.compute(32, [id], |[id]| id ^ 2)?),
            "quad_swap_diagonal" => Some(b.compute(32, [id], |[id]| id ^ 3)?),
            _ => None,
        };
        let values = frame.operand(instr, 0).cloned().unwrap_or_default();
        let across = |b: &mut crate::builder::Builder, kind, ins: &[Slot]| {
            b.emit(Kind::Subgroup(kind), ins, 1)[0]
        };
        let truth = |holds: bool| u64::from(holds).wrapping_neg();
        if let Some(source) = source {
            return Ok(values
                .iter()
                .map(|&value| across(b, Subgroup::Read, &[value, source]))
                .collect());
        }
        let result = match own.name {
            "read_first_invocation" => {
                return Ok(values
                    .iter()
                    .map(|&value| across(b, Subgroup::ReadFirst, &[value]))
                    .collect());
            }
            "reduce" | "inclusive_scan" | "exclusive_scan" => {
                let name = &self
                    .tables
                    .alu
                    .get(own.index("reduction_op") as usize)
                    .ok_or(Error::Invalid)?
                    .name;
                let fold = b.fold(name, bits)?;
                let kind = || match own.name {
                    "reduce" => Subgroup::Reduce(fold.clone(), cluster as usize),
                    scan => Subgroup::Scan {
                        fold: fold.clone(),
                        identity: identity(name, bits),
                        is_inclusive: scan == "inclusive_scan",
                    },
                };
                return Ok(values.iter().map(|&value| across(b, kind(), &[value])).collect());
            }
            "vote_any" | "vote_all" => {
                let fold = b.fold(if own.name == "vote_any" { "ior" } else { "iand" }, bits)?;
                across(b, Subgroup::Reduce(fold, size as usize), &[first])
            }
            "vote_ieq" | "vote_feq" => {
                let mut agrees = b.constant(mask(bits));
                for &value in &values {
                    let leader = across(b, Subgroup::ReadFirst, &[value]);
                    let is_same = b.scalar(
                        &own.name["vote_".len()..],
                        frame.bits(instr, 0)?,
                        bits,
                        &[value, leader],
                    )?;
                    agrees = b.scalar("iand", bits, bits, &[agrees, is_same])?;
                }
                let fold = b.fold("iand", bits)?;
                across(b, Subgroup::Reduce(fold, size as usize), &[agrees])
            }
            "first_invocation" => across(b, Subgroup::ReadFirst, &[id]),
            "last_invocation" => b
                .fold("umax", 32)
                .map(|fold| across(b, Subgroup::Reduce(fold, size as usize), &[id]))?,
            "elect" => {
                let leader = across(b, Subgroup::ReadFirst, &[id]);
                b.scalar("ieq", 32, bits, &[id, leader])?
            }
            "ballot" => {
                let bit =
                    b.compute(32, [first, id], |[holds, id]| u64::from(holds != 0) << (id & 31))?;
                let fold = b.fold("ior", 32)?;
                across(b, Subgroup::Reduce(fold, size as usize), &[bit])
            }
            "inverse_ballot" => b.compute(bits, [first, id], move |[ballot, id]| {
                truth(ballot >> (id & 31) & 1 != 0)
            })?,
            "ballot_bitfield_extract" => {
                b.compute(bits, [first, second], move |[ballot, id]| {
                    truth(ballot >> (id & 31) & 1 != 0)
                })?
            }
            "ballot_bit_count_reduce" => {
                b.compute(bits, [first], move |[ballot]| (ballot & all).count_ones().into())?
            }
            "ballot_bit_count_inclusive" => b.compute(bits, [first, id], |[ballot, id]| {
                (ballot & !(!1 << (id & 31))).count_ones().into()
            })?,
            "ballot_bit_count_exclusive" => b.compute(bits, [first, id], |[ballot, id]| {
                (ballot & !(!0 << (id & 31))).count_ones().into()
            })?,
            "ballot_find_lsb" | "ballot_find_msb" => {
                let own_bits = b.compute(32, [first], move |[ballot]| ballot & all)?;
                b.scalar(
                    if own.name.ends_with("lsb") { "find_lsb" } else { "ufind_msb" },
                    32,
                    bits,
                    &[own_bits],
                )?
            }
            _ => return own.unsupported(),
        };
        Ok(self.padded(result, components))
    }

    fn subgroup_size(&mut self) -> Result<u64> {
        self.builder.info.uses_subgroups = true;
        Ok(self.environment.subgroup_size.ok_or_else(|| {
            Error::Unsupported("subgroups of this device, whose size we do not know".into())
        })? as u64)
    }

    fn padded(&mut self, first: Slot, components: u8) -> Slots {
        let mut slots = single(first);
        slots.resize(components.into(), self.builder.constant(0));
        slots
    }
}

/// What an exclusive scan starts from.
fn identity(operation: &str, bits: u8) -> u64 {
    match operation {
        "imul" => 1,
        "iand" | "umin" => mask(bits),
        "imin" => mask(bits) >> 1,
        "imax" => mask(bits) ^ mask(bits) >> 1,
        "fmul" => encode(1.0, bits),
        "fmin" => encode(f64::INFINITY, bits),
        "fmax" => encode(f64::NEG_INFINITY, bits),
        _ => 0,
    }
}

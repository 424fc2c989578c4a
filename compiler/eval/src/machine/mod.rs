//! Runs a program: batches of invocations side by side, and the batches on all processors.

mod access;
mod analysis;
mod arena;
mod columns;
mod conflicts;
mod control;
mod images;
mod lanes;
mod races;
mod subgroups;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use nirscope_format::Resource;
use nirscope_nir::Site;
use rayon::prelude::*;

use crate::options::{Analysis, Schedule};
use crate::outcome::{Hazard, HazardKind, Observation, Outcome};
use crate::program::{Kind, Operation, Preset, Program, Terminator};
use crate::regions::Regions;
use crate::taint::{INPUT, UNDEFINED, UNINITIALIZED, UNSET};
use crate::{Environment, Error, EvalOptions, Result};
use arena::Arena;
use columns::Columns;
pub use conflicts::Conflicts;
use control::Control;
use lanes::Lanes;
use races::Races;

/// Enough to make the cost of choosing an operation small, and few enough to stay in the cache.
const BATCH: usize = 128;
/// What choosing an operation costs, in invocations.
const OVERHEAD: u64 = 24;
/// Of all slots and variables in one batch.
const MAX_STATE: u64 = 1 << 30;
/// The work of scheduling a block.
const BLOCK_OVERHEAD: u64 = 100;
/// The work of computing the bounds of one result.
const BOUNDS_COST: u64 = 30;
const MAX_OBSERVATIONS: usize = 2_000_000;

struct Machine<'a> {
    environment: &'a Environment,
    program: &'a Program,
    options: &'a EvalOptions,
    resources: &'a [Resource],
    /// The index of the batch's first invocation.
    first: u64,
    workgroup: usize,
    columns: Columns,
    shared: Arena,
    private: Arena,
    races: Races,
    regions: &'a Regions<'a>,
    control: Control,
    /// Some barrier is control dependent on a tainted branch.
    has_tainted_barrier: bool,
    barrier_count: u32,
    /// From an earlier run, if order dependence is tracked.
    conflicts: Option<&'a Conflicts>,
    /// Work that the static costs of blocks do not cover, and that is not yet in `work`.
    extra_work: u64,
    outcome: Outcome,
    /// By all threads.
    work: &'a AtomicU64,
}

pub fn run(
    environment: &Environment,
    program: Program,
    options: &EvalOptions,
    conflicts: Option<&Conflicts>,
) -> Result<Outcome> {
    let (info, workgroup) = (program.info, environment.workgroup_size());
    let unit = if info.cooperates || info.uses_subgroups { workgroup } else { 1 };
    let width = (BATCH / unit * unit).max(unit).min(environment.invocations().max(1) as usize);
    let slot_size = if options.tracks_bounds() { 49 } else { 9 };
    if (slot_size * program.slots as u64 + 2 * program.objects.private_size) * width as u64
        + 32 * program.objects.shared_size * width.div_ceil(workgroup) as u64
        > MAX_STATE
    {
        return Err(Error::Limit("its values and variables would take over 1 GiB"));
    }
    let batches = match options.watch.map(|watched| watched.index / width as u64) {
        Some(own) => (if info.communicates { 0 } else { own })..own + 1,
        None => 0..environment.invocations().div_ceil(width as u64),
    };
    // Each thread sees only its own stores. A workgroup that reads another's is in a race anyway.
    let is_serial = info.communicates
        || options.schedule != Schedule::Lockstep
        || options.analysis == Analysis::Conflicts
        || conflicts.is_some();
    let regions = Regions::new(&program.blocks);
    let threads = if is_serial { 1 } else { rayon::current_num_threads() as u64 };
    let (share, work) = ((batches.end - batches.start).div_ceil(threads).max(1), AtomicU64::new(0));
    let part = |start: u64| {
        Machine::new(environment, (&program, &regions), options, conflicts, width, &work)
            .run(start..batches.end.min(start + share))
    };
    let starts = Vec::from_iter(batches.clone().step_by(share as usize));
    let mut outcome = Outcome::default();
    for later in starts.into_par_iter().map(part).collect::<Result<Vec<_>>>()? {
        let Outcome { mut writes, hazards, writer, has_skipped_writes, unexplored_writes, .. } =
            outcome;
        writes.absorb(&environment.dispatch.resources, later.writes);
        outcome = Outcome {
            writes,
            hazards: [hazards, later.hazards].concat(),
            writer: later.writer.or(writer),
            has_skipped_writes: has_skipped_writes || later.has_skipped_writes,
            unexplored_writes: unexplored_writes | later.unexplored_writes,
            ..later
        };
    }
    drop(regions);
    (outcome.work, outcome.info, outcome.objects) = (work.into_inner(), info, program.objects);
    Ok(outcome)
}

impl<'a> Machine<'a> {
    fn new(
        environment: &'a Environment,
        (program, regions): (&'a Program, &'a Regions<'a>),
        options: &'a EvalOptions,
        conflicts: Option<&'a Conflicts>,
        width: usize,
        work: &'a AtomicU64,
    ) -> Self {
        let (workgroup, objects) = (environment.workgroup_size(), &program.objects);
        let shared = objects.shared_size as usize * width.div_ceil(workgroup);
        Self {
            environment,
            program,
            options,
            resources: &environment.dispatch.resources,
            first: 0,
            workgroup,
            columns: Columns::new(program.slots, width),
            shared: Arena::new(shared),
            private: Arena::new(objects.private_size as usize * width),
            races: Races::new(
                shared,
                program.info.has_small_accesses,
                workgroup,
                environment.subgroup_size.unwrap_or(1),
            ),
            regions,
            control: Control::new(options.analysis, conflicts.is_some(), width),
            has_tainted_barrier: false,
            barrier_count: 0,
            conflicts,
            extra_work: 0,
            outcome: Outcome {
                conflicts: Conflicts::new(program.info.has_small_accesses),
                ..Outcome::default()
            },
            work,
        }
    }

    fn run(mut self, batches: Range<u64>) -> Result<Outcome> {
        let (undefined_bits, width) = (self.options.undefined_bits, self.columns.width());
        for &(slot, preset) in &self.program.presets {
            match preset {
                Preset::Constant(value) => self.columns.fill(slot, value, 0),
                Preset::Input(value) => self.columns.fill(slot, value, self.get_input_taint()),
                Preset::Undefined(mask) => self.columns.fill(slot, undefined_bits & mask, UNSET),
                Preset::Register(_) | Preset::System(..) => {}
            }
        }
        let is_backwards = matches!(self.options.schedule, Schedule::Backward(_));
        for batch in batches
            .clone()
            .map(|batch| if is_backwards { batches.start + batches.end - 1 - batch } else { batch })
        {
            self.first = batch * width as u64;
            for &(slot, preset) in &self.program.presets {
                match preset {
                    Preset::Register(mask) => self.columns.fill(slot, undefined_bits & mask, UNSET),
                    Preset::System(value, axis, mask) => (0..width).for_each(|lane| {
                        self.columns.set(
                            slot,
                            lane,
                            (
                                self.environment.system_value(value, self.first + lane as u64)
                                    [usize::from(axis)]
                                    & mask,
                                0,
                            ),
                        )
                    }),
                    Preset::Constant(_) | Preset::Input(_) | Preset::Undefined(_) => {}
                }
            }
            self.shared.fill(if self.program.objects.shared_is_zeroed {
                (0, 0)
            } else {
                (undefined_bits, UNSET)
            });
            self.private.fill((undefined_bits, UNSET));
            self.control.reset();
            self.extra_work += (self.shared.len() + self.private.len()) as u64 / 16;
            self.batch((self.environment.invocations() - self.first).min(width as u64) as usize)?;
        }
        Ok(self.outcome)
    }

    fn batch(&mut self, count: usize) -> Result<()> {
        let (order, workgroup) = (self.options.schedule, self.workgroup);
        let mut turns = match order {
            Schedule::Lockstep => vec![Lanes::span(0..count)],
            // A turn never splits a subgroup, which starts afresh with each workgroup.
            Schedule::Forward(size) | Schedule::Backward(size) => {
                let unit = if self.program.info.uses_subgroups { workgroup } else { count };
                (0..count)
                    .step_by(unit)
                    .flat_map(|group| {
                        (0..unit).step_by(size).map(move |start| {
                            Lanes::span(group + start..group + unit.min(start + size))
                        })
                    })
                    .collect()
            }
        };
        if let Schedule::Backward(_) = order {
            turns.reverse();
        }
        let mut parked = BTreeMap::from([(0, Lanes::span(0..count))]);
        while !parked.is_empty() {
            let released = std::mem::take(&mut parked);
            self.barrier_count = self.barrier_count.wrapping_add(1);
            // What only brings invocations together orders no memory.
            if released.keys().any(|&block| {
                block == 0
                    || matches!(
                        self.program.blocks[block - 1].terminator,
                        Terminator::Barrier { orders_memory: true }
                    )
            }) {
                self.races.workgroup_barrier();
            }
            for &turn in &turns {
                self.advance(
                    released.iter().map(|(&block, &lanes)| (block, lanes & turn)),
                    &mut parked,
                )?;
            }
        }
        Ok(())
    }

    /// Until each of them has ended or is at a barrier.
    fn advance(
        &mut self,
        starts: impl Iterator<Item = (usize, Lanes)>,
        parked: &mut BTreeMap<usize, Lanes>,
    ) -> Result<()> {
        let join = |all: &mut BTreeMap<usize, Lanes>, block: usize, lanes: Lanes| {
            if !lanes.is_empty() {
                *all.entry(block).or_default() |= lanes;
            }
        };
        let (mut waiting, mut work) = (BTreeMap::new(), 0);
        starts.for_each(|(block, lanes)| join(&mut waiting, block, lanes));
        while let Some((position, lanes)) = waiting.pop_first() {
            let block = &self.program.blocks[position];
            if self.control.tracked != 0 && !self.control.lanes.is_empty() {
                work += self.leave_region(position, lanes);
            }
            if !block.operations.is_empty() {
                self.columns
                    .activate(lanes, matches!(self.options.schedule, Schedule::Backward(_)));
                block.operations.iter().try_for_each(|operation| self.operate(operation))?;
            }
            work += BLOCK_OVERHEAD
                + std::mem::take(&mut self.extra_work)
                + block.cost * (self.columns.range().len() as u64 + OVERHEAD);
            if work >> 20 != 0
                || waiting.is_empty()
                    && matches!(block.terminator, Terminator::Halt | Terminator::Barrier { .. })
            {
                let before = self.work.fetch_add(work, Ordering::Relaxed);
                if before + std::mem::take(&mut work) > self.options.work_limit {
                    return Err(Error::WorkLimitExceeded);
                }
                if self.options.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                    return Err(Error::TimedOut);
                }
            }
            match block.terminator {
                Terminator::Jump(target) => join(&mut waiting, target, lanes),
                Terminator::Branch { condition, targets, site } => {
                    let mut taken = self.columns.truths(condition, lanes);
                    if self.columns.may_be_tainted(condition) {
                        let uninitialized =
                            self.columns.find_tainted(condition, lanes, UNINITIALIZED);
                        if let Some(lane) = uninitialized.iter().next() {
                            self.hazard(HazardKind::UndefinedBranch, site, lane, |_, _| {});
                        }
                        let inverted = self.enter_region(position, condition, lanes);
                        let added = inverted.without(taken);
                        taken = taken.without(inverted);
                        taken |= added;
                    }
                    join(&mut waiting, targets[0], taken);
                    join(&mut waiting, targets[1], lanes.without(taken));
                }
                Terminator::Barrier { .. } => join(parked, position + 1, lanes),
                Terminator::Halt => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn operate(&mut self, operation: &'a Operation) -> Result<()> {
        let Operation { ins, outs, .. } = operation;
        match &operation.kind {
            Kind::Alu(alu) => {
                self.extra_work += BOUNDS_COST * self.columns.compute(alu, ins, outs[0])
            }
            Kind::Copy => self.columns.copy(outs[0], ins[0]),
            Kind::Resolve => self.each(|machine, lane| {
                let (key, taint) = machine.columns.get(ins[0], lane);
                machine.columns.set(
                    outs[0],
                    lane,
                    (
                        machine.program.objects.descriptors.get(&key).map_or(0, |own| own.address),
                        taint,
                    ),
                );
            }),
            Kind::Remaining => self.each(|machine, lane| {
                let (address, taint) = machine.columns.get(ins[0], lane);
                let rest = machine
                    .program
                    .objects
                    .find(address)
                    .map_or(0, |(object, offset)| object.size.saturating_sub(offset as u64));
                machine.columns.set(outs[0], lane, (rest, taint | machine.get_input_taint()));
            }),
            Kind::Load(access) => self.each(|machine, lane| machine.load(operation, access, lane)),
            Kind::Store(access) => {
                self.each(|machine, lane| machine.store(operation, access, lane))
            }
            Kind::Atomic(access, update) => {
                self.each(|machine, lane| machine.atomic(operation, access, update, lane))
            }
            Kind::Transfer(runs) => {
                self.each(|machine, lane| machine.transfer(operation, runs, lane));
            }
            Kind::Subgroup(kind) => self.subgroup(operation, kind),
            Kind::SubgroupBarrier => self.races.subgroup_barrier(),
            Kind::Image(kind) => {
                let mut result = Ok(());
                if self.options.tracks_bounds() {
                    self.extra_work +=
                        16 * operation.kind.cost() * self.columns.range().len() as u64;
                }
                self.each(|machine, lane| {
                    machine.image(operation, kind, lane).unwrap_or_else(|why| result = Err(why))
                });
                return result;
            }
            Kind::Observe => self.observe(operation),
        }
        Ok(())
    }

    #[inline(always)]
    fn each(&mut self, mut act: impl FnMut(&mut Self, usize)) {
        let lanes = self.columns.take_list();
        lanes.iter().for_each(|&lane| act(self, lane.into()));
        self.columns.restore_list(lanes);
    }

    fn get_input_taint(&self) -> u8 {
        if self.options.analysis == Analysis::InputDependence { INPUT } else { 0 }
    }

    fn observe(&mut self, operation: &Operation) {
        let lane = self.options.watch.and_then(|watched| watched.index.checked_sub(self.first));
        let Some(lane) =
            lane.map(|lane| lane as usize).filter(|&lane| self.columns.is_active(lane))
        else {
            return;
        };
        self.outcome.is_cut_short = self.outcome.observations.len() == MAX_OBSERVATIONS;
        if !self.outcome.is_cut_short {
            let components = operation
                .ins
                .iter()
                .map(|&slot| self.columns.get(slot, lane))
                .map(|(bits, taint)| (taint & UNDEFINED == 0).then_some(bits))
                .collect();
            self.outcome.observations.push(Observation { value: operation.site, components });
        }
    }

    #[cold]
    fn hazard(
        &mut self,
        kind: HazardKind,
        site: Site,
        lane: usize,
        detail: impl FnOnce(&Self, &mut Hazard),
    ) {
        if self.outcome.hazard(&[kind]).is_none() && self.control.taints[lane] & INPUT == 0 {
            let invocation = self.environment.invocation_at(self.first + lane as u64);
            let mut hazard = Hazard {
                kind,
                site,
                invocation,
                place: String::new(),
                object: None,
                is_write: false,
                is_in_resource: false,
                rival: None,
            };
            detail(self, &mut hazard);
            self.outcome.hazards.push(hazard);
        }
    }
}

//! Each slot's value in each invocation of a batch, and whether it is defined.

use std::ops::Range;

use smallvec::SmallVec;

use super::Lanes;
use crate::alu::{Alu, Handling};
use crate::bounds::Bounds;
use crate::program::Slot;
use crate::taint::{
    BOUNDED, Datum, Taint, UNBOUNDED, UNCERTAIN, UNSPECIFIED, add_selector, derive_taint,
    drop_bounds,
};

pub struct Columns {
    all: Vec<Column>,
    active: Lanes,
    /// From the first active invocation to the last.
    range: Range<usize>,
    /// All ones for each that is active.
    masks: Vec<u64>,
    /// The active ones in order, or none until somebody asks.
    list: Vec<u16>,
    is_backwards: bool,
    flags: Vec<u64>,
    taints: Vec<Taint>,
}

#[derive(Clone, Default)]
struct Column {
    bits: Vec<u64>,
    taints: Vec<Taint>,
    /// Unless this is set, no taint is. So what is defined costs nothing to track.
    may_be_tainted: bool,
    /// Meaningful where the taint has `BOUNDED`. Empty until some invocation's does.
    bounds: Vec<Bounds>,
}

impl Columns {
    pub fn new(slots: usize, width: usize) -> Self {
        let column = Column { bits: vec![0; width], taints: vec![0; width], ..Column::default() };
        Self {
            all: vec![column; slots],
            active: Lanes::default(),
            range: 0..0,
            masks: vec![0; width],
            list: Vec::new(),
            is_backwards: false,
            flags: vec![0; width],
            taints: vec![0; width],
        }
    }

    pub fn width(&self) -> usize {
        self.masks.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn is_active(&self, lane: usize) -> bool {
        self.active.contains(lane)
    }

    pub fn activate(&mut self, lanes: Lanes, is_backwards: bool) {
        if lanes != self.active {
            (self.active, self.range, self.is_backwards) = (lanes, lanes.bounds(), is_backwards);
            let words = self
                .masks
                .chunks_mut(64)
                .zip(lanes.0)
                .take(self.range.end.div_ceil(64))
                .skip(self.range.start / 64);
            for (masks, mut word) in words {
                for mask in masks {
                    (*mask, word) = ((word & 1).wrapping_neg(), word >> 1);
                }
            }
            self.list.clear();
        }
    }

    pub fn take_list(&mut self) -> Vec<u16> {
        if self.list.is_empty() {
            self.list.extend(self.active.iter().map(|lane| lane as u16));
            if self.is_backwards {
                self.list.reverse();
            }
        }
        std::mem::take(&mut self.list)
    }

    pub fn restore_list(&mut self, list: Vec<u16>) {
        self.list = list;
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot, lane: usize) -> (u64, Taint) {
        let column = &self.all[slot as usize];
        (column.bits[lane], column.taints[lane])
    }

    #[inline(always)]
    pub fn set(&mut self, slot: Slot, lane: usize, (bits, taint): (u64, Taint)) {
        self.store(slot, lane, Datum::unbounded(bits, taint));
    }

    #[inline(always)]
    pub fn load(&self, slot: Slot, lane: usize) -> Datum {
        let column = &self.all[slot as usize];
        let (bits, taint) = (column.bits[lane], column.taints[lane]);
        Datum { bits, taint, bounds: (taint & BOUNDED != 0).then(|| column.bounds[lane].clone()) }
    }

    #[inline(always)]
    pub fn store(&mut self, slot: Slot, lane: usize, value: Datum) {
        let column = &mut self.all[slot as usize];
        (column.bits[lane], column.taints[lane]) = (value.bits, value.taint);
        column.may_be_tainted |= value.taint != 0;
        if let Some(bounds) = value.bounds {
            column.set_bounds(lane, bounds);
        }
    }

    pub fn fill(&mut self, slot: Slot, bits: u64, taint: Taint) {
        let column = &mut self.all[slot as usize];
        column.bits.fill(bits);
        column.taints.fill(taint);
        column.may_be_tainted = taint != 0;
    }

    pub fn truths(&self, slot: Slot, among: Lanes) -> Lanes {
        let mut truths = Lanes::default();
        for ((word, values), _) in truths
            .0
            .iter_mut()
            .zip(self.all[slot as usize].bits.chunks(64))
            .zip(among.0)
            .filter(|&(_, among)| among != 0)
        {
            *word = values.iter().rev().fold(0, |word, &value| word << 1 | u64::from(value != 0));
        }
        truths & among
    }

    /// Those of `among` whose value in `slot` has one of the taints in `taints`.
    pub fn find_tainted(&self, slot: Slot, among: Lanes, taints: Taint) -> Lanes {
        let (column, mut found) = (&self.all[slot as usize], Lanes::default());
        if column.may_be_tainted {
            among
                .iter()
                .filter(|&lane| column.taints[lane] & taints != 0)
                .for_each(|lane| found.insert(lane));
        }
        found
    }

    pub fn may_be_tainted(&self, slot: Slot) -> bool {
        self.all[slot as usize].may_be_tainted
    }

    pub fn copy(&mut self, to: Slot, from: Slot) {
        let range = self.range();
        let Ok([to, from]) = self.all.get_disjoint_mut([to as usize, from as usize]) else {
            return;
        };
        let masks = &self.masks[range.clone()];
        for ((to, from), mask) in
            to.bits[range.clone()].iter_mut().zip(&from.bits[range.clone()]).zip(masks)
        {
            *to = from & mask | *to & !mask;
        }
        if to.may_be_tainted || from.may_be_tainted {
            to.blend_taints(range.clone(), &from.taints[range.clone()], masks);
            if !from.bounds.is_empty() {
                for lane in
                    range.filter(|&lane| self.masks[lane] != 0 && from.taints[lane] & BOUNDED != 0)
                {
                    to.set_bounds(lane, from.bounds[lane].clone());
                }
            }
        }
    }

    /// Returns how many results needed their bounds computed.
    pub fn compute(&mut self, alu: &Alu, ins: &[Slot], out: Slot) -> u64 {
        let (range, mut result) = (self.range(), std::mem::take(&mut self.all[out as usize]));
        let (mut operands, mut is_tainted) = ([&[][..]; 4], result.may_be_tainted);
        for (operand, &slot) in operands.iter_mut().zip(ins) {
            let column = &self.all[slot as usize];
            *operand = &column.bits[range.clone()];
            is_tainted |= column.may_be_tainted;
        }
        let masks = &self.masks[range.clone()];
        (alu.run)(&operands, masks, &mut result.bits[range.clone()]);

        let flags = &mut self.flags[range.clone()];
        let is_unspecified = alu.unspecified.as_ref().is_some_and(|unspecified| {
            flags.fill(0);
            unspecified(&operands, masks, flags);
            flags.iter().fold(0, |any, flag| any | flag) != 0
        });
        let (rounds, mut bounded_count) = (alu.tracks_bounds && alu.is_float, 0);
        if is_tainted || is_unspecified || rounds {
            let taints = &mut self.taints[range.clone()];
            let sources: SmallVec<&[Taint], 4> =
                ins.iter().map(|&slot| &self.all[slot as usize].taints[range.clone()]).collect();
            propagate(alu.handling, &operands, &sources, taints);
            for lane in (0..range.len()).filter(|&lane| is_unspecified && flags[lane] != 0) {
                taints[lane] |= UNSPECIFIED;
            }
            if alu.tracks_bounds {
                let columns: SmallVec<&Column, 4> =
                    ins.iter().map(|&slot| &self.all[slot as usize]).collect();
                let mut bounds = [const { Bounds::Any }; 4];
                for (taint, lane) in taints.iter_mut().zip(range.clone()) {
                    if self.masks[lane] == 0 || !rounds && *taint & UNCERTAIN == 0 {
                        continue;
                    }
                    for (bounds, column) in bounds.iter_mut().zip(&columns) {
                        *bounds = column.get_bounds(lane);
                    }
                    let value = alu.bound_result(&bounds[..ins.len()], result.bits[lane], *taint);
                    *taint = value.taint;
                    if let Some(bounds) = value.bounds {
                        result.set_bounds(lane, bounds);
                    }
                    bounded_count += 1;
                }
            }
            result.blend_taints(range, taints, masks);
        }
        self.all[out as usize] = result;
        bounded_count
    }
}

impl Column {
    #[inline(always)]
    fn get_bounds(&self, lane: usize) -> Bounds {
        match self.taints[lane] {
            taint if taint & BOUNDED != 0 => self.bounds[lane].clone(),
            taint if taint & UNBOUNDED != 0 => Bounds::Any,
            _ => Bounds::Exact(self.bits[lane]),
        }
    }

    #[inline(always)]
    fn set_bounds(&mut self, lane: usize, bounds: Bounds) {
        if self.bounds.is_empty() {
            self.bounds.resize(self.bits.len(), Bounds::Any);
        }
        self.bounds[lane] = bounds;
    }

    fn blend_taints(&mut self, range: Range<usize>, taints: &[Taint], masks: &[u64]) {
        for ((old, taint), &mask) in self.taints[range].iter_mut().zip(taints).zip(masks) {
            *old = taint & mask as u8 | *old & !mask as u8;
        }
        self.may_be_tainted = self.taints.iter().fold(0, |any, taint| any | taint) != 0;
    }
}

fn propagate(handling: Handling, operands: &[&[u64]], sources: &[&[Taint]], taints: &mut [Taint]) {
    taints.fill(0);
    for source in sources {
        taints.iter_mut().zip(*source).for_each(|(taint, source)| *taint |= source);
    }
    if taints.iter().fold(0, |any, taint| any | taint) == 0 {
        return;
    }
    for (lane, taint) in taints.iter_mut().enumerate() {
        *taint = match handling {
            Handling::Computes => derive_taint(*taint),
            Handling::Selects => {
                let chosen = sources[if operands[0][lane] != 0 { 1 } else { 2 }][lane];
                match sources[0][lane] {
                    condition if condition & UNCERTAIN == 0 => add_selector(chosen, condition),
                    condition => derive_taint(*taint) | drop_bounds(condition),
                }
            }
            Handling::Absorbs(value)
                if (0..2).any(|side| sources[side][lane] == 0 && operands[side][lane] == value) =>
            {
                0
            }
            Handling::Moves | Handling::Absorbs(_) => *taint,
        };
    }
}

//! The parts of DWARF that we need: types, a frame's variables, inlined functions and expressions.

mod expression;
mod inlined;
mod types;
mod variables;

pub use expression::{Location, Machine};
pub use inlined::inlined_passes;
pub use types::Types;
pub use variables::{SECOND_ARGUMENT, Variable, variables_at};

use std::sync::{Mutex, OnceLock, PoisonError};

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, UnitOffset};
use rustc_hash::FxHashMap;

use crate::image::{Dwarf, Slice};

type Entry = gimli::DebuggingInformationEntry<Slice>;

/// Bounds every walk along references, which damaged debug info could make circular.
const MAX_INDIRECTIONS: usize = 32;

/// One file's debug info. Its units are parsed when they are first needed, and kept.
pub struct Debug {
    dwarf: Dwarf,
    /// The file that dwz has moved what several share into.
    shared: Option<&'static Debug>,
    starts: OnceLock<Vec<DebugInfoOffset>>,
    ranges: OnceLock<Vec<(gimli::Range, DebugInfoOffset)>>,
    units: Mutex<FxHashMap<DebugInfoOffset, &'static gimli::Unit<Slice>>>,
}

#[derive(Clone, Copy)]
struct Unit {
    debug: &'static Debug,
    parsed: &'static gimli::Unit<Slice>,
}

/// An entry, with the unit that gives its attributes their meaning.
#[derive(Clone)]
struct Die {
    unit: Unit,
    entry: Entry,
}

impl Debug {
    pub fn new(dwarf: Dwarf, shared: Option<&'static Debug>) -> Self {
        Self {
            dwarf,
            shared,
            starts: OnceLock::new(),
            ranges: OnceLock::new(),
            units: Mutex::default(),
        }
    }

    fn starts(&self) -> &[DebugInfoOffset] {
        self.starts.get_or_init(|| {
            let mut units = self.dwarf.units();
            std::iter::from_fn(|| units.next().ok()??.debug_info_offset()).collect()
        })
    }

    /// The units' code, in order of address.
    fn ranges(&self) -> &[(gimli::Range, DebugInfoOffset)] {
        self.ranges.get_or_init(|| {
            let (mut all, mut headers) = (Vec::new(), self.dwarf.debug_aranges.headers());
            while let Ok(Some(header)) = headers.next() {
                let mut own = header.entries();
                while let Ok(Some(entry)) = own.next() {
                    all.push((entry.range(), header.debug_info_offset()));
                }
            }
            all.retain(|(range, _)| covers(*range, range.begin));
            // Of an inline function that several units hold, the linker keeps the first.
            all.sort_by_key(|(range, _)| range.begin);
            all.dedup_by_key(|(range, _)| range.begin);
            all
        })
    }

    fn unit(&'static self, start: DebugInfoOffset) -> Option<Unit> {
        let mut units = self.units.lock().unwrap_or_else(PoisonError::into_inner);
        if let std::collections::hash_map::Entry::Vacant(slot) = units.entry(start) {
            slot.insert(Box::leak(Box::new(
                self.dwarf.unit(self.dwarf.unit_header(start).ok()?).ok()?,
            )));
        }
        Some(Unit { debug: self, parsed: units[&start] })
    }

    /// The compilation unit that holds the code at an address.
    fn unit_at(&'static self, address: u64) -> Option<Unit> {
        let ranges = self.ranges();
        let before = &ranges[..ranges.partition_point(|(range, _)| range.begin <= address)];
        if let Some(&(_, start)) = before.last().filter(|(range, _)| covers(*range, address)) {
            return self.unit(start);
        }
        // clang writes no such index unless it is asked to.
        let mut units = self.starts().iter().filter_map(|&start| self.unit(start));
        units.find(|unit| {
            self.dwarf.unit_ranges(unit.parsed).and_then(|ranges| any_covers(ranges, address))
                == Ok(true)
        })
    }

    fn die(&'static self, offset: DebugInfoOffset) -> Option<Die> {
        let unit = self.unit(
            *self.starts()[..self.starts().partition_point(|&start| start <= offset)].last()?,
        )?;
        unit.die(offset.to_unit_offset(&unit.parsed.header)?)
    }
}

impl Unit {
    fn dwarf(self) -> &'static Dwarf {
        &self.debug.dwarf
    }

    fn die(self, offset: UnitOffset) -> Option<Die> {
        Some(Die { unit: self, entry: self.parsed.entry(offset).ok()? })
    }

    fn name(self, entry: &Entry) -> Option<&'static str> {
        str::from_utf8(
            self.dwarf()
                .attr_string(self.parsed, entry.attr_value(gimli::DW_AT_name)?)
                .ok()?
                .slice(),
        )
        .ok()
    }

    fn follow(self, entry: &Entry, attribute: DwAt) -> Option<Die> {
        match entry.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => self.die(offset),
            AttributeValue::DebugInfoRef(offset) => self.debug.die(offset),
            AttributeValue::DebugInfoRefSup(offset) => self.debug.shared?.die(offset),
            _ => None,
        }
    }

    /// The type of a member or a variable, under its typedefs and qualifiers.
    fn bare_type(self, entry: &Entry) -> Option<Die> {
        aliases(self.follow(entry, gimli::DW_AT_type)).last()
    }

    fn children(
        self,
        parent: Option<UnitOffset>,
        mut visit: impl FnMut(&Entry),
    ) -> gimli::Result<()> {
        let mut tree = self.parsed.entries_tree(parent)?;
        let mut children = tree.root()?.children();
        while let Some(child) = children.next()? {
            visit(child.entry());
        }
        Ok(())
    }

    /// What it declares, and what the units that it imports do.
    fn declarations(self, mut visit: impl FnMut(Unit, &Entry)) -> gimli::Result<()> {
        let (mut units, mut done) = (vec![self], 0);
        while let Some(&unit) = units.get(done) {
            unit.children(None, |entry| match entry.tag() {
                gimli::DW_TAG_imported_unit => {
                    let imported = unit.follow(entry, gimli::DW_AT_import).map(|root| root.unit);
                    units.extend(imported.filter(|new| {
                        units.iter().all(|old| !std::ptr::eq(old.parsed, new.parsed))
                    }));
                }
                _ => visit(unit, entry),
            })?;
            done += 1;
        }
        Ok(())
    }
}

impl Die {
    fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    fn name(&self) -> Option<&'static str> {
        self.unit.name(&self.entry)
    }

    fn follow(&self, attribute: DwAt) -> Option<Die> {
        self.unit.follow(&self.entry, attribute)
    }

    fn bare_type(&self) -> Option<Die> {
        self.unit.bare_type(&self.entry)
    }

    fn children(&self, visit: impl FnMut(&Entry)) -> Option<()> {
        self.unit.children(Some(self.entry.offset()), visit).ok()
    }

    /// For a pointer type, the name of what it points to.
    fn pointee(&self) -> Option<&'static str> {
        aliases(self.follow(gimli::DW_AT_type).filter(|_| self.tag() == gimli::DW_TAG_pointer_type))
            .find_map(|alias| alias.name())
    }
}

/// The linker leaves the ranges of code that it dropped starting at zero.
fn covers(range: gimli::Range, address: u64) -> bool {
    range.begin != 0 && (range.begin..range.end).contains(&address)
}

fn any_covers(mut ranges: gimli::RangeIter<Slice>, address: u64) -> gimli::Result<bool> {
    while let Some(range) = ranges.next()? {
        if covers(range, address) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn number(entry: &Entry, attribute: DwAt) -> Option<u64> {
    let value = entry.attr_value(attribute)?;
    value.udata_value().or_else(|| Some(value.sdata_value()? as u64))
}

/// A type, then each type that it is a typedef or a qualified form of.
fn aliases(ty: Option<Die>) -> impl Iterator<Item = Die> {
    let next = |ty: &Die| match ty.tag() {
        gimli::DW_TAG_typedef
        | gimli::DW_TAG_const_type
        | gimli::DW_TAG_volatile_type
        | gimli::DW_TAG_restrict_type => ty.follow(gimli::DW_AT_type),
        _ => None,
    };
    std::iter::successors(ty, next).take(MAX_INDIRECTIONS)
}

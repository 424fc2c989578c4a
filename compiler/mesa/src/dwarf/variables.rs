//! The variables that are in scope at an address, and what they hold.

use gimli::{AttributeValue, UnitOffset};

use super::types::byte_size;
use super::{Die, Entry, Location, MAX_INDIRECTIONS, Machine, Unit, any_covers, number};
use crate::x86_64::ARGUMENTS;
use crate::{Image, Memory};

/// What a frame passed in the call that it is in, which the callee may long have overwritten.
pub const SECOND_ARGUMENT: &str = "second argument";

/// An integer or a pointer. Variables that were optimised out are left out.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: &'static str,
    /// For a pointer, the name of the type that it points to.
    pub points_to: Option<&'static str>,
    pub value: u64,
}

/// One list for the function at `address` and for each function inlined there, innermost first.
pub fn variables_at(
    image: &Image,
    address: u64,
    machine: Machine<impl Memory>,
) -> Vec<Vec<Variable>> {
    let Some(unit) = image.debug().and_then(|debug| debug.unit_at(address)) else {
        return Vec::new();
    };
    let mut scopes = Scopes { unit, address, machine };

    let mut functions: Vec<Vec<Variable>> = Vec::new();
    let mut scope = scopes.inner(None);
    while let Some(entry) = scope {
        if entry.tag() == gimli::DW_TAG_subprogram {
            scopes.machine.frame_base =
                scopes.locate(&entry, gimli::DW_AT_frame_base).map(Location::number);
        }
        if entry.tag() != gimli::DW_TAG_lexical_block {
            functions.insert(0, Vec::new());
        }
        let mut own = Vec::new();
        unit.children(Some(entry.offset()), |child| {
            own.extend(scopes.variable(child).or_else(|| scopes.second_argument(child)))
        })
        .ok();
        if let Some(variables) = functions.first_mut() {
            variables.splice(..0, own);
        }
        scope = scopes.inner(Some(entry.offset()));
    }
    functions
}

struct Scopes<'a, M> {
    unit: Unit,
    address: u64,
    machine: Machine<'a, M>,
}

impl<M: Memory> Scopes<'_, M> {
    fn inner(&self, outer: Option<UnitOffset>) -> Option<Entry> {
        let mut found = None;
        let visit = |child: &Entry| {
            let is_scope = matches!(
                child.tag(),
                gimli::DW_TAG_subprogram
                    | gimli::DW_TAG_inlined_subroutine
                    | gimli::DW_TAG_lexical_block
            );
            let ranges = || self.unit.dwarf().die_ranges(self.unit.parsed, child);
            if is_scope && ranges().and_then(|ranges| any_covers(ranges, self.address)) == Ok(true)
            {
                found = Some(child.clone());
            }
        };
        self.unit.children(outer, visit).ok()?;
        found
    }

    fn variable(&self, entry: &Entry) -> Option<Variable> {
        if !matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter) {
            return None;
        }
        let origins = |own: &Die| own.follow(gimli::DW_AT_abstract_origin);
        let declaration =
            std::iter::successors(Some(Die { unit: self.unit, entry: entry.clone() }), origins)
                .take(MAX_INDIRECTIONS)
                .last()?;
        let ty = declaration.bare_type()?;
        let points_to = match ty.tag() {
            gimli::DW_TAG_pointer_type => Some(ty.pointee()?),
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => None,
            _ => return None,
        };
        let size = byte_size(&ty.entry).filter(|size| (1..=8).contains(size))?;
        let value = match self.locate(entry, gimli::DW_AT_location) {
            Some(Location::Address(address)) => self.machine.load(address, size)?,
            Some(Location::Value(value)) => value & !0 >> (64 - 8 * size),
            None => number(entry, gimli::DW_AT_const_value)?,
        };
        // Iteration macros keep their own state in variables named like `__next`.
        let name = declaration.name().filter(|name| !name.starts_with("__"))?;
        Some(Variable { name, points_to, value })
    }

    fn second_argument(&self, call: &Entry) -> Option<Variable> {
        let returns_to = call
            .attr_value(gimli::DW_AT_call_return_pc)
            .filter(|_| call.tag() == gimli::DW_TAG_call_site)?;
        if self.unit.dwarf().attr_address(self.unit.parsed, returns_to).ok()?
            != Some(self.address + 1)
        {
            return None;
        }
        let mut value = None;
        let visit = |parameter: &Entry| {
            let place =
                parameter.attr_value(gimli::DW_AT_location).and_then(|place| place.exprloc_value());
            let first = place
                .and_then(|place| place.operations(self.unit.parsed.encoding()).next().ok()?);
            if first == Some(gimli::Operation::Register { register: ARGUMENTS[1] }) {
                value = self.locate(parameter, gimli::DW_AT_call_value).map(Location::number);
            }
        };
        self.unit.children(Some(call.offset()), visit).ok()?;
        Some(Variable { name: SECOND_ARGUMENT, points_to: None, value: value? })
    }

    fn locate(&self, entry: &Entry, attribute: gimli::DwAt) -> Option<Location> {
        let expression = match entry.attr_value(attribute)? {
            AttributeValue::Exprloc(expression) => expression,
            list => {
                let mut locations =
                    self.unit.dwarf().attr_locations(self.unit.parsed, list).ok()??;
                std::iter::from_fn(|| locations.next().ok()?)
                    .find(|location| super::covers(location.range, self.address))?
                    .data
            }
        };
        self.machine.evaluate(expression, self.unit.parsed.encoding(), None)
    }
}

//! What came of running one snapshot.

use std::collections::BTreeMap;

use nirscope_nir::{Site, Value};
use smallvec::SmallVec;

use crate::machine::Conflicts;
use crate::objects::Objects;
use crate::program::ProgramInfo;
use crate::taint::{Datum, Taint};
use crate::{Invocation, Writes};

#[derive(Default)]
pub struct Outcome {
    pub writes: Writes,
    /// The first of each kind.
    pub hazards: Vec<Hazard>,
    /// About a nanosecond for each unit.
    pub work: u64,
    /// What the watched invocation did, in order.
    pub(crate) observations: Vec<Observation>,
    /// It did more than is recorded.
    pub(crate) is_cut_short: bool,
    /// The last to store to the trapped byte.
    pub(crate) writer: Option<(Invocation, Value)>,
    pub(crate) info: ProgramInfo,
    pub(crate) objects: Objects,
    pub(crate) conflicts: Conflicts,
    /// By resource and offset: the stores whose address depends on invocation order.
    pub(crate) appended: BTreeMap<(usize, usize), AppendedValue>,
    /// A side of an undecided branch writes memory.
    pub(crate) has_skipped_writes: bool,
    /// The taint of nested undecided branches that write resources. No run takes all their paths.
    pub(crate) unexplored_writes: Taint,
}

pub struct AppendedValue {
    pub length: usize,
    pub value: Datum,
    /// The instruction, and the component's offset in what it stores.
    pub store: (Value, u64),
}

#[derive(Clone, Debug)]
pub struct Hazard {
    pub kind: HazardKind,
    pub site: Site,
    pub invocation: Invocation,
    /// `tile[32]`, or `byte 128 of tile`.
    pub place: String,
    /// The variable or the binding, and how large it is.
    pub object: Option<(String, u64)>,
    pub is_write: bool,
    pub is_in_resource: bool,
    /// In a race: the earlier access, and whether that was a write. For a non-uniform index: an
    /// invocation with another index.
    pub rival: Option<(Invocation, Site, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HazardKind {
    ReadOutOfBounds,
    WriteOutOfBounds,
    Race,
    UndefinedBranch,
    UndefinedAddress,
    /// A subgroup operation's index must be dynamically uniform, and is not.
    NonUniformIndex,
}

/// One run of an instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub value: Value,
    /// `None` for one that is undefined. There are none if it has no result.
    pub components: Components,
}

pub type Components = SmallVec<Option<u64>, 1>;

impl Outcome {
    pub fn hazard(&self, kinds: &[HazardKind]) -> Option<&Hazard> {
        self.hazards.iter().find(|hazard| kinds.contains(&hazard.kind))
    }

    /// `tile + 16`, if some bits are an address of ours.
    pub(crate) fn pointee(&self, address: u64) -> Option<String> {
        let (object, offset) = self
            .objects
            .find(address)
            .filter(|(object, offset)| offset.unsigned_abs() <= 2 * object.size)?;
        Some(if offset == 0 { object.name.clone() } else { format!("{} + {offset}", object.name) })
    }
}

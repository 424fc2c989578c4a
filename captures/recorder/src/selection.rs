//! Which dispatches keep their data.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use nirscope_format::{Key, item_name};

use crate::locked;

pub const SELECTION_VARIABLE: &str = "NIRSCOPE_DISPATCHES";

/// How many dispatches of a kernel are kept by default.
const FIRST_FEW: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    /// The first few of each kernel that differ in their grids or arguments.
    First,
    /// All but those whose launch, arguments and data equal an earlier one's.
    Distinct,
    All,
    None,
    /// Counted from zero.
    Range(RangeInclusive<u64>),
    /// All those of a kernel, or of a compile.
    Name(String),
}

/// Where among the dispatches one may turn out to stand.
pub struct Places {
    /// When it is first submitted.
    pub first: RangeInclusive<u64>,
    pub may_repeat: bool,
}

/// Whether a dispatch's data is to be kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    No,
    /// If it is submitted often enough.
    Perhaps,
    Yes,
}

/// What a dispatch runs: a pipeline, or a kernel of a program.
pub struct Kernel {
    pub compile: Key,
    pub name: String,
    is_named: bool,
    seen: Mutex<Vec<u64>>,
    has_enough: AtomicBool,
}

static SELECTION: LazyLock<Selection> = LazyLock::new(|| {
    std::env::var(SELECTION_VARIABLE)
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(Selection::First)
});

pub fn keeps_data() -> bool {
    *SELECTION != Selection::None
}

/// Whether a dispatch is still wanted, now that its place is known.
pub fn is_wanted_at(ordinal: u64) -> bool {
    !crate::is_full()
        && !matches!(&*SELECTION, Selection::Range(range) if !range.contains(&ordinal))
}

/// Whether a dispatch that has been kept once is to be kept again.
pub fn keeps_repeats() -> bool {
    *SELECTION != Selection::First
}

pub(crate) fn skips_duplicates() -> bool {
    *SELECTION == Selection::Distinct
}

impl Kernel {
    /// The same for all pipelines that were compiled alike.
    pub fn get(compile: Key, name: String) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<(Key, String), Arc<Kernel>>> = Mutex::new(BTreeMap::new());
        let names = |wanted: &String| {
            *wanted == name
                || crate::compile_position(compile).map(item_name).as_ref() == Some(wanted)
        };
        let is_named = matches!(&*SELECTION, Selection::Name(wanted) if names(wanted));
        let new = || {
            Arc::new(Self {
                compile,
                name: name.clone(),
                is_named,
                seen: Mutex::default(),
                has_enough: false.into(),
            })
        };
        locked(&ALL).entry((compile, name.clone())).or_insert_with(new).clone()
    }

    /// `likeness` hashes the dispatch's grid and arguments.
    pub fn wish(&self, places: impl FnOnce() -> Places, likeness: impl FnOnce() -> u64) -> Wish {
        let is_wanted = match &*SELECTION {
            _ if crate::is_full() => false,
            Selection::All | Selection::Distinct => true,
            Selection::None => false,
            Selection::Name(_) => self.is_named,
            Selection::Range(range) => {
                let Places { first, may_repeat } = places();
                if may_repeat && first.end() < range.start() {
                    return Wish::Perhaps;
                }
                first.start() <= range.end() && range.start() <= first.end()
            }
            Selection::First => !self.has_enough.load(Ordering::Relaxed) && self.is_new(likeness()),
        };
        if is_wanted { Wish::Yes } else { Wish::No }
    }

    fn is_new(&self, likeness: u64) -> bool {
        let mut seen = locked(&self.seen);
        let is_new = !seen.contains(&likeness) && seen.len() < FIRST_FEW;
        seen.extend(is_new.then_some(likeness));
        self.has_enough.store(seen.len() == FIRST_FEW, Ordering::Relaxed);
        is_new
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim_prefix('d').parse::<u64>().ok();
        let is_name = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (text, number(first), if last.is_empty() { Some(u64::MAX) } else { number(last) }) {
            ("first", ..) => Ok(Self::First),
            ("distinct", ..) => Ok(Self::Distinct),
            ("all", ..) => Ok(Self::All),
            ("none", ..) => Ok(Self::None),
            (_, Some(first @ 1..), Some(last)) if first <= last => {
                Ok(Self::Range(first - 1..=last - 1))
            }
            (_, None, _) if is_name => Ok(Self::Name(text.into())),
            _ => Err("give first, distinct, all, none, a range such as d5-d9, a compile such as \
                      c2, or a kernel's name"
                .into()),
        }
    }
}

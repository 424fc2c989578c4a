//! A SPIR-V module and its source, with the failing instruction marked.

use nirscope_spirv::Module;
use nirscope_spirv_tools::{Listed, Listing};
use serde::Serialize;

use crate::inspection::label;
use crate::{Entry, Target, Text, Tone, highlight};

pub struct Spirv {
    pub listing: Listing,
    /// The position of the instruction at fault.
    pub marked: Option<usize>,
    /// Each instruction's result.
    ids: Vec<Option<u32>>,
}

#[derive(Serialize)]
pub struct Source {
    pub lines: Vec<String>,
    /// The line at fault, counted from one.
    pub marked: Option<usize>,
}

impl Spirv {
    /// `assembly` is the module as its author wrote it, and `offset` that of the instruction at
    /// fault.
    pub fn new(words: &[u32], assembly: Option<&str>, offset: Option<usize>) -> Self {
        let module = Module::new(words);
        let mut listing = Listing::new(&module);
        assembly.map(|text| listing.adopt_source(text.lines()));
        let ids = module.instructions.iter().map(|instruction| instruction.result()).collect();
        Self { marked: offset.and_then(|offset| listing.position(offset)), listing, ids }
    }

    pub fn row_count(&self) -> usize {
        self.listing.instructions.len()
    }

    pub fn id(&self, position: usize) -> Option<u32> {
        self.ids[position]
    }

    /// By its name in the listing, or its number; the `%` is optional.
    pub fn find(&self, id: &str) -> Option<usize> {
        let bare = id.trim_start_matches('%');
        let numbered =
            || self.ids.iter().position(|own| own.is_some() && *own == bare.parse().ok());
        self.listing
            .definition(&format!("%{bare}"))
            .and_then(|listed| self.listing.position(listed.offset))
            .or_else(numbered)
    }

    pub fn line(&self, position: usize) -> Text {
        let listed = &self.listing.instructions[position];
        numbered(listed.offset, highlight::spirv(&listed.text), self.marked == Some(position))
    }

    /// An instruction, its type, and where its operands come from.
    pub fn inspect(&self, position: usize) -> Vec<Entry> {
        let own = &self.listing.instructions[position];
        let id = self.ids[position].map(|id| format!("id {id}, ")).unwrap_or_default();
        let mut entries = vec![
            highlight::spirv(&own.text)
                .then(Tone::Dim, format!("  ({id}byte {})", own.offset))
                .into(),
        ];
        let ty = own.result_type().map(|(_, name)| ("type", name));
        for (role, name) in ty.into_iter().chain(own.operands().map(|(_, name)| ("from", name))) {
            let Some(listed) = self.listing.definition(name) else {
                entries.push(
                    label(role).then(Tone::Fault, format!("{name}, which nothing defines")).into(),
                );
                continue;
            };
            let ty =
                listed.result_type().map_or(Some(listed), |(_, ty)| self.listing.definition(ty));
            let shape = ty
                .and_then(|ty| self.shape(ty))
                .map(|shape| format!("  ({shape})"))
                .unwrap_or_default();
            let text = label(role).join(&highlight::spirv(&listed.text)).then(Tone::Type, shape);
            entries.push(Entry {
                text,
                target: self.listing.position(listed.offset).map(Target::Spirv),
            });
        }
        entries
    }

    /// `4 x 16 bits`, as NIR would have it.
    fn shape(&self, ty: &Listed) -> Option<String> {
        let word = |listed: &Listed, position| {
            listed.tokens().nth(position).map(|(_, word)| word.to_owned())
        };
        let (scalar, count) = match ty.opcode() {
            "OpTypeVector" => (self.listing.definition(&word(ty, 1)?)?, word(ty, 2)?),
            _ => (ty, "1".into()),
        };
        match scalar.opcode() {
            "OpTypeBool" => Some(format!("{count} x 1 bit")),
            "OpTypeInt" | "OpTypeFloat" => Some(format!("{count} x {} bits", word(scalar, 1)?)),
            _ => None,
        }
    }
}

impl Source {
    pub(crate) fn new(text: &str, marked: Option<usize>) -> Self {
        let lines = Vec::from_iter(text.lines().map(|line| line.replace('\t', "    ")));
        Self { marked: marked.filter(|line| (1..=lines.len()).contains(line)), lines }
    }

    pub fn line(&self, position: usize) -> Text {
        numbered(
            position + 1,
            highlight::source(&self.lines[position]),
            self.marked == Some(position + 1),
        )
    }
}

fn numbered(number: usize, text: Text, is_marked: bool) -> Text {
    if is_marked {
        Text::new(Tone::Fault, format!("✗{number:5}  ")).join(&text.painted(Tone::Fault))
    } else {
        Text::new(Tone::Dim, format!("{number:6}  ")).join(&text)
    }
}

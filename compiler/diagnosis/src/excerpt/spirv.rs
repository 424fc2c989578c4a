//! A SPIR-V instruction, with where its operands came from.

use nirscope_spirv_tools::{Listed, Listing};

use crate::{Excerpt, ExcerptLine};

const MAX_OPERANDS: usize = 5;

pub struct Shown<'a> {
    listing: &'a Listing,
    pub listed: &'a Listed,
    pub line: ExcerptLine,
}

impl<'a> Shown<'a> {
    pub fn new(listing: &'a Listing, offset: usize) -> Option<Self> {
        let listed = &listing.instructions[listing.position(offset)?];
        Some(Self { listing, listed, line: ExcerptLine::new(&listed.text) })
    }

    pub fn alone(self) -> Excerpt {
        Excerpt { title: None, lines: vec![self.line] }
    }

    /// Preceded by the definitions of the values that it uses, and of the one that a lone operand
    /// was itself taken from.
    pub fn with_operands(self) -> Excerpt {
        let mut definitions = self.values_used(self.listed);
        if let [only] = definitions[..] {
            definitions.extend(
                self.values_used(only).first().filter(|_| only.opcode() == "OpCompositeExtract"),
            );
        }
        definitions.sort_by_key(|listed| listed.offset);
        definitions.dedup_by_key(|listed| listed.offset);
        let lines = definitions.into_iter().map(|listed| ExcerptLine::new(&listed.text));
        Excerpt { title: None, lines: lines.chain([self.line]).collect() }
    }

    /// Constants are left out, since their names say all there is to say.
    fn values_used(&self, user: &Listed) -> Vec<&'a Listed> {
        let definitions = user.operands().filter_map(|(_, id)| self.listing.definition(id));
        let informative = |listed: &&Listed| {
            listed.result_type().is_some()
                && listed.opcode() != "OpConstant"
                && listed.offset != user.offset
        };
        definitions.filter(informative).take(MAX_OPERANDS).collect()
    }
}

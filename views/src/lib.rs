//! Opens anything that nirscope reads as a [`Document`], and holds the views on one.
//!
//! The TUI, `show`, the debuggers and Python all show these same models. Each model can be
//! serialised, and gives its own lines. Snapshots stay in the file until they are asked for.

#![forbid(unsafe_code)]

mod code;
mod compilation;
mod diff;
mod document;
mod graph;
mod hearsay;
mod highlight;
mod history;
mod image;
mod inspection;
mod open;
mod passes;
mod spirv;
mod values;

pub use code::{Code, CodeLine, Instruction, ValueSpan};
pub use compilation::{Compilation, FailingRun, Landing};
pub use diff::{Diff, DiffRow, Layout, Side};
pub use document::{Document, Item, Status};
pub use graph::Graph;
pub use hearsay::{Hearing, of_stopped_process, signatures};
pub use history::{Event, Happening, History};
pub use image::{Image, parse_binding};
pub use inspection::{Inspection, Operand, Usage};
pub use nirscope_diagnosis::{Text, Tone, render};
pub use open::{Opened, open, open_compiles};
pub use passes::{Pass, PassRow};
pub use spirv::{Source, Spirv};
pub use values::{Listing, Values, Watch, parse_invocation};

use nirscope_nir::Site;

/// A line of a view, and where it leads.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub text: Text,
    pub target: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// In the snapshot at hand, with one of its operands.
    Site(Site, Option<usize>),
    /// In the snapshot after a step.
    Step(usize, Site),
    /// A position in the SPIR-V listing.
    Spirv(usize),
}

impl From<Text> for Entry {
    fn from(text: Text) -> Self {
        Self { text, target: None }
    }
}

impl Entry {
    fn to(target: Target, text: Text) -> Self {
        Self { text, target: Some(target) }
    }
}

//! A value with its definition and uses, and an instruction with what it asks of its operands.

use nirscope_diagnosis::counted;
use nirscope_nir::print::mode_names;
use nirscope_nir::{AluType, Op, Shape, Site, Use, Value, Verifier};
use serde::Serialize;

use crate::{Code, Entry, Target, Text, Tone};

#[derive(Serialize)]
pub struct Inspection {
    pub value: String,
    /// `4 x 32 bits`, with what is known of their meaning.
    #[serde(rename = "type")]
    pub ty: String,
    /// The function and the block.
    pub place: String,
    pub definition: Text,
    pub use_count: usize,
    pub uses: Vec<Usage>,
    #[serde(skip)]
    site: Site,
}

#[derive(Serialize)]
pub struct Usage {
    pub instruction: Text,
    pub place: String,
    pub operand: usize,
    #[serde(skip)]
    site: Site,
}

#[derive(Serialize)]
pub struct Operand {
    pub value: String,
    pub expected: String,
    pub actual: String,
    /// What is wrong with it, if anything is.
    pub mismatch: Option<String>,
    #[serde(skip)]
    site: Site,
}

impl Code {
    /// Lists at most `limit` uses.
    pub fn inspect(&self, value: Value, limit: usize) -> Inspection {
        let uses = self.shader.uses(value);
        let usage = |&Use { site, operand }: &Use| Usage {
            instruction: self.text(site),
            place: self.block_name(site),
            operand,
            site,
        };
        let (site, function) = (value.into(), &self.shader[value.0].name);
        Inspection {
            value: self.shader.value_name(value),
            ty: self.type_of(value),
            place: format!("{function}, {}", self.block_name(site)),
            definition: self.text(site),
            use_count: uses.len(),
            uses: uses.iter().take(limit).map(usage).collect(),
            site,
        }
    }

    /// Those of an instruction or an `if`.
    pub fn operands(&self, site: Site) -> Vec<Operand> {
        let findings = site.value().map(|(function, instr)| {
            Verifier::new(&self.tables).verify_instr(&self.shader, function, instr)
        });
        let line = self.printer().line(site);
        let operand = |(operand, value): (usize, Value)| {
            let written = line.operands.get(operand).and_then(|span| line.text.get(span.clone()));
            let swizzle = written.and_then(|written| written.rfind('.').map(|dot| &written[dot..]));
            let swizzle = swizzle
                .filter(|swizzle| swizzle[1..].bytes().all(|letter| letter.is_ascii_lowercase()));
            let marked = self.points.iter().find(|point| {
                point.primary && point.site() == site && point.operand == Some(operand)
            });
            let found = findings.iter().flatten().find(|finding| finding.operand == Some(operand));
            let found = found
                .map(|finding| format!("expected {}, found {}", finding.expected, finding.actual));
            Operand {
                value: self.shader.value_name(value) + swizzle.unwrap_or_default(),
                expected: self.shader.expected(&self.tables, Use { site, operand }),
                actual: self.shape_of(value, swizzle.map(|swizzle| swizzle.len() as u8 - 1)),
                mismatch: marked.map(|point| point.label.clone()).or(found),
                site: value.into(),
            }
        };
        self.shader.operands(site).into_iter().enumerate().map(operand).collect()
    }

    /// What is wrong with an instruction, other than with one of its operands.
    pub fn faults(&self, site: Site) -> impl Iterator<Item = Entry> {
        let own = self
            .points
            .iter()
            .filter(move |point| point.primary && point.site() == site && point.operand.is_none());
        own.map(|point| Text::new(Tone::Fault, format!("✗ {}", point.label)).into())
    }

    /// `channels` is how many of them a swizzle reads.
    fn shape_of(&self, (function, instr): Value, channels: Option<u8>) -> String {
        self.shader.body(function).shape(instr).map_or_else(
            || "unknown".into(),
            |shape| Shape { components: channels.unwrap_or(shape.components), ..shape }.to_string(),
        )
    }

    fn type_of(&self, value: Value) -> String {
        let meaning = match &self.shader.instr(value).op {
            Op::Alu { opcode, .. } => {
                // Moves are declared on integers, and carry anything.
                let moves =
                    |name: &str| name == "mov" || name == "bcsel" || name.starts_with("vec");
                let info =
                    self.tables.alu.get(usize::from(*opcode)).filter(|info| !moves(&info.name));
                info.map(|info| AluType { bits: 0, ..info.output_type }.to_string())
            }
            Op::Tex(tex) => Some(AluType { bits: 0, ..tex.dest_type }.to_string()),
            Op::Deref(deref) => Some(format!(
                "points to {} {}",
                mode_names(&self.tables, deref.modes),
                self.shader.type_name(deref.ty)
            )),
            _ => None,
        };
        Vec::from_iter([self.shape_of(value, None)].into_iter().chain(meaning)).join(", ")
    }

    fn block_name(&self, site: Site) -> String {
        let named = || {
            let body = self.shader.body(site.function()?);
            Some(body.block_name(body.block_at(site)?))
        };
        named().unwrap_or_else(|| "in no block".into())
    }
}

impl Inspection {
    /// Its type and definition.
    pub fn heading(&self) -> Vec<Entry> {
        let ty =
            Text::new(Tone::Value, &self.value).then(Tone::Plain, ": ").then(Tone::Type, &self.ty);
        let ty =
            ty.then(Tone::Dim, format!("  ({}; {})", self.place, counted(self.use_count, "use")));
        vec![
            ty.into(),
            Entry::to(Target::Site(self.site, None), label("def").join(&self.definition)),
        ]
    }

    pub fn usages(&self) -> Vec<Entry> {
        let entry = |usage: &Usage| {
            let text = label("use")
                .join(&usage.instruction)
                .then(Tone::Dim, format!("  ({})", usage.place));
            Entry::to(Target::Site(usage.site, Some(usage.operand)), text)
        };
        let unlisted = self.use_count - self.uses.len();
        let rest = (unlisted > 0)
            .then(|| label("").then(Tone::Dim, format!("and {unlisted} more")).into());
        self.uses.iter().map(entry).chain(rest).collect()
    }
}

impl Operand {
    pub fn entries(operands: &[Operand]) -> Vec<Entry> {
        let width = |field: fn(&Operand) -> &String| {
            operands.iter().map(|operand| field(operand).len()).max().unwrap_or(0)
        };
        let (names, types) = (width(|operand| &operand.value), width(|operand| &operand.actual));
        let entries = |(position, operand): (usize, &Operand)| {
            let tone = if operand.mismatch.is_some() { Tone::Fault } else { Tone::Type };
            let text = label(&format!("src{position}"))
                .then(Tone::Value, format!("{:names$}", operand.value));
            let text =
                text.then(Tone::Dim, " is ").then(tone, format!("{:types$}", operand.actual));
            let text = text.then(Tone::Dim, "  expected ").then(Tone::Type, &operand.expected);
            let fault = operand
                .mismatch
                .iter()
                .map(|why| label("").then(Tone::Fault, format!("✗ {why}")).into());
            Vec::from_iter(
                [Entry::to(Target::Site(operand.site, None), text)].into_iter().chain(fault),
            )
        };
        operands.iter().enumerate().flat_map(entries).collect()
    }
}

pub(crate) fn label(text: &str) -> Text {
    Text::new(Tone::Dim, format!("{text:4} "))
}

//! One snapshot, as lines with values and marks on them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use nirscope_diagnosis::Point;
use nirscope_nir::compare::{Matching, Succession};
use nirscope_nir::print::{Part, Printer, Row, op_name};
use nirscope_nir::{FunctionId, Op, Shader, Site, Tables, Value, Verifier};
use serde::Serialize;

use crate::{Text, Tone, Values, highlight};

/// Deeper nesting than this is not shown, so that the code stays in sight.
const MAX_INDENT: usize = 32;

pub struct Code {
    pub shader: Shader,
    pub tables: Arc<Tables>,
    pub rows: Vec<Row>,
    pub points: Vec<Point>,
    /// If they were asked for: its values, or why there are none.
    pub values: Option<Result<Values, String>>,
}

#[derive(Default)]
pub struct CodeLine {
    pub text: Text,
    /// Its result, and then its operands.
    pub values: Vec<ValueSpan>,
    /// The rows that go under it.
    pub marks: Vec<Text>,
}

pub struct ValueSpan {
    pub span: Range<usize>,
    pub value: Value,
    /// `None` for the result.
    pub operand: Option<usize>,
}

#[derive(Serialize)]
pub struct Instruction {
    pub function: String,
    /// `None` if it is in no block.
    pub block: Option<String>,
    pub text: String,
    pub opcode: String,
    pub value: Option<String>,
    pub components: Option<u8>,
    pub bits: Option<u8>,
    pub operands: Vec<String>,
    /// What is marked on it as a fault.
    pub faults: Vec<String>,
}

impl Code {
    pub fn new(shader: Shader, tables: Arc<Tables>) -> Self {
        let rows = Printer { shader: &shader, tables: &tables }.rows();
        Self { shader, tables, rows, points: Vec::new(), values: None }
    }

    pub fn printer(&self) -> Printer<'_> {
        Printer { shader: &self.shader, tables: &self.tables }
    }

    /// Points that are on none of its rows are left out.
    pub fn mark(&mut self, mut points: Vec<Point>) {
        points.retain(|point| self.row_of(point.site()).is_some());
        self.points = points;
    }

    /// Marks what our verifier finds.
    pub fn verify(&mut self) {
        let findings = Verifier::new(&self.tables).verify(&self.shader);
        self.mark(nirscope_diagnosis::points(self.printer(), &findings));
    }

    pub fn row_of(&self, site: Site) -> Option<usize> {
        self.rows.iter().position(|row| row.site() == Some(site))
    }

    /// The rows of a function, a block, an `if` with its branches, or one line.
    pub fn rows_of(&self, site: Site) -> Range<usize> {
        let Some(start) = self.row_of(site) else { return 0..0 };
        let (depth, later) = (self.rows[start].depth, &self.rows[start + 1..]);
        let count = match site {
            Site::Shader => Some(later.len()),
            Site::Function(_) => later
                .iter()
                .position(|row| matches!(row.part, Part::Declaration(_)))
                .or(Some(later.len())),
            Site::Block(..) => later.iter().position(|row| row.value().is_none()),
            Site::If(..) => later
                .iter()
                .position(|row| row.part == Part::Close && row.depth == depth)
                .map(|end| end + 1),
            Site::Variable(_) | Site::Instr(..) => None,
        };
        start..start + 1 + count.unwrap_or(0)
    }

    /// `indent` is the width of one level of nesting.
    pub fn line(&self, row: Row, indent: usize) -> CodeLine {
        let mut printed = self.printer().row(row);
        let beside = row.value().and_then(|value| self.beside(value));
        // The value takes the place of an intrinsic's indices, which would push it out of sight.
        if let Some(last) = printed.operands.last().filter(|_| beside.is_some()) {
            let indices = [") (", "  ("]
                .iter()
                .filter_map(|start| printed.text[last.end..].find(start))
                .min();
            if let Some(start) = indices {
                printed.text.truncate(last.end + start + 1);
            }
        }
        let margin = indent * printed.depth.min(MAX_INDENT);
        let shifted = |span: &Range<usize>| span.start + margin..span.end + margin;
        let mut text = Text::plain(" ".repeat(margin)).join(&highlight::nir(&printed));
        let operands = match row.part {
            Part::If(function, condition, _) => vec![(function, condition)],
            _ => row.value().map_or_default(|value| self.shader.operands(value.into())),
        };
        let result = row.value().zip(printed.def.as_ref()).map(|(value, def)| {
            let name = printed.text[def.clone()]
                .rfind(' ')
                .map_or(def.start, |space| def.start + space + 1);
            ValueSpan { span: shifted(&(name..def.end)), value, operand: None }
        });
        let operands = operands.into_iter().zip(&printed.operands).enumerate();
        let operands = operands.map(|(operand, (value, span))| ValueSpan {
            span: shifted(span),
            value,
            operand: Some(operand),
        });
        let mut marks = Vec::new();
        for point in self.points.iter().filter(|point| Some(point.site()) == printed.site) {
            let span = point
                .operand
                .and_then(|operand| printed.operands.get(operand))
                .or(printed.def.as_ref());
            let span = shifted(span.unwrap_or(&(0..printed.text.len())));
            let mark = text.underline(span.clone(), &point.label, point.primary);
            marks.extend((!marks.contains(&mark)).then_some(mark));
            if point.primary {
                text.paint(span, Tone::Fault);
            }
        }
        CodeLine {
            text: text.join(&beside.unwrap_or_default()),
            values: result.into_iter().chain(operands).collect(),
            marks,
        }
    }

    pub fn lines(&self, rows: Range<usize>) -> impl Iterator<Item = Text> {
        let margin = self.rows[rows.clone()].iter().map(|row| row.depth).min().unwrap_or(0);
        self.rows[rows].iter().flat_map(move |row| {
            let CodeLine { text, marks, .. } =
                self.line(Row { depth: row.depth - margin, ..*row }, 4);
            [text].into_iter().chain(marks)
        })
    }

    /// The line that stands for a site, with no indent.
    pub fn text(&self, site: Site) -> Text {
        highlight::nir(&self.printer().line(site))
    }

    pub fn instruction(&self, value: Value) -> Instruction {
        let (body, own) = (self.shader.body(value.0), self.shader.instr(value));
        let faults =
            self.points.iter().filter(|point| point.primary && point.site() == value.into());
        Instruction {
            function: self.shader[value.0].name.clone(),
            block: body.block_of(value.1).map(|block| body.block_name(block)),
            text: self.printer().instr(value.0, value.1).text,
            opcode: op_name(&self.tables, &own.op).into(),
            value: own.def.map(|_| body.value_name(value.1)),
            components: body.shape(value.1).map(|shape| shape.components),
            bits: body.shape(value.1).map(|shape| shape.bits),
            operands: body.srcs(own).iter().map(|src| body.value_name(src.value)).collect(),
            faults: faults.map(|point| point.label.clone()).collect(),
        }
    }

    pub fn function(&self, name: &str) -> Result<FunctionId> {
        match self.shader.bodies().find(|&(id, _)| self.shader[id].name == name) {
            Some((id, _)) => Ok(id),
            None => bail!("the shader has no function {name} with a body"),
        }
    }

    /// `%5`. Each function numbers its own, so one of several is taken only from `likely`.
    pub fn value(
        &self,
        name: &str,
        function: Option<&str>,
        likely: Option<FunctionId>,
    ) -> Result<Value> {
        let function = function.map(|name| self.function(name)).transpose()?;
        let mut values = self.shader.values_named(name);
        values.retain(|value| function.is_none_or(|function| function == value.0));
        let likely = likely.or_else(|| self.points.first()?.site().function());
        match (values.iter().find(|value| Some(value.0) == likely), values.as_slice()) {
            (Some(&value), _) | (None, &[value]) => Ok(value),
            (None, []) => bail!("the shader has no value {name}"),
            (None, several) => {
                let names = Vec::from_iter(
                    several.iter().take(8).map(|value| self.shader[value.0].name.as_str()),
                );
                bail!("several functions have a {name}; name one of them too: {}", names.join(", "))
            }
        }
    }

    /// The same instruction in another snapshot of the same shader.
    pub fn kept(&self, value: Value, other: &Code) -> Option<Value> {
        let own = self.shader.instr(value);
        let has_identity = self.shader.body(value.0).written.is_none() && own.op != Op::Missing;
        other.shader.find(own.identity).filter(|_| has_identity)
    }

    /// Where a value of this snapshot is in another: itself, its heir or forebear, or else what
    /// stood nearest to it.
    pub fn carry(
        &self,
        value: Value,
        other: &Code,
        is_later: bool,
        same_shader: bool,
    ) -> Option<Value> {
        if let Some(kept) = self.kept(value, other).filter(|_| same_shader) {
            return Some(kept);
        }
        let (old, new) = if is_later { (self, other) } else { (other, self) };
        let matching = matching(&old.shader, &new.shader, same_shader);
        let across = |value| if is_later { matching.later(value) } else { matching.earlier(value) };
        let kin = || {
            let succession = Succession::new(&matching);
            if is_later { succession.successor(value) } else { succession.predecessor(value) }
        };
        let (before, after): (Vec<Value>, Vec<Value>) =
            self.shader.values().partition(|&each| each < value);
        let neighbour = || after.into_iter().chain(before.into_iter().rev()).find_map(across);
        across(value).or_else(|| kin().map(|kin| kin.value)).or_else(neighbour)
    }
}

pub(crate) fn matching<'a>(old: &'a Shader, new: &'a Shader, same_shader: bool) -> Matching<'a> {
    if same_shader { Matching::by_identity(old, new) } else { Matching::by_structure(old, new) }
}

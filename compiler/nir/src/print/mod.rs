//! Prints the model in Mesa's syntax, a line at a time, keeping track of where each value stands.

mod indices;
mod instr;
mod names;
mod rows;

use std::fmt::Write;
use std::ops::Range;

pub(crate) use indices::{access_spelling, dim_spelling, index_label, semantics_spelling};
pub(crate) use names::mode_spelling;
pub use names::{channel_name, mode_names, op_name, variable_name};
pub use rows::{Part, Row};

use crate::{BlockId, Body, FunctionId, InstrId, Shader, Site, Tables, VarId};

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// What the line declares or opens, if anything.
    pub site: Option<Site>,
    /// Nesting; `text` itself is not indented.
    pub depth: usize,
    pub text: String,
    /// The result's shape and name.
    pub def: Option<Range<usize>>,
    /// Where each operand stands, in the model's order.
    pub operands: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
pub struct Printer<'a> {
    pub shader: &'a Shader,
    pub tables: &'a Tables,
}

impl Line {
    fn new(site: Option<Site>, text: impl Into<String>) -> Self {
        Self { site, depth: 0, text: text.into(), def: None, operands: Vec::new() }
    }
}

impl Printer<'_> {
    pub fn text(self) -> String {
        self.lines().iter().fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "{:1$}{2}", "", 4 * line.depth, line.text);
            text
        })
    }

    pub fn lines(self) -> Vec<Line> {
        self.rows().into_iter().map(|row| self.row(row)).collect()
    }

    pub fn function(self, id: FunctionId) -> Vec<Line> {
        let mut rows = Vec::new();
        self.add_function(&mut rows, id);
        rows.into_iter().map(|row| self.row(row)).collect()
    }

    pub fn row(self, row: Row) -> Line {
        let shader = self.shader;
        let plain = |text: &str| Line::new(row.site(), text);
        let [x, y, z] = shader.workgroup_size;
        let line = match row.part {
            Part::Stage => plain(&format!("shader: {}", shader.stage)),
            Part::Name => plain(&format!("name: {}", shader.name.as_deref().unwrap_or_default())),
            Part::WorkgroupSize => plain(&format!("workgroup_size: {x}, {y}, {z}")),
            Part::SharedSize => plain(&format!("shared_size: {}", shader.shared_size)),
            Part::ScratchSize => plain(&format!("scratch: {}", shader.scratch_size)),
            Part::ConstantData => plain(&format!("constants: {}", shader.constant_data.len())),
            Part::FloatControls => {
                let modes = self.tables.enumeration(Tables::FLOAT_CONTROLS);
                let get_name = |bit| modes.name(bit).map(Into::into);
                let names = names::flags(shader.float_controls.into(), "0", get_name);
                plain(&format!("float_controls_execution_mode: {names}"))
            }
            Part::Variable(variable) => self.variable(variable),
            Part::Declaration(function) => self.declaration(function),
            Part::Implementation(function) => plain(&format!("impl {} {{", shader[function].name)),
            Part::Block(function, block) => block_header(function, shader.body(function), block),
            Part::Instr(function, instr) => self.instr(function, instr),
            Part::If(function, condition, after) => {
                self.if_header(function, shader.body(function), condition, after)
            }
            Part::Else => plain("} else {"),
            Part::Loop => plain("loop {"),
            Part::Continue => plain("} continue {"),
            Part::Close => plain("}"),
            Part::Detached => plain("// in no block:"),
        };
        Line { depth: row.depth as usize, ..line }
    }

    /// The one line that stands for a site.
    pub fn line(self, site: Site) -> Line {
        let body = site.function().and_then(|function| self.shader[function].body.as_ref());
        match (site, body) {
            (Site::Variable(variable), _) => self.variable(variable),
            (Site::Function(function), _) => self.declaration(function),
            (Site::Instr(function, instr), _) => self.instr(function, instr),
            (Site::Block(function, block), Some(body)) => block_header(function, body, block),
            (Site::If(function, block), Some(body)) => {
                let own = body.conditions().find(|&(_, after)| after == block);
                let header =
                    own.map(|(condition, _)| self.if_header(function, body, condition, block));
                header.unwrap_or_else(|| block_header(function, body, block))
            }
            _ => Line::new(Some(Site::Shader), format!("shader: {}", self.shader.stage)),
        }
    }

    fn variable(self, id: VarId) -> Line {
        let variable = &self.shader[id];
        let flags = variable.flags;
        let qualifiers = [
            (flags.bindless, "bindless "),
            (flags.patch, "patch "),
            (flags.per_view, "per_view "),
            (flags.per_primitive, "per_primitive "),
            (flags.per_vertex, "per_vertex "),
        ];
        let mut text = format!(
            "decl_var {}{} {} {}",
            String::from_iter(qualifiers.into_iter().filter(|flag| flag.0).map(|flag| flag.1)),
            mode_names(self.tables, variable.mode),
            self.shader.type_name(variable.ty),
            variable_name(self.shader, id)
        );
        if variable.owner.is_none() {
            let _ = write!(
                text,
                " ({}, {}, {})",
                variable.location, variable.driver_location, variable.binding
            );
        }
        if flags.compact {
            text += " compact";
        }
        if let Some(values) = &variable.initializer {
            let shown: Vec<String> =
                values.iter().take(16).map(|value| format!("{value:#x}")).collect();
            let rest = if values.len() > shown.len() { ", ..." } else { "" };
            let _ = write!(text, " = {{ {}{rest} }}", shown.join(", "));
        }
        Line::new(Some(Site::Variable(id)), text)
    }

    fn declaration(self, id: FunctionId) -> Line {
        let function = &self.shader[id];
        let params: Vec<String> = (function.params.iter())
            .map(|param| match &param.name {
                Some(name) => format!("{} {name}", names::shape(param.shape)),
                None => names::shape(param.shape),
            })
            .collect();
        let role = if function.is_entrypoint { " (entrypoint)" } else { "" };
        let text = format!("decl_function {} ({}){role}", function.name, params.join(", "));
        let name = "decl_function ".len();
        Line {
            def: Some(name..name + function.name.len()),
            ..Line::new(Some(Site::Function(id)), text)
        }
    }

    fn if_header(
        self,
        function: FunctionId,
        body: &Body,
        condition: InstrId,
        after: BlockId,
    ) -> Line {
        let mut line = Line::new(Some(Site::If(function, after)), "if ");
        line.push_operand(body, condition, None);
        line.text += " {";
        line
    }
}

fn block_header(function: FunctionId, body: &Body, id: BlockId) -> Line {
    let mut text = format!("block {}:  // preds:", body.block_name(id));
    for from in &body[id].predecessors {
        let _ = write!(text, " {}", body.block_name(*from));
    }
    text += ", succs:";
    for to in body[id].successors.iter().flatten() {
        let _ = write!(text, " {}", body.block_name(*to));
    }
    Line::new(Some(Site::Block(function, id)), text)
}

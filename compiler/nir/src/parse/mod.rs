//! Printed NIR, in today's syntax and the older ones, into the model.
//!
//! Line breaks and indentation mean nothing here, since pastes lose both. Parsing never fails: what
//! is not understood is set aside, and lowers our [`Trust`] in what is left.

mod cursor;
mod declarations;
mod function;
mod indices;
mod instr;
mod types;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Function, FunctionId, Op, Param, Shader, Site, Tables, Trust, VarId};
use cursor::{Cursor, Start};
use function::Builder;

pub const MAX_NESTING: usize = 1000;

/// After this much that is not NIR, a function is taken to have been cut off.
const MAX_JUNK: usize = 1500;

pub struct Parser<'a> {
    tables: &'a Tables,
    alu: FxHashMap<&'a str, u16>,
    intrinsics: FxHashMap<&'a str, u16>,
}

pub struct Dump {
    pub shader: Shader,
    /// Of the text.
    pub range: Range<usize>,
    /// What Mesa's validator wrote into it: each `condition (file:line)`, and the instruction
    /// above it.
    pub errors: Vec<(Option<Site>, String)>,
    /// Other text that stood within it.
    pub junk: String,
    pub trust: Trust,
}

#[derive(Debug, PartialEq, Eq)]
pub struct TooDeep;

impl<'a> Parser<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            alu: tables.alu.iter().map(|info| info.name.as_str()).zip(0..).collect(),
            intrinsics: tables.intrinsics.iter().map(|info| info.name.as_str()).zip(0..).collect(),
        }
    }

    /// The first dump at or after `from`.
    pub fn next(&self, text: &Arc<str>, from: usize) -> Result<Option<Dump>, TooDeep> {
        let mut cursor = Cursor::new(text, from);
        let opens = |start: Start| {
            matches!(
                start,
                Start::Shader | Start::Declaration | Start::Impl | Start::Block | Start::Def
            )
        };
        while !cursor.skip_to_start().is_some_and(opens) {
            if cursor.word().is_empty() {
                return Ok(None);
            }
        }
        let range = cursor.at..cursor.at;
        let dump = Dump {
            shader: Shader::default(),
            range,
            errors: Vec::new(),
            junk: String::new(),
            trust: Trust::Whole,
        };
        let mut reading = Reading {
            parser: self,
            text,
            cursor,
            dump,
            types: Default::default(),
            calls: Vec::new(),
            declared: None,
            variables: FxHashMap::default(),
            latest_variable: None,
        };
        reading.shader()?;
        Ok(Some(reading.finish()))
    }
}

struct Reading<'a> {
    parser: &'a Parser<'a>,
    text: &'a Arc<str>,
    cursor: Cursor<'a>,
    dump: Dump,
    types: types::Types<'a>,
    /// Each call, and its callee's name.
    calls: Vec<(Site, &'a str)>,
    /// A function whose declaration we have just read.
    declared: Option<FunctionId>,
    /// The declared variables by owner and name; `None` for a name that is declared twice.
    variables: FxHashMap<(Option<FunctionId>, &'a str), Option<VarId>>,
    /// The variable whose declaration we have just read.
    latest_variable: Option<VarId>,
}

impl<'a> Reading<'a> {
    fn shader(&mut self) -> Result<(), TooDeep> {
        let mut is_first = true;
        loop {
            let before = self.cursor.at;
            let start = self.cursor.skip_to_start();
            let between = &self.text[before..self.cursor.at];
            // Only declarations may follow a function; anything else there is no longer the dump.
            let has_bodies = self.dump.shader.bodies().next().is_some();
            if has_bodies
                && between.split_whitespace().any(|word| !word.starts_with('('))
                && self.declared.is_none()
            {
                return Ok(());
            }
            match start {
                Some(Start::Shader) if is_first => self.parse_header(),
                Some(Start::Struct) if !has_bodies => self.parse_struct(),
                Some(Start::Variable) if !has_bodies => self.parse_variable(None),
                Some(Start::Error) if !has_bodies => {
                    self.error(self.latest_variable.map(Site::Variable))
                }
                Some(Start::Declaration) => self.declaration(),
                Some(Start::Impl) => self.function(true)?,
                Some(Start::Block | Start::Def) if !has_bodies => self.function(false)?,
                _ => return Ok(()),
            }
            (self.dump.range.end, is_first) = (self.cursor.at, false);
        }
    }

    /// `decl_function f (64 out, 32x2) (entrypoint)`, or `decl_function f (2 params)`.
    fn declaration(&mut self) {
        self.latest_variable = None;
        self.cursor.word();
        let name = self.cursor.word().into();
        let list = self.cursor.group().unwrap_or_default().trim();
        let params =
            match list.strip_suffix("params").and_then(|count| count.trim().parse::<u8>().ok()) {
                Some(count) => vec![Param::default(); count.into()],
                None => list
                    .split_terminator(',')
                    .map(|param| Param {
                        name: None,
                        shape: Cursor::new(param, 0).shape().unwrap_or_default(),
                    })
                    .collect(),
            };
        let mut is_entrypoint = false;
        while let Some(attribute) = self.cursor.group() {
            is_entrypoint |= attribute == "entrypoint";
        }
        self.declared = Some(FunctionId::new(self.dump.shader.functions.len()));
        self.dump.shader.functions.push(Function { name, params, is_entrypoint, body: None });
    }

    fn function(&mut self, has_start: bool) -> Result<(), TooDeep> {
        let name = if has_start {
            [self.cursor.word(), self.cursor.word(), self.cursor.word()][1]
        } else {
            "?"
        };
        let functions = &mut self.dump.shader.functions;
        let declared =
            self.declared.take().filter(|declared| functions[declared.index()].name == name);
        let id = declared.unwrap_or_else(|| {
            functions.push(Function { name: name.into(), ..Function::default() });
            FunctionId::new(functions.len() - 1)
        });
        let mut builder = Builder::new(id, has_start);
        let (begin, mut end) = (self.cursor.at, self.cursor.at);
        loop {
            let before = self.cursor.at;
            let start = self.cursor.skip_to_start();
            let junk = self.text[before..self.cursor.at].trim();
            let ends = junk.len() > MAX_JUNK
                || matches!(start, None | Some(Start::Shader | Start::Declaration | Start::Impl));
            let Some(start) = start.filter(|_| !ends) else {
                builder.doubt(Trust::Partial);
                self.cursor.at = end;
                break;
            };
            if !junk.is_empty() {
                builder.doubt(Trust::Partial);
                self.dump.junk.extend([junk, "\n"]);
            }
            let is_open = self.statement(start, &mut builder)?;
            end = self.cursor.at;
            if !is_open {
                break;
            }
        }
        let (body, trust) = builder.finish(self.text);
        self.dump.trust = self.dump.trust.min(trust);
        let function = &mut self.dump.shader.functions[id.index()];
        if declared.is_none() {
            // So that no `load_param` seems out of range.
            function.params.resize(
                if self.text[begin..end].contains("load_param") { 256 } else { 0 },
                Param::default(),
            );
        }
        function.body = Some(body);
        Ok(())
    }

    /// Returns whether the function goes on.
    fn statement(&mut self, start: Start, builder: &mut Builder<'a>) -> Result<bool, TooDeep> {
        let begin = self.cursor.at;
        match start {
            Start::Variable => self.parse_variable(Some(builder.function)),
            Start::Preamble => _ = [self.cursor.word(), self.cursor.word()],
            Start::Comment => {
                let text = self.cursor.comment();
                builder.comment(text);
                builder.parse_fp_math(text, self.parser.tables);
            }
            Start::Error => self.error(builder.latest()),
            Start::Register => builder.register(&mut self.cursor),
            Start::Block | Start::If | Start::Loop | Start::Close => {
                return builder.control_flow(start, &mut self.cursor);
            }
            _ => {
                if self.instr(builder).is_none() {
                    builder.abandon_instr();
                    self.cursor.at = begin;
                    self.cursor.word();
                }
            }
        }
        Ok(true)
    }

    fn error(&mut self, site: Option<Site>) {
        self.dump.errors.push((site, self.cursor.error()));
    }

    fn finish(mut self) -> Dump {
        let mut by_name = FxHashMap::default();
        for (id, function) in self.dump.shader.functions.iter().enumerate() {
            // rusticl has two functions of each kernel's name.
            by_name
                .entry(function.name.clone())
                .and_modify(|only| *only = None)
                .or_insert(Some(FunctionId::new(id)));
        }
        for (site, name) in self.calls {
            if let Site::Instr(function, instr) = site
                && let Some(body) = &mut self.dump.shader.functions[function.index()].body
                && let Some(Op::Call { callee, .. }) =
                    body.instrs.get_mut(instr.index()).map(|instr| &mut instr.op)
            {
                *callee = by_name.get(name).copied().flatten();
            }
        }
        self.dump.shader.types = Arc::new(self.types.all);
        self.dump
    }
}

//! What precedes a shader's code: its header, and its struct and variable declarations.

use std::sync::Arc;

use super::Reading;
use super::cursor::Cursor;
use super::indices::parse_integer;
use super::types::Types;
use crate::print::access_spelling;
use crate::{BaseType, FunctionId, Member, Tables, Type, TypeId, TypeKind, VarId, Variable};

/// Qualifiers that Mesa prints and the model does not hold.
const IGNORED_QUALIFIERS: &[&str] = &[
    "centroid",
    "fb_fetch_output",
    "highp",
    "invariant",
    "lowp",
    "mediump",
    "ray_query",
    "sample",
];

const MAX_QUALIFIERS: usize = 32;
const MAX_NULL_SCALARS: usize = 1 << 12;

impl<'a> Reading<'a> {
    pub(super) fn parse_header(&mut self) {
        self.cursor.word();
        let shader = &mut self.dump.shader;
        shader.stage = self.cursor.word().into();
        let mut end = self.cursor;
        end.skip_to_start();
        let mut words = self.text[self.cursor.at..end.at].split_whitespace();
        let parse_size = |word: Option<&str>| {
            word.and_then(|word| word.trim_suffix(',').parse().ok()).unwrap_or(0)
        };
        while let Some(key) = words.next() {
            match key {
                "name:" if shader.name.is_none() => shader.name = words.next().map(Into::into),
                "workgroup_size:" | "workgroup-size:" => {
                    shader.workgroup_size = std::array::from_fn(|_| parse_size(words.next()));
                }
                "shared_size:" => shader.shared_size = parse_size(words.next()),
                "scratch:" => shader.scratch_size = parse_size(words.next()),
                "shared_memory_explicit_layout:" => shader.shared_is_aliased = true,
                "zero_initialize_shared_memory:" => shader.shared_is_zeroed = true,
                "float_controls_execution_mode:" => {
                    let names = self.parser.tables.enumeration(Tables::FLOAT_CONTROLS);
                    let modes = words.next().unwrap_or_default().split('|');
                    let modes = modes.filter_map(|mode| names.value(mode).or(parse_integer(mode)));
                    shader.float_controls = modes.fold(0, |mask, mode| mask | mode as u32);
                }
                _ => {}
            }
        }
    }

    /// `struct Name { type member; ... }`, which `NIR_DEBUG=print_struct_decls` prints.
    pub(super) fn parse_struct(&mut self) {
        let [_, name, _] = std::array::from_fn(|_| self.cursor.word());
        let mut members = Vec::new();
        let parse_member = |cursor: &mut Cursor<'a>| {
            let ty = Some(cursor.word()).filter(|&ty| ty != "}")?;
            Some((ty, cursor.word().strip_suffix(';')?))
        };
        while let Some((ty, name)) = self.cursor.attempt(parse_member) {
            members.push(Member { name: name.into(), ty: self.types.named(ty), offset: -1 });
        }
        if self.cursor.eat("}") {
            self.types.declare_struct(name, members);
        }
    }

    /// A declaration that is not understood in full is skipped, since names and types may hold
    /// spaces. The variable is then what its first deref says.
    pub(super) fn parse_variable(&mut self, owner: Option<FunctionId>) {
        let start = self.cursor.at;
        self.cursor.skip_declaration();
        self.latest_variable = None;
        let text: &'a str = &self.text[start..self.cursor.at];
        let Some((name, variable)) = self.parse_declaration(text, owner) else { return };
        let id = VarId::new(self.dump.shader.variables.len());
        self.dump.shader.variables.push(variable);
        self.latest_variable = Some(id);
        self.variables.entry((owner, name)).and_modify(|id| *id = None).or_insert(Some(id));
    }

    /// `decl_var QUALIFIERS TYPE NAME (LOCATION, DRIVER_LOCATION, BINDING) compact = INITIALIZER`.
    fn parse_declaration(
        &mut self,
        text: &'a str,
        owner: Option<FunctionId>,
    ) -> Option<(&'a str, Variable)> {
        let tables = self.parser.tables;
        let mut cursor = Cursor::new(text, "decl_var".len());
        let mut words = Vec::new();
        let is_end = |mut cursor: Cursor| {
            let word = cursor.word();
            matches!(word, "" | "=") || word.starts_with('(')
        };
        while !is_end(cursor) && words.len() < MAX_QUALIFIERS {
            words.push(cursor.word());
        }
        let [qualifiers @ .., ty, name] = words.as_slice() else { return None };
        let ty = self.types.named(ty);
        let mut variable =
            Variable { name: Some((*name).into()), ty: Some(ty), owner, ..Variable::default() };
        for qualifier in qualifiers {
            self.apply_qualifier(&mut variable, qualifier)?;
        }
        if variable.mode == 0 {
            let mode = if owner.is_some() { "function_temp" } else { "shader_temp" };
            variable.mode = self.types.modes(mode, tables);
        }

        if let Some(group) = cursor.group() {
            let mut fields = group.split(',').map(str::trim);
            let location = fields.next()?.split('.').next()?;
            let slots = tables.enumeration(Tables::VARYING_SLOTS);
            let system_values = tables.enumeration("gl_system_value");
            let location = (slots.value(location.trim_prefix("VARYING_SLOT_")))
                .or_else(|| system_values.value(location.trim_prefix("SYSTEM_VALUE_")))
                .or_else(|| parse_integer(location));
            variable.location = location.map_or(-1, |location| location as i32);
            [variable.driver_location, variable.binding] = std::array::from_fn(|_| {
                fields.next().and_then(|field| field.parse().ok()).unwrap_or(0)
            });
        }
        variable.flags.compact = cursor.eat("compact");
        if cursor.eat("=") {
            variable.initializer = parse_initializer(&self.types.all, ty, cursor.rest());
        } else if !cursor.word().is_empty() {
            return None;
        }
        Some((name, variable))
    }

    fn apply_qualifier(&mut self, variable: &mut Variable, word: &'a str) -> Option<()> {
        let tables = self.parser.tables;
        let is_access = |(name, _): &(String, u64)| access_spelling(name) == word;
        match word {
            "bindless" => variable.flags.bindless = true,
            "patch" => variable.flags.patch = true,
            "per_primitive" => variable.flags.per_primitive = true,
            "per_vertex" => variable.flags.per_vertex = true,
            "per_view" => variable.flags.per_view = true,
            // An access qualifier or a format, so the format stays unknown.
            "none" => {}
            _ if word.starts_with("INTERP_MODE_") || IGNORED_QUALIFIERS.contains(&word) => {}
            _ => match self.types.modes(word, tables) {
                modes if modes & Types::UNKNOWN_MODE == 0 => variable.mode = modes,
                _ if tables.enumeration(Tables::ACCESS).0.iter().any(is_access) => {}
                _ => {
                    let format = tables.enumeration(Tables::FORMATS).value(&word.to_uppercase());
                    variable.image_format = Some(format? as u32);
                }
            },
        }
        Some(())
    }
}

/// Parses `null` or `{ 0x1, 2.5, { true } }`. Returns `None` unless it fits the type.
fn parse_initializer(types: &[Type], ty: TypeId, text: &str) -> Option<Arc<[u64]>> {
    let is_null = text.trim() == "null";
    let mut words = text.split(|c: char| c.is_whitespace() || "{},".contains(c));
    let mut values = Vec::new();
    // Each type, with the number of times that it is still to come.
    let mut pending = vec![(ty, 1)];
    let max_steps = if is_null { MAX_NULL_SCALARS } else { text.len() };
    for _ in 0..max_steps {
        let Some((ty, count)) = pending.pop() else {
            return (is_null || words.all(str::is_empty)).then(|| values.into());
        };
        pending.extend((count > 1).then(|| (ty, count - 1)));
        match &types[ty.index()].kind {
            TypeKind::Array { length: 0, .. } | TypeKind::Opaque(_) => return None,
            &TypeKind::Array { element, length } => pending.push((element, length)),
            TypeKind::Struct(members) if members.len() > max_steps => return None,
            TypeKind::Struct(members) => pending.extend(members.iter().rev().map(|m| (m.ty, 1))),
            &TypeKind::Numeric { scalar, rows, columns } => {
                for _ in 0..usize::from(rows.min(16)) * usize::from(columns.min(4)) {
                    let word = if is_null { "0x0" } else { words.find(|word| !word.is_empty())? };
                    let is_float = scalar.base == BaseType::Float && !word.starts_with("0x");
                    values.push(match (is_float, scalar.bits) {
                        (true, 16) => half::f16::from_f64(word.parse().ok()?).to_bits().into(),
                        (true, 32) => word.parse::<f32>().ok()?.to_bits().into(),
                        (true, _) => word.parse::<f64>().ok()?.to_bits(),
                        _ => word.parse::<bool>().ok().map(u64::from).or(parse_integer(word))?,
                    });
                }
            }
        }
    }
    None
}

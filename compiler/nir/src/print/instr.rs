//! One instruction as a line.

use std::fmt::Write;

use super::names::{self, channel_name, mode_names, op_name, variable_name};
use super::{Line, Printer, indices};
use crate::float_controls::{FP_EXACTNESS, FP_PRESERVED};
use crate::{
    BaseType, BlockId, Body, Deref, DerefKind, FunctionId, Instr, InstrId, Jump, Op, Role,
};
use crate::{Site, Tables, Tex, TypeKind};

/// Appends to a line's text, which cannot fail.
macro_rules! put {
    ($line:expr, $($format:tt)*) => {{
        let _ = write!($line.text, $($format)*);
    }};
}

impl Line {
    /// Writes a value, with its components beside it if it is a constant.
    pub(super) fn push_operand(&mut self, body: &Body, value: InstrId, ty: Option<BaseType>) {
        let start = self.text.len();
        self.text += &body.value_name(value);
        self.operands.push(start..self.text.len());
        if let (Some(values), Some(shape)) = (body.constant(value), body.shape(value)) {
            let text = |&value: &u64| match ty {
                _ if shape.bits == 1 => (value & 1 != 0).to_string(),
                Some(BaseType::Float) => float(value, shape.bits).unwrap_or_default(),
                _ => format!("{value:#x}"),
            };
            put!(self, " ({})", values.iter().map(text).collect::<Vec<_>>().join(", "));
        }
    }

    /// Finds the values in a line that we did not print.
    fn locate(mut self, body: &Body, id: InstrId) -> Self {
        let mut from = self
            .text
            .find(" = ")
            .filter(|_| body[id].def.is_some())
            .inspect(|&end| self.def = Some(0..end))
            .unwrap_or(0);
        for src in body.srcs(&body[id]) {
            let name = body.value_name(src.value);
            let is_whole = |&start: &usize| {
                !self.text[start + name.len()..].starts_with(|c: char| c.is_ascii_digit())
            };
            let start =
                self.text[from..].match_indices(&name).map(|(at, _)| from + at).find(is_whole);
            from = start.map_or(from, |start| start + name.len());
            self.operands.push(start.unwrap_or(from)..from);
        }
        self
    }

    fn separate(&mut self, position: usize, first: &str) {
        self.text += if position == 0 { first } else { ", " };
    }
}

impl Printer<'_> {
    pub fn instr(self, function: FunctionId, id: InstrId) -> Line {
        let mut line = Line::new(Some(Site::Instr(function, id)), "");
        let Some(body) = &self.shader[function].body else { return line };
        let instr = &body[id];
        if let Some(text) = body.written(id) {
            return Line { text, ..line }.locate(body, id);
        }
        if instr.def.is_some() {
            let shape = body.shape(id).map_or_else(|| "?".into(), names::shape);
            put!(line, "{shape} {}", body.value_name(id));
            line.def = Some(0..line.text.len());
            line.text += " = ";
        }
        match &instr.op {
            Op::Intrinsic { .. } => line.text.push('@'),
            Op::Tex(tex) => put!(line, "({})", tex.dest_type),
            _ => {}
        }
        line.text += &op_name(self.tables, &instr.op);

        match &instr.op {
            Op::Alu { opcode, flags } => {
                let marks = [
                    (flags.exact, "!"),
                    (flags.no_signed_wrap, ".nsw"),
                    (flags.no_unsigned_wrap, ".nuw"),
                ];
                line.text.extend(marks.iter().filter(|(set, _)| *set).map(|(_, mark)| *mark));
                self.alu_operands(&mut line, body, instr, *opcode);
                self.print_fp_math(&mut line, flags.float_controls.into());
            }
            Op::Deref(deref) => self.deref(&mut line, body, instr, deref),
            Op::Tex(tex) => self.tex(&mut line, body, instr, tex),
            Op::Intrinsic { opcode, components } => {
                self.intrinsic(&mut line, body, instr, *opcode, *components)
            }
            Op::Const => {
                constant(&mut line, body.immediates(instr), body.shape(id).map_or(64, |s| s.bits))
            }
            Op::Call { callee, .. } => {
                let callee = callee.map(|callee| &self.shader[callee]);
                put!(line, " {}", callee.map_or("?", |callee| &callee.name));
                for (position, src) in body.srcs(instr).iter().enumerate() {
                    line.separate(position, " ");
                    if let Some(name) =
                        callee.and_then(|callee| callee.params.get(position)?.name.as_ref())
                    {
                        put!(line, "{name} ");
                    }
                    line.push_operand(body, src.value, None);
                }
            }
            Op::Jump(Jump::Goto(target)) => put!(line, " {}", block(*target)),
            Op::Jump(Jump::GotoIf(then, otherwise)) => {
                put!(line, " {} if ", block(*then));
                body.srcs(instr).iter().for_each(|src| line.push_operand(body, src.value, None));
                put!(line, " else {}", block(*otherwise));
            }
            Op::Phi | Op::Other(_) | Op::Jump(_) | Op::Undef | Op::Missing => {
                for (position, src) in body.srcs(instr).iter().enumerate() {
                    line.separate(position, " ");
                    if let Role::Phi(from) = src.role {
                        put!(line, "{}: ", block(from));
                    }
                    line.push_operand(body, src.value, None);
                }
            }
        }
        line
    }

    /// `// exact, preserve:sz,inf`, as Mesa 26 prints an instruction's `fp_math_ctrl`.
    fn print_fp_math(self, line: &mut Line, bits: u64) {
        if bits == 0 {
            return;
        }
        let controls = self.tables.enumeration(Tables::FP_MATH_CONTROL);
        let is_set = |&&(name, _): &&(&str, &str)| {
            controls.value(name).is_some_and(|mask| bits & mask == mask)
        };
        let exactness = FP_EXACTNESS.iter().find(is_set).map(|&(_, word)| word.to_owned());
        let preserved = Vec::from_iter(FP_PRESERVED.iter().filter(is_set).map(|&(_, word)| word));
        let preserved =
            (!preserved.is_empty()).then(|| format!("preserve:{}", preserved.join(",")));
        for (position, text) in exactness.into_iter().chain(preserved).enumerate() {
            line.separate(position, " // ");
            line.text += &text;
        }
    }

    fn alu_operands(self, line: &mut Line, body: &Body, instr: &Instr, opcode: u16) {
        let info = self.tables.alu.get(usize::from(opcode));
        for (position, src) in body.srcs(instr).iter().enumerate() {
            line.separate(position, " ");
            let ty = info.and_then(|info| info.inputs.get(position)).map(|input| input.ty.base);
            line.push_operand(body, src.value, ty);
            let (Role::Swizzle(swizzle), Some(info)) = (&src.role, info) else { continue };
            let read = &swizzle[..info.channels(position, instr)];
            let available =
                body.shape(src.value).map_or(read.len() as u8, |shape| shape.components);
            if !read.is_empty() && !read.iter().copied().eq(0..available) {
                line.text.push('.');
                line.text.extend(read.iter().map(|&channel| channel_name(channel, available)));
                line.operands[position].end = line.text.len();
            }
        }
    }

    fn deref(self, line: &mut Line, body: &Body, instr: &Instr, deref: &Deref) {
        let type_name = self.shader.type_name(deref.ty);
        let srcs = body.srcs(instr);
        let operand = |line: &mut Line, position: usize| {
            if let Some(src) = srcs.get(position) {
                line.push_operand(body, src.value, None);
            }
        };
        match deref.kind {
            DerefKind::Var(variable) => put!(line, " &{}", variable_name(self.shader, variable)),
            DerefKind::Cast { .. } => {
                put!(line, " ({type_name} *)");
                operand(line, 0);
            }
            DerefKind::Struct(member) => {
                line.text += " &";
                operand(line, 0);
                match srcs.first().and_then(|parent| self.member_name(&body[parent.value], member))
                {
                    Some(name) => put!(line, "->{name}"),
                    None => put!(line, "->field{member}"),
                }
            }
            DerefKind::Array | DerefKind::PtrAsArray | DerefKind::ArrayWildcard => {
                line.text += " &(*";
                operand(line, 0);
                line.text += ")[";
                match srcs.get(1).map(|index| (body.constant(index.value), body.shape(index.value)))
                {
                    None => line.text.push('*'),
                    Some((Some([value, ..]), Some(shape))) => {
                        let start = line.text.len();
                        put!(line, "{}", signed(*value, shape.bits));
                        line.operands.push(start..line.text.len());
                    }
                    Some(_) => operand(line, 1),
                }
                line.text.push(']');
            }
        }
        put!(line, " ({} {type_name})", mode_names(self.tables, deref.modes));
        if let DerefKind::Cast { ptr_stride, align_mul, align_offset } = deref.kind {
            put!(
                line,
                "  (ptr_stride={ptr_stride}, align_mul={align_mul}, align_offset={align_offset})"
            );
        }
    }

    fn member_name(&self, parent: &Instr, member: u32) -> Option<&str> {
        let Op::Deref(parent) = parent.op else { return None };
        let TypeKind::Struct(members) = &self.shader[parent.ty?].kind else { return None };
        Some(&members.get(member as usize)?.name)
    }

    fn intrinsic(self, line: &mut Line, body: &Body, instr: &Instr, opcode: u16, components: u8) {
        for (position, src) in body.srcs(instr).iter().enumerate() {
            line.separate(position, " (");
            line.push_operand(body, src.value, None);
        }
        if !instr.srcs.is_empty() {
            line.text.push(')');
        }
        let slots = body.immediates(instr);
        let Some(info) =
            self.tables.intrinsics.get(usize::from(opcode)).filter(|_| !slots.is_empty())
        else {
            return;
        };
        // As Mesa does, it leaves these out while they are zero.
        let is_shown = |index: &&crate::IndexInfo| {
            !["arg_num_lsb_zero", "arg_upper_bound_u32_amd", "preamble_class"]
                .contains(&index.name.as_str())
                || slots.get(usize::from(index.slot)) != Some(&0)
        };
        let mut end = "";
        for (position, index) in info.indices.iter().filter(is_shown).enumerate() {
            line.separate(position, " (");
            line.text += &indices::index(self.tables, index, slots, components);
            end = ")";
        }
        line.text += end;
    }

    fn tex(self, line: &mut Line, body: &Body, instr: &Instr, tex: &Tex) {
        let kinds = self.tables.enumeration(Tables::TEX_SRCS);
        let mut has = Vec::new();
        for (position, src) in body.srcs(instr).iter().enumerate() {
            line.separate(position, " ");
            line.push_operand(body, src.value, None);
            if let Role::Tex(kind) = src.role {
                has.push(kinds.name(kind.into()).unwrap_or("?"));
                put!(line, " ({})", has[has.len() - 1]);
            }
        }
        let op = op_name(self.tables, &instr.op);
        if op == "tg4" {
            put!(line, ", {} (gather_component)", tex.gather_component);
        }
        if op == "tg4" && tex.has_gather_offsets() {
            let pairs: Vec<String> =
                tex.gather_offsets.chunks(2).map(|xy| format!("({}, {})", xy[0], xy[1])).collect();
            put!(line, ", {{ {} }} (offsets)", pairs.join(", "));
        }
        if !has.contains(&"texture_deref") {
            put!(line, ", {} (texture)", tex.texture_index);
        }
        if matches!(&*op, "tex" | "txb" | "txl" | "txd" | "tg4" | "lod")
            && !has.contains(&"sampler_deref")
        {
            put!(line, ", {} (sampler)", tex.sampler_index);
        }
        let marks = [
            (tex.texture_non_uniform, ", texture non-uniform"),
            (tex.sampler_non_uniform, ", sampler non-uniform"),
            (tex.is_sparse, ", sparse"),
        ];
        line.text.extend(marks.iter().filter(|(set, _)| *set).map(|(_, mark)| *mark));
    }
}

fn constant(line: &mut Line, values: &[u64], bits: u8) {
    let digits = usize::from(bits / 4) + 2;
    for (position, value) in values.iter().enumerate() {
        line.separate(position, " (");
        if bits == 1 { put!(line, "{}", value & 1 != 0) } else { put!(line, "{value:#0digits$x}") }
    }
    // Small patterns are nearly always integers, and the rest nearly always floats.
    match values {
        [value] if bits > 1 && (-0x1000..0).contains(&signed(*value, bits)) => {
            put!(line, " = {}", signed(*value, bits))
        }
        [value @ 10..0x1000] => put!(line, " = {value}"),
        [value @ (0x1000..)] => {
            put!(line, " = {}", float(*value, bits).unwrap_or_else(|| value.to_string()))
        }
        _ => {}
    }
    if !values.is_empty() {
        line.text.push(')');
    }
}

fn signed(value: u64, bits: u8) -> i64 {
    let unused = 64 - u32::from(bits.clamp(1, 64));
    (value << unused) as i64 >> unused
}

fn float(value: u64, bits: u8) -> Option<String> {
    let number = match bits {
        16 => half::f16::from_bits(value as u16).to_f64(),
        32 => f32::from_bits(value as u32).into(),
        64 => f64::from_bits(value),
        _ => return None,
    };
    let plain = number == 0.0 || (1e-4..1e9).contains(&number.abs());
    Some(if plain { format!("{number:.6}") } else { format!("{number:.6e}") })
}

fn block(id: Option<BlockId>) -> String {
    id.map_or_else(|| "b?".into(), |id| id.to_string())
}

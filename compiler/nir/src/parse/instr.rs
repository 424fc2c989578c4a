//! Each kind of instruction. One that does not fit the tables is kept as [`Op::Other`], since the
//! text may come from any version of Mesa.

use super::Reading;
use super::cursor::{Cursor, Name};
use super::function::Builder;
use super::indices::{IndexParser, find_setting};
use crate::print::dim_spelling;
use crate::{AluFlags, AluInfo, BlockId, Def, Deref, DerefKind, Jump, Op, Role, Span};
use crate::{AluType, Tables, Tex, TypeKind, VarId, Variable};

const IDENTITY: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// No `glsl_sampler_dim`, so the verifier leaves out the rules that depend on it.
const UNKNOWN_DIM: u8 = u8::MAX;

impl<'a> Reading<'a> {
    pub(super) fn instr(&mut self, builder: &mut Builder<'a>) -> Option<()> {
        let start = self.cursor.at;
        let def = self
            .cursor
            .def()
            .map(|(def, is_legacy)| Def { number: builder.name((def.number, is_legacy)), ..def });
        let to_register = def.is_none() && self.cursor.register_write();
        let dest_type = self.cursor.group();
        let is_intrinsic =
            self.cursor.eat("@") || self.cursor.eat("intrinsic ") || self.cursor.eat("intrinsic\n");
        let name = self.cursor.identifier();
        let tex_op = || {
            self.parser
                .tables
                .enumeration(Tables::TEX_OPS)
                .value(name)
                .filter(|_| !self.parser.alu.contains_key(name))
        };
        let target = |cursor: &mut Cursor| cursor.label().map(|(label, _)| Some(BlockId(label)));

        let op = match name {
            "" => return None,
            _ if is_intrinsic => self.intrinsic(builder, name, def)?,
            "load_const" => self.constant(builder, def?)?,
            "undefined" => Op::Undef,
            "phi" => self.phi(builder),
            "call" => self.call(builder),
            "break" => Op::Jump(Jump::Break),
            "continue" => Op::Jump(Jump::Continue),
            "return" => Op::Jump(Jump::Return),
            "halt" => Op::Jump(Jump::Halt),
            "abort" => Op::Jump(Jump::Abort),
            "goto" => {
                let then = target(&mut self.cursor)?;
                match self.cursor.attempt(|cursor| cursor.eat("if").then(|| operand(cursor))?) {
                    Some(condition) => {
                        builder.operand(condition, Role::Plain);
                        Op::Jump(Jump::GotoIf(
                            then,
                            self.cursor.eat("else").then(|| target(&mut self.cursor))??,
                        ))
                    }
                    None => Op::Jump(Jump::Goto(then)),
                }
            }
            _ if name.starts_with("deref_") => self.deref(builder, name)?,
            _ if dest_type.is_some() || builder.is_legacy() && tex_op().is_some() => {
                self.tex(builder, name, def, tex_op(), dest_type)
            }
            _ => self.alu(builder, name, def)?,
        };
        // Each version adds remarks of its own, such as `(in bounds)`.
        while self.cursor.group().is_some() {}
        let op = if to_register { Op::Other(name.into()) } else { op };
        builder.push(def, op, Span::new(start, self.cursor.at));
        Some(())
    }

    fn alu(&mut self, builder: &mut Builder, name: &str, def: Option<Def>) -> Option<Op> {
        let marks = self
            .cursor
            .take_while(|byte| byte == b'!' || byte == b'.' || byte.is_ascii_lowercase());
        let flags = AluFlags {
            exact: marks.contains('!'),
            no_signed_wrap: marks.contains(".nsw"),
            no_unsigned_wrap: marks.contains(".nuw"),
            float_controls: 0,
        };
        let known = self
            .parser
            .alu
            .get(name)
            .map(|&opcode| (opcode, &self.parser.tables.alu[usize::from(opcode)]));
        let mut fits = true;
        for position in 0.. {
            // Old NIR had modifiers on its operands.
            self.cursor.eat("-");
            let is_absolute = self.cursor.eat("abs(");
            let value = operand(&mut self.cursor)?;
            let letters = if self.cursor.glued(".") {
                self.cursor.take_while(|byte| byte > b' ' && byte != b',' && byte != b')')
            } else {
                ""
            };
            _ = is_absolute && self.cursor.glued(")");
            let channels =
                known.zip(def).map_or(0, |((_, info), def)| channels(info, position, def));
            fits &= letters.is_empty() || letters.len() == channels;
            let mut swizzle = [0; 16];
            swizzle[..channels].copy_from_slice(&IDENTITY[..channels]);
            for (channel, letter) in swizzle[..channels].iter_mut().zip(letters.bytes()) {
                *channel = channel_of(letter);
            }
            builder.operand(value, Role::Swizzle(swizzle));
            if !self.cursor.eat(",") {
                break;
            }
        }
        let known = known.filter(|(_, info)| fits && info.inputs.len() == builder.pending().len());
        Some(known.map_or_else(|| Op::Other(name.into()), |(opcode, _)| Op::Alu { opcode, flags }))
    }

    fn intrinsic(&mut self, builder: &mut Builder, name: &str, def: Option<Def>) -> Option<Op> {
        let mut group = self.cursor.group();
        let mut list = Cursor::new(group.unwrap_or_default(), 0);
        while let Some(value) = operand(&mut list) {
            builder.operand(value, Role::Plain);
            list.eat(",");
        }
        if list.space().rest().is_empty() {
            group = self.cursor.group();
        }
        if self.cursor.eat("(") {
            return None;
        }

        let known = self
            .parser
            .intrinsics
            .get(name)
            .map(|&opcode| (opcode, &self.parser.tables.intrinsics[usize::from(opcode)]));
        let operands = builder.pending().len();
        // Old versions shaped many intrinsics differently, but never these.
        let is_stable =
            !builder.is_legacy() || matches!(name, "load_deref" | "store_deref" | "copy_deref");
        let known = known.filter(|(_, info)| {
            is_stable && info.src_components.len() == operands && info.has_dest == def.is_some()
        });
        let Some((opcode, info)) = known else { return Some(Op::Other(name.into())) };

        let written = info.src_components.iter().position(|&count| count == 0).and_then(|index| {
            let number = builder.pending()[index].value.0;
            builder.find_def(number)?.def
        });
        // Text does not give `num_components`; it is that of the result, or of what is stored.
        let components = match def.filter(|_| info.dest_components == 0).or(written) {
            Some(def) => def.shape.components,
            None if info.src_components.contains(&0) => return Some(Op::Other(name.into())),
            None => 0,
        };
        let (tables, list) = (self.parser.tables, group.unwrap_or_default());
        IndexParser { tables, types: &mut self.types, list }
            .parse_slots(info, &mut builder.body.immediates);
        Some(Op::Intrinsic { opcode, components })
    }

    fn constant(&mut self, builder: &mut Builder, def: Def) -> Option<Op> {
        let values =
            self.cursor.group()?.split(',').map(|value| match value.split_whitespace().next() {
                Some("true") => 1,
                word => word
                    .and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
                    .unwrap_or(0),
            });
        builder.body.immediates.extend(values.take(def.shape.components.into()));
        // The same values again, in other forms.
        while self.cursor.attempt(|cursor| cursor.eat("=").then(|| cursor.group())?).is_some() {}
        Some(Op::Const)
    }

    fn phi(&mut self, builder: &mut Builder) -> Op {
        let source = |cursor: &mut Cursor| {
            Some((cursor.label()?.0, cursor.glued(":").then(|| operand(cursor))??))
        };
        while let Some((label, value)) = self.cursor.attempt(source) {
            builder.operand(value, Role::Phi(Some(BlockId(label))));
            if !self.cursor.eat(",") {
                break;
            }
        }
        Op::Phi
    }

    fn call(&mut self, builder: &mut Builder) -> Op {
        let site =
            crate::Site::Instr(builder.function, crate::InstrId::new(builder.body.instrs.len()));
        self.calls.push((site, self.cursor.word()));
        let target = self
            .cursor
            .group()
            .and_then(|group| Cursor::new(group.strip_prefix("indirect")?, 0).value());
        // A parameter's name may come before its value.
        let argument = |cursor: &mut Cursor| {
            cursor
                .attempt(operand)
                .or_else(|| (!cursor.word().is_empty()).then(|| operand(cursor))?)
        };
        while self.cursor.clone().def().is_none()
            && self.cursor.rest().split_whitespace().next() != Some("if")
            && let Some(value) = self.cursor.attempt(argument)
        {
            builder.operand(value, Role::Plain);
            if !self.cursor.eat(",") {
                break;
            }
        }
        if let Some(value) = target {
            builder.operand(value, Role::Plain);
        }
        Op::Call { callee: None, indirect: target.is_some() }
    }

    fn deref(&mut self, builder: &mut Builder<'a>, name: &str) -> Option<Op> {
        let cursor = &mut self.cursor;
        let (mut variable, mut member) = (None, None);
        let mut kind = match name {
            "deref_var" => {
                variable = Some(cursor.eat("&").then(|| cursor.take_while(|byte| byte > b' '))?);
                DerefKind::Var(VarId(0))
            }
            "deref_cast" => {
                cursor.group()?;
                builder.operand(operand(cursor)?, Role::Plain);
                DerefKind::Cast { ptr_stride: 0, align_mul: 0, align_offset: 0 }
            }
            "deref_struct" => {
                let parent = cursor.eat("&").then(|| operand(cursor))??;
                builder.operand(parent, Role::Plain);
                member = Some((parent.0, cursor.word().trim_prefix("->")));
                DerefKind::Struct(0)
            }
            _ => {
                let parent = cursor.eat("&").then(|| cursor.group())??.trim_start_matches('*');
                builder.operand(Cursor::new(parent, 0).value()?, Role::Plain);
                // A constant index is printed in place of its value.
                let is_wildcard = cursor.glued("[").then(|| cursor.glued("*"))?;
                if let Some(index) = cursor.attempt(operand) {
                    builder.operand(index, Role::Plain);
                }
                cursor.take_while(|byte| byte == b'-' || byte.is_ascii_digit());
                cursor.glued("]").then_some(())?;
                match name {
                    "deref_ptr_as_array" => DerefKind::PtrAsArray,
                    _ if is_wildcard => DerefKind::ArrayWildcard,
                    _ => DerefKind::Array,
                }
            }
        };
        // Names of variables and members may hold spaces.
        let pointee = (0..8)
            .map_while(|_| {
                cursor.clone().def().is_none().then(|| cursor.group().ok_or_else(|| cursor.word()))
            })
            .find_map(Result::ok)?;
        let (modes, ty) = pointee.split_once(char::is_whitespace)?;
        let (modes, ty) = (self.types.modes(modes, self.parser.tables), Some(self.types.named(ty)));

        if let DerefKind::Cast { ptr_stride, align_mul, align_offset } = &mut kind
            && let Some(details) = cursor.group()
        {
            [*ptr_stride, *align_mul, *align_offset] = ["ptr_stride", "align_mul", "align_offset"]
                .map(|key| {
                    find_setting(details, key).and_then(|value| value.parse().ok()).unwrap_or(0)
                });
        }
        if let Some((parent, name)) = member {
            kind = DerefKind::Struct(self.find_member(builder, parent, name).unwrap_or(0));
        }
        let find_declared = |owner| self.variables.get(&(owner, variable?)).copied();
        if let Some(Some(id)) = find_declared(Some(builder.function)).or(find_declared(None)) {
            kind = DerefKind::Var(id);
        } else if let Some(name) = variable {
            let variables = &mut self.dump.shader.variables;
            let is_local = Some(modes.into())
                == self.parser.tables.enumeration(Tables::MODES).value("function_temp");
            let id = *builder.variables.entry(name).or_insert(VarId::new(variables.len()));
            if id.index() == variables.len()
                || variables[id.index()].ty != ty
                || variables[id.index()].mode != modes
            {
                builder.variables.insert(name, VarId::new(variables.len()));
                variables.push(Variable {
                    name: Some(name.into()),
                    ty,
                    mode: modes,
                    owner: is_local.then_some(builder.function),
                    ..Variable::default()
                });
            }
            kind = DerefKind::Var(builder.variables[name]);
        }
        Some(Op::Deref(Deref { kind, modes, ty }))
    }

    fn find_member(&self, builder: &Builder, parent: u32, name: &str) -> Option<u32> {
        let Op::Deref(parent) = builder.find_def(parent)?.op else { return None };
        let TypeKind::Struct(members) = &self.types.all[parent.ty?.index()].kind else {
            return None;
        };
        Some(members.iter().position(|member| member.name == name).unwrap_or(members.len()) as u32)
    }

    fn tex(
        &mut self,
        builder: &mut Builder,
        name: &str,
        def: Option<Def>,
        opcode: Option<u64>,
        dest_type: Option<&str>,
    ) -> Op {
        let tables = self.parser.tables;
        let mut tex = Tex {
            dim: UNKNOWN_DIM,
            dest_type: AluType::from_name(dest_type.unwrap_or_default()),
            gather_offsets: Tex::DEFAULT_GATHER_OFFSETS,
            ..Tex::default()
        };
        loop {
            let cursor = &mut self.cursor;
            if let Some(value) = cursor.attempt(operand) {
                let kind = cursor.group().unwrap_or_default();
                tex.is_shadow |= kind == "comparator";
                if kind == "coord" {
                    let def = builder.find_def(value.0).and_then(|instr| instr.def);
                    tex.coord_components = def.map_or(0, |def| def.shape.components);
                }
                let kind = tables.enumeration(Tables::TEX_SRCS).value(kind);
                builder.operand(value, kind.map_or(Role::Plain, |kind| Role::Tex(kind as u8)));
            } else if cursor.eat("{") {
                let list = cursor.take_while(|byte| byte != b'}' && byte != b'=');
                let offsets = list.split(|c: char| c != '-' && !c.is_ascii_digit());
                let offsets = offsets.filter_map(|offset| offset.parse().ok());
                tex.gather_offsets.iter_mut().zip(offsets).for_each(|(to, from)| *to = from);
                cursor.glued("}");
                cursor.group();
            } else {
                parse_tex_attribute(cursor, tables, &mut tex);
            }
            if !cursor.eat(",") {
                break;
            }
        }
        let Some(opcode) = opcode else { return Op::Other(name.into()) };
        // These two are not printed, and follow from the shapes.
        tex.is_array = match tables.enumeration(Tables::SAMPLER_DIMS).name(tex.dim.into()) {
            Some("1D") => tex.coord_components > 1,
            Some("2D" | "MS") => tex.coord_components > 2,
            Some("CUBE") => tex.coord_components > 3,
            _ => false,
        };
        tex.is_new_style_shadow = tex.is_shadow && def.is_some_and(|def| def.shape.components < 4);
        Op::Tex(Box::new(Tex { opcode: opcode as u8, ..tex }))
    }
}

/// `0 (texture)`, `sparse`, `texture non-uniform`, `implicit lod`, `2D`.
fn parse_tex_attribute(cursor: &mut Cursor, tables: &Tables, tex: &mut Tex) {
    let word = cursor.space().take_while(|byte| byte > b' ' && byte != b',');
    let number = word.parse::<u32>().unwrap_or(0);
    match cursor.group() {
        Some("texture") => tex.texture_index = number,
        Some("sampler") => tex.sampler_index = number,
        Some("gather_component") => tex.gather_component = number as u8,
        Some(_) => {}
        None if cursor.eat("non-uniform") => {
            tex.texture_non_uniform |= word == "texture";
            tex.sampler_non_uniform |= word == "sampler";
        }
        None if word == "sparse" => tex.is_sparse = true,
        None if word == "implicit" => _ = cursor.eat("lod"),
        None => {
            let mut dims = tables.enumeration(Tables::SAMPLER_DIMS).0.iter();
            tex.dim =
                dims.find(|dim| dim_spelling(&dim.0) == word).map_or(tex.dim, |dim| dim.1 as u8);
        }
    }
}

/// A value, and past the components that are printed beside it if it is a constant.
#[inline]
fn operand(cursor: &mut Cursor) -> Option<Name> {
    let value = cursor.value()?;
    if value.0 & Def::REGISTER != 0 {
        cursor.skip_index();
    }
    let is_constant = |text: &&str| {
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            || ["true", "false", "nan", "inf"].iter().any(|word| text.starts_with(word))
    };
    cursor.attempt(|cursor| cursor.group().filter(is_constant));
    Some(value)
}

fn channels(info: &AluInfo, operand: usize, def: Def) -> usize {
    let fixed = info.inputs.get(operand).map_or(0, |input| input.size);
    usize::from(if fixed == 0 { def.shape.components } else { fixed }).min(16)
}

pub(super) fn channel_of(letter: u8) -> u8 {
    match letter {
        b'x'..=b'z' => letter - b'x',
        b'w' => 3,
        b'a'..=b'p' => letter - b'a',
        // Mesa prints whatever lies past its letters for a channel that is out of range.
        _ => 16,
    }
}

//! Mesa's spellings of opcodes, modes and other small things.

use std::borrow::Cow;

use crate::{DerefKind, Jump, Op, Shader, Shape, Tables, VarId};

pub fn op_name<'a>(tables: &'a Tables, op: &'a Op) -> Cow<'a, str> {
    let known = match op {
        Op::Alu { opcode, .. } => {
            tables.alu.get(usize::from(*opcode)).map(|info| &*info.name).ok_or(*opcode)
        }
        Op::Intrinsic { opcode, .. } => {
            tables.intrinsics.get(usize::from(*opcode)).map(|info| &*info.name).ok_or(*opcode)
        }
        Op::Tex(tex) => {
            tables.enumeration(Tables::TEX_OPS).name(tex.opcode.into()).ok_or(tex.opcode.into())
        }
        Op::Deref(deref) => Ok(match deref.kind {
            DerefKind::Var(_) => "deref_var",
            DerefKind::Array | DerefKind::ArrayWildcard => "deref_array",
            DerefKind::PtrAsArray => "deref_ptr_as_array",
            DerefKind::Struct(_) => "deref_struct",
            DerefKind::Cast { .. } => "deref_cast",
        }),
        Op::Jump(jump) => Ok(match jump {
            Jump::Return => "return",
            Jump::Halt => "halt",
            Jump::Abort => "abort",
            Jump::Break => "break",
            Jump::Continue => "continue",
            Jump::Goto(_) | Jump::GotoIf(..) => "goto",
        }),
        Op::Call { .. } => Ok("call"),
        Op::Const => Ok("load_const"),
        Op::Undef => Ok("undefined"),
        Op::Phi => Ok("phi"),
        Op::Other(name) => Ok(&**name),
        Op::Missing => Ok("<not in the function>"),
    };
    known.map_or_else(|opcode| format!("<opcode {opcode}>").into(), Cow::from)
}

pub fn mode_names(tables: &Tables, modes: u32) -> String {
    flags(modes.into(), "0", |bit| {
        tables.enumeration(Tables::MODES).name(bit).map(|name| mode_spelling(name).into())
    })
}

/// How the printer writes a `nir_variable_mode` enumerator.
pub(crate) fn mode_spelling(name: &str) -> &str {
    if name == "system_value" { "system" } else { name.trim_prefix("mem_") }
}

/// With its position after a `#`, if it has no name or an earlier variable has the same.
pub fn variable_name(shader: &Shader, id: VarId) -> Cow<'_, str> {
    let name = &shader[id].name;
    match name {
        Some(own) if shader.variables[..id.index()].iter().all(|earlier| earlier.name != *name) => {
            own.into()
        }
        _ => format!("{}#{}", name.as_deref().unwrap_or_default(), id.0).into(),
    }
}

/// Vectors of more than four components count their channels from `a`.
pub fn channel_name(channel: u8, components: u8) -> char {
    let letters: &[u8] =
        if components.max(channel.saturating_add(1)) > 4 { b"abcdefghijklmnop" } else { b"xyzw" };
    letters.get(usize::from(channel)).map_or('?', |&letter| letter.into())
}

pub(super) fn shape(shape: Shape) -> String {
    match shape.components {
        1 => shape.bits.to_string(),
        components => format!("{}x{components}", shape.bits),
    }
}

/// Joins the names of the bits that are set.
pub(super) fn flags(value: u64, none: &str, name: impl Fn(u64) -> Option<String>) -> String {
    let set = (0..64).map(|bit| 1 << bit).filter(|bit| value & bit != 0);
    let names: Vec<String> =
        set.map(|bit| name(bit).unwrap_or_else(|| format!("{bit:#x}"))).collect();
    if names.is_empty() { none.into() } else { names.join("|") }
}

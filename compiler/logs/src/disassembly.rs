//! SPIR-V disassembly within other text.

use nirscope_evidence::Assembly;

/// The last module is the one that a driver went on with.
pub fn last_module(prose: &str) -> Option<Assembly> {
    let model = prose.rfind("OpMemoryModel ")?;
    let before = &prose[..model];
    let after_previous = before.rfind("OpFunctionEnd").unwrap_or(0);
    let header = before[after_previous..].rfind("; SPIR-V").unwrap_or(0) + after_previous;
    let start = before[header..].find("OpCapability")? + header;
    let end = prose[start..].rfind("OpFunctionEnd").map(|end| start + end + "OpFunctionEnd".len());
    let stated = |label: &str| {
        let (_, rest) = prose[header..start].split_once(label)?;
        Some(Vec::from_iter(rest.split([';', '\n']).next()?.split_whitespace()).join(" "))
    };

    let tokens = pattern!(r#"(?s)"(?:[^"\\]|\\.)*"|;[^\n]*|\S+"#)
        .find_iter(&prose[start..end.unwrap_or(prose.len())]);
    let tokens =
        Vec::from_iter(tokens.map(|token| token.as_str()).filter(|token| !token.starts_with(';')));
    let is_opcode = |token: &str| {
        token
            .strip_prefix("Op")
            .is_some_and(|name| name.starts_with(|c: char| c.is_ascii_uppercase()))
    };
    let mut instructions: Vec<String> = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let has_result = position > 0 && tokens[position - 1] == "=";
        let begins = tokens.get(position + 1) == Some(&"=") || is_opcode(token) && !has_result;
        match instructions.last_mut().filter(|_| !begins) {
            Some(instruction) => instruction.extend([" ", token]),
            None => instructions.push((*token).into()),
        }
    }
    // More of it after the last function's end means that it was cut off in another.
    let is_whole = end.is_some_and(|end| !prose[end..].trim_start().starts_with('%'))
        && !tokens.contains(&"...");
    Some(Assembly {
        version: stated("; Version:"),
        generator: stated("; Generator:"),
        instructions,
        is_whole,
    })
}

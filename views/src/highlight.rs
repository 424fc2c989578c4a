//! Colours for lines of NIR, SPIR-V and source.

use std::ops::Range;

use nirscope_nir::print::Line;

use crate::{Text, Tone};

const NIR_KEYWORDS: &[&str] = &[
    "if",
    "else",
    "loop",
    "continue",
    "break",
    "return",
    "halt",
    "goto",
    "impl",
    "block",
    "decl_var",
    "decl_function",
];

const SOURCE_KEYWORDS: &[&str] = &[
    "if", "else", "for", "while", "do", "switch", "case", "default", "break", "continue", "return",
    "struct", "const", "layout", "uniform", "buffer", "shared", "in", "out", "kernel", "__kernel",
    "global", "__global", "local", "__local",
];

pub fn nir(line: &Line) -> Text {
    let mut text = Text::plain(&line.text);
    let operation =
        line.text.find(" = ").filter(|_| line.def.is_some()).map_or(0, |equals| equals + 3);
    let is_instruction = line.site.is_some_and(|site| site.value().is_some());
    let mut is_named = false;
    for (span, word) in words(&line.text) {
        let is_operation =
            is_instruction && span.start >= operation && !line.text[..span.start].ends_with('(');
        let is_operation = is_operation && !std::mem::replace(&mut is_named, true);
        match word {
            _ if NIR_KEYWORDS.contains(&word) && (is_operation || span.start < 3) => {
                text.paint(span, Tone::Keyword)
            }
            _ if is_operation => text.paint(span, Tone::Strong),
            _ if span.end < operation && is_instruction => {
                text.paint(span, if is_value(word) { Tone::Value } else { Tone::Type })
            }
            _ => {}
        }
    }
    line.operands.iter().for_each(|operand| text.paint(operand.clone(), Tone::Value));
    dim_comment(&mut text, "//");
    text
}

pub fn spirv(line: &str) -> Text {
    let mut text = Text::plain(line);
    for (span, word) in words(&line[..line.find('"').unwrap_or(line.len())]) {
        match word {
            _ if word.starts_with('%') => text.paint(span, Tone::Value),
            _ if word.starts_with("Op") => text.paint(span, Tone::Strong),
            _ => {}
        }
    }
    text
}

pub fn source(line: &str) -> Text {
    let mut text = Text::plain(line);
    let is_keyword = |word: &str| SOURCE_KEYWORDS.contains(&word) || word.starts_with('#');
    for (span, _) in words(line).filter(|(_, word)| is_keyword(word)) {
        text.paint(span, Tone::Keyword);
    }
    dim_comment(&mut text, "//");
    text
}

fn is_value(word: &str) -> bool {
    word.starts_with('%') || word.starts_with("ssa_")
}

fn dim_comment(text: &mut Text, opener: &str) {
    let end = text.as_str().len();
    text.paint(text.as_str().find(opener).unwrap_or(end)..end, Tone::Dim);
}

fn words(line: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && !"_%@#".contains(c);
    let pieces = line.split_inclusive(is_gap).scan(0, move |start, piece| {
        let word = piece.trim_end_matches(is_gap);
        let span = *start..*start + word.len();
        *start += piece.len();
        Some((span, word))
    });
    pieces.filter(|(_, word)| !word.is_empty())
}

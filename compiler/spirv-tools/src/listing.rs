//! A module as `spirv-dis` shows it, an instruction at a time.

use std::ops::Range;

use nirscope_spirv::{HEADER_WORDS, Module};
use rustc_hash::FxHashMap;
use spirv_tools_sys::assembler::DisassembleOptions;
use spirv_tools_sys::shared::TargetEnv;

use crate::ffi::Context;

pub struct Listing {
    /// In the order of the module's instructions.
    pub instructions: Vec<Listed>,
    /// The tool that wrote the module, if it is registered with Khronos.
    pub generator: Option<String>,
    by_name: FxHashMap<String, usize>,
}

pub struct Listed {
    pub offset: usize,
    pub text: String,
}

impl Listing {
    pub fn new(module: &Module) -> Self {
        // The disassembler gives up on a module with one garbled instruction, so we look for the
        // longest start that it accepts, and show the rest as numbers.
        let count = module.instructions.len();
        let prefix = |count: usize| {
            let end = module.instructions[..count]
                .last()
                .map_or(HEADER_WORDS, |last| last.offset / 4 + last.words.len());
            disassemble(module.words.get(..end)?)
        };
        let text = prefix(count).or_else(|| {
            prefix(Vec::from_iter(1..count).partition_point(|&count| prefix(count).is_some()))
        });
        let text = text.unwrap_or_default();

        let mut instructions = Vec::new();
        let mut lines = text.lines().skip_while(|line| line.starts_with(';'));
        for instruction in &module.instructions {
            // A string may hold line breaks, so an instruction runs to the comment with its offset.
            let comment = format!("; {:#010x}", instruction.offset);
            let text = match (lines.clone().next(), lines.any(|line| line.ends_with(&comment))) {
                (Some(first), true) => first.trim_end_matches(&comment).trim().into(),
                _ => instruction.words[1..]
                    .iter()
                    .take(16)
                    .fold(instruction.name(), |text, word| format!("{text} {word}")),
            };
            instructions.push(Listed { offset: instruction.offset, text });
        }

        let by_name = index(&instructions);
        let generator =
            text.lines().find_map(|line| line.strip_prefix("; Generator: ")?.split(';').next());
        let generator = generator
            .filter(|name| *name != "Khronos" && !name.starts_with("Unknown"))
            .map(Into::into);
        Self { instructions, generator, by_name }
    }

    /// Shows each instruction as its author wrote it. Returns their name for each of ours.
    pub fn adopt_source<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a str>,
    ) -> FxHashMap<String, String> {
        let ids = |text: &str| {
            Vec::from_iter(
                text.split(' ').filter(|token| token.starts_with('%')).map(str::to_owned),
            )
        };
        let mut renamed = FxHashMap::default();
        for (listed, line) in self.instructions.iter_mut().zip(lines) {
            let written =
                Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with(';')))
                    .join(" ");
            renamed.extend(ids(&listed.text).into_iter().zip(ids(&written)));
            listed.text = written;
        }
        self.by_name = index(&self.instructions);
        renamed
    }

    /// The position of the instruction that starts at or holds a byte.
    pub fn position(&self, offset: usize) -> Option<usize> {
        self.instructions.partition_point(|listed| listed.offset <= offset).checked_sub(1)
    }

    /// `name` includes its `%`.
    pub fn definition(&self, name: &str) -> Option<&Listed> {
        Some(&self.instructions[*self.by_name.get(name)?])
    }
}

impl Listed {
    pub fn result(&self) -> Option<&str> {
        self.text
            .split_once(" = ")
            .map(|(name, _)| name)
            .filter(|name| name.starts_with('%') && !name.contains(' '))
    }

    /// Where each word of the text stands, from the opcode on.
    pub fn tokens(&self) -> impl Iterator<Item = (Range<usize>, &str)> {
        let spans = self.text.split(' ').scan(0, |start, token| {
            let span = *start..*start + token.len();
            *start = span.end + 1;
            Some((span, token))
        });
        spans.skip(if self.result().is_some() { 2 } else { 0 })
    }

    pub fn opcode(&self) -> &str {
        self.tokens().next().map_or("", |(_, opcode)| opcode)
    }

    /// The type of the value that it defines, and where that stands.
    pub fn result_type(&self) -> Option<(Range<usize>, &str)> {
        let untyped = ["OpType", "OpLabel", "OpExtInstImport", "OpString", "OpDecorationGroup"];
        let typed = self.result().is_some()
            && !untyped.iter().any(|prefix| self.opcode().starts_with(prefix));
        self.tokens().nth(1).filter(|_| typed)
    }

    /// The ids that it uses, other than its type.
    pub fn operands(&self) -> impl Iterator<Item = (Range<usize>, &str)> {
        self.tokens()
            .skip(1 + usize::from(self.result_type().is_some()))
            .filter(|(_, token)| token.starts_with('%'))
    }
}

fn index(instructions: &[Listed]) -> FxHashMap<String, usize> {
    let positions = instructions.iter().enumerate().rev();
    positions
        .filter_map(|(position, listed)| Some((listed.result()?.to_owned(), position)))
        .collect()
}

fn disassemble(words: &[u32]) -> Option<String> {
    let options = [DisassembleOptions::ShowByteOffset, DisassembleOptions::FriendlyNames];
    let text = Context::new(TargetEnv::Universal_1_6).disassemble(words, options);
    text.ok().map(String::from_utf8_lossy_owned)
}

//! A module as a list of instructions.

use rspirv::grammar::{INSTRUCTION_TABLE, OperandKind};
use rspirv::spirv::{Capability, MAGIC_NUMBER, Op};
use rustc_hash::FxHashMap;

pub const HEADER_WORDS: usize = 5;

pub struct Module<'a> {
    pub words: &'a [u32],
    /// Up to the first whose length is impossible.
    pub instructions: Vec<Instruction<'a>>,
    definitions: FxHashMap<u32, usize>,
}

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    /// In bytes, as Mesa reports it.
    pub offset: usize,
    /// The first holds its length and opcode.
    pub words: &'a [u32],
}

pub fn is_spirv(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC_NUMBER.to_le_bytes()) || bytes.starts_with(&MAGIC_NUMBER.to_be_bytes())
}

/// In this machine's byte order, whichever the module was written in.
pub fn words(bytes: &[u8]) -> Vec<u32> {
    let convert = if bytes.starts_with(&MAGIC_NUMBER.to_be_bytes()) {
        u32::from_be_bytes
    } else {
        u32::from_le_bytes
    };
    bytes.as_chunks().0.iter().map(|&word| convert(word)).collect()
}

/// They come first, so the rest of the module is not read.
pub fn capabilities(words: &[u32]) -> Vec<String> {
    let pairs = words.get(HEADER_WORDS..).unwrap_or_default().as_chunks().0.iter();
    let declared = pairs.take_while(|[first, _]| *first == 2 << 16 | Op::Capability as u32);
    let known = declared.filter_map(|&[_, capability]| Capability::from_u32(capability));
    known.map(|capability| format!("{capability:?}")).collect()
}

/// Whether it is for OpenCL.
pub fn is_kernel(words: &[u32]) -> bool {
    capabilities(words).iter().any(|capability| capability == "Kernel")
}

impl<'a> Module<'a> {
    pub fn new(words: &'a [u32]) -> Self {
        let mut module =
            Self { words, instructions: Vec::new(), definitions: FxHashMap::default() };
        let mut at = HEADER_WORDS;
        while let Some(own) = words
            .get(at)
            .and_then(|first| words.get(at..at + (first >> 16) as usize))
            .filter(|own| !own.is_empty())
        {
            let instruction = Instruction { offset: 4 * at, words: own };
            if let Some(id) = instruction.result() {
                module.definitions.entry(id).or_insert(module.instructions.len());
            }
            module.instructions.push(instruction);
            at += own.len();
        }
        module
    }

    /// Major and minor.
    pub fn version(&self) -> (u8, u8) {
        let word = self.words.get(1).copied().unwrap_or(0);
        ((word >> 16) as u8, (word >> 8) as u8)
    }

    /// Those that the grammar knows.
    pub fn declared_capabilities(&self) -> impl Iterator<Item = Capability> {
        self.all(Op::Capability).filter_map(|declaration| Capability::from_u32(declaration.word(1)))
    }

    pub fn declared_extensions(&self) -> impl Iterator<Item = String> {
        self.all(Op::Extension).map(|declaration| declaration.string(1))
    }

    /// The name of the set that the instruction at `offset` is from, if it is an `OpExtInst`.
    pub fn find_instruction_set(&self, offset: usize) -> Option<String> {
        let instruction = self.at_offset(offset).filter(|each| each.op() == Some(Op::ExtInst))?;
        Some(self.definition(instruction.word(3))?.string(2))
    }

    pub fn definition(&self, id: u32) -> Option<Instruction<'a>> {
        Some(self.instructions[*self.definitions.get(&id)?])
    }

    pub fn at_offset(&self, offset: usize) -> Option<Instruction<'a>> {
        let after = self.instructions.partition_point(|instruction| instruction.offset <= offset);
        let found = self.instructions[after.checked_sub(1)?];
        (offset < found.offset + 4 * found.words.len()).then_some(found)
    }

    pub(crate) fn all(&self, op: Op) -> impl Iterator<Item = Instruction<'a>> {
        let instructions = self.instructions.iter().copied();
        instructions.filter(move |instruction| instruction.word(0) & 0xffff == op as u32)
    }
}

impl Instruction<'_> {
    /// `OpIAdd`, or the number of an opcode that we do not know.
    pub fn name(self) -> String {
        self.op().map_or_else(|| format!("Op{}", self.word(0) & 0xffff), |op| format!("Op{op:?}"))
    }

    pub fn result(self) -> Option<u32> {
        let operands = INSTRUCTION_TABLE.lookup_opcode(self.word(0) & 0xffff)?.operands;
        let position =
            operands.iter().take(2).position(|operand| operand.kind == OperandKind::IdResult)?;
        self.words.get(position + 1).copied()
    }

    pub(crate) fn op(self) -> Option<Op> {
        Op::from_u32(self.word(0) & 0xffff)
    }

    /// Zero past the end.
    pub(crate) fn word(self, position: usize) -> u32 {
        self.words.get(position).copied().unwrap_or(0)
    }

    pub(crate) fn string(self, position: usize) -> String {
        let bytes = self.words.iter().skip(position).flat_map(|word| word.to_le_bytes());
        String::from_utf8_lossy_owned(Vec::from_iter(bytes.take_while(|&byte| byte != 0)))
    }
}

//! The source that a module carries, if it was compiled with debug info.

use rspirv::spirv::Op;

use crate::Module;

/// The file name under which nirscope gives GLSL to glslang, which records it in the module.
pub const COMPILED_SOURCE_NAME: &str = "<input>";

pub struct Source {
    pub text: String,
    /// That of the instruction asked about, counted from one.
    pub line: Option<usize>,
}

impl Module<'_> {
    /// Whether nirscope compiled it from the user's GLSL.
    pub fn is_compiled_by_nirscope(&self) -> bool {
        let mut files = self.all(Op::Source).filter_map(|source| self.definition(source.word(3)));
        files.any(|file| file.op() == Some(Op::String) && file.string(2) == COMPILED_SOURCE_NAME)
    }

    /// The file that the instruction at `offset` came from, or else the first.
    pub fn source(&self, offset: Option<usize>) -> Option<Source> {
        let earlier = self
            .instructions
            .iter()
            .rev()
            .skip_while(|each| offset.is_none_or(|offset| each.offset > offset));
        let mut marks = earlier.filter(|each| {
            matches!(each.op(), Some(Op::Line | Op::NoLine | Op::Label | Op::FunctionEnd))
        });
        let mark = marks.next().filter(|mark| mark.op() == Some(Op::Line));
        let files = || self.all(Op::Source).filter(|source| source.words.len() > 4);
        let own = files().find(|source| mark.is_some_and(|mark| mark.word(1) == source.word(3)));
        let file = own.or_else(|| files().next())?;
        let later = self.instructions.iter().skip_while(|each| each.offset <= file.offset);
        let continued = later.take_while(|each| each.op() == Some(Op::SourceContinued));
        let text = continued.fold(file.string(4), |text, more| text + &more.string(1));
        // For SPIR-V 1.0, glslang puts its options ahead of the text.
        let preamble = text.find("#line 1\n").filter(|_| text.starts_with("// OpModuleProcessed"));
        let text = text[preamble.map_or(0, |start| start + "#line 1\n".len())..].into();
        Some(Source { text, line: own.and(mark).map(|mark| mark.word(2) as usize) })
    }
}

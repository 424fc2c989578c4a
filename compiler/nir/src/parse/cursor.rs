//! Words, and telling where a statement starts.

use crate::{Def, Shape};

/// No bracketed group of NIR's is longer.
const MAX_GROUP: usize = 4096;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    pub at: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Shader,
    Struct,
    Variable,
    Register,
    Declaration,
    Impl,
    Preamble,
    Block,
    If,
    Loop,
    /// `}`, alone or with `else {` or `continue {`.
    Close,
    Comment,
    Error,
    /// An instruction with a value.
    Def,
    /// Any other.
    Instr,
}

/// A value's number, and whether it was written in the old way.
pub type Name = (u32, bool);

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Self { text, at }
    }

    #[inline]
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// `accept` must treat all bytes outside ASCII alike.
    #[inline]
    pub fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        let start = self.at;
        self.at += self.text.as_bytes()[start..].iter().take_while(|&&byte| accept(byte)).count();
        &self.text[start..self.at]
    }

    #[inline]
    pub fn space(&mut self) -> &mut Self {
        self.at += self.text.as_bytes()[self.at..].iter().take_while(|&&byte| byte <= b' ').count();
        self
    }

    #[inline]
    pub fn word(&mut self) -> &'a str {
        self.space().take_while(|byte| byte > b' ')
    }

    pub fn identifier(&mut self) -> &'a str {
        self.space().take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }

    /// Here, with no space before it.
    #[inline]
    pub fn glued(&mut self, expected: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(expected.as_bytes());
        self.at += if found { expected.len() } else { 0 };
        found
    }

    #[inline]
    pub fn eat(&mut self, expected: &str) -> bool {
        self.attempt(|cursor| cursor.space().glued(expected).then_some(())).is_some()
    }

    /// Moves only if `read` succeeds.
    #[inline]
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    #[inline]
    pub fn number(&mut self) -> Option<u32> {
        self.take_while(|byte| byte.is_ascii_digit()).parse().ok()
    }

    /// What is within the next brackets.
    pub fn group(&mut self) -> Option<&'a str> {
        self.attempt(|cursor| {
            let rest = cursor.eat("(").then(|| cursor.rest())?;
            let mut depth = 1;
            let end = rest.bytes().take(MAX_GROUP).position(|byte| {
                depth += i32::from(byte == b'(') - i32::from(byte == b')');
                depth == 0
            })?;
            cursor.at += end + 1;
            Some(&rest[..end])
        })
    }

    /// `32x4`.
    #[inline]
    pub fn shape(&mut self) -> Option<Shape> {
        let bits = self.space().number()?.try_into().ok()?;
        Some(Shape {
            components: if self.glued("x") { self.number()?.try_into().ok()? } else { 1 },
            bits,
        })
    }

    /// `vec4 32`.
    pub fn legacy_shape(&mut self) -> Option<Shape> {
        let components = self.eat("vec").then(|| self.number())??.try_into().ok()?;
        Some(Shape { components, bits: self.space().number()?.try_into().ok()? })
    }

    /// `%5`, `ssa_5` or `r5`.
    #[inline]
    pub fn value(&mut self) -> Option<Name> {
        self.attempt(|cursor| {
            let (is_legacy, kind) = match cursor.space() {
                _ if cursor.glued("%") => (false, 0),
                _ if cursor.skip_name_comment().glued("ssa_") => (true, 0),
                _ if cursor.glued("r") => (true, Def::REGISTER),
                _ => return None,
            };
            Some((cursor.number().filter(|number| number & Def::REGISTER == 0)? | kind, is_legacy))
        })
    }

    /// Before 2021 a value could have a name, in a comment ahead of it.
    fn skip_name_comment(&mut self) -> &mut Self {
        self.attempt(|cursor| {
            (cursor.glued("/*") && !cursor.word().is_empty() && cursor.eat("*/"))
                .then(|| cursor.space().at)
        });
        self
    }

    /// `b5` or `block_5`.
    pub fn label(&mut self) -> Option<Name> {
        self.attempt(|cursor| {
            let is_legacy = cursor.eat("block_");
            (is_legacy || cursor.eat("b")).then(|| Some((cursor.number()?, is_legacy)))?
        })
    }

    pub fn skip_divergence(&mut self) -> &mut Self {
        _ = self.eat("con ") || self.eat("div ");
        self
    }

    /// `32x4 %5 =`, or `vec4 32 ssa_5 =`.
    #[inline]
    pub fn def(&mut self) -> Option<(Def, bool)> {
        self.attempt(|cursor| {
            let shape =
                cursor.skip_divergence().attempt(Self::shape).or_else(|| cursor.legacy_shape())?;
            let (number, is_legacy) = cursor.skip_divergence().value()?;
            // A register is written with no shape, so that number ends some other statement.
            if number & Def::REGISTER != 0 {
                return None;
            }
            // Its source's name for it may follow a dot.
            cursor.take_while(|byte| byte > b' ');
            cursor.eat("=").then_some((Def { number, shape }, is_legacy))
        })
    }

    /// `r1.xy =`.
    pub fn register_write(&mut self) -> bool {
        let write = |cursor: &mut Self| {
            cursor.skip_divergence().value().filter(|(number, _)| number & Def::REGISTER != 0)?;
            cursor.skip_index();
            cursor.take_while(|byte| byte == b'.' || byte.is_ascii_lowercase());
            cursor.eat("= ").then_some(())
        };
        self.attempt(write).is_some()
    }

    /// Into a register that is an array.
    pub fn skip_index(&mut self) {
        self.attempt(|cursor| {
            (cursor.glued("[")
                && !cursor.take_while(|byte| byte != b']' && byte != b'=').is_empty()
                && cursor.glued("]"))
            .then_some(())
        });
    }

    /// Stops at the next statement and says what it is, or at the end.
    #[inline]
    pub fn skip_to_start(&mut self) -> Option<Start> {
        let mut has_skipped = false;
        loop {
            let is_new_line = self.take_while(|byte| byte <= b' ').contains('\n');
            match self.start() {
                // In `align 16` and then `%5 = fadd` of another IR, 16 is not a bit size.
                Some(Start::Def) if has_skipped && !is_new_line && self.is_last_word_of_line() => {}
                Some(start) => return Some(start),
                None => {}
            }
            if self.word().is_empty() {
                return None;
            }
            has_skipped = true;
        }
    }

    fn is_last_word_of_line(mut self) -> bool {
        self.word();
        self.take_while(|byte| byte <= b' ').contains('\n')
    }

    /// Words such as `if` and `block` count only with what must follow them, since prose has them
    /// too.
    #[inline]
    fn start(mut self) -> Option<Start> {
        if self.rest().starts_with(|c: char| c.is_ascii_digit()) {
            return self.def().map(|_| Start::Def);
        }
        let mut ahead = self;
        let word = ahead.word();
        let (start, holds) = match word {
            "}" => (Start::Close, true),
            "//" | "/*" => (Start::Comment, true),
            "shader:" => (Start::Shader, ahead.eat("MESA_SHADER_")),
            "decl_var" => (Start::Variable, true),
            "struct" => (Start::Struct, !ahead.word().is_empty() && ahead.word() == "{"),
            "preamble" => (Start::Preamble, !ahead.word().is_empty() && ahead.is_before_block()),
            "decl_reg" => (Start::Register, ahead.legacy_shape().is_some()),
            "decl_function" => (Start::Declaration, true),
            "impl" => (Start::Impl, !ahead.word().is_empty() && ahead.word() == "{"),
            "block" => (Start::Block, ahead.label().is_some() && ahead.glued(":")),
            "if" => (Start::If, ahead.value().is_some()),
            "loop" => (Start::Loop, ahead.eat("{")),
            "error:" => (Start::Error, self.error_end().is_some()),
            "goto" => (Start::Instr, ahead.label().is_some()),
            "intrinsic" | "call" => (
                Start::Instr,
                !ahead.word().is_empty()
                    && (ahead.eat("(")
                        || ahead.is_before_statement()
                        || word == "call" && ahead.has_value_near()),
            ),
            "break" | "continue" | "return" | "halt" | "abort" => {
                (Start::Instr, ahead.is_before_statement())
            }
            "con" | "div" if ahead.eat("block ") || ahead.eat("loop ") => {
                return self.skip_divergence().space().start();
            }
            _ if word.starts_with('@') => {
                (Start::Instr, word.len() > 3 && word.as_bytes()[1].is_ascii_lowercase())
            }
            _ if self.def().is_some() => (Start::Def, true),
            _ => (Start::Instr, self.register_write()),
        };
        holds.then_some(start)
    }

    fn is_before_statement(mut self) -> bool {
        let mut ahead = self;
        let word = ahead.word();
        matches!(word, "" | "//" | "/*" | "}" | "error:" | "block" | "call" | "intrinsic")
            || word.starts_with('@')
            || self.def().is_some()
    }

    fn is_before_block(mut self) -> bool {
        matches!(self.skip_divergence().word(), "block" | "decl_var")
    }

    fn has_value_near(mut self) -> bool {
        self.value().is_some() || !self.word().is_empty() && self.value().is_some()
    }

    /// A variable's declaration runs to the next statement outside its initializer's braces.
    pub fn skip_declaration(&mut self) {
        let mut depth = 0;
        loop {
            let word = self.word();
            depth += word.matches('{').count() as isize - word.matches('}').count() as isize;
            let next = self
                .space()
                .start()
                .filter(|&start| depth <= 0 || !matches!(start, Start::Close | Start::Comment));
            // A variable may be called `return`.
            let next = next.filter(|&start| start != Start::Instr);
            if word.is_empty() || next.is_some() {
                return;
            }
        }
    }

    /// A `//` comment ends with its line, or where lines were joined, at the next statement.
    pub fn comment(&mut self) -> &'a str {
        let is_block = self.word() == "/*";
        let start = self.at;
        if is_block
            && let Some(end) =
                self.rest().bytes().take(MAX_GROUP).enumerate().position(|(at, byte)| {
                    byte == b'*' && self.rest().as_bytes().get(at + 1) == Some(&b'/')
                })
        {
            self.at += end + 2;
            return &self.text[start..start + end];
        }
        loop {
            let mut ahead = *self;
            let is_new_line = ahead.take_while(|byte| byte <= b' ').contains('\n');
            if is_new_line || ahead.rest().is_empty() || self.at > start && ahead.start().is_some()
            {
                return &self.text[start..self.at];
            }
            self.word();
        }
    }

    /// `error: condition (file.c:12)`.
    pub fn error(&mut self) -> String {
        self.word();
        let start = self.at;
        self.at = self.error_end().unwrap_or(start);
        self.text[start..self.at].split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn error_end(mut self) -> Option<usize> {
        (0..64).find_map(|_| {
            let word = self.word();
            (word.starts_with('(') && word.ends_with(')') && word.contains("nir_validate.c:"))
                .then_some(self.at)
        })
    }
}

//! A line with its parts' meanings, which each front end colours in its own way.

use std::fmt::{self, Write};
use std::ops::Range;

use anstyle::AnsiColor;

/// Whatever is put in is made [`printable`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    text: String,
    /// One for each byte.
    tones: Vec<Tone>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Dim,
    Strong,
    Fault,
    /// What explains a fault, and margins.
    Hint,
    Keyword,
    Type,
    Value,
    Added,
    Removed,
}

/// Text from a capture must not be able to drive the terminal. Keeps every byte offset.
pub fn printable(text: &str) -> String {
    Text::plain(text).text
}

/// Lines for a terminal or a pipe.
pub fn render(lines: impl IntoIterator<Item = Text>, colour: bool) -> String {
    let mut out = String::new();
    for line in lines {
        for (run, tone) in line.runs() {
            let style = if colour { tone.style() } else { anstyle::Style::new() };
            let _ = write!(out, "{style}{run}{style:#}");
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    out
}

impl Tone {
    /// Only those of the terminal's own colours that can be read on light and on dark.
    pub fn style(self) -> anstyle::Style {
        let plain = anstyle::Style::new();
        match self {
            Tone::Plain => plain,
            Tone::Dim => plain.dimmed(),
            Tone::Strong => plain.bold(),
            Tone::Fault => AnsiColor::Red.on_default().bold(),
            Tone::Hint => AnsiColor::BrightBlue.on_default().bold(),
            Tone::Keyword => AnsiColor::Magenta.on_default(),
            Tone::Type | Tone::Added => AnsiColor::Green.on_default(),
            Tone::Value => AnsiColor::Cyan.on_default(),
            Tone::Removed => AnsiColor::Red.on_default(),
        }
    }
}

impl Text {
    pub fn new(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().then(tone, text)
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(Tone::Plain, text)
    }

    pub fn then(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        for c in text.as_ref().chars() {
            if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                self.text.extend(std::iter::repeat_n(
                    if c.is_whitespace() { ' ' } else { '?' },
                    c.len_utf8(),
                ));
            } else {
                self.text.push(c);
            }
        }
        self.tones.resize(self.text.len(), tone);
        self
    }

    pub fn join(mut self, other: &Text) -> Self {
        self.text += &other.text;
        self.tones.extend(&other.tones);
        self
    }

    /// Cut or padded to this many characters.
    pub fn fitted(self, width: usize) -> Self {
        let padding = width.saturating_sub(self.text.chars().count());
        match self
            .text
            .char_indices()
            .nth(width)
            .and(self.text.char_indices().nth(width.saturating_sub(1)))
        {
            Some((end, _)) => self.slice(0..end).then(Tone::Dim, "…"),
            None => self.then(Tone::Plain, " ".repeat(padding)),
        }
    }

    /// Of bytes, between characters.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { text: self.text[range.clone()].into(), tones: self.tones[range].into() }
    }

    /// A range that is not within the line is left alone.
    pub fn paint(&mut self, range: Range<usize>, tone: Tone) {
        if self.text.get(range.clone()).is_some() {
            self.tones[range].fill(tone);
        }
    }

    pub fn painted(mut self, tone: Tone) -> Self {
        self.tones.fill(tone);
        self
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn runs(&self) -> impl Iterator<Item = (&str, Tone)> {
        self.tones.chunk_by(|a, b| a == b).scan(0, |start, run| {
            *start += run.len();
            Some((&self.text[*start - run.len()..*start], run[0]))
        })
    }

    /// The row that goes under this line, to point at some of its bytes.
    pub fn underline(&self, span: Range<usize>, label: &str, primary: bool) -> Self {
        // A report may have been read from a file, so its spans are not to be trusted.
        let column =
            |offset: usize| self.text.char_indices().take_while(|&(at, _)| at < offset).count();
        let (start, end) = (column(span.start), column(span.end));
        let (pen, tone) = if primary { ("^", Tone::Fault) } else { ("-", Tone::Hint) };
        let drawn = format!("{} {label}", pen.repeat(end.saturating_sub(start).max(1)));
        Self::plain(" ".repeat(start)).then(tone, drawn.trim_end())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl serde::Serialize for Text {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

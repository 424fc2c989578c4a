//! Putting toned text on the screen.

use std::ops::Range;

use nirscope_views::{Text, Tone};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub has_colour: bool,
}

impl Canvas<'_> {
    /// On the area's first row, from the text's column `left` on. An ellipsis marks what is cut
    /// off.
    pub fn put(&mut self, area: Rect, text: &Text, left: usize) {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return;
        }
        let (mut column, end) = (0, left + usize::from(area.width));
        for (run, tone) in text.runs() {
            let style = self.style(tone);
            for letter in run.chars() {
                let (start, width) = (column, letter.width().unwrap_or(0));
                column += width;
                if column > end {
                    self.buffer[(area.right() - 1, area.y)].set_char('…');
                    return;
                }
                if start >= left && width > 0 {
                    self.buffer[(area.x + (start - left) as u16, area.y)]
                        .set_char(letter)
                        .set_style(style);
                }
            }
        }
    }

    /// Where some bytes of a text are, once it has been put.
    pub fn place(area: Rect, text: &Text, span: Range<usize>, left: usize) -> Rect {
        let column =
            |offset| columns(text, offset).saturating_sub(left).min(area.width.into()) as u16;
        Rect {
            x: area.x + column(span.start),
            width: column(span.end) - column(span.start),
            height: 1,
            ..area
        }
    }

    pub fn emphasise(&mut self, area: Rect, modifier: Modifier) {
        self.buffer.set_style(area, Style::new().add_modifier(modifier));
    }

    /// One even bar, since reversed colours would make a patchwork.
    pub fn highlight(&mut self, area: Rect) {
        self.buffer.set_style(area, Style::reset().add_modifier(Modifier::REVERSED));
    }

    pub fn fill(&mut self, area: Rect, tone: Tone, symbol: &str) {
        let style = self.style(tone);
        for position in area.intersection(self.buffer.area).positions() {
            self.buffer[position].set_symbol(symbol).set_style(style);
        }
    }

    /// Sets everything, so that nothing is left of what was there.
    fn style(&self, tone: Tone) -> Style {
        let own = tone.style();
        let effects =
            [(anstyle::Effects::BOLD, Modifier::BOLD), (anstyle::Effects::DIMMED, Modifier::DIM)];
        let effects = effects.into_iter().filter(|(effect, _)| own.get_effects().contains(*effect));
        let style =
            effects.fold(Style::reset(), |style, (_, modifier)| style.add_modifier(modifier));
        match own.get_fg_color().filter(|_| self.has_colour) {
            Some(anstyle::Color::Ansi(colour)) => style.fg(Color::Indexed(colour as u8)),
            _ => style,
        }
    }
}

/// How wide a text is up to a byte.
pub fn columns(text: &Text, offset: usize) -> usize {
    text.as_str().get(..offset).unwrap_or(text.as_str()).width()
}

/// Broken at spaces where there are any, with the later lines indented.
pub fn wrapped(text: &Text, width: usize) -> Vec<Text> {
    const INDENT: &str = "    ";
    let (all, width) = (text.as_str(), width.max(4 * INDENT.len()));
    let (mut lines, mut start) = (Vec::new(), 0);
    while start < all.len() || lines.is_empty() {
        let indent = if lines.is_empty() { "" } else { INDENT };
        let mut used = indent.len();
        let overflow = all[start..].find(|letter: char| {
            used += letter.width().unwrap_or(0);
            used > width
        });
        let end = overflow.map_or(all.len(), |overflow| {
            let space = all[start..]
                .match_indices(' ')
                .map(|(at, _)| at)
                .take_while(|&at| at <= overflow)
                .last();
            start + space.filter(|&space| space > overflow / 2).unwrap_or(overflow)
        });
        lines.push(Text::plain(indent).join(&text.slice(start..end)));
        start = all.len() - all[end..].trim_start().len();
    }
    lines
}

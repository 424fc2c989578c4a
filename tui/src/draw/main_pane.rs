//! The main pane, with its cursor and the marks under faulty lines.

use nirscope_nir::Value;
use nirscope_views::{Text, Tone};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Modifier;

use super::canvas::{Canvas, columns, wrapped};
use super::lists::scrolled;
use crate::app::{App, Click, Pane};
use crate::page::{Cell, Cursor, Page, matches};

impl App {
    pub(super) fn draw_main(&mut self, canvas: &mut Canvas, area: Rect) {
        let page = self.main_page();
        let preface = match &page {
            Page::Notice(notice) => vec![Text::new(Tone::Dim, notice)],
            Page::Graph(graph) if graph.explanation.is_empty() => vec![Text::new(
                Tone::Dim,
                format!(
                    "{}. With the IR's cursor on an operand, this explains its dominance.",
                    graph.function
                ),
            )],
            Page::Graph(graph) => graph.explanation.clone(),
            Page::Code(_, code) => Vec::from_iter(code.values_heading()),
            Page::Diff(_, diff) => Vec::from_iter(diff.new.values_heading()),
            _ => Vec::new(),
        };
        let [gutter, area] = area.layout(&Layout::horizontal([Length(1), Fill(1)]));
        let preface =
            Vec::from_iter(preface.iter().flat_map(|line| wrapped(line, area.width.into())));
        area.rows().zip(&preface).for_each(|(row, line)| canvas.put(row, line, 0));
        let [_, area] = area.layout(&Layout::vertical([Length(preface.len() as u16), Fill(1)]));
        if page.len() == 0 || area.is_empty() {
            return;
        }
        let halves: [Rect; 2] = area.layout(&Layout::horizontal([Fill(1), Fill(1)]).spacing(1));
        let is_split = self.is_split();
        let column = |cell: &Cell| {
            if is_split && cell.origin.is_some() {
                halves[usize::from(cell.is_right)]
            } else {
                area
            }
        };
        let cursor = self.settle_cursor(&page, area, column);
        let selected = self.selection().filter(|_| matches!(page, Page::Code(..) | Page::Diff(..)));
        let selected =
            selected.and_then(|selection| Some((selection.origin.step, selection.value?)));
        if is_split {
            canvas.fill(Rect { x: halves[0].right(), width: 1, ..area }, Tone::Dim, "│");
        }

        let mut y = area.y;
        for row in cursor.top..page.len() {
            if y >= area.bottom() {
                break;
            }
            let line = Rect { y, height: 1, ..area };
            self.clicks.push((line, Click::Row(Pane::Main, row)));
            if row == cursor.row {
                canvas.put(Rect { y, ..gutter }, &Text::new(Tone::Hint, "▌"), 0);
            }
            let (mut first_value, mut height) = (0, 1);
            for cell in page.cells(row) {
                let place = Rect { y, height: area.bottom() - y, ..column(&cell) };
                self.draw_cell(
                    canvas,
                    place,
                    &cell,
                    Cursor { value: first_value, row, ..cursor },
                    selected,
                );
                let marks = marks(&cell, place.width.into(), cursor.left);
                for (under, mark) in place.rows().skip(1).zip(&marks) {
                    canvas.put(under, mark, 0);
                }
                first_value += cell.line.values.len();
                height = height.max(1 + marks.len() as u16);
            }
            y = y.saturating_add(height);
        }
    }

    /// `at` is the cell's row and its first value.
    fn draw_cell(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        cell: &Cell,
        at: Cursor,
        selected: Option<(usize, Value)>,
    ) {
        let (text, cursor) = (&cell.line.text, *self.cursor());
        canvas.put(area, text, at.left);
        for span in matches(text, &self.needle) {
            canvas.emphasise(
                Canvas::place(area, text, span, at.left),
                Modifier::UNDERLINED | Modifier::BOLD,
            );
        }
        for (position, value) in (at.value..).zip(&cell.line.values) {
            let place = Canvas::place(area, text, value.span.clone(), at.left);
            self.clicks.push((place, Click::Value(at.row, position)));
            if (at.row, position) == (cursor.row, cursor.value) {
                canvas.emphasise(place, Modifier::REVERSED);
            } else if selected.is_some()
                && selected == cell.origin.as_ref().map(|origin| (origin.step, value.value))
            {
                canvas.emphasise(place, Modifier::UNDERLINED | Modifier::BOLD);
            }
        }
    }

    /// Scrolls until the cursor's value, and the marks under its line, are in sight.
    fn settle_cursor(&mut self, page: &Page, area: Rect, column: impl Fn(&Cell) -> Rect) -> Cursor {
        let (cursor, height) = (self.cursor(), usize::from(area.height));
        cursor.row = cursor.row.min(page.len() - 1);
        let cells = page.cells(cursor.row);
        let values = Vec::from_iter(
            cells.iter().flat_map(|cell| cell.line.values.iter().map(move |value| (cell, value))),
        );
        cursor.value = cursor.value.min(values.len().saturating_sub(1));
        if let Some((cell, value)) = values.get(cursor.value) {
            let start = columns(&cell.line.text, value.span.start);
            let end = columns(&cell.line.text, value.span.end);
            cursor.left = cursor.left.max((end + 2).saturating_sub(column(cell).width.into()));
            if cursor.value + 1 < values.len() && start < cursor.left {
                cursor.left = if cursor.value == 0 { 0 } else { start };
            }
        }
        cursor.top = scrolled(cursor.top, cursor.row, page.len() + height.min(2), height);
        let left = cursor.left;
        let rows = |row| {
            1 + page
                .cells(row)
                .iter()
                .map(|cell| marks(cell, column(cell).width.into(), left).len())
                .max()
                .unwrap_or(0)
        };
        let mut needed: usize = (cursor.top..=cursor.row).map(rows).sum();
        while needed > height && cursor.top < cursor.row {
            needed -= rows(cursor.top);
            cursor.top += 1;
        }
        *cursor
    }
}

/// The rows under a line. A label that does not fit beside its pointer goes below it.
fn marks(cell: &Cell, width: usize, left: usize) -> Vec<Text> {
    let rows = |mark: &Text| {
        let all = mark.as_str();
        let mark = mark.slice(left.min(all.len() - all.trim_start().len())..all.len());
        let all = mark.as_str();
        let pointer = all.len() - all.trim_start().trim_start_matches(['^', '-']).len();
        if columns(&mark, usize::MAX) <= width {
            return vec![mark];
        }
        [vec![mark.slice(0..pointer)], wrapped(&mark.slice(pointer..all.len()), width)].concat()
    };
    cell.line.marks.iter().flat_map(rows).collect()
}

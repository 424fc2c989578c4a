//! The panes that are plain lists: compiles, passes, the inspector and the history.

use nirscope_views::{PassRow, Status, Text, Tone};
use ratatui::layout::Rect;

use super::canvas::Canvas;
use crate::app::{App, Click, Pane};
use crate::loading::CENTRED;

/// What a list needs in order to be drawn.
struct List<F> {
    pane: Pane,
    count: usize,
    selected: Option<usize>,
    top: usize,
    left: usize,
    line: F,
}

impl App {
    pub(super) fn draw_items(&mut self, canvas: &mut Canvas, area: Rect) {
        let document = self.document.clone();
        let line = |position: usize| {
            let item = &document.items[position];
            let sign = match item.status {
                Status::Failed(_) => "✗",
                Status::Accepted | Status::Matched => "✓",
                Status::Skipped => "–",
                Status::Unknown => "·",
            };
            let about = match item.status {
                Status::Failed(_) | Status::Skipped => {
                    Text::new(item.status.tone(), format!("{} ", item.status.name()))
                }
                _ => Text::default(),
            };
            let title =
                item.title.clone().or_else(|| document.request(position)).unwrap_or_default();
            Text::new(item.status.tone(), sign)
                .then(Tone::Strong, format!(" {} ", item.name))
                .join(&about)
                .then(Tone::Plain, title)
        };
        let list = List {
            pane: Pane::Items,
            count: document.items.len(),
            selected: Some(self.item),
            top: self.items_top,
            left: 0,
            line,
        };
        self.items_top = self.draw_list(canvas, area, list);
    }

    pub(super) fn draw_passes(&mut self, canvas: &mut Canvas, area: Rect) {
        let Some(compilation) = self.open.compilation.clone() else { return };
        let selected = Some(self.pass_row()).filter(|&row| {
            self.filter.is_empty()
                || self.open.passes.get(row) == Some(&PassRow::Pass(self.open.step))
        });
        let rows = std::mem::take(&mut self.open.passes);
        let base = self.open.base;
        let width = usize::from(area.width.saturating_sub(1));
        let line = |row: usize| match rows[row] {
            PassRow::Shader(step) => Text::new(Tone::Strong, compilation.shader_title(step)),
            PassRow::Idle(_, count) => Text::new(Tone::Dim, format!("  ⋯ {count} idle")),
            PassRow::Pass(step) => {
                let pass = compilation.pass(step);
                let effect = pass.effect();
                let sign = if pass.at_fault {
                    "✗ "
                } else if base == Some(step) {
                    "◆ "
                } else {
                    "  "
                };
                let name =
                    if width < 36 { pass.name.replacen("nir_", "", 1) } else { pass.name.clone() };
                let name = Text::new(pass.tone(), format!("{sign}{name}"));
                name.fitted(width.saturating_sub(effect.as_str().len() + 1))
                    .then(Tone::Plain, " ")
                    .join(&effect)
            }
        };
        let list = List {
            pane: Pane::Passes,
            count: rows.len(),
            selected,
            top: self.open.passes_top,
            left: 0,
            line,
        };
        self.open.passes_top = self.draw_list(canvas, area, list);
        self.open.passes = rows;
    }

    pub(super) fn draw_entries(&mut self, canvas: &mut Canvas, area: Rect, pane: Pane) {
        let (entries, cursor) = (self.entries(pane), *self.entry_cursor(pane));
        let selected = (self.focus == pane || pane == Pane::History)
            .then_some(cursor.row.min(entries.len().saturating_sub(1)));
        let list = List {
            pane,
            count: entries.len(),
            selected,
            top: cursor.top,
            left: cursor.left,
            line: |row: usize| entries[row].text.clone(),
        };
        self.entry_cursor(pane).top = self.draw_list(canvas, area, list);
    }

    /// Returns the first row in sight.
    fn draw_list(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        list: List<impl Fn(usize) -> Text>,
    ) -> usize {
        let top = scrolled(list.top, list.selected.unwrap_or(0), list.count, area.height.into());
        for (place, row) in area.rows().zip(top..list.count) {
            canvas.put(
                Rect { x: place.x + 1, width: place.width.saturating_sub(1), ..place },
                &(list.line)(row),
                list.left,
            );
            self.clicks.push((place, Click::Row(list.pane, row)));
            match list.selected == Some(row) {
                true if self.focus == list.pane => canvas.highlight(place),
                true => canvas.put(place, &Text::new(Tone::Hint, "▌"), 0),
                false => {}
            }
        }
        top
    }
}

/// The first row in sight, moved as little as it takes to show `row` with some of what is around
/// it.
pub(super) fn scrolled(top: usize, row: usize, count: usize, height: usize) -> usize {
    let margin = (height.saturating_sub(1) / 2).min(2);
    let top = if top == CENTRED { row.saturating_sub(height / 2) } else { top };
    top.max((row + margin + 1).saturating_sub(height))
        .min(row.saturating_sub(margin))
        .min(count.saturating_sub(height))
}

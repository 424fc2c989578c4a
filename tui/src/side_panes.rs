//! What the inspector and the history say of the cursor's place.

use nirscope_views::{Entry, Operand, Text, Tone};

use crate::app::{App, Pane, Selection};
use crate::page::{Page, Tab};

const MAX_USES: usize = 200;

impl App {
    pub(crate) fn entries(&self, pane: Pane) -> Vec<Entry> {
        let remark = |text: &str| vec![Text::new(Tone::Dim, text).into()];
        match (pane, self.history()) {
            (Pane::History, Some(Ok(entries))) => entries.clone(),
            (Pane::History, Some(Err(why))) => remark(&format!("{why:#}")),
            (Pane::History, None) => {
                remark(if self.is_busy { "…" } else { "The cursor is on no value." })
            }
            _ if self.tab == Tab::Spirv => {
                match (self.main_page(), self.open.cursors[Tab::Spirv as usize].row) {
                    (Page::Spirv(spirv), row) if row < spirv.row_count() => spirv.inspect(row),
                    _ => Vec::new(),
                }
            }
            _ => self.selection().map(|selection| inspect(&selection)).unwrap_or_default(),
        }
    }
}

/// The value under the cursor, and the operands of the line that it is on.
fn inspect(Selection { origin, value, operand }: &Selection) -> Vec<Entry> {
    let (code, Some(site)) = (&origin.code, origin.site) else { return Vec::new() };
    let inspection = value.map(|value| code.inspect(value, MAX_USES));
    // On its own line, the definition is in sight already.
    let heading = inspection.iter().flat_map(|inspection| {
        inspection.heading().into_iter().take(1 + usize::from(operand.is_some()))
    });
    let uses = inspection.iter().flat_map(|inspection| inspection.usages());
    heading
        .chain(value.and_then(|value| code.beside(value)).map(Entry::from))
        .chain(code.faults(site))
        .chain(Operand::entries(&code.operands(site)))
        .chain(uses)
        .collect()
}

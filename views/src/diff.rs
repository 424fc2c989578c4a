//! What changed between two snapshots, laid out in one column or two.

use std::sync::Arc;

use nirscope_nir::Site;
use nirscope_nir::compare::{Change, Edit};
use nirscope_nir::print::Row;
use serde_json::{Value, json};

use crate::code::matching;
use crate::{Code, CodeLine, Text, Tone};

const CONTEXT: usize = 3;

pub struct Diff {
    pub old: Arc<Code>,
    pub new: Arc<Code>,
    pub rows: Vec<DiffRow>,
    /// How many lines were removed, added, altered and moved.
    counts: [usize; 4],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Unified,
    SideBySide,
}

#[derive(Clone, Copy)]
pub enum DiffRow {
    /// So many lines that are the same.
    Fold(usize),
    /// In the unified layout, only one of the two.
    Lines { old: Option<Side>, new: Option<Side> },
}

#[derive(Clone, Copy)]
pub struct Side {
    pub row: Row,
    pub edit: Edit,
}

impl Diff {
    /// With `same_shader`, instructions are followed by their identities. One whose value differs
    /// counts as altered.
    pub fn new(old: Arc<Code>, new: Arc<Code>, same_shader: bool, layout: Layout) -> Self {
        let mut changes = matching(&old.shader, &new.shader, same_shader).diff(&new.tables);
        for change in changes.iter_mut().filter(|change| change.edit == Edit::Same) {
            let value =
                |code: &Code, row: Option<Row>| Some(code.sighting(row?.value()?)?.components);
            if value(&old, change.old)
                .zip(value(&new, change.new))
                .is_some_and(|(old, new)| old != new)
            {
                change.edit = Edit::Altered;
            }
        }
        let count = |edit| changes.iter().filter(|change| change.edit == edit).count();
        let counts = [
            count(Edit::Removed),
            count(Edit::Added),
            count(Edit::Altered),
            count(Edit::Moved) / 2,
        ];
        let runs = Vec::from_iter(
            changes.chunk_by(|a, b| (a.edit == Edit::Same) == (b.edit == Edit::Same)),
        );
        let mut rows = Vec::new();
        for (position, run) in runs.iter().enumerate() {
            if run[0].edit != Edit::Same {
                lay_out(run, layout, &mut rows);
                continue;
            }
            let lead = CONTEXT * usize::from(position > 0);
            let tail = CONTEXT * usize::from(position + 1 < runs.len());
            if run.len() <= lead + tail + 1 && runs.len() > 1 {
                lay_out(run, layout, &mut rows);
            } else {
                lay_out(&run[..lead], layout, &mut rows);
                rows.push(DiffRow::Fold(run.len() - lead - tail));
                lay_out(&run[run.len() - tail..], layout, &mut rows);
            }
        }
        Self { old, new, rows, counts }
    }

    pub fn is_empty(&self) -> bool {
        self.counts == [0; 4]
    }

    /// `3 removed, 12 added`.
    pub fn summary(&self) -> String {
        let parts = self
            .counts
            .iter()
            .zip(["removed", "added", "altered", "moved"])
            .filter(|(count, _)| **count > 0);
        if self.is_empty() {
            "no change".into()
        } else {
            Vec::from_iter(parts.map(|(count, what)| format!("{count} {what}"))).join(", ")
        }
    }

    /// The row that has a site of the new snapshot.
    pub fn row_of(&self, site: Site) -> Option<usize> {
        self.rows.iter().position(|row| {
            matches!(row, DiffRow::Lines { new: Some(side), .. } if side.row.site() == Some(site))
        })
    }

    /// One side's line, after its sign. `indent` is the width of one level of nesting.
    pub fn line(&self, side: Side, is_new: bool, indent: usize) -> CodeLine {
        let CodeLine { text, mut values, marks } =
            if is_new { &self.new } else { &self.old }.line(side.row, indent);
        let (sign, tone) = match (side.edit, is_new) {
            (Edit::Same, _) => ("  ", Tone::Dim),
            (Edit::Moved, false) => ("< ", Tone::Hint),
            (Edit::Moved, true) => ("> ", Tone::Hint),
            (_, false) => ("- ", Tone::Removed),
            (_, true) => ("+ ", Tone::Added),
        };
        let text = if matches!(side.edit, Edit::Same | Edit::Moved) || !marks.is_empty() {
            text
        } else {
            text.painted(tone)
        };
        for value in values.iter_mut() {
            value.span = value.span.start + sign.len()..value.span.end + sign.len();
        }
        let marks = marks.iter().map(|mark| Text::plain("  ").join(mark)).collect();
        CodeLine { text: Text::new(tone, sign).join(&text), values, marks }
    }

    /// `column` is the width of each side, if there are two.
    pub fn lines(&self, column: Option<usize>) -> Vec<Text> {
        let lines = |row: &DiffRow| match (*row, column) {
            (DiffRow::Fold(count), _) => vec![DiffRow::fold(count)],
            (DiffRow::Lines { old, new }, Some(width)) => {
                let text = |side: Option<Side>, is_new| {
                    side.map(|side| self.line(side, is_new, 2).text).unwrap_or_default()
                };
                vec![
                    text(old, false)
                        .fitted(width)
                        .then(Tone::Dim, " │ ")
                        .join(&text(new, true).fitted(width)),
                ]
            }
            (DiffRow::Lines { old, new }, None) => {
                let line =
                    new.or(old).map(|side| self.line(side, new.is_some(), 4)).unwrap_or_default();
                [line.text].into_iter().chain(line.marks).collect()
            }
        };
        self.rows.iter().flat_map(lines).collect()
    }

    /// Each line that is not the same. An altered or a moved one is listed for each side.
    pub fn changes(&self) -> Vec<Value> {
        let change = |side: Option<Side>, name: &str, code: &Code| {
            let Side { row, edit } = side.filter(|side| side.edit != Edit::Same)?;
            let mut change = json!({
                "edit": format!("{edit:?}").to_lowercase(),
                "side": name,
                "text": code.printer().row(row).text
            });
            if code.values.is_some() {
                change["components"] =
                    json!(row.value().and_then(|value| Some(code.sighting(value)?.components)));
            }
            Some(change)
        };
        let sides = self.rows.iter().flat_map(|row| match *row {
            DiffRow::Lines { old, new } => {
                [change(old, "old", &self.old), change(new, "new", &self.new)]
            }
            DiffRow::Fold(_) => [None, None],
        });
        sides.flatten().collect()
    }
}

impl DiffRow {
    pub fn fold(count: usize) -> Text {
        Text::new(Tone::Dim, format!("⋯ {count} lines the same"))
    }

    pub fn is_change(self) -> bool {
        matches!(
            self,
            DiffRow::Lines { old, new } if old.or(new).is_some_and(|side| side.edit != Edit::Same)
        )
    }
}

fn lay_out(changes: &[Change], layout: Layout, rows: &mut Vec<DiffRow>) {
    let side = |change: &Change, row: Option<Row>| Some(Side { row: row?, edit: change.edit });
    let is_paired = |change: &Change| change.old.is_some() && change.new.is_some();
    for group in changes.chunk_by(|a, b| is_paired(a) == is_paired(b)) {
        let is_hidden = |side: &Side| layout == Layout::Unified && side.edit == Edit::Same;
        let mut old = group
            .iter()
            .filter_map(|change| side(change, change.old))
            .filter(|side| !is_hidden(side));
        let mut new = group.iter().filter_map(|change| side(change, change.new));
        rows.extend(std::iter::from_fn(|| {
            let old = old.next();
            let new = if old.is_some() && layout == Layout::Unified { None } else { new.next() };
            old.or(new).map(|_| DiffRow::Lines { old, new })
        }));
    }
}

//! A diff in which renumbering values, blocks or variables is no change.

use std::mem::discriminant;

use super::{Matching, align, hash};
use crate::print::{Part, Printer, Row};
use crate::{Tables, Value};

/// A row of the old snapshot, of the new one, or of both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub edit: Edit,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Same,
    /// The instruction was kept, and altered where it stands.
    Altered,
    Removed,
    Added,
    /// One end of a move: the change has only an old row, or only a new one.
    Moved,
}

impl Matching<'_> {
    /// Every row of both snapshots, in order.
    pub fn diff(&self, tables: &Tables) -> Vec<Change> {
        let before = Printer { shader: self.old, tables };
        let after = Printer { shader: self.new, tables };
        let (old, new) = (before.rows(), after.rows());
        let old_tokens = Vec::from_iter(
            old.iter().map(|&row| token(before, row, |value| self.old_token(value))),
        );
        let new_tokens =
            Vec::from_iter(new.iter().map(|&row| token(after, row, |value| self.new_token(value))));
        let mut changes = Vec::with_capacity(old.len().max(new.len()));
        for stretch in align(&old_tokens, &new_tokens) {
            let (old, new) = (&old[stretch.old], &new[stretch.new]);
            if stretch.is_same {
                changes.extend(old.iter().zip(new).map(|(&old, &new)| {
                    let is_altered = old
                        .value()
                        .zip(new.value())
                        .is_some_and(|(old, new)| self.has_changed(old, new));
                    Change {
                        edit: if is_altered { Edit::Altered } else { Edit::Same },
                        old: Some(old),
                        new: Some(new),
                    }
                }));
                continue;
            }
            changes.extend(old.iter().map(|&row| {
                let edit = row
                    .value()
                    .and_then(|value| self.later(value))
                    .map_or(Edit::Removed, |_| Edit::Moved);
                Change { edit, old: Some(row), new: None }
            }));
            changes.extend(new.iter().map(|&row| {
                let edit = row
                    .value()
                    .and_then(|value| self.earlier(value))
                    .map_or(Edit::Added, |_| Edit::Moved);
                Change { edit, old: None, new: Some(row) }
            }));
        }
        changes
    }
}

fn token(printer: Printer, row: Row, of_value: impl Fn(Value) -> u64) -> u64 {
    let (shader, kind) = (printer.shader, discriminant(&row.part));
    match row.part {
        Part::Instr(function, instr) => of_value((function, instr)),
        Part::If(function, condition, _) => hash((kind, of_value((function, condition)))),
        Part::Variable(id) => {
            let variable = &shader[id];
            let location = (variable.location, variable.driver_location);
            hash((
                &variable.name,
                shader.type_name(variable.ty),
                variable.mode,
                location,
                (variable.descriptor_set, variable.binding, variable.flags),
                &variable.initializer,
            ))
        }
        Part::ConstantData => hash(&shader.constant_data),
        Part::Block(..) | Part::Else | Part::Loop | Part::Continue | Part::Close => hash(kind),
        _ => hash(printer.row(row).text),
    }
}

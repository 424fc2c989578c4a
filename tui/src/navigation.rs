//! Moving about: within a pane, between passes, and from a value to its definition and uses.

use nirscope_nir::{Site, Use};
use nirscope_views::{PassRow, Target};

use crate::app::{App, Goal, Pane, Place, Selection};
use crate::loading::CENTRED;
use crate::page::{Cursor, Page, Tab};

const MAX_TRAIL: usize = 1000;

/// How far a key scrolls sideways, on a line with no value to move to.
const SIDEWAYS: isize = 8;

impl App {
    pub(crate) fn move_rows(&mut self, pane: Pane, distance: isize) {
        let row = match pane {
            Pane::Items => self.item,
            Pane::Passes => self.pass_row(),
            Pane::Main => self.cursor().row,
            Pane::Inspector | Pane::History => self.entry_cursor(pane).row,
        };
        let row = row.saturating_add_signed(distance);
        // A heading stands for the step under it.
        let is_heading =
            pane == Pane::Passes && matches!(self.open.passes.get(row), Some(PassRow::Shader(_)));
        self.select(pane, row.saturating_sub(usize::from(is_heading && distance < 0)));
    }

    pub(crate) fn select(&mut self, pane: Pane, row: usize) {
        let within = |count: usize| row.min(count.saturating_sub(1));
        match pane {
            Pane::Items if within(self.document.items.len()) != self.item => {
                self.is_item_chosen = true;
                let was_failure = self.has_failed();
                self.open_item(within(self.document.items.len()));
                if was_failure || self.has_failed() {
                    self.land();
                }
            }
            Pane::Items => {}
            Pane::Passes => {
                let step =
                    self.open.passes.get(within(self.open.passes.len())).map(|row| row.step());
                if let Some(step) = step {
                    self.step_to(step);
                }
            }
            Pane::Main => {
                let row = within(self.main_page().len());
                *self.cursor() = Cursor { row, value: 0, left: 0, ..*self.cursor() };
                self.has_moved();
            }
            Pane::Inspector | Pane::History => {
                self.entry_cursor(pane).row = within(self.entries(pane).len())
            }
        }
    }

    pub(crate) fn move_sideways(&mut self, distance: isize) {
        if matches!(self.focus, Pane::Inspector | Pane::History) {
            let cursor = self.entry_cursor(self.focus);
            return cursor.left = cursor.left.saturating_add_signed(distance * SIDEWAYS);
        }
        if self.focus != Pane::Main {
            return self.focus = if distance > 0 { Pane::Main } else { self.focus };
        }
        let cells = self.main_page().cells(self.open.cursors[self.tab as usize].row);
        let width = self.main_width();
        let count: usize = cells.iter().map(|cell| cell.line.values.len()).sum();
        let widest =
            cells.iter().map(|cell| cell.line.text.as_str().chars().count()).max().unwrap_or(0);
        let cursor = self.cursor();
        match cursor.value.checked_add_signed(distance).filter(|&value| value < count) {
            Some(value) => cursor.value = value,
            None if distance > 0 => {
                cursor.left = (cursor.left + SIDEWAYS as usize)
                    .min(cursor.left.max(widest.saturating_sub(width / 2)))
            }
            None => cursor.left = cursor.left.saturating_sub(SIDEWAYS as usize),
        }
        self.has_moved();
    }

    /// To the next or the previous pass that is listed.
    pub(crate) fn step_pass(&mut self, is_forward: bool) {
        let mut steps = self
            .open
            .passes
            .iter()
            .filter(|row| matches!(row, PassRow::Pass(_)))
            .map(|row| row.step());
        let now = self.open.step;
        match if is_forward {
            steps.find(|&step| step > now)
        } else {
            steps.rfind(|&step| step < now)
        } {
            Some(step) => self.step_to(step),
            None => self.say(if is_forward {
                "This is the last pass."
            } else {
                "This is the first pass."
            }),
        }
    }

    pub(crate) fn go_to(&mut self, step: usize, goal: Option<Goal>) {
        self.open.step = step;
        if goal.is_some() {
            (self.open.goal, self.open.anchor) = (goal, None);
        }
    }

    /// What Enter does.
    pub(crate) fn activate(&mut self) {
        match (self.focus, self.open.passes.get(self.pass_row())) {
            (Pane::Passes, Some(&PassRow::Idle(first, count))) => {
                self.open.unfolded.push(first..first + count);
                self.list_passes();
            }
            (Pane::Items | Pane::Passes, _) => self.focus = Pane::Main,
            (Pane::Main, _) => self.follow_cursor(),
            (pane, _) => {
                let row = self.entry_cursor(pane).row;
                // A heading leads where the line under it does.
                let target =
                    self.entries(pane).iter().skip(row).take(2).find_map(|entry| entry.target);
                if let Some(target) = target {
                    self.jump(target);
                }
            }
        }
    }

    /// To the next or the previous use of the value under the cursor.
    pub(crate) fn step_use(&mut self, is_forward: bool) {
        let Some(Selection { origin, value: Some(value), operand }) = self.selection() else {
            return self.say("The cursor is on no value.");
        };
        let (uses, name) = (origin.code.shader.uses(value), origin.code.shader.value_name(value));
        if uses.is_empty() {
            return self.say(format!("{name} has no uses."));
        }
        let position = uses
            .iter()
            .position(|each| (Some(each.site), Some(each.operand)) == (origin.site, operand));
        let next = if is_forward {
            position.map_or(0, |position| position + 1)
        } else {
            position.unwrap_or(0) + uses.len() - 1
        } % uses.len();
        let Use { site, operand } = uses[next];
        self.jump(Target::Site(site, Some(operand)));
        self.say(format!("Use {} of {} of {name}.", next + 1, uses.len()));
    }

    /// To the start of the next or the previous run of changed lines.
    pub(crate) fn step_change(&mut self, is_forward: bool) {
        let Page::Diff(_, diff) = self.main_page() else {
            return self.say("There is nothing to search for; / begins a search.");
        };
        let mut starts = (0..diff.rows.len()).filter(|&row| {
            diff.rows[row].is_change() && !(row > 0 && diff.rows[row - 1].is_change())
        });
        let now = self.cursor().row;
        match if is_forward {
            starts.find(|&row| row > now)
        } else {
            starts.rfind(|&row| row < now)
        } {
            Some(row) => *self.cursor() = Cursor { row, top: CENTRED, ..Cursor::default() },
            None => self.say("There are no more changes."),
        }
    }

    /// To the item's failure; from there, or if it has none, to the next item's.
    pub(crate) fn step_failure(&mut self) {
        let is_there = self.has_failed()
            && self.open.anchor.is_none()
            && !self.open.has_moved
            && self.open.compilation.as_ref().is_some_and(|own| own.landing.step == self.open.step);
        let (items, start) = (&self.document.items, self.item + usize::from(is_there));
        let failed = (start..start + items.len())
            .map(|item| item % items.len())
            .find(|&item| !items[item].failures.is_empty());
        let Some(item) = failed else { return self.say("Nothing has failed.") };
        self.remember();
        self.open_item(item);
        self.land();
        self.focus = Pane::Main;
    }

    pub(crate) fn go_back(&mut self) {
        let Some(Place { item, step, tab, cursor }) = self.trail.pop() else {
            return self.say("There is nowhere to go back to.");
        };
        if item != self.item {
            self.open_item(item);
        }
        let step = step.min(
            self.open
                .compilation
                .as_ref()
                .map_or(0, |compilation| compilation.len().saturating_sub(1)),
        );
        self.go_to(step, (tab == Tab::Ir).then_some(Goal::Cursor(cursor)));
        (self.tab, self.focus) = (tab, Pane::Main);
        if tab != Tab::Ir {
            *self.cursor() = cursor;
        }
    }

    pub(crate) fn remember(&mut self) {
        let place =
            Place { item: self.item, step: self.open.step, tab: self.tab, cursor: *self.cursor() };
        self.trail.drain(..(self.trail.len() + 1).saturating_sub(MAX_TRAIL));
        self.trail.push(place);
    }

    /// In the IR that is shown. A row that is out of sight comes to the middle.
    pub(crate) fn put_cursor(&mut self, site: Site, operand: Option<usize>) {
        let Some((_, code)) = self.open.shown.clone() else { return };
        let Some(row) = code.row_of(site) else {
            return self.say("No instruction of the function defines that.");
        };
        let value = code
            .line(code.rows[row], 0)
            .values
            .iter()
            .position(|value| value.operand == operand)
            .unwrap_or(0);
        let (height, cursor) = (self.height(Pane::Main), &mut self.open.cursors[Tab::Ir as usize]);
        let is_in_sight =
            cursor.row != 0 && (cursor.top..cursor.top.saturating_add(height)).contains(&row);
        *cursor =
            Cursor { row, value, top: if is_in_sight { cursor.top } else { CENTRED }, left: 0 };
    }

    pub(crate) fn entry_cursor(&mut self, pane: Pane) -> &mut Cursor {
        &mut self.open.entry_cursors[usize::from(pane == Pane::History)]
    }

    pub(crate) fn has_moved(&mut self) {
        self.open.anchor = None;
        self.open.has_moved = true;
        self.open.entry_cursors[0] = Cursor::default();
    }

    fn has_failed(&self) -> bool {
        self.open.compilation.as_ref().is_some_and(|compilation| compilation.failure().is_some())
    }

    /// The cursor stays on its value, and a view that passes do not change gives way to the IR.
    fn step_to(&mut self, step: usize) {
        self.open.anchor = self.open.anchor.take().or_else(|| self.selection_in(Tab::Ir));
        self.go_to(step, None);
        if !matches!(self.tab, Tab::Ir | Tab::Diff | Tab::Graph) {
            self.tab = Tab::Ir;
        }
    }

    fn follow_cursor(&mut self) {
        let row = self.cursor().row;
        let target = match (self.main_page(), self.selection()) {
            (Page::Graph(graph), _) => Some(Target::Site(graph.site(row), None)),
            (Page::Spirv(spirv), _) if row < spirv.row_count() => {
                spirv.inspect(row).iter().rev().find_map(|entry| entry.target)
            }
            (
                Page::Code(..) | Page::Diff(..),
                Some(Selection { value: Some(value), operand: Some(_), .. }),
            ) => Some(Target::Site(value.into(), None)),
            (Page::Diff(..), Some(selection)) => {
                selection.origin.site.map(|site| Target::Site(site, None))
            }
            (Page::Code(..), Some(_)) => return self.step_use(true),
            _ => None,
        };
        if let Some(target) = target {
            self.jump(target);
        }
    }

    fn jump(&mut self, target: Target) {
        let step = self.selection().map_or(self.open.step, |selection| selection.origin.step);
        self.remember();
        self.has_moved();
        self.focus = Pane::Main;
        self.tab = if let Target::Spirv(_) = target { Tab::Spirv } else { Tab::Ir };
        match target {
            Target::Site(site, operand) => self.go_to(step, Some(Goal::Site(site, operand))),
            Target::Step(step, site) => self.go_to(step, Some(Goal::Site(site, None))),
            Target::Spirv(row) => {
                *self.cursor() = Cursor { row, top: CENTRED, ..Cursor::default() }
            }
        }
    }
}

//! The state of the interface.

use std::sync::Arc;

use anyhow::Result;
use nirscope_nir::{Site, Value};
use nirscope_views::{Code, Compilation, Document, Layout, PassRow, Text, Tone, Watch};
use ratatui::layout::Rect;

use crate::loading::Loads;
use crate::page::{Cursor, Origin, Page, Tab};

pub struct App {
    pub(crate) title: String,
    pub(crate) has_colour: bool,
    pub(crate) document: Arc<Document>,
    /// How many compiles a replay has done, and of how many.
    pub(crate) progress: Option<(usize, usize)>,
    /// Why it did not finish.
    pub(crate) problem: Option<String>,
    pub(crate) item: usize,
    /// The user has picked the item, so a replay's end does not move away from it.
    pub(crate) is_item_chosen: bool,
    pub(crate) open: Open,

    pub(crate) focus: Pane,
    pub(crate) tab: Tab,
    pub(crate) layout: Layout,
    pub(crate) is_zoomed: bool,
    /// Where there is room for only one of the two, the history stands in the inspector's place.
    pub(crate) prefers_history: bool,
    pub(crate) shows_idle: bool,
    pub(crate) filter: String,
    pub(crate) needle: String,
    /// The ID that is being typed.
    pub(crate) invocation: String,
    pub(crate) prompt: Option<Prompt>,
    /// How far the help is scrolled, if it is open.
    pub(crate) help: Option<usize>,
    pub(crate) message: Option<Text>,
    pub(crate) trail: Vec<Place>,
    pub(crate) items_top: usize,

    /// As of the last drawing.
    pub(crate) areas: Vec<(Rect, Pane)>,
    pub(crate) clicks: Vec<(Rect, Click)>,
    pub(crate) is_busy: bool,
}

/// All that belongs to the item that is open.
#[derive(Default)]
pub(crate) struct Open {
    pub compilation: Option<Arc<Compilation>>,
    pub passes: Vec<PassRow>,
    pub passes_top: usize,
    /// Runs of idle steps that are listed.
    pub unfolded: Vec<std::ops::Range<usize>>,
    pub step: usize,
    /// The step that diffs start from, if it is not the one before.
    pub base: Option<usize>,
    /// Whose values are beside the IR.
    pub watch: Option<Watch>,
    /// The latest snapshot that has loaded, which the IR's cursor is in.
    pub shown: Option<(usize, Arc<Code>)>,
    /// Where that cursor is to go when `step` has loaded. Otherwise it stays on its value.
    pub goal: Option<Goal>,
    /// The value that the user last put it on, which it returns to wherever that exists.
    pub anchor: Option<Selection>,
    /// The user has moved a cursor since the item was opened.
    pub has_moved: bool,
    pub cursors: [Cursor; Tab::ALL.len()],
    /// Those of the inspector and the history.
    pub entry_cursors: [Cursor; 2],
    /// The row to search from, and whether forwards.
    pub search: Option<(usize, bool)>,
    pub loads: Loads,
}

pub enum Update {
    Progress {
        done: usize,
        total: usize,
    },
    /// What a replay has written so far.
    Partial(Document),
    Finished(Result<Document>),
    /// Go to an item that only the replay has brought.
    Open(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pane {
    Items,
    Passes,
    Main,
    Inspector,
    History,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prompt {
    /// With the row that it began on.
    Search(usize),
    Filter,
    Invocation,
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// The first fault that is marked.
    Fault,
    Site(Site, Option<usize>),
    Cursor(Cursor),
}

/// Somewhere to come back to.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub item: usize,
    pub step: usize,
    pub tab: Tab,
    pub cursor: Cursor,
}

#[derive(Clone, Copy)]
pub(crate) enum Click {
    Tab(Tab),
    Row(Pane, usize),
    /// A row of the main pane, and one of its values.
    Value(usize, usize),
}

/// What the cursor is on.
#[derive(Clone)]
pub(crate) struct Selection {
    pub origin: Origin,
    pub value: Option<Value>,
    /// Set if the value is an operand of the line, and not its result.
    pub operand: Option<usize>,
}

impl App {
    /// Opens on `item`, or else on the first failure.
    pub fn new(title: &str, document: Document, item: Option<usize>, has_colour: bool) -> Self {
        let mut app = Self {
            title: title.into(),
            has_colour,
            document: document.into(),
            progress: None,
            problem: None,
            item: 0,
            is_item_chosen: item.is_some(),
            open: Open::default(),
            focus: Pane::Main,
            tab: Tab::Ir,
            layout: Layout::Unified,
            is_zoomed: false,
            prefers_history: false,
            shows_idle: false,
            filter: String::new(),
            needle: String::new(),
            invocation: String::new(),
            prompt: None,
            help: None,
            message: None,
            trail: Vec::new(),
            items_top: 0,
            areas: Vec::new(),
            clicks: Vec::new(),
            is_busy: false,
        };
        app.open_item(item.or(app.document.landing()).unwrap_or(0));
        app.land();
        app
    }

    pub fn update(&mut self, update: Update) {
        let had_passes =
            self.open.compilation.as_ref().is_some_and(|compilation| !compilation.is_empty());
        match update {
            Update::Progress { done, total } => self.progress = Some((done, total)),
            Update::Partial(document) if document.items.len() <= self.item => {}
            Update::Partial(document) => {
                self.document = document.into();
                if !had_passes && self.document.items[self.item].has_passes() {
                    self.open_item(self.item);
                }
            }
            Update::Finished(Ok(document)) => {
                (self.document, self.progress) = (document.into(), None);
                let item = if self.is_item_chosen {
                    self.item
                } else {
                    self.document.landing().unwrap_or(0)
                };
                let has_failed =
                    self.document.items.get(item).is_some_and(|item| !item.failures.is_empty());
                if !had_passes || has_failed || item != self.item {
                    self.open_item(item);
                    self.land();
                }
            }
            Update::Open(name) => match self.document.find(&name) {
                Ok(item) => {
                    self.open_item(item);
                    self.land();
                }
                Err(why) => self.complain(why.to_string()),
            },
            Update::Finished(Err(why)) => {
                self.progress = None;
                self.problem = Some(format!("the replay failed: {why:#}"));
            }
        }
    }

    /// Whether some of the last drawing was still being worked out, so that another is due.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(crate) fn open_item(&mut self, item: usize) {
        let compilation =
            (item < self.document.items.len()).then(|| self.document.compilation(item));
        let compilation = compilation
            .and_then(|opened| opened.map_err(|why| self.complain(format!("{why:#}"))).ok());
        let step = compilation.as_ref().map_or(0, |compilation| compilation.landing.step);
        self.item = item;
        self.open = Open {
            watch: compilation.as_ref().and_then(Compilation::failing_watch),
            compilation: compilation.map(Arc::new),
            step,
            goal: Some(Goal::Fault),
            ..Open::default()
        };
        self.list_passes();
    }

    /// Goes to where the item's failure shows best.
    pub(crate) fn land(&mut self) {
        let Some(compilation) = self.open.compilation.clone() else {
            return self.tab = Tab::Report;
        };
        self.go_to(compilation.landing.step, Some(Goal::Fault));
        self.tab = match compilation.failure() {
            Some(failure)
                if (failure.stopped_driver() && failure.symptom.is_none()
                    || failure.focus.invocation.is_some())
                    && !failure.focus.points.is_empty()
                    && !compilation.is_empty() =>
            {
                Tab::Ir
            }
            Some(failure) if failure.spirv.as_ref().is_some_and(|spirv| spirv.offset.is_some()) => {
                Tab::Spirv
            }
            Some(failure) if failure.focus.source_line.is_some() => Tab::Source,
            Some(_) => Tab::Report,
            None if compilation.is_empty() && self.document.report.is_some() => Tab::Report,
            None => Tab::Ir,
        };
        self.open.loads.forget_texts();
    }

    pub(crate) fn list_passes(&mut self) {
        let is_listed = |step| {
            self.shows_idle
                || !self.filter.is_empty()
                || self.open.unfolded.iter().any(|run| run.contains(&step))
        };
        self.open.passes = self
            .open
            .compilation
            .iter()
            .flat_map(|compilation| compilation.passes(&self.filter, is_listed))
            .collect();
    }

    /// The row of the list of passes that holds the step.
    pub(crate) fn pass_row(&self) -> usize {
        self.open.passes.partition_point(|row| row.step() <= self.open.step).saturating_sub(1)
    }

    pub(crate) fn cursor(&mut self) -> &mut Cursor {
        &mut self.open.cursors[self.tab as usize]
    }

    /// What a tab's cursor is on, if that is NIR.
    pub(crate) fn selection_in(&self, tab: Tab) -> Option<Selection> {
        let cursor = self.open.cursors[tab as usize];
        let cells = self.page(tab).cells(cursor.row);
        let values =
            cells.iter().flat_map(|cell| cell.line.values.iter().map(move |value| (cell, value)));
        let (cell, value) = values
            .take(cursor.value + 1)
            .last()
            .map_or((cells.last()?, None), |(cell, value)| (cell, Some(value)));
        Some(Selection {
            origin: cell.origin.clone()?,
            value: value.map(|value| value.value),
            operand: value.and_then(|value| value.operand),
        })
    }

    pub(crate) fn selection(&self) -> Option<Selection> {
        self.selection_in(if self.tab == Tab::Diff { Tab::Diff } else { Tab::Ir })
    }

    pub(crate) fn main_page(&self) -> Page {
        self.page(self.tab)
    }

    pub(crate) fn say(&mut self, message: impl AsRef<str>) {
        self.message = Some(Text::plain(message));
    }

    pub(crate) fn complain(&mut self, message: String) {
        self.message = Some(Text::new(Tone::Fault, message));
    }
}

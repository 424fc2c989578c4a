//! What the main pane shows: rows that are made only when they are in sight.

use std::sync::Arc;

use nirscope_nir::Site;
use nirscope_views::{Code, CodeLine, Diff, DiffRow, Graph, Source, Spirv, Text};

/// The width of one level of nesting.
const INDENT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Ir,
    Diff,
    Spirv,
    Source,
    Graph,
    Stack,
    Report,
    Machine,
}

#[derive(Clone)]
pub enum Page {
    /// With its step.
    Code(usize, Arc<Code>),
    /// With the steps of its two sides.
    Diff([usize; 2], Arc<Diff>),
    Spirv(Arc<Spirv>),
    Source(Arc<Source>),
    Graph(Arc<Graph>),
    Lines(Arc<[Text]>),
    /// Why there is nothing to show.
    Notice(String),
}

/// A row has one of these, or one for each side of a diff.
#[derive(Default)]
pub struct Cell {
    pub line: CodeLine,
    pub origin: Option<Origin>,
    pub is_right: bool,
}

/// The snapshot that a line of NIR is from, and what it stands for there.
#[derive(Clone)]
pub struct Origin {
    pub step: usize,
    pub code: Arc<Code>,
    pub site: Option<Site>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    pub row: usize,
    /// Which of the row's values it is on.
    pub value: usize,
    /// The first row and column in sight.
    pub top: usize,
    pub left: usize,
}

impl Tab {
    pub const ALL: [Tab; 8] = [
        Tab::Ir,
        Tab::Diff,
        Tab::Spirv,
        Tab::Source,
        Tab::Graph,
        Tab::Stack,
        Tab::Report,
        Tab::Machine,
    ];

    pub fn name(self) -> &'static str {
        ["IR", "Diff", "SPIR-V", "Source", "Graph", "Stack", "Report", "Asm"][self as usize]
    }
}

impl Page {
    pub fn len(&self) -> usize {
        match self {
            Page::Code(_, code) => code.rows.len(),
            Page::Diff(_, diff) => diff.rows.len(),
            Page::Spirv(spirv) => spirv.row_count(),
            Page::Source(source) => source.lines.len(),
            Page::Graph(graph) => graph.row_count(),
            Page::Lines(lines) => lines.len(),
            Page::Notice(_) => 0,
        }
    }

    pub fn cells(&self, row: usize) -> Vec<Cell> {
        let plain =
            |text| vec![Cell { line: CodeLine { text, ..CodeLine::default() }, ..Cell::default() }];
        match self {
            _ if row >= self.len() => Vec::new(),
            Page::Code(step, code) => {
                let origin =
                    Origin { step: *step, code: code.clone(), site: code.rows[row].site() };
                vec![Cell {
                    line: code.line(code.rows[row], INDENT),
                    origin: Some(origin),
                    is_right: false,
                }]
            }
            Page::Diff(steps, diff) => match diff.rows[row] {
                DiffRow::Fold(count) => plain(DiffRow::fold(count)),
                DiffRow::Lines { old, new } => {
                    let sides = [(old, &diff.old), (new, &diff.new)].into_iter().enumerate();
                    let cells = sides.filter_map(|(position, (side, code))| {
                        let origin = Origin {
                            step: steps[position],
                            code: code.clone(),
                            site: side?.row.site(),
                        };
                        Some(Cell {
                            line: diff.line(side?, position == 1, INDENT),
                            origin: Some(origin),
                            is_right: position == 1,
                        })
                    });
                    cells.collect()
                }
            },
            Page::Spirv(spirv) => plain(spirv.line(row)),
            Page::Source(source) => plain(source.line(row)),
            Page::Graph(graph) => plain(graph.line(row)),
            Page::Lines(lines) => plain(lines[row].clone()),
            Page::Notice(_) => Vec::new(),
        }
    }

    /// The first row from `start` on that holds the text, going round the end.
    pub fn search(
        &self,
        needle: &str,
        start: usize,
        is_forward: bool,
        is_wanted: &dyn Fn() -> bool,
    ) -> Option<usize> {
        let rows = (0..self.len()).map(|distance| {
            (start + if is_forward { distance } else { self.len() - distance }) % self.len()
        });
        rows.take_while(|_| is_wanted()).find(|&row| {
            self.cells(row).iter().any(|cell| matches(&cell.line.text, needle).next().is_some())
        })
    }
}

/// Case matters only if the needle has a capital, and `%5` does not find `%52`.
pub fn matches(text: &Text, needle: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let text = if needle.contains(char::is_uppercase) {
        text.as_str().into()
    } else {
        text.as_str().to_ascii_lowercase()
    };
    let is_value = needle.starts_with('%') && needle.ends_with(|c: char| c.is_ascii_digit());
    let spans = text.match_indices(needle).map(|(start, _)| start..start + needle.len());
    let is_whole = |end: usize| !is_value || !text[end..].starts_with(|c: char| c.is_ascii_digit());
    Vec::from_iter(spans.filter(|span| !needle.is_empty() && is_whole(span.end))).into_iter()
}

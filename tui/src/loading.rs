//! Getting what the screen needs, without keeping it waiting.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use nirscope_nir::{Site, Value};
use nirscope_views::{
    Code, Compilation, Diff, Entry, Graph, Layout, Source, Spirv, Target, Text, Watch,
};

use crate::app::{App, Goal, Pane, Selection};
use crate::page::{Cursor, Page, Tab};
use crate::slot::Slot;

/// Puts a cursor's row in the middle at the next drawing.
pub const CENTRED: usize = usize::MAX;

/// A step, and whose values are beside it.
type Watched = (usize, Option<Watch>);

#[derive(Default)]
pub struct Loads {
    /// With where the cursor's value is in it.
    code: Slot<Watched, (Arc<Code>, Option<Goal>)>,
    diff: Slot<([usize; 2], Layout, Option<Watch>), Arc<Diff>>,
    graph: Slot<(usize, Site, Option<usize>), Arc<Graph>>,
    spirv: Slot<(), Arc<Spirv>>,
    source: Slot<(), Arc<Source>>,
    machine: Slot<(), Arc<Source>>,
    history: Slot<(usize, Value), Vec<Entry>>,
    search: Slot<(String, (usize, bool)), Option<usize>>,
}

impl Loads {
    /// So that their cursors go back to the fault.
    pub fn forget_texts(&mut self) {
        (self.spirv, self.source) = Default::default();
    }
}

impl App {
    /// Asks for all that is in sight, and takes what has come by the deadline.
    pub(crate) fn load(&mut self, deadline: Instant) {
        self.is_busy = false;
        let Some(compilation) = self.open.compilation.clone() else { return };
        let has_steps = !compilation.is_empty();
        if has_steps {
            self.load_code(&compilation, deadline);
        }
        let (open, tab, own) = (&mut self.open, self.tab, compilation.clone());
        let arrived = match tab {
            Tab::Diff if has_steps => return self.load_diff(compilation, deadline),
            Tab::Graph if has_steps => return self.load_graph(deadline),
            Tab::Spirv => {
                let spirv = open.loads.spirv.want((), deadline, move |_| {
                    Ok(own.spirv().context("The input does not hold its SPIR-V.")?.into())
                });
                spirv.and_then(|spirv| spirv.as_ref().ok()?.marked)
            }
            Tab::Source => {
                let lacking = "The input does not hold its source. SPIR-V carries that if it was \
                               compiled with -g.";
                let source = open
                    .loads
                    .source
                    .want((), deadline, move |_| Ok(own.source().context(lacking)?.into()));
                source.and_then(|source| Some(source.as_ref().ok()?.marked? - 1))
            }
            Tab::Machine => open
                .loads
                .machine
                .want((), deadline, move |_| Ok(own.machine_code()?.into()))
                .and(None),
            _ => None,
        };
        if let Some(row) = arrived {
            *self.cursor() = Cursor { row, top: CENTRED, ..Cursor::default() }
        }
    }

    pub(crate) fn load_search(&mut self, deadline: Instant) {
        if let Some(from) = self.open.search {
            let (page, needle) = (self.main_page(), self.needle.clone());
            let search = move |is_wanted: &dyn Fn() -> bool| {
                Ok(page.search(&needle, from.0, from.1, is_wanted))
            };
            match self.open.loads.search.want((self.needle.clone(), from), deadline, search) {
                Some(&Ok(found)) => self.found(found),
                other => self.is_busy |= other.is_none(),
            }
        }
        self.is_busy |= self.loaded_page(self.tab).is_none();
    }

    pub(crate) fn load_history(&mut self, deadline: Instant) {
        let is_shown = self.areas.iter().any(|(_, pane)| *pane == Pane::History);
        if let Some((key, compilation)) =
            self.history_key().filter(|_| is_shown).zip(self.open.compilation.clone())
        {
            let work = move |is_wanted: &dyn Fn() -> bool| {
                Ok(compilation.history(key.0, key.1, is_wanted)?.entries())
            };
            if let Some(Ok(entries)) = self.open.loads.history.want(key, deadline, work) {
                // The last thing that had happened to it by now.
                let step = |row: &usize| {
                    if let Some(Target::Step(step, _)) = entries[*row].target {
                        Some(step).filter(|&step| step <= key.0)
                    } else {
                        None
                    }
                };
                self.open.entry_cursors[1] = Cursor {
                    row: (0..entries.len()).rev().max_by_key(step).unwrap_or(0),
                    top: CENTRED,
                    ..Cursor::default()
                };
            }
            self.is_busy |= self.open.loads.history.get(&key).is_none();
        }
    }

    pub(crate) fn page(&self, tab: Tab) -> Page {
        match (self.loaded_page(tab), &self.open.shown) {
            (Some(page), _) => page,
            (None, Some((step, code))) if tab == Tab::Ir => Page::Code(*step, code.clone()),
            (None, _) => Page::Notice("…".into()),
        }
    }

    /// `None` until it has been worked out.
    pub(crate) fn history(&self) -> Option<&Result<Vec<Entry>>> {
        self.open.loads.history.get(&self.history_key()?)
    }

    pub(crate) fn diff_steps(&self) -> [usize; 2] {
        let (step, compilation) = (self.open.step, self.open.compilation.as_ref());
        let base = self.open.base.or_else(|| compilation?.previous(step)).unwrap_or(step);
        [base.min(step), base.max(step)]
    }

    fn loaded_page(&self, tab: Tab) -> Option<Page> {
        fn page<T: Clone>(
            result: Option<&Result<T>>,
            make: impl FnOnce(T) -> Page,
        ) -> Option<Page> {
            result.map(|result| {
                result.as_ref().map_or_else(
                    |why| Page::Notice(format!("{why:#}")),
                    |loaded| make(loaded.clone()),
                )
            })
        }
        let (loads, step) = (&self.open.loads, self.open.step);
        let Some(compilation) = self.open.compilation.as_ref().filter(|_| tab != Tab::Report)
        else {
            return Some(Page::Lines(self.report().into()));
        };
        match tab {
            Tab::Ir | Tab::Diff | Tab::Graph if compilation.is_empty() => {
                Some(Page::Notice(match self.progress {
                    Some(_) => "It has not been replayed yet.".into(),
                    None => format!("There are no passes: {}.", compilation.why_empty()),
                }))
            }
            Tab::Ir => {
                page(loads.code.get(&(step, self.open.watch)), |(code, _)| Page::Code(step, code))
            }
            Tab::Diff => {
                page(loads.diff.get(&(self.diff_steps(), self.layout, self.open.watch)), |diff| {
                    Page::Diff(self.diff_steps(), diff)
                })
            }
            Tab::Graph => match self.graph_key() {
                Some(key) => page(loads.graph.get(&key), Page::Graph),
                None => self.loaded_page(Tab::Ir),
            },
            Tab::Spirv => page(loads.spirv.get(&()), Page::Spirv),
            Tab::Source => page(loads.source.get(&()), Page::Source),
            Tab::Machine => page(loads.machine.get(&()), Page::Source),
            Tab::Stack | Tab::Report => {
                let stack = compilation
                    .failure()
                    .map(|failure| failure.stack(true))
                    .filter(|stack| !stack.is_empty());
                Some(stack.map_or_else(
                    || Page::Notice("There is no stack: the driver was not seen to stop.".into()),
                    |stack| Page::Lines(stack.into()),
                ))
            }
        }
    }

    /// The item's failures, but for what the banner says, and then the outcome of the whole run.
    fn report(&self) -> Vec<Text> {
        let document = &self.document;
        let own = document.items.get(self.item).map_or(&[][..], |item| &item.failures);
        let failures = own.iter().enumerate().flat_map(|(position, &failure)| {
            let failure = &document.failures()[failure];
            let told = if position == 0 && !self.is_zoomed {
                2 + usize::from(failure.location().is_some())
            } else {
                0
            };
            failure.lines(false).into_iter().skip(told).chain([Text::default()])
        });
        let lines = failures.chain(document.outcome());
        lines.flat_map(|line| crate::draw::wrapped(&line, self.main_width())).collect()
    }

    fn load_code(&mut self, compilation: &Arc<Compilation>, deadline: Instant) {
        let (step, watch, own) = (self.open.step, self.open.watch, compilation.clone());
        let from = self.open.goal.is_none().then(|| self.nearest_value()).flatten();
        let anchor = self.open.anchor.clone();
        let work = move |_: &dyn Fn() -> bool| {
            let code = Arc::new(own.watched(step, watch)?);
            let goal = from.and_then(|from| {
                follow(&own, anchor.as_ref().unwrap_or(&from), &from, step, &code)
            });
            Ok((code, goal))
        };
        let height = self.open.cursors[Tab::Ir as usize];
        match self.open.loads.code.want((step, watch), deadline, work) {
            Some(Ok((code, carried))) => {
                self.open.shown = Some((step, code.clone()));
                if let Some(Goal::Site(site, operand)) =
                    carried.filter(|_| self.open.goal.is_none())
                {
                    self.put_cursor(site, operand);
                    let cursor = &mut self.open.cursors[Tab::Ir as usize];
                    cursor.top = cursor.row.saturating_sub(height.row.saturating_sub(height.top));
                }
            }
            Some(Err(_)) => self.open.shown = None,
            None => {}
        }
        if let Some((_, code)) = self.open.shown.clone().filter(|(shown, _)| *shown == step) {
            self.reach_goal(&code);
        }
        self.is_busy |= self.open.loads.code.get(&(step, watch)).is_none();
    }

    fn reach_goal(&mut self, code: &Code) {
        let fault = code
            .points
            .iter()
            .find(|point| point.primary)
            .map(|point| (point.site(), point.operand));
        let first = || code.rows.iter().find_map(|row| Some((row.value()?.into(), None)));
        match self.open.goal.take() {
            Some(Goal::Fault) => fault
                .or_else(first)
                .into_iter()
                .for_each(|(site, operand)| self.put_cursor(site, operand)),
            Some(Goal::Site(site, operand)) => self.put_cursor(site, operand),
            Some(Goal::Cursor(cursor)) => self.open.cursors[Tab::Ir as usize] = cursor,
            None => {}
        }
    }

    fn load_diff(&mut self, compilation: Arc<Compilation>, deadline: Instant) {
        let (steps @ [from, to], layout, watch) = (self.diff_steps(), self.layout, self.open.watch);
        let shown =
            self.open.shown.clone().filter(|(_, code)| watch.is_none() && code.values.is_none());
        let work = move |_: &dyn Fn() -> bool| {
            let at_hand =
                |step| shown.clone().filter(|(own, _)| *own == step).map(|(_, code)| code);
            let code = |step| {
                at_hand(step).map_or_else(|| compilation.watched(step, watch).map(Arc::new), Ok)
            };
            Ok(Diff::new(code(from)?, code(to)?, compilation.same_shader(from, to), layout).into())
        };
        let site = self
            .selection_in(Tab::Ir)
            .filter(|selection| selection.origin.step == to)
            .and_then(|selection| selection.origin.site);
        if let Some(Ok(diff)) = self.open.loads.diff.want((steps, layout, watch), deadline, work) {
            let row =
                site.and_then(|site| diff.row_of(site)).filter(|&row| diff.rows[row].is_change());
            let row = row.or_else(|| diff.rows.iter().position(|row| row.is_change())).unwrap_or(0);
            *self.cursor() = Cursor { row, top: CENTRED, ..Cursor::default() };
        }
    }

    fn load_graph(&mut self, deadline: Instant) {
        let Some((key @ (_, site, operand), (_, code))) =
            self.graph_key().zip(self.open.shown.clone())
        else {
            return;
        };
        let work = move |_: &dyn Fn() -> bool| {
            Ok(code.graph(site, operand).context("The shader has no function with a body.")?.into())
        };
        if let Some(Ok(graph)) = self.open.loads.graph.want(key, deadline, work) {
            *self.cursor() = Cursor { row: graph.focus, top: CENTRED, ..Cursor::default() };
        }
    }

    fn graph_key(&self) -> Option<(usize, Site, Option<usize>)> {
        let Selection { origin, operand, .. } = self
            .selection_in(Tab::Ir)
            .filter(|selection| selection.origin.step == self.open.step)?;
        Some((origin.step, origin.site.unwrap_or(Site::Shader), operand))
    }

    fn history_key(&self) -> Option<(usize, Value)> {
        let Selection { origin, value, .. } = self.selection()?;
        Some((origin.step, value.or(origin.site?.value())?))
    }

    /// The IR's selection; on a line with no value, the next instruction.
    fn nearest_value(&self) -> Option<Selection> {
        let (step, code) = self.open.shown.clone()?;
        let cursor = self.open.cursors[Tab::Ir as usize];
        let distance = code.rows.get(cursor.row..)?.iter().position(|row| row.value().is_some())?;
        let row = code.rows[cursor.row + distance];
        let (line, site) = (code.line(row, 0), row.site());
        let own = line.values.get(cursor.value).filter(|_| distance == 0);
        let value = own.map(|own| own.value).or(site?.value());
        Some(Selection {
            origin: crate::page::Origin { step, code, site },
            value,
            operand: own.and_then(|own| own.operand),
        })
    }

    fn found(&mut self, row: Option<usize>) {
        (self.open.search, self.open.loads.search) = (None, Slot::default());
        let Some(row) = row else {
            return self.complain(format!("There is no {} here.", self.needle));
        };
        let cells = self.main_page().cells(row);
        let mut values = cells.iter().flat_map(|cell| {
            cell.line.values.iter().map(|value| &cell.line.text.as_str()[value.span.clone()])
        });
        let value = values.position(|name| name.split('.').next() == Some(&self.needle));
        *self.cursor() = Cursor { row, value: value.unwrap_or(0), ..*self.cursor() };
        self.open.anchor = None;
    }
}

/// Where the cursor belongs in another snapshot: on the value that the user chose if that is
/// there, and else on what became of the one that it is on now.
fn follow(
    compilation: &Compilation,
    anchor: &Selection,
    now: &Selection,
    step: usize,
    code: &Code,
) -> Option<Goal> {
    let kept = |from: &Selection, value| {
        from.origin
            .code
            .kept(value, code)
            .filter(|_| compilation.same_shader(from.origin.step, step))
    };
    let carried = || {
        now.origin.code.carry(
            now.value?,
            code,
            step > now.origin.step,
            compilation.same_shader(now.origin.step, step),
        )
    };
    let (from, value) = anchor
        .value
        .and_then(|value| Some((anchor, kept(anchor, value)?)))
        .or_else(|| Some((now, carried()?)))?;
    let user = from.operand.and_then(|_| kept(from, from.origin.site?.value()?));
    let operand = user.and_then(|user| {
        code.shader.operands(user.into()).iter().position(|&operand| operand == value)
    });
    Some(Goal::Site(operand.and(user).unwrap_or(value).into(), operand))
}

//! The screen: where each pane goes, and what is around them.

mod canvas;
mod lists;
mod main_pane;

pub use canvas::wrapped;

use std::time::{Duration, Instant};

use nirscope_views::{Text, Tone};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use crate::app::{App, Click, Pane, Prompt};
use crate::input::HELP;
use crate::page::{Page, Tab};
use canvas::{Canvas, columns};

/// How long a frame waits for its content. Small shaders then never flicker.
const PATIENCE: Duration = Duration::from_millis(6);

/// From here on, the inspector and the history have a column of their own.
const WIDE: u16 = 150;

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let deadline = Instant::now() + PATIENCE;
        let [body, status] = buffer.area.layout(&Layout::vertical([Fill(1), Length(1)]));
        let banner = self.banner(body.width.into());
        let [top, body] = body.layout(&Layout::vertical([
            Length((banner.len() as u16).min(body.height / 2)),
            Fill(1),
        ]));
        self.arrange(body);
        self.load(deadline);
        self.load_search(deadline);
        self.load_history(deadline);

        let mut canvas = Canvas { buffer, has_colour: self.has_colour };
        top.rows().zip(&banner).for_each(|(row, line)| canvas.put(row, line, 0));
        self.clicks.clear();
        for (area, pane) in self.areas.clone() {
            let [heading, content] = area.layout(&Layout::vertical([Length(1), Fill(1)]));
            if area.x > body.x {
                canvas.fill(Rect { x: area.x - 1, width: 1, ..area }, Tone::Dim, "│");
            }
            self.draw_heading(&mut canvas, heading, pane);
            match pane {
                Pane::Items => self.draw_items(&mut canvas, content),
                Pane::Passes => self.draw_passes(&mut canvas, content),
                Pane::Main => self.draw_main(&mut canvas, content),
                Pane::Inspector | Pane::History => self.draw_entries(&mut canvas, content, pane),
            }
        }
        self.draw_status(&mut canvas, status);
        if let Some(top) = &mut self.help {
            draw_help(&mut canvas, top);
        }
    }

    /// Draws again until nothing is left to be worked out.
    pub fn draw_settled(&mut self, buffer: &mut Buffer) {
        loop {
            buffer.reset();
            self.draw(buffer);
            if !self.is_busy {
                return;
            }
        }
    }

    /// Those that have something to show, in the order that Tab goes through them.
    pub(crate) fn panes(&self) -> Vec<Pane> {
        let has_steps =
            self.open.compilation.as_ref().is_some_and(|compilation| !compilation.is_empty());
        let has_values = has_steps && matches!(self.tab, Tab::Ir | Tab::Diff);
        let has_lists = has_steps
            && self.open.compilation.as_ref().is_some_and(|own| own.len() > 1)
            || self.document.items.len() > 1;
        let panes = [
            (Pane::Items, has_lists),
            (Pane::Passes, has_lists),
            (Pane::Main, true),
            (Pane::Inspector, has_values || self.tab == Tab::Spirv),
            (Pane::History, has_values),
        ];
        panes.into_iter().filter_map(|(pane, is_there)| is_there.then_some(pane)).collect()
    }

    /// The rows of a pane's content, as last drawn.
    pub(crate) fn height(&self, pane: Pane) -> usize {
        self.areas
            .iter()
            .find(|(_, own)| *own == pane)
            .map_or(0, |(area, _)| area.height.saturating_sub(1).into())
    }

    pub(crate) fn main_width(&self) -> usize {
        self.areas
            .iter()
            .find(|(_, pane)| *pane == Pane::Main)
            .map_or(80, |(area, _)| area.width.saturating_sub(1).into())
    }

    fn arrange(&mut self, body: Rect) {
        let panes = self.panes();
        if !panes.contains(&self.focus) {
            self.focus = Pane::Main;
        }
        if self.is_zoomed {
            return self.areas = vec![(body, self.focus)];
        }
        let has = |pane| panes.contains(&pane);
        let (is_wide, mut rest) = (body.width >= WIDE, body);
        self.areas.clear();
        // Two columns of diff need all the width of a small screen.
        let is_crowded =
            !is_wide && self.is_split() && !matches!(self.focus, Pane::Items | Pane::Passes);
        if has(Pane::Passes) && !is_crowded {
            let [side, others] = rest.layout(
                &Layout::horizontal([Length((body.width * 3 / 10).min(42)), Fill(1)]).spacing(1),
            );
            let share =
                if self.focus == Pane::Items { side.height * 2 / 3 } else { side.height / 4 };
            let listed = self.document.items.len().min(share.max(2).into()) as u16;
            let [items, passes] = side.layout(&Layout::vertical([Length(listed + 1), Fill(1)]));
            self.areas.extend([(items, Pane::Items), (passes, Pane::Passes)]);
            rest = others;
        }
        if has(Pane::Inspector) && is_wide && !self.is_split() {
            let [main, side] =
                rest.layout(&Layout::horizontal([Fill(1), Length(body.width * 3 / 10)]).spacing(1));
            let [inspector, history] =
                side.layout(&Layout::vertical([Fill(1), Fill(has(Pane::History).into())]));
            self.areas.push((inspector, Pane::Inspector));
            self.areas.extend(has(Pane::History).then_some((history, Pane::History)));
            rest = main;
        } else if has(Pane::Inspector) {
            let pane = if self.prefers_history && has(Pane::History) {
                Pane::History
            } else {
                Pane::Inspector
            };
            let height =
                if self.focus == pane { rest.height * 3 / 5 } else { (rest.height / 3).min(12) };
            let [main, strip] = rest.layout(&Layout::vertical([Fill(1), Length(height)]));
            self.areas.push((strip, pane));
            rest = main;
        }
        self.areas.push((rest, Pane::Main));
    }

    fn is_split(&self) -> bool {
        self.tab == Tab::Diff && self.layout == nirscope_views::Layout::SideBySide
    }

    /// What went wrong, where, and whose fault it is.
    fn banner(&self, width: usize) -> Vec<Text> {
        let clipped = |text: Text, count: usize| {
            let mut lines = wrapped(&text, width);
            if lines.len() > count {
                lines.truncate(count);
                lines[count - 1] =
                    lines[count - 1].clone().fitted(width.saturating_sub(1)).then(Tone::Dim, "…");
            }
            lines
        };
        let failure = self.open.compilation.as_ref().and_then(|compilation| compilation.failure());
        match (self.progress, failure) {
            (Some((done, total)), _) => {
                let count = Text::new(
                    Tone::Strong,
                    format!("Replaying {}: {done} of {total} ", self.title),
                );
                let room = width.saturating_sub(columns(&count, usize::MAX));
                let filled = (room * done / total.max(1)).min(room);
                vec![
                    count
                        .then(Tone::Hint, "━".repeat(filled))
                        .then(Tone::Dim, "─".repeat(room - filled)),
                ]
            }
            _ if self.is_zoomed => Vec::new(),
            (_, Some(failure)) => {
                let place = failure.location().map(|place| clipped(place, 2)).unwrap_or_default();
                [
                    clipped(failure.headline(), 3),
                    place,
                    clipped(Text::new(Tone::Hint, "   = ").join(&failure.verdict()), 2),
                ]
                .concat()
            }
            (_, None) => clipped(
                Text::new(Tone::Strong, format!("{}: ", self.title)).then(
                    Tone::Plain,
                    self.problem.clone().unwrap_or_else(|| self.document.standing(self.item)),
                ),
                2,
            ),
        }
    }

    fn draw_heading(&mut self, canvas: &mut Canvas, area: Rect, pane: Pane) {
        let (tone, rule) =
            if self.focus == pane { (Tone::Hint, "━") } else { (Tone::Dim, "─") };
        canvas.fill(area, tone, rule);
        let title = match pane {
            Pane::Items => format!("Compiles {}/{}", self.item + 1, self.document.items.len()),
            Pane::Passes if self.filter.is_empty() => "Passes".into(),
            Pane::Passes => format!("Passes: {}", self.filter),
            Pane::Inspector => "Inspector".into(),
            Pane::History => "History".into(),
            Pane::Main => return self.draw_tabs(canvas, area),
        };
        canvas.put(
            area,
            &Text::new(tone, rule)
                .then(if self.focus == pane { tone } else { Tone::Plain }, format!(" {title} ")),
            0,
        );
    }

    fn draw_tabs(&mut self, canvas: &mut Canvas, area: Rect) {
        let gap = if area.width >= 70 { " " } else { "" };
        let (mut text, mut spans) = (Text::default(), Vec::new());
        for (number, tab) in (1..).zip(Tab::ALL) {
            let start = text.as_str().len();
            text = text
                .then(Tone::Dim, format!("{gap}{number}{gap}"))
                .then(Tone::Plain, format!("{} ", tab.name()));
            spans.push((start..text.as_str().len() - 1 + gap.len(), tab));
        }
        canvas.put(area, &text, 0);
        for (span, tab) in spans {
            let place = Canvas::place(area, &text, span, 0);
            self.clicks.push((place, Click::Tab(tab)));
            if tab == self.tab {
                canvas.highlight(place);
            }
        }
    }

    fn draw_status(&self, canvas: &mut Canvas, area: Rect) {
        let typed = |label: &str, text: &str| {
            Text::new(Tone::Hint, label)
                .then(Tone::Plain, format!("{text}▏ "))
                .join(&self.message.clone().unwrap_or_default())
        };
        let text = match (self.prompt, &self.message) {
            (Some(Prompt::Search(_)), _) => typed("search: ", &self.needle),
            (Some(Prompt::Filter), _) => typed("passes named: ", &self.filter),
            (Some(Prompt::Invocation), _) => typed("global ID: ", &self.invocation),
            (None, Some(message)) => message.clone(),
            (None, None) => self.position(),
        };
        let room = usize::from(area.width).saturating_sub(columns(&text, usize::MAX) + 2);
        let mut hints = Text::default();
        for (key, action) in self.hints() {
            let longer = hints
                .clone()
                .then(Tone::Hint, format!("  {key}"))
                .then(Tone::Dim, format!(" {action}"));
            if longer.as_str().len() > room && key != "?" {
                break;
            }
            hints = longer;
        }
        let [left, right] =
            area.layout(&Layout::horizontal([Fill(1), Length(hints.as_str().len() as u16)]));
        canvas.put(left, &text, 0);
        canvas.put(right, &hints, 0);
    }

    /// The keys that are of most use now, the most useful first.
    fn hints(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let panes = self.panes();
        let has_passes =
            self.open.compilation.as_ref().is_some_and(|compilation| compilation.len() > 1);
        let (is_diff, has_values) = (self.tab == Tab::Diff, panes.contains(&Pane::History));
        let hints = [
            ("?", "help", true),
            ("[ ]", "pass", has_passes),
            ("d", if is_diff { "IR" } else { "diff" }, has_passes),
            ("n", "next change", is_diff && self.needle.is_empty()),
            ("i", "invocation", self.open.watch.is_some()),
            (", .", "iteration", self.open.watch.is_some()),
            ("H", "history", has_values && has_passes),
            ("Enter", "definition", panes.contains(&Pane::Inspector)),
            ("u", "uses", has_values),
            ("b", "back", !self.trail.is_empty()),
            ("1-8", "views", true),
            ("q", "quit", true),
        ];
        hints.into_iter().filter_map(|(key, action, applies)| applies.then_some((key, action)))
    }

    /// Which snapshot is in sight.
    fn position(&self) -> Text {
        let Some(compilation) =
            self.open.compilation.as_ref().filter(|compilation| !compilation.is_empty())
        else {
            return Text::plain(&self.title);
        };
        let pass = compilation.pass(self.open.step);
        let (steps, detail) = match self.main_page() {
            Page::Diff([from, to], diff) if self.open.base.is_some() => {
                (format!("steps {} to {} ", from + 1, to + 1), diff.summary())
            }
            Page::Diff(_, diff) => (format!("step {} ", pass.step), diff.summary()),
            _ => (format!("step {} ", pass.step), format!("{} instructions", pass.instructions)),
        };
        let busy = if self.is_busy { " …" } else { "" };
        Text::new(Tone::Dim, steps)
            .then(Tone::Strong, pass.title())
            .then(Tone::Dim, format!(": {detail}{busy}"))
    }
}

fn draw_help(canvas: &mut Canvas, top: &mut usize) {
    let section = |(title, keys): &(&str, &[(&str, &str)])| {
        let keys = keys.iter().map(|(key, action)| {
            Text::new(Tone::Hint, format!("  {key:14}")).then(Tone::Plain, action)
        });
        Vec::from_iter([Text::new(Tone::Strong, title)].into_iter().chain(keys))
    };
    let lines = Vec::from_iter(HELP.iter().flat_map(section));
    let area = canvas.buffer.area.centered(Length(78), Length(lines.len() as u16 + 2));
    canvas.fill(area, Tone::Plain, " ");
    let frame = ratatui::widgets::Block::bordered()
        .title(" Keys ")
        .title_bottom(" The mouse works too: click, click again to follow, right-click for back ");
    let inner = frame.inner(area).inner(ratatui::layout::Margin::new(1, 0));
    ratatui::widgets::Widget::render(frame, area, canvas.buffer);
    *top = (*top).min(lines.len().saturating_sub(inner.height.into()));
    inner.rows().zip(&lines[*top..]).for_each(|(row, line)| canvas.put(row, line, 0));
}

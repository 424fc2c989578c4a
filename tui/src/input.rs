//! Keys and the mouse.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use nirscope_views::{Layout, Watch, parse_invocation};
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use crate::app::{App, Click, Pane, Prompt};
use crate::page::Tab;

/// How long a key waits for what the one before it asked for, if no frame came between them.
const CATCH_UP: Duration = Duration::from_millis(4);

const WHEEL_ROWS: isize = 3;

/// What `?` shows.
pub const HELP: &[(&str, &[(&str, &str)])] = &[
    (
        "Moving",
        &[
            ("↑ ↓  k j", "a line; PgUp, PgDn, g and G go further"),
            ("← →  h l", "from value to value on the line"),
            ("[ ]", "the previous or next pass; the cursor stays on its value"),
            ("< >", "the previous or next compile"),
            ("e", "the failure, and then the next one"),
            ("Tab", "the next pane; z makes it fill the screen"),
        ],
    ),
    (
        "Values",
        &[
            ("Enter", "go to the definition, or wherever a line leads"),
            ("u U", "the next or previous use"),
            ("b  Backspace", "back to before the last jump"),
            ("H", "the value's history"),
            ("v  i", "what a dispatch computes, beside the IR; choose the invocation"),
            (", .  { }", "the previous or next iteration; the first or the last"),
        ],
    ),
    (
        "Views",
        &[
            ("1 to 8", "IR, diff, SPIR-V, source, graph, stack, report, assembly"),
            ("d  s", "what the pass changed; side by side"),
            ("m", "compare other passes with this one, or stop doing so"),
            ("/  n N", "search; the next or previous match, or change in a diff"),
            ("f  a", "filter the passes by name; list idle ones too"),
            ("Esc  q", "clear the search and the filter; quit"),
        ],
    ),
];

impl App {
    /// Breaks when the user has asked to leave.
    pub fn handle(&mut self, event: &Event) -> ControlFlow<()> {
        let deadline = Instant::now() + CATCH_UP;
        self.load(deadline);
        self.load_search(deadline);
        match event {
            Event::Key(key) if key.is_press() || key.is_repeat() => return self.key(*key),
            Event::Mouse(mouse) => self.mouse(*mouse),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn key(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let code = match key.code {
            KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                match letter {
                    'c' => return ControlFlow::Break(()),
                    'd' | 'f' => KeyCode::PageDown,
                    'u' | 'b' => KeyCode::PageUp,
                    'o' | 'h' => KeyCode::Backspace,
                    _ => KeyCode::Null,
                }
            }
            code => code,
        };
        self.message = None;
        match (self.prompt, self.help, code) {
            (Some(prompt), ..) => self.type_in(prompt, code),
            (_, Some(top), KeyCode::Down | KeyCode::Char('j')) => self.help = Some(top + 1),
            (_, Some(top), KeyCode::Up | KeyCode::Char('k')) => {
                self.help = Some(top.saturating_sub(1))
            }
            (_, Some(_), _) => self.help = None,
            (.., KeyCode::Char('q')) => return ControlFlow::Break(()),
            _ => self.command(code),
        }
        ControlFlow::Continue(())
    }

    fn command(&mut self, code: KeyCode) {
        use KeyCode::Char;
        let page = self.height(self.focus).saturating_sub(1).max(1) as isize;
        match code {
            KeyCode::Up | Char('k') => self.move_rows(self.focus, -1),
            KeyCode::Down | Char('j') => self.move_rows(self.focus, 1),
            KeyCode::PageUp => self.move_rows(self.focus, -page),
            KeyCode::PageDown | Char(' ') => self.move_rows(self.focus, page),
            KeyCode::Home | Char('g') => self.select(self.focus, 0),
            KeyCode::End | Char('G') => self.select(self.focus, usize::MAX),
            KeyCode::Left | Char('h') => self.move_sideways(-1),
            KeyCode::Right | Char('l') => self.move_sideways(1),
            Char(key @ ('[' | ']' | 'K' | 'J')) => self.step_pass(matches!(key, ']' | 'J')),
            Char('<') => self.move_rows(Pane::Items, -1),
            Char('>') => self.move_rows(Pane::Items, 1),
            Char('e') => self.step_failure(),
            KeyCode::Tab | KeyCode::BackTab => self.next_pane(code == KeyCode::Tab),
            Char('z') => self.is_zoomed = !self.is_zoomed,
            KeyCode::Enter => self.activate(),
            Char(key @ ('u' | 'U')) => self.step_use(key == 'u'),
            KeyCode::Backspace | Char('b') => self.go_back(),
            Char('H') => {
                self.prefers_history = self.focus != Pane::History;
                self.show(if self.tab == Tab::Diff { Tab::Diff } else { Tab::Ir });
                self.focus = if self.prefers_history { Pane::History } else { Pane::Main };
            }
            Char(digit @ '1'..='8') => self.show(Tab::ALL[digit as usize - '1' as usize]),
            Char('d') => self.tab = if self.tab == Tab::Diff { Tab::Ir } else { Tab::Diff },
            Char('s') => {
                let is_split = self.tab == Tab::Diff && self.layout == Layout::SideBySide;
                self.tab = Tab::Diff;
                self.layout = if is_split { Layout::Unified } else { Layout::SideBySide };
            }
            Char('m') => {
                self.open.base = self.open.base.xor(Some(self.open.step));
                self.say(if self.open.base.is_some() {
                    "Diffs now start from this step; m undoes that."
                } else {
                    "Diffs show one pass again."
                });
            }
            Char('/') => {
                self.remember();
                (self.prompt, self.focus) = (Some(Prompt::Search(self.cursor().row)), Pane::Main);
                self.needle.clear();
            }
            Char(key @ ('n' | 'N')) if self.needle.is_empty() => self.step_change(key == 'n'),
            Char('n') => self.open.search = Some((self.cursor().row + 1, true)),
            Char('N') => {
                self.open.search =
                    Some((self.cursor().row + self.main_page().len().saturating_sub(1), false))
            }
            Char('v') => {
                let failing = self
                    .open
                    .compilation
                    .as_ref()
                    .and_then(|compilation| compilation.failing_watch());
                self.watch(self.open.watch.is_none().then(|| failing.unwrap_or_default()));
            }
            Char('i') => (self.prompt, self.invocation) = (Some(Prompt::Invocation), String::new()),
            Char(',') => self.step_iteration(-1),
            Char('.') => self.step_iteration(1),
            Char('{') => self.step_iteration(isize::MIN),
            Char('}') => self.step_iteration(isize::MAX),
            Char('f') => self.prompt = Some(Prompt::Filter),
            Char('a') => {
                (self.shows_idle, self.open.unfolded) = (!self.shows_idle, Vec::new());
                self.list_passes();
            }
            KeyCode::Esc => {
                (self.needle, self.filter, self.is_zoomed, self.prefers_history) =
                    Default::default();
                self.focus = Pane::Main;
                self.list_passes();
            }
            Char('?') | KeyCode::F(1) => self.help = Some(0),
            _ => {}
        }
    }

    fn type_in(&mut self, prompt: Prompt, code: KeyCode) {
        let text = match prompt {
            Prompt::Filter => &mut self.filter,
            Prompt::Search(_) => &mut self.needle,
            Prompt::Invocation => &mut self.invocation,
        };
        match code {
            KeyCode::Char(letter) => text.push(letter),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Esc => text.clear(),
            _ => {}
        }
        if matches!(code, KeyCode::Enter | KeyCode::Esc) {
            self.prompt = None;
        }
        match prompt {
            Prompt::Filter => self.list_passes(),
            Prompt::Invocation if code == KeyCode::Enter => {
                match parse_invocation(&self.invocation) {
                    Ok(id) => self.watch(Some(Watch {
                        invocation: Some(id),
                        ..self.open.watch.unwrap_or_default()
                    })),
                    Err(why) => self.complain(why),
                }
            }
            Prompt::Invocation => {}
            Prompt::Search(_) if code == KeyCode::Esc => self.go_back(),
            Prompt::Search(start) => {
                self.open.search = (!self.needle.is_empty()).then_some((start, true))
            }
        }
    }

    fn watch(&mut self, watch: Option<Watch>) {
        self.open.watch = watch;
        self.show(if self.tab == Tab::Diff { Tab::Diff } else { Tab::Ir });
    }

    fn step_iteration(&mut self, distance: isize) {
        let values =
            self.open.shown.as_ref().and_then(|(_, code)| code.values.as_ref()?.as_ref().ok());
        let watch = self.open.watch.unwrap_or_default();
        let last = values.map_or(0, |values| values.life.iterations() - 1);
        self.watch(Some(Watch {
            iteration: watch.iteration.min(last).saturating_add_signed(distance).min(last),
            ..watch
        }));
    }

    fn show(&mut self, tab: Tab) {
        (self.tab, self.focus) = (tab, Pane::Main);
    }

    fn next_pane(&mut self, is_forward: bool) {
        let panes = self.panes();
        let position = panes.iter().position(|&pane| pane == self.focus).unwrap_or(0);
        self.focus = panes[(position + if is_forward { 1 } else { panes.len() - 1 }) % panes.len()];
        self.prefers_history = self.focus == Pane::History;
    }

    fn mouse(&mut self, mouse: MouseEvent) {
        let position = Position::new(mouse.column, mouse.row);
        let pane =
            self.areas.iter().find(|(area, _)| area.contains(position)).map(|&(_, pane)| pane);
        let click = self
            .clicks
            .iter()
            .rev()
            .find(|(area, _)| area.contains(position))
            .map(|&(_, click)| click);
        match (mouse.kind, pane) {
            (MouseEventKind::Down(_), _) if self.help.is_some() => self.help = None,
            (MouseEventKind::ScrollUp, Some(pane)) => self.scroll(pane, -1),
            (MouseEventKind::ScrollDown, Some(pane)) => self.scroll(pane, 1),
            (MouseEventKind::Down(MouseButton::Right), _) => self.go_back(),
            (MouseEventKind::Down(MouseButton::Left), Some(pane)) => {
                (self.focus, self.message) = (pane, None);
                if let Some(click) = click {
                    self.click(click);
                }
            }
            _ => {}
        }
    }

    fn scroll(&mut self, pane: Pane, direction: isize) {
        if pane == Pane::Main {
            let cursor = self.cursor();
            cursor.top = cursor.top.saturating_add_signed(direction * WHEEL_ROWS);
        }
        self.move_rows(pane, direction * if pane == Pane::Main { WHEEL_ROWS } else { 1 });
    }

    /// A click on the value that is selected already goes to its definition.
    fn click(&mut self, click: Click) {
        match click {
            Click::Tab(tab) => self.show(tab),
            Click::Value(row, value)
                if (self.cursor().row, self.cursor().value) == (row, value) =>
            {
                self.activate()
            }
            Click::Value(row, value) => {
                (self.cursor().row, self.cursor().value) = (row, value);
                self.has_moved();
            }
            Click::Row(pane, row) => {
                self.select(pane, row);
                let is_fold = pane == Pane::Passes
                    && matches!(self.open.passes.get(row), Some(nirscope_views::PassRow::Idle(..)));
                if is_fold || matches!(pane, Pane::Inspector | Pane::History) {
                    self.activate();
                }
            }
        }
    }
}

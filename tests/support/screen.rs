//! The TUI with no terminal: keys in, text out.

use std::path::Path;

use nirscope_tui::App;
use nirscope_tui::ratatui::buffer::Buffer;
use nirscope_tui::ratatui::crossterm::event::{
    Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use nirscope_tui::ratatui::layout::Rect;
use nirscope_views::Opened;
use serde_json::Value;

pub struct Screen {
    app: App,
    pub buffer: Buffer,
}

impl Screen {
    pub fn open(path: &Path, width: u16, height: u16) -> Self {
        let Opened::Told(document) = nirscope_views::open(path, false).unwrap() else {
            panic!("{} needs a replay", path.display())
        };
        let mut screen =
            Self { app: App::new("input", *document, None, true), buffer: Buffer::default() };
        screen.resize(width, height);
        screen
    }

    pub fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.app.draw_settled(&mut self.buffer);
        self
    }

    /// Each character is a key, as a terminal would send it.
    pub fn keys(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                key => KeyCode::Char(key),
            };
            self.send(Event::Key(code.into()));
        }
        self
    }

    /// On the first place that has this text.
    pub fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.text();
        let place = screen
            .lines()
            .zip(0..)
            .find_map(|(line, row)| Some((line[..line.find(text)?].chars().count() as u16, row)));
        let (column, row) = place.unwrap_or_else(|| panic!("no {text} in\n{screen}"));
        self.mouse(MouseEventKind::Down(MouseButton::Left), column, row)
    }

    pub fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) -> &mut Self {
        self.send(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
    }

    pub fn text(&self) -> String {
        let line = |row: Rect| {
            row.positions()
                .map(|position| self.buffer[position].symbol())
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n"
        };
        self.buffer.area.rows().map(line).collect()
    }

    /// The line of the main pane that the cursor is on.
    #[track_caller]
    pub fn line(&self) -> String {
        let screen = self.text();
        let is_divided = screen.contains("─│");
        let panes = screen.lines().filter_map(|line| line.split('│').nth(usize::from(is_divided)));
        panes
            .filter_map(|pane| pane.strip_prefix('▌'))
            .next()
            .unwrap_or_else(|| panic!("no cursor in\n{screen}"))
            .trim()
            .into()
    }

    /// That it says what went wrong, where, and whose fault it is, and is on the instruction.
    #[track_caller]
    pub fn assert_answers(&self, failure: &Value) {
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        let screen = self.text();
        let field = |name: &str| failure[name].as_str().unwrap_or_default();
        for part in [
            field("kind"),
            field("summary"),
            field("place"),
            field("subject"),
            &format!("blame: {}", field("blame")),
        ] {
            assert!(squeezed(&screen).contains(&squeezed(part)), "no {part:?} in\n{screen}");
        }
        let quoted = failure["findings"][0]["instruction"]
            .as_str()
            .filter(|quoted| quoted.contains(['%', '_']) && quoted.contains(' '));
        if let Some(quoted) = quoted.filter(|_| {
            failure["focus"]["culprit"].is_null() || failure["findings"][0]["rule"] != "metadata"
        }) {
            let line = squeezed(self.line().trim_matches('…').trim_end_matches('{'));
            let line =
                line.trim_start_matches('✗').trim_start_matches(|c: char| c.is_ascii_digit());
            assert!(
                squeezed(quoted).contains(line) || line.contains(&squeezed(quoted)),
                "not on {quoted:?} in\n{screen}"
            );
        }
    }

    fn send(&mut self, event: Event) -> &mut Self {
        assert!(self.app.handle(&event).is_continue());
        self.app.draw_settled(&mut self.buffer);
        self
    }
}

//! The real terminal: taking it over, the loop of events, and giving it back however we end.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use nirscope_views::Document;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{
    self, DisableMouseCapture, EnableMouseCapture, Event, KeyCode, KeyModifiers,
};
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};

use crate::{App, Update};

/// How soon a signal or a replay's progress is noticed.
const TICK: Duration = Duration::from_millis(50);

type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Returns the exit code: 0, or 128 and the number of the signal that ended it.
pub fn run(
    title: &str,
    document: Document,
    item: Option<usize>,
    updates: Receiver<Update>,
) -> Result<u8> {
    let mut app = App::new(
        title,
        document,
        item,
        std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
    );
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
    }
    let earlier_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        give_back();
        earlier_hook(panic);
        std::process::exit(101);
    }));
    let result = take_over().and_then(|terminal| serve(terminal, &mut app, &updates, &signal));
    give_back();
    result.context("cannot use the terminal")
}

fn serve(
    mut terminal: Terminal,
    app: &mut App,
    updates: &Receiver<Update>,
    signal: &AtomicUsize,
) -> io::Result<u8> {
    // Crossterm never returns from reading a terminal that has hung up.
    let (sender, events) = mpsc::channel();
    std::thread::spawn(move || while sender.send(event::read()).is_ok() {});
    let mut is_stale = true;
    loop {
        is_stale |= updates.try_iter().map(|update| app.update(update)).count() > 0;
        if std::mem::take(&mut is_stale) || app.is_busy() {
            terminal.draw(|frame| app.draw(frame.buffer_mut()))?;
        }
        // Keys that have piled up get one frame between them.
        let first = events.recv_timeout(if app.is_busy() { TICK / 10 } else { TICK });
        for event in first.into_iter().chain(events.try_iter()) {
            match event? {
                Event::Key(key)
                    if key.code == KeyCode::Char('z') && key.modifiers == KeyModifiers::CONTROL =>
                {
                    give_back();
                    signal_hook::low_level::raise(SIGTSTP)?;
                    terminal = take_over()?;
                }
                Event::Mouse(mouse) if mouse.kind.is_moved() => continue,
                event if app.handle(&event).is_break() => return Ok(0),
                _ => {}
            }
            is_stale = true;
        }
        if let number @ 1.. = signal.load(Ordering::SeqCst) {
            return Ok(128 + number as u8);
        } else if !io::stdout().is_terminal() {
            return Ok(128 + SIGHUP as u8);
        }
    }
}

fn take_over() -> io::Result<Terminal> {
    enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture)?;
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))
}

/// The terminal may be gone, and then there is nothing to restore.
fn give_back() {
    let _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
    let _ = disable_raw_mode();
}

//! `tui`, and what it shares with `show`: opening any input, and replaying it if it needs that.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nirscope_format::Capture;
use nirscope_hw::Driver;
use nirscope_interop::Input;
use nirscope_replayer::{Check, Replay};
use nirscope_tui::Update;
use nirscope_views::{Document, Opened};

use crate::arguments::{self, Id, Replaying};
use crate::embedded;

/// How often the TUI is shown what a replay has done so far.
const REFRESH: Duration = Duration::from_millis(500);

pub struct Browsed {
    pub document: Document,
    /// The compiles, if the document only lists them.
    pub unreplayed: Option<Input>,
}

impl Browsed {
    /// Naming a driver, or asking for a check, has even a trace replayed.
    pub fn open(path: &Path, how: &Replaying) -> Result<Self> {
        let to_replay = how.driver.is_some() || how.target.is_some() || how.check;
        let mut input = match nirscope_views::open(path, to_replay)? {
            Opened::Told(document) => return Ok(Self { document: *document, unreplayed: None }),
            Opened::Compiles(input) => input,
        };
        if how.check {
            input.add_wide_seeds()?;
        }
        Ok(Self { document: Document::of_compiles(&input)?, unreplayed: Some(input) })
    }
}

/// An item's position. A dispatch that has yet to be replayed is found by its compile.
pub fn find(document: &Document, unreplayed: Option<&Input>, name: &str) -> Result<usize> {
    match (unreplayed, arguments::item(name)) {
        (Some(input), Ok(Id::Dispatch(position))) => super::replay::compile_of(input, position),
        _ => document.find(name),
    }
}

pub fn tui(arguments: &arguments::Tui) -> Result<u8> {
    let Browsed { document, unreplayed } = Browsed::open(&arguments.input, &arguments.replay)?;
    let item = arguments
        .item
        .as_ref()
        .map(|name| find(&document, unreplayed.as_ref(), name))
        .transpose()?;
    let driver = unreplayed.as_ref().map(|_| driver(&arguments.replay)).transpose()?;
    ensure!(
        std::io::stdout().is_terminal(),
        "the TUI needs a terminal; `nirscope show` prints the same views"
    );
    let ((updates, received), cancelled) = (mpsc::channel(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        if let Some((input, driver)) = unreplayed.as_ref().zip(driver.as_ref()) {
            let job =
                Job { input, driver, only: item, how: &arguments.replay, cancelled: &cancelled };
            updates.send(Update::Progress { done: 0, total: job.selected().len() })?;
            scope.spawn(move || {
                let shown = Mutex::new(Instant::now());
                let progress = |done, trace: &Path| {
                    let _ = updates.send(Update::Progress { done, total: job.selected().len() });
                    if let Ok(mut shown) = shown.lock()
                        && shown.elapsed() > REFRESH
                    {
                        if let Ok(document) = read(trace) {
                            _ = updates.send(Update::Partial(document));
                        }
                        *shown = Instant::now();
                    }
                };
                let finished = job.run(&progress);
                let dispatch = arguments.item.clone().filter(|name| {
                    finished.is_ok() && matches!(arguments::item(name), Ok(Id::Dispatch(_)))
                });
                for update in
                    [Update::Finished(finished)].into_iter().chain(dispatch.map(Update::Open))
                {
                    _ = updates.send(update);
                }
            });
        }
        let title = arguments.input.file_name().unwrap_or_default().to_string_lossy();
        let result = nirscope_tui::run(&title, document, item, received);
        cancelled.store(true, Ordering::SeqCst);
        result
    })
}

pub fn replayed(input: &Input, only: Option<usize>, how: &Replaying) -> Result<Document> {
    Job { input, driver: &driver(how)?, only, how, cancelled: &AtomicBool::new(false) }
        .run(&|_, _| {})
}

#[derive(Clone, Copy)]
struct Job<'a> {
    input: &'a Input,
    driver: &'a Driver,
    only: Option<usize>,
    how: &'a Replaying,
    cancelled: &'a AtomicBool,
}

impl Job<'_> {
    fn selected(self) -> std::ops::Range<usize> {
        self.only.map_or(0..self.input.items.len(), |item| item..item + 1)
    }

    fn run(self, progress: &(dyn Fn(usize, &Path) + Sync)) -> Result<Document> {
        let folder = nirscope_format::create_private_directory()?;
        let trace = folder.path().join("trace.nscap");
        let (tools, selected) = (embedded::tools()?, Vec::from_iter(self.selected()));
        let replay = Replay {
            keep_going: self.how.keep_going || self.how.check,
            check: if self.how.check { Check::Passes } else { Check::Nothing },
            trace: Some(&trace),
            cancelled: self.cancelled,
            progress: &|done| progress(done, &trace),
            ..Replay::quiet(&tools, self.driver, &self.input.items, &selected, self.how.timeout)
        };
        replay.run(|report| report.incomplete.extend(self.input.losses.iter().cloned()))?;
        anyhow::ensure!(
            !self.cancelled.load(std::sync::atomic::Ordering::SeqCst),
            "the replay was cancelled"
        );
        read(&trace)
    }
}

fn driver(how: &Replaying) -> Result<Driver> {
    arguments::DriverChoice {
        name: how.driver.clone().unwrap_or("system".into()),
        target: how.target.clone(),
    }
    .find()
}

fn read(trace: &Path) -> Result<Document> {
    Document::new(Capture::open(trace)?)
}

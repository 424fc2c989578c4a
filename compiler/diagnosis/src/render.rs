//! A report as text for a terminal.

use nirscope_evidence::Frame;

use crate::account::short_location;
use crate::dispatches;
use crate::{
    DispatchOutcome, ExcerptLine, Failure, Group, Kind, Redispatched, Report, Text, Tone, render,
};

const MAX_FINDINGS: usize = 6;
const MAX_FRAMES: usize = 10;
const MAX_LINE: usize = 160;
const MAX_ITEMS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub colour: bool,
    /// Every finding and every frame.
    pub verbose: bool,
}

impl Report {
    pub fn text(&self, style: Style) -> String {
        let lines = |group: Group| {
            let others = (group.items.len() > 1).then(|| {
                format!(
                    "this is the smallest of {} with the signature {}; the others are {}",
                    group.items.len(),
                    group.signature,
                    listed(&group.items[1..])
                )
            });
            let mut example = group.example.clone();
            example.notes.extend(others);
            [example.lines(style.verbose), vec![Text::default()]]
        };
        let failures = self.groups().into_iter().flat_map(lines);
        let next = self.next.iter().map(|line| labelled("next", line));
        render(failures.flatten().chain(self.outcome()).chain(next), style.colour)
    }

    /// What was not tested, and the result.
    pub fn outcome(&self) -> Vec<Text> {
        let skipped = self.skipped.iter().map(|skipped| (&skipped.item, &skipped.reason));
        let unchecked = self.unchecked.iter().map(|unchecked| (&unchecked.item, &unchecked.reason));
        let lines = (self.kernels().into_iter().map(|line| ("kernel", line)))
            .chain(grouped(skipped).into_iter().map(|line| ("skipped", line)))
            .chain(grouped(unchecked).into_iter().map(|line| ("not checked", line)))
            .chain(self.comparison())
            .chain(self.incomplete.iter().map(|line| ("incomplete", line.clone())))
            .chain(self.notes.iter().map(|line| ("note", line.clone())))
            .chain(dispatches::evaluations(&self.redispatched).map(|line| ("evaluated", line)))
            .chain([("result", self.tally())]);

        lines.map(|(label, line)| labelled(label, &line)).collect()
    }

    fn comparison(&self) -> Vec<(&str, String)> {
        let Some(other) = &self.against else { return Vec::new() };
        let lists = [("newly failing", &other.newly_failing), ("fixed", &other.fixed)];
        let lists = lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(label, items)| (label, listed(items)));
        let places = Vec::from_iter(other.partings.iter().map(|own| own.describe()));
        let partings = grouped(other.partings.iter().map(|own| &own.item).zip(&places))
            .into_iter()
            .map(|line| ("NIR parts", line));
        let same = match other.compared {
            0 => "NIR was not compared, since it takes a driver that shows its passes on each side"
                .into(),
            count => format!(
                "NIR is the same throughout for {} of {}",
                count.saturating_sub(other.partings.len()),
                counted(count, "compile")
            ),
        };
        let mut totals = std::collections::BTreeMap::<_, f64>::new();
        for (name, [old, new]) in other.recodings.iter().flat_map(|own| &own.statistics) {
            *totals.entry(name).or_default() += new - old;
        }
        let totals =
            String::from_iter(totals.iter().map(|(name, change)| format!("; {name} {change:+}")));
        let recoded = (!other.recodings.is_empty()).then(|| {
            (
                "machine code differs",
                listed(&Vec::from_iter(other.recodings.iter().map(|own| own.item.as_str())))
                    + &totals,
            )
        });
        let diff = other
            .recodings
            .iter()
            .take(1)
            .flat_map(|own| own.diff.lines().map(|line| (own.item.as_str(), line.to_owned())));
        lists
            .chain(partings)
            .chain(recoded)
            .chain(diff)
            .chain([("against", format!("{} {}; {same}", other.driver.name, other.driver.version))])
            .collect()
    }

    /// A line for each kernel with a dispatch that did not come out the same, where there are
    /// several.
    fn kernels(&self) -> Vec<String> {
        let mut kernels = std::collections::BTreeMap::<_, Vec<&Redispatched>>::new();
        for dispatch in &self.redispatched {
            kernels
                .entry((dispatch.compile.len(), &dispatch.compile, &dispatch.kernel))
                .or_default()
                .push(dispatch);
        }
        let is_notable = |dispatch: &&Redispatched| {
            matches!(
                dispatch.outcome,
                DispatchOutcome::Close | DispatchOutcome::Unstable | DispatchOutcome::Failed
            )
        };
        let notable =
            kernels.iter().filter(|(_, own)| kernels.len() > 1 && own.iter().any(is_notable));
        notable
            .map(|(_, own)| {
                format!("{}: {}", own[0].title(), dispatches::tally(own.iter().copied()))
            })
            .collect()
    }

    pub fn tally(&self) -> String {
        let failures = match self.failures.len() {
            0 if self.compiled == 0 && !self.is_hearsay => "nothing was tested".into(),
            0 => "no failure found".into(),
            count => counted(count, "failure"),
        };
        let mut parts =
            vec![format!("{} of {} accepted", self.compiled, counted(self.compiles, "compile"))];
        parts.extend(
            (self.snapshots > 0)
                .then(|| format!("{} verified", counted(self.snapshots, "NIR snapshot"))),
        );
        if self.is_hearsay {
            let told = [failures].into_iter().chain(parts.into_iter().skip(1));
            return Vec::from_iter(told).join("; ") + " (no driver was run)";
        }
        let driver = format!("{} {}", self.driver.name, self.driver.version);
        let driver = if driver.trim().is_empty() {
            "no driver".into()
        } else {
            format!("{}, level {}", driver.trim(), self.driver.level.name())
        };
        let dispatches = if self.redispatched.is_empty() {
            String::new()
        } else {
            format!("; dispatches: {}", dispatches::tally(&self.redispatched))
        };
        format!("{failures}; {}{dispatches} ({driver})", parts.join(", "))
    }
}

impl Failure {
    pub fn lines(&self, verbose: bool) -> Vec<Text> {
        let bar = || Text::new(Tone::Hint, "  |");
        let mut lines = vec![self.headline()];
        lines.extend(self.location());
        for excerpt in &self.excerpts {
            lines.push(bar());
            lines.extend(
                excerpt.title.iter().map(|title| bar().then(Tone::Strong, format!(" {title}:"))),
            );
            lines.extend(
                excerpt
                    .lines
                    .iter()
                    .flat_map(marked)
                    .map(|line| bar().then(Tone::Plain, "  ").join(&line)),
            );
        }
        lines.push(bar());

        let mut remarks = self.more_findings(verbose);
        remarks.extend(self.notes.iter().cloned());
        remarks.extend(self.symptom.iter().map(|symptom| format!("symptom: {}", symptom.summary)));
        let producer = self.producer.iter().filter(|_| self.kind == Kind::SpirvInvalid);
        remarks.extend(producer.map(|name| format!("the module was written by {name}")));
        let stack = self.stack(verbose);
        let heading = (!stack.is_empty()).then(|| Text::plain("stack:"));
        let remarks = remarks.into_iter().map(Text::plain).chain([self.verdict()]).chain(heading);
        lines.extend(remarks.map(|remark| Text::new(Tone::Hint, "  = ").join(&remark)));
        lines.extend(stack.iter().map(|frame| Text::plain("      ").join(frame)));
        lines
    }

    /// What went wrong.
    pub fn headline(&self) -> Text {
        let kind = Text::new(Tone::Fault, format!("error[{}]", self.kind.name()));
        kind.then(Tone::Plain, ": ").then(Tone::Strong, &self.summary)
    }

    /// Where it did.
    pub fn location(&self) -> Option<Text> {
        let parts = [&self.item, &self.input, &self.subject, &self.place];
        let mut place: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();
        // The place may name the file too, with a line.
        place.retain(|part| {
            !self.place.as_ref().is_some_and(|place| place.starts_with(&format!("{part}:")))
        });
        (!place.is_empty())
            .then(|| Text::new(Tone::Hint, " --> ").then(Tone::Plain, place.join(", ")))
    }

    /// Whose fault it is.
    pub fn verdict(&self) -> Text {
        Text::new(Tone::Strong, format!("blame: {}", self.blame.name()))
            .then(Tone::Plain, format!(". {}", self.blame_reason))
    }

    /// Those after the first, which is the summary.
    fn more_findings(&self, verbose: bool) -> Vec<String> {
        let mut told = rustc_hash::FxHashSet::default();
        let is_summed_up = |message: &String| self.summary.ends_with(message);
        let new = self.findings.iter().filter(|finding| told.insert(&finding.message));
        let others: Vec<_> = new
            .skip(1)
            .filter(|finding| finding.rule != "in-hand" && !is_summed_up(&finding.message))
            .collect();
        let shown = if verbose { others.len() } else { others.len().min(MAX_FINDINGS) };
        let mut lines: Vec<String> =
            others[..shown].iter().map(|finding| format!("also: {}", finding.message)).collect();
        lines.extend(
            (shown < others.len())
                .then(|| format!("and {} more; --verbose lists them", others.len() - shown)),
        );
        lines
    }

    pub fn stack(&self, verbose: bool) -> Vec<Text> {
        // What leads from the driver to the abort, and from the application to the driver, is
        // noise.
        let first = self.frames.iter().position(|frame| frame.in_driver).filter(|_| !verbose);
        let is_noise = |frame: &Frame| {
            let is_rusts = frame
                .file
                .as_ref()
                .is_some_and(|file| file.starts_with("/rustc/") || file.contains("/library/"));
            let is_reporting =
                matches!(&*frame.function, "nir_print_shader_annotated" | "dump_errors");
            first.is_some() && (is_rusts || is_reporting || !frame.in_driver)
        };
        let crashed_in = self.frames.first().filter(|frame| {
            !frame.in_driver
                && is_noise(frame)
                && !frame.library.as_ref().is_some_and(|name| name.starts_with("libc."))
        });
        let frames: Vec<&Frame> = crashed_in
            .into_iter()
            .chain(self.frames.iter().filter(|frame| !is_noise(frame)))
            .collect();
        let shown = if verbose { frames.len() } else { frames.len().min(MAX_FRAMES) };
        let width = frames[..shown]
            .iter()
            .map(|frame| frame.function.len())
            .filter(|&width| width <= 60)
            .max()
            .unwrap_or(0);

        let line = |frame: &&Frame| {
            let library =
                frame.library.clone().filter(|library| !frame.function.starts_with(library));
            let place =
                frame.file.as_ref().map(|file| short_location(file, frame.line)).or(library);
            let tone = if frame.in_driver || first.is_none() && !verbose {
                Tone::Plain
            } else {
                Tone::Dim
            };
            Text::new(tone, format!("{:width$}  ", clip(&frame.function)))
                .then(Tone::Dim, place.unwrap_or_default())
        };
        let rest = (shown < frames.len()).then(|| {
            Text::plain(format!("and {} more; --verbose lists them", frames.len() - shown))
        });
        frames[..shown].iter().map(line).chain(rest).collect()
    }
}

/// A line, and under it a row for each of its marks.
fn marked(line: &ExcerptLine) -> Vec<Text> {
    let text = Text::plain(clip(&line.text));
    let marks =
        line.marks.iter().map(|mark| text.underline(mark.span.clone(), &mark.label, mark.primary));
    [text.clone()].into_iter().chain(marks).collect()
}

fn clip(text: &str) -> String {
    text.char_indices()
        .nth(MAX_LINE)
        .map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]))
}

/// One line for each reason, naming its items.
fn grouped<'a>(entries: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<&str>)> = Vec::new();
    for (item, reason) in entries {
        match groups.iter_mut().find(|(each, _)| each == reason) {
            Some((_, items)) => items.push(item),
            None => groups.push((reason, vec![item])),
        }
    }
    groups.into_iter().map(|(reason, items)| format!("{}: {reason}", listed(&items))).collect()
}

fn listed<T: std::borrow::Borrow<str>>(items: &[T]) -> String {
    match items.len() {
        ..=MAX_ITEMS => items.join(", "),
        count => format!("{} and {} more", items[..3].join(", "), count - 3),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn labelled(label: &str, line: &str) -> Text {
    Text::new(Tone::Strong, label).then(Tone::Plain, format!(": {line}"))
}

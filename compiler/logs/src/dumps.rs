//! Takes the NIR out of a log, verifies it, and follows each shader through the passes.

use std::collections::BTreeSet;
use std::sync::Arc;

use memchr::memmem;
use nirscope_format::{Claim, Snapshot, Step, StepKind, Timeline};
use nirscope_nir::parse::{Dump, Parser};
use nirscope_nir::{Op, Tables, Trust, Verifier};

use crate::{Error, MAX_BYTES, Result};

const HEADER: &str = "shader: MESA_SHADER_";
pub const REFUSAL: &str = "NIR validation failed";

/// Stands in the prose where a dump was, so that no message is read across it.
const GAP: &str = "\n\u{fffc}\n";

const MAX_REFUSED: usize = 32;

/// A log that ends in this many copies of one dump was cut out of a loop that cannot end.
const ENDLESS_REPEATS: usize = 300;

#[derive(Default)]
pub struct Found {
    pub prose: String,
    /// The dumps that Mesa's validator printed, each with the count of its messages so far.
    pub refused: Vec<(usize, Dump)>,
    pub invalid: Option<(Timeline, usize)>,
    pub endless: Option<Timeline>,
    /// Those of the last dump.
    pub functions: Vec<String>,
    pub snapshots: usize,
    pub fragments: usize,
    pub unknown_operations: BTreeSet<String>,
}

pub struct Dumps<'a> {
    tables: &'a Arc<Tables>,
    parser: Parser<'a>,
    verifier: Verifier<'a>,
    each_shader: &'a mut dyn FnMut(&Timeline) -> std::io::Result<()>,
    /// From the latest header on.
    pending: String,
    /// The text of the last whole dump, which the next very often repeats.
    previous: String,
    repeats: usize,
    /// The names of the passes since then.
    passes: Vec<Arc<str>>,
    timeline: Timeline,
    /// The bytes of its snapshots.
    kept: usize,
    /// What tells the timeline's shader from others.
    identity: String,
    invalid_step: Option<usize>,
    refusals: usize,
    awaits_refused: bool,
    found: Found,
}

impl<'a> Dumps<'a> {
    pub fn new(
        tables: &'a Arc<Tables>,
        each_shader: &'a mut dyn FnMut(&Timeline) -> std::io::Result<()>,
    ) -> Self {
        Self {
            tables,
            parser: Parser::new(tables),
            verifier: Verifier::new(tables),
            each_shader,
            pending: String::new(),
            previous: String::new(),
            repeats: 0,
            kept: 0,
            passes: Vec::new(),
            timeline: Timeline::default(),
            identity: String::new(),
            invalid_step: None,
            refusals: 0,
            awaits_refused: false,
            found: Found::default(),
        }
    }

    pub fn feed(&mut self, block: &str) -> Result<()> {
        let mut start = 0;
        // The validator may break into a dump that another stream was printing.
        let mut cuts = Vec::from_iter(
            [HEADER, REFUSAL].iter().flat_map(|cut| memmem::find_iter(block.as_bytes(), cut)),
        );
        cuts.sort_unstable();
        for cut in cuts {
            self.pending.push_str(&block[start..cut]);
            self.section()?;
            start = cut;
        }
        self.pending.push_str(&block[start..]);
        if self.pending.len() > MAX_BYTES {
            return Err(Error::TooLarge("the text between two dumps"));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Found> {
        self.section()?;
        if self.repeats >= ENDLESS_REPEATS {
            let mut endless = self.timeline.clone();
            let printed = endless.steps.iter_mut().rev().filter(|step| step.validated);
            // The last dump may have been cut off.
            printed.skip(1).take(ENDLESS_REPEATS / 2).for_each(|step| step.claim = Claim::Progress);
            self.found.endless = Some(endless);
        }
        self.end_timeline()?;
        Ok(self.found)
    }

    fn section(&mut self) -> Result<()> {
        let text: Arc<str> = self.pending.as_str().into();
        self.pending.clear();
        if text.starts_with(REFUSAL) {
            (self.refusals, self.awaits_refused) = (self.refusals + 1, true);
        }
        let mut at = 0;
        if !self.previous.is_empty() && !self.awaits_refused && text.starts_with(&self.previous) {
            let rest = text[self.previous.len()..].trim_start();
            if !rest.starts_with("decl_function") && !rest.starts_with("impl ") {
                at = self.previous.len();
                self.repeats += 1;
                self.found.snapshots += 1;
                self.add_steps();
            }
        }
        while let Some(dump) = self.parser.next(&text, at).map_err(|_| Error::TooDeep)? {
            if dump.range.end <= at {
                break;
            }
            let (range, is_code) = (dump.range.clone(), dump.shader.instruction_count() > 0);
            if is_code || dump.shader.bodies().next().is_some() && dump.trust == Trust::Whole {
                self.prose(&text[at..range.start])?;
                self.dump(dump, &text[range.clone()])?;
            } else {
                self.prose(&text[at..range.end])?;
            }
            at = range.end;
        }
        self.prose(&text[at..])
    }

    fn prose(&mut self, text: &str) -> Result<()> {
        for line in text.split_inclusive('\n') {
            let name = line.trim().trim_end_matches(" (finished)");
            let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let is_pass =
                is_name && name.contains('_') && name.starts_with(|c: char| c.is_ascii_lowercase());
            // A wrapped message may leave one word on a line, too.
            let is_amid_prose = self.found.prose.ends_with('\n') && self.found.snapshots == 0;
            if is_pass {
                self.passes.push(name.into());
            }
            let is_blank = name.is_empty()
                && (self.found.prose.is_empty() || self.found.prose.ends_with('\n'));
            if !is_blank && (!is_pass || is_amid_prose || self.refusals > 0) {
                self.found.prose.push_str(line);
            }
        }
        if self.found.prose.len() > MAX_BYTES {
            Err(Error::TooLarge("the text that is not NIR"))
        } else {
            Ok(())
        }
    }

    fn dump(&mut self, dump: Dump, text: &str) -> Result<()> {
        if dump.trust == Trust::Instructions && dump.errors.is_empty() {
            // A message may quote an instruction.
            self.found.prose.push_str(text);
        } else {
            let gap = if self.found.prose.ends_with(GAP) { "" } else { GAP };
            self.found.prose.extend([gap, &dump.junk]);
        }
        self.found.functions =
            Vec::from_iter(dump.shader.functions.iter().map(|function| function.name.to_string()));
        self.previous.clear();
        if std::mem::take(&mut self.awaits_refused) || !dump.errors.is_empty() {
            if self.found.refused.len() < MAX_REFUSED {
                self.found.refused.push((self.refusals, dump));
            }
            return Ok(());
        }

        for instr in dump.shader.bodies().flat_map(|(_, body)| &body.instrs) {
            if let Op::Other(name) = &instr.op {
                self.found.unknown_operations.insert(name.to_string());
            }
        }
        let source = text.lines().take(3).find(|line| line.starts_with("source_"));
        let identity = format!("{} {source:?}", dump.shader.stage);
        if identity != self.identity
            || dump.shader.name != self.timeline.name
            || self.kept > MAX_BYTES
        {
            self.repeats = 0;
            self.end_timeline()?;
            self.identity = identity;
            self.timeline.stage = dump.shader.stage.clone();
            self.timeline.name = dump.shader.name.clone();
            self.timeline.tables = self.tables.clone();
        }
        let snapshot = Snapshot::of(&dump.shader)?;
        self.kept += snapshot.bytes.len();
        self.timeline.snapshots.push(snapshot);
        self.add_steps();
        if self.invalid_step.is_none() && !self.verifier.verify(&dump.shader).is_empty() {
            self.invalid_step = Some(self.timeline.steps.len() - 1);
        }
        if dump.trust == Trust::Whole {
            self.found.snapshots += 1;
            self.previous.push_str(text);
            self.repeats = 0;
        } else {
            self.found.fragments += 1;
        }
        Ok(())
    }

    /// Mesa names every pass, and prints the shader only after one that may have changed it.
    fn add_steps(&mut self) {
        let step = |kind, pass, claim, snapshot| Step {
            claim,
            validated: claim == Claim::None,
            ..Step::new(kind, pass, snapshot)
        };
        let (last, steps) = (self.passes.pop(), &mut self.timeline.steps);
        if let Some(before) = steps.last().map(|step| step.snapshot) {
            steps.extend(
                self.passes
                    .drain(..)
                    .map(|idle| step(StepKind::Pass, idle, Claim::NoProgress, before)),
            );
        }
        self.passes.clear();
        let (kind, name) =
            last.map_or((StepKind::Checkpoint, "printed".into()), |pass| (StepKind::Pass, pass));
        steps.push(step(kind, name, Claim::None, self.timeline.snapshots.len() - 1));
    }

    fn end_timeline(&mut self) -> Result<()> {
        let timeline = std::mem::take(&mut self.timeline);
        self.kept = 0;
        if !timeline.steps.is_empty() {
            (self.each_shader)(&timeline)?;
        }
        if let Some(step) = self.invalid_step.take() {
            self.found.invalid.get_or_insert((timeline, step));
        }
        Ok(())
    }
}

//! Turns what the probe saw of one shader into steps, and verifies it where it must be valid.

use std::sync::Arc;
use std::time::Instant;

use nirscope_diagnosis::LastingFindings;
use nirscope_format::{Claim, Key, Snapshot, Step, StepKind, Timeline};
use nirscope_nir::{Shader, Tables, Verifier};
use rustc_hash::{FxHashMap, FxHashSet};

/// A pass that reports progress and leaves the same IR this often is in a loop that cannot end.
const LIVELOCK_ROUNDS: u32 = 300;

/// Past this, the oldest snapshots are let go, unless they are for a trace.
const MAX_HISTORY: usize = 256 << 20;

pub struct Followed {
    pub timeline: Timeline,
    /// The first step that had to leave valid IR, and did not.
    pub invalid_step: Option<usize>,
    /// The module that the translator had last been given when the shader appeared.
    pub translated: Option<Arc<[u8]>>,
    /// Its thread was in no compile call, as when a back end runs at the first dispatch.
    pub is_deferred: bool,
    pub(super) number: u32,
    pub(super) driver: u64,
    pub(super) began: Instant,
    /// The newest snapshot, unless it has been verified.
    unverified: Option<Shader>,
    lasting: LastingFindings,
    fingerprint: u64,
    /// As of the last step.
    settled_fingerprint: u64,
    rounds: FxHashMap<(Arc<str>, u64), u32>,
    latest_rounds: u32,
    names: FxHashSet<Arc<str>>,
    /// The size of the snapshots held, and the position of the oldest.
    history: (usize, usize),
}

impl Followed {
    pub(super) fn new(
        number: u32,
        compile: Option<Key>,
        tables: Arc<Tables>,
        translated: Option<Arc<[u8]>>,
    ) -> Self {
        Self {
            timeline: Timeline { compile, tables, ..Timeline::default() },
            invalid_step: None,
            translated,
            is_deferred: false,
            number,
            driver: 0,
            began: Instant::now(),
            unverified: None,
            lasting: LastingFindings::default(),
            fingerprint: 0,
            settled_fingerprint: 0,
            rounds: FxHashMap::default(),
            latest_rounds: 0,
            names: FxHashSet::default(),
            history: (0, 0),
        }
    }

    /// All but whose it is.
    pub fn forget(&mut self) {
        *self = Self::new(self.number, self.timeline.compile, self.timeline.tables.clone(), None);
    }

    pub(super) fn snapshot(&mut self, bytes: &[u8], keep_all: bool) -> nirscope_format::Result<()> {
        let (timeline, shader) = (&mut self.timeline, nirscope_format::decode_shader(bytes));
        let unreadable = || Snapshot { bytes: bytes.into(), ..Snapshot::default() };
        let snapshot = shader
            .as_ref()
            .map_or_else(|_| unreadable(), |shader| Snapshot::encoded(bytes.into(), shader));
        self.fingerprint = snapshot.state;
        timeline.snapshots.push(snapshot);
        let (size, oldest) = &mut self.history;
        *size += bytes.len();
        while *size > MAX_HISTORY
            && *oldest + 2 < timeline.snapshots.len()
            && !keep_all
            && self.invalid_step.is_none()
        {
            *size -= std::mem::take(&mut timeline.snapshots[*oldest].bytes).len();
            *oldest += 1;
        }

        self.unverified = None;
        timeline.describe(self.unverified.insert(shader?));
        Ok(())
    }

    pub(super) fn pass_began(&mut self, name: &str, checked: bool) {
        self.settle();
        self.push(StepKind::Pass, name).claim =
            if checked { Claim::NoProgress } else { Claim::None };
    }

    /// Where Mesa never validates, what the pass before left is verified now. Returns whether there
    /// was any such.
    pub(super) fn direct_call(&mut self, name: &str, is_unvalidated: bool) -> bool {
        self.settle();
        // The translator runs passes on IR that is not yet whole, and these are what make it so.
        let mends = ["repair", "rematerialize", "fixup", "goto_ifs", "continue_constructs"]
            .iter()
            .any(|word| name.contains(word));
        let is_due = is_unvalidated
            && !mends
            && self.timeline.steps.last().is_some_and(|last| last.kind == StepKind::Direct);
        let shader = self.unverified.take_if(|_| is_due);
        if let Some(shader) = shader.as_ref().filter(|_| self.invalid_step.is_none()) {
            let findings = Verifier::new(&self.timeline.tables).verify(shader);
            self.invalid_step = self.lasting.record_step(self.timeline.steps.len() - 1, &findings);
        }
        self.push(StepKind::Direct, name);
        shader.is_some()
    }

    /// Returns whether there was a new snapshot to verify.
    pub(super) fn validating(&mut self, when: &str, missed_start: bool) -> bool {
        match nirscope_mesa::split_moment(when) {
            Some((pass, site)) => self.pass_ended(pass, site, missed_start),
            None => {
                self.settle();
                self.push(StepKind::Checkpoint, when).validated = true;
            }
        }
        let Some(shader) = self.unverified.take() else { return false };
        if self.invalid_step.is_none()
            && !Verifier::new(&self.timeline.tables).verify(&shader).is_empty()
        {
            self.invalid_step = self.timeline.steps.len().checked_sub(1);
        }
        true
    }

    pub(super) fn has_just_livelocked(&mut self) -> bool {
        std::mem::take(&mut self.latest_rounds) == LIVELOCK_ROUNDS
    }

    fn pass_ended(&mut self, pass: &str, site: &str, missed_start: bool) {
        // Without a call site it is no macro's, but a check at the end of a stage that runs passes.
        if site.is_empty()
            && self.timeline.steps.last().is_some_and(|last| last.kind == StepKind::Direct)
        {
            self.settle();
        }
        let steps = &mut self.timeline.steps;
        let is_its_start = |step: &Step| *step.pass == *pass && step.kind == StepKind::Pass;
        let start = steps
            .iter()
            .rposition(is_its_start)
            .filter(|&start| !missed_start && !steps[start].validated);
        let start = start.or_else(|| {
            steps
                .len()
                .checked_sub(1)
                .filter(|&last| *steps[last].pass == *pass && steps[last].kind == StepKind::Direct)
        });
        let claim = match start.map(|start| std::mem::replace(&mut steps[start].claim, Claim::None))
        {
            Some(Claim::NoProgress) => Claim::Progress,
            _ => Claim::None,
        };
        // What it called on the way is part of it, unless that was run and validated as a pass too.
        let is_inner = |step: &Step| matches!(step.kind, StepKind::Direct | StepKind::Between);
        if let Some(start) = start.filter(|&start| steps[start + 1..].iter().all(is_inner)) {
            let first_inner = steps[start].snapshot + 1;
            let newest = self.timeline.snapshots.len().saturating_sub(1);
            steps.truncate(start);
            if (self.history.1..newest).contains(&first_inner) {
                self.history.0 -= self
                    .timeline
                    .snapshots
                    .drain(first_inner..newest)
                    .map(|inner| inner.bytes.len())
                    .sum::<usize>();
            }
        }

        let site = self.intern(site);
        let step = self.push(StepKind::Pass, pass);
        (step.site, step.claim, step.validated) = (site, claim, true);
        if claim == Claim::Progress {
            let key = (step.pass.clone(), self.fingerprint);
            self.latest_rounds =
                *self.rounds.entry(key).and_modify(|rounds| *rounds += 1).or_insert(1);
        }
    }

    /// Accounts for any change since the last step, before a new one begins.
    fn settle(&mut self) {
        let newest = self.timeline.snapshots.len().saturating_sub(1);
        match self.timeline.steps.last_mut() {
            None => _ = self.push(StepKind::Start, "start"),
            Some(_) if self.fingerprint == self.settled_fingerprint => {}
            Some(last) if last.kind == StepKind::Direct => last.snapshot = newest,
            Some(last) => {
                let after = last.pass.clone();
                self.push(StepKind::Between, &after);
            }
        }
    }

    fn push(&mut self, kind: StepKind, pass: &str) -> &mut Step {
        self.settled_fingerprint = self.fingerprint;
        let pass = self.intern(pass);
        let snapshot = self.timeline.snapshots.len().saturating_sub(1);
        let position = self.timeline.steps.len();
        self.timeline.steps.push(Step::new(kind, pass, snapshot));
        &mut self.timeline.steps[position]
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name: Arc<str> = text.into();
            self.names.insert(name.clone());
            name
        })
    }
}

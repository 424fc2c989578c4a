//! `bisect commits`: finds the commit of Mesa's that brought a failure in.

mod choice;
mod history;
mod judge;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nirscope_diagnosis::Report;
use nirscope_format::{Api, Key, item_name};
use nirscope_hw::BisectBuildTree;
use nirscope_hw::Driver;
use nirscope_hw::build::Components;
use serde::{Deserialize, Serialize};

pub use choice::Verdict;
pub use judge::Judge;

use crate::shelf::Shelf;
use crate::{Check, Comparison, Reference, Replay};
use choice::{Choice, Suspicion, choose};
use history::{Commit, Repository};

pub struct Bisection<'a> {
    /// All but its driver is used.
    pub replay: &'a Replay<'a>,
    pub source: &'a Path,
    pub good: &'a str,
    pub bad: &'a str,
    /// A shell command, in place of our own way to build.
    pub build: Option<&'a str>,
    /// Where that leaves the driver.
    pub driver: Option<&'a Path>,
    /// Tells one input and environment from another, so that only the same bisection is resumed.
    pub identity: &'a str,
    pub progress: &'a dyn Fn(&Tested),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tested {
    pub commit: String,
    pub subject: String,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Bisected {
    /// The bad end's.
    #[serde(flatten)]
    pub report: Report,
    pub first_bad: Option<String>,
    /// With their subjects: the first bad commit, or all that it may be.
    pub candidates: Vec<[String; 2]>,
    /// In this run, with those of the ends.
    pub builds: usize,
    /// The good end and the bad end come first.
    pub tested: Vec<Tested>,
}

/// What is on disk after each build.
#[derive(Default, Serialize, Deserialize)]
struct State {
    tested: Vec<Tested>,
    judge: Judge,
    report: Option<Report>,
    /// The files that the driver is built from at either end, if we can tell.
    inputs: Option<BTreeSet<String>>,
}

struct Session<'a> {
    bisection: &'a Bisection<'a>,
    tree: Repository,
    build_tree: BisectBuildTree,
    folder: PathBuf,
    state: State,
    builds: usize,
}

impl Bisection<'_> {
    pub fn run(&self) -> Result<Bisected> {
        let source = Repository(
            self.source
                .canonicalize()
                .with_context(|| format!("cannot open {}", self.source.display()))?,
        );
        let (good, bad) = (source.resolve(self.good)?, source.resolve(self.bad)?);
        let commits = source.between(&good, &bad)?;
        let name = |what: String| Key::of(what.as_bytes()).to_string()[..16].to_owned();
        let has =
            |api| self.replay.selected.iter().any(|&index| self.replay.items[index].api == api);
        let components = Components {
            opencl: has(Api::OpenCl),
            opengl: has(Api::OpenGl),
            ..Components::lavapipe()
        };
        let home = nirscope_hw::get_cache_directory()?
            .join("bisections")
            .join(name(format!("{:?} {:?} {components:?}", source.0, self.build)));
        let folder = home.join(name(format!("{good} {bad} {:?} {}", self.driver, self.identity)));
        fs::create_dir_all(&folder)?;
        let lock = File::create(home.join("lock"))?;
        ensure!(lock.try_lock().is_ok(), "another nirscope is bisecting {}", self.source.display());

        let state = fs::read(folder.join("state.json"))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        let tree = Repository::borrowing(&source, &home.join("tree"))?;
        let build_tree = BisectBuildTree::new(&tree.0, &home, self.build, self.driver, components);
        let mut session =
            Session { bisection: self, tree, build_tree, folder: folder.clone(), state, builds: 0 };
        session.state.tested.iter().for_each(self.progress);
        let ended = session
            .check_ends(&good, commits.last().context("there is no commit between them")?)
            .and_then(|()| session.search(&commits));
        // Only an interruption is resumed. After anything else, something will have been changed.
        fs::remove_dir_all(folder)?;
        ended
    }
}

impl Session<'_> {
    fn check_ends(&mut self, good: &str, bad: &Commit) -> Result<()> {
        if self.state.tested.is_empty() {
            let driver = self.build(good)?.context("the good commit does not build")?;
            let report =
                self.replay(&driver, Reference::Writing, self.bisection.replay.selected)?;
            ensure!(
                report.compiled > 0,
                "the good commit compiles nothing: {}",
                report.failures.first().map_or_else(
                    || Judge::default().judge(&report).1,
                    |failure| failure.summary.clone()
                )
            );
            (self.state.judge.known, self.state.inputs) = (
                report.failures.iter().map(Judge::name).collect(),
                self.build_tree.inputs(&driver),
            );
            self.record(good, "the good end", Verdict::Good, String::new())?;
        }
        if self.state.report.is_none() {
            let driver = self.build(&bad.hash)?.context("the bad commit does not build")?;
            ensure!(
                self.build_tree.has_rebuilt(&driver),
                "building the bad commit did not change {}, so that is not the driver that is \
                 being built",
                driver.name
            );
            let mut report =
                self.replay(&driver, Reference::Reading, self.bisection.replay.selected)?;
            let Some(failure) = self.state.judge.news(&report).next().cloned() else {
                let shared = report
                    .failures
                    .first()
                    .map(|failure| format!("; both have {}", failure.signature));
                bail!(
                    "the bad commit has no failure that the good one lacks{}",
                    shared.unwrap_or_default()
                );
            };
            let (signature, inputs) = (failure.likeness(), self.build_tree.inputs(&driver));
            self.state.inputs =
                self.state.inputs.take().zip(inputs).map(|(good, bad)| &good | &bad);
            report.failures = vec![failure];
            self.state.judge.signature = Some(signature.clone());
            self.state.report = Some(report);
            self.record(&bad.hash, &bad.subject, Verdict::Bad, signature)?;
        }
        Ok(())
    }

    fn search(&mut self, commits: &[Commit]) -> Result<Bisected> {
        let report = self.state.report.clone().context("the bad end was not tried")?;
        let parents = Vec::from_iter(commits.iter().map(|commit| commit.parents.as_slice()));
        let suspicions = self.suspicions(commits, &report);
        let all = self.bisection.replay.selected;
        let own = all.iter().copied().find(|&index| {
            report
                .failures
                .iter()
                .any(|failure| report.compile_of(failure) == Some(&item_name(index)))
        });
        let selected = own.map_or(all.to_vec(), |index| vec![index]);
        let (first_bad, candidates) = loop {
            let verdict = |commit: &Commit| {
                self.state
                    .tested
                    .iter()
                    .skip(2)
                    .find(|tested| tested.commit == commit.hash)
                    .map(|tested| tested.verdict)
            };
            let commit =
                match choose(&parents, &suspicions, &Vec::from_iter(commits.iter().map(verdict))) {
                    Choice::Try(commit) => &commits[commit],
                    Choice::Found(commit) => {
                        break (Some(commits[commit].hash.clone()), vec![commit]);
                    }
                    Choice::Among(commits) => break (None, commits),
                };
            let (verdict, reason) = match self.build(&commit.hash)? {
                Ok(driver) => {
                    self.state.judge.judge(&self.replay(&driver, Reference::Reading, &selected)?)
                }
                Err(_) => (Verdict::Skip, "it does not build".into()),
            };
            self.record(&commit.hash, &commit.subject, verdict, reason)?;
        };
        let candidates = candidates
            .into_iter()
            .map(|commit| [commits[commit].hash.clone(), commits[commit].subject.clone()])
            .collect();
        Ok(Bisected {
            report,
            first_bad,
            candidates,
            builds: self.builds,
            tested: self.state.tested.clone(),
        })
    }

    fn suspicions(&self, commits: &[Commit], report: &Report) -> Vec<Suspicion> {
        let (failure, bad) = (&report.failures[0], &self.state.tested[1].commit);
        let stage = failure
            .stage
            .as_ref()
            .or(failure.symptom.as_ref().and_then(|symptom| symptom.stage.as_ref()));
        let pass = stage.map(|stage| self.tree.defining(bad, stage)).unwrap_or_default();
        let stack = Vec::from_iter(
            failure
                .frames
                .iter()
                .filter(|frame| frame.in_driver)
                .filter_map(|frame| frame.file.as_deref()),
        );
        let of_file = |file: &String| match () {
            () if pass.contains(file) => Suspicion::TouchesPass,
            () if stack.iter().any(|frame| Path::new(frame).ends_with(file)) => {
                Suspicion::TouchesStack
            }
            () if self.state.inputs.as_ref().is_none_or(|inputs| inputs.contains(file)) => {
                Suspicion::Some
            }
            () => Suspicion::None,
        };
        // A merge can be the culprit only by what it has of neither parent.
        let of_commit = |commit: &Commit| {
            commit
                .changes
                .iter()
                .map(|files| files.iter().map(of_file).max().unwrap_or(Suspicion::None))
                .min()
        };
        commits.iter().map(|commit| of_commit(commit).unwrap_or(Suspicion::Some)).collect()
    }

    /// The inner error is the commit's own.
    fn build(&mut self, commit: &str) -> Result<Result<Driver>> {
        self.tree.check_out(commit)?;
        self.builds += 1;
        Ok(self.build_tree.build(&format!("Building {}", &commit[..12])))
    }

    /// What the dispatches should leave is what they do on the good commit.
    fn replay(
        &self,
        driver: &Driver,
        reference: fn(Shelf) -> Reference,
        selected: &[usize],
    ) -> Result<Report> {
        let own = self.bisection.replay;
        let comparison = Comparison {
            reference: reference(Shelf(self.folder.clone())),
            ..own.comparison.clone()
        };
        let report = Replay {
            driver,
            selected,
            comparison,
            check: Check::Verdict,
            keep_going: true,
            ..own.clone()
        }
        .run(|_| {})?;
        driver.ensure_is(report.driver.library.as_deref())?;
        Ok(report)
    }

    fn record(
        &mut self,
        commit: &str,
        subject: &str,
        verdict: Verdict,
        reason: String,
    ) -> Result<()> {
        let tested = Tested { commit: commit.into(), subject: subject.into(), verdict, reason };
        self.state.tested.push(tested.clone());
        fs::write(self.folder.join("state.new"), serde_json::to_vec(&self.state)?)?;
        fs::rename(self.folder.join("state.new"), self.folder.join("state.json"))?;
        (self.bisection.progress)(&tested);
        Ok(())
    }
}

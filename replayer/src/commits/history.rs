//! The commits between a good one and a bad one, and a work tree of our own to build them in.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

pub struct Commit {
    pub hash: String,
    pub subject: String,
    /// Positions of those that are between the ends too.
    pub parents: Vec<usize>,
    /// For each parent, the files that differ from it.
    pub changes: Vec<Vec<String>>,
}

pub struct Repository(pub PathBuf);

impl Repository {
    /// It borrows the objects of the user's, which it only ever reads.
    pub fn borrowing(source: &Self, tree: &Path) -> Result<Self> {
        let objects =
            source.git(&["rev-parse", "--path-format=absolute", "--git-path", "objects"])?;
        std::fs::create_dir_all(tree)?;
        let own = Self(tree.into());
        own.git(&["init", "--quiet"])?;
        std::fs::write(tree.join(".git/objects/info/alternates"), objects + "\n")?;
        // The folder is locked by us, so this is what an interruption left.
        let _ = std::fs::remove_file(tree.join(".git/index.lock"));
        Ok(own)
    }

    pub fn resolve(&self, revision: &str) -> Result<String> {
        self.git(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])
            .with_context(|| format!("{} has no commit {revision}", self.0.display()))
    }

    pub fn check_out(&self, commit: &str) -> Result<()> {
        self.git(&["checkout", "--quiet", "--force", "--detach", commit]).map(drop)
    }

    /// Parents first, and `bad` last.
    pub fn between(&self, good: &str, bad: &str) -> Result<Vec<Commit>> {
        ensure!(
            good != bad && self.git(&["merge-base", "--is-ancestor", good, bad]).is_ok(),
            "the good commit must be an ancestor of the bad one"
        );
        let log = self.git(&[
            "log",
            "--topo-order",
            "--reverse",
            "--diff-merges=separate",
            "--name-only",
            "--no-renames",
            "--no-show-signature",
            "--format=%x00%H %P%n%s",
            &format!("{good}..{bad}"),
            "--",
        ])?;
        let (mut commits, mut positions) = (Vec::<Commit>::new(), FxHashMap::default());
        for entry in log.split('\0').skip(1) {
            let mut lines = entry.lines();
            let hashes = Vec::from_iter(lines.next().unwrap_or_default().split(' '));
            let subject = lines.next().unwrap_or_default();
            // A merge is listed once for each parent that it differs from.
            let position = *positions.entry(hashes[0]).or_insert(commits.len());
            if position == commits.len() {
                let parents = hashes[1..]
                    .iter()
                    .filter_map(|parent| positions.get(parent).copied())
                    .collect();
                commits.push(Commit {
                    hash: hashes[0].into(),
                    subject: subject.into(),
                    parents,
                    changes: vec![Vec::new(); hashes.len() - 1],
                });
            }
            if let Some(changes) =
                commits[position].changes.iter_mut().find(|changes| changes.is_empty())
            {
                changes.extend(lines.filter(|line| !line.is_empty()).map(Into::into));
            }
        }
        Ok(commits)
    }

    /// The files in which a C or Rust function of that name is defined, or made by a script.
    pub fn defining(&self, commit: &str, function: &str) -> Vec<String> {
        let is_name = function.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let pattern = format!(r#"^([a-z][a-z_ *]* \*?)?{function}\([^;]*$|Pass\("{function}""#);
        let found = is_name
            .then(|| {
                self.git(&[
                    "grep", "-lIE", "-e", &pattern, commit, "--", "*.c", "*.cpp", "*.rs", "*.py",
                ])
                .ok()
            })
            .flatten()
            .unwrap_or_default();
        found.lines().filter_map(|line| Some(line.split_once(':')?.1.into())).collect()
    }

    fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        // Those would point at the user's checkout, when we are run from a hook.
        for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            git.env_remove(variable);
        }
        let output = git
            .arg("-C")
            .arg(&self.0)
            .args(["-c", "core.quotePath=false"])
            .args(arguments)
            .stdin(Stdio::null())
            .output()
            .context("cannot run git")?;
        ensure!(
            output.status.success(),
            "git {}: {}",
            arguments[0],
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
    }
}

//! Git histories to bisect.

use std::path::{Path, PathBuf};

use super::Sandbox;

pub struct History<'a> {
    sandbox: &'a Sandbox,
    pub folder: PathBuf,
    pub first: String,
    count: usize,
}

impl<'a> History<'a> {
    /// Its first commit is all that is in the folder.
    pub fn new(sandbox: &'a Sandbox, folder: &Path) -> Self {
        let mut history = Self { sandbox, folder: folder.into(), first: String::new(), count: 0 };
        history.git(&["init", "-q", "-b", "main"]);
        history.git(&["add", "-A", "-f"]);
        history.first = history.commit("start");
        history
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = self.sandbox.command("git");
        let output = git
            .current_dir(&self.folder)
            .args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
            .args(arguments)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "git {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    pub fn edit(&self, file: &str, subject: &str, change: impl Fn(String) -> String) -> String {
        let path = self.folder.join(file);
        std::fs::write(&path, change(std::fs::read_to_string(&path).unwrap())).unwrap();
        self.commit(subject)
    }

    /// So many commits that change nothing of note, going through some files in turn.
    pub fn fill(&mut self, count: usize, files: &[&str]) {
        for _ in 0..count {
            self.count += 1;
            self.edit(files[self.count % files.len()], "tidy", |text| {
                format!("{text}/* {} */\n", self.count)
            });
        }
    }

    /// Three commits that do not build, and one that mends them.
    pub fn stumble(&mut self, file: &str, files: &[&str]) {
        self.edit(file, "break the build", |text| format!("#error broken\n{text}"));
        self.fill(2, files);
        self.edit(file, "mend the build", |text| text.replace("#error broken\n", ""));
    }

    /// Returns what `on_branch` does.
    pub fn merge(
        &mut self,
        own_files: &[&str],
        on_branch: impl FnOnce(&mut Self) -> String,
    ) -> String {
        self.git(&["checkout", "-q", "-B", "topic"]);
        let result = on_branch(self);
        self.git(&["checkout", "-q", "main"]);
        self.fill(4, own_files);
        self.git(&["merge", "-q", "--no-ff", "--no-edit", "topic"]);
        result
    }

    fn commit(&self, subject: &str) -> String {
        self.git(&["commit", "-q", "-a", "-m", subject]);
        self.git(&["rev-parse", "HEAD"])
    }
}

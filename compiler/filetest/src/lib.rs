//! Runs tests that are single files, with their expected results in comments.
//!
//! Three kinds of line belong to the harness, and are removed from the input under test:
//!
//! | line | meaning |
//! |---|---|
//! | `/// text` | describes the test |
//! | `//@ name: value` | a directive, which the test function interprets |
//! | `//~ text` | an expected result |
//!
//! A test function computes the `//~` lines, and the test passes if the file has exactly those, at
//! the same locations. With `BLESS=1` the files are rewritten instead.

#![forbid(unsafe_code)]

mod case;
mod findings;

use std::path::Path;
use std::process::ExitCode;

use imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};
use libtest_mimic::{Arguments, Trial};
use walkdir::WalkDir;

pub use case::{Case, Output};
pub use findings::{check_rule_coverage, report_findings};
pub use libtest_mimic::Failed;

pub type TestFunction = fn(&Case) -> Result<Output, Failed>;

/// The `main` of a test target that has `harness = false`.
#[derive(Default)]
pub struct Harness {
    trials: Vec<Trial>,
}

impl Harness {
    /// Adds a test for each file with `extension` under `directory`, which is relative to the
    /// package's root.
    pub fn add_directory(mut self, directory: &str, extension: &str, test: TestFunction) -> Self {
        for path in find_files(directory, extension) {
            let name = path.strip_prefix("tests").unwrap_or(&path).display().to_string();
            self.trials.push(Trial::test(name, move || run_file(&path, test)));
        }
        self
    }

    /// Adds a test that has no file.
    pub fn add_test(mut self, name: &str, test: fn() -> Result<(), Failed>) -> Self {
        self.trials.push(Trial::test(name, test));
        self
    }

    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&Arguments::from_args(), self.trials).exit_code()
    }
}

/// Returns the sorted paths of the files with `extension` under `directory`.
///
/// # Panics
/// If `directory` is unreadable or has no such file, so that a wrong path cannot pass.
pub fn find_files(directory: &str, extension: &str) -> Vec<std::path::PathBuf> {
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter();
    let paths: Vec<_> = entries
        .map(|entry| entry.unwrap_or_else(|error| panic!("{error}")).into_path())
        .filter(|path| path.extension().is_some_and(|actual| actual == extension))
        .collect();
    assert!(!paths.is_empty(), "{directory} has no .{extension} file");
    paths
}

fn run_file(path: &Path, test: TestFunction) -> Result<(), Failed> {
    let case = Case::read(path)?;
    let actual = case.render(test(&case)?)?;
    if actual == case.contents {
        Ok(())
    } else if std::env::var_os("BLESS").is_some_and(|value| value == "1") {
        Ok(std::fs::write(path, actual)?)
    } else {
        let difference = format_diff(&case.contents, &actual);
        Err(format!("- expected, + actual; BLESS=1 accepts the change\n{difference}").into())
    }
}

/// Formats a unified diff of two texts.
pub fn format_diff(expected: &str, actual: &str) -> String {
    let input = InternedInput::new(expected, actual);
    let printer = BasicLineDiffPrinter(&input.interner);
    let diff = Diff::compute(Algorithm::Histogram, &input);
    diff.unified_diff(&printer, UnifiedDiffConfig::default(), &input).to_string()
}

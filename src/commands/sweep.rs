//! Many inputs at once: folders, JUnit, and `merge`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nirscope_diagnosis::{Report, printable, render};
use nirscope_format::item_name;
use nirscope_interop::Input;
use nirscope_views::open_compiles;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::{arguments, output};

/// Inputs as one, and the file that each compile is from.
#[derive(Default)]
pub struct Inputs {
    pub all: Input,
    /// With the position of each one's first compile.
    pub files: Vec<(usize, PathBuf)>,
}

impl Inputs {
    /// A file that is named must be readable. One that is only found in a folder costs no more than
    /// itself.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut inputs = Self::default();
        for path in paths {
            if !path.is_dir() {
                inputs.add(path, open_compiles(path)?);
                continue;
            }
            let before = inputs.files.len();
            let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name();
            for entry in walk.into_iter().filter_entry(|entry| {
                entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
            }) {
                match entry.map_err(anyhow::Error::from).and_then(|entry| {
                    let is_input =
                        entry.file_type().is_file() && nirscope_interop::is_input(entry.path())?;
                    is_input
                        .then(|| Ok((open_compiles(entry.path())?, entry.into_path())))
                        .transpose()
                }) {
                    Ok(found) => {
                        if let Some((input, path)) = found {
                            inputs.add(&path, input);
                        }
                    }
                    Err(why) => inputs.all.losses.push(format!("{why:#}")),
                }
            }
            inputs.all.losses.extend(
                (inputs.files.len() == before)
                    .then(|| format!("{} holds no input", path.display())),
            );
        }
        Ok(inputs)
    }

    pub fn file_of(&self, compile: usize) -> &Path {
        &self.files[self.files.partition_point(|&(first, _)| first <= compile) - 1].1
    }

    fn add(&mut self, path: &Path, mut input: Input) {
        input.losses.iter_mut().for_each(|loss| *loss = format!("{}: {loss}", path.display()));
        input.losses.extend(
            input.items.is_empty().then(|| format!("{} holds no compiles", path.display())),
        );
        self.files.push((self.all.items.len(), path.into()));
        self.all.append(input);
    }

    /// A case for each compile, and one for whatever belongs to none.
    pub fn junit(&self, selected: &[usize], report: &Report) -> Result<String> {
        let mut statuses = BTreeMap::new();
        let dispatches =
            BTreeMap::from_iter(report.redispatched.iter().map(|row| (&row.item, &row.compile)));
        let owner = |item: &String| dispatches.get(item).copied().unwrap_or(item).clone();
        let untested = report
            .unchecked
            .iter()
            .filter(|own| own.stage == nirscope_diagnosis::Unchecked::EVALUATION)
            .map(|own| (&own.item, &own.reason));
        for (item, reason) in
            report.skipped.iter().map(|own| (&own.item, &own.reason)).chain(untested)
        {
            statuses.insert(
                Some(owner(item)),
                TestCaseStatus::skipped().set_message(printable(reason)).clone(),
            );
        }
        if !report.incomplete.is_empty() {
            statuses.insert(
                None,
                TestCaseStatus::non_success(NonSuccessKind::Error)
                    .set_message(printable(&report.incomplete.join("; ")))
                    .clone(),
            );
        }
        for failure in report.failures.iter().rev() {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status
                .set_type(printable(&failure.signature))
                .set_message(printable(&failure.summary))
                .set_description(render(failure.lines(false), false));
            statuses.insert(failure.item.as_ref().map(owner), status);
        }
        let mut suite = TestSuite::new("nirscope");
        for &index in selected {
            let mut case = TestCase::new(
                item_name(index),
                statuses.remove(&Some(item_name(index))).unwrap_or_else(TestCaseStatus::success),
            );
            case.set_classname(printable(&self.file_of(index).to_string_lossy()));
            suite.add_test_case(case);
        }
        suite.add_test_cases(
            statuses.into_values().map(|status| TestCase::new("the whole replay", status)),
        );
        Ok(quick_junit::Report::new("nirscope").add_test_suite(suite).to_string()?)
    }
}

pub fn merge(paths: &[PathBuf], how: &arguments::Output) -> Result<u8> {
    let read = |path: &PathBuf| {
        let parse = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        parse().with_context(|| format!("cannot read {} as a report", path.display()))
    };
    output::report(
        &Report::merge(paths.iter().map(read).collect::<Result<_>>()?)
            .map_err(anyhow::Error::msg)?,
        how,
    )
}

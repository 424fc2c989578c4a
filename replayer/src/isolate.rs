//! Takes the compile and the dispatch that fail out of an input, and writes them for others.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nirscope_diagnosis::{Failure, Kind, Report, Reproducer};
use nirscope_format::{Api, Blob, Capture, Compile, item_name};
use nirscope_hw::Driver;
use nirscope_interop::Case;

use crate::{Check, Replay};

pub struct Isolated {
    pub report: Report,
    /// The first, if there is any. Otherwise the case is the first compile.
    pub failure: Option<Failure>,
    pub case: Case,
    /// The SPIR-V that the driver made of OpenCL C.
    pub generated: Option<Blob>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Capture,
    Amber,
    Piglit,
    ShaderTest,
    Fossilize,
    Spirv,
    Markdown,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_str() {
            Some("nscap") => Self::Capture,
            Some("amber") => Self::Amber,
            Some("cl") => Self::Piglit,
            Some("shader_test") => Self::ShaderTest,
            Some("foz") => Self::Fossilize,
            Some("spv") => Self::Spirv,
            Some("md") => Self::Markdown,
            _ => bail!(
                "{} must end in .nscap, .amber, .cl, .shader_test, .foz, .spv or .md",
                path.display()
            ),
        })
    }
}

impl Replay<'_> {
    pub fn isolate(&self, against: Option<&Driver>) -> Result<Isolated> {
        let is_source = |&index: &usize| self.items[index].api == Api::OpenCl;
        let directory = nirscope_format::create_private_directory()?;
        let trace =
            self.selected.iter().any(is_source).then(|| directory.path().join("trace.nscap"));
        let report = Replay {
            check: Check::Verdict,
            keep_going: false,
            trace: trace.as_deref(),
            ..self.clone()
        }
        .run_maybe_against(against, |_| {})?;
        // One that the driver put up with explains less than one that it did not.
        let failure =
            report.failures.iter().min_by_key(|failure| failure.is_only_the_inputs()).cloned();
        let owner = failure.as_ref().and_then(|failure| report.compile_of(failure));
        let named = self.selected.iter().find(|&&index| Some(item_name(index).as_str()) == owner);
        // One in a shader of the driver's own belongs to no compile, and came with the first that
        // did not get through.
        let passed = if failure.is_some() { report.compiled } else { 0 };
        let mut tried = self
            .selected
            .iter()
            .filter(|&&index| report.skipped.iter().all(|own| own.item != item_name(index)));
        let index = *named
            .or(tried.nth(passed))
            .or(self.selected.first())
            .context("the input holds no compile")?;
        let item = item_name(index);
        let compile = self.items[index].compile().map_err(anyhow::Error::msg)?;
        let module = |trace: Capture| {
            let own = trace
                .timelines()
                .flatten()
                .filter(|entry| entry.compile.as_ref() == trace.compile_keys().get(index));
            { own }.find_map(|entry| trace.timeline(entry.key).ok()?.outline.module)
        };
        let generated = trace.map(|trace| Capture::open(&trace)).transpose()?.and_then(module);
        Ok(Isolated {
            case: case_of(&report, compile, &item, failure.as_ref()),
            report,
            failure,
            generated,
        })
    }
}

/// With the dispatch that fails, or else the compile's first.
pub(crate) fn case_of(
    report: &Report,
    compile: Compile,
    item: &str,
    failure: Option<&Failure>,
) -> Case {
    let rows =
        report.redispatched.iter().filter(|row| row.compile == item && row.dispatch.is_some());
    let row = rows
        .min_by_key(|row| failure.is_none_or(|failure| failure.item.as_ref() != Some(&row.item)));
    Case {
        compile,
        dispatch: row.and_then(|row| row.dispatch.clone()),
        expected: row.map(|row| row.truth.clone()).unwrap_or_default(),
    }
}

impl Isolated {
    /// Recorded results are not the truth: they may come from the very driver that is at fault.
    pub fn ensure_truth(&self) -> Result<()> {
        let is_wrong_result =
            self.failure.as_ref().is_none_or(|failure| failure.kind == Kind::Mismatch);
        ensure!(
            !is_wrong_result || self.case.dispatch.is_none() || !self.case.expected.is_empty(),
            "nothing says what the result should be, since evaluation cannot tell; name a driver \
             that is right with --against"
        );
        Ok(())
    }

    /// `environment` is Mesa's variables, for a report.
    pub fn render(&self, format: Format, environment: &[String]) -> Result<Vec<u8>> {
        let case = &self.case;
        let title =
            self.failure.as_ref().map_or("written by nirscope", |failure| &failure.signature);
        let position = self
            .failure
            .as_ref()
            .and_then(|failure| failure.spirv.as_ref())
            .map_or(0, |own| own.position);
        let module =
            || case.module(position).or(self.generated.as_ref()).context("it has no SPIR-V");
        Ok(match format {
            Format::Capture => self.ensure_truth().and(Ok(case.capture()?))?,
            Format::Amber => self.ensure_truth().and(Ok(case.amber(title)?.into()))?,
            Format::Piglit => self.ensure_truth().and(Ok(case.piglit(title)?.into()))?,
            Format::ShaderTest => case.shader_test()?.into(),
            Format::Fossilize => nirscope_interop::archive([case.compile.clone()])?,
            Format::Spirv => module()?.bytes().into(),
            Format::Markdown => {
                let failure = self.failure.as_ref().context("there is no failure to report")?;
                let test = |file, text: Result<String, _>| {
                    Some(Reproducer {
                        file,
                        text: text.ok().filter(|_| self.ensure_truth().is_ok())?,
                    })
                };
                let assembly = || {
                    Some(Reproducer {
                        file: "case.spvasm",
                        text: nirscope_spirv_tools::disassemble(&nirscope_spirv::words(
                            module()
                                .ok()
                                .filter(|_| {
                                    failure.item.as_ref().is_some_and(|item| item.starts_with('c'))
                                })?
                                .bytes(),
                        ))
                        .ok()?,
                    })
                };
                let reproducer = test("case.cl", case.piglit(title))
                    .or_else(|| test("case.amber", case.amber(title)))
                    .or_else(|| test("case.shader_test", case.shader_test()))
                    .or_else(assembly);
                self.report.markdown(failure, reproducer.as_ref(), environment).into()
            }
        })
    }
}

//! Opening and replaying files, and walking their items and passes.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, bail};
use nirscope_format::Capture;
use nirscope_views::{self as views, Compilation, Diff, Layout, Opened, Watch};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;

use crate::shaders::Shader;
use crate::{attempt, record};

#[pyclass(frozen, module = "nirscope")]
pub struct Document(Arc<views::Document>);

#[pyclass(frozen, module = "nirscope")]
pub struct Item {
    document: Arc<views::Document>,
    position: usize,
}

#[pyclass(frozen, module = "nirscope")]
pub struct Pass {
    compilation: Arc<Compilation>,
    pass: views::Pass,
}

#[pyfunction]
pub fn open(py: Python, path: PathBuf) -> PyResult<Document> {
    let open = || match views::open(&path, false)? {
        Opened::Told(document) => Ok(*document),
        Opened::Compiles(input) => views::Document::of_compiles(&input),
    };
    py.detach(|| attempt(open)).map(|document| Document(document.into()))
}

/// Goes through the command, since the running program is not ours and no driver may load into it.
#[pyfunction]
pub fn replay(
    py: Python,
    command: PathBuf,
    arguments: Vec<PathBuf>,
    trace: Option<PathBuf>,
    env: HashMap<String, String>,
) -> PyResult<Document> {
    let replay = || {
        let folder = nirscope_format::create_private_directory()?;
        let trace = trace.unwrap_or_else(|| folder.path().join("trace.nscap"));
        let start = ["replay".into(), "--trace".into(), trace.clone()];
        run(&command, &[&start, &arguments[..]].concat(), env)?;
        views::Document::new(Capture::open(&trace)?)
    };
    py.detach(|| attempt(replay)).map(|document| Document(document.into()))
}

/// What the command prints with `--json`.
#[pyfunction]
pub fn ask(
    py: Python<'_>,
    command: PathBuf,
    arguments: Vec<PathBuf>,
    env: HashMap<String, String>,
) -> PyResult<Bound<'_, PyAny>> {
    let ask = || Ok(serde_json::from_slice::<serde_json::Value>(&run(&command, &arguments, env)?)?);
    record(py, &py.detach(|| attempt(ask))?)
}

fn run(
    command: &Path,
    arguments: &[PathBuf],
    env: HashMap<String, String>,
) -> anyhow::Result<Vec<u8>> {
    let output = Command::new(command).args(arguments).envs(env).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {}", command.display()))?;
    if !matches!(output.status.code(), Some(0 | 1 | 125)) {
        let messages = String::from_utf8_lossy(&output.stderr);
        let reason = messages.lines().rev().find_map(|line| line.strip_prefix("error: "));
        bail!(
            "{}",
            reason.map_or_else(|| format!("nirscope ended with {}", output.status), Into::into)
        );
    }
    Ok(output.stdout)
}

#[pymethods]
impl Document {
    #[getter]
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        record(py, &self.0.report)
    }

    #[getter]
    fn failures<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        record(py, &self.0.failures())
    }

    #[getter]
    fn exit_code(&self) -> Option<u8> {
        self.0.report.as_ref().map(|report| report.exit_code())
    }

    #[getter]
    fn losses(&self) -> Vec<String> {
        self.0.losses.clone()
    }

    #[getter]
    fn items(&self) -> Vec<Item> {
        (0..self.0.items.len())
            .map(|position| Item { document: self.0.clone(), position })
            .collect()
    }

    fn __getitem__(&self, name: &str) -> PyResult<Item> {
        let position = self.0.find(name).map_err(|why| PyKeyError::new_err(why.to_string()))?;
        Ok(Item { document: self.0.clone(), position })
    }

    fn __str__(&self) -> String {
        views::render(self.0.lines(), false)
    }
}

#[pymethods]
impl Item {
    #[getter]
    fn name(&self) -> &str {
        &self.document.items[self.position].name
    }

    #[getter]
    fn status(&self) -> Option<&str> {
        let status = self.document.items[self.position].status;
        (status != views::Status::Unknown).then(|| status.name())
    }

    #[getter]
    fn title(&self) -> Option<&str> {
        self.document.items[self.position].title.as_deref()
    }

    #[getter]
    fn failures<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let own = self.document.items[self.position].failures.iter();
        record(py, &Vec::from_iter(own.map(|&failure| &self.document.failures()[failure])))
    }

    #[getter]
    fn passes(&self) -> PyResult<Vec<Pass>> {
        let compilation = Arc::new(self.compilation()?);
        let pass = |step| Pass { compilation: compilation.clone(), pass: compilation.pass(step) };
        Ok((0..compilation.len()).map(pass).collect())
    }

    #[getter]
    fn spirv(&self) -> PyResult<Option<Vec<String>>> {
        Ok(self.compilation()?.spirv().map(|spirv| {
            spirv.listing.instructions.into_iter().map(|listed| listed.text).collect()
        }))
    }

    #[getter]
    fn source(&self) -> PyResult<Option<String>> {
        Ok(self.compilation()?.source().map(|source| source.lines.join("\n")))
    }

    #[pyo3(signature = (path, binding = None, set = 0))]
    fn save_image<'py>(
        &self,
        py: Python<'py>,
        path: PathBuf,
        binding: Option<u32>,
        set: u32,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (compilation, wanted) = (self.compilation()?, binding.map(|binding| [set, binding]));
        let image = py.detach(|| {
            attempt(|| {
                compilation.image(wanted).and_then(|image| image.save(&path).map(|()| image))
            })
        })?;
        record(py, &image)
    }

    fn __repr__(&self) -> String {
        format!(
            "<Item {}>",
            Vec::from_iter(self.document.line(self.position).as_str().split_whitespace()).join(" ")
        )
    }
}

impl Item {
    fn compilation(&self) -> PyResult<Compilation> {
        attempt(|| self.document.compilation(self.position))
    }
}

#[pymethods]
impl Pass {
    #[getter]
    fn step(&self) -> usize {
        self.pass.step
    }

    #[getter]
    fn name(&self) -> &str {
        &self.pass.name
    }

    #[getter]
    fn run(&self) -> Option<usize> {
        self.pass.run
    }

    #[getter]
    fn instruction_count(&self) -> u32 {
        self.pass.instructions
    }

    #[getter]
    fn changed(&self) -> bool {
        self.pass.changed
    }

    #[getter]
    fn progress(&self) -> Option<bool> {
        self.pass.progress
    }

    #[getter]
    fn at_fault(&self) -> bool {
        self.pass.at_fault
    }

    #[getter]
    fn shader(&self) -> PyResult<Shader> {
        attempt(|| Shader::after(&self.compilation, self.pass.step - 1))
    }

    #[pyo3(signature = (invocation = None, iteration = NonZeroUsize::MIN))]
    fn values<'py>(
        &self,
        py: Python<'py>,
        invocation: Option<[u64; 3]>,
        iteration: NonZeroUsize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let watch = Watch { invocation, iteration: iteration.get() - 1 };
        record(
            py,
            &py.detach(|| {
                attempt(|| self.compilation.watched(self.pass.step - 1, Some(watch))?.listing())
            })?,
        )
    }

    #[pyo3(signature = (since = None, invocation = None, iteration = NonZeroUsize::MIN))]
    fn diff<'py>(
        &self,
        py: Python<'py>,
        since: Option<&Pass>,
        invocation: Option<[u64; 3]>,
        iteration: NonZeroUsize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (own, step) = (&self.compilation, self.pass.step - 1);
        let watch = invocation.map(|_| Watch { invocation, iteration: iteration.get() - 1 });
        let diff = attempt(|| {
            let (other, from) = since.map_or((own, own.previous(step).unwrap_or(step)), |since| {
                (&since.compilation, since.pass.step - 1)
            });
            let is_own = Arc::ptr_eq(&own.document, &other.document) && own.item == other.item;
            let codes = [other.watched(from, watch)?, own.watched(step, watch)?];
            codes
                .iter()
                .filter(|_| watch.is_some())
                .try_for_each(|code| code.listing().map(drop))?;
            let [old, new] = codes.map(Arc::new);
            Ok(Diff::new(old, new, is_own && own.same_shader(from, step), Layout::Unified))
        })?;
        record(py, &diff.changes())
    }

    fn __repr__(&self) -> String {
        format!("<Pass {} {}>", self.pass.step, nirscope_diagnosis::printable(&self.pass.title()))
    }
}

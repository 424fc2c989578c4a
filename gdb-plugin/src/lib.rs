//! `nirscope._native`: the API for scripts, and all the logic of the debuggers' `nir` commands.

#![forbid(unsafe_code)]

mod debugger;
mod documents;
mod shaders;

use std::panic::{AssertUnwindSafe, catch_unwind};

use nirscope_diagnosis::printable;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

pyo3::create_exception!(
    nirscope,
    Error,
    PyException,
    "An input cannot be read, or what was asked for is not there."
);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::Error;
    #[pymodule_export]
    use super::debugger::Debugger;
    #[pymodule_export]
    use super::documents::{Document, Item, Pass, ask, open, replay};
    #[pymodule_export]
    use super::shaders::{Instruction, Shader, Value};
}

/// Whatever goes wrong becomes an [`Error`] of one line.
fn attempt<T>(work: impl FnOnce() -> anyhow::Result<T>) -> PyResult<T> {
    let result = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(anyhow::anyhow!("this is a bug in nirscope; please report it")));
    result.map_err(|error| Error::new_err(printable(&format!("{error:#}"))))
}

/// A model with the fields of its JSON as attributes.
fn record<'py>(py: Python<'py>, model: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    let hook =
        [("object_hook", py.import("nirscope._record")?.getattr("Record")?)].into_py_dict(py)?;
    let json = attempt(|| Ok(serde_json::to_string(model)?))?;
    py.import("json")?.call_method("loads", (json,), Some(&hook))
}

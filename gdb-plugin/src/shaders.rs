//! Walking a snapshot's instructions and values.

use std::sync::Arc;

use nirscope_diagnosis::{describe, printable};
use nirscope_nir::{self as nir, Verifier};
use nirscope_views::{self as views, Code, Compilation};
use pyo3::prelude::*;

use crate::{attempt, record};

#[pyclass(frozen, module = "nirscope")]
#[derive(Clone)]
pub struct Shader {
    compilation: Arc<Compilation>,
    step: usize,
    code: Arc<Code>,
}

#[pyclass(frozen, module = "nirscope")]
pub struct Instruction {
    value: Value,
    facts: views::Instruction,
}

#[pyclass(frozen, module = "nirscope")]
#[derive(Clone)]
pub struct Value {
    shader: Shader,
    id: nir::Value,
}

impl Shader {
    pub fn after(compilation: &Arc<Compilation>, step: usize) -> anyhow::Result<Self> {
        Ok(Self { compilation: compilation.clone(), step, code: compilation.code(step)?.into() })
    }

    fn at(&self, id: nir::Value) -> Value {
        Value { shader: self.clone(), id }
    }
}

#[pymethods]
impl Shader {
    #[getter]
    fn stage(&self) -> &str {
        &self.code.shader.stage
    }

    #[getter]
    fn name(&self) -> Option<&str> {
        self.code.shader.title()
    }

    #[getter]
    fn instructions(&self) -> Vec<Instruction> {
        self.code.shader.values().map(|id| self.at(id).definition()).collect()
    }

    #[pyo3(signature = (name, function = None))]
    fn value(&self, name: &str, function: Option<&str>) -> PyResult<Value> {
        attempt(|| Ok(self.at(self.code.value(name, function, None)?)))
    }

    fn verify<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let findings = Verifier::new(&self.code.tables).verify(&self.code.shader);
        record(
            py,
            &Vec::from_iter(findings.iter().map(|finding| describe(self.code.printer(), finding))),
        )
    }

    fn __str__(&self) -> String {
        self.code.printer().text()
    }
}

#[pymethods]
impl Instruction {
    #[getter]
    fn opcode(&self) -> &str {
        &self.facts.opcode
    }

    #[getter]
    fn function(&self) -> &str {
        &self.facts.function
    }

    #[getter]
    fn block(&self) -> Option<&str> {
        self.facts.block.as_deref()
    }

    #[getter]
    fn faults(&self) -> Vec<String> {
        self.facts.faults.clone()
    }

    #[getter]
    fn value(&self) -> Option<Value> {
        self.facts.value.as_ref().map(|_| self.value.clone())
    }

    #[getter]
    fn operands(&self) -> Vec<Value> {
        let Value { shader, id } = &self.value;
        shader
            .code
            .shader
            .operands((*id).into())
            .into_iter()
            .map(|operand| shader.at(operand))
            .collect()
    }

    fn __str__(&self) -> &str {
        &self.facts.text
    }

    fn __repr__(&self) -> String {
        format!("<Instruction {}>", printable(&self.facts.text))
    }
}

#[pymethods]
impl Value {
    #[getter]
    fn name(&self) -> String {
        self.shader.code.shader.value_name(self.id)
    }

    #[getter]
    fn components(&self) -> Option<u8> {
        self.definition().facts.components
    }

    #[getter]
    fn bits(&self) -> Option<u8> {
        self.definition().facts.bits
    }

    #[getter]
    fn definition(&self) -> Instruction {
        Instruction { value: self.clone(), facts: self.shader.code.instruction(self.id) }
    }

    #[getter]
    fn uses<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        record(py, &self.shader.code.inspect(self.id, usize::MAX).uses)
    }

    #[getter]
    fn users(&self) -> Vec<Instruction> {
        let mut users = Vec::from_iter(
            self.shader.code.shader.uses(self.id).iter().filter_map(|each| each.site.value()),
        );
        users.dedup();
        users.into_iter().map(|user| self.shader.at(user).definition()).collect()
    }

    fn history<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Shader { compilation, step, .. } = &self.shader;
        record(py, &py.detach(|| attempt(|| compilation.history(*step, self.id, &|| true)))?.events)
    }

    fn __eq__(&self, other: &Self) -> bool {
        let place = |value: &Self| {
            (
                Arc::as_ptr(&value.shader.compilation.document),
                value.shader.compilation.item,
                value.shader.step,
                value.id,
            )
        };
        place(self) == place(other)
    }

    fn __hash__(&self) -> u64 {
        u64::from(self.id.0.0) << 32 | u64::from(self.id.1.0)
    }

    fn __repr__(&self) -> String {
        format!("<Value {}>", self.name())
    }
}

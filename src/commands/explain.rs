//! `explain`.

use std::path::Path;

use anyhow::{Result, ensure};
use nirscope_views::{Hearing, open_compiles, signatures};

use super::replay::ensure_is_not_input;
use crate::{arguments, output};

pub fn explain(arguments: &arguments::Explain) -> Result<u8> {
    let (path, trace) = (&arguments.input, arguments.trace.as_deref());
    let signatures = signatures(arguments.signatures.as_deref())?;
    let spirv = arguments.spirv.as_deref().map(module).transpose()?;
    [path]
        .into_iter()
        .chain(&arguments.spirv)
        .try_for_each(|input| ensure_is_not_input(trace, input))?;
    let report =
        Hearing { path, copy: None, spirv: spirv.as_deref(), signatures: &signatures, trace }
            .report()?;
    output::report(&report, &arguments.output)
}

fn module(path: &Path) -> Result<Vec<u32>> {
    let input = open_compiles(path)?;
    let compiles = Vec::from_iter(input.items.iter().filter_map(|item| item.compile().ok()));
    let mut modules = Vec::from_iter(
        compiles.iter().flat_map(|compile| compile.modules()).map(|(module, _)| module.bytes()),
    );
    modules.dedup();
    ensure!(
        modules.len() == 1,
        "{} holds {} SPIR-V modules, not one",
        path.display(),
        modules.len()
    );
    Ok(nirscope_spirv::words(modules[0]))
}

//! Whether an input is known to be legal, which blaming the driver requires.

use nirscope_evidence::Cause;
use nirscope_format::{Compile, PipelineKind, ProgramKind};
use nirscope_spirv::Module;
use nirscope_spirv_tools::Verdict;

use crate::{Blame, Case, CheckedModule};

/// `VK_STRUCTURE_TYPE_SHADER_DESCRIPTOR_SET_AND_BINDING_MAPPING_INFO_EXT`.
const DESCRIPTOR_HEAP_MAPPING: u32 = 1_000_135_006;

/// The blame that replaces the driver's, if the input is illegal or cannot be shown to be legal.
pub fn find_objection(case: &Case, modules: &[CheckedModule]) -> Option<(Blame, String)> {
    let compile = case.compile?;
    let is_from_user = modules.iter().all(|module| !module.generated);
    match find_misuse(compile, modules).filter(|_| is_from_user) {
        Some(misuse) => Some((Blame::Input, misuse)),
        None => Some((Blame::Unknown, find_doubt(case, compile, modules)?)),
    }
}

/// A valid module can still be used in an invalid way.
fn find_misuse(compile: &Compile, modules: &[CheckedModule]) -> Option<String> {
    let Compile::Pipeline(pipeline) = compile else { return None };
    modules.iter().find_map(|checked| {
        let (module, name) = (Module::new(&checked.words), checked.entry_point.as_ref()?);
        let Some(entry_point) = module.entry_points().into_iter().find(|entry| entry.name == *name)
        else {
            return Some(format!(
                "The pipeline names the entry point {name}, which the module does not have."
            ));
        };
        // Libraries and descriptor heaps bring their layouts in other ways.
        if pipeline.kind == PipelineKind::Graphics && pipeline.layout.sets.is_empty()
            || !pipeline.libraries.is_empty()
            || !pipeline.unrecorded().is_empty()
            || pipeline
                .stages
                .iter()
                .flat_map(|stage| &stage.chain)
                .any(|link| link.s_type == DESCRIPTOR_HEAP_MAPPING)
        {
            return None;
        }
        let absent = module.descriptors(&entry_point).into_iter().find(|descriptor| {
            let bindings = pipeline
                .layout
                .sets
                .get(descriptor.set as usize)
                .map_or(&[][..], |set| &set.bindings);
            descriptor.used
                && !bindings
                    .iter()
                    .any(|binding| binding.binding == descriptor.binding && binding.count != 0)
        })?;
        Some(format!(
            "The shader uses set {}, binding {}, which the pipeline's layout does not have.",
            absent.set, absent.binding
        ))
    })
}

/// Why the input cannot be shown to be legal.
fn find_doubt(case: &Case, compile: &Compile, modules: &[CheckedModule]) -> Option<String> {
    let unchecked = modules.iter().filter(|module| !module.generated).find_map(|module| {
        match &module.verdict {
            Verdict::Unchecked(reason) => {
                Some(format!("The module could not be validated: {reason}."))
            }
            Verdict::Invalid { .. } => {
                Some("The module is not valid SPIR-V, so any result is allowed.".into())
            }
            Verdict::Valid => None,
        }
    });
    // Mesa only warns of such a capability, so it matters only if the translator then gives up.
    let refused = case.stop.filter(|stop| matches!(stop.cause, Cause::Translator { .. }));
    let lacking =
        refused.and_then(|stop| stop.translator.as_ref()?.unsupported_capabilities.first());
    let lacking = lacking.filter(|_| modules.iter().all(|module| !module.generated));
    let unrecorded = match compile {
        Compile::Program(program)
            if program.parts().iter().any(|part| part.kind == ProgramKind::Binary) =>
        {
            Some("The program came as a binary, which we cannot check.")
        }
        Compile::Pipeline(pipeline) if !pipeline.unrecorded().is_empty() => Some(
            "The pipeline has a structure that was not recorded, and so not checked or replayed.",
        ),
        Compile::Pipeline(_) if modules.is_empty() => {
            Some("The pipeline has no SPIR-V of its own for us to check.")
        }
        _ => None,
    };
    unchecked
        .or(lacking.map(|name| {
            format!("The module is valid, but declares {name}, which this driver does not support.")
        }))
        .or(unrecorded.map(Into::into))
}

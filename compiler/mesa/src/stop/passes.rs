//! Tells from a stack alone which pass is being run.

use super::stack::{Call, Stack};
use crate::{Memory, x86_64};

/// Words that mark a function as a possible pass. It counts as one only when it is given a shader.
const PASS_WORDS: &[&str] = &[
    "lower",
    "opt",
    "remove",
    "split",
    "inline",
    "prop",
    "propagate",
    "shrink",
    "convert",
    "fixup",
    "repair",
    "scale",
    "vectorize",
    "cleanup",
    "dedup",
    "move",
    "apply",
    "legalize",
    "trivialize",
];

/// Leaves out compilers' clones (`.part.0`), whose arguments may differ, and C++ and Rust.
pub fn is_pass_name(name: &str) -> bool {
    let is_utility = ["_", "nir_instr_", "nir_cf_", "exec_", "list_", "util_"]
        .iter()
        .any(|start| name.starts_with(start));
    !is_utility && !name.contains('.') && name.split('_').any(|word| PASS_WORDS.contains(&word))
}

/// Whether a driver still works when a pass is skipped. Some that are named as optimisations also
/// lower, or leave the IR in a form that later passes count on.
pub fn is_optional_pass(name: &str) -> bool {
    let is_needed = |name: &str| {
        ["algebraic", "constant_folding", "dce", "deref", "memcpy"]
            .iter()
            .any(|needed| name.starts_with(needed))
    };
    name.strip_prefix("nir_opt_").is_some_and(|name| !is_needed(name) && name != "copy_prop")
}

/// The pass and its call site, from the text that a pass macro hands to the validator.
pub fn split_moment(when: &str) -> Option<(&str, &str)> {
    let rest = when.strip_prefix("after ")?;
    Some(rest.split_once(" in ").unwrap_or((rest, "")))
        .filter(|(pass, _)| pass.contains('_') && !pass.contains(' '))
}

impl Stack {
    /// Mesa's text for the innermost pass macro that is under way: `after nir_opt_dce in file.c`.
    pub fn pass_macro(&self, memory: &impl Memory) -> Option<(usize, String)> {
        self.calls.iter().find_map(|call| Some((call.frames.start, self.macro_at(memory, call)?)))
    }

    pub fn running_pass(&self, memory: &impl Memory) -> Option<String> {
        let by_macro = self.pass_macro(memory);
        let by_macro =
            by_macro.as_ref().and_then(|(frame, when)| Some((*frame, split_moment(when)?.0)));
        let inside = by_macro.map_or(self.frames.len(), |(frame, _)| frame);
        let takes_shader = |frame: &usize| {
            self.variables()
                .any(|(own, variable)| own == *frame && variable.points_to == Some("nir_shader"))
        };
        let name = |frame: usize| self.frames[frame].function.as_str();
        let is_walker =
            |name: &str| name.starts_with("nir_shader_") || name.starts_with("nir_function_");
        let mut called =
            (0..inside).filter(|&frame| is_pass_name(name(frame)) && !is_walker(name(frame)));
        let nirs = called.clone().rev().map(name).find(|name| name.starts_with("nir_"));
        by_macro
            .map(|(_, pass)| pass)
            .or(nirs)
            .or_else(|| called.find(takes_shader).map(name))
            .map(Into::into)
    }

    /// Whether the function at the top was called by another of NIR's passes.
    pub fn is_nested_call(&self) -> bool {
        let mut callers = self.frames.iter().skip(1).map(|frame| frame.function.as_str());
        callers.any(|name| name.starts_with("nir_") && is_pass_name(name))
    }

    /// All of a macro's code has one line, and some of it refers to that text. rusticl's macro puts
    /// its text together as it runs, so there we look for the pass itself.
    fn macro_at(&self, memory: &impl Memory, call: &Call) -> Option<String> {
        let frames = &self.frames[call.frames.clone()];
        let function = call.image.symbol_at(call.address).filter(|_| frames[0].in_driver)?;
        let callee =
            call.frames.start.checked_sub(1).map(|callee| self.frames[callee].function.as_str());
        let is_checking = callee
            .is_some_and(|name| name.starts_with("nir_metadata_") || name == "nir_validate_shader");
        let mut places =
            frames.iter().filter_map(|frame| Some((frame.file.as_deref()?, frame.line?)));
        places.find_map(|(file, line)| {
            x86_64::references(call.image.code(function)?, function.address).find_map(|reference| {
                let target = call.bias.wrapping_add(reference.target);
                let target = if reference.is_load { memory.word(target & !7)? } else { target };
                let is_here = || call.image.is_of_line(reference.from, file, line);
                if memory.bytes(target, 6).is_ok_and(|start| start == b"after ") {
                    return memory
                        .string(target)
                        .ok()
                        .filter(|text| split_moment(text).is_some() && is_here());
                }
                let called = (is_checking && file.ends_with(".rs") && is_here())
                    .then(|| call.image.symbol_at(target.wrapping_sub(call.bias)))??;
                str::from_utf8(called.name)
                    .ok()
                    .filter(|name| is_pass_name(name))
                    .map(|pass| format!("after {pass} in {file}"))
            })
        })
    }
}

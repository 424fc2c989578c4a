//! Which part of the compiler a stopped thread was in.

use nirscope_evidence::{Cause, Stop};
use nirscope_format::{StepKind, Timeline};

pub const BACKEND: &str = "backend";
pub const FRONTEND: &str = "frontend";
pub const SPIRV_TO_NIR: &str = "spirv_to_nir";

/// Each stage that is not a pass, with the starts of its functions' names.
const STAGES: &[(&str, &[&str])] = &[
    (SPIRV_TO_NIR, &["spirv_to_nir", "vtn_", "_vtn_"]),
    ("glsl_to_nir", &["glsl_to_nir"]),
    ("tgsi_to_nir", &["tgsi_to_nir", "ttn_"]),
    (
        FRONTEND,
        &[
            "clc_compile_",
            "clc_c_to_",
            "clc_link_",
            "clang::",
            "SPIRV::",
            "_mesa_glsl_parse",
            "_mesa_ast_to_hir",
            "glcpp_",
        ],
    ),
    (
        BACKEND,
        &[
            "lp_build_",
            "gallivm_",
            "generate_variant",
            "generate_compute",
            "generate_fragment",
            "generate_setup_variant",
            "draw_llvm_",
            "draw_gs_llvm_",
            "draw_tcs_llvm_",
            "draw_tes_llvm_",
            "aco::",
            "aco_",
            "ac_nir_translate",
            "ir3_compile",
            "brw_compile",
            "etna_compile",
        ],
    ),
];

/// Functions that the pass macros call when the pass itself has returned.
const AFTER_PASS: &[&str] = &[
    "nir_metadata_check_validation_flag",
    "nir_validate_progress_finish",
    "nir_validate_shader",
    "_nir_assert_no_progress",
];

#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub name: Option<String>,
    /// The timeline's step for it, if it is a pass.
    pub step: Option<usize>,
    /// A pass was running, so the IR need not be valid.
    pub in_pass: bool,
}

impl Stage {
    pub fn is(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    /// `in run 3 of nir_opt_if`.
    pub fn place(&self, timeline: Option<&Timeline>) -> Option<String> {
        let preposition = if self.in_pass || self.step.is_none() { "in" } else { "after" };
        match (self.name.as_deref()?, self.step.zip(timeline)) {
            (_, Some((step, timeline))) => {
                Some(format!("{preposition} {}", describe_step(timeline, step)))
            }
            (BACKEND, _) => Some("in the back end".into()),
            (FRONTEND, _) => Some("in the front end".into()),
            (name, _) => Some(format!("in {name}")),
        }
    }
}

pub fn describe_step(timeline: &Timeline, step: usize) -> String {
    match timeline.run_number(step) {
        None | Some(1) => timeline.steps[step].pass.to_string(),
        Some(run) => format!("run {run} of {}", timeline.steps[step].pass),
    }
}

pub fn locate(stop: &Stop, timeline: Option<&Timeline>) -> Stage {
    let steps = timeline.map_or(&[][..], |timeline| &timeline.steps);
    let pass = |step: usize, in_pass| Stage {
        name: Some(steps[step].pass.to_string()),
        step: Some(step),
        in_pass,
    };
    let has_returned = AFTER_PASS.iter().any(|function| stop.has_frame(function));
    if has_returned
        && let Some(step) = steps
            .iter()
            .rposition(|step| step.validated)
            .filter(|&step| steps[step].kind == StepKind::Pass)
    {
        return pass(step, false);
    }

    // The innermost pass on the stack, unless a whole stage of the compiler lies inside that.
    let unfinished = |name: &str, kind| {
        steps.iter().rposition(|step| *step.pass == *name && step.kind == kind && !step.validated)
    };
    let inside = stop
        .frames
        .iter()
        .position(|frame| fixed_stage(&frame.function).is_some())
        .map_or(stop.frames.len(), |stage| stage + 1);
    let names = || stop.frames[..inside].iter().map(|frame| frame.function.as_str());
    let by_macro = names()
        .chain(stop.running_pass.as_deref())
        .find_map(|name| unfinished(name, StepKind::Pass));
    if let Some(step) =
        by_macro.or_else(|| names().find_map(|name| unfinished(name, StepKind::Direct)))
    {
        return pass(step, true);
    }

    let fixed =
        stop.frames.iter().find_map(|frame| fixed_stage(&frame.function)).or(match &stop.cause {
            Cause::Backend { .. } => Some(BACKEND),
            Cause::Assertion { function, .. } if stop.frames.is_empty() => {
                function.split([' ', '(']).find_map(fixed_stage)
            }
            Cause::Validation { when: Some(when) } => {
                fixed_stage(&when.to_lowercase().replace(':', "_"))
            }
            _ => None,
        });
    let named = stop
        .running_pass
        .as_deref()
        .filter(|name| fixed.is_none() || names().any(|each| each == *name))
        .or_else(|| {
            let inside =
                stop.frames.iter().take_while(|frame| fixed_stage(&frame.function).is_none());
            inside.map(|frame| frame.function.as_str()).filter(|name| looks_like_pass(name)).last()
        });
    Stage {
        name: named.or(fixed).map(Into::into),
        step: None,
        in_pass: named.is_some() && !has_returned,
    }
}

fn fixed_stage(function: &str) -> Option<&'static str> {
    STAGES
        .iter()
        .find(|(_, starts)| starts.iter().any(|start| function.starts_with(start)))
        .map(|&(stage, _)| stage)
}

/// For when nothing but the stack tells of passes.
fn looks_like_pass(name: &str) -> bool {
    name.starts_with("nir_opt_") || name.starts_with("nir_lower_")
}

//! What the parts of a paste suggest when they are put together. Each says that it is inferred.

use nirscope_evidence::{Hearsay, Stop};
use nirscope_nir::Tables;
use nirscope_spirv_tools::{Listed, Listing};

use super::signatures::Signature;
use crate::account::short_location;
use crate::excerpt::spirv::Shown;
use crate::{Failure, Finding, Kind, stage};

/// The names under which commits touch a stage, where that is not the stage's own.
const COMMIT_TAGS: &[(&str, &[&str])] = &[
    ("tgsi_to_nir", &["ttn", "tgsi_to_nir"]),
    ("glsl_to_nir", &["glsl", "glsl_to_nir"]),
    (stage::SPIRV_TO_NIR, &["spirv", "vtn", "spirv_to_nir"]),
    (stage::BACKEND, &["aco", "gallivm"]),
    (stage::FRONTEND, &["clc"]),
];

/// What a debugger showed of the translator. Returns what to print next, if a type is missing.
pub fn from_debugger(failure: &mut Failure, stop: &Stop, hearsay: &Hearsay) -> Option<String> {
    let printed = &hearsay.printed;
    let handler = stop.frames.iter().find(|frame| frame.function.starts_with("vtn_handle_"))?;
    let opcode = printed.opcode.as_ref()?;
    let id = printed.id.map(|id| format!(" for id {id}")).unwrap_or_default();
    let built = printed.value.map(|(_, shape)| format!(" and built a NIR value of {shape}"));
    let told = format!("{} handled {opcode}{id}{}", handler.function, built.unwrap_or_default());
    let place = short_location(handler.file.as_deref().unwrap_or("no file"), handler.line);
    failure.notes.retain(|note| !note.contains(&handler.function));
    failure.notes.insert(0, format!("{told} ({place})"));
    let (index, shape) = printed.value?;
    let values = printed.id.into_iter().chain([index]).map(|number| format!("%{number}")).collect();
    match failure.findings.first_mut() {
        Some(finding) => finding.actual = shape.to_string(),
        None => failure.findings.push(Finding {
            rule: "translator".into(),
            message: told,
            instruction: opcode.clone(),
            values,
            actual: shape.to_string(),
            ..Finding::default()
        }),
    }
    let frame = stop.frames.iter().position(|frame| frame.function.starts_with("vtn_push_"))?;
    Some(format!(
        "gdb: frame {frame}, then `print *type->type`, for the SPIR-V type that the value should \
         have"
    ))
}

/// Looks for an instruction whose operand is not of the size that its NIR opcode fixes.
pub fn from_suspects(
    failure: &mut Failure,
    signature: &Signature,
    listing: &Listing,
    tables: &Tables,
) {
    let found = listing.instructions.iter().find_map(|listed| {
        let (_, name) = listed.tokens().nth(if listed.opcode() == "OpExtInst" { 3 } else { 0 })?;
        let info =
            tables.alu.iter().find(|info| Some(&info.name) == signature.suspects.get(name))?;
        let operands = Vec::from_iter(listed.operands());
        operands.into_iter().rev().zip(info.inputs.iter().rev()).find_map(|((span, id), input)| {
            let (ty, bits) = width(listing, listing.definition(id)?)?;
            (input.ty.bits != 0 && input.ty.bits != bits).then_some((
                listed,
                name,
                info,
                span,
                id,
                ty,
                bits,
                input.ty.bits,
            ))
        })
    });
    let Some((listed, name, info, span, id, ty, bits, fixed)) = found else { return };
    let message = format!(
        "inferred: the likely cause is {name} on {ty}, since {} takes a {fixed}-bit operand and \
         {id} has {bits} bits",
        info.name
    );
    if let Some(mut shown) = Shown::new(listing, listed.offset) {
        shown.line.mark(
            Some(span),
            format!("inferred: {bits} bits, where {} takes {fixed}", info.name),
            true,
        );
        failure.excerpts.push(shown.with_operands());
    }
    failure.notes.push(message.clone());
    failure.spirv.iter_mut().for_each(|spirv| spirv.offset = spirv.offset.or(Some(listed.offset)));
    if failure.stage.is_none() {
        failure.stage = Some(stage::SPIRV_TO_NIR.into());
        failure.place =
            Some(format!("inferred: in {}, at SPIR-V byte {}", stage::SPIRV_TO_NIR, listed.offset));
        failure.signature =
            failure.signature.replacen('/', &format!("/{}/", stage::SPIRV_TO_NIR), 1);
    }
    let (expected, actual) = (format!("{fixed} bits"), format!("{bits} bits"));
    failure.findings.push(Finding {
        rule: "inferred".into(),
        message,
        instruction: listed.text.clone(),
        values: vec![id.into()],
        expected,
        actual,
        ..Finding::default()
    });
}

/// A value's type, and the size of that or of its components.
fn width<'a>(listing: &Listing, value: &'a Listed) -> Option<(&'a str, u8)> {
    let (_, name) = value.result_type()?;
    let mut ty = listing.definition(name)?;
    if ty.opcode() == "OpTypeVector" {
        ty = listing.definition(ty.operands().next()?.1)?;
    }
    Some((name, ty.tokens().nth(1)?.1.parse().ok()?))
}

pub fn from_commits(failure: &mut Failure, hearsay: &Hearsay) {
    let Some(stage) = failure.stage.as_deref().filter(|_| !hearsay.commits.is_empty()) else {
        return;
    };
    let own = [stage, stage.trim_start_matches("nir_")];
    let tags =
        COMMIT_TAGS.iter().find(|(each, _)| *each == stage).map_or(&own[..], |(_, tags)| tags);
    let touching = hearsay.commits.iter().filter(|commit| {
        commit
            .subject
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|word| tags.contains(&word))
    });
    let named =
        Vec::from_iter(touching.map(|commit| format!("{} ({})", commit.hash, commit.subject)));
    let named = if named.is_empty() { "none".into() } else { named.join(" and ") };
    failure.notes.push(format!(
        "inferred from their subjects: of the {} commits listed, {named} touches {stage}",
        hearsay.commits.len()
    ));
}

/// Reporters often paste what they had at hand for a kernel that works.
pub fn unrelated(failure: &mut Failure, hearsay: &Hearsay, entry_points: &[String]) {
    let is_foreign = |names: &[String]| {
        let is_entry = |name: &String| {
            entry_points.iter().any(|entry| name.trim_start_matches("__wrapped_") == entry)
        };
        !names.is_empty() && !entry_points.is_empty() && !names.iter().any(is_entry)
    };
    if !is_foreign(&hearsay.test_kernels) {
        return;
    }
    let has_nir = is_foreign(&hearsay.functions) && failure.kind != Kind::NirValidation;
    let parts = [(true, "test"), (hearsay.has_machine_code, "machine code"), (has_nir, "NIR")];
    let parts = Vec::from_iter(parts.iter().filter(|part| part.0).map(|part| part.1)).join(", ");
    failure.notes.push(format!(
        "inferred from their names: these parts of the text are of another kernel ({}, not {}) \
         and are no evidence: {parts}",
        hearsay.test_kernels.join(", "),
        entry_points.join(", ")
    ));
}

/// Zink writes its modules in memory, so their header names no tool.
pub fn producer(failure: &mut Failure, hearsay: &Hearsay) {
    let stated = hearsay.assembly.as_ref().and_then(|assembly| assembly.generator.clone());
    let is_named = |name: &String| !name.starts_with("Khronos") || name.contains(' ');
    let mentions_zink = || {
        hearsay
            .text
            .to_ascii_lowercase()
            .contains("zink")
            .then(|| "Zink (inferred from the text)".into())
    };
    failure.producer = stated.or(failure.producer.take()).filter(is_named).or_else(mentions_zink);
}

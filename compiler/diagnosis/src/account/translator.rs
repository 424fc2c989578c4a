//! Stops inside `spirv_to_nir`.

use nirscope_evidence::{Frame, Stop, TranslatedResult};
use nirscope_nir::print::Printer;
use nirscope_nir::{Shader, Shape};
use nirscope_spirv::Module;
use nirscope_spirv_tools::Listing;

use super::{Account, function_and_line};
use crate::excerpt::spirv::Shown;
use crate::{ExcerptLine, Finding, Grounds, Kind, Point, stage};

/// `_vtn_fail`.
pub fn refusal(stop: &Stop, message: &str) -> Account {
    let summary = format!("the SPIR-V translator gave up: {}", message.trim_end_matches('.'));
    let mut account = Account::new(Kind::SpirvParse, summary);
    account.stage = Some(stage::SPIRV_TO_NIR.into());
    let mut callers = stop.frames.iter().filter(|frame| !frame.function.starts_with("_vtn_fail"));
    account.key = callers.next().map(|frame| frame.function.clone());

    let result = stop.translator.as_ref().and_then(|translator| translator.result.as_ref());
    let mismatch = result
        .zip(stop.shader.as_ref())
        .and_then(|(result, shader)| Mismatch::new(result, shader, stop));
    let verb = if mismatch.is_some() { "built" } else { "handled" };
    let handler = handler(stop).map(|frame| format!("{verb} by {}", function_and_line(frame)));
    show_instruction(&mut account, stop, |account, mut shown| match mismatch {
        Some(mismatch) => {
            account.notes.push(format!("Mesa says: {message}"));
            mismatch.tell(account, shown);
        }
        None => {
            shown.line.mark(None, "", true);
            let instruction = shown.listed.text.clone();
            let values = shown.listed.operands().map(|(_, id)| id.to_owned()).collect();
            account.findings.push(Finding {
                rule: "translator".into(),
                message: message.into(),
                instruction,
                values,
                ..Finding::default()
            });
            account.excerpts.push(shown.with_operands());
        }
    });
    account.notes.splice(..0, handler);
    account.grounds = find_unvalidated_set(stop).map(Grounds::UnvalidatedInstructionSet);
    account
}

/// The vendor's extended instruction set that the refused instruction is from, if any.
fn find_unvalidated_set(stop: &Stop) -> Option<String> {
    let translator = stop.translator.as_ref()?;
    let set = Module::new(&translator.words).find_instruction_set(translator.offset?)?;
    set.starts_with("SPV_").then_some(set)
}

/// Adds the SPIR-V instruction that was being translated to an account of some other stop.
pub fn add_context(account: &mut Account, stop: &Stop) {
    show_instruction(account, stop, |account, mut shown| {
        shown.line.mark(None, "while translating this", false);
        account.excerpts.insert(0, shown.with_operands());
        account
            .notes
            .extend(handler(stop).map(|frame| format!("built by {}", function_and_line(frame))));
    });
}

fn show_instruction(account: &mut Account, stop: &Stop, show: impl FnOnce(&mut Account, Shown)) {
    let Some((translator, offset)) =
        stop.translator.as_ref().and_then(|translator| Some((translator, translator.offset?)))
    else {
        return;
    };
    account.offset = Some(offset);
    account.place = Some(format!("SPIR-V byte {offset}"));
    if let Some(shown) = Shown::new(&Listing::new(&Module::new(&translator.words)), offset) {
        show(account, shown);
    }
}

/// The function that knows what the instruction means, as against the helpers that it calls.
fn handler(stop: &Stop) -> Option<&Frame> {
    let is_handler = |frame: &&Frame| {
        frame.function.starts_with("vtn_handle_") || frame.function.starts_with("handle_")
    };
    stop.frames.iter().find(is_handler)
}

/// A NIR value that is not of the type that its SPIR-V result was declared with.
struct Mismatch {
    expected: Shape,
    actual: Shape,
    name: String,
    line: nirscope_nir::print::Line,
}

impl Mismatch {
    fn new(result: &TranslatedResult, shader: &Shader, stop: &Stop) -> Option<Self> {
        let (function, instr) = result.built;
        let body = shader[function].body.as_ref()?;
        let actual = body.shape(instr).filter(|&actual| actual != result.expected)?;
        let line = Printer { shader, tables: &stop.tables }.instr(function, instr);
        Some(Self { expected: result.expected, actual, name: body.value_name(instr), line })
    }

    fn tell(self, account: &mut Account, mut shown: Shown) {
        let Self { expected, actual, name, line } = self;
        let describe = |shape: Shape| match (
            actual.bits == expected.bits,
            actual.components == expected.components,
        ) {
            (false, true) => format!("{}-bit", shape.bits),
            (true, false) => format!("{}-component", shape.components),
            _ => format!("{} x {}-bit", shape.components, shape.bits),
        };
        let (built, wanted) = (with_article(describe(actual)), with_article(describe(expected)));
        account.summary = format!("the driver built {built} value for {wanted} SPIR-V result");
        account.findings.push(Finding {
            rule: "result-type".into(),
            message: format!(
                "{} has {expected} in SPIR-V, and {name} has {actual} in NIR",
                shown.listed.result().unwrap_or("the result")
            ),
            instruction: shown.listed.text.clone(),
            values: shown.listed.result().map(Into::into).into_iter().chain([name]).collect(),
            expected: expected.to_string(),
            actual: actual.to_string(),
            ..Finding::default()
        });

        shown.line.mark(
            shown.listed.result_type().map(|(span, _)| span),
            format!("SPIR-V expects {expected}"),
            true,
        );
        let label = format!("NIR has {actual}, and SPIR-V expects {expected}");
        account.focus.points.extend(line.site.map(|site| Point::new(site, None, label, true)));
        let mut built = ExcerptLine::new(line.text);
        built.mark(built.text.find(' ').map(|end| 0..end), format!("NIR has {actual}"), true);
        let mut excerpt = shown.alone();
        excerpt.lines.push(built);
        account.excerpts.push(excerpt);
    }
}

fn with_article(number: String) -> String {
    format!("{} {number}", if number.starts_with('8') { "an" } else { "a" })
}

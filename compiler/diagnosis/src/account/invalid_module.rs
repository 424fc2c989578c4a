//! A module that the reference validator rejects.

use nirscope_spirv::Module;
use nirscope_spirv_tools::{Listing, Verdict};
use rustc_hash::FxHashMap;

use super::Account;
use crate::excerpt::spirv::Shown;
use crate::{Case, CheckedModule, Finding, Kind, stage};

pub fn of_module(case: &Case, modules: &[CheckedModule]) -> Option<Account> {
    let (checked, message, offset) = modules.iter().find_map(|module| match &module.verdict {
        Verdict::Invalid { message, offset, .. } => Some((module, message, *offset)),
        _ => None,
    })?;
    let module = Module::new(&checked.words);
    let mut listing = Listing::new(&module);
    let written = case
        .assembly
        .map(|(_, lines)| listing.adopt_source(lines.iter().map(|(_, line)| line.as_str())));
    let (rule, message) = plain_message(message, &written.unwrap_or_default());
    let mut account = Account::new(Kind::SpirvInvalid, format!("invalid SPIR-V: {message}"));
    account.stage = checked.generated.then(|| stage::FRONTEND.into());
    account.notes.extend(rule.map(|rule| format!("the rule is {rule}")));

    let mentioned: Vec<&str> = mentioned_ids(&message).collect();
    // For an id that is never defined, the validator names the id and no instruction.
    let first_mention = || {
        listing
            .instructions
            .iter()
            .find(|listed| listed.operands().any(|(_, id)| mentioned.contains(&id)))
    };
    account.offset = offset.or_else(|| Some(first_mention()?.offset));
    account.place = account.offset.map(|offset| format!("SPIR-V byte {offset}"));
    let mut finding =
        Finding { rule: "spirv-val".into(), message: message.clone(), ..Finding::default() };

    if let Some(instruction) = account.offset.and_then(|offset| module.at_offset(offset))
        && let Some(mut shown) = Shown::new(&listing, instruction.offset)
    {
        account.key = Some(instruction.name());
        finding.instruction = shown.listed.text.clone();
        finding.values = shown.listed.operands().map(|(_, id)| id.to_owned()).collect();
        let culprit = shown
            .listed
            .operands()
            .find(|(_, id)| mentioned.contains(id) && listing.definition(id).is_none());
        match culprit {
            Some((span, _)) => shown.line.mark(Some(span), "nothing defines this", true),
            None => shown.line.mark(None, "", true),
        }
        account.excerpts.push(shown.with_operands());
        if let Some((file, lines)) = case.assembly.filter(|_| !case.is_hearsay)
            && let Some((number, _)) =
                listing.position(instruction.offset).and_then(|position| lines.get(position))
        {
            account.place = Some(format!("{file}:{number}, SPIR-V byte {}", instruction.offset));
        }
    }
    account.findings.push(finding);
    Some(account)
}

/// Takes off a leading `[VUID-...]`, and turns the validator's `'7[%x]'` into `%x`.
fn plain_message<'a>(
    message: &'a str,
    renamed: &FxHashMap<String, String>,
) -> (Option<&'a str>, String) {
    let tagged = message
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
        .filter(|(rule, _)| rule.starts_with("VUID"));
    let mut rest = tagged.map_or(message, |(_, rest)| rest).trim();
    let mut plain = String::new();
    while let Some((before, after)) = rest.split_once("[%")
        && let Some((name, after)) = after.split_once(']')
    {
        let before = before.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('\'');
        let name = format!("%{name}");
        plain += before.trim_suffix("<id> ");
        plain += renamed.get(&name).unwrap_or(&name);
        rest = after.trim_prefix('\'');
        if rest.starts_with("s ") {
            plain.push('\'');
        }
    }
    (tagged.map(|(rule, _)| rule), (plain + rest).trim_end_matches(['.', ':', ' ']).into())
}

fn mentioned_ids(message: &str) -> impl Iterator<Item = &str> {
    message
        .split(|c: char| !c.is_alphanumeric() && c != '%' && c != '_')
        .filter(|word| word.starts_with('%'))
}

#[cfg(test)]
mod tests {
    use super::plain_message;

    #[test]
    fn ids_read_as_they_do_in_the_listing() {
        let (rule, text) = plain_message(
            "[VUID-a-1] OpStore Pointer <id> '18[%18]'s type does not match Object <id> '19[%n]'s \
             type.",
            &[("%18".into(), "%level".into())].into_iter().collect(),
        );
        assert_eq!(
            (rule, text.as_str()),
            (Some("VUID-a-1"), "OpStore Pointer %level's type does not match Object %n's type")
        );
    }
}

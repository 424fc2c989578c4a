//! Tests of the verifier's rules.
//!
//! A file in directory `RULE/` must break that rule. One named `*.valid.nir` must break none. This
//! holds under `BLESS=1` too, so that blessing cannot turn a test into its opposite.

use std::path::Path;

use nirscope_nir::print::Printer;
use nirscope_nir::{Finding, Rule, Shader, Site, Tables};

use crate::{Case, Failed, Output, find_files};

/// Formats `findings`, each below its instruction if `shader` was parsed from the case's input.
pub fn report_findings(
    case: &Case,
    shader: &Shader,
    tables: &Tables,
    findings: &[Finding],
) -> Result<Output, Failed> {
    let (rule, is_valid) = classify_file(&case.path)?;
    if is_valid && !findings.is_empty() {
        return Err(format!("expected no finding, but: {findings:#?}").into());
    } else if !is_valid && findings.iter().all(|finding| finding.rule != rule) {
        return Err(format!("expected a {} finding, but: {findings:#?}", rule.name()).into());
    }
    let mut output = Output::default();
    for finding in findings {
        let Finding { rule, message, expected, actual, .. } = finding;
        let text = format!("{}: {message}\n  expected {expected}; actual {actual}", rule.name());
        match find_offset(shader, finding.site) {
            Some(offset) => output.push_at(offset, text),
            None => {
                let line = Printer { shader, tables }.line(finding.site).text;
                output.push(format!("{text}\n  at {line}"));
            }
        }
    }
    if is_valid {
        output.push("valid");
    }
    Ok(output)
}

/// Checks that every rule has a file that breaks it and a valid one, under one of `directories`.
pub fn check_rule_coverage(directories: &[&str]) -> Result<(), Failed> {
    let files = directories.iter().flat_map(|directory| find_files(directory, "nir"));
    let covered = files.map(|path| classify_file(&path)).collect::<Result<Vec<_>, _>>()?;
    let required = Rule::ALL.iter().flat_map(|&rule| [(rule, false), (rule, true)]);
    let missing: Vec<String> = (required.filter(|case| !covered.contains(case)))
        .map(|(rule, is_valid)| {
            format!("{}/*{}.nir", rule.name(), if is_valid { ".valid" } else { "" })
        })
        .collect();
    if missing.is_empty() { Ok(()) } else { Err(format!("missing: {missing:?}").into()) }
}

/// Returns the rule that a file tests, and whether the file is valid.
fn classify_file(path: &Path) -> Result<(Rule, bool), Failed> {
    let rule =
        path.parent().and_then(|directory| Rule::from_name(directory.file_name()?.to_str()?));
    let rule = rule.ok_or_else(|| format!("{} is not in a rule's directory", path.display()))?;
    Ok((rule, path.to_string_lossy().ends_with(".valid.nir")))
}

fn find_offset(shader: &Shader, site: Site) -> Option<usize> {
    let Site::Instr(function, instr) = site else { return None };
    let span = shader.body(function).written.as_ref()?.instrs.get(instr.index())?;
    (span.end as usize).checked_sub(1)
}

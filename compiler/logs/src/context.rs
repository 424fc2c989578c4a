//! What reporters paste beside a failure: commits, tests and machine code.

use nirscope_evidence::Commit;

use crate::at_most;

/// From `git log`, whole or `--oneline`, and from `git bisect`.
pub fn commits(prose: &str) -> Vec<Commit> {
    const WHOLE: &str =
        r"commit ([0-9a-f]{7,40})\s+(?:\([^)]*\)\s+)?Author:[^\n]*?\s+Date:[^\n]*?[+-]\d{4}\s+";
    const SUBJECT: &str = r"([-0-9A-Za-z_/,.]+: [^\n]*)";
    if !prose.contains("commit") {
        return Vec::new();
    }
    let listed = pattern!(format!(r"(?m)(?:{WHOLE}|^[-* ]*([0-9a-f]{{7,40}}) ){SUBJECT}"))
        .captures_iter(prose);
    let commit = |found: regex::Captures| {
        let subject = found[3].split(" commit ").next()?;
        Some(Commit {
            hash: found.get(1).or(found.get(2))?.as_str().into(),
            subject: at_most(subject, 80).trim().into(),
        })
    };
    listed.filter_map(commit).collect()
}

/// The kernels that piglit tests run.
pub fn test_kernels(text: &str) -> Vec<String> {
    let names = text.split("kernel_name: ").skip(1).filter_map(|rest| rest.split(' ').next());
    let mut names = Vec::from_iter(names.map(String::from));
    names.dedup();
    names
}

/// A listing that gives each instruction's encoding.
pub fn has_machine_code(text: &str) -> bool {
    pattern!(r"\[[0-9a-f]{8}[ _][0-9a-f]{8}| ; [0-9a-fA-F]{8}\b").find_iter(text).nth(2).is_some()
}

//! A bug report. All that came from the input or the driver stands in fences, where nothing is
//! markup.

use crate::{Failure, Report, printable, render};

/// A longer reproducer is better attached.
const MAX_LINES: usize = 400;

pub struct Reproducer {
    /// `case.amber`; the name is ours, never the input's.
    pub file: &'static str,
    pub text: String,
}

impl Report {
    pub fn markdown(
        &self,
        failure: &Failure,
        reproducer: Option<&Reproducer>,
        environment: &[String],
    ) -> String {
        let title = sanitize(&failure.signature);
        let versions = [
            format!(
                "driver: {} {}, level {}",
                self.driver.name,
                self.driver.version,
                self.driver.level.name()
            ),
            format!("device: {}", self.driver.device),
            format!("nirscope: {}", env!("CARGO_PKG_VERSION")),
        ];
        let check =
            if failure.focus.step.is_some() && !failure.stopped_driver() { " --check" } else { "" };
        let target = self.target.iter().map(|name| format!(" --target {}", sanitize(name)));
        let options = String::from_iter(target) + check;
        let steps = match reproducer.filter(|own| own.text.lines().count() <= MAX_LINES) {
            Some(Reproducer { file, text }) => format!(
                "Save this as `{file}`, and run `nirscope replay{options} {file}`.\n\n{}",
                fenced(text)
            ),
            None => format!(
                "Run `nirscope replay{options}` on the file that is attached. `nirscope reduce` makes a small one.\n"
            ),
        };
        let diagnosis = fenced(&render(failure.lines(false), false));
        let versions = fenced(&[&versions, environment].concat().join("\n"));
        format!(
            "# `{title}`\n\n\
             ## What happens\n\n\
             {diagnosis}\n\
             ## Versions\n\n\
             {versions}\n\
             ## To reproduce\n\n\
             {steps}\n\
             Add `--driver` to name a build of Mesa other than the system's.\n"
        )
    }
}

/// For a name that stands outside a fence.
fn sanitize(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-/:".contains(c), "?")
}

fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!(
        "{fence}\n{}\n{fence}\n",
        Vec::from_iter(text.lines().map(|line| printable(&line.replace('\t', "    ")))).join("\n")
    )
}

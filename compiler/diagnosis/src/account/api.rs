//! A call that returned an error.

use nirscope_format::Compile;

use super::Account;
use crate::{Case, Excerpt, ExcerptLine, Finding, Grounds, Kind, stage};

const MAX_LOG_LINES: usize = 12;

pub fn account(case: &Case, call: &str, error: &str, log: &str) -> Account {
    let mut account = Account::new(Kind::ApiError, format!("{call} returned {error}"));
    account.key = Some(error.into());
    let (language, source, errors) = match case.compile {
        Some(Compile::Program(program)) => (
            "OpenCL C",
            String::from_utf8_lossy(program.code.bytes()).into(),
            Vec::from_iter(log.lines().filter_map(SourceError::parse)),
        ),
        Some(Compile::Glsl(glsl)) => {
            let sections = Vec::from_iter(glsl.sections());
            (
                "GLSL",
                sections.concat(),
                log.lines().filter_map(|line| SourceError::of_glsl(line, &sections)).collect(),
            )
        }
        _ => Default::default(),
    };
    if let Some(first) = errors.first() {
        account.summary = format!("the {language} source does not compile: {}", first.message);
        account.stage = Some(stage::FRONTEND.into());
        account.place = Some(format!("line {}", first.line));
        account.focus.source_line =
            first.line.checked_add(first.skipped).filter(|_| !first.in_header);
        account.grounds = Some(Grounds::SourceRejected);
        account.findings = errors.iter().map(|error| error.finding(&source)).collect();
        account.excerpts.extend(first.excerpt(&source));
        return account;
    }

    let lines: Vec<_> = log.trim().lines().take(MAX_LOG_LINES).map(ExcerptLine::new).collect();
    account.excerpts.extend(
        (!lines.is_empty()).then(|| Excerpt { title: Some("the driver's log".into()), lines }),
    );
    if error.contains("OUT_OF") || error.contains("DEVICE_LOST") {
        account.grounds = Some(Grounds::ResourceError);
    } else if error.starts_with("CL_INVALID") && case.modules.is_empty() {
        account.grounds = Some(Grounds::ArgumentsRejected);
    } else if case.modules.is_empty()
        && matches!(case.compile, Some(Compile::Program(_) | Compile::Glsl(_)))
    {
        account.grounds = Some(Grounds::ErrorWithoutLocation);
    }
    account
}

/// One of clang's: `input.cl:3:9: error: message`.
struct SourceError<'a> {
    in_header: bool,
    /// How many lines of the whole source come before its shader's.
    skipped: usize,
    line: usize,
    column: usize,
    message: &'a str,
}

impl<'a> SourceError<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        // PoCL puts the word first.
        let (place, message) = text
            .split_once(": error: ")
            .or_else(|| text.strip_prefix("error: ")?.split_once(": "))?;
        let mut parts = place.split(" <Spelling").next()?.rsplit(':');
        let (column, line) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { in_header: parts.next()?.ends_with(".h"), skipped: 0, line, column, message })
    }

    /// One of Mesa's: `0:3(9): error: message`. The first number is the shader's position.
    fn of_glsl(text: &'a str, sections: &[String]) -> Option<Self> {
        let (place, message) = text.split_once("error: ")?;
        let mut numbers = place.split([':', '(', ')']).map(|number| number.parse::<usize>().ok());
        let (shader, line, column) = (numbers.next()??, numbers.next()??, numbers.next()??);
        let skipped =
            1 + sections.iter().take(shader).map(|section| section.lines().count()).sum::<usize>();
        // After a #line, its numbers are not those of the text.
        let in_header = sections.get(shader).is_none_or(|section| section.contains("#line"));
        Some(Self { in_header, skipped, line, column, message })
    }

    fn text<'s>(&self, source: &'s str) -> Option<&'s str> {
        source
            .lines()
            .nth(self.line.checked_sub(1)?.checked_add(self.skipped)?)
            .filter(|_| !self.in_header)
    }

    fn finding(&self, source: &str) -> Finding {
        Finding {
            rule: "source".into(),
            message: format!("line {}: {}", self.line, self.message),
            instruction: self.text(source).unwrap_or_default().trim().into(),
            ..Finding::default()
        }
    }

    fn excerpt(&self, source: &str) -> Option<Excerpt> {
        let mut line = ExcerptLine::new(self.text(source)?);
        let start = self.column.checked_sub(1)?;
        let word = line
            .text
            .get(start..)?
            .chars()
            .take_while(|c| c.is_ascii_alphanumeric() || *c == '_')
            .count();
        line.mark(Some(start..start + word), "", true);
        Some(Excerpt { title: None, lines: vec![line] })
    }
}

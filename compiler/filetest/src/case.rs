//! One test file: its input, directives and expected results.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use libtest_mimic::Failed;
use nirscope_nir::parse::Parser;
use nirscope_nir::{Shader, Tables, Trust};

const DESCRIPTION: &str = "///";
const DIRECTIVE: &str = "//@";
const EXPECTATION: &str = "//~";

pub struct Case {
    pub path: PathBuf,
    /// The file without the harness's lines.
    pub input: Arc<str>,
    pub(crate) contents: String,
}

/// The results of a test, which become its `//~` lines.
#[derive(Default)]
pub struct Output {
    /// Each result, with the offset in [`Case::input`] that it refers to.
    results: Vec<(Option<usize>, String)>,
}

impl Output {
    /// Adds a result at the end of the file.
    pub fn push(&mut self, text: impl Into<String>) {
        self.results.push((None, text.into()));
    }

    /// Adds a result below the line that contains byte `offset` of [`Case::input`].
    pub fn push_at(&mut self, offset: usize, text: impl Into<String>) {
        self.results.push((Some(offset), text.into()));
    }
}

impl Case {
    pub fn read(path: &Path) -> Result<Self, Failed> {
        Ok(Self::new(path, std::fs::read_to_string(path)?))
    }

    fn new(path: &Path, contents: String) -> Self {
        let input = contents.split_inclusive('\n').filter(|line| is_input(line));
        Self { path: path.into(), input: String::from_iter(input).into(), contents }
    }

    /// Returns each directive's name and value, in file order. The value may be empty.
    pub fn get_directives(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.contents.lines();
        lines.filter_map(|line| line.trim_start().strip_prefix(DIRECTIVE)).map(|directive| {
            let (name, value) = directive.split_once(':').unwrap_or((directive, ""));
            (name.trim(), value.trim())
        })
    }

    /// Returns the built-in tables, amended by each `//@ tables: LINE`.
    pub fn get_tables(&self) -> Result<Arc<Tables>, Failed> {
        let mut tables = Tables::get_builtin().clone();
        for (_, line) in self.get_directives().filter(|&(name, _)| name == "tables") {
            Arc::make_mut(&mut tables).insert_line(line)?;
        }
        Ok(tables)
    }

    /// Parses the input's shaders. Fails if there is none, or if one has a syntax error.
    pub fn parse_shaders(&self, tables: &Tables) -> Result<Vec<Shader>, Failed> {
        let (parser, mut offset, mut shaders) = (Parser::new(tables), 0, Vec::new());
        while let Some(dump) = parser.next(&self.input, offset).map_err(|_| "nested too deeply")? {
            if dump.trust != Trust::Whole {
                let (index, junk) = (shaders.len(), dump.junk);
                return Err(format!("shader {index} is incomplete; unparsed text: {junk:?}").into());
            }
            offset = dump.range.end;
            shaders.push(dump.shader);
        }
        if shaders.is_empty() { Err("the file has no shader".into()) } else { Ok(shaders) }
    }

    /// As [`Case::parse_shaders`], for an input with exactly one.
    pub fn parse_shader(&self, tables: &Tables) -> Result<Shader, Failed> {
        let [shader] = self.parse_shaders(tables)?.try_into().map_err(|_| "expected one shader")?;
        Ok(shader)
    }

    /// Returns the file's contents with its `//~` lines replaced by `output`.
    pub(crate) fn render(&self, output: Output) -> Result<String, Failed> {
        let Output { mut results } = output;
        if results.is_empty() {
            return Err("the test function returned no result".into());
        }
        let (mut rendered, mut offset) = (String::new(), 0);
        let append = |rendered: &mut String, indent: &str, text: &str| {
            for line in text.lines() {
                rendered.extend([format!("{indent}{EXPECTATION} {line}").trim_end(), "\n"]);
            }
        };
        for line in self.contents.split_inclusive('\n') {
            if line.trim_start().starts_with(EXPECTATION) {
                continue;
            }
            rendered.extend([line.trim_suffix('\n'), "\n"]);
            if is_input(line) {
                offset += line.len();
                let indent = &line[..line.len() - line.trim_start_matches(' ').len()];
                let is_due =
                    |result: &mut (Option<usize>, _)| result.0.is_some_and(|at| at < offset);
                for (_, text) in results.extract_if(.., is_due) {
                    append(&mut rendered, indent, &text);
                }
            }
        }
        results.iter().for_each(|(_, text)| append(&mut rendered, "", text));
        Ok(rendered)
    }
}

fn is_input(line: &str) -> bool {
    let line = line.trim_start();
    ![DESCRIPTION, DIRECTIVE, EXPECTATION].iter().any(|prefix| line.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTENTS: &str = "/// Title.\n//@ size: 4\nfirst\n//~ stale\n  second\nthird";

    #[test]
    fn harness_lines_are_not_input() {
        let case = Case::new(Path::new("a.txt"), CONTENTS.into());
        assert_eq!(&*case.input, "first\n  second\nthird");
        assert_eq!(Vec::from_iter(case.get_directives()), [("size", "4")]);
    }

    #[test]
    fn results_replace_stale_expectations() {
        let mut output = Output::default();
        output.push("last");
        output.push_at("first\n".len(), "a\nb");
        assert_eq!(
            Case::new(Path::new("a.txt"), CONTENTS.into()).render(output).unwrap(),
            "/// Title.\n//@ size: 4\nfirst\n  second\n  //~ a\n  //~ b\nthird\n//~ last\n"
        );
    }

    #[test]
    fn empty_output_fails() {
        assert!(Case::new(Path::new("a.txt"), CONTENTS.into()).render(Output::default()).is_err());
    }
}

//! One compile, and perhaps a dispatch of it, in the formats that maintainers ask for.

mod amber;
mod fossilize;
mod piglit;

use nirscope_format::{
    Blob, Compile, Dispatch, Expectation, Program, ProgramKind, Scalar, ScalarKind, Source,
};

pub use fossilize::archive;

use crate::script::Script;
use crate::{Error, Input};

const PER_LINE: usize = 8;

#[derive(Clone)]
pub struct Case {
    pub compile: Compile,
    pub dispatch: Option<Dispatch>,
    /// What the dispatch should leave. Nothing, if nobody knows.
    pub expected: Vec<Expectation>,
}

impl Case {
    pub fn capture(&self) -> Result<Vec<u8>, Error> {
        Ok(self.script()?.into_bytes())
    }

    pub fn input(&self) -> Result<Input, Error> {
        self.script()?.finish()
    }

    pub fn shader_test(&self) -> Result<String, Error> {
        if let Compile::Glsl(glsl) = &self.compile {
            Ok(crate::shader_test::write(glsl))
        } else {
            refuse("what is not GLSL")
        }
    }

    pub fn module(&self, position: usize) -> Option<&Blob> {
        Some(self.compile.modules().get(position)?.0)
    }

    /// In place of the one at this position, or of a program's source. Nothing is known of its
    /// results any more.
    pub fn with_module(&self, position: usize, module: Blob) -> Self {
        let mut compile = self.compile.clone();
        match &mut compile {
            Compile::Program(program) if program.kind == ProgramKind::Source => {
                *program = Program {
                    driver: program.driver.clone(),
                    ..Program::new(ProgramKind::Il, module, String::new())
                }
            }
            other => other
                .modules_mut()
                .into_iter()
                .nth(position)
                .into_iter()
                .for_each(|own| *own = module.clone()),
        }
        Self { compile, dispatch: self.dispatch.clone(), expected: Vec::new() }
    }

    fn script(&self) -> Result<Script, Error> {
        let mut script = Script::new();
        let compile = script.compile(&self.compile)?;
        if let Some(mut dispatch) = self.dispatch.clone() {
            (dispatch.launch.compile, dispatch.previous) = (compile, None);
            script.dispatch(dispatch, Source::Test, self.expected.clone())?;
        }
        Ok(script)
    }

    fn expectations(&self, resource: usize) -> impl Iterator<Item = &Expectation> + Clone {
        self.expected.iter().filter(move |own| own.resource == resource)
    }

    /// What to write a resource as, and how far each value may be off. Floats go as their bits
    /// unless text can hold them all.
    fn spelling(&self, resource: usize, contents: &[u8]) -> (Scalar, f64) {
        let float = Scalar { kind: ScalarKind::Float, size: 4 };
        let expectations = self.expectations(resource);
        let stretches = || {
            expectations
                .clone()
                .map(|own| (own.offset as usize, own.bytes.bytes()))
                .chain([(0, contents)])
        };
        let are_words = stretches()
            .all(|(offset, bytes)| offset.is_multiple_of(4) && bytes.len().is_multiple_of(4));
        let sizes = |bytes: &[u8]| {
            Vec::from_iter(bytes.chunks(4).map(|bytes| float.float(float.bits(bytes)).abs() as f32))
        };
        let is_plain = || {
            stretches()
                .flat_map(|(_, bytes)| sizes(bytes))
                .all(|size| size == 0.0 || size.is_normal())
        };
        let allowed = |own: &Expectation| {
            let terms = own.terms.filter(|terms| terms.scalar == float)?;
            let largest = f64::from(sizes(own.bytes.bytes()).into_iter().fold(0.0, f32::max));
            Some(terms.absolute.max(
                largest * terms.relative.max(terms.ulps.unwrap_or(0.0) * f64::from(f32::EPSILON)),
            ))
        };
        match expectations.clone().map(allowed).collect::<Option<Vec<f64>>>() {
            Some(all) if !all.is_empty() && are_words && is_plain() => {
                (float, all.into_iter().fold(0.0, f64::max))
            }
            _ => (Scalar { kind: ScalarKind::Uint, size: if are_words { 4 } else { 1 } }, 0.0),
        }
    }
}

/// A few numbers to a line.
fn rows(scalar: Scalar, bytes: &[u8]) -> Vec<String> {
    // Neither tool reads an exponent in every place.
    let show = |bytes: &[u8]| {
        if scalar.kind == ScalarKind::Float {
            decimal(scalar.float(scalar.bits(bytes)) as f32)
        } else {
            scalar.show(scalar.bits(bytes))
        }
    };
    bytes
        .chunks(PER_LINE * scalar.len())
        .map(|row| Vec::from_iter(row.chunks(scalar.len()).map(show)).join(" "))
        .collect()
}

fn decimal(number: f32) -> String {
    format!("{number}{}", if number.fract() == 0.0 { ".0" } else { "" })
}

/// Anything else could be taken for a command.
fn identifier(name: &str) -> Result<&str, Error> {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { Ok(name) } else { refuse("an entry point whose name is not an identifier") }
}

/// For a comment of one line.
fn inert(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && !" _-/,.:".contains(c), "?")
}

fn refuse<T>(what: &str) -> Result<T, Error> {
    Err(Error::Unusable(format!("that format cannot hold {what}; a .nscap can")))
}

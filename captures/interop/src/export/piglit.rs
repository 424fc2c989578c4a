//! An OpenCL C program and a launch of it, as a piglit program test.

use nirscope_format::{Argument, Bound, Compile, Dispatch, Scalar, ScalarKind};

use super::{Case, identifier, inert, refuse, rows};
use crate::Error;

impl Case {
    pub fn piglit(&self, title: &str) -> Result<String, Error> {
        let program = match &self.compile {
            Compile::Program(program)
                if program.kind == nirscope_format::ProgramKind::Source
                    && program.headers.is_empty() =>
            {
                program
            }
            _ => return refuse("anything but OpenCL C"),
        };
        let source = String::from_utf8_lossy(program.code.bytes());
        // The folder of an include means nothing elsewhere, and matters only if there is one.
        let options = if source.contains("#include") {
            program.options.as_str()
        } else {
            program.options.split("-I \"").next().unwrap_or_default()
        };
        if options.contains(|c: char| c.is_control() || "#\\*!".contains(c)) {
            return refuse("these build options");
        }
        let mut lines = vec![
            "/*!".into(),
            "[config]".into(),
            format!("name: {}", inert(title).replace('/', " ")),
        ];
        lines.extend(
            (!options.trim().is_empty()).then(|| format!("build_options: {}", options.trim())),
        );
        if let Some(dispatch) = &self.dispatch {
            let (grid, kernel) = (dispatch.launch.grid, identifier(&dispatch.launch.kernel)?);
            lines.extend([
                String::new(),
                "[test]".into(),
                format!("name: {kernel}"),
                format!("kernel_name: {kernel}"),
                format!("dimensions: {}", grid.dimensions),
            ]);
            let axes = [
                ("global_size", grid.size),
                ("local_size", grid.local),
                ("global_offset", grid.offset),
            ]
            .into_iter()
            .filter(|(_, axes)| *axes != [0; 3]);
            lines.extend(axes.map(|(name, [x, y, z])| format!("{name}: {x} {y} {z}")));
            for argument in &dispatch.arguments {
                lines.extend(self.argument(dispatch, argument)?);
            }
        }
        // A program that came from such a test has a description already.
        let source = match source
            .split_once("/*!")
            .and_then(|(before, rest)| Some((before, rest.split_once("!*/")?)))
        {
            Some((before, (inside, after))) if inside.contains("[config]") => {
                [before, after].concat()
            }
            _ => source.into(),
        };
        Ok(format!("{}\n!*/\n\n{}\n", lines.join("\n"), source.trim()))
    }

    fn argument(&self, dispatch: &Dispatch, argument: &Argument) -> Result<Vec<String>, Error> {
        let Argument { binding, resource, offset, size, .. } = *argument;
        let name = |scalar: Scalar| match (scalar.kind, scalar.size) {
            (ScalarKind::Float, _) => "float",
            (_, 1) => "uchar",
            (_, 2) => "ushort",
            _ => "uint",
        };
        let values = |scalar, bytes: &[u8]| {
            if bytes.iter().all(|&byte| byte == 0) {
                "repeat 0".into()
            } else {
                format!("\\\n  {}", rows(scalar, bytes).join(" \\\n  "))
            }
        };
        match &argument.bound {
            // Its tester gives each such argument the size of a pointer, whatever the test says.
            Bound::Nothing if argument.size > 8 => {
                refuse("local memory that is passed as an argument")
            }
            Bound::Nothing if argument.sampler.is_empty() => {
                Ok(vec![format!("arg_in: {binding} buffer uchar[{size}] NULL")])
            }
            Bound::Value(bytes) => {
                let scalar = Scalar { kind: ScalarKind::Uint, size: bytes.len().min(4) as u8 };
                let lanes = match bytes.len() {
                    1 | 2 | 4 => String::new(),
                    size @ (8 | 16 | 32 | 64) => (size / 4).to_string(),
                    _ => return refuse("an argument of that size"),
                };
                Ok(vec![format!(
                    "arg_in: {binding} {}{lanes} {}",
                    name(scalar),
                    rows(scalar, bytes).join(" ")
                )])
            }
            Bound::Buffer
                if offset == 0
                    && dispatch
                        .arguments
                        .iter()
                        .filter(|other| other.bound.has_resource() && other.resource == resource)
                        .count()
                        == 1 =>
            {
                let before = dispatch.resources[resource].bytes();
                let (scalar, tolerance) = self.spelling(resource, &before);
                let buffer =
                    format!("{binding} buffer {}[{}]", name(scalar), before.len() / scalar.len());
                let mut lines = vec![format!("arg_in: {buffer} {}", values(scalar, &before))];
                match Vec::from_iter(self.expectations(resource)).as_slice() {
                    [] => {}
                    [whole] if whole.bytes.bytes().len() == before.len() => {
                        // Its tester takes any absolute tolerance for a huge number of these.
                        let tolerance = if tolerance > 0.0 { " tolerance 1024 ulp" } else { "" };
                        lines.push(format!(
                            "arg_out: {buffer} {}{tolerance}",
                            values(scalar, whole.bytes.bytes())
                        ));
                    }
                    _ => return refuse("a result that is only partly defined"),
                }
                Ok(lines)
            }
            _ => refuse("images, samplers, shared virtual memory or buffers that overlap"),
        }
    }
}

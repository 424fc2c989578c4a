//! A compute pipeline and its buffers, as an Amber script.

use nirscope_format::{Argument, Bound, Compile, Dispatch, PipelineKind, Scalar, ScalarKind};
use nirscope_spirv::Module;

use super::{Case, decimal, identifier, inert, refuse, rows};
use crate::Error;
use crate::amber::DESCRIPTORS;

impl Case {
    pub fn amber(&self, title: &str) -> Result<String, Error> {
        let Compile::Pipeline(pipeline) = &self.compile else { return refuse("an OpenCL program") };
        let (Some(stage), Some(module), false) =
            (pipeline.stages.first(), self.module(0), pipeline.kind == PipelineKind::Graphics)
        else {
            return refuse("a graphics pipeline");
        };
        let idle = || {
            crate::idle_dispatch(pipeline)
                .map(|idle| Dispatch { push_constants: vec![0; 128], ..idle })
        };
        let Some(dispatch) = self.dispatch.clone().or_else(idle) else {
            return refuse("this shader's descriptors");
        };
        let (words, grid) = (nirscope_spirv::words(module.bytes()), dispatch.launch.grid);
        let module = Module::new(&words);
        if module.uses_addresses() || grid.offset != [0; 3] {
            return refuse("device addresses, or a dispatch with a base");
        } else if dispatch.arguments.iter().any(|argument| argument.bound != Bound::Buffer) {
            return refuse("images, samplers or null descriptors");
        } else if stage.constants.iter().any(|constant| constant.value.len() != 4) {
            return refuse("specialization constants that are not of 32 bits");
        }

        let mut lines = vec!["#!amber".into(), format!("# {}", inert(title)), String::new()];
        lines.push(format!(
            "SHADER compute shader SPIRV-ASM TARGET_ENV spv1.{}",
            module.version().1
        ));
        lines.extend([
            within_shader(&nirscope_spirv_tools::disassemble(&words).map_err(Error::Unusable)?),
            "END".into(),
            String::new(),
        ]);
        let mut expectations = Vec::new();
        for (position, resource) in dispatch.resources.iter().enumerate() {
            let (name, contents) = (format!("buffer{position}"), resource.bytes());
            let (scalar, tolerance) = self.spelling(position, &contents);
            lines.extend(buffer(&name, scalar, &contents));
            let tolerance = if tolerance > 0.0 {
                format!(" TOLERANCE {}", decimal(tolerance as f32))
            } else {
                String::new()
            };
            for own in self.expectations(position) {
                let offsets = (own.offset..).step_by(super::PER_LINE * scalar.len());
                expectations.extend(offsets.zip(rows(scalar, own.bytes.bytes())).map(
                    |(offset, row)| format!("EXPECT {name} IDX {offset}{tolerance} EQ {row}"),
                ));
            }
        }
        let constants = stage.constants.iter().map(|own| {
            format!(" SPECIALIZE {} AS uint32 {}", own.id, Scalar::WORD.bits(&own.value))
        });
        let mut statements = vec![format!(
            "ATTACH shader ENTRY_POINT {}{}",
            identifier(&stage.entry_point)?,
            String::from_iter(constants)
        )];
        if module.has_push_constants() {
            let mut pushed = dispatch.push_constants.clone();
            pushed.resize(pushed.len().max(4).next_multiple_of(4), 0);
            lines.extend(buffer("pushed", Scalar::WORD, &pushed));
            statements.push("BIND BUFFER pushed AS push_constant".into());
        }
        for elements in dispatch.arguments.chunk_by(|a, b| (a.set, a.binding) == (b.set, b.binding))
        {
            statements.push(binding(&dispatch, elements)?);
        }
        lines.extend(
            ["PIPELINE compute pipeline".into()]
                .into_iter()
                .chain(statements.iter().map(|statement| format!("  {statement}"))),
        );
        lines.extend([
            "END".into(),
            String::new(),
            format!("RUN pipeline {} {} {}", grid.size[0], grid.size[1], grid.size[2]),
        ]);
        Ok([lines, expectations].concat().join("\n") + "\n")
    }
}

fn buffer(name: &str, scalar: Scalar, contents: &[u8]) -> Vec<String> {
    let start = format!(
        "BUFFER {name} DATA_TYPE {}",
        if scalar.kind == ScalarKind::Float { "float".into() } else { scalar.to_string() }
    );
    match contents.iter().all(|&byte| byte == 0) {
        true => {
            vec![format!("{start} SIZE {} FILL 0", contents.len() / scalar.len()), String::new()]
        }
        false => [
            vec![format!("{start} DATA")],
            rows(scalar, contents),
            vec!["END".into(), String::new()],
        ]
        .concat(),
    }
}

fn binding(dispatch: &Dispatch, elements: &[Argument]) -> Result<String, Error> {
    let Argument { set, binding, descriptor_type, .. } = elements[0];
    let (Some(kind), true) = (
        DESCRIPTORS.get(descriptor_type as usize),
        elements.iter().zip(0..).all(|(own, element)| own.element == element),
    ) else {
        return refuse("an array of descriptors with gaps in it");
    };
    let list =
        |part: &dyn Fn(&Argument) -> String| Vec::from_iter(elements.iter().map(part)).join(" ");
    let is_whole = elements.iter().all(|own| own.size == dispatch.resources[own.resource].size);
    let ranges = if is_whole {
        String::new()
    } else {
        format!(
            " DESCRIPTOR_OFFSET {} DESCRIPTOR_RANGE {}",
            list(&|own| own.offset.to_string()),
            list(&|own| own.size.to_string())
        )
    };
    let array = if elements.len() > 1 { "_ARRAY" } else { "" };
    let kind = kind.trim_end_matches("_dynamic");
    Ok(format!(
        "BIND BUFFER{array} {} AS {kind} DESCRIPTOR_SET {set} BINDING {binding}{ranges}",
        list(&|own| format!("buffer{}", own.resource))
    ))
}

/// Amber ends a shader at the first `END`, wherever that is. Only a string could hold one, or a
/// line's end.
fn within_shader(assembly: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let tame = |c: char| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        if is_quoted && c.is_control() { ' ' } else { c }
    };
    String::from_iter(assembly.trim_end().chars().map(tame)).replace("END", "End")
}

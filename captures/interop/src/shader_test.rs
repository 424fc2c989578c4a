//! The shaders of a `.shader_test`, as piglit and shader-db write them. Its draws are not read.

use nirscope_format::{Blob, Compile, Glsl, Need, Profile};

use crate::{Error, Input, Item};

const PASSTHROUGH: &str = "[vertex shader passthrough]";

#[derive(Default)]
struct Requirements {
    needs: Vec<Need>,
    is_es: bool,
    is_compatibility: bool,
    is_separable: bool,
    /// Times 100.
    version: u32,
    glsl: u32,
}

pub fn is_test(text: &str) -> bool {
    text.lines().any(|line| Glsl::SECTIONS.iter().any(|(header, _)| line.starts_with(header)))
}

pub fn read(text: &str) -> Result<Input, Error> {
    let mut sections: Vec<(&str, String)> = Vec::new();
    for line in text.split_inclusive('\n') {
        match (
            line.split_inclusive(']').next().filter(|header| is_header(header)),
            sections.last_mut(),
        ) {
            (Some(header), _) => sections.push((header, String::new())),
            (None, Some((_, body))) => body.push_str(line),
            (None, None) => {}
        }
    }
    let lines = |wanted: &'static str| {
        sections
            .iter()
            .filter(move |(header, _)| *header == wanted)
            .flat_map(|(_, body)| body.lines())
            .map(str::trim)
    };
    let mut required = Requirements::default();
    lines("[require]").for_each(|line| required.add(line));

    let must_fail = lines("[test]").any(|line| line.starts_with("link error"));
    // Then it may be only the pipeline of all its programs that fails.
    required.needs.extend(
        (must_fail && required.is_separable)
            .then(|| Need::Other("some program of it not to link".into())),
    );

    let shader = |(header, body): &(&str, String)| {
        let &(_, stage) =
            Glsl::SECTIONS.iter().find(|(own, _)| *own == header.replace(" passthrough", ""))?;
        let body = if *header == PASSTHROUGH { &required.passthrough() } else { body };
        let is_whole = body.contains("#version ") || Glsl::is_assembly(stage);
        Some((
            stage,
            Blob::new(
                if is_whole { body.clone() } else { required.directive() + body }.into_bytes(),
            ),
        ))
    };
    let (programs, shaders): (Vec<_>, Vec<_>) =
        sections.iter().filter_map(shader).partition(|&(stage, _)| Glsl::is_assembly(stage));
    let unread = sections.iter().map(|(header, _)| header).find(|header| {
        header.starts_with("[shader include")
            || **header == "[geometry layout]"
            || shaders.is_empty() && header.ends_with(" spirv]")
    });
    if let Some(header) = unread {
        return Ok(Input {
            items: vec![Item::unreadable(format!("we do not read a {header} section"))],
            ..Input::default()
        });
    }

    let groups = shaders
        .chunks(if required.is_separable { 1 } else { usize::MAX })
        .map(|shaders| (shaders, true));
    let item = |(shaders, links): (&[_], bool)| Item {
        needs: required.needs.clone(),
        expects_refusal: must_fail && !required.is_separable,
        ..Item::new(Compile::Glsl(Glsl {
            profile: required.profile(),
            shaders: shaders.into(),
            links,
            is_separable: required.is_separable,
            ..Glsl::default()
        }))
    };
    Ok(Input {
        items: groups.chain(programs.chunks(1).map(|program| (program, false))).map(item).collect(),
        ..Input::default()
    })
}

/// As a test that only asks for its shaders to link.
pub fn write(glsl: &Glsl) -> String {
    let sections = Vec::from_iter(glsl.sections());
    let version = |section: &String| {
        section.split_once("#version")?.1.split_whitespace().next()?.parse::<u32>().ok()
    };
    let least = sections
        .iter()
        .filter_map(version)
        .max()
        .unwrap_or(if glsl.profile == Profile::Es { 100 } else { 110 });
    let (major, minor) = (least / 100, least % 100);
    let require = match glsl.profile {
        Profile::Es if least == 100 => "GL ES >= 2.0\nGLSL ES >= 1.00".into(),
        Profile::Es => format!("GL ES >= {major}.{}\nGLSL ES >= {major}.{minor:02}", minor / 10),
        Profile::Compatibility if least >= 140 => {
            format!("GL COMPAT >= 3.1\nGLSL >= {major}.{minor:02}")
        }
        _ => format!("GLSL >= {major}.{minor:02}"),
    };
    // A shader's own line must not be taken for the start of a section.
    let lines = sections.iter().flat_map(|section| {
        section.lines().enumerate().map(|(at, line)| {
            format!("{}{line}\n", if at > 0 && line.starts_with('[') { " " } else { "" })
        })
    });
    let separable = if glsl.is_separable { "\nSSO ENABLED" } else { "" };
    format!("[require]\n{require}{separable}\n\n{}[test]\nlink success\n", String::from_iter(lines))
}

/// A line of a shader may begin with an index.
fn is_header(text: &str) -> bool {
    let words = [
        "require",
        "test",
        "vertex",
        "fragment",
        "geometry",
        "tessellation",
        "compute",
        "task",
        "mesh",
        "shader",
    ];
    text.strip_prefix('[').is_some_and(|inner| {
        inner.ends_with(']') && words.iter().any(|word| inner.starts_with(word))
    })
}

impl Requirements {
    fn add(&mut self, line: &str) {
        let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
        let version = |text: &str| (text.parse::<f32>().unwrap_or(0.0) * 100.0).round() as u32;
        self.is_es |= words.get(1) == Some(&"ES");
        self.is_compatibility |= words.get(1) == Some(&"COMPAT");
        match words.as_slice() {
            [] | ["SIZE" | "rlimit" | "depthbuffer" | "SPIRV", ..] => {}
            ["SSO" | "SEPARABLE", ..] => self.is_separable = true,
            ["GLSL", .., ">=", least] => {
                self.glsl = version(least);
                self.needs.push(Need::Glsl(self.glsl));
            }
            ["GL", .., ">=", least] => {
                self.version = version(least);
                self.needs.push(Need::OpenGl(self.version));
            }
            [name] if name.starts_with("GL_") => self.needs.push(Need::Named((*name).into())),
            [name] if name.starts_with("!GL_") => self.needs.push(Need::Without(name[1..].into())),
            _ => self.needs.push(Need::Other(words.join(" "))),
        }
    }

    fn profile(&self) -> Profile {
        match self {
            Self { is_es: true, .. } => Profile::Es,
            Self { is_compatibility: false, .. } if self.version >= 310 || self.glsl >= 140 => {
                Profile::Core
            }
            _ => Profile::Compatibility,
        }
    }

    fn directive(&self) -> String {
        match self.glsl {
            0 => String::new(),
            version if self.is_es && version > 100 => format!("#version {version} es\n"),
            version => format!("#version {version}\n"),
        }
    }

    fn passthrough(&self) -> String {
        format!(
            "{} vec4 piglit_vertex;\nvoid main() {{ gl_Position = piglit_vertex; }}\n",
            if self.glsl >= 130 { "in" } else { "attribute" }
        )
    }
}

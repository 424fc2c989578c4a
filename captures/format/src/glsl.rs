//! What an application asked OpenGL to compile.

use crate::{Blob, DriverInfo};

/// A shader given to `glCompileShader`, or a program given to `glLinkProgram`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Glsl {
    pub driver: DriverInfo,
    pub profile: Profile,
    /// Each one's type, or an assembly program's target, and its source.
    pub shaders: Vec<(u32, Blob)>,
    pub links: bool,
    pub is_separable: bool,
    pub attributes: Vec<Placement>,
    pub outputs: Vec<Placement>,
    pub feedback: Vec<String>,
    pub feedback_mode: u32,
    /// A value for `MESA_DRICONF_EXECUTABLE_OVERRIDE`; empty if the input is not a recording.
    pub executable: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Profile {
    #[default]
    Compatibility,
    Core,
    Es,
}

/// Where the application bound a vertex attribute or a fragment output.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub name: String,
    pub location: u32,
    pub index: u32,
}

impl Glsl {
    /// Each stage, by its section of a `.shader_test`.
    pub const SECTIONS: &[(&str, u32)] = &[
        ("[vertex shader]", 0x8b31),
        ("[tessellation control shader]", 0x8e88),
        ("[tessellation evaluation shader]", 0x8e87),
        ("[geometry shader]", 0x8dd9),
        ("[fragment shader]", 0x8b30),
        ("[compute shader]", 0x91b9),
        ("[task shader]", 0x955a),
        ("[mesh shader]", 0x9559),
        ("[vertex program]", 0x8620),
        ("[fragment program]", 0x8804),
    ];

    /// Whether a stage is that of `ARB_vertex_program` or `ARB_fragment_program`.
    pub fn is_assembly(stage: u32) -> bool {
        matches!(stage, 0x8620 | 0x8804)
    }

    /// Each shader's source, under a line that names its section.
    pub fn sections(&self) -> impl Iterator<Item = String> {
        self.shaders.iter().map(|(stage, source)| {
            let header = Self::SECTIONS
                .iter()
                .find(|(_, own)| own == stage)
                .map_or("[unknown shader]", |(header, _)| header);
            format!("{header}\n{}\n\n", String::from_utf8_lossy(source.bytes()).trim_end())
        })
    }
}

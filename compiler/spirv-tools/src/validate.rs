//! Khronos's reference validator, built in.

use nirscope_spirv::Module;
use spirv_tools_sys::shared::{SpirvResult, TargetEnv};

use crate::ffi::{Context, Diagnostic, MAX_NESTING_DEPTH};
use crate::timeout::run_with_timeout;

const NEWEST_VERSION: (u8, u8) = (1, 6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Environment {
    /// The rules of the module's own version. Mesa validates OpenCL modules so, because the
    /// validator's OpenCL environments reject what rusticl legally uses.
    Universal,
    Vulkan {
        minor: u32,
        relaxations: Relaxations,
    },
}

/// What a device's features and extensions allow beyond its version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Relaxations {
    pub spirv_1_4: bool,
    pub relaxed_block_layout: bool,
    pub uniform_buffer_standard_layout: bool,
    pub scalar_block_layout: bool,
    pub workgroup_scalar_block_layout: bool,
    pub local_size_id: bool,
    pub offset_texture_operand: bool,
    pub any_size_bitwise: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Valid,
    Invalid {
        message: String,
        /// The byte offset of the instruction at fault.
        offset: Option<usize>,
        /// Another version of SPIR-V might allow it.
        depends_on_version: bool,
    },
    /// The module uses something newer than the validator.
    Unchecked(String),
}

pub fn validate(module: &Module, environment: Environment) -> Verdict {
    let (major, minor) = module.version();
    if major == 1 && (major, minor) > NEWEST_VERSION {
        return Verdict::Unchecked(format!("our validator does not know SPIR-V {major}.{minor}"));
    }
    let relaxations = match environment {
        Environment::Universal => Relaxations::default(),
        Environment::Vulkan { relaxations, .. } => relaxations,
    };
    let (words, target) = (module.words.to_vec(), target(module, environment));
    let Diagnostic { result, message: text, instruction_number, .. } =
        match run_with_timeout(move || Context::new(target).validate(&words, relaxations)) {
            Ok(Ok(())) => return Verdict::Valid,
            Ok(Err(diagnostic)) => diagnostic,
            Err(timeout) => {
                return Verdict::Unchecked(format!(
                    "the validator did not finish in {} s",
                    timeout.as_secs_f64()
                ));
            }
        };
    if text.starts_with("Maximum Control Flow nesting depth exceeded") {
        return Verdict::Unchecked(format!(
            "its control flow is nested more than {MAX_NESTING_DEPTH} deep"
        ));
    }

    // After the message it prints the instruction, which we show ourselves.
    let message =
        text.lines().take_while(|line| !line.starts_with("  ")).collect::<Vec<_>>().join(" ");
    if ["Invalid capability operand", "Invalid extended instruction import"]
        .iter()
        .any(|new| message.starts_with(new))
    {
        return Verdict::Unchecked(format!(
            "our validator does not know all that it uses: {message}"
        ));
    }
    let after_last = module.instructions.last().map(|last| last.offset + 4 * last.words.len());
    let offset = instruction_number
        .checked_sub(1)
        .and_then(|position| module.instructions.get(position).map(|at| at.offset).or(after_last));
    let depends_on_version =
        matches!(result, SpirvResult::WrongVersion | SpirvResult::MissingExtension)
            || message.contains("SPIR-V 1.");
    Verdict::Invalid { message: message.trim().into(), offset, depends_on_version }
}

fn target(module: &Module, environment: Environment) -> TargetEnv {
    use TargetEnv::*;
    match environment {
        Environment::Universal => {
            let versions = [
                Universal_1_0,
                Universal_1_1,
                Universal_1_2,
                Universal_1_3,
                Universal_1_4,
                Universal_1_5,
            ];
            versions.get(usize::from(module.version().1)).copied().unwrap_or(Universal_1_6)
        }
        Environment::Vulkan { minor: 1, relaxations } if relaxations.spirv_1_4 => {
            Vulkan_1_1_Spirv_1_4
        }
        Environment::Vulkan { minor, .. } => [Vulkan_1_0, Vulkan_1_1, Vulkan_1_2, Vulkan_1_3]
            .get(minor as usize)
            .copied()
            .unwrap_or(Vulkan_1_4),
    }
}

impl std::fmt::Display for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Environment::Universal => f.write_str("OpenCL"),
            Environment::Vulkan { minor, .. } => write!(f, "Vulkan 1.{minor}"),
        }
    }
}

//! Each kind of evidence that bears on blame, and whom it points to.

use crate::Blame;

#[derive(Clone, Debug)]
pub enum Grounds {
    // The driver stopped, or returned an error.
    /// The string says which modules are valid, and for what.
    StopOnValidInput(String),
    StopOnSource,
    StopInInternalShader,
    StopInUnownedShader,
    StopOutsideCompile,
    StopWithoutStack,
    StopInShaderCode,
    StopInUnrecordedShaderCode,
    StopAfterShaderRan,
    StopNotReproducedAlone,
    /// The translator refused an instruction of the extended instruction set with this name.
    UnvalidatedInstructionSet(String),
    SourceRejected,
    ArgumentsRejected,
    ResourceError,
    ErrorWithoutLocation,

    // A module is invalid. `environment` is `Vulkan 1.3` or `OpenCL`.
    InvalidModule {
        environment: String,
        generator: Option<String>,
    },
    InvalidModuleFromDriver,
    InvalidModuleFromGlslang {
        environment: String,
    },

    // A result is wrong.
    UnexplainedMismatch,
    UnexpectedBuild,
    UndefinedInFirstNir,
    PassChangesResult,
    BackendChangesResult,
    FirstNirAllowsBoth,
    FirstNirMatchesDevice,
    SkippingChangesResult,

    // The failure is known only from a paste, a log or a core file.
    PastedValidModule {
        is_certain: bool,
    },
    PastedUnsupportedModule,
    PastedDriverIr,
    PastedWithoutModule,
    PastedWithoutInput,
    KnownSignature(Blame),
}

impl Grounds {
    /// Whom the evidence points to if the input is legal, and why.
    pub(super) fn describe(self) -> (Blame, String) {
        use Blame::{Driver, Input, Unknown};
        let (blame, reason) = match self {
            Self::StopOnValidInput(validity) => return (Driver, validity),
            Self::StopOnSource => (Driver, "No source may make a compiler fail in this way."),
            Self::StopInInternalShader => (Driver, "The shader is the driver's own."),
            Self::StopInUnownedShader => (Driver, "The shader is none of the application's."),
            Self::StopOutsideCompile => (Unknown, "It happened outside any compile."),
            Self::StopWithoutStack => {
                (Unknown, "It left no stack; it may have run out of memory or been killed.")
            }
            Self::StopInShaderCode => (
                Unknown,
                "It happened as the shader ran, so the shader or its data may be at fault, or the \
                 code that the driver made.",
            ),
            Self::StopInUnrecordedShaderCode => (
                Unknown,
                "It happened as a shader ran, in a draw or in a dispatch whose data was not kept; \
                 --dispatches all keeps every one.",
            ),
            Self::StopAfterShaderRan => (
                Unknown,
                "A shader had run in the same process, and may have overwritten the driver's \
                 memory.",
            ),
            Self::StopNotReproducedAlone => (
                Unknown,
                "It gets through in a fresh process, so some compile before it may be the cause.",
            ),
            Self::UnvalidatedInstructionSet(set) => {
                return (
                    Unknown,
                    format!("The validator does not check the operands of {set} instructions."),
                );
            }
            Self::SourceRejected => (Input, "The driver's front end rejects the source."),
            Self::ArgumentsRejected => (Input, "The driver rejects the call's arguments."),
            Self::ResourceError => (
                Unknown,
                "Drivers return this both when they run short and when a compile goes wrong.",
            ),
            Self::ErrorWithoutLocation => (Unknown, "The log does not point into the source."),

            Self::InvalidModule { environment, generator } => {
                let origin = generator.map(|name| {
                    format!(
                        " Its generator is {name}, which is at fault if its source is legal and \
                         nothing changed the module afterwards."
                    )
                });
                let origin = origin.unwrap_or_default();
                return (
                    Input,
                    format!("The module is not valid SPIR-V for {environment}.{origin}"),
                );
            }
            Self::InvalidModuleFromDriver => {
                (Driver, "The driver made this invalid module from the source.")
            }
            Self::InvalidModuleFromGlslang { environment } => {
                let reason = format!(
                    "glslang accepted the GLSL, and generated SPIR-V that is not valid for \
                     {environment}. Either glslang is at fault, or the source breaks a rule that \
                     glslang does not check."
                );
                return (Unknown, reason);
            }

            Self::UnexplainedMismatch => (
                Unknown,
                "The result is the same on every run, but either side may be wrong, or the shader \
                 may rely on undefined behaviour.",
            ),
            Self::UnexpectedBuild => {
                (Unknown, "Either the test or the driver's front end is wrong.")
            }
            Self::UndefinedInFirstNir => (
                Input,
                "The behaviour is undefined before any pass runs, so any result is allowed.",
            ),
            Self::PassChangesResult => (
                Driver,
                "The NIR before it gives what the first NIR does, and the NIR after it does not.",
            ),
            Self::BackendChangesResult => {
                (Driver, "Every pass keeps the result, up to the NIR that the back end is given.")
            }
            Self::FirstNirAllowsBoth => (
                Unknown,
                "The first NIR allows both results: they differ only by rounding, by the order of \
                 invocations, or where a value is undefined.",
            ),
            Self::FirstNirMatchesDevice => (
                Unknown,
                "The driver does what its first NIR says, so no pass is at fault. Either that NIR \
                 was made wrongly, or the expected values are wrong.",
            ),
            Self::SkippingChangesResult => (
                Unknown,
                "Skipping shows only that the pass is needed for it. It may just open the way for \
                 the one at fault.",
            ),

            Self::PastedValidModule { is_certain: true } => (Driver, "The module is valid SPIR-V."),
            Self::PastedValidModule { is_certain: false } => (
                Driver,
                "Inferred: the last module in the text is valid SPIR-V, and is taken to be the one \
                 that failed.",
            ),
            Self::PastedUnsupportedModule => {
                (Unknown, "The module is valid, but may use what this driver does not offer.")
            }
            Self::PastedDriverIr => (
                Driver,
                "Inferred: this IR is the driver's own making. The input is not here to be checked.",
            ),
            Self::PastedWithoutModule => (
                Unknown,
                "The SPIR-V module and its types are not here, so it may or may not be valid.",
            ),
            Self::PastedWithoutInput => {
                (Unknown, "The input is not here, so it may or may not be valid.")
            }
            Self::KnownSignature(blame) => (blame, "Inferred from the signature alone."),
        };
        (blame, reason.into())
    }
}

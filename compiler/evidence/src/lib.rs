//! What is known about a compiler at the moment that it failed: facts only, no verdict.
//!
//! The memory reader fills these in from a stopped process, and the log reader from text. The
//! diagnosis reads them without knowing where they came from.

#![forbid(unsafe_code)]

mod hearsay;

pub use hearsay::{Assembly, Commit, Hearsay, Printed};

use std::sync::Arc;

use nirscope_nir::{FunctionId, InstrId, Shader, Shape, Site, Tables};
use serde::{Deserialize, Serialize};

/// How much a driver lets us see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Plain,
    Symbols,
    Asserts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub cause: Cause,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The SPIR-V translator, if it was running.
    pub translator: Option<Translator>,
    /// The shader that was being worked on, as it was at the stop.
    pub shader: Option<Shader>,
    /// What the shader's opcodes mean.
    pub tables: Arc<Tables>,
    /// What Mesa's own validator objected to.
    pub complaints: Vec<Complaint>,
    /// Instructions of `shader` that variables of the innermost frames point to.
    pub in_hand: Vec<InHand>,
    /// A pass that had begun and not returned, even if the stack does not show it.
    pub running_pass: Option<String>,
    /// The fault was an access just beyond the end of the stack.
    pub is_stack_exhausted: bool,
    /// No pass had begun or ended for most of the time that we waited.
    pub is_stalled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// `_vtn_fail`.
    Translator {
        message: String,
    },
    /// Mesa's validator or ours; `when` is Mesa's text for the moment.
    Validation {
        when: Option<String>,
    },
    Assertion {
        expression: String,
        function: String,
        file: String,
        line: u32,
    },
    Panic {
        message: String,
        file: String,
        line: u32,
    },
    /// An error message of ACO's or LLVM's.
    Backend {
        name: String,
        message: String,
    },
    Signal {
        name: String,
        address: Option<u64>,
    },
    /// A driver call ran out of time.
    Timeout {
        seconds: f64,
    },
    /// A worker took more than this many bytes of memory.
    Exhausted {
        limit: u64,
    },
    /// The passes keep reporting progress, and the IR keeps coming back to the same state.
    Livelock,
    /// A debugger holds the thread, and nothing has gone wrong.
    Paused,
    /// The process ended without a stop: it was killed, or it called `exit`.
    Vanished {
        how: String,
    },
    /// A call returned an error.
    Api {
        call: String,
        error: String,
        log: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// Without a symbol, the library and the offset into it.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The file name of the library or program.
    pub library: Option<String>,
    /// The code belongs to the driver under test.
    pub in_driver: bool,
}

impl Frame {
    /// A Rust function's path alone. Newer compilers add generic arguments, hashes and numbers,
    /// which would fill a screen and make a signature depend on the build.
    pub fn rust_path(demangled: &str) -> String {
        let (mut path, mut depth) = (String::new(), 0);
        for character in demangled.replace("->", "").chars() {
            let follows_name =
                || path.ends_with(|last: char| last.is_alphanumeric() || "_:".contains(last));
            match character {
                '<' | '[' if depth > 0 || follows_name() => {
                    path.truncate(path.trim_suffix("::").len());
                    depth += 1;
                }
                '>' | ']' if depth > 0 => depth -= 1,
                _ => path.extend((depth == 0).then_some(character)),
            }
        }
        if !path.contains(" as ") {
            path.retain(|character| !"<>".contains(character));
        }
        let unnumbered =
            |part| if str::starts_with(part, "{closure#") { "{{closure}}" } else { part };
        Vec::from_iter(path.split("::").map(unnumbered)).join("::")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Translator {
    pub words: Vec<u32>,
    /// The byte offset of the instruction being translated.
    pub offset: Option<usize>,
    pub entry_point: Option<String>,
    /// A result that was being handed its NIR value.
    pub result: Option<TranslatedResult>,
    /// Capabilities that the module declares and the driver does not offer.
    pub unsupported_capabilities: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TranslatedResult {
    pub id: u32,
    /// What the translator takes the result's SPIR-V type to be.
    pub expected: Shape,
    /// The value that it built, in the stop's shader.
    pub built: (FunctionId, InstrId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Complaint {
    /// In the stop's shader. Mesa ties only some complaints to an instruction or a variable.
    pub site: Option<Site>,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InHand {
    /// A position in the stop's frames.
    pub frame: usize,
    pub variable: String,
    pub function: FunctionId,
    pub instr: InstrId,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Level::Plain => "plain",
            Level::Symbols => "symbols",
            Level::Asserts => "asserts",
        }
    }
}

impl Stop {
    /// A stop of which only the cause is known.
    pub fn new(cause: Cause) -> Self {
        Self {
            cause,
            frames: Vec::new(),
            translator: None,
            shader: None,
            tables: Arc::default(),
            complaints: Vec::new(),
            in_hand: Vec::new(),
            running_pass: None,
            is_stack_exhausted: false,
            is_stalled: false,
        }
    }

    pub fn has_frame(&self, function: &str) -> bool {
        self.frames.iter().any(|frame| frame.function == function)
    }
}

#[cfg(test)]
mod tests {
    use super::Frame;

    #[test]
    fn a_rust_function_is_named_by_its_path() {
        for (demangled, path) in [
            ("rusticl::core::kernel::Kernel::launch", "rusticl::core::kernel::Kernel::launch"),
            (
                "<rusticl[546d]::Kernel>::launch::{closure#0}",
                "rusticl::Kernel::launch::{{closure}}",
            ),
            ("<alloc::Vec<(u8, [u8; 2])>>::map::<fn() -> u8>::inner", "alloc::Vec::map::inner"),
            ("<*mut a::B as a::Info<u32>>::get", "<*mut a::B as a::Info>::get"),
            ("<[u8]>::len", "[u8]::len"),
        ] {
            assert_eq!(Frame::rust_path(demangled), path);
        }
    }
}

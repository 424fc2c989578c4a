//! What a paste, a log or a core file says of a failure that we did not see.

use std::sync::Arc;

use nirscope_nir::{Shape, Tables};

use crate::Stop;

#[derive(Default)]
pub struct Hearsay {
    pub stops: Vec<Stop>,
    /// All that is not NIR, with its words one space apart.
    pub text: String,
    pub printed: Printed,
    pub assembly: Option<Assembly>,
    pub commits: Vec<Commit>,
    /// The kernels that a piglit test runs.
    pub test_kernels: Vec<String>,
    /// The functions of the last NIR dump.
    pub functions: Vec<String>,
    pub has_machine_code: bool,
    /// How many whole NIR dumps were verified, and how many that lack lines.
    pub snapshots: usize,
    pub fragments: usize,
    /// Those in the dumps that `tables` lacks.
    pub unknown_operations: Vec<String>,
    pub tables: Arc<Tables>,
}

/// What a debugger showed of the SPIR-V translator.
#[derive(Clone, Default)]
pub struct Printed {
    pub opcode: Option<String>,
    pub id: Option<u32>,
    /// A NIR value's number and shape.
    pub value: Option<(u32, Shape)>,
}

/// A SPIR-V module as text.
pub struct Assembly {
    pub version: Option<String>,
    pub generator: Option<String>,
    pub instructions: Vec<String>,
    pub is_whole: bool,
}

pub struct Commit {
    pub hash: String,
    pub subject: String,
}

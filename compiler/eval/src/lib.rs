//! Evaluates compute NIR, as it stands after any pass.
//!
//! An [`Environment`] holds a shader's inputs. An [`Execution`] is one snapshot run in it: the
//! snapshot is lowered to a flat program, and many invocations of that run at once. The one
//! comparator, [`Execution::compare_snapshot`] and [`Execution::compare_device`], says whether
//! another result differs by more than the API allows. There is no I/O here, and what is particular
//! to an API or a driver is in `adapters`.

#![forbid(unsafe_code)]

mod adapters;
mod alu;
mod bounds;
mod builder;
mod compare;
mod divergence;
mod environment;
mod execution;
mod expectations;
mod float_mode;
mod image;
mod invocation_trace;
mod layout;
mod lower;
mod machine;
mod number;
mod objects;
mod options;
mod outcome;
mod program;
mod regions;
mod shadow;
mod taint;
mod undefined;
mod writes;

pub use compare::{Comparison, Discrepancy, UncomparedReason};
pub use divergence::{Divergence, Reading};
pub use environment::{Environment, Invocation};
pub use execution::Execution;
pub use image::Picture;
pub use invocation_trace::{InvocationTrace, ValueSample};
pub use options::EvalOptions;
pub use outcome::{Hazard, HazardKind, Outcome};
pub use undefined::Undefined;
pub use writes::Writes;

/// Why a snapshot could not be run to its end.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("we cannot evaluate {0}")]
    Unsupported(String),
    #[error("its IR is not valid")]
    Invalid,
    #[error("{0}")]
    Limit(&'static str),
    #[error("it did not end within the work limit")]
    WorkLimitExceeded,
    #[error("it did not end within the timeout")]
    TimedOut,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For an operation of which some part is unsupported.
    fn naming(self, operation: &str) -> Self {
        if let Self::Unsupported(_) = self { Self::Unsupported(operation.into()) } else { self }
    }
}

fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Error::Unsupported(what.into()))
}

//! Runs drivers under the probe, in an application or in workers of our own, and turns what
//! happens into a report.
//!
//! No driver is ever loaded into the calling process: a crash or a hang is a result.

mod application;
mod check;
mod commits;
mod compare;
mod isolate;
mod live;
mod redispatch;
mod reduce;
mod replay;
mod reporter;
mod shelf;
mod solo;
mod supervisor;
mod tools;
pub mod worker;

pub use application::{Recording, capture, mesa_environment};
pub use check::{Check, Skipping};
pub use commits::{Bisection, Judge, Tested, Verdict};
pub use isolate::{Format, Isolated};
pub use live::run;
pub use redispatch::{Comparison, Reference};
pub use reduce::{Reduced, Reduction};
pub use replay::{Backend, Courses, DriverOutput, Replay};
pub use solo::Solo;
pub use tools::Tools;

//! What the tasks of `xtask` and `xtask-tools` share.

mod faults;
pub mod lab;
pub mod packages;
pub mod shell;

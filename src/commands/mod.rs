//! Each command returns its exit code.

pub mod bisect;
pub mod browse;
pub mod debugger;
pub mod doctor;
pub mod driver;
pub mod explain;
pub mod export;
pub mod manual;
pub mod record;
pub mod replay;
pub mod show;
pub mod sweep;

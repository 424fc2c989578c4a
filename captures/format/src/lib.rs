//! The `.nscap` format: captures and traces in one append-only, content-addressed log.
//!
//! A file may come from a stranger or from a process that was killed while writing it. Reading
//! never panics, checks sizes before allocating, and loses only the records that are damaged.

mod batch;
mod capture;
mod codec;
mod compile;
mod container;
mod dispatch;
mod dispatch_list;
mod glsl;
mod output;
mod scalar;
mod timeline;
mod trace;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, missing_docs, unused)]
#[rustfmt::skip]
#[path = "generated/capture_capnp.rs"]
mod capture_capnp;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, missing_docs, unused)]
#[rustfmt::skip]
#[path = "generated/nir_capnp.rs"]
mod nir_capnp;

pub use batch::Batch;
pub use capture::{Capture, StoredTimeline, TimelineEntry};
pub use codec::{
    decode_bare_dispatch, decode_shader, decode_tables, encode_dispatch, encode_shader,
    encode_tables,
};
pub use compile::{Api, ApplicationInfo, Stage, Structure};
pub use compile::{
    Binding, Compile, Constant, Device, DriverInfo, Field, Layout, Outcome, Pipeline,
};
pub use compile::{PipelineKind, Program, ProgramKind, PushConstantRange, Run, SetLayout};
pub use container::{Blob, Key, LOST_RECORDS_OFFSET, MAX_RECORD_SIZE, VERSION, header, is_capture};
pub use dispatch::{
    Argument, Bound, Dispatch, Expectation, Grid, Image, Launch, Launches, MAX_DISPATCH_SIZE, Need,
};
pub use dispatch::{
    Performance, Resource, Results, Serial, Source, Terms, View, possible_pointers,
};
pub use dispatch_list::{DispatchList, Kept};
pub use glsl::{Glsl, Placement, Profile};
pub use output::{FailureEvidence, Output, OutputConflict, Preserved, create_private_directory};
pub use scalar::{Scalar, ScalarKind};
pub use timeline::{Claim, Origin, Snapshot, Step, StepKind, Timeline};
pub use trace::Trace;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Output(std::path::PathBuf, std::io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    OutputRefused(std::path::PathBuf, OutputConflict),
    #[error("not a nirscope capture")]
    NotACapture,
    #[error("written in format {0}, but this nirscope reads formats up to {VERSION}; upgrade it")]
    NewerVersion(u32),
    #[error("a record of {0} bytes is over the limit of {MAX_RECORD_SIZE}")]
    TooLarge(usize),
    #[error("a record that it refers to is missing or damaged")]
    MissingRecord,
    #[error("malformed record: {0}")]
    Malformed(String),
}

pub type Result<T> = std::result::Result<T, Error>;

macro_rules! malformed_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Malformed(error.to_string())
            }
        }
    )*};
}

malformed_from!(capnp::Error, capnp::NotInSchema, std::str::Utf8Error);

/// `c1`, for the first compile of an input.
pub fn item_name(index: usize) -> String {
    format!("c{}", index + 1)
}

/// `d1`, for the first dispatch.
pub fn dispatch_name(index: usize) -> String {
    format!("d{}", index + 1)
}

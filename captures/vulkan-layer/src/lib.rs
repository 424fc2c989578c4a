//! A Vulkan layer that records each pipeline and each dispatch before the driver sees it.
//!
//! Every `unsafe` block here rests on the same thing: the application and the loader pass what the
//! specification says that they must.

#![allow(clippy::undocumented_unsafe_blocks)]

mod arena;
mod commands;
mod copying;
mod courier;
mod descriptors;
mod device;
mod hooks;
mod loader;
mod objects;
mod pipelines;
mod plan;
mod queues;
mod recording;
mod resources;
mod shader;
mod sharing;
mod snapshot;
mod usage;

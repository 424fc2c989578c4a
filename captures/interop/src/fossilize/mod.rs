//! Fossilize archives: a log of Vulkan objects as JSON, each named by a hash.

mod archive;
mod objects;
pub mod structures;

use std::sync::Arc;

use nirscope_format::Api;
use serde_json::Value;

use crate::{Error, Input, Item, Store};
use archive::Archive;
pub use archive::{MAGIC, Tag, is_archive};

/// The type of `VkPipelineLibraryCreateInfoKHR`.
pub const LIBRARIES: u32 = 1_000_290_000;

/// Only its index is read now.
pub fn read(store: Store) -> Result<Input, Error> {
    let archive = Archive::index(store)?;
    if !archive.holds_json() {
        let why =
            "it is a shader cache or one of Fossilize's side databases, and holds no pipelines";
        return Err(Error::Unusable(why.into()));
    }
    let pipelines = Vec::from_iter(archive.pipelines());
    let losses = archive.losses.clone();
    let objects = Arc::new(objects::Objects::new(archive));
    let item = |(tag, key)| {
        let objects = objects.clone();
        Item { creation_only: true, ..Item::later(Api::Vulkan, move || objects.compile(tag, key)) }
    };
    Ok(Input { items: pipelines.into_iter().map(item).collect(), losses, ..Input::default() })
}

fn number(json: &Value) -> u32 {
    json.as_u64().unwrap_or(0) as u32
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

//! Between our types and their Cap'n Proto messages.

mod code;
mod compile;
mod dispatch;
mod glsl;
mod shader;
mod trace;

pub(crate) use compile::{decode_api, decode_compile, decode_outcome, decode_run};
pub(crate) use compile::{encode_compile, encode_exit, encode_outcome, encode_run};
pub use dispatch::{decode_bare_dispatch, encode_dispatch};
pub(crate) use dispatch::{
    decode_dispatch, decode_dispatch_head, decode_launches, decode_results, decode_results_head,
};
pub(crate) use dispatch::{decode_duplicate, encode_duplicate, encode_launches, encode_results};
pub use shader::{decode_shader, encode_shader};
pub use trace::{decode_tables, encode_tables};
pub(crate) use trace::{decode_timeline, decode_timeline_entry, encode_timeline};

use capnp::message::{Builder, HeapAllocator, Reader, ReaderOptions};
use capnp::serialize::{self, BufferSegments};

use crate::{Error, Key, Result};

type Message = Builder<HeapAllocator>;

fn bytes(message: &Message) -> Vec<u8> {
    serialize::write_message_to_words(message)
}

fn message(mut bytes: &[u8]) -> Result<Reader<BufferSegments<&[u8]>>> {
    // Pointers may overlap, so a small message could otherwise unfold into a huge value.
    let limit =
        ReaderOptions { traversal_limit_in_words: Some(bytes.len() / 2 + 64), nesting_limit: 32 };
    Ok(serialize::read_message_from_flat_slice(&mut bytes, limit)?)
}

fn text(text: capnp::Result<capnp::text::Reader>) -> Result<String> {
    Ok(text?.to_string()?)
}

fn optional_text(field: capnp::Result<capnp::text::Reader>) -> Result<Option<String>> {
    Ok(Some(text(field)?).filter(|text| !text.is_empty()))
}

fn texts(list: capnp::Result<capnp::text_list::Reader>) -> Result<Vec<String>> {
    list?.iter().map(text).collect()
}

fn set_texts<'a>(mut list: capnp::text_list::Builder, texts: impl IntoIterator<Item = &'a str>) {
    texts.into_iter().enumerate().for_each(|(at, text)| list.set(at as u32, text));
}

fn optional_key(data: capnp::Result<&[u8]>) -> Result<Option<Key>> {
    match data? {
        [] => Ok(None),
        data => data.try_into().map(|key| Some(Key(key))).map_err(|_| Error::MissingRecord),
    }
}

fn key(data: capnp::Result<&[u8]>) -> Result<Key> {
    optional_key(data)?.ok_or(Error::MissingRecord)
}

/// Makes a list of structs with `init`, and runs the body for each item and its builder.
macro_rules! fill {
    ($parent:ident . $init:ident, $items:expr, |$out:ident, $item:pat_param| $body:expr) => {{
        let items = $items;
        let mut list = $parent.reborrow().$init(items.len() as u32);
        for (at, $item) in items.into_iter().enumerate() {
            let mut $out = list.reborrow().get(at as u32);
            $body;
        }
    }};
}
use fill;

fn each<T, U>(
    list: capnp::Result<impl IntoIterator<Item = T>>,
    read: impl FnMut(T) -> Result<U>,
) -> Result<Vec<U>> {
    list?.into_iter().map(read).collect()
}

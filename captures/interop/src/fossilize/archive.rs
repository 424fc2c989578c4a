//! The container.

use std::io::{BufReader, Read, Seek, SeekFrom};

use rustc_hash::FxHashMap;

use crate::{Error, Store};

pub const MAGIC: &[u8] = b"\x81FOSSILIZEDB";
const HEADER_SIZE: usize = 16;
const NAME_SIZE: usize = 40;
const ENTRY_HEADER_SIZE: usize = NAME_SIZE + 16;
const MAX_LOSSES: usize = 16;
const MAX_ENTRY_SIZE: u32 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tag(pub u64);

impl Tag {
    pub const APPLICATION: Self = Self(0);
    pub const SAMPLER: Self = Self(1);
    pub const SET_LAYOUT: Self = Self(2);
    pub const PIPELINE_LAYOUT: Self = Self(3);
    pub const MODULE: Self = Self(4);
    pub const RENDER_PASS: Self = Self(5);
    pub const GRAPHICS_PIPELINE: Self = Self(6);
    pub const COMPUTE_PIPELINE: Self = Self(7);
    pub const RAY_TRACING_PIPELINE: Self = Self(9);
}

const PIPELINE_TAGS: [Tag; 3] =
    [Tag::GRAPHICS_PIPELINE, Tag::COMPUTE_PIPELINE, Tag::RAY_TRACING_PIPELINE];

type EntryName = (Tag, u64);
type Reader = BufReader<Box<dyn crate::Source>>;

pub struct Archive {
    store: Store,
    order: Vec<(Tag, u64)>,
    entries: FxHashMap<(Tag, u64), Entry>,
    /// The parts of the file that could not be read.
    pub losses: Vec<String>,
}

struct Entry {
    offset: u64,
    length: u32,
    compressed: bool,
    checksum: u32,
    size: u32,
}

pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// `offset` is that of `header` in the file.
fn parse_header(header: &[u8; ENTRY_HEADER_SIZE], offset: u64) -> Option<(EntryName, Entry)> {
    let word = |index: usize| u32::from_le_bytes(header[NAME_SIZE..].as_chunks().0[index]);
    let hex = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    (matches!(word(1), 1 | 2) && header[..NAME_SIZE].iter().all(u8::is_ascii_hexdigit))
        .then_some(())?;
    let entry = Entry {
        offset: offset + ENTRY_HEADER_SIZE as u64,
        length: word(0),
        compressed: word(1) == 2,
        checksum: word(2),
        size: word(3),
    };
    Some(((Tag(hex(&header[8..24])?), hex(&header[24..NAME_SIZE])?), entry))
}

fn read_header(file: &mut Reader, offset: u64) -> Option<(EntryName, Entry)> {
    let mut header = [0; ENTRY_HEADER_SIZE];
    // A relative seek keeps the buffer.
    let position = file.stream_position().ok()?;
    file.seek_relative(offset.checked_signed_diff(position)?).ok()?;
    file.read_exact(&mut header).ok()?;
    parse_header(&header, offset)
}

/// The offset of the first entry header at or after `start`.
fn find_header(file: &mut Reader, mut start: u64) -> std::io::Result<Option<u64>> {
    const BLOCK_SIZE: u64 = 8 << 10;
    loop {
        let mut block = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(BLOCK_SIZE + ENTRY_HEADER_SIZE as u64).read_to_end(&mut block)?;
        let found = block.array_windows().position(|header| parse_header(header, 0).is_some());
        if found.is_some() || block.len() as u64 <= BLOCK_SIZE {
            return Ok(found.map(|index| start + index as u64));
        }
        start += BLOCK_SIZE;
    }
}

impl Archive {
    pub fn index(store: Store) -> Result<Self, Error> {
        let (mut file, mut start) = (BufReader::new(store.open()?), [0; HEADER_SIZE]);
        let end = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        match file.read_exact(&mut start).map(|()| start) {
            Ok([.., 5 | 6]) => {}
            Ok([.., version]) => {
                return Err(Error::Unusable(format!(
                    "it is Fossilize format {version}, and we read 5 and 6"
                )));
            }
            Err(_) => {
                return Err(Error::Unusable(
                    "this Fossilize archive is cut off in its header".into(),
                ));
            }
        }
        let mut archive =
            Self { store, order: Vec::new(), entries: FxHashMap::default(), losses: Vec::new() };
        let mut offset = HEADER_SIZE as u64;
        // The latest entry, while the header after it has not confirmed its length.
        let mut unconfirmed = None;
        while offset < end || unconfirmed.is_some() {
            let header = read_header(&mut file, offset).filter(|_| offset < end);
            if header.is_some() || offset == end {
                archive.add_entry(unconfirmed.take());
            } else {
                offset = archive.recover(&mut file, unconfirmed.take(), offset, end)?;
                continue;
            }
            if let Some((_, entry)) = &header {
                offset = entry.offset + u64::from(entry.length);
            }
            unconfirmed = header;
        }
        Ok(archive)
    }

    fn add_entry(&mut self, entry: Option<(EntryName, Entry)>) {
        if let Some((name, entry)) = entry {
            self.entries.entry(name).or_insert_with(|| {
                self.order.push(name);
                entry
            });
        }
    }

    /// There is no header at `offset`, where `previous` says that it ends. Returns the offset of the
    /// next header, or `end`.
    fn recover(
        &mut self,
        file: &mut Reader,
        previous: Option<(EntryName, Entry)>,
        offset: u64,
        end: u64,
    ) -> std::io::Result<u64> {
        let search_start = previous.as_ref().map_or(offset, |(_, entry)| entry.offset);
        let next_header = find_header(file, search_start)?.unwrap_or(end);
        if next_header < end {
            self.add_loss(format!(
                "the archive is damaged between bytes {search_start} and {next_header}, and the \
                 entries there may be lost"
            ));
        } else if offset + ENTRY_HEADER_SIZE as u64 <= end {
            self.add_loss(format!("the archive is damaged from byte {offset} on"));
        }
        match previous {
            // A wrong length cannot hide the payload, which ends at the next header.
            Some((name, entry)) if offset > next_header && next_header < end => {
                let length = u32::try_from(next_header - entry.offset).unwrap_or(u32::MAX);
                self.add_entry(Some((name, Entry { length, ..entry })));
            }
            // A pipeline reports the other objects that it lacks.
            Some(((tag, _), entry)) if offset > end => {
                if PIPELINE_TAGS.contains(&tag) {
                    let offset = entry.offset;
                    self.add_loss(format!("the archive ends inside the pipeline at byte {offset}"));
                }
            }
            previous => self.add_entry(previous),
        }
        Ok(next_header)
    }

    fn add_loss(&mut self, loss: String) {
        match self.losses.len() {
            ..MAX_LOSSES => self.losses.push(loss),
            MAX_LOSSES => self.losses.push("the archive has further damage".into()),
            _ => {}
        }
    }

    pub fn pipelines(&self) -> impl Iterator<Item = (Tag, u64)> {
        self.order.iter().copied().filter(|(tag, _)| PIPELINE_TAGS.contains(tag))
    }

    pub fn keys(&self, requested: Tag) -> impl Iterator<Item = u64> {
        self.order.iter().filter(move |(tag, _)| *tag == requested).map(|&(_, key)| key)
    }

    /// Other tools use the same container for other things.
    pub fn holds_json(&self) -> bool {
        let is_json = |&(tag, key): &(Tag, u64)| {
            self.payload(tag, key).is_ok_and(|payload| payload.starts_with(b"{\""))
        };
        self.order.is_empty() || self.order.iter().take(16).any(is_json)
    }

    pub fn payload(&self, tag: Tag, key: u64) -> Result<Vec<u8>, &'static str> {
        let entry = self.entries.get(&(tag, key)).ok_or("is not in the archive")?;
        if entry.size.max(entry.length) > MAX_ENTRY_SIZE {
            return Err("is over the limit of 256 MiB");
        }
        let mut stored = vec![0; entry.length as usize];
        let read = |mut file: Box<dyn crate::Source>| {
            file.seek(SeekFrom::Start(entry.offset)).and_then(|_| file.read_exact(&mut stored))
        };
        self.store.open().and_then(read).map_err(|_| "can no longer be read")?;
        if entry.checksum != 0 && crc32fast::hash(&stored) != entry.checksum {
            return Err("is damaged");
        }
        if !entry.compressed {
            return Ok(stored);
        }
        let mut payload = Vec::new();
        let mut decoder = flate2::read::ZlibDecoder::new(stored.as_slice()).take(entry.size.into());
        decoder.read_to_end(&mut payload).map_err(|_| "is damaged")?;
        Ok(payload)
    }
}

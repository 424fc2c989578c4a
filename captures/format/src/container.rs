//! The file header and the framing of records.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::{Error, Result};

pub const VERSION: u32 = 1;
pub const MAX_RECORD_SIZE: usize = 1 << 30;

/// The one byte that is ever rewritten. A recorder that could not append sets it, which works
/// even on a full disk.
pub const LOST_RECORDS_OFFSET: u64 = 12;

const MAGIC: &[u8; 8] = b"\x89NSCAP\r\n";
const HEADER_SIZE: usize = 16;
const MARKER: &[u8; 4] = b"\xd1nsR";
const FRAME_SIZE: usize = 40;
/// A torn record has cost nothing if it is written again within this many.
const REPAIR_REACH: usize = 4096;
const STORED: u16 = 0;
const ZSTD: u16 = 1;

/// The first 16 bytes of the BLAKE3 hash of a record's payload.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 16]);

/// Bytes that are stored once, however many records refer to them.
#[derive(Clone, Debug, PartialEq)]
pub struct Blob {
    key: Key,
    bytes: Arc<[u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind(u16);

impl Kind {
    pub const BLOB: Self = Self(1);
    pub const RUN: Self = Self(2);
    pub const COMPILE: Self = Self(3);
    pub const OUTCOME: Self = Self(4);
    pub const TIMELINE: Self = Self(5);
    pub const REPORT: Self = Self(6);
    pub const LAUNCHES: Self = Self(7);
    pub const DISPATCH: Self = Self(8);
    pub const RESULTS: Self = Self(9);
    pub const DUPLICATE: Self = Self(10);
    pub const EXIT: Self = Self(11);
}

/// A record whose checksums hold.
#[derive(Clone)]
pub(crate) struct Record {
    pub kind: Kind,
    pub key: Key,
    codec: u16,
    size: usize,
    stored: Range<usize>,
}

pub(crate) struct Scan {
    pub records: Vec<Record>,
    /// Stretches that hold no whole record, other than a cut-off end.
    pub damaged: usize,
    pub lost_records: bool,
}

pub fn header() -> [u8; HEADER_SIZE] {
    let mut header = [0; HEADER_SIZE];
    header[..8].copy_from_slice(MAGIC);
    header[8..12].copy_from_slice(&VERSION.to_le_bytes());
    header
}

pub fn is_capture(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

impl Key {
    pub fn of(payload: &[u8]) -> Self {
        let mut key = [0; 16];
        key.copy_from_slice(&blake3::hash(payload).as_bytes()[..16]);
        Self(key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl std::str::FromStr for Key {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        Ok(Self(u128::from_str_radix(text, 16)?.to_be_bytes()))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Blob {
    pub fn new(bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self { key: Key::of(&bytes), bytes }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) fn append(
    out: &mut Vec<u8>,
    kind: Kind,
    key: Key,
    payload: &[u8],
    level: Option<i32>,
) -> Result<()> {
    if payload.len() > MAX_RECORD_SIZE {
        return Err(Error::TooLarge(payload.len()));
    }
    let level = level.filter(|_| payload.len() > 128);
    let packed = level.map(|level| zstd::bulk::compress(payload, level)).transpose()?;
    let (codec, stored) = match &packed {
        Some(packed) if packed.len() < payload.len() => (ZSTD, packed.as_slice()),
        _ => (STORED, payload),
    };
    let start = out.len();
    out.extend(MARKER);
    out.extend(kind.0.to_le_bytes());
    out.extend(codec.to_le_bytes());
    out.extend((stored.len() as u32).to_le_bytes());
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(key.0);
    out.extend(crc32fast::hash(stored).to_le_bytes());
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    out.extend(stored);
    Ok(())
}

pub(crate) fn scan(file: &[u8]) -> Result<Scan> {
    if file.len() < HEADER_SIZE || !is_capture(file) {
        return Err(Error::NotACapture);
    }
    let version = word(file, 8);
    if version > VERSION {
        return Err(Error::NewerVersion(version));
    }

    let lost_records = file[LOST_RECORDS_OFFSET as usize] != 0;
    let mut scan = Scan { records: Vec::new(), damaged: 0, lost_records };
    // Frames that overlap could make us checksum the file once for each of them.
    let mut budget = file.len().saturating_mul(8);
    let (mut at, mut in_damage) = (HEADER_SIZE, false);
    // Those that are damaged, each with the record that it begins as.
    let mut stretches = Vec::new();
    while at < file.len() {
        let frame = frame(file, at);
        let whole = frame.as_ref().filter(|(record, checksum)| {
            budget = budget.saturating_sub(record.stored.len().min(file.len()));
            budget > 0
                && file.get(record.stored.clone()).is_some_and(|s| crc32fast::hash(s) == *checksum)
        });
        if let Some((record, _)) = whole {
            (at, in_damage) = (record.stored.end, false);
            scan.records.push(record.clone());
            continue;
        }
        // What a torn record lacks may happen to be how the next one begins, and then it has passed
        // for whole.
        let mut overlaps =
            (at.saturating_sub(MARKER.len()).max(HEADER_SIZE)..at).filter(|_| !in_damage);
        if let Some(start) = overlaps.find(|&start| self::frame(file, start).is_some()) {
            (at, in_damage) = (start, true);
            continue;
        }
        // A process killed in mid-write leaves part of a record, and others may append after it.
        let next = memchr::memmem::find(&file[at + 1..], MARKER).map(|offset| at + 1 + offset);
        let cut_off = match &frame {
            Some((record, _)) => record.stored.end > file.len(),
            None => file.len() - at < FRAME_SIZE,
        };
        if !in_damage && (next.is_some() || !cut_off) {
            stretches.push(frame.map(|(record, _)| record));
        }
        (at, in_damage) = (next.unwrap_or(file.len()), true);
    }
    let is_repaired = |torn: &Record| {
        let next = scan.records.partition_point(|own| own.stored.start < torn.stored.start);
        let later = &scan.records[next..scan.records.len().min(next + REPAIR_REACH)];
        later.first().is_some_and(|own| own.stored.start < torn.stored.end + FRAME_SIZE)
            && later.iter().any(|own| own.key == torn.key)
    };
    scan.damaged = stretches.iter().filter(|own| !own.as_ref().is_some_and(is_repaired)).count();
    Ok(scan)
}

fn frame(file: &[u8], at: usize) -> Option<(Record, u32)> {
    let frame = file.get(at..at + FRAME_SIZE)?;
    if !frame.starts_with(MARKER) || crc32fast::hash(&frame[..36]) != word(frame, 36) {
        return None;
    }
    let start = at + FRAME_SIZE;
    let record = Record {
        kind: Kind(word(frame, 4) as u16),
        codec: (word(frame, 4) >> 16) as u16,
        stored: start..start + word(frame, 8) as usize,
        size: word(frame, 12) as usize,
        key: Key(frame[16..32].try_into().ok()?),
    };
    Some((record, word(frame, 32)))
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

impl Record {
    pub fn blob(&self, file: &[u8]) -> Result<Blob> {
        let stored = &file[self.stored.clone()];
        let bytes = match self.codec {
            _ if self.size > MAX_RECORD_SIZE => return Err(Error::TooLarge(self.size)),
            STORED => stored.into(),
            ZSTD => zstd::bulk::decompress(stored, self.size)?.into(),
            other => return Err(Error::Malformed(format!("unknown compression {other}"))),
        };
        Ok(Blob { key: self.key, bytes })
    }
}

//! Memory that outlives the application.
//!
//! Where the device is the CPU, a dispatch that crashes ends the process before its inputs can be
//! written. So they are staged in memory that the command owns, and it writes what is left there.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use nirscope_format::{Batch, Capture};
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};

use crate::file;
use crate::staging::{Head, Moment, Staging};

pub const REFUGE_VARIABLE: &str = "NIRSCOPE_REFUGE";

/// A multiple of any page's size. The first holds the counters below.
const GRAIN: u64 = 1 << 16;

/// Offsets of the counters that all the application's processes share.
const ALLOCATED_BYTES: usize = 0;
const SUBMISSION_COUNT: usize = 8;

/// No place is used twice, and only those in use take memory.
const SIZE: u64 = 1 << 50;

/// The command's end.
pub struct Refuge(File);

/// The application's end: a stretch that holds staging areas, one after another.
pub struct Shelter(MmapRaw);

impl Refuge {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("nirscope", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(SIZE.min(file::size_limit()))?;
        Ok(Self(file))
    }

    /// By which the application can open it, for as long as we are there.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// How often the application has called [`count_submission`].
    pub fn get_submission_count(&self) -> u64 {
        let mut bytes = [0; 8];
        let _ = self.0.read_exact_at(&mut bytes, SUBMISSION_COUNT as u64);
        u64::from_ne_bytes(bytes)
    }

    /// Appends the dispatches that the application staged and did not live to write.
    pub fn salvage(&self, path: &Path, size_limit: u64) -> nirscope_format::Result<()> {
        let mut unwritten = self.heads().filter(|(_, head)| head.staged_run().is_some()).peekable();
        if unwritten.peek().is_none() {
            return Ok(());
        }
        let capture = Capture::open(path)?;
        let is_stored = |key| capture.holds(key);
        let room = size_limit.saturating_sub(path.metadata()?.len());
        let mut batch = Batch::new(&is_stored);
        // Only a head that the application has overwritten claims more.
        for (start, head) in unwritten.filter(|(_, head)| head.size <= 3 * crate::MAX_KEPT) {
            let mut memory = vec![0; head.size as usize];
            self.0.read_exact_at(&mut memory, start)?;
            // If it has changed meanwhile, its process lives, and will see to it.
            let staging = Staging::read(&head, &memory).filter(|_| self.head(start) == Some(head));
            let Some((staging, serial)) = staging.zip(head.staged_run()) else { continue };
            let inputs = staging.inputs(&head, serial, &memory);
            if batch.bytes().len() as u64 + crate::room_for(&inputs.dispatch) > room {
                batch.dispatch(&crate::past_limit(&inputs.dispatch))?;
                break;
            }
            let key = batch.dispatch(&inputs.dispatch)?;
            if head.has_reached(Moment::After) {
                batch.results(&staging.results(key, &inputs, &memory))?;
            }
        }
        Ok(file::append(path, batch.bytes())?)
    }

    /// Of every staging area, with its place.
    fn heads(&self) -> impl Iterator<Item = (u64, Head)> {
        let mut next = GRAIN;
        std::iter::from_fn(move || {
            loop {
                let start = lseek(&self.0, next.try_into().ok()?, Whence::SeekData).ok()? as u64;
                let head = self.head(start)?;
                if head.size != 0 {
                    next = start.checked_add(head.size)?;
                    return Some((start, head));
                }
                next = (start + 1).next_multiple_of(GRAIN);
            }
        })
    }

    fn head(&self, start: u64) -> Option<Head> {
        let mut head = Head::zeroed();
        self.0.read_exact_at(bytemuck::bytes_of_mut(&mut head), start).ok().map(|()| head)
    }
}

/// Tells the command that the application has given the device more work, and so is not stuck.
pub fn count_submission() {
    if let Some(counter) = get_counter(SUBMISSION_COUNT) {
        counter.fetch_add(1, Ordering::Relaxed);
    }
}

fn get_counter(offset: usize) -> Option<&'static AtomicU64> {
    static COUNTERS: LazyLock<Option<MmapRaw>> =
        LazyLock::new(|| MmapOptions::new().len(GRAIN as usize).map_raw(&open_refuge()?).ok());
    // SAFETY: the mapping is inside the file and is never dropped, and `offset` is that of an
    // aligned counter, which is only accessed atomically.
    Some(unsafe { AtomicU64::from_ptr(COUNTERS.as_ref()?.as_mut_ptr().add(offset).cast()) })
}

fn open_refuge() -> Option<File> {
    let path = std::env::var_os(REFUGE_VARIABLE)?;
    // A process that has outlived the command could find anything at that path.
    if !std::fs::read_link(&path).ok()?.to_str()?.starts_with("/memfd:nirscope") {
        return None;
    }
    let file = OpenOptions::new().read(true).write(true).open(path).ok()?;
    (file.metadata().ok()?.len() > GRAIN).then_some(file)
}

impl Shelter {
    pub fn is_offered() -> bool {
        std::env::var_os(REFUGE_VARIABLE).is_some() && crate::keeps_data()
    }

    /// Of at least that size.
    pub fn new(size: u64) -> Option<Self> {
        let file = open_refuge()?;
        let (size, length) = (size.next_multiple_of(GRAIN), file.metadata().ok()?.len());
        let start = GRAIN + get_counter(ALLOCATED_BYTES)?.fetch_add(size, Ordering::Relaxed);
        if start + size > length {
            return None;
        }
        // Otherwise a lack of memory would show later, as a signal.
        fallocate(&file, FallocateFlags::empty(), start as i64, size as i64).ok()?;
        MmapOptions::new().offset(start).len(size as usize).map_raw(&file).ok().map(Self)
    }

    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len())
    }
}

impl Drop for Shelter {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the memory any more.
        let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::Remove) };
    }
}

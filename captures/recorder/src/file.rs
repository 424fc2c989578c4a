//! Writing to the capture, and owning up when that fails.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once, OnceLock};

use memmap2::{MmapOptions, MmapRaw};
use nirscope_format::LOST_RECORDS_OFFSET;

pub static PATH: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os(crate::CAPTURE_VARIABLE).map(Into::into));

/// Still reaches the file once the application has run out of descriptors, or given up its rights.
static HEADER: OnceLock<Option<MmapRaw>> = OnceLock::new();

pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).open(path)?;
    let size = file.metadata()?.len();
    HEADER.get_or_init(|| {
        let mapped = MmapOptions::new().len(nirscope_format::header().len()).map_raw(&file);
        mapped.ok().filter(|_| size > LOST_RECORDS_OFFSET)
    });
    // The kernel ends a process that writes past its limit.
    if size + bytes.len() as u64 > size_limit() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // One appending write is never interleaved with another thread's or process's.
    file.write_all(bytes)
}

/// Marks this process's capture as incomplete.
pub fn lose(reason: &str) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| PATH.iter().for_each(|path| mark_incomplete(path, reason)));
}

pub fn mark_incomplete(path: &Path, reason: &str) {
    let _ = writeln!(io::stderr(), "nirscope: something was not recorded: {reason}");
    match (OpenOptions::new().write(true).open(path), HEADER.get().and_then(Option::as_ref)) {
        // Where it can be done, this is the safer: a full disk can make a store into a mapping
        // fault.
        (Ok(file), _) => _ = file.write_at(&[1], LOST_RECORDS_OFFSET),
        // SAFETY: the byte is inside the mapping and the file, and captures only grow.
        (Err(_), Some(header)) => unsafe {
            header.as_mut_ptr().add(LOST_RECORDS_OFFSET as usize).write_volatile(1)
        },
        (Err(_), None) => {}
    }
}

pub fn size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: it only fills the struct.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

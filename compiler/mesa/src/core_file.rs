//! A process that has dumped core: its memory, its files and the thread that stopped it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use nirscope_evidence::{Cause, Stop};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use crate::x86_64::Registers;
use crate::{Error, Memory, Module, Result, Thread, signal_cause};

pub struct Core {
    file: Mmap,
    /// By address.
    dumped: Vec<Mapping<()>>,
    /// Code and constants are left out of a core file, and read from the libraries.
    mapped: Vec<Mapping<Mmap>>,
    pub modules: Vec<Module>,
    /// Of the thread that stopped the process.
    pub registers: Registers,
    pub cause: Cause,
    /// Libraries that are not on this machine as they were in the process.
    pub missing: Vec<PathBuf>,
}

struct Mapping<F> {
    start: u64,
    size: u64,
    offset: u64,
    file: F,
}

impl Core {
    /// `None` for any other kind of file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let Some(file) = map(path) else { return Ok(None) };
        let header = elf::FileHeader64::<LE>::parse(&*file).ok();
        let Some(header) = header.filter(|header| header.e_type(LE) == elf::ET_CORE) else {
            return Ok(None);
        };
        if header.e_machine(LE) != elf::EM_X86_64 {
            return Err(Error::Core("is not of an x86-64 process"));
        }
        let (mut dumped, mut notes) = (Vec::new(), Vec::new());
        for segment in header.program_headers(LE, &*file)? {
            let (offset, size) = segment.file_range(LE);
            if offset.saturating_add(size) > file.len() as u64 {
                return Err(Error::Core("is cut short"));
            }
            if segment.p_type(LE) == elf::PT_LOAD && size > 0 {
                dumped.push(Mapping { start: segment.p_vaddr(LE), size, offset, file: () });
            }
            for note in segment.notes(LE, &*file)?.into_iter().flatten() {
                notes.push(note.map(|note| (note.n_type(LE), note.desc()))?);
            }
        }
        dumped.sort_by_key(|mapping| mapping.start);

        // The thread that stopped the process comes first.
        let note =
            |kind| notes.iter().find(|(each, _)| *each == kind).map_or(&[][..], |note| note.1);
        let status = note(elf::NT_PRSTATUS);
        let registers =
            Registers::from_status(&words(status)).ok_or(Error::Core("has no thread"))?;
        let cause = signal_cause(status[12].into(), words(note(elf::NT_SIGINFO)).get(2).copied());
        let files = files(note(elf::NT_FILE));
        let mut core = Self {
            file,
            dumped,
            mapped: Vec::new(),
            modules: Vec::new(),
            registers,
            cause,
            missing: Vec::new(),
        };
        for mapping in files {
            core.add(mapping);
        }
        Ok(Some(core))
    }

    fn add(&mut self, Mapping { start, size, offset, file: path }: Mapping<PathBuf>) {
        let (range, file) = (start..start.saturating_add(size), map(&path));
        if offset == 0 {
            if !self.bytes(start, elf::ELFMAG.len()).is_ok_and(|magic| magic == elf::ELFMAG) {
                return;
            }
            let module = Module { path: path.clone(), range: range.clone(), is_driver: false };
            if !module.is_as_loaded(self) {
                return self.missing.push(path);
            }
            self.modules.push(Module { is_driver: Module::holds_mesa(&path), ..module });
        }
        if let Some((module, file)) =
            self.modules.last_mut().filter(|module| module.path == path).zip(file)
        {
            module.range.end = range.end;
            self.mapped.push(Mapping { start, size, offset, file });
        }
    }

    pub fn examine(&self) -> Stop {
        Thread::unwind(self, &self.modules, self.registers).examine(self.cause.clone(), None)
    }

    pub fn abort_message(&self) -> Option<String> {
        crate::abort_message(self, &self.modules)
    }
}

impl Memory for Core {
    fn word(&self, address: u64) -> Option<u64> {
        let before = self.dumped.partition_point(|mapping| mapping.start <= address).checked_sub(1);
        let dumped = before.and_then(|before| self.dumped[before].word(&self.file, address));
        dumped
            .or_else(|| self.mapped.iter().find_map(|mapping| mapping.word(&mapping.file, address)))
    }
}

impl<F> Mapping<F> {
    fn word(&self, file: &[u8], address: u64) -> Option<u64> {
        let within = address.checked_sub(self.start).filter(|&within| within < self.size)?;
        Some(u64::from_le_bytes(
            *file.get(self.offset.checked_add(within)? as usize..)?.first_chunk()?,
        ))
    }
}

fn map(path: &Path) -> Option<Mmap> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    // SAFETY: nobody rewrites a core file or an installed library in place.
    unsafe { Mmap::map(&file) }.ok()
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

/// The note has a count, a page size, three words for each mapping, and then their paths.
fn files(note: &[u8]) -> Vec<Mapping<PathBuf>> {
    let words = words(note);
    let Some((&[count, page], entries)) = words.split_first_chunk() else { return Vec::new() };
    let entries = entries.as_chunks().0.get(..count as usize).unwrap_or_default();
    let paths = note[16 + 24 * entries.len()..].split(|&byte| byte == 0);
    let mapping = |(&[start, end, pages], path): (&[u64; 3], &[u8])| Mapping {
        start,
        size: end.saturating_sub(start),
        offset: pages.saturating_mul(page),
        file: OsStr::from_bytes(path).into(),
    };
    entries.iter().zip(paths).map(mapping).collect()
}

//! An ELF file: its symbols and debug info.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use gimli::{EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionIndex};
use rustc_hash::FxHashMap;

use crate::dwarf::Debug;
use crate::{Result, debug_file};

pub(crate) type Slice = EndianSlice<'static, LittleEndian>;
pub(crate) type Dwarf = gimli::Dwarf<Slice>;

pub struct Image {
    pub elf: ElfFile64<'static, object::LittleEndian>,
    by_name: OnceLock<FxHashMap<&'static [u8], Symbol>>,
    pub(crate) path: PathBuf,
    separate: OnceLock<Option<&'static Image>>,
    debug: OnceLock<Option<&'static Debug>>,
    /// Sections that were compressed.
    unpacked: Mutex<FxHashMap<SectionIndex, &'static [u8]>>,
    lines: Mutex<Option<addr2line::Context<Slice>>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub name: &'static [u8],
    pub address: u64,
    pub size: u64,
}

impl Image {
    /// Each version of a file is mapped once and for good, so that all that is read from it can
    /// borrow from it.
    pub fn open(path: &Path) -> Result<&'static Self> {
        type Version = (u64, u64, i64, i64);
        static OPEN: Mutex<Vec<(Version, &'static Image)>> = Mutex::new(Vec::new());

        // A core file may name anything, and opening a pipe or a device could block.
        let status = path.metadata()?;
        if !status.is_file() {
            return Err(std::io::Error::from(std::io::ErrorKind::InvalidInput).into());
        }
        let version = (status.dev(), status.ino(), status.mtime(), status.mtime_nsec());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, image)) = open.iter().find(|(each, _)| *each == version) {
            return Ok(image);
        }
        // SAFETY: linkers and installers replace a library; they do not rewrite it in place.
        let bytes: &'static [u8] =
            Box::leak(Box::new(unsafe { memmap2::Mmap::map(&File::open(path)?)? }));
        let image = Box::leak(Box::new(Self {
            elf: ElfFile64::parse(bytes)?,
            by_name: OnceLock::new(),
            path: path.into(),
            separate: OnceLock::new(),
            debug: OnceLock::new(),
            unpacked: Mutex::default(),
            lines: Mutex::new(None),
        }));
        open.push((version, image));
        Ok(image)
    }

    /// Functions and data that it defines. A stripped file has only those that it exports.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.symbols_where(|_, _| true)
    }

    /// Chooses by address and size, which are much quicker to read than names.
    fn symbols_where(&self, is_wanted: impl Fn(u64, u64) -> bool) -> impl Iterator<Item = Symbol> {
        let full =
            [&self.described().elf, &self.elf].into_iter().find(|elf| elf.symbol_table().is_some());
        let table = full.map_or_else(|| self.elf.dynamic_symbols(), Object::symbols);
        table
            .filter(move |symbol| {
                is_wanted(symbol.address(), symbol.size())
                    && symbol.is_definition()
                    && symbol.size() != 0
            })
            .filter_map(|symbol| {
                Some(Symbol {
                    name: symbol.name_bytes().ok()?,
                    address: symbol.address(),
                    size: symbol.size(),
                })
            })
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        let by_name = self
            .by_name
            .get_or_init(|| self.symbols().map(|symbol| (symbol.name, symbol)).collect());
        by_name.get(name.as_bytes()).copied()
    }

    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        self.symbols_where(|start, size| address.wrapping_sub(start) < size).next()
    }

    pub(crate) fn code(&self, function: Symbol) -> Option<&'static [u8]> {
        self.elf
            .segments()
            .find_map(|segment| segment.data_range(function.address, function.size).ok()?)
    }

    /// `None` without debug info.
    pub(crate) fn with_lines<T>(
        &self,
        look_up: impl FnOnce(&addr2line::Context<Slice>) -> Option<T>,
    ) -> Option<T> {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.is_none() {
            *lines = self.load_dwarf().and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).ok());
        }
        look_up(lines.as_ref()?)
    }

    /// Whether the code at an address is of a line, or was inlined there.
    pub(crate) fn is_of_line(&self, address: u64, file: &str, line: u32) -> bool {
        let found = self.with_lines(|lines| {
            let mut frames = lines.find_frames(address).skip_all_loads().ok()?;
            let mut locations =
                std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| frame.location);
            locations
                .find(|location| (location.file, location.line) == (Some(file), Some(line)))
                .map(drop)
        });
        found.is_some()
    }

    /// The address, before loading, of the file's first byte.
    pub fn base(&self) -> u64 {
        self.elf
            .segments()
            .next()
            .map_or(0, |first| first.address().wrapping_sub(first.file_range().0))
    }

    /// A section's address and contents.
    pub fn section(&self, name: &str) -> Option<(u64, &'static [u8])> {
        let section = self.elf.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        if stored.format == CompressionFormat::None {
            return Some((section.address(), stored.data));
        }
        let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = match unpacked.entry(section.index()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(slot) => *slot.insert(debug_file::unpack(self, name, stored)?),
        };
        Some((section.address(), bytes))
    }

    pub fn has_debug_info(&self) -> bool {
        self.described().elf.section_by_name(".debug_info").is_some()
    }

    pub fn exports(&self, name: &str) -> bool {
        self.elf.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
    }

    pub(crate) fn debug(&self) -> Option<&'static Debug> {
        *self.debug.get_or_init(|| {
            Some(Box::leak(Box::new(Debug::new(
                self.load_dwarf()?,
                self.described().shared().and_then(Self::debug),
            ))))
        })
    }

    /// The file that has its symbols and debug info, which may be itself.
    fn described(&self) -> &Self {
        self.separate.get_or_init(|| debug_file::separate(self)).unwrap_or(self)
    }

    fn shared(&self) -> Option<&'static Self> {
        debug_file::shared(self)
    }

    fn load_dwarf(&self) -> Option<Dwarf> {
        let section = |id: gimli::SectionId| {
            let bytes = self.described().section(id.name()).map_or(&[][..], |(_, bytes)| bytes);
            Ok::<_, ()>(Slice::new(bytes, LittleEndian))
        };
        let mut dwarf = Dwarf::load(section).ok().filter(|_| self.has_debug_info())?;
        if let Some(shared) = self.described().shared().and_then(Self::load_dwarf) {
            dwarf.set_sup(shared);
        }
        Some(dwarf)
    }
}

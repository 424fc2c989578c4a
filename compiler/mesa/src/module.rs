//! A file that is mapped into a process.

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::elf::{self, ProgramHeader64};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSegment};

use crate::{Image, Memory, Nir, PAGE_SIZE};

const DRIVER_NAMES: &[&str] = &["libvulkan_", "libgallium", "RusticlOpenCL", "_dri.so"];

/// A library's build id lies within this much of its start.
const IDENTIFYING_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Module {
    pub path: PathBuf,
    /// From its first byte to the end of its last mapping.
    pub range: Range<u64>,
    pub is_driver: bool,
}

impl Module {
    /// For a debugger, which knows where each file's `.text` is.
    pub fn with_text_at(path: &Path, text: u64) -> Option<Self> {
        let image = Image::open(path).ok()?;
        let bias = text.wrapping_sub(image.elf.section_by_name(".text")?.address());
        let end = image
            .elf
            .segments()
            .map(|segment| segment.address().wrapping_add(segment.size()))
            .max()?;
        let range = bias.wrapping_add(image.base())..bias.wrapping_add(end);
        Some(Self { path: path.into(), range, is_driver: Self::holds_mesa(path) })
    }

    /// A driver, or a program that Mesa's compiler is linked into, as its own tests are.
    pub fn holds_mesa(path: &Path) -> bool {
        Self::is_named_as_mesas(path) || Image::open(path).is_ok_and(Nir::is_debuggable)
    }

    pub(crate) fn is_named_as_mesas(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        DRIVER_NAMES.iter().any(|driver| name.contains(driver))
    }

    /// What the loader added to the image's addresses.
    pub fn bias(&self, image: &Image) -> u64 {
        self.range.start.wrapping_sub(image.base())
    }

    /// A page of its code or constants, from the file.
    pub fn constant_page(&self, address: u64) -> Option<&'static [u8]> {
        let image = Image::open(&self.path).ok()?;
        let address = address.wrapping_sub(self.bias(image));
        let holds = |header: &&ProgramHeader64<LE>| {
            header.p_type(LE) == elf::PT_LOAD
                && !header.p_flags(LE).contains(elf::PF_W)
                && address.wrapping_sub(header.p_vaddr(LE)) < header.p_filesz(LE)
        };
        let header = image.elf.elf_program_headers().iter().find(holds)?;
        image
            .elf
            .data()
            .get(header.p_offset(LE).checked_add(address - header.p_vaddr(LE))? as usize..)?
            .get(..PAGE_SIZE)
    }

    /// False if the file is another build than the process loaded, whose debug info would give
    /// wrong IR.
    pub fn is_as_loaded(&self, memory: &impl Memory) -> bool {
        let is_same = |loaded: Vec<u8>| {
            Image::open(&self.path).is_ok_and(|image| image.elf.data().starts_with(&loaded))
        };
        memory.bytes(self.range.start, IDENTIFYING_BYTES).map_or(true, is_same)
    }
}

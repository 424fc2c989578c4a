//! Reads NIR, stacks and the SPIR-V translator's state out of a process that runs Mesa.
//!
//! Nothing here knows a struct offset or an enum value: layouts come from the driver's DWARF and
//! opcode tables from its memory. Nothing here writes to or calls into the process, and what it
//! reads may be corrupt.

mod core_file;
mod debug_file;
mod dwarf;
mod field;
mod footprint;
mod image;
mod layout;
mod memory;
mod module;
mod process;
mod read;
mod stop;
mod tables;
mod vtn;
pub mod x86_64;

pub use core_file::Core;
pub use debug_file::fetch_debug_info;
pub use dwarf::inlined_passes;
pub use field::Field;
pub use footprint::{Footprint, WatchedBits, WatchedWord, Watching};
pub use image::{Image, Symbol};
pub use layout::TypeInfo;
pub use memory::{Fault, Memory, PAGE_SIZE, Paged};
pub use module::Module;
pub use process::Process;
pub use read::{Known, Located, Object, Reader};
pub use stop::{
    Thread, Trap, abort_message, examine, is_optional_pass, is_pass_name, signal_cause,
    split_moment,
};
pub use vtn::{Told, Vtn};

use nirscope_evidence::Level;
use nirscope_nir::{Tables, Version};

/// All that it takes to read one loaded driver's NIR.
pub struct Nir {
    layout: layout::Layout,
    /// `glsl_type_builtin_names`, where the driver has it.
    builtin_names: u64,
    pub tables: Tables,
    has_mesa_25_checks: bool,
    has_mesa_26_checks: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not a usable ELF file: {0}")]
    Elf(#[from] object::Error),
    #[error("its debug info is damaged: {0}")]
    Dwarf(#[from] gimli::Error),
    #[error("the core file {0}")]
    Core(&'static str),
    #[error("it has no debug info for NIR")]
    NoDebugInfo,
    #[error("it has no symbol {0}")]
    NoSymbol(&'static str),
    #[error("its debug info has no {0}")]
    NoLayout(String),
    #[error("its NIR has a kind of control flow that nirscope does not know, {0}")]
    UnknownControlFlow(&'static str),
    #[error(transparent)]
    Memory(#[from] Fault),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Nir {
    /// `bias` is what the loader added to the image's addresses.
    pub fn load(image: &Image, bias: u64, memory: &impl Memory) -> Result<Self> {
        let units = ["nir_validate_shader", "nir_print_shader", "glsl_get_length"];
        let mut types = dwarf::Types::new(image, &units[..2])?;
        // While it was C++, NIR's own code knew it only by name.
        if types.size("glsl_type").is_err() {
            types = dwarf::Types::new(image, &units)?;
        }
        let builtin_names = image.symbol("glsl_type_builtin_names");
        Ok(Self {
            builtin_names: builtin_names.map_or(0, |names| bias + names.address),
            ..Self::new(&types, tables::read(&types, image, bias, memory)?)?
        })
    }

    pub fn new(types: &dyn TypeInfo, tables: Tables) -> Result<Self> {
        Ok(Self {
            layout: layout::Layout::new(types)?,
            builtin_names: 0,
            has_mesa_25_checks: tables.has_checks_of(Version::MESA_25_0),
            has_mesa_26_checks: tables.has_checks_of(Version::MESA_26_3),
            tables,
        })
    }

    pub fn is_debuggable(image: &Image) -> bool {
        image.has_debug_info() && image.symbol("nir_op_infos").is_some()
    }

    /// The level of a driver whose NIR we can read.
    pub fn level(image: &Image) -> Level {
        if image.symbol("nir_validate_shader").is_some() { Level::Asserts } else { Level::Symbols }
    }
}

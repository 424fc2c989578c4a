//! The validator, assembler and disassembler of Khronos's SPIRV-Tools, linked statically because
//! distributions ship versions too old for current modules.

mod assemble;
mod ffi;
mod listing;
mod timeout;
mod validate;

pub use assemble::{assemble, disassemble, instruction_lines};
pub use listing::{Listed, Listing};
pub use timeout::set_validation_timeout;
pub use validate::{Environment, Relaxations, Verdict, validate};

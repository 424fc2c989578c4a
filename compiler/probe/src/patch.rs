//! Sends a library's calls through our stubs.
//!
//! We rewrite the calls, not the functions that they lead to, so a debugger's breakpoints on those
//! functions still work.

use std::io;
use std::ops::Range;

use nirscope_mesa::{Image, Symbol};
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::hooks::Hook;
use crate::x86_64::{self, Stub};

const PAGE: u64 = 4096;

pub struct Library {
    pub image: &'static Image,
    pub bias: u64,
}

/// A function in the library, by its address there, or one that it imports.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    Own(u64),
    Import { name: &'static [u8], address: u64 },
}

impl Library {
    /// The loaded addresses of its code.
    pub fn text(&self) -> Range<u64> {
        let (address, code) = self.image.section(".text").unwrap_or_default();
        self.bias + address..self.bias + address + code.len() as u64
    }

    pub fn install(&self, hooks: Vec<(Target, Hook)>) -> io::Result<()> {
        let first = self.map_near(hooks.len() * size_of::<Stub>())?;
        let mut stubs = FxHashMap::default();
        let mut end = first;
        for (target, hook) in hooks {
            let address = match target {
                Target::Own(address) => self.bias + address,
                Target::Import { address, .. } => address,
            };
            // SAFETY: within the fresh, writable mapping.
            unsafe { (end as *mut Stub).write(Stub::new(Box::leak(Box::new(hook)), address)) };
            stubs.insert(target, end);
            end += size_of::<Stub>() as u64;
        }
        protect(first..end, libc::PROT_READ | libc::PROT_EXEC)?;
        if stubs.keys().any(|target| matches!(target, Target::Own(_))) {
            self.patch_branches(&stubs)?;
        }
        self.patch_tables(&stubs)
    }

    fn patch_branches(&self, stubs: &FxHashMap<Target, u64>) -> io::Result<()> {
        let (start, code) = self.image.section(".text").unwrap_or_default();
        let mut functions: Vec<Symbol> = self.image.symbols().collect();
        functions.sort_unstable_by_key(|symbol| symbol.address);

        // Decoding all the code would take ten times as long as decoding only the likely callers.
        let hooked = |branch: &x86_64::Branch| stubs.contains_key(&Target::Own(branch.target));
        let mut callers: Vec<usize> = x86_64::possible_branches(code, start)
            .filter(hooked)
            .filter_map(|branch| {
                functions.partition_point(|symbol| symbol.address < branch.end).checked_sub(1)
            })
            .collect();
        callers.dedup();

        protect(self.text(), libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)?;
        for caller in callers.into_iter().map(|position| functions[position]) {
            let offset = caller.address.wrapping_sub(start) as usize;
            let body =
                code.get(offset..offset.saturating_add(caller.size as usize)).unwrap_or_default();
            // A jump to a function's own start is a loop.
            for branch in x86_64::branches(body, caller.address)
                .filter(|branch| branch.target != caller.address)
            {
                if let Some(&stub) = stubs.get(&Target::Own(branch.target)) {
                    // SAFETY: decoded from the function's start; the driver is not yet in use.
                    unsafe { x86_64::retarget(self.bias + branch.end, stub) };
                }
            }
        }
        protect(self.text(), libc::PROT_READ | libc::PROT_EXEC)
    }

    /// Imports go through the global offset table, and so do calls from Rust to C.
    fn patch_tables(&self, stubs: &FxHashMap<Target, u64>) -> io::Result<()> {
        let elf = &self.image.elf;
        let tables = [".got", ".got.plt"].map(|name| self.image.section(name).unwrap_or_default());
        let in_table = |slot: u64| {
            tables.iter().any(|(start, bytes)| slot.wrapping_sub(*start) < bytes.len() as u64)
        };
        for (slot, relocation) in
            elf.dynamic_relocations().into_iter().flatten().filter(|(slot, _)| in_table(*slot))
        {
            let stub = match (relocation.flags(), relocation.target()) {
                (RelocationFlags::Elf { r_type: R_X86_64_RELATIVE }, _) => {
                    stubs.get(&Target::Own(relocation.addend() as u64))
                }
                (
                    RelocationFlags::Elf { r_type: R_X86_64_JUMP_SLOT | R_X86_64_GLOB_DAT },
                    RelocationTarget::Symbol(index),
                ) => {
                    let symbol = elf
                        .dynamic_symbol_table()
                        .and_then(|table| table.symbol_by_index(index).ok());
                    let imported = symbol.and_then(|symbol| symbol.name_bytes().ok());
                    let wanted = |target: &Target| matches!(target, Target::Import { name, .. } if Some(*name) == imported);
                    stubs.iter().find(|(target, _)| wanted(target)).map(|(_, stub)| stub)
                }
                _ => None,
            };
            if let Some(&stub) = stub {
                let slot = self.bias + slot;
                // It stays writable: lazily bound entries may share the page.
                protect(slot..slot + 8, libc::PROT_READ | libc::PROT_WRITE)?;
                // SAFETY: an aligned entry of a table of function pointers.
                unsafe { (slot as *mut u64).write(stub) };
            }
        }
        Ok(())
    }

    /// Writable memory that the library's branches can reach.
    fn map_near(&self, size: usize) -> io::Result<u64> {
        let text = self.text();
        let hints = (1..64).map(|step| text.start.saturating_sub(step << 24) & !(PAGE - 1));
        for hint in [0].into_iter().chain(hints) {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: without MAP_FIXED, this replaces nothing.
            let mapped = unsafe { libc::mmap(hint as *mut _, size, access, flags, -1, 0) };
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            if x86_64::within_reach(&text, &(mapped as u64..mapped as u64 + size as u64)) {
                return Ok(mapped as u64);
            }
            // SAFETY: our own mapping, unused.
            unsafe { libc::munmap(mapped, size) };
        }
        Err(io::Error::other("no free address near the driver"))
    }
}

fn protect(range: Range<u64>, access: i32) -> io::Result<()> {
    let start = range.start & !(PAGE - 1);
    // SAFETY: callers keep every access that the range needs.
    let result = unsafe { libc::mprotect(start as *mut _, (range.end - start) as usize, access) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

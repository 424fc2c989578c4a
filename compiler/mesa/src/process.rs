//! Another process, stopped: its memory and the files mapped into it.

use std::io::IoSliceMut;
use std::ops::Range;
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::{Memory, Module, PAGE_SIZE, Paged};

pub struct Process {
    pid: Pid,
}

impl Process {
    pub fn new(pid: i32) -> Self {
        Self { pid: Pid::from_raw(pid) }
    }

    /// Good for one stop only.
    pub fn memory(&self) -> impl Memory {
        Paged::new(|start, page: &mut [u8]| {
            let remote = RemoteIoVec { base: start as usize, len: PAGE_SIZE };
            process_vm_readv(self.pid, &mut [IoSliceMut::new(page)], &[remote]) == Ok(PAGE_SIZE)
        })
    }

    pub fn modules(&self) -> std::io::Result<Vec<Module>> {
        let maps = std::fs::read(format!("/proc/{}/maps", self.pid))?;
        let mut modules: Vec<Module> = Vec::new();
        for (range, offset, path) in String::from_utf8_lossy(&maps).lines().filter_map(mapping) {
            match modules.last_mut() {
                Some(last) if offset != 0 && last.path == path => last.range.end = range.end,
                _ if offset == 0 => modules.push(Module { path, range, is_driver: false }),
                _ => {}
            }
        }
        Ok(modules)
    }
}

fn mapping(line: &str) -> Option<(Range<u64>, u64, PathBuf)> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    Some((hex(start)?..hex(end)?, hex(fields.nth(1)?)?, line[line.find('/')?..].into()))
}

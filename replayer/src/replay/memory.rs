//! How much memory a worker has, and may have.

use std::fs::read_to_string;

/// Leaves the machine a quarter of what it has free, so that the kernel does not choose a process
/// to kill.
pub fn share(workers: usize) -> u64 {
    let free =
        read_to_string("/proc/meminfo").ok().and_then(|text| kilobytes(&text, "MemAvailable:"));
    let allowed =
        read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    free.into_iter()
        .chain(allowed)
        .min()
        .map_or(u64::MAX, |bytes| (bytes / 4 * 3 / workers as u64).max(1 << 30))
}

pub fn taken(pid: i32) -> Option<u64> {
    let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(kilobytes(&status, "RssAnon:")? + kilobytes(&status, "VmSwap:").unwrap_or(0))
}

/// In bytes.
fn kilobytes(text: &str, label: &str) -> Option<u64> {
    let number =
        text.lines().find_map(|line| line.strip_prefix(label))?.trim().strip_suffix(" kB")?;
    Some(number.parse::<u64>().ok()? << 10)
}

//! The libraries and the Python package that the command carries, unpacked where other processes
//! can load them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use nirscope_embed::include_cdylib;
use nirscope_replayer::Tools;

macro_rules! python {
    ($($file:literal),*) => {
        [$(($file, include_bytes!(concat!("../gdb-plugin/python/", $file)) as &[u8])),*]
    };
}

pub fn tools() -> Result<Tools> {
    let layer = serde_json::json!({
        "name": Tools::VULKAN_LAYER_NAME,
        "type": "GLOBAL",
        "library_path": format!("./{}", Tools::VULKAN_LAYER),
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "Records compiles for nirscope",
    });
    let manifest =
        serde_json::json!({ "file_format_version": "1.1.2", "layer": layer }).to_string();
    let (probe, probe_hash) = include_cdylib!(nirscope_probe);
    let (vulkan, vulkan_hash) = include_cdylib!(nirscope_vulkan_layer);
    let (opencl, opencl_hash) = include_cdylib!(nirscope_opencl_layer);
    let (opengl, opengl_hash) = include_cdylib!(nirscope_opengl_layer);
    let files = [
        ("layer.json", manifest.as_bytes()),
        (Tools::PROBE, probe),
        (Tools::VULKAN_LAYER, vulkan),
        (Tools::OPENCL_LAYER, opencl),
        (Tools::OPENGL_LAYERS[0], opengl),
        (Tools::OPENGL_LAYERS[1], opengl),
    ];
    let identity = (&manifest, probe_hash, vulkan_hash, opencl_hash, opengl_hash);
    Ok(Tools {
        worker: (std::env::current_exe()?, vec!["worker".into()]),
        folder: unpack(identity, &files)?,
    })
}

/// The directory that holds the package and the debuggers' scripts, by a name that outlives upgrades.
pub fn python() -> Result<PathBuf> {
    let sources = python![
        "nirscope_gdb.py",
        "nirscope_lldb.py",
        "nirscope/__init__.py",
        "nirscope/_native.pyi",
        "nirscope/_record.py",
        "nirscope/gdb_shell.py",
        "nirscope/lldb_shell.py",
        "nirscope/py.typed"
    ];
    let (module, module_hash) = include_cdylib!(nirscope_python);
    let files = [&sources[..], &[("nirscope/_native.abi3.so", module)]].concat();
    let directory = unpack((module_hash, sources), &files)?;
    let stable = nirscope_hw::get_cache_directory()?.join("python");
    link(&directory.join("nirscope/command"), &std::env::current_exe()?)?;
    link(&stable, &directory)?;
    Ok(stable)
}

/// The directory is named for its content, so nothing is rewritten under a process that has it loaded.
fn unpack(identity: impl Hash, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let parent = nirscope_hw::get_cache_directory()?.join("libraries");
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    let directory = parent.join(format!("{:016x}", hasher.finish()));
    let write = |(name, bytes): &(&str, &[u8])| {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&directory))?;
        replace(&path, |staged| fs::write(staged, bytes))
    };
    // A full disk or a power failure can leave a file short, or filled with zeros.
    let mut outdated =
        files.iter().filter(|(name, bytes)| !has_content(&directory.join(name), bytes));
    outdated.try_for_each(write).with_context(|| {
        format!("cannot unpack the embedded libraries into {}", parent.display())
    })?;
    Ok(directory)
}

fn has_content(path: &Path, expected: &[u8]) -> bool {
    let Ok(mut file) = fs::File::open(path) else { return false };
    let mut buffer = [0; 1 << 16];
    file.metadata().is_ok_and(|metadata| metadata.len() == expected.len() as u64)
        && expected.chunks(buffer.len()).all(|chunk| {
            let actual = &mut buffer[..chunk.len()];
            file.read_exact(actual).is_ok() && actual == chunk
        })
}

fn link(path: &Path, target: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    replace(path, |staged| std::os::unix::fs::symlink(target, staged))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// In one step, since another nirscope may be doing the same.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let staging = tempfile::tempdir_in(path.parent().unwrap_or(path))?;
    make(&staging.path().join("new"))?;
    fs::rename(staging.path().join("new"), path)
}

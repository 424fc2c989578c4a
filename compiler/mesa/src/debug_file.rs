//! Finds debug info that is not in the library itself. A file is used only if it is of the very
//! same build.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use object::{CompressedData, Object};

use crate::{Image, Module};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Other libraries' would cost much to read, and tell little.
pub(crate) fn separate(image: &Image) -> Option<&'static Image> {
    if image.elf.section_by_name(".debug_info").is_some() || !Module::is_named_as_mesas(&image.path)
    {
        return None;
    }
    let (id, link) = (image.elf.build_id().ok()?, image.elf.gnu_debuglink().ok()?);
    let folder = image.path.canonicalize().ok()?.with_file_name("");
    let folders = [
        folder.clone(),
        folder.join(".debug"),
        Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").ok()?),
    ];
    let linked = link
        .into_iter()
        .flat_map(|(name, _)| folders.clone().map(|folder| folder.join(OsStr::from_bytes(name))));
    let is_same_build = |other: &&Image| match (id, link) {
        (Some(_), _) => other.elf.build_id().ok() == Some(id),
        (None, link) => {
            link.is_some_and(|(_, checksum)| crc32fast::hash(other.elf.data()) == checksum)
        }
    };
    let found =
        id.into_iter().flat_map(by_id).chain(linked).filter_map(|path| Image::open(&path).ok());
    found.filter(is_same_build).find(|other| other.elf.section_by_name(".debug_info").is_some())
}

/// The file that dwz has moved part of it into.
pub(crate) fn shared(debug: &Image) -> Option<&'static Image> {
    let (name, id) = debug.elf.gnu_debugaltlink().ok()??;
    let named = debug.path.canonicalize().ok()?.with_file_name("").join(OsStr::from_bytes(name));
    let mut found = [named].into_iter().chain(by_id(id)).filter_map(|path| Image::open(&path).ok());
    found.find(|other| {
        other.elf.build_id().ok() == Some(Some(id))
            && other.elf.gnu_debugaltlink().ok() == Some(None)
    })
}

/// Asks the servers in `DEBUGINFOD_URLS` for what is missing. It has to come before any other look
/// at the library.
pub fn fetch_debug_info(library: &Path) -> Option<()> {
    std::env::var_os("DEBUGINFOD_URLS")
        .filter(|urls| !urls.is_empty() && Module::is_named_as_mesas(library))?;
    let image = Image::open(library).ok()?;
    let debug = match separate(image) {
        Some(found) => found,
        None if image.elf.section_by_name(".debug_info").is_some() => image,
        None => fetch(image.elf.build_id().ok()??)?,
    };
    shared(debug).or_else(|| fetch(debug.elf.gnu_debugaltlink().ok()??.1)).map(drop)
}

/// Links it where a driver's process will look, since that must not wait for a network.
fn fetch(id: &[u8]) -> Option<&'static Image> {
    let output = Command::new("debuginfod-find")
        .args(["debuginfo", &hex(id)])
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output()
        .ok()?;
    let fetched = Path::new(OsStr::from_bytes(
        output.status.success().then(|| output.stdout.trim_ascii_end())?,
    ));
    let link = by_id(id).nth(1)?;
    std::fs::create_dir_all(link.parent()?).ok()?;
    let _ = std::fs::remove_file(&link);
    std::os::unix::fs::symlink(fetched, &link).ok()?;
    Image::open(&link).ok()
}

/// Unpacking takes far longer than a compile, and every worker would do it, so the result is kept.
pub(crate) fn unpack(
    image: &Image,
    section: &str,
    stored: CompressedData<'static>,
) -> Option<&'static [u8]> {
    let id = image.elf.build_id().ok().flatten();
    let path = own_folder()
        .zip(id)
        .map(|(folder, id)| folder.join(format!("{}-{}{section}", hex(id), stored.data.len())));
    // SAFETY: these files are put in place whole, and never changed.
    let map = |path| unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok();
    if let Some(kept) =
        path.as_ref().and_then(map).filter(|kept| kept.len() as u64 == stored.uncompressed_size)
    {
        return Some(Box::leak(Box::new(kept)));
    }
    let bytes = stored.decompress().ok()?.into_owned().leak();
    let keep = |path: PathBuf| {
        std::fs::create_dir_all(path.parent()?).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
        file.write_all(bytes).ok()?;
        file.persist(path).ok()
    };
    path.and_then(keep);
    Some(bytes)
}

fn own_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("nirscope/debug"))
}

/// The system's place for it, and then ours.
fn by_id(id: &[u8]) -> impl Iterator<Item = PathBuf> + use<> {
    let (first, rest) = id.split_at(id.len().min(1));
    let name = format!(".build-id/{}/{}.debug", hex(first), hex(rest));
    [SYSTEM_FOLDER.into()]
        .into_iter()
        .chain(own_folder())
        .map(move |folder: PathBuf| folder.join(&name))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

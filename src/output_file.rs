//! Files that a command writes its result to. One replaces only an earlier output of its kind.
//!
//! A SPIR-V module or a test that nirscope exported looks like any other, so the cache records the
//! content last written to each path. A file that has been edited since no longer matches.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nirscope_format::Key;

/// The root element of the JUnit reports that nirscope writes.
const JUNIT_ROOT: &str = r#"<testsuites name="nirscope""#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputKind {
    JUnit,
    /// Of `export` and `reduce`, whose format follows from the file's extension.
    Export,
    Image,
}

pub struct OutputFile {
    /// With symbolic links resolved.
    path: PathBuf,
    kind: OutputKind,
}

impl OutputFile {
    /// Call this before the work starts, so that a refusal costs nothing.
    pub fn new(path: &Path, kind: OutputKind) -> Result<Self> {
        let open = || {
            let output = Self { path: resolve(path)?, kind };
            output.ensure_replaceable().map(|()| output)
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Replaces the file atomically, so that an interruption leaves the previous one whole.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        // Exports and images hold the application's data.
        let mode = if self.kind == OutputKind::JUnit { 0o666 } else { 0o600 };
        let write = || {
            let mut file = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(mode))
                .tempfile_in(self.path.with_file_name(""))?;
            file.write_all(bytes)?;
            file.persist(&self.path)?;
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        // Without its record the file is still whole, and only cannot be replaced.
        let _ = self.record_content(bytes);
        Ok(())
    }

    fn ensure_replaceable(&self) -> Result<()> {
        let Ok(metadata) = self.path.metadata() else { return Ok(()) };
        ensure!(metadata.is_file(), "it is not a regular file");
        let content = fs::read(&self.path)?;
        let is_earlier_output = match self.kind {
            // CI may keep the workspace and not the cache.
            OutputKind::JUnit => {
                let root = content.split(|&byte| byte == b'\n').nth(1);
                root.is_some_and(|line| line.starts_with(JUNIT_ROOT.as_bytes()))
            }
            _ => fs::read(self.get_record_path()?).is_ok_and(|key| key == Key::of(&content).0),
        };
        ensure!(
            content.is_empty() || is_earlier_output,
            "it exists and is not an unchanged earlier output of this kind; remove it, or give \
             another name"
        );
        Ok(())
    }

    fn record_content(&self, bytes: &[u8]) -> Result<()> {
        if self.kind != OutputKind::JUnit {
            let record = self.get_record_path()?;
            fs::create_dir_all(record.with_file_name(""))?;
            fs::write(record, Key::of(bytes).0)?;
        }
        Ok(())
    }

    fn get_record_path(&self) -> Result<PathBuf> {
        let identity = Key::of(format!("{:?} {:?}", self.kind, self.path).as_bytes());
        Ok(nirscope_hw::get_cache_directory()?.join("outputs").join(identity.to_string()))
    }
}

/// The canonical form of a path whose last component need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            let directory = std::path::absolute(path)?.with_file_name("").canonicalize()?;
            Ok(directory.join(path.file_name().ok_or(error)?))
        }
        resolved => resolved,
    }
}

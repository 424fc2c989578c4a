//! Creates the files and directories that hold an application's data.
//!
//! Only their owner can read them, one process writes each, and creating one never destroys the
//! reproduction of a failure.

use std::fmt;
use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use tempfile::TempDir;

use crate::container::Kind;
use crate::{Capture, Error, Result};

const PRIVATE_FILE_MODE: u32 = 0o600;
const PRIVATE_DIRECTORY_MODE: u32 = 0o700;

/// A new `.nscap` file that has its header. It is locked for as long as `file` is open.
pub struct Output {
    pub file: File,
    pub path: PathBuf,
    /// The earlier file at `path`, if it was renamed instead of replaced.
    pub preserved: Option<Preserved>,
}

pub struct Preserved {
    pub old_path: PathBuf,
    pub new_path: PathBuf,
    pub evidence: FailureEvidence,
}

/// Why a capture must not be replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureEvidence {
    Diagnosis,
    FailedCompile,
    UnfinishedCompile,
    UnfinishedDispatch,
    FailedApplication,
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum OutputConflict {
    #[error("it is not a regular file")]
    NotRegularFile,
    #[error("it exists and is not a capture, so it is left as it is")]
    NotCapture,
    #[error("it is an application's capture, which a trace does not replace")]
    NotTrace,
    #[error("another nirscope process is writing it")]
    Locked,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OutputKind {
    Capture,
    Trace,
}

/// Creates a temporary directory that other users cannot enter, whatever the umask is.
pub fn create_private_directory() -> io::Result<TempDir> {
    let permissions = Permissions::from_mode(PRIVATE_DIRECTORY_MODE);
    tempfile::Builder::new().prefix("nirscope-").permissions(permissions).tempdir()
}

impl Output {
    /// Replaces only an empty file, or a capture without [`FailureEvidence`].
    pub fn create_capture(path: &Path) -> Result<Self> {
        Self::create(path, OutputKind::Capture)
    }

    /// Creates the first of `paths` that does not exist.
    pub fn create_unique(paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut last_path = PathBuf::new();
        for path in paths {
            let claim = || -> Result<Option<File>> {
                let Some(file) = create_new(&path)? else { return Ok(None) };
                let is_claimed = try_lock(&file) && file.metadata()?.len() == 0;
                is_claimed.then(|| write_header(file)).transpose()
            };
            if let Some(file) = claim().map_err(|error| add_path(error, &path))? {
                return Ok(Self { file, path, preserved: None });
            }
            last_path = path;
        }
        Err(Error::Output(last_path, ErrorKind::AlreadyExists.into()))
    }

    pub(crate) fn create(path: &Path, kind: OutputKind) -> Result<Self> {
        let refuse = |conflict| Err(Error::OutputRefused(path.into(), conflict));
        let create = || {
            let mut preserved = None;
            loop {
                if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
                    return refuse(OutputConflict::NotRegularFile);
                }
                let file = get_open_options().create(true).truncate(false).open(path)?;
                if !try_lock(&file) {
                    return refuse(OutputConflict::Locked);
                }
                let metadata = file.metadata()?;
                // Another process may have replaced the file between the open and the lock.
                if !path.metadata().is_ok_and(|current| current.ino() == metadata.ino()) {
                    continue;
                }
                if metadata.len() == 0 {
                    if metadata.mode() & 0o077 != 0 {
                        // Some file systems have no permissions.
                        let _ = file.set_permissions(Permissions::from_mode(PRIVATE_FILE_MODE));
                    }
                    return Ok(Self { file: write_header(file)?, path: path.into(), preserved });
                }
                let evidence = match Capture::open(path) {
                    Err(Error::NotACapture) => return refuse(OutputConflict::NotCapture),
                    Err(_) => Some(FailureEvidence::Unreadable),
                    Ok(old) if kind == OutputKind::Capture => old.find_failure_evidence(),
                    Ok(old) if old.run().is_some() => return refuse(OutputConflict::NotTrace),
                    // A finished trace can be made again. An exported case has no report.
                    Ok(old) => old.find_failure_evidence().filter(|_| old.report().is_none()),
                };
                // A reader may have the old file mapped, so it is never truncated.
                let target = if path.is_symlink() { path.canonicalize()? } else { path.into() };
                match evidence {
                    Some(evidence) => {
                        let new_path = rename_to_numbered(&target)?;
                        preserved = Some(Preserved { old_path: path.into(), new_path, evidence });
                    }
                    None => fs::remove_file(target)?,
                }
            }
        };
        create().map_err(|error| add_path(error, path))
    }
}

impl Capture {
    fn find_failure_evidence(&self) -> Option<FailureEvidence> {
        let outcomes = Vec::from_iter(self.outcomes().flatten());
        let finished = FxHashSet::from_iter(outcomes.iter().map(|outcome| outcome.compile));
        let compiles = self.compile_keys();
        if self.report().is_some() {
            Some(FailureEvidence::Diagnosis)
        } else if outcomes.iter().any(|outcome| outcome.code < 0) {
            Some(FailureEvidence::FailedCompile)
        } else if compiles.iter().any(|key| !finished.contains(key)) {
            Some(FailureEvidence::UnfinishedCompile)
        } else if !self.find_unfinished_dispatches().is_empty() {
            Some(FailureEvidence::UnfinishedDispatch)
        } else {
            let has_failed = self.records(Kind::EXIT).next().is_some() && !compiles.is_empty();
            has_failed.then_some(FailureEvidence::FailedApplication)
        }
    }
}

impl fmt::Display for Preserved {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let reason = match self.evidence {
            FailureEvidence::Diagnosis => "holds a diagnosis",
            FailureEvidence::FailedCompile => "holds a compile that failed",
            FailureEvidence::UnfinishedCompile => "holds an unfinished compile",
            FailureEvidence::UnfinishedDispatch => "holds an unfinished dispatch",
            FailureEvidence::FailedApplication => "is of a run that failed",
            FailureEvidence::Unreadable => "cannot be read by this version",
        };
        let (old_path, new_path) = (self.old_path.display(), self.new_path.display());
        write!(formatter, "the earlier {old_path} {reason}, so it was renamed to {new_path}")
    }
}

fn get_open_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(PRIVATE_FILE_MODE);
    options
}

/// Returns `None` if `path` exists.
fn create_new(path: &Path) -> io::Result<Option<File>> {
    match get_open_options().create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        result => result.map(Some),
    }
}

/// A file system without locks counts as success.
fn try_lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn write_header(mut file: File) -> Result<File> {
    file.write_all(&crate::header())?;
    Ok(file)
}

/// Renames `bug.nscap` to the first unused of `bug.1.nscap`, `bug.2.nscap` and so on.
fn rename_to_numbered(path: &Path) -> io::Result<PathBuf> {
    let mut number = 0;
    loop {
        number += 1;
        let new_path = path
            .with_extension(number.to_string())
            .with_added_extension(path.extension().unwrap_or_default());
        // Creating the name first claims it atomically.
        if create_new(&new_path)?.is_some() {
            return fs::rename(path, &new_path).map(|()| new_path);
        }
    }
}

fn add_path(error: Error, path: &Path) -> Error {
    match error {
        Error::Io(error) => Error::Output(path.into(), error),
        other => other,
    }
}

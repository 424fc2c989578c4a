//! Where Mesa's source comes from.

use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::{Apt, Steps};

/// Where a version is looked for. Backports come first, since their indices are small.
const SUITES: &[&str] =
    &["bookworm-backports", "trixie-backports", "bookworm", "trixie", "testing", "unstable"];

#[derive(Clone, Debug)]
pub enum Source {
    Directory(PathBuf),
    Tarball(PathBuf),
    /// All of a version, `25.0.7`, or its start, `26`.
    Release(String),
}

/// Dotted numbers, and whatever follows them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    numbers: Vec<u32>,
    text: String,
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let path = Path::new(text);
        if path.is_dir() {
            Ok(Self::Directory(path.canonicalize()?))
        } else if path.is_file() {
            Ok(Self::Tarball(path.canonicalize()?))
        } else if text.split('.').all(|part| part.parse::<u32>().is_ok()) {
            Ok(Self::Release(text.into()))
        } else {
            bail!("{text} is not a directory, a tarball or a version number")
        }
    }

    /// Turns a release into a tarball in the cache.
    pub fn fetch(&self) -> Result<Self> {
        let Self::Release(requested) = self else { return Ok(self.clone()) };
        let directory = crate::get_cache_directory()?.join("sources");
        fs::create_dir_all(&directory)?;
        let is_requested = |version: &str| {
            version
                .strip_prefix(requested.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let cached = fs::read_dir(&directory)?.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let version = name.strip_prefix("mesa_")?.split_once(".orig.tar")?.0;
            is_requested(version).then(|| (Version::new(version), entry.path()))
        });
        if let Some((_, tarball)) = cached.max() {
            return Ok(Self::Tarball(tarball));
        }

        let steps = Steps::new(&directory.join("download.log"))?;
        if let Some(apt) = Apt::find()? {
            for suite in SUITES {
                if let Some(tarball) =
                    apt.download_source("mesa", suite, is_requested, &directory, &steps)?
                {
                    return Ok(Self::Tarball(tarball));
                }
            }
            bail!(
                "Debian has no source of Mesa {requested}; download its tarball and give that instead"
            );
        }
        ensure!(requested.matches('.').count() == 2, "give all three numbers of the version");
        let partial = directory.join("download");
        let tarball = directory.join(format!("mesa_{requested}.orig.tar.xz"));
        let address = format!("https://archive.mesa3d.org/mesa-{requested}.tar.xz");
        steps.run(
            &format!("Downloading Mesa {requested}"),
            Command::new("curl").args(["-fsSL", &address, "-o"]).arg(&partial),
        )?;
        fs::rename(partial, &tarball)?;
        Ok(Self::Tarball(tarball))
    }

    pub fn version(&self) -> Result<Version> {
        let (path, text) = match self {
            Self::Release(version) => return Ok(Version::new(version)),
            Self::Directory(directory) => {
                (directory, fs::read(directory.join("VERSION")).unwrap_or_default())
            }
            Self::Tarball(tarball) => {
                let options =
                    ["--wildcards", "--no-wildcards-match-slash", "--occurrence", "*/VERSION"];
                (
                    tarball,
                    Command::new("tar")
                        .arg("-xOf")
                        .arg(tarball)
                        .args(options)
                        .output()
                        .context("cannot run tar")?
                        .stdout,
                )
            }
        };
        let version = Version::new(String::from_utf8_lossy(&text).trim());
        ensure!(
            !version.numbers.is_empty(),
            "{} is not Mesa's source: it has no VERSION file",
            path.display()
        );
        Ok(version)
    }

    /// A tarball is unpacked into a driver's directory, unless it already has been.
    pub(crate) fn tree(&self, driver: &Path, steps: &Steps) -> Result<PathBuf> {
        let tarball = match self {
            Self::Directory(directory) => return Ok(directory.clone()),
            Self::Tarball(tarball) => tarball,
            Self::Release(_) => return self.fetch()?.tree(driver, steps),
        };
        let file = fs::metadata(tarball)?;
        // Named for the tarball: its files' times are old, so ninja would not notice another one's.
        let tree = driver.join(format!("source-{:x}-{:x}", file.size(), file.mtime()));
        if !tree.is_dir() {
            let outdated = fs::read_dir(driver)?
                .flatten()
                .filter(|entry| entry.file_name().to_string_lossy().starts_with("source-"));
            outdated.into_iter().try_for_each(|entry| fs::remove_dir_all(entry.path()))?;
            unpack(tarball, &tree, steps)?;
        }
        Ok(tree)
    }
}

/// `tree` appears whole or not at all.
pub fn unpack(tarball: &Path, tree: &Path, steps: &Steps) -> Result<()> {
    let partial = tempfile::tempdir_in(tree.with_file_name(""))?;
    let mut tar = Command::new("tar");
    steps.run(
        "Unpacking",
        tar.args(["--strip-components=1", "--no-same-owner", "-xf"])
            .arg(tarball)
            .arg("-C")
            .arg(partial.path()),
    )?;
    Ok(fs::rename(partial.path(), tree)?)
}

impl Version {
    pub fn new(text: &str) -> Self {
        let dotted =
            text.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
        Self {
            numbers: dotted.split('.').map_while(|part| part.parse().ok()).collect(),
            text: text.into(),
        }
    }

    pub fn at_least(&self, other: &str) -> bool {
        self.numbers >= Self::new(other).numbers
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

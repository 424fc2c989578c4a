//! Debian's archive, through the machine's own mirror and a source list of ours. The system's apt
//! settings are left as they are.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Steps, Version};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Apt {
    mirror: String,
    /// `bookworm`.
    pub release: String,
}

impl Apt {
    /// `None` on anything but Debian.
    pub fn find() -> Result<Option<Self>> {
        let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let release = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
        let Some(release) = release.filter(|_| system.lines().any(|line| line == "ID=debian"))
        else {
            return Ok(None);
        };
        let targets = output(Command::new("apt-get").args([
            "indextargets",
            "--no-release-info",
            "--format",
            "$(RELEASE) $(REPO_URI)",
        ]))?;
        let mirrors =
            targets.lines().filter_map(|line| line.strip_prefix(release)?.strip_prefix(' '));
        // Other vendors' repositories are also named for the release.
        let mirror = mirrors
            .min_by_key(|mirror| (!mirror.ends_with("/debian/"), mirror.matches('/').count()));
        Ok(mirror.map(|mirror| Self { mirror: mirror.into(), release: release.into() }))
    }

    /// Puts a package's newest upstream tarball of a requested version into a directory, if a suite has
    /// one.
    pub fn download_source(
        &self,
        package: &str,
        suite: &str,
        is_requested: impl Fn(&str) -> bool,
        directory: &Path,
        steps: &Steps,
    ) -> Result<Option<PathBuf>> {
        let state = tempfile::tempdir()?;
        let mut options = self.list(state.path(), "deb-src", suite)?;
        options.extend(["-o".into(), "Dir::Etc::SourceParts=-".into()]);
        // A mirror need not carry every suite.
        if steps
            .run(
                &format!("Looking for {package} in {suite}"),
                Command::new("apt-get").args(&options).arg("update"),
            )
            .is_err()
        {
            return Ok(None);
        }
        let sources = output(Command::new("apt-cache").args(&options).args([
            "showsrc",
            "--only-source",
            package,
        ]))?;
        let upstream = |version: &str| {
            version.rsplit_once('-').map_or(version, |(upstream, _)| upstream).to_owned()
        };
        let versions = sources.lines().filter_map(|line| line.strip_prefix("Version: "));
        let Some(version) = versions
            .filter(|version| is_requested(&upstream(version)))
            .max_by_key(|version| Version::new(version))
        else {
            return Ok(None);
        };

        let download = tempfile::tempdir_in(directory)?;
        let mut get = Command::new("apt-get");
        get.args(&options)
            .args(["source", "--only-source", "--tar-only", &format!("{package}={version}")])
            .arg("--download-only");
        steps.run(
            &format!("Downloading {package} {}", upstream(version)),
            get.current_dir(download.path()),
        )?;
        let mut names = fs::read_dir(download.path())?.flatten().map(|entry| entry.file_name());
        let is_tarball = |name: &str| name.contains(".orig.tar.") && !name.ends_with(".asc");
        let name = names
            .find(|name| is_tarball(&name.to_string_lossy()))
            .context("the source package has no upstream tarball")?;
        fs::rename(download.path().join(&name), directory.join(&name))?;
        Ok(Some(directory.join(name)))
    }

    /// Options that give apt one more line of sources, and keep its indices in `state`.
    pub fn list(&self, state: &Path, kind: &str, suite: &str) -> Result<Vec<String>> {
        let list = state.join("sources.list");
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::write(&list, format!("{kind} [signed-by={KEYRING}] {} {suite} main\n", self.mirror))?;
        let settings = [
            format!("Dir::Etc::SourceList={}", list.display()),
            format!("Dir::State::Lists={}", state.join("lists").display()),
            "Dir::Cache::pkgcache=".into(),
            "Dir::Cache::srcpkgcache=".into(),
        ];
        Ok(settings.into_iter().flat_map(|setting| ["-o".into(), setting]).collect())
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(String::from_utf8_lossy_owned(output.stdout))
}

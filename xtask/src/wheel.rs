//! A wheel that gives both the command and `import nirscope`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use xtask::shell::{self, Profile, root, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All of it comes out of the command, which carries the package.
pub fn build(command: Option<PathBuf>, output_directory: &Path) -> Result<()> {
    let command = command.map_or_else(|| shell::build_nirscope(Profile::Release), Ok)?;
    let work = tempfile::tempdir()?;
    let tree = work.path().join("tree");
    let [data, info] =
        ["data", "dist-info"].map(|end| tree.join(format!("nirscope-{VERSION}.{end}")));
    let put = |path: PathBuf, bytes: &[u8]| {
        fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes))
    };

    let doctor = Command::new(&command).args(["doctor", "--json"]).output()?;
    let doctor: serde_json::Value = serde_json::from_slice(&doctor.stdout)?;
    let package = doctor["python_path"].as_str().context("the command has no Python package")?;
    for entry in fs::read_dir(Path::new(package).join("nirscope"))? {
        let entry = entry?;
        // That leaves out Python's cache, and the link to this copy of the command.
        if entry.file_type()?.is_file() {
            put(tree.join("nirscope").join(entry.file_name()), &fs::read(entry.path())?)?;
        }
    }
    fs::create_dir_all(data.join("scripts"))?;
    fs::copy(&command, data.join("scripts/nirscope"))?;
    run(Command::new(&command).arg("man").arg(data.join("data/share/man/man1")))?;
    for (shell, path) in [
        ("bash", "bash-completion/completions/nirscope"),
        ("fish", "fish/vendor_completions.d/nirscope.fish"),
        ("zsh", "zsh/site-functions/_nirscope"),
    ] {
        let script = Command::new(&command).args(["completions", shell]).output()?.stdout;
        put(data.join("data/share").join(path), &script)?;
    }

    let metadata = format!(
        "Metadata-Version: 2.4\n\
         Name: nirscope\n\
         Version: {VERSION}\n\
         Summary: A debugger for GPU shader compilers\n\
         License-Expression: MIT\n\
         License-File: LICENSE\n\
         Requires-Python: >=3.9\n\
         Description-Content-Type: text/markdown\n\n\
         {}",
        fs::read_to_string(root().join("README.md"))?
    );
    let wheel = format!(
        "Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: cp39-abi3-linux_{}\n",
        std::env::consts::ARCH
    );
    put(info.join("METADATA"), metadata.as_bytes())?;
    put(info.join("WHEEL"), wheel.as_bytes())?;
    put(info.join("licenses/LICENSE"), &fs::read(root().join("LICENSE"))?)?;

    let python = || Command::new(work.path().join("python/bin/python"));
    run(Command::new("python3").args(["-m", "venv"]).arg(work.path().join("python")))?;
    run(python().args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "wheel",
    ]))?;
    fs::create_dir_all(output_directory)?;
    run(python().args(["-m", "wheel", "pack", "--dest-dir"]).arg(output_directory).arg(tree))
}

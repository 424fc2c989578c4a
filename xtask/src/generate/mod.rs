//! The generated sources. They are committed, so that building needs neither generator.

mod vulkan;

use std::fs;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use nirscope_mesa_build::Source;
use xtask::packages;
use xtask::shell::root;

pub fn run(check: bool) -> Result<()> {
    let outputs = [
        ("captures/format/src/generated/capture_capnp.rs", compile_schema("capture")?),
        ("captures/format/src/generated/nir_capnp.rs", compile_schema("nir")?),
        ("captures/vulkan/src/generated/registry.rs", vulkan::tables(&vulkan_registry()?)?),
    ];
    for (path, fresh) in outputs {
        let committed = fs::read_to_string(root().join(path)).unwrap_or_default();
        let code = |text: &str| {
            Vec::from_iter(text.lines().filter(|line| !line.starts_with("//")).map(str::to_owned))
        };
        if committed == fresh {
            // Rewriting it would make Cargo compile it again.
        } else if !check {
            fs::write(root().join(path), fresh)?;
        } else if committed.lines().next() != fresh.lines().next() {
            // The first line names the input's version, and Debian moves on without us.
            eprintln!("{path} comes from another version of its input, so it was not checked");
        } else {
            ensure!(
                code(&committed) == code(&fresh),
                "{path} is out of date; run `cargo xtask generate`"
            );
        }
    }
    Ok(())
}

fn compile_schema(name: &str) -> Result<String> {
    packages::install(&["capnproto"])?;
    let (directory, out) = (root().join("captures/format/schema"), tempfile::tempdir()?);
    capnpc::CompilerCommand::new()
        .src_prefix(&directory)
        .file(directory.join(format!("{name}.capnp")))
        .output_path(out.path())
        .run()?;
    let code = fs::read_to_string(out.path().join(format!("{name}_capnp.rs")))?;
    // capnpc 0.27 writes for capnp 0.27. We read with 0.28, which refuses more ill-formed lists,
    // and takes a table of capabilities unwrapped.
    Ok(["Reader", "Builder"].iter().fold(code, |code, kind| {
        let wrapped = format!("::capnp::private::layout::CapTable{kind}::from_ref(cap_table)");
        code.replace(&wrapped, "cap_table")
    }))
}

/// The copy in the newest Mesa.
fn vulkan_registry() -> Result<String> {
    let Source::Tarball(tarball) = Source::Release("26".into()).fetch()? else {
        bail!("no tarball")
    };
    let output = Command::new("tar")
        .arg("-xOf")
        .arg(tarball)
        .args(["--wildcards", "*/src/vulkan/registry/vk.xml"])
        .output()?;
    Ok(String::from_utf8(output.stdout)?)
}

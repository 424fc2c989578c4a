//! Tells what kind of thing a file is.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use nirscope_format::Capture;
use nirscope_interop::Input;

use crate::{Document, Hearing, signatures};

/// Files whose text may quote a failure in a comment.
const SHADER_EXTENSIONS: &[&str] = &[
    "cl",
    "spvasm",
    "glsl",
    "comp",
    "vert",
    "frag",
    "geom",
    "tesc",
    "tese",
    "mesh",
    "task",
    "shader_test",
];

pub enum Opened {
    /// A trace, a log, a paste or a core file.
    Told(Box<Document>),
    /// Compiles that have to be replayed before there is much to see.
    Compiles(Input),
}

pub fn open_compiles(path: &Path) -> Result<Input> {
    nirscope_interop::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// `-` is standard input. With `to_replay`, a trace gives the compiles that it holds.
pub fn open(path: &Path, to_replay: bool) -> Result<Opened> {
    let cannot = || format!("cannot read {}", path.display());
    let folder = nirscope_format::create_private_directory()?;
    // What is not a file can be read only once.
    let copy = (!path.is_file() || path == Path::new("-")).then(|| folder.path().join("input"));
    if let Some(copy) = &copy {
        let mut source = crate::hearsay::source(path).with_context(cannot)?;
        std::io::copy(&mut source, &mut File::create(copy)?).with_context(cannot)?;
    }
    let (copy, file) = (copy.as_deref(), copy.as_deref().unwrap_or(path));
    let compiles = || match copy {
        Some(copy) => nirscope_interop::read(path, File::open(copy)?).with_context(cannot),
        None => open_compiles(path),
    };

    if nirscope_interop::is_binary(file).with_context(cannot)? {
        let document = Capture::open(file).ok().map(Document::new).transpose()?;
        let is_trace = |document: &Document| {
            document.report.is_some() || document.items.iter().any(|item| item.has_passes())
        };
        return match document.filter(is_trace) {
            Some(trace) if !to_replay || trace.compile(0).is_none() => {
                Ok(Opened::Told(trace.into()))
            }
            _ => compiles().map(Opened::Compiles),
        };
    }
    let is_named_shader =
        path.extension().is_some_and(|own| SHADER_EXTENSIONS.iter().any(|known| own == *known));
    if is_named_shader && let Ok(input) = compiles() {
        return Ok(Opened::Compiles(input));
    }
    let trace = folder.path().join("trace.nscap");
    let heard =
        Hearing { path, copy, spirv: None, signatures: &signatures(None)?, trace: Some(&trace) }
            .report();
    let has_news = heard.as_ref().is_ok_and(|report| {
        report.snapshots > 0 || report.failures.iter().any(|failure| failure.stopped_driver())
    });
    if !has_news {
        match compiles() {
            Err(why) if is_named_shader && heard.is_err() => return Err(why),
            Err(_) => {}
            Ok(input) => return Ok(Opened::Compiles(input)),
        }
    }
    heard?;
    Ok(Opened::Told(Document::new(Capture::open(&trace)?)?.into()))
}

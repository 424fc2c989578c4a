//! Reads whatever `replay` is given as a list of compiles with their dispatches.
//! The kind of a file is told by its content. It also writes a case in those formats.

#![forbid(unsafe_code)]

mod amber;
mod complete;
mod export;
mod fossilize;
mod glsl;
mod link;
mod piglit;
mod script;
mod seeds;
mod shader;
mod shader_test;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nirscope_format::{Api, Batch, Capture, Compile, Kept, Need, Results};

pub use complete::{CompletionError, complete_pipeline};
pub use export::{Case, archive};
pub use link::LinkError;
pub use seeds::idle_dispatch;

pub const MAX_SHADER_SIZE: u64 = 256 << 20;
pub const MAX_ARCHIVE_SIZE: u64 = 16 << 30;
const MAGIC_SIZE: u64 = 16;

#[derive(Default)]
pub struct Input {
    pub items: Vec<Item>,
    /// Parts of the file that could not be read, so that nothing can vouch for all of it.
    pub losses: Vec<String>,
    /// `NAME=value` for the Mesa variables that a capture was recorded with. For people to read.
    pub environment: Vec<String>,
    /// What a capture may lack, though nothing shows that it does.
    pub doubts: Vec<String>,
    /// How many it lists, with their data or not.
    pub dispatches: usize,
    /// Positions of the dispatches whose data is not in the capture.
    pub unrecorded_dispatches: Vec<std::ops::Range<usize>>,
}

#[derive(Clone)]
pub struct Item {
    /// An archive may hold more compiles than memory does, so each is read when it is needed.
    read: Arc<dyn Fn() -> Result<Compile, String> + Send + Sync>,
    pub api: Api,
    /// The input says nothing of how it was used, only that it was created.
    pub creation_only: bool,
    /// For SPIR-V assembly: the text that it came from.
    pub assembly: Option<Arc<Assembly>>,
    /// Those that have data, in order.
    pub dispatches: Vec<Kept>,
    pub store: Option<Store>,
    pub needs: Vec<Need>,
    /// It is a test of code that should not build.
    pub expects_refusal: bool,
}

/// Where an input's bytes are, such as those of the capture that holds an item's dispatches.
#[derive(Clone)]
pub enum Store {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

impl Store {
    fn open(&self) -> std::io::Result<Box<dyn Source>> {
        Ok(match self {
            Store::File(path) => Box::new(File::open(path)?),
            Store::Bytes(bytes) => Box::new(std::io::Cursor::new(bytes.clone())),
        })
    }

    pub fn capture(&self) -> nirscope_format::Result<Capture> {
        match self {
            Store::File(path) => Capture::open(path),
            Store::Bytes(bytes) => Capture::from_bytes(bytes.clone()),
        }
    }
}

pub struct Assembly {
    pub file: String,
    /// The number and text of each instruction's line.
    pub lines: Vec<(usize, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Capture(#[from] nirscope_format::Error),
    #[error(transparent)]
    Completion(#[from] CompletionError),
    #[error("{0}")]
    Unusable(String),
}

pub fn open(path: &Path) -> Result<Input, Error> {
    match archive_reader(&start(path)?) {
        Some(read_archive) => read_archive(Store::File(path.canonicalize()?)),
        None if path.metadata()?.len() > MAX_SHADER_SIZE => Err(Error::over(MAX_SHADER_SIZE)),
        None => read(path, File::open(path)?),
    }
}

/// Takes all of it into memory, for what cannot be opened again by its name.
pub fn read(name: &Path, mut source: impl Read) -> Result<Input, Error> {
    let mut bytes = Vec::new();
    source.by_ref().take(MAGIC_SIZE).read_to_end(&mut bytes)?;
    let read_archive = archive_reader(&bytes);
    let limit = if read_archive.is_some() { MAX_ARCHIVE_SIZE } else { MAX_SHADER_SIZE };
    if source.take(limit).read_to_end(&mut bytes)? as u64 == limit {
        return Err(Error::over(limit));
    }
    match read_archive {
        Some(read_archive) => read_archive(Store::Bytes(bytes.into())),
        None => shader::read(name, &bytes),
    }
}

fn archive_reader(start: &[u8]) -> Option<fn(Store) -> Result<Input, Error>> {
    match start {
        _ if fossilize::is_archive(start) => Some(fossilize::read),
        _ if nirscope_format::is_capture(start) => Some(from_capture),
        _ => None,
    }
}

/// Empty for what is not a file, since looking would use it up.
fn start(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::new();
    if path.metadata()?.is_file() {
        File::open(path)?.take(MAGIC_SIZE).read_to_end(&mut start)?;
    }
    Ok(start)
}

/// Whether a file is a capture, a Fossilize archive or a SPIR-V binary.
pub fn is_binary(path: &Path) -> std::io::Result<bool> {
    let start = start(path)?;
    Ok(archive_reader(&start).is_some() || nirscope_spirv::is_spirv(&start))
}

/// For a file in a folder, where text of other kinds may lie too.
pub fn is_input(path: &Path) -> std::io::Result<bool> {
    let mut endings = ["amber", "cl", "foz", "glsl", "nscap", "shader_test", "spv", "spvasm"]
        .iter()
        .chain(glsl::STAGES);
    Ok(path.extension().is_some_and(|own| endings.any(|known| own == *known)) || is_binary(path)?)
}

fn from_capture(store: Store) -> Result<Input, Error> {
    let capture = Arc::new(store.capture()?);
    let (list, mut kept) = (capture.dispatches(), rustc_hash::FxHashMap::<_, Vec<_>>::default());
    let unrecorded_dispatches = list.find_unrecorded();
    for each in list.kept {
        kept.entry(each.launch.compile).or_default().push(each);
    }
    let item = |key| {
        let (api, capture) = (capture.api(key).unwrap_or(Api::Vulkan), capture.clone());
        Item {
            dispatches: kept.remove(&key).unwrap_or_default(),
            store: Some(store.clone()),
            ..Item::later(api, move || capture.compile(key).map_err(|error| error.to_string()))
        }
    };
    let items = capture.compile_keys().into_iter().map(item).collect();
    let mut losses = losses(&capture);
    let lost = list.unreadable + kept.values().map(Vec::len).sum::<usize>();
    losses.extend(
        (lost > 0)
            .then(|| format!("{lost} record(s) of dispatches cannot be read, or have no compile")),
    );
    Ok(Input {
        items,
        losses,
        doubts: doubts(&capture),
        environment: capture.run().unwrap_or_default().environment,
        dispatches: list.total,
        unrecorded_dispatches,
    })
}

/// What is missing from a capture.
pub fn losses(capture: &Capture) -> Vec<String> {
    let mut losses = Vec::new();
    if capture.damaged() > 0 {
        losses.push(format!(
            "{} damaged stretch(es) of the capture were left out",
            capture.damaged()
        ));
    }
    if capture.lost_records() {
        losses.push("the capture is incomplete: the recorder could not write all of it".into());
    }
    losses
}

/// What may be missing from a capture.
pub fn doubts(capture: &Capture) -> Vec<String> {
    let doubt =
        |why| format!("if the application used OpenCL, the capture lacks that, since {why}");
    Vec::from_iter(capture.opencl_unseen().map(doubt))
}

impl Item {
    /// Or why it cannot be read.
    pub fn compile(&self) -> Result<Compile, String> {
        (self.read)()
    }

    fn new(compile: Compile) -> Self {
        Self::later(compile.api(), move || Ok(compile.clone()))
    }

    fn unreadable(why: String) -> Self {
        Self::later(Api::Vulkan, move || Err(why.clone()))
    }

    fn later(api: Api, read: impl Fn() -> Result<Compile, String> + Send + Sync + 'static) -> Self {
        Self {
            read: Arc::new(read),
            api,
            creation_only: false,
            assembly: None,
            dispatches: Vec::new(),
            store: None,
            needs: Vec::new(),
            expects_refusal: false,
        }
    }
}

impl Input {
    /// Gives each bare shader a second dispatch, since small numbers leave the high bits of its
    /// arithmetic untried.
    pub fn add_wide_seeds(&mut self) -> Result<(), Error> {
        for item in
            self.items.iter_mut().filter(|item| item.dispatches.iter().any(|kept| kept.is_seeded))
        {
            let (
                Ok(Compile::Pipeline(pipeline)),
                [kept @ Kept { is_seeded: true, .. }],
                Some(Store::Bytes(bytes)),
            ) = (&item.compile(), item.dispatches.as_slice(), &item.store)
            else {
                continue;
            };
            let Some(wide) =
                seeds::widened(pipeline, &Capture::from_bytes(bytes.clone())?.dispatch(kept.key)?)
            else {
                continue;
            };
            let mut batch = Batch::new(&|_| false);
            let key = batch.dispatch(&wide)?;
            let results = Some(batch.results(&Results {
                dispatch: key,
                source: nirscope_format::Source::Seeds,
                expected: Vec::new(),
            })?);
            item.store = Some(Store::Bytes([bytes, batch.bytes()].concat().into()));
            item.dispatches.push(Kept {
                position: self.dispatches,
                key,
                results,
                is_wide: true,
                ..kept.clone()
            });
            self.dispatches += 1;
        }
        Ok(())
    }

    /// Its compiles and dispatches are numbered on from ours.
    pub fn append(&mut self, mut other: Self) {
        for kept in other.items.iter_mut().flat_map(|item| &mut item.dispatches) {
            kept.position += self.dispatches;
        }
        let (offset, unrecorded) = (self.dispatches, other.unrecorded_dispatches.iter());
        self.unrecorded_dispatches
            .extend(unrecorded.map(|range| range.start + offset..range.end + offset));
        self.dispatches += other.dispatches;
        self.items.extend(other.items);
        self.losses.extend(other.losses);
        self.doubts.extend(other.doubts);
        self.environment.extend(other.environment);
    }
}

impl Error {
    fn over(limit: u64) -> Self {
        Self::Unusable(format!("it is over the limit of {} MiB for its kind", limit >> 20))
    }

    fn at(line: usize, why: String) -> Self {
        Self::Unusable(format!("line {line}: {why}"))
    }
}

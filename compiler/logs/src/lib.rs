//! Reads a pasted failure, or a whole `NIR_DEBUG=print` log, into evidence.
//!
//! The text streams through a piece at a time: [`clean`] undoes what loggers and bug trackers did
//! to it, [`dumps`] takes out the NIR, and the prose that is left is searched for all the rest.
//! Nothing after the cleaning depends on where lines end, because pastes wrap and join them.

#![forbid(unsafe_code)]

/// A pattern that is compiled once. Classes are ASCII, which compiles ten times faster.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            let ascii = $source.replace(r"\w", "[0-9A-Za-z_]").replace(r"\d", "[0-9]");
            let ascii = ascii.replace(r"\s", r"[ \t\n]").replace(r"\S", r"[^ \t\n]");
            regex::Regex::new(&ascii.replace(r"\b", r"(?-u:\b)")).expect("a valid pattern")
        });
        &*PATTERN
    }};
}

mod backtrace;
mod clean;
mod context;
mod disassembly;
mod dumps;
mod messages;

use std::io::Read;

use nirscope_evidence::Hearsay;
use nirscope_format::Timeline;
use nirscope_nir::Tables;
use nirscope_nir::parse::MAX_NESTING;

pub use messages::assertion;

/// Of one line, of one dump, and of all the text that is not NIR.
pub const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Format(#[from] nirscope_format::Error),

    #[error("{0} is larger than the limit of {limit} MiB", limit = MAX_BYTES >> 20)]
    TooLarge(&'static str),
    #[error("its control flow is nested deeper than the limit of {MAX_NESTING}")]
    TooDeep,
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Default)]
pub struct Log {
    pub hearsay: Hearsay,
    /// The first shader that our verifier found fault with, and the step at which it did.
    pub invalid: Option<(Timeline, usize)>,
    /// The shader of a loop of passes that the log ends in.
    pub endless: Option<Timeline>,
}

/// `each_shader` gets each shader's way through the passes, as soon as the log moves on from it.
pub fn read(
    source: impl Read,
    each_shader: &mut dyn FnMut(&Timeline) -> std::io::Result<()>,
) -> Result<Log> {
    let mut dumps = dumps::Dumps::new(Tables::get_builtin(), each_shader);
    clean::for_each_block(source, |block| dumps.feed(block))?;
    let found = dumps.finish()?;

    let assembly = disassembly::last_module(&found.prose);
    let text = Vec::from_iter(found.prose.split_whitespace()).join(" ");
    let backtrace = backtrace::read(&text);
    let hearsay = Hearsay {
        stops: messages::stops(
            &found.prose,
            &text,
            found.refused,
            &backtrace,
            found.snapshots + found.fragments > 0,
        ),
        printed: backtrace.printed,
        commits: context::commits(&found.prose),
        test_kernels: context::test_kernels(&text),
        has_machine_code: context::has_machine_code(&text),
        functions: found.functions,
        snapshots: found.snapshots,
        fragments: found.fragments,
        unknown_operations: found.unknown_operations.into_iter().collect(),
        tables: Tables::get_builtin().clone(),
        assembly,
        text,
    };
    Ok(Log { hearsay, invalid: found.invalid, endless: found.endless })
}

/// The start of a text, so that no search runs far past what it is for.
fn at_most(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

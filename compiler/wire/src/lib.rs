//! What the probe tells its supervisor. Both come from one build, so this is no stable format.
//!
//! Each thread has its own connection, and sends events as a length and a postcard message. The
//! supervisor answers only [`Event::Driver`] and [`Event::Stopped`], with one byte that means
//! "go on".

#![forbid(unsafe_code)]

use std::error::Error;

use nirscope_evidence::Level;
pub use nirscope_format::Api;
use serde::{Deserialize, Serialize};

/// Names the supervisor's socket, in the abstract namespace.
pub const SOCKET_VARIABLE: &str = "NIRSCOPE_SUPERVISOR";

/// How many runs of optional passes to allow within compile calls. The rest are skipped.
pub const OPTIONAL_RUNS_VARIABLE: &str = "NIRSCOPE_OPTIONAL_RUNS";

/// How closely the probe looks.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// It sends the IR after every pass.
    Followed,
    /// It verifies the IR wherever Mesa validates it, and sends only what is suspect.
    Screened,
    /// It only spares Mesa's validator what that has already passed.
    Quick,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event<'a> {
    /// First on every connection.
    Hello {
        thread: i32,
    },
    Driver(#[serde(borrow)] Driver<'a>),
    CompileBegan {
        key: [u8; 16],
    },
    CompileEnded,
    /// `spirv_to_nir` was called.
    Translating {
        #[serde(with = "serde_bytes")]
        module: &'a [u8],
    },
    NewShader(NewShader),
    /// The shader has changed since the last of these.
    Snapshot {
        shader: u32,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// `checked` is true under `NIR_PASS`, which validates only if the pass reports progress.
    PassBegan {
        shader: u32,
        name: &'a str,
        checked: bool,
    },
    /// A function that looks like a pass was called, and no macro had announced it.
    DirectCall {
        shader: u32,
        name: &'a str,
        /// In a driver without the macros' hooks: the address in its file that the call returns
        /// to.
        caller: Option<u64>,
    },
    /// `missed_start` is true if a pass was announced and we did not see it begin.
    Validating {
        shader: u32,
        when: &'a str,
        missed_start: bool,
    },
    /// A shader that was not sent has been verified.
    Screened {
        compile: Option<[u8; 16]>,
    },
    /// The probe itself failed, and sees nothing more on this thread.
    Blind {
        reason: &'a str,
    },
    Stopped(#[serde(borrow)] Stopped<'a>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Driver<'a> {
    pub id: u64,
    pub api: Api,
    #[serde(with = "serde_bytes")]
    pub path: &'a [u8],
    pub level: Level,
    /// Why the level is lower than the driver's symbols promise.
    pub problem: Option<&'a str>,
    #[serde(with = "serde_bytes")]
    pub tables: &'a [u8],
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NewShader {
    /// What later events of this thread call it.
    pub number: u32,
    pub driver: u64,
    pub compile: Option<[u8; 16]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stopped<'a> {
    pub reason: Reason,
    /// As `nirscope_mesa::x86_64::Registers`.
    #[serde(with = "serde_bytes")]
    pub registers: &'a [u8],
    pub compile: Option<[u8; 16]>,
    pub shader: Option<CurrentShader>,
    /// The pass that a macro last announced, unless it is known to have ended.
    pub announced: &'a str,
    /// The outermost hooked pass that has not returned.
    pub running: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    Translator,
    Assertion,
    Validation,
    Signal {
        number: i32,
        address: Option<u64>,
    },
    /// The supervisor asked for it.
    Interrupt,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CurrentShader {
    pub number: u32,
    pub address: u64,
    /// The address and length of its reader's `Known` instructions.
    pub known: (u64, u64),
}

impl Depth {
    pub const VARIABLE: &str = "NIRSCOPE_DEPTH";

    pub fn name(self) -> &'static str {
        match self {
            Self::Followed => "followed",
            Self::Screened => "screened",
            Self::Quick => "quick",
        }
    }

    pub fn of_this_process() -> Self {
        let name = std::env::var(Self::VARIABLE).unwrap_or_default();
        [Self::Screened, Self::Quick]
            .into_iter()
            .find(|own| own.name() == name)
            .unwrap_or(Self::Followed)
    }
}

impl Event<'_> {
    pub fn append(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        // Writing to a vector cannot fail.
        let _ = postcard::to_extend(self, out);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Allocates nothing, so a signal handler can call it.
    pub fn write<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let length = postcard::to_slice(self, buffer.get_mut(4..)?).ok()?.len();
        buffer[..4].copy_from_slice(&(length as u32).to_le_bytes());
        Some(&buffer[..4 + length])
    }

    /// Takes one event off the front, if all of it has arrived.
    pub fn take<'b>(input: &mut &'b [u8]) -> Option<Result<Event<'b>, impl Error + use<>>> {
        let (length, rest) = input.split_first_chunk()?;
        let (message, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        *input = rest;
        Some(postcard::from_bytes(message))
    }
}

//! Stopping a thread, and reading what it was doing.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nirscope_evidence::{Cause, Stop};
use nirscope_format::{Key, Timeline};
use nirscope_mesa::{Known, Memory, Module, Process, Reader, Trap};
use nirscope_wire::{CurrentShader, Reason, Stopped};
use nix::sys::signal::Signal;

use super::{Connection, Shared};

const MAX_KNOWN: u64 = 1 << 24;

/// How much of a stack is searched for the caller of generated code, in bytes.
const MAX_SHADER_STACK_SIZE: u64 = 1 << 20;

pub struct Halt {
    pub pid: i32,
    pub compile: Option<Key>,
    pub stop: Stop,
    /// The shader that the thread was working on, and its first invalid step.
    pub timeline: Option<(Timeline, Option<usize>)>,
    pub translated: Option<Arc<[u8]>>,
    /// The thread was in machine code that a driver generated for a shader.
    pub is_running_shader: bool,
    thread: Option<UnixStream>,
}

impl Halt {
    /// As against running a shader.
    pub fn is_compiling(&self) -> bool {
        nirscope_diagnosis::is_compiling(
            &self.stop,
            self.timeline.as_ref().map(|(timeline, _)| timeline),
        )
    }

    /// For a process that cannot be examined.
    pub fn blind(pid: i32, compile: Option<Key>, cause: Cause) -> Self {
        Self {
            pid,
            compile,
            stop: Stop::new(cause),
            timeline: None,
            translated: None,
            is_running_shader: false,
            thread: None,
        }
    }

    /// Lets the thread do what it would have done without us.
    pub fn resume(self) {
        let _ = self.thread.map(|mut thread| thread.write(&[0]));
    }
}

pub(super) fn examine(connection: &mut Connection, stopped: &Stopped, shared: &mut Shared) -> Halt {
    let interrupted = shared.interrupted.clone().filter(|_| stopped.reason == Reason::Interrupt);
    let trap = match stopped.reason {
        Reason::Translator => Trap::Translator,
        Reason::Assertion => Trap::Assertion,
        Reason::Validation => Trap::Validation,
        Reason::Signal { number, address } => {
            Trap::Other(Cause::Signal { name: signal_name(number), address })
        }
        Reason::Interrupt => {
            let stranger = || Cause::Signal { name: signal_name(libc::SIGSEGV), address: None };
            Trap::Other(interrupted.clone().map_or_else(stranger, |(cause, _)| cause))
        }
    };

    let process = Process::new(connection.pid);
    let (memory, mut modules) = (process.memory(), process.modules().unwrap_or_default());
    for module in &mut modules {
        module.is_driver = shared.drivers.values().any(|driver| driver.path == module.path);
    }
    let registers: nirscope_mesa::x86_64::Registers =
        bytemuck::try_pod_read_unaligned(stopped.registers).unwrap_or_default();
    let shader = stopped.shader.map(|shader| (shader.address, reader(&memory, shader)));
    let mut stop = nirscope_mesa::examine(&memory, &modules, &registers, trap, shader);
    let announced = Some(stopped.announced).filter(|name| stop.has_frame(name));
    stop.running_pass =
        announced.or(Some(stopped.running).filter(|name| !name.is_empty())).map(Into::into);
    stop.is_stalled = interrupted.is_some_and(|(_, is_stalled)| is_stalled);

    let own_compile = stopped.compile.map(Key);
    let translated = connection.translated.clone();
    let followed = stopped.shader.and_then(|shader| connection.shader(shader.number));
    // A driver's thread goes on to run shaders, long after it has finished with the last one.
    let followed = followed.filter(|followed| {
        own_compile.is_some() || nirscope_diagnosis::is_compiling(&stop, Some(&followed.timeline))
    });
    // The last shader that a thread compiled has no part in a later call's failure.
    if own_compile.is_none() && followed.is_none() && !nirscope_diagnosis::is_compiling(&stop, None)
    {
        (stop.shader, stop.in_hand) = (None, Vec::new());
    }
    Halt {
        is_running_shader: is_in_shader(&stop, &memory, &modules, registers.stack_pointer()),
        compile: own_compile.or(followed.as_ref().and_then(|followed| followed.timeline.compile)),
        timeline: followed.map(|followed| (followed.timeline.clone(), followed.invalid_step)),
        pid: connection.pid,
        stop,
        translated,
        thread: connection.stream.try_clone().ok(),
    }
}

/// Generated code has no unwind tables, and an application may have a JIT compiler of its own. So
/// the stack is searched for an address in a driver.
fn is_in_shader(stop: &Stop, memory: &impl Memory, modules: &[Module], stack_pointer: u64) -> bool {
    let is_in_driver =
        |word| modules.iter().any(|module| module.is_driver && module.range.contains(&word));
    let addresses = (stack_pointer..stack_pointer.saturating_add(MAX_SHADER_STACK_SIZE)).step_by(8);
    stop.frames.iter().any(|frame| frame.function.starts_with("_pocl_kernel_"))
        || stop.frames.last().is_some_and(|frame| frame.function == "<generated code>")
            && addresses.map_while(|address| memory.word(address)).any(is_in_driver)
}

/// Takes over from the probe's own reader, so that instructions keep their identities.
fn reader(memory: &impl Memory, shader: CurrentShader) -> Reader {
    let (address, count) = shader.known;
    let bytes = memory
        .bytes(address, count.min(MAX_KNOWN) as usize * size_of::<Known>())
        .unwrap_or_default();
    Reader::resume(bytemuck::pod_collect_to_vec(&bytes))
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number)
        .map_or_else(|_| format!("signal {number}"), |signal| signal.as_str().into())
}

/// The probe takes a SIGSEGV that is aimed at one thread from outside as a request to stop.
pub(super) fn interrupt(pid: i32, thread: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGSEGV) };
}

pub(super) fn running_threads(pid: i32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let running = |thread: std::fs::DirEntry| {
        let status = std::fs::read_to_string(thread.path().join("stat")).ok()?;
        status
            .rsplit_once(") ")?
            .1
            .starts_with('R')
            .then(|| thread.file_name().to_str()?.parse().ok())?
    };
    threads.filter_map(running).collect()
}

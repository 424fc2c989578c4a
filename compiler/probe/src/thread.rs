//! Each thread's state, and stopping a thread.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use nirscope_mesa::x86_64::Registers;
use nirscope_wire::{Event, Reason, Stopped};

use crate::link::Link;
use crate::owners::{Key, Owners};
use crate::signals::{self, SignalStack};
use crate::tracker::Tracker;

pub struct Thread {
    pub link: Link,
    pub tracker: Tracker,
    /// The application has loaded a driver or compiled on it, so it is not one of the driver's
    /// own.
    pub is_applications: bool,
    blind: bool,
    _signal_stack: Option<SignalStack>,
}

/// Frees the state when its thread ends.
struct Owner(Option<Box<RefCell<Thread>>>);

thread_local! {
    static OWNER: RefCell<Owner> = const { RefCell::new(Owner(None)) };
    /// For signal handlers: the first use of a thread-local with a destructor allocates.
    static STATE: Cell<*const RefCell<Thread>> = const { Cell::new(std::ptr::null()) };
    /// The thread is in our code, and its state may be half updated.
    static BUSY: Cell<bool> = const { Cell::new(false) };
    static COMPILE: Cell<Option<Key>> = const { Cell::new(None) };
    static INTERRUPTED: Cell<bool> = const { Cell::new(false) };
}

impl Thread {
    pub fn compile_begins(&mut self, key: Key) {
        self.is_applications = true;
        self.tracker.start_over();
        // One that has another inside it is announced again afterwards.
        if let Some(outer) = COMPILE.replace(Some(key)) {
            Owners::lock().compile_ends(outer);
        }
        Owners::lock().compile_begins(key);
        self.link.send(&Event::CompileBegan { key });
        self.link.flush();
    }

    pub fn compile_ends(&mut self) {
        if let Some(key) = COMPILE.take() {
            Owners::lock().compile_ends(key);
        }
        self.tracker.start_over();
        self.link.send(&Event::CompileEnded);
        self.link.flush();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        STATE.set(std::ptr::null());
    }
}

/// The compile call that this thread is in.
pub fn compile() -> Option<Key> {
    COMPILE.get()
}

/// That, or else the one that it may be helping with.
pub fn likely_compile() -> Option<Key> {
    compile().or_else(|| Owners::lock().only_compile())
}

/// Runs our own code on this thread's state. A panic in it costs the application nothing.
pub fn with(work: impl FnOnce(&mut Thread)) {
    if BUSY.replace(true) {
        return;
    }
    let errno = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
    if state().is_none() {
        create();
    }
    if let Some(mut thread) =
        state().and_then(|state| state.try_borrow_mut().ok()).filter(|thread| !thread.blind)
        && catch_unwind(AssertUnwindSafe(|| work(&mut thread))).is_err()
    {
        thread.blind = true;
        thread.link.send(&Event::Blind { reason: "the probe panicked" });
        thread.link.flush();
    }
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    BUSY.set(false);
}

/// Publishes the thread's registers, and waits until the supervisor kills the process or lets it
/// go on. Safe in a signal handler.
pub fn stop(reason: Reason, registers: &Registers) {
    let was_busy = BUSY.replace(true);
    let mut thread = state().and_then(|state| state.try_borrow_mut().ok());
    let mut spare = Link::default();
    let (link, tracker) = match thread.as_deref_mut() {
        Some(thread) => (&mut thread.link, Some(&thread.tracker)),
        None => (&mut spare, None),
    };
    let stopped = Event::Stopped(Stopped {
        reason,
        registers: bytemuck::bytes_of(registers),
        compile: compile(),
        shader: tracker.and_then(Tracker::current),
        announced: tracker.map_or("", Tracker::announced),
        running: tracker
            .and_then(|tracker| tracker.running(registers.stack_pointer()))
            .unwrap_or_default(),
    });
    if let Some(message) = stopped.write(&mut [0; 1024]) {
        link.finish(message);
    }
    drop(thread);
    BUSY.set(was_busy);
    if !was_busy {
        answer_interrupt(registers);
    }
}

pub fn is_in_nir_pass(stack: u64) -> bool {
    let thread = state().and_then(|state| state.try_borrow().ok());
    thread.is_some_and(|thread| {
        thread.tracker.running(stack).is_some_and(|name| name.starts_with("nir_"))
    })
}

pub fn is_busy() -> bool {
    BUSY.get()
}

/// Whether a fault on this thread is the driver's, wherever its program counter is.
pub fn is_in_driver() -> bool {
    let thread = state().and_then(|state| state.try_borrow().ok());
    thread.is_some_and(|thread| {
        compile().is_some() || !thread.is_applications && thread.tracker.current().is_some()
    })
}

/// Puts off an interrupt until the thread has left our code.
pub fn defer_interrupt() {
    INTERRUPTED.set(true);
}

/// Stops for an interrupt that was put off, if there is one.
pub fn answer_interrupt(registers: &Registers) {
    if INTERRUPTED.take() {
        stop(Reason::Interrupt, registers);
    }
}

fn state() -> Option<&'static RefCell<Thread>> {
    // SAFETY: the pointer is cleared before its owner frees it, and never leaves this thread.
    unsafe { STATE.get().as_ref() }
}

fn create() {
    static FORK_HANDLER: Once = Once::new();
    // SAFETY: the handler only touches our own state, and this runs once.
    FORK_HANDLER.call_once(|| unsafe {
        dlmalloc::enable_alloc_after_fork();
        libc::pthread_atfork(None, None, Some(forked));
    });
    // This fails only while the thread is ending.
    let _ = OWNER.try_with(|owner| {
        let thread = Box::new(RefCell::new(Thread {
            link: Link::default(),
            tracker: Tracker::default(),
            is_applications: false,
            blind: false,
            _signal_stack: signals::prepare_thread(),
        }));
        STATE.set(&raw const *thread);
        // A forked child's old state holds the signal stack that it still uses.
        std::mem::forget(owner.borrow_mut().0.replace(thread));
    });
}

/// A child must not write to its parent's connection.
extern "C" fn forked() {
    STATE.set(std::ptr::null());
    COMPILE.set(None);
    // SAFETY: this is the child's fork handler.
    unsafe { Owners::start_over() };
}

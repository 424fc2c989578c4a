//! Catches crashes, while the application believes that its own handlers are installed.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use nirscope_mesa::x86_64::Registers;
use nirscope_wire::Reason;

use crate::{attach, thread, x86_64};

const CAUGHT: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];
const STACK_SIZE: usize = 256 << 10;

/// What the application has asked for, for each signal that we catch.
struct Wanted(UnsafeCell<[libc::sigaction; CAUGHT.len()]>);

// SAFETY: an application that races to set one signal's action has no defined outcome anyway.
unsafe impl Sync for Wanted {}

// SAFETY: all zeros is the default action.
static WANTED: Wanted = Wanted(UnsafeCell::new(unsafe { mem::zeroed() }));
static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Lets us report a stack overflow.
pub struct SignalStack {
    _memory: Vec<u8>,
}

pub fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: all zeros is a valid action, and each slot is this signal's own.
        unsafe {
            let mut ours: libc::sigaction = mem::zeroed();
            ours.sa_sigaction = handle as *const () as usize;
            // Our own loads may fault while we handle a signal.
            ours.sa_flags =
                libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | libc::SA_RESTART;
            for (position, number) in CAUGHT.into_iter().enumerate() {
                real_sigaction(number, &ours, &raw mut (*WANTED.0.get())[position]);
            }
        }
        INSTALLED.store(true, Ordering::Release);
    });
}

/// Mesa's own threads block these signals, and a fault that is blocked kills without a word.
pub fn prepare_thread() -> Option<SignalStack> {
    // SAFETY: each structure is initialised before use, and the stack outlives its registration.
    unsafe {
        let mut caught: libc::sigset_t = mem::zeroed();
        for number in CAUGHT {
            libc::sigaddset(&mut caught, number);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &caught, ptr::null_mut());

        let mut current: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut current);
        // Rust gives its threads one with room for a single signal, and ours may nest.
        (current.ss_flags & libc::SS_DISABLE != 0 || current.ss_size < STACK_SIZE / 4).then(|| {
            let mut memory = Vec::<u8>::with_capacity(STACK_SIZE);
            let stack = libc::stack_t {
                ss_sp: memory.as_mut_ptr().cast(),
                ss_flags: 0,
                ss_size: STACK_SIZE,
            };
            libc::sigaltstack(&stack, ptr::null_mut());
            SignalStack { _memory: memory }
        })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let none = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: disabling the stack reads nothing through the null pointer.
        unsafe { libc::sigaltstack(&none, ptr::null_mut()) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller passes what the C library's function takes.
    unsafe {
        let Some(slot) = wanted(number) else { return real_sigaction(number, new, old) };
        let previous = *slot;
        if let Some(new) = new.as_ref() {
            *slot = *new;
        }
        if let Some(old) = old.as_mut() {
            *old = previous;
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn signal(number: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    type Signal = unsafe extern "C" fn(c_int, libc::sighandler_t) -> libc::sighandler_t;
    static REAL: OnceLock<usize> = OnceLock::new();
    // SAFETY: the slot is this signal's own, and the hidden function has this signature.
    unsafe {
        match wanted(number) {
            Some(slot) => {
                slot.replace(libc::sigaction { sa_sigaction: handler, ..mem::zeroed() })
                    .sa_sigaction
            }
            None => {
                let real = *REAL.get_or_init(|| attach::hidden_function(c"signal") as usize);
                mem::transmute::<usize, Signal>(real)(number, handler)
            }
        }
    }
}

unsafe fn real_sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Sigaction =
        unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    static REAL: OnceLock<usize> = OnceLock::new();
    let real = *REAL.get_or_init(|| attach::hidden_function(c"sigaction") as usize);
    // SAFETY: the hidden function has this signature.
    unsafe { mem::transmute::<usize, Sigaction>(real)(number, new, old) }
}

fn wanted(number: c_int) -> Option<*mut libc::sigaction> {
    let position = CAUGHT
        .iter()
        .position(|&caught| caught == number)
        .filter(|_| INSTALLED.load(Ordering::Acquire))?;
    Some(WANTED.0.get().cast::<libc::sigaction>().wrapping_add(position))
}

unsafe extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers to an SA_SIGINFO handler.
    let (details, machine) =
        unsafe { (&*info, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    let is_fault = details.si_code > 0;
    // SAFETY: a busy thread is running our code.
    if is_fault && thread::is_busy() && unsafe { x86_64::recover(machine) } {
        return;
    }
    let registers = Registers::from_context(machine);
    // SAFETY: `si_code` says which member of the union is set.
    let (address, from_outside) = unsafe {
        (
            is_fault.then(|| details.si_addr() as u64),
            !is_fault && details.si_pid() != libc::getpid(),
        )
    };

    // The supervisor interrupts with SIGSEGV, which Mesa's threads never block.
    if from_outside && number == libc::SIGSEGV && details.si_code == libc::SI_TKILL {
        return if thread::is_busy() {
            thread::defer_interrupt()
        } else {
            thread::stop(Reason::Interrupt, &registers)
        };
    }

    // SAFETY: the slot is this signal's own.
    let Some(action) = wanted(number).map(|slot| unsafe { *slot }) else { return };
    let is_fatal =
        action.sa_sigaction == libc::SIG_DFL || action.sa_sigaction == libc::SIG_IGN && is_fault;
    if !from_outside
        && (is_fatal || thread::is_in_driver() || attach::is_driver_code(registers.pc()))
    {
        thread::stop(Reason::Signal { number, address }, &registers);
    }
    // SAFETY: we pass on what the kernel gave us, as it would have.
    unsafe {
        if is_fatal {
            real_sigaction(number, &mem::zeroed(), ptr::null_mut());
            libc::raise(number);
        } else if action.sa_sigaction != libc::SIG_IGN {
            chain(&action, number, info, context);
        }
    }
}

/// Holds nothing that needs dropping, since the application's handler may never return.
unsafe fn chain(
    action: &libc::sigaction,
    number: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: a handler that takes one argument ignores the other two. Returning from our own
    // handler restores the mask.
    unsafe {
        let mut blocked = action.sa_mask;
        if action.sa_flags & libc::SA_NODEFER == 0 {
            libc::sigaddset(&mut blocked, number);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, ptr::null_mut());
        if let Some(slot) = wanted(number).filter(|_| action.sa_flags & libc::SA_RESETHAND != 0) {
            (*slot).sa_sigaction = libc::SIG_DFL;
        }
        mem::transmute::<usize, Handler>(action.sa_sigaction)(number, info, context);
    }
}

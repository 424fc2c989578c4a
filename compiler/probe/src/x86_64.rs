//! All the machine code: hook stubs, finding calls, and loads that may fault.

use std::arch::{asm, naked_asm};
use std::ffi::{c_char, c_void};
use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction};
use nirscope_mesa::x86_64::Registers;
use nirscope_mesa::{Footprint, Memory, WatchedBits, WatchedWord};

use crate::hooks::Hook;

/// Stands between a call and its target: calls [`trampoline`], then jumps on. So no frame of ours
/// is left on the stack while the target runs, and it may `longjmp` as it likes.
#[repr(C)]
pub struct Stub {
    code: [u8; 16],
    trampoline: u64,
    target: u64,
    hook: &'static Hook,
}

const CALL_SIZE: u64 = 6;

impl Stub {
    pub fn new(hook: &'static Hook, target: u64) -> Self {
        // call [rip + trampoline]; jmp [rip + target]
        let code = [0xff, 0x15, 10, 0, 0, 0, 0xff, 0x25, 12, 0, 0, 0, 0xcc, 0xcc, 0xcc, 0xcc];
        Self { code, trampoline: trampoline as *const () as u64, target, hook }
    }
}

/// Saves every register, not only those that the ABI lets a callee clobber: a compiler that has
/// seen the target knows which ones it really does.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        "sub rsp, 400",
        ".cfi_def_cfa_offset 416",
        ".set nirscope_slot, 0",
        ".irp register, rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15",
        "mov [rsp + nirscope_slot], \\register",
        ".set nirscope_slot, nirscope_slot + 8",
        ".endr",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movups [rsp + 144 + 16 * \\number], xmm\\number",
        ".endr",
        "mov rbx, rsp",
        ".cfi_def_cfa_register rbx",
        ".cfi_offset rbx, -392",
        "mov rdi, rsp",
        "mov rsi, [rsp + 400]",
        "and rsp, -16",
        "call {entered}",
        "mov rsp, rbx",
        "test al, al",
        ".cfi_def_cfa_register rsp",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movups xmm\\number, [rsp + 144 + 16 * \\number]",
        ".endr",
        ".set nirscope_slot, 0",
        ".irp register, rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11",
        "mov \\register, [rsp + nirscope_slot]",
        ".set nirscope_slot, nirscope_slot + 8",
        ".endr",
        "lea rsp, [rsp + 400]",
        ".cfi_def_cfa_offset 16",
        "jnz 2f",
        // Not back to the stub, but straight to its caller, with `true` for a result.
        "mov eax, 1",
        "add rsp, 8",
        ".cfi_def_cfa_offset 8",
        "2:",
        "ret",
        ".cfi_endproc",
        entered = sym entered,
    )
}

/// Returns whether the target is to run.
extern "C" fn entered(saved: &[u64; 17], return_address: u64) -> bool {
    // SAFETY: only stubs call the trampoline, and they are never unmapped.
    let stub = unsafe { &*((return_address - CALL_SIZE) as *const Stub) };
    let stack = saved[7] + 408;
    if stub.hook.is_idle(stack) {
        return true;
    }
    // As they will be at the target's first instruction.
    let mut values = *saved;
    values[7] = stack;
    values[16] = stub.target;
    stub.hook.run(&Registers::new(values))
}

/// Every loader looks a driver's entry point up before it calls anything in it. We jump to the
/// real function, so that `RTLD_NEXT` still sees the true caller.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rsi",
        "call {before}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        before = sym crate::attach::before_lookup,
    )
}

/// Our own memory. A wild pointer faults, and our signal handler makes the load fail instead.
pub struct OwnMemory;

/// `mov rax, [rax]`, and a no-op that marks it as ours.
const GUARDED_LOAD: [u8; 7] = [0x48, 0x8b, 0x00, 0x0f, 0x1f, 0x40, 0x4e];

impl Memory for OwnMemory {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        let (value, failed) = Self::load(address);
        (failed == 0).then_some(value)
    }
}

impl OwnMemory {
    pub fn still_holds(Footprint { words, parts }: &Footprint) -> bool {
        // SAFETY: the pointers and counts are the vectors', and `recover` deals with a fault.
        unsafe { compare(words.as_ptr(), words.len(), parts.as_ptr(), parts.len()) }
    }

    #[inline(always)]
    fn load(address: u64) -> (u64, u64) {
        let (value, failed): (u64, u64);
        // SAFETY: it only reads, and `recover` deals with a fault.
        unsafe {
            asm!(
                ".byte 0x48, 0x8b, 0x00, 0x0f, 0x1f, 0x40, 0x4e",
                inout("rax") address => value,
                inout("rdx") 0u64 => failed,
                options(nostack, readonly, preserves_flags),
            );
        }
        (value, failed)
    }
}

/// This far into [`compare`], past all its loads, it returns false.
const COMPARE_SIZE: u64 = 512;

/// Whether memory is as it was. This runs before and after every pass, and the compiler's own loop
/// is twice as long, since it has to test each load for a fault.
#[unsafe(naked)]
unsafe extern "C" fn compare(
    words: *const WatchedWord,
    word_count: usize,
    parts: *const WatchedBits,
    part_count: usize,
) -> bool {
    naked_asm!(
        ".cfi_startproc",
        "2:",
        ".macro nirscope_compare next, count, size, step",
        "jmp 4f",
        "3:",
        ".set nirscope_entry, 0",
        ".rept \\step",
        "mov r8, [\\next + nirscope_entry]",
        "mov r8, [r8]",
        "xor r8, [\\next + nirscope_entry + 8]",
        ".if \\size == {part_size}",
        "and r8, [\\next + nirscope_entry + 16]",
        ".endif",
        "or rax, r8",
        ".set nirscope_entry, nirscope_entry + \\size",
        ".endr",
        "jnz 5f",
        "add \\next, \\step * \\size",
        "4:",
        "sub \\count, \\step",
        "jae 3b",
        "add \\count, \\step",
        ".endm",
        "xor eax, eax",
        "nirscope_compare rdi, rsi, {word_size}, 8",
        "nirscope_compare rdi, rsi, {word_size}, 1",
        "nirscope_compare rdx, rcx, {part_size}, 8",
        "nirscope_compare rdx, rcx, {part_size}, 1",
        ".purgem nirscope_compare",
        "mov eax, 1",
        "ret",
        ".org 2b + {size}, 0xcc",
        "5:",
        "xor eax, eax",
        "ret",
        ".cfi_endproc",
        word_size = const size_of::<WatchedWord>(),
        part_size = const size_of::<WatchedBits>(),
        size = const COMPARE_SIZE,
    )
}

/// Makes a guarded load that faulted report its failure.
///
/// # Safety
/// The thread must have been running our code, so that its program counter can be read.
pub unsafe fn recover(context: &mut libc::mcontext_t) -> bool {
    let (pc, registers) = (context.gregs[libc::REG_RIP as usize] as u64, &mut context.gregs);
    let comparing = compare as *const () as u64;
    if (comparing..comparing + COMPARE_SIZE).contains(&pc) {
        registers[libc::REG_RIP as usize] = (comparing + COMPARE_SIZE) as i64;
        return true;
    }
    // SAFETY: by this function's contract.
    let guarded = unsafe { *(pc as *const [u8; 7]) } == GUARDED_LOAD;
    if guarded {
        registers[libc::REG_RIP as usize] += GUARDED_LOAD.len() as i64;
        registers[libc::REG_RDX as usize] = 1;
    }
    guarded
}

/// A `call` or `jmp` with a 32-bit displacement, which ends the instruction.
pub struct Branch {
    pub end: u64,
    pub target: u64,
}

/// Whatever looks like a branch. Some are only bytes within other instructions.
pub fn possible_branches(code: &[u8], address: u64) -> impl Iterator<Item = Branch> {
    memchr::memchr2_iter(0xe8, 0xe9, code).filter_map(move |at| {
        let displacement = i32::from_le_bytes(*code[at + 1..].first_chunk()?);
        let end = address + at as u64 + 5;
        Some(Branch { end, target: end.wrapping_add_signed(displacement.into()) })
    })
}

/// The real branches of one function.
pub fn branches(code: &[u8], address: u64) -> impl Iterator<Item = Branch> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let is_branch = |instruction: &Instruction| {
        matches!(instruction.code(), Code::Call_rel32_64 | Code::Jmp_rel32_64)
    };
    decoder
        .into_iter()
        .filter(is_branch)
        .map(|branch| Branch { end: branch.next_ip(), target: branch.near_branch64() })
}

/// Whether a branch anywhere in `from` can reach all of `to`.
pub fn within_reach(from: &Range<u64>, to: &Range<u64>) -> bool {
    from.end.max(to.end) - from.start.min(to.start) < i32::MAX as u64
}

/// # Safety
/// `end` must be the end of a writable branch that no thread is running, within reach of `target`.
pub unsafe fn retarget(end: u64, target: u64) {
    // SAFETY: by this function's contract.
    unsafe { ((end - 4) as *mut i32).write_unaligned(target.wrapping_sub(end) as i32) }
}

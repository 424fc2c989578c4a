//! Registers, the calling convention and machine code.

use bytemuck::{Pod, Zeroable};
use gimli::{Register, X86_64};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

use crate::Memory;

/// A thread's registers, in DWARF's numbering.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    values: [u64; 17],
    /// A bit for each register whose value is known.
    known: u64,
}

pub(crate) const STACK_POINTER: Register = X86_64::RSP;
pub(crate) const RETURN_ADDRESS: Register = X86_64::RA;
pub(crate) const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
pub(crate) const ARGUMENTS: [Register; 6] =
    [X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::RCX, X86_64::R8, X86_64::R9];

/// An instruction that calls or takes the address of something, or loads from there.
pub(crate) struct Reference {
    pub from: u64,
    pub target: u64,
    pub is_load: bool,
}

pub(crate) fn references(code: &[u8], address: u64) -> impl Iterator<Item = Reference> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions.filter_map(|instruction| {
        let (target, is_load) = match instruction.is_ip_rel_memory_operand() {
            true => (instruction.ip_rel_memory_address(), instruction.mnemonic() != Mnemonic::Lea),
            false => (instruction.is_call_near().then(|| instruction.near_branch_target())?, false),
        };
        Some(Reference { from: instruction.ip(), target, is_load })
    })
}

/// Whether the start of a function leaves the registers that hold its arguments as they were.
pub(crate) fn keeps_arguments(code: &[u8]) -> bool {
    use iced_x86::Register::{R8, R9, RCX, RDI, RDX, RSI};
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().all(|instruction| {
        let only_reads =
            matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Test | Mnemonic::Cmp);
        let writes = !only_reads
            && [RDI, RSI, RDX, RCX, R8, R9].contains(&instruction.op0_register().full_register());
        !writes
            && matches!(
                instruction.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch
            )
    })
}

impl Registers {
    /// As debuggers call them, in the order that [`Registers::new`] takes.
    pub const NAMES: [&str; 17] = [
        "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12",
        "r13", "r14", "r15", "rip",
    ];

    pub fn new(values: [u64; 17]) -> Self {
        Self { values, known: !0 }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn from_context(context: &libc::mcontext_t) -> Self {
        use libc::*;
        let order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        Self::new(order.map(|register| context.gregs[register as usize] as u64))
    }

    /// From the words of a core file's `elf_prstatus`.
    pub(crate) fn from_status(status: &[u64]) -> Option<Self> {
        // The index of each register in `user_regs_struct`, which is the same on any host.
        const ORDER: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
        let saved: &[u64; 27] = status.get(14..)?.first_chunk()?;
        Some(Self::new(ORDER.map(|index| saved[index])))
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(RETURN_ADDRESS.0)]
    }

    pub fn stack_pointer(&self) -> u64 {
        self.values[usize::from(STACK_POINTER.0)]
    }

    /// An integer argument, for a thread that is at a function's first instruction.
    pub fn argument(&self, position: usize, memory: &impl Memory) -> Option<u64> {
        match position.checked_sub(ARGUMENTS.len()) {
            None => self.get(ARGUMENTS[position]),
            Some(spilled) => memory.word(self.stack_pointer().wrapping_add(8 + 8 * spilled as u64)),
        }
    }

    /// The caller of a thread that has just made a call, for when nothing describes the callee.
    pub fn returned(&self, memory: &impl Memory) -> Option<Self> {
        let mut caller = *self;
        caller.set(RETURN_ADDRESS, memory.word(self.stack_pointer() & !7)?);
        caller.set(STACK_POINTER, self.stack_pointer().wrapping_add(8));
        Some(caller)
    }

    pub(crate) fn get(&self, register: Register) -> Option<u64> {
        self.values
            .get(usize::from(register.0))
            .copied()
            .filter(|_| self.known >> register.0 & 1 != 0)
    }

    pub(crate) fn set(&mut self, register: Register, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(register.0)) {
            *slot = value;
            self.known |= 1 << register.0;
        }
    }
}

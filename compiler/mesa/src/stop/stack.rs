//! Unwinds a thread's stack, and names its frames and their variables.

use std::borrow::Cow;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection,
};
use nirscope_evidence::Frame;

use crate::dwarf::{self, Location, Machine, Variable};
use crate::x86_64::{self, CALLEE_SAVED, RETURN_ADDRESS, Registers, STACK_POINTER};
use crate::{Image, Memory, Module};

const MAX_FRAMES: usize = 256;

#[derive(Default)]
pub struct Stack {
    /// Innermost first, with a frame for each inlined function.
    pub frames: Vec<Frame>,
    /// For each frame. Only the driver's C and C++ frames have any.
    variables: Vec<Vec<Variable>>,
    /// The innermost driver on the stack, and its load bias.
    pub driver: Option<(&'static Image, u64)>,
    /// Those whose code is in some file.
    pub calls: Vec<Call>,
}

/// A real frame, which holds those of the functions that were inlined into it.
pub struct Call {
    pub image: &'static Image,
    pub bias: u64,
    /// Before loading.
    pub address: u64,
    pub stack_pointer: u64,
    cfa: Option<u64>,
    pub frames: Range<usize>,
}

/// How to get from a frame to its caller's.
struct Unwound {
    cfa: u64,
    caller: Option<Registers>,
    /// The caller was interrupted by a signal; it did not make a call.
    interrupted: bool,
}

impl Stack {
    pub fn unwind(memory: &impl Memory, modules: &[Module], start: &Registers) -> Self {
        let mut stack = Self::default();
        let (mut next, mut exact) = (Some(*start), true);
        while let Some(registers) = next.filter(|_| stack.frames.len() < MAX_FRAMES) {
            // A return address may already be in the next line, or even the next function.
            let pc = registers.pc().wrapping_sub(u64::from(!exact));
            let module = modules.iter().find(|module| module.range.contains(&pc));
            let Some((module, image)) =
                module.and_then(|module| Some((module, Image::open(&module.path).ok()?)))
            else {
                let is_code = memory.word(pc & !7).is_some();
                let function =
                    if is_code { "<generated code>" } else { "<no code at this address>" };
                stack.push(Frame { function: function.into(), ..Frame::default() }, Vec::new());
                next = registers.returned(memory).filter(|_| exact && !is_code);
                exact = false;
                continue;
            };
            let bias = module.bias(image);
            let address = pc.wrapping_sub(bias);
            let mut machine =
                Machine { memory, registers: &registers, bias, cfa: None, frame_base: None };
            let unwound = unwind_frame(image, address, &machine);
            machine.cfa = unwound.as_ref().map(|unwound| unwound.cfa);

            let frames = symbolize(image, module, address);
            let own = stack.frames.len()..stack.frames.len() + frames.len();
            stack.calls.push(Call {
                image,
                bias,
                address,
                stack_pointer: registers.stack_pointer(),
                cfa: machine.cfa,
                frames: own,
            });
            let is_rust = frames
                .iter()
                .filter_map(|frame| frame.file.as_ref())
                .any(|file| file.ends_with(".rs"));
            let mut variables = Vec::new();
            if module.is_driver {
                stack.driver.get_or_insert((image, bias));
                if !is_rust {
                    variables = dwarf::variables_at(image, address, machine);
                }
            }
            variables.resize(frames.len(), Vec::new());
            for (frame, variables) in frames.into_iter().zip(variables) {
                stack.push(frame, variables);
            }

            exact = unwound.as_ref().is_some_and(|unwound| unwound.interrupted);
            next = unwound.and_then(|unwound| unwound.caller).filter(|caller| caller.pc() != 0);
        }
        stack
    }

    /// The registers as the innermost function was given them, if it has done no more than its
    /// prologue.
    pub fn entry_registers(&self, now: &Registers) -> Option<Registers> {
        let call = self.calls.first().filter(|call| call.frames.start == 0)?;
        let function = call.image.symbol_at(call.address)?;
        let done = call.image.code(function)?.get(..(call.address - function.address) as usize)?;
        let mut entry = *now;
        entry.set(STACK_POINTER, call.cfa?.wrapping_sub(8));
        x86_64::keeps_arguments(done).then_some(entry)
    }

    /// Each with the position of its frame, innermost first.
    pub fn variables(&self) -> impl Iterator<Item = (usize, &Variable)> {
        let frames = self.variables.iter().enumerate();
        frames
            .flat_map(|(frame, variables)| variables.iter().map(move |variable| (frame, variable)))
    }

    pub fn pointers_to(&self, ty: &str) -> impl Iterator<Item = u64> {
        let pointers = self.variables().filter(move |(_, variable)| variable.points_to == Some(ty));
        pointers.map(|(_, variable)| variable.value).filter(|&pointer| pointer != 0)
    }

    fn push(&mut self, frame: Frame, variables: Vec<Variable>) {
        self.frames.push(frame);
        self.variables.push(variables);
    }
}

fn unwind_frame(image: &Image, address: u64, machine: &Machine<impl Memory>) -> Option<Unwound> {
    let (index_at, index) = image.section(".eh_frame_hdr")?;
    let (table_at, table) = image.section(".eh_frame")?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_at).set_eh_frame(table_at);
    let table = EhFrame::new(table, LittleEndian);
    let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
    let entry =
        index.table()?.fde_for_address(&table, &bases, address, EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&table, &bases, &mut context, address).ok()?;

    let evaluate = |expression: &gimli::UnwindExpression<usize>, initial| {
        machine
            .evaluate(expression.get(&table).ok()?, entry.cie().encoding(), initial)
            .map(Location::number)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            machine.registers.get(*register)?.wrapping_add_signed(*offset)
        }
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    let mut caller = Registers::default();
    caller.set(STACK_POINTER, cfa);
    for register in CALLEE_SAVED {
        if let Some(value) = machine.registers.get(register) {
            caller.set(register, value);
        }
    }
    for (register, rule) in row.registers() {
        let value = match rule {
            RegisterRule::SameValue => machine.registers.get(*register),
            RegisterRule::Offset(offset) => machine.load(cfa.wrapping_add_signed(*offset), 8),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => machine.registers.get(*other),
            RegisterRule::Expression(expression) => {
                evaluate(expression, Some(cfa)).and_then(|at| machine.load(at, 8))
            }
            RegisterRule::ValExpression(expression) => evaluate(expression, Some(cfa)),
            _ => None,
        };
        if let Some(value) = value {
            caller.set(*register, value);
        }
    }
    let caller = caller.get(RETURN_ADDRESS).map(|_| caller);
    Some(Unwound { cfa, caller, interrupted: entry.is_signal_trampoline() })
}

/// At least one frame: the functions inlined at an address, then the one that holds them.
fn symbolize(image: &Image, module: &Module, address: u64) -> Vec<Frame> {
    let library = module.path.file_name().map(|name| name.to_string_lossy().into_owned());
    let from_symbols = || match image.symbol_at(address) {
        Some(symbol) => demangle(String::from_utf8_lossy(symbol.name)),
        None => format!("{}+{address:#x}", library.as_deref().unwrap_or_default()),
    };
    let blank = Frame { library: library.clone(), in_driver: module.is_driver, ..Frame::default() };

    let mut frames = Vec::new();
    image.with_lines(|lines| {
        let mut found = lines.find_frames(address).skip_all_loads().ok()?;
        while let Ok(Some(frame)) = found.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            frames.push(Frame {
                function: name.map_or_else(from_symbols, demangle),
                file: frame.location.as_ref().and_then(|location| location.file).map(Into::into),
                line: frame.location.and_then(|location| location.line),
                ..blank.clone()
            });
        }
        Some(())
    });
    if frames.is_empty() {
        frames.push(Frame { function: from_symbols(), ..blank });
    }
    frames
}

/// Also drops the suffix of a compiler's clone, such as `.part.0`.
fn demangle(name: Cow<str>) -> String {
    match addr2line::demangle_auto(Cow::Borrowed(&name), None) {
        Cow::Owned(demangled) if name.starts_with("_R") => Frame::rust_path(&demangled),
        Cow::Owned(demangled) => demangled,
        Cow::Borrowed(plain) => plain.split('.').next().unwrap_or(plain).into(),
    }
}

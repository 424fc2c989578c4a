//! Gathers the evidence from a thread that has stopped.

mod complaints;
mod passes;
mod printf;
mod stack;
mod thread;
mod translator;

pub use passes::{is_optional_pass, is_pass_name, split_moment};
pub use thread::{Thread, abort_message};

use nirscope_evidence::{Cause, InHand, Stop};

use nix::sys::signal::Signal;

use crate::dwarf::{SECOND_ARGUMENT, Variable};
use crate::x86_64::Registers;
use crate::{Image, Memory, Module, Nir, Object, Reader};
use stack::Stack;

/// How many of the driver's innermost frames are searched for instructions being worked on.
const FRAMES_IN_HAND: usize = 6;

const NEAR_STACK_POINTER: u64 = 64 << 10;

/// Why a thread stopped. For the first three, it stands at that function's first instruction.
pub enum Trap {
    /// `_vtn_fail`.
    Translator,
    /// `__assert_fail`.
    Assertion,
    /// `nir_print_shader_annotated`, called by Mesa's validator.
    Validation,
    /// A signal may be only the end of one of those, if no hook was there to see it.
    Other(Cause),
}

/// `shader` is the one that passes last ran on, if known, and `reader` has been reading it.
pub fn examine(
    memory: &impl Memory,
    modules: &[Module],
    registers: &Registers,
    trap: Trap,
    shader: Option<(u64, Reader)>,
) -> Stop {
    examine_stack(memory, &Stack::unwind(memory, modules, registers), registers, trap, shader)
}

/// `address` is the one in the signal's `siginfo_t`.
pub fn signal_cause(number: i32, address: Option<u64>) -> Cause {
    let signal = Signal::try_from(number).ok();
    let is_fault = matches!(signal, Some(Signal::SIGSEGV | Signal::SIGBUS));
    let name = signal.map_or_else(|| format!("signal {number}"), |signal| signal.to_string());
    Cause::Signal { name, address: address.filter(|_| is_fault) }
}

fn string(memory: &impl Memory, stack: &Stack, name: &str) -> Option<String> {
    let mut named = stack.variables().filter(|(_, variable)| variable.name == name);
    named.find_map(|(_, variable)| memory.string(variable.value).ok())
}

/// The text that Mesa's validator was given, if that is running.
fn moment(memory: &impl Memory, stack: &Stack) -> Option<String> {
    let validator =
        stack.frames.iter().position(|frame| frame.function == "nir_validate_shader")?;
    let is_passed = |(frame, variable): &(usize, &Variable)| {
        *frame == validator + 1 && variable.name == SECOND_ARGUMENT
    };
    let passed = || memory.string(stack.variables().find(is_passed)?.1.value).ok();
    string(memory, stack, "when").or_else(passed).or_else(|| Some(stack.pass_macro(memory)?.1))
}

fn examine_stack(
    memory: &impl Memory,
    stack: &Stack,
    registers: &Registers,
    trap: Trap,
    shader: Option<(u64, Reader)>,
) -> Stop {
    let argument = |position| registers.argument(position, memory).unwrap_or(0);
    let text = |position| memory.string(argument(position)).unwrap_or_default();
    let is_in = |function: &str| stack.frames.iter().any(|frame| frame.function == function);
    let when = || moment(memory, stack);
    let mut errors = None;
    let mut builder = None;
    let mut stop = Stop::new(match trap {
        Trap::Translator => {
            builder = Some(argument(0));
            Cause::Translator { message: printf::format(&text(3), memory, (4..).map(argument)) }
        }
        Trap::Assertion => Cause::Assertion {
            expression: text(0),
            file: text(1),
            line: argument(2) as u32,
            function: text(3),
        },
        Trap::Validation => {
            errors = Some(argument(2));
            Cause::Validation { when: when() }
        }
        Trap::Other(Cause::Signal { .. }) if is_in("_vtn_fail") => Cause::Translator {
            message: string(memory, stack, "fmt").unwrap_or_else(|| "its message is gone".into()),
        },
        Trap::Other(Cause::Signal { .. }) if is_in("nir_validate_shader") => {
            Cause::Validation { when: when() }
        }
        Trap::Other(cause) => cause,
    });

    if let Cause::Signal { address: Some(address), .. } = stop.cause {
        stop.is_stack_exhausted = address.abs_diff(registers.stack_pointer()) < NEAR_STACK_POINTER;
    }
    if let Some((image, bias)) = stack.driver
        && let Ok(nir) = Nir::load(image, bias, memory)
    {
        let builder = builder.or_else(|| stack.pointers_to("vtn_builder").next());
        let driver = Driver { image, nir: &nir, memory, stack };
        driver.read_compiler(&mut stop, builder, errors, shader);
        stop.tables = nir.tables.into();
    }
    stop.frames.clone_from(&stack.frames);
    stop
}

struct Driver<'a, M> {
    image: &'a Image,
    nir: &'a Nir,
    memory: &'a M,
    stack: &'a Stack,
}

impl<M: Memory> Driver<'_, M> {
    fn read_compiler(
        &self,
        stop: &mut Stop,
        builder: Option<u64>,
        errors: Option<u64>,
        hint: Option<(u64, Reader)>,
    ) {
        let translator = builder.and_then(|builder| translator::State::new(self.image, builder));
        stop.translator = translator.as_ref().and_then(|state| state.read(self.memory).ok());

        let translated = translator.as_ref().and_then(|state| state.shader(self.memory));
        let Some(address) =
            translated.or_else(|| self.shader_on_stack(hint.as_ref().map(|hint| hint.0)))
        else {
            return;
        };
        let mut reader =
            hint.filter(|hint| hint.0 == address).map(|hint| hint.1).unwrap_or_default();
        let mut walk = reader.walk(self.nir, self.memory, address, true);

        if let Some(errors) = errors {
            stop.complaints =
                complaints::read(self.image, self.memory, errors, |object| walk.site_at(object));
        }
        let first = self.stack.frames.iter().position(|frame| frame.in_driver).unwrap_or(0);
        for (frame, variable) in
            self.stack.variables().take_while(|(frame, _)| *frame < first + FRAMES_IN_HAND)
        {
            if let Some((function, instr)) =
                self.instruction(variable).and_then(|at| walk.adopt(at))
                && !stop.in_hand.iter().any(|held| (held.function, held.instr) == (function, instr))
            {
                stop.in_hand.push(InHand {
                    frame,
                    variable: variable.name.into(),
                    function,
                    instr,
                });
            }
        }
        if let (Some(state), Some(translator)) = (&translator, &mut stop.translator) {
            translator.result = state.result(self, &mut walk);
        }
        stop.shader = Some(walk.finish());
    }

    /// The hinted shader, unless the stack shows only others.
    fn shader_on_stack(&self, hint: Option<u64>) -> Option<u64> {
        let owners = |ty, object| {
            self.stack.pointers_to(ty).filter_map(move |at| self.nir.owner(self.memory, object, at))
        };
        let seen = Vec::from_iter(
            owners("nir_shader", Object::Shader).chain(owners("nir_function_impl", Object::Body)),
        );
        let hint = hint.filter(|&shader| self.nir.is_shader(self.memory, shader));
        hint.filter(|hint| seen.is_empty() || seen.contains(hint)).or(seen.first().copied())
    }

    /// The instruction that a variable points to, or whose value it points to.
    fn instruction(&self, variable: &Variable) -> Option<u64> {
        match Object::of(variable.points_to.filter(|_| variable.value != 0)?)? {
            Object::Def => self.nir.instr_of_def(self.memory, variable.value),
            object => (object == Object::Instr).then_some(variable.value),
        }
    }
}

//! A thread that a debugger holds or a core file keeps, with no probe to say why it stopped.

use nirscope_evidence::{Cause, Frame, Stop};

use super::stack::Stack;
use super::{Trap, examine_stack, moment};
use crate::x86_64::Registers;
use crate::{Image, Memory, Module, Nir, Object, Reader};

pub struct Thread<'a, M> {
    memory: &'a M,
    registers: Registers,
    stack: Stack,
}

impl<'a, M: Memory> Thread<'a, M> {
    pub fn unwind(memory: &'a M, modules: &[Module], registers: Registers) -> Self {
        Self { memory, registers, stack: Stack::unwind(memory, modules, &registers) }
    }

    /// Innermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.stack.frames
    }

    /// The innermost driver on the stack, and its load bias.
    pub fn driver(&self) -> Option<(&'static Image, u64)> {
        self.stack.driver
    }

    /// `cause` is the signal that stopped it, or [`Cause::Paused`].
    pub fn examine(&self, cause: Cause, shader: Option<(u64, Reader)>) -> Stop {
        let entry = self.stack.entry_registers(&self.registers).filter(|_| cause == Cause::Paused);
        let has_errors = || {
            entry.and_then(|entry| entry.argument(2, self.memory)).is_some_and(|errors| errors != 0)
        };
        let is_in = |name: &str| {
            self.frames().iter().any(|frame| frame.function.trim_start_matches("__GI_") == name)
        };
        let aborted = || Trap::Other(Cause::Signal { name: "SIGABRT".into(), address: None });
        let trap = match entry
            .and(self.frames().first())
            .map(|frame| frame.function.trim_start_matches("__GI_"))
        {
            Some("_vtn_fail") => Trap::Translator,
            // The validator's own assertions are failed validations.
            Some("__assert_fail") if is_in("nir_validate_shader") => aborted(),
            Some("__assert_fail") => Trap::Assertion,
            Some("nir_print_shader_annotated") if has_errors() => Trap::Validation,
            _ if cause == Cause::Paused
                && ["_vtn_fail", "dump_errors", "abort"].into_iter().any(is_in) =>
            {
                aborted()
            }
            _ => Trap::Other(cause),
        };
        let mut stop =
            examine_stack(self.memory, &self.stack, &entry.unwrap_or(self.registers), trap, shader);
        stop.running_pass = self.stack.running_pass(self.memory);
        stop
    }

    /// Mesa's text for the validation or the pass macro that is under way.
    pub fn moment(&self) -> Option<String> {
        moment(self.memory, &self.stack).or_else(|| Some(self.stack.pass_macro(self.memory)?.1))
    }

    pub fn is_nested_call(&self) -> bool {
        self.stack.is_nested_call()
    }

    /// The driver's variables that point into a shader, from the frame with this stack pointer
    /// outwards, and then those further in.
    pub fn objects(&self, stack_pointer: u64) -> impl Iterator<Item = (Object, u64)> {
        let first = self.stack.calls.iter().find(|call| call.stack_pointer >= stack_pointer);
        let first = first.map_or(0, |call| call.frames.start);
        let outer = self.stack.variables().filter(move |(frame, _)| *frame >= first);
        let inner = self.stack.variables().filter(move |(frame, _)| *frame < first);
        outer
            .chain(inner)
            .filter_map(|(_, variable)| Some((Object::of(variable.points_to?)?, variable.value)))
    }

    /// A pointer that is a variable of the frame with this stack pointer, and the name of its
    /// struct.
    pub fn pointer(&self, name: &str, stack_pointer: u64) -> Option<(&'static str, u64)> {
        let call = self.stack.calls.iter().find(|call| call.stack_pointer == stack_pointer)?;
        let mut named = self
            .stack
            .variables()
            .filter(|(frame, variable)| call.frames.contains(frame) && variable.name == name);
        // Functions that were inlined into each other may each have one.
        let (_, variable) =
            named.next().filter(|(_, first)| named.all(|(_, other)| other.value == first.value))?;
        Some((variable.points_to?, variable.value))
    }

    /// The shader that the code at a frame is working on.
    pub fn shader(&self, nir: &Nir, stack_pointer: u64) -> Option<u64> {
        let translated = || {
            super::translator::State::new(self.driver()?.0, self.builder()?)?.shader(self.memory)
        };
        self.objects(stack_pointer)
            .find_map(|(object, at)| nir.owner(self.memory, object, at))
            .or_else(translated)
    }

    /// The `nir_def` that the translator has made for a SPIR-V id, if it is running and has.
    pub fn translation(&self, id: u32) -> Option<u64> {
        super::translator::State::new(self.driver()?.0, self.builder()?)?
            .def_of(self.memory, id.into())
    }

    fn builder(&self) -> Option<u64> {
        self.stack.pointers_to("vtn_builder").next()
    }
}

/// What glibc printed before it aborted, such as a failed assertion.
pub fn abort_message(memory: &impl Memory, modules: &[Module]) -> Option<String> {
    let libc = modules.iter().find(|module| module.path.ends_with("libc.so.6"))?;
    let image = Image::open(&libc.path).ok()?;
    let pointer = libc.bias(image).wrapping_add(image.symbol("__abort_msg")?.address);
    // The text follows its size.
    memory.string(memory.word(pointer).filter(|&message| message != 0)?.wrapping_add(4)).ok()
}

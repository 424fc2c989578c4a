//! Which of Mesa's functions we hook, and what a call to each one means.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nirscope_evidence::Level;
use nirscope_mesa::x86_64::Registers;
use nirscope_mesa::{Memory, is_optional_pass, is_pass_name};
use nirscope_wire::{Depth, Event, Reason};

use crate::attach::Driver;
use crate::screen::Sighting;
use crate::thread::{self, Thread};
use crate::x86_64::OwnMemory;

const MAX_MODULE_WORDS: u64 = 1 << 26;

pub enum Hook {
    /// `comma_separated_list_contains(list, name)`: with `NIR_SKIP` set, the macros ask this
    /// about each pass by name.
    Announce(&'static Driver),
    /// `nir_metadata_set_validation_flag(shader)`: a `NIR_PASS` is about to run.
    Begin(&'static Driver),
    /// `nir_validate_shader(shader, when)`, which we skip for IR that it has already passed. That
    /// is two calls in three, and would be most of a compile's time.
    Validate(&'static Driver),
    Pass(&'static Driver, &'static str),
    /// `nir_shader_clone(context, shader)`.
    Clone,
    /// `spirv_to_nir(words, count, ...)`.
    Translate,
    /// `nir_print_shader_annotated(shader, file, errors)`.
    Annotate,
    TranslatorFailure,
    Assertion,
}

/// With no validation after a pass, its result is seen only at the next hook. These come after the
/// last.
const LAST_SIGHTS: &[&str] =
    &["nir_sweep", "nir_serialize", "nir_shader_gather_info", "lp_build_nir_llvm"];

pub fn choose(symbol: &'static [u8], driver: &'static Driver) -> Option<Hook> {
    let has_macros = driver.level == Level::Asserts;
    match str::from_utf8(symbol).ok()? {
        "_vtn_fail" => Some(Hook::TranslatorFailure),
        "nir_print_shader_annotated" if has_macros => Some(Hook::Annotate),
        "nir_metadata_set_validation_flag" => Some(Hook::Begin(driver)),
        "nir_validate_shader" => Some(Hook::Validate(driver)),
        name if has_macros && name.starts_with("comma_separated_list_contains") => {
            Some(Hook::Announce(driver))
        }
        _ if driver.depth != Depth::Followed => None,
        "spirv_to_nir" => Some(Hook::Translate),
        "nir_shader_clone" => Some(Hook::Clone),
        name => (is_pass_name(name) || !has_macros && LAST_SIGHTS.contains(&name))
            .then_some(Hook::Pass(driver, name)),
    }
}

/// Counts a run of an optional pass.
fn is_past_allowance() -> bool {
    static ALLOWED: LazyLock<Option<usize>> =
        LazyLock::new(|| std::env::var(nirscope_wire::OPTIONAL_RUNS_VARIABLE).ok()?.parse().ok());
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    ALLOWED.is_some_and(|allowed| RUNS.fetch_add(1, Ordering::Relaxed) >= allowed)
}

impl Hook {
    /// Most calls are a pass's own helpers, and are turned away here.
    pub fn is_idle(&self, stack: u64) -> bool {
        matches!(self, Hook::Pass(..)) && thread::is_in_nir_pass(stack)
    }

    /// Returns whether the hooked function is to run.
    pub fn run(&self, registers: &Registers) -> bool {
        let arguments =
            [0, 1, 2, 3].map(|position| registers.argument(position, &OwnMemory).unwrap_or(0));
        let mut is_needed = true;
        match *self {
            Hook::TranslatorFailure => thread::stop(Reason::Translator, registers),
            Hook::Assertion => thread::stop(Reason::Assertion, registers),
            Hook::Annotate if arguments[2] != 0 => thread::stop(Reason::Validation, registers),
            _ => thread::with(|thread| {
                is_needed = self.observe(thread, registers.stack_pointer(), arguments)
            }),
        }
        thread::answer_interrupt(registers);
        is_needed
    }

    /// `None` if the call is to be followed.
    fn screen(&self, thread: &mut Thread, [shader, when, ..]: [u64; 4]) -> Option<bool> {
        let screen = &mut thread.tracker.screen;
        match *self {
            Hook::Announce(driver) | Hook::Begin(driver) if driver.depth != Depth::Followed => {
                if let Hook::Begin(_) = self {
                    screen.begin();
                } else {
                    screen.announce();
                }
                (!screen.is_wary()).then_some(true)
            }
            Hook::Validate(driver) if driver.depth != Depth::Followed => {
                let sighting = screen.validate(driver, shader, when);
                if sighting == Sighting::Verified {
                    thread.link.send(&Event::Screened { compile: thread::likely_compile() });
                    if thread::compile().is_none() {
                        thread.link.flush();
                    }
                }
                (sighting != Sighting::Suspect).then_some(sighting != Sighting::Known)
            }
            _ => None,
        }
    }

    fn observe(&self, thread: &mut Thread, stack: u64, arguments: [u64; 4]) -> bool {
        if let Some(is_needed) = self.screen(thread, arguments) {
            return is_needed;
        }
        let Thread { link, tracker, is_applications, .. } = thread;
        let compile = thread::compile();
        let [first, second, ..] = arguments;
        match *self {
            Hook::Announce(_) => {
                tracker.announce(second);
                // Without being run, the function seems to have found the pass in the list.
                return !(compile.is_some()
                    && is_optional_pass(tracker.announced())
                    && is_past_allowance());
            }
            Hook::Begin(driver) => tracker.begin(link, driver, first),
            Hook::Pass(driver, name) => {
                tracker.enter(link, driver, name, arguments, stack);
                // As below. In a release, and at the end of old back ends, no validation follows.
                if compile.is_none() && !*is_applications {
                    link.flush();
                }
            }
            Hook::Validate(driver) => {
                let is_new = tracker.validate(
                    link,
                    driver,
                    first,
                    &OwnMemory.string(second).unwrap_or_default(),
                );
                // Nothing tells us when a driver's own thread has finished its work.
                if compile.is_none() && (is_new || !*is_applications) {
                    link.flush();
                }
                return is_new;
            }
            Hook::Clone => tracker.cloning(second),
            Hook::Translate => {
                tracker.translating();
                if let Ok(module) =
                    OwnMemory.bytes(first, 4 * second.min(MAX_MODULE_WORDS) as usize)
                {
                    link.send(&Event::Translating { module: &module });
                }
            }
            Hook::Annotate | Hook::TranslatorFailure | Hook::Assertion => {}
        }
        true
    }
}

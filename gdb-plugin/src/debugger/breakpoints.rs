//! `nir break` and `nir next`: our breakpoints, and whether to stop at each.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nirscope_diagnosis::{shader_title, short_location};
use nirscope_evidence::Level;
use nirscope_format::{Blob, Claim, Step, StepKind};
use nirscope_mesa::x86_64::Registers;
use nirscope_mesa::{Memory, Nir, Reader, split_moment};
use nirscope_views::{Text, Tone};
use rustc_hash::FxHashMap;

use super::followed::Followed;
use super::inferior::{Driver, Inferior};
use super::{Host, Session};

const MAX_MODULE_WORDS: u64 = 1 << 26;
const ANNOTATE: &str = "nir_print_shader_annotated";
const FAILURES: [&str; 3] = ["_vtn_fail", ANNOTATE, "__assert_fail"];

#[derive(Default)]
pub struct Breakpoints {
    /// Each with the function that it is on.
    hooks: FxHashMap<i64, (String, Hook)>,
    /// Set while `nir next` runs.
    journey: Option<Journey>,
    /// Where we last stopped with no pass unseen, and what we were watching.
    pub vigil: Option<Vigil>,
}

#[derive(Clone, Copy, PartialEq)]
enum Hook {
    Failure,
    Pass {
        run: Option<usize>,
        with_internal: bool,
        like: Option<u64>,
    },
    Translate,
    /// A `NIR_PASS` is about to run.
    Begin,
    Validate,
    /// A `NIR_PASS` reported progress.
    Progress,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Vigil {
    pub shader: u64,
    /// The program counter and the stack pointer.
    pub place: (u64, u64),
}

#[derive(Default)]
struct Journey {
    breakpoints: Vec<i64>,
    /// The address and origin of the shader that we are following, and its thread.
    shader: Option<(u64, u64, u64)>,
    /// We set out from inside a pass, so what it has half done is no change of anyone else's.
    from_inside: bool,
    /// We saw the IR that the running pass was given.
    saw_start: bool,
    /// The pass that has just ended left the IR as it was.
    was_idle: bool,
}

/// A thread at one of our breakpoints.
struct Hit<'a, M> {
    host: &'a Host<'a>,
    memory: &'a M,
    driver: Arc<Driver>,
    thread: u64,
    registers: Registers,
}

type News = Option<Vec<Text>>;

impl Session {
    pub fn break_at_failure(&mut self, host: &Host) -> Result<Vec<Text>> {
        let add = |function| Ok(self.add(host, function, Hook::Failure, false)?.to_string());
        let numbers: Vec<String> = FAILURES.into_iter().map(add).collect::<Result<_>>()?;
        Ok(self.confirm(
            host,
            format!("Breakpoints {} stop at any failure of the compiler.", numbers.join(", ")),
            "_vtn_fail",
        ))
    }

    pub fn break_at_pass(
        &mut self,
        host: &Host,
        pass: &str,
        run: Option<usize>,
        with_internal: bool,
        like: Option<u64>,
    ) -> Result<Vec<Text>> {
        ensure!(
            pass.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
            "{pass} is not the name of a function"
        );
        let number = self.add(host, pass, Hook::Pass { run, with_internal, like }, false)?;
        let which = match (run, like) {
            (_, Some(_)) => "the failing run".into(),
            (Some(run), _) => format!("run {run}"),
            (None, _) => "each run".into(),
        };
        Ok(self.confirm(host, format!("Breakpoint {number} stops before {which} of {pass}."), pass))
    }

    /// Sets out for the next change. The host then resumes, and calls [`Session::arrive`].
    pub fn depart(&mut self, host: &Host) -> Result<()> {
        let (memory, mut journey) = (host.memory(), Journey::default());
        let inferior = Inferior::compiling(host, &memory)?;
        ensure!(!host.is_core_file()?, "a core file cannot run");
        if inferior.modules.iter().any(|module| module.is_driver) {
            let driver = inferior.driver(&mut self.drivers)?;
            ensure!(
                Nir::level(driver.image) == Level::Asserts,
                "this Mesa was built without assertions, so it does not say where its passes end"
            );
            if let Some(address) = self.current_shader(host, &inferior, &driver) {
                let followed = self.following.shader(&driver, &memory, address);
                followed.catch_up(&driver, &memory)?;
                journey.shader = Some((
                    address,
                    followed.origin,
                    inferior.other_thread.map_or_else(|| host.selected_thread(), Ok)?,
                ));
                let is_at_edge = self.is_vigilant(host, address);
                journey.from_inside = !is_at_edge && inferior.thread.moment().is_some();
                journey.saw_start = is_at_edge;
            }
        }
        let edges = [
            ("nir_metadata_set_validation_flag", Hook::Begin),
            ("nir_validate_shader", Hook::Validate),
            ("nir_metadata_check_validation_flag", Hook::Progress),
        ];
        self.breakpoints.vigil = None;
        self.breakpoints.journey = Some(journey);
        let mut hooks = edges.into_iter().chain(FAILURES.map(|function| (function, Hook::Failure)));
        let added = hooks.try_for_each(|(function, hook)| {
            let number = self.add(host, function, hook, true)?;
            if let Some(journey) = &mut self.breakpoints.journey {
                journey.breakpoints.push(number);
            }
            Ok(())
        });
        added.inspect_err(|_| _ = self.arrive(host))
    }

    pub fn arrive(&mut self, host: &Host) -> Result<Vec<Text>> {
        let journey = self.breakpoints.journey.take().unwrap_or_default();
        for number in journey.breakpoints {
            self.breakpoints.hooks.remove(&number);
            host.remove_breakpoint(number)?;
        }
        let Ok(place) = place(host) else { return Ok(vec![Text::plain("The program has ended.")]) };
        // Whatever stopped it, we have seen every pass on the way.
        self.breakpoints.vigil =
            self.breakpoints.vigil.or(journey.shader.map(|(shader, ..)| Vigil { shader, place }));
        Ok(Vec::new())
    }

    /// What to say if the process is to stop.
    pub fn hit(&mut self, host: &Host, number: i64) -> Result<News> {
        let Some((function, hook)) = self.breakpoints.hooks.get(&number).cloned() else {
            return Ok(None);
        };
        let (memory, thread) = (host.memory(), host.selected_thread()?);
        let registers = host.registers(thread)?;
        let argument = |position| registers.argument(position, &memory).unwrap_or(0);
        match hook {
            // `NIR_DEBUG=print` calls this too, with no errors.
            Hook::Failure if function == ANNOTATE && argument(2) == 0 => return Ok(None),
            Hook::Failure => return Ok(Some(self.announce_failure(number))),
            Hook::Translate => {
                let module =
                    memory.bytes(argument(0), 4 * argument(1).min(MAX_MODULE_WORDS) as usize);
                if let Ok(module) = module {
                    self.following.translating(Blob::new(module));
                }
                return Ok(None);
            }
            _ => {}
        }
        let known = self.drivers.with_code_at(&function, registers.pc());
        let driver =
            known.map_or_else(|| Inferior::new(host, &memory)?.driver(&mut self.drivers), Ok)?;
        let hit = Hit { host, memory: &memory, driver, thread, registers };
        let shader = hit.shader()?;
        let news = match hook {
            Hook::Pass { with_internal: false, .. }
                if hit.driver.nir.is_internal(&memory, shader) =>
            {
                None
            }
            Hook::Pass { run, like, .. } => {
                self.before_pass(&hit, shader, (number, &function), run, like)?
            }
            _ => self.at_edge(&hit, shader, hook)?,
        };
        if news.is_some() {
            self.breakpoints.vigil =
                Some(Vigil { shader, place: (registers.pc(), registers.stack_pointer()) });
        }
        Ok(news)
    }

    /// Whether the process still stands where we stopped it, watching this shader.
    pub fn is_vigilant(&self, host: &Host, shader: u64) -> bool {
        place(host).is_ok_and(|place| self.breakpoints.vigil == Some(Vigil { shader, place }))
    }

    /// The one on the stack, or else the one that we stopped for.
    pub fn current_shader(
        &self,
        host: &Host,
        inferior: &Inferior<impl Memory>,
        driver: &Driver,
    ) -> Option<u64> {
        let watched = self
            .breakpoints
            .vigil
            .map(|vigil| vigil.shader)
            .filter(|&shader| self.is_vigilant(host, shader));
        inferior
            .shader(driver)
            .or(watched.filter(|&shader| driver.nir.is_shader(inferior.memory, shader)))
    }

    fn add(&mut self, host: &Host, function: &str, hook: Hook, is_hidden: bool) -> Result<i64> {
        // With the module in hand, a later failure can be laid at the right door. LLDB has no
        // hidden breakpoints, so the user may have deleted this one.
        let translates = |(&number, (_, hook)): (&i64, &(String, Hook))| {
            *hook == Hook::Translate && host.has_breakpoint(number)
        };
        if hook != Hook::Translate && !self.breakpoints.hooks.iter().any(translates) {
            self.add(host, "spirv_to_nir", Hook::Translate, true)?;
        }
        let number = host.add_breakpoint(function, is_hidden)?;
        self.breakpoints.hooks.insert(number, (function.into(), hook));
        Ok(number)
    }

    /// Warns if a driver is loaded already, and the breakpoint cannot work in it.
    fn confirm(&mut self, host: &Host, promise: String, function: &str) -> Vec<Text> {
        let memory = host.memory();
        let inferior = Inferior::new(host, &memory)
            .ok()
            .filter(|inferior| inferior.modules.iter().any(|module| module.is_driver));
        let doubt =
            inferior.and_then(|inferior| match inferior.driver(&mut self.drivers) {
                Ok(driver) => driver.image.symbol(function).is_none().then(|| {
                    format!("the driver has no function {function}, unless it was inlined")
                }),
                Err(why) => Some(why.to_string()),
            });
        vec![Text::plain(doubt.map_or(promise, |doubt| format!("This may never stop: {doubt}.")))]
    }

    /// `nir next` has breakpoints of its own on the same functions as `nir break failure`.
    fn announce_failure(&self, number: i64) -> Vec<Text> {
        let is_second = self
            .breakpoints
            .journey
            .as_ref()
            .is_some_and(|journey| !journey.breakpoints.contains(&number));
        let line = Text::new(Tone::Fault, "The compiler has failed.")
            .then(Tone::Plain, " `nir why` says how.");
        Vec::from_iter((!is_second).then_some(line))
    }

    fn before_pass(
        &mut self,
        hit: &Hit<impl Memory>,
        shader: u64,
        (number, pass): (i64, &str),
        run: Option<usize>,
        like: Option<u64>,
    ) -> Result<News> {
        let Hit { memory, driver, .. } = hit;
        let followed = self.following.shader(driver, *memory, shader);
        if like.is_some_and(|like| {
            Reader::default().read(&driver.nir, *memory, shader, false).likeness() != like
        }) {
            return Ok(None);
        }
        if let Some(wanted) = run {
            // As in a trace, what another pass calls on its own is no run.
            let thread = Inferior::new(hit.host, *memory)?.thread;
            let is_by_macro = || {
                thread
                    .moment()
                    .is_some_and(|when| split_moment(&when).is_some_and(|(own, _)| own == pass))
            };
            if thread.is_nested_call() && !is_by_macro()
                || *followed.runs.entry(number).and_modify(|runs| *runs += 1).or_insert(1) != wanted
            {
                return Ok(None);
            }
        }
        followed.catch_up(driver, *memory)?;
        let which =
            run.filter(|_| like.is_none()).map(|run| format!("run {run} of ")).unwrap_or_default();
        Ok(Some(vec![
            Text::plain(format!("Before {which}"))
                .then(Tone::Strong, pass)
                .then(Tone::Plain, format!(", on {}.", title(followed))),
        ]))
    }

    fn at_edge(&mut self, hit: &Hit<impl Memory>, shader: u64, hook: Hook) -> Result<News> {
        let Hit { memory, driver, thread, .. } = hit;
        let Some(journey) =
            self.breakpoints.journey.as_mut().filter(|journey| journey.takes(hit, shader))
        else {
            return Ok(None);
        };
        let followed = self.following.shader(driver, *memory, shader);
        journey.shader = Some((shader, followed.origin, *thread));
        let from_inside = std::mem::take(&mut journey.from_inside);
        let was_idle = std::mem::take(&mut journey.was_idle);
        let last_pass = |followed: &Followed| {
            followed.timeline.steps.last().map(|step| step.pass.to_string()).unwrap_or_default()
        };
        let told = match hook {
            Hook::Begin => {
                journey.saw_start = true;
                let has_changed = followed.catch_up(driver, *memory)? && !from_inside;
                has_changed.then(|| ("Code that is no NIR_PASS".into(), "changed"))
            }
            Hook::Validate => {
                let when = memory
                    .string(hit.registers.argument(1, *memory).unwrap_or(0))
                    .unwrap_or_default();
                let (kind, pass, site) = split_moment(&when)
                    .map_or((StepKind::Checkpoint, &*when, ""), |(pass, site)| {
                        (StepKind::Pass, pass, site)
                    });
                let is_new = followed.timeline.steps.is_empty();
                let has_changed = followed.record(
                    driver,
                    *memory,
                    Step { site: site.into(), validated: true, ..Step::new(kind, pass.into(), 0) },
                )?;
                journey.was_idle = std::mem::take(&mut journey.saw_start) && !has_changed;
                let agent = if kind == StepKind::Pass {
                    pass.into()
                } else {
                    format!("The code before the check \"{pass}\"")
                };
                (has_changed || is_new)
                    .then_some((agent, if is_new { "has run on" } else { "changed" }))
            }
            _ => {
                if let Some(step) = followed.timeline.steps.last_mut().filter(|step| step.validated)
                {
                    step.claim = Claim::Progress;
                }
                was_idle.then(|| (last_pass(followed), "reported progress, and changed nothing in"))
            }
        };
        Ok(told.map(|(agent, deed): (String, &str)| {
            vec![
                Text::new(Tone::Strong, agent)
                    .then(Tone::Plain, format!(" {deed} {}", title(followed)))
                    .join(&details(followed)),
            ]
        }))
    }
}

impl Journey {
    /// Another thread's shader is none of our business, for as long as ours lives.
    fn takes(&self, hit: &Hit<impl Memory>, shader: u64) -> bool {
        let (nir, memory) = (&hit.driver.nir, hit.memory);
        let is_near = |(address, origin, thread): (u64, u64, u64)| {
            thread == hit.thread
                || origin == nir.origin(memory, shader)
                || !nir.is_shader(memory, address)
                || origin != nir.origin(memory, address)
        };
        self.shader.is_some_and(|(address, ..)| address == shader)
            || !nir.is_internal(memory, shader) && self.shader.is_none_or(is_near)
    }
}

impl<M: Memory> Hit<'_, M> {
    fn shader(&self) -> Result<u64> {
        let arguments =
            (0..4).filter_map(|position| self.registers.argument(position, self.memory));
        match { arguments }.find(|&argument| self.driver.nir.is_shader(self.memory, argument)) {
            Some(shader) => Ok(shader),
            None => Inferior::new(self.host, self.memory)?
                .shader(&self.driver)
                .context("this function was given no shader that we can find"),
        }
    }
}

fn place(host: &Host) -> Result<(u64, u64)> {
    host.registers(host.selected_thread()?)
        .map(|registers| (registers.pc(), registers.stack_pointer()))
}

fn title(followed: &Followed) -> String {
    shader_title(&followed.timeline.stage, followed.timeline.name.as_deref())
}

/// ` (212 to 198 instructions; lvp_pipeline.c).`
fn details(followed: &Followed) -> Text {
    let timeline = &followed.timeline;
    let mut sizes = Vec::from_iter(
        timeline
            .steps
            .iter()
            .rev()
            .take(2)
            .rev()
            .map(|step| timeline.snapshots[step.snapshot].instructions.to_string()),
    );
    sizes.dedup();
    let site = timeline
        .steps
        .last()
        .filter(|step| !step.site.is_empty())
        .map(|step| format!("; {}", short_location(&step.site, None)));
    Text::new(
        Tone::Dim,
        format!(" ({} instructions{})", sizes.join(" to "), site.unwrap_or_default()),
    )
    .then(Tone::Plain, ".")
}

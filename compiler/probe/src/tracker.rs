//! Follows the shaders that one thread runs passes on.

use nirscope_evidence::Level;
use nirscope_mesa::{Footprint, Memory, Reader, Watching};
use nirscope_wire::{CurrentShader, Event, NewShader};

use crate::attach::Driver;
use crate::link::Link;
use crate::owners::{Key, Owners};
use crate::screen::{Screen, covers};
use crate::thread;
use crate::x86_64::OwnMemory;

/// Enough for every stage of a pipeline to be worked on in turn.
const MAX_SHADERS: usize = 16;

/// A helper that is called for each instruction can look like a pass. We give up on it after this
/// many calls with no real pass between them.
const MAX_DIRECT_CALLS: usize = 200;

#[derive(Default)]
pub struct Tracker {
    pub screen: Screen,
    /// The most recently used is last.
    shaders: Vec<Tracked>,
    count: u32,
    /// The last of `shaders` is the one being worked on.
    has_current: bool,
    cloned_from: u64,
    announced: String,
    /// The announced pass has been reported.
    begun: bool,
    /// It is validated only if it reports progress.
    reports_progress: bool,
    running: Option<Running>,
    direct_calls: usize,
    /// Saves faulting in a new footprint's pages for every compile.
    spare: Footprint,
}

struct Tracked {
    number: u32,
    address: u64,
    origin: u64,
    under_way: Option<Key>,
    reader: Reader,
    footprint: Footprint,
    encoded: Vec<u8>,
    /// What each function's metadata claimed when Mesa validated the IR as it is now, if it has.
    validated: Option<Vec<u64>>,
}

/// A call that is still running for as long as its return address is still on the stack.
struct Running {
    name: &'static str,
    slot: u64,
    return_address: Option<u64>,
}

impl Tracker {
    pub fn announce(&mut self, name: u64) {
        self.announced = OwnMemory.string(name).unwrap_or_default();
        (self.begun, self.reports_progress) = (false, false);
        // Whatever runs passes is not itself the pass to blame for them.
        self.running = None;
        self.direct_calls = 0;
    }

    pub fn begin(&mut self, link: &mut Link, driver: &Driver, address: u64) {
        let shader = self.observe(link, driver, address, false);
        link.send(&Event::PassBegan { shader, name: &self.announced, checked: true });
        self.reports_progress = true;
        self.begun = true;
    }

    pub fn enter(
        &mut self,
        link: &mut Link,
        driver: &Driver,
        name: &'static str,
        arguments: [u64; 4],
        stack: u64,
    ) {
        // A driver's own function may be a mere list of NIR's passes.
        let has_macros = driver.level == Level::Asserts;
        let is_nirs = |name: &str| {
            name.starts_with("nir_lower_") || name.starts_with("nir_opt_") || !has_macros
        };
        if self.running(stack).is_some_and(|outer| outer.starts_with("nir_") || !is_nirs(name)) {
            return;
        }
        // Later registers may hold anything, so there only the shader that we expect counts.
        let expected = self
            .current()
            .map(|shader| shader.address)
            .filter(|address| arguments.contains(address));
        let mut candidates = [arguments[0]].into_iter().chain(expected);
        let Some(address) = candidates.find(|&address| driver.nir.is_shader(&OwnMemory, address))
        else {
            return;
        };
        let return_address = OwnMemory.word(stack);
        let previous = self.running.replace(Running { name, slot: stack, return_address });
        if !has_macros && previous.is_none_or(|previous| previous.name != name) {
            self.direct_calls = 0;
        }
        if name == self.announced {
            // Only NIR_PASS_V gets here without having begun.
            if !std::mem::replace(&mut self.begun, true) {
                let shader = self.observe(link, driver, address, false);
                link.send(&Event::PassBegan { shader, name, checked: false });
            }
            self.announced.clear();
        } else if self.direct_calls < MAX_DIRECT_CALLS {
            self.direct_calls += 1;
            let shader = self.observe(link, driver, address, false);
            link.send(&Event::DirectCall {
                shader,
                name,
                caller: return_address
                    .filter(|_| !has_macros)
                    .map(|address| address.wrapping_sub(driver.bias)),
            });
        }
    }

    /// Returns whether there is anything that Mesa has not yet validated.
    pub fn validate(&mut self, link: &mut Link, driver: &Driver, address: u64, when: &str) -> bool {
        // A pass that reports progress has changed something, if only what we do not watch.
        if std::mem::take(&mut self.reports_progress)
            && let Some(shader) = self.shaders.iter_mut().find(|shader| shader.address == address)
        {
            shader.validated = None;
        }
        let shader = self.observe(link, driver, address, true);
        let missed_start = !self.begun && !self.announced.is_empty();
        link.send(&Event::Validating { shader, when, missed_start });
        self.announced.clear();

        let Some(shader) = self.shaders.last_mut() else { return true };
        let claims = shader.reader.metadata_claims(&driver.nir, &OwnMemory);
        let is_new = !shader.validated.as_ref().is_some_and(|validated| covers(validated, &claims));
        if is_new {
            shader.validated = Some(claims);
        }
        is_new
    }

    pub fn cloning(&mut self, address: u64) {
        self.cloned_from = address;
    }

    pub fn translating(&mut self) {
        (self.has_current, self.cloned_from) = (false, 0);
    }

    /// Shaders are freed without our seeing it, so we forget them when their compile is over.
    pub fn start_over(&mut self) {
        let spare = self
            .shaders
            .drain(..)
            .map(|shader| shader.footprint)
            .max_by_key(|own| own.words.capacity());
        let spare = spare.unwrap_or(std::mem::take(&mut self.spare));
        let screen = std::mem::take(&mut self.screen).start_over();
        *self = Self { count: self.count, spare, screen, ..Self::default() };
    }

    pub fn announced(&self) -> &str {
        &self.announced
    }

    /// The outermost pass that has not returned, for a thread whose stack pointer is `stack`.
    pub fn running(&self, stack: u64) -> Option<&'static str> {
        let running = self.running.as_ref()?;
        (stack < running.slot && OwnMemory.word(running.slot) == running.return_address)
            .then_some(running.name)
    }

    pub fn current(&self) -> Option<CurrentShader> {
        let shader = self.shaders.last().filter(|_| self.has_current)?;
        let known = shader.reader.known();
        Some(CurrentShader {
            number: shader.number,
            address: shader.address,
            known: (known.as_ptr() as u64, known.len() as u64),
        })
    }

    /// Sends the shader if it has changed, and returns its number.
    fn observe(&mut self, link: &mut Link, driver: &Driver, address: u64, validating: bool) -> u32 {
        self.has_current = true;
        let cloned_from = std::mem::take(&mut self.cloned_from);
        if let Some(position) = self.shaders.iter().rposition(|shader| shader.address == address) {
            self.shaders[position..].rotate_left(1);
        }
        if let Some(shader) = self.shaders.last_mut().filter(|shader| shader.address == address) {
            if OwnMemory::still_holds(&shader.footprint) {
                // The clone has yet to be seen.
                self.cloned_from = cloned_from;
                return shader.number;
            }
            // Between passes, another origin or compile, or a new clone, means another shader in
            // the same memory.
            let origin = driver.nir.origin(&OwnMemory, address);
            let same_origin = std::mem::replace(&mut shader.origin, origin) == origin;
            let is_clone = ![0, address].contains(&cloned_from);
            if validating
                || same_origin && !is_clone && shader.under_way == thread::likely_compile()
            {
                return shader.send(link, driver, validating);
            }
            self.shaders.pop();
        }

        let origin = driver.nir.origin(&OwnMemory, address);
        let compile = Owners::lock().assign(thread::compile(), address, origin, cloned_from);
        link.send(&Event::NewShader(NewShader { number: self.count, driver: driver.id, compile }));
        let mut shader = Tracked {
            number: self.count,
            address,
            origin,
            under_way: thread::likely_compile(),
            reader: Reader::default(),
            footprint: std::mem::take(&mut self.spare),
            encoded: Vec::new(),
            validated: None,
        };
        self.count += 1;
        let number = shader.send(link, driver, validating);
        if self.shaders.len() == MAX_SHADERS {
            self.shaders.remove(0);
        }
        self.shaders.push(shader);
        number
    }
}

impl Tracked {
    fn send(&mut self, link: &mut Link, driver: &Driver, validating: bool) -> u32 {
        let memory = Watching::new(&OwnMemory, std::mem::take(&mut self.footprint));
        // A release never validates, so there stale metadata is reported if it lasts.
        let with_metadata = validating || driver.level != Level::Asserts;
        let shader = self.reader.read(&driver.nir, &memory, self.address, with_metadata);
        self.footprint = memory.finish();
        self.validated = None;
        match nirscope_format::encode_shader(&shader) {
            Ok(encoded) if encoded == self.encoded => {}
            Ok(encoded) => {
                link.send(&Event::Snapshot { shader: self.number, bytes: &encoded });
                self.encoded = encoded;
            }
            Err(error) => link.send(&Event::Blind { reason: &error.to_string() }),
        }
        self.number
    }
}

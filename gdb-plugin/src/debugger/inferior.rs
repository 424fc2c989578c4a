//! The process at one stop: its Mesa, and the thread that is compiling.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nirscope_evidence::Cause;
use nirscope_mesa::{Image, Located, Memory, Module, Nir, Object, Thread, Vtn};
use nirscope_nir::Tables;

use super::Host;

/// Those whose layouts we have read, which takes longer than most commands do.
#[derive(Default)]
pub struct Drivers(Vec<Arc<Driver>>);

pub struct Driver {
    pub image: &'static Image,
    pub bias: u64,
    pub nir: Nir,
    pub tables: Arc<Tables>,
    pub vtn: Option<Vtn>,
}

pub struct Inferior<'a, M> {
    pub memory: &'a M,
    pub modules: Vec<Module>,
    pub thread: Thread<'a, M>,
    /// Set if the selected thread was not compiling, and this one is.
    pub other_thread: Option<u64>,
    pub cause: Cause,
    /// That of the selected frame.
    pub stack_pointer: u64,
}

impl<'a, M: Memory> Inferior<'a, M> {
    pub fn new(host: &Host, memory: &'a M) -> Result<Self> {
        let registers = host.registers(host.selected_thread()?)?;
        let modules = host.modules()?.to_vec();
        let thread = Thread::unwind(memory, &modules, registers);
        Ok(Self {
            memory,
            modules,
            thread,
            other_thread: None,
            cause: host.cause()?,
            stack_pointer: host.stack_pointer()?,
        })
    }

    /// An interrupt leaves any thread selected, and drivers compile on threads of their own.
    pub fn compiling(host: &Host, memory: &'a M) -> Result<Self> {
        let mut inferior = Self::new(host, memory)?;
        if inferior.cause != Cause::Paused || is_compiling(&inferior.thread) {
            return Ok(inferior);
        }
        for number in host.threads()?.into_iter().skip(1) {
            let thread = Thread::unwind(memory, &inferior.modules, host.registers(number)?);
            if is_compiling(&thread) {
                inferior.thread = thread;
                inferior.other_thread = Some(number);
                inferior.stack_pointer = 0;
                break;
            }
        }
        Ok(inferior)
    }

    /// The one that the thread is in, or else any that we can read.
    pub fn driver(&self, drivers: &mut Drivers) -> Result<Arc<Driver>> {
        drivers.among(self.memory, &self.modules, self.thread.driver().map(|(image, _)| image))
    }

    /// The shader that the selected frame is working on.
    pub fn shader(&self, driver: &Driver) -> Option<u64> {
        self.thread.shader(&driver.nir, self.stack_pointer)
    }

    /// LLDB loses many variables of code that GCC has optimised, and we may still find them.
    pub fn evaluate(&self, host: &Host, expression: &str) -> Result<(String, u64)> {
        let own = || self.thread.pointer(expression.trim_start_matches('*'), self.stack_pointer);
        host.evaluate(expression)
            .or_else(|why| own().map(|(ty, address)| (ty.into(), address)).ok_or(why))
    }

    pub fn locate(&self, driver: &Driver, object: Object, address: u64) -> Option<Located> {
        driver.nir.locate(self.memory, object, address, || self.shader(driver))
    }
}

impl Drivers {
    /// `wanted` is the image that must be used, if it matters.
    pub fn among(
        &mut self,
        memory: &impl Memory,
        modules: &[Module],
        wanted: Option<&'static Image>,
    ) -> Result<Arc<Driver>> {
        let mesas = modules.iter().filter(|module| module.is_driver);
        let mesas = mesas.filter_map(|module| Some((module, Image::open(&module.path).ok()?)));
        let mesas =
            mesas.filter(|(_, image)| wanted.is_none_or(|wanted| std::ptr::eq(*image, wanted)));
        let (module, image) = mesas
            .max_by_key(|(_, image)| Nir::is_debuggable(image))
            .context("no Mesa driver is loaded in this process")?;
        let name = module.path.file_name().unwrap_or_default().display();
        let bias = module.bias(image);
        ensure!(
            Nir::is_debuggable(image),
            "{name} has no debug info for NIR; `nirscope driver build` makes a driver that has"
        );
        if let Some(known) =
            self.0.iter().find(|known| std::ptr::eq(known.image, image) && known.bias == bias)
        {
            return Ok(known.clone());
        }
        let nir = Nir::load(image, bias, memory)
            .with_context(|| format!("cannot read the NIR of {name}"))?;
        let driver = Arc::new(Driver {
            image,
            bias,
            tables: nir.tables.clone().into(),
            nir,
            vtn: Vtn::load(image).ok(),
        });
        self.0.push(driver.clone());
        Ok(driver)
    }

    /// One that has a function at an address, which saves listing libraries at every breakpoint.
    pub fn with_code_at(&self, function: &str, address: u64) -> Option<Arc<Driver>> {
        let has_it = |driver: &&Arc<Driver>| {
            driver.image.symbol(function).is_some_and(|symbol| {
                address.wrapping_sub(driver.bias).wrapping_sub(symbol.address) < symbol.size
            })
        };
        self.0.iter().rev().find(has_it).cloned()
    }
}

fn is_compiling(thread: &Thread<impl Memory>) -> bool {
    let is_nirs = |name: &str| {
        ["nir_", "vtn_", "_vtn_", "spirv_to_nir"].iter().any(|start| name.starts_with(start))
    };
    thread.objects(0).next().is_some()
        || thread.frames().iter().any(|frame| frame.in_driver && is_nirs(&frame.function))
}

//! One compile in a process with no probe and no supervisor, for a debugger to run.

use std::ffi::OsString;

use anyhow::Result;
use nirscope_diagnosis::ModuleChecker;
use nirscope_format::Compile;
use nirscope_hw::{Driver, Environment, ShaderCache};
use nirscope_interop::Item;
use tempfile::TempDir;

use crate::replay::Task;
use crate::worker::{CACHE, FOLDER_VARIABLE, Manner, Request, SOLO_REQUEST};
use crate::{Comparison, Tools};

pub struct Solo {
    pub command: Vec<OsString>,
    pub environment: Environment,
    _scratch: TempDir,
}

impl Solo {
    pub fn new(tools: &Tools, driver: &Driver, item: &Item) -> Result<Self> {
        let compile = item.compile().map_err(anyhow::Error::msg)?;
        let scratch = nirscope_format::create_private_directory()?;
        let cache = if let Compile::Program(_) = compile {
            tools.shader_cache(driver)
        } else {
            ShaderCache::default()
        };
        let mut environment = Environment::for_driver(driver, scratch.path())?;
        environment.bind_old_loaders();
        cache.isolate(&mut environment, &scratch.path().join(CACHE))?;
        environment.set(FOLDER_VARIABLE, scratch.path());
        let task = Task::new(0, item, compile, &ModuleChecker::default(), true);
        let request = Request::write(
            scratch.path(),
            0,
            &task,
            &Comparison::default(),
            Manner { forks: false, lists: false, executes: driver.target.is_none() },
        )?;
        std::fs::write(scratch.path().join(SOLO_REQUEST), request)?;
        let (program, arguments) = tools.worker.clone();
        Ok(Self {
            command: [program.into()].into_iter().chain(arguments).collect(),
            environment,
            _scratch: scratch,
        })
    }
}

//! `--driver`, `driver list` and `driver build`.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use nirscope_diagnosis::printable;
use nirscope_hw::build::{self, Build, Components, Source};
use nirscope_hw::{Driver, Family};
use serde_json::json;

use crate::arguments::{self, Dispatching, DriverChoice};
use crate::output;

impl DriverChoice {
    pub fn find(&self) -> Result<Driver> {
        self.find_like(&self.name)
    }

    /// Another driver, for the same target.
    pub fn find_like(&self, name: &str) -> Result<Driver> {
        let driver = self
            .target
            .iter()
            .try_fold(Driver::find(name)?, |driver, target| driver.for_target(target))?;
        driver.fetch_debug_info();
        Ok(driver)
    }
}

impl Dispatching {
    pub fn other_driver(&self) -> Result<Option<Driver>> {
        self.against.as_deref().map(|name| self.driver.find_like(name)).transpose()
    }
}

pub fn list(as_json: bool) -> Result<u8> {
    let drivers: Vec<Driver> = [Driver::system()].into_iter().chain(Driver::built()).collect();
    if as_json {
        let entry = |driver: &Driver| {
            let library = |(api, path): (&str, &Path)| {
                json!({
                    "api": api, "level": Driver::level(path), "path": path.to_string_lossy()
                })
            };
            json!({
                "name": driver.name,
                "version": build::get_version(&driver.name),
                "libraries": Vec::from_iter(libraries(driver).map(library))
            })
        };
        return output::json(json!({ "drivers": Vec::from_iter(drivers.iter().map(entry)) }));
    }

    let width = drivers.iter().map(|driver| driver.name.len()).max().unwrap_or(0);
    let mut text =
        format!("{:width$}  {:8}  {:6}  {:7}  LIBRARY\n", "NAME", "MESA", "API", "LEVEL");
    for driver in &drivers {
        let mut name = driver.name.clone();
        let mut version = build::get_version(&driver.name).unwrap_or_default();
        if libraries(driver).next().is_none() {
            writeln!(text, "{name:width$}  no driver is installed")?;
        }
        for (api, path) in libraries(driver) {
            let (name, version) = (std::mem::take(&mut name), std::mem::take(&mut version));
            let level = Driver::level(path).name();
            let file = printable(&path.file_name().unwrap_or_default().to_string_lossy());
            writeln!(text, "{name:width$}  {version:8}  {api:6}  {level:7}  {file}")?;
        }
    }
    output::print(&text).map(|()| 0)
}

pub fn libraries(driver: &Driver) -> impl Iterator<Item = (&'static str, &Path)> {
    let vulkan = driver.vulkan.iter().map(|library| ("Vulkan", library.as_path()));
    let opengl = driver.gallium().into_iter().map(|library| ("OpenGL", library.as_path()));
    vulkan.chain(driver.opencl.iter().map(|library| ("OpenCL", library.as_path()))).chain(opengl)
}

pub fn build(arguments: arguments::Build) -> Result<u8> {
    let arguments::Build { source, name, target, quick, no_opencl, no_opengl, meson_options } =
        arguments;
    let mut components = Components { lavapipe: target.is_empty(), ..Components::default() };
    components.opencl = components.lavapipe && !quick && !no_opencl;
    components.opengl = components.lavapipe && !quick && !no_opengl;
    for target in &target {
        let (family, _) = Family::of(target)?;
        components.opengl |= family.opengl;
        match family.opengl {
            true => components.gallium_drivers.push(family.meson),
            false => components.vulkan_drivers.push(family.meson),
        }
    }
    let source = Source::parse(&source)?;
    let name = Build { source, name, components, is_unoptimized: quick, meson_options }.run()?;
    output::print(&format!("Built. Use it with: --driver {name}\n")).map(|()| 0)
}

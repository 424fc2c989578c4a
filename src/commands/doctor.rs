//! `doctor`: what works on this machine.

use std::process::Stdio;

use anyhow::{Result, ensure};
use nirscope_diagnosis::TESTED_MESA;
use nirscope_evidence::Level;
use nirscope_hw::{Driver, Family, LayerlessLoader, library_copies};
use nirscope_views::{Text, Tone};
use serde::Serialize;
use serde_json::json;

use super::driver::libraries;
use crate::arguments::Debugger;
use crate::embedded;
use crate::output::{self, quoted};

#[derive(Serialize)]
struct Check {
    name: String,
    state: String,
    /// The command that would close the gap, if there is one.
    fix: Option<String>,
}

impl Check {
    fn new(name: impl Into<String>, state: Result<String, (&str, String)>) -> Self {
        let (state, fix) =
            state.map_or_else(|(gap, fix)| (gap.into(), Some(fix)), |state| (state, None));
        Self { name: name.into(), state, fix }
    }

    fn lines(&self) -> Vec<Text> {
        let state = Text::new(Tone::Strong, format!("{}: ", self.name))
            .then(if self.fix.is_some() { Tone::Fault } else { Tone::Added }, &self.state);
        [state]
            .into_iter()
            .chain(self.fix.iter().map(|fix| Text::new(Tone::Value, format!("    {fix}"))))
            .collect()
    }
}

fn checks() -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (api, library, package) in [
        ("Vulkan", "libvulkan.so.1", "libvulkan1"),
        ("OpenCL", "libOpenCL.so.1", "ocl-icd-libopencl1"),
        ("OpenGL", "libEGL.so.1", "libegl1"),
    ] {
        let first = library_copies(library).into_iter().next();
        let state = first.map(|path| path.display().to_string());
        checks.push(Check::new(
            format!("{api} loader"),
            state.ok_or(("missing", format!("apt install {package}"))),
        ));
    }
    checks.extend(LayerlessLoader::find().map(|loader| {
        Check::new("OpenCL layers", Err((&loader.problem(), loader.remedy().into())))
    }));
    let mut programs = vec![("glslangValidator", "GLSL files", "glslang-tools")];
    programs.extend(
        std::env::var_os("DEBUGINFOD_URLS")
            .filter(|urls| !urls.is_empty())
            .map(|_| ("debuginfod-find", "debuginfod", "debuginfod")),
    );
    for (program, what, package) in programs {
        checks.push(Check::new(
            what,
            which::which(program)
                .map(|_| program.into())
                .map_err(|_| ("missing", format!("apt install {package}"))),
        ));
    }

    let drivers = Vec::from_iter([Driver::system()].into_iter().chain(Driver::built()));
    let best = |name: String, found: Vec<(&str, Level)>, build: String| {
        let listed =
            Vec::from_iter(found.iter().map(|(name, level)| format!("{name} ({})", level.name())))
                .join(", ");
        let is_seen = found.iter().any(|&(_, level)| level > Level::Plain);
        let gap = if found.is_empty() {
            "none".into()
        } else {
            format!("only {listed}, so no pass can be seen")
        };
        Check::new(name, if is_seen { Ok(listed) } else { Err((&gap, build)) })
    };
    for api in ["Vulkan", "OpenCL", "OpenGL"] {
        let level = |driver| {
            libraries(driver)
                .filter(|(own, _)| *own == api)
                .map(|(_, library)| Driver::level(library))
                .max()
        };
        let found = drivers
            .iter()
            .filter_map(|driver| Some((driver.name.as_str(), level(driver)?)))
            .collect();
        checks.push(best(
            format!("{api} drivers"),
            found,
            format!("nirscope driver build {TESTED_MESA}"),
        ));
    }
    for (name, family) in Family::all()? {
        let target = format!("{name}:{}", family.example);
        let found = drivers
            .iter()
            .filter_map(|driver| {
                Some((
                    driver.name.as_str(),
                    Driver::level(&driver.clone().for_target(&target).ok()?.target?.library),
                ))
            })
            .collect();
        checks.push(best(
            format!("target {name}"),
            found,
            format!(
                "nirscope driver build {} --target {target}",
                family.version.as_deref().unwrap_or(TESTED_MESA)
            ),
        ));
    }
    Ok(checks)
}

pub fn doctor(as_json: bool) -> Result<u8> {
    let package = embedded::python()?;
    let (checks, mut debuggers) = (checks()?, Vec::new());
    let mut lines = Vec::from_iter(checks.iter().flat_map(Check::lines));
    let advice = |what: &str, line: &str| {
        [Text::plain(format!("  {what}:")), Text::new(Tone::Value, format!("    {line}"))]
    };
    for debugger in [Debugger::Gdb, Debugger::Lldb] {
        let (name, line) = (debugger.name(), debugger.loading_line()?);
        let problem = try_out(debugger).err().map(|why| format!("{why:#}"));
        let state = problem.as_ref().map_or_else(
            || Text::new(Tone::Added, format!("`nirscope {name}` works")),
            |why| Text::new(Tone::Fault, why),
        );
        lines.push(Text::new(Tone::Strong, format!("{name}: ")).join(&state));
        lines.extend(advice(
            &format!("to have the nir commands in plain {name}, put this in ~/.{name}init"),
            &line,
        ));
        let own = debugger.python_path();
        lines.extend(own.iter().flat_map(|own| {
            advice("this one also needs to be told where its own Python package is", &export(own))
        }));
        debuggers
            .push(json!({ "name": name, "problem": problem, "init": line, "python_path": own }));
    }
    lines.push(Text::new(Tone::Strong, "python:"));
    lines.extend(advice("for `import nirscope`", &export(&package)));
    if as_json {
        output::json(json!({
            "checks": checks, "debuggers": debuggers, "python_path": package.to_string_lossy()
        }))
    } else {
        output::lines(lines)
    }
}

fn export(folder: &std::path::Path) -> String {
    format!("export PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}}", quoted(folder))
}

fn try_out(debugger: Debugger) -> Result<()> {
    let arguments = if debugger == Debugger::Gdb {
        ["-nx", "-batch", "-ex"]
    } else {
        ["--no-lldbinit", "--batch", "-o"]
    };
    let output =
        debugger.command()?.args(arguments).arg("help nir").stdin(Stdio::null()).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    let reason = messages
        .lines()
        .find(|line| line.contains("Error") || line.contains("Python"))
        .or(messages.lines().next());
    ensure!(
        output.status.success(),
        "the extension does not load: {}",
        reason.unwrap_or("it gave no reason")
    );
    Ok(())
}

//! `nir why`, and keeping the stop: `nir save` and `nir tui`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nirscope_diagnosis::{Explanation, Report, shader_title, short_location, whereabouts};
use nirscope_evidence::{Cause, Stop};
use nirscope_format::{Timeline, Trace};
use nirscope_mesa::{Memory, abort_message};
use nirscope_nir::Verifier;
use nirscope_views::{Text, Tone, of_stopped_process, signatures};

use super::inferior::Inferior;
use super::{Host, Session};

/// All that can be said of a stop.
struct Verdict {
    report: Report,
    /// Where the thread is, for when nothing has failed.
    position: String,
    /// The shader, up to now.
    timeline: Option<Timeline>,
}

impl Session {
    pub fn why(&mut self, host: &Host, as_json: bool, verbose: bool) -> Result<Vec<Text>> {
        let Verdict { report, position, .. } = self.judge(host)?;
        Ok(match report.failures.first() {
            _ if as_json => report.json().lines().map(Text::plain).collect(),
            None => vec![Text::plain(format!("Nothing has failed: {position}."))],
            Some(failure) => {
                let notes = report.notes.iter().chain(&report.incomplete).map(|note| {
                    Text::new(Tone::Strong, "note").then(Tone::Plain, format!(": {note}"))
                });
                failure.lines(verbose).into_iter().chain(notes).collect()
            }
        })
    }

    pub fn save(&mut self, host: &Host, path: &Path) -> Result<Vec<Text>> {
        let Verdict { mut report, timeline, position } = self.judge(host)?;
        ensure!(
            timeline.is_some() || !report.failures.is_empty(),
            "there is nothing to save: {position}"
        );
        let mut trace = Trace::create(path)?;
        let mut scenes = report.failures.iter().filter_map(|failure| failure.scene.as_ref());
        if let Some(own) = timeline
            && !scenes.any(|scene| {
                own.steps.len() == 1 || scene.steps.starts_with(&own.steps[..own.steps.len() - 1])
            })
        {
            trace.timeline(&own)?;
        }
        for failure in &mut report.failures {
            failure.store_scene(|scene| trace.timeline(&scene))?;
        }
        trace.finish(&report.json())?;
        Ok(vec![Text::plain(format!("Saved. `nirscope tui {}` opens it.", path.display()))])
    }

    pub fn tui(&mut self, host: &Host) -> Result<Vec<Text>> {
        let folder = nirscope_format::create_private_directory()?;
        let trace = folder.path().join("stop.nscap");
        self.save(host, &trace)?;
        let status = Command::new(&self.command).arg("tui").arg(&trace).status();
        status.with_context(|| format!("cannot run {}", self.command.display()))?;
        Ok(Vec::new())
    }

    fn judge(&mut self, host: &Host) -> Result<Verdict> {
        let memory = host.memory();
        // The stop is the same, whichever frame is selected.
        let inferior = Inferior { stack_pointer: 0, ..Inferior::compiling(host, &memory)? };
        let driver = inferior.driver(&mut self.drivers);
        if !inferior.thread.frames().iter().any(|frame| frame.in_driver) {
            ensure!(
                inferior.modules.iter().any(|module| module.is_driver),
                "no Mesa driver is loaded in this process"
            );
            let subject = if inferior.cause == Cause::Paused {
                "no thread is in Mesa's compiler"
            } else {
                "the thread that stopped is not in Mesa"
            };
            bail!(subject);
        }
        // A crash in a driver that we cannot read still has its stack.
        let driver = if inferior.cause == Cause::Paused { Some(driver?) } else { driver.ok() };
        let address =
            driver.as_ref().and_then(|driver| self.current_shader(host, &inferior, driver));
        let is_vigilant = address.is_some_and(|address| self.is_vigilant(host, address));
        let mut followed = driver
            .as_ref()
            .zip(address)
            .map(|(driver, address)| (driver, self.following.shader(driver, &memory, address)));
        let mut stop = inferior.thread.examine(
            inferior.cause.clone(),
            followed.as_ref().map(|(_, followed)| followed.reader()),
        );
        // `nir next` stops just before Mesa's validator would fail.
        let is_invalid = stop
            .shader
            .as_ref()
            .is_some_and(|shader| !Verifier::new(&stop.tables).verify(shader).is_empty());
        if stop.cause == Cause::Paused && stop.has_frame("nir_validate_shader") && is_invalid {
            stop.cause = Cause::Validation { when: inferior.thread.moment() };
        }
        let history = followed
            .as_ref()
            .filter(|_| is_vigilant)
            .map(|(_, followed)| followed.timeline.clone());
        let timeline = followed
            .as_mut()
            .map(|(driver, followed)| {
                followed.catch_up(driver, &memory).map(|_| followed.timeline.clone())
            })
            .transpose()?;
        let module = timeline
            .as_ref()
            .and_then(|timeline| timeline.module.as_ref())
            .map(|module| nirscope_spirv::words(module.bytes()));

        let position = position(&inferior, &stop);
        let mut report = Report { is_hearsay: true, ..Report::default() };
        if stop.cause == Cause::Paused {
            report.incomplete.push(format!("the compile has not ended: {position}"));
        } else {
            let hearsay = of_stopped_process(stop, abort_message(&memory, &inferior.modules));
            let explanation = Explanation {
                input: "",
                hearsay: &hearsay,
                invalid: None,
                endless: None,
                history: history.as_ref(),
                spirv: module.as_deref(),
                signatures: &signatures(None)?,
            };
            report = Report { next: Vec::new(), ..explanation.report().unwrap_or(report) };
        }
        Ok(Verdict { report, position, timeline })
    }
}

/// `the thread is in nir_opt_dce, on compute shader main`.
fn position(inferior: &Inferior<impl Memory>, stop: &Stop) -> String {
    let thread = inferior
        .other_thread
        .map_or_else(|| "the thread".into(), |number| format!("thread {number}"));
    let innermost = stop.frames.iter().find(|frame| frame.in_driver).map(|frame| {
        let line =
            frame.file.as_ref().map(|file| format!(" ({})", short_location(file, frame.line)));
        format!("in {}{}", frame.function, line.unwrap_or_default())
    });
    let place = match (&stop.running_pass, whereabouts(stop)) {
        (Some(pass), _) if stop.has_frame("nir_validate_shader") => {
            format!("validating the result of {pass}")
        }
        (_, stage) => stage.or(innermost).unwrap_or_default(),
    };
    let shader = stop
        .shader
        .as_ref()
        .map(|shader| format!(", on {}", shader_title(&shader.stage, shader.title())));
    format!("{thread} is {place}{}", shader.unwrap_or_default())
}

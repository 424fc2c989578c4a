//! Reads a paste, a log or a core file into a report and a trace.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nirscope_diagnosis::{Explanation, Failure, Report, Signatures};
use nirscope_evidence::{Cause, Hearsay, Stop};
use nirscope_format::{Key, Step, StepKind, Timeline, Trace};
use nirscope_logs::Log;
use nirscope_mesa::Core;

pub struct Hearing<'a> {
    /// `-` is standard input.
    pub path: &'a Path,
    /// Where its bytes are now, if it could be read only once.
    pub copy: Option<&'a Path>,
    /// The module that failed, if the user has it.
    pub spirv: Option<&'a [u32]>,
    pub signatures: &'a Signatures,
    pub trace: Option<&'a Path>,
}

/// Makes the trace only once there is something to put in it.
struct Keeper<'a> {
    path: Option<&'a Path>,
    trace: Option<Trace>,
    /// A failure is usually in the last shader, and then goes on from its passes.
    latest: Option<Timeline>,
}

/// The built-in ones, the user's own, and those of one more file.
pub fn signatures(named: Option<&Path>) -> Result<Signatures> {
    let mut signatures = Signatures::default();
    signatures.add(Signatures::BUILT_IN).map_err(|why| anyhow!(why))?;
    let own = dirs::config_dir().map(|folder| folder.join("nirscope/signatures.toml"));
    for path in own.as_deref().filter(|own| own.exists()).into_iter().chain(named) {
        let added = fs::read_to_string(path)
            .map_err(|error| error.to_string())
            .and_then(|text| signatures.add(&text));
        added.map_err(|why| anyhow!("cannot read {}: {why}", path.display()))?;
    }
    Ok(signatures)
}

/// `last_words` is what the C library printed before it aborted.
pub fn of_stopped_process(mut stop: Stop, last_words: Option<String>) -> Hearsay {
    let text = last_words.unwrap_or_default();
    if let Cause::Signal { .. } = stop.cause {
        stop.cause = nirscope_logs::assertion(&text).unwrap_or(stop.cause);
    }
    Hearsay { tables: stop.tables.clone(), stops: vec![stop], text, ..Hearsay::default() }
}

impl Hearing<'_> {
    pub fn report(&self) -> Result<Report> {
        let is_piped = self.path == Path::new("-");
        let name = if is_piped { "the input".into() } else { self.path.display().to_string() };
        let mut keeper = Keeper { path: self.trace, trace: None, latest: None };
        let Log { hearsay, invalid, endless } =
            self.read(&mut keeper).with_context(|| format!("cannot read {name}"))?;
        let path = self.path.to_string_lossy();
        let explanation = Explanation {
            input: &shlex::try_quote(&path).unwrap_or(path.clone()),
            hearsay: &hearsay,
            invalid: invalid.as_ref().map(|(timeline, step)| (timeline, *step)),
            endless: endless.as_ref(),
            history: None,
            spirv: self.spirv,
            signatures: self.signatures,
        };
        let mut report = explanation.report().with_context(|| {
            format!(
                "{name} holds nothing that we know: no NIR, SPIR-V, compiler message or backtrace \
                 in Mesa"
            )
        })?;
        keeper.finish(&mut report)?;
        Ok(report)
    }

    fn read(&self, keeper: &mut Keeper) -> Result<Log> {
        let path = self.copy.unwrap_or(self.path);
        let source = source(path)?;
        let Some(core) = Core::open(path)? else {
            return Ok(nirscope_logs::read(source, &mut |timeline| {
                keeper.hold(timeline).map_err(std::io::Error::other)
            })?);
        };
        let stop = core.examine();
        if !stop.frames.iter().any(|frame| frame.in_driver) {
            let missing = Vec::from_iter(core.missing.iter().map(|path| path.to_string_lossy()));
            ensure!(
                missing.is_empty(),
                "it needs these files as they were: {}",
                missing.join(", ")
            );
            bail!("the thread that stopped the process was not in a Mesa driver");
        }
        Ok(Log { hearsay: of_stopped_process(stop, core.abort_message()), ..Log::default() })
    }
}

pub(crate) fn source(path: &Path) -> std::io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    })
}

impl Keeper<'_> {
    fn hold(&mut self, timeline: &Timeline) -> Result<()> {
        let earlier = self.path.and_then(|_| self.latest.replace(timeline.clone()));
        earlier.map_or(Ok(()), |earlier| self.store(earlier).map(drop))
    }

    fn store(&mut self, timeline: Timeline) -> Result<Key> {
        Ok(self.trace()?.timeline(&timeline)?)
    }

    fn trace(&mut self) -> Result<&mut Trace> {
        let trace = self
            .trace
            .take()
            .map_or_else(|| Trace::create(self.path.unwrap_or(Path::new(""))), Ok)?;
        Ok(self.trace.insert(trace))
    }

    fn finish(mut self, report: &mut Report) -> Result<()> {
        if self.path.is_none() {
            return Ok(());
        }
        for failure in &mut report.failures {
            self.latest.take_if(|latest| continues(failure, latest));
        }
        self.latest.take().map(|latest| self.store(latest)).transpose()?;
        for failure in &mut report.failures {
            failure.store_scene(|timeline| self.store(timeline))?;
        }
        Ok(self.trace()?.finish(&report.json())?)
    }
}

/// Whether a failure's scene holds all of a timeline. The lone dump that Mesa's validator prints
/// is made to, if it is of that shader.
fn continues(failure: &mut Failure, latest: &Timeline) -> bool {
    let Some(scene) = failure.scene.as_mut().map(Arc::make_mut) else { return false };
    let is_lone = matches!(scene.steps[..], [Step { kind: StepKind::Stop, .. }]);
    if is_lone
        && scene.stage == latest.stage
        && latest.name.as_ref().is_none_or(|name| scene.name.as_ref() == Some(name))
    {
        let (kind, pass) = failure
            .stage
            .as_deref()
            .map_or((StepKind::Stop, "stopped"), |pass| (StepKind::Pass, pass));
        scene.steps =
            [&latest.steps[..], &[Step::new(kind, pass.into(), latest.snapshots.len())]].concat();
        scene.snapshots.splice(..0, latest.snapshots.iter().cloned());
        // Mesa prints a pass's name before it runs, so the log's own count of runs stops short.
        scene.is_partial = true;
        failure.focus.culprit = Some(latest.steps.len());
    }
    scene.snapshots.starts_with(&latest.snapshots)
}

//! `bisect`.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use nirscope_diagnosis::{Text, Tone, counted, printable};
use nirscope_hw::Driver;
use nirscope_replayer::{Bisection, Check, Judge, Replay, Tested, Verdict};

use super::replay::Opened;
use crate::{arguments, embedded, output};

/// Git takes any code up to 127 for a verdict.
pub const ABORT: u8 = 128;
const UNTESTABLE: u8 = 125;

/// It is a replay that checks its dispatches.
pub fn passes(arguments: arguments::BisectPasses) -> Result<u8> {
    let arguments::BisectPasses { input, choice, trace, depth, diagnosis } = arguments;
    let replay = arguments::Replay {
        inputs: vec![input],
        choice,
        trace,
        keep_going: true,
        check: true,
        depth,
        diagnosis,
        ..Default::default()
    };
    super::replay::replay(&replay)
}

pub fn commits(arguments: &arguments::BisectCommits) -> Result<u8> {
    let opened = Opened::checked(&arguments.input, &arguments.only)?;
    let tools = embedded::tools()?;
    let driver = Driver::default();
    let how = &arguments.diagnosis;
    let file = arguments.input.metadata()?;
    let identity = format!(
        "{:?} {:?} {:?} {:?}",
        arguments.input.canonicalize()?,
        (file.len(), file.modified()?),
        opened.selected,
        nirscope_replayer::mesa_environment()
    );
    let bisection = Bisection {
        replay: &Replay::quiet(&tools, &driver, &opened.input.items, &opened.selected, how.timeout),
        source: &arguments.source,
        good: &arguments.good,
        bad: &arguments.bad,
        build: arguments.build.as_deref(),
        driver: arguments.driver.as_deref(),
        identity: &identity,
        progress: &|Tested { commit, subject, verdict, reason }| {
            tell(*verdict, &format!("{} {subject}", &commit[..12]), reason)
        },
    };
    let found = bisection.run()?;
    if how.output.json {
        output::print(&format!("{:#}\n", serde_json::to_value(&found)?))?;
    } else {
        let label = if found.first_bad.is_some() { "first bad commit" } else { "it may be" };
        let commits = found.candidates.iter().map(|[hash, subject]| {
            Text::new(Tone::Strong, label).then(Tone::Plain, format!(": {hash} {subject}"))
        });
        let proof = if found.first_bad.is_some() {
            "it fails, and what it follows does not"
        } else {
            "those that could not be tried hide which"
        };
        let result = Text::new(Tone::Strong, "result")
            .then(Tone::Plain, format!(": {proof}; {}", counted(found.builds, "build")));
        output::lines(
            found
                .report
                .failures
                .iter()
                .flat_map(|failure| failure.lines(how.output.verbose))
                .chain([Text::default()])
                .chain(commits)
                .chain([result])
                .collect(),
        )?;
    }
    Ok(if found.first_bad.is_some() { 0 } else { UNTESTABLE })
}

pub fn step(arguments: &arguments::BisectStep) -> Result<u8> {
    let (choice, how) = (&arguments.choice, &arguments.diagnosis);
    let opened = Opened::checked(&arguments.input, &choice.only)?;
    let against = choice.other_driver()?;
    let untestable = |why: &str| {
        tell(Verdict::Skip, "this commit", why);
        Ok(UNTESTABLE)
    };
    if !nirscope_hw::rebuild(&choice.driver.name, arguments.build.as_deref())? {
        return untestable("it does not build");
    }
    let driver = match choice.driver.find() {
        Err(why) if Path::new(&choice.driver.name).is_dir() => return untestable(&why.to_string()),
        found => found?,
    };
    let tools = embedded::tools()?;
    let replay = Replay {
        check: Check::Verdict,
        keep_going: true,
        ..opened.replay(&tools, &driver, choice, how)
    };
    let report = replay.run_maybe_against(against.as_ref(), |report| {
        report.incomplete.extend(opened.input.losses.iter().cloned())
    })?;
    driver.ensure_is(report.driver.library.as_deref())?;
    output::report(&report, &how.output)?;
    let (verdict, reason) =
        Judge { signature: arguments.signature.clone(), ..Judge::default() }.judge(&report);
    tell(verdict, "this commit", &reason);
    Ok(match verdict {
        Verdict::Good => 0,
        Verdict::Bad => 1,
        Verdict::Skip => UNTESTABLE,
    })
}

fn tell(verdict: Verdict, commit: &str, reason: &str) {
    let line = format!(
        "{:4} {commit}{}{reason}",
        format!("{verdict:?}").to_lowercase(),
        if reason.is_empty() { "" } else { ": " }
    );
    let _ = writeln!(std::io::stderr(), "{}", printable(&line));
}

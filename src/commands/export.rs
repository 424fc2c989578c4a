//! `reduce` and `export`.

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use itertools::process_results;
use nirscope_diagnosis::{Text, Tone, counted};
use nirscope_format::item_name;
use nirscope_hw::Driver;
use nirscope_replayer::{Format, Isolated, Reduced, Reduction, Replay, mesa_environment};
use serde_json::json;

use super::replay::{Opened, ensure_is_not_input};
use crate::output_file::{OutputFile, OutputKind};
use crate::{arguments, embedded, output};

pub fn export(arguments: &arguments::Export) -> Result<u8> {
    with_replay(arguments, |replay, against, format, file| {
        let compile = |&index: &usize| {
            let unreadable = |why| anyhow!("{} cannot be read: {why}", item_name(index));
            replay.items[index].compile().map_err(unreadable)
        };
        let only_module = match (format, replay.selected) {
            (Format::Spirv, [only]) => match compile(only)?.modules().as_slice() {
                [(module, _)] => Some(module.bytes().to_vec()),
                _ => None,
            },
            _ => None,
        };
        // Neither that nor an archive of all the pipelines takes a driver.
        let bytes = match only_module {
            Some(module) => module,
            None if format == Format::Fossilize => {
                let compiles = replay.selected.iter().map(compile);
                process_results(compiles, |compiles| nirscope_interop::archive(compiles))??
            }
            None => replay.isolate(against)?.render(format, &mesa_environment())?,
        };
        file.write(&bytes)?;
        match arguments.diagnosis.output.json {
            true => output::json(json!({ "output": arguments.file.to_string_lossy() })),
            false => {
                output::lines(vec![Text::plain(format!("wrote {}", arguments.file.display()))])
            }
        }
    })
}

pub fn reduce(arguments: &arguments::Export) -> Result<u8> {
    let cancelled = output::interruption()?;
    with_replay(arguments, |replay, against, format, file| {
        let (bar, how) = (ProgressBar::new_spinner(), &arguments.diagnosis.output);
        let sizes = |tally: Reduced| {
            format!(
                "from {} to {} in {}",
                tally.instructions_before,
                counted(tally.instructions_after, "instruction"),
                counted(tally.attempts, "attempt")
            )
        };
        let keep = |best: &Isolated, tally| {
            bar.set_message(format!("Reduced {}", sizes(tally)));
            file.write(&best.render(format, &mesa_environment())?)
        };
        let ended = Reduction {
            replay: &Replay { cancelled: &cancelled, ..replay.clone() },
            against,
            format,
            keep: &keep,
        }
        .run();
        bar.finish_and_clear();
        let (best, tally) = ended?;
        if how.json {
            let (mut report, tally) = (json!(best.report), json!(tally));
            for (name, value) in tally.as_object().into_iter().flatten() {
                report[name] = value.clone();
            }
            report["output"] = json!(arguments.file.to_string_lossy());
            return output::print(&format!("{report:#}\n")).map(|()| 0);
        }
        let result = format!(
            ": {}{}, in {}",
            if tally.interrupted { "interrupted; " } else { "" },
            sizes(tally),
            arguments.file.display()
        );
        let failure = best.failure.iter().flat_map(|failure| failure.lines(how.verbose));
        output::lines(
            failure
                .chain([
                    Text::default(),
                    Text::new(Tone::Strong, "reduced").then(Tone::Plain, result),
                ])
                .collect(),
        )
    })
}

fn with_replay(
    arguments: &arguments::Export,
    work: impl FnOnce(&Replay, Option<&Driver>, Format, &OutputFile) -> Result<u8>,
) -> Result<u8> {
    let (choice, format) = (&arguments.choice, Format::of(&arguments.file)?);
    ensure_is_not_input(Some(&arguments.file), &arguments.input)?;
    let file = OutputFile::new(&arguments.file, OutputKind::Export)?;
    let opened = Opened::checked(&arguments.input, &choice.only)?;
    let driver = choice.driver.find()?;
    let against = choice.other_driver()?;
    work(
        &opened.replay(&embedded::tools()?, &driver, choice, &arguments.diagnosis),
        against.as_ref(),
        format,
        &file,
    )
}

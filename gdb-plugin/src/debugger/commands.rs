//! The table of commands, from which both debuggers get their names, help and completion.

use anyhow::{Context, Result, bail};
use nirscope_mesa::{Image, is_pass_name};

use super::{Host, Reply, Session};

pub struct Command {
    pub name: &'static str,
    arguments: &'static str,
    about: &'static str,
    details: &'static str,
}

const fn command(
    name: &'static str,
    arguments: &'static str,
    about: &'static str,
    details: &'static str,
) -> Command {
    Command { name, arguments, about, details }
}

pub const ALL: &[Command] = &[
    command("nir", "COMMAND", "Look into Mesa's shader compiler.", ""),
    command(
        "nir why",
        "[--json] [--verbose]",
        "Say what went wrong, where, and whose fault it is.",
        "Any frame may be selected. If nothing has failed, it says which pass is running.",
    ),
    command(
        "nir print",
        "[EXPRESSION | %N | FUNCTION]",
        "Print a shader, function, block, instruction or value.",
        "With no argument, it prints the shader that the selected frame is working on.",
    ),
    command(
        "nir def",
        "%N [FUNCTION] | EXPRESSION",
        "Show a value's type, its definition and that instruction's operands.",
        "It sets $nir to the value's nir_def.",
    ),
    command(
        "nir uses",
        "%N [FUNCTION] | EXPRESSION",
        "List a value's users.",
        "It sets $nir to the value's nir_def.",
    ),
    command(
        "nir verify",
        "",
        "Check the shader as it is now.",
        "In the middle of a pass, IR may be invalid for a moment.",
    ),
    command(
        "nir break",
        "failure | pass",
        "Stop in the compiler. The driver need not be loaded yet.",
        "",
    ),
    command(
        "nir break failure",
        "",
        "Stop at any failure of the compiler.",
        "That is a refused SPIR-V module, a failed validation or an assertion.",
    ),
    command(
        "nir break pass",
        "NAME [RUN] [--internal]",
        "Stop before a pass.",
        "Runs are counted from one, for each shader. The driver's own shaders are passed\n\
         over, unless --internal is given.",
    ),
    command(
        "nir next",
        "",
        "Run to the end of the next pass that changes the shader.",
        "It also stops at a pass that reports progress and changes nothing, and at a failure.",
    ),
    command(
        "nir diff",
        "",
        "Show what changed since the stop before.",
        "Renumbering is no change.",
    ),
    command(
        "nir spirv",
        "[ID]",
        "Show the SPIR-V instruction being translated, or an id, with its types.",
        "ID is a number or a name, with or without its %.",
    ),
    command(
        "nir save",
        "FILE",
        "Write the stop as a trace.",
        "It has the diagnosis, the IR, and the passes that `nir next` went through.",
    ),
    command("nir tui", "", "Open the stop in nirscope's terminal interface.", ""),
];

impl Command {
    pub fn help(&self) -> String {
        format!("{}\nUsage: {}\n{}", self.about, self.usage(), self.details).trim_end().into()
    }

    fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().into()
    }
}

pub fn run(session: &mut Session, host: &Host, name: &str, arguments: &str) -> Result<Reply> {
    let command =
        ALL.iter().find(|command| command.name == name).context("there is no such command")?;
    let (flags, words): (Vec<&str>, Vec<&str>) =
        arguments.split_whitespace().partition(|word| word.starts_with("--"));
    let names = || flags.iter().filter_map(|flag| flag.split_inclusive('=').next());
    let takes = |known: &[&str]| names().all(|name| known.contains(&name));
    let lines = match (name, words.as_slice()) {
        ("nir why", []) if takes(&["--json", "--verbose"]) => {
            session.why(host, flags.contains(&"--json"), flags.contains(&"--verbose"))?
        }
        ("nir print", _) => session.print(host, arguments)?,
        ("nir def", [_, ..]) => session.inspect(host, arguments, false)?,
        ("nir uses", [_, ..]) => session.inspect(host, arguments, true)?,
        ("nir break pass", [pass, run @ ..])
            if run.len() <= 1 && takes(&["--internal", "--like="]) =>
        {
            let run = run.first().map(|run| {
                run.parse().ok().filter(|&run| run > 0).context("RUN is a number, counted from one")
            });
            // `replay --debugger` picks its run by the IR that the pass is given.
            let like = flags
                .iter()
                .find_map(|flag| flag.strip_prefix("--like="))
                .map(|hash| u64::from_str_radix(hash, 16));
            session.break_at_pass(
                host,
                pass,
                run.transpose()?,
                flags.contains(&"--internal"),
                like.transpose()?,
            )?
        }
        ("nir save", [_, ..]) => session.save(host, &file(arguments))?,
        _ if !flags.is_empty() => bail!("usage: {}", command.usage()),
        ("nir verify", []) => session.verify(host)?,
        ("nir break failure", []) => session.break_at_failure(host)?,
        ("nir next", []) => {
            return session.depart(host).map(|()| Reply { lines: Vec::new(), resume: true });
        }
        ("nir diff", []) => session.diff(host)?,
        ("nir spirv", [] | [_]) => session.spirv(host, words.first().copied())?,
        ("nir tui", []) => session.tui(host)?,
        _ => bail!("usage: {}", command.usage()),
    };
    Ok(lines.into())
}

/// For the last word of the arguments.
pub fn complete(
    session: &mut Session,
    host: &Host,
    name: &str,
    arguments: &str,
) -> Result<Vec<String>> {
    let last = arguments.rsplit(' ').next().unwrap_or_default();
    let mut candidates: Vec<String> = match name {
        "nir why" => vec!["--json".into(), "--verbose".into()],
        "nir break pass" if last == arguments => {
            let mesas = host.modules()?.iter().filter(|module| module.is_driver);
            let symbols =
                mesas.filter_map(|module| Image::open(&module.path).ok()).flat_map(Image::symbols);
            symbols
                .filter_map(|symbol| str::from_utf8(symbol.name).ok())
                .filter(|name| is_pass_name(name))
                .map(Into::into)
                .collect()
        }
        "nir def" | "nir uses" | "nir print" if last.starts_with('%') => {
            session.value_names(host)?
        }
        _ => Vec::new(),
    };
    candidates.retain(|candidate| candidate.starts_with(last));
    candidates.sort();
    candidates.dedup();
    Ok(candidates)
}

/// A name may have spaces, with or without quotes, and may begin with `~/`.
fn file(arguments: &str) -> std::path::PathBuf {
    let quoted =
        shlex::split(arguments).filter(|words| words.len() == 1).map(|mut words| words.remove(0));
    let name = quoted.unwrap_or_else(|| arguments.into());
    name.strip_prefix("~/")
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
        .unwrap_or_else(|| name.into())
}

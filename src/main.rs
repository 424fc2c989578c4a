//! The `nirscope` command: arguments and printing only.

mod arguments;
mod commands;
mod embedded;
mod output;
mod output_file;
mod suggestions;

use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgMatches, CommandFactory, FromArgMatches};

use arguments::{Arguments, BisectCommand, Command, Debugger, DriverCommand};

const BAD_USAGE: u8 = 2;

fn main() -> ExitCode {
    // A debugger's own `--` must reach it, and clap would take a leading one for itself.
    let passed_on = || Vec::from_iter(std::env::args_os().skip(2));
    let is_for_git = std::env::args_os().skip(1).take(2).eq(["bisect", "step"]);
    let bad_usage = if is_for_git { commands::bisect::ABORT } else { BAD_USAGE };
    let arguments = match parse_arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { bad_usage } else { 0 });
        }
    };
    let result = match arguments.command {
        Command::Run(arguments) => commands::record::run(&arguments),
        Command::Capture(arguments) => commands::record::capture(&arguments),
        Command::Replay(arguments) => commands::replay::replay(&arguments),
        Command::Bisect(BisectCommand::Passes(arguments)) => commands::bisect::passes(arguments),
        Command::Bisect(BisectCommand::Commits(arguments)) => commands::bisect::commits(&arguments),
        Command::Bisect(BisectCommand::Step(arguments)) => commands::bisect::step(&arguments),
        Command::Merge { reports, output } => commands::sweep::merge(&reports, &output),
        Command::Reduce(arguments) => commands::export::reduce(&arguments),
        Command::Export(arguments) => commands::export::export(&arguments),
        Command::Explain(arguments) => commands::explain::explain(&arguments),
        Command::Show(arguments) => commands::show::show(&arguments),
        Command::Tui(arguments) => commands::browse::tui(&arguments),
        Command::Gdb { .. } => commands::debugger::start(Debugger::Gdb, &passed_on()),
        Command::Lldb { .. } => commands::debugger::start(Debugger::Lldb, &passed_on()),
        Command::Doctor { json } => commands::doctor::doctor(json),
        Command::Driver(DriverCommand::List { json }) => commands::driver::list(json),
        Command::Driver(DriverCommand::Build(arguments)) => commands::driver::build(arguments),
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::Man { folder } => commands::manual::man(&folder),
        Command::Worker => nirscope_replayer::worker::serve().map(|()| 0),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        output::error(&error);
        bad_usage
    }))
}

fn parse_arguments() -> Result<Arguments, clap::Error> {
    let matches = Arguments::command().try_get_matches()?;
    if let Some(timeout) = find_timeout(&matches) {
        nirscope_spirv_tools::set_validation_timeout(timeout);
    }
    Arguments::from_arg_matches(&matches)
}

/// The `--timeout` of the subcommand, if that has the option.
fn find_timeout(matches: &ArgMatches) -> Option<Duration> {
    match matches.subcommand() {
        Some((_, inner)) => find_timeout(inner),
        None => matches.try_get_one("timeout").ok()?.copied(),
    }
}

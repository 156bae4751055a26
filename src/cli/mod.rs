//! The command line: the only module that prints. It is no part of the library's API.

mod compact;
mod compare;
mod compute_args;
mod dataset_args;
mod demo;
mod doctor;
mod eval;
mod extract;
mod figures;
mod import;
mod inspect;
mod inspect_cache;
mod inspect_dataset;
mod inspect_run;
mod launcher;
mod measure;
mod output;
mod pictures;
mod predict;
mod report;
mod runs;
mod score;
mod terminal;
mod train;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{ErrorKind, Result};
use terminal::Terminal;

/// The exit status of a command that finished but had to leave some input out.
const PARTLY: u8 = 3;

/// Visual relationship detection: run the detector once, then train scene graph heads from the cache.
#[derive(Parser)]
#[command(name = "relcache", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Extract(extract::Args),
    Train(train::Args),
    Eval(eval::Args),
    Predict(predict::Args),
    Score(score::Args),
    Compare(compare::Args),
    Report(report::Args),
    Inspect(inspect::Args),
    Import(import::Args),
    Compact(compact::Args),
    Doctor(doctor::Args),
    Demo(demo::Args),
    #[command(subcommand, hide = true)]
    Measure(measure::Command),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  relcache completions bash > ~/.local/share/bash-completion/completions/relcache"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Extract(args) => args.run(terminal),
            Self::Train(args) => args.run(terminal),
            Self::Eval(args) => args.run(terminal),
            Self::Predict(args) => args.run(terminal),
            Self::Score(args) => args.run(terminal),
            Self::Compare(args) => args.run(terminal),
            Self::Report(args) => args.run(terminal),
            Self::Inspect(args) => args.run(terminal),
            Self::Import(args) => args.run(terminal),
            Self::Compact(args) => args.run(terminal),
            Self::Doctor(args) => args.run(),
            Self::Demo(args) => args.run(terminal),
            Self::Measure(command) => command.run(terminal),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "relcache", &mut script);
                output::line(String::from_utf8_lossy(&script))?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

/// Runs the program on the process's arguments.
pub fn main() -> ExitCode {
    let terminal = Terminal::new();
    terminal::explain_lost_maps();
    match Cli::parse().command.run(&terminal) {
        Ok(status) => status,
        Err(error) if error.kind() == ErrorKind::ClosedPipe => ExitCode::SUCCESS,
        Err(error) => {
            terminal.fail(&error);
            ExitCode::from(if error.kind() == ErrorKind::Interrupted { 130 } else { 1 })
        }
    }
}

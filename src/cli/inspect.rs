//! `relcache inspect`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::inspect_dataset::{self, InspectDatasetArgs};
use super::terminal::Terminal;
use crate::error::Result;

/// Check a dataset: its splits, counts, long tail and problems
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache inspect vrd --draw sample
  relcache inspect psg.json --images coco --export psg.jsonl")]
pub(super) struct Args {
    /// A dataset's file or folder
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dataset: InspectDatasetArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        if crate::run::is_run(&self.path) {
            return super::inspect_run::run(&self.path, false, self.json).map(|()| ExitCode::SUCCESS);
        }
        inspect_dataset::run(&self.path, &self.dataset, self.json, terminal)?;
        Ok(ExitCode::SUCCESS)
    }
}

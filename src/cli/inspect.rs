//! `relcache inspect`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::inspect_cache;
use super::inspect_dataset::{self, InspectDatasetArgs};
use super::terminal::Terminal;
use crate::cache::is_cache;
use crate::error::Result;

/// Describe and check a dataset, a cache or a run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache inspect vrd --draw sample
  relcache inspect psg.json --images coco --export psg.jsonl
  relcache inspect cache --verify")]
pub(super) struct Args {
    /// A dataset's file or folder, a cache or a run
    path: PathBuf,
    /// Read every stored file against its checksum
    #[arg(long)]
    verify: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dataset: InspectDatasetArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        #[cfg(feature = "libtorch")]
        if crate::run::is_run(&self.path) {
            self.dataset.refuse_for(&self.path, "run")?;
            return super::inspect_run::run(&self.path, self.verify, self.json).map(|()| ExitCode::SUCCESS);
        }
        if is_cache(&self.path) {
            self.dataset.refuse_for(&self.path, "cache")?;
            return inspect_cache::run(&self.path, self.verify, self.json, terminal).map(|()| ExitCode::SUCCESS);
        }
        inspect_dataset::run(&self.path, &self.dataset, self.json, terminal)?;
        Ok(ExitCode::SUCCESS)
    }
}

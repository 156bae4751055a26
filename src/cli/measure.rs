//! `relcache measure`, for `benches/run.py` alone. It is hidden, and may change in any release.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output;
use super::terminal::Terminal;
use crate::error::Result;
use crate::{dataset, measure};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a cache of random features, for timing
    Fill {
        dataset: PathBuf,
        #[arg(long)]
        cache: PathBuf,
        #[arg(long)]
        images: usize,
    },
    /// Time one epoch of the loader alone
    Loader {
        #[arg(long)]
        cache: PathBuf,
        #[arg(long, default_value = "8")]
        batch_size: usize,
        #[arg(long)]
        features_only: bool,
    },
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Fill { dataset, cache, images } => {
                measure::fill(&dataset::read(&dataset, &Default::default(), terminal)?, &cache, images, terminal)?;
            }
            Self::Loader { cache, batch_size, features_only } => {
                output::json(&measure::time_loader(&cache, batch_size, features_only, terminal)?)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

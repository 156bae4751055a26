//! `relcache train`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::compute_args::ComputeArgs;
use super::output;
use super::terminal::Terminal;
use crate::error::Result;
use crate::model::default_layers;
use crate::text::{bytes, count, grouped, printable};
use crate::train::{TrainOptions, TrainReport, train};

/// Train a relationship head from a cache
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache train --cache cache --run runs/first
  relcache train --cache cache --run runs/reldn --config reldn --set batch_size=32 --memory 1GiB")]
pub(super) struct Args {
    /// The cache to train from
    #[arg(long, value_name = "DIR")]
    cache: PathBuf,
    /// The folder to make for the run
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    #[arg(long, value_name = "FILE", help = format!("A TOML file of settings, or a recipe: {}", default_layers().recipe_names()))]
    config: Option<PathBuf>,
    /// Override one setting, such as batch_size=32 or optimizer.learning_rate=0.001
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Passes over the training images
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Decides the first weights, the order of the images and every other random choice
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Go on from the run's checkpoint, or start it if there is none
    #[arg(long)]
    resume: bool,
    /// Start from another run's weights, matching classes and predicates by name. The default head can cross detectors
    #[arg(long, value_name = "RUN")]
    init: Option<PathBuf>,
    /// Train on this dataset's labels in place of the cache's
    #[arg(long, value_name = "DATASET")]
    labels: Option<PathBuf>,
    /// A file that renames, merges or drops the labels' classes and predicates. The run remembers it
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: ComputeArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let Self { cache, run, config, set, epochs, seed, resume, init, labels, map, json, compute } = self;
        let options = TrainOptions { config, set, epochs, seed, resume, init, labels, map, compute: compute.compute() };
        terminal.stop_gracefully()?;
        let report = train(cache, &run, &options, terminal)?;
        if json {
            output::json(&report)?
        } else {
            print(&report, &run)?
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn print(report: &TrainReport, run: &Path) -> Result<()> {
    output::line(format!(
        "trained {} for {} at {} images/s, with {} of tensors at the peak; kept epoch {} in {}",
        count(report.parameters, "parameter"),
        count(report.epochs, "epoch"),
        grouped(report.images_per_second as u64),
        bytes(report.peak_memory_bytes),
        report.best_epoch,
        printable(&run.join(crate::run::HEAD).display().to_string())
    ))?;
    report.object_labels.iter().try_for_each(output::line)?;
    output::dropped(&report.dropped)
}

//! `relcache eval`

use std::path::PathBuf;
use std::process::ExitCode;

use indexmap::IndexMap;

use super::compute_args::ComputeArgs;
use super::figures::{self, MetricArgs};
use super::output;
use super::terminal::Terminal;
use crate::error::Result;
use crate::run::{EvalOptions, Run};
use crate::scene::Task;

/// Score a run on a split of its cache, beside the frequency prior
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache eval --run runs/first
  relcache eval --run runs/first --task predicate --protocol vrd -k 70 --per-predicate")]
pub(super) struct Args {
    /// The run to score
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    /// The cache [default: the one that the run was trained from]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// What the model is given [default: each of predcls, sgcls and sgdet that the cache serves]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    task: Vec<Task>,
    /// Score against this dataset's labels, or this cache's current ones, in place of the run's
    #[arg(long, value_name = "DATASET")]
    labels: Option<PathBuf>,
    /// Favour rare predicates: divide each one's probability by its count to this power [default: the run's]
    #[arg(long, value_name = "POWER")]
    logit_adjustment: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    metrics: MetricArgs,
    #[command(flatten)]
    compute: ComputeArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let Self { run, cache, task: tasks, labels, logit_adjustment, json, metrics, compute } = self;
        metrics.rules()?;
        let MetricArgs { split, protocol, k, per_predicate } = metrics;
        let options =
            EvalOptions { cache, labels, split, tasks, protocol, k, logit_adjustment, compute: compute.compute() };
        let summaries = Run::open(run)?.evaluate(&options, terminal)?;
        match json {
            true => {
                output::json(&summaries.iter().filter_map(|s| Some((s.about.task?, s))).collect::<IndexMap<_, _>>())?
            }
            false => figures::print(&summaries, per_predicate)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

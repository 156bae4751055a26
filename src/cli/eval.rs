//! `relcache eval`

use std::path::PathBuf;
use std::process::ExitCode;

use indexmap::IndexMap;

use super::figures;
use super::output;
use super::runs::RunsArgs;
use super::terminal::Terminal;
use crate::error::Result;
use crate::run::{EvalOptions, Run};
use crate::scene::{Effect, ObjectLabels};

/// Score a run on a split of its cache, beside the frequency prior
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache eval --run runs/first
  relcache eval --run runs/first --task predicate --protocol vrd -k 70 --per-predicate")]
pub(super) struct Args {
    /// The run to score
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    /// Favour rare predicates: divide each one's probability by its count to this power [default: the run's]
    #[arg(long, value_name = "POWER")]
    logit_adjustment: Option<f64>,
    /// What a causal head ranks by [default: the run's]
    #[arg(long, ignore_case = true)]
    effect: Option<Effect>,
    /// Who labels the detections in sgdet [default: the run's choice]
    #[arg(long, value_name = "WHO", ignore_case = true)]
    object_labels: Option<ObjectLabels>,
    /// Give precision, recall and F1 of the relations that are at least this likely [default: the best on validation]
    #[arg(long, value_name = "P")]
    min_probability: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scoring: RunsArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let Self { logit_adjustment, effect, object_labels, min_probability, .. } = self;
        let options =
            EvalOptions { logit_adjustment, effect, object_labels, min_probability, ..self.scoring.options()? };
        let summaries = Run::open(self.run)?.evaluate(&options, terminal)?;
        match self.json {
            true => output::json(&summaries.iter().filter_map(|s| Some((s.task()?, s))).collect::<IndexMap<_, _>>())?,
            false => figures::print(&summaries, self.scoring.metrics.per_predicate)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

//! `relcache score`: the figures of any program's predictions.

use std::path::PathBuf;
use std::process::ExitCode;

use super::dataset_args::DatasetArgs;
use super::figures::{self, MetricArgs};
use super::output;
use super::terminal::Terminal;
use crate::cache::{self, Cache};
use crate::dataset::{self, Predictions, ReadOptions};
use crate::error::{Result, bail};
use crate::metrics::{self, Evaluator, Seen};
use crate::scene::{Dropped, Scene, TRAIN, Vocabulary};

/// Measure a file of predictions, from relcache or any other program, against the truth
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache score predictions.jsonl --truth data/vrd
  relcache score predictions.jsonl --truth cache --protocol vrd -k 70 --per-predicate")]
pub(super) struct Args {
    /// JSON Lines as `relcache predict` prints them, with a score on every relation
    predictions: PathBuf,
    /// The annotations, or a cache that holds them
    #[arg(long, value_name = "DATASET_OR_CACHE")]
    truth: PathBuf,
    /// Print one JSON object, with figures as fractions
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    metrics: MetricArgs,
    #[command(flatten)]
    dataset: DatasetArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let (rules, split) = (self.metrics.rules()?, self.metrics.split.as_str());
        let options = self.dataset.options()?;
        let (truth, predictions) = rayon::join(
            || self.read_truth(&options, terminal),
            || dataset::read_predictions(&self.predictions, terminal),
        );
        let (vocabulary, truths, mut dropped) = truth?;
        let Predictions { vocabulary: mut predicted_names, scenes: mut predictions, dropped: of_predictions } =
            predictions?;
        dropped.add_all(&of_predictions);
        options.map.iter().for_each(|map| map.apply(&mut predicted_names, &mut predictions, &mut dropped));
        metrics::check_split(&truths, split).map_err(|error| error.within(self.truth.display()))?;

        let in_predictions = |error: crate::Error| error.within(self.predictions.display());
        if predictions.is_empty() {
            bail!("{}: there are no predictions in it", self.predictions.display());
        }
        metrics::renumber(&mut predictions, &predicted_names, &vocabulary, terminal).map_err(in_predictions)?;
        metrics::settle_boxes(&mut predictions, &truths, options.box_frame, terminal);
        let images = metrics::pair_images(&truths, &predictions, split, terminal).map_err(in_predictions)?;

        let mut seen = Seen::default();
        truths.iter().filter(|scene| scene.split == TRAIN).for_each(|scene| seen.add(scene));
        let mut evaluator = Evaluator::new(rules, &vocabulary, Some(&seen));
        evaluator.add_all(&images);
        let mut summary = evaluator.finish(split);
        summary.about.dropped = dropped;
        if self.json {
            output::json(&summary)?;
        } else {
            figures::print(&[summary], self.metrics.per_predicate)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read_truth(&self, options: &ReadOptions, terminal: &Terminal) -> Result<(Vocabulary, Vec<Scene>, Dropped)> {
        if cache::is_cache(&self.truth) {
            let instead = format!("{} is a cache", self.truth.display());
            self.dataset
                .refuse_for(&instead, &["--box-frame", "--images", "--exif", "--format", "--classes", "--map"])?;
            let cache = Cache::open(&self.truth)?;
            let (mut vocabulary, mut scenes) = (cache.labels().vocabulary().clone(), cache.labels().scenes());
            let mut dropped = Dropped::default();
            if let Some(map) = &options.map {
                dataset::warn_of_strangers(map, &vocabulary, terminal);
                map.apply(&mut vocabulary, &mut scenes, &mut dropped);
            }
            return Ok((vocabulary, scenes, dropped));
        }
        let dataset = dataset::read(&self.truth, options, terminal)?;
        Ok((dataset.vocabulary, dataset.scenes, dataset.dropped))
    }
}

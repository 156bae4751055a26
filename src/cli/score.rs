//! `relcache score`: the figures of any program's predictions.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use super::dataset_args::DatasetArgs;
use super::figures::{self, MetricArgs};
use super::output;
use super::terminal::Terminal;
use crate::cache::{self, Cache};
use crate::dataset::{self, Format};
use crate::error::{Result, bail};
use crate::metrics::{self, Evaluator, Seen};
use crate::scene::{Scene, TRAIN, Vocabulary};
use crate::text::few;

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
        let (truth, predictions) =
            rayon::join(|| self.read_truth(terminal), || dataset::read_predictions(&self.predictions));
        let ((vocabulary, truths), (predicted_names, mut predictions)) = (truth?, predictions?);
        check_split(&truths, split).map_err(|error| error.within(self.truth.display()))?;

        let in_predictions = |error: crate::Error| error.within(self.predictions.display());
        if predictions.is_empty() {
            bail!("{}: there are no predictions in it", self.predictions.display());
        }
        metrics::renumber(&mut predictions, &predicted_names, &vocabulary, terminal).map_err(in_predictions)?;
        let images = metrics::pair_images(&truths, &predictions, split, terminal).map_err(in_predictions)?;

        let mut seen = Seen::default();
        truths.iter().filter(|scene| scene.split == TRAIN).for_each(|scene| seen.add(scene));
        let mut evaluator = Evaluator::new(rules, &vocabulary, Some(&seen));
        evaluator.add_all(&images);
        let summary = evaluator.finish(split);
        if self.json {
            output::json(&summary)?;
        } else {
            figures::print(&[summary], self.metrics.per_predicate)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read_truth(&self, terminal: &Terminal) -> Result<(Vocabulary, Vec<Scene>)> {
        let options = self.dataset.options();
        if cache::is_cache(&self.truth) {
            if options.top_classes.or(options.top_predicates).is_some() {
                bail!("{}: a cache's vocabulary cannot be cut", self.truth.display();
                    "give the annotations as --truth, or drop --top-classes and --top-predicates");
            }
            let cache = Cache::open(&self.truth)?;
            let labels = cache.labels();
            return Ok((labels.vocabulary().clone(), (0..labels.len()).map(|image| labels.scene(image)).collect()));
        }
        let mut dataset = dataset::read(&self.truth, &options, terminal)?;
        if dataset.format == Format::OpenImages {
            // Its boxes are fractions of a size that only the photos give.
            dataset.find_photos(terminal)?;
        }
        Ok((dataset.vocabulary, dataset.scenes))
    }
}

fn check_split(truths: &[Scene], split: &str) -> Result<()> {
    let mut images = truths.iter().filter(|scene| scene.split == split).peekable();
    if images.peek().is_none() {
        let splits: BTreeSet<&String> = truths.iter().map(|scene| &scene.split).collect();
        bail!("there is no split named {split}"; "choose one with --split: {}", few(splits, 10));
    }
    if images.all(|scene| scene.relations.is_empty()) {
        bail!("the split {split} has no true relations, so there is nothing to recall");
    }
    Ok(())
}

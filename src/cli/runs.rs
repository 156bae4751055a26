//! What `compare` and `report` share: several runs, scored alike, and how far their figures can be compared.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::compute_args::ComputeArgs;
use super::figures::MetricArgs;
use crate::cache::SplitDigest;
use crate::device::Device;
use crate::error::Result;
use crate::metrics::Summary;
use crate::progress::Progress;
use crate::report::comparison::Settings;
use crate::run::{Epoch, EvalOptions, Run, Selection};
use crate::scene::{Scene, TRAIN, Task};
use crate::text::{count, grouped};

#[derive(clap::Args)]
pub(super) struct RunsArgs {
    /// The cache [default: the one that the run was trained from]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// The tasks to score [default: each of predcls, sgcls and sgdet that a run's cache serves]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    task: Vec<Task>,
    /// Score against this dataset's labels, or this cache's current ones, in place of the run's
    #[arg(long, value_name = "DATASET")]
    labels: Option<PathBuf>,
    /// A file that renames, merges or drops the names in --labels [default: the run's, if it has one]
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    #[command(flatten)]
    pub metrics: MetricArgs,
    #[command(flatten)]
    compute: ComputeArgs,
}

impl RunsArgs {
    pub fn options(&self) -> Result<EvalOptions> {
        let rules = self.metrics.rules()?;
        Ok(EvalOptions {
            cache: self.cache.clone(),
            labels: self.labels.clone(),
            split: self.metrics.split.clone(),
            tasks: self.task.clone(),
            protocol: rules.protocol(),
            k: rules.k(),
            map: self.map.clone(),
            compute: self.compute.compute(),
            ..EvalOptions::default()
        })
    }
}

/// Opens every run with its cache first, so that a slip in the last is found before any is scored.
pub(super) fn open(dirs: &[PathBuf], options: &EvalOptions, progress: &dyn Progress) -> Result<Vec<(Run, Selection)>> {
    let open = |dir| {
        let run = Run::open(dir)?;
        let selection = run.select(options, progress)?;
        Ok((run, selection))
    };
    dirs.iter().map(open).collect()
}

pub(super) struct Scored {
    pub name: String,
    /// With the detector's name.
    pub settings: Settings,
    pub history: Vec<Epoch>,
    pub summaries: Vec<Summary>,
    planned_epochs: usize,
    fingerprint: String,
    trained_on: Option<SplitDigest>,
    /// The labels of the scored split, or of the training split that it is held out of.
    scored_on: Option<SplitDigest>,
}

impl Scored {
    pub fn new(
        run: &Run,
        selection: &Selection,
        options: &EvalOptions,
        device: &Device,
        observe: &mut dyn FnMut(Task, &Scene, Option<&Scene>),
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (manifest, name) = (&run.manifest, run.dir.display().to_string());
        let summaries = run.evaluate_on(selection, options, device, observe, progress).map_err(|e| e.within(&name))?;
        let mut settings = manifest.settings.flat();
        settings.insert("detector".into(), manifest.cache.header.detector.name.clone().into());
        let mut digests = selection.data.labels().digests();
        Ok(Self {
            name,
            settings,
            history: run.history()?,
            summaries,
            planned_epochs: manifest.settings.epochs,
            fingerprint: manifest.cache.header.fingerprint.clone(),
            trained_on: manifest.splits.get(TRAIN).cloned(),
            scored_on: digests.remove(&options.split).or_else(|| digests.remove(TRAIN)),
        })
    }

    pub fn summary(&self, task: Task) -> Option<&Summary> {
        self.summaries.iter().find(|summary| summary.about.task == Some(task))
    }

    /// Whether both were scored on the same images and labels.
    pub fn is_comparable(&self, other: &Self) -> bool {
        let summaries = self.summaries.first().zip(other.summaries.first());
        self.scored_on == other.scored_on && summaries.is_some_and(|(ours, theirs)| ours.is_paired_with(theirs))
    }

    /// What to know before setting this run beside `first`. Each goes on from this run's name.
    pub fn caveats(&self, first: &Self) -> Vec<String> {
        let (other, mut caveats) = (&first.name, Vec::new());
        if !self.is_comparable(first) {
            caveats.push(format!(
                "is not comparable with {other}: it was scored on other images or labels (--labels gives all the same)"
            ));
        } else if self.predicates() != first.predicates() {
            caveats.push(format!("has other predicates than {other}, so their mean recalls are not comparable"));
        }
        if let Some(about) = self.summaries.first().map(|summary| &summary.about) {
            match about.images_trained_on.flatten() {
                Some(0) => {}
                Some(some) => caveats.push(format!(
                    "was trained on {} of the {} scored",
                    grouped(some),
                    count(about.images, "image")
                )),
                None => caveats.push("may have been trained on some of the scored images".into()),
            }
            caveats.extend(about.dropped.lines().map(|line| format!("had its labels read anew, which {line}")));
        }
        if self.trained_on != first.trained_on {
            caveats.push(format!("was trained on other images or labels than {other}"));
        }
        if self.fingerprint != first.fingerprint {
            caveats.push(format!("was trained on other features than {other}"));
        }
        if self.history.len() < self.planned_epochs {
            caveats.push(format!("has finished {} of {}", self.history.len(), count(self.planned_epochs, "epoch")));
        }
        caveats
    }

    fn predicates(&self) -> BTreeSet<&str> {
        self.summaries.iter().flat_map(|summary| &summary.about.predicates).map(|p| p.name.as_str()).collect()
    }
}

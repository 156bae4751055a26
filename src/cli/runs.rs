//! What `compare` and `report` share: several runs, scored alike, and how far their figures can be compared.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::compute_args::ComputeArgs;
use super::figures::MetricArgs;
use super::score::{Truth, score};
use crate::cache::SplitDigest;
use crate::dataset::{ReadOptions, read_map, read_predictions};
use crate::device::Device;
use crate::error::{Result, bail};
use crate::metrics::{Rules, Summary, check_split};
use crate::progress::Progress;
use crate::report::comparison::{Settings, differing};
use crate::report::results::{Cost, Results, Row, Trial};
use crate::report::table::TableFile;
use crate::run::{Epoch, EvalOptions, Run, Selection, is_run};
use crate::scene::{Scene, TRAIN, Task};
use crate::text::{count, few, grouped};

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

#[derive(clap::Args)]
pub(super) struct TableArgs {
    /// Also write the results to this .md, .csv or .tex file. May be repeated
    #[arg(long, value_name = "FILE", value_parser = |name: &str| TableFile::new(name))]
    pub table: Vec<TableFile>,
}

pub(super) enum Opened {
    Run(Box<(Run, Selection)>),
    Predictions(Box<Scored>),
}

/// A folder that is no run stands for the runs in it, as a sweep leaves them.
fn runs_in(path: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(path).max_depth(2).sort_by_file_name().into_iter().flatten();
    let runs = Vec::from_iter(entries.map(|entry| entry.into_path()).filter(|path| is_run(path)));
    if runs.is_empty() || is_run(path) { vec![path.to_owned()] } else { runs }
}

/// Opens every run with its cache, and scores every file, so that a slip in the last is found before any run is scored.
pub(super) fn open(paths: &[PathBuf], options: &EvalOptions, progress: &dyn Progress) -> Result<Vec<Opened>> {
    let paths = Vec::from_iter(paths.iter().flat_map(|path| runs_in(path)));
    let open = |dir| {
        let run = Run::open(dir)?;
        let selection = run.select(options, progress)?;
        Ok(Box::new((run, selection)))
    };
    let runs =
        paths.iter().map(|path| (!path.is_file()).then(|| open(path)).transpose()).collect::<Result<Vec<_>>>()?;
    let first = runs.iter().flatten().next().map(|first| &**first);
    let score = |path: &PathBuf| Ok(Opened::Predictions(Box::new(Scored::of_file(path, first, options, progress)?)));
    let mut files = paths.iter().filter(|path| path.is_file()).map(score).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(runs.into_iter().filter_map(|run| run.map(Opened::Run).or_else(|| files.next())).collect())
}

/// A run, or a file of predictions, which has no settings.
#[derive(Clone, Default)]
pub(super) struct Scored {
    pub name: String,
    /// With the detector's name.
    pub settings: Settings,
    pub history: Vec<Epoch>,
    pub summaries: Vec<Summary>,
    parameters: Option<usize>,
    planned_epochs: usize,
    fingerprint: String,
    /// Where its first weights came from, if from another run.
    init: Option<PathBuf>,
    trained_on: Option<SplitDigest>,
    /// The labels of the scored split, or of the training split that it is held out of.
    scored_on: Option<SplitDigest>,
}

/// The runs that differ in their seeds alone, by their numbers.
pub(super) fn group_seeds(runs: &[&Scored]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        match groups.iter_mut().find(|group| group.iter().all(|&other| run.is_another_seed_of(runs[other]))) {
            Some(group) => group.push(number),
            None => groups.push(vec![number]),
        }
    }
    groups
}

/// A row for each of the `groups`.
pub(super) fn results(runs: &[&Scored], groups: &[Vec<usize>]) -> Results {
    let row = |group: &Vec<usize>| {
        let own = Vec::from_iter(group.iter().map(|&run| runs[run]));
        let name = match &own[..] {
            [only] => only.name.clone(),
            _ => shared_name(&Vec::from_iter(own.iter().map(|run| run.name.as_str()))),
        };
        Row::new(name, own.iter().map(|run| (run.name.clone(), run.trial())))
    };
    let metric = runs.iter().find_map(|run| run.settings.get("validation.metric")?.as_str()).unwrap_or("R@50");
    Results::new(groups.iter().map(row).collect(), metric, |row| runs[groups[row][0]].is_comparable(runs[0]))
}

/// `runs/a` for `runs/a/seed-0` and `runs/a/seed-1`, or for `runs/a-1` and `runs/a-2`. Other names are listed.
fn shared_name(names: &[&str]) -> String {
    let stem = |name: &str| {
        let stem =
            name.trim_end_matches('/').trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches(['-', '_', '=']);
        stem.trim_end_matches("seed").trim_end_matches(['-', '_', '/']).to_owned()
    };
    let shared =
        Some(stem(names[0])).filter(|first| !first.is_empty() && names.iter().all(|name| stem(name) == *first));
    shared.unwrap_or_else(|| few(names, 3))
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
        Ok(Self {
            name,
            settings,
            history: run.history()?,
            summaries,
            parameters: Some(run.parameters()?),
            init: manifest.init.as_ref().and_then(|init| init.find(&run.dir).canonicalize().ok()),
            planned_epochs: manifest.settings.epochs,
            fingerprint: manifest.cache.header.fingerprint.clone(),
            trained_on: manifest.splits.get(TRAIN).cloned(),
            scored_on: scored_labels(selection),
        })
    }

    /// Against the labels that the `first` run is scored on, or without a run, those that are named.
    fn of_file(
        path: &Path,
        first: Option<&(Run, Selection)>,
        options: &EvalOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let map = options.map.as_deref().map(read_map).transpose()?.or_else(|| first?.0.manifest.map.clone());
        let (reading, split) = (ReadOptions { map, ..Default::default() }, options.split.as_str());
        let truth = match (first, options.labels.as_ref().or(options.cache.as_ref())) {
            (Some((_, Selection { data, images, .. })), _) => {
                let mut scenes = data.labels().scenes();
                images.iter().for_each(|&image| scenes[image].split = split.into());
                Truth { vocabulary: data.labels().vocabulary().clone(), scenes, dropped: data.dropped.clone() }
            }
            (None, Some(labels)) => Truth::read(labels, &reading, progress)?,
            (None, None) => {
                bail!("there is nothing to score {} against", path.display(); "name a run too, or give --labels")
            }
        };
        check_split(&truth.scenes, split)?;
        let (predictions, rules) = (read_predictions(path, progress)?, Rules::new(options.protocol, options.k)?);
        let (summary, likely) = score(path, predictions, &truth, &reading, (rules, split), progress)?;
        let task = if let [only] = options.tasks[..] { only } else { likely };
        if options.tasks.len() != 1 {
            progress.note(&format!(
                "{} is taken for {task}, by its boxes and classes; --task overrides this",
                path.display()
            ));
        } else if task != likely && (task, likely) != (Task::Predicate, Task::Predcls) {
            progress.warn(&format!(
                "{} is scored as {task}, but its boxes and classes look like those of {likely}",
                path.display()
            ));
        }
        let scored_on = first.and_then(|(_, selection)| scored_labels(selection));
        Ok(Self {
            name: path.display().to_string(),
            summaries: vec![summary.with_task(task)],
            scored_on,
            ..Self::default()
        })
    }

    pub fn trial(&self) -> Trial {
        let cost = |parameters| Cost {
            parameters,
            peak_memory_bytes: self.history.iter().map(|epoch| epoch.peak_memory_bytes).max().unwrap_or(0),
            seconds: self.history.iter().map(|e| e.waiting_seconds + e.computing_seconds + e.validation_seconds).sum(),
        };
        Trial {
            scores: self.summaries.iter().filter_map(|summary| Some((summary.about.task?, summary.scores()))).collect(),
            validation: self
                .history
                .iter()
                .rfind(|epoch| epoch.best)
                .map(|kept| kept.validation.clone())
                .unwrap_or_default(),
            cost: self.parameters.map(cost),
        }
    }

    pub fn is_run(&self) -> bool {
        self.parameters.is_some()
    }

    fn is_another_seed_of(&self, other: &Self) -> bool {
        let differing = differing(&[&self.settings, &other.settings]);
        let origin =
            |run: &Self| (run.fingerprint.clone(), run.init.clone(), run.trained_on.clone(), run.history.len());
        differing.keys().filter(|key| !key.starts_with("run.")).eq([&"seed"])
            && origin(self) == origin(other)
            && self.is_comparable(other)
    }

    pub fn summary(&self, task: Task) -> Option<&Summary> {
        self.summaries.iter().find(|summary| summary.about.task == Some(task))
    }

    /// Whether both were scored on the same images and labels.
    pub fn is_comparable(&self, other: &Self) -> bool {
        let summaries = self.summaries.first().zip(other.summaries.first());
        self.scored_on == other.scored_on
            && summaries.is_some_and(|(ours, theirs)| ours.scores().is_paired_with(&theirs.scores()))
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
            let what = if self.is_run() { "labels read anew" } else { "files read" };
            caveats.extend(about.dropped.lines().map(|line| format!("had its {what}, which {line}")));
        }
        if self.is_run() && first.is_run() && self.trained_on != first.trained_on {
            caveats.push(format!("was trained on other images or labels than {other}"));
        }
        if self.is_run() && first.is_run() && self.fingerprint != first.fingerprint {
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

fn scored_labels(selection: &Selection) -> Option<SplitDigest> {
    let mut digests = selection.data.labels().digests();
    digests.remove(&selection.split).or_else(|| digests.remove(TRAIN))
}

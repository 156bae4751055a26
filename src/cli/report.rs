//! `relcache report`: one page about one or more runs.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use image::RgbImage;
use serde_json::{Value, json};

use super::output;
use super::runs::{self, Opened, RunsArgs, Scored, TableArgs};
use super::terminal::Terminal;
use crate::cache::LabelledCache;
use crate::dataset::{self, ReadOptions};
use crate::device::Device;
use crate::error::{Context, ErrorKind, Result, bail};
use crate::metrics::{Confusion, Confusions, Diagnosis, MixUp, Rules, least_likely, match_images, mix_ups};
use crate::photo;
use crate::progress::Progress;
use crate::report::page::{self, Card, Gallery, RunReport, Suspects};
use crate::report::results::Results;
use crate::run::{Epoch, EvalOptions, Run, Selection};
use crate::scene::{Scene, Task};
use crate::store;
use crate::text::printable;
use crate::train::judge_labels;

const FILE_NAME: &str = "report.html";
const CONFUSIONS: usize = 10;
const CHARTED: [&str; 2] = ["R@50", "mR@50"];

/// Write one HTML page of figures, curves, misses by cause, photos, and training labels that look wrong
#[derive(clap::Args)]
#[command(
    after_help = "Examples:
  relcache report runs/first
  relcache report runs/first runs/balanced --task sgdet --images photos --out report.html",
    mut_arg("per_predicate", |always_shown| always_shown.hide(true))
)]
pub(super) struct Args {
    /// Runs, folders of runs, or files of predictions. Seeds share a row
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// The page to write [default: RUN/report.html, or report.html for several runs]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A folder that holds the photos, if they are not where they were extracted from. May be repeated
    #[arg(long, value_name = "DIR")]
    images: Vec<PathBuf>,
    /// List so many of the first run's least likely training labels. Finding them trains four small models; 0 does not
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(..=1000))]
    suspects: u16,
    /// Print one JSON object: the page's path, the suspect labels, and the groups whose labels look mixed up
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tables: TableArgs,
    #[command(flatten)]
    scoring: RunsArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let out = match (self.out, &self.runs[..]) {
            (Some(out), _) => out,
            (None, [run]) if !run.is_file() => run.join(FILE_NAME),
            (None, _) => FILE_NAME.into(),
        };
        let Written { results, suspects, groups } =
            write(&self.runs, &self.scoring.options()?, &self.images, self.suspects.into(), &out, terminal)?;
        self.tables.table.iter().try_for_each(|table| table.write(&results))?;
        groups.iter().for_each(|mix_up| terminal.warn(&mix_up.to_string()));
        let page = out.display().to_string();
        match self.json {
            true => output::json(&json!({"page": page, "suspects": suspects, "groups": groups}))?,
            false => output::line(printable(&page))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) struct Written {
    results: Results,
    suspects: Vec<Value>,
    groups: Vec<MixUp>,
}

/// Scores the runs and writes their page. `images` may be empty.
pub(super) fn write(
    dirs: &[PathBuf],
    options: &EvalOptions,
    images: &[PathBuf],
    most_suspects: usize,
    out: &Path,
    progress: &dyn Progress,
) -> Result<Written> {
    if let Some(folder) = images.iter().find(|folder| !folder.is_dir()) {
        bail!("--images {}: there is no such folder", folder.display());
    }
    let opened = runs::open(dirs, options, progress)?;
    let device = Device::open(options.compute, progress)?;
    let first = opened.iter().find_map(|one| if let Opened::Run(run) = one { Some(&run.1.data) } else { None });
    let checked =
        first.filter(|_| most_suspects > 0).map(|data| check_labels(data, most_suspects, images, &device, progress));
    let (shown, suspects) = match checked {
        Some(Err(error)) if error.kind() == ErrorKind::OutOfMemory => {
            progress.warn("no label is checked: that takes more --memory than scoring does");
            Default::default()
        }
        checked => checked.transpose()?.unwrap_or_default(),
    };
    let study = |opened| match opened {
        Opened::Run(run) => Study::new(&run.0, &run.1, options, images, &device, progress),
        Opened::Predictions(scored) => Ok(Study { scored: *scored, ..Study::default() }),
    };
    let mut studies = opened.into_iter().map(study).collect::<Result<Vec<Study>>>()?;
    let scored = Vec::from_iter(studies.iter().map(|study| &study.scored));
    let groups = runs::group_seeds(&scored);
    let results = runs::results(&scored, &groups);
    let caveats = Vec::from_iter(groups.iter().map(|group| scored[group[0]].caveats(scored[0])));
    let reports = (groups.iter().zip(&results.rows).zip(caveats))
        .map(|((group, row), caveats)| std::mem::take(&mut studies[group[0]]).into_report(row.name.clone(), caveats));
    let page = page::render(&Vec::from_iter(reports), &results, &shown)?;
    store::export(out, |mut file| file.write_all(page.as_bytes()))
        .map_err(|error| error.with_help("name another file with --out"))?;
    Ok(Written { results, suspects, groups: shown.mix_ups })
}

/// For the page, and as JSON.
fn check_labels(
    data: &LabelledCache,
    most: usize,
    images: &[PathBuf],
    device: &Device,
    progress: &dyn Progress,
) -> Result<(Suspects, Vec<Value>)> {
    let (judged, names) = (judge_labels(data, device, progress)?, data.labels().vocabulary());
    let (photos, mut shown, mut listed) = (find_photos(data, images, &())?, Suspects::default(), Vec::new());
    shown.mix_ups = mix_ups(&judged, names);
    for label in least_likely(&judged, most) {
        let (scene, relation) = (data.labels().scene(label.image), label.relation);
        let photo = photos.get(&scene.image).map(|path| open_photo(path, scene.size, data)).transpose();
        let photo = photo.inspect_err(|error| progress.warn(&format!("shown without its photo: {error}")));
        shown.add(label, &scene, names, photo.ok().flatten())?;
        let [subject, object] = [relation.subject, relation.object].map(|index| {
            let object = scene.objects[index as usize];
            json!({"index": index, "label": names.classes[object.label as usize], "box": object.bbox})
        });
        listed.push(json!({
            "image": scene.image, "group": Some(&scene.group).filter(|group| !group.is_empty()),
            "subject": subject, "predicate": names.predicates[relation.predicate as usize], "object": object,
            "probability": label.chance(), "likeliest": names.predicates[label.likeliest()],
        }));
    }
    Ok((shown, listed))
}

/// A run's figures, and a closer look at its first task.
#[derive(Default)]
struct Study {
    scored: Scored,
    training_counts: HashMap<String, usize>,
    confusions: Vec<Confusion>,
    gallery: Vec<Card>,
}

impl Study {
    fn new(
        run: &Run,
        selection: &Selection,
        options: &EvalOptions,
        images: &[PathBuf],
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let data = &selection.data;
        let (rules, photos) = (Rules::new(options.protocol, options.k)?, find_photos(data, images, progress)?);
        // Evaluation numbers the names that only the run knows past the end of the labels' own.
        let mut names = data.labels().vocabulary().clone();
        names.classes.extend_from_slice(run.classes());
        names.predicates.extend_from_slice(run.predicates());

        let (mut confusions, mut gallery, mut first_task) = (Confusions::default(), Gallery::default(), None);
        let mut observe = |task: Task, truth: &Scene, predicted: Option<&Scene>| {
            if let Some(predicted) = predicted.filter(|_| *first_task.get_or_insert(task) == task) {
                let diagnosis = Diagnosis::new(truth, predicted, rules);
                confusions.add(truth, &diagnosis);
                if photos.contains_key(&truth.image) {
                    gallery.add(truth, predicted, &diagnosis, &names);
                }
            }
        };
        let scored = Scored::new(run, selection, options, device, &mut observe, progress)?;
        let photo = |image: &str, size| {
            let photo = open_photo(&photos[image], size, data);
            photo.inspect_err(|error| progress.warn(&format!("left out of the gallery: {error}"))).ok()
        };
        Ok(Self {
            scored,
            training_counts: training_counts(run),
            confusions: confusions.commonest(CONFUSIONS, &names),
            gallery: gallery.cards(photo)?,
        })
    }

    fn into_report(self, name: String, caveats: Vec<String>) -> RunReport {
        let Self { scored: Scored { settings, history, summaries, .. }, training_counts, confusions, gallery } = self;
        let epochs = history.iter().map(charted).collect();
        RunReport { name, settings, epochs, summaries, training_counts, confusions, gallery, caveats }
    }
}

fn charted(epoch: &Epoch) -> page::Epoch {
    let recalls = CHARTED.iter().flat_map(|name| {
        let tasks = epoch.validation.iter();
        tasks.filter_map(move |(task, figures)| Some((format!("{task} {name}"), *figures.get(*name)?)))
    });
    page::Epoch {
        number: epoch.epoch,
        loss: epoch.loss,
        validation: recalls.collect(),
        peak_memory_bytes: epoch.peak_memory_bytes,
        budget_bytes: epoch.memory_budget_bytes,
    }
}

fn training_counts(run: &Run) -> HashMap<String, usize> {
    run.predicates().iter().cloned().zip(run.spec.prior.totals.iter().map(|&count| count as usize)).collect()
}

/// Each image's photo: below the given folders, or without any, where `extract` found it.
fn find_photos(data: &LabelledCache, folders: &[PathBuf], progress: &dyn Progress) -> Result<HashMap<String, PathBuf>> {
    let names = data.labels().names();
    let photos: HashMap<String, PathBuf> = if folders.is_empty() {
        extracted_photos(data).unwrap_or_default()
    } else {
        let files = photo::list(folders)?;
        let paths: Vec<&str> = files.iter().map(|file| file.to_str().unwrap_or_default()).collect();
        let matches = match_images(&names.iter().map(String::as_str).collect::<Vec<_>>(), &paths);
        names.iter().zip(matches).filter_map(|(name, file)| Some((name.clone(), files[file?].clone()))).collect()
    };
    if photos.is_empty() {
        progress.note("found no photos, so the page has no gallery; --images names their folder");
    }
    Ok(photos)
}

/// None if the dataset is gone, as it may be: a cache does without it.
fn extracted_photos(data: &LabelledCache) -> Option<HashMap<String, PathBuf>> {
    let source = data.cache().source()?;
    let options = ReadOptions { images: source.images.iter().map(PathBuf::from).collect(), ..Default::default() };
    dataset::find_photos(Path::new(&source.dataset), &options).ok().map(HashMap::from_iter)
}

fn open_photo(path: &Path, size: Option<[u32; 2]>, data: &LabelledCache) -> Result<RgbImage> {
    let photo = photo::decode(&fs::read(path).at(path)?, data.cache().header().exif).at(path)?;
    if let Some([width, height]) = size.filter(|&size| size != <[u32; 2]>::from(photo.dimensions())) {
        bail!(
            "{}: the photo is {}×{}, and was {width}×{height} when it was extracted",
            path.display(),
            photo.width(),
            photo.height()
        );
    }
    Ok(photo)
}

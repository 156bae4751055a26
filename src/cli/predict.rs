//! `relcache predict`

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use super::compute_args::ComputeArgs;
use super::dataset_args::DatasetArgs;
use super::figures::parse_split;
use super::pictures::Pictures;
use super::terminal::Terminal;
use super::{PARTLY, output};
use crate::dataset::{self, Dataset, jsonl};
use crate::device::Device;
use crate::error::{Result, bail};
use crate::photo;
use crate::predict::{self, Photos, PredictOptions, Prediction, Predictor};
use crate::progress::Progress;
use crate::run::{Overlap, Run};
use crate::scene::{Scene, Task, split_members};
use crate::text::{count, few};

/// Find the scene graphs of photos, and print them as JSON Lines
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relcache predict --run runs/first photos --draw pictures > graphs.jsonl
  relcache predict --run runs/first --boxes my_boxes.jsonl
  relcache predict --run runs/first --cache cache --split test --top 100")]
pub(super) struct Args {
    /// The trained run
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    /// Photos, and folders to search for them
    #[arg(value_name = "PHOTO_OR_FOLDER", required_unless_present_any = ["boxes", "cache"])]
    photos: Vec<PathBuf>,
    /// Relations a photo, best first [default: 50, of which 6 are drawn]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Also write a picture of each photo's best relations into this folder
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    /// Relate this dataset's boxes in place of detections: in the photos named, or else in all of its own
    #[arg(long, value_name = "DATASET")]
    boxes: Option<PathBuf>,
    /// Predict for a cache's images, with no photos or detector
    #[arg(long, value_name = "DIR", conflicts_with_all = ["photos", "boxes", "draw", "exif", "detector"])]
    cache: Option<PathBuf>,
    /// With --cache: take the images, splits and boxes of this dataset, or of this cache, in place of the run's
    #[arg(long, value_name = "DATASET", requires = "cache")]
    labels: Option<PathBuf>,
    /// Only this split of --boxes or --cache
    #[arg(long, value_name = "NAME", conflicts_with = "photos", value_parser = parse_split)]
    split: Option<String>,
    /// What the model is given [default: predcls with --boxes, else sgdet]
    #[arg(long, ignore_case = true)]
    task: Option<Task>,
    /// Predicates that one pair of objects may have
    #[arg(long, value_name = "N", default_value = "1")]
    per_pair: usize,
    /// Favour rare predicates: divide each one's probability by its count to this power [default: the run's]
    #[arg(long, value_name = "POWER")]
    logit_adjustment: Option<f64>,
    /// Where the run's detector is, if its folder has moved
    #[arg(long, value_name = "NAME")]
    detector: Option<String>,
    /// Exit with status 0 even if some photos could not be read
    #[arg(long)]
    accept_skips: bool,
    /// Accepted for uniformity: the output is always JSON Lines
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    read: DatasetArgs,
    #[command(flatten)]
    compute: ComputeArgs,
}

impl Args {
    pub fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let run = Run::open(&self.run)?;
        let vocabulary = &run.spec.vocabulary;
        let has_boxes = self.boxes.is_some() || (self.cache.is_some() && run.spec.layout.width == 0);
        let task = self.task.unwrap_or(if has_boxes { Task::Predcls } else { Task::Sgdet });
        if task != Task::Sgdet && self.boxes.is_none() && self.cache.is_none() {
            bail!("{task} needs boxes"; "give them with --boxes DATASET");
        }
        if self.boxes.is_none() {
            self.read.refuse_for("there are no --boxes", &["--exif"])?;
        }
        let defaults = PredictOptions::default();
        let options = PredictOptions {
            top: self.top.unwrap_or(defaults.top),
            per_pair: self.per_pair,
            logit_adjustment: self.logit_adjustment,
            detector: self.detector.clone(),
            compute: self.compute.compute(),
        };
        let device = Device::open(options.compute, terminal)?;
        let mut predictor = Predictor::for_task(&run, task, &options, &device)?;

        let (roster, mut overlap, mut skipped) =
            (run.known_images(self.cache.as_deref(), terminal), Overlap::default(), 0);
        let mut print = |image: &str, prediction: &Result<Prediction>| match prediction {
            Ok(Prediction { scene, content }) => {
                let trained_on = roster.as_ref().is_some_and(|roster| roster.count(image, *content, &mut overlap));
                output::json_line(&jsonl::predicted_line(scene, vocabulary, trained_on))
            }
            Err(error) => {
                terminal.warn(&format!("skipped {image}: {error}"));
                skipped += 1;
                Ok(())
            }
        };
        let dropped = if let Some(cache) = &self.cache {
            let (data, images) =
                run.select_to_predict(cache, self.labels.as_deref(), self.split.as_deref(), terminal)?;
            predictor.on_cache(&data, &images, &mut |image, prediction| print(image, &prediction), terminal)?;
            data.dropped
        } else {
            let mut boxes = self.read_boxes(terminal)?;
            let photos = self.photos(boxes.as_mut(), &run, terminal)?;
            let exif = self.read.options().exif.unwrap_or_default();
            let (names, exif) = boxes.as_ref().map_or((vocabulary, exif), |boxes| (&boxes.vocabulary, boxes.exif));
            let photos = Photos { photos, vocabulary: names, exif };
            let mut pictures =
                self.draw.as_deref().map(|dir| Pictures::new(dir, &photos, vocabulary, self.top)).transpose()?;
            let mut sink = |image: &str, prediction: Result<Prediction>| {
                print(image, &prediction)?;
                pictures.as_mut().zip(prediction.ok()).map_or(Ok(()), |(pictures, found)| pictures.draw(&found.scene))
            };
            predictor.on_photos(&photos, &mut sink, terminal)?;
            boxes.map(|boxes| boxes.dropped).unwrap_or_default()
        };
        if overlap.images > 0 {
            overlap.say(&self.run.display().to_string(), self.split.as_deref(), terminal);
        }
        dropped.lines().for_each(|line| terminal.note(&line));
        if skipped > 0 && !self.accept_skips {
            terminal.warn(&format!("{} skipped; --accept-skips makes this no failure", count(skipped, "photo")));
            return Ok(ExitCode::from(PARTLY));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read_boxes(&self, terminal: &Terminal) -> Result<Option<Dataset>> {
        let folder = |path: &PathBuf| if path.is_dir() { path.clone() } else { path.with_file_name(".") };
        let images = indexmap::IndexSet::<PathBuf>::from_iter(self.photos.iter().map(folder));
        let mut options = dataset::ReadOptions { boxes_suffice: true, ..self.read.options() };
        options.images.extend(images);
        self.boxes.as_ref().map(|path| dataset::read(path, &options, terminal)).transpose()
    }

    /// The photos to predict for, with their boxes if there are any.
    fn photos(
        &self,
        boxes: Option<&mut Dataset>,
        run: &Run,
        terminal: &Terminal,
    ) -> Result<Vec<(Option<PathBuf>, Scene)>> {
        let Some(dataset) = boxes else { return predict::list(&self.photos) };
        let sizes_suffice = run.spec.layout.width == 0 && self.draw.is_none() && self.photos.is_empty();
        let paths = match sizes_suffice && dataset.scenes.iter().all(|scene| scene.size.is_some()) {
            true => vec![None; dataset.scenes.len()],
            false => dataset.need_photos(terminal)?.to_vec(),
        };
        let mut photos: Vec<_> = paths.into_iter().zip(std::mem::take(&mut dataset.scenes)).collect();
        if let Some(split) = &self.split {
            let images = photos.iter().map(|(_, scene)| (&*scene.image, &*scene.split));
            let members = split_members(images, split, run.spec.settings.validation.share);
            photos = members.into_iter().map(|member| std::mem::take(&mut photos[member])).collect();
        }
        if !self.photos.is_empty() {
            let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
            let mut named: HashSet<PathBuf> = photo::list(&self.photos)?.iter().map(real).collect();
            photos.retain(|(path, _)| path.as_ref().is_some_and(|path| named.remove(&real(path))));
            if !named.is_empty() {
                let (how_many, names) = (count(named.len(), "photo"), few(named.iter().map(|path| path.display()), 3));
                terminal.warn(&format!("--boxes has nothing for {how_many}: {names}"));
            }
        }
        if photos.is_empty() {
            bail!("--boxes has no image among those asked for");
        }
        Ok(photos)
    }
}

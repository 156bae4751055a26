//! `relcache predict`

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use super::compute_args::ComputeArgs;
use super::pictures::Pictures;
use super::terminal::Terminal;
use super::{PARTLY, output};
use crate::dataset::{self, Dataset, ReadOptions, jsonl};
use crate::device::Device;
use crate::error::{Result, bail};
use crate::photo;
use crate::predict::{self, Photos, PredictOptions, Predictor};
use crate::progress::Progress;
use crate::run::Run;
use crate::scene::{Exif, Scene, Task};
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
    /// Only this split of --boxes or --cache
    #[arg(long, value_name = "NAME", conflicts_with = "photos")]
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
    /// Which pixels boxes sit on, in photos with an EXIF orientation [default: apply, or that of --boxes]
    #[arg(long, value_name = "POLICY")]
    exif: Option<Exif>,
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

        let mut skipped = 0;
        let mut print = |image: &str, scene: &Result<Scene>| match scene {
            Ok(scene) => output::line(jsonl::line(scene, vocabulary)),
            Err(error) => {
                terminal.warn(&format!("skipped {image}: {error}"));
                skipped += 1;
                Ok(())
            }
        };
        if let Some(cache) = &self.cache {
            let data = run.data(Some(cache), Some(cache), terminal)?;
            let all = || Ok(Vec::from_iter(0..data.labels().len()));
            let images = self.split.as_ref().map_or_else(all, |split| run.images_of(&data, split, false))?;
            predictor.on_cache(&data, &images, &mut |image, scene| print(image, &scene), terminal)?;
        } else {
            let mut boxes = self.read_boxes(terminal)?;
            let photos = self.photos(boxes.as_mut(), run.spec.layout.width > 0, terminal)?;
            let (names, exif) =
                boxes.as_ref().map_or((vocabulary, self.exif.unwrap_or_default()), |d| (&d.vocabulary, d.exif));
            let photos = Photos { photos, vocabulary: names, exif };
            let mut pictures =
                self.draw.as_deref().map(|dir| Pictures::new(dir, &photos, vocabulary, self.top)).transpose()?;
            let mut sink = |image: &str, scene: Result<Scene>| {
                print(image, &scene)?;
                pictures.as_mut().zip(scene.ok()).map_or(Ok(()), |(pictures, scene)| pictures.draw(&scene))
            };
            predictor.on_photos(&photos, &mut sink, terminal)?;
        }
        if skipped > 0 && !self.accept_skips {
            terminal.warn(&format!("{} skipped; --accept-skips makes this no failure", count(skipped, "photo")));
            return Ok(ExitCode::from(PARTLY));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read_boxes(&self, terminal: &Terminal) -> Result<Option<Dataset>> {
        let folder = |path: &PathBuf| if path.is_dir() { path.clone() } else { path.with_file_name(".") };
        let images = indexmap::IndexSet::<PathBuf>::from_iter(self.photos.iter().map(folder));
        let options = ReadOptions { images: Vec::from_iter(images), exif: self.exif, ..Default::default() };
        self.boxes.as_ref().map(|path| dataset::read(path, &options, terminal)).transpose()
    }

    /// The photos to predict for, with their boxes if there are any.
    fn photos(
        &self,
        boxes: Option<&mut Dataset>,
        needs_pixels: bool,
        terminal: &Terminal,
    ) -> Result<Vec<(Option<PathBuf>, Scene)>> {
        let Some(dataset) = boxes else { return predict::list(&self.photos) };
        let sizes_suffice = !needs_pixels && self.draw.is_none() && self.photos.is_empty();
        let paths = match sizes_suffice && dataset.scenes.iter().all(|scene| scene.size.is_some()) {
            true => vec![None; dataset.scenes.len()],
            false => dataset.find_photos(terminal)?,
        };
        let mut photos: Vec<_> = paths.into_iter().zip(std::mem::take(&mut dataset.scenes)).collect();
        if let Some(split) = &self.split {
            photos.retain(|(_, scene)| scene.split == *split);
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

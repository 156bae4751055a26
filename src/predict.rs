//! A trained run on new photos, on the user's own boxes, or on a whole cache.

use std::path::{Path, PathBuf};

use crate::cache::{Entry, Example, LabelledCache, Shard, ShardBuilder, content_key};
use crate::detector::{self, Checkpoint};
use crate::device::{Compute, Device, guard};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::extract::{Runner, stream};
use crate::infer::{Ranker, class_numbers, question};
use crate::model::{Limit, Model};
use crate::photo;
use crate::progress::Progress;
use crate::run::Run;
use crate::scene::{Exif, Scene, Task, Vocabulary};
use crate::store::TensorFile;

/// The most relations that may be asked for of one photo.
const MOST_RELATIONS: usize = 1_000_000;

/// How a [`Predictor`] ranks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PredictOptions {
    /// Relations a photo, best first; 50 by default.
    pub top: usize,
    /// Predicates a pair of objects; 1 by default.
    pub per_pair: usize,
    /// Divides each predicate's probability by its count to this power. `None` is the run's setting.
    pub logit_adjustment: Option<f64>,
    /// Where the run's detector is, if its folder has moved. The weights must be the same.
    pub detector: Option<String>,
    /// The device and its budget.
    pub compute: Compute,
}

impl Default for PredictOptions {
    fn default() -> Self {
        Self { top: 50, per_pair: 1, logit_adjustment: None, detector: None, compute: Compute::default() }
    }
}

/// Photos, each with a scene that names it and may hold boxes.
pub(crate) struct Photos<'a> {
    pub photos: Vec<(Option<PathBuf>, Scene)>,
    /// What the scenes' labels number.
    pub vocabulary: &'a Vocabulary,
    pub exif: Exif,
}

pub(crate) struct Prediction {
    /// In the run's vocabulary.
    pub scene: Scene,
    /// The image's [`content_key`].
    pub content: Option<u64>,
}

/// Takes each image's name, and its prediction or the reason why it has none.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&str, Result<Prediction>) -> Result<()>;

/// A run that is loaded once, and then asked about any number of photos.
///
/// The detector is loaded with the first photo. A memory budget in the options holds until the predictor is dropped.
pub struct Predictor {
    head: LoadedHead,
    /// Where the run's detector is, if its folder has moved.
    detector: Option<String>,
    runner: Option<Runner>,
}

struct LoadedHead {
    run: Run,
    task: Task,
    model: Model,
    /// It stays as small as it has had to become.
    limit: Limit,
    logit_adjustment: f64,
    per_pair: usize,
    top: usize,
    device: Device,
}

impl Predictor {
    pub(crate) fn for_task(run: &Run, task: Task, options: &PredictOptions, device: &Device) -> Result<Self> {
        run.spec.check_serves(task)?;
        if !(1..=MOST_RELATIONS).contains(&options.top) || options.per_pair == 0 {
            bail!("expected 1 to 1,000,000 relations a photo, and at least 1 predicate a pair");
        }
        let logit_adjustment = run.logit_adjustment(options.logit_adjustment)?;
        let model = run.model(device).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => device.too_small("even this run's weights", |host| run.model(host).map(drop)),
            _ => error,
        })?;
        let (limit, PredictOptions { top, per_pair, detector, .. }) =
            (Limit::for_ranking(&run.spec, device), options.clone());
        let head = LoadedHead {
            run: run.clone(),
            task,
            model,
            limit,
            logit_adjustment,
            per_pair,
            top,
            device: device.clone(),
        };
        Ok(Self { head, detector, runner: None })
    }

    pub(crate) fn run(&self) -> &Run {
        &self.head.run
    }

    pub(crate) fn on_cache(
        &mut self,
        data: &LabelledCache,
        images: &[usize],
        sink: Sink,
        progress: &dyn Progress,
    ) -> Result<()> {
        let (head, mut limit) = (&self.head, self.head.limit);
        let classes = class_numbers(&head.run.spec, data.labels().vocabulary());
        progress.begin("predicting", images.len() as u64, "images");
        let mut contents = images.iter().map(|&image| data.content(image));
        head.ranker().each(data, images, head.task, &classes, &mut limit, progress, &mut |asked, answer| {
            let (answer, content) =
                (answer.ok_or_else(|| Error::new("extraction skipped it")), contents.next().flatten());
            sink(&asked.image, answer.map(|answer| Prediction { scene: head.named(answer.head, asked), content }))
        })?;
        progress.end();
        self.head.limit = limit;
        Ok(())
    }

    pub(crate) fn on_photos(
        &mut self,
        Photos { photos, vocabulary, exif }: &Photos,
        sink: Sink,
        progress: &dyn Progress,
    ) -> Result<()> {
        let (spec, head) = (self.head.run.spec.clone(), &mut self.head);
        let classes = class_numbers(&spec, vocabulary);
        if head.run.spec.layout.width == 0 {
            let mut answer = |scene| head.answer(scene, &classes, &[], boxes_alone(scene));
            return photos.iter().try_for_each(|(_, scene)| sink(&scene.image, answer(scene)?));
        }
        let (head, runner) = self.loaded(progress)?;
        let labels = runner.class_layer().labels.clone();
        let mut missing = photos.iter().filter(|(path, _)| path.is_none());
        missing.try_for_each(|(_, scene)| sink(&scene.image, Err(Error::new("its photo was not found"))))?;
        let jobs: Vec<(&Path, &Scene)> =
            photos.iter().filter_map(|(path, scene)| Some((path.as_deref()?, scene))).collect();
        progress.begin("predicting", jobs.len() as u64, "photos");
        stream(runner, &jobs, *exif, progress, |scene, entry| {
            sink(&scene.image, head.answer(scene, &classes, &labels, entry)?)
        })?;
        progress.end();
        Ok(())
    }

    /// The graph of a picture that is already decoded.
    #[cfg(feature = "python")]
    pub(crate) fn on_picture(&mut self, picture: &image::RgbImage, progress: &dyn Progress) -> Result<Scene> {
        let (scene, (head, runner)) = (Scene::default(), self.loaded(progress)?);
        let entry = runner.describe(picture, &scene, progress);
        Ok(head.answer(&scene, Ok, &runner.class_layer().labels, entry)??.scene)
    }

    /// Loads the detector, the first time.
    fn loaded(&mut self, progress: &dyn Progress) -> Result<(&mut LoadedHead, &mut Runner)> {
        let head = &mut self.head;
        let runner = match &mut self.runner {
            Some(runner) => runner,
            unloaded => {
                let checkpoint = checkpoint(&head.run, self.detector.as_ref(), progress)?;
                unloaded.insert(Runner::load(checkpoint.into(), head.run.detector_vocabulary(), &head.device)?)
            }
        };
        Ok((head, runner))
    }
}

impl LoadedHead {
    fn ranker(&self) -> Ranker<'_> {
        let ranker = Ranker::new(&self.run.spec, &self.model);
        Ranker {
            logit_adjustment: self.logit_adjustment,
            per_pair: vec![self.per_pair],
            depth: self.top,
            threads: self.device.threads(),
            ..ranker
        }
    }

    /// The answer under the name of the image, without the detections that no relation uses.
    fn named(&self, mut answer: Scene, asked: &Scene) -> Scene {
        let mut used = vec![self.task != Task::Sgdet; answer.objects.len()];
        answer
            .relations
            .iter()
            .flat_map(|relation| [relation.subject, relation.object])
            .for_each(|end| used[end as usize] = true);
        answer.keep_objects(&used);
        // Scores were computed in f32, so any further digits would be noise.
        let shorten =
            |score: &mut Option<f64>| *score = score.and_then(|score| (score as f32).to_string().parse().ok());
        answer.objects.iter_mut().for_each(|object| shorten(&mut object.score));
        answer.relations.iter_mut().for_each(|relation| shorten(&mut relation.score));
        Scene { image: asked.image.clone(), split: asked.split.clone(), ..answer }
    }

    /// One photo's graph, or the reason why it has none. The outer error ends the work. `classes` numbers the scene's
    /// labels for the model, and `labels` is the detector's.
    fn answer(
        &mut self,
        scene: &Scene,
        classes: impl Fn(u32) -> Result<u32>,
        labels: &[String],
        entry: Result<Entry>,
    ) -> Result<Result<Prediction>> {
        // Through a shard, so that the features are rounded exactly as the training features were.
        let (shard, Entry { photo, annotated, features, .. }) =
            match entry.and_then(|entry| Ok((self.shard_of(&entry, labels)?, entry))) {
                Ok(both) => both,
                Err(unreadable) => return Ok(Err(unreadable)),
            };
        let content = content_key(self.run.spec.layout, &photo, &annotated, features.detections.len());
        let example = Example {
            scene: scene.clone(),
            image: shard.image(0),
            rows: Vec::from_iter(0..scene.objects.len() as u32),
        };
        let questions = [question(&self.run.spec, self.task, &example, classes)?];
        loop {
            match guard(|| Ok(self.ranker().answer(&questions, self.limit).remove(0))) {
                Ok(answer) => return Ok(Ok(Prediction { scene: self.named(answer.head, scene), content })),
                Err(error) => self.limit.shrink(error)?,
            }
        }
    }

    fn shard_of(&self, entry: &Entry, labels: &[String]) -> Result<Shard> {
        let header = &self.run.manifest.cache.header;
        let mut shard = ShardBuilder::new(header, labels);
        shard.push(&entry.name, entry.size, &entry.annotated, &entry.features)?;
        Shard::open(&TensorFile::in_memory(&shard.to_bytes()?)?, header)
    }
}

/// The detector that made the run's cache. `moved_to` is where it is now, if not where it was.
fn checkpoint(run: &Run, moved_to: Option<&String>, progress: &dyn Progress) -> Result<Checkpoint> {
    let (origin, run) = (&run.manifest.cache.header.detector, run.dir.display());
    if origin.architecture == "imported" {
        bail!(
            "{run} was trained on imported features, so relcache cannot make them for a new photo";
            "import the new photos' features into a cache, and use `relcache predict --cache DIR`"
        );
    }
    let (name, revision) = moved_to.map_or((&origin.name, origin.revision.as_deref()), |name| (name, None));
    let checkpoint = Checkpoint::find(name, revision, &detector::Options::from_origin(origin), progress)
        .map_err(|error| error.with_help("if the run's detector is somewhere else now, name it with --detector"))?;
    let differences = origin.differences(&checkpoint.origin());
    if !differences.is_empty() {
        bail!("{name} is not the detector that {run} was trained with: here {}", differences.join(", "));
    }
    Ok(checkpoint)
}

fn boxes_alone(scene: &Scene) -> Result<Entry> {
    let size = scene.size.ok_or_else(|| Error::new("neither the annotations nor a photo give its size"))?;
    Ok(Entry::of_boxes(scene, size))
}

/// Photos and folders of photos, each named by its path, with no boxes.
pub(crate) fn list(paths: &[PathBuf]) -> Result<Vec<(Option<PathBuf>, Scene)>> {
    let photos = photo::list(paths)?;
    if photos.is_empty() {
        bail!("there are no photos in {}", crate::text::few(paths.iter().map(|path| path.display()), 3));
    }
    Ok(photos
        .into_iter()
        .map(|path| (Some(path.clone()), Scene { image: path.display().to_string(), ..Default::default() }))
        .collect())
}

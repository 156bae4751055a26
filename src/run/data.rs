//! Finding the cache and the labels that a run is trained or scored on.

use std::path::Path;

use super::Run;
use crate::cache::{self, Cache, LabelledCache};
use crate::dataset;
use crate::error::{Result, bail};
use crate::progress::Progress;
use crate::scene::{Scene, TRAIN, VAL};
use crate::text::few;

/// `labels` is a dataset, or a cache for its current labels.
pub(crate) fn open_data(cache: &Path, labels: Option<&Path>, progress: &dyn Progress) -> Result<LabelledCache> {
    let cache = Cache::open(cache)?;
    match labels {
        None => LabelledCache::new(cache),
        Some(other) if cache::is_cache(other) => {
            let other = Cache::open(other)?;
            let scenes: Vec<Scene> = (0..other.labels().len()).map(|image| other.labels().scene(image)).collect();
            LabelledCache::with_labels(cache, other.labels().vocabulary(), scenes)
        }
        Some(path) => {
            let dataset = dataset::read(path, &Default::default(), progress)?;
            LabelledCache::with_labels(cache, &dataset.vocabulary, dataset.scenes)
        }
    }
}

impl Run {
    /// A cache whose features this run understands: the one it was trained on, with its labels, unless others are named.
    pub(crate) fn data(
        &self,
        cache: Option<&Path>,
        labels: Option<&Path>,
        progress: &dyn Progress,
    ) -> Result<LabelledCache> {
        let (recorded, run) = (&self.manifest.cache, self.dir.display());
        let dir = cache.map_or_else(|| recorded.place.find(&self.dir), Path::to_owned);
        if cache.is_none() && !cache::is_cache(&dir) {
            bail!("the cache of {run} is no longer at {}", dir.display(); "say where it is with --cache");
        }
        let own_labels = self.manifest.labels.as_ref().map(|place| place.find(&self.dir));
        if let Some(path) = own_labels.as_ref().filter(|path| labels.is_none() && !path.exists()) {
            bail!("the labels of {run} are no longer at {}", path.display(); "say where they are with --labels");
        }
        let data = open_data(&dir, labels.or(own_labels.as_deref()), progress)?;
        let (then, now) = (&recorded.header, data.cache().header());
        let mut differences = then.detector.differences(&now.detector);
        if differences.is_empty() && then.layout() != now.layout() {
            differences.push(format!("the columns are {:?} instead of {:?}", now.layout(), then.layout()));
        }
        if !differences.is_empty() {
            bail!(
                "{} does not hold the features that {run} was trained on: there {}", dir.display(), differences.join(", ");
                "extract with the run's detector settings, which `relcache inspect {run}` prints"
            );
        }
        Ok(data.shuffled(self.spec.settings.diagnostics.shuffle_features))
    }

    /// A split's images. With `unchanged`, its labels must be those that the run recorded.
    pub(crate) fn images_of(&self, data: &LabelledCache, split: &str, unchanged: bool) -> Result<Vec<usize>> {
        let labels = data.labels();
        let (images, source) = match labels.images_of(split) {
            none if none.is_empty() && split == VAL => {
                (labels.train_and_val(self.spec.settings.validation.share).1, TRAIN)
            }
            images => (images, split),
        };
        if images.is_empty() {
            bail!("the labels have no split \"{split}\""; "their splits are {}", few(labels.split_names(), 10));
        }
        if let Some(difference) =
            self.manifest.split_difference(source, labels.digests().get(source)).filter(|_| unchanged)
        {
            bail!(
                "the labels have changed since {} was trained: {difference}", self.dir.display();
                "name the labels to score against with --labels: a dataset, or {} for its current ones", data.cache().dir().display()
            );
        }
        Ok(images)
    }
}

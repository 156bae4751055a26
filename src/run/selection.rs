//! What `--split` means with a run, in every command, and which of those images the run was trained on.

use std::path::Path;
use std::sync::Arc;

use super::{EvalOptions, Roster, Run};
use crate::cache::LabelledCache;
use crate::dataset::{read_map, split_name};
use crate::error::{Result, bail};
use crate::metrics::Seen;
use crate::progress::Progress;
use crate::scene::{TRAIN, VAL, Vocabulary, split_members};
use crate::text::{count, few};

/// A split that is ready to be scored.
pub(crate) struct Selection {
    pub data: LabelledCache,
    pub split: String,
    pub images: Vec<usize>,
    /// Of those with a true relation; `None` where that cannot be told.
    pub trained_on: Option<usize>,
}

impl Run {
    /// Unless other labels or another cache are asked for, the split must be as the run knew it.
    pub(crate) fn select(&self, options: &EvalOptions, progress: &dyn Progress) -> Result<Selection> {
        let (cache, labels, split) = (options.cache.as_deref(), options.labels.as_deref(), split_name(&options.split));
        let map = options.map.as_deref().map(read_map).transpose()?;
        if labels.is_none() && map.is_some() && map != self.manifest.map {
            bail!("--map is for reading --labels, and there are none"; "`relcache train --map` trains and scores under other names");
        }
        let mut data = self.reading_through(map).data(cache, labels, progress)?;
        let (images, run) = (self.images_of(&data, &split)?, self.dir.display().to_string());
        if labels.is_none() {
            let source = data.labels().split(images[0]);
            if let Some(difference) = self.manifest.split_difference(source, data.labels().digests().get(source)) {
                bail!(
                    "the labels have changed since {run} was trained: {difference}";
                    "name the labels to score against with --labels: a dataset, or {} for its current ones", data.cache().dir().display()
                );
            }
            // A name that other splits have gained since would lower the mean recall.
            let (ours, theirs) = (&self.spec.vocabulary, data.labels().vocabulary());
            if (&ours.classes, &ours.predicates) != (&theirs.classes, &theirs.predicates) {
                data = data.renamed(ours)?;
            }
        }
        self.check_features(&data, &images, cache.or(labels).is_some(), progress)?;
        let scored = images.iter().copied().filter(|&image| data.labels().relation_count(image) > 0);
        let overlap = self.known_images(cache, progress).map(|roster| roster.overlap(&data, scored));
        overlap
            .iter()
            .filter(|overlap| overlap.trained_on() > 0)
            .for_each(|overlap| overlap.say(&run, Some(&split), progress));
        Ok(Selection { data, split, images, trained_on: overlap.map(|overlap| overlap.trained_on()) })
    }

    /// The images to predict for. A split is the run's own wherever the cache holds that, and otherwise the labels'.
    pub(crate) fn select_to_predict(
        &self,
        cache: &Path,
        labels: Option<&Path>,
        split: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<(LabelledCache, Vec<usize>)> {
        let named = || self.data(Some(cache), labels.or(Some(cache)), progress);
        let data = match split.filter(|_| labels.is_none()) {
            // The run's own labels do not fit a cache of other images.
            Some(_) => self.data(Some(cache), None, progress).or_else(|_| named())?,
            None => named()?,
        };
        let images = match split {
            None => Vec::from_iter(0..data.labels().len()),
            Some(split) if labels.is_some() => self.images_of(&data, split)?,
            Some(split) => {
                let (roster, current) = (self.known_images(Some(cache), &()), self.images_of(&data, split));
                let own = roster.and_then(|roster| roster.find_split(split, &data));
                if let Some(own) =
                    own.as_ref().filter(|own| !current.as_ref().is_ok_and(|current| is_same_set(own, current)))
                {
                    progress.warn(&format!(
                        "the labels' {split} split is not that of {}, whose {} are taken; `--labels {}` takes the cache's",
                        self.dir.display(), count(own.len(), "image"), cache.display()
                    ));
                }
                own.map_or(current, Ok)?
            }
        };
        self.check_features(&data, &images, true, progress)?;
        Ok((data, images))
    }

    fn images_of(&self, data: &LabelledCache, split: &str) -> Result<Vec<usize>> {
        let labels = data.labels();
        let all = labels.names().iter().enumerate().map(|(image, name)| (name.as_str(), labels.split(image)));
        let images = split_members(all, split, |image| self.holds_out(image));
        if images.is_empty() {
            bail!("the labels have no split \"{split}\""; "their splits are {}", few(labels.split_names(), 10));
        }
        Ok(images)
    }

    /// Refuses images whose features are not those that the run knew, or only warns of them if they were `asked` for.
    fn check_features(
        &self,
        data: &LabelledCache,
        images: &[usize],
        asked: bool,
        progress: &dyn Progress,
    ) -> Result<()> {
        let (run, cache) = (self.dir.display(), data.cache().dir().display());
        let Some(roster) = &self.roster else {
            if self.has_its_training_labels(data) && !self.has_its_training_features(data) {
                progress.warn(&format!(
                    "{cache} has other features for the training images of {run} than it was trained on"
                ));
            }
            return Ok(());
        };
        let changed = roster.changed(data, images);
        if changed.is_empty() {
            return Ok(());
        }
        data.verify(images.iter().copied(), progress)?;
        let (some, names) = (count(changed.len(), "image"), few(changed, 3));
        let message = format!("{cache} has other features for {some} than when {run} was trained: {names}");
        if !asked {
            bail!("{message}"; "if the same detector made them, `--cache {cache}` scores them as they are now; if not, train again");
        }
        progress.warn(&message);
        Ok(())
    }

    /// The run's record of its images. One without a record has its splits in its cache, while their labels are unchanged.
    pub(crate) fn known_images(&self, cache: Option<&Path>, progress: &dyn Progress) -> Option<Arc<Roster>> {
        let recovered = || {
            let mut candidates = [None, cache].into_iter().filter_map(|cache| self.data(cache, None, &()).ok());
            let data = candidates.find(|data| self.has_its_training_labels(data))?;
            Some(Arc::new(Roster::of(&data, &self.training_images(&data).0, &self.divide(&data).1)))
        };
        let roster = self.roster.clone().or_else(recovered);
        if roster.is_none() {
            progress.note(&format!(
                "which images {} was trained on is not known: it has no list of them, and its training labels have changed or moved",
                self.dir.display()
            ));
        }
        roster
    }

    fn has_its_training_labels(&self, data: &LabelledCache) -> bool {
        let digests = data.labels().digests();
        [TRAIN, VAL].into_iter().all(|split| self.manifest.split_difference(split, digests.get(split)).is_none())
    }

    fn has_its_training_features(&self, data: &LabelledCache) -> bool {
        let (images, held_out) = self.training_images(data);
        data.contents_hash(images.into_iter().chain(held_out)) == self.manifest.cache.contents
    }

    /// The triplets that the run was trained on, numbered in `names`.
    pub(crate) fn seen(&self, names: &Vocabulary) -> Seen {
        let classes = Vocabulary::match_names(&self.spec.vocabulary.classes, &names.classes);
        let predicates = Vocabulary::match_names(&self.spec.vocabulary.predicates, &names.predicates);
        // A name that the labels lack matches none of theirs.
        let number = |numbers: &[Option<u32>], own: u32| numbers[own as usize].unwrap_or(u32::MAX);
        let pairs = self.spec.prior.pairs.iter();
        let triplets = pairs.flat_map(|pair| pair.predicates.iter().map(|&(predicate, _)| (pair.classes, predicate)));
        triplets.map(|([s, o], p)| [number(&classes, s), number(&predicates, p), number(&classes, o)]).collect()
    }
}

fn is_same_set(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().all(|image| b.binary_search(image).is_ok())
}

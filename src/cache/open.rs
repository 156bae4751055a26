//! Opening a cache under its own labels, or under others.

use std::path::Path;

use super::{Cache, LabelledCache, is_cache};
use crate::dataset::{self, ReadOptions};
use crate::error::{Error, Result};
use crate::progress::Progress;

/// Goes with advice that names a dataset's flags, which `--labels` does not take.
const EXPORT: &str =
    "`relcache inspect DATASET --export FILE` takes a dataset's flags, and writes labels that need none";

/// Passes on what a dataset's reader says, with [`EXPORT`] where that names a flag.
struct WithoutFlags<'a>(&'a dyn Progress);

impl WithoutFlags<'_> {
    fn advice(text: &str) -> String {
        if text.contains(" --") || text.contains("`--") { format!("{text}. {EXPORT}") } else { text.to_owned() }
    }

    fn error(error: Error) -> Error {
        error.help().map(Self::advice).into_iter().fold(error.clone(), Error::with_help)
    }
}

impl Progress for WithoutFlags<'_> {
    fn note(&self, message: &str) {
        self.0.note(&Self::advice(message));
    }

    fn warn(&self, message: &str) {
        self.0.warn(&Self::advice(message));
    }
}

/// `labels` is a dataset, or a cache for its current labels.
pub(crate) fn open_data(cache: &Path, labels: Option<&Path>, progress: &dyn Progress) -> Result<LabelledCache> {
    let cache = Cache::open(cache)?;
    match labels {
        None => LabelledCache::new(cache),
        Some(other) if is_cache(other) => {
            let other = Cache::open(other)?;
            other.check_finished()?;
            LabelledCache::with_labels(cache, other.labels().vocabulary(), other.labels().scenes())
        }
        Some(path) => {
            let (options, progress) =
                (ReadOptions { exif: Some(cache.header().exif), ..Default::default() }, WithoutFlags(progress));
            let size_of = |image: &str| cache.size_of(&cache.name_for(image));
            let dataset = dataset::survey(path, &options, &size_of, &progress).map_err(WithoutFlags::error)?;
            dataset.warn(0, &progress);
            let mut data = LabelledCache::with_labels(cache, &dataset.vocabulary, dataset.scenes)?;
            data.dropped = dataset.dropped;
            Ok(data)
        }
    }
}

//! Checking every file of a cache.

use std::collections::BTreeSet;
use std::path::Path;

use super::records::{content_path, map_named_by_content};
use super::{CLASSES, Cache, LABELS, list};
use crate::error::{Error, Result};
use crate::progress::Progress;

/// Every damaged or missing file. What a killed writer left uncommitted is not damage.
pub(crate) fn verify(dir: &Path, progress: &dyn Progress) -> Result<Vec<Error>> {
    let cache = Cache::scan(dir)?;
    let mut problems: Vec<Error> = cache.damage.iter().map(|(_, error)| error.clone()).collect();
    let shards: Vec<usize> = (0..cache.shards.len()).collect();
    problems.extend(cache.verify_shards(&shards, progress).into_iter().map(|(_, error)| error));

    let mut files =
        BTreeSet::from_iter([list(dir, LABELS, "safetensors")?, list(dir, CLASSES, "safetensors")?].concat());
    let classes = cache.extractions.first().and_then(|extraction| extraction.classes.as_ref());
    files.extend(classes.map(|name| content_path(dir, CLASSES, name)));
    files.retain(|file| cache.damage.iter().all(|(known, _)| known != file));
    problems.extend(files.iter().filter_map(|file| map_named_by_content(file).err()));
    Ok(problems)
}

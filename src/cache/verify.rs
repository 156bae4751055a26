//! Checking every file of a cache.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::records::{content_path, map_named_by_content};
use super::{CLASSES, Cache, LABELS, list};
use crate::error::{Error, Result};
use crate::progress::Progress;

impl Cache {
    /// The damage that showed on opening, without reading any features.
    pub fn visible_damage(&self) -> Vec<Error> {
        self.damage.iter().map(|(_, error)| error.clone()).collect()
    }

    /// Every damaged or missing file. What a killed writer left uncommitted is not damage.
    pub fn verify(&self, progress: &dyn Progress) -> Result<Vec<Error>> {
        let shards = self.verify_shards(&Vec::from_iter(0..self.shards.len()), progress);
        let mut others = self.verify_labels_and_classes()?;
        others.retain(|(file, _)| self.damage.iter().all(|(known, _)| known != file));
        let found = shards.into_iter().map(|(_, error)| error).chain(others.into_iter().map(|(_, error)| error));
        Ok(self.visible_damage().into_iter().chain(found).collect())
    }

    /// The failures among the files that are named by their checksums, current or not.
    pub(super) fn verify_labels_and_classes(&self) -> Result<Vec<(PathBuf, Error)>> {
        let dir = self.dir();
        let mut files =
            BTreeSet::from_iter([list(dir, LABELS, "safetensors")?, list(dir, CLASSES, "safetensors")?].concat());
        let classes = self.extractions.first().and_then(|extraction| extraction.classes.as_ref());
        files.extend(classes.map(|name| content_path(dir, CLASSES, name)));
        Ok(files.into_iter().filter_map(|file| map_named_by_content(&file).err().map(|error| (file, error))).collect())
    }
}

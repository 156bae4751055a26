//! The small files that make the large ones count: a commit record a shard, and a record of each finished extraction.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{EXTRACTIONS, Part, SHARDS, list, record_name, sequence_of, stem};
use crate::error::Result;
use crate::progress::Progress;
use crate::scene::Scene;
use crate::store::{self, TensorFile, checksum, damaged, sealed};

/// What every record has around its content.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    /// The file's own name, which shows a swap.
    name: String,
    /// The header's stamp.
    cache: String,
    #[serde(flatten)]
    content: T,
}

/// `shards/NAME.json`. The shard beside it counts from the moment this exists.
#[derive(Serialize, Deserialize)]
pub(super) struct Commit {
    pub bytes: u64,
    pub shard_checksum: String,
    /// A hash of the prompts under which the detections were picked.
    pub prompts: String,
    pub images: Vec<String>,
    /// A hash of each image's file.
    pub photos: Vec<String>,
}

/// An image that has labels and no features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Skipped {
    pub image: String,
    pub reason: String,
}

impl Skipped {
    /// An image that another program's features leave out.
    pub fn unfeatured(image: &str) -> Self {
        Self { image: image.into(), reason: "no features were given for it".into() }
    }

    /// Records that a scene's image is left out, and says so.
    pub fn warn(scene: &Scene, reason: impl Display, progress: &dyn Progress) -> Self {
        progress.warn(&format!("skipped {}: {reason}", scene.image));
        Self { image: scene.image.clone(), reason: reason.to_string() }
    }
}

/// Where the dataset was. It is only a hint, for finding the photos again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub dataset: String,
    pub images: Vec<String>,
}

impl Source {
    /// In a form that holds from any working directory.
    pub fn new(dataset: &Path, images: &[PathBuf]) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or(path.to_owned()).display().to_string();
        Self { dataset: absolute(dataset), images: images.iter().map(|path| absolute(path)).collect() }
    }
}

/// `extractions/NAME.json`: one part of these labels' images is in these shards. The newest names the current labels.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Extraction {
    pub part: Part,
    /// The checksum, and so the name, of the file in `labels`.
    pub labels: String,
    /// The same for `classes`.
    pub classes: Option<String>,
    /// A hash of the prompts that the class layer holds.
    pub prompts: String,
    pub source: Source,
    pub skipped: Vec<Skipped>,
    pub shards: Vec<String>,
}

impl Extraction {
    pub fn write(&self, cache: &Path, stamp: &str) -> Result<PathBuf> {
        let name = record_name(next_sequence(cache)?, &checksum(&sealed::to_bytes(self)?));
        write(&cache.join(EXTRACTIONS), &name, stamp, self)
    }
}

/// One more than any record's so far. Unlike a clock, it orders the work of different machines.
pub(super) fn next_sequence(cache: &Path) -> Result<u64> {
    let files = [list(cache, SHARDS, "safetensors")?, list(cache, SHARDS, "json")?, list(cache, EXTRACTIONS, "json")?];
    Ok(files.iter().flatten().map(|path| sequence_of(path)).max().unwrap_or(0) + 1)
}

pub(super) fn write(folder: &Path, name: &str, stamp: &str, content: &impl Serialize) -> Result<PathBuf> {
    let path = folder.join(format!("{name}.json"));
    store::write(&path, &sealed::to_bytes(&Envelope { name: name.into(), cache: stamp.into(), content })?)?;
    Ok(path)
}

pub(super) fn read<T: DeserializeOwned>(path: &Path, stamp: &str) -> Result<T> {
    let Envelope { name, cache, content } = sealed::read(path)?;
    if name != stem(path) {
        return Err(damaged(path, format!("it is the record of {name}")));
    }
    if cache != stamp {
        return Err(damaged(path, "it was not made with the settings in cache.json"));
    }
    Ok(content)
}

/// Stores a file under its own checksum, and returns that.
pub(super) fn write_named_by_content(cache: &Path, folder: &str, bytes: &[u8]) -> Result<String> {
    let name = checksum(bytes);
    let path = content_path(cache, folder, &name);
    if map_named_by_content(&path).is_err() {
        store::write(&path, bytes)?;
    }
    Ok(name)
}

pub(super) fn content_path(cache: &Path, folder: &str, name: &str) -> PathBuf {
    cache.join(folder).join(format!("{name}.safetensors"))
}

pub(super) fn map_named_by_content(path: &Path) -> Result<TensorFile> {
    let file = TensorFile::map(path)?;
    if checksum(file.bytes()) == stem(path) { Ok(file) } else { Err(file.damaged("it does not match its checksum")) }
}

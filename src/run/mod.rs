//! A run folder: everything that evaluation and prediction need, and what training needs to go on.

mod calibration;
mod data;
mod log;
mod manifest;
mod roster;
mod scoring;
mod selection;
mod weights;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use calibration::{Calibration, Fit, LabelComparison, Scoring};
pub(crate) use data::usable;
pub(crate) use log::Epoch;
pub(crate) use manifest::{CacheRecord, Manifest, Place};
pub(crate) use roster::{Overlap, Roster};
pub use scoring::EvalOptions;
pub(crate) use selection::Selection;
pub(crate) use weights::{read_checked, write_checked};

use crate::cache::ClassLayer;
use crate::error::{Result, bail};
use crate::model::{ModelSpec, Prior, Scaling};
use crate::scene::Vocabulary;
use crate::settings::SETTINGS_NOTE;
use crate::store::{TensorFile, checksum, damaged};

const MANIFEST: &str = "run.json";
pub(crate) const HEAD: &str = "head.safetensors";
pub(crate) const CHECKPOINT: &str = "checkpoint.safetensors";
const LOG: &str = "metrics.jsonl";
const SETTINGS: &str = "settings.toml";
const PRIOR: &str = "prior.safetensors";
const SCALING: &str = "scaling.safetensors";
const IMAGES: &str = "images.safetensors";
const CALIBRATION: &str = "calibration.json";
const CLASSES: &str = "classes.safetensors";

/// In a folder that is no run, a file that starting one there would replace.
pub(crate) fn file_in_the_way(dir: &Path) -> Option<&'static str> {
    // A trainer that was killed before it wrote its manifest may have left its settings.
    let ours = |name: &str| {
        name == SETTINGS && std::fs::read(dir.join(name)).is_ok_and(|text| text.starts_with(SETTINGS_NOTE.as_bytes()))
    };
    [HEAD, CHECKPOINT, LOG, SETTINGS, CALIBRATION].into_iter().find(|name| dir.join(name).exists() && !ours(name))
}

pub(crate) fn is_run(path: &Path) -> bool {
    path.join(MANIFEST).is_file()
}

/// Whether training has left anything in the folder.
pub(crate) fn has_progress(dir: &Path) -> bool {
    [HEAD, CHECKPOINT, LOG].iter().any(|name| dir.join(name).exists())
}

/// A run folder, opened for evaluation and prediction. It may be moved or copied to another machine.
#[derive(Clone)]
pub struct Run {
    pub(crate) dir: PathBuf,
    pub(crate) manifest: Manifest,
    pub(crate) spec: Arc<ModelSpec>,
    /// Runs of the first release have none.
    pub(crate) roster: Option<Arc<Roster>>,
}

impl Run {
    /// Opens a run, finished or not.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        if !is_run(dir) {
            bail!("{} is not a run: it has no {MANIFEST}", dir.display(); "`relcache train --cache DIR --run DIR` makes one");
        }
        let manifest = Manifest::read(dir)?;
        let file = |name: &str| -> Result<Option<TensorFile>> {
            let Some(expected) = manifest.files.get(name) else { return Ok(None) };
            let file = TensorFile::map(&dir.join(name))?;
            if checksum(file.bytes()) == *expected {
                Ok(Some(file))
            } else {
                Err(file.damaged("it does not match its checksum"))
            }
        };
        let (vocabulary, layout) = (&manifest.vocabulary, manifest.cache.header.layout());
        let required =
            |name| file(name)?.ok_or_else(|| damaged(&dir.join(MANIFEST), format!("it does not list {name}")));
        let class_layer = file(CLASSES)?.map(|file| ClassLayer::read(&file, layout.width)).transpose()?;
        let (prior, scaling) = (Prior::read(&required(PRIOR)?, vocabulary)?, Scaling::read(&required(SCALING)?)?);
        let spec = ModelSpec::new(manifest.settings.clone(), vocabulary.clone(), layout, class_layer, prior, scaling)?
            .mapped(manifest.map.as_ref())
            .augmented(&manifest.augmentation)
            .into();
        let roster = file(IMAGES)?.as_ref().map(Roster::read).transpose()?.map(Arc::new);
        Ok(Self { dir: dir.to_owned(), manifest, spec, roster })
    }

    /// The class names, in the order of the model's outputs.
    pub fn classes(&self) -> &[String] {
        &self.spec.vocabulary.classes
    }

    /// The predicates, in the order of the model's outputs.
    pub fn predicates(&self) -> &[String] {
        &self.spec.vocabulary.predicates
    }

    /// The classes and prompts under which the cache's detections were picked, which `--labels` does not change.
    pub(crate) fn detector_vocabulary(&self) -> &Vocabulary {
        self.manifest.cache.vocabulary.as_ref().unwrap_or(&self.manifest.vocabulary)
    }

    /// The epochs that are finished.
    pub(crate) fn history(&self) -> Result<Vec<Epoch>> {
        log::read(&self.dir)
    }

    /// Writes all that does not change during training. The manifest comes last: until then the folder is no run.
    pub(crate) fn write(&mut self) -> Result<()> {
        let mut files = vec![(PRIOR, self.spec.prior.to_bytes()?), (SCALING, self.spec.scaling.to_bytes()?)];
        files.extend(
            self.spec.class_layer.as_ref().map(ClassLayer::to_bytes).transpose()?.map(|bytes| (CLASSES, bytes)),
        );
        files.extend(self.roster.as_deref().map(Roster::to_bytes).transpose()?.map(|bytes| (IMAGES, bytes)));
        self.manifest.files = files.iter().map(|(name, bytes)| ((*name).to_owned(), checksum(bytes))).collect();
        let settings = toml::to_string(&self.manifest.settings).expect("settings came from TOML");
        files.push((SETTINGS, format!("{SETTINGS_NOTE}\n{settings}").into()));
        files.iter().try_for_each(|(name, bytes)| crate::store::write(&self.dir.join(name), bytes))?;
        self.manifest.write(&self.dir)
    }

    pub(crate) fn write_history(&self, history: &[Epoch]) -> Result<()> {
        log::write(&self.dir, history)
    }
}

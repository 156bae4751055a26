//! A checkpoint's files, in a folder or in the hub's cache.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::hub::Hub;
use crate::error::{Context, Error, Result, bail};
use crate::progress::Progress;

const CONFIG: &str = "config.json";
pub(super) const WEIGHTS: &str = "model.safetensors";

pub(super) struct Files<'a> {
    name: &'a str,
    /// `None` where `name` is a folder.
    hub: Option<Hub<'a>>,
}

impl<'a> Files<'a> {
    /// A folder called `name` comes before a hub model of that name.
    pub fn open(name: &'a str, revision: Option<&str>, progress: &'a dyn Progress) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { name, hub: None });
        }
        let is_word = |part: &str| {
            part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        if !name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model))
            || Path::new(name).exists()
        {
            bail!("the detector {name} is neither a folder nor a hub id";
                "name a folder that holds {CONFIG} and model.safetensors, or an id such as {}", super::DEFAULT);
        }
        let hub = Hub::open(name, revision.unwrap_or("main"), CONFIG, progress)?;
        Ok(Self { name, hub: Some(hub) })
    }

    /// The commit, for a hub model.
    pub fn revision(&self) -> Option<String> {
        self.hub.as_ref().map(|hub| hub.commit().to_owned())
    }

    pub fn config(&self) -> Result<PathBuf> {
        self.require(&[CONFIG])
    }

    /// One of `files`, if the checkpoint has any.
    pub fn find(&self, files: &[&str]) -> Result<Option<PathBuf>> {
        match &self.hub {
            Some(hub) => hub.first_of(files),
            None => Ok(files.iter().map(|file| Path::new(self.name).join(file)).find(|path| path.exists())),
        }
    }

    /// A file that a checkpoint can do without. Weights are fetched last, so once they are there nothing is asked for.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        match &self.hub {
            Some(hub) if hub.cached(WEIGHTS).is_some() => Ok(hub.cached(file)),
            _ => self.find(&[file]),
        }
    }

    pub fn require(&self, files: &[&str]) -> Result<PathBuf> {
        self.find(files)?.ok_or_else(|| {
            Error::new(format!("the detector {} has no {}", self.name, files.join(" or ")))
                .with_help("save the model and its processor into one folder with transformers' `save_pretrained`")
        })
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&fs::read(path).at(path)?)).at(path)
}

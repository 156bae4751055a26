//! A checkpoint's files, in a folder or in the hub's cache.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::{env, fs, thread};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result, bail};
use crate::progress::Progress;

const CONFIG: &str = "config.json";

pub(super) struct Files<'a> {
    name: &'a str,
    /// Where `config.json` is. In the hub's cache, the folder has the commit's name.
    folder: PathBuf,
    hub: Option<Hub<'a>>,
}

impl<'a> Files<'a> {
    /// A folder called `name` comes before a hub model of that name.
    pub fn open(name: &'a str, revision: Option<&str>, progress: &'a dyn Progress) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { name, folder: name.into(), hub: None });
        }
        let is_word = |part: &str| {
            part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let id = name.split_once('/').filter(|(owner, model)| is_word(owner) && is_word(model));
        let Some((owner, model)) = id.filter(|_| !Path::new(name).exists()) else {
            bail!("the detector {name} is neither a folder nor a hub id";
                "name a folder that holds {CONFIG} and model.safetensors, or an id such as {}", super::DEFAULT);
        };
        let repository = HFClientSync::new().context("the model hub")?.model(owner, model);
        let mut hub = Hub { repository, revision: revision.unwrap_or("main").into(), progress };
        let mut folder =
            hub.cached(CONFIG).or_else(|_| hub.fetch(CONFIG)?.ok_or_else(|| hub.failure(CONFIG, "not found")))?;
        folder.pop();
        // The other files come from the same commit, even if the branch moves meanwhile.
        hub.revision = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, folder, hub: Some(hub) })
    }

    /// The commit, for a hub model.
    pub fn revision(&self) -> Option<String> {
        self.hub.as_ref().map(|hub| hub.revision.clone())
    }

    pub fn config(&self) -> Result<PathBuf> {
        self.require(&[CONFIG])
    }

    /// One of `files`, if the checkpoint has any.
    pub fn find(&self, files: &[&str]) -> Result<Option<PathBuf>> {
        match &self.hub {
            Some(hub) => hub.first_of(files),
            None => Ok(files.iter().map(|file| self.folder.join(file)).find(|path| path.exists())),
        }
    }

    pub fn require(&self, files: &[&str]) -> Result<PathBuf> {
        self.find(files)?.ok_or_else(|| {
            Error::new(format!("the detector {} has no {}", self.name, files.join(" or ")))
                .with_help("save the model and its processor into one folder with transformers' `save_pretrained`")
        })
    }
}

struct Hub<'a> {
    repository: HFRepositorySync<RepoTypeModel>,
    revision: String,
    progress: &'a dyn Progress,
}

impl Hub<'_> {
    /// Uses the network only when the cache holds none of `files`, and does not know that they are absent.
    fn first_of(&self, files: &[&str]) -> Result<Option<PathBuf>> {
        let mut unknown = Vec::new();
        for &file in files {
            match self.cached(file) {
                Ok(path) => return Ok(Some(path)),
                Err(HFError::EntryNotFound { .. }) => {}
                Err(_) => unknown.push(file),
            }
        }
        unknown.into_iter().find_map(|file| self.fetch(file).transpose()).transpose()
    }

    fn cached(&self, file: &str) -> Result<PathBuf, HFError> {
        self.repository.download_file().filename(file).revision(&self.revision).local_files_only(true).send()
    }

    /// `None` if the hub has no such file.
    fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        if env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
            return Err(self
                .failure(file, "HF_HUB_OFFLINE is set")
                .with_help("check the name, or unset it for one run"));
        }
        match self.download(file) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(self.failure(file, error)),
        }
    }

    fn failure(&self, file: &str, cause: impl Display) -> Error {
        let id = self.repository.repo_path();
        Error::new(format!("{id} is no folder, and its {file} could not be downloaded: {cause}"))
            .with_help("check the name and the network; a private model needs HF_TOKEN")
    }

    fn download(&self, file: &str) -> Result<PathBuf, HFError> {
        const MIB: u64 = 1 << 20;
        // The hub's handler must own what it uses, so it sends its events to a thread that borrows `progress`.
        let (sender, events) = mpsc::channel();
        let (progress, stage) = (self.progress, format!("downloading {}", self.repository.repo_path()));
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut shown = 0;
                for event in events {
                    let bytes = match event {
                        DownloadEvent::Start { total_bytes, .. } if total_bytes >= 2 * MIB => {
                            progress.begin(&stage, total_bytes / MIB, "MiB");
                            0
                        }
                        DownloadEvent::Progress { files } => files.iter().map(|file| file.bytes_completed).sum(),
                        DownloadEvent::AggregateProgress { bytes_completed, .. } => bytes_completed,
                        DownloadEvent::Complete => break,
                        DownloadEvent::Start { .. } => 0,
                    };
                    let more = (bytes / MIB).saturating_sub(shown);
                    shown += more;
                    progress.advance(more);
                }
                progress.end();
            });
            let request = self.repository.download_file().filename(file).revision(&self.revision);
            let outcome = request.progress(Relay(sender.clone())).send();
            let _ = sender.send(DownloadEvent::Complete);
            outcome
        })
    }
}

struct Relay(Sender<DownloadEvent>);

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        if let ProgressEvent::Download(event) = event {
            let _ = self.0.send(event.clone());
        }
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&fs::read(path).at(path)?)).at(path)
}

//! One commit of a hub model, downloaded into the cache that Python's `huggingface_hub` keeps.
//!
//! A model's folder there holds `blobs/ETAG`, links to those in `snapshots/COMMIT`, each branch's commit in `refs`,
//! and in `.no_exist/COMMIT` an empty file for each one that the commit is known to lack.

use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::error::{Context, Error, Result, bail};
use crate::progress::Progress;
use crate::store;

const MIB: u64 = 1 << 20;

/// A connection that is silent for this long counts as dropped.
const SILENCE: Duration = Duration::from_secs(120);

/// Requests in a row that may bring no byte before a download is given up.
const TRIES: usize = 3;

/// A renamed model is found within so many redirects.
const REDIRECTS: usize = 10;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn home() -> PathBuf {
    let caches =
        || variable("XDG_CACHE_HOME").map_or(env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), PathBuf::from)
}

fn token() -> Option<String> {
    let saved = || fs::read_to_string(variable("HF_TOKEN_PATH").map_or(home().join("token"), PathBuf::from)).ok();
    let token = variable("HF_TOKEN").or_else(saved)?.trim().to_owned();
    (!token.is_empty() && !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then_some(token)
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A commit or an entity tag becomes a file's name, so one that could name another place is refused.
fn as_file_name(value: Option<&str>) -> Option<String> {
    let name = value?.trim_start_matches("W/").trim_matches('"');
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(plain)).then(|| name.to_owned())
}

fn with_parent(path: PathBuf) -> Result<PathBuf> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).at(folder)).map(|()| path)
}

/// What the hub says of one file.
struct Remote {
    url: String,
    commit: String,
    etag: String,
    size: Option<u64>,
}

pub(super) struct Hub<'a> {
    id: &'a str,
    /// Every file comes from this one, even if the branch moves meanwhile.
    commit: String,
    cache: PathBuf,
    /// The model's folder in `cache`.
    folder: String,
    agent: Agent,
    progress: &'a dyn Progress,
}

impl<'a> Hub<'a> {
    /// `revision` is a branch or a commit that has the file `first`. Only one that is not cached needs the network.
    pub fn open(id: &'a str, revision: &str, first: &str, progress: &'a dyn Progress) -> Result<Self> {
        #[expect(deprecated, reason = "the other provider adds two minutes to a first build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("relcache/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_connect(Some(SILENCE))
            .timeout_per_read(Some(SILENCE));
        let cache = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
        let mut hub = Self {
            id,
            commit: revision.into(),
            cache: cache.map_or_else(|| home().join("hub"), PathBuf::from),
            folder: format!("models--{}", id.replace('/', "--")),
            agent: agent.build().into(),
            progress,
        };
        let branch = hub.path("refs").join(revision);
        hub.commit = as_file_name(fs::read_to_string(&branch).ok().as_deref().map(str::trim)).unwrap_or(hub.commit);
        if !hub.snapshot(first).exists() {
            hub.commit = revision.into();
            let remote = hub.ask(first)?.ok_or_else(|| hub.failure(first, "not found"))?;
            hub.commit.clone_from(&remote.commit);
            hub.download(first, &remote)?;
            if hub.commit != revision {
                store::write(&with_parent(branch)?, hub.commit.as_bytes())?;
            }
        }
        Ok(hub)
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// Uses the network only when the cache holds none of `files`, and does not know that they are absent.
    pub fn first_of(&self, files: &[&str]) -> Result<Option<PathBuf>> {
        if let Some(cached) = files.iter().find_map(|file| self.cached(file)) {
            return Ok(Some(cached));
        }
        for file in files.iter().filter(|file| !self.absence(&self.commit, file).exists()) {
            if let Some(remote) = self.ask(file)? {
                return self.download(file, &remote).map(Some);
            }
        }
        Ok(None)
    }

    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        Some(self.snapshot(file)).filter(|path| path.exists())
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.path(".no_exist").join(commit).join(file)
    }

    fn path(&self, part: &str) -> PathBuf {
        self.cache.join(&self.folder).join(part)
    }

    fn snapshot(&self, file: &str) -> PathBuf {
        self.path("snapshots").join(&self.commit).join(file)
    }

    fn failure(&self, file: &str, cause: impl Display) -> Error {
        Error::new(format!("{} is no folder, and its {file} could not be downloaded: {cause}", self.id))
            .with_help("check the name and the network; a private model needs HF_TOKEN")
    }

    /// ureq sends the token to this URL alone, and not on to where it redirects.
    fn authorised<B>(request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        token().into_iter().fold(request, |request, token| request.header("Authorization", format!("Bearer {token}")))
    }

    /// `None` if the hub has no such file.
    fn ask(&self, file: &str) -> Result<Option<Remote>> {
        if is_set("HF_HUB_OFFLINE") {
            return Err(self
                .failure(file, "HF_HUB_OFFLINE is set")
                .with_help("check the name, or unset it for one run"));
        }
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/');
        let mut url = format!("{endpoint}/{}/resolve/{}/{file}", self.id, self.commit);
        for _ in 0..REDIRECTS {
            let request = Self::authorised(self.agent.head(&url)).config().max_redirects(0).build();
            let response = request.call().map_err(|error| self.failure(file, error))?;
            let (status, header) = (response.status(), |name| header(&response, name));
            // A large file redirects to another host, whose answer no longer names the commit.
            match header("location").filter(|place| status.is_redirection() && place.starts_with('/')) {
                Some(moved) => url = format!("{endpoint}{moved}"),
                None if status == StatusCode::NOT_FOUND => {
                    // Only an answer that names the commit is sure to be about the file. The note just saves a
                    // request, so a cache that cannot be written to does without it.
                    if let Some(commit) = as_file_name(header("x-repo-commit")) {
                        drop(with_parent(self.absence(&commit, file)).map(File::create));
                    }
                    return Ok(None);
                }
                None if !status.is_success() && !status.is_redirection() => return Err(self.failure(file, status)),
                None => {
                    let named = [header("x-repo-commit"), header("x-linked-etag").or(header("etag"))];
                    let [Some(commit), Some(etag)] = named.map(as_file_name) else {
                        return Err(self.failure(file, "the answer names no commit or no entity tag"));
                    };
                    let size = header("x-linked-size").or(header("content-length").filter(|_| status.is_success()));
                    return Ok(Some(Remote { url, commit, etag, size: size.and_then(|size| size.parse().ok()) }));
                }
            }
        }
        Err(self.failure(file, "too many redirects"))
    }

    /// Processes that want the same file take turns, so all but the first find it there.
    fn download(&self, file: &str, remote: &Remote) -> Result<PathBuf> {
        let lock = with_parent(self.cache.join(".locks").join(&self.folder).join(format!("{}.lock", remote.etag)))?;
        let held = File::options().create(true).append(true).open(&lock).at(&lock)?;
        held.lock().at(&lock)?;
        let blob = with_parent(self.path("blobs").join(&remote.etag))?;
        if !blob.exists() {
            let partial = blob.with_added_extension("incomplete");
            let outcome = self.fill(&partial, remote);
            self.progress.end();
            outcome.map_err(|error| self.failure(file, error))?;
            fs::rename(&partial, &blob).at(&blob)?;
        }
        let link = with_parent(self.snapshot(file))?;
        if !link.is_symlink() {
            std::os::unix::fs::symlink(Path::new("../../blobs").join(&remote.etag), &link).at(&link)?;
        }
        Ok(link)
    }

    /// Goes on from what `partial` holds, and again after each dropped connection.
    fn fill(&self, partial: &Path, remote: &Remote) -> Result<()> {
        let mut out = File::options().create(true).append(true).open(partial).at(partial)?;
        let length = |out: &File| out.metadata().map(|about| about.len()).at(partial);
        let (mut furthest, mut fruitless) = (length(&out)?, 0);
        loop {
            let from = length(&out)?;
            match self.receive(&mut out, from, remote) {
                Ok(()) => return out.sync_all().at(partial),
                Err(_) if length(&out)? > furthest => (furthest, fruitless) = (length(&out)?, 0),
                Err(_) if fruitless + 1 < TRIES => fruitless += 1,
                Err(error) => return Err(error),
            }
        }
    }

    fn receive(&self, out: &mut File, mut held: u64, remote: &Remote) -> Result<()> {
        let mut request = Self::authorised(self.agent.get(&remote.url));
        if held > 0 && remote.size.is_some_and(|size| held < size) {
            request = request.header("Range", format!("bytes={held}-"));
        }
        let response = request.call().map_err(Error::new)?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {}
            StatusCode::OK => held = out.set_len(0).map(|()| 0).map_err(Error::new)?,
            other => bail!("{other}"),
        }
        if let Some(size) = remote.size.filter(|&size| size >= 2 * MIB) {
            self.progress.begin(&format!("downloading {}", self.id), size / MIB - held / MIB, "MiB");
        }
        let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; MIB as usize]);
        while let read @ 1.. = body.read(&mut buffer).map_err(Error::new)? {
            out.write_all(&buffer[..read]).map_err(Error::new)?;
            self.progress.advance((held + read as u64) / MIB - held / MIB);
            held += read as u64;
        }
        match remote.size {
            Some(size) if size != held => bail!("it has {held} bytes instead of {size}"),
            _ => Ok(()),
        }
    }
}

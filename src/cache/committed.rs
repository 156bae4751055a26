//! A shard with its commit record.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::records::{self, Commit};
use super::{Header, SHARDS, Shard, ShardBuilder, record_name, sequence_of, stem};
use crate::error::Result;
use crate::store::{self, TensorFile, checksum, damaged, unreadable};
use crate::text::grouped;

pub(super) struct Committed {
    pub name: String,
    pub record: PathBuf,
    pub sequence: u64,
    pub bytes: u64,
    pub prompts: String,
    pub photos: Vec<String>,
    pub shard: Shard,
    file: TensorFile,
    checksum: String,
    verdict: OnceLock<Result<()>>,
}

/// A shard that is on disk without its record, and so does not count. Unless it is committed, it is deleted again.
pub(super) struct Staged {
    cache: PathBuf,
    name: String,
    commit: Commit,
}

impl Staged {
    pub fn write(
        cache: &Path,
        sequence: u64,
        shard: &ShardBuilder,
        prompts: &str,
        photos: Vec<String>,
    ) -> Result<Self> {
        let bytes = shard.to_bytes()?;
        let commit = Commit {
            bytes: bytes.len() as u64,
            shard_checksum: checksum(&bytes),
            prompts: prompts.into(),
            images: shard.images().to_vec(),
            photos,
        };
        let name = record_name(sequence, &commit.shard_checksum);
        store::write(&records::content_path(cache, SHARDS, &name), &bytes)?;
        Ok(Self { cache: cache.to_owned(), name, commit })
    }

    /// Writes its record, and returns its name.
    pub fn commit(self, header: &Header) -> Result<String> {
        records::write(&self.cache.join(SHARDS), &self.name, &header.stamp(), &self.commit)?;
        Ok(self.name.clone())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let shard = records::content_path(&self.cache, SHARDS, &self.name);
        if !shard.with_extension("json").exists() {
            // One that stays is passed over by readers, and freed by compaction.
            let _ = std::fs::remove_file(shard);
        }
    }
}

impl Committed {
    /// Maps the shard that `record` commits, after every check that does not need all of its bytes.
    pub fn open(record: &Path, header: &Header, stamp: &str) -> Result<Self> {
        let Commit { bytes, shard_checksum, prompts, images, photos } = records::read(record, stamp)?;
        let path = record.with_extension("safetensors");
        let found = path.metadata().map_err(|error| unreadable(&path, error))?.len();
        if found != bytes {
            return Err(damaged(&path, format!("{} bytes, its record says {}", grouped(found), grouped(bytes))));
        }
        let file = TensorFile::map(&path)?;
        let shard = Shard::open(&file, header)?;
        if shard.images() != images || photos.len() != images.len() {
            return Err(damaged(&path, "it does not hold the images that its record lists"));
        }
        let (name, record) = (stem(record), record.to_owned());
        Ok(Self {
            name,
            sequence: sequence_of(&record),
            record,
            bytes,
            prompts,
            photos,
            shard,
            file,
            checksum: shard_checksum,
            verdict: OnceLock::new(),
        })
    }

    /// Reads the whole shard against its checksum, the first time it is asked.
    pub fn verify(&self) -> Result<()> {
        let check = || match checksum(self.file.bytes()) == self.checksum {
            true => Ok(()),
            false => Err(self.file.damaged("it does not match its checksum").with_help(super::REBUILD)),
        };
        self.verdict.get_or_init(check).clone()
    }
}

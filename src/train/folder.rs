//! Taking hold of a run folder, without ever overwriting a run or continuing it as something else.

use std::fs::{File, TryLockError};
use std::path::Path;

use crate::error::{Context, Result, bail};
use crate::progress::Progress;
use crate::run::{Manifest, file_in_the_way, is_run};
use crate::scene::{TRAIN, VAL};
use crate::store::is_leftover;

/// The folder is this process's for as long as the returned file lives.
pub(super) fn hold(dir: &Path, resume: bool, progress: &dyn Progress) -> Result<File> {
    std::fs::create_dir_all(dir).at(dir)?;
    let path = dir.join(".lock");
    let lock = File::options().create(true).append(true).open(&path).at(&path)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            bail!("another process is training {}", dir.display(); "wait for it, or use another --run")
        }
        Err(TryLockError::Error(error)) => {
            progress.warn(&format!("cannot lock {} against a second trainer: {error}", dir.display()))
        }
    }
    if is_run(dir) && !resume {
        bail!("{} already holds a run", dir.display(); "go on with it with --resume, or use another --run");
    }
    if let Some(name) = file_in_the_way(dir).filter(|_| !is_run(dir)) {
        bail!("{} holds a {name} that belongs to no run", dir.display(); "use another --run");
    }
    for entry in
        std::fs::read_dir(dir).at(dir)?.flatten().filter(|entry| is_leftover(&entry.file_name().to_string_lossy()))
    {
        std::fs::remove_file(entry.path()).at(&entry.path())?;
    }
    Ok(lock)
}

/// An error that lists all that differs, unless `now` would train exactly what `then` was training.
pub(super) fn check_resumable(dir: &Path, then: &Manifest, now: &Manifest) -> Result<()> {
    let mut differences = then.settings.differences(&now.settings);
    differences
        .extend(then.cache.header.differences(&now.cache.header).into_iter().map(|d| format!("in the cache, {d}")));
    differences.extend(then.vocabulary_differences(&now.vocabulary));
    differences
        .extend([TRAIN, VAL].into_iter().filter_map(|split| then.split_difference(split, now.splits.get(split))));
    if differences.is_empty() && then.cache.contents != now.cache.contents {
        differences
            .push("the cache's features come from other photos, or from detections under other class names".into());
    }
    if !differences.is_empty() {
        bail!(
            "cannot resume {}: {}", dir.display(), differences.join("; ");
            "resume it as it was, or start a new run from its weights with --init {}", dir.display()
        );
    }
    Ok(())
}

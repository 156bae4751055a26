//! Write, sync, rename: a file is whole under its name or is not there.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Context, Result};

const PREFIX: &str = ".relcache-";

/// Whether this is the name of a file that a killed writer left unfinished.
pub(crate) fn is_leftover(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Writes `path`, replacing what is there and making its folder.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    place(path, bytes, |file| file.persist(path).map(drop).map_err(|error| error.error))
}

/// Writes `path` unless it exists. Of writers that race, exactly one wins.
pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    place(path, bytes, |file| match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    })
}

fn place(path: &Path, bytes: &[u8], rename: impl FnOnce(NamedTempFile) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let attempt = || {
        fs::create_dir_all(folder)?;
        // The umask decides who may read it, as for any other file.
        let file =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.as_file().write_all(bytes)?;
        file.as_file().sync_all()?;
        rename(file)?;
        match File::open(folder)?.sync_all() {
            // Some network file systems cannot sync a folder.
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
            other => other,
        }
    };
    attempt().context(format_args!("cannot write {}", path.display()))
}

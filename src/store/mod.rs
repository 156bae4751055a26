//! Files that survive a crash and show their damage. Caches and runs are made of them.

mod atomic;
pub(crate) mod sealed;
mod tensors;

use std::fmt::Display;
use std::path::Path;

pub(crate) use atomic::{export, is_leftover, write, write_new};
pub(crate) use tensors::{Column, TensorFile, TensorWriter};

use crate::error::{Error, ErrorKind};

/// XXH3-128, as 32 hexadecimal digits.
pub(crate) fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}

pub(crate) fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::of(ErrorKind::Damaged, format!("{} is damaged: {cause}", path.display()))
}

/// The error for a stored file that cannot be opened. One that is gone counts as damage; a refusal does not.
pub(crate) fn unreadable(path: &Path, error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::NotFound => Error::of(ErrorKind::Damaged, format!("{} is missing", path.display())),
        _ => Error::new(error).within(path.display()),
    }
}

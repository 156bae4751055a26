//! Tensor files that are rewritten during training, and so carry their own checksum.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3;

use crate::error::{Context, Result};
use crate::store::{self, TensorFile, TensorWriter};

#[derive(Serialize, Deserialize)]
struct Checked {
    state: Box<RawValue>,
    /// Of `state`'s text, then of each tensor's bytes in the order of their names.
    checksum: String,
}

fn checksum(state: &RawValue, mut tensors: Vec<(String, &[u8])>) -> String {
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let mut hash = Xxh3::new();
    hash.update(state.get().as_bytes());
    tensors.iter().for_each(|(_, bytes)| hash.update(bytes));
    format!("{:032x}", hash.digest128())
}

pub(crate) fn write_checked(path: &Path, tensors: TensorWriter, state: &impl Serialize) -> Result<()> {
    let state = serde_json::value::to_raw_value(state).context("writing JSON")?;
    let checksum = checksum(&state, tensors.tensors());
    store::write(path, &tensors.finish(&Checked { state, checksum })?)
}

pub(crate) fn read_checked<T: DeserializeOwned>(path: &Path) -> Result<(TensorFile, T)> {
    let file = TensorFile::map(path)?;
    let Checked { state, checksum: expected } = file.about()?;
    if checksum(&state, file.tensors()) != expected {
        return Err(file.damaged("it does not match its checksum"));
    }
    let state = serde_json::from_str(state.get()).map_err(|error| file.damaged(error))?;
    Ok((file, state))
}

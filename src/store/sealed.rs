//! JSON objects whose last key is the checksum of every byte before it.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{checksum, damaged, unreadable};
use crate::error::{Context, Result, bail};

fn seal(body: &[u8]) -> String {
    format!(",\n  \"checksum\": \"{}\"\n}}\n", checksum(body))
}

/// `value` must serialise to an object with at least one key.
pub(crate) fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(value).context("writing JSON")?;
    bytes.truncate(bytes.len() - "\n}".len());
    bytes.extend(seal(&bytes).into_bytes());
    Ok(bytes)
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(path, &std::fs::read(path).map_err(|error| unreadable(path, error))?)
}

/// Reads a file that has `format` and `version` keys. A newer version is refused before anything else is assumed.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path, format: &str, newest: u64) -> Result<T> {
    #[derive(Deserialize)]
    struct Stamp {
        format: String,
        version: u64,
    }
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    if let Ok(Stamp { format: found, version }) = serde_json::from_slice(&bytes)
        && found == format
        && version > newest
    {
        bail!(
            "{} is {format} version {version}, and this relcache reads up to version {newest}", path.display();
            "upgrade relcache"
        );
    }
    parse(path, &bytes)
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    let (body, end) = bytes.split_at(bytes.len().saturating_sub(seal(b"").len()));
    if end != seal(body).as_bytes() {
        return Err(damaged(path, "it does not match its checksum"));
    }
    serde_json::from_slice(bytes).map_err(|error| damaged(path, error))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_found() {
        let bytes = to_bytes(&json!({"images": ["a.jpg"], "bytes": 12})).unwrap();
        let open = |bytes: &[u8]| parse::<Value>(Path::new("record.json"), bytes);
        assert_eq!(open(&bytes).unwrap()["bytes"], 12);
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&flipped).is_err() && open(&bytes[..bit / 8]).is_err(), "bit {bit}");
        }
    }
}

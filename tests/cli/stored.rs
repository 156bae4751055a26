//! Reading a cache as `docs/cache-format.md` says to, with none of the program's code.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use half::f16;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

/// Tensors by name, flattened and widened.
pub type Tensors = BTreeMap<String, Vec<f32>>;
/// Each image's rows of every column.
pub type Contents = BTreeMap<String, Tensors>;
/// Every file under a folder, by its path from there.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn files(dir: &Path) -> Files {
    let entries = walkdir::WalkDir::new(dir).into_iter().map(Result::unwrap).filter(|entry| entry.path().is_file());
    entries.map(|entry| (entry.path().strip_prefix(dir).unwrap().into(), fs::read(entry.path()).unwrap())).collect()
}

/// Makes `dir` hold these files and no others.
pub fn restore(dir: &Path, files: &Files) {
    if dir.exists() {
        fs::remove_dir_all(dir).unwrap();
    }
    for (path, bytes) in files {
        fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), bytes).unwrap();
    }
}

/// The records in `shards` or `extractions`, oldest first.
pub fn records(cache: &Path, folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(cache.join(folder)).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut records: Vec<_> = paths.filter(|path| path.extension().is_some_and(|found| found == "json")).collect();
    records.sort();
    records
}

pub fn tensors(path: &Path) -> Tensors {
    fn widen<T: bytemuck::Pod>(bytes: &[u8], convert: fn(T) -> f32) -> Vec<f32> {
        bytemuck::pod_collect_to_vec(bytes).into_iter().map(convert).collect()
    }
    let bytes = fs::read(path).unwrap();
    let widened = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter().map(|(name, tensor)| {
        let values = match tensor.dtype() {
            Dtype::F32 => widen(tensor.data(), |value: f32| value),
            Dtype::F16 => widen(tensor.data(), f16::to_f32),
            Dtype::I8 => widen(tensor.data(), |value: i8| value.into()),
            Dtype::I32 => widen(tensor.data(), |value: i32| value as f32),
            Dtype::I64 => widen(tensor.data(), |value: i64| value as f32),
            other => panic!("{name} is {other}"),
        };
        (name, values)
    });
    widened.collect()
}

/// The newest copy of each image.
pub fn contents(cache: &Path) -> Contents {
    let mut contents = Contents::new();
    for record in records(cache, "shards") {
        let mut shard = tensors(&record.with_extension("safetensors"));
        for name in ["detection_features", "annotated_features", "grid"] {
            if let Some(scales) = shard.remove(&format!("{name}_scales")) {
                let values = shard.get_mut(name).unwrap();
                let width = values.len() / scales.len();
                values.iter_mut().enumerate().for_each(|(i, value)| *value *= scales[i / width]);
            }
        }
        let record: Value = serde_json::from_slice(&fs::read(record).unwrap()).unwrap();
        let images = record["images"].as_array().unwrap();
        for (i, image) in images.iter().enumerate() {
            let rows = |(name, values): (&String, &Vec<f32>)| {
                let [first, end, all] = match name.split_once('_') {
                    Some((group, _)) => {
                        [i, i + 1, images.len()].map(|i| shard[&format!("{group}_offsets")][i] as usize)
                    }
                    None => [i, i + 1, images.len()],
                };
                let width = values.len() / all.max(1);
                (name.clone(), values[first * width..end * width].to_vec())
            };
            let columns = shard.iter().filter(|(name, _)| !name.ends_with("_offsets"));
            contents.insert(image.as_str().unwrap().into(), columns.map(rows).collect());
        }
    }
    contents
}

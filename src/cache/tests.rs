use std::fs;
use std::path::{Path, PathBuf};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cache-v1")
}

/// All that a trainer reads: the class layer's numbers, then each image's.
fn read_all(dir: &Path) -> Result<Vec<Vec<f32>>> {
    let data = LabelledCache::new(Cache::open(dir)?)?;
    let layer = data.cache().class_layer()?.unwrap();
    let mut all = vec![layer.weight.values, layer.embeddings.values];
    for i in 0..data.labels().len() {
        let Example { scene, image, .. } = data.example(i)?.unwrap();
        all.extend([&scene.boxes(), image.detection_boxes].map(|boxes| bytemuck::cast_slice(boxes).to_vec()));
        all.extend([image.detection_features, image.annotated_features, image.grid].map(Rows::to_vec));
    }
    Ok(all)
}

/// The fixture is never made again: it stands for every cache that users have. Python's safetensors read these values.
#[test]
fn version_1_gives_the_values_that_were_written() {
    let cache = Cache::open(&fixture()).unwrap();
    assert_eq!(cache.header().detector.fingerprint(), "5c70dcfcfe9ceb82df0f531e8bb91a32");
    assert_eq!(cache.labels().digests()["test"].hash, "071f96cfc022199790e58471fdeaa66e");
    assert_eq!(cache.labels().vocabulary().predicates, ["left of", "right of"]);
    let last: Vec<f32> = read_all(&fixture()).unwrap().iter().map(|values| values[values.len() - 1]).collect();
    assert_eq!(last[..2], [0.03554979, -0.12650348]);
    assert_eq!(last[last.len() - 5..], [39.0, 26.61034, -0.16210938, -0.08355713, 0.08166504]);
}

#[test]
fn seeded_damage_is_always_named_and_never_read() {
    let dir = tempfile::tempdir().unwrap();
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(fixture()).sort_by_file_name().into_iter().map(Result::unwrap) {
        let path = dir.path().join(entry.path().strip_prefix(fixture()).unwrap());
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(path).unwrap(),
            false => files.push((path, fs::read(entry.path()).unwrap())),
        }
    }
    files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    let (sound, mut random) = (read_all(dir.path()).unwrap(), Pcg64::seed_from_u64(0));
    for case in 0..600 {
        let (path, original) = &files[case % files.len()];
        let mut bytes = original.clone();
        // Headers are small, and are what gets parsed before any checksum.
        let at = random.random_range(0..bytes.len().min(if case % 5 < 3 { 1200 } else { usize::MAX }));
        match random.random_range(0..5) {
            0 => bytes.truncate(at),
            1 => bytes.clone_from(&files[(case + random.random_range(1..files.len())) % files.len()].1),
            _ => bytes[at] ^= 1 << random.random_range(0..8),
        }
        fs::write(path, bytes).unwrap();
        let found = Cache::scan(dir.path()).and_then(|cache| cache.verify(&())).unwrap_or_else(|error| vec![error]);
        let name = path.display().to_string();
        assert!(found.iter().any(|error| error.to_string().contains(&name)), "case {case}: {name} in {found:?}");
        assert!(read_all(dir.path()).ok().is_none_or(|read| read == sound), "case {case}");
        fs::write(path, original).unwrap();
    }
}

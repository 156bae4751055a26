//! Agreement with transformers. `scripts/detector_reference.py` draws the picture and makes the numbers.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::read_json;
use super::tests::{cpu, largest_difference, vocabulary};
use super::{Checkpoint, Detector, Input, Options};
use crate::device::download;
use crate::scene::BBox;

#[derive(Deserialize)]
struct Reference {
    revision: Option<String>,
    prompts: Vec<String>,
    /// On parts of the picture that need no resizing, so both sides see the same pixels.
    same_pixels: Vec<Sample>,
    /// On the whole picture, which each side resizes for itself.
    confident: Vec<(String, f32, BBox)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sample {
    width: u32,
    height: u32,
    /// Of every so many candidates.
    every: i64,
    /// Whether each side resizes the part for itself after all.
    resized: bool,
    boxes: Vec<Vec<f32>>,
    logits: Vec<Vec<f32>>,
    /// Of a network that has no candidates.
    map: Vec<Vec<f32>>,
}

/// As in the script.
const CONFIDENT: f32 = 0.2;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Reference {
    fn of(detector: &str) -> Self {
        read_json(&in_project(&format!("tests/reference/{detector}.json"))).unwrap()
    }

    /// The detector, its labels, and its input for the top left `part` of the picture.
    fn prepare(&self, name: &str, options: &Options, part: [u32; 2]) -> (Detector, Vec<String>, Input) {
        let (device, checkpoint) = (cpu(), Checkpoint::find(name, self.revision.as_deref(), options, &()).unwrap());
        let class_layer = checkpoint.class_layer(&vocabulary(&self.prompts), &device).unwrap();
        let picture = image::open(in_project("tests/reference/picture.png")).unwrap();
        let input = checkpoint.preprocess().apply(&picture.crop_imm(0, 0, part[0], part[1]).to_rgb8()).unwrap();
        let detector = checkpoint.load(class_layer.as_ref(), &device).unwrap();
        (detector, class_layer.map_or(Vec::new(), |layer| layer.labels), input)
    }

    fn check_same_pixels(&self, name: &str) {
        assert!(!self.same_pixels.is_empty());
        for &Sample { width, height, every, resized, ref boxes, ref logits, ref map } in &self.same_pixels {
            let size = (!resized).then_some(if map.is_empty() { height } else { height.max(width) });
            let (detector, _, input) = self.prepare(name, &Options { size, ..Options::default() }, [width, height]);
            assert_eq!(input.size == [width, height], !resized);
            let found = detector.network.forward(&detector.preprocess.normalised(&[&input], detector.target)).unwrap();
            let error = |found: &tch::Tensor, expected: &[Vec<f32>]| {
                largest_difference(&download(&found.slice(1, 0, None, every)), &expected.concat())
            };
            if !map.is_empty() {
                let tokens = error(&found.map.flatten(1, 2), map);
                println!("{name} at {width}x{height}: tokens within {tokens:.1e}");
                assert!(tokens < 1e-3);
                continue;
            }
            let (boxes, logits) =
                (error(&found.boxes, boxes), error(&detector.proposer.unwrap().logits(&found.tokens), logits));
            println!("{name} at {width}x{height}: boxes within {boxes:.1e}, logits within {logits:.1e}");
            // Our resized pixels are rounded to bytes, and those of transformers are not.
            let slack = if resized { 10.0 } else { 1.0 };
            assert!(boxes < 1e-3 * slack && logits < 1e-2 * slack);
        }
    }

    /// Each confident detection of either side is one of the other's, with a score within `tolerance`.
    fn check_confident(&self, name: &str, options: &Options, tolerance: f32) {
        assert!(self.confident.len() >= 2);
        let (detector, labels, input) = self.prepare(name, options, [u32::MAX; 2]);
        let detections = detector.detect(&[(&input, &[])], 1).unwrap().remove(0).detections;
        let label = |label: u32| labels[label as usize].clone();
        let ours: Vec<_> = detections.iter().map(|found| (label(found.label), found.score, found.bbox)).collect();
        let sure: Vec<_> = ours.iter().filter(|(_, score, _)| *score > CONFIDENT + tolerance).cloned().collect();
        for (wanted, among) in [(&self.confident, &ours), (&sure, &self.confident)] {
            for (label, score, bbox) in wanted {
                let same = |other: &(String, f32, BBox)| {
                    other.0 == *label && (other.1 - score).abs() < tolerance && other.2.iou(bbox) > 0.95
                };
                assert!(among.iter().any(same), "no {label} of {score} at {bbox:?} in {among:?}");
            }
        }
    }
}

#[test]
#[ignore = "downloads OWL-ViT"]
fn owlvit_agrees_with_transformers() {
    let reference = Reference::of("owlvit");
    reference.check_same_pixels(super::DEFAULT);
    reference.check_confident(super::DEFAULT, &Options::default(), 0.02);
    reference.check_confident(super::DEFAULT, &Options { int8: true, ..Options::default() }, 0.05);
}

#[test]
#[ignore = "downloads DETR"]
fn detr_agrees_with_transformers() {
    let (reference, name) = (Reference::of("detr"), "facebook/detr-resnet-50");
    reference.check_same_pixels(name);
    reference.check_confident(name, &Options::default(), 0.02);
}

#[test]
#[ignore = "downloads DINOv2"]
fn dinov2_agrees_with_transformers() {
    Reference::of("dinov2").check_same_pixels("facebook/dinov2-small");
}

mod interop {
    use std::process::Command;
    use std::{env, fs};

    use super::*;

    #[test]
    #[ignore = "needs Python with transformers, in RELCACHE_TEST_PYTHON"]
    fn every_layout_that_transformers_saves_agrees_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut script = Command::new(env::var_os("RELCACHE_TEST_PYTHON").expect("RELCACHE_TEST_PYTHON is set"));
        script.arg(in_project("scripts/detector_reference.py")).arg("--layouts").arg(folder.path());
        let output = script.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let layouts: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(layouts.len(), 10);
        for layout in layouts {
            read_json::<Reference>(&layout.join("reference.json")).unwrap().check_same_pixels(layout.to_str().unwrap());
        }
    }
}

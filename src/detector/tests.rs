//! Whole detectors, with tiny random weights.

#[path = "../../tests/cli/tiny_detector.rs"]
mod tiny_detector;

use std::fs;
use std::path::Path;

use image::{Rgb, RgbImage};
use serde_json::{Value, json};
use tch::{Kind, Tensor};
use tempfile::TempDir;

use self::tiny_detector::{write_detr, write_dinov2, write_owlv2, write_owlvit};
use super::linear::Target;
use super::*;
use crate::cache::{ClassLayer, ImageFeatures};
use crate::device::{Compute, Counter, Device, DeviceChoice};
use crate::scene::{BBox, Vocabulary};

type Write = fn(&Path, u64);
const DETECTORS: [Write; 3] = [write_owlvit, write_detr, write_owlv2];

pub(super) fn cpu() -> Device {
    Device::open(Compute { device: DeviceChoice::Cpu, memory: None }, &()).unwrap()
}

pub(super) fn vocabulary(classes: &[impl ToString]) -> Vocabulary {
    Vocabulary { classes: classes.iter().map(ToString::to_string).collect(), ..Vocabulary::default() }
}

pub(super) fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

fn folder(write: Write) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), 1);
    folder
}

fn find(folder: &TempDir, options: &Options) -> Result<Checkpoint> {
    Checkpoint::find(folder.path().to_str().unwrap(), None, options, &())
}

fn class_layer(checkpoint: &Checkpoint) -> Result<Option<ClassLayer>> {
    checkpoint.class_layer(&vocabulary(&["circle", "square"]), &cpu())
}

fn load(folder: &TempDir, options: &Options) -> Result<(Checkpoint, Detector)> {
    let checkpoint = find(folder, options)?;
    let detector = checkpoint.load(class_layer(&checkpoint)?.as_ref(), &cpu())?;
    Ok((checkpoint, detector))
}

/// Red on the left and blue on the right, or the other way round.
fn flag(width: u32, height: u32, red_first: bool) -> RgbImage {
    RgbImage::from_fn(width, height, |x, _| {
        Rgb(if (x < width / 2) == red_first { [220, 30, 30] } else { [30, 30, 220] })
    })
}

fn detect(folder: &TempDir, options: &Options, photo: &RgbImage, boxes: &[BBox]) -> ImageFeatures {
    let (checkpoint, detector) = load(folder, options).unwrap();
    detector.detect(&[(&checkpoint.preprocess().apply(photo).unwrap(), boxes)], 1).unwrap().remove(0)
}

fn edit_config(folder: &TempDir, pointer: &str, value: Value) {
    let path = folder.path().join("config.json");
    let mut config: Value = files::read_json(&path).unwrap();
    *config.pointer_mut(pointer).unwrap() = value;
    fs::write(path, config.to_string()).unwrap();
}

#[test]
fn outputs_have_the_declared_layout_and_lie_inside_the_photo() {
    for write in DETECTORS {
        let (folder, options) = (folder(write), Options { detections: Some(3), ..Options::default() });
        let layout = find(&folder, &options).unwrap().layout();
        let crowd: Vec<_> = (0..600).map(|i| BBox::new(i as f32 / 10.0, 5.0, 70.0, 40.0)).collect();
        for boxes in [&crowd[..], &[]] {
            let image = detect(&folder, &options, &flag(90, 50, true), boxes);
            assert_eq!(image.detections.len(), 3);
            assert!(image.detections.iter().all(|found| found.bbox == found.bbox.clipped([90, 50])));
            assert_eq!(image.detection_features.len(), 3 * layout.width);
            assert_eq!(image.annotated_features.len(), boxes.len() * layout.width);
            assert_eq!(image.grid.len(), layout.grid_side.pow(2) * layout.grid_width);
        }
    }
}

#[test]
fn an_annotated_box_is_pooled_as_the_same_detected_box_is() {
    for write in DETECTORS {
        let (folder, options, photo) = (folder(write), Options::default(), flag(90, 50, true));
        let found = detect(&folder, &options, &photo, &[]);
        let boxes: Vec<_> = found.detections.iter().map(|detection| detection.bbox).collect();
        let annotated = detect(&folder, &options, &photo, &boxes).annotated_features;
        assert!(largest_difference(&annotated, &found.detection_features) < 1e-4);
    }
}

#[test]
fn features_and_the_grid_follow_what_is_where() {
    [write_owlvit, write_owlv2, write_dinov2].map(folder).into_iter().for_each(check_what_is_where);
}

/// The photo is wide, so that a square of it is padded.
fn check_what_is_where(folder: TempDir) {
    let sides = [BBox::new(10.0, 30.0, 40.0, 60.0), BBox::new(60.0, 30.0, 90.0, 60.0)];
    let [one, other] = [true, false].map(|red| detect(&folder, &Options::default(), &flag(100, 75, red), &sides));
    let ((red, blue), red_moved) = (one.annotated_features.split_at(32), &other.annotated_features[32..]);
    assert!(largest_difference(red, red_moved) < largest_difference(red, blue) / 3.0);
    let from_top_left =
        |row: usize, column: usize| largest_difference(&one.grid[..32], &one.grid[(row * 6 + column) * 32..][..32]);
    assert!(from_top_left(5, 0) < from_top_left(0, 5) / 3.0);
}

#[test]
fn a_batch_may_mix_sizes() {
    let (checkpoint, detector) = load(&folder(write_detr), &Options::default()).unwrap();
    let photos = [flag(90, 50, true), flag(40, 60, true), flag(1, 1, true), flag(90, 50, false)];
    let inputs = photos.map(|photo| checkpoint.preprocess().apply(&photo).unwrap());
    let batch: Vec<_> = inputs.iter().map(|input| (input, &[] as &[BBox])).collect();
    let alone: Vec<_> = batch.iter().flat_map(|&photo| detector.detect(&[photo], 1).unwrap()).collect();
    assert_eq!(detector.detect(&batch, 1).unwrap(), alone);
}

#[test]
fn given_boxes_get_the_same_features_whether_or_not_any_are_proposed() {
    for write in DETECTORS {
        let (folder, photo, boxes) = (folder(write), flag(90, 50, true), [BBox::new(10.0, 10.0, 40.0, 40.0)]);
        let checkpoint = find(&folder, &Options::default()).unwrap();
        let input = checkpoint.preprocess().apply(&photo).unwrap();
        let alone = checkpoint.load(None, &cpu()).unwrap().detect(&[(&input, &boxes), (&input, &[])], 1).unwrap();
        let both = detect(&folder, &Options::default(), &photo, &boxes);
        assert!(alone[0].detections.is_empty() && alone[1].annotated_features.is_empty());
        assert!(largest_difference(&alone[0].annotated_features, &both.annotated_features) < 1e-5);
        assert_eq!(alone[1].grid, both.grid);
    }
}

#[test]
fn the_host_waits_once_a_batch_and_a_larger_batch_takes_no_more_operations_to_pool() {
    let (checkpoint, detector) = load(&folder(write_owlvit), &Options::default()).unwrap();
    let input = checkpoint.preprocess().apply(&flag(90, 50, true)).unwrap();
    let counts = |photos: usize, batch| {
        let (_counter, before) = (Counter::start(), Counter::totals());
        detector.detect(&vec![(&input, &[][..]); photos], batch).unwrap();
        Counter::totals().since(before)
    };
    // The last batch's features take one wait more.
    assert_eq!([counts(2, 2).read_backs, counts(8, 2).read_backs], [2, 5]);
    // Each photo's pixels are copied and shaped.
    assert_eq!(counts(8, 8).operations - counts(2, 2).operations, 2 * 6);
}

/// What a GPU runs, on the CPU.
#[test]
fn whole_batches_of_plain_operators_agree_in_single_and_half_precision() {
    let boxes = [BBox::new(10.0, 10.0, 40.0, 40.0), BBox::new(30.0, 5.0, 80.0, 45.0)];
    for write in DETECTORS.into_iter().chain([write_dinov2 as Write]) {
        let folder = folder(write);
        let (checkpoint, detector) = load(&folder, &Options::default()).unwrap();
        let inputs = [true, false].map(|red| checkpoint.preprocess().apply(&flag(90, 50, red)).unwrap());
        let batch = [(&inputs[0], &boxes[..1]), (&inputs[1], &boxes[..])];
        for (kind, tolerance) in [(Kind::Float, 1e-3), (Kind::Half, 0.05)] {
            let target = Target { kind, ..Target::plain(tch::Device::Cpu) };
            let together =
                checkpoint.load_for(class_layer(&checkpoint).unwrap().as_ref(), target).unwrap().detect(&batch, 2);
            for (a, b) in together.unwrap().iter().zip(detector.detect(&batch, 1).unwrap()) {
                assert!(largest_difference(&a.annotated_features, &b.annotated_features) < tolerance);
                assert!(largest_difference(&a.grid, &b.grid) < tolerance);
            }
        }
    }
}

#[test]
fn checkpoints_in_half_precision_load() {
    let (folder, photo) = (folder(write_owlvit), flag(90, 50, true));
    let path = folder.path().join("model.safetensors");
    let (tensors, expected) =
        (Tensor::read_safetensors(&path).unwrap(), detect(&folder, &Options::default(), &photo, &[]));
    for kind in [Kind::Half, Kind::BFloat16] {
        let rounded: Vec<_> = tensors.iter().map(|(name, tensor)| (name, tensor.to_kind(kind))).collect();
        Tensor::write_safetensors(&rounded, &path).unwrap();
        assert!(largest_difference(&detect(&folder, &Options::default(), &photo, &[]).grid, &expected.grid) < 0.1);
    }
}

#[test]
fn a_prompt_is_embedded_alike_in_any_vocabulary() {
    let folder = folder(write_owlvit);
    let checkpoint = find(&folder, &Options::default()).unwrap();
    let embed =
        |classes: &[String]| checkpoint.class_layer(&vocabulary(classes), &cpu()).unwrap().unwrap().embeddings.values;
    let mut classes: Vec<_> = (0..1700).rev().map(|i| format!("thing {i}")).collect();
    classes.extend(["<|endoftext|> 猫".into(), String::new(), "long ".repeat(100)]);
    let all = embed(&classes);
    for i in [0, 900, 1699, 1700, 1701, 1702] {
        assert!(largest_difference(&all[i * 32..][..32], &embed(&classes[i..=i])) < 1e-5);
    }
    assert!(largest_difference(&all[..32], &all[1699 * 32..][..32]) > 0.01);
}

#[test]
fn an_origin_gives_its_options_back_and_follows_the_weights_but_not_the_folder() {
    let options = Options { size: Some(96), detections: Some(7), int8: true, ..Options::default() };
    let here = folder(write_owlvit);
    let origin = find(&here, &options).unwrap().origin();
    assert_eq!(Options { made_with: None, ..Options::from_origin(&origin) }, options);
    assert_eq!(find(&folder(write_owlvit), &options).unwrap().origin().settings, origin.settings);
    write_owlvit(here.path(), 2);
    assert_ne!(find(&here, &options).unwrap().origin().settings["weights"], origin.settings["weights"]);
}

#[test]
fn the_processor_is_read_as_transformers_reads_it_and_an_older_cache_keeps_its_own() {
    let folder = folder(write_detr);
    let write = |name: &str, value: Value| fs::write(folder.path().join(name), value.to_string()).unwrap();
    let read = |made_with: Option<&str>| {
        let options = Options { made_with: made_with.map(str::to_owned), ..Options::default() };
        find(&folder, &options).unwrap().preprocess().to_string()
    };
    write("preprocessor_config.json", json!({"size": {"height": 64, "width": 96}}));
    write("processor_config.json", json!({"processor_class": "DetrProcessor"}));
    let alone = read(None);
    assert!(alone.starts_with("stretched to 96x64, bilinear"), "{alone}");
    let nested = json!({"size": {"max_height": 80, "max_width": 80}, "pad_size": {"height": 80, "width": 96}});
    write("processor_config.json", json!({"image_processor": nested}));
    assert!(read(None).starts_with("within 80x80, padded to 96x80, bilinear"), "{}", read(None));
    assert_eq!([read(Some(&alone)), read(Some("something else"))], [alone, read(None)]);
    let halved = find(&folder, &Options { size: Some(40), ..Options::default() }).unwrap().preprocess();
    assert_eq!(halved.canvas, Some([48, 40]));
}

/// Caches and runs hold these, so a change here makes them unusable.
#[test]
fn the_fingerprint_is_worded_as_it_was_released() {
    let mut settings = find(&folder(write_owlvit), &Options::default()).unwrap().origin().settings;
    settings.remove("weights");
    let expected = json!({
        "size": 64,
        "preprocessing": "stretched to 64x64, bicubic, mean 0.4815 0.4578 0.4082, std 0.2686 0.2613 0.2758",
        "detections": 48,
        "nms": 0.5,
        "ranking": "logit + 0.15 ln area - 0.3 ln rank",
        "pooling": "tokens by softmax(20 IoU)",
        "grid": 6,
        "prompt template": "{}",
        "int8": false,
    });
    assert_eq!(json!(settings), expected);
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("an error").to_string();
    assert!(error.contains(words), "no {words:?} in: {error}");
}

#[test]
fn a_config_that_does_not_fit_the_weights_names_the_tensor_or_the_key() {
    for (write, pointer, value, words) in [
        (DETECTORS[0], "/vision_config/num_hidden_layers", json!(2), "no tensor owlvit.vision_model.encoder.layers.1."),
        (
            DETECTORS[0],
            "/text_config/intermediate_size",
            json!(8),
            "fc1.weight has shape [32, 32], where config.json implies [8, 32]",
        ),
        (DETECTORS[0], "/vision_config/num_attention_heads", json!(0), "num_attention_heads is 0"),
        (DETECTORS[0], "/vision_config/patch_size", json!(0), "patch_size is 0"),
        (DETECTORS[0], "/text_config/hidden_size", json!("wide"), "text_config.hidden_size"),
        (DETECTORS[0], "/model_type", json!("yolos"), "model_type \"yolos\""),
        (DETECTORS[1], "/id2label", json!({"0": "cat"}), "class_labels_classifier.weight has shape [4, 32]"),
        (DETECTORS[1], "/id2label", json!({"0": "cat", "1": "dog", "5": "eel"}), "id2label has no label 2"),
        (DETECTORS[1], "/backbone_config/model_type", json!("swin"), "the backbone is \"swin\""),
    ] {
        let folder = folder(write);
        edit_config(&folder, pointer, value);
        assert_refused(load(&folder, &Options::default()), words);
    }
}

#[test]
fn missing_and_cut_files_are_named() {
    for file in ["config.json", "model.safetensors", "vocab.json", "merges.txt"] {
        let folder = folder(write_owlvit);
        fs::remove_file(folder.path().join(file)).unwrap();
        assert_refused(load(&folder, &Options::default()), &format!("has no {file}"));
    }
    for file in ["config.json", "model.safetensors", "vocab.json", "preprocessor_config.json"] {
        let folder = folder(write_owlvit);
        let bytes = fs::read(folder.path().join(file)).unwrap();
        fs::write(folder.path().join(file), &bytes[..bytes.len() / 2]).unwrap();
        assert_refused(load(&folder, &Options::default()), file);
    }
}

#[test]
fn impossible_options_are_refused() {
    let (owlvit, detr) = (folder(write_owlvit), folder(write_detr));
    let size = |size| Options { size: Some(size), ..Options::default() };
    assert_refused(find(&owlvit, &size(100)), "a multiple of this detector's patch size, 8");
    assert_refused(find(&owlvit, &size(1 << 20)), "outside the limits");
    assert_refused(find(&detr, &size(0)), "outside the limits");
    assert_refused(find(&detr, &Options { detections: Some(0), ..Options::default() }), "--detections is 0");
    assert_refused(find(&detr, &Options { int8: true, ..Options::default() }), "--quantize is for OWL-ViT");
    assert_refused(find(&owlvit, &size(64)).unwrap().class_layer(&Vocabulary::default(), &cpu()), "no object classes");
    assert_refused(Checkpoint::find("./no/such/folder", None, &size(64), &()), "neither a folder nor a hub id");
}

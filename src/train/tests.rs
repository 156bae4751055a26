//! The gradient of a step, however it is cut.

use tch::Device as Torch;

use super::step::accumulate;
use super::*;
use crate::cache::{Detection, Entry, Header, ImageFeatures, Layout, Origin, Outcome, Part, Storage, Writer};
use crate::device::{download, fill};
use crate::head::{LOSS_PARTS, Model};
use crate::infer::Cut;
use crate::random::Random;
use crate::scene::{BBox, Exif, Object, Relation, Scene, TRAIN};

const WIDTH: usize = 12;

/// Four images of seven objects, each object detected twice.
fn random_corpus(dir: &Path) -> Corpus {
    let names = |prefix: &str, count| (0..count).map(|i| format!("{prefix}{i}")).collect();
    let vocabulary = Vocabulary { classes: names("class", 3), predicates: names("predicate", 4), ..Default::default() };
    let layout = Layout { width: WIDTH, annotated: true, grid_side: 2, grid_width: WIDTH };
    let header = Header::new(Origin::none(), layout, Storage::F16, Exif::Apply);
    let writer = Writer::open(dir, &header, Part::WHOLE, String::new(), &()).unwrap();
    let mut shards = writer.shards(&vocabulary.classes, 8).unwrap();
    let mut scenes = Vec::new();
    for image in 0..4 {
        let random = &mut Random::keyed("corpus", &[image]);
        let mut object = |_| {
            let [x, y, w, h] = [0; 4].map(|_| 5.0 + 45.0 * random.unit());
            Object { label: random.below(3) as u32, bbox: BBox::new(x, y, x + w, y + h), score: None }
        };
        let objects: Vec<Object> = (0..7).map(&mut object).collect();
        let mut relation = |_| {
            let [subject, predicate, object] = [7, 4, 7].map(|end| random.below(end) as u32);
            Relation { subject, predicate, object, score: None }
        };
        let relations = (0..10).map(&mut relation).collect();
        let found = objects.iter().flat_map(|object| [(object, 1.0), (object, 0.97)]);
        let detections = found
            .map(|(object, by)| Detection {
                bbox: object.bbox.scaled(by, by),
                label: object.label,
                score: random.unit(),
            })
            .collect();
        let [detection_features, annotated_features, grid] =
            [14, 7, 4].map(|rows| (0..rows * WIDTH).map(|_| random.unit()).collect());
        let features = ImageFeatures { detections, detection_features, annotated_features, grid };
        let scene =
            Scene { image: format!("{image}.jpg"), split: TRAIN.into(), size: Some([100, 100]), objects, relations };
        shards
            .push(Entry {
                name: scene.image.clone(),
                photo: String::new(),
                size: [100, 100],
                annotated: scene.boxes(),
                features,
            })
            .unwrap();
        scenes.push(scene);
    }
    shards.flush().unwrap();
    let outcome = Outcome {
        vocabulary: &vocabulary,
        scenes: &scenes,
        class_layer: None,
        skipped: Vec::new(),
        source: Default::default(),
    };
    Corpus::new(writer.finish(outcome).unwrap()).unwrap()
}

/// The first step's loss and gradient, and each piece's number of batches of pairs.
fn step(loader: Loader, piece_pairs: usize) -> (Vec<f32>, Vec<f32>, Vec<usize>) {
    let model = Model::new(loader.blueprint, Torch::Cpu, true).unwrap();
    // Layers that start at zero would hide the gradient of those before them.
    let mut random = Random::keyed("weights", &[]);
    fill(
        &model.parameters.weights,
        &Vec::from_iter((0..model.parameters.weights.numel()).map(|_| 0.3 * (random.unit() - 0.5))),
    );
    let (mut loss, mut batches) = (vec![0.0; LOSS_PARTS.len()], Vec::new());
    loader.pieces(0, Cut::of(piece_pairs), |pieces| {
        while let Some(piece) = pieces.next().unwrap() {
            let parts = download::<f32>(&accumulate(loader.blueprint, &model, &piece, Torch::Cpu).unwrap());
            loss.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
            batches.push(piece.pairs.len());
        }
    });
    (loss, download(&model.parameters.gradient), batches)
}

fn largest_gap(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn the_smallest_cut_gives_the_loss_and_gradient_of_the_whole_step() {
    let dir = tempfile::tempdir().unwrap();
    let (corpus, images) = (random_corpus(dir.path()), [0, 1, 2, 3]);
    for (recipe, set) in [
        ("default", "head.dropout=0"),
        ("default", "head.dropout=0.5"),
        ("default", "sampling.positives=8"),
        ("reldn", "sampling.negatives=40"),
    ] {
        let options = TrainOptions {
            config: Some(recipe.into()),
            set: vec![set.into(), "head.width=16".into()],
            ..Default::default()
        };
        let blueprint =
            Blueprint::for_training(layers(&options, None).unwrap().resolve().unwrap(), &corpus, &images).unwrap();
        let loader = Loader { blueprint: &blueprint, corpus: &corpus, images: &images };
        let (loss, gradient, batches) = step(loader, 1_000_000);
        assert_eq!(batches, [1]);
        assert!(loss[..4].iter().all(|&part| part > 0.0) && (loss[4] > 0.0) == (recipe == "reldn"), "{loss:?}");
        assert!(gradient.iter().filter(|slope| slope.abs() > 1e-4).count() > gradient.len() / 3);

        // One pair at a time cuts through every image, and through every anchor's pairs.
        let (cut_loss, cut_gradient, batches) = step(loader, 1);
        assert!(batches.len() == 4 && batches.iter().all(|&batches| batches > 30), "{batches:?}");
        let gaps = (largest_gap(&loss, &cut_loss), largest_gap(&gradient, &cut_gradient));
        println!("{recipe} with {set}: the loss differs by {:e} and the gradient by {:e}", gaps.0, gaps.1);
        assert!(gaps.0 < 1e-5 && gaps.1 < 1e-5, "{recipe} with {set}: {gaps:?}");
    }
}

#[test]
fn mixed_precision_stays_near_the_gradient_in_f32() {
    let dir = tempfile::tempdir().unwrap();
    let (corpus, images) = (random_corpus(dir.path()), [0, 1, 2, 3]);
    for (recipe, piece_pairs) in [("default", 1_000_000), ("reldn", 50)] {
        let [exact, mixed] = [false, true].map(|mixed| {
            let set = vec![format!("run.mixed_precision={mixed}"), "head.width=16".into()];
            let options = TrainOptions { config: Some(recipe.into()), set, ..Default::default() };
            let blueprint =
                Blueprint::for_training(layers(&options, None).unwrap().resolve().unwrap(), &corpus, &images).unwrap();
            step(Loader { blueprint: &blueprint, corpus: &corpus, images: &images }, piece_pairs).1
        });
        let gap = largest_gap(&exact, &mixed);
        assert!(gap > 1e-6 && gap < 0.1, "{recipe}: {gap}");
    }
}

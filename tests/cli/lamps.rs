//! A toy dataset for training. A lamp "warms" a crate if it is red and "cools" it if it is blue, which its box does
//! not tell. The crate is "above" or "below" the lamp, which the boxes do.

use image::{Rgb, RgbImage};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::tiny_detector::write_owlvit;

pub const EXTRACT: &str = "extract data/scenes.jsonl --cache cache --detector detector";

/// The tiny detector's class logits are noise, which the object classifier must be quick to overrule.
pub const QUICK: &str = "--set optimizer.classifier_rate=0.05";

pub fn lines(scenes: &[Value]) -> String {
    scenes.iter().map(|scene| format!("{scene}\n")).collect()
}

pub fn graphs(printed: &str) -> Vec<Value> {
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Paints `count` photos into `data`, a quarter of them for testing, and returns their annotations.
pub fn paint(sandbox: &Sandbox, count: usize) -> Vec<Value> {
    std::fs::create_dir_all(sandbox.path("data")).unwrap();
    let mut rng = Pcg64::seed_from_u64(1);
    let scene = |i: usize| {
        let (red, lamp_on_top) = (i.is_multiple_of(2), rng.random_bool(0.5));
        let mut photo = RgbImage::from_pixel(96, 64, Rgb([120; 3]));
        let [lamp, crate_] =
            [(lamp_on_top, if red { [240, 20, 20] } else { [20, 20, 240] }), (!lamp_on_top, [20, 200, 20])].map(
                |(on_top, colour)| {
                    let (x, y) = (rng.random_range(0..66), rng.random_range(0..10) + if on_top { 0 } else { 32 });
                    (x..x + 26).for_each(|x| (y..y + 18).for_each(|y| photo.put_pixel(x, y, Rgb(colour))));
                    [x, y, x + 26, y + 18]
                },
            );
        photo.save(sandbox.path(format!("data/{i}.png"))).unwrap();
        json!({
            "image": format!("{i}.png"), "split": if i % 8 < 6 { "train" } else { "test" }, "width": 96, "height": 64,
            "objects": [{"label": "lamp", "box": lamp}, {"label": "crate", "box": crate_}],
            "relations": [
                {"subject": 0, "predicate": if red { "warms" } else { "cools" }, "object": 1},
                {"subject": 1, "predicate": if lamp_on_top { "below" } else { "above" }, "object": 0},
            ],
        })
    };
    (0..count).map(scene).collect()
}

/// Gives a scene 500 objects, a fifth of them related.
pub fn crowd(scene: &mut Value) {
    let object = |i: u32| json!({"label": "lamp", "box": [i % 25 * 3, i / 25 * 2, i % 25 * 3 + 20, i / 25 * 2 + 20]});
    scene["objects"] = (0..500).map(object).collect();
    scene["relations"] = (0..100).map(|i| json!({"subject": i, "predicate": "above", "object": 499 - i})).collect();
}

/// Extracts `scenes`, whose photos are painted already, into `cache` with a tiny detector.
pub fn extract(sandbox: &Sandbox, scenes: &[Value]) {
    sandbox.write("data/scenes.jsonl", lines(scenes));
    write_owlvit(&sandbox.path("detector"), 0);
    sandbox.ok(EXTRACT);
}

pub fn cached(count: usize) -> (Sandbox, Vec<Value>) {
    let sandbox = Sandbox::new();
    let scenes = paint(&sandbox, count);
    extract(&sandbox, &scenes);
    (sandbox, scenes)
}

pub fn log(sandbox: &Sandbox, run: &str) -> Vec<Value> {
    let bytes = sandbox.read(&format!("{run}/metrics.jsonl"));
    serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap).collect()
}

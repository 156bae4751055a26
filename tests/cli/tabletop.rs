//! A toy dataset of boxes alone, whose predicates follow from where two things lie.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::lamps::lines;
use crate::support::Sandbox;

pub const PREDICATES: [&str; 4] = ["left of", "right of", "above", "below"];
const CLASSES: [&str; 6] = ["cup", "book", "pen", "box", "key", "phone"];

/// Scene `i` has five things in a chain of four relations. Every fifth is in the test split.
pub fn scene(i: usize) -> Value {
    let mut random = Pcg64::seed_from_u64(i as u64);
    let corners = [0; 5].map(|_| [0; 2].map(|_| random.random_range(0..360i32)));
    let objects =
        corners.map(|[x, y]| json!({"label": CLASSES[random.random_range(0..6)], "box": [x, y, x + 30, y + 30]}));
    let relations = [0, 1, 2, 3].map(|subject| {
        let [across, down] = [0, 1].map(|axis| corners[subject + 1][axis] - corners[subject][axis]);
        let predicate = if across.abs() > down.abs() { usize::from(across < 0) } else { 2 + usize::from(down < 0) };
        json!({"subject": subject, "predicate": PREDICATES[predicate], "object": subject + 1})
    });
    let split = if i % 5 == 4 { "test" } else { "train" };
    json!({"image": format!("{i}.png"), "split": split, "width": 400, "height": 400, "objects": objects, "relations": relations})
}

pub fn relations(scene: &mut Value) -> &mut Vec<Value> {
    scene["relations"].as_array_mut().unwrap()
}

/// `options` are those of `extract`.
pub fn cached(scenes: &[Value], options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("scenes.jsonl", lines(scenes));
    sandbox.ok(&format!("extract scenes.jsonl --detector none --cache cache {options}"));
    sandbox
}

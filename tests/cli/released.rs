//! Runs as released versions stored them, and the values that those versions computed. Neither the fixtures nor the
//! recorded values are ever made again: they are what users have on disk.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::lab::Lab;
use crate::lamps::log;
use crate::stored::{contents, files, restore};
use crate::support::{Sandbox, assert_says};
use crate::tiny_detector::write_detr;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn stored() -> Sandbox {
    let sandbox = Sandbox::new();
    restore(&sandbox.path("stored"), &files(&fixtures()));
    sandbox
}

/// The same but for rounding, which differs from one processor to the next. `found` may have keys besides.
#[track_caller]
fn assert_close(found: &Value, expected: &Value, floor: f64, place: &str) {
    match (found, expected) {
        (Value::Number(_), Value::Number(_)) => {
            let [found, expected] = [found, expected].map(|number| number.as_f64().unwrap());
            assert!((found - expected).abs() <= 1e-4 * expected.abs() + floor, "{place} is {found}, not {expected}");
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            for (i, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert_close(found, expected, floor, &format!("{place}/{i}"));
            }
        }
        (Value::Object(_), Value::Object(expected)) => {
            for (key, expected) in expected {
                assert_close(&found[key], expected, floor, &format!("{place}/{key}"));
            }
        }
        _ => assert_eq!(found, expected, "{place}"),
    }
}

/// `name` is a file of what the first release gave for the same commands.
#[track_caller]
fn assert_recorded(name: &str, found: Value, floor: f64) {
    let path = fixtures().join(format!("values-v1/{name}.json"));
    assert_close(&found, &serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(), floor, name);
}

/// In each task, every object and every triplet of every image. Triplets that tie may come in either order.
fn predictions(sandbox: &Sandbox, run: &str) -> Value {
    let graph = |line: &str| {
        let graph: Value = serde_json::from_str(line).unwrap();
        let name = |r: &Value| format!("{} {} {}", r["subject"], r["predicate"].as_str().unwrap(), r["object"]);
        let scores: Map<_, _> =
            graph["relations"].as_array().unwrap().iter().map(|r| (name(r), r["score"].clone())).collect();
        json!({"objects": graph["objects"], "count": scores.len(), "scores": scores})
    };
    let tasks = ["predcls", "sgcls", "sgdet", "predicate"].map(|task| {
        let printed =
            sandbox.ok(&format!("predict --run {run} --cache stored/cache-v1 --task {task} --per-pair 2")).stdout;
        (task.to_owned(), printed.lines().map(graph).collect())
    });
    Value::Object(tasks.into_iter().collect())
}

fn losses(sandbox: &Sandbox, run: &str) -> Value {
    log(sandbox, run).iter().map(|epoch| json!([epoch["step"], epoch["loss"], epoch["loss_parts"]])).collect()
}

#[test]
fn a_run_of_version_1_verifies_resumes_and_predicts_what_it_did() {
    let sandbox = stored();
    for (head, subject, score) in [("default", 1, 7.865_742e-4), ("reldn", 2, 1.716_459e-3)] {
        let run = format!("stored/run-v1-{head}");
        assert_eq!(sandbox.json(&format!("inspect {run} --verify"))["finished"], true);
        assert_eq!(sandbox.json(&format!("train --cache stored/cache-v1 --run {run} --resume"))["epochs"], 3);
        let about = |split| sandbox.json(&format!("eval --run {run} --split {split}"))["sgdet"]["about"].take();
        assert_eq!([&about("test")["images"], &about("test")["images_trained_on"]], [1, 0]);
        assert_eq!(about("train")["images_trained_on"], 3);

        let printed = sandbox.ok(&format!("predict --run {run} --cache stored/cache-v1 --split test --top 2")).stdout;
        let best = serde_json::from_str::<Value>(&printed).unwrap()["relations"][0].take();
        assert_eq!(json!([best["subject"], best["predicate"], best["object"]]), json!([subject, "left of", 0]));
        assert!((best["score"].as_f64().unwrap() / score - 1.0).abs() < 1e-4, "{best}");
        assert_recorded(head, predictions(&sandbox, &run), 1e-9);
    }
}

#[test]
fn the_settings_of_a_run_of_version_1_train_it_again_with_the_same_losses() {
    let sandbox = stored();
    for head in ["default", "reldn"] {
        let run = format!("stored/run-v1-{head}");
        sandbox.ok(&format!("train --cache stored/cache-v1 --run {head} --config {run}/settings.toml"));
        assert_close(&losses(&sandbox, head), &losses(&sandbox, &run), 1e-6, head);
    }
}

#[test]
fn a_run_of_version_1_that_was_killed_mid_epoch_finishes_as_it_would_have() {
    let (sandbox, run) = (stored(), "stored/run-v1-killed");
    assert_eq!(sandbox.json(&format!("inspect {run} --verify"))["finished"], false);
    // Its settings name none of the keys that have been added since.
    let said =
        sandbox.ok(&format!("train --cache stored/cache-v1 --run {run} --resume --config {run}/settings.toml")).stderr;
    assert_says(&said, &["resuming after step 20 of 36", "epoch 12/12"]);
    assert_recorded(
        "killed",
        json!({"losses": losses(&sandbox, run), "predictions": predictions(&sandbox, run)}),
        1e-9,
    );
}

#[test]
fn both_detectors_give_the_features_that_they_did() {
    let lab = Lab::new(2);
    write_detr(&lab.path("detr"), 1);
    for detector in ["owl", "detr"] {
        lab.ok(&format!(
            "extract scenes.jsonl --detector {detector} --detections 3 --storage f32 --cache {detector}-cache"
        ));
        let mut images = contents(&lab.path(format!("{detector}-cache")));
        for (name, values) in images.values_mut().flatten() {
            let every = if name == "grid" {
                37
            } else if name.ends_with("features") {
                3
            } else {
                1
            };
            *values = values.iter().copied().step_by(every).collect();
        }
        assert_recorded(&format!("{detector}-features"), json!(images), 1e-3);
    }
}

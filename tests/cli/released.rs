//! Runs as released versions stored them. The fixtures are never made again: they are what users have on disk.

use std::path::Path;

use serde_json::{Value, json};

use crate::stored::{files, restore};
use crate::support::Sandbox;

#[test]
fn a_run_of_version_1_verifies_resumes_and_predicts_what_it_did() {
    let sandbox = Sandbox::new();
    restore(&sandbox.path("stored"), &files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")));
    for (head, subject, score) in [("default", 1, 7.865_742e-4), ("reldn", 2, 1.716_459e-3)] {
        let run = format!("stored/run-v1-{head}");
        assert_eq!(sandbox.json(&format!("inspect {run} --verify"))["finished"], true);
        assert_eq!(sandbox.json(&format!("train --cache stored/cache-v1 --run {run} --resume"))["epochs"], 3);
        assert_eq!(sandbox.json(&format!("eval --run {run}"))["sgdet"]["about"]["images"], 1);

        let printed = sandbox.ok(&format!("predict --run {run} --cache stored/cache-v1 --split test --top 2")).stdout;
        let best = serde_json::from_str::<Value>(&printed).unwrap()["relations"][0].take();
        assert_eq!(json!([best["subject"], best["predicate"], best["object"]]), json!([subject, "left of", 0]));
        assert!((best["score"].as_f64().unwrap() / score - 1.0).abs() < 1e-4, "{best}");
    }
}

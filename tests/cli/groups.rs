//! Groups and near-duplicates, which a held-out split keeps whole, and labels that look wrong.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::lamps::graphs;
use crate::support::{Sandbox, assert_says};
use crate::tabletop::{PREDICATES, cached, relations, scene};

/// Ten frames of each of 30 videos, in which each box has moved by a few pixels.
fn frames(split: impl Fn(usize, usize) -> &'static str) -> Vec<Value> {
    let mut random = Pcg64::seed_from_u64(0);
    let frame = |i: usize| {
        let mut frame = scene(i / 10);
        for edge in
            frame["objects"].as_array_mut().unwrap().iter_mut().flat_map(|own| own["box"].as_array_mut().unwrap())
        {
            *edge = json!(edge.as_i64().unwrap() + random.random_range(0..6));
        }
        (frame["image"], frame["split"]) = (json!(format!("v{}/{i}.png", i / 10)), json!(split(i / 10, i % 10)));
        frame["video"] = json!(i / 10);
        frame
    };
    (0..300).map(frame).collect()
}

/// How many frames of each video a new run validates on.
fn validated(sandbox: &Sandbox, run: &str, options: &str) -> Vec<usize> {
    sandbox.ok(&format!("train --cache cache --epochs 1 --run {run} {options}"));
    let mut videos = BTreeMap::<_, usize>::new();
    for graph in graphs(&sandbox.ok(&format!("predict --run {run} --cache cache --split val --top 1")).stdout) {
        *videos.entry(graph["image"].as_str().unwrap().split('/').next().unwrap().to_owned()).or_default() += 1;
    }
    videos.into_values().collect()
}

#[test]
fn near_duplicates_are_held_out_together_and_counted_across_splits() {
    let sandbox = cached(&frames(|_, _| "train"), "");
    assert_eq!(validated(&sandbox, "together", ""), [10; 3]);
    assert!(validated(&sandbox, "apart", "--set validation.keep_together=false").len() > 10);

    let sandbox =
        cached(&frames(|video, frame| if video < 2 || video < 9 && frame == 0 { "test" } else { "train" }), "");
    assert_eq!(sandbox.json("inspect cache")["near_duplicates"], json!({"test": 7}));
    let ran = sandbox.ok("train --cache cache --epochs 1 --run run --set validation.share=0");
    assert_says(&ran.stderr, &["7 of the 27 images of test are near-duplicates"]);
}

#[test]
fn a_group_comes_from_a_key_a_folder_or_a_pattern_and_is_never_divided() {
    let unlike = |i: usize| {
        let mut scene = scene(i);
        (scene["image"], scene["video"]) = (json!(format!("v{}/{i}.png", i / 5)), json!(i / 5));
        scene.as_object_mut().unwrap().remove("split");
        scene
    };
    let scenes = Vec::from_iter((0..150).map(unlike));
    for options in ["--group-by video", "--group-by folder", r"--group-pattern ^v(\d+)"] {
        let sandbox = cached(&scenes, options);
        let held_out = validated(&sandbox, "run", "");
        assert!(!held_out.is_empty() && held_out.iter().all(|&frames| frames == 5), "{options}: {held_out:?}");
        let breakdown = sandbox.json("eval --run run")["predcls"]["about"]["breakdown"].take();
        let groups = breakdown["group"].as_array().unwrap();
        assert!(!groups.is_empty() && groups.iter().all(|group| group["support"] == 20), "{options}: {breakdown}");
        sandbox.fails("inspect scenes.jsonl --group-by clip", &["no groups", "`clip`"]);
    }
}

/// What `report` finds in the labels of eight annotators, once `spoil` has had each relation and its annotator.
fn check(mut spoil: impl FnMut(usize, &mut Value)) -> (Value, String) {
    let mut scenes = Vec::from_iter((0..320).map(scene));
    for (i, scene) in scenes.iter_mut().enumerate() {
        scene["group"] = json!(format!("<annotator {}>", i % 8));
        relations(scene).iter_mut().for_each(|relation| spoil(i, relation));
    }
    let sandbox = cached(&scenes, "");
    sandbox.ok("train --cache cache --epochs 1 --run run");
    (sandbox.json("report run"), String::from_utf8(sandbox.read("run/report.html")).unwrap())
}

#[test]
fn a_group_that_swaps_two_predicates_is_named() {
    let (found, page) = check(|i, relation| {
        let place = PREDICATES.iter().position(|&name| relation["predicate"] == name).unwrap();
        relation["predicate"] = json!(PREDICATES[if i % 8 == 3 && place >= 2 { place ^ 1 } else { place }]);
    });
    let groups =
        Vec::from_iter(found["groups"].as_array().unwrap().iter().map(|own| json!([own["group"], own["predicates"]])));
    assert_eq!(groups, [json!(["<annotator 3>", ["above", "below"]])]);
    assert_says(&page, &["&lt;annotator 3&gt;", "look swapped"]);
}

#[test]
fn labels_that_were_replaced_at_random_are_listed_first_and_blame_no_group() {
    let (mut random, mut replaced) = (Pcg64::seed_from_u64(0), Vec::new());
    let (found, _) = check(|i, relation| {
        if random.random_bool(0.05) {
            let place = PREDICATES.iter().position(|&name| relation["predicate"] == name).unwrap();
            relation["predicate"] = json!(PREDICATES[(place + random.random_range(1..4)) % 4]);
            replaced.push(json!([format!("{i}.png"), relation["subject"]]));
        }
    });
    let listed = found["suspects"].as_array().unwrap();
    let right = listed.iter().filter(|own| replaced.contains(&json!([own["image"], own["subject"]["index"]]))).count();
    assert!(listed.len() == 50 && right >= 35, "{right}");
    assert_eq!(found["groups"], json!([]));
}

//! `relcache inspect` of datasets.

use image::RgbImage;
use serde_json::{Value, json};

use crate::support::{Sandbox, assert_says};

const IMAGES: [&str; 5] = ["good.png", "empty.png", "cut.png", "turned.png", "gone.png"];

/// VRD's layout, in which a person rides a horse in every image, and every photo but the first has a fault.
fn riders() -> Sandbox {
    let sandbox = Sandbox::new();
    let each = |value: Value| Value::from_iter(IMAGES.map(|image| (image, value.clone()))).to_string();
    let (person, horse) =
        (json!({"category": 0, "bbox": [2, 19, 10, 29]}), json!({"category": 1, "bbox": [10, 39, 0, 49]}));
    sandbox.write("vrd/annotations_test.json", each(json!([{"subject": person, "predicate": 1, "object": horse}])));
    sandbox.write("vrd/test_image_metadata.json", each(json!({"width": 60, "height": 40})));
    sandbox.write("vrd/objects.json", r#"["person", "horse"]"#);
    sandbox.write("vrd/predicates.json", r#"["on", "ride"]"#);
    sandbox.write("vrd/sg_test_images/empty.png", "");
    RgbImage::new(60, 40).save(sandbox.path("vrd/sg_test_images/good.png")).unwrap();
    RgbImage::new(40, 60).save(sandbox.path("vrd/sg_test_images/turned.png")).unwrap();
    sandbox.write("vrd/sg_test_images/cut.png", &sandbox.read("vrd/sg_test_images/good.png")[..60]);
    sandbox
}

#[test]
fn inspect_counts_and_names_every_problem() {
    let sandbox = riders();
    let found = sandbox.json("inspect vrd");
    assert_eq!([&found["images"], &found["objects"], &found["relations"], &found["photos"]], [5, 10, 5, 4]);
    assert_eq!((&found["splits"]["test"]["images"], &found["predicates"]), (&json!(5), &json!({"ride": 5, "on": 0})));
    let problems =
        found["problems"].as_array().unwrap().iter().map(|problem| json!([problem["image"], problem["kind"]]));
    assert_eq!(
        problems.collect::<Value>(),
        json!([
            ["turned.png", "wrong_size"],
            ["gone.png", "missing_photo"],
            ["empty.png", "unreadable_photo"],
            ["cut.png", "unreadable_photo"]
        ])
    );

    let ran = sandbox.ok("inspect vrd --draw drawn");
    assert_says(
        &ran.stdout,
        &["annotations_test.json, image empty.png", "is empty", "60×40", "40×60", "EXIF", "on (0)"],
    );
    assert_says(&ran.stderr, &["1 of 5 photos missing: gone.png", "vrd/sg_test_images", "drew 2 photos"]);
    for drawing in sandbox.path("drawn").read_dir().unwrap() {
        assert!(image::open(drawing.unwrap().path()).unwrap().into_rgb8().iter().any(|&value| value > 0));
    }
}

#[test]
fn all_is_never_well_without_photos() {
    let sandbox = riders();
    std::fs::remove_dir_all(sandbox.path("vrd/sg_test_images")).unwrap();
    let ran = sandbox.ok("inspect vrd");
    assert!(ran.stdout.contains("photos not found: 5") && !ran.stdout.contains("no problems"), "{}", ran.stdout);
    assert_says(&ran.stderr, &["5 of 5 photos missing", "--images"]);
}

#[test]
fn an_export_follows_a_link_and_may_go_to_a_pipe() {
    let sandbox = riders();
    sandbox.write("old.jsonl", "earlier");
    std::os::unix::fs::symlink("old.jsonl", sandbox.path("link.jsonl")).unwrap();
    sandbox.ok("inspect vrd --export link.jsonl");
    assert!(sandbox.path("link.jsonl").is_symlink());
    assert!(sandbox.ok("inspect vrd --export /dev/stdout").stdout.as_bytes().starts_with(&sandbox.read("old.jsonl")));
    assert_eq!(sandbox.json("inspect old.jsonl")["relations"], 5);
}

#[test]
fn predicted_fractions_and_dangling_relations_are_scored_as_what_they_are() {
    let sandbox = riders();
    let objects =
        json!([{"label": "horse", "box": [0, "0.25", 0.83, 1]}, {"label": "person", "box": [0.17, 0.05, 0.5, 0.5]}]);
    let relations = [0, 7].map(|object| json!({"subject": 1, "predicate": "ride", "object": object, "score": "0.5"}));
    sandbox
        .write("predicted.jsonl", json!({"image": "good.png", "objects": objects, "relations": relations}).to_string());
    let figures = sandbox.json("score predicted.jsonl --truth vrd");
    assert_eq!((&figures["R@50"], &figures["about"]["dropped"]["dangling"]["relations"]), (&json!(0.2), &json!(1)));
}

#[test]
fn an_export_changes_no_figure() {
    let sandbox = riders();
    let objects = json!([{"label": "horse", "box": [0, 10, 50, 40]}, {"label": "person", "box": [10, 2, 30, 20]}]);
    let line = |image: &str, predicate: &str| {
        let relations = json!([{"subject": 1, "predicate": predicate, "object": 0, "score": 0.5}]);
        format!("{}\n", json!({"image": image, "objects": objects, "relations": relations}))
    };
    sandbox.write("predicted.jsonl", line("good.png", "ride") + &line("cut.png", "on"));
    sandbox.ok("inspect vrd --quick --export vrd.jsonl");
    let figures = sandbox.json("score predicted.jsonl --truth vrd");
    assert_eq!((&figures["R@50"], &figures["mR@50"]), (&json!(0.2), &json!(0.1)));
    assert_eq!(sandbox.json("score predicted.jsonl --truth vrd.jsonl"), figures);
}

#[test]
fn what_is_no_dataset_is_refused_with_advice() {
    let sandbox = riders();
    sandbox.fails("inspect vrd/objects.json", &["vrd/objects.json", "--format"]);
    sandbox.fails("inspect vrd --images nowhere", &["nowhere", "no such folder"]);
    sandbox.fails("inspect vrd/sg_test_images", &["--classes"]);
}

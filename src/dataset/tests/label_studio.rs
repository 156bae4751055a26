//! What a Label Studio export holds beyond plain boxes and arrows.

use serde_json::{Value, json};

use super::fixture::png;
use super::frames::boxes;
use super::{Folder, assert_holds, total};
use crate::dataset::{Dataset, ProblemKind};

fn region(id: &str, class: &str) -> Value {
    let value = json!({"x": 25, "y": 25, "width": 50, "height": 25, "rotation": 0, "rectanglelabels": [class]});
    json!({"id": id, "type": "rectanglelabels", "original_width": 200, "original_height": 100, "value": value})
}

fn arrow(to: &str, direction: &str, labels: &[&str]) -> Value {
    json!({"type": "relation", "from_id": "a", "to_id": to, "direction": direction, "labels": labels})
}

fn export(tasks: &Value) -> Folder {
    Folder::with([("export.json".to_owned(), tasks.to_string().into())].into())
}

fn task(result: &[Value]) -> Value {
    json!({"data": {"image": "a.jpg"}, "annotations": [{"result": result}], "predictions": [7]})
}

fn triplets(dataset: &Dataset) -> Vec<String> {
    let name = |relation| {
        let [subject, predicate, object] = dataset.scenes[0].names(relation).map(|index| index as usize);
        let names = &dataset.vocabulary;
        format!("{} {} {}", names.classes[subject], names.predicates[predicate], names.classes[object])
    };
    dataset.scenes[0].relations.iter().map(name).collect()
}

fn dropped(dataset: &Dataset) -> String {
    Vec::from_iter(dataset.dropped.lines()).join("\n")
}

#[test]
fn an_arrow_has_a_direction_and_any_number_of_predicates() {
    let arrows = [
        ("b", "right", &["on", "near"][..]),
        ("b", "left", &["under"]),
        ("b", "bi", &["by"]),
        ("b", "right", &[]),
        ("gone", "right", &["on"]),
    ];
    let arrows = arrows.map(|(to, direction, labels)| arrow(to, direction, labels));
    let dataset = export(&json!([task(&[&arrows[..], &[region("a", "cup"), region("b", "desk")]].concat())])).read();
    assert_eq!(triplets(&dataset), ["cup on desk", "cup near desk", "desk under cup", "cup by desk", "desk by cup"]);
    assert_holds(&dropped(&dataset), &["1 relation for naming an object", "1 relation for empty names"]);
    export(&json!([task(&[region("a", "cup"), arrow("a", "up", &["on"])])]))
        .assert_fails(&["a.jpg", "direction \"up\""]);
}

#[test]
fn a_region_is_the_bounds_of_its_shape_on_the_photo_whatever_size_that_has() {
    let mut turned = region("a", "cup");
    turned["value"]["rotation"] = json!(90);
    let result = [
        turned,
        json!({"id": "b", "type": "rectangle", "value": {"x": 0, "y": 50, "width": 10, "height": 50}}),
        json!({"id": "b", "type": "labels", "value": {"x": 0, "y": 50, "width": 10, "height": 50, "labels": ["desk"]}}),
        json!({"id": "c", "type": "polygonlabels", "value": {"points": [[50, 0], [100, 25], [75, 50]], "polygonlabels": ["rug"]}}),
        json!({"id": "d", "type": "keypointlabels", "value": {"x": 5, "y": 5, "width": 1, "keypointlabels": ["eye"]}}),
        json!({"id": "e", "type": "choices", "value": {"choices": ["indoors"]}}),
        arrow("d", "right", &["has"]),
    ];
    let folder = export(&json!([task(&result)]));
    let rounded = |dataset: &Dataset| Vec::from_iter(boxes(dataset).into_iter().map(|edges| edges.map(f32::round)));
    // The rectangle is 100×25 pixels, and a right angle about (50, 25) lays it down past the bottom edge.
    assert_eq!(
        rounded(&folder.read()),
        [[25.0, 25.0, 50.0, 100.0], [0.0, 50.0, 20.0, 100.0], [100.0, 0.0, 200.0, 50.0]]
    );
    assert_holds(&dropped(&folder.read()), &["1 object and 1 relation for being regions that give no box"]);
    folder.assert_said(&["unused", "`choices`"]);
    folder.write("a.jpg", png([400, 200]));
    assert_eq!(rounded(&folder.read())[1], [0.0, 100.0, 40.0, 200.0]);
}

#[test]
fn one_annotation_is_taken_and_predictions_are_no_labels_beside_it() {
    let by = |class: &str, day: u32, more: Value| {
        let mut annotation = more;
        (annotation["result"], annotation["updated_at"]) =
            (json!([region("a", class)]), json!(format!("2025-01-0{day}T09:00:00Z")));
        annotation
    };
    let none = || json!({});
    let dataset = export(&json!([
        {"data": {"image": "a.jpg"}, "annotations": [by("new", 2, none()), by("old", 1, none()), by("skipped", 3, json!({"was_cancelled": true}))]},
        {"data": {"image": "b.jpg"}, "completions": [by("truth", 1, json!({"ground_truth": true})), by("rival", 2, none())]},
        {"data": {"image": "c.jpg"}, "annotations": [], "predictions": [by("guess", 1, none())]},
    ]));
    let dataset = dataset.read();
    assert_eq!(dataset.vocabulary.classes, ["new", "truth"]);
    assert_eq!(total(&dataset, ProblemKind::Unannotated), 1);
    assert_holds(&dropped(&dataset), &["2 objects of annotations"]);
}

#[test]
fn a_photo_is_found_from_each_kind_of_address() {
    let addresses = [
        "/data/local-files/?d=my%20set/a%2Bb.jpg",
        "/data/upload/3/0a1b2c3d-c.jpg",
        "https://host.invalid/x/d.jpg?sig=1",
        "s3://bucket/e.jpg",
    ];
    let folder = export(
        &addresses.iter().map(|url| json!({"data": {"note": "fine", "photo": url}, "annotations": []})).collect(),
    );
    ["a+b", "c", "d", "e"].iter().for_each(|name| folder.write(&format!("images/{name}.jpg"), png([8, 8])));
    let dataset = folder.read();
    assert_eq!(
        Vec::from_iter(dataset.scenes.iter().map(|s| &s.image)),
        ["my set/a+b.jpg", "upload/3/0a1b2c3d-c.jpg", "x/d.jpg", "e.jpg"]
    );
    assert!(dataset.photos().iter().all(Option::is_some));

    let least = export(&json!([{"image": "a.jpg", "label": [region("a", "cup")["value"]]}]));
    super::assert_error(crate::dataset::read(&least.path("export.json"), &Default::default(), &()), &["JSON-MIN"]);
}

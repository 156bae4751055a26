//! What is dropped is counted, and costs nothing else.

use serde_json::{Value, json};

use super::{Folder, fixture, total};
use crate::dataset::{Dataset, Format, ProblemKind};

fn relations(dataset: &Dataset) -> usize {
    dataset.scenes.iter().map(|scene| scene.relations.len()).sum()
}

#[track_caller]
fn assert_one_dangles(folder: &Folder, words: &[&str]) {
    let dataset = folder.read();
    assert_eq!((relations(&dataset), total(&dataset, ProblemKind::DanglingRelation)), (6, 1), "{}", dataset.format);
    assert_eq!(json!(dataset.dropped), json!({"dangling": {"objects": 0, "relations": 1}}));
    folder.assert_said(words);
}

#[test]
fn a_dangling_relation_costs_only_itself_in_every_format() {
    use Format::{Coco, Gqa, Jsonl, OpenImagesJson, Psg, Reltr, SgdetAnnotate, Vg150, Vrd};
    let coco = "test/_annotations.coco.json";
    for (format, file, from, to, words) in [
        (Jsonl, "scenes.jsonl", r#""object":2"#, r#""object":3"#, ["line 1, image 11.jpg", "relation 2: object 3"]),
        (Jsonl, "scenes.jsonl", r#""subject":1"#, r#""subject":-1"#, ["image 11.jpg", "relation 2: its subject"]),
        (Vrd, "annotations_test.json", r#""predicate": 2"#, r#""predicate": 3"#, ["14.jpg: relation 0", "predicate 3"]),
        (Coco, coco, r#""object_id": 131"#, r#""object_id": 141"#, ["13.jpg: relation 0", "object_id 141"]),
        (Coco, coco, r#""predicate_id": 1"#, r#""predicate_id": -1"#, ["13.jpg: relation 0", "predicate -1"]),
        (Reltr, "rel.json", "        3\n", "        0\n", ["11.jpg: relation 1", "background"]),
        (
            Psg,
            "psg.json",
            "          2,\n          0\n",
            "          7,\n          0\n",
            ["11.jpg: relation 2", "object 7"],
        ),
        (
            OpenImagesJson,
            "vrd-train-anno.json",
            "        2,\n        0\n",
            "        7,\n        0\n",
            ["11.jpg", "object 7"],
        ),
        (SgdetAnnotate, "13.json", "      0,\n      1\n", "      0,\n      2\n", ["13.jpg: relation 0", "object 2"]),
        (Gqa, "test_sceneGraphs.json", r#""object": "899""#, r#""object": 5"#, ["image 13", "no object 5"]),
    ] {
        assert_one_dangles(&Folder::of(format).edit(file, from, to), &words);
    }
    let (folder, mut arrays) = (Folder::of(Vg150), fixture::hdf5_arrays());
    arrays.get_mut("relationships").unwrap()[1] = 4;
    folder.write("VG-SGG.h5", fixture::hdf5_of(&arrays));
    assert_one_dangles(&folder, &["11.jpg: relation 0", "box row 4"]);
}

#[test]
fn numbers_that_all_count_from_elsewhere_are_refused_and_not_shifted() {
    let add_one = |keys: &'static [&str]| {
        move |key: &str, value: &mut Value| {
            if let Some(number) = value.as_i64().filter(|_| keys.contains(&key)) {
                *value = json!(number + 1);
            }
        }
    };
    Folder::of(Format::Jsonl)
        .rewrite(Format::Jsonl, &add_one(&["subject", "object"]))
        .assert_fails(&["11.jpg", "count from 1"]);
    Folder::of(Format::Vrd).rewrite(Format::Vrd, &add_one(&["predicate"])).assert_fails(&["predicate 3", "off by one"]);

    let boxes = json!([{"label": "cup", "box": [0, 0, 9, 9]}]);
    let by_id = json!({"image": "a.jpg", "objects": boxes, "relations": vec![json!({"subject": 70, "predicate": "on", "object": 71}); 10]});
    Folder::of_lines(&[&by_id.to_string()]).assert_fails(&["most relations dangle, 10 in all"]);
}

#[test]
fn an_image_that_was_taken_off_the_list_takes_its_labels_with_it() {
    for format in [Format::Coco, Format::Reltr] {
        let remove = |key: &str, value: &mut Value| {
            value
                .as_array_mut()
                .filter(|_| key == "images")
                .into_iter()
                .for_each(|all| all.retain(|image| image["id"] != 14));
        };
        let dataset = Folder::of(format).rewrite(format, &remove).read();
        assert_eq!((dataset.scenes.len(), relations(&dataset)), (3, 5));
        assert_eq!(json!(dataset.dropped), json!({"unlisted_image": {"objects": 2, "relations": 2}}));
    }
}

#[test]
fn attributes_and_unnamed_relations_are_counted() {
    assert_eq!(
        json!(Folder::of(Format::OpenImages).read().dropped),
        json!({"attribute": {"objects": 0, "relations": 4}})
    );
    let unnamed = Folder::of(Format::VisualGenome).edit("relationships_test.json", "NEXT  TO", " ").read();
    assert_eq!(Vec::from_iter(unnamed.dropped.lines()), ["dropped 1 relation for empty names"]);
}

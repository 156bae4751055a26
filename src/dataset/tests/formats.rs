//! The field's formats.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::fixture::{self, CLASSES, FORMATS, IMAGES, PREDICATES};
use super::{Folder, assert_error, total};
use crate::dataset::{self, Dataset, Format, ProblemKind, ReadOptions};
use crate::scene::{Exif, Relation};

#[track_caller]
pub(super) fn assert_is_the_fixture(dataset: &Dataset) {
    let format = dataset.format;
    assert_eq!(dataset.vocabulary.classes, CLASSES, "{format}");
    assert_eq!(dataset.vocabulary.predicates, PREDICATES, "{format}");
    assert_eq!(dataset.scenes.len(), IMAGES.len(), "{format}");
    for (scene, image) in dataset.scenes.iter().zip(&IMAGES) {
        assert_eq!(
            (&scene.image, &*scene.split, scene.size),
            (&image.name(), image.split, Some(image.size)),
            "{format}"
        );
        let objects: Vec<_> = scene.objects.iter().map(|object| (object.label as usize, object.bbox)).collect();
        let expected = image.objects.iter().map(|&(class, edges)| (class, edges.map(|edge| edge as f32).into()));
        assert_eq!(objects, expected.collect::<Vec<_>>(), "{format}");
        let row = |relation: &Relation| [relation.subject, relation.object, relation.predicate].map(|n| n as usize);
        let (mut rows, mut expected) = (scene.relations.iter().map(row).collect::<Vec<_>>(), image.relations.to_vec());
        rows.sort_unstable();
        expected.sort_unstable();
        assert_eq!(rows, expected, "{format}");
    }
}

#[test]
fn every_format_is_recognised_and_gives_the_same_scenes() {
    for format in FORMATS {
        let folder = Folder::of(format);
        let dataset = folder.read();
        assert_eq!(dataset.format, format);
        assert_is_the_fixture(&dataset);
        assert!(dataset.photos().iter().all(Option::is_some), "{format}");
        assert!(dataset.problems.iter().all(|problem| problem.kind == ProblemKind::Attribute), "{format}");
    }
}

#[test]
fn an_export_reads_back_the_same() {
    for (format, name) in FORMATS.into_iter().zip(["out/all.jsonl", "out/all.jsonl.gz"].into_iter().cycle()) {
        let folder = Folder::of(format);
        let dataset = folder.read();
        dataset.export(&folder.path(name)).unwrap();
        let again = dataset::read(&folder.path(name), &ReadOptions::default(), &()).unwrap();
        assert_eq!(
            (&again.scenes, &again.vocabulary, again.exif),
            (&dataset.scenes, &dataset.vocabulary, dataset.exif)
        );
        assert_error(again.export(&folder.path(name)), &["overwrite"]);
    }
}

#[test]
fn files_saved_on_windows_or_gzipped_read_the_same() {
    let windows = |text: &[u8]| format!("\u{feff}\r\n{}\r\n", str::from_utf8(text).unwrap().replace('\n', "\r\n\r\n"));
    for format in FORMATS {
        let [crlf, utf16, gzipped] = [(); 3].map(|()| Folder::of(format));
        for (name, content) in fixture::annotations(format) {
            if !name.ends_with(".h5") {
                crlf.write(&name, windows(&content));
                utf16.write(&name, windows(&content).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
            }
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&content).unwrap();
            gzipped.write(&name, gzip.finish().unwrap());
            gzipped.rename(&name, &format!("{name}.gz"));
        }
        [crlf, utf16, gzipped].iter().for_each(|folder| assert_is_the_fixture(&folder.read()));
    }
}

#[test]
fn open_images_columns_may_come_in_any_order() {
    let folder = Folder::of(Format::OpenImages);
    let table = String::from_utf8(fixture::annotations(Format::OpenImages)["test-vrd.csv"].clone()).unwrap();
    let reversed = table.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(", ") + "\n");
    folder.write("test-vrd.csv", reversed.collect::<String>().replace("RelationshipLabel", "RelationLabel"));
    let dataset = folder.read();
    assert_is_the_fixture(&dataset);
    assert_eq!(total(&dataset, ProblemKind::Attribute), IMAGES.len());
    folder.assert_said(&["`is` rows"]);
    folder.write("test-vrd.csv", table.replace(',', "|"));
    folder.assert_fails(&["test-vrd.csv", "column ImageID", "commas, semicolons or tabs"]);
}

#[test]
fn open_images_without_photos_can_be_counted_but_not_used() {
    let folder = Folder::with(fixture::annotations(Format::OpenImages));
    folder.assert_fails(&["needs its photos", "--images"]);
    let dataset = dataset::survey(&folder.path(""), &ReadOptions::default(), &|_| None, &()).unwrap();
    assert_eq!(dataset.scenes.len(), IMAGES.len());
    assert_error(dataset.export(&folder.path("out.jsonl")), &["fractions"]);
}

#[test]
fn a_class_out_of_range_names_file_image_and_object() {
    use Format::{OpenImages, Psg, Vrd};
    for (format, file, from, to, words) in [
        (
            Vrd,
            "annotations_test.json",
            r#""category": 1"#,
            r#""category": -1"#,
            ["_test.json", "13.jpg: relation 0", "class -1"],
        ),
        (Psg, "psg.json", r#""category_id": 0"#, r#""category_id": 3"#, ["psg.json", "11.jpg: object 2", "class 3"]),
        (OpenImages, "test-vrd.csv", "13,/m/1", "13,/m/7", ["test-vrd.csv, line 3", "image 13", "/m/7"]),
        (OpenImages, "test-vrd.csv", "0.5625", "9", ["test-vrd.csv, line 3", "XMax1", "fraction"]),
        (OpenImages, "test-vrd.csv", "13,/m/1", "1.3E+15,/m/1", ["test-vrd.csv, line 3", "spreadsheet", "as text"]),
    ] {
        Folder::of(format).edit(file, from, to).assert_fails(&words);
    }
}

#[test]
fn sgdet_annotate_is_read_from_its_folder_or_from_one_of_its_files() {
    let folder = Folder::of(Format::SgdetAnnotate);
    let (all, expected) = (folder.read(), Folder::of(Format::Jsonl).read());
    assert_eq!((all.format, &all.vocabulary), (Format::SgdetAnnotate, &expected.vocabulary));
    assert_eq!(all.photos().iter().flatten().count(), IMAGES.len());
    for (found, expected) in all.scenes.iter().zip(&expected.scenes) {
        assert_eq!((&found.objects, &found.relations), (&expected.objects, &expected.relations));
    }
    assert_eq!(dataset::read(&folder.path("11.h5"), &ReadOptions::default(), &()).unwrap().scenes, all.scenes[..1]);
}

#[test]
fn vg150_takes_a_file_name_and_the_split_for_relations() {
    let folder = Folder::of(Format::Vg150).edit(
        "image_data.json",
        r#""image_id": 12"#,
        r#""image_id": 11, "file_name": "12.jpg""#,
    );
    assert_is_the_fixture(&folder.read());
    let mut arrays = fixture::hdf5_arrays();
    arrays.insert("split_rel".into(), vec![2, 1, -2, 0]);
    folder.write("VG-SGG.h5", fixture::hdf5_of(&arrays));
    let dataset = folder.read();
    assert_eq!(Vec::from_iter(dataset.scenes.iter().map(|scene| &*scene.split)), ["test", "val", "train"]);
    assert_eq!(json!(dataset.dropped), json!({"no_split": {"objects": 2, "relations": 1}}));
    folder.assert_said(&["unused in", "`split`"]);
}

#[test]
fn panoptic_class_names_get_prompts_in_plain_words() {
    let names = r#""wall-other-merged", "sky-other-merged", "wall-brick", "door-stuff", "t-shirt", "person""#;
    let dataset = Folder::of(Format::Psg).edit("psg.json", r#""person""#, names).read();
    assert_eq!(dataset.vocabulary.class_prompts()[2..], ["wall", "sky", "brick wall", "door", "t-shirt", "person"]);
}

#[test]
fn relations_under_another_key_are_an_error() {
    for (format, file, key) in [
        (Format::Jsonl, "scenes.jsonl", "relations"),
        (Format::Coco, "train/_annotations.coco.json", "rel_annotations"),
        (Format::Reltr, "rel.json", "test"),
        (Format::Psg, "psg.json", "relations"),
        (Format::Gqa, "train_sceneGraphs.json", "relations"),
        (Format::VisualGenome, "relationships_train.json", "relationships"),
    ] {
        Folder::of(format).edit(file, &format!("\"{key}\""), "\"links\"").assert_fails(&[file, &format!("`{key}`")]);
    }
}

#[test]
fn reldn_calls_its_test_set_val_and_reuses_names() {
    let folder = Folder::of(Format::Vrd).edit("annotations_test.json", "13.jpg", "11.jpg");
    folder.rename("annotations_train.json", "new_annotations_train.json");
    folder.rename("annotations_test.json", "new_annotations_val.json");
    folder.write("detections_val.json", r#"{"images": [{"file_name": "11.gif", "width": 16, "height": 64}]}"#);
    folder.rename("images/11.jpg", "train_images/11.jpg");
    folder.rename("images/13.jpg", "val_images/11.jpg");
    let dataset = folder.read();
    let scene = &dataset.scenes[2];
    assert_eq!((&*scene.image, &*scene.split, scene.size), ("val_images/11.jpg", "test", Some([16, 64])));
    assert_eq!(dataset.exif, Exif::Ignore);
    let photos = dataset.photos();
    assert_eq!(
        [&photos[0], &photos[2]],
        [&Some(folder.path("train_images/11.jpg")), &Some(folder.path("val_images/11.jpg"))]
    );
}

#[test]
fn psg_keeps_the_test_entry_of_a_photo_listed_twice() {
    let dataset = Folder::of(Format::Psg).edit("psg.json", "12.jpg", "13.jpg").read();
    let scenes: Vec<_> = dataset.scenes.iter().map(|scene| (&*scene.image, &*scene.split)).collect();
    assert_eq!(scenes, [("11.jpg", "train"), ("13.jpg", "test"), ("14.jpg", "test")]);
    assert_eq!(total(&dataset, ProblemKind::RepeatedPhoto), 1);
    let repeated = Folder::of(Format::Psg).edit("psg.json", "11.jpg", "13.jpg").read();
    assert_eq!(json!(repeated.dropped), json!({"repeated_photo": {"objects": 3, "relations": 4}}));
}

#[test]
fn stock_vg150_skips_its_corrupt_photos_and_takes_val_from_train() {
    let (rows, related) = (108_073, 5_010);
    let first =
        |step: i32, offset: i32| (0..rows).map(|row| if row < related { step * row + offset } else { -1 }).collect();
    let arrays: BTreeMap<String, Vec<i32>> = [
        ("split", (0..rows).map(|row| if row < 3 { 2 } else { 0 }).collect()),
        ("img_to_first_box", first(2, 0)),
        ("img_to_last_box", first(2, 1)),
        ("img_to_first_rel", first(1, 0)),
        ("img_to_last_rel", first(1, 0)),
        ("boxes_1024", [100, 100, 51, 21].repeat(2 * related as usize)),
        ("labels", vec![1; 2 * related as usize]),
        ("relationships", (0..2 * related).collect()),
        ("predicates", vec![1; related as usize]),
    ]
    .map(|(name, values)| (name.to_owned(), values))
    .into();
    let folder = Folder::with(fixture::annotations(Format::Vg150));
    folder.write("VG-SGG.h5", fixture::hdf5_of(&arrays));
    folder.assert_fails(&["108,073 images", "image_data.json lists 4"]);

    let entries: Vec<String> = (1..=rows + 4).map(|id| format!(r#"{{"id":{id},"width":512,"height":99}}"#)).collect();
    folder.write("image_data.json", format!("[{}]", entries.join(",")));
    let scenes = folder.read().scenes;
    let sizes = ["train", "val", "test"].map(|split| scenes.iter().filter(|scene| scene.split == split).count());
    assert_eq!(sizes, [7, 5_000, 3]);
    assert_eq!([&scenes[1591].image, &scenes[5_009].image], ["1593.jpg", "5014.jpg"]);
    // The corner (74.5, 89.5) is truncated before it is scaled by a half.
    assert_eq!(scenes[0].objects[0].bbox, [37.0, 44.5, 63.5, 56.0].into());
}

#[test]
fn free_text_is_cut_to_its_most_frequent_names() {
    let folder = Folder::of(Format::VisualGenome).edit("relationships_test.json", "NEXT  TO", " ");
    assert_eq!(total(&folder.read(), ProblemKind::Unnamed), 1);
    folder.assert_said(&["--top-classes"]);

    let options = ReadOptions { top_classes: Some(2), top_predicates: Some(1), ..ReadOptions::default() };
    let dataset = Folder::of(Format::VisualGenome).read_with(&options).unwrap();
    assert_eq!(json!(dataset.dropped), json!({"rare_name": {"objects": 2, "relations": 5}}));
    let vocabulary = json!({"classes": ["café", "horse"], "predicates": ["next to"]});
    assert_eq!(serde_json::to_value(&dataset.vocabulary).unwrap(), vocabulary);
    let triplets =
        dataset.scenes.iter().flat_map(|scene| scene.relations.iter().map(|relation| json!(scene.names(relation))));
    assert_eq!(triplets.collect::<Value>(), json!([[1, 0, 0], [1, 0, 1]]));
}

#[test]
fn a_folder_with_two_datasets_is_not_guessed_at() {
    let files = [Format::Vrd, Format::Psg, Format::Jsonl].into_iter().flat_map(fixture::annotations);
    let folder = Folder::with(files.collect());
    folder.assert_fails(&["both vrd", "psg.json", "--format"]);
    assert_is_the_fixture(
        &folder.read_with(&ReadOptions { format: Some(Format::Psg), ..ReadOptions::default() }).unwrap(),
    );
    let one_split = dataset::read(&folder.path("annotations_test.json"), &ReadOptions::default(), &()).unwrap();
    assert_eq!(one_split.scenes.iter().map(|scene| &*scene.split).collect::<Vec<_>>(), ["test", "test"]);
}

//! `--map`

use super::{Folder, assert_error, assert_holds};
use crate::dataset::{Format, ReadOptions, read_map};

#[test]
fn a_map_renames_merges_swaps_and_drops() {
    let line = r#"{"image": "a.jpg", "split": "test", "objects": [OBJECTS], "relations": [RELATIONS]}"#;
    let objects =
        ["Man", "woman", "tree", "cup"].map(|class| format!(r#"{{"label": "{class}", "box": [0, 0, 9, 9]}}"#));
    let relations = [("on", 1), ("on top of", 1), ("left of", 3), ("near", 2), ("has", 3)]
        .map(|(name, object)| format!(r#"{{"subject": 0, "predicate": "{name}", "object": {object}}}"#));
    let folder =
        Folder::of_lines(&[&line.replace("OBJECTS", &objects.join(",")).replace("RELATIONS", &relations.join(","))]);
    let toml = "\u{feff}[Classes]\r\nman = 'person'\r\nwoman = 'person'\r\ntree = false\r\ncups = 'mug'\r\n\r\n[predicates]\r\n\
                'on top of' = 'on'\r\n'left of' = 'near'\r\nnear = 'left of'\r\nhas = ''";
    folder.write("map.toml", toml);
    let map = read_map(&folder.path("map.toml")).unwrap();
    folder.write("map.json", serde_json::to_string(&map).unwrap());
    assert_eq!(read_map(&folder.path("map.json")).unwrap(), map);

    let dataset = folder.read_with(&ReadOptions { map: Some(map), ..ReadOptions::default() }).unwrap();
    assert_eq!(
        [&dataset.vocabulary.classes[..], &dataset.vocabulary.predicates],
        [&["person", "cup"][..], &["near", "left of", "on"]]
    );
    let scene = &dataset.scenes[0];
    assert_eq!(Vec::from_iter(scene.relations.iter().map(|relation| scene.names(relation))), [[0, 2, 0], [0, 0, 1]]);
    assert_holds(&dataset.dropped.lines().collect::<String>(), &["1 object and 3 relations for names that the map"]);
    folder.assert_said(&["\"cups\" (it has \"cup\")"]);
}

#[test]
fn a_map_that_cannot_be_meant_is_refused() {
    let folder = Folder::of(Format::Jsonl);
    for (text, words) in [
        ("man = 'person'", "[classes]"),
        ("[objects]\na = 'b'", "[objects]"),
        ("[classes]\na = true", "a is true"),
        ("", "no name"),
    ] {
        folder.write("map.toml", text);
        assert_error(read_map(&folder.path("map.toml")), &["map.toml", words]);
    }
}

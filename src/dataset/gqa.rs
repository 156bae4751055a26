//! GQA's `*_sceneGraphs.json`.

use indexmap::IndexMap;
use serde::Deserialize;

use super::draft::{Draft, from_corner, in_image, photo_of};
use super::json::{self, Id, Number, Whole};
use super::layout::Layout;
use super::names::{self, Names};
use super::splits::Named;
use crate::error::{Error, Result};
use crate::scene::{Object, Relation, Scene};

#[derive(Deserialize)]
struct Graph {
    width: Option<Whole>,
    height: Option<Whole>,
    objects: IndexMap<String, Node>,
}

#[derive(Deserialize)]
struct Node {
    name: String,
    x: Number,
    y: Number,
    w: Number,
    h: Number,
    relations: Vec<Edge>,
}

#[derive(Deserialize)]
struct Edge {
    name: String,
    object: Id,
}

pub(super) fn read(layout: &Layout, draft: &mut Draft) -> Result<()> {
    let (mut classes, mut predicates) = (Names::default(), Names::default());
    for file in &layout.files {
        draft.begin(file, Named::of(file), None);
        let unused = json::each_member(file, draft.progress, |id, graph: Graph| {
            let scene = scene(photo_of(&id), &graph, [&mut classes, &mut predicates], draft).map_err(in_image(&id))?;
            draft.add(scene, None)
        })?;
        draft.unused.add_all(&unused);
    }
    draft.vocabulary = names::sorted_vocabulary(classes, predicates, &mut draft.scenes);
    Ok(())
}

fn scene(image: String, graph: &Graph, [classes, predicates]: [&mut Names; 2], draft: &mut Draft) -> Result<Scene> {
    let mut scene = Scene { image, size: json::size(graph.width, graph.height)?, ..Scene::default() };
    for ((id, node), subject) in graph.objects.iter().zip(0..) {
        let in_object = |error: Error| error.within(format_args!("object {id}"));
        let label = classes.index(&node.name).map_err(in_object)?;
        scene.objects.push(Object { label, bbox: from_corner([node.x, node.y, node.w, node.h]), score: None });
        for (number, edge) in node.relations.iter().enumerate() {
            let Some(object) = graph.objects.get_index_of(&edge.object.0) else {
                let why = format!("object {id}: relation {number}: the image has no object {}", edge.object);
                draft.drop_relation(&scene.image, None, why);
                continue;
            };
            let predicate = predicates.index(&edge.name).map_err(in_object)?;
            scene.relations.push(Relation { subject, predicate, object: object as u32, score: None });
        }
    }
    Ok(scene)
}

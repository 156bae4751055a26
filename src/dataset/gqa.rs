//! GQA's `*_sceneGraphs.json`.

use indexmap::IndexMap;
use serde::Deserialize;

use super::draft::{Draft, from_corner, in_image, photo_of};
use super::format::Layout;
use super::json::{self, Id, Whole};
use super::names::{self, Names};
use super::splits::Named;
use crate::error::{Error, Result, bail};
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
    x: f64,
    y: f64,
    w: f64,
    h: f64,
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
        json::each_member(file, draft.progress, |id, graph: Graph| {
            let scene = scene(&graph, &mut classes, &mut predicates).map_err(in_image(&id))?;
            draft.add(Scene { image: photo_of(&id), ..scene }, None)
        })?;
    }
    draft.vocabulary = names::sorted_vocabulary(classes, predicates, &mut draft.scenes);
    Ok(())
}

fn scene(graph: &Graph, classes: &mut Names, predicates: &mut Names) -> Result<Scene> {
    let mut scene = Scene { size: json::size(graph.width, graph.height)?, ..Scene::default() };
    for ((id, node), subject) in graph.objects.iter().zip(0..) {
        let in_object = |error: Error| error.within(format_args!("object {id}"));
        let label = classes.index(&node.name).map_err(in_object)?;
        scene.objects.push(Object { label, bbox: from_corner([node.x, node.y, node.w, node.h]), score: None });
        for (number, edge) in node.relations.iter().enumerate() {
            let Some(object) = graph.objects.get_index_of(&edge.object.0) else {
                bail!("object {id}: relation {number}: the image has no object {}", edge.object);
            };
            let predicate = predicates.index(&edge.name).map_err(in_object)?;
            scene.relations.push(Relation { subject, predicate, object: object as u32, score: None });
        }
    }
    Ok(scene)
}

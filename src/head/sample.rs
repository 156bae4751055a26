//! What one image teaches in one step: its objects, some of their pairs, and the answers.

use super::contrastive::Contrasted;
use super::graph::Row;
use super::{Blueprint, Graph, prior};
use crate::cache::Example;
use crate::random::Random;
use crate::scene::{BBox, Scene, Task};
use crate::settings::HeadKind;

/// A box stands for a true one from this overlap on.
const MATCH: f64 = 0.5;

/// The most positives, and the most negatives, of an image in the contrastive losses.
const CONTRASTED: usize = 128;

#[derive(Clone)]
pub(crate) struct Sample<'a> {
    /// The annotated boxes, then the detections, each labelled like the true box that it overlaps most.
    pub graph: Graph<'a>,
    /// The triplets that the prior has counted of this image.
    pub own: Vec<[u32; 3]>,
    /// Decides this step's dropout.
    pub key: u64,
    /// The related pairs first. Annotated boxes pair with each other, and detections with each other.
    pub pairs: Vec<[u32; 2]>,
    /// Each pair's weight in the loss.
    pub(super) weights: Vec<f32>,
    /// Each true predicate, with its pair.
    pub(super) predicates: Vec<(u32, u32)>,
    /// Each object's class, if it matches a true box.
    pub(super) classes: Vec<Option<u32>>,
    pub(super) contrasted: Vec<Contrasted>,
}

/// A related pair, with each true predicate and how well its triplet's boxes fit.
type Positive = ([u32; 2], Vec<(f64, u32)>);

impl<'a> Sample<'a> {
    pub fn new(blueprint: &Blueprint, example: Example<'a>, mut random: Random) -> Self {
        let (settings, scene) = (&blueprint.settings, &example.scene);
        let reldn = settings.head.kind == HeadKind::Reldn;
        let (graph, classes) = objects(blueprint, &example);
        let count = graph.len();
        let detected = |&([subject, _], _): &Positive| graph.is_detected(subject);
        let (mut of_detections, mut positives): (Vec<_>, Vec<_>) =
            related(&graph, scene, reldn).into_iter().partition(detected);

        let mut is_related = vec![false; count * count];
        positives
            .iter()
            .chain(&of_detections)
            .for_each(|&([s, o], _)| is_related[s as usize * count + o as usize] = true);
        of_detections.retain(|&(ends, _)| blueprint.may_relate(&graph, ends));
        random.keep(&mut of_detections, settings.sampling.positives);
        positives.append(&mut of_detections);

        let is_known = |ends: [u32; 2]| ends.iter().all(|&end| classes[end as usize].is_some());
        let mut negatives: Vec<[u32; 2]> = (graph.all_pairs())
            .filter(|&[s, o]| {
                graph.is_detected(s) == graph.is_detected(o) && !is_related[s as usize * count + o as usize]
            })
            .filter(|&ends| (reldn || is_known(ends)) && blueprint.may_relate(&graph, ends))
            .collect();
        let candidates = negatives.len();
        random.keep(&mut negatives, settings.sampling.negatives);
        negatives.sort_by_key(|&ends| !is_known(ends));

        if reldn {
            // One predicate a pair: that of the triplet that fits best, and the first on a tie.
            for (_, predicates) in &mut positives {
                predicates.sort_by(|a, b| b.0.total_cmp(&a.0));
                predicates.truncate(1);
            }
        }
        let mut pairs: Vec<[u32; 2]> =
            positives.iter().map(|&(ends, _)| ends).chain(negatives.iter().copied()).collect();
        let mut contrasted = Vec::new();
        if settings.loss.contrastive != [0.0; 3] {
            let rows = (0..positives.len()).take(CONTRASTED).chain((positives.len()..pairs.len()).take(CONTRASTED));
            contrasted.extend(rows.map(|row| Contrasted {
                row: row as u32,
                image: 0,
                ends: pairs[row],
                classes: pairs[row].map(|end| classes[end as usize]),
                predicate: positives.get(row).map(|(_, predicates)| predicates[0].1),
            }));
        }
        let (positive, negative) = match reldn {
            true => (1.0 / pairs.len() as f32, 1.0 / pairs.len() as f32),
            false => (0.1, 0.1 * candidates as f32 / negatives.len() as f32),
        };
        let mut weights = [vec![positive; positives.len()], vec![negative; negatives.len()]].concat();
        let mut predicates: Vec<_> =
            positives.iter().zip(0..).flat_map(|((_, all), pair)| all.iter().map(move |&(_, p)| (pair, p))).collect();
        if settings.head.kind == HeadKind::Frequency {
            (pairs, weights, predicates, contrasted) = Default::default();
        }
        let (own, key) = (prior::counted(scene).collect(), random.below(usize::MAX) as u64);
        Self { graph, own, key, pairs, weights, predicates, classes, contrasted }
    }
}

fn objects<'a>(blueprint: &Blueprint, Example { scene, image, rows }: &Example<'a>) -> (Graph<'a>, Vec<Option<u32>>) {
    let truth = if blueprint.check_serves(Task::Predcls).is_ok() { scene.objects.as_slice() } else { &[] };
    let labels: Vec<u32> = truth.iter().map(|object| object.label).collect();
    let mut classes: Vec<_> = labels.iter().copied().map(Some).collect();
    let mut graph = Graph::annotated(*image, truth.iter().map(|object| object.bbox).collect(), rows, labels);
    for (&bbox, row) in image.detection_boxes.iter().zip(0..) {
        let overlaps = scene.objects.iter().rev().map(|object| (object.bbox.iou(&bbox), object.label));
        let (overlap, label) = overlaps.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        graph.boxes.push(bbox);
        graph.rows.push(Row::Detected(row));
        graph.labels.push(label);
        classes.push((overlap >= MATCH).then_some(label));
    }
    (graph, classes)
}

/// The pairs whose boxes both match a true triplet's. Unless `any_class`, their labels must match as well.
fn related(graph: &Graph, scene: &Scene, any_class: bool) -> Vec<Positive> {
    let matching = |bbox: BBox, label: u32| -> Vec<(u32, f64)> {
        let overlaps = (0..).zip(graph.boxes.iter().map(|other| other.iou(&bbox)));
        overlaps.filter(|&(i, overlap)| overlap >= MATCH && (any_class || graph.labels[i as usize] == label)).collect()
    };
    let matches: Vec<_> = scene.objects.iter().map(|object| matching(object.bbox, object.label)).collect();
    let mut related: indexmap::IndexMap<[u32; 2], Vec<(f64, u32)>> = Default::default();
    for relation in scene.relations.iter().filter(|relation| relation.subject != relation.object) {
        for &(s, subject_overlap) in &matches[relation.subject as usize] {
            for &(o, object_overlap) in &matches[relation.object as usize] {
                if s != o && graph.is_detected(s) == graph.is_detected(o) {
                    related.entry([s, o]).or_default().push((subject_overlap.min(object_overlap), relation.predicate));
                }
            }
        }
    }
    related.into_iter().collect()
}

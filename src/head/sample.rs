//! What one image teaches in one step: some of its objects, some of their pairs, and the answers.

use indexmap::IndexMap;

use super::contrastive::Contrasted;
use super::detections::{MATCH, match_one_to_one};
use super::graph::Row;
use super::{Blueprint, Graph, prior};
use crate::cache::Example;
use crate::random::Random;
use crate::scene::{Scene, Task};
use crate::settings::HeadKind;

/// The most positives, and the most negatives, of an image in the contrastive losses.
const CONTRASTED: usize = 128;

#[derive(Clone)]
pub(crate) struct Sample<'a> {
    /// The annotated boxes, then detections, with true labels.
    pub graph: Graph<'a>,
    /// The triplets that the prior has counted of this image.
    pub own: Vec<[u32; 3]>,
    /// Decides this step's dropout.
    pub key: u64,
    /// The related pairs first. Annotated boxes pair with each other, and detections with each other.
    pub pairs: Vec<[u32; 2]>,
    /// Each pair's weight in the loss.
    pub(super) weights: Vec<f32>,
    /// Each true predicate, after its pair's index.
    pub(super) predicates: Vec<(u32, u32)>,
    pub(super) contrasted: Vec<Contrasted>,
    /// For each object of the graph, the true object that it stands for.
    pub(super) stands_for: Vec<Option<u32>>,
    /// For each of the image's detections, whether it stands for a true object.
    pub(super) kept: Vec<bool>,
}

/// A related pair, with each true predicate and how well that triplet's boxes fit it.
type Positive = ([u32; 2], Vec<(f64, u32)>);

impl<'a> Sample<'a> {
    pub fn new(blueprint: &Blueprint, example: Example<'a>, mut random: Random) -> Self {
        let mut sample = Self::of_objects(blueprint, &example, random.below(usize::MAX) as u64);
        if blueprint.settings.head.kind != HeadKind::Frequency {
            sample.choose_pairs(blueprint, &example.scene, &mut random);
        }
        sample
    }

    /// RelDN takes every detection, with the label of the true box that it overlaps most. The other heads take only
    /// those that stand for a true object, so they read a fraction of the features.
    fn of_objects(blueprint: &Blueprint, Example { scene, image, rows }: &Example<'a>, key: u64) -> Self {
        let truth = if blueprint.check_serves(Task::Predcls).is_ok() { scene.objects.as_slice() } else { &[] };
        let (boxes, labels) = truth.iter().map(|object| (object.bbox, object.label)).unzip();
        let mut graph = Graph { with_detections: true, ..Graph::annotated(*image, boxes, rows, labels) };
        let mut stands_for: Vec<_> = (0..truth.len() as u32).map(Some).collect();
        let matches = match_one_to_one(
            image.detection_boxes,
            image.detection_scores,
            &blueprint.detection_labels(image),
            &scene.objects,
        );
        for ((&bbox, &object), row) in image.detection_boxes.iter().zip(&matches).zip(0..) {
            let nearest = || scene.objects.iter().rev().max_by(|a, b| a.bbox.iou(&bbox).total_cmp(&b.bbox.iou(&bbox)));
            graph.labels.push(match object {
                Some(object) => scene.objects[object as usize].label,
                None if blueprint.settings.head.kind == HeadKind::Reldn => nearest().map_or(0, |object| object.label),
                None => continue,
            });
            graph.boxes.push(bbox);
            graph.rows.push(Row::Detected(row));
            stands_for.push(object);
        }
        let (own, kept) = (prior::counted(scene), matches.iter().map(Option::is_some).collect());
        Self {
            graph,
            own,
            key,
            pairs: Vec::new(),
            weights: Vec::new(),
            predicates: Vec::new(),
            contrasted: Vec::new(),
            stands_for,
            kept,
        }
    }

    fn choose_pairs(&mut self, blueprint: &Blueprint, scene: &Scene, random: &mut Random) {
        let (settings, graph, count) = (&blueprint.settings, &self.graph, self.graph.len());
        let reldn = settings.head.kind == HeadKind::Reldn;
        // Without features of the annotated boxes, detections are all there is to learn from.
        let most_of_detections =
            if blueprint.layout.annotated { settings.sampling.positives } else { settings.sampling.positives.max(512) };
        let allowed = |ends @ [s, o]: [u32; 2]| {
            graph.is_detected(s) == graph.is_detected(o)
                && (!graph.is_detected(s) || most_of_detections > 0)
                && blueprint.may_relate(graph, ends)
        };
        let members = self.members(scene, reldn);
        let mut matched = vec![false; count];
        members.iter().flatten().for_each(|&(member, _)| matched[member as usize] = true);

        let related = related(scene, &members, reldn).into_iter().filter(|&(ends, _)| allowed(ends));
        let (mut of_detections, mut positives): (Vec<_>, Vec<_>) =
            related.partition(|&([s, _], _)| graph.is_detected(s));
        let mut is_related = vec![false; count * count];
        positives
            .iter()
            .chain(&of_detections)
            .for_each(|&([s, o], _)| is_related[s as usize * count + o as usize] = true);
        random.keep(&mut of_detections, most_of_detections);
        positives.append(&mut of_detections);

        let unrelated =
            graph.all_pairs().filter(|&[s, o]| !is_related[s as usize * count + o as usize] && allowed([s, o]));
        let mut negatives = Vec::from_iter(unrelated);
        let candidates = negatives.len();
        random.keep(&mut negatives, settings.sampling.negatives);
        // The contrastive losses take first the negatives between true objects.
        negatives.sort_by_key(|ends| !ends.iter().all(|&end| matched[end as usize]));

        let pairs: Vec<[u32; 2]> = positives.iter().map(|&(ends, _)| ends).chain(negatives.iter().copied()).collect();
        if settings.loss.contrastive != [0.0; 3] {
            let rows = (0..positives.len()).take(CONTRASTED).chain((positives.len()..pairs.len()).take(CONTRASTED));
            self.contrasted.extend(rows.map(|row| Contrasted {
                row: row as u32,
                image: 0,
                ends: pairs[row],
                classes: pairs[row].map(|end| matched[end as usize].then_some(graph.labels[end as usize])),
                predicate: positives.get(row).map(|(_, predicates)| predicates[0].1),
            }));
        }
        // RelDN takes the mean over what it sampled. Otherwise the sampled negatives stand for all, which keeps
        // relatedness a true probability.
        let [positive, negative] =
            if reldn { [1.0 / pairs.len() as f32; 2] } else { [1.0, candidates as f32 / negatives.len() as f32] };
        self.weights = [vec![positive; positives.len()], vec![negative; negatives.len()]].concat();
        self.predicates =
            positives.iter().zip(0..).flat_map(|((_, all), pair)| all.iter().map(move |&(_, p)| (pair, p))).collect();
        self.pairs = pairs;
    }

    /// For each true object, the graph's objects that count as it, with their overlap: any that overlap it enough if
    /// `by_overlap`, or else those that stand for it.
    fn members(&self, scene: &Scene, by_overlap: bool) -> Vec<Vec<(u32, f64)>> {
        let mut members = vec![Vec::new(); scene.objects.len()];
        for ((bbox, stands_for), member) in self.graph.boxes.iter().zip(&self.stands_for).zip(0..) {
            if by_overlap {
                let overlaps = scene.objects.iter().map(|object| object.bbox.iou(bbox)).zip(&mut members);
                overlaps
                    .filter(|&(overlap, _)| overlap >= MATCH)
                    .for_each(|(overlap, members)| members.push((member, overlap)));
            } else if let Some(object) = stands_for {
                members[*object as usize].push((member, 1.0));
            }
        }
        members
    }
}

/// Every pair of members of a true triplet's objects. With `one_each`, a pair has only the predicate of the triplet
/// that fits best, and the first on a tie.
fn related(scene: &Scene, members: &[Vec<(u32, f64)>], one_each: bool) -> Vec<Positive> {
    let mut related: IndexMap<[u32; 2], Vec<(f64, u32)>> = IndexMap::new();
    for relation in scene.relations.iter().filter(|relation| relation.subject != relation.object) {
        for &(s, subject_fit) in &members[relation.subject as usize] {
            for &(o, object_fit) in members[relation.object as usize].iter().filter(|&&(o, _)| o != s) {
                let (known, new) =
                    (related.entry([s, o]).or_default(), (subject_fit.min(object_fit), relation.predicate));
                match known.first_mut() {
                    Some(best) if one_each => *best = if new.0 > best.0 { new } else { *best },
                    _ => known.extend((!known.contains(&new)).then_some(new)),
                }
            }
        }
    }
    related.into_iter().collect()
}

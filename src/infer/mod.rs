//! From a model's logits to ranked scene graphs, a piece at a time. Validation, `eval` and `predict` all come here.

mod cut;
mod evaluate;
mod ranking;
mod stream;

pub(crate) use cut::Cut;
pub(crate) use evaluate::Evaluation;
use ranking::Ranking;
pub(crate) use stream::{class_numbers, question};
use tch::{Device, Kind, Tensor};

use crate::device::{download, upload};
use crate::head::{Blueprint, Graph, Model, ObjectBatch, PairBatch, Shown};
use crate::scene::{Object, Scene};

/// Added to each predicate's count in logit adjustment. With much less, the predicates that training never or hardly
/// saw are raised the most, and take the places of those that the head can get right.
const PSEUDO_COUNT: f32 = 5.0;

/// One image to rank.
#[derive(Clone)]
pub(crate) struct Question<'a> {
    pub graph: Graph<'a>,
    /// Whether the graph's labels are given. If not, the classifier decides them.
    pub labelled: bool,
    /// The pairs that are known to be related, in the `predicate` task. Otherwise every pair is ranked.
    pub related: Option<Vec<[u32; 2]>>,
}

/// Scenes that hold objects and relations alone, best relation first.
pub(crate) struct Answer {
    pub head: Scene,
    /// The same objects, related by the frequency prior.
    pub prior: Option<Scene>,
}

#[derive(Clone)]
pub(crate) struct Ranker<'a> {
    pub blueprint: &'a Blueprint,
    pub model: &'a Model,
    pub device: Device,
    /// Probabilities are divided by the predicate's count to this power.
    pub logit_adjustment: f64,
    /// For each of these limits on predicates a pair, an answer holds the best `depth` triplets.
    pub per_pair: Vec<usize>,
    pub depth: usize,
    pub with_prior: bool,
    /// Stop after this many pieces of pairs, for a trial of memory.
    pub pieces: usize,
}

impl<'a> Ranker<'a> {
    /// Ranks as the run's settings say: one predicate a pair, as deep as any metric looks.
    pub fn new(blueprint: &'a Blueprint, model: &'a Model, device: Device) -> Self {
        let logit_adjustment = blueprint.settings.ranking.logit_adjustment;
        let (per_pair, depth) = (vec![1], crate::metrics::Rules::DEPTH);
        Self { blueprint, model, device, logit_adjustment, per_pair, depth, with_prior: false, pieces: usize::MAX }
    }

    /// The questions' objects are on the device together, and their pairs `cut` at a time. Call it inside `guard`.
    pub fn answer(&self, questions: &[Question], cut: Cut) -> Vec<Answer> {
        let _no_grad = tch::no_grad_guard();
        let (blueprint, device) = (self.blueprint, self.device);
        let mut graphs: Vec<Graph> = questions.iter().map(|question| question.graph.clone()).collect();
        let (encoded, scores) = self.encode(&mut graphs, questions.iter().all(|question| question.labelled));
        let shown: Vec<Shown> = graphs.iter().map(|graph| Shown::new(blueprint, graph, &[])).collect();
        let rankings = || Vec::from_iter(scores.iter().map(|scores| Ranking::new(scores, &self.per_pair, self.depth)));
        let (mut by_head, mut by_prior) = (rankings(), rankings());

        let power = self.logit_adjustment as f32;
        let adjustment = blueprint.prior.totals.iter().map(|count| -power * (count + PSEUDO_COUNT).ln());
        let adjustment = upload(&Vec::from_iter(adjustment), &[-1], device);
        let slots = 1 + blueprint.vocabulary.predicates.len();

        let mut waiting = questions.iter().zip(&graphs).enumerate().flat_map(|(image, (question, graph))| {
            let every =
                question.related.is_none().then(|| graph.all_pairs().filter(|&ends| blueprint.may_relate(graph, ends)));
            question.related.iter().flatten().copied().chain(every.into_iter().flatten()).map(move |ends| (image, ends))
        });
        for _ in 0..self.pieces {
            let (images, pairs): (Vec<usize>, Vec<[u32; 2]>) = waiting.by_ref().take(cut.pairs()).unzip();
            if pairs.is_empty() {
                break;
            }
            let start = |image: usize| images.partition_point(|&other| other < image);
            let by_image: Vec<&[[u32; 2]]> =
                (0..graphs.len()).map(|image| &pairs[start(image)..start(image + 1)]).collect();
            let batch = PairBatch::gather(blueprint, &shown, &by_image, &[], 0);
            let logits = self.model.head.relate(&encoded, &batch.upload(blueprint, device));
            let predicates = (logits.narrow(1, 1, slots as i64 - 1) + &adjustment).softmax(1, Kind::Float);
            let chances: Vec<f32> = download(&Tensor::cat(&[logits.narrow(1, 0, 1).sigmoid(), predicates], 1));

            let prior = if self.with_prior { batch.prior.as_slice() } else { &[] };
            for (rankings, rows) in [(&mut by_head, chances.as_slice()), (&mut by_prior, prior)] {
                for ((&image, &ends), row) in images.iter().zip(&pairs).zip(rows.chunks(slots)) {
                    let related = if questions[image].related.is_some() { 1.0 } else { row[0] };
                    rankings[image].offer(ends, related, &row[1..]);
                }
            }
        }

        let answers = graphs.iter().zip(&scores).zip(by_head.into_iter().zip(by_prior)).zip(questions);
        answers
            .map(|(((graph, scores), (head, prior)), question)| {
                let object = |i: usize| Object {
                    label: graph.labels[i],
                    bbox: graph.boxes[i],
                    score: (!question.labelled).then_some(scores[i].into()),
                };
                let scene = |ranking: Ranking| Scene {
                    objects: (0..graph.len()).map(object).collect(),
                    relations: ranking.finish(),
                    size: Some(graph.image.size),
                    ..Default::default()
                };
                Answer { head: scene(head), prior: self.with_prior.then(|| scene(prior)) }
            })
            .collect()
    }

    /// Labels the graphs unless they are `labelled`, and returns the head's encoding with each object's score.
    fn encode(&self, graphs: &mut [Graph], labelled: bool) -> (Vec<Tensor>, Vec<Vec<f32>>) {
        let mut batch = ObjectBatch::default();
        batch.gather(self.blueprint, &Vec::from_iter(graphs.iter()), &[]);
        let objects = batch.upload(self.blueprint, self.model, self.device);
        let mut scores: Vec<Vec<f32>> = graphs.iter().map(|graph| vec![1.0; graph.len()]).collect();
        if let Some(classifier) = self.model.classifier.as_ref().filter(|_| !labelled) {
            let found = classifier.label(&objects, graphs);
            for ((graph, scores), found) in graphs.iter_mut().zip(&mut scores).zip(found) {
                (*scores, graph.labels) = found.into_iter().unzip();
            }
        }
        let labels: Vec<i64> = graphs.iter().flat_map(|graph| &graph.labels).map(|&label| label.into()).collect();
        (self.model.head.encode(&objects, &upload(&labels, &[labels.len() as i64], self.device)), scores)
    }
}

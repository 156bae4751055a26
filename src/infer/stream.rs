//! Ranking a corpus's images, as many at a time as the cut allows.

use std::collections::BTreeSet;

use super::{Answer, Cut, Question, Ranker};
use crate::cache::{Corpus, Example};
use crate::device::guard;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::head::{Blueprint, Graph};
use crate::progress::Progress;
use crate::scene::{Scene, Task, Vocabulary};
use crate::text::grouped;

/// The model's number for each class of `labels`, or an error for one that it lacks.
pub(crate) fn class_numbers<'a>(
    blueprint: &Blueprint,
    labels: &'a Vocabulary,
) -> impl Fn(u32) -> Result<u32> + use<'a> {
    let numbers = Vocabulary::match_names(&labels.classes, &blueprint.vocabulary.classes);
    move |label| match numbers[label as usize] {
        Some(number) => Ok(number),
        None => bail!(
            "a box has the class \"{}\", which this run was not trained with", labels.classes[label as usize];
            "--task sgcls lets the run label the boxes itself; `relcache train --init RUN` teaches it new classes"
        ),
    }
}

/// What the ranking code is given of an example. Outside `predicate`, it holds nothing of the true relations.
/// `classes` gives the model's number for each of the labels' classes.
pub(crate) fn question<'a>(
    task: Task,
    example: &Example<'a>,
    classes: impl Fn(u32) -> Result<u32>,
) -> Result<Question<'a>> {
    let Example { scene, image, rows } = example;
    let labelled = matches!(task, Task::Predcls | Task::Predicate);
    let labels = scene.objects.iter().map(|object| if labelled { classes(object.label) } else { Ok(0) });
    let graph = match task {
        Task::Sgdet => Graph::detected(*image),
        _ => Graph::annotated(*image, scene.boxes(), rows, labels.collect::<Result<_>>()?),
    };
    let pairs = || scene.relations.iter().map(|relation| [relation.subject, relation.object]).collect::<BTreeSet<_>>();
    Ok(Question { graph, labelled, related: (task == Task::Predicate).then(|| Vec::from_iter(pairs())) })
}

impl Ranker<'_> {
    fn cost(&self, corpus: &Corpus, image: usize, task: Task) -> usize {
        let objects =
            if task == Task::Sgdet { corpus.detection_count(image) } else { corpus.labels().boxes(image).len() };
        self.blueprint.objects_as_pairs(objects, objects) + objects * objects
    }

    /// Ranks one full piece of the largest of `images` in each task, which takes as much memory as any will.
    pub fn trial(&self, corpus: &Corpus, images: &[usize], tasks: &[Task], cut: Cut) -> Result<()> {
        for &task in tasks {
            let costs = images
                .iter()
                .filter(|&&image| corpus.has_features(image))
                .map(|&image| (self.cost(corpus, image, task), image));
            let Some((cost, largest)) = costs.max() else { continue };
            let Some(example) = corpus.example(largest)? else { continue };
            let questions = vec![question(task, &example, |_| Ok(0))?; cut.pairs().div_ceil(cost.max(1))];
            Ranker { pieces: 1, ..self.clone() }.answer(&questions, cut);
        }
        Ok(())
    }

    /// Gives `sink` each image's labels and answer, in order. An image without features has no answer.
    #[expect(clippy::too_many_arguments)]
    pub fn each(
        &self,
        corpus: &Corpus,
        mut images: &[usize],
        task: Task,
        classes: &dyn Fn(u32) -> Result<u32>,
        cut: &mut Cut,
        progress: &dyn Progress,
        sink: &mut dyn FnMut(&Scene, Option<Answer>) -> Result<()>,
    ) -> Result<()> {
        let cost = |&image: &usize| self.cost(corpus, image, task);
        while !images.is_empty() {
            if progress.should_stop() {
                return Err(Error::of(ErrorKind::Interrupted, "interrupted"));
            }
            let (piece, rest) = images.split_at(cut.take(images.iter().map(cost)));
            let examples = piece.iter().map(|&image| corpus.example(image)).collect::<Result<Vec<_>>>()?;
            let questions = examples
                .iter()
                .flatten()
                .map(|example| question(task, example, classes))
                .collect::<Result<Vec<_>>>()?;
            let mut answers = match guard(|| Ok(self.answer(&questions, *cut))) {
                Ok(answers) => answers.into_iter(),
                Err(error) => {
                    cut.shrink(error)?;
                    progress.note(&format!("memory is short: ranking {} pairs at a time", grouped(cut.pairs())));
                    continue;
                }
            };
            for (&image, example) in piece.iter().zip(examples) {
                match example {
                    Some(example) => sink(&example.scene, answers.next())?,
                    None => sink(&corpus.labels().scene(image), None)?,
                }
            }
            progress.advance(piece.len() as u64);
            images = rest;
        }
        Ok(())
    }
}

//! The frequency prior: which predicates join which classes in the training split. It is sparse, so it grows with
//! the triplets seen and never with classes² × predicates.

use std::collections::{BTreeMap, HashMap};

use crate::error::Result;
use crate::scene::{Scene, Vocabulary};
use crate::store::{TensorFile, TensorWriter};

/// Imagined triplets that pull a pair of classes toward what its subject and its object do separately.
const PAIR_SMOOTHING: f32 = 3.0;

/// Imagined triplets that pull one class toward all classes.
const CLASS_SMOOTHING: f32 = 10.0;

/// A pair of classes that is related at least once.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClassPair {
    pub classes: [u32; 2],
    /// Each predicate seen, and how often.
    pub predicates: Vec<(u32, u32)>,
    /// Ordered pairs of annotated boxes with these classes, related or not.
    pub together: u32,
    /// Those of them that overlap; all of them in an image where no boxes do.
    pub overlapping: u32,
}

pub(crate) struct Prior {
    /// Sorted by classes.
    pub pairs: Vec<ClassPair>,
    index: HashMap<[u32; 2], u32>,
    /// `[subject or object][class × predicates + predicate]`
    by_class: [Vec<f32>; 2],
    /// Each predicate's count.
    pub totals: Vec<f32>,
    /// Each predicate's smoothed share.
    overall: Vec<f32>,
}

/// The triplets that the prior counts of a scene: each relation between two different objects, once.
pub(super) fn counted(scene: &Scene) -> Vec<[u32; 3]> {
    let mut relations: Vec<_> = scene.relations.iter().filter(|relation| relation.subject != relation.object).collect();
    relations.sort_unstable_by_key(|relation| (relation.subject, relation.predicate, relation.object));
    relations.dedup();
    relations.into_iter().map(|relation| scene.names(relation)).collect()
}

impl Prior {
    /// `scenes` is gone through twice, so that only related classes are ever held.
    pub fn count(vocabulary: &Vocabulary, scenes: impl Iterator<Item = Scene> + Clone) -> Self {
        let mut triplets = BTreeMap::new();
        for scene in scenes.clone() {
            counted(&scene).into_iter().for_each(|[s, p, o]| *triplets.entry(([s, o], p)).or_insert(0) += 1);
        }
        let mut pairs: Vec<ClassPair> = Vec::new();
        for ((classes, predicate), count) in triplets {
            match pairs.last_mut().filter(|last| last.classes == classes) {
                Some(last) => last.predicates.push((predicate, count)),
                None => pairs.push(ClassPair { classes, predicates: vec![(predicate, count)], ..Default::default() }),
            }
        }
        let mut prior = Self::new(vocabulary, pairs);
        for Scene { objects, .. } in scenes {
            let all =
                || (0..objects.len()).flat_map(|s| (0..objects.len()).filter(move |&o| o != s).map(move |o| (s, o)));
            let overlap = |(s, o): (usize, usize)| objects[s].bbox.overlap(&objects[o].bbox) > 0.0;
            let none_overlap = !all().any(overlap);
            for (s, o) in all() {
                if let Some(row) = prior.row([objects[s].label, objects[o].label]) {
                    prior.pairs[row].together += 1;
                    prior.pairs[row].overlapping += u32::from(none_overlap || overlap((s, o)));
                }
            }
        }
        prior
    }

    fn new(vocabulary: &Vocabulary, pairs: Vec<ClassPair>) -> Self {
        let width = vocabulary.predicates.len();
        let mut by_class = [0, 1].map(|_| vec![0.0; vocabulary.classes.len() * width]);
        let mut totals = vec![0.0; width];
        for pair in &pairs {
            for &(predicate, count) in &pair.predicates {
                totals[predicate as usize] += count as f32;
                for (counts, class) in by_class.iter_mut().zip(pair.classes) {
                    counts[class as usize * width + predicate as usize] += count as f32;
                }
            }
        }
        let sum = totals.iter().sum::<f32>() + 0.5 * width as f32;
        let overall = totals.iter().map(|count| (count + 0.5) / sum).collect();
        Self { index: pairs.iter().map(|pair| pair.classes).zip(0..).collect(), pairs, by_class, totals, overall }
    }

    /// Where a subject class and an object class stand in `pairs`.
    pub fn row(&self, classes: [u32; 2]) -> Option<usize> {
        self.index.get(&classes).map(|&row| row as usize)
    }

    /// The prior for objects with these `labels`, without the counts in `own`. A training image leaves its own out,
    /// or the head would learn to trust a prior that has seen the answer.
    pub(super) fn for_image<'a>(&'a self, labels: &'a [u32], own: &'a [[u32; 3]]) -> ImagePrior<'a> {
        let width = self.totals.len();
        let by_role = [0, 1].map(|role| {
            let mut all = Vec::with_capacity(labels.len() * width);
            for &label in labels {
                let start = all.len();
                all.extend(&self.by_class[role][label as usize * width..][..width]);
                let counts: &mut [f32] = &mut all[start..];
                own.iter().filter(|names| names[2 * role] == label).for_each(|names| counts[names[1] as usize] -= 1.0);
                let scale = PAIR_SMOOTHING / 2.0 / (counts.iter().sum::<f32>() + CLASS_SMOOTHING);
                counts
                    .iter_mut()
                    .zip(&self.overall)
                    .for_each(|(count, share)| *count = (*count + CLASS_SMOOTHING * share) * scale);
            }
            all
        });
        ImagePrior { prior: self, labels, own, by_role }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let whole = |value: u32| value as i32;
        let classes: Vec<[i32; 2]> = self.pairs.iter().map(|pair| pair.classes.map(whole)).collect();
        let boxes: Vec<[i32; 2]> = self.pairs.iter().map(|pair| [pair.together, pair.overlapping].map(whole)).collect();
        let triplets: Vec<[i32; 3]> = (self.pairs.iter().zip(0..))
            .flat_map(|(pair, row)| {
                pair.predicates.iter().map(move |&(predicate, count)| [row, predicate, count].map(whole))
            })
            .collect();
        let mut file = TensorWriter::default();
        file.add("class_pairs", &classes, &[classes.len(), 2]);
        file.add("box_pairs", &boxes, &[boxes.len(), 2]);
        file.add("triplets", &triplets, &[triplets.len(), 3]);
        file.finish(&serde_json::json!({}))
    }

    pub fn read(file: &TensorFile, vocabulary: &Vocabulary) -> Result<Self> {
        let rows = [file.rows("class_pairs"), 2];
        let (classes, boxes) =
            (file.column::<[i32; 2]>("class_pairs", &rows)?, file.column::<[i32; 2]>("box_pairs", &rows)?);
        let mut pairs: Vec<ClassPair> = (classes.iter().zip(boxes.iter()))
            .map(|(classes, &[together, overlapping])| ClassPair {
                classes: classes.map(|class| class as u32),
                predicates: Vec::new(),
                together: together as u32,
                overlapping: overlapping as u32,
            })
            .collect();
        let known =
            |pair: &&mut ClassPair| pair.classes.iter().all(|&class| (class as usize) < vocabulary.classes.len());
        for &[row, predicate, count] in file.column::<[i32; 3]>("triplets", &[file.rows("triplets"), 3])?.iter() {
            let pair = pairs
                .get_mut(row as usize)
                .filter(known)
                .filter(|_| (predicate as usize) < vocabulary.predicates.len());
            pair.ok_or_else(|| file.damaged("an index is out of range"))?
                .predicates
                .push((predicate as u32, count as u32));
        }
        Ok(Self::new(vocabulary, pairs))
    }
}

pub(super) struct ImagePrior<'a> {
    prior: &'a Prior,
    labels: &'a [u32],
    own: &'a [[u32; 3]],
    /// `[subject or object][object × predicates + predicate]`: its class's half of a pair's imagined triplets.
    by_role: [Vec<f32>; 2],
}

impl ImagePrior<'_> {
    /// Writes the chance that two objects are related, then each predicate's chance if they are.
    pub fn write(&self, ends: [u32; 2], out: &mut [f32]) {
        let (related, shares) = out.split_first_mut().expect("a row starts with relatedness");
        let [subject, object] =
            [0, 1].map(|role| &self.by_role[role][ends[role] as usize * shares.len()..][..shares.len()]);
        shares.iter_mut().zip(subject.iter().zip(object)).for_each(|(share, (s, o))| *share = s + o);

        let classes = ends.map(|end| self.labels[end as usize]);
        let (mut seen, mut together) = (0, 0);
        if let Some(pair) = self.prior.row(classes).map(|row| &self.prior.pairs[row]) {
            together = pair.together;
            for &(predicate, count) in &pair.predicates {
                let own = self.own.iter().filter(|&&names| names == [classes[0], predicate, classes[1]]).count() as u32;
                shares[predicate as usize] += (count - own) as f32;
                seen += count - own;
            }
        }
        let scale = 1.0 / (seen as f32 + PAIR_SMOOTHING);
        shares.iter_mut().for_each(|share| *share *= scale);
        *related = (seen.min(together) as f32 + 0.25) / (together as f32 + 2.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{BBox, Object, Relation};

    fn scene(triplets: &[[u32; 3]]) -> Scene {
        let object = |label| Object { label, bbox: BBox::new(0.0, 0.0, 9.0, 9.0), score: None };
        let relation = |&[subject, predicate, object]: &[u32; 3]| Relation { subject, predicate, object, score: None };
        Scene {
            objects: vec![object(0), object(1), object(2)],
            relations: triplets.iter().map(relation).collect(),
            ..Default::default()
        }
    }

    fn vocabulary() -> Vocabulary {
        let names = |names: [&str; 3]| names.map(String::from).to_vec();
        Vocabulary {
            classes: names(["person", "horse", "hat"]),
            predicates: names(["ride", "wear", "feed"]),
            ..Default::default()
        }
    }

    fn row(prior: &Prior, ends: [u32; 2], own: &[[u32; 3]]) -> [f32; 4] {
        let mut row = [0.0; 4];
        prior.for_image(&[0, 1, 2], own).write(ends, &mut row);
        row
    }

    #[test]
    fn a_relation_to_oneself_is_not_counted() {
        let prior = Prior::count(&vocabulary(), [scene(&[[0, 0, 1], [0, 2, 0]]), scene(&[[0, 0, 1]])].into_iter());
        assert_eq!(prior.pairs, [ClassPair { classes: [0, 1], predicates: vec![(0, 2)], together: 2, overlapping: 2 }]);
        let stored = Prior::read(&TensorFile::in_memory(&prior.to_bytes().unwrap()).unwrap(), &vocabulary()).unwrap();
        assert_eq!(stored.pairs, prior.pairs);
    }

    #[test]
    fn an_image_does_not_see_its_own_triplets() {
        let scenes = [scene(&[[0, 0, 1]]), scene(&[[0, 2, 1]]), scene(&[[0, 2, 1], [0, 2, 1]])];
        let prior = Prior::count(&vocabulary(), scenes.iter().cloned());
        let [_, ride, wear, feed] = row(&prior, [0, 1], &[]);
        assert!(feed > ride && ride > wear && (ride + wear + feed - 1.0).abs() < 1e-6);
        let [_, ride, _, feed] = row(&prior, [0, 1], &[counted(&scenes[1]), counted(&scenes[2])].concat());
        assert!(ride > feed);
    }
}

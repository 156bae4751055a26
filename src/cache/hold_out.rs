//! Holding images out without dividing a group, or a run of near-duplicates.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Labels, Signatures};
use crate::scene::{TRAIN, VAL, held_out_sets};

/// Each image's link toward the first of its set.
struct Sets(Vec<usize>);

impl Sets {
    fn first(&mut self, mut image: usize) -> usize {
        while self.0[image] != image {
            self.0[image] = self.0[self.0[image]];
            image = self.0[image];
        }
        image
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.first(a), self.first(b));
        self.0[a.max(b)] = a.min(b);
    }
}

impl Labels {
    /// Divides `images` into sets, each sorted by name, that near-duplicates join and, if `by_group`, groups too.
    pub fn sets(&self, images: &[usize], signatures: Option<&Signatures>, by_group: bool) -> Vec<Vec<usize>> {
        let (mut sets, mut firsts) = (Sets(Vec::from_iter(0..self.len())), HashMap::new());
        for &image in images.iter().filter(|&&image| by_group && !self.group(image).is_empty()) {
            sets.join(image, *firsts.entry(self.group(image)).or_insert(image));
        }
        signatures.iter().for_each(|signatures| signatures.each_pair(images, |a, b| sets.join(a, b)));
        let mut members = IndexMap::<usize, Vec<usize>>::new();
        images.iter().for_each(|&image| members.entry(sets.first(image)).or_default().push(image));
        members.values_mut().for_each(|set| set.sort_by_key(|&image| &self.names()[image]));
        members.into_values().collect()
    }

    /// The sets that go whole to one side when about a `share` of `images` is held out.
    ///
    /// Near-duplicates that chain over much of the dataset cannot all stay together. They then come apart into their
    /// groups, and those without one into stretches of neighbouring names.
    pub fn sets_to_hold_out(&self, images: &[usize], signatures: &Signatures, share: f64) -> Vec<Vec<usize>> {
        let wanted = (share * images.len() as f64).ceil().max(1.0) as usize;
        let divide = |set: Vec<usize>| {
            if set.len() <= 3 * wanted {
                return vec![set];
            }
            let (alone, grouped): (Vec<usize>, Vec<usize>) =
                set.iter().partition(|&&image| self.group(image).is_empty());
            alone.chunks(wanted).map(Vec::from).chain(self.sets(&grouped, None, true)).collect()
        };
        self.sets(images, Some(signatures), true).into_iter().flat_map(divide).collect()
    }

    /// By image: whether it is among the `share` of train that stands in for a val split.
    pub fn hold_out(&self, signatures: &Signatures, share: f64) -> Vec<bool> {
        let (sets, mut held_out) =
            (self.sets_to_hold_out(&self.images_of(TRAIN), signatures, share), vec![false; self.len()]);
        let named = Vec::from_iter(sets.iter().map(|set| (self.names()[set[0]].as_str(), set.len())));
        for (set, taken) in sets.iter().zip(held_out_sets(VAL, &named, share)) {
            set.iter().for_each(|&image| held_out[image] = taken);
        }
        held_out
    }
}

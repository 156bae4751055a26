//! The picture of a prediction, where nobody has said how many relations it should show.

use std::collections::HashSet;

use image::RgbImage;

use crate::scene::{Relation, Scene, Vocabulary};

const DRAWN: usize = 6;

pub(crate) fn draw_best(photo: &RgbImage, scene: &Scene, vocabulary: &Vocabulary) -> RgbImage {
    super::draw(photo, &worth_drawing(scene), vocabulary, DRAWN)
}

/// Leaves out what would only fill a picture up: relations far weaker than the best, and all but the best between two
/// objects, since "sky above car" leaves nothing for "car under sky" to say.
fn worth_drawing(scene: &Scene) -> Scene {
    let (mut scene, mut joined) = (scene.clone(), HashSet::new());
    let floor = scene.relations.first().and_then(|best| best.score).map(|best| best / 10.0);
    scene.relations.retain(|&Relation { subject, object, score, .. }| {
        score >= floor && joined.insert((subject.min(object), subject.max(object)))
    });
    scene
}

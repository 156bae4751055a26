//! Why a run is wrong: its misses by cause, and the training labels that look wrong themselves.

use image::RgbImage;
use minijinja::{Value, context};

use super::gallery::{row, thumbnail};
use crate::error::Result;
use crate::metrics::{Judged, MixUp, Summary, Tally};
use crate::scene::{Scene, Vocabulary};
use crate::text::{grouped, percent};

const PHOTO_SIDE: u32 = 400;

/// The longest list of predicates, classes or groups. `eval --json` has the rest.
const MOST_ROWS: usize = 100;

/// What a check of the training labels found.
#[derive(Default)]
pub(crate) struct Suspects {
    pub mix_ups: Vec<MixUp>,
    cards: Vec<Value>,
}

impl Suspects {
    /// `scene` is the label's own.
    pub fn add(
        &mut self,
        label: &Judged,
        scene: &Scene,
        vocabulary: &Vocabulary,
        photo: Option<RgbImage>,
    ) -> Result<()> {
        let [width, height] = scene.size.or(photo.as_ref().map(|photo| photo.dimensions().into())).unwrap_or([1, 1]);
        let likeliest = &vocabulary.predicates[label.likeliest()];
        let note = format!("{:.2}% likely; the model says “{likeliest}”", 100.0 * label.chance());
        self.cards.push(context! {
            image => &scene.image,
            group => &scene.group,
            jpeg => photo.map(|photo| thumbnail(photo, PHOTO_SIDE)).transpose()?,
            width,
            height,
            row => row(scene, &label.relation, false, note, vocabulary),
        });
        Ok(())
    }

    pub(super) fn shown(&self) -> Value {
        let mix_ups: Value = self.mix_ups.iter().map(ToString::to_string).collect();
        context! { mix_ups, cards => self.cards.iter().collect::<Value>() }
    }
}

/// A bar for each task, and lists of bars for the first.
pub(super) fn breakdown(summaries: &[Summary]) -> Option<Value> {
    let bar = |name: &str, tally: &Tally| {
        context! { name, support => grouped(tally.support), shares => tally.shares().map(percent).into_iter().collect::<Value>() }
    };
    let of_task =
        |summary: &Summary| Some(bar(&summary.about.task?.to_string(), &summary.about.breakdown.as_ref()?.all));
    let first = summaries.first()?.about.breakdown.as_ref()?;
    let lists =
        [("predicate", &first.predicate), ("class", &first.class), ("box size", &first.size), ("group", &first.group)];
    let lists = lists.into_iter().filter(|(_, tallies)| !tallies.is_empty()).map(|(title, tallies)| {
        let rows: Value = tallies.iter().take(MOST_ROWS).map(|tally| bar(&tally.name, tally)).collect();
        context! { title, rows, more => tallies.len().saturating_sub(MOST_ROWS) }
    });
    let tasks =
        context! { title => "task", rows => summaries.iter().filter_map(of_task).collect::<Value>(), more => 0 };
    Some(
        context! { causes => Tally::COUNTS.into_iter().collect::<Value>(), lists => [tasks].into_iter().chain(lists).collect::<Value>() },
    )
}

//! Which of a file's arrays is which, under the names that extraction scripts give them.

use std::collections::BTreeMap;

use super::arrays::{Array, Arrays};
use crate::dataset::Unused;
use crate::error::{Result, bail};
use crate::text::few;

/// Each array's own name, then others. `image_size` is not among them, since scripts disagree on its order.
const NAMES: [&[&str]; 11] = [
    &["boxes", "bbox", "bboxes", "box", "pred_boxes", "rois"],
    &["features", "x", "feat", "feats", "feature", "box_features", "roi_features"],
    &["labels", "classes", "pred_classes", "objects_id", "class_ids"],
    &["scores", "objects_conf", "conf", "confidences"],
    &["size"],
    &["annotated_boxes"],
    &["annotated_features"],
    &["grid"],
    &["width", "image_w", "img_w", "image_width"],
    &["height", "image_h", "img_h", "image_height"],
    &["count", "num_bbox", "num_boxes"],
];

/// The user's own names for some arrays.
#[derive(Clone, Debug, Default)]
pub(crate) struct ArrayNames(BTreeMap<&'static str, String>);

impl ArrayNames {
    /// From `KEY=NAME` each.
    pub fn new(assignments: &[String]) -> Result<Self> {
        let parse = |assignment: &String| {
            let (key, name) = assignment.split_once('=').unwrap_or_default();
            match NAMES.iter().find(|names| names[0].eq_ignore_ascii_case(key.trim())) {
                Some(names) => Ok((names[0], name.trim().to_owned())),
                None => {
                    bail!("--array {assignment}: expected KEY=NAME"; "the keys are {}", few(NAMES.map(|names| names[0]), 20))
                }
            }
        };
        assignments.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The arrays that an import knows, of a file that has those of `present`. `read` gives one by its name there.
    pub(super) fn pick(
        &self,
        mut present: Vec<String>,
        mut read: impl FnMut(&str) -> Result<Array>,
    ) -> Result<(Arrays, Unused)> {
        present.sort();
        let (mut arrays, mut left) = (Arrays::new(), present.clone());
        for names in NAMES {
            let (key, given) = (names[0], self.0.get(names[0]));
            let is_needed = given.is_some() || ["boxes", "features"].contains(&key);
            let is_free = |name: &String| !self.0.values().any(|taken| taken == name);
            let like = |names: &[&str]| {
                Vec::from_iter(
                    present
                        .iter()
                        .filter(|name| is_free(name) && names.iter().any(|known| known.eq_ignore_ascii_case(name))),
                )
            };
            let (own, others) = (
                given.map_or_else(
                    || like(&names[..1]),
                    |name| Vec::from_iter(present.iter().find(|found| *found == name)),
                ),
                like(&names[1..]),
            );
            let (name, array) = match (&own[..], &others[..]) {
                ([name], _) => (*name, read(name).map_err(|error| error.within(name))?),
                ([], [name]) if given.is_none() && is_needed => {
                    (*name, read(name).map_err(|error| error.within(name))?)
                }
                _ if is_needed => bail!(
                    "it has no array named {}, only [{}]", given.map_or(key, String::as_str), few(&present, 10);
                    "say which holds the {key} with `--array {key}=NAME`"
                ),
                // Under another name it may be something else, such as a list of the classes' names.
                ([], [name]) => match read(name).ok().filter(|array| is_one_a_row(key, array, &arrays)) {
                    Some(array) => (*name, array),
                    None => continue,
                },
                _ => continue,
            };
            left.retain(|other| other != name);
            arrays.insert(key, array.without_batch(key));
        }
        fold_scalars(&mut arrays)?;
        let mut unused = Unused::default();
        left.iter().for_each(|name| unused.add(name));
        Ok((arrays, unused))
    }
}

fn is_one_a_row(key: &str, array: &Array, arrays: &Arrays) -> bool {
    array.values.len() == if ["labels", "scores"].contains(&key) { arrays["boxes"].values.len() / 4 } else { 1 }
}

/// Makes a size of a width and a height, and cuts off the rows that only pad the arrays past their count.
fn fold_scalars(arrays: &mut Arrays) -> Result<()> {
    let mut scalar = |key| match arrays.remove(key).map(|array| array.values).as_deref() {
        None => Ok(None),
        Some(&[value]) => Ok(Some(value)),
        Some(values) => bail!("{key} holds {} numbers, expected one", values.len()),
    };
    let (width, height, count) = (scalar("width")?, scalar("height")?, scalar("count")?);
    if let Some(size) = width.zip(height).map(<[f32; 2]>::from) {
        let stated = arrays.entry("size").or_insert(Array { shape: vec![2], values: size.into(), half: false });
        if stated.values != size {
            bail!("size is {:?}, but the width and height beside it are {size:?}", stated.values);
        }
    }
    let Some(count) = count else { return Ok(()) };
    for (key, array) in arrays.iter_mut().filter(|(key, _)| ["boxes", "features", "labels", "scores"].contains(key)) {
        let rows = array.shape.first().copied().unwrap_or(0);
        if !(0.0..=rows as f32).contains(&count) {
            bail!("the count of boxes is {count}, and {key} has {rows}");
        }
        array.values.truncate(array.values.len() / rows.max(1) * count as usize);
        array.shape.iter_mut().take(1).for_each(|rows| *rows = count as usize);
    }
    Ok(())
}

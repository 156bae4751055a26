//! Boxes, scene graphs and vocabularies: the words that every other module speaks.

mod bbox;
mod graph;
mod split;
mod task;
mod vocabulary;

pub use bbox::BBox;
pub(crate) use graph::{Exif, Object, Relation, Scene};
pub(crate) use split::{TEST, TRAIN, VAL, name_hash, name_share};
pub use task::Task;
pub(crate) use vocabulary::Vocabulary;

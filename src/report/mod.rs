//! Pictures, pages and curves.

mod picture;
pub(crate) mod tensorboard;

pub(crate) use picture::draw;

//! Pictures, pages and curves.

pub(crate) mod comparison;
pub(crate) mod page;
mod picture;
pub(crate) mod tensorboard;

pub(crate) use picture::{draw, save};

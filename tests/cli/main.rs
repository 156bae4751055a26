//! The real program, run as users run it.

mod datasets;
mod detectors;
mod lamps;
mod memory;
mod predict;
mod reports;
mod resume;
mod score;
mod support;
mod tiny_detector;
mod training;

//! The real program, run as users run it.

mod datasets;
mod detectors;
mod reports;
mod score;
mod support;
mod tiny_detector;

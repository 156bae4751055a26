//! The real program, run as users run it.

mod datasets;
mod reports;
mod detectors;
mod score;
mod support;
mod tiny_detector;

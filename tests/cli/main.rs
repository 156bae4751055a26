//! The real program, run as users run it.

mod cache_growth;
mod cache_trust;
mod datasets;
mod detectors;
mod extract;
mod import;
mod interop;
mod lab;
mod lamps;
mod memory;
mod predict;
mod released;
mod reports;
mod resume;
mod score;
mod stored;
mod support;
mod tiny_detector;
mod training;

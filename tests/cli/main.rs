//! The real program, run as users run it.

mod datasets;
mod score;
mod support;
mod tiny_detector;

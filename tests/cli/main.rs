//! The real program, run as users run it.

mod score;
mod support;
mod tiny_detector;

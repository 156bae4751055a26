//! What the commands that fill a cache have in common.

use std::process::ExitCode;

use super::terminal::Terminal;
use super::{PARTLY, output};
use crate::error::Result;
use crate::progress::Progress;
use crate::text::{count, grouped};

pub(super) fn status(skipped: usize, accept_skips: bool, terminal: &Terminal) -> ExitCode {
    if skipped == 0 || accept_skips {
        return ExitCode::SUCCESS;
    }
    let skipped = count(skipped, "image");
    terminal.warn(&format!("{skipped} skipped, whose triplets count as missed; --accept-skips makes this no failure"));
    ExitCode::from(PARTLY)
}

pub(super) fn print_found(found: Option<usize>, annotated_boxes: usize) -> Result<()> {
    match found.filter(|_| annotated_boxes > 0) {
        Some(found) => output::line(format!(
            "the detector found {} of {} ({:.1}%) at IoU 0.5",
            grouped(found),
            count(annotated_boxes, "annotated box"),
            100.0 * found as f64 / annotated_boxes as f64
        )),
        None => Ok(()),
    }
}

//! The time and the device's counters over each stage of real training or evaluation.

use std::sync::Mutex;
use std::time::Instant;

use serde::Serialize;

use crate::device::{Counter, Counts};
use crate::error::Result;
use crate::progress::Progress;

/// An epoch's steps, or one task's evaluation.
#[derive(Debug, Serialize)]
pub(crate) struct Stage {
    pub name: String,
    pub images: u64,
    pub seconds: f64,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Default)]
struct Stages {
    /// The stage in hand, with the totals at its start.
    open: Mutex<Option<(Stage, Instant)>>,
    done: Mutex<Vec<Stage>>,
}

impl Progress for Stages {
    fn begin(&self, stage: &str, total: u64, unit: &str) {
        self.end();
        let stage = Stage { name: stage.into(), images: total, seconds: 0.0, counts: Counter::totals() };
        *self.open.lock().expect("nothing panics with it") = (unit == "images").then(|| (stage, Instant::now()));
    }

    fn end(&self) {
        if let Some((stage, started)) = self.open.lock().expect("nothing panics with it").take() {
            let (seconds, counts) = (started.elapsed().as_secs_f64(), Counter::totals().since(stage.counts));
            self.done.lock().expect("nothing panics with it").push(Stage { seconds, counts, ..stage });
        }
    }
}

/// The stages that `work` reports. Their operations are counted too, which slows it a little.
pub(crate) fn stages<T>(work: impl FnOnce(&dyn Progress) -> Result<T>) -> Result<(T, Vec<Stage>)> {
    let (_counter, stages) = (Counter::start(), Stages::default());
    let outcome = work(&stages)?;
    Ok((outcome, stages.done.into_inner().expect("nothing panics with it")))
}

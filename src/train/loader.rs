//! An epoch's steps as pieces, assembled ahead of the device by another thread.

use std::sync::mpsc::{self, Receiver, Sender};

use rayon::prelude::*;

use super::order::{WINDOW, epoch_order};
use crate::cache::Corpus;
use crate::error::Result;
use crate::head::{Blueprint, ObjectBatch, PairBatch, Sample, Shown, Targets};
use crate::infer::Cut;
use crate::random::Random;

/// Images that are sampled at once, so that the host's memory does not grow with the batch size either.
const SAMPLED: usize = 512;

/// Pieces that are assembled at once, and that may wait for the device.
const AHEAD: usize = 8;

/// Whole images that are on the device together.
pub(crate) struct Piece {
    pub objects: ObjectBatch,
    pub labels: Vec<i64>,
    /// One batch, or several for a single image with more pairs than the cut allows.
    pub pairs: Vec<PairBatch>,
    pub targets: Targets,
    /// Images in the whole step.
    pub step_images: usize,
    pub ends_step: bool,
}

pub(super) fn cost(blueprint: &Blueprint, sample: &Sample) -> usize {
    blueprint.objects_as_pairs(sample.graph.len(), sample.graph.image.detection_boxes.len()) + sample.pairs.len()
}

impl Piece {
    /// A step of its own. `objects` is a batch whose buffers can be used again.
    pub fn new(blueprint: &Blueprint, samples: &[Sample], cut: Cut, mut objects: ObjectBatch) -> Self {
        let keys: Vec<u64> = samples.iter().map(|sample| sample.key).collect();
        objects.gather(blueprint, &Vec::from_iter(samples.iter().map(|sample| &sample.graph)), &keys);
        let shown: Vec<Shown> =
            samples.par_iter().with_min_len(16).map(|s| Shown::new(blueprint, &s.graph, &s.own)).collect();
        let gather = |pairs: &[&[[u32; 2]]], skipped| PairBatch::gather(blueprint, &shown, pairs, &keys, skipped);
        let pairs = match samples {
            [only] if only.pairs.len() > cut.pairs() => {
                only.pairs.chunks(cut.pairs()).enumerate().map(|(i, pairs)| gather(&[pairs], i * cut.pairs())).collect()
            }
            _ => vec![gather(&Vec::from_iter(samples.iter().map(|sample| sample.pairs.as_slice())), 0)],
        };
        let labels = samples.iter().flat_map(|sample| &sample.graph.labels).map(|&label| label.into()).collect();
        Self { objects, labels, pairs, targets: Targets::gather(samples), step_images: samples.len(), ends_step: true }
    }
}

/// The training images, and how they are shown.
#[derive(Clone, Copy)]
pub(crate) struct Loader<'a> {
    pub blueprint: &'a Blueprint,
    pub corpus: &'a Corpus,
    /// All of them have features.
    pub images: &'a [usize],
}

pub(crate) struct Pieces {
    ready: Receiver<Result<Piece>>,
    spare: Sender<ObjectBatch>,
}

impl Pieces {
    pub fn next(&self) -> Result<Option<Piece>> {
        self.ready.recv().ok().transpose()
    }

    /// Hands a piece's buffers back, to be filled again.
    pub fn recycle(&self, piece: Piece) {
        // The loader may have finished.
        let _ = self.spare.send(piece.objects);
    }
}

impl<'a> Loader<'a> {
    pub fn steps_per_epoch(&self) -> usize {
        self.images.len().div_ceil(self.blueprint.settings.batch_size)
    }

    /// What `image` teaches at `step`, which depends on nothing else but the seed.
    pub fn sample(&self, image: usize, step: usize) -> Result<Sample<'a>> {
        let example = self.corpus.example(image)?.expect("training images have features");
        let random = Random::keyed(&example.scene.image, &[self.blueprint.settings.seed.into(), step as u64]);
        Ok(Sample::new(self.blueprint, example, random))
    }

    /// Calls `consume` with the pieces from `step`, counted over the whole run, to the end of its epoch.
    pub fn pieces<T>(&self, step: usize, cut: Cut, consume: impl FnOnce(&Pieces) -> T) -> T {
        let (ready_out, ready) = mpsc::sync_channel(AHEAD);
        let (spare, spare_in) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if let Err(error) = self.produce(step, cut, &spare_in, |piece| ready_out.send(Ok(piece)).is_ok()) {
                    // Nobody may be listening any more.
                    let _ = ready_out.send(Err(error));
                }
            });
            consume(&Pieces { ready, spare })
        })
    }

    /// Stops early when `deliver` says that nobody wants more.
    fn produce(
        &self,
        first: usize,
        cut: Cut,
        spare: &Receiver<ObjectBatch>,
        deliver: impl Fn(Piece) -> bool,
    ) -> Result<()> {
        let (blueprint, per_epoch, batch_size) =
            (self.blueprint, self.steps_per_epoch(), self.blueprint.settings.batch_size);
        let order = epoch_order(self.images, blueprint.settings.seed.into(), first / per_epoch);
        let start = first % per_epoch * batch_size;
        let mut windows = order.chunks(WINDOW).enumerate().skip(start / WINDOW).peekable();
        let steps = order[start..].chunks(batch_size).zip(first..);
        let mut shares = steps.flat_map(|(images, step)| {
            let count = images.len().div_ceil(SAMPLED);
            images.chunks(SAMPLED).zip(1..).map(move |(some, nth)| Share {
                images: some,
                step,
                step_images: images.len(),
                ends_step: nth == count,
            })
        });

        let (mut position, together) = (start, (SAMPLED / batch_size).clamp(1, AHEAD));
        while let shares @ [_, ..] = Vec::from_iter(shares.by_ref().take(together)).as_slice() {
            position += shares.iter().map(|share| share.images.len()).sum::<usize>();
            while let Some((_, window)) = windows.next_if(|(window, _)| window * WINDOW < position + WINDOW / 2) {
                self.corpus.will_need(window, blueprint.cells() > 0);
            }
            let sample = |share: &Share| {
                share.images.par_iter().with_min_len(16).map(|&image| self.sample(image, share.step)).collect()
            };
            let samples: Vec<Vec<Sample>> = shares.par_iter().map(sample).collect::<Result<_>>()?;
            let mut planned = Vec::new();
            for (share, samples) in shares.iter().zip(&samples) {
                let mut left = samples.as_slice();
                while let Some(samples) = left.split_off(..cut.take(left.iter().map(|sample| cost(blueprint, sample))))
                {
                    planned.push((samples, share.step_images, share.ends_step && left.is_empty()));
                }
            }
            for planned in planned.chunks(AHEAD) {
                let buffers: Vec<ObjectBatch> = planned.iter().map(|_| spare.try_recv().unwrap_or_default()).collect();
                let assemble =
                    |(&(samples, step_images, ends_step), buffers): (&(&[Sample], usize, bool), ObjectBatch)| Piece {
                        step_images,
                        ends_step,
                        ..Piece::new(blueprint, samples, cut, buffers)
                    };
                if !planned.par_iter().zip(buffers).map(assemble).collect::<Vec<_>>().into_iter().all(&deliver) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// A step's images, or [`SAMPLED`] of them.
struct Share<'a> {
    images: &'a [usize],
    step: usize,
    step_images: usize,
    ends_step: bool,
}

//! An epoch's steps, sampled and assembled by other threads ahead of their use.

use std::sync::mpsc;

use rayon::prelude::*;

use super::order::{WINDOW, epoch_order};
use super::{Sample, Sampler};
use crate::cache::LabelledCache;
use crate::error::Result;
use crate::threads::in_parallel;

/// Small steps are assembled together, up to this many images, so that they share the fixed costs of an upload.
pub(crate) const GROUP: usize = 128;

/// Images that are sampled at once, so that the host's memory does not grow with the batch size either.
const SAMPLED: usize = 512;

/// The most groups that are assembled at once, and that may wait for their use.
pub(crate) const AHEAD: usize = 4;

/// Where some images stand in training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// Counted from 0 over the whole run.
    pub step: usize,
    /// Images in the whole step.
    pub step_images: usize,
    /// Whether these are its last.
    pub ends_step: bool,
}

/// A step's images, or [`SAMPLED`] of them.
pub(crate) struct Share<'a> {
    pub position: Position,
    pub samples: Vec<Sample<'a>>,
}

/// The training images, and how they are shown.
#[derive(Clone, Copy)]
pub(crate) struct Loader<'a> {
    pub data: &'a LabelledCache,
    /// All of them have features.
    pub images: &'a [usize],
    pub sampler: &'a Sampler,
    pub seed: u64,
    pub batch_size: usize,
    /// Whether to read the grid ahead too.
    pub grid: bool,
}

impl<'a> Loader<'a> {
    /// No group has more images than this.
    pub const MOST_AT_ONCE: usize = SAMPLED;

    pub fn steps_per_epoch(&self) -> usize {
        self.images.len().div_ceil(self.batch_size)
    }

    pub fn sample(&self, image: usize, step: usize) -> Result<Sample<'a>> {
        let example = self.data.example(image)?.expect("training images have features");
        Ok(self.sampler.at_step(image, example, self.seed, step))
    }

    /// Gives `consume`, in order, what `assemble` makes of each group of steps from that of `step` to the epoch's end.
    ///
    /// Groups are counted from the start of the epoch, so the first may begin before `step`. A resumed run then
    /// rounds as an unbroken one does.
    pub fn read_ahead<T: Send, R>(
        &self,
        step: usize,
        assemble: impl Fn(&[Share]) -> T + Sync,
        consume: impl FnOnce(&mut (dyn Iterator<Item = Result<T>> + Send)) -> R,
    ) -> R {
        let (sender, ready) = mpsc::sync_channel(AHEAD);
        std::thread::scope(|scope| {
            let assemble = &assemble;
            scope.spawn(move || in_parallel(|| self.produce(step, assemble, move |group| sender.send(group).is_ok())));
            consume(&mut ready.into_iter())
        })
    }

    /// Stops early when `deliver` says that nobody wants more.
    fn produce<T: Send>(
        &self,
        step: usize,
        assemble: &(impl Fn(&[Share]) -> T + Sync),
        deliver: impl Fn(Result<T>) -> bool,
    ) {
        let (per_epoch, together) = (self.steps_per_epoch(), (GROUP / self.batch_size).max(1));
        let order = epoch_order(self.images, self.seed, step / per_epoch);
        let first = step - step % per_epoch % together;
        let mut read = first % per_epoch * self.batch_size;
        let mut windows = order.chunks(WINDOW).enumerate().skip(read / WINDOW).peekable();
        let shares = order[read..].chunks(self.batch_size).zip(first..).flat_map(|(images, step)| {
            let (step_images, count) = (images.len(), images.len().div_ceil(SAMPLED));
            let position = move |nth| Position { step, step_images, ends_step: nth == count };
            images.chunks(SAMPLED).zip(1..).map(move |(some, nth)| (position(nth), some))
        });

        let at_once = (rayon::current_num_threads() / 2).clamp(1, AHEAD);
        for groups in Vec::from_iter(shares).chunks(together * at_once) {
            read += groups.iter().map(|(_, images)| images.len()).sum::<usize>();
            while let Some((_, window)) = windows.next_if(|(window, _)| window * WINDOW < read + WINDOW / 2) {
                self.data.will_need(window, self.grid);
            }
            let share = |&(position, images): &(Position, &[usize])| {
                let samples = images.par_iter().with_min_len(GROUP / 2).map(|&image| self.sample(image, position.step));
                Ok(Share { position, samples: samples.collect::<Result<_>>()? })
            };
            let group = |shares: &[_]| Ok(assemble(&shares.iter().map(share).collect::<Result<Vec<_>>>()?));
            if !groups.par_chunks(together).map(group).collect::<Vec<_>>().into_iter().all(&deliver) {
                return;
            }
        }
    }
}

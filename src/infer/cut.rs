//! How much work is on the device at once. This, and never the batch size, decides peak memory.

use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::head::Blueprint;

/// What a piece aims to take. A CPU is fastest on pieces that stay near its caches, and a card on large ones.
const CPU_PIECE_BYTES: u64 = 24 << 20;
const CARD_PIECE_BYTES: u64 = 512 << 20;

/// Below this, a piece's pairs take less memory than one image's objects, so cutting further only costs time.
const FEWEST_PAIRS: usize = 64;

/// The most pairs in a piece. An image's objects count as the pairs that would take as much memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut(usize);

impl Cut {
    /// The cut to try first. `asked` is the `run.piece_pairs` setting.
    pub fn first(blueprint: &Blueprint, device: &Device, asked: usize) -> Self {
        let bytes = if device.torch.is_cuda() { CARD_PIECE_BYTES } else { CPU_PIECE_BYTES };
        let sized = (bytes.min(device.budget.unwrap_or(bytes)) as usize / blueprint.pair_bytes()).max(FEWEST_PAIRS);
        Self(if asked > 0 { asked } else { sized })
    }

    #[cfg(test)]
    pub fn of(pairs: usize) -> Self {
        Self(pairs)
    }

    pub fn pairs(self) -> usize {
        self.0
    }

    /// Where [`Cut::shrink`] ends.
    pub fn smallest(self) -> Self {
        Self(self.0.min(FEWEST_PAIRS))
    }

    /// Halves the cut if `error` is a refused allocation. Any other error, or one at the smallest cut, is returned.
    pub fn shrink(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::OutOfMemory || *self == self.smallest() {
            return Err(error);
        }
        self.0 = (self.0 / 2).max(FEWEST_PAIRS);
        Ok(())
    }

    /// How many of the next images, which cost so many pairs each, make a piece: as many as fit, and at least one.
    pub fn take(self, costs: impl IntoIterator<Item = usize>) -> usize {
        let totals = costs.into_iter().scan(0, |total, cost| {
            *total += cost.max(1);
            Some(*total)
        });
        totals.take_while(|&total| total <= self.0).count().max(1)
    }
}

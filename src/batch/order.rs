//! The order in which an epoch visits the images: random, local on disk, and a pure function of seed and epoch.

use crate::random::Random;

/// Neighbours in the dataset are neighbours in the cache, so a block is one stretch of disk.
const BLOCK: usize = 64;

/// Images that are shuffled together, and read ahead together: about 200 MiB of features at the defaults.
pub(crate) const WINDOW: usize = 32 * BLOCK;

/// Shuffles blocks of `images`, then the images within each window. It does not depend on how the cache is sharded.
pub(crate) fn epoch_order(images: &[usize], seed: u64, epoch: usize) -> Vec<usize> {
    let mut random = Random::keyed("order", &[seed, epoch as u64]);
    let mut blocks: Vec<&[usize]> = images.chunks(BLOCK).collect();
    random.shuffle(&mut blocks);
    let mut order = blocks.concat();
    order.chunks_mut(WINDOW).for_each(|window| random.shuffle(window));
    order
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn an_epoch_visits_every_image_once_in_its_own_order() {
        let images: Vec<usize> = (0..10_000).collect();
        let order = epoch_order(&images, 1, 0);
        assert_eq!(order, epoch_order(&images, 1, 0));
        assert_ne!(order, epoch_order(&images, 1, 1));
        assert_ne!(order, epoch_order(&images, 2, 0));
        assert_eq!((order.len(), order.iter().collect::<HashSet<_>>().len()), (10_000, 10_000));
    }

    #[test]
    fn a_window_reads_few_blocks_and_a_batch_mixes_many() {
        let order = epoch_order(&Vec::from_iter(0..100_000), 1, 0);
        let blocks = |images: &[usize]| images.iter().map(|image| image / BLOCK).collect::<HashSet<_>>().len();
        assert!(order.chunks(WINDOW).all(|window| blocks(window) <= WINDOW / BLOCK + 2));
        assert!(order.chunks_exact(64).all(|batch| blocks(batch) >= 16));
    }
}

//! Cutting an epoch's images into batches, and dealing those out to the ranks.

/// `images` come with their pairs. A batch ends when it is full, or before an image that would take it past `max_pairs`.
pub(super) fn cut(images: &[(usize, usize)], batch_size: usize, max_pairs: usize) -> Vec<Vec<usize>> {
    let (mut batches, mut pairs): (Vec<Vec<usize>>, usize) = (Vec::new(), 0);
    for &(image, more) in images {
        match batches.last_mut().filter(|batch| batch.len() < batch_size && more <= max_pairs - pairs) {
            Some(batch) => {
                batch.push(image);
                pairs += more;
            }
            None => {
                batches.push(vec![image]);
                pairs = more;
            }
        }
    }
    batches
}

/// Every rank gets as many batches, and every image goes to one. The last batches are halved until their number
/// divides, so a batch is empty only where each of the others is a single image.
pub(super) fn deal(mut batches: Vec<Vec<usize>>, rank: usize, world_size: usize) -> Vec<Vec<usize>> {
    while !batches.len().is_multiple_of(world_size) {
        let recent = batches.len().saturating_sub(world_size)..batches.len();
        let largest = recent.max_by_key(|&batch| batches[batch].len()).filter(|&batch| batches[batch].len() > 1);
        match largest.or_else(|| batches.iter().rposition(|batch| batch.len() > 1)) {
            Some(batch) => {
                let half = batches[batch].len().div_ceil(2);
                let rest = batches[batch].split_off(half);
                batches.insert(batch + 1, rest);
            }
            None => batches.resize(batches.len().next_multiple_of(world_size), Vec::new()),
        }
    }
    batches.into_iter().skip(rank).step_by(world_size).collect()
}

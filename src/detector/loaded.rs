//! A detector on its device: its network, and the two jobs that are done with what the network sees.

use tch::Tensor;

use super::linear::Target;
use super::pool::{GRID_SIDE, Pooling};
use super::propose::Proposer;
use super::{Input, Network, Preprocess, Seen};
use crate::cache::{Detection, ImageFeatures};
use crate::device::{download, upload};
use crate::error::Result;
use crate::scene::BBox;

/// A photo, with boxes in its pixels that want features.
pub(crate) type Job<'a> = (&'a Input, &'a [BBox]);

/// Call it inside [`crate::device::guard`].
pub(crate) struct Detector {
    pub(super) network: Box<dyn Network>,
    /// Without one there are no detections, and the given boxes alone get features.
    pub(super) proposer: Option<Proposer>,
    pub(super) pooling: Pooling,
    pub(super) preprocess: Preprocess,
    pub(super) target: Target,
}

/// A batch whose pass through the network is queued. `photos` is their places among the jobs.
struct Proposing<'a> {
    photos: &'a [usize],
    seen: Seen,
    candidates: Option<Tensor>,
}

/// A batch whose pooling is queued.
struct Pooled<'a> {
    photos: &'a [usize],
    detections: Vec<Vec<Detection>>,
    /// `[images, the most boxes of any, width]`, and `[images, cells, grid width]`.
    features: Tensor,
    grid: Tensor,
}

impl Detector {
    /// Each photo's detections, and features of those and of its given boxes. Photos may differ in size, and at most
    /// `batch` of one size go through the network together.
    ///
    /// The host waits for the device once a batch, for that batch's candidates and the previous one's features. It then
    /// queues the next batch before it chooses among the candidates, so a GPU works meanwhile.
    pub fn detect(&self, jobs: &[Job], batch: usize) -> Result<Vec<ImageFeatures>> {
        let _no_gradients = tch::no_grad_guard();
        let mut order: Vec<usize> = (0..jobs.len()).collect();
        order.sort_by_key(|&i| jobs[i].0.size);
        let mut batches =
            order.chunk_by(|&a, &b| jobs[a].0.size == jobs[b].0.size).flat_map(|alike| alike.chunks(batch));
        let mut next = || batches.next().map(|photos| self.look(jobs, photos)).transpose();

        let mut images = vec![ImageFeatures::default(); jobs.len()];
        let (mut proposing, mut pooled) = (next()?, None::<Pooled>);
        while proposing.is_some() || pooled.is_some() {
            let candidates = proposing.as_ref().and_then(|batch| batch.candidates.as_ref());
            let wanted = candidates.into_iter().chain(pooled.iter().flat_map(|batch| [&batch.features, &batch.grid]));
            let wanted = Vec::from_iter(wanted.map(|tensor| tensor.flatten(0, -1)));
            let values: Vec<f32> = if wanted.is_empty() { Vec::new() } else { download(&Tensor::cat(&wanted, 0)) };
            let (candidates, features) = values.split_at(candidates.map_or(0, Tensor::numel));
            drop(wanted);

            let seen = std::mem::replace(&mut proposing, next()?);
            let done = std::mem::replace(&mut pooled, seen.map(|seen| self.pool(jobs, seen, candidates)));
            done.into_iter().for_each(|done| done.deliver(jobs, features, &mut images));
        }
        Ok(images)
    }

    fn look<'a>(&self, jobs: &[Job], photos: &'a [usize]) -> Result<Proposing<'a>> {
        let inputs: Vec<&Input> = photos.iter().map(|&i| jobs[i].0).collect();
        let seen = self.network.forward(&self.preprocess.normalised(&inputs, self.target))?;
        let seen = Seen { extent: self.preprocess.extent(&inputs, self.target.device), ..seen };
        Ok(Proposing { photos, candidates: self.proposer.as_ref().map(|proposer| proposer.candidates(&seen)), seen })
    }

    /// `candidates` is the batch's, on the host.
    fn pool<'a>(&self, jobs: &[Job], Proposing { photos, seen, .. }: Proposing<'a>, candidates: &[f32]) -> Pooled<'a> {
        let each = candidates.len() / photos.len();
        let choose = |(nth, &photo): (usize, &usize)| match &self.proposer {
            Some(proposer) => proposer.choose(&candidates[nth * each..][..each], jobs[photo].0.photo),
            None => Vec::new(),
        };
        let detections: Vec<Vec<Detection>> = photos.iter().enumerate().map(choose).collect();
        let images = || photos.iter().map(|&photo| jobs[photo]).zip(&detections);
        let most = images().map(|((_, given), found)| found.len() + given.len()).max().unwrap_or(0);
        let boxes = images().flat_map(|((input, given), found)| {
            let [x, y] = input.photo.map(|side| 1.0 / side as f32);
            let boxes = found.iter().map(|detection| &detection.bbox).chain(given).map(move |bbox| bbox.scaled(x, y));
            boxes.chain(std::iter::repeat(BBox::default())).take(most).flat_map(<[f32; 4]>::from)
        });
        let boxes = upload(&Vec::from_iter(boxes), &[photos.len() as i64, most as i64, 4], self.target.device);
        let cells = grid_cells(self.target.device).expand([photos.len() as i64, -1, -1], false);
        Pooled {
            photos,
            detections,
            features: self.pooling.features(&seen, &boxes),
            grid: Pooling::grid(&seen, &cells),
        }
    }
}

impl Pooled<'_> {
    /// `values` is its features, then its grid, on the host.
    fn deliver(self, jobs: &[Job], values: &[f32], images: &mut [ImageFeatures]) {
        let (features, grid) = values.split_at(self.features.numel());
        let (width, count) = (self.features.size()[2] as usize, self.photos.len());
        for (nth, (&photo, detections)) in self.photos.iter().zip(self.detections).enumerate() {
            let (detected, given) = features[nth * features.len() / count..].split_at(detections.len() * width);
            images[photo] = ImageFeatures {
                detection_features: detected.to_vec(),
                annotated_features: given[..jobs[photo].1.len() * width].to_vec(),
                grid: grid[nth * grid.len() / count..][..grid.len() / count].to_vec(),
                detections,
            };
        }
    }
}

/// `[1, cells, 4]`: the grid's cells as fractions of the photo, top row first.
fn grid_cells(device: tch::Device) -> Tensor {
    let corners =
        (0..GRID_SIDE.pow(2)).flat_map(|i| [i % GRID_SIDE, i / GRID_SIDE, i % GRID_SIDE + 1, i / GRID_SIDE + 1]);
    upload(&Vec::from_iter(corners.map(|edge| edge as f32 / GRID_SIDE as f32)), &[1, -1, 4], device)
}

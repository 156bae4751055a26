//! How much work is on the device at once. This, and never the batch size, bounds peak memory.

use super::ModelSpec;
use crate::batch::Sample;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};

/// What a micro-batch aims to take. A CPU is fastest on one that stays near its caches. A GPU is fastest on a whole
/// step, so there it grows to hold one, up to the second figure.
const USUAL_BYTES: usize = 12 << 20;
const MOST_GPU_BYTES: usize = 512 << 20;

/// Below this, a micro-batch's pairs take less memory than one image's objects, so going further only costs time.
const FEWEST_PAIRS: usize = 64;

/// So many pairs' activations stay in a core's own cache.
const CACHED_PAIRS: usize = 512;

/// What there is of one image.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub objects: usize,
    /// Those that the classifier judges.
    pub detections: usize,
    pub pairs: usize,
}

impl Size {
    pub fn of(sample: &Sample) -> Self {
        Self { objects: sample.objects(), detections: sample.detection_labels.len(), pairs: sample.pairs() }
    }

    /// Roughly the bytes that the image's activations and their gradients take in a training step.
    pub fn step_bytes(self, spec: &ModelSpec) -> usize {
        let (head, vocabulary) = (spec.head.footprint(), &spec.vocabulary);
        let object = head.object + spec.scaling.prompt_mean.len() + 6 * vocabulary.classes.len();
        let pair = head.pair + 7 * (1 + vocabulary.predicates.len());
        size_of::<f32>() * (self.objects * object + self.detections * 320 + self.pairs * pair + head.image)
    }

    /// Roughly the bytes that its inputs take while they are computed, and its pairs' scores while they are ranked.
    pub fn input_bytes(self, spec: &ModelSpec) -> usize {
        let (classes, slots) = (spec.vocabulary.classes.len(), 1 + spec.vocabulary.predicates.len());
        let class_layer = spec.class_layer.as_ref().map_or(0, |layer| layer.weight.rows + 2 * classes);
        let grid = 3 * spec.cells() * spec.layout.grid_width / 2;
        let kept = self.objects * (3 * spec.layout.width / 2 + classes + 32) + self.detections * 48 + grid;
        // The objects' temporaries, the detections' and the pairs' do not live at the same time.
        let objects = self.objects * (class_layer + 6 * slots);
        let (detections, pairs) =
            (self.detections * 8 * self.detections.min(64), self.pairs * (224 + 4 * spec.cells() + 5 * slots));
        size_of::<f32>() * (kept + objects.max(detections).max(pairs))
    }
}

/// The most that a micro-batch holds, in pairs. An image's objects count as the pairs that would take as much memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limit {
    pairs: usize,
    /// What one more pair adds to [`Size::step_bytes`] and to [`Size::input_bytes`].
    pair_bytes: [usize; 2],
}

impl Limit {
    pub fn of_pairs(spec: &ModelSpec, pairs: usize) -> Self {
        let (one, none) = (Size { pairs: 1, ..Default::default() }, Size::default());
        Self { pairs, pair_bytes: [Size::step_bytes, Size::input_bytes].map(|of| of(one, spec) - of(none, spec)) }
    }

    /// The limit to try first for steps of about `step_bytes`.
    pub fn for_steps(spec: &ModelSpec, device: &Device, step_bytes: usize) -> Self {
        let most = if device.torch.is_cuda() { MOST_GPU_BYTES } else { USUAL_BYTES };
        let bytes = step_bytes.clamp(USUAL_BYTES, most).min(device.budget.map_or(most, |budget| budget as usize));
        let limit = Self::of_pairs(spec, 0);
        Self { pairs: (bytes / limit.pair_bytes[0]).max(FEWEST_PAIRS), ..limit }
    }

    /// The limit to try first for ranking, which takes only as much of it as its images fill.
    pub fn for_ranking(spec: &ModelSpec, device: &Device) -> Self {
        Self::for_steps(spec, device, usize::MAX)
    }

    pub fn pairs(self) -> usize {
        self.pairs
    }

    /// The most [`Size::step_bytes`] in a micro-batch.
    pub fn step_bytes(self) -> usize {
        self.pairs.saturating_mul(self.pair_bytes[0])
    }

    /// The most [`Size::input_bytes`] in an upload. Inputs take about a quarter of what activations do, so it holds
    /// several usual micro-batches. It holds one, with room to spare, of a large limit or of the smallest, where
    /// memory matters more than the number of uploads.
    pub fn input_bytes(self) -> usize {
        let several = if self.pairs > FEWEST_PAIRS { 2 * self.step_bytes().min(USUAL_BYTES) } else { 0 };
        several.max(self.step_bytes() / 2)
    }

    /// The most pairs that are ranked at once.
    pub fn ranked_pairs(self) -> usize {
        (self.input_bytes() / self.pair_bytes[1]).max(1)
    }

    /// The most pairs that go through a head at once outside training.
    pub fn inferred_pairs(self, device: tch::Device) -> usize {
        if device.is_cuda() { self.pairs } else { self.pairs.min(CACHED_PAIRS) }
    }

    /// Where [`Limit::shrink`] ends.
    pub fn smallest(self) -> Self {
        Self { pairs: self.pairs.min(FEWEST_PAIRS), ..self }
    }

    /// Halves it if `error` is a refused allocation. Any other error, or one at the smallest limit, is returned.
    pub fn shrink(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::OutOfMemory || *self == self.smallest() {
            return Err(error);
        }
        self.pairs = (self.pairs / 2).max(FEWEST_PAIRS);
        Ok(())
    }
}

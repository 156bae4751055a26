//! All that defines a model but its weights. It holds no tensors, so any thread may prepare batches from it.

use super::head::HeadSpec;
use super::{Prior, Scaling, heads};
use crate::batch::{ClassNumbers, Copied, Loader, Sampler};
use crate::cache::{ClassLayer, LabelledCache, Layout};
use crate::error::{Result, bail};
use crate::scene::{Task, Vocabulary};
use crate::settings::Settings;

pub(crate) struct ModelSpec {
    pub settings: Settings,
    pub vocabulary: Vocabulary,
    pub layout: Layout,
    pub class_layer: Option<ClassLayer>,
    pub prior: Prior,
    pub scaling: Scaling,
    pub head: Box<dyn HeadSpec>,
    pub sampler: Sampler,
}

impl ModelSpec {
    pub fn new(
        settings: Settings,
        vocabulary: Vocabulary,
        layout: Layout,
        class_layer: Option<ClassLayer>,
        prior: Prior,
        scaling: Scaling,
    ) -> Result<Self> {
        let head = heads::configure(&settings.head, layout)?;
        let sampler = Sampler {
            sampling: head.sampling(),
            positives: settings.sampling.positives,
            negatives: settings.sampling.negatives,
            contrastive: settings.loss.contrastive != [0.0; 3],
            layout,
            classes: ClassNumbers::new(&vocabulary.classes),
        };
        Ok(Self { settings, vocabulary, layout, class_layer, prior, scaling, head, sampler })
    }

    /// Counts the prior and measures the features over the training `images`.
    pub fn for_training(settings: Settings, data: &LabelledCache, images: &[usize]) -> Result<Self> {
        let (cache, labels) = (data.cache(), data.labels());
        let prior = Prior::count(labels.vocabulary(), images.iter().map(|&image| labels.scene(image)));
        let class_layer = cache.class_layer()?;
        let scaling = Scaling::measure(data, images, class_layer.as_ref())?;
        Self::new(settings, labels.vocabulary().clone(), cache.header().layout(), class_layer, prior, scaling)
    }

    pub fn loader<'a>(&'a self, data: &'a LabelledCache, images: &'a [usize]) -> Loader<'a> {
        let (seed, batch_size) = (self.settings.seed.into(), self.settings.batch_size);
        Loader { data, images, sampler: &self.sampler, seed, batch_size, grid: self.cells() > 0 }
    }

    /// An error that says why, if the cache's columns cannot serve `task`.
    pub fn check_serves(&self, task: Task) -> Result<()> {
        match (self.layout.width > 0, self.layout.annotated, task) {
            (true, true, _) | (true, false, Task::Sgdet) | (false, _, Task::Predcls | Task::Predicate) => Ok(()),
            (true, false, _) => bail!(
                "{task} needs features of the annotated boxes, and this cache has those of detections alone";
                "it serves sgdet; import the annotated boxes' features too for the other tasks"
            ),
            (false, ..) => bail!(
                "{task} needs a detector's features, and this cache holds boxes alone";
                "it serves predcls and predicate; extract with a detector for the other tasks"
            ),
        }
    }

    /// The tasks, of the three that papers report, that the cache can serve.
    pub fn tasks(&self) -> Vec<Task> {
        [Task::Predcls, Task::Sgcls, Task::Sgdet].into_iter().filter(|&task| self.check_serves(task).is_ok()).collect()
    }

    /// Cells of the grid that the head reads; 0 if it reads none.
    pub fn cells(&self) -> usize {
        if self.head.needs().grid { self.layout.grid_side.pow(2) } else { 0 }
    }

    /// The feature columns that the model reads.
    pub fn columns(&self) -> Copied {
        Copied { features: self.layout.width > 0, grid: self.cells() > 0 }
    }
}

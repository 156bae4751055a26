//! All that defines a model but its weights. It holds no tensors, so any thread may prepare batches from it.

use std::collections::HashMap;

use super::{Graph, Prior, Scaling, geometry, reldn};
use crate::cache::{ClassLayer, Corpus, Image, Layout};
use crate::error::{Result, bail};
use crate::scene::{Task, Vocabulary};
use crate::settings::{HeadKind, Settings};

pub(crate) struct Blueprint {
    pub settings: Settings,
    pub vocabulary: Vocabulary,
    pub layout: Layout,
    pub class_layer: Option<ClassLayer>,
    pub prior: Prior,
    pub scaling: Scaling,
    /// Each class's number, under its name and under that in lower case.
    class_numbers: HashMap<String, u32>,
}

impl Blueprint {
    pub fn new(
        settings: Settings,
        vocabulary: Vocabulary,
        layout: Layout,
        class_layer: Option<ClassLayer>,
        prior: Prior,
        scaling: Scaling,
    ) -> Self {
        let numbered = || vocabulary.classes.iter().cloned().zip(0..);
        let class_numbers = numbered().map(|(name, number)| (name.to_lowercase(), number)).chain(numbered()).collect();
        Self { settings, vocabulary, layout, class_layer, prior, scaling, class_numbers }
    }

    /// Counts the prior and measures the features over the training `images`.
    pub fn for_training(settings: Settings, corpus: &Corpus, images: &[usize]) -> Result<Self> {
        let (cache, labels) = (corpus.cache(), corpus.labels());
        let prior = Prior::count(labels.vocabulary(), images.iter().map(|&image| labels.scene(image)));
        let class_layer = cache.class_layer()?;
        let scaling = Scaling::measure(corpus, images, class_layer.as_ref())?;
        Ok(Self::new(settings, labels.vocabulary().clone(), cache.header().layout(), class_layer, prior, scaling))
    }

    /// The detector's label of each detection, where the model has a class of that name.
    pub(super) fn detection_labels(&self, image: &Image) -> Vec<Option<u32>> {
        let number = |&label: &i32| match image.label_names.get(label as usize)? {
            // Unless the labels have changed since extraction, the two are numbered alike.
            name if self.vocabulary.classes.get(label as usize) == Some(name) => Some(label as u32),
            name => self.class_numbers.get(name).or_else(|| self.class_numbers.get(&name.to_lowercase())).copied(),
        };
        image.detection_labels.iter().map(number).collect()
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
        if self.settings.head.kind == HeadKind::Reldn { self.layout.grid_side.pow(2) } else { 0 }
    }

    /// Values that the host computes for each pair.
    pub(super) fn pair_width(&self) -> usize {
        match self.settings.head.kind {
            HeadKind::Default if self.settings.head.spatial => geometry::PAIR,
            HeadKind::Reldn => reldn::SPATIAL + self.cells(),
            _ => 0,
        }
    }

    /// Whether the head gives two objects a chance of being related. RelDN gives none to detections that lie apart.
    pub fn may_relate(&self, graph: &Graph, [s, o]: [u32; 2]) -> bool {
        let needs_overlap = self.settings.head.kind == HeadKind::Reldn && graph.is_detected(s);
        !needs_overlap || graph.boxes[s as usize].overlap(&graph.boxes[o as usize]) > 0.0
    }

    /// Roughly the bytes that a pair takes in a training step.
    pub fn pair_bytes(&self) -> usize {
        let copies = match self.settings.head.kind {
            HeadKind::Default => 10,
            HeadKind::Reldn => 16,
            HeadKind::Frequency => 0,
        };
        size_of::<f32>()
            * (self.pair_width() + copies * self.settings.head.width + 7 * (1 + self.vocabulary.predicates.len()))
    }

    /// The memory that an image's objects take, with the detections that are only judged, counted in pairs.
    pub fn objects_as_pairs(&self, objects: usize, judged: usize) -> usize {
        let prompt = self.scaling.prompt_mean.len();
        let object =
            2 * self.layout.width + 3 * prompt + 6 * self.vocabulary.classes.len() + 6 * self.settings.head.width;
        let grid = self.cells() * (self.layout.grid_width + 3 * self.settings.head.width);
        (size_of::<f32>() * (objects * object + judged * 320 + grid)).div_ceil(self.pair_bytes())
    }
}
